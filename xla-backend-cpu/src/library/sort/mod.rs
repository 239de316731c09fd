//! Stable sorts along one dimension, and top-k.
//!
//! A row is sorted as (key, position) pairs, and the operands are then gathered by position.

mod key;
mod merge;
mod radix;
mod top_k;

use smallvec::SmallVec;
use xla_service::Result;
use xla_shape::ArrayShape;

use self::key::{Bits, Order, with_bits};
use self::radix::{Pair, Word};
pub use self::top_k::top_k;
use super::context::Batches;
use super::{Call, Context, Input, Less, LibraryKernel, elements, elements_mut};
use crate::graph::SortKey;

/// Plans a sort of `operands`. With a `key`, one more input holds the keys; with none, the call
/// must have a comparator.
pub fn sort(
    operands: &[&ArrayShape],
    dimension: usize,
    key: Option<SortKey>,
    context: &Context,
) -> Option<Box<dyn LibraryKernel>> {
    let dims = operands[0].dims();
    let (length, stride) = (dims[dimension], dims[dimension + 1..].iter().product::<usize>());
    u32::try_from(length).ok()?;
    let order = match key {
        Some(key) => Some(Order::new(key)?),
        None => None,
    };
    let count = operands[0].element_count();
    let pair_bytes = if order.is_some_and(|order| order.bytes == 8) { 16 } else { 8 };
    let slabs = count.checked_div(length * stride).unwrap_or(0);
    Some(Box::new(Sort {
        widths: operands.iter().map(|shape| shape.element_type().byte_size()).collect(),
        count,
        length,
        stride,
        order,
        batches: Batches::new(context, slabs, length * stride, 2 * length * pair_bytes),
    }))
}

struct Sort {
    /// The element size of each operand.
    widths: SmallVec<[usize; 4]>,
    /// The elements in each operand.
    count: usize,
    length: usize,
    /// From one element of a row to the next. This many interleaved rows make a slab.
    stride: usize,
    order: Option<Order>,
    batches: Batches,
}

/// Some whole slabs of every output.
struct Batch<'a> {
    elements: std::ops::Range<usize>,
    outputs: SmallVec<[&'a mut [u8]; 4]>,
}

impl LibraryKernel for Sort {
    fn name(&self) -> &'static str {
        if self.order.is_some() { "radix-sort" } else { "merge-sort" }
    }

    fn scratch_bytes(&self) -> usize {
        self.batches.scratch_bytes()
    }

    fn run(&self, call: Call<'_, '_>) -> Result<()> {
        let Call { inputs, outputs, scratch, context, less, .. } = call;
        let size = (self.batches.rows * self.length * self.stride).max(1);
        let outputs = outputs.iter_mut().zip(&self.widths);
        let mut chunks: SmallVec<[_; 4]> =
            outputs.map(|(output, width)| output.chunks_mut(size * width)).collect();
        let batches = (0..self.count).step_by(size).map(|first| Batch {
            elements: first..self.count.min(first + size),
            outputs: chunks.iter_mut().flat_map(Iterator::next).collect(),
        });
        self.batches.run(context, scratch, batches, |mut batch, scratch| {
            for slab in batch.elements.clone().step_by(self.length * self.stride) {
                for first in slab..slab + self.stride {
                    let mut row = Row { sort: self, inputs, first, batch: &mut batch };
                    match self.order {
                        None => row.sort_by(less.expect("a sort with no key has a comparator"), scratch),
                        Some(order) => with_bits!(order.bytes, B => row.sort_by_key::<B>(order, context, scratch)),
                    }
                }
            }
        });
        Ok(())
    }
}

struct Row<'a, 'b> {
    sort: &'a Sort,
    inputs: &'a [Input<'a>],
    /// The flat index of its first element.
    first: usize,
    batch: &'a mut Batch<'b>,
}

impl Row<'_, '_> {
    fn sort_by(&mut self, less: Less<'_>, scratch: &mut [u8]) {
        let (pairs, spare) = self.pairs::<u32>(scratch);
        pairs.iter_mut().zip(0..).for_each(|(pair, position)| *pair = [0, position]);
        let index = |[_, position]: Pair<u32>| self.first + position as usize * self.sort.stride;
        merge::sort(pairs, spare, |a, b| less(index(a), index(b)));
        self.gather(pairs);
    }

    fn sort_by_key<B: Bits>(&mut self, order: Order, context: &Context, scratch: &mut [u8]) {
        let Sort { ref widths, stride, .. } = *self.sort;
        let (pairs, spare) = self.pairs::<B::Word>(scratch);
        let keys = &elements::<B>(self.inputs[widths.len()].bytes)[self.first..];
        let mut has_nan = false;
        for (position, pair) in pairs.iter_mut().enumerate() {
            let rank = order.rank(keys[position * stride]);
            has_nan |= rank.is_none();
            *pair = [rank.unwrap_or(Word::MAX), Word::from_position(position)];
        }
        // A lone operand travels in place of its position, which spares a gather from all over.
        let travels = widths[..] == [size_of::<B::Word>()];
        if travels {
            let values = &elements(self.inputs[0].bytes)[self.first..];
            pairs
                .iter_mut()
                .zip(values.iter().step_by(stride))
                .for_each(|(pair, &value)| pair[1] = value);
        }
        if has_nan {
            // NaN makes the order inconsistent, so the result depends on the algorithm.
            merge::sort(pairs, spare, |[a, _], [b, _]| a < b && b != Word::MAX);
        } else {
            radix::sort(pairs, spare, context);
        }
        if travels {
            let output =
                &mut elements_mut(self.batch.outputs[0])[self.first - self.batch.elements.start..];
            output.iter_mut().step_by(stride).zip(pairs).for_each(|(place, pair)| *place = pair[1]);
        } else {
            self.gather(pairs);
        }
    }

    fn pairs<'s, W: Word>(&self, scratch: &'s mut [u8]) -> (&'s mut [Pair<W>], &'s mut [Pair<W>]) {
        elements_mut(scratch)[..2 * self.sort.length].split_at_mut(self.sort.length)
    }

    fn gather<W: Word>(&mut self, pairs: &[Pair<W>]) {
        for (operand, width) in self.sort.widths.iter().enumerate() {
            match width {
                1 => self.gather_one::<W, [u8; 1]>(operand, pairs),
                2 => self.gather_one::<W, [u8; 2]>(operand, pairs),
                4 => self.gather_one::<W, [u8; 4]>(operand, pairs),
                8 => self.gather_one::<W, [u8; 8]>(operand, pairs),
                _ => self.gather_one::<W, [u8; 16]>(operand, pairs),
            }
        }
    }

    fn gather_one<W: Word, T: bytemuck::Pod>(&mut self, operand: usize, pairs: &[Pair<W>]) {
        let input = &elements::<T>(self.inputs[operand].bytes)[self.first..];
        let output = &mut elements_mut(self.batch.outputs[operand])
            [self.first - self.batch.elements.start..];
        for (place, &[_, position]) in output.iter_mut().step_by(self.sort.stride).zip(pairs) {
            *place = input[position.into() as usize * self.sort.stride];
        }
    }
}
