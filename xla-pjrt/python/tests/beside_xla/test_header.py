"""Calls the library as C would, with slots and structs taken from XLA's header, which PJRT_HEADER names."""

import ctypes
import os
import re
from pathlib import Path

import jax_xlars
import pytest

POISON, UNIMPLEMENTED = 0xAB, 12
SMALL_TYPES = {"bool": ctypes.c_uint8} | dict.fromkeys(
    ["int", "int32_t", "PJRT_Buffer_Type", "PJRT_Error_Code", "PJRT_HostBufferSemantics"], ctypes.c_int32
)
PROGRAM = b"""func.func @main(%x: tensor<2x3xf32>) -> tensor<3xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %y = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
    : (tensor<2x3xf32>, tensor<f32>) -> tensor<3xf32>
  return %y : tensor<3xf32> }"""


class Plugin:
    def __init__(self, header):
        self.header = re.sub(r"//.*", "", header)
        self.slots = re.findall(r"_PJRT_API_STRUCT_FIELD\(\s*PJRT_(\w+)\)", self.header)
        library = ctypes.CDLL(jax_xlars.library_path())
        library.GetPjrtApi.restype = ctypes.POINTER(ctypes.c_size_t)
        self.api = library.GetPjrtApi()

    def fields(self, struct):
        """Each field's C type and name."""
        body = re.search(rf"struct PJRT_{struct} {{(.*?)\n}}", self.header, re.DOTALL)[1]
        body = re.sub(r"void \(\*(\w+)\)\(.*?\)", r"void* \1", body, flags=re.DOTALL)
        return [(" ".join(ty.split()), name) for ty, name in re.findall(r"([^;]*?)\s(\w+);", body)]

    def make(self, struct, fill=0, **given):
        fields = [(name, SMALL_TYPES.get(ty, ctypes.c_size_t)) for ty, name in self.fields(struct)]
        made = type(struct, (ctypes.Structure,), {"_fields_": [*fields, ("fence", ctypes.c_uint8 * 64)]})()
        ctypes.memset(ctypes.byref(made), fill, ctypes.sizeof(made))
        made.struct_size, made.extension_start, made.given = type(made).fence.offset, 0, given
        for name, value in given.items():
            setattr(made, name, value if isinstance(value, int) else ctypes.addressof(value))
        return made

    def call(self, name, fill=0, **given):
        """The struct after the call, and the error's code."""
        arguments = self.make(f"{name}_Args", fill, **given)
        function = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)(self.api[5 + self.slots.index(name)])
        error = function(ctypes.byref(arguments))
        assert set(arguments.fence) == {fill}, f"{name} wrote past its struct"
        return arguments, error and self.call("Error_GetCode", error=error)[0].code

    def __call__(self, name, **given):
        arguments, code = self.call(name, **given)
        assert code == 0, name
        return arguments


def array(ty, *values):
    return (ty * len(values))(*values)


@pytest.fixture(scope="module")
def plugin():
    return Plugin(Path(os.environ["PJRT_HEADER"]).read_text("utf-8"))


@pytest.fixture(scope="module")
def objects(plugin):
    """One of each kind, by its C type."""
    client = plugin("Client_Create").client
    device = plugin("Client_LookupDevice", client=client).device
    code, form = ctypes.create_string_buffer(PROGRAM), ctypes.create_string_buffer(b"mlir")
    program = plugin.make("Program", code=code, code_size=len(PROGRAM), format=form, format_size=4)
    loaded = plugin("Client_Compile", client=client, program=program).executable
    data, dims = array(ctypes.c_float, *range(6)), array(ctypes.c_int64, 2, 3)
    uploaded = plugin("Client_BufferFromHostBuffer", client=client, data=data, type=11, dims=dims, num_dims=2)
    return {
        "Client": client,
        "Device": device,
        "DeviceDescription": plugin("Device_GetDescription", device=device).device_description,
        "Memory": plugin("Device_DefaultMemory", device=device).memory,
        "LoadedExecutable": loaded,
        "Executable": plugin("LoadedExecutable_GetExecutable", loaded_executable=loaded).executable,
        "Buffer": uploaded.buffer,
        "Event": uploaded.done_with_host_buffer,
    }


def test_each_function_is_in_its_slot(plugin):
    table = Path(__file__).parents[3] / "src/abi/table.rs"
    rows = re.findall(r"^ +(\d+) (\w+) =>", table.read_text("utf-8"), re.MULTILINE)
    assert len(rows) > 80
    assert [plugin.slots[int(slot)] for slot, _ in rows] == [name for _, name in rows]
    assert plugin.api[0] == 8 * (5 + len(plugin.slots))


def test_every_question_gets_a_whole_answer_or_is_refused(plugin, objects):
    """A question is a function of one object, all of whose other fields are marked as outputs."""
    source, answered = Path(os.environ["PJRT_HEADER"]).read_text("utf-8"), []
    for name in plugin.slots:
        body = re.search(rf"struct PJRT_{name}_Args {{(.*?)\n}}", source, re.DOTALL)[1]
        _, _, (ty, subject), *rest = [*plugin.fields(f"{name}_Args"), ("", "")]
        kind, outputs = ty.removeprefix("const ").strip("*").removeprefix("PJRT_"), [name for _, name in rest[:-1]]
        marked = len(re.findall(r"; +// (out(?!,)|backs)", body))
        if kind not in objects or not outputs or marked < len(outputs):
            continue
        arguments, code = plugin.call(name, POISON, **{subject: objects[kind]})
        assert code in (0, UNIMPLEMENTED), name
        for field in (getattr(type(arguments), output) for output in outputs if code == 0):
            assert set(bytes(arguments)[field.offset :][: field.size]) != {POISON}, f"{name} left {field} unset"
        answered += [name] * (code == 0)
    assert {"Device_MemoryStats", "Executable_GetCompiledMemoryStats", "Executable_Serialize"} < set(answered)
    assert len(answered) > 45


def test_a_program_runs(plugin, objects):
    outputs, event = array(ctypes.c_size_t, 0), array(ctypes.c_size_t, 0)
    inputs = array(ctypes.c_size_t, objects["Buffer"])
    lists = [array(ctypes.c_size_t, ctypes.addressof(each)) for each in (inputs, outputs)]
    plugin(
        "LoadedExecutable_Execute",
        executable=objects["LoadedExecutable"],
        options=plugin.make("ExecuteOptions"),
        argument_lists=lists[0],
        num_devices=1,
        num_args=1,
        output_lists=lists[1],
        device_complete_events=event,
    )
    plugin("Event_Await", event=event[0])
    result = array(ctypes.c_float, 0, 0, 0)
    plugin("Buffer_ToHostBuffer", src=outputs[0], dst=result, dst_size=12)
    assert list(result) == [3, 5, 7]
    stats = plugin("Executable_GetCompiledMemoryStats", executable=objects["Executable"])
    assert (stats.argument_size_in_bytes, stats.output_size_in_bytes, stats.peak_memory_in_bytes) == (24, 12, 36)
