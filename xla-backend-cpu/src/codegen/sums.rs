//! Long sums of floats, which would drift if each term were added to one growing total.
//!
//! Terms are added in short blocks, and each block's sum is added to the total. With many blocks,
//! what that addition rounds away starts the next block, so the error no longer grows with their
//! number. A block's loop is what the whole sum's would have been.

use xla_jit::Value;

/// The most steps of a block.
pub(super) const BLOCK_STEPS: i64 = 64;
/// Up to this many blocks drift no more than one block's steps do.
const FEW_BLOCKS: i64 = 64;

/// How the blocks of a sum are added up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Blocks {
    Few,
    Many,
}

impl Blocks {
    /// `None` if a sum of `steps` is short enough to need no blocks of `block_steps`.
    pub fn of(steps: i64, block_steps: i64) -> Option<Self> {
        let count = if steps / block_steps > FEW_BLOCKS { Self::Many } else { Self::Few };
        (steps > 2 * BLOCK_STEPS).then_some(count)
    }

    /// The new total, and what the next block starts from.
    pub fn add<'b>(self, total: Value<'b>, block: Value<'b>) -> (Value<'b>, Value<'b>) {
        if self == Self::Few {
            return (total + block, nothing(total));
        }
        let (sum, lost) = total.add_exactly(block);
        // This also drops the NaN that an infinite total leaves.
        (sum, lost.abs().gt(0).select(lost, nothing(total)))
    }
}

/// The zero that changes no sum, not even its sign.
pub(super) fn nothing(model: Value<'_>) -> Value<'_> {
    model.like(-0.0).splat(model.lanes())
}
