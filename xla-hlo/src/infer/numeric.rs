//! Elementwise ops, transforms, factorisations and random numbers.

use super::*;
use crate::{
    BatchNorm, BatchNormKind, BinaryOp, FftKind, RngAlgorithm, RngDistribution, TriangularSolve,
    UnaryOp,
};

pub(super) fn unary(op: UnaryOp, [x]: [&ArrayShape; 1]) -> Result<ArrayShape> {
    let Some(result) = op.result_type(x.element_type()) else { fail!("does not accept {x}") };
    Ok(x.with_element_type(result))
}

pub(super) fn binary(op: BinaryOp, operands: [&ArrayShape; 2]) -> Result<ArrayShape> {
    let x = same_shape(operands)?;
    let Some(result) = op.result_type(x.element_type()) else { fail!("does not accept {x}") };
    Ok(x.with_element_type(result))
}

pub(super) fn fma([a, b, c]: [&ArrayShape; 3]) -> Result<ArrayShape> {
    same_shape([a, b])?;
    same_shape([a, c])?;
    require!(
        matches!(a.element_type(), ElementType::F32 | ElementType::F64),
        "does not accept {a}"
    );
    Ok(a.clone())
}

pub(super) fn select([condition, on_true, on_false]: [&ArrayShape; 3]) -> Result<ArrayShape> {
    same_shape([on_true, on_false])?;
    require!(
        condition.element_type() == ElementType::Pred,
        "the condition must be pred, not {condition}"
    );
    require!(
        condition.is_scalar() || condition.dims() == on_true.dims(),
        "condition {condition} does not fit {on_true}"
    );
    Ok(on_true.clone())
}

pub(super) fn clamp([low, x, high]: [&ArrayShape; 3]) -> Result<ArrayShape> {
    for bound in [low, high] {
        require!(
            bound == x || *bound == ArrayShape::scalar(x.element_type()),
            "bound {bound} does not fit {x}"
        );
    }
    Ok(x.clone())
}

pub(super) fn bitcast_convert(to: ElementType, [x]: [&ArrayShape; 1]) -> Result<ArrayShape> {
    let from = x.element_type();
    require!(
        from.is_complex() == to.is_complex(),
        "cannot reinterpret {from} as {to}: only one is complex"
    );
    let mut dims = Dims::from_slice(x.dims());
    if from.bit_width() > to.bit_width() {
        dims.push((from.bit_width() / to.bit_width()) as usize);
    } else if from.bit_width() < to.bit_width() {
        let parts = (to.bit_width() / from.bit_width()) as usize;
        require!(
            dims.pop() == Some(parts),
            "the last dimension of {x} must be {parts} to make {to}"
        );
    }
    Ok(ArrayShape::new(to, &dims)?)
}

pub(super) fn reduce_precision(exponent_bits: u32, [x]: [&ArrayShape; 1]) -> Result<ArrayShape> {
    require!(x.element_type().is_float(), "does not accept {x}");
    require!(exponent_bits >= 1, "needs at least one exponent bit");
    Ok(x.clone())
}

pub(super) fn fft(kind: FftKind, lengths: &[usize], [x]: [&ArrayShape; 1]) -> Result<ArrayShape> {
    require!(
        (1..=x.rank().min(3)).contains(&lengths.len()),
        "lengths {lengths:?} must cover 1 to 3 dimensions of {x}"
    );
    let ty = x.element_type();
    let mut halved = Dims::from_slice(lengths);
    if let Some(last) = halved.last_mut().filter(|last| **last > 0) {
        *last = *last / 2 + 1;
    }
    let (input, output, result_type) = match kind {
        FftKind::Fft | FftKind::Ifft => (lengths, lengths, ty.is_complex().then_some(ty)),
        FftKind::Rfft => (lengths, &halved[..], ty.complex_type()),
        FftKind::Irfft => (&halved[..], lengths, ty.is_complex().then_some(ty.real_type())),
    };
    let Some(result_type) = result_type else { fail!("{} does not accept {x}", kind.name()) };
    let (batch, transformed) = x.dims().split_at(x.rank() - lengths.len());
    require!(transformed == input, "for lengths {lengths:?}, {x} must end in {input:?}");
    Ok(ArrayShape::new(result_type, &[batch, output].concat())?)
}

