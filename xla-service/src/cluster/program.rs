//! Compiling for a cluster, and running on sharded values.

use std::sync::Arc;

use xla_hlo::{Module, Shape, Sharding};

use super::shards::Placement;
use super::{Cluster, ShardedData};
use crate::execute::HoldsBuffer;
use crate::{Argument, CompileOptions, Error, ErrorKind, ExecuteOptions, LocalExecutable, Result};

/// A module that has been partitioned and compiled, with the devices that it runs on. Clones share the code.
#[derive(Clone, Debug)]
pub struct ShardedProgram {
    executable: LocalExecutable,
    pub(super) parameters: Vec<Placement>,
    result: Placement,
}

impl ShardedProgram {
    /// What each device runs.
    pub fn executable(&self) -> &LocalExecutable {
        &self.executable
    }

    /// The shapes of the whole parameters and result.
    pub fn signature(&self) -> xla_hlo::Signature {
        let parameters = self.parameters.iter().map(|parameter| parameter.whole.clone()).collect();
        xla_hlo::Signature { parameters, result: self.result.whole.clone() }
    }

    /// The same program, with its device `i` on the cluster's `devices[i]`. At first that is device `i`.
    #[must_use]
    pub fn on_devices(mut self, devices: &[usize]) -> Self {
        let devices: Arc<[usize]> = devices.into();
        self.parameters
            .iter_mut()
            .chain([&mut self.result])
            .for_each(|placement| placement.devices = Arc::clone(&devices));
        self
    }
}

impl Cluster {
    /// Partitions a module, unless it is one device's program already, and compiles it.
    pub fn compile(&self, module: &Module) -> Result<ShardedProgram> {
        self.compile_with(module, &CompileOptions::default())
    }

    /// [`compile`](Self::compile), with options. Layouts in them are those of the shards.
    pub fn compile_with(
        &self,
        module: &Module,
        options: &CompileOptions,
    ) -> Result<ShardedProgram> {
        let (count, available) = (module.devices().count(), self.device_count());
        if count > available {
            let message = format!(
                "`{}` is written for {count} devices, but the number here is {available}",
                module.name
            );
            return Err(Error::new(ErrorKind::FailedPrecondition, message));
        }
        let module = crate::partition(
            module,
            options.debug_options.as_ref().unwrap_or(self.client.debug_options()),
        )?;
        let program = self.client.compile_cached(&module, options)?;
        let executable = program.as_local().expect("a cluster's client is local").clone();
        let (devices, signature) = (module.devices(), executable.signature());
        let numbers: Arc<[usize]> = (0..count).collect();
        let place = |shard: &Shape, shardings: &mut dyn Iterator<Item = &Option<Sharding>>| {
            let own = shard
                .leaves()
                .into_iter()
                .map(|_| shardings.next().cloned().flatten().unwrap_or_default());
            Placement::of_shards(shard, own.collect(), devices.partitions, Arc::clone(&numbers))
        };
        let mut shardings = devices.parameters.iter();
        let parameters = signature
            .parameters
            .iter()
            .map(|shard| place(shard, &mut shardings))
            .collect::<Result<_>>()?;
        let result = place(&signature.result, &mut devices.results.iter())?;
        Ok(ShardedProgram { executable, parameters, result })
    }

    /// Runs a program on all its devices.
    pub fn execute(
        &self,
        program: &ShardedProgram,
        arguments: &[&ShardedData],
    ) -> Result<ShardedData> {
        self.execute_with(
            program,
            arguments.iter().map(|&data| Argument::Borrowed(data)),
            &ExecuteOptions::default(),
        )
    }

    /// [`execute`](Self::execute), with donated arguments or options.
    pub fn execute_with<'a>(
        &self,
        program: &ShardedProgram,
        arguments: impl IntoIterator<Item = Argument<'a, ShardedData>>,
        options: &ExecuteOptions,
    ) -> Result<ShardedData> {
        let (devices, local) = (&program.result.devices, self.local_devices());
        let mut lists: Vec<_> =
            devices.iter().filter(|device| local.contains(device)).map(|_| Vec::new()).collect();
        for (index, argument) in arguments.into_iter().enumerate() {
            if program
                .parameters
                .get(index)
                .is_some_and(|parameter| !parameter.agrees_with(&argument.value().placement))
            {
                let (given, wanted) = (&argument.value().placement, &program.parameters[index]);
                return Err(Error::invalid_argument(format_args!(
                    "parameter {index} is {wanted}, but its argument is {given}"
                )));
            }
            match argument {
                Argument::Borrowed(data) => lists
                    .iter_mut()
                    .zip(&data.shards)
                    .try_for_each(|(list, shard)| shard.buffer().map(|own| list.push(own.into()))),
                Argument::Donated(data) => {
                    lists.iter_mut().zip(data.shards).try_for_each(|(list, shard)| {
                        shard.buffer().map(|own| list.push(Argument::Donated(own.clone())))
                    })
                }
            }?;
        }
        let shards = self
            .run(&program.executable, devices, lists, options)?
            .into_iter()
            .map(Into::into)
            .collect();
        Ok(ShardedData { placement: program.result.clone(), shards })
    }
}
