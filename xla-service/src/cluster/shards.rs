//! Where the parts of a value are, and cutting and joining them on the host.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use xla_hlo::interchange::Tiling;
use xla_hlo::{ArrayShape, Axis, BinaryOp, Literal, Module, Op, Shape, Sharding};

use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(super) struct Placement {
    /// Row-major.
    pub whole: Shape,
    /// One for each leaf. Each divides it evenly.
    pub shardings: Arc<[Sharding]>,
    pub partitions: usize,
    /// The cluster's number for each of the program's devices.
    pub devices: Arc<[usize]>,
}

impl Placement {
    pub fn of_shards(
        shard: &Shape,
        shardings: Arc<[Sharding]>,
        partitions: usize,
        devices: Arc<[usize]>,
    ) -> Result<Self> {
        fn grown<'a>(
            shard: &Shape,
            shardings: &mut impl Iterator<Item = &'a Sharding>,
            partitions: usize,
        ) -> Result<Shape> {
            if let Some(elements) = shard.as_tuple() {
                return Ok(Shape::tuple(
                    elements
                        .iter()
                        .map(|element| grown(element, shardings, partitions))
                        .collect::<Result<Vec<_>>>()?,
                )?);
            }
            let (Some(sharding), Some(array)) = (shardings.next(), shard.as_array()) else {
                return Ok(Shape::Token);
            };
            sharding.check(array.rank(), partitions).map_err(Error::invalid_argument)?;
            Ok(Shape::array(array.element_type(), &sharding.whole_dims(array))?)
        }
        Ok(Self {
            whole: grown(shard, &mut shardings.iter(), partitions)?,
            shardings,
            partitions,
            devices,
        })
    }

    pub fn arrays(&self) -> impl Iterator<Item = Sharded<'_>> {
        let leaves = self.whole.leaves().into_iter().zip(&self.shardings[..]);
        leaves
            .filter_map(|((_, leaf), sharding)| Some(Sharded { whole: leaf.as_array()?, sharding }))
    }

    /// The shape of each device's part.
    pub fn shard_shape(&self) -> Shape {
        fn shrunk(whole: &Shape, arrays: &mut impl Iterator<Item = ArrayShape>) -> Shape {
            match whole {
                Shape::Tuple(elements) => {
                    Shape::tuple(elements.iter().map(|element| shrunk(element, arrays)))
                        .expect("it is no larger")
                }
                Shape::Array(_) => arrays.next().expect("there is one for each array").into(),
                Shape::Token => Shape::Token,
            }
        }
        shrunk(&self.whole, &mut self.arrays().map(|array| array.shard_shape()))
    }

    fn tilings(&self) -> impl Iterator<Item = Tiling> {
        self.arrays()
            .map(|array| Tiling::of(Some(array.sharding), array.whole.rank(), self.partitions))
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        (&self.whole, self.partitions, &self.devices)
            == (&other.whole, other.partitions, &other.devices)
            && (self.shardings == other.shardings || self.tilings().eq(other.tilings()))
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tilings: Vec<_> = self.tilings().map(|tiling| tiling.to_string()).collect();
        write!(
            f,
            "{} as {} on devices {:.80}",
            self.whole,
            tilings.join(", "),
            format!("{:?}", self.devices)
        )
    }
}

/// One array of a placement.
#[derive(Clone, Copy)]
pub(super) struct Sharded<'a> {
    pub whole: &'a ArrayShape,
    sharding: &'a Sharding,
}

impl Sharded<'_> {
    pub fn shard_shape(self) -> ArrayShape {
        let dims = self.sharding.shard_dims(self.whole).expect("a placement divides evenly");
        ArrayShape::new(self.whole.element_type(), &dims)
            .expect("a shard is no larger than its array")
    }

    /// Which tile a partition has, and which of that tile's terms.
    pub fn part_of(self, partition: usize) -> (usize, usize) {
        let position = self.sharding.position(partition);
        (
            Axis::coordinate(&self.sharding.dimensions.concat(), position),
            Axis::coordinate(&self.sharding.unreduced, position),
        )
    }

    /// The bytes of the whole array that make up a partition's shard, in order.
    fn runs(self, partition: usize) -> impl Iterator<Item = Range<usize>> {
        let (shard, position, strides) =
            (self.shard_shape(), self.sharding.position(partition), self.whole.strides());
        let outer =
            (0..shard.rank()).rfind(|&d| shard.dims()[d] != self.whole.dims()[d]).unwrap_or(0);
        let first: usize = (0..shard.rank())
            .map(|d| {
                Axis::coordinate(self.sharding.axes(d), position) * shard.dims()[d] * strides[d]
            })
            .sum();
        let (length, width) =
            (shard.dims()[outer..].iter().product::<usize>(), shard.element_type().byte_size());
        (0..shard.element_count().checked_div(length).unwrap_or(0)).map(move |mut run| {
            let mut start = first;
            for d in (0..outer).rev() {
                start += run % shard.dims()[d] * strides[d];
                run /= shard.dims()[d];
            }
            start * width..(start + length) * width
        })
    }

    fn combiner(self) -> BinaryOp {
        self.sharding.unreduced_by.unwrap_or(BinaryOp::Add)
    }

    /// A partition's shard of a row-major array.
    pub fn cut(self, array: &Literal, partition: usize) -> Result<Literal> {
        let shape = self.shard_shape();
        if self.part_of(partition).1 > 0 {
            let nothing = self.combiner().identity(shape.element_type()).ok_or_else(|| {
                Error::invalid_argument("the terms of an array cannot be combined")
            })?;
            return Ok(Literal::from_scalars(
                shape.clone(),
                std::iter::repeat_n(nothing, shape.element_count()),
            )?);
        }
        if shape == *self.whole {
            return Ok(array.clone());
        }
        let mut shard = Literal::zeros(&shape.into())?;
        let mut rest = shard.bytes_mut()?;
        for run in self.runs(partition) {
            rest.split_off_mut(..run.len())
                .expect("the runs fill the shard")
                .copy_from_slice(&array.bytes()[run]);
        }
        Ok(shard)
    }

    /// The reverse, from one partition's row-major shard for each part, in the order of the parts.
    pub fn join(self, shards: impl Iterator<Item = Result<(usize, Literal)>>) -> Result<Literal> {
        let (mut whole, mut total) = (Literal::zeros(&self.whole.clone().into())?, None);
        for shard in shards {
            let (partition, mut shard) = shard?;
            if let Some(earlier) = total.filter(|_| self.part_of(partition).1 > 0) {
                shard = xla_eval::Evaluator::new(&Module::new(""))
                    .apply(&Op::Binary(self.combiner()), &[earlier, shard])?;
            }
            let (bytes, mut rest) = (whole.bytes_mut()?, shard.bytes());
            for run in self.runs(partition) {
                bytes[run.clone()]
                    .copy_from_slice(rest.split_off(..run.len()).expect("the runs fill the shard"));
            }
            total = Some(shard);
        }
        Ok(whole)
    }
}
