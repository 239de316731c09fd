//! The client, its one device and its one memory, which every PJRT client of the process shares.

use std::sync::LazyLock;

use parking_lot::Mutex;
use xla_service::{Client, Device, Error, ErrorKind, Result};

use crate::abi::{CALLBACK_TARGET, NamedValue, Out, OutSlice, Query, call_host};

const PLATFORM: &str = "xlars";
pub(crate) const MEMORY_KIND: &str = "device";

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

/// A `PJRT_Memory`. Newer callers hang data of their own on it, through the table at its start.
#[repr(C)]
pub(crate) struct Memory {
    methods: &'static MemoryMethods,
}

#[repr(C)]
struct MemoryMethods {
    struct_size: usize,
    extension_start: usize,
    instance_size: usize,
    get_user_data: extern "C" fn(&Memory, usize) -> usize,
    set_user_data: extern "C" fn(&Memory, usize, usize, usize),
}

/// The memory is never destroyed, so neither is its data.
static USER_DATA: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());

extern "C" fn get_user_data(_: &Memory, key: usize) -> usize {
    USER_DATA.lock().iter().rfind(|(stored, _)| *stored == key).map_or(0, |&(_, data)| data)
}

extern "C" fn set_user_data(_: &Memory, key: usize, data: usize, _destructor: usize) {
    USER_DATA.lock().push((key, data));
}

static MEMORY: Memory = Memory {
    methods: &MemoryMethods {
        struct_size: size_of::<MemoryMethods>(),
        extension_start: 0,
        instance_size: size_of::<Memory>(),
        get_user_data,
        set_user_data,
    },
};
static MEMORIES: [&Memory; 1] = [&MEMORY];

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
    options_and_key_value_store: [usize; 6],
    client: Out<&'static DeviceHandle>,
}

/// The real client starts on first use, so a plugin that is installed but not chosen costs nothing.
pub(crate) fn create(arguments: &mut Create) -> Result<()> {
    arguments.client.set(&DEVICE);
    Ok(())
}

type Ask<'a, Answer> = Query<'a, (), Answer>;

pub(crate) fn name(query: &mut Ask<'_, OutSlice<u8>>) -> Result<()> {
    query.reply(PLATFORM)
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
    query.reply("xlars:0")
}

pub(crate) fn device_text(query: &mut Ask<'_, OutSlice<u8>>) -> Result<()> {
    query.reply("XlarsDevice(id=0)")
}

/// The count comes before the pointer here.
pub(crate) fn description_attributes(query: &mut Ask<'_, [usize; 2]>) -> Result<()> {
    query.reply([0, 0])
}

pub(crate) fn memory(query: &mut Ask<'_, &'static Memory>) -> Result<()> {
    query.reply(&MEMORY)
}

pub(crate) fn memories(query: &mut Ask<'_, OutSlice<&'static Memory>>) -> Result<()> {
    query.reply(&MEMORIES[..])
}

pub(crate) fn memory_kind(query: &mut Ask<'_, OutSlice<u8>>) -> Result<()> {
    query.reply(MEMORY_KIND)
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

/// A list, with the object that owns it and a function to free that.
#[repr(C)]
pub(crate) struct OwnedList {
    items: OutSlice<u8>,
    owner: usize,
    free: extern "C" fn(usize),
}

/// An empty list. The caller insists on a function to free it.
pub(crate) fn nothing_to_free(query: &mut Ask<'_, OwnedList>) -> Result<()> {
    extern "C" fn free(_: usize) {}
    query.reply(OwnedList { items: "".into(), owner: 0, free })
}

#[repr(C)]
pub(crate) struct MemoryStats {
    bytes_in_use: i64,
    optional: [OptionalCount; 10],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct OptionalCount {
    value: i64,
    is_set: bool,
}

pub(crate) fn memory_stats(query: &mut Ask<'_, MemoryStats>) -> Result<()> {
    const PEAK: usize = 0;
    const LIMIT: usize = 3;
    let stats = local_device().allocator().stats();
    let mut optional = [OptionalCount::default(); 10];
    optional[PEAK] = OptionalCount { value: stats.peak_bytes_in_use as i64, is_set: true };
    optional[LIMIT] = OptionalCount {
        value: stats.bytes_limit.unwrap_or(0) as i64,
        is_set: stats.bytes_limit.is_some(),
    };
    query.reply(MemoryStats { bytes_in_use: stats.bytes_in_use as i64, optional })
}
