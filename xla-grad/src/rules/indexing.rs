//! Ops that move elements to places that data chooses.

use std::sync::Arc;

use xla_hlo::Direction::Eq;
use xla_hlo::{
    BinaryOp, Computation, ComputationId, Dims, ElementType, Gather, Literal, Op, Scalar, Scatter,
};

use crate::Result;
use crate::sheet::{Term, others};
use crate::tape::{Gradient, Step};

pub(super) fn gather<'a>(x: Term<'a>, indices: Term<'a>, gather: &Gather, g: Term<'a>) -> Term<'a> {
    let scatter = Scatter {
        update_window_dims: gather.offset_dims.clone(),
        inserted_window_dims: gather.collapsed_slice_dims.clone(),
        scatter_dims_to_operand_dims: gather.start_index_map.clone(),
        input_batching_dims: gather.operand_batching_dims.clone(),
        scatter_indices_batching_dims: gather.start_indices_batching_dims.clone(),
        index_vector_dim: gather.index_vector_dim,
        combiner: x.sheet.combiner(BinaryOp::Add, x.ty()),
    };
    // A scatter would skip the windows that a gather moves inside.
    x.sheet
        .op(Op::Scatter(scatter.into()), &[x.full_like(0), clamped(indices, &x.dims(), gather), g])
}

fn clamped<'a>(indices: Term<'a>, dims: &[usize], gather: &Gather) -> Term<'a> {
    let ty = indices.ty();
    let most = ty.integer_range().expect("indices are integers").1;
    let last = |&d: &usize| {
        Scalar::from((dims[d].saturating_sub(gather.slice_sizes[d]) as i128).min(most) as u64)
    };
    let shape = xla_hlo::ArrayShape::new(ty, &[gather.start_index_map.len()]).expect("it is small");
    let lasts =
        Literal::from_scalars(shape, gather.start_index_map.iter().map(last)).expect("it is small");
    let lasts = indices.sheet.op(Op::constant(lasts), &[]);
    let lasts = match gather.index_vector_dim < indices.rank() {
        true => lasts.broadcast(&indices.dims(), &[gather.index_vector_dim]),
        false => lasts.reshape(&[]).broadcast(&indices.dims(), &[]),
    };
    indices.sheet.op(Op::Clamp, &[indices.scalar_like(0), indices, lasts])
}

/// The places that a scatter writes.
struct Places<'s, 'a> {
    scatter: &'s Scatter,
    indices: Term<'a>,
    gather: Gather,
    /// For each update, whether its window is inside.
    is_applied: Term<'a>,
}

impl<'s, 'a> Places<'s, 'a> {
    fn new(scatter: &'s Scatter, x: Term<'a>, indices: Term<'a>, updates: Term<'a>) -> Self {
        let gather = scatter.as_gather(&updates.dims());
        let mut is_inside = indices.is(Eq, clamped(indices, &x.dims(), &gather));
        if scatter.index_vector_dim < indices.rank() {
            let reducer = x.sheet.combiner(BinaryOp::And, ElementType::Pred);
            let all =
                Op::Reduce { dimensions: Dims::from_slice(&[scatter.index_vector_dim]), reducer };
            is_inside = x.sheet.op(all, &[is_inside, is_inside.scalar_like(true)]);
        }
        let is_applied = is_inside
            .broadcast(&updates.dims(), &others(updates.rank(), &[&scatter.update_window_dims]));
        Self { scatter, indices, gather, is_applied }
    }

    /// For each update, the element of `x` that it goes to.
    fn read(&self, x: Term<'a>) -> Term<'a> {
        x.sheet.op(Op::Gather(self.gather.clone().into()), &[x, self.indices])
    }

    fn write(&self, x: Term<'a>, op: BinaryOp, updates: Term<'a>) -> Term<'a> {
        let scatter = Scatter { combiner: x.sheet.combiner(op, x.ty()), ..self.scatter.clone() };
        x.sheet.op(Op::Scatter(scatter.into()), &[x, self.indices, updates])
    }

    /// For each element of `x`, how many of the updates that go to it are marked.
    fn count(&self, is_counted: Term<'a>, are_counted: Term<'a>) -> Term<'a> {
        self.write(
            is_counted.convert(ElementType::S32),
            BinaryOp::Add,
            are_counted.convert(ElementType::S32),
        )
    }
}

