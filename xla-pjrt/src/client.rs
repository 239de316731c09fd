//! The client and its one device, which every PJRT client of the process shares.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use xla_service::{Client, Device, Error, ErrorKind, Result};

use crate::abi::{
    CALLBACK_TARGET, InSlice, NamedValue, Out, OutSlice, OwnedBytes, Query, call_host,
};
use crate::queue;

/// Whether the plugin stands in for XLA's CPU backend, under its name.
static IS_CPU: AtomicBool = AtomicBool::new(false);

pub(crate) static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    let client = xla_backend_cpu::client();
    let calls = client.device().expect("the CPU client is local").custom_calls();
    // `lax.dce_sink` only keeps its operand from being optimised away.
    let registered =
        calls.register(CALLBACK_TARGET, call_host).and(calls.register("dce_sink", |_| Ok(())));
    registered.expect("a new device has no such calls");
    client
});

pub(crate) fn local_device() -> &'static Device {
    CLIENT.device().expect("the CPU client is local")
}

/// Stands for the device and its description. The caller only compares its address.
pub(crate) struct DeviceHandle(#[expect(dead_code)] u8);

static DEVICE: DeviceHandle = DeviceHandle(0);
static DEVICES: [&DeviceHandle; 1] = [&DEVICE];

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
    client: Out<&'static DeviceHandle>,
}

/// The real client starts on first use, so a plugin that is installed but not chosen costs nothing.
pub(crate) fn create(arguments: &mut Create) -> Result<()> {
    let option =
        |name: &str| arguments.options.get().iter().find(|option| option.name() == name.as_bytes());
    if let Some(count @ 2..) = option("num_nodes").and_then(NamedValue::as_integer) {
        return Err(Error::unimplemented(format_args!(
            "xlars runs in one process, not in {count}"
        )));
    }
    IS_CPU.store(
        option("platform_name").and_then(NamedValue::as_string) == Some(b"cpu"),
        Ordering::Relaxed,
    );
    queue::open(option("asynchronous").and_then(NamedValue::as_integer) != Some(0));
    arguments.client.set(&DEVICE);
    Ok(())
}

fn named(own: &'static str, as_cpu: &'static str) -> &'static str {
    if IS_CPU.load(Ordering::Relaxed) { as_cpu } else { own }
}

type Ask<'a, Answer> = Query<'a, (), Answer>;

pub(crate) fn name(query: &mut Ask<'_, OutSlice<u8>>) -> Result<()> {
    query.reply(named("xlars", "cpu"))
}

pub(crate) fn version(query: &mut Ask<'_, OutSlice<u8>>) -> Result<()> {
    query.reply(concat!("xlars ", env!("CARGO_PKG_VERSION")))
}

pub(crate) fn device(query: &mut Ask<'_, &'static DeviceHandle>) -> Result<()> {
    query.reply(&DEVICE)
}

pub(crate) fn devices(query: &mut Ask<'_, OutSlice<&'static DeviceHandle>>) -> Result<()> {
    query.reply(&DEVICES[..])
}

pub(crate) fn device_label(query: &mut Ask<'_, OutSlice<u8>>) -> Result<()> {
    query.reply(named("xlars:0", "cpu:0"))
}

pub(crate) fn device_text(query: &mut Ask<'_, OutSlice<u8>>) -> Result<()> {
    query.reply(named("XlarsDevice(id=0)", "CpuDevice(id=0)"))
}

/// The count comes before the pointer here.
pub(crate) fn description_attributes(query: &mut Ask<'_, [usize; 2]>) -> Result<()> {
    query.reply([0, 0])
}

#[repr(C)]
pub(crate) struct LookupDevice<'a> {
    client: &'a (),
    id: i32,
    device: Out<&'static DeviceHandle>,
}

pub(crate) fn lookup_device(arguments: &mut LookupDevice<'_>) -> Result<()> {
    if arguments.id != 0 {
        return Err(Error::new(
            ErrorKind::NotFound,
            format_args!("there is no device {}: xlars has one", arguments.id),
        ));
    }
    arguments.device.set(&DEVICE);
    Ok(())
}

#[repr(C)]
pub(crate) struct AssignDevices<'a> {
    client: &'a (),
    replicas: i32,
    partitions: i32,
    room: usize,
    first: Option<&'a mut Out<i32>>,
}

pub(crate) fn assign_devices(arguments: &mut AssignDevices<'_>) -> Result<()> {
    match (arguments.replicas, arguments.partitions, arguments.room, &mut arguments.first) {
        (1, 1, 1.., Some(first)) => first.set(0),
        _ => return Err(Error::invalid_argument("xlars has one device")),
    }
    Ok(())
}

/// An empty list. The caller insists on a function to free it.
pub(crate) fn nothing_to_free(query: &mut Ask<'_, OwnedBytes>) -> Result<()> {
    query.reply(Vec::new())
}
