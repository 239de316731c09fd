//! For each op, its operands' gradients from its results'.
//!
//! As in JAX, a rule is the transpose of the op's derivative, with no conjugation.

mod elementwise;
mod indexing;
mod linear_algebra;
mod movement;
mod products;
mod reductions;
mod windows;

use xla_hlo::{ComputationId, Op};

use crate::marks::{self, Mark};
use crate::sheet::Term;
use crate::tape::{Gradient, Step, Tape};
use crate::{Result, branches, loops};

/// At least one of `seeds` is there, and is not empty. Gradients that are left off the end are zero.
pub(crate) fn backward<'a>(step: &Step<'a>, seeds: &[Gradient<'a>]) -> Result<Vec<Gradient<'a>>> {
    let (x, y) = (&step.inputs()[..], step.results[0].term);
    let only = |gradient| vec![Some(gradient)];
    let g = *seeds.iter().flatten().next().expect("there is a seed");
    Ok(match &step.op {
        Op::Unary(op) => vec![elementwise::unary(step, *op, g)],
        Op::Binary(op) => step.each(|side| elementwise::binary(step, *op, side, g)),
        Op::Clamp => step.each(|operand| elementwise::clamp(x, operand, g)),
        Op::Convert(_) => only(g.convert(x[0].ty())),
        Op::ReducePrecision { .. } => only(g.apply(step.op.clone())),
        Op::CustomCall(_) if step.op.is_fma() => {
            step.each(|at| if at == 2 { g } else { g * x[1 - at] })
        }

        Op::Broadcast { dimensions, .. } => only(movement::broadcast(dimensions, g)),
        Op::Reshape(_) => only(g.reshape(&x[0].dims())),
        Op::Transpose(order) => only(g.untranspose(order)),
        Op::Reverse(_) => only(g.apply(step.op.clone())),
        Op::Slice(ranges) => only(movement::slice(x[0], ranges, g)),
        Op::DynamicSlice(_) => only(movement::update(x[0].full_like(0), g, &x[1..])),
        Op::DynamicUpdateSlice => step.each(|operand| movement::dynamic_update(x, operand, g)),
        Op::Concatenate(dimension) => movement::concatenate(step, *dimension, g),
        Op::Pad(padding) => step.each(|operand| movement::pad(x[0], padding, operand, g)),
        Op::Gather(gather) => only(indexing::gather(x[0], x[1], gather, g)),
        Op::Scatter(scatter) => indexing::scatter(step, scatter, g)?,
        Op::Sort { dimension, comparator } => indexing::sort(step, *dimension, *comparator, seeds),
        Op::TopK { .. } => only(indexing::put_back(x[0], x[0].rank() - 1, step.results[1].term, g)),

        Op::Dot(_) | Op::Convolution(_) if x.iter().any(|x| x.array().element_count() == 0) => {
            Vec::new()
        }
        Op::Dot(dot) => step.each(|side| products::dot(x, dot, side, g)),
        Op::Convolution(convolution) => {
            step.each(|side| products::convolution(x, convolution, side, g))
        }
        Op::Reduce { dimensions, reducer } => {
            reductions::reduce(step, dimensions, *reducer, seeds)?
        }
        Op::ReduceWindow { window, reducer } => windows::reduce(step, window, *reducer, seeds)?,
        Op::SelectAndScatter { window, select, scatter } => {
            windows::select_and_scatter(step, window, [*select, *scatter], g)?
        }
        Op::Fft { kind, lengths } => only(linear_algebra::fft(x[0], *kind, lengths, g)),
        Op::Cholesky { lower } => only(linear_algebra::cholesky(y, *lower, g)),
        Op::TriangularSolve(solve) => linear_algebra::triangular_solve(step, *solve, g),
        Op::CustomCall(call) => linear_algebra::lapack(step, call, g).ok_or_else(|| {
            step.refusal(format_args!("no derivative of `{}` is known", call.target))
        })?,

        Op::While { body, .. } => loops::backward(step, *body, seeds)?,
        Op::Conditional(callees) => branches::backward(step, callees, seeds)?,
        Op::Call(callee) => marked_call(step, *callee, seeds)?,
        Op::OptimizationBarrier | Op::AddDependency => seeds.to_vec(),

        Op::BitcastConvert(_) if x[0].ty() == g.ty() => only(g),
        Op::BitcastConvert(_) => return Err(step.refusal("it makes a float from the bits of one")),
        Op::Map(_) => return Err(step.refusal(NOT_ELEMENTWISE)),
        Op::Rng { .. } => {
            return Err(step.refusal("draw with constant bounds, then scale and shift the numbers"));
        }

        Op::Parameter { .. } | Op::Tuple | Op::GetTupleElement(_) | Op::Copy | Op::Select => {
            unreachable!("the tape deals with it")
        }
        Op::BatchNorm(_)
        | Op::Fusion { .. }
        | Op::Collective(_)
        | Op::RngBitGenerator { .. }
        | Op::GetDimensionSize(_) => {
            unreachable!("it has been expanded")
        }
        Op::Constant(_)
        | Op::Iota { .. }
        | Op::Compare(_)
        | Op::AfterAll
        | Op::Infeed(_)
        | Op::Outfeed
        | Op::ReplicaId
        | Op::PartitionId => {
            unreachable!("it has no float both among its operands and in its result")
        }
    })
}

const NOT_ELEMENTWISE: &str = "the computation that it applies holds more than elementwise ops";

fn marked_call<'a>(
    step: &Step<'a>,
    id: ComputationId,
    seeds: &[Gradient<'a>],
) -> Result<Vec<Gradient<'a>>> {
    let (sheet, callee) = (step.sheet(), step.sheet().book.computation(id));
    if sheet.book.has_effects(&step.op) {
        return Err(step.refusal(
            "it has an effect, such as a random draw, that the way back would repeat or lose",
        ));
    }
    if let Some(rule) = marks::custom_rule(&callee) {
        let or_zeros = |(seed, result): (&Gradient<'a>, &crate::tape::Value<'a>)| match result
            .term
            .shape()
            .as_array()
        {
            Some(shape) => seed.unwrap_or_else(|| sheet.full(shape, 0)),
            None => result.term,
        };
        let seed = sheet
            .assemble(callee.result_shape(), &mut seeds.iter().zip(&step.results).map(or_zeros));
        let gradients = sheet
            .op(Op::Call(rule), &[step.written.parts().1, vec![step.written, seed]].concat())
            .leaves();
        if step.operands[gradients.len()..].iter().any(|value| value.is_active()) {
            return Err(step.refusal(
                "its custom rule gives no gradient for a value that it takes from outside",
            ));
        }
        return Ok(gradients.into_iter().map(Some).collect());
    }
    debug_assert_eq!(Mark::of(&callee), Some(Mark::Recompute));
    // Behind the barrier, the second computation is neither merged with the first nor begun before the seeds are there.
    let tied = sheet.tuple(
        &step.inputs().into_iter().chain(seeds.iter().flatten().copied()).collect::<Vec<_>>(),
    );
    let mut tied = tied.apply(Op::OptimizationBarrier).leaves().into_iter();
    let keep_constants = |(own, tied): (Term<'a>, _)| {
        if matches!(own.parts().0, Op::Constant(_)) { own } else { tied }
    };
    let inputs: Vec<_> = step.inputs().into_iter().zip(tied.by_ref()).map(keep_constants).collect();
    let seeds: Vec<_> = seeds.iter().map(|seed| seed.and_then(|_| tied.next())).collect();
    through(step, id, &inputs, &seeds)
}

/// Goes forward and back through `callee`, which does what the step does.
fn through<'a>(
    step: &Step<'a>,
    callee: ComputationId,
    inputs: &[Term<'a>],
    seeds: &[Gradient<'a>],
) -> Result<Vec<Gradient<'a>>> {
    let mut tape = Tape::new(step.sheet());
    let inputs: Vec<_> = inputs
        .iter()
        .zip(&step.operands)
        .map(|(&term, own)| tape.input(term, own.is_active()))
        .collect();
    let outputs = tape.forward(callee, &inputs)?;
    tape.backward(&outputs, seeds, &inputs)
}

/// The gradients of an op, as those of the same thing written in simpler ops.
fn as_if<'a>(
    step: &Step<'a>,
    seeds: &[Gradient<'a>],
    rewrite: impl for<'s> FnOnce(&[Term<'s>]) -> Result<Vec<Term<'s>>>,
) -> Result<Vec<Gradient<'a>>> {
    let (inputs, sheet) = (step.inputs(), step.sheet().subsheet("rewritten"));
    let parameters: Vec<_> = inputs.iter().map(|input| sheet.parameter(&input.shape())).collect();
    through(step, sheet.finish(sheet.tuple(&rewrite(&parameters)?)), &inputs, seeds)
}
