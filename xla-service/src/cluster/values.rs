//! Values that lie on several devices, and their way there and back.

use std::collections::BTreeMap;

use xla_hlo::{ArrayShape, Literal, Shape, Sharding};

use super::shards::Placement;
use super::{Cluster, Messages, ShardedProgram};
use crate::execute::HoldsBuffer;
use crate::{Data, Error, Result};

/// A value whose parts lie on the devices of a [`Cluster`]. Clones share their memory.
#[derive(Clone, Debug)]
pub struct ShardedData {
    pub(super) placement: Placement,
    pub(super) shards: Vec<Data>,
}

impl ShardedData {
    /// The shape of the whole value.
    pub fn shape(&self) -> &Shape {
        &self.placement.whole
    }

    /// The sharding of each of its leaves.
    pub fn shardings(&self) -> &[Sharding] {
        &self.placement.shardings
    }

    /// The parts that are in this process, in the order of the program's devices.
    pub fn shards(&self) -> &[Data] {
        &self.shards
    }

    /// Splits a tuple into its elements, with no copy.
    pub fn into_elements(self) -> Result<Vec<Self>> {
        let not_a_tuple =
            || Error::invalid_argument(format_args!("{} is not a tuple", self.shape()));
        let mut shardings = self.shardings().iter().cloned();
        let element = |whole: &Shape| {
            let shardings = shardings.by_ref().take(whole.leaves().len()).collect();
            Self {
                placement: Placement { whole: whole.clone(), shardings, ..self.placement.clone() },
                shards: Vec::new(),
            }
        };
        let mut elements: Vec<_> =
            self.shape().as_tuple().ok_or_else(not_a_tuple)?.iter().map(element).collect();
        for shard in &self.shards {
            elements
                .iter_mut()
                .zip(shard.buffer()?.view().elements()?)
                .for_each(|(element, part)| element.shards.push(part.share().into()));
        }
        Ok(elements)
    }
}

impl Cluster {
    /// Gives each device of this process its part of `whole`, as a parameter of `program` needs it.
    pub fn distribute(
        &self,
        program: &ShardedProgram,
        parameter: usize,
        whole: &Literal,
    ) -> Result<ShardedData> {
        let placement = placement_of(program, parameter)?;
        if !whole.shape().is_compatible(&placement.whole) {
            let (wanted, given) = (&placement.whole, whole.shape());
            return Err(Error::invalid_argument(format_args!(
                "parameter {parameter} is {wanted}, but its argument is {given}"
            )));
        }
        let (whole, shape) = (whole.to_row_major()?, placement.shard_shape());
        self.distribute_with(program, parameter, |device| {
            let parts = placement
                .arrays()
                .zip(whole.arrays())
                .map(|(own, array)| own.cut(array, device % placement.partitions));
            Ok(Literal::from_arrays(&shape, parts.collect::<Result<_>>()?)?)
        })
    }

    /// The same, where `shard` makes the part of each of the program's devices that is in this process. So no process
    /// need hold the whole, and replicas can differ.
    pub fn distribute_with(
        &self,
        program: &ShardedProgram,
        parameter: usize,
        mut shard: impl FnMut(usize) -> Result<Literal>,
    ) -> Result<ShardedData> {
        let (placement, local) = (placement_of(program, parameter)?.clone(), self.local_devices());
        let here =
            placement.devices.iter().enumerate().filter(|(_, device)| local.contains(device));
        let upload = |(number, device): (usize, &usize)| {
            let (own, wanted) = (shard(number)?, placement.shard_shape());
            if !own.shape().is_compatible(&wanted) {
                return Err(Error::invalid_argument(format_args!(
                    "a shard of parameter {parameter} is {wanted}, not {}",
                    own.shape()
                )));
            }
            self.client.on_device(device - local.start)?.transfer_to_server(&own)
        };
        Ok(ShardedData { shards: here.map(upload).collect::<Result<_>>()?, placement })
    }

