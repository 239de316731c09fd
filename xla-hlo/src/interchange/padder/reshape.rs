//! Reshapes of arrays with dynamic dimensions, which may have to move elements past the padding.

use std::ops::Range;
use std::sync::Arc;

use xla_shape::{ArrayShape, Dims, ElementType};

use super::arrays::{Array, Lowered, Site, Sizes};
use super::{Result, size_constant};
use crate::BinaryOp::{Add, Divide, Maximum, Multiply, Remainder};
use crate::{Gather, InferError, InstrId, Op};

/// A dimension's bound, and its size if it is dynamic.
type Extent = (usize, Option<InstrId>);

impl Site<'_, '_> {
    /// A reshape that is not told its sizes. `declared` has the dimensions of the result that may be dynamic.
    pub(super) fn reshape(&mut self, bounds: &[usize], declared: &[usize]) -> Lowered {
        self.apply()?;
        let x = self.operands[0].clone();
        let mut sizes: Sizes = vec![None; bounds.len()];
        let groups = match declared {
            _ if x.shape.element_count() == 0 => Vec::new(),
            _ if x.shape.dims() == bounds => return Ok((x.padded, x.sizes)),
            [_] => vec![(0..x.shape.rank(), 0..bounds.len())],
            _ => groups(x.shape.dims(), bounds),
        };
        for (from, to) in groups {
            if x.sizes[from.clone()].iter().all(Option::is_none) {
                continue;
            }
            let mut candidates: Dims = to.clone().filter(|i| declared.contains(i)).collect();
            if declared.is_empty() && to.is_empty() {
                continue;
            } else if declared.is_empty() {
                candidates = to.clone().filter(|&i| bounds[i] > 1 || to.len() == 1).collect();
            }
            let [chosen] = candidates[..] else {
                return self.refuse("a bounded dynamic size that is not clear from the shapes");
            };
            let others: usize = to.filter(|&i| i != chosen).map(|i| bounds[i]).product();
            sizes[chosen] = Some(self.share(&x, from, others)?);
        }
        Ok((self.move_elements(&x, bounds, &sizes)?, sizes))
    }

    /// The number of real elements in some dimensions, over `divisor`.
    fn share(&mut self, x: &Array, dimensions: Range<usize>, divisor: usize) -> Result {
        size_constant(self.e, x.shape.dims()[dimensions.clone()].iter().product())?;
        let fixed = dimensions.clone().filter(|&i| x.sizes[i].is_none());
        let fixed: usize = fixed.map(|i| x.shape.dims()[i]).product();
        let mut sizes = x.sizes[dimensions].iter().flatten().copied();
        let first = sizes.next().expect("one of them is dynamic");
        let count = sizes.try_fold(first, |count, size| self.e.binary(Multiply, count, size))?;
        if fixed == divisor {
            return Ok(count);
        }
        let count = self.e.binary_scalar(Multiply, count, fixed as u64)?;
        self.e.binary_scalar(Divide, count, divisor as u64)
    }

    /// An array of these bounds whose real elements, in row-major order, are those of `x`.
    pub(super) fn move_elements(&mut self, x: &Array, bounds: &[usize], sizes: &Sizes) -> Result {
        let extents = |bounds: &[usize], sizes: &Sizes| -> Vec<Extent> {
            let all = bounds.iter().copied().zip(sizes.iter().copied());
            all.filter(|&(bound, _)| bound != 1).collect()
        };
        let (from, to) = (extents(x.shape.dims(), &x.sizes), extents(bounds, sizes));
        // Dimensions that both sides start or end with stay as they are.
        let head = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        let (before, from, to) = (&from[..head], &from[head..], &to[head..]);
        let tail = from.iter().rev().zip(to.iter().rev()).take_while(|(a, b)| a == b).count();
        let (after, from, to) =
            (&from[from.len() - tail..], &from[..from.len() - tail], &to[..to.len() - tail]);
        let has_no_gaps =
            |extents: &[Extent]| extents.iter().skip(1).all(|(_, size)| size.is_none());
        if x.shape.element_count() == 0 || (has_no_gaps(from) && has_no_gaps(to)) {
            return self.e.reshape(x.padded, bounds);
        }

        let [before, count, after] =
            [before, from, after].map(|extents| extents.iter().map(|&(bound, _)| bound).product());
        let shape = ArrayShape::new(ElementType::S64, &[count])
            .map_err(|error| InferError::new("reshape", error))?;
        let positions = self.e.add(Op::Iota { shape, dimension: 0 }, &[])?;
        let in_order = self.change_radix(positions, to, true)?;
        let sources = self.change_radix(in_order, from, false)?;
        let along_the_middle = Gather {
            offset_dims: [0, 2][..].into(),
            collapsed_slice_dims: [1][..].into(),
            start_index_map: [1][..].into(),
            index_vector_dim: 1,
            slice_sizes: [before, 1, after][..].into(),
            ..Gather::default()
        };
        let flat = self.e.reshape(x.padded, &[before, count, after])?;
        let moved = self.e.add(Op::Gather(Arc::new(along_the_middle)), &[flat, sources])?;
        self.e.reshape(moved, bounds)
    }

    /// From positions among all elements to those among the real ones, if `to_real`, or else the other way.
    fn change_radix(&mut self, mut rest: InstrId, extents: &[Extent], to_real: bool) -> Result {
        let e = &mut *self.e;
        let shape = e.array(rest)?;
        let (mut position, mut weight) = (e.splat(&shape, 0)?, e.splat(&shape, 1)?);
        for &(bound, size) in extents.iter().rev() {
            let all = e.splat(&shape, bound as u64)?;
            let real = size.map_or(Ok(all), |size| {
                let size = e.binary_scalar(Maximum, size, 1)?;
                let size = e.convert(size, ElementType::S64)?;
                e.broadcast(size, shape.dims(), &[])
            })?;
            let (old, new) = if to_real { (all, real) } else { (real, all) };
            let digit = e.binary(Remainder, rest, old)?;
            let term = e.binary(Multiply, digit, weight)?;
            position = e.binary(Add, position, term)?;
            (rest, weight) = (e.binary(Divide, rest, old)?, e.binary(Multiply, weight, new)?);
        }
        Ok(position)
    }
}

/// The shortest runs of dimensions that have as many elements on each side. There must be no 0 among them.
fn groups(from: &[usize], to: &[usize]) -> Vec<(Range<usize>, Range<usize>)> {
    let (mut groups, mut i, mut j) = (Vec::new(), 0, 0);
    while i < from.len() || j < to.len() {
        let (first_i, first_j) = (i, j);
        match (from.get(i), to.get(j)) {
            (Some(1), Some(1)) => (i, j) = (i + 1, j + 1),
            (Some(1), _) => i += 1,
            (_, Some(1)) => j += 1,
            _ => {
                let (mut left, mut right) = (from[i], to[j]);
                (i, j) = (i + 1, j + 1);
                while left != right {
                    if left < right {
                        (left, i) = (left * from[i], i + 1);
                    } else {
                        (right, j) = (right * to[j], j + 1);
                    }
                }
            }
        }
        groups.push((first_i..i, first_j..j));
    }
    groups
}