pub(super) fn scatter<'a>(
    step: &Step<'a>,
    scatter: &Scatter,
    g: Term<'a>,
) -> Result<Vec<Gradient<'a>>> {
    let &[x, indices, updates] = &step.inputs()[..] else {
        return Err(step.refusal("it scatters into several arrays at once"));
    };
    if updates.array().element_count() == 0 {
        return Ok(vec![Some(g)]);
    }
    let (places, y) = (Places::new(scatter, x, indices, updates), step.written);
    let (combiner, arriving) = (step.sheet().book.computation(scatter.combiner), places.read(g));
    let [of_x, of_updates] = match combiner.as_binary_op() {
        Some(BinaryOp::Add) => [g, arriving],
        Some(BinaryOp::Subtract) => [g, -arriving],
        Some(BinaryOp::Maximum | BinaryOp::Minimum) => {
            let (stays, win) = (x.is(Eq, y), updates.is(Eq, places.read(y)));
            let share = g / places.count(stays, win).with(BinaryOp::Maximum, 1.0).convert(g.ty());
            [share.when(stays, 0.0), places.read(share).when(win, 0.0)]
        }
        Some(BinaryOp::Multiply) => {
            // The product of the others, with no division by zero.
            let are_zero = updates.is(Eq, 0.0);
            let factors = updates.unless(are_zero, 1.0);
            let rest = places.read(places.write(x, BinaryOp::Multiply, factors)) / factors;
            let zeros = places.read(places.count(x.is(Eq, 0.0), are_zero));
            let of_updates =
                (arriving * rest).when(zeros.is(Eq, are_zero.convert(zeros.ty())), 0.0);
            [places.write(g, BinaryOp::Multiply, updates), of_updates]
        }
        _ if overwrites(&combiner) => {
            // Of several updates to one place, the last counts.
            let numbers = updates
                .reshape(&[updates.array().element_count()])
                .places(0)
                .reshape(&updates.dims());
            let nobody = step.sheet().full(&x.array().with_element_type(numbers.ty()), -1);
            let last = places.read(places.write(nobody, BinaryOp::Maximum, numbers));
            let cleared = step.sheet().op(step.op.clone(), &[g, indices, updates.full_like(0)]);
            [cleared, arriving.when(numbers.is(Eq, last), 0.0)]
        }
        _ => {
            return Err(step.refusal(
                "it combines by something other than replacing, +, -, *, minimum or maximum",
            ));
        }
    };
    Ok(vec![Some(of_x), None, Some(of_updates.when(places.is_applied, 0.0))])
}

fn overwrites(combiner: &Computation) -> bool {
    combiner.root() == combiner.parameters()[1]
}

/// Replaces the sort by one that also says where each element came from.
pub(super) fn sort<'a>(
    step: &Step<'a>,
    dimension: usize,
    comparator: ComputationId,
    seeds: &[Gradient<'a>],
) -> Vec<Gradient<'a>> {
    let (sheet, mut arrays) = (step.sheet(), step.inputs());
    arrays.push(arrays[0].places(dimension));
    let types: Vec<_> = arrays.iter().flat_map(|array| [array.ty(); 2]).collect();
    let comparator =
        sheet.function(&types, |p| p[0].sheet.op(Op::Call(comparator), &p[..p.len() - 2]));
    let origins = step.replace_by(sheet.op(Op::Sort { dimension, comparator }, &arrays))[0];
    seeds.iter().zip(arrays).map(|(g, x)| g.map(|g| put_back(x, dimension, origins, g))).collect()
}

/// Zeros like `x`, with each element of `g` at its origin along `dimension`.
pub(super) fn put_back<'a>(
    x: Term<'a>,
    dimension: usize,
    origins: Term<'a>,
    g: Term<'a>,
) -> Term<'a> {
    let (along, rest) = (Dims::from_slice(&[dimension]), others(x.rank(), &[&[dimension]]));
    let scatter = Scatter {
        update_window_dims: Dims::new(),
        inserted_window_dims: along.clone(),
        scatter_dims_to_operand_dims: along,
        input_batching_dims: rest.clone(),
        scatter_indices_batching_dims: rest,
        index_vector_dim: x.rank(),
        combiner: x.sheet.combiner(BinaryOp::Add, x.ty()),
    };
    x.sheet.op(Op::Scatter(Arc::new(scatter)), &[x.full_like(0), origins, g])
}
