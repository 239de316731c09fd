//! Fourier transforms, one dimension at a time, mostly through `rustfft`.

mod columns;
mod planner;
mod real;

use std::sync::{Arc, OnceLock};

use num_complex::Complex;
use parking_lot::Mutex;
use rustfft::{Fft, FftDirection, FftNum};
use xla_hlo::FftKind;
use xla_service::Result;
use xla_shape::{ArrayShape, Dims, ElementType};

use self::columns::{Columns, LANES};
use self::planner::Planner;
use self::real::Real;
use super::context::rows_per_task;
use super::{Call, Context, LibraryKernel, elements, elements_mut, out_of_memory};

/// Plans an `fft` over the last `lengths.len()` dimensions.
pub fn fft(
    kind: FftKind,
    lengths: &[usize],
    input: &ArrayShape,
    result: &ArrayShape,
) -> Option<Box<dyn LibraryKernel>> {
    let spectrum = if kind == FftKind::Irfft { input } else { result };
    match spectrum.element_type() {
        ElementType::C64 => Some(Box::new(Transform::<f32>::new(kind, lengths, spectrum))),
        ElementType::C128 => Some(Box::new(Transform::<f64>::new(kind, lengths, spectrum))),
        _ => None,
    }
}

struct Transform<T> {
    kind: FftKind,
    lengths: Dims,
    /// The last dimension on the complex side, which for real transforms is about half the length.
    bins: usize,
    spectrum_size: usize,
    /// Made in the first run, as their tables are as long as the transform.
    plans: OnceLock<Plans<T>>,
    /// Working memory, whose size only the plans know, kept between runs.
    spare: Mutex<Vec<Vec<Complex<T>>>>,
}

struct Plans<T> {
    last: Last<T>,
    others: Vec<Other<T>>,
}

/// The transform along another dimension.
enum Other<T> {
    SideBySide(Columns<T>),
    /// Each line is gathered, and transformed by itself.
    Gathered(Arc<dyn Fft<T>>),
}

/// The transform along the last dimension.
enum Last<T> {
    Complex(Arc<dyn Fft<T>>),
    FromReal(Real<T>),
    ToReal(Real<T>),
}

impl<T: FftNum + bytemuck::Pod> LibraryKernel for Transform<T> {
    fn name(&self) -> &'static str {
        "fft"
    }

    fn scratch_bytes(&self) -> usize {
        let copies_input = self.kind == FftKind::Irfft && self.lengths.len() > 1;
        if copies_input { self.spectrum_size * size_of::<Complex<T>>() } else { 0 }
    }

    fn run(&self, call: Call<'_, '_>) -> Result<()> {
        let Call { inputs, outputs, scratch, context, .. } = call;
        let (input, output) = (inputs[0].bytes, &mut *outputs[0]);
        let points = self.lengths.iter().product::<usize>();
        if points == 0 || self.spectrum_size == 0 {
            output.fill(0);
            return Ok(());
        }
        let (length, bins) = (self.lengths[self.lengths.len() - 1], self.bins);
        let divisor = T::from_usize(points).expect("any count has a nearest float");
        let Plans { last, others } = self.plans()?;
        match last {
            Last::Complex(plan) => {
                let sides = ((elements(input), length), (elements_mut(output), length));
                self.each_row(
                    context,
                    sides,
                    plan.get_immutable_scratch_len(),
                    |from, to, scratch| {
                        plan.process_immutable_with_scratch(from, to, scratch);
                        if self.kind == FftKind::Ifft {
                            to.iter_mut().for_each(|point| *point = *point / divisor);
                        }
                    },
                )?;
                self.other_dimensions(context, others, elements_mut(output))
            }
            Last::FromReal(plan) => {
                let sides = ((elements::<T>(input), length), (elements_mut(output), bins));
                self.each_row(context, sides, plan.room(), |from, to, room| {
                    plan.forward(from, to, room)
                })?;
                self.other_dimensions(context, others, elements_mut(output))
            }
            Last::ToReal(plan) => {
                let mut spectrum = elements::<Complex<T>>(input);
                if self.lengths.len() > 1 {
                    let copy = &mut elements_mut(scratch)[..spectrum.len()];
                    copy.copy_from_slice(spectrum);
                    self.other_dimensions(context, others, copy)?;
                    spectrum = copy;
                }
                let sides = ((spectrum, bins), (elements_mut::<T>(output), length));
                self.each_row(context, sides, plan.room(), |from, to, room| {
                    plan.inverse(from, to, room);
                    to.iter_mut().for_each(|point| *point = *point / divisor);
                })
            }
        }
    }
}

