//! The table of functions that a handler may call.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr;

use parking_lot::Mutex;
use xla_service::{DeviceMemory, Error, ErrorKind, Event, EventTrigger, Result};

use super::{DELETERS, Stage};
use crate::abi::status::{code_of, kind_of};
use crate::abi::{Header, Out};
use crate::device::Device;
use crate::queue;

/// What one call of a handler can reach.
pub(crate) struct Invocation<'a> {
    instantiated: &'a States,
    user_data: &'a [UserData],
    run_id: i64,
    device: &'static Device,
    /// What the later stages have set.
    states: States,
    scratch: Mutex<Vec<DeviceMemory>>,
}

/// An object that the caller of a run leaves for its handlers.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct UserData {
    type_id: i64,
    pub(in crate::abi) address: usize,
}

/// The objects that a handler has made, each with its stage.
#[derive(Default)]
pub(crate) struct States(Mutex<Vec<(i32, UserData)>>);

impl<'a> Invocation<'a> {
    pub fn new(
        instantiated: &'a States,
        user_data: &'a [UserData],
        run_id: i64,
        device: &'static Device,
    ) -> Self {
        Self {
            device,
            instantiated,
            user_data,
            run_id,
            states: States::default(),
            scratch: Mutex::default(),
        }
    }

    fn states(&self, stage: i32) -> &States {
        if stage == Stage::Instantiate as i32 { self.instantiated } else { &self.states }
    }
}

impl Drop for States {
    fn drop(&mut self) {
        for (_, UserData { type_id, address }) in self.0.get_mut().drain(..) {
            let deleter = DELETERS.lock().get(&type_id).copied();
            // SAFETY: the handler gave the object up, as one of the type that this function was registered for.
            deleter.into_iter().for_each(|delete| unsafe { delete(address as *mut c_void) });
        }
    }
}

pub(super) struct Failure {
    message: CString,
    code: i32,
}

type Outcome = Option<Box<Failure>>;

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(kind_of(failure.code), failure.message.to_string_lossy())
    }
}

fn fail(kind: ErrorKind, message: impl Into<String>) -> Outcome {
    let message = CString::new(message.into()).unwrap_or_default();
    Some(Box::new(Failure { message, code: code_of(kind) }))
}

/// Work that goes on after its handler has returned.
pub(super) struct Future(Event, Mutex<Option<EventTrigger>>);

impl Future {
    pub fn wait(&self) -> Result<()> {
        self.0.wait()
    }
}

