//! A model's graph, with its functions written out and a number for each value.

use std::sync::OnceLock;

use xla_builder::Literal;

use crate::ops::Operator;
use crate::{Result, quoted};

/// An index into [`Values`]. No two values of a model share one, whichever graphs they are in.
pub(crate) type ValueId = usize;

#[derive(Default)]
pub(crate) struct Graph {
    pub inputs: Vec<ValueId>,
    /// Each comes after those that it reads. Constants and identities are not among them.
    pub nodes: Vec<Node>,
    pub outputs: Vec<ValueId>,
}

pub(crate) struct Node {
    pub name: String,
    pub op_type: String,
    /// How to run it, or why that cannot be done.
    pub operator: Result<Operator>,
    pub opset: i64,
    /// `None` for an optional one that is left out.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    pub attributes: Vec<(String, Attribute)>,
    /// Something that its operator has worked out from a weight, and so for all sizes.
    pub memo: OnceLock<Literal>,
}

pub(crate) enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Tensor(Literal),
    Graph(Graph),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
}

pub(crate) type Values = Vec<ValueInfo>;

pub(crate) struct ValueInfo {
    pub name: String,
    /// That of an initializer or a constant, or why it has none that can be used.
    pub stored: Option<Result<Literal>>,
}

impl Node {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(own, _)| own == name).map(|(_, attribute)| attribute)
    }

    pub fn graph(&self, name: &str) -> Result<&Graph> {
        match self.attribute(name) {
            Some(Attribute::Graph(graph)) => Ok(graph),
            _ => Err(format!("it has no graph `{name}`")),
        }
    }

    pub fn graphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().filter_map(|(_, attribute)| match attribute {
            Attribute::Graph(graph) => Some(graph),
            _ => None,
        })
    }

    pub fn input(&self, position: usize) -> Option<ValueId> {
        self.inputs.get(position).copied().flatten()
    }

    pub fn results(&self) -> impl Iterator<Item = ValueId> {
        self.outputs.iter().copied().flatten()
    }

    /// `reason`, after the node's name.
    pub fn blame(&self, reason: impl std::fmt::Display) -> String {
        blame(&self.name, &self.op_type, reason)
    }
}

pub(crate) fn blame(name: &str, op_type: &str, reason: impl std::fmt::Display) -> String {
    format!("node {} ({}): {reason}", quoted(name), quoted(op_type).trim_matches('`'))
}
