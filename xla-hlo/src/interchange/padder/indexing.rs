//! Gather and scatter on arrays with dynamic dimensions.

use super::arrays::{Array, Lowered, Site, Sizes, dynamic, mask};
use super::{Result, size_constant};
use crate::{
    ArrayShape, BinaryOp, Dims, Direction, ElementType, Gather, InstrId, Op, Operands, Scatter,
};

impl Site<'_, '_> {
    pub(super) fn gather(&mut self, gather: &Gather) -> Lowered {
        let (x, indices) = (self.operands[0].clone(), self.operands[1].clone());
        let (map, vector_dim) = (&gather.start_index_map, gather.index_vector_dim);
        self.require_static(1, (vector_dim..indices.shape.rank()).take(1))?;
        if let Some(last) = self.last_starts(&x, &indices, map, vector_dim, &gather.slice_sizes)? {
            let wide = self.wide_indices(indices.padded)?;
            self.operands[1].padded = self.e.binary(BinaryOp::Minimum, wide, last)?;
        }
        let result = self.apply()?;

        let mut batch = indices.sizes;
        for (&of_x, &own) in
            gather.operand_batching_dims.iter().zip(&gather.start_indices_batching_dims)
        {
            batch[own] = self.common(batch[own], x.sizes[of_x])?;
        }
        let mut sizes: Sizes =
            others(batch.len(), &[&[vector_dim]]).iter().map(|&i| batch[i]).collect();
        let kept =
            others(x.shape.rank(), &[&gather.collapsed_slice_dims, &gather.operand_batching_dims]);
        for (&to, from) in gather.offset_dims.iter().zip(kept) {
            sizes.insert(to, self.size_of_slice(&x, from, gather.slice_sizes[from])?);
        }
        Ok((result, sizes))
    }

    /// An update that is padding, or that would land in it, is given an index outside the array and so is skipped.
    pub(super) fn scatter(&mut self, scatter: &Scatter) -> Lowered {
        let count = self.operands.len() / 2;
        let x = Array { sizes: self.common_sizes(0..count)?, ..self.operands[0].clone() };
        let (indices, update) =
            (self.operands[count].clone(), self.operands[count + 1].shape.clone());
        let updates = self.common_sizes(count + 1..2 * count + 1)?;
        let (map, vector_dim) = (&scatter.scatter_dims_to_operand_dims, scatter.index_vector_dim);
        self.require_static(count, (vector_dim..indices.shape.rank()).take(1))?;

        let (mut window, mut unwritten) = (vec![1; x.shape.rank()], Vec::new());
        let along =
            others(window.len(), &[&scatter.inserted_window_dims, &scatter.input_batching_dims]);
        for (&from, to) in scatter.update_window_dims.iter().zip(along) {
            window[to] = update.dims()[from];
            if updates[from].is_some() && map.contains(&to) {
                return self
                    .refuse("a bounded dynamic size in a window that is placed by an index");
            }
            unwritten.extend(
                updates[from].filter(|&size| Some(size) != x.sizes[to]).map(|size| (to, size)),
            );
        }
        let mut batch = indices.sizes.clone();
        let of_updates = others(update.rank(), &[&scatter.update_window_dims]);
        for (own, other) in others(batch.len(), &[&[vector_dim]]).into_iter().zip(of_updates) {
            batch[own] = self.common(batch[own], updates[other])?;
        }
        let batch = dynamic(&batch, 0..batch.len());
        if map.is_empty() && !batch.is_empty() {
            return self.refuse("a bounded dynamic number of empty index vectors");
        }

        let mut wide = self.wide_indices(indices.padded)?;
        let outside = self.e.splat(&self.e.array(wide)?, -1)?;
        if let Some(last) = self.last_starts(&x, &indices, map, vector_dim, &window)? {
            let fits = self.e.compare(Direction::Le, wide, last)?;
            wide = self.e.add(Op::Select, &[fits, wide, outside])?;
        }
        self.operands[count].padded = mask(self.e, wide, &batch, outside)?;
        let mut result = self.apply()?;

        // The padding of a window that starts at 0 has been written past its size, where the old elements belong.
        if count == 1 {
            result = mask(self.e, result, &unwritten, x.padded)?;
        } else if !unwritten.is_empty() {
            let mut arrays = Operands::new();
            for position in 0..count {
                let array = self.e.element(result, position)?;
                arrays.push(mask(self.e, array, &unwritten, self.operands[position].padded)?);
            }
            result = self.e.add(Op::Tuple, &arrays)?;
        }
        Ok((result, x.sizes))
    }

    /// For each index, the last at which a window of these lengths is all real; `None` if that is as without padding.
    fn last_starts(
        &mut self,
        x: &Array,
        indices: &Array,
        map: &[usize],
        vector_dim: usize,
        lengths: &[usize],
    ) -> Result<Option<InstrId>> {
        if dynamic(&x.sizes, map.iter().copied()).is_empty() {
            return Ok(None);
        }
        let mut components = Operands::new();
        for &dimension in map {
            let count = size_constant(self.e, lengths[dimension])?;
            let mut last = self.last_start(x, dimension, count)?;
            // A window as long as the bound stands for the whole dimension.
            if lengths[dimension] == x.shape.dims()[dimension] && lengths[dimension] > 1 {
                last = self.e.splat(&ArrayShape::scalar(ElementType::S64), 0)?;
            }
            components.push(self.e.reshape(last, &[1])?);
        }
        let vector = self.e.add(Op::Concatenate(0), &components)?;
        let dims = indices.shape.dims();
        if vector_dim < dims.len() {
            return self.e.broadcast(vector, dims, &[vector_dim]).map(Some);
        }
        let only = self.e.reshape(vector, &[])?;
        self.e.broadcast(only, dims, &[]).map(Some)
    }
}

/// The dimensions below `rank` that none of the lists names.
pub(super) fn others(rank: usize, lists: &[&[usize]]) -> Dims {
    (0..rank).filter(|dimension| lists.iter().all(|list| !list.contains(dimension))).collect()
}
