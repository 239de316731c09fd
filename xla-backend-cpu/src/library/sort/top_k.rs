//! The `k` extreme elements of each row.
//!
//! Once some candidates have been seen, the `k`-th best is a threshold that few later elements
//! beat. So the row is scanned a block at a time, by a vectorised test that most blocks fail.

use xla_service::Result;
use xla_shape::ArrayShape;

use super::key::{Bits, Order, with_bits};
use crate::graph::SortKey;
use crate::library::context::Batches;
use crate::library::{Call, Context, LibraryKernel, elements, elements_mut};

const BLOCK: usize = 32;

/// A rank and an index. The least is the best, so of equal elements the first wins.
type Candidate = [i64; 2];

/// Plans a `topk`, whose outputs are the values and their `s32` indices.
pub fn top_k(
    input: &ArrayShape,
    k: usize,
    largest: bool,
    context: &Context,
) -> Option<Box<dyn LibraryKernel>> {
    let key =
        SortKey { element_type: input.element_type(), descending: largest, total_order: true };
    let length = *input.dims().last()?;
    let rows = if k == 0 { 0 } else { input.element_count() / length };
    let room = length.min(2 * k + 2 * BLOCK);
    let batches = Batches::new(context, rows, length, room * size_of::<Candidate>());
    Some(Box::new(TopK { order: Order::new(key)?, length, k, batches }))
}

struct TopK {
    order: Order,
    length: usize,
    k: usize,
    batches: Batches,
}

impl LibraryKernel for TopK {
    fn name(&self) -> &'static str {
        "top-k"
    }

    fn scratch_bytes(&self) -> usize {
        self.batches.scratch_bytes()
    }

    fn run(&self, call: Call<'_, '_>) -> Result<()> {
        if self.k > 0 {
            with_bits!(self.order.bytes, B => self.run_on::<B>(call));
        }
        Ok(())
    }
}

impl TopK {
    fn run_on<B: Bits>(&self, call: Call<'_, '_>) {
        let Self { length, k, batches, .. } = *self;
        let [values, indices] = call.outputs else { unreachable!("topk has two results") };
        let inputs = elements::<B>(call.inputs[0].bytes).chunks(batches.rows * length);
        let values = elements_mut::<B>(values).chunks_mut(batches.rows * k);
        let indices = elements_mut::<i32>(indices).chunks_mut(batches.rows * k);
        let all = inputs.zip(values.zip(indices));
        batches.run(call.context, call.scratch, all, |(rows, (values, indices)), scratch| {
            let results = values.chunks_mut(k).zip(indices.chunks_mut(k));
            for (row, (values, indices)) in rows.chunks(length).zip(results) {
                for (place, &[_, index]) in
                    self.select(row, elements_mut(scratch)).iter().enumerate()
                {
                    (values[place], indices[place]) = (row[index as usize], index as i32);
                }
            }
        });
    }

    fn select<'a, B: Bits>(&self, row: &[B], candidates: &'a mut [Candidate]) -> &'a [Candidate] {
        let Self { order, k, .. } = *self;
        let (mut count, mut threshold) = (0, None);
        for (number, block) in row.chunks(BLOCK).enumerate() {
            if let (Some(threshold), Ok(block)) = (threshold, <&[B; BLOCK]>::try_from(block))
                && !block.iter().fold(false, |any, &key| any | (order.signed(key) < threshold))
            {
                continue;
            }
            for (index, &key) in (number * BLOCK..).zip(block) {
                let rank = order.signed(key);
                if threshold.is_none_or(|threshold| rank < threshold) {
                    candidates[count] = [rank.into(), index as i64];
                    count += 1;
                }
            }
            if count >= 2 * k + BLOCK {
                let (_, &mut [worst, _], _) = candidates[..count].select_nth_unstable(k - 1);
                (count, threshold) = (k, Some(B::truncate(worst)));
            }
        }
        candidates[..count].select_nth_unstable(k - 1);
        candidates[..k].sort_unstable();
        &candidates[..k]
    }
}
