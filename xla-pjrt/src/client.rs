//! A client and its devices. They are never destroyed: a client that is made again gets the same ones.

use std::sync::{LazyLock, OnceLock};

use parking_lot::Mutex;
use xla_mpi::{Job, Launch};
use xla_service::{Cluster, DebugOptions, DeviceOptions, Error, ErrorKind, Result};

use crate::abi::{
    CALLBACK_TARGETS, InSlice, NamedValue, Out, OutItems, OutSlice, OwnedBytes, Query, call_host,
};
use crate::device::Device;
use crate::memory::Memory;
use crate::queue;

pub(crate) static CLIENTS: Mutex<Vec<&'static Client>> = Mutex::new(Vec::new());

pub(crate) struct Client {
    settings: Settings,
    /// It starts on first use, so a plugin that is installed but not chosen costs nothing.
    cluster: OnceLock<Cluster>,
    lists: OnceLock<Lists>,
}

#[derive(Clone, Copy, PartialEq)]
struct Settings {
    /// Whether the plugin stands in for XLA's CPU backend, under its name.
    is_cpu: bool,
    local_devices: usize,
    process: usize,
    processes: usize,
}

struct Lists {
    /// By id, which is the cluster's number.
    devices: Vec<&'static Device>,
    local: Vec<&'static Device>,
    memories: Vec<&'static Memory>,
}

impl Client {
    fn new(settings: Settings) -> Result<&'static Self> {
        let (cluster, mut counts) = (OnceLock::new(), vec![settings.local_devices]);
        if settings.processes > 1 {
            let joined = join(settings)?.cluster(backend(settings))?;
            counts =
                (0..settings.processes).map(|process| joined.devices_of(process).len()).collect();
            cluster.get_or_init(|| joined);
        }
        let client: &'static Self =
            Box::leak(Box::new(Self { settings, cluster, lists: OnceLock::new() }));
        let places = counts
            .iter()
            .enumerate()
            .flat_map(|(process, &count)| (0..count).map(move |ordinal| (process, ordinal)));
        let devices: Vec<_> = places
            .enumerate()
            .map(|(id, (process, ordinal))| Device::new(client, id, process, ordinal))
            .collect();
        let local: Vec<_> = devices.iter().copied().filter(|device| device.is_local()).collect();
        let memories = local.iter().flat_map(|device| device.memories()).copied().collect();
        client.lists.get_or_init(|| Lists { devices, local, memories });
        Ok(client)
    }

    pub fn cluster(&self) -> &Cluster {
        self.cluster
            .get_or_init(|| Cluster::new(backend(self.settings)).expect("the CPU client is local"))
    }

    fn lists(&self) -> &Lists {
        self.lists.get().expect("a client is complete before it is handed out")
    }

    pub fn process(&self) -> usize {
        self.settings.process
    }

    pub fn local_devices(&self) -> &[&'static Device] {
        &self.lists().local
    }

    pub fn device(&self, id: i64) -> Result<&'static Device> {
        let devices = &self.lists().devices;
        let found = usize::try_from(id).ok().and_then(|id| devices.get(id).copied());
        found.ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                format_args!("there is no device {id}: xlars has {}", devices.len()),
            )
        })
    }

    pub fn named<T>(&self, own: T, as_cpu: T) -> T {
        if self.settings.is_cpu { as_cpu } else { own }
    }
}

fn backend(settings: Settings) -> xla_service::Client {
    let options = DeviceOptions::default().with_devices(settings.local_devices);
    let client = xla_backend_cpu::client_with(&if settings.processes > 1 {
        xla_mpi::share_machine(options)
    } else {
        options
    });
    let calls = client.device().expect("the CPU client is local").custom_calls();
    // `lax.dce_sink` only keeps its operand from being optimised away.
    let registered = CALLBACK_TARGETS
        .iter()
        .try_for_each(|target| calls.register(target, call_host))
        .and(calls.register("dce_sink", |_| Ok(())));
    registered.expect("a new device has no such calls");
    client
}

fn join(Settings { process, processes, .. }: Settings) -> Result<Job> {
    let fault = match Launch::from_env() {
        Some(launch) if (launch.rank, launch.ranks) == (process, processes) => {
            return Job::join(&launch);
        }
        Some(Launch { rank, ranks, .. }) => format!("the launcher made it rank {rank} of {ranks}"),
        None => "no MPI launcher started it".into(),
    };
    Err(Error::new(
        ErrorKind::FailedPrecondition,
        format_args!(
            "this is JAX's process {process} of {processes}, but {fault}. Processes of xlars talk through MPI: install MPICH or Open MPI, \
             start them with `mpiexec -n {processes} python script.py`, and call `jax_xlars.initialize_distributed()`"
        ),
    ))
}

