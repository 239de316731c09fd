//! The places for a program's inputs: one for each array within each parameter.

use xla_hlo::interchange::Port;
use xla_hlo::{ArrayShape, Module, Shape, ShapeIndex};

use crate::error::{Result, bad_input, quoted, some_names};
use crate::names::Names;

#[derive(Debug)]
pub(crate) struct Slots {
    pub ports: Vec<Port>,
    pub places: Vec<Place>,
    pub names: Names,
    /// Whether an index of a platform may come before them.
    pub has_platforms: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub parameter: usize,
    pub path: ShapeIndex,
    /// With its layout, if its sizes are fixed.
    pub shape: Option<ArrayShape>,
}

impl Slots {
    /// With the module's names, and these shapes.
    pub fn of_module(module: &Module, parameters: &[Shape]) -> Self {
        let (entry, mut slots) = (module.entry(), Vec::new());
        for (parameter, (shape, &id)) in parameters.iter().zip(entry.parameters()).enumerate() {
            let name = entry[id].metadata.name.as_deref().unwrap_or_default();
            for (path, leaf) in shape.leaves() {
                let Some(array) = leaf.as_array() else { continue };
                let place = Place { parameter, path, shape: Some(array.clone()) };
                slots.push((Port::of_shape(name, array), place));
            }
        }
        Self::new(slots, false)
    }

    pub fn of_ports(ports: &[Port], has_platforms: bool) -> Self {
        let slot = |(parameter, port): (usize, &Port)| {
            (port.clone(), Place { parameter, path: ShapeIndex::default(), shape: port.shape() })
        };
        Self::new(ports.iter().enumerate().map(slot), has_platforms)
    }

    /// Those at these positions.
    pub fn select(&self, positions: impl Iterator<Item = usize>) -> Self {
        Self::new(positions.map(|i| (self.ports[i].clone(), self.places[i].clone())), false)
    }

    fn new(slots: impl IntoIterator<Item = (Port, Place)>, has_platforms: bool) -> Self {
        let (ports, places): (Vec<Port>, Vec<Place>) = slots.into_iter().unzip();
        let whole = (0..ports.len()).filter(|&i| places[i].path.is_empty());
        let names = Names::new(whole.map(|i| (ports[i].name(), i)));
        Self { ports, places, names, has_platforms }
    }

    pub fn len(&self) -> usize {
        self.ports.len()
    }

    /// The first few names that [`find`](Self::find) takes, or nothing.
    pub fn some_names(&self) -> String {
        let whole = self.ports.iter().zip(&self.places).filter(|(_, place)| place.path.is_empty());
        some_names(whole.map(|(port, _)| port.name()).filter(|name| !name.is_empty()))
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        let fitting = self.names.find(name);
        let name = quoted(name);
        match *fitting {
            [position] => Ok(position),
            [first, second, ..] => {
                let (first, second) = (self.describe(first), self.describe(second));
                Err(bad_input(format_args!("{name} could mean {first} or {second}")))
            }
            [] => Err(bad_input(match &*self.some_names() {
                "" => format!("no parameter is named {name}; the parameters have no names"),
                names => format!("no parameter is named {name}; the parameters are {names}"),
            })),
        }
    }

    /// What a message calls the slot at `position`.
    pub fn describe(&self, position: usize) -> String {
        let Place { parameter, path, .. } = &self.places[position];
        let element = if path.is_empty() { String::new() } else { format!("element {path} of ") };
        match self.ports[position].name() {
            "" => format!("{element}parameter {parameter}"),
            name => format!("{element}parameter {parameter} ({})", quoted(name)),
        }
    }
}
