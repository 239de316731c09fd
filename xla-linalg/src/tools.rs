//! What a routine works with: scratch memory, threads, and matrix products.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::Pod;
use parking_lot::Mutex;
use xla_gemm::{Accumulation, Context, MulParams};

use crate::matrix::{Mat, MatMut};
use crate::number::Number;

const CACHE_LINE: usize = 64;
/// The depth and the width of the blocks in which a complex operand is written out.
const COMPLEX_BLOCK: usize = 192;
/// The fewest elements that are worth copying on another thread.
const COPY_TASK: usize = 1 << 16;

/// Once the run is cancelled, its methods do nothing, and a routine soon ends with nonsense.
pub struct Tools<'a> {
    context: &'a Context,
    pub cancel: &'a AtomicBool,
    room: &'a mut [u8],
    for_products: &'a mut [u8],
}

impl<'a> Tools<'a> {
    pub fn new(context: &'a Context, cancel: &'a AtomicBool, room: &'a mut [u8]) -> Self {
        Self { context, cancel, room, for_products: &mut [] }
    }

    /// Sets [`product_bytes`] aside.
    pub fn with_room_for_products<T: Number>(mut self, longest_side: usize) -> Self {
        let bytes = product_bytes::<T>(longest_side).min(self.room.len());
        Self { for_products: self.room.split_off_mut(..bytes).unwrap_or_default(), ..self }
    }

