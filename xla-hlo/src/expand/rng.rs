//! `rng` as a pure function of a generator state that is passed through calls, loops and branches.

use std::sync::Arc;

use xla_literal::Literal;
use xla_shape::ElementType::{F32, F64, U32, U64};
use xla_shape::{ArrayShape, Shape};

use super::{Result, Version, bit_generator};
use crate::BinaryOp::{Add, Maximum, Multiply, Remainder, ShiftRightLogical, Subtract, Xor};
use crate::{
    ComputationId, CustomCall, Direction, Emitter, InferError, Instr, InstrId, Op, Operands,
    RngAlgorithm, RngDistribution, UnaryOp,
};

/// XLA's opcode, and the target of the custom call that stands for it. That call's configuration is its `delta`.
pub(crate) const RNG_STATE: &str = "rng-get-and-update-state";
/// The custom call from which XLA's expansion of `rng` takes its key.
const RNG_SEED: &str = "GetRngSeed";
/// The key of the stream under a seed of 0.
const USUAL_KEY: u64 = 0x243f_6a88_85a3_08d3;

pub(crate) fn rng_state(delta: u64) -> Op {
    Op::CustomCall(Arc::new(CustomCall {
        target: RNG_STATE.into(),
        shape: Shape::array(U64, &[2]).expect("two elements pass no limit"),
        backend_config: delta.to_string().into_bytes(),
        has_side_effect: true,
    }))
}

/// The inverse of [`rng_state`].
pub(crate) fn rng_delta(op: &Op) -> Option<u64> {
    match op {
        Op::CustomCall(call) if call.target == RNG_STATE => {
            str::from_utf8(&call.backend_config).ok()?.parse().ok()
        }
        _ => None,
    }
}

/// Whether the instruction itself needs the stream.
pub(super) fn is_draw(instr: &Instr) -> bool {
    match &instr.op {
        Op::CustomCall(call) if call.target == RNG_SEED => {
            instr.operands.is_empty() && call.shape == Shape::scalar(U64)
        }
        op => matches!(op, Op::Rng { .. }) || rng_delta(op).is_some(),
    }
}

/// The generator's state at one point of a computation.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    state: InstrId,
}

impl Stream {
    /// The stream that arrives in parameter `index`; with none, the one that every run starts with.
    pub(super) fn open(e: &mut Emitter<'_>, index: Option<usize>) -> Result<Self> {
        let initial = Literal::vector(&[USUAL_KEY, 0]);
        let op = index.map_or(Op::constant(initial.clone()), |index| Op::Parameter {
            index,
            shape: initial.shape().clone(),
        });
        Ok(Self { state: e.add(op, &[])? })
    }

    /// The stream that every run starts with, varied by the seed in parameter `index`.
    pub(super) fn seeded(e: &mut Emitter<'_>, index: usize) -> Result<Self> {
        let (usual, seed) = (Self::open(e, None)?, Self::open(e, Some(index))?);
        Ok(Self { state: e.binary(Xor, usual.state, seed.state)? })
    }

    pub(super) fn pair_with(self, e: &mut Emitter<'_>, value: InstrId) -> Result {
        e.add(Op::Tuple, &[value, self.state])
    }

    /// Takes the stream out of a pair, and returns the value beside it.
    fn unpair(&mut self, e: &mut Emitter<'_>, pair: InstrId) -> Result {
        self.state = e.element(pair, 1)?;
        e.element(pair, 0)
    }

    /// Emits an op of the old module that draws, itself or through its callees.
    pub(super) fn thread_through(
        &mut self,
        e: &mut Emitter<'_>,
        op: &Op,
        operands: &[InstrId],
        versions: &[Version],
    ) -> Result {
        let version = |callee: &ComputationId| versions[callee.index()];
        let pair = match op {
            Op::Rng { distribution, shape } => {
                return self.draw(e, *distribution, shape, operands[0], operands[1]);
            }
            _ if let Some(delta) = rng_delta(op) => return self.advance(e, delta),
            Op::CustomCall(_) => {
                let seed = self.seed(e)?;
                return e.reshape(seed, &[]);
            }
            Op::Call(callee) | Op::Fusion { callee, .. } => {
                return self.call(e, version(callee), operands);
            }
            Op::While { condition, body } => {
                let pair = self.pair_with(e, operands[0])?;
                let shape = e.shape(pair).clone();
                let condition = e.subcomputation(
                    "rng_condition",
                    std::slice::from_ref(&shape),
                    |e, parameters| {
                        // A condition cannot hand the stream on, so it draws under another key.
                        let mut stream = *self;
                        let argument = stream.unpair(e, parameters[0])?;
                        let other_key = e.constant(&Literal::vector(&[1u64, 0]))?;
                        stream.state = e.binary(Xor, stream.state, other_key)?;
                        stream.call(e, version(condition), &[argument])
                    },
                )?;
                let body = self.on_pairs(e, version(body), shape)?;
                e.add(Op::While { condition, body }, &[pair])?
            }
            Op::Conditional(branches) => {
                let (mut callees, mut arguments) = (Vec::new(), vec![operands[0]]);
                for (branch, &argument) in branches.iter().zip(&operands[1..]) {
                    let pair = self.pair_with(e, argument)?;
                    callees.push(self.on_pairs(e, version(branch), e.shape(pair).clone())?);
                    arguments.push(pair);
                }
                e.add(Op::Conditional(callees.into()), &arguments)?
            }
            _ => {
                return Err(InferError::new(
                    op.name(),
                    "its computation contains rng; use rng-bit-generator outside it",
                ));
            }
        };
        self.unpair(e, pair)
    }