    /// The whole value, as the first replica has it. Every process must ask, and each gets it.
    pub fn collect(&self, data: &ShardedData) -> Result<Literal> {
        self.collect_replica(data, 0)
    }

    /// The same for any replica.
    pub fn collect_replica(&self, data: &ShardedData, replica: usize) -> Result<Literal> {
        let Placement { whole, partitions, devices, .. } = &data.placement;
        if replica >= devices.len() / partitions {
            return Err(Error::invalid_argument(format_args!("there is no replica {replica}")));
        }
        let _turn = self.take_turn();
        let join = |(index, array): (usize, super::shards::Sharded<'_>)| {
            let mut holders = BTreeMap::<_, Vec<_>>::new();
            (0..*partitions).for_each(|p| {
                holders.entry(array.part_of(p)).or_default().push(replica * partitions + p)
            });
            let fetch = |holders: Vec<usize>| {
                Ok((
                    holders[0] % partitions,
                    self.fetch(data, index, &holders, &array.shard_shape())?,
                ))
            };
            array.join(holders.into_values().map(fetch))
        };
        Ok(Literal::from_arrays(
            whole,
            data.placement.arrays().enumerate().map(join).collect::<Result<_>>()?,
        )?)
    }

    /// What one device has, as it is. Every process must ask, and each gets it.
    pub fn collect_shard(&self, data: &ShardedData, device: usize) -> Result<Literal> {
        if device >= data.placement.devices.len() {
            return Err(Error::invalid_argument(format_args!(
                "the value is not on a device {device}"
            )));
        }
        let (_turn, shape) = (self.take_turn(), data.placement.shard_shape());
        let arrays = shape
            .arrays()
            .into_iter()
            .enumerate()
            .map(|(index, array)| self.fetch(data, index, &[device], array));
        Ok(Literal::from_arrays(&shape, arrays.collect::<Result<_>>()?)?)
    }

    /// Array `index` of the shard that these of the program's devices have. The first sends it to processes that have none.
    fn fetch(
        &self,
        data: &ShardedData,
        index: usize,
        holders: &[usize],
        shape: &ArrayShape,
    ) -> Result<Literal> {
        let (devices, local) = (&data.placement.devices, self.local_devices());
        let process_of =
            |holder: &usize| self.firsts.partition_point(|&first| first <= devices[*holder]) - 1;
        let own = holders.iter().find(|holder| process_of(holder) == self.process);
        let mut array = match own {
            None => Literal::zeros(&shape.clone().into())?,
            Some(&holder) => {
                let place =
                    devices[..holder].iter().filter(|device| local.contains(device)).count();
                let shard = data
                    .shards
                    .get(place)
                    .ok_or_else(|| Error::invalid_argument("the value is of another cluster"))?;
                let transfers =
                    self.backend().devices()[devices[holder] - local.start].transfer_manager();
                transfers.view_as_literal(shard.buffer()?)?.arrays()[index].to_row_major()?
            }
        };
        let Some(network) = self.network.as_ref().filter(|_| shape.byte_size() > 0) else {
            return Ok(array);
        };
        let (sender, mut sends, mut receives) = (process_of(&holders[0]), Vec::new(), Vec::new());
        if own.is_none() {
            receives.push((self.firsts[sender], array.bytes_mut()?));
        } else if sender == self.process {
            let lacking = (0..self.process_count())
                .filter(|&process| holders.iter().all(|holder| process_of(holder) != process));
            sends.extend(lacking.map(|process| (self.firsts[process], array.bytes())));
        }
        network.exchange(Messages {
            device: local.start,
            sends: &sends,
            receives: &mut receives,
            cancel: None,
        })?;
        Ok(array)
    }
}

fn placement_of(program: &ShardedProgram, parameter: usize) -> Result<&Placement> {
    let count = program.parameters.len();
    program.parameters.get(parameter).ok_or_else(|| {
        Error::invalid_argument(format_args!(
            "there is no parameter {parameter}: the program has {count}"
        ))
    })
}
