//! Random numbers that are the same on every machine and in every release (SplitMix64).

use xla_literal::{Complex64, Scalar};

use xla_hlo::Dims;

pub(super) struct Random(u64);

impl Random {
    /// From -2 to 2, with no ties.
    pub fn smooth_value(&mut self) -> Scalar {
        let [re, im] = [(); 2].map(|()| (self.next() >> 11) as f64 / (1u64 << 51) as f64 - 2.0);
        Scalar::Complex(Complex64::new(re, im))
    }

    pub fn new(seed: u64) -> Self {
        Self(Self::mix(seed, 0))
    }

    pub fn mix(a: u64, b: u64) -> u64 {
        let z = a.wrapping_add(b.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(1);
        Self::mix(0, self.0)
    }

    /// Under `bound`, or 0 if that is 0.
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.next()) * bound as u128) >> 64) as usize
    }

    /// From `low` to `high`, both included.
    pub fn between(&mut self, low: i64, high: i64) -> i64 {
        low + self.below((high - low + 1) as usize) as i64
    }

    pub fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn permutation(&mut self, length: usize) -> Dims {
        let mut order: Dims = (0..length).collect();
        (1..length).for_each(|end| order.swap(end, self.below(end + 1)));
        order
    }

    /// Mostly the identity, as in real programs.
    pub fn usual_order(&mut self, length: usize) -> Dims {
        if self.percent(60) { (0..length).collect() } else { self.permutation(length) }
    }

    /// Each number under `length`, with this chance in a hundred.
    pub fn subset(&mut self, length: usize, chance: usize) -> Dims {
        (0..length).filter(|_| self.percent(chance)).collect()
    }
}