    /// The seed of the run, as `u64[1]`.
    fn seed(self, e: &mut Emitter<'_>) -> Result {
        let key = e.slice_in_dim(self.state, 0, 0..1)?;
        e.binary_scalar(Xor, key, USUAL_KEY)
    }

    /// XLA's 128-bit state, low half first, before `delta` is added to it. The seed is its high half.
    fn advance(&mut self, e: &mut Emitter<'_>, delta: u64) -> Result {
        /// The state that XLA:CPU starts with.
        const FIRST: u64 = 0x701_2395;
        let counter = e.slice_in_dim(self.state, 0, 1..2)?;
        let halves = [e.binary_scalar(Add, counter, FIRST)?, self.seed(e)?];
        let step = e.constant(&Literal::vector(&[0, delta]))?;
        self.state = e.binary(Add, self.state, step)?;
        e.add(Op::Concatenate(0), &halves)
    }

    fn call(&mut self, e: &mut Emitter<'_>, callee: Version, arguments: &[InstrId]) -> Result {
        let arguments: Operands =
            arguments.iter().copied().chain(callee.draws.then_some(self.state)).collect();
        let result = e.add(Op::Call(callee.id), &arguments)?;
        if callee.draws { self.unpair(e, result) } else { Ok(result) }
    }

    /// A computation that runs `callee` from one pair to another.
    fn on_pairs(
        mut self,
        e: &mut Emitter<'_>,
        callee: Version,
        pair: Shape,
    ) -> Result<ComputationId> {
        e.subcomputation("with_rng", &[pair], |e, parameters| {
            let argument = self.unpair(e, parameters[0])?;
            let result = self.call(e, callee, &[argument])?;
            self.pair_with(e, result)
        })
    }

    fn draw(
        &mut self,
        e: &mut Emitter<'_>,
        distribution: RngDistribution,
        shape: &ArrayShape,
        a: InstrId,
        b: InstrId,
    ) -> Result {
        let ty = shape.element_type();
        let working = shape.with_element_type(if !ty.is_float() {
            U64
        } else if ty == F64 {
            F64
        } else {
            F32
        });
        let (a, b) = (e.broadcast(a, shape.dims(), &[])?, e.broadcast(b, shape.dims(), &[])?);
        let (wide_a, wide_b) =
            (e.convert(a, working.element_type())?, e.convert(b, working.element_type())?);
        let offset = match distribution {
            RngDistribution::Normal => {
                let standard = self.standard_normal(e, &working)?;
                e.binary(Multiply, standard, wide_b)?
            }
            RngDistribution::Uniform if ty.is_float() => {
                let (span, fraction) =
                    (e.binary(Subtract, wide_b, wide_a)?, self.fraction(e, &working)?);
                e.binary(Multiply, fraction, span)?
            }
            RngDistribution::Uniform => {
                let (span, bits) = (e.binary(Subtract, wide_b, wide_a)?, self.bits(e, &working)?);
                let span = e.binary_scalar(Maximum, span, 1)?;
                e.binary(Remainder, bits, span)?
            }
        };
        let value = e.binary(Add, wide_a, offset)?;
        let value = e.convert(value, ty)?;
        if distribution == RngDistribution::Normal {
            return Ok(value);
        }
        // Rounding can reach the upper bound, which is not in the range.
        let inside = e.compare(Direction::Lt, value, b)?;
        e.add(Op::Select, &[inside, value, a])
    }

    fn bits(&mut self, e: &mut Emitter<'_>, shape: &ArrayShape) -> Result {
        let (state, bits) = bit_generator::generate(e, RngAlgorithm::ThreeFry, self.state, shape)?;
        self.state = state;
        Ok(bits)
    }

    /// Uniform in `[0, 1)`, as `f32` or `f64`.
    fn fraction(&mut self, e: &mut Emitter<'_>, shape: &ArrayShape) -> Result {
        let (word, digits) = if shape.element_type() == F64 {
            (U64, f64::MANTISSA_DIGITS)
        } else {
            (U32, f32::MANTISSA_DIGITS)
        };
        let bits = self.bits(e, &shape.with_element_type(word))?;
        let numerator = e.binary_scalar(ShiftRightLogical, bits, word.bit_width() - digits)?;
        let numerator = e.convert(numerator, shape.element_type())?;
        e.binary_scalar(Multiply, numerator, 1.0 / (1u64 << digits) as f64)
    }

    /// By the Box-Muller transform.
    fn standard_normal(&mut self, e: &mut Emitter<'_>, shape: &ArrayShape) -> Result {
        let (tail, turn) = (self.fraction(e, shape)?, self.fraction(e, shape)?);
        let tail = e.unary(UnaryOp::Negate, tail)?;
        let log = e.unary(UnaryOp::Log1p, tail)?;
        let squared_radius = e.binary_scalar(Multiply, log, -2)?;
        let angle = e.binary_scalar(Multiply, turn, std::f64::consts::TAU)?;
        let (radius, cosine) =
            (e.unary(UnaryOp::Sqrt, squared_radius)?, e.unary(UnaryOp::Cos, angle)?);
        e.binary(Multiply, radius, cosine)
    }
}
