//! Running a program on several devices, in this process or under `mpiexec`.

use anyhow::{Context, Result, bail, ensure};
use xla_hlo::{ArrayShape, Literal, Module, Op, Shape};
use xla_service::{
    Client, Cluster, DebugOptions, DeviceOptions, Interpreter, ShardedData, ShardedProgram,
};

use crate::arguments::Supply;
use crate::compiler::CompilerArgs;

/// A program on its devices.
pub struct Spread {
    pub cluster: Cluster,
    /// With whole arrays, if it came so.
    pub module: Module,
}

/// One value for each parameter.
pub enum Inputs {
    Whole(Vec<Literal>),
    /// With a first dimension for the copies of the program.
    Stacked(Vec<Literal>),
}

impl Spread {
    /// The devices that `--devices` asks for, or else those that the module cannot do without. `None` means one.
    pub fn new(module: &Module, compiler: &CompilerArgs) -> Result<Option<Self>> {
        let (written_for, launch) = (module.devices().count(), xla_mpi::Launch::from_env());
        let ranks = launch.map_or(1, |launch| launch.ranks);
        let count = compiler.devices.unwrap_or(if ranks > 1 || !module.can_run_on_one_device() {
            written_for
        } else {
            1
        });
        if count == 1 && module.can_run_on_one_device() {
            return Ok(None);
        }
        let module = on_devices(module, count)?;
        ensure!(
            count.is_multiple_of(ranks),
            "{count} devices do not divide among {ranks} processes"
        );
        let client = compiler.client_on(xla_mpi::share_machine(
            DeviceOptions::default().with_devices(count / ranks),
        ));
        Ok(Some(Self { cluster: xla_mpi::cluster(client)?, module }))
    }

    /// The evaluator's result, with every op outside a manual region on whole arrays.
    pub fn evaluate(&self, inputs: &Inputs) -> Result<Literal> {
        let devices = DeviceOptions::default().with_devices(self.module.devices().count());
        let plainly = DebugOptions::default().disable_passes(xla_service::pass_names(None));
        let judge = Self {
            cluster: Cluster::new(
                Client::new(Interpreter::new(&devices)).with_debug_options(plainly),
            )?,
            module: self.module.clone(),
        };
        let program = judge.cluster.compile(&judge.module)?;
        let arguments = judge.distribute(&program, inputs)?;
        judge.collect(
            &judge.cluster.execute(&program, &arguments.iter().collect::<Vec<_>>())?,
            inputs,
        )
    }

    /// Replicas are copies. So are partitions, if nothing says how their arrays make up whole ones.
    fn copies(&self) -> usize {
        let devices = self.module.devices();
        if devices.is_global || devices.results.iter().any(Option::is_some) {
            devices.replicas
        } else {
            devices.count()
        }
    }

    pub fn load(&self, program: &ShardedProgram, inputs: &Supply<'_>) -> Result<Inputs> {
        let parameters = program.signature().parameters;
        let whole = inputs.load_as(&self.module, &parameters).map(Inputs::Whole);
        if whole.is_ok() || self.copies() == 1 {
            return whole;
        }
        let stacked = parameters
            .iter()
            .map(|shape| stacked_shape(shape, self.copies()))
            .collect::<Result<Vec<_>>>()?;
        inputs.load_as(&self.module, &stacked).map(Inputs::Stacked).or(whole).with_context(|| {
            format!("each input must fit its parameter, or all must have a first dimension of {} for the devices", self.copies())
        })
    }

    pub fn distribute(
        &self,
        program: &ShardedProgram,
        inputs: &Inputs,
    ) -> Result<Vec<ShardedData>> {
        let (cluster, shapes) = (&self.cluster, program.signature().parameters);
        let each = |(index, shape)| match inputs {
            Inputs::Whole(values) => Ok(cluster.distribute(program, index, &values[index])?),
            Inputs::Stacked(values) => {
                let share = self.module.devices().count() / self.copies();
                ensure!(
                    share == 1,
                    "replicas that are partitioned too can only be given the same inputs"
                );
                Ok(cluster.distribute_with(program, index, |device| {
                    Ok(row(&values[index], shape, device)?)
                })?)
            }
        };
        shapes.iter().enumerate().map(each).collect()
    }

    /// The whole result. Where the program's copies may differ, theirs are stacked along a first dimension.
    pub fn collect(&self, result: &ShardedData, inputs: &Inputs) -> Result<Literal> {
        let mut ops = self
            .module
            .iter()
            .flat_map(|(_, computation)| computation.iter())
            .map(|(_, instr)| &instr.op);
        let may_differ = matches!(inputs, Inputs::Stacked(_))
            || ops.any(|op| {
                matches!(op, Op::ReplicaId | Op::PartitionId) || op.as_exchange().is_some()
            });
        if self.copies() == 1 || !may_differ {
            return Ok(self.module.trim_result(self.cluster.collect(result)?)?);
        }
        let of_copy = |copy| match self.copies() == self.module.devices().replicas {
            true => self.cluster.collect_replica(result, copy),
            false => self.cluster.collect_shard(result, copy),
        };
        let copies = (0..self.copies()).map(of_copy).collect::<Result<Vec<_>, _>>()?;
        let shape = stacked_shape(result.shape(), copies.len())?;
        let stack = |(index, array): (usize, &ArrayShape)| {
            let rows: Vec<_> = copies.iter().map(|copy| copy.arrays()[index].bytes()).collect();
            Literal::from_bytes(array.clone(), &rows.concat())
        };
        Ok(Literal::from_arrays(
            &shape,
            shape.arrays().into_iter().enumerate().map(stack).collect::<Result<_, _>>()?,
        )?)
    }
}

/// What each device runs, if the program is to run on several.
pub fn for_each_device(module: Module, compiler: &CompilerArgs) -> Result<Module> {
    if compiler.devices.unwrap_or(1) == 1 && module.can_run_on_one_device() {
        return Ok(module);
    }
    let module = on_devices(&module, compiler.devices.unwrap_or(module.devices().count()))?;
    Ok(xla_service::partition(&module, &compiler.debug_options())?)
}

fn on_devices(module: &Module, count: usize) -> Result<Module> {
    match module.devices().count() {
        1 => Ok(xla_hlo::interchange::with_replicas(module, count)?),
        own if own == count => Ok(module.clone()),
        own => bail!("the program is written for {own} devices, not {count}"),
    }
}

fn stacked_shape(shape: &Shape, count: usize) -> Result<Shape> {
    Ok(match shape {
        Shape::Array(array) => {
            Shape::array(array.element_type(), &[&[count], array.dims()].concat())?
        }
        Shape::Tuple(elements) => Shape::tuple(
            elements
                .iter()
                .map(|element| stacked_shape(element, count))
                .collect::<Result<Vec<_>>>()?,
        )?,
        Shape::Token => Shape::Token,
    })
}

/// One of the values of `shape` that have been stacked.
fn row(
    stacked: &Literal,
    shape: &Shape,
    index: usize,
) -> Result<Literal, xla_literal::LiteralError> {
    let part = |(rows, array): (&Literal, &ArrayShape)| {
        Literal::from_bytes(
            array.clone(),
            &rows.to_row_major()?.bytes()[index * array.byte_size()..][..array.byte_size()],
        )
    };
    Literal::from_arrays(
        shape,
        stacked.arrays().into_iter().zip(shape.arrays()).map(part).collect::<Result<_, _>>()?,
    )
}
