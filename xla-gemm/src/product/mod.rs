//! Running a product that [`Context::mul`] has checked.
//!
//! `plan` chooses a method and cuts the destination into blocks, `worker` computes one block at a
//! time, and `output` delivers it. All rely on the checks made when the matrices were built: every
//! position of a layout lies in its slice, and no two of the destination's coincide.
#![allow(unsafe_code)]

mod offsets;
mod operand;
mod output;
mod plan;
mod worker;

use std::cell::Cell;

use self::operand::{Form, Operand};
use self::output::Output;
use self::plan::{Method, Plan};
use crate::kernel::{Kernels, Lane};
use crate::memory::Buffer;
use crate::{Accumulator, Context, MatrixMut, MatrixRef, MulParams, Packed};

pub struct Request<'a, 'b, T> {
    pub context: &'a Context,
    pub lhs: &'a MatrixRef<'a>,
    pub rhs: &'a MatrixRef<'a>,
    pub params: &'a MulParams<'a, T>,
    pub destination: &'a mut MatrixMut<'b>,
}

/// What every thread knows of a product. It may be the transpose of the one requested.
struct Product<'a, T: 'static> {
    kernels: &'static Kernels<T>,
    left: Operand<'a>,
    right: Operand<'a>,
    cached_left: Option<Packed>,
    cached_right: Option<Packed>,
    output: Output<'a, T>,
    plan: Plan,
    /// The sums of each slice of the depth, if there are several.
    slice_sums: SharedPointer<T>,
}

/// Memory of which each task writes a part of its own.
#[derive(Clone, Copy)]
struct SharedPointer<T>(*mut T);

// SAFETY: tasks have disjoint blocks, so no place is written by two threads.
unsafe impl<T> Sync for SharedPointer<T> {}

impl<T> SharedPointer<T> {
    fn get(&self) -> *mut T {
        self.0
    }
}

thread_local! {
    static SLICE_SUMS: Cell<Buffer> = Cell::default();
}

pub fn multiply<T: Accumulator>(request: Request<'_, '_, T>) {
    let Request { context, lhs, rhs, params, destination } = request;
    let (mut left, mut right) = (Operand::left(lhs), Operand::right(rhs));
    let mut output = Output::new(destination, params);
    if plan::is_better_transposed::<T>(&left, &right, &output) {
        std::mem::swap(&mut left, &mut right);
        output.transpose();
    }
    let kernels = T::kernels(context.instruction_set());
    let uncached = Method::choose::<T>(&left, &right);
    let right_form = if uncached.is_matvec() { Form::Rows } else { Form::Panels };
    let cached_left = left.cached(context, kernels, Form::Rows, right.width);
    let cached_right = uncached.as_read(&right).cached(context, kernels, right_form, left.width);
    let is_cached = cached_right.is_some();
    let method = if is_cached && !uncached.is_matvec() { Method::Panels } else { uncached };
    let plan = Plan::new::<T>(method, &left, &right, is_cached, context.threads().count());

    let mut slice_sums = (plan.slices > 1).then(|| SLICE_SUMS.take());
    let pointer =
        slice_sums.as_mut().map(|sums| sums.reserve(plan.slices * plan.slice_size::<T>()));
    let product = Product {
        kernels,
        left,
        right,
        cached_left,
        cached_right,
        output,
        plan,
        slice_sums: SharedPointer(pointer.unwrap_or_default()),
    };
    let plan = &product.plan;
    context.threads().share(plan.tasks(), plan.is_parallel, &|tasks| worker::run(&product, tasks));
    if let Some(buffer) = slice_sums {
        worker::add_slices(&product);
        SLICE_SUMS.set(buffer);
    }
}

/// The lanes that `depth` elements are packed into.
fn steps<T: Lane>(depth: usize) -> usize {
    depth.div_ceil(T::DEPTH)
}
