//! Ops that take their positions from data.
//!
//! Where one element is read along a split dimension, the shard that has it gives it and the others give nothing, so the
//! result is their sum. Where one is written, only that shard writes.

use xla_hlo::{BinaryOp, Gather, Scatter};

use super::{Builder, Role};

const PICKED: Role = Role::Reduced(BinaryOp::Add);

impl Builder<'_> {
    pub(super) fn dynamic_slice(&mut self, result: usize) {
        for d in 0..self.shapes[0].rank() {
            match self.size((result, d)) {
                size if size == self.size((0, d)) => self.shared(Role::Free, d),
                1 => self.factor(PICKED, [(0, d)]),
                _ => {}
            }
        }
    }

    pub(super) fn dynamic_update_slice(&mut self, result: usize) {
        for d in 0..self.shapes[0].rank() {
            match self.size((1, d)) {
                size if size == self.size((0, d)) => self.shared(Role::Free, d),
                1 => self.factor(Role::Free, [(0, d), (result, d)]),
                _ => self.factor(Role::Whole, [(0, d), (result, d)]),
            }
        }
    }

    pub(super) fn gather(&mut self, gather: &Gather) {
        let batches = (0..self.shapes[2].rank()).filter(|d| !gather.offset_dims.contains(d));
        for (own, d) in (0..).filter(|&d| d != gather.index_vector_dim).zip(batches) {
            let paired =
                gather.start_indices_batching_dims.iter().position(|&batching| batching == own);
            let in_operand = paired.map(|pair| (0, gather.operand_batching_dims[pair]));
            self.factor(Role::Free, in_operand.into_iter().chain([(1, own), (2, d)]));
        }
        let mut offsets = gather.offset_dims.iter();
        for d in (0..self.shapes[0].rank()).filter(|d| !gather.operand_batching_dims.contains(d)) {
            let offset =
                if gather.collapsed_slice_dims.contains(&d) { None } else { offsets.next() };
            match (offset, gather.slice_sizes[d]) {
                (Some(&offset), size) if size == self.size((0, d)) => {
                    self.factor(Role::Free, [(0, d), (2, offset)])
                }
                (_, 1) if gather.start_index_map.contains(&d) => self.factor(PICKED, [(0, d)]),
                _ => {}
            }
        }
    }

    /// `combiner` is the op that combines, if updates may be combined with each other first.
    pub(super) fn scatter(&mut self, scatter: &Scatter, combiner: Option<BinaryOp>) {
        let count = self.shapes.len() / 3;
        let arrays = |d: usize| (0..count).flat_map(move |t| [(t, d), (2 * count + 1 + t, d)]);
        let updates = |d: usize| (0..count).map(move |t| (count + 1 + t, d));
        let batches =
            (0..self.shapes[count + 1].rank()).filter(|d| !scatter.update_window_dims.contains(d));
        for (own, d) in (0..).filter(|&d| d != scatter.index_vector_dim).zip(batches) {
            let places = updates(d).chain([(count, own)]);
            match scatter.scatter_indices_batching_dims.iter().position(|&batching| batching == own)
            {
                Some(pair) => {
                    self.factor(Role::Free, places.chain(arrays(scatter.input_batching_dims[pair])))
                }
                None => self.factor(combiner.map_or(Role::Whole, Role::Reduced), places),
            }
        }
        let mut windows = scatter.update_window_dims.iter();
        for d in (0..self.shapes[0].rank()).filter(|d| !scatter.input_batching_dims.contains(d)) {
            let window =
                if scatter.inserted_window_dims.contains(&d) { None } else { windows.next() };
            match (window, window.map_or(1, |&window| self.size((count + 1, window)))) {
                (Some(&window), size) if size == self.size((0, d)) => {
                    self.factor(Role::Free, arrays(d).chain(updates(window)))
                }
                (_, 1) if scatter.scatter_dims_to_operand_dims.contains(&d) => {
                    self.factor(Role::Free, arrays(d))
                }
                _ => self.factor(Role::Whole, arrays(d)),
            }
        }
    }
}
