//! Matching arrays to a program's inputs, by name or in order.

use std::path::Path;
use std::sync::Arc;

use xla_hlo::interchange::Port;
use xla_hlo::{Literal, Module, Shape};

use crate::Input;
use crate::error::{Error, Result, bad_file, bad_input, quoted, some_names};
use crate::files::{self, Contents};
use crate::slots::Slots;

/// The arrays for a program's inputs, while they are being gathered.
#[derive(Clone, Debug)]
pub struct Arguments {
    slots: Arc<Slots>,
    pub(crate) values: Vec<Option<Literal>>,
    pub(crate) platform: Option<usize>,
    casts: bool,
}

impl Arguments {
    pub(crate) fn new(slots: Arc<Slots>) -> Self {
        Self { values: vec![None; slots.len()], slots, platform: None, casts: false }
    }

    /// For parameters that have the names of those of `module`, and these shapes.
    pub fn for_shapes(module: &Module, parameters: &[Shape]) -> Self {
        Self::new(Slots::of_module(module, parameters).into())
    }

    /// Converts arrays to their inputs' types. That may round a float, but changing an integer input's value is an error.
    #[must_use]
    pub fn with_casts(self, casts: bool) -> Self {
        Self { casts, ..self }
    }

    /// Gives the input that `name` fits most exactly.
    pub fn set(&mut self, name: &str, array: impl Into<Input>) -> Result<()> {
        self.set_as(name, "the array", array.into())
    }

    /// Gives the first input that has no array yet.
    pub fn push(&mut self, array: impl Into<Input>) -> Result<()> {
        self.push_as("the array", array.into())
    }

    /// Gives each input that has no array yet the one that `make` returns.
    pub fn fill_with<E: From<Error>>(
        &mut self,
        mut make: impl FnMut(&Port) -> Result<Literal, E>,
    ) -> Result<(), E> {
        for position in 0..self.values.len() {
            if self.values[position].is_none() {
                self.fill(position, "the array", make(&self.slots.ports[position])?.into())?;
            }
        }
        Ok(())
    }

