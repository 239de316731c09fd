//! Sums whose error grows with the logarithm of their length.

/// Terms are added in order within a block, and blocks pairwise.
const BLOCK: usize = 256;

/// A running sum of values that `add` combines.
pub(crate) struct Sum<T, F> {
    add: F,
    block: T,
    in_block: usize,
    blocks: usize,
    /// For each 1 bit of `blocks`, from the highest, the sum of that many blocks.
    earlier: Vec<T>,
}

impl<T: Copy, F: Fn(T, T) -> T> Sum<T, F> {
    pub fn new(initial: T, add: F) -> Self {
        Self { add, block: initial, in_block: 0, blocks: 0, earlier: Vec::new() }
    }

    pub fn extend(&mut self, terms: impl Iterator<Item = T>) {
        for term in terms {
            if self.in_block < BLOCK {
                (self.block, self.in_block) = ((self.add)(self.block, term), self.in_block + 1);
                continue;
            }
            let equals =
                self.earlier.drain(self.earlier.len() - self.blocks.trailing_ones() as usize..);
            let merged = equals.rfold(self.block, |later, earlier| (self.add)(earlier, later));
            self.earlier.push(merged);
            (self.block, self.in_block, self.blocks) = (term, 1, self.blocks + 1);
        }
    }

    pub fn total(self) -> T {
        self.earlier.into_iter().rfold(self.block, |later, earlier| (self.add)(earlier, later))
    }
}
