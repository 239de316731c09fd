//! Collectives among groups of devices.

use xla_shape::{ElementType, Shape};

use super::words::{Reader, Writer};
use crate::{BinaryOp, Op};

/// A collective on one array, with the devices that take part. [`Collective`](crate::Collective) is for one device.
///
/// Between any two devices, exchanges are matched by their order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Exchange {
    /// What happens in each group.
    pub kind: ExchangeKind,
    /// [Device numbers](crate::Devices). Their order is that of joining, splitting and summing.
    pub groups: Vec<Vec<usize>>,
}

/// What an [`Exchange`] does. A reduction goes from the first member to the last, in `f32` for `f16` and `bf16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ExchangeKind {
    /// Each member gets all their arrays combined.
    AllReduce(BinaryOp),
    /// Each gets all their arrays, joined along this dimension.
    AllGather(usize),
    /// Each gets its part, along this dimension, of all their arrays combined.
    ReduceScatter(BinaryOp, usize),
    /// Each gets its part of every array along this dimension, joined along the same.
    AllToAll(usize),
    /// Each group is a source and a target. A device that is no target gets zeros.
    Permute,
    /// Each gets the first member's array. A device in no group gets zeros.
    Broadcast,
}

const TARGETS: [&str; 6] = [
    "$all-reduce",
    "$all-gather",
    "$reduce-scatter",
    "$all-to-all",
    "$collective-permute",
    "$collective-broadcast",
];

impl ExchangeKind {
    /// The opcode in HLO text.
    pub fn name(self) -> &'static str {
        &TARGETS[self.number()][1..]
    }

    fn number(self) -> usize {
        match self {
            Self::AllReduce(_) => 0,
            Self::AllGather(_) => 1,
            Self::ReduceScatter(..) => 2,
            Self::AllToAll(_) => 3,
            Self::Permute => 4,
            Self::Broadcast => 5,
        }
    }

    /// How it combines elements, if it does.
    pub fn reducer(self) -> Option<BinaryOp> {
        if let Self::AllReduce(op) | Self::ReduceScatter(op, _) = self { Some(op) } else { None }
    }

    /// The dimension that it splits or joins, if it has one.
    pub fn dimension(self) -> Option<usize> {
        match self {
            Self::AllGather(dimension)
            | Self::ReduceScatter(_, dimension)
            | Self::AllToAll(dimension) => Some(dimension),
            Self::AllReduce(_) | Self::Permute | Self::Broadcast => None,
        }
    }
}

impl Exchange {
    /// An exchange within each of these groups.
    pub fn new(kind: ExchangeKind, groups: Vec<Vec<usize>>) -> Self {
        Self { kind, groups }
    }

    /// The group that has `device`, and its place there. It means nothing for a permute.
    pub fn group_of(&self, device: usize) -> Option<(&[usize], usize)> {
        self.groups.iter().find_map(|group| {
            Some((&group[..], group.iter().position(|&member| member == device)?))
        })
    }

    /// The device whose array a permute or a broadcast gives to `device`, and those to which it gives that of `device`.
    pub fn route(&self, device: usize) -> (Option<usize>, &[usize]) {
        let skipped = usize::from(self.kind == ExchangeKind::Permute);
        let routes =
            || self.groups.iter().filter_map(|group| Some((*group.first()?, &group[skipped..])));
        let source =
            routes().find(|(_, targets)| targets.contains(&device)).map(|(source, _)| source);
        (source, routes().find(|&(source, _)| source == device).map_or(&[], |(_, targets)| targets))
    }

    /// Whether a runtime combines this type by this op itself. [`Emitter::exchange`](crate::Emitter::exchange) does the rest.
    pub(crate) fn reduces_directly(op: BinaryOp, ty: ElementType) -> bool {
        let is_native = ty.bit_width() > 8
            || ty == ElementType::Pred
            || (ty.is_integer() && ty.bit_width() == 8);
        op.identity(ty).is_some() && is_native && (op == BinaryOp::Add || !ty.is_complex())
    }
}

impl Op {
    /// `(x)`: a collective among the devices of the module.
    pub fn exchange(exchange: &Exchange) -> Self {
        let mut writer = Writer::default();
        writer.word(exchange.kind.reducer().map_or(0, |op| op as usize));
        writer.word(exchange.kind.dimension().unwrap_or(0));
        writer.list(&exchange.groups, |writer, group| writer.words(group));
        // The result's shape is inferred.
        writer.into_call(TARGETS[exchange.kind.number()], Shape::Token)
    }

    /// What [`exchange`](Self::exchange) was given.
    pub fn as_exchange(&self) -> Option<Exchange> {
        let (Self::CustomCall(call), number) = (self, self.exchange_number()?) else { return None };
        let mut reader = Reader(&call.backend_config);
        let (op, dimension) = (*BinaryOp::ALL.get(reader.word()?)?, reader.word()?);
        let kinds = [
            ExchangeKind::AllReduce(op),
            ExchangeKind::AllGather(dimension),
            ExchangeKind::ReduceScatter(op, dimension),
            ExchangeKind::AllToAll(dimension),
            ExchangeKind::Permute,
            ExchangeKind::Broadcast,
        ];
        Some(Exchange { kind: kinds[number], groups: reader.list(Reader::words)? })
    }

    /// The opcode, if this is an [`exchange`](Self::exchange).
    pub(crate) fn exchange_name(&self) -> Option<&'static str> {
        self.exchange_number().map(|number| &TARGETS[number][1..])
    }

    fn exchange_number(&self) -> Option<usize> {
        let Self::CustomCall(call) = self else { return None };
        TARGETS.iter().position(|target| *target == call.target)
    }
}
