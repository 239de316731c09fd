//! One program on many devices, in one process or in many.

mod collectives;
mod communicator;
mod fold;
mod partition;
mod program;
mod rendezvous;
mod seat;
mod shards;
mod values;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

pub use self::communicator::{Communicator, Messages};
pub use self::partition::partition;
pub use self::program::ShardedProgram;
use xla_hlo::ordering::Order;

use self::rendezvous::Rendezvous;
use self::seat::Seat;
pub use self::values::ShardedData;
use crate::{
    Argument, Backend, Client, Error, ErrorKind, ExecuteOptions, LocalExecutable, Member, Result,
    ScopedShapedBuffer,
};

/// While each device has a core, one that waits for another keeps it this long: waking takes a twentieth of this.
const PATIENCE: Duration = Duration::from_millis(1);

/// The devices of a [`Client`], and of its like in other processes, numbered process by process.
///
/// ```
/// use xla_service::{Client, Cluster, DeviceOptions, Interpreter, Literal, parse};
///
/// let module = parse("x = f32[4] parameter(0), sharding={devices=[2]<=[2]}
///     ROOT y = f32[] dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}")?;
/// let client = Client::new(Interpreter::new(&DeviceOptions::default().with_devices(2)));
/// let cluster = Cluster::new(client)?;
/// let program = cluster.compile(&module)?;
/// let x = cluster.distribute(&program, 0, &Literal::vector(&[1.0f32, 2.0, 3.0, 4.0]))?;
/// let y = cluster.execute(&program, &[&x])?;
/// assert_eq!(cluster.collect(&y)?, Literal::scalar(30.0f32));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// With several processes, each makes the same calls in the same order.
#[derive(Clone)]
pub struct Cluster {
    client: Client,
    process: usize,
    /// The first device of each process, and then the number of them all.
    firsts: Arc<[usize]>,
    network: Option<Arc<dyn Communicator>>,
    /// Held while the network is used, as messages are matched by their order.
    turn: Arc<Mutex<()>>,
}

impl Cluster {
    /// The devices of a client in this process.
    pub fn new(client: Client) -> Result<Self> {
        let count = backend_of(&client)?.devices().len();
        Ok(Self {
            client,
            process: 0,
            firsts: [0, count].into(),
            network: None,
            turn: Arc::default(),
        })
    }

    /// The same, as one of several processes that have `device_counts` devices. `network` carries their messages.
    pub fn across(
        client: Client,
        process: usize,
        device_counts: &[usize],
        network: Arc<dyn Communicator>,
    ) -> Result<Self> {
        let alone = Self::new(client)?;
        if device_counts.get(process) != Some(&alone.device_count()) || device_counts.contains(&0) {
            let own = alone.device_count();
            return Err(Error::invalid_argument(format_args!(
                "process {process} has {own} devices, but the counts are {device_counts:?}"
            )));
        }
        let ends = device_counts.iter().scan(0usize, |end, count| {
            *end = end.saturating_add(*count);
            Some(*end)
        });
        Ok(Self {
            process,
            firsts: [0].into_iter().chain(ends).collect(),
            network: Some(network),
            ..alone
        })
    }

    /// The client of this process's devices.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The number of devices in all processes.
    pub fn device_count(&self) -> usize {
        self.firsts[self.process_count()]
    }

    /// The number of processes.
    pub fn process_count(&self) -> usize {
        self.firsts.len() - 1
    }

    /// Which process this is.
    pub fn process(&self) -> usize {
        self.process
    }

    /// The numbers of a process's devices, which are none if there is no such process.
    pub fn devices_of(&self, process: usize) -> Range<usize> {
        match self.firsts.get(process..) {
            Some(&[first, end, ..]) => first..end,
            _ => 0..0,
        }
    }

    fn local_devices(&self) -> Range<usize> {
        self.devices_of(self.process)
    }

    fn backend(&self) -> &dyn Backend {
        self.client.backend().expect("a cluster's client is local")
    }

