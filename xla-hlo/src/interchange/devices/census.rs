//! How many devices a file is written for, which many files do not say.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{SdyMesh, SdySharding, SdyText, Tiling};
use crate::interchange::Result;
use crate::{
    Annotation, AnnotationKind, CustomCall, Devices, Emitter, InferError, InstrId, MAX_DEVICES,
    Module, Op, Sharding,
};

/// What a reader has learnt of a module's devices. Unless they are stated, they are the fewest that its groups and
/// shardings need.
#[derive(Clone, Debug)]
pub struct Census {
    replicas: usize,
    partitions: usize,
    is_stated: bool,
    has_grown: bool,
    /// The file says that it is one device's program.
    pub is_partitioned: bool,
    /// Shardy's meshes, by name.
    pub meshes: FxHashMap<Arc<str>, SdyMesh>,
    has_shardings: bool,
    pub(super) has_manual_regions: bool,
    pub(super) talks_across_partitions: bool,
}

impl Census {
    /// Calls `read`, and calls it again if it met more devices than it began with.
    pub fn take<T>(mut read: impl FnMut(&mut Self) -> T) -> T {
        let mut census = Self::of(1, 1);
        let first = read(&mut census);
        if !census.has_grown {
            return first;
        }
        drop(first);
        read(&mut Self { is_stated: true, ..Self::of(census.replicas, census.partitions) })
    }

    fn of(replicas: usize, partitions: usize) -> Self {
        Self {
            replicas,
            partitions,
            is_stated: false,
            has_grown: false,
            is_partitioned: false,
            meshes: FxHashMap::default(),
            has_shardings: false,
            has_manual_regions: false,
            talks_across_partitions: false,
        }
    }

    /// Takes the counts that a file's header has. One that is left out is 1, unless both are.
    pub fn state(
        &mut self,
        module: &mut Module,
        replicas: Option<usize>,
        partitions: Option<usize>,
    ) -> std::result::Result<(), String> {
        if replicas.or(partitions).is_some() {
            (self.replicas, self.partitions) =
                (replicas.unwrap_or(1).max(1), partitions.unwrap_or(1).max(1));
            self.is_stated = true;
        }
        self.tell(module)
    }

    fn tell(&self, module: &mut Module) -> std::result::Result<(), String> {
        let devices = Devices { partitions: self.partitions, ..Devices::replicated(self.replicas) };
        if devices.count() > MAX_DEVICES {
            return Err(format!("{} devices are over the limit of {MAX_DEVICES}", devices.count()));
        }
        module.set_devices(devices);
        Ok(())
    }

    /// The number of replicas so far.
    pub fn replicas(&self) -> usize {
        self.replicas
    }

    /// The number of partitions so far.
    pub fn partitions(&self) -> usize {
        self.partitions
    }

    /// Notes that there must be this many replicas and partitions, if the file has not said how many there are.
    pub fn suggest(
        &mut self,
        module: &mut Module,
        replicas: usize,
        partitions: usize,
    ) -> std::result::Result<(), String> {
        if self.is_stated || (replicas <= self.replicas && partitions <= self.partitions) {
            return Ok(());
        }
        (self.replicas, self.partitions) =
            (self.replicas.max(replicas), self.partitions.max(partitions));
        self.has_grown = true;
        self.tell(module)
    }

    /// The meaning of each tiling. On one partition they have none, and then neither has the fault of one.
    pub fn shardings(
        &mut self,
        module: &mut Module,
        tilings: std::result::Result<Vec<Tiling>, String>,
    ) -> std::result::Result<Vec<Option<Sharding>>, String> {
        self.suggest(
            module,
            1,
            tilings.iter().flatten().map(Tiling::partitions_needed).max().unwrap_or(1),
        )?;
        if self.partitions == 1 {
            return Ok(Vec::new());
        }
        self.has_shardings = true;
        tilings?.iter().map(|tiling| tiling.to_sharding(self.partitions)).collect()
    }

