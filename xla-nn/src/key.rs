//! Random numbers that follow from a value, so that a program draws new ones whenever it is given a new one.

use std::f64::consts::TAU;

use xla_builder::ElementType::{F32, U32, U64};
use xla_builder::{ElementType, Operand, RngAlgorithm, Value};

/// Draws count from here, and new keys from 0, so the two share no bits.
const FIRST_DRAW: u64 = 1 << 63;

/// The source of one array of random numbers. A draw uses it up, so none is repeated by mistake.
#[derive(Debug)]
pub struct Key<'b>(Value<'b>);

impl<'b> Key<'b> {
    /// From an integer scalar, such as a parameter that is given the number of the run.
    #[track_caller]
    pub fn new(seed: Value<'b>) -> Self {
        if seed.rank() != 0 || !seed.element_type().is_integer() {
            seed.builder().fail(format!("a seed is an integer scalar, not {}", seed.shape()));
        }
        Self(seed.convert(U64))
    }

    /// Another key for each number, such as the index of a loop.
    #[track_caller]
    pub fn fold_in(&self, number: impl Operand<'b>) -> Self {
        Self(self.bits(Self::new(number.beside(self.0)).0 % FIRST_DRAW, U64, &[]))
    }

    /// `N` keys in place of this one.
    #[track_caller]
    pub fn split<const N: usize>(self) -> [Self; N] {
        std::array::from_fn(|index| self.fold_in(index as u64))
    }

    /// `f32` numbers from 0 up to, but not including, 1.
    #[track_caller]
    pub fn uniform(self, dims: &[usize]) -> Value<'b> {
        let bits = self.bits(self.0.scalar_like(FIRST_DRAW), U32, dims);
        bits.shift_right_logical(8).convert(F32) * 0.5f64.powi(24)
    }

    /// `f32` numbers with a mean of 0 and a variance of 1.
    #[track_caller]
    pub fn normal(self, dims: &[usize]) -> Value<'b> {
        let [radius, angle] = self.split();
        (-2.0 * (1.0 - radius.uniform(dims)).log()).sqrt() * (TAU * angle.uniform(dims)).cos()
    }

    /// `pred`s that are each true with this probability.
    #[track_caller]
    pub fn bernoulli(self, probability: f64, dims: &[usize]) -> Value<'b> {
        self.uniform(dims).lt(probability)
    }

    #[track_caller]
    fn bits(&self, counter: Value<'b>, ty: ElementType, dims: &[usize]) -> Value<'b> {
        let b = self.0.builder();
        b.rng_bit_generator(RngAlgorithm::ThreeFry, b.stack(&[self.0, counter], 0), ty, dims)[1]
    }
}