    fn take_turn(&self) -> Option<MutexGuard<'_, ()>> {
        self.network.as_ref().map(|_| self.turn.lock())
    }

    /// The places that this process has in one run of `executable`, whose device `i` is the cluster's `devices[i]`.
    ///
    /// Each must be run, at the same time as the others, by [`ExecuteOptions::with_member`] and on the device of its
    /// [ordinal](Member::ordinal). Runs that span processes must start in the same order in each, and on one device they
    /// must not overlap. [`run`](Self::run) sees to all that.
    pub fn members(&self, executable: &LocalExecutable, devices: &[usize]) -> Result<Vec<Member>> {
        Ok(self.convene(executable, devices)?.1)
    }

    fn convene(
        &self,
        executable: &LocalExecutable,
        devices: &[usize],
    ) -> Result<(Arc<Rendezvous>, Vec<Member>)> {
        let (module, local) = (executable.optimized_module(), self.local_devices());
        let mut sorted = devices.to_vec();
        sorted.order();
        sorted.dedup();
        let wanted = module.devices().count();
        if sorted.len() != wanted
            || devices.len() != wanted
            || sorted[wanted - 1] >= self.device_count()
        {
            let (name, count) = (&module.name, self.device_count());
            let message = format!(
                "`{name}` runs on {wanted} different devices of the {count} that there are, not on {devices:?}"
            );
            return Err(Error::new(ErrorKind::FailedPrecondition, message));
        }
        let is_local: Box<[_]> = devices.iter().map(|device| local.contains(device)).collect();
        let here = is_local.iter().filter(|&&is_local| is_local).count();
        let patience =
            if here <= self.backend().device().threads() { PATIENCE } else { Duration::ZERO };
        let network = self.network.clone().filter(|_| here < wanted && executable.communicates());
        let rendezvous = Arc::new(Rendezvous::new(
            is_local,
            patience,
            network.map(|network| (network, devices.into())),
        ));
        let places = devices.iter().enumerate().filter(|(_, device)| local.contains(device));
        let members = places
            .map(|(number, device)| {
                let (rendezvous, ordinal) = (Arc::clone(&rendezvous), device - local.start);
                Member(Arc::new(Seat { rendezvous, number, ordinal }))
            })
            .collect();
        Ok((rendezvous, members))
    }

    /// Runs `executable` on these devices, with one list of arguments for each that is in this process, and gives their
    /// results. The first runs on the calling thread.
    pub fn run(
        &self,
        executable: &LocalExecutable,
        devices: &[usize],
        arguments: Vec<Vec<Argument<'_, ScopedShapedBuffer>>>,
        options: &ExecuteOptions,
    ) -> Result<Vec<ScopedShapedBuffer>> {
        let (rendezvous, members) = self.convene(executable, devices)?;
        if members.len() != arguments.len() {
            let (wanted, given) = (members.len(), arguments.len());
            return Err(Error::invalid_argument(format_args!(
                "{wanted} devices here need arguments, but {given} have them"
            )));
        }
        let _turn =
            (members.len() < devices.len() && executable.communicates()).then(|| self.take_turn());
        let mut runs = members.iter().zip(arguments).map(|(member, arguments)| {
            let own = executable
                .on_device(member.ordinal())
                .inspect_err(|error| member.leave(Some(error)));
            (member, own, arguments, options.clone().with_member(member.clone()))
        });
        let Some((_, own, arguments, options)) = runs.next() else { return Ok(Vec::new()) };
        let start =
            |(member, own, arguments, options): (&Member, Result<LocalExecutable>, _, _)| {
                let stream =
                    self.backend().devices()[member.ordinal()].stream_pool().borrow_stream();
                let result = own?
                    .run_async(&stream, arguments, &options)
                    .inspect_err(|error| member.leave(Some(error)))?;
                Ok((result, stream))
            };
        let others: Vec<Result<_>> = runs.map(start).collect();
        let mut results = vec![own.and_then(|own| own.run_with(arguments, &options))];
        results.extend(others.into_iter().map(|run| {
            run.and_then(|(result, _stream)| result.view().wait_until_ready().map(|()| result))
        }));
        // The first failure is the cause of the others.
        results
            .into_iter()
            .collect::<Result<_>>()
            .map_err(|error| rendezvous.failure().unwrap_or(error))
    }
}

fn backend_of(client: &Client) -> Result<&dyn Backend> {
    client.backend().ok_or_else(|| {
        Error::unimplemented("a cluster needs a client whose devices are in this process")
    })
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cluster(devices {:?} of {})", self.local_devices(), self.device_count())
    }
}
