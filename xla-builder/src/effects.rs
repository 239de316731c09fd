//! Tokens, feeds, custom calls, random numbers and collectives.

use std::sync::Arc;

use xla_hlo::{Collective, CustomCall, Op, RngAlgorithm, RngDistribution};
use xla_shape::{ElementType, Shape};

use crate::builder::array_shape;
use crate::{Operand, Value, XlaBuilder};

impl XlaBuilder {
    /// A token that follows all of `tokens`. With none, it starts a new order of effects.
    #[track_caller]
    pub fn after_all<'b>(&'b self, tokens: &[Value<'b>]) -> Value<'b> {
        self.op(Op::AfterAll, tokens)
    }

    /// The next value from the host, and a token that follows reading it.
    #[track_caller]
    pub fn infeed<'b>(&'b self, shape: &Shape, token: Value<'b>) -> [Value<'b>; 2] {
        self.op(Op::Infeed(shape.to_row_major()), &[token]).untuple()
    }

    /// Sends `value` to the host, and gives a token that follows.
    #[track_caller]
    pub fn outfeed<'b>(&'b self, value: Value<'b>, token: Value<'b>) -> Value<'b> {
        self.op(Op::Outfeed, &[value, token])
    }

    /// Calls the pure function that is registered as `target`. [`op`](Self::op) takes a
    /// [`CustomCall`] with more options.
    #[track_caller]
    pub fn custom_call<'b>(
        &'b self,
        target: &str,
        operands: &[Value<'b>],
        result: &Shape,
    ) -> Value<'b> {
        let call = CustomCall {
            target: target.into(),
            shape: result.to_row_major(),
            backend_config: Vec::new(),
            has_side_effect: false,
        };
        self.op(Op::CustomCall(Arc::new(call)), operands)
    }

    /// Numbers drawn evenly from the scalar `low` up to, but not including, `high`. Every run draws
    /// the same ones, unless it is given its own seed. In training, use the keys of `xla-nn`.
    #[track_caller]
    pub fn rng_uniform<'b>(
        &'b self,
        low: Value<'b>,
        high: impl Operand<'b>,
        dims: &[usize],
    ) -> Value<'b> {
        self.rng(RngDistribution::Uniform, [low, high.beside(low)], dims)
    }

    /// Numbers drawn from a normal distribution. They repeat as [`rng_uniform`](Self::rng_uniform)'s do.
    #[track_caller]
    pub fn rng_normal<'b>(
        &'b self,
        mean: Value<'b>,
        deviation: impl Operand<'b>,
        dims: &[usize],
    ) -> Value<'b> {
        self.rng(RngDistribution::Normal, [mean, deviation.beside(mean)], dims)
    }

    #[track_caller]
    fn rng<'b>(
        &'b self,
        distribution: RngDistribution,
        operands: [Value<'b>; 2],
        dims: &[usize],
    ) -> Value<'b> {
        let ty = operands[0].element_type();
        self.emit(&operands, |e, ids| {
            e.add(Op::Rng { distribution, shape: array_shape("rng", ty, dims)? }, ids)
        })
    }

    /// The next state, and random bits, from a `u64` state.
    #[track_caller]
    pub fn rng_bit_generator<'b>(
        &'b self,
        algorithm: RngAlgorithm,
        state: Value<'b>,
        ty: ElementType,
        dims: &[usize],
    ) -> [Value<'b>; 2] {
        self.emit(&[state], |e, ids| {
            e.add(
                Op::RngBitGenerator {
                    algorithm,
                    shape: array_shape("rng-bit-generator", ty, dims)?,
                },
                ids,
            )
        })
        .untuple()
    }

    /// The replica's number, as a `u32`. It is 0 unless the module is run as several.
    #[track_caller]
    pub fn replica_id(&self) -> Value<'_> {
        self.op(Op::ReplicaId, &[])
    }
}

impl Value<'_> {
    /// The same value, which the optimiser cannot see through.
    #[track_caller]
    pub fn optimization_barrier(self) -> Self {
        self.apply(Op::OptimizationBarrier)
    }

    /// The same value, once `token` is ready.
    #[track_caller]
    pub fn after(self, token: Self) -> Self {
        self.builder.op(Op::AddDependency, &[self, token])
    }

    /// Combines the array across all replicas, of which there is one unless the module is run as several.
    /// On a mesh, use [`exchange`](Self::exchange).
    #[track_caller]
    pub fn all_reduce(self, combine: impl FnOnce(Self, Self) -> Self) -> Self {
        self.apply(Op::Collective(Collective::AllReduce {
            reducer: self.builder.reducer(&[self], combine),
        }))
    }
}
