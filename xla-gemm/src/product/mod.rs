//! Running a product that [`Context::mul`](crate::Context::mul) has checked.
//!
//! `choice` picks a kernel and a method, `plan` cuts the destination into blocks, and `worker` takes
//! one block at a time. It has `vectors` or `matrix_unit` compute the sums, and `output` deliver them.
//! All rely on the checks made when the matrices were built: every position of a layout lies in its
//! slice, and no two of the destination's coincide.
#![allow(unsafe_code)]

mod cached;
mod choice;
mod job;
mod matrix_unit;
mod offsets;
mod operand;
mod output;
mod plan;
mod slot;
mod subnormals;
mod vectors;
mod worker;
mod zero_points;

use std::cell::Cell;
use std::sync::atomic::AtomicU8;

use xla_float_mode::FloatMode;

use self::cached::Cached;
use self::choice::{Choice, Method};
#[cfg(test)]
pub use self::job::Detour;
use self::job::Job;
pub use self::job::Report;
use self::operand::Operand;
use self::output::Output;
use self::plan::Plan;
use crate::kernel::{Format, Sum};
use crate::memory::{Buffer, SharedPointer};
use crate::{
    ElementType, InstructionSet, Layout, MatrixMut, MatrixRef, MulParams, PrepackedCache, Threads,
};

pub struct Request<'a, 'b> {
    pub threads: &'a Threads,
    pub cache: &'a PrepackedCache,
    /// One that the CPU has.
    pub instruction_set: InstructionSet,
    pub avoids_subnormals: bool,
    pub lhs: &'a MatrixRef<'a>,
    pub rhs: &'a MatrixRef<'a>,
    pub destination: &'a mut MatrixMut<'b>,
}

thread_local! {
    static SLICE_SUMS: Cell<Buffer> = Cell::default();
}

// These are not generic, so that products are compiled once, here, and not in each caller's crate.
impl Request<'_, '_> {
    pub fn sum_in_f32(self, params: &MulParams<'_, f32>) -> Report {
        FloatMode::Ieee.run(|| multiply(self, params))
    }

    pub fn sum_in_f64(self, params: &MulParams<'_, f64>) -> Report {
        FloatMode::Ieee.run(|| multiply(self, params))
    }

    pub fn sum_in_i32(self, params: &MulParams<'_, i32>) -> Report {
        FloatMode::Ieee.run(|| multiply(self, params))
    }
}

pub fn kernel_name(
    set: InstructionSet,
    sums: ElementType,
    operands: [ElementType; 2],
    layouts: [&Layout; 3],
) -> &'static str {
    FloatMode::Ieee.run(|| match sums {
        ElementType::F32 => Choice::<f32>::new(set, operands, layouts).name(),
        ElementType::F64 => Choice::<f64>::new(set, operands, layouts).name(),
        _ => Choice::<i32>::new(set, operands, layouts).name(),
    })
}

fn multiply<T: Sum>(request: Request<'_, '_>, params: &MulParams<'_, T>) -> Report {
    let Request { threads, cache, instruction_set, avoids_subnormals, lhs, rhs, destination } =
        request;
    let layouts = [&*lhs.layout, &*rhs.layout, &*destination.layout];
    let choice = Choice::<T>::new(instruction_set, [lhs.element, rhs.element], layouts);
    let (mut left, mut right) = (Operand::left(lhs), Operand::right(rhs));
    let is_transposed = choice.is_better_transposed(&left, &right, &destination.layout);
    let mut output = Output::new(destination, params);
    if is_transposed {
        std::mem::swap(&mut left, &mut right);
        output.transpose();
    }

    let uncached = choice.method(&left, &right);
    let (formats, in_panels) =
        (choice.formats(uncached), choice.in_panels(uncached, &left, &right));
    let find = |operand: Operand<'_>, format: &'static Format, other_width, is_in_panels| {
        let is_wanted = operand.is_cacheable(other_width, is_in_panels);
        is_wanted.then(|| Cached::find(&operand, format, &choice, cache, threads))?
    };
    let cached = [
        find(left, formats[0], right.width, in_panels[0]),
        find(uncached.as_read(&right), formats[1], left.width, in_panels[1]),
    ];
    let is_cached = cached[1].is_some();
    let method = if is_cached && !uncached.is_matvec() { Method::Panels } else { uncached };
    let plan = Plan::new(&choice, method, &left, &right, is_cached, threads.count());

    let mut slice_sums = (plan.slices > 1).then(|| SLICE_SUMS.take());
    let pointer =
        slice_sums.as_mut().map(|sums| sums.reserve(plan.slices * plan.slice_size::<T>()));
    let job = Job {
        choice,
        operands: [left, right],
        formats,
        cached,
        output,
        plan,
        slice_sums: SharedPointer(pointer.unwrap_or_default()),
        avoids_subnormals,
        detours: AtomicU8::new(0),
    };
    threads.share(job.plan.tasks(), job.plan.is_parallel, &|tasks| worker::run(&job, tasks));
    if let Some(buffer) = slice_sums {
        worker::add_slices(&job);
        SLICE_SUMS.set(buffer);
    }
    job.report()
}
