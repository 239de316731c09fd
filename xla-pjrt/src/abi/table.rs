//! The table of functions.

use std::sync::LazyLock;

use xla_service::Result;

use super::guard::{Function, destroy, entry, unimplemented};
use super::{Header, status};
use crate::{
    analysis, buffer, client, compile, device, event, executable, execute, memory, serialize,
    transfer,
};

/// The version of the header whose layouts this crate follows, and the number of functions in it.
const VERSION: [i32; 2] = [0, 115];
const FUNCTION_COUNT: usize = 138;

#[repr(C)]
struct Api {
    header: Header,
    version: Version,
    functions: [Function; FUNCTION_COUNT],
}

#[repr(C)]
struct Version {
    header: Header,
    numbers: [i32; 2],
}

/// The one symbol that a PJRT loader looks up.
#[unsafe(export_name = "GetPjrtApi")]
extern "C" fn get_api() -> &'static Api {
    static API: LazyLock<Api> = LazyLock::new(|| Api {
        header: Header {
            struct_size: size_of::<Api>(),
            extension_start: super::extensions::chain(),
        },
        version: Version { header: Header::of::<Version>(), numbers: VERSION },
        functions: functions(),
    });
    &API
}

/// The names are those of the header, against which `python/tests/test_header.py` checks them.
macro_rules! table {
    ($($position:literal $name:ident => $function:path $(as $guard:ident)?,)*) => {{
        let mut functions: [Function; FUNCTION_COUNT] = [unimplemented; FUNCTION_COUNT];
        $(functions[$position] = entry!($function $(, $guard)?);)*
        functions
    }};
}

fn functions() -> [Function; FUNCTION_COUNT] {
    table! {
        0 Error_Destroy => destroy::<status::Status>,
        1 Error_Message => status::message,
        2 Error_GetCode => status::code,
        3 Plugin_Initialize => nothing,
        4 Plugin_Attributes => client::plugin_attributes,
        5 Event_Destroy => destroy::<event::Event>,
        6 Event_IsReady => event::is_ready,
        7 Event_Error => event::wait,
        8 Event_Await => event::wait,
        9 Event_OnReady => event::on_ready,
        10 Client_Create => client::create,
        11 Client_Destroy => nothing,
        12 Client_PlatformName => client::name,
        13 Client_ProcessIndex => client::process_index,
        14 Client_PlatformVersion => client::version,
        15 Client_Devices => client::devices,
        16 Client_AddressableDevices => client::local_devices,
        17 Client_LookupDevice => client::lookup_device,
        18 Client_LookupAddressableDevice => client::lookup_local_device,
        19 Client_AddressableMemories => client::memories,
        20 Client_Compile => compile::compile,
        21 Client_DefaultDeviceAssignment => client::assign_devices,
        22 Client_BufferFromHostBuffer => transfer::from_host,
        23 DeviceDescription_Id => device::id,
        24 DeviceDescription_ProcessIndex => device::process_index,
        25 DeviceDescription_Attributes => device::attributes,
        26 DeviceDescription_Kind => device::kind,
        27 DeviceDescription_DebugString => device::label,
        28 DeviceDescription_ToString => device::text,
        29 Device_GetDescription => device::description,
        30 Device_IsAddressable => device::is_local,
        31 Device_LocalHardwareId => device::ordinal,
        32 Device_AddressableMemories => device::memories,
        33 Device_DefaultMemory => device::default_memory,
        34 Device_MemoryStats => memory::stats as report,
        35 Memory_Id => memory::id,
        36 Memory_Kind => memory::kind,
        37 Memory_DebugString => memory::kind,
        38 Memory_ToString => memory::kind,
        39 Memory_AddressableByDevices => memory::devices,
        40 Executable_Destroy => destroy::<executable::Executable>,
        41 Executable_Name => executable::name,
        42 Executable_NumReplicas => executable::replicas,
        43 Executable_NumPartitions => executable::partitions,
        44 Executable_NumOutputs => executable::output_count,
        45 Executable_SizeOfGeneratedCodeInBytes => analysis::code_size,
        46 Executable_GetCostAnalysis => analysis::cost,
        47 Executable_OutputMemoryKinds => executable::output_memory_kinds,
        48 Executable_OptimizedProgram => executable::optimized_program,
        49 Executable_Serialize => serialize::save,
        50 LoadedExecutable_Destroy => destroy::<executable::Executable>,
        51 LoadedExecutable_GetExecutable => executable::share,
        52 LoadedExecutable_AddressableDevices => executable::devices,
        53 LoadedExecutable_Delete => executable::delete,
        54 LoadedExecutable_IsDeleted => executable::is_deleted,
        55 LoadedExecutable_Execute => execute::execute,
        56 Executable_DeserializeAndLoad => serialize::load,
        58 Buffer_Destroy => destroy::<buffer::Buffer>,
        59 Buffer_ElementType => buffer::element_type,
        60 Buffer_Dimensions => buffer::dimensions,
        61 Buffer_UnpaddedDimensions => buffer::dimensions,
        62 Buffer_DynamicDimensionIndices => buffer::dynamic_dimensions,
        64 Buffer_OnDeviceSizeInBytes => buffer::size,
        65 Buffer_Device => buffer::device,
        66 Buffer_Memory => buffer::memory,
        67 Buffer_Delete => buffer::delete,
        68 Buffer_IsDeleted => buffer::is_deleted,
        69 Buffer_CopyToDevice => transfer::copy_to_device,
        70 Buffer_ToHostBuffer => transfer::to_host,
        71 Buffer_IsOnCpu => yes,
        72 Buffer_ReadyEvent => buffer::ready_event,
        73 Buffer_UnsafePointer => buffer::address,
        74 Buffer_IncreaseExternalReferenceCount => buffer::add_view,
        75 Buffer_DecreaseExternalReferenceCount => buffer::remove_view,
        76 Buffer_OpaqueDeviceMemoryDataPointer => buffer::address,
        90 Executable_OutputElementTypes => executable::output_types,
        91 Executable_OutputDimensions => executable::output_dimensions,
        92 Buffer_CopyToMemory => transfer::copy_to_memory,
        93 Client_CreateViewOfDeviceBuffer => transfer::borrow,
        96 Executable_GetCompiledMemoryStats => analysis::memory as report,
        97 Memory_Kind_Id => memory::kind_id,
        98 ExecuteContext_Create => execute::create_context,
        99 ExecuteContext_Destroy => destroy::<execute::Context>,
        112 Client_CreateUninitializedBuffer => transfer::zeros,
        113 Client_UpdateGlobalProcessInfo => nothing,
        117 LoadedExecutable_GetDeviceAssignment => executable::assignment,
        124 Executable_GetCompileOptions => executable::options,
        128 Device_GetAttributes => client::nothing_to_free,
        130 LoadedExecutable_AddressableDeviceLogicalIds => executable::logical_ids,
        132 Error_ForEachPayload => nothing,
        134 Executable_ParameterMemoryKinds => executable::parameter_memory_kinds,
    }
}

fn nothing((): &mut ()) -> Result<()> {
    Ok(())
}

fn yes(query: &mut super::Query<'_, (), bool>) -> Result<()> {
    query.reply(true)
}