/// Input rows and output rows, each with their length.
type Sides<'a, I, O> = ((&'a [I], usize), (&'a mut [O], usize));

impl<T: FftNum + bytemuck::Pod> Transform<T> {
    fn new(kind: FftKind, lengths: &[usize], spectrum: &ArrayShape) -> Self {
        Self {
            kind,
            lengths: lengths.into(),
            bins: spectrum.dims()[spectrum.rank() - 1],
            spectrum_size: spectrum.element_count(),
            plans: OnceLock::new(),
            spare: Mutex::default(),
        }
    }

    /// Gives `transform` each pair of rows, and `room` elements of working memory.
    fn each_row<I: Sync, O: Send>(
        &self,
        context: &Context,
        ((input, input_length), (output, output_length)): Sides<'_, I, O>,
        room: usize,
        transform: impl Fn(&[I], &mut [O], &mut [Complex<T>]) + Sync,
    ) -> Result<()> {
        let rows = rows_per_task(input_length);
        let tasks = input.chunks(rows * input_length).zip(output.chunks_mut(rows * output_length));
        self.with_room(context, room, tasks, |(input, output), room| {
            for (from, to) in input.chunks(input_length).zip(output.chunks_mut(output_length)) {
                transform(from, to, room);
            }
        })
    }

    fn other_dimensions(
        &self,
        context: &Context,
        plans: &[Other<T>],
        spectrum: &mut [Complex<T>],
    ) -> Result<()> {
        let mut stride = self.bins;
        for plan in plans.iter().rev() {
            let (length, band, room) = match plan {
                Other::SideBySide(plan) => (plan.length(), plan.band(), plan.room()),
                Other::Gathered(plan) => (
                    plan.len(),
                    LANES,
                    LANES.min(stride) * plan.len() + plan.get_inplace_scratch_len(),
                ),
            };
            let slab = length * stride;
            self.with_room(
                context,
                room,
                spectrum.chunks_mut(rows_per_task(slab) * slab),
                |slabs, room| {
                    // Neighbouring lines share cache lines, so they are taken together.
                    for slab in slabs.chunks_mut(slab) {
                        for first in (0..stride).step_by(band) {
                            let (far, lines) =
                                (&mut slab[first..], [band.min(stride - first), stride]);
                            match plan {
                                Other::SideBySide(plan) => plan.transform(far, lines, room),
                                Other::Gathered(plan) => {
                                    let (near, scratch) = room.split_at_mut(lines[0] * length);
                                    exchange(near, far, lines, |near, far| *near = *far);
                                    plan.process_with_scratch(near, scratch);
                                    exchange(near, far, lines, |near, far| *far = *near);
                                }
                            }
                        }
                    }
                },
            )?;
            stride = slab;
        }
        Ok(())
    }

    fn plans(&self) -> Result<&Plans<T>> {
        // The planners abort if memory runs out, so as much as they could need is tried first.
        if self.plans.get().is_none() {
            let count = self.lengths.iter().map(|&length| most_table_entries(length)).sum();
            drop(std::hint::black_box(reserve::<T>(count, "the tables of an FFT")?));
        }
        Ok(self.plans.get_or_init(|| {
            let direction = match self.kind {
                FftKind::Fft | FftKind::Rfft => FftDirection::Forward,
                FftKind::Ifft | FftKind::Irfft => FftDirection::Inverse,
            };
            let (&length, others) = self.lengths.split_last().expect("a transform has a dimension");
            let mut planner = Planner::new();
            let last = match self.kind {
                FftKind::Fft | FftKind::Ifft => Last::Complex(planner.plan(length, direction)),
                FftKind::Rfft => Last::FromReal(Real::new(length, direction, &mut planner)),
                FftKind::Irfft => Last::ToReal(Real::new(length, direction, &mut planner)),
            };
            let other = |&length: &usize| match Columns::new(length, direction) {
                Some(columns) if self.bins >= LANES / 2 => Other::SideBySide(columns),
                _ => Other::Gathered(planner.plan(length, direction)),
            };
            Plans { last, others: others.iter().map(other).collect() }
        }))
    }

    /// Shares `tasks` among the threads, and lends each `count` elements of working memory.
    fn with_room<Task>(
        &self,
        context: &Context,
        count: usize,
        tasks: impl Iterator<Item = Task> + Send,
        work: impl Fn(Task, &mut [Complex<T>]) + Sync,
    ) -> Result<()> {
        let failure = OnceLock::new();
        context.for_each(tasks, |task| {
            let spare = self.spare.lock().pop().filter(|room| room.capacity() >= count);
            match spare.map_or_else(|| reserve(count, "the workspace of an FFT"), Ok) {
                Ok(mut room) => {
                    room.resize(count, T::zero().into());
                    work(task, &mut room);
                    self.spare.lock().push(room);
                }
                Err(error) => _ = failure.set(error),
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

/// Pairs the elements of `count` contiguous lines with those of neighbouring ones that run `stride` apart.
fn exchange<T>(
    lines: &mut [T],
    far: &mut [T],
    [count, stride]: [usize; 2],
    visit: impl Fn(&mut T, &mut T),
) {
    for (first, line) in lines.chunks_mut(lines.len() / count).enumerate() {
        line.iter_mut()
            .zip(far[first..].iter_mut().step_by(stride))
            .for_each(|(near, far)| visit(near, far));
    }
}

fn reserve<T>(count: usize, what: &str) -> Result<Vec<Complex<T>>> {
    let mut room = Vec::new();
    room.try_reserve_exact(count)
        .map_err(|_| out_of_memory(what, count.saturating_mul(size_of::<Complex<T>>())))?;
    Ok(room)
}

/// A bound on the complex numbers that planning one length holds at once. Small factors need their
/// twiddles. The rest is a convolution of up to four times its length, with its own plan and operands.
fn most_table_entries(length: usize) -> usize {
    let mut rest = length;
    for factor in [2, 3, 5, 7, 11] {
        while rest.is_multiple_of(factor) {
            rest /= factor;
        }
    }
    3 * length + 14 * rest
}
