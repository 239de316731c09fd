//! Whatever safe code hands a backend that runs on the host, it gets an error and not a crash.

use xla_backend_cpu::CpuBackend;
use xla_hlo::{Op, Shape, UnaryOp};
use xla_service::*;

const NEGATE: &str = "x = f32[4] parameter(0)\n ROOT y = negate(x)";
const IN_PLACE: &str = "HloModule m, input_output_alias={ {}: (0, {}) }
    ENTRY main { x = f32[4] parameter(0)\n ROOT y = negate(x) }";
const WITH_TEMPORARIES: &str = "
    less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = compare(a, b), direction=LT }
    ENTRY main { x = f32[4] parameter(0)  ROOT y = sort(x), dimensions={0}, to_apply=less }";

/// A backend that borrows another's compiler, for its own device or its own idea of the module.
struct Wrapper {
    inner: Box<dyn Backend>,
    device: Option<Device>,
    module: Option<Module>,
}

impl Backend for Wrapper {
    fn name(&self) -> &str {
        "wrapper"
    }

    fn device(&self) -> &Device {
        self.device.as_ref().unwrap_or(self.inner.device())
    }

    fn compile(&self, given: Module, state: &mut Compilation<'_>) -> Result<Box<dyn Executable>> {
        self.inner.compile(self.module.clone().unwrap_or(given), state)
    }
}

/// A device whose memory comes from a function, and whose copies do nothing.
#[derive(Clone, Copy)]
struct Odd(fn(usize) -> DeviceMemory);

impl Allocator for Odd {
    fn allocate(&self, size: usize) -> Result<DeviceMemory> {
        Ok(self.0(size))
    }

    fn stats(&self) -> AllocatorStats {
        AllocatorStats::default()
    }
}

impl CopyEngine for Odd {
    fn can_address(&self, _: &DeviceMemory) -> bool {
        true
    }

    fn to_device(&self, _: &[u8], _: &mut DeviceMemory) -> Result<()> {
        Ok(())
    }

    fn to_host(&self, source: &DeviceMemory) -> Result<Bytes> {
        Ok(Bytes::zeroed(source.size())?)
    }
}

fn backends() -> [Box<dyn Backend>; 2] {
    let options = DeviceOptions::default().with_threads(1);
    [Box::new(CpuBackend::new(&options)), Box::new(Interpreter::new(&options))]
}

#[track_caller]
fn expect_refusal(wrapper: Wrapper, text: &str, cause: &str) {
    let outcome = Client::new(wrapper).run(&parse(text).unwrap(), &[Literal::vector(&[1f32; 4])]);
    let error = outcome.unwrap_err();
    assert!(error.kind() != ErrorKind::Internal && error.message().contains(cause), "{error}");
}

fn on_host(size: usize) -> DeviceMemory {
    Device::host(&DeviceOptions::default()).allocator().allocate(size).unwrap()
}

fn read_only(offset: usize, size: usize) -> DeviceMemory {
    DeviceMemory::foreign(
        Bytes::zeroed(offset + size).unwrap().slice(offset..offset + size).unwrap(),
    )
}

#[test]
fn arguments_and_results_must_be_fit_host_memory() {
    let cases = [
        (Odd(|size| DeviceMemory::opaque(64, size, ())), "argument leaf 0 is not in host memory"),
        (Odd(|size| read_only(0, size)), "result leaf 0 is read-only"),
        (Odd(|size| read_only(1, size)), "argument leaf 0 is not aligned to 4 bytes"),
        (Odd(|size| on_host(size - 1)), "a result needs 16 bytes, but its memory has 15"),
    ];
    for (odd, cause) in cases {
        for inner in backends() {
            let device = Some(Device::new(odd, odd));
            expect_refusal(Wrapper { inner, device, module: None }, NEGATE, cause);
        }
    }
}

#[test]
fn so_must_the_temporaries() {
    let cases = [
        Odd(|size| if size > 16 { DeviceMemory::opaque(64, size, ()) } else { on_host(size) }),
        Odd(|size| if size > 16 { read_only(0, size) } else { on_host(size) }),
        Odd(|size| on_host(size.min(16))),
    ];
    for odd in cases {
        let ([inner, _], device) = (backends(), Some(Device::new(odd, odd)));
        let wrapper = Wrapper { inner, device, module: None };
        expect_refusal(wrapper, WITH_TEMPORARIES, "the temporaries need");
    }
}

#[test]
fn the_frame_must_be_for_the_module_that_was_compiled() {
    let cases = [
        (NEGATE, "x = f32[100000000] parameter(0)\n y = negate(x)", "16 bytes, not 400000000"),
        (NEGATE, "x = f32[4] parameter(0)\n y = f64[4] convert(x)", "result leaf 0 has 16 bytes"),
        (NEGATE, "x = f32[4] parameter(0)\n y = f32[4] parameter(1)", "given 1 argument and"),
        (NEGATE, "x = f32[4] parameter(0)\n y = tuple(x, x)", "and 1 result leaves"),
        (NEGATE, IN_PLACE, "is not aliased as its module says"),
        (IN_PLACE, NEGATE, "is not aliased as its module says"),
    ];
    for (given, compiled, cause) in cases {
        for inner in backends() {
            let module = Some(parse(compiled).unwrap());
            expect_refusal(Wrapper { inner, device: None, module }, given, cause);
        }
    }
}

#[test]
fn a_backend_verifies_the_module_that_it_is_handed() {
    let mut module = parse("x = f32[4] parameter(0)").unwrap();
    let mut entry = module.entry().clone();
    let shape = Shape::array(ElementType::F32, &[100_000_000]).unwrap();
    let root = entry.push(xla_hlo::Instr::new(Op::Unary(UnaryOp::Negate), &[entry.root()], shape));
    entry.set_root(root);
    module.push(entry);
    for inner in backends() {
        let wrapper = Wrapper { inner, device: None, module: Some(module.clone()) };
        expect_refusal(wrapper, NEGATE, "f32[100000000]");
    }
}

/// A custom call sees where its buffers lie.
#[cfg(unix)]
#[test]
fn guard_pages_follow_arguments_constants_temporaries_and_results() {
    let module = parse(
        r#"x = f32[3] parameter(0)
        constant = f32[3] constant({1, 2, 4})
        temporary = multiply(x, x)
        ROOT y = f32[3] custom-call(x, constant, temporary), custom_call_target="add""#,
    );
    let mut options = DebugOptions::default();
    options.backend_extra_options.insert("guard_pages".into(), "true".into());
    let by_option = xla_backend_cpu::client().with_debug_options(options);
    let by_device = xla_backend_cpu::client_with(&DeviceOptions::default().with_guard_pages());
    for client in [by_option, by_device] {
        let add = |call: &mut CustomCallFrame<'_, '_>| {
            let terms = [call.operand::<f32>(0)?, call.operand(1)?, call.operand(2)?];
            let sums = call.result::<f32>(0)?;
            (0..3).for_each(|i| sums[i] = terms.iter().map(|term| term[i]).sum());
            let mut ends = terms.into_iter().chain([&*sums]).map(|array| array.as_ptr_range().end);
            assert!(ends.all(|end| end.addr().is_multiple_of(4096)));
            Ok(())
        };
        client.device().unwrap().custom_calls().register("add", add).unwrap();
        let sums = client.run(module.as_ref().unwrap(), &[Literal::vector(&[1f32, 2.0, 3.0])]);
        assert_eq!(sums, Ok(Literal::vector(&[3f32, 8.0, 16.0])));
    }
}
