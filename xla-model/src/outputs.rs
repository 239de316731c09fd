//! What a call gives.

use std::fmt::Display;
use std::ops::Deref;
use std::sync::Arc;

use xla_hlo::interchange::Port;
use xla_literal::Literal;

use crate::error::{Error, Result, quoted, some_names};
use crate::names::Names;

/// The arrays that a call gave. It is also a slice of them, in the order of [`Model::outputs`](crate::Model::outputs).
#[derive(Clone, Debug)]
pub struct Outputs {
    pub(crate) arrays: Vec<Literal>,
    pub(crate) index: Arc<OutputIndex>,
}

#[derive(Debug)]
pub(crate) struct OutputIndex {
    ports: Vec<Port>,
    names: Names,
}

impl OutputIndex {
    pub fn new(ports: &[Port]) -> Self {
        Self { ports: ports.to_vec(), names: Names::new(ports.iter().map(Port::name).zip(0..)) }
    }
}

impl Outputs {
    /// The output that `name` fits most exactly: as a `Vec`, an array or view of `ndarray`, or a `&Literal`.
    pub fn get<'a, T: TryFrom<&'a Literal, Error: Display>>(&'a self, name: &str) -> Result<T> {
        let name_at = |position: usize| self.index.ports[position].name();
        let complaint = match *self.index.names.find(name) {
            [position] => return self.at(position),
            [] if self.index.ports.iter().all(|port| port.name().is_empty()) => {
                format!("no output is named {}; the outputs have no names", quoted(name))
            }
            [] => {
                let names = some_names((0..self.index.ports.len()).map(name_at));
                format!("no output is named {}; the outputs are {names}", quoted(name))
            }
            ref several => {
                let names = some_names(several.iter().copied().map(name_at));
                format!("{} could mean any of {names}", quoted(name))
            }
        };
        Err(Error::Output(complaint))
    }

    /// The same, by position.
    pub fn at<'a, T: TryFrom<&'a Literal, Error: Display>>(&'a self, position: usize) -> Result<T> {
        let array = self.arrays.get(position).ok_or_else(|| {
            Error::Output(format!("there is no output {position}: the model gives {}", self.len()))
        })?;
        T::try_from(array).map_err(|error| {
            Error::Output(match self.index.ports.get(position).map_or("", Port::name) {
                "" => format!("output {position}: {error}"),
                name => format!("output {position} ({}): {error}", quoted(name)),
            })
        })
    }
}

impl Deref for Outputs {
    type Target = [Literal];

    fn deref(&self) -> &[Literal] {
        &self.arrays
    }
}
