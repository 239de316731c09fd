//! Slices, joins, pads and reversals of arrays with dynamic dimensions.

use xla_shape::ElementType::{S64, U64};

use super::arrays::{Array, Lowered, Site, dynamic, mask, zero_like};
use super::{Result, size_constant};
use crate::BinaryOp::{Add, Maximum, Minimum, Subtract};
use crate::{InstrId, Op, Operands, PadDim, SliceDim};

impl Site<'_, '_> {
    /// Reversing moves the padding to the front, so the elements are shifted back.
    pub(super) fn reverse(&mut self, dimensions: &[usize]) -> Lowered {
        let (x, reversed) = (self.operands[0].clone(), self.apply()?);
        let bounds = x.shape.dims();
        let (mut room, mut starts) =
            (vec![0; bounds.len()], vec![size_constant(self.e, 0)?; bounds.len()]);
        for (dimension, size) in dynamic(&x.sizes, dimensions.iter().copied()) {
            let bound = size_constant(self.e, bounds[dimension])?;
            starts[dimension] = self.e.binary(Subtract, bound, size)?;
            room[dimension] = bounds[dimension];
        }
        starts.insert(0, self.extend(reversed, &room)?);
        Ok((self.e.add(Op::DynamicSlice(bounds.into()), &starts)?, x.sizes))
    }

    /// As in XLA, a slice of one element is static.
    pub(super) fn slice(&mut self, ranges: &[SliceDim]) -> Lowered {
        let mut sizes = self.operands[0].sizes.clone();
        for (dimension, size) in dynamic(&sizes, 0..ranges.len()) {
            let SliceDim { start, limit, stride } = ranges[dimension];
            sizes[dimension] =
                if (start, limit, stride) == (0, self.operands[0].shape.dims()[dimension], 1) {
                    Some(size)
                } else if (limit - start).div_ceil(stride) <= 1 {
                    None
                } else {
                    let end = self.e.binary_scalar(Minimum, size, limit as u64)?;
                    Some(self.steps(end, 1, -(start as i64), stride)?)
                };
        }
        Ok((self.apply()?, sizes))
    }

    /// Each part is written where the real elements of the one before it end.
    pub(super) fn concatenate(&mut self, dimension: usize) -> Lowered {
        let (parts, mut joined) = (self.operands.clone(), self.apply()?);
        self.operands.iter_mut().for_each(|part| part.sizes[dimension] = None);
        let mut sizes = self.common_sizes(0..parts.len())?;
        let Some(first) = parts.iter().position(|part| part.sizes[dimension].is_some()) else {
            return Ok((joined, sizes));
        };
        size_constant(self.e, self.e.array(joined)?.dims()[dimension])?;
        let mut starts = vec![size_constant(self.e, 0)?; sizes.len()];
        for (position, part) in parts.iter().enumerate() {
            if position > first {
                joined = self
                    .e
                    .add(Op::DynamicUpdateSlice, &[&[joined, part.padded], &starts[..]].concat())?;
            }
            let size = self.size(part, dimension)?;
            starts[dimension] = self.e.binary(Add, starts[dimension], size)?;
        }
        sizes[dimension] = Some(starts[dimension]);
        Ok((joined, sizes))
    }

    pub(super) fn pad(&mut self, padding: &[PadDim]) -> Lowered {
        let (x, value) = (self.operands[0].clone(), self.operands[1].padded);
        let changed =
            dynamic(&x.sizes, (0..padding.len()).filter(|&i| padding[i] != PadDim::default()));
        self.operands[0].padded = mask(self.e, x.padded, &changed, value)?;
        let mut sizes = x.sizes;
        for (dimension, size) in changed {
            let PadDim { low, high, interior } = padding[dimension];
            sizes[dimension] = Some(self.steps(size, interior + 1, low + high, 1)?);
        }
        Ok((self.apply()?, sizes))
    }

    pub(super) fn dynamic_slice(&mut self, lengths: &[usize]) -> Lowered {
        let x = self.operands[0].clone();
        let mut sizes = x.sizes.clone();
        for (dimension, &length) in lengths.iter().enumerate() {
            let (start, count) =
                (self.operands[1 + dimension].padded, size_constant(self.e, length)?);
            self.operands[1 + dimension].padded = self.start_inside(&x, dimension, start, count)?;
            sizes[dimension] = self.size_of_slice(&x, dimension, length)?;
        }
        Ok((self.apply()?, sizes))
    }

    /// The array is given room for the update's padding, which is filled with what it would overwrite.
    pub(super) fn dynamic_update_slice(&mut self) -> Lowered {
        let (x, update) = (self.operands[0].clone(), self.operands[1].clone());
        let (rank, bounds) = (x.shape.rank(), update.shape.dims());
        let mut starts = Operands::new();
        for dimension in 0..rank {
            let (start, count) =
                (self.operands[2 + dimension].padded, self.size(&update, dimension)?);
            starts.push(self.start_inside(&x, dimension, start, count)?);
        }
        let room: Vec<_> = (0..rank).map(|i| update.sizes[i].map_or(0, |_| bounds[i])).collect();
        let roomy = self.extend(x.padded, &room)?;
        let old = self.e.add(Op::DynamicSlice(bounds.into()), &[&[roomy], &starts[..]].concat())?;
        let new = mask(self.e, update.padded, &dynamic(&update.sizes, 0..rank), old)?;
        let updated = self.e.add(Op::DynamicUpdateSlice, &[&[roomy, new], &starts[..]].concat())?;
        let ranges = x.shape.dims().iter().map(|&bound| SliceDim::from(0..bound));
        Ok((self.e.add(Op::Slice(ranges.collect()), &[updated])?, x.sizes))
    }

    /// The size of `length` elements that are taken from a dimension. As in XLA, one element is static.
    pub(super) fn size_of_slice(
        &mut self,
        x: &Array,
        dimension: usize,
        length: usize,
    ) -> Result<Option<InstrId>> {
        match x.sizes[dimension] {
            size if length == x.shape.dims()[dimension] => Ok(size),
            Some(size) if length > 1 => {
                self.e.binary_scalar(Minimum, size, length as u64).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// The last start, as `s64`, from which `count` elements of a dimension are real. It is negative if there is none.
    pub(super) fn last_start(&mut self, x: &Array, dimension: usize, count: InstrId) -> Result {
        let size = self.size(x, dimension)?;
        let last = self.e.binary(Subtract, size, count)?;
        self.e.convert(last, S64)
    }

    /// Indices of any type as `s64`. Those that are too large for it stay too large for any array.
    pub(super) fn wide_indices(&mut self, mut indices: InstrId) -> Result {
        if self.e.array(indices)?.element_type() == U64 {
            indices = self.e.binary_scalar(Minimum, indices, i64::MAX)?;
        }
        self.e.convert(indices, S64)
    }

    /// `start`, clamped so that `count` elements from there are real.
    fn start_inside(
        &mut self,
        x: &Array,
        dimension: usize,
        start: InstrId,
        count: InstrId,
    ) -> Result {
        let (start, last) = (self.wide_indices(start)?, self.last_start(x, dimension, count)?);
        let start = self.e.binary(Minimum, start, last)?;
        self.e.binary_scalar(Maximum, start, 0)
    }

    /// `x` with so many more elements at the end of each dimension.
    fn extend(&mut self, x: InstrId, room: &[usize]) -> Result {
        let padding = room.iter().map(|&more| PadDim { high: more as i64, ..PadDim::default() });
        let zero = zero_like(self.e, x)?;
        self.e.add(Op::Pad(padding.collect()), &[x, zero])
    }
}