    /// Tools whose scratch memory comes back when they are dropped.
    pub fn inner(&mut self) -> Tools<'_> {
        Tools { room: self.room, for_products: self.for_products, ..*self }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.load(Relaxed)
    }

    /// Elements with unknown values. They count as a column in [`matrix_bytes`].
    pub fn vector<T: Pod>(&mut self, length: usize) -> &'a mut [T] {
        take(&mut self.room, length)
    }

    /// A matrix with unknown values, whose columns are contiguous.
    pub fn matrix<T: Pod>(&mut self, rows: usize, columns: usize) -> MatMut<'a, T> {
        let pitch = pitch::<T>(rows);
        MatMut::by_rows(self.vector(pitch * columns), [columns, rows], pitch).transposed()
    }

    /// The same, as a copy.
    pub fn copy_of<T: Number>(&mut self, source: Mat<'_, T>) -> MatMut<'a, T> {
        let mut copy = self.matrix(source.rows(), source.columns());
        self.copy(copy.again(), source);
        copy
    }

    pub fn copy<T: Number>(&self, mut target: MatMut<'_, T>, mut source: Mat<'_, T>) {
        if source.rows() * source.columns() < 2 * COPY_TASK {
            return target.copy_from(source);
        } else if target.view().has_adjacent_columns() {
            (target, source) = (target.transposed(), source.transposed());
        }
        let width = COPY_TASK.div_ceil(source.rows()).next_multiple_of(16);
        self.for_each(target.column_blocks(width), |(first, mut block)| {
            block.copy_from(source.part(.., first..first + block.dims()[1]));
        });
    }

    pub fn for_each<I>(
        &self,
        tasks: impl ExactSizeIterator<Item = I> + Send,
        work: impl Fn(I) + Sync,
    ) {
        for_each(self.context, tasks.take_while(|_| !self.is_cancelled()), work);
    }

    /// Shares tasks that need no scratch memory but for products. Complex ones go in turn.
    pub fn share<T: Number, I>(
        &mut self,
        tasks: impl ExactSizeIterator<Item = I> + Send,
        work: impl Fn(I, &mut Tools<'_>) + Sync,
    ) {
        if T::IS_COMPLEX {
            return tasks.for_each(|task| work(task, self));
        }
        self.for_each(tasks, |task| {
            work(task, &mut Tools::new(self.context, self.cancel, &mut []))
        });
    }

    /// `c = a b`.
    pub fn multiply<T: Number>(&mut self, c: MatMut<'_, T>, a: Mat<'_, T>, b: Mat<'_, T>) {
        self.product(c, None, a, b);
    }

    /// `c -= a b`.
    pub fn subtract_product<T: Number>(&mut self, c: MatMut<'_, T>, a: Mat<'_, T>, b: Mat<'_, T>) {
        self.product(c, Some(Accumulation::Subtract), a, b);
    }

    /// A complex product is a real one, with a second row under each of `b`'s: the first times `i`.
    fn product<T: Number>(
        &mut self,
        c: MatMut<'_, T>,
        accumulation: Option<Accumulation>,
        a: Mat<'_, T>,
        b: Mat<'_, T>,
    ) {
        if !T::IS_COMPLEX {
            return self.real_product(c, accumulation, a, b);
        }
        let (c, a, b) = match c.view().has_adjacent_columns() {
            true => (c, a, b),
            false => (c.transposed(), b.transposed(), a.transposed()),
        };
        for (left, mut c) in c.column_blocks(COMPLEX_BLOCK) {
            for top in (0..b.rows()).step_by(COMPLEX_BLOCK) {
                let (depth, width) = (top..b.rows().min(top + COMPLEX_BLOCK), c.dims()[1]);
                let room = std::mem::take(&mut self.for_products);
                let pairs = take(&mut &mut *room, 2 * depth.len() * width);
                MatMut::by_rows(pairs, [depth.len(), width], 2 * width)
                    .copy_from(b.part(depth.clone(), left..left + width));
                for (row, turned) in
                    pairs.chunks_mut(2 * width).map(|pair| pair.split_at_mut(width))
                {
                    for (turned, z) in turned.iter_mut().zip(row) {
                        let z = if a.is_conjugated { -*z } else { *z };
                        *turned = T::from_parts(-z.im(), z.re());
                    }
                }
                let later = (top > 0).then_some(Accumulation::Add);
                let pairs = Mat::by_rows(pairs, [2 * depth.len(), width]);
                self.real_product(c.again(), accumulation.or(later), a.part(.., depth), pairs);
                self.for_products = room;
            }
        }
    }

    fn real_product<T: Number>(
        &self,
        c: MatMut<'_, T>,
        accumulation: Option<Accumulation>,
        a: Mat<'_, T>,
        b: Mat<'_, T>,
    ) {
        if self.is_cancelled() {
            return;
        }
        let params = MulParams::<T::Part>::new();
        let params = accumulation.map_or(params, |each| params.with_accumulation(each));
        (self.context.mul(&a.as_operand(), &b.as_operand(), &params, &mut c.into_destination()))
            .expect("the blocks of a factorisation fit each other");
    }
}

/// Shares `tasks` among the threads.
pub fn for_each<I>(
    context: &Context,
    tasks: impl Iterator<Item = I> + Send,
    work: impl Fn(I) + Sync,
) {
    let threads = context.threads().count().min(tasks.size_hint().1.unwrap_or(usize::MAX));
    let tasks = Mutex::new(tasks);
    let take_turns = |_| std::iter::from_fn(|| tasks.lock().next()).for_each(&work);
    context.threads().parallel_for(threads, &take_turns);
}

fn take<'a, T: Pod>(room: &mut &'a mut [u8], length: usize) -> &'a mut [T] {
    let skipped = room.as_ptr().addr().wrapping_neg() % CACHE_LINE;
    let taken = room.split_off_mut(..skipped + length * size_of::<T>());
    bytemuck::cast_slice_mut(&mut taken.expect("the plan has room for it")[skipped..])
}

/// An odd number of cache lines spreads the columns over the sets of the cache.
fn pitch<T>(rows: usize) -> usize {
    let line = CACHE_LINE / size_of::<T>();
    if rows < line { rows } else { (rows.div_ceil(line) | 1) * line }
}

pub fn matrix_bytes<T>(rows: usize, columns: usize) -> usize {
    pitch::<T>(rows) * columns * size_of::<T>() + CACHE_LINE
}

/// The scratch memory for products of matrices with at most so many rows and columns.
pub fn product_bytes<T: Number>(longest_side: usize) -> usize {
    let side = longest_side.min(COMPLEX_BLOCK);
    if T::IS_COMPLEX { 2 * side * side * size_of::<T>() + CACHE_LINE } else { 0 }
}
