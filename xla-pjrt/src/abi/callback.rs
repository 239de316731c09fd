//! The way back into Python, for `jax.debug.print`, `pure_callback` and the like.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use parking_lot::Mutex;
use xla_hlo::Op;
use xla_service::{CustomCallFrame, Error, ErrorKind, Module, Result};

/// The custom calls that the Python package emits, for whole arrays and for shards. The configuration is `index=` and the callback's place among
/// those that JAX hands each run. JAX does that only for a platform that it knows, so under our own name it is a number
/// that the package gave the callback.
pub(crate) const CALLBACK_TARGETS: [&str; 2] =
    ["xlars_python_callback", "xlars_partitioned_python_callback"];

/// Takes a callback, or else null and its number; the addresses of its operands; all their dimensions; and the addresses
/// of its results. Returns null, or an error message that stays valid until the thread's next call.
type Dispatcher = unsafe extern "C" fn(
    usize,
    u64,
    *const *const u8,
    *const usize,
    *const *mut u8,
) -> *const c_char;

/// Takes a callback's number, and 1 or -1 for a program that has come or gone.
type Counter = unsafe extern "C" fn(u64, i32);

static PYTHON: OnceLock<(Dispatcher, Counter)> = OnceLock::new();

/// The callbacks of programs that have gone since the last compilation. A program may go while an
/// exception is in flight or the interpreter shuts down, when Python cannot be called.
static RELEASED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// Called once by the Python package, with functions that live as long as the process.
#[unsafe(no_mangle)]
unsafe extern "C" fn xlars_set_callback_dispatcher(dispatcher: Dispatcher, counter: Counter) {
    PYTHON.get_or_init(|| (dispatcher, counter));
}

/// Keeps a program's numbered callbacks alive. JAX may keep the program after dropping all that it knows of them.
pub(crate) struct HeldCallbacks(Vec<u64>);

impl HeldCallbacks {
    pub fn of(module: &Module) -> Self {
        let Some((_, counter)) = PYTHON.get() else { return Self(Vec::new()) };
        let instrs = module.iter().flat_map(|(_, computation)| computation.iter());
        let numbers = instrs.filter_map(|(_, instr)| match &instr.op {
            Op::CustomCall(call) if CALLBACK_TARGETS.contains(&&*call.target) => {
                number(&call.backend_config)
            }
            _ => None,
        });
        let (held, released): (Vec<_>, _) =
            (numbers.collect(), std::mem::take(&mut *RELEASED.lock()));
        for (numbers, change) in [(&held, 1), (&released, -1)] {
            // SAFETY: the function takes any numbers.
            numbers.iter().for_each(|&number| unsafe { counter(number, change) });
        }
        Self(held)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Drop for HeldCallbacks {
    fn drop(&mut self) {
        RELEASED.lock().append(&mut self.0);
    }
}

fn number(config: &[u8]) -> Option<u64> {
    str::from_utf8(config).ok()?.parse().ok()
}

/// The address of a Python object.
fn handed_to_run(frame: &CustomCallFrame<'_, '_>, index: u64) -> Option<usize> {
    #[repr(C)]
    struct HostCallbacks {
        objects: *const usize,
        count: u32,
    }
    let [only] = frame.context::<crate::ffi::Run>()?.user_data[..] else { return None };
    // SAFETY: only JAX runs this custom call, and this list is the user data that it gives every run.
    let objects = unsafe {
        let list = &*(only.address as *const HostCallbacks);
        super::elements(list.objects, list.count as usize)
    };
    objects.get(index as usize).copied()
}

pub(crate) fn call_host(frame: &mut CustomCallFrame<'_, '_>) -> Result<()> {
    let (dispatcher, _) = PYTHON.get().ok_or_else(|| {
        Error::new(ErrorKind::FailedPrecondition, "the jax_xlars package is not loaded")
    })?;
    let found = match frame.config().strip_prefix(b"index=") {
        Some(index) => number(index).and_then(|index| Some((handed_to_run(frame, index)?, 0))),
        None => number(frame.config()).map(|number| (0, number)),
    };
    let (object, number) =
        found.ok_or_else(|| Error::invalid_argument("the run has no such callback"))?;
    let operands: Vec<_> = frame.operands().iter().map(|(_, bytes)| bytes.as_ptr()).collect();
    let sizes: Vec<_> =
        frame.operands().iter().flat_map(|(shape, _)| shape.dims()).copied().collect();
    let results: Vec<_> = frame.results().map(|(_, bytes)| bytes.as_mut_ptr()).collect();
    // SAFETY: the package registered this callback with the types and ranks that it gave the custom call.
    let message =
        unsafe { dispatcher(object, number, operands.as_ptr(), sizes.as_ptr(), results.as_ptr()) };
    if message.is_null() {
        return Ok(());
    }
    // SAFETY: the dispatcher returns a C string that outlives this statement.
    Err(Error::internal(unsafe { CStr::from_ptr(message) }.to_string_lossy()))
}
