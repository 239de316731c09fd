//! The few MPI functions that are used, behind a safe interface.
//!
//! Every handle is passed as a word, which serves all three ABIs on 64-bit little-endian CPUs. Calls are made one at a
//! time, and none but those of joining and leaving waits for another rank.

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use parking_lot::Mutex;
use xla_service::{Error, ErrorKind, Result};

type Handle = usize;
/// Larger than any library's `MPI_Status`, which is only ever handed back to it.
type Status = [usize; 8];

macro_rules! functions {
    ($($field:ident = $name:literal ($($argument:ty),*);)*) => {
        struct Functions { $($field: unsafe extern "C" fn($($argument),*) -> c_int,)* }

        impl Functions {
            fn find(library: &libloading::Library) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: these are the signatures that the MPI standard gives, and the library is never unloaded.
                unsafe { Ok(Self { $($field: *library.get($name)?,)* }) }
            }
        }
    };
}

functions! {
    initialized = "MPI_Initialized"(*mut c_int);
    finalized = "MPI_Finalized"(*mut c_int);
    init_thread = "MPI_Init_thread"(*mut c_int, *const c_char, c_int, *mut c_int);
    query_thread = "MPI_Query_thread"(*mut c_int);
    finalize = "MPI_Finalize"();
    comm_dup = "MPI_Comm_dup"(Handle, *mut Handle);
    comm_rank = "MPI_Comm_rank"(Handle, *mut c_int);
    comm_size = "MPI_Comm_size"(Handle, *mut c_int);
    set_errhandler = "MPI_Comm_set_errhandler"(Handle, Handle);
    isend = "MPI_Isend"(*const u8, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    irecv = "MPI_Irecv"(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    test = "MPI_Test"(*mut Handle, *mut c_int, *mut Status);
    cancel = "MPI_Cancel"(*mut Handle);
    improbe = "MPI_Improbe"(c_int, c_int, Handle, *mut c_int, *mut Handle, *mut Status);
    mrecv = "MPI_Mrecv"(*mut u8, c_int, Handle, *mut Handle, *mut Status);
    get_count = "MPI_Get_count"(*const Status, Handle, *mut c_int);
    error_string = "MPI_Error_string"(c_int, *mut c_char, *mut c_int);
}

/// The constants that differ between ABIs.
struct Abi {
    world: Handle,
    byte: Handle,
    errors_return: Handle,
    /// `MPI_THREAD_SERIALIZED` and `MPI_THREAD_MULTIPLE`.
    thread_levels: [c_int; 2],
    any_source: c_int,
    any_tag: c_int,
}

impl Abi {
    fn of(library: &libloading::Library) -> Self {
        let address = |name: &str| {
            // SAFETY: only the symbol's address is used.
            unsafe { library.get::<*const u8>(name) }.ok().map(|symbol| symbol.expose_provenance())
        };
        if let [Some(world), Some(byte), Some(errors_return)] =
            ["ompi_mpi_comm_world", "ompi_mpi_byte", "ompi_mpi_errors_return"].map(address)
        {
            return Self {
                world,
                byte,
                errors_return,
                thread_levels: [2, 3],
                any_source: -1,
                any_tag: -1,
            };
        }
        let (mut major, mut minor) = (-1, -1);
        // SAFETY: this is the standard's signature, and the function may be called at any time.
        unsafe {
            let version = library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>(
                "MPI_Abi_get_version",
            );
            version.map(|version| version(&mut major, &mut minor)).ok();
        }
        match major {
            1.. => Self {
                world: 0x101,
                byte: 0x247,
                errors_return: 0x143,
                thread_levels: [2048, 4096],
                any_source: -1,
                any_tag: -2,
            },
            _ => Self {
                world: 0x4400_0000,
                byte: 0x4c00_010d,
                errors_return: 0x5400_0001,
                thread_levels: [2, 3],
                any_source: -2,
                any_tag: -1,
            },
        }
    }
}

/// A started library, with a communicator of our own over all ranks.
pub(crate) struct Mpi {
    functions: Mutex<Functions>,
    abi: Abi,
    communicator: Handle,
    /// Nobody had started it before us.
    is_ours: bool,
    pub rank: usize,
    pub ranks: usize,
}

/// A message on its way. MPI may use its memory until it is complete, so dropping it waits for that.
pub(crate) struct Request<'a> {
    mpi: &'a Mpi,
    /// `None` once it is complete.
    handle: Option<Handle>,
    /// The size that a receive expects.
    expected: Option<usize>,
    memory: PhantomData<&'a mut [u8]>,
}

fn unavailable(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}

impl Functions {
    fn check(&self, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // Longer than any library's `MPI_MAX_ERROR_STRING`.
        let (mut text, mut length) = ([0u8; 2048], 0);
        // SAFETY: the buffer is large enough.
        unsafe { (self.error_string)(code, text.as_mut_ptr().cast(), &mut length) };
        Err(unavailable(format_args!(
            "MPI failed: {}",
            CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy()
        )))
    }
}

impl Mpi {
    /// Loads the first of `candidates` that exists, and starts it unless the process has. It waits for all ranks.
    pub fn start(candidates: &[PathBuf]) -> Result<Self> {
        // SAFETY: the user has chosen the launcher, and with it this library and its initialisers.
        let library =
            candidates.iter().find_map(|path| unsafe { libloading::Library::new(path) }.ok());
        let library = library.ok_or_else(|| {
            unavailable(format_args!(
                "no MPI library could be loaded, of {candidates:?}; install the one that belongs to the launcher, or name it in XLARS_MPI_LIBRARY"
            ))
        })?;
        let library: &'static _ = Box::leak(Box::new(library));
        let f = Functions::find(library).map_err(|error| {
            unavailable(format_args!("the library is not MPI 3 or later: {error}"))
        })?;
        let abi = Abi::of(library);
        let (mut was_started, mut level, mut communicator, mut rank, mut ranks) = (0, 0, 0, 0, 0);
        // SAFETY: each pointer is to a variable that is at least as large as the standard asks, or is null where it may be.
        unsafe {
            f.check((f.initialized)(&mut was_started))?;
            f.check(match was_started {
                0 => (f.init_thread)(null_mut(), null(), abi.thread_levels[1], &mut level),
                _ => (f.query_thread)(&mut level),
            })?;
            if level < abi.thread_levels[0] {
                return Err(unavailable(
                    "MPI was started for one thread only, and MPI_THREAD_SERIALIZED is needed",
                ));
            }
            f.check((f.comm_dup)(abi.world, &mut communicator))?;
            f.check((f.set_errhandler)(communicator, abi.errors_return))?;
            if was_started == 0 {
                // MPICH reports the errors of `MPI_Test` to the world's handler.
                f.check((f.set_errhandler)(abi.world, abi.errors_return))?;
            }
            f.check((f.comm_rank)(communicator, &mut rank))?;
            f.check((f.comm_size)(communicator, &mut ranks))?;
        }
        Ok(Self {
            functions: Mutex::new(f),
            abi,
            communicator,
            is_ours: was_started == 0,
            rank: rank as usize,
            ranks: ranks as usize,
        })
    }

    /// `bytes` must be under 2 GiB.
    pub fn send<'a>(&'a self, rank: usize, tag: usize, bytes: &'a [u8]) -> Result<Request<'a>> {
        let (f, mut handle, count) =
            (self.functions.lock(), 0, c_int::try_from(bytes.len()).expect("messages are split"));
        // SAFETY: the request keeps the bytes borrowed until it is complete. This crate never leaks one that is not static.
        f.check(unsafe {
            (f.isend)(
                bytes.as_ptr(),
                count,
                self.abi.byte,
                rank as c_int,
                tag as c_int,
                self.communicator,
                &mut handle,
            )
        })?;
        Ok(Request { mpi: self, handle: Some(handle), expected: None, memory: PhantomData })
    }

    pub fn receive<'a>(
        &'a self,
        rank: usize,
        tag: usize,
        bytes: &'a mut [u8],
    ) -> Result<Request<'a>> {
        let (f, mut handle, count) =
            (self.functions.lock(), 0, c_int::try_from(bytes.len()).expect("messages are split"));
        // SAFETY: as for `send`.
        f.check(unsafe {
            (f.irecv)(
                bytes.as_mut_ptr(),
                count,
                self.abi.byte,
                rank as c_int,
                tag as c_int,
                self.communicator,
                &mut handle,
            )
        })?;
        Ok(Request {
            mpi: self,
            handle: Some(handle),
            expected: Some(bytes.len()),
            memory: PhantomData,
        })
    }

    /// A message from any rank that nothing is waiting for, if one has come with this tag, or with any.
    pub fn take_unexpected(&self, tag: Option<usize>) -> Result<Option<Vec<u8>>> {
        let (f, Abi { byte, any_source, any_tag, .. }) = (self.functions.lock(), &self.abi);
        let (mut has_come, mut message, mut status, mut count) = (0, 0, Status::default(), 0);
        // SAFETY: each pointer is to a variable that is large enough, and the buffer has the message's size.
        unsafe {
            let tag = tag.map_or(*any_tag, |tag| tag as c_int);
            f.check((f.improbe)(
                *any_source,
                tag,
                self.communicator,
                &mut has_come,
                &mut message,
                &mut status,
            ))?;
            if has_come == 0 {
                return Ok(None);
            }
            f.check((f.get_count)(&status, *byte, &mut count))?;
            let mut bytes = vec![0; count.max(0) as usize];
            f.check((f.mrecv)(bytes.as_mut_ptr(), count, *byte, &mut message, &mut status))?;
            Ok(Some(bytes))
        }
    }

    /// Whether another part of the process has ended MPI.
    pub fn has_ended(&self) -> bool {
        let (f, mut has_ended) = (self.functions.lock(), 0);
        // SAFETY: it may be called at any time.
        unsafe { (f.finalized)(&mut has_ended) };
        has_ended != 0
    }

    /// For a process that is exiting: every later call blocks. MPI is ended only if `is_orderly`, as that waits for all.
    pub fn stop(&self, is_orderly: bool) {
        let f = parking_lot::MutexGuard::leak(self.functions.lock());
        if self.is_ours && is_orderly {
            // SAFETY: no call follows, as the lock is never released.
            unsafe { (f.finalize)() };
        }
    }
}

