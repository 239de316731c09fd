//! The parts of a `CompileOptionsProto` that matter here.

use std::collections::BTreeMap;

use prost::Message;
use xla_service::{DebugOptions, Error, Result};

#[derive(Message)]
pub(crate) struct Options {
    #[prost(message, required, tag = "3")]
    pub build: Build,
    /// JAX's `compiler_options`.
    #[prost(btree_map = "string, message", tag = "7")]
    overrides: BTreeMap<String, OptionValue>,
}

#[derive(Message)]
pub(crate) struct Build {
    #[prost(int64, tag = "4")]
    pub replicas: i64,
    #[prost(message, optional, tag = "9")]
    pub assignment: Option<Assignment>,
    /// Whether the compiler may choose the sharding of each result, or of all of them.
    #[prost(bool, repeated, tag = "12")]
    pub open_results: Vec<bool>,
    #[prost(bool, repeated, tag = "18")]
    pub open_parameters: Vec<bool>,
}

/// A `DeviceAssignmentProto`.
#[derive(Message)]
pub(crate) struct Assignment {
    #[prost(int64, tag = "1")]
    replicas: i64,
    #[prost(int64, tag = "2")]
    partitions: i64,
    #[prost(message, repeated, tag = "3")]
    of_partitions: Vec<OfReplicas>,
}

#[derive(Message)]
struct OfReplicas {
    #[prost(int64, repeated, tag = "1")]
    ids: Vec<i64>,
}

impl Assignment {
    /// `ids` are in the order of the program's devices.
    pub fn new(ids: &[usize], partitions: usize) -> Self {
        let of = |partition| OfReplicas {
            ids: ids[partition..].iter().step_by(partitions).map(|&id| id as i64).collect(),
        };
        Self {
            replicas: (ids.len() / partitions) as i64,
            partitions: partitions as i64,
            of_partitions: (0..partitions).map(of).collect(),
        }
    }

    pub fn ids(&self) -> Vec<i64> {
        let replicas = self.of_partitions.first().map_or(0, |first| first.ids.len());
        (0..replicas)
            .flat_map(|replica| {
                self.of_partitions.iter().filter_map(move |own| own.ids.get(replica).copied())
            })
            .collect()
    }
}

#[derive(PartialEq, Message)]
struct OptionValue {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(bool, optional, tag = "2")]
    switch: Option<bool>,
    #[prost(int64, optional, tag = "3")]
    integer: Option<i64>,
    #[prost(double, optional, tag = "4")]
    float: Option<f64>,
}

impl Options {
    pub fn read(encoded: &[u8]) -> Result<Self> {
        Self::decode(encoded).map_err(|error| {
            Error::invalid_argument(format_args!("the compile options cannot be read: {error}"))
        })
    }

    /// `options` with the overrides.
    pub fn debug_options(&self, mut options: DebugOptions) -> Result<DebugOptions> {
        for (name, value) in &self.overrides {
            let OptionValue { text, switch, integer, float } = value;
            let as_text = [
                switch.map(|x| x.to_string()),
                integer.map(|x| x.to_string()),
                float.map(|x| x.to_string()),
            ];
            let value = text.clone().or(as_text.into_iter().flatten().next()).unwrap_or_default();
            match options.set(name, &value)? {
                true => {}
                // XLA has hundreds, which tune its own passes.
                false if name.starts_with("xla_") => {
                    eprintln!("warning: compiler_options: {name} is not supported, and is ignored")
                }
                false => {
                    return Err(Error::invalid_argument(format_args!(
                        "No such compile option: '{name}'"
                    )));
                }
            }
        }
        Ok(options)
    }
}