/// The caller writes its programs for the lower of this version and its own.
pub(crate) fn plugin_attributes(answer: &mut Out<OutSlice<NamedValue>>) -> Result<()> {
    static VERSION: LazyLock<[i64; 3]> =
        LazyLock::new(|| xla_stablehlo::NEWEST_VERSION.map(i64::from));
    static ATTRIBUTES: LazyLock<[NamedValue; 1]> =
        LazyLock::new(|| [NamedValue::integers("stablehlo_current_version", &*VERSION)]);
    answer.set(ATTRIBUTES[..].into());
    Ok(())
}

#[repr(C)]
pub(crate) struct Create {
    options: InSlice<NamedValue>,
    key_value_store: [usize; 4],
    client: Out<&'static Client>,
}

pub(crate) fn create(arguments: &mut Create) -> Result<()> {
    let option =
        |name: &str| arguments.options.get().iter().find(|option| option.name() == name.as_bytes());
    let number = |name| {
        option(name)
            .and_then(NamedValue::as_integer)
            .and_then(|number| usize::try_from(number).ok())
    };
    // A plugin that is never used must not warn of flags that are meant for XLA.
    let in_flags =
        || DebugOptions::from_flags(&std::env::var("XLA_FLAGS").ok()?).0.host_device_count;
    let settings = Settings {
        is_cpu: option("platform_name").and_then(NamedValue::as_string) == Some(b"cpu"),
        local_devices: number("cpu_device_count").or_else(in_flags).unwrap_or(1),
        process: number("node_id").unwrap_or(0),
        processes: number("num_nodes").unwrap_or(1),
    };
    if !(1..=xla_hlo::MAX_DEVICES).contains(&settings.local_devices)
        || settings.process >= settings.processes
    {
        let (Settings { local_devices, process, processes, .. }, most) =
            (settings, xla_hlo::MAX_DEVICES);
        return Err(Error::invalid_argument(format_args!(
            "process {process} of {processes} cannot have {local_devices} devices: the limits are 1 and {most}"
        )));
    }
    queue::open(number("asynchronous") != Some(0));
    let known = CLIENTS.lock().iter().copied().find(|client| client.settings == settings);
    let client = known
        .map_or_else(|| Client::new(settings).inspect(|client| CLIENTS.lock().push(client)), Ok)?;
    arguments.client.set(client);
    Ok(())
}

type Ask<'a, Answer> = Query<'a, Client, Answer>;

pub(crate) fn name(query: &mut Ask<'_, OutSlice<u8>>) -> Result<()> {
    query.reply(query.subject.named("xlars", "cpu"))
}

pub(crate) fn version(query: &mut Ask<'_, OutSlice<u8>>) -> Result<()> {
    query.reply(concat!("xlars ", env!("CARGO_PKG_VERSION")))
}

pub(crate) fn process_index(query: &mut Ask<'_, i32>) -> Result<()> {
    query.reply(query.subject.process() as i32)
}

pub(crate) fn devices(query: &mut Ask<'_, OutSlice<&'static Device>>) -> Result<()> {
    query.reply(&query.subject.lists().devices[..])
}

pub(crate) fn local_devices(query: &mut Ask<'_, OutSlice<&'static Device>>) -> Result<()> {
    query.reply(query.subject.local_devices())
}

pub(crate) fn memories(query: &mut Ask<'_, OutSlice<&'static Memory>>) -> Result<()> {
    query.reply(&query.subject.lists().memories[..])
}

#[repr(C)]
pub(crate) struct LookupDevice<'a> {
    client: &'a Client,
    id: i32,
    device: Out<&'static Device>,
}

pub(crate) fn lookup_device(
    LookupDevice { client, id, device }: &mut LookupDevice<'_>,
) -> Result<()> {
    client.device((*id).into()).map(|found| device.set(found))
}

pub(crate) fn lookup_local_device(
    LookupDevice { client, id, device }: &mut LookupDevice<'_>,
) -> Result<()> {
    let found = usize::try_from(*id).ok().and_then(|ordinal| client.local_devices().get(ordinal));
    found.map(|found| device.set(found)).ok_or_else(|| {
        Error::new(ErrorKind::NotFound, format_args!("this process has no device {id}"))
    })
}

#[repr(C)]
pub(crate) struct AssignDevices<'a> {
    client: &'a Client,
    replicas: i32,
    partitions: i32,
    ids: OutItems<i32>,
}

pub(crate) fn assign_devices(arguments: &mut AssignDevices<'_>) -> Result<()> {
    let count = arguments.replicas.saturating_mul(arguments.partitions);
    arguments.client.device(i64::from(count) - 1)?;
    arguments.ids.fill(0..count)
}

/// An empty list. The caller insists on a function to free it.
pub(crate) fn nothing_to_free(query: &mut Query<'_, (), OwnedBytes>) -> Result<()> {
    query.reply(Vec::new())
}
