//! What a program with whole arrays tells a partitioner.

use xla_shape::Shape;

use super::words::{Reader, Writer};
use super::{Axis, Sharding};
use crate::{BinaryOp, Op};

/// A sharding at one point of a program. It takes one operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Annotation {
    /// What it means.
    pub kind: AnnotationKind,
    /// One for each leaf of the result, or one for them all.
    pub shardings: Vec<Sharding>,
}

/// The three annotations, which are XLA's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AnnotationKind {
    /// The same value, sharded as stated.
    Constraint,
    /// Each partition's shard of a constraint, along the axes that this sharding calls manual.
    ToLocal,
    /// The array whose shards those are, along the axes that the operand, a constraint, calls manual.
    ToGlobal,
}

impl AnnotationKind {
    const ALL: [Self; 3] = [Self::Constraint, Self::ToLocal, Self::ToGlobal];

    fn own_target(self) -> &'static str {
        match self {
            Self::Constraint => "$Sharding",
            Self::ToLocal => "$SPMDFullToShardShape",
            Self::ToGlobal => "$SPMDShardToFullShape",
        }
    }

    /// The name of XLA's custom call.
    pub fn target(self) -> &'static str {
        &self.own_target()[1..]
    }

    pub(crate) fn of_target(target: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.target() == target)
    }
}

impl Annotation {
    /// An annotation with one sharding for each leaf, or one for them all.
    pub fn new(kind: AnnotationKind, shardings: impl Into<Vec<Sharding>>) -> Self {
        Self { kind, shardings: shardings.into() }
    }

    /// The sharding of one leaf.
    pub fn sharding(&self, leaf: usize) -> Option<&Sharding> {
        self.shardings.get(if self.shardings.len() == 1 { 0 } else { leaf })
    }
}

impl Op {
    /// An annotation whose result has this shape.
    pub fn annotation(annotation: &Annotation, result: Shape) -> Self {
        let mut writer = Writer::default();
        writer.list(&annotation.shardings, write);
        writer.into_call(annotation.kind.own_target(), result)
    }

    /// What [`annotation`](Self::annotation) was given.
    pub fn as_annotation(&self) -> Option<Annotation> {
        let (Self::CustomCall(call), kind) = (self, self.annotation_kind()?) else { return None };
        Some(Annotation { kind, shardings: Reader(&call.backend_config).list(read)? })
    }

    pub(crate) fn annotation_kind(&self) -> Option<AnnotationKind> {
        let Self::CustomCall(call) = self else { return None };
        AnnotationKind::of_target(call.target.strip_prefix('$')?)
    }
}

fn write(writer: &mut Writer, sharding: &Sharding) {
    let axes = |writer: &mut Writer, axes: &Vec<Axis>| {
        writer.list(axes, |writer, axis| {
            [axis.stride(), axis.size()].into_iter().for_each(|word| writer.word(word))
        });
    };
    let Sharding {
        dimensions,
        open,
        replicated,
        manual,
        unreduced,
        unreduced_by,
        order,
        partition,
        group,
    } = sharding;
    writer.list(dimensions, axes);
    writer.words(open);
    [replicated, manual, unreduced].into_iter().for_each(|list| axes(writer, list));
    writer.words(unreduced_by.map(|op| op as usize).as_slice());
    writer.words(order.as_deref().unwrap_or_default());
    writer.words(partition.as_slice());
    writer.words(group.map(usize::from).as_slice());
}

fn read(reader: &mut Reader<'_>) -> Option<Sharding> {
    let axes = |reader: &mut Reader<'_>| {
        reader.list(|reader| Some(Axis::new(reader.word()?, reader.word()?)))
    };
    Some(Sharding {
        dimensions: reader.list(axes)?,
        open: reader.words()?,
        replicated: axes(reader)?,
        manual: axes(reader)?,
        unreduced: axes(reader)?,
        unreduced_by: reader.words()?.pop().and_then(|op| BinaryOp::ALL.get(op).copied()),
        order: Some(reader.words()?).filter(|order| !order.is_empty()).map(Into::into),
        partition: reader.words()?.pop(),
        group: reader.words()?.pop().map(|group| group as u16),
    })
}