/// The batch dimensions and order of a batch of square, inexact matrices.
fn square_matrices(a: &ArrayShape) -> Result<(&[usize], usize)> {
    require!(a.element_type().real_type().is_float(), "does not accept {a}");
    match a.dims() {
        [batch @ .., rows, columns] if rows == columns => Ok((batch, *rows)),
        _ => fail!("{a} is not a batch of square matrices"),
    }
}

pub(super) fn cholesky([a]: [&ArrayShape; 1]) -> Result<ArrayShape> {
    square_matrices(a).map(|_| a.clone())
}

pub(super) fn triangular_solve(
    solve: &TriangularSolve,
    [a, b]: [&ArrayShape; 2],
) -> Result<ArrayShape> {
    let (batch, order) = square_matrices(a)?;
    require!(a.element_type() == b.element_type(), "element types differ: {a} and {b}");
    require!(
        b.rank() == a.rank() && b.dims().starts_with(batch),
        "batch dimensions differ: {a} and {b}"
    );
    let shared = b.rank() - if solve.left_side { 2 } else { 1 };
    require!(b.dims()[shared] == order, "dimension {shared} of {b} must be the order of {a}");
    Ok(b.clone())
}

pub(super) fn batch_norm(norm: &BatchNorm, operands: &[&ArrayShape]) -> Result<Shape> {
    let (x, vectors) = match norm.kind {
        BatchNormKind::Inference => (exactly::<_, 5>(operands)?[0], &operands[1..]),
        BatchNormKind::Training => (exactly::<_, 3>(operands)?[0], &operands[1..]),
        BatchNormKind::Grad => (
            exactly(operands).and_then(|[x, _, _, _, gradient]| same_shape([x, gradient]))?,
            &operands[1..4],
        ),
    };
    require!(x.element_type().is_float(), "does not accept {x}");
    let per_feature = with_dims(x, &[size_of_dimension(x, norm.feature_index)?])?;
    for &vector in vectors {
        require!(
            *vector == per_feature,
            "expected {per_feature} for the features of {x}, found {vector}"
        );
    }
    match norm.kind {
        BatchNormKind::Inference => Ok(x.clone().into()),
        BatchNormKind::Training | BatchNormKind::Grad => {
            Ok(Shape::tuple([x, &per_feature, &per_feature].map(|shape| shape.clone().into()))?)
        }
    }
}

pub(super) fn rng(
    distribution: RngDistribution,
    shape: &ArrayShape,
    operands: [&ArrayShape; 2],
) -> Result<ArrayShape> {
    let ty = shape.element_type();
    let accepts = ty.is_float() || (distribution == RngDistribution::Uniform && !ty.is_complex());
    require!(accepts, "{} cannot give {shape}", distribution.name());
    require!(
        *same_shape(operands)? == ArrayShape::scalar(ty),
        "operands must be {ty}[], not {}",
        operands[0]
    );
    row_major(&shape.clone().into()).map(|_| shape.clone())
}

pub(super) fn rng_bit_generator(
    algorithm: RngAlgorithm,
    shape: &ArrayShape,
    [state]: [&ArrayShape; 1],
) -> Result<Shape> {
    let fits = state.dims() == [2] || (state.dims() == [3] && algorithm != RngAlgorithm::ThreeFry);
    require!(
        fits && state.element_type() == ElementType::U64,
        "{state} is not a state of {}",
        algorithm.name()
    );
    let ty = shape.element_type();
    require!(ty.is_integer() || ty.is_float(), "cannot give {shape}");
    Ok(Shape::tuple([state.clone().into(), row_major(&shape.clone().into())?])?)
}
