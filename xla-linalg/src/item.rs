//! One item of a batch: its operands, and the places for its results.

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::matrix::{Mat, MatMut};

/// The plan has checked each array's type and dimensions.
pub struct Item<'a> {
    operands: SmallVec<[(&'a [u8], [usize; 2]); 4]>,
    results: SmallVec<[(&'a mut [u8], [usize; 2]); 5]>,
}

/// Why an item has no results.
#[cfg_attr(not(feature = "spectral"), expect(dead_code))]
pub enum Failure {
    /// The matrix is not finite, or an iteration did not converge.
    NoAnswer,
    /// So many bytes could not be had.
    Memory(usize),
}

impl<'a> Item<'a> {
    pub fn new(
        operands: impl Iterator<Item = (&'a [u8], [usize; 2])>,
        results: impl Iterator<Item = (&'a mut [u8], [usize; 2])>,
    ) -> Self {
        Self { operands: operands.collect(), results: results.collect() }
    }

    pub fn longest_side(&self) -> usize {
        self.operands.iter().flat_map(|operand| operand.1).max().unwrap_or(0)
    }

    pub fn vector<T: Pod>(&self, index: usize) -> &'a [T] {
        // An empty buffer may have any address.
        bytemuck::try_cast_slice(self.operands[index].0).unwrap_or_default()
    }

    pub fn matrix<T: Pod>(&self, index: usize) -> Mat<'a, T> {
        Mat::by_rows(self.vector(index), self.operands[index].1)
    }

    /// Each result can be taken once.
    pub fn result_vector<T: Pod>(&mut self, index: usize) -> &'a mut [T] {
        bytemuck::try_cast_slice_mut(std::mem::take(&mut self.results[index].0)).unwrap_or_default()
    }

    pub fn result_matrix<T: Pod>(&mut self, index: usize) -> MatMut<'a, T> {
        let [rows, columns] = self.results[index].1;
        MatMut::by_rows(self.result_vector(index), [rows, columns], columns)
    }

    /// Sets the last result from the place where the routine failed, if it did.
    pub fn set_status(&mut self, failed_at: Option<usize>) {
        self.result_vector(self.results.len() - 1)[0] =
            failed_at.map_or(0, |place| place as i32 + 1);
    }
}
