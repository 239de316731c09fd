//! Fourier transforms, Cholesky's factorisation and triangular solves, as ops and as the LAPACK calls that JAX writes.

use xla_hlo::Direction::{Eq, Ge, Gt, Le, Lt};
use xla_hlo::{
    BinaryOp, CustomCall, Dims, Direction, Dot, FftKind, Op, PadDim, Transpose, TriangularSolve,
    UnaryOp,
};

use super::movement::padded;
use crate::sheet::Term;
use crate::tape::{Gradient, Step};

pub(super) fn fft<'a>(x: Term<'a>, kind: FftKind, lengths: &Dims, g: Term<'a>) -> Term<'a> {
    if x.array().element_count() == 0 {
        return x;
    }
    let transform = |x: Term<'a>, kind| x.apply(Op::Fft { kind, lengths: lengths.clone() });
    let (last, length) = (x.rank() - 1, lengths[lengths.len() - 1]);
    match kind {
        // The matrix is symmetric.
        FftKind::Fft | FftKind::Ifft => transform(g, kind),
        FftKind::Rfft => {
            let mut padding = vec![PadDim::default(); x.rank()];
            padding[last].high = (length - g.dims()[last]) as i64;
            transform(padded(g, padding), FftKind::Fft).of(UnaryOp::Real)
        }
        FftKind::Irfft => {
            // Each frequency stands for its mirror image too, unless it is its own.
            let frequency = x.places(last);
            let is_alone = frequency
                .is(Eq, 0.0)
                .with(BinaryOp::Or, (frequency + frequency).is(Eq, length as f64));
            let share = 1.0 / lengths.iter().product::<usize>() as f64;
            transform(g, FftKind::Rfft).conj() * x.full_like(share).when(is_alone, 2.0 * share)
        }
    }
}

/// The gradient lies in the triangle that is read.
pub(super) fn cholesky<'a>(factor: Term<'a>, lower: bool, g: Term<'a>) -> Term<'a> {
    if !lower {
        return adjoint(cholesky(adjoint(factor), true, adjoint(g)));
    }
    let (factor, g) = (triangle(factor, Ge), triangle(g, Ge));
    let halved = |x: Term<'a>| triangle(x, Gt) + triangle(x, Eq) * 0.5;
    let solve = |b, left_side, transpose_a| {
        let solve = TriangularSolve { left_side, lower, unit_diagonal: false, transpose_a };
        factor.sheet.op(Op::TriangularSolve(solve), &[factor, b])
    };
    let inner = halved(product(adjoint(factor), g.conj()));
    let half = solve(solve(inner, true, Transpose::Adjoint), false, Transpose::None);
    halved(half + adjoint(half)).conj()
}

pub(super) fn triangular_solve<'a>(
    step: &Step<'a>,
    solve: TriangularSolve,
    g: Term<'a>,
) -> Vec<Gradient<'a>> {
    let (a, x) = (step.operands[0].term, step.results[0].term);
    let (matrix, transpose_a) = match solve.transpose_a {
        Transpose::None => (a, Transpose::Transpose),
        Transpose::Transpose => (a, Transpose::None),
        Transpose::Adjoint => (a.conj(), Transpose::None),
    };
    let of_b =
        g.sheet.op(Op::TriangularSolve(TriangularSolve { transpose_a, ..solve }), &[matrix, g]);
    let as_applied =
        -if solve.left_side { product(of_b, transposed(x)) } else { product(transposed(x), of_b) };
    let whole = match solve.transpose_a {
        Transpose::None => as_applied,
        Transpose::Transpose => transposed(as_applied),
        Transpose::Adjoint => adjoint(as_applied),
    };
    let read = [[Le, Lt], [Ge, Gt]][usize::from(solve.lower)][usize::from(solve.unit_diagonal)];
    vec![Some(triangle(whole, read)), Some(of_b)]
}

/// `None` for any other call, or one that is malformed.
pub(super) fn lapack<'a>(
    step: &Step<'a>,
    call: &CustomCall,
    g: Term<'a>,
) -> Option<Vec<Gradient<'a>>> {
    let routine = call.target.strip_prefix("lapack_")?.strip_prefix(['s', 'd', 'c', 'z'])?;
    let (config, y) = (std::str::from_utf8(&call.backend_config).ok()?, step.results[0].term);
    let letter = |name: &str| {
        let mut entries = config.split(['{', ',', '}']).filter_map(|entry| entry.split_once('='));
        entries.find(|(key, _)| key.trim() == name)?.1.split(':').next()?.trim().parse::<u8>().ok()
    };
    let lower = letter("uplo")? == b'L';
    let gives_result = |op: Op, count: usize| {
        let shapes: Vec<_> =
            step.operands.get(..count)?.iter().map(|value| value.term.shape()).collect();
        let shape =
            xla_hlo::infer(&xla_hlo::Module::new(""), &op, &shapes.iter().collect::<Vec<_>>())
                .ok()?;
        (shape == y.shape() && shape == g.shape()).then_some(())
    };
    match routine {
        "potrf_ffi" => {
            gives_result(Op::Cholesky { lower }, 1)?;
            Some(vec![Some(cholesky(y, lower, g))])
        }
        "trsm_ffi" => {
            let transpose_a = match letter("trans_x")? {
                b'N' => Transpose::None,
                b'C' => Transpose::Adjoint,
                _ => Transpose::Transpose,
            };
            let solve = TriangularSolve {
                left_side: letter("side")? == b'L',
                lower,
                unit_diagonal: letter("diag")? == b'U',
                transpose_a,
            };
            gives_result(Op::TriangularSolve(solve), 2)?;
            Some(triangular_solve(step, solve, g))
        }
        _ => None,
    }
}

/// The elements whose row is so related to their column, and zeros.
fn triangle(x: Term<'_>, relation: Direction) -> Term<'_> {
    x.when(x.places(x.rank() - 2).is(relation, x.places(x.rank() - 1)), 0.0)
}

fn transposed(x: Term<'_>) -> Term<'_> {
    let mut order: Dims = (0..x.rank()).collect();
    order.swap(x.rank() - 2, x.rank() - 1);
    x.transpose(&order)
}

fn adjoint(x: Term<'_>) -> Term<'_> {
    transposed(x).conj()
}

fn product<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let batch: Dims = (0..a.rank() - 2).collect();
    let dot = Dot {
        lhs_contracting: Dims::from_slice(&[batch.len() + 1]),
        rhs_contracting: Dims::from_slice(&[batch.len()]),
        lhs_batch: batch.clone(),
        rhs_batch: batch,
        result_type: a.ty(),
    };
    a.sheet.op(Op::Dot(dot.into()), &[a, b])
}