#[repr(C)]
pub(super) struct Api {
    header: Header,
    version_header: Header,
    version: [i32; 2],
    internal: usize,
    create_error: Function<CreateError>,
    describe_error: extern "C" fn(&mut Arguments<DescribeError<'_>>),
    destroy_error: extern "C" fn(&mut Arguments<Outcome>),
    register_handler: Function<()>,
    stream: extern "C" fn(&mut Arguments<Ask<'_, Out<usize>>>) -> Outcome,
    register_type: Function<()>,
    user_data: extern "C" fn(&mut Arguments<GetUserData<'_>>) -> Outcome,
    set_state: extern "C" fn(&mut Arguments<State<'_, usize>>) -> Outcome,
    state: extern "C" fn(&mut Arguments<State<'_, Out<usize>>>) -> Outcome,
    allocate: extern "C" fn(&mut Arguments<Allocate<'_>>) -> Outcome,
    free: extern "C" fn(&mut Arguments<Free<'_>>) -> Outcome,
    schedule: Function<Schedule>,
    thread_count: extern "C" fn(&mut Arguments<Ask<'_, &mut Out<i64>>>) -> Outcome,
    create_future: Function<Out<Box<Future>>>,
    complete_future: Function<*const Future>,
    fail_future: Function<FailFuture>,
    run_id: extern "C" fn(&mut Arguments<Ask<'_, Out<i64>>>) -> Outcome,
    device_ordinal: extern "C" fn(&mut Arguments<Ask<'_, Out<i32>>>) -> Outcome,
    extension: Function<()>,
    custom_options: Function<()>,
    logical_device: extern "C" fn(&mut Arguments<Ask<'_, Out<[i32; 4]>>>) -> Outcome,
}

type Function<Fields> = extern "C" fn(&mut Arguments<Fields>) -> Outcome;

#[repr(C)]
struct Arguments<Fields>(Header, Fields);

#[repr(C)]
struct Ask<'a, Answer>(&'a Invocation<'a>, Answer);

pub(super) static API: Api = Api {
    header: Header::of::<Api>(),
    version_header: Header::of::<(Header, [i32; 2])>(),
    version: [0, 6],
    internal: 0,
    create_error,
    describe_error,
    destroy_error,
    register_handler: refuse,
    stream,
    register_type: refuse,
    user_data,
    set_state,
    state,
    allocate,
    free,
    schedule,
    thread_count,
    create_future,
    complete_future,
    fail_future,
    run_id,
    device_ordinal,
    extension: refuse,
    custom_options: refuse,
    logical_device,
};

extern "C" fn refuse(_: &mut Arguments<()>) -> Outcome {
    fail(ErrorKind::Unimplemented, "this FFI function is not implemented by xlars")
}

/// There is none. An error would say so better, but jaxlib takes the one from this function for an object of XLA's.
extern "C" fn stream(Arguments(_, Ask(_, stream)): &mut Arguments<Ask<'_, Out<usize>>>) -> Outcome {
    stream.set(0);
    None
}

#[repr(C)]
struct CreateError(*const c_char, i32);

extern "C" fn create_error(
    Arguments(_, CreateError(message, code)): &mut Arguments<CreateError>,
) -> Outcome {
    // SAFETY: the API requires a C string.
    Some(Box::new(Failure { message: unsafe { CStr::from_ptr(*message) }.into(), code: *code }))
}

#[repr(C)]
struct DescribeError<'a> {
    error: &'a Failure,
    message: Out<*const c_char>,
}

extern "C" fn describe_error(arguments: &mut Arguments<DescribeError<'_>>) {
    let (size, error) = (arguments.0.struct_size, arguments.1.error);
    arguments.1.message.set(error.message.as_ptr());
    if size > size_of_val(arguments) {
        // SAFETY: a struct of this size is of a later version, which has the code next.
        unsafe { ptr::from_mut(arguments).add(1).cast::<i32>().write(error.code) };
    }
}

extern "C" fn destroy_error(arguments: &mut Arguments<Outcome>) {
    arguments.1 = None;
}

#[repr(C)]
struct GetUserData<'a> {
    context: &'a Invocation<'a>,
    type_id: &'a i64,
    address: Out<usize>,
}

extern "C" fn user_data(Arguments(_, query): &mut Arguments<GetUserData<'_>>) -> Outcome {
    let id = *query.type_id;
    let Some(found) = query.context.user_data.iter().find(|data| data.type_id == id) else {
        return fail(ErrorKind::NotFound, format!("the run has no user data of type {id}"));
    };
    query.address.set(found.address);
    None
}

#[repr(C)]
struct State<'a, Address> {
    context: &'a Invocation<'a>,
    stage: i32,
    type_id: &'a i64,
    address: Address,
}

extern "C" fn set_state(Arguments(_, state): &mut Arguments<State<'_, usize>>) -> Outcome {
    let object = UserData { type_id: *state.type_id, address: state.address };
    state.context.states(state.stage).0.lock().push((state.stage, object));
    None
}

extern "C" fn state(Arguments(_, query): &mut Arguments<State<'_, Out<usize>>>) -> Outcome {
    let (id, states) = (*query.type_id, query.context.states(query.stage).0.lock());
    let Some((_, found)) =
        states.iter().find(|(stage, object)| (*stage, object.type_id) == (query.stage, id))
    else {
        return fail(ErrorKind::NotFound, format!("the handler has set no state of type {id}"));
    };
    query.address.set(found.address);
    None
}

#[repr(C)]
struct Allocate<'a> {
    context: &'a Invocation<'a>,
    size: usize,
    alignment: usize,
    address: Out<*mut u8>,
}

extern "C" fn allocate(Arguments(_, request): &mut Arguments<Allocate<'_>>) -> Outcome {
    let alignment = request.alignment.max(1);
    match request
        .context
        .device
        .local()
        .allocator()
        .allocate(request.size.saturating_add(alignment))
    {
        Ok(memory) => {
            request
                .address
                .set(memory.address().map_addr(|start| start.next_multiple_of(alignment)));
            request.context.scratch.lock().push(memory);
            None
        }
        Err(error) => fail(error.kind(), error.message()),
    }
}

#[repr(C)]
struct Free<'a> {
    context: &'a Invocation<'a>,
    size: usize,
    address: usize,
}

extern "C" fn free(Arguments(_, request): &mut Arguments<Free<'_>>) -> Outcome {
    let is_other = |memory: &DeviceMemory| {
        request.address.wrapping_sub(memory.address().addr()) >= memory.size()
    };
    request.context.scratch.lock().retain(is_other);
    None
}

#[repr(C)]
struct Schedule {
    context: usize,
    task: unsafe extern "C" fn(usize),
    argument: usize,
}

extern "C" fn schedule(
    &mut Arguments(_, Schedule { task, argument, .. }): &mut Arguments<Schedule>,
) -> Outcome {
    // SAFETY: the API requires that the task take its argument, on any thread.
    let run = move || unsafe { task(argument) };
    // A handler's tasks may block, so they stay off the threads of our own kernels.
    if queue::is_in_forked_child() {
        run()
    } else {
        rayon_core::spawn(run)
    }
    None
}

extern "C" fn thread_count(
    Arguments(_, Ask(_, count)): &mut Arguments<Ask<'_, &mut Out<i64>>>,
) -> Outcome {
    count.set(if queue::is_in_forked_child() {
        1
    } else {
        rayon_core::current_num_threads() as i64
    });
    None
}

extern "C" fn create_future(Arguments(_, future): &mut Arguments<Out<Box<Future>>>) -> Outcome {
    let (event, trigger) = Event::pending();
    future.set(Box::new(Future(event, Mutex::new(Some(trigger)))));
    None
}

extern "C" fn complete_future(Arguments(_, future): &mut Arguments<*const Future>) -> Outcome {
    settle(*future, Ok(()))
}

#[repr(C)]
struct FailFuture(*const Future, Outcome);

extern "C" fn fail_future(
    Arguments(_, FailFuture(future, failure)): &mut Arguments<FailFuture>,
) -> Outcome {
    let unnamed = || Error::internal("the handler's future failed");
    settle(*future, Err(failure.take().map_or_else(unnamed, |failure| (*failure).into())))
}

/// It takes a pointer, as the waiter frees the future as soon as it has its outcome.
fn settle(future: *const Future, outcome: Result<()>) -> Outcome {
    // SAFETY: the API requires a future that has no outcome yet.
    let trigger = unsafe { &*future }.1.lock().take();
    trigger.into_iter().zip([outcome]).for_each(|(trigger, outcome)| trigger.complete(outcome));
    None
}

extern "C" fn run_id(Arguments(_, Ask(context, id)): &mut Arguments<Ask<'_, Out<i64>>>) -> Outcome {
    id.set(context.run_id);
    None
}

extern "C" fn device_ordinal(
    Arguments(_, Ask(context, ordinal)): &mut Arguments<Ask<'_, Out<i32>>>,
) -> Outcome {
    ordinal.set(context.device.ordinal as i32);
    None
}

/// Replica 0 and partition 0, of one each.
extern "C" fn logical_device(
    Arguments(_, Ask(_, place)): &mut Arguments<Ask<'_, Out<[i32; 4]>>>,
) -> Outcome {
    place.set([0, 0, 1, 1]);
    None
}
