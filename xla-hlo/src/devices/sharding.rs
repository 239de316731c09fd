//! Which part of an array each partition holds.

use std::sync::Arc;

use xla_shape::{ArrayShape, Dims};

use crate::BinaryOp;
use crate::ordering::Order;

/// A way to tell partitions apart: the one at `position` has the coordinate `position / stride % size`.
///
/// In a mesh of 2 by 3, the first axis has the stride 3 and the second the stride 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    stride: usize,
    size: usize,
}

impl Axis {
    /// An axis with this stride and size, neither of which is taken to be under 1.
    pub fn new(stride: usize, size: usize) -> Self {
        Self { stride: stride.max(1), size: size.max(1) }
    }

    /// The distance between neighbours along it.
    pub fn stride(self) -> usize {
        self.stride
    }

    /// The number of coordinates.
    pub fn size(self) -> usize {
        self.size
    }

    /// The part of this size that comes after a major part of the size `before`, if the axis divides so.
    pub fn part(self, before: usize, size: usize) -> Option<Self> {
        let through =
            before.checked_mul(size).filter(|&through| self.size.is_multiple_of(through))?;
        Some(Self::new(self.stride * (self.size / through), size))
    }

    /// The number of coordinates along several axes together.
    pub fn size_of_all(axes: &[Self]) -> usize {
        axes.iter().fold(1, |size, axis| size.saturating_mul(axis.size))
    }

    /// The coordinate of a position along several axes together, of which the first is the major one.
    pub fn coordinate(axes: &[Self], position: usize) -> usize {
        axes.iter().fold(0, |major, axis| major * axis.size + position / axis.stride % axis.size)
    }

    /// The sets of positions below `count` that differ only along `axes`, each in the order of its coordinates.
    pub fn groups(axes: &[Self], count: usize) -> Vec<Vec<usize>> {
        let offsets = axes.iter().fold(vec![0], |major, axis| {
            major
                .iter()
                .flat_map(|start| (0..axis.size).map(move |i| start + i * axis.stride))
                .collect()
        });
        let firsts = (0..count).filter(|&position| Self::coordinate(axes, position) == 0);
        firsts.map(|first| offsets.iter().map(|offset| first + offset).collect()).collect()
    }
}

/// How an array is spread over partitions. The default is replicated: each has all of it.
///
/// [`Mesh::sharding`](crate::Mesh::sharding) makes one from names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Sharding {
    /// The axes that split each dimension, the major one first. Dimensions past the end are whole.
    pub dimensions: Vec<Vec<Axis>>,
    /// The dimensions that a partitioner may split further.
    pub open: Vec<usize>,
    /// Axes that it may not use for that.
    pub replicated: Vec<Axis>,
    /// Axes along which the program itself manages the partitions.
    pub manual: Vec<Axis>,
    /// Axes along which the array is the sum of the shards.
    pub unreduced: Vec<Axis>,
    /// What takes the place of that sum, if anything does.
    pub unreduced_by: Option<BinaryOp>,
    /// The partition at each position, unless each is at its own number.
    pub order: Option<Arc<[usize]>>,
    /// The one partition that runs an op with effects. Its result reaches all of them.
    pub partition: Option<usize>,
    /// Arrays with the same number here should be sharded alike.
    pub group: Option<u16>,
}

impl Sharding {
    /// The axes that split a dimension.
    pub fn axes(&self, dimension: usize) -> &[Axis] {
        self.dimensions.get(dimension).map_or(&[], Vec::as_slice)
    }

    /// Every axis that it names.
    pub fn all_axes(&self) -> impl Iterator<Item = Axis> {
        let lists = self.dimensions.iter().chain([&self.replicated, &self.manual, &self.unreduced]);
        lists.flatten().copied()
    }

    /// The dimensions of each shard of `whole`, or `None` if the shards would differ in size.
    pub fn shard_dims(&self, whole: &ArrayShape) -> Option<Dims> {
        let shard = |(dimension, &size): (usize, &usize)| {
            let parts = Axis::size_of_all(self.axes(dimension));
            size.is_multiple_of(parts).then_some(size / parts)
        };
        whole.dims().iter().enumerate().map(shard).collect()
    }

    /// The dimensions of the array that has shards of this shape.
    pub fn whole_dims(&self, shard: &ArrayShape) -> Dims {
        let sizes = shard.dims().iter().enumerate();
        sizes
            .map(|(dimension, size)| size.saturating_mul(Axis::size_of_all(self.axes(dimension))))
            .collect()
    }

    /// The position of a partition, from which axes take their coordinates.
    pub fn position(&self, partition: usize) -> usize {
        let found =
            self.order.as_ref().and_then(|order| order.iter().position(|&p| p == partition));
        found.unwrap_or(partition)
    }

    /// Checks that it suits an array of `rank` dimensions on this many partitions. The error says why not.
    pub fn check(&self, rank: usize, partitions: usize) -> Result<(), String> {
        if self.dimensions.iter().skip(rank).any(|axes| !axes.is_empty()) {
            return Err(format!(
                "a sharding splits {} dimensions of an array that has {rank}",
                self.dimensions.len()
            ));
        }
        let end = |axis: &Axis| axis.stride.saturating_mul(axis.size);
        if let Some(axis) = self.all_axes().find(|axis| !partitions.is_multiple_of(end(axis))) {
            return Err(format!(
                "a sharding needs a multiple of {} partitions, not {partitions}",
                end(&axis)
            ));
        }
        let mut used: Vec<_> = self.dimensions.iter().flatten().chain(&self.unreduced).collect();
        used.retain(|axis| axis.size > 1);
        used.order_by_key(|axis| axis.stride);
        if used.windows(2).any(|pair| !pair[1].stride.is_multiple_of(end(pair[0]))) {
            return Err("a sharding uses an axis twice".into());
        }
        if let Some(order) = &self.order {
            let mut sorted = order.to_vec();
            sorted.order();
            if !sorted.into_iter().eq(0..partitions) {
                return Err(format!(
                    "a sharding does not list each of {partitions} partitions once"
                ));
            }
        }
        match self.partition {
            Some(only) if only >= partitions => {
                Err(format!("a sharding names partition {only}, of {partitions}"))
            }
            _ => Ok(()),
        }
    }
}
