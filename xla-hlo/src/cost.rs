//! Counting a module's arithmetic, by XLA's conventions: a multiply-add is two operations, a
//! transcendental function is counted apart, and a loop counts as one trip.

use crate::{BinaryOp, Computation, Instr, Module, Op, UnaryOp};

/// The work in one run of a module, before fusion.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Cost {
    /// Arithmetic operations on elements.
    pub operations: f64,
    /// Transcendental functions of elements.
    pub transcendentals: f64,
    /// The sizes of every instruction's operands and result.
    pub bytes: f64,
}

/// Operations, then transcendental functions.
type Counts = [f64; 2];

impl Cost {
    /// Counts a verified module. Ops that [`expand_composites`](crate::expand_composites) removes count as free.
    pub fn of(module: &Module) -> Self {
        let (mut totals, mut bytes) = (Vec::<Counts>::new(), Vec::<f64>::new());
        for (_, computation) in module.iter() {
            let counts =
                computation.iter().map(|(_, instr)| count_one(computation, instr, &totals));
            totals.push(counts.fold([0.0; 2], add));
            bytes.push(
                computation.iter().map(|(_, instr)| bytes_of_one(computation, instr, &bytes)).sum(),
            );
        }
        let entry = module.entry_id().index();
        let [operations, transcendentals] = totals[entry];
        Self { operations, transcendentals, bytes: bytes[entry] }
    }
}

fn bytes_of_one(computation: &Computation, instr: &Instr, totals: &[f64]) -> f64 {
    match instr.op {
        Op::Parameter { .. } | Op::Constant(_) | Op::Tuple | Op::GetTupleElement(_) => 0.0,
        Op::Call(_) | Op::While { .. } | Op::Conditional(_) => {
            instr.op.callees().iter().map(|callee| totals[callee.index()]).sum()
        }
        _ => {
            let shapes =
                instr.operands.iter().map(|&id| &computation[id].shape).chain([&instr.shape]);
            shapes.map(|shape| shape.byte_size() as f64).sum()
        }
    }
}

fn add(a: Counts, b: Counts) -> Counts {
    [a[0] + b[0], a[1] + b[1]]
}

fn count_one(computation: &Computation, instr: &Instr, totals: &[Counts]) -> Counts {
    let operand = |position: usize| computation[instr.operands[position]].array();
    let size = |position| operand(position).element_count() as f64;
    let results = instr.shape.arrays().first().map_or(0.0, |array| array.element_count() as f64);
    let callees = || instr.op.callees().into_iter().map(|callee| totals[callee.index()]);
    let calls = |times: f64| callees().fold([0.0; 2], add).map(|count| count * times.max(0.0));
    let last_side = |position| operand(position).dims().last().map_or(1.0, |&side| side as f64);
    let log2 = |n: f64| n.max(1.0).log2().ceil();
    let window_size =
        |window: &crate::Window| window.iter().map(|d| d.size as f64).product::<f64>();
    match &instr.op {
        op if is_transcendental(op) => [0.0, results],
        op if op.is_fma() => [2.0 * results, 0.0],
        op if op.is_elementwise() => [results, 0.0],
        Op::Dot(dot) => [
            2.0 * results
                * dot.lhs_contracting.iter().map(|&d| operand(0).dims()[d] as f64).product::<f64>(),
            0.0,
        ],
        Op::Convolution(convolution) => {
            let features = operand(1).dims()[convolution.dims.kernel_output_feature].max(1);
            [2.0 * results * size(1) / features as f64, 0.0]
        }
        Op::Fft { lengths, .. } => {
            [8.0 * size(0) * lengths.iter().map(|&length| log2(length as f64)).sum::<f64>(), 0.0]
        }
        Op::Cholesky { .. } => [results * last_side(0) / 3.0, 0.0],
        Op::TriangularSolve(_) => [results * last_side(0), 0.0],
        Op::Sort { dimension, .. } => [size(0) * log2(operand(0).dims()[*dimension] as f64), 0.0],
        Op::Map(_) => calls(results),
        Op::Reduce { .. } => calls(size(0) - results),
        Op::ReduceWindow { window, .. } => calls(results * (window_size(window) - 1.0)),
        Op::SelectAndScatter { window, select, scatter } => {
            let selects =
                totals[select.index()].map(|count| count * (window_size(window) - 1.0).max(0.0));
            add(selects, totals[scatter.index()]).map(|count| count * size(1))
        }
        Op::Scatter(_) => calls(size(instr.operands.len() - 1)),
        Op::Conditional(_) => callees().fold([0.0; 2], |a, b| [b[0].max(a[0]), b[1].max(a[1])]),
        _ => calls(1.0),
    }
}

fn is_transcendental(op: &Op) -> bool {
    use UnaryOp::*;
    match op {
        Op::Unary(op) => !matches!(
            op,
            Abs | Ceil
                | Clz
                | Floor
                | Imag
                | IsFinite
                | Negate
                | Not
                | Popcnt
                | Real
                | RoundNearestAfz
                | RoundNearestEven
                | Sign
        ),
        op => matches!(op, Op::Binary(BinaryOp::Power | BinaryOp::Atan2)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_functions_and_reducers_are_counted() {
        let module = crate::parse(
            "sum { a = f32[] parameter(0)\n b = f32[] parameter(1)\n r = add(a, b) }
             main {
               x = f32[2,3] parameter(0)
               zero = f32[] constant(0)
               product = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}
               curved = tanh(product)
               total = reduce(curved, zero), dimensions={0,1}, to_apply=sum
             }",
        );
        assert_eq!(
            Cost::of(&module.unwrap()),
            Cost { operations: 24.0 + 3.0, transcendentals: 4.0, bytes: 64.0 + 32.0 + 24.0 }
        );
    }
}
