//! Sees through views, so that a library kernel can read their source in place.

use xla_shape::Dims;

use super::{Graph, Kind, NodeId};

/// An array as a walk over another node's buffer. Distances are in elements.
pub(crate) struct Strided {
    pub source: NodeId,
    pub offset: usize,
    pub strides: Dims,
    /// The starts of dynamic slices, each with its greatest value and its stride.
    pub starts: Vec<(NodeId, usize, usize)>,
}

/// How many views an operand is followed through.
const MOST_VIEWS: usize = 8;

impl Graph {
    /// A node as its own row-major buffer.
    fn dense(&self, id: NodeId) -> Strided {
        Strided { source: id, offset: 0, strides: self[id].shape.strides(), starts: Vec::new() }
    }

    /// What lies behind a node's transposes, slices and reshapes.
    pub(crate) fn behind_views(&self, id: NodeId) -> NodeId {
        let is_view = |&id: &NodeId| {
            matches!(
                self[id].kind,
                Kind::Transpose(_) | Kind::Slice(_) | Kind::DynamicSlice | Kind::Reshape
            )
        };
        (0..MOST_VIEWS).fold(id, |id, _| if is_view(&id) { self[id].operands[0] } else { id })
    }

    /// A node as a walk over what lies behind those. A dynamic slice must be of a stored array that `can_wait`.
    pub(crate) fn strided(&self, id: NodeId, can_wait: &dyn Fn(NodeId) -> bool) -> Strided {
        self.strided_within(id, can_wait, MOST_VIEWS)
    }

    fn strided_within(
        &self,
        id: NodeId,
        can_wait: &dyn Fn(NodeId) -> bool,
        depth: usize,
    ) -> Strided {
        let node = &self[id];
        let behind = || self.strided_within(node.operands[0], can_wait, depth - 1);
        match &node.kind {
            _ if depth == 0 => self.dense(id),
            Kind::Transpose(permutation) => {
                let inner = behind();
                Strided {
                    strides: permutation.iter().map(|&d| inner.strides[d]).collect(),
                    ..inner
                }
            }
            Kind::Slice(ranges) => {
                let mut inner = behind();
                for (range, stride) in ranges.iter().zip(&mut inner.strides) {
                    inner.offset += range.start * *stride;
                    *stride = stride.saturating_mul(range.stride);
                }
                inner
            }
            Kind::DynamicSlice => {
                let mut inner = behind();
                let source = &self[inner.source];
                if !(source.is_stored() || matches!(source.kind, Kind::Update))
                    || !can_wait(inner.source)
                {
                    return self.dense(id);
                }
                let whole = self[node.operands[0]].dims();
                for (d, &start) in node.operands[1..]
                    .iter()
                    .enumerate()
                    .filter(|&(d, _)| whole[d] > node.dims()[d])
                {
                    inner.starts.push((start, whole[d] - node.dims()[d], inner.strides[d]));
                }
                inner
            }
            Kind::Reshape => {
                let inner = behind();
                match restride(self[node.operands[0]].dims(), &inner.strides, node.dims()) {
                    Some(strides) => Strided { strides, ..inner },
                    None => self.dense(id),
                }
            }
            _ => self.dense(id),
        }
    }
}

/// The strides that walk the same elements in the same order under `new_dims`, if any do.
fn restride(dims: &[usize], strides: &[usize], new_dims: &[usize]) -> Option<Dims> {
    let mut old =
        dims.iter().copied().zip(strides.iter().copied()).filter(|&(size, _)| size != 1).rev();
    // What is left of the current run of evenly spaced elements.
    let (mut left, mut step) = (1, 1);
    let mut new_strides = Dims::from_elem(0, new_dims.len());
    for (&size, new_stride) in new_dims.iter().zip(&mut new_strides).rev() {
        while left % size != 0 {
            let (extent, stride) = old.next()?;
            if left == 1 {
                step = stride;
            } else if stride != step * left {
                return None;
            }
            left *= extent;
        }
        *new_stride = step;
        (left, step) = (left / size, step * size);
    }
    Some(new_strides)
}

#[cfg(test)]
mod tests {
    use super::restride;

    #[test]
    fn strides_survive_a_split_but_not_a_merge_across_a_gap() {
        assert_eq!(restride(&[4, 6], &[18, 1], &[4, 2, 3]).as_deref(), Some(&[18, 3, 1][..]));
        assert_eq!(restride(&[4, 6], &[6, 1], &[3, 8]).as_deref(), Some(&[8, 1][..]));
        assert_eq!(restride(&[4, 6], &[18, 1], &[24]), None);
    }
}