    /// The meaning of Shardy's shardings.
    pub fn resolve(
        &mut self,
        shardings: &[SdySharding],
    ) -> std::result::Result<Vec<Option<Sharding>>, String> {
        self.has_shardings = true;
        shardings.iter().map(|sharding| sharding.resolve(&self.meshes).map(Some)).collect()
    }

    /// Takes the meshes that HLO has as the text of the module's attribute `xla.sdy.meshes`.
    pub fn read_meshes(
        &mut self,
        module: &mut Module,
        text: &str,
    ) -> std::result::Result<(), String> {
        self.meshes = SdyText(text).meshes()?;
        let largest = self.meshes.values().map(|mesh| mesh.mesh.device_count()).max();
        self.suggest(module, 1, largest.unwrap_or(1))
    }

    /// The op for a custom call that came with these shardings, if it is one of XLA's annotations.
    pub fn annotation(&mut self, call: &CustomCall, shardings: &[Option<Sharding>]) -> Option<Op> {
        let kind = AnnotationKind::of_target(&call.target).filter(|_| !shardings.is_empty())?;
        self.has_manual_regions |= kind != AnnotationKind::Constraint;
        let config = String::from_utf8_lossy(&call.backend_config);
        let listed = config.strip_prefix("unspecified_dims=").unwrap_or_default();
        let open =
            listed.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
        let mut shardings = or_open(shardings, &call.shape);
        shardings[0].open.extend(open.collect::<Vec<usize>>());
        Some(Op::annotation(&Annotation::new(kind, shardings), call.shape.clone()))
    }

    /// `x`, which came with these shardings.
    pub fn annotate(
        &self,
        e: &mut Emitter<'_>,
        x: InstrId,
        shardings: &[Option<Sharding>],
    ) -> Result {
        if self.is_partitioned || shardings.iter().all(Option::is_none) {
            return Ok(x);
        }
        let shape = e.shape(x).clone();
        // XLA gives an empty tuple one sharding.
        e.add(
            Op::annotation(
                &Annotation::new(AnnotationKind::Constraint, or_open(shardings, &shape)),
                shape,
            ),
            &[x],
        )
    }

    /// Completes a module that has been read, given the shardings of each of its parameters and of its result.
    pub fn finish(
        &self,
        module: Module,
        parameters: &[Vec<Option<Sharding>>],
        result: &[Option<Sharding>],
    ) -> std::result::Result<Module, InferError> {
        if module.devices().count() == 1 {
            return Ok(module);
        }
        // The reducers of collectives are no longer called.
        let mut module = module.with_entry(module.entry_id());
        let signature = module.entry().signature();
        let for_each_leaf = |shape: &xla_shape::Shape, given: &[Option<Sharding>]| {
            let count = shape.leaves().len();
            match given {
                [] | [_] => Ok(vec![given.first().cloned().flatten(); count]),
                _ if given.len() == count => Ok(given.to_vec()),
                _ => Err(InferError::new(
                    "sharding",
                    format!("{} are given for {shape}", given.len()),
                )),
            }
        };
        let mut devices = module.devices().clone();
        for (index, shape) in signature.parameters.iter().enumerate() {
            devices
                .parameters
                .extend(for_each_leaf(shape, parameters.get(index).map_or(&[], Vec::as_slice))?);
        }
        devices.results = for_each_leaf(&signature.result, result)?;
        let is_annotated = self.has_shardings
            || devices.parameters.iter().chain(&devices.results).any(Option::is_some);
        devices.is_global = self.partitions > 1
            && !self.is_partitioned
            && (self.has_manual_regions || (is_annotated && !self.talks_across_partitions));
        module.set_devices(devices);
        Ok(module)
    }
}

/// An unknown sharding leaves every dimension open.
fn or_open(shardings: &[Option<Sharding>], shape: &xla_shape::Shape) -> Vec<Sharding> {
    let rank = shape.arrays().iter().map(|array| array.rank()).max().unwrap_or(0);
    let open = || Sharding { open: (0..rank).collect(), ..Sharding::default() };
    shardings.iter().map(|sharding| sharding.clone().unwrap_or_else(open)).collect()
}
