//! Collectives and manual regions that take several instructions.

use xla_shape::{ArrayShape, Dims, ElementType};

use super::{Annotation, AnnotationKind, Axis, Exchange, ExchangeKind, Sharding};
use crate::{ComputationId, Emitter, InferError, InstrId, Op};

type Result<T = InstrId> = std::result::Result<T, InferError>;

impl Emitter<'_> {
    /// A collective on an array of any type.
    pub fn exchange(&mut self, x: InstrId, exchange: &Exchange) -> Result {
        let shape = self.array(x)?;
        let ty = shape.element_type();
        match exchange.kind.reducer() {
            Some(op)
                if !Exchange::reduces_directly(op, ty)
                    && ty.bit_width() <= 8
                    && op.identity(ty).is_some() =>
            {
                let wide = match ty {
                    _ if ty.is_float() => ElementType::F32,
                    _ => ElementType::of_width(ty.kind(), 8).unwrap_or(ty),
                };
                let x = self.convert(x, wide)?;
                let combined = self.add(Op::exchange(exchange), &[x])?;
                self.convert(combined, ty)
            }
            Some(op) if !Exchange::reduces_directly(op, ty) => {
                self.gather_and_fold(x, exchange.kind.dimension(), &exchange.groups, |e, a, b| {
                    e.binary(op, a, b)
                })
            }
            _ => self.add(Op::exchange(exchange), &[x]),
        }
    }

    /// An all-reduce by any computation of two scalars, or with a `dimension` a reduce-scatter.
    pub fn reduce_across(
        &mut self,
        x: InstrId,
        reducer: ComputationId,
        dimension: Option<usize>,
        groups: &[Vec<usize>],
    ) -> Result {
        // Checks the reducer against the array.
        let whole = crate::Collective::AllReduce { reducer };
        crate::infer::collective_on_one_device(self.module, whole, &self.array(x)?)?;
        match self.module[reducer].as_binary_op() {
            Some(op) => {
                let kind = dimension
                    .map_or(ExchangeKind::AllReduce(op), |d| ExchangeKind::ReduceScatter(op, d));
                self.exchange(x, &Exchange::new(kind, groups.to_vec()))
            }
            None => self
                .gather_and_fold(x, dimension, groups, |e, a, b| e.add(Op::Map(reducer), &[a, b])),
        }
    }

    fn gather_and_fold(
        &mut self,
        x: InstrId,
        scattered: Option<usize>,
        groups: &[Vec<usize>],
        combine: impl Fn(&mut Self, InstrId, InstrId) -> Result,
    ) -> Result {
        let members = groups.first().map_or(1, Vec::len);
        let (kind, dimension) = match scattered {
            Some(dimension) => (ExchangeKind::AllToAll(dimension), dimension),
            None => (ExchangeKind::AllGather(0), 0),
        };
        let shape = self.array(x)?;
        let x = if scattered.is_some() { x } else { self.reshape(x, &[shape.element_count()])? };
        let terms = self.add(Op::exchange(&Exchange::new(kind, groups.to_vec())), &[x])?;
        let size = self.array(terms)?.dims()[dimension] / members;
        let mut total = self.slice_in_dim(terms, dimension, 0..size)?;
        for member in 1..members {
            let term = self.slice_in_dim(terms, dimension, member * size..(member + 1) * size)?;
            total = combine(self, total, term)?;
        }
        if scattered.is_some() { Ok(total) } else { self.reshape(total, shape.dims()) }
    }

    /// Each member gets its part of every array along `split`, joined along `join`.
    pub fn all_to_all(
        &mut self,
        x: InstrId,
        split: usize,
        join: usize,
        groups: &[Vec<usize>],
    ) -> Result {
        let (shape, members) = (self.array(x)?, groups.first().map_or(1, Vec::len).max(1));
        let exchange = |dimension| {
            Op::exchange(&Exchange::new(ExchangeKind::AllToAll(dimension), groups.to_vec()))
        };
        if join >= shape.rank() {
            return Err(InferError::new("all-to-all", format!("{shape} has no dimension {join}")));
        }
        if split == join || shape.dims().get(split).is_none_or(|size| !size.is_multiple_of(members))
        {
            return self.add(exchange(split), &[x]);
        }
        // With the members' parts outermost, each is one run of bytes.
        let mut dims = Dims::from_slice(shape.dims());
        dims[split] /= members;
        let parts = self.reshape(x, &[&dims[..split], &[members], &dims[split..]].concat())?;
        let outermost: Dims =
            [split].into_iter().chain((0..=dims.len()).filter(|&d| d != split)).collect();
        let parts = self.transpose(parts, &outermost)?;
        let parts = self.add(exchange(0), &[parts])?;
        let beside: Dims = (1..=join).chain([0]).chain(join + 1..=dims.len()).collect();
        let parts = self.transpose(parts, &beside)?;
        dims[join] *= members;
        self.reshape(parts, &dims)
    }

    /// `x`, sharded as stated.
    pub fn constrain(&mut self, x: InstrId, sharding: Sharding) -> Result {
        self.add(
            Op::annotation(
                &Annotation::new(AnnotationKind::Constraint, [sharding]),
                self.shape(x).clone(),
            ),
            &[x],
        )
    }

    /// Each partition's shard of `x` along the `manual` axes, when it has this sharding.
    pub fn to_local(&mut self, x: InstrId, sharding: &Sharding, manual: &[Axis]) -> Result {
        let (inner, cut) = divided(sharding, manual);
        let x = self.constrain(x, sharding.clone())?;
        let mut local = self.shape(x).clone();
        if let Some(whole) = local.as_array() {
            let uneven = || {
                InferError::new(
                    "sharding",
                    format!("{whole} does not divide evenly among the partitions"),
                )
            };
            local = resized(whole, &cut.shard_dims(whole).ok_or_else(uneven)?)?;
        }
        self.add(Op::annotation(&Annotation::new(AnnotationKind::ToLocal, [inner]), local), &[x])
    }

    /// The array with this sharding whose shards along the `manual` axes are each partition's `x`.
    pub fn to_global(&mut self, x: InstrId, sharding: &Sharding, manual: &[Axis]) -> Result {
        let (inner, cut) = divided(sharding, manual);
        let x = self.constrain(x, inner)?;
        let mut whole = self.shape(x).clone();
        if let Some(local) = whole.as_array() {
            whole = resized(local, &cut.whole_dims(local))?;
        }
        self.add(
            Op::annotation(&Annotation::new(AnnotationKind::ToGlobal, [sharding.clone()]), whole),
            &[x],
        )
    }
}

fn resized(shape: &ArrayShape, dims: &[usize]) -> Result<xla_shape::Shape> {
    xla_shape::Shape::array(shape.element_type(), dims)
        .map_err(|error| InferError::new("sharding", error))
}

/// What a sharding says inside a manual region, and what it says of the manual axes.
fn divided(sharding: &Sharding, manual: &[Axis]) -> (Sharding, Sharding) {
    let only = |is_manual: bool| {
        let kept = |axes: &Vec<Axis>| {
            axes.iter().copied().filter(|axis| manual.contains(axis) == is_manual).collect()
        };
        Sharding {
            dimensions: sharding.dimensions.iter().map(kept).collect(),
            unreduced: kept(&sharding.unreduced),
            replicated: kept(&sharding.replicated),
            manual: [&sharding.manual, manual].concat(),
            ..sharding.clone()
        }
    };
    (only(false), only(true))
}