    /// Gives the arrays of `.npy`, `.npz`, `.safetensors` and packed files; `-` is standard input. Those with names are
    /// placed first. The rest, such as an archive's `arr_0`, `arr_1`, ..., fill the other inputs in order.
    ///
    /// Returns a warning for each file that has names which fit no input.
    pub fn read_files(&mut self, paths: &[impl AsRef<Path>]) -> Result<Vec<String>> {
        let mut parts = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            let read = files::read(path);
            let read =
                read.map_err(|error| error.at(format_args!("cannot read {}", path.display())))?;
            parts.extend(read.into_iter().map(|contents| (path, contents)));
        }
        parts.sort_by_key(|(_, contents)| !matches!(contents, Contents::Named { .. }));
        self.take_platform(parts.iter_mut().map(|(_, contents)| contents));
        let mut warnings = Vec::new();
        for (path, contents) in parts {
            warnings.extend(self.place(contents).map_err(|error| error.at(path.display()))?);
        }
        Ok(warnings)
    }

    /// A value for each of `parameters`, in its layouts. An input that has no array is an error.
    pub fn into_values(self, parameters: &[Shape]) -> Result<Vec<Literal>> {
        assemble(parameters, self.into_arrays()?)
    }

    pub(crate) fn into_arrays(self) -> Result<Vec<Literal>> {
        if let Some(position) = self.values.iter().position(Option::is_none) {
            return Err(bad_input(format_args!(
                "{} is {}, but has no input: the program takes {} arrays, and was given {}",
                self.slots.describe(position),
                self.slots.ports[position],
                self.values.len(),
                self.values.iter().flatten().count()
            )));
        }
        Ok(self.values.into_iter().flatten().collect())
    }

    /// An export for several platforms may be given the index of one first, as in JAX's calling convention.
    fn take_platform<'a>(&mut self, parts: impl Iterator<Item = &'a mut Contents>) {
        let (mut count, mut first) = (0, None);
        for contents in parts {
            match contents {
                Contents::Named { arrays, .. } => count += arrays.len(),
                Contents::InOrder(arrays) if !arrays.is_empty() => {
                    count += arrays.len();
                    first.get_or_insert(arrays);
                }
                Contents::InOrder(_) | Contents::Packed(_) => {}
            }
        }
        if self.slots.has_platforms
            && count == self.values.len() + 1
            && let Some(arrays) = first
            && let Some(index) = arrays[0].1.as_index()
        {
            self.platform = Some(index);
            arrays.remove(0);
        }
    }

    fn place(&mut self, contents: Contents) -> Result<Option<String>> {
        match contents {
            Contents::Named { arrays, is_all } => return self.place_by_name(arrays, is_all),
            Contents::InOrder(arrays) => {
                for (name, array) in arrays {
                    self.push_as(name.as_deref().unwrap_or("its array"), array)?;
                }
            }
            Contents::Packed(reader) => self.place_packed(reader)?,
        }
        Ok(None)
    }

    fn place_packed(&mut self, mut reader: files::Packed) -> Result<()> {
        let empty = self.values.iter_mut().enumerate().filter(|(_, value)| value.is_none());
        for (position, value) in empty {
            let shape = self.slots.places[position].shape.clone();
            let is_empty = shape.as_ref().is_some_and(|shape| shape.byte_size() == 0);
            if reader.is_exhausted().map_err(bad_file)? && !is_empty {
                break;
            }
            let shape = shape.ok_or_else(|| bad_input("raw data does not tell its open sizes"));
            let read = shape.and_then(|shape| reader.read(&shape.into()).map_err(bad_file));
            *value = Some(read.map_err(|error| error.at(self.slots.describe(position)))?);
        }
        match reader.remaining().map_err(bad_file)? {
            0 => Ok(()),
            left => Err(bad_input(format_args!(
                "{left} bytes are left after the last parameter; raw data must have the parameters' own types"
            ))),
        }
    }

    fn place_by_name(
        &mut self,
        arrays: Vec<(String, Input)>,
        is_all: bool,
    ) -> Result<Option<String>> {
        let (unknown, known): (Vec<_>, Vec<_>) =
            arrays.into_iter().partition(|(name, _)| self.slots.names.find(name).is_empty());
        let unknown = some_names(unknown.iter().map(|(name, _)| name.as_str()));
        let advice = "to fill them in order, save the arrays without names, as arr_0, arr_1, ...";
        if is_all && known.is_empty() {
            return Err(bad_input(match &*self.slots.some_names() {
                "" => format!(
                    "its arrays have names ({unknown}), but the parameters do not; {advice}, \
                     or keep the names in JAX's `as_text` with `debug_info=True`"
                ),
                names => {
                    format!(
                        "its arrays ({unknown}) match none of the parameters ({names}); {advice}"
                    )
                }
            }));
        }
        for (name, array) in known {
            self.set_as(&name, &quoted(&name), array)?;
        }
        Ok((!unknown.is_empty()).then(|| format!("no parameter is named {unknown}")))
    }

    /// Messages call the array `label`, here and below.
    fn set_as(&mut self, name: &str, label: &str, array: Input) -> Result<()> {
        let position = self.slots.find(name)?;
        if self.values[position].is_some() {
            let slot = self.slots.describe(position);
            return Err(bad_input(format_args!(
                "{label} is for {slot}, which has been given already"
            )));
        }
        self.fill(position, label, array)
    }

    fn push_as(&mut self, label: &str, array: Input) -> Result<()> {
        let total = self.values.len();
        let position = self.values.iter().position(Option::is_none).ok_or_else(|| {
            bad_input(format_args!("{label} is one too many: the program takes {total} arrays"))
        })?;
        self.fill(position, label, array)
    }

    fn fill(&mut self, position: usize, label: &str, array: Input) -> Result<()> {
        let (port, slot) = (&self.slots.ports[position], || self.slots.describe(position));
        let located =
            |error: Error| error.at(format_args!("{label}, for {}, which is {port}", slot()));
        let literal = array.into_literal(port).map_err(located)?;
        let found =
            literal.array_shape().map_err(|error| located(bad_input(error)))?.to_row_major();
        let complaint = || format!("{} is {port}, but {label} is {found}", slot());
        let (ty, own) = (port.element_type(), found.element_type());
        if !port.admits(found.dims()) {
            return Err(Error::Input(complaint()));
        }
        if own != ty && !self.casts {
            return Err(Error::InputType(complaint()));
        }
        let converted = literal.convert(ty).map_err(bad_input)?;
        // Rounding a float is what a cast is for. Changing an index or a label is not.
        if ty.is_integer() && own != ty {
            let changed =
                literal.scalars().zip(converted.scalars()).find(|(a, b)| match a.as_integer() {
                    Some(a) => Some(a) != b.as_integer(),
                    None => a.to_complex() != b.to_complex(),
                });
            if let Some((value, _)) = changed {
                let (complaint, value) = (complaint(), value.display(own));
                return Err(bad_input(format_args!(
                    "{complaint}, and holds {value}, which {ty} cannot"
                )));
            }
        }
        let laid_out = match &self.slots.places[position].shape {
            Some(shape) => converted.relayout(&shape.clone().into()),
            None => converted.to_row_major(),
        };
        self.values[position] = Some(laid_out.map_err(bad_input)?);
        Ok(())
    }
}

/// Deals arrays out to parameters, which may be tuples or tokens.
pub(crate) fn assemble(parameters: &[Shape], arrays: Vec<Literal>) -> Result<Vec<Literal>> {
    let mut arrays = arrays.into_iter();
    let one = |shape: &Shape| {
        let own = arrays.by_ref().take(shape.arrays().len()).collect();
        Literal::from_arrays(shape, own).map_err(bad_input)
    };
    parameters.iter().map(one).collect()
}