impl Request<'_> {
    /// Makes progress, and tells whether the message is complete. After an error it is.
    pub fn poll(&mut self) -> Result<bool> {
        let Some(handle) = &mut self.handle else { return Ok(true) };
        let (f, mut is_complete, mut status, mut count) =
            (self.mpi.functions.lock(), 0, Status::default(), 0);
        // SAFETY: the request is live, and the other pointers are to variables that are large enough.
        let code = unsafe { (f.test)(handle, &mut is_complete, &mut status) };
        if code == 0 && is_complete == 0 {
            return Ok(false);
        }
        self.handle = None;
        let Some(expected) = self.expected else { return f.check(code).map(|()| true) };
        f.check(code).map_err(|error| {
            let cause = error.message();
            unavailable(format_args!(
                "{expected} bytes did not come, as when the ranks are in different collectives: {cause}"
            ))
        })?;
        // SAFETY: the status is that of a complete receive.
        f.check(unsafe { (f.get_count)(&status, self.mpi.abi.byte, &mut count) })?;
        match count as usize == expected {
            true => Ok(true),
            false => Err(unavailable(format_args!(
                "{count} bytes came where {expected} were expected: the ranks are in different collectives"
            ))),
        }
    }

    /// Gives up a receive. It is complete soon, whether or not its message had begun to come.
    pub fn abandon(&mut self) {
        if let (Some(handle), Some(_)) = (&mut self.handle, self.expected.take()) {
            // SAFETY: the request is live.
            unsafe { (self.mpi.functions.lock().cancel)(handle) };
        }
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        self.abandon();
        while self.poll() == Ok(false) {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }
}

pub(crate) fn at_exit(function: extern "C" fn()) {
    // SAFETY: the function takes nothing, and lives as long as the code that registers it.
    unsafe { libc::atexit(function) };
}

/// The machine's cores, whether or not this process may use them.
pub(crate) fn cores_online() -> usize {
    #[cfg(unix)]
    // SAFETY: it only reads a setting.
    return unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize;
    #[cfg(not(unix))]
    std::thread::available_parallelism().map_or(1, usize::from)
}
