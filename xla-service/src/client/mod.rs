//! The front door: the same calls whether the device is in this process or behind a socket.

mod cache;
mod handles;
mod service;

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;
use xla_hlo::{Literal, Module, Shape};

pub use cache::CacheStats;
use cache::CompilationCache;
pub use handles::{Data, Program};
use service::LocalService;
pub use service::Service;

use crate::{
    Argument, Backend, CancelToken, CompileOptions, DebugOptions, Device, DeviceOptions,
    ExecuteOptions, Interpreter, Result,
};

/// Transfers values, compiles modules and runs them. Clones share the service and the cache.
///
/// Every call blocks until it is done, and any thread may call at any time. A local execution runs
/// on the thread that asks for it.
#[derive(Clone)]
pub struct Client {
    service: Arc<dyn Service>,
    cache: Arc<CompilationCache>,
    debug_options: DebugOptions,
    /// The backend again, if this crate drives it, and which of its devices.
    local: Option<LocalService>,
}

impl Client {
    /// A client of a backend in this process.
    pub fn new(backend: impl Backend + 'static) -> Self {
        let local = LocalService { backend: Arc::new(backend), ordinal: 0 };
        Self { local: Some(local.clone()), ..Self::of_service(local) }
    }

    /// A client of the reference evaluator: slow, and the judge of every other backend.
    pub fn interpreter() -> Self {
        Self::new(Interpreter::new(&DeviceOptions::default()))
    }

    /// A client of any service. Its debug options are those of `XLA_FLAGS`.
    pub fn of_service(service: impl Service + 'static) -> Self {
        let cache = Arc::new(CompilationCache::new(None));
        Self {
            service: Arc::new(service),
            cache,
            debug_options: DebugOptions::from_env(),
            local: None,
        }
    }

    /// The same client, with its values and runs on another of the backend's [devices](Backend::devices).
    pub fn on_device(&self, ordinal: usize) -> Result<Self> {
        let count = self.local.as_ref().map_or(1, |local| local.backend.devices().len());
        match &self.local {
            _ if ordinal >= count => Err(crate::execute::no_such_device(ordinal, count)),
            None => Ok(self.clone()),
            Some(LocalService { backend, .. }) => {
                let local = LocalService { backend: Arc::clone(backend), ordinal };
                Ok(Self { service: Arc::new(local.clone()), local: Some(local), ..self.clone() })
            }
        }
    }

    /// The same client, compiling with other debug options.
    #[must_use]
    pub fn with_debug_options(self, debug_options: DebugOptions) -> Self {
        Self { debug_options, ..self }
    }

    /// The same client, with a new compilation cache of at most `programs` entries. The default is 128.
    #[must_use]
    pub fn with_cache_capacity(self, programs: usize) -> Self {
        Self { cache: Arc::new(CompilationCache::new(Some(programs))), ..self }
    }

    /// The debug options that this client compiles with, unless a call brings its own.
    pub fn debug_options(&self) -> &DebugOptions {
        &self.debug_options
    }

    /// The backend, if it is in this process.
    pub fn backend(&self) -> Option<&dyn Backend> {
        self.service.backend()
    }

    /// The allocator, transfer manager, streams and custom calls, if they are in this process.
    pub fn device(&self) -> Option<&Device> {
        self.backend()?.devices().get(self.local.as_ref().map_or(0, |local| local.ordinal))
    }

    /// Copies a value to the device, in the literal's layouts.
    pub fn transfer_to_server(&self, literal: &Literal) -> Result<Data> {
        self.service.transfer_to_server(literal)
    }

    /// Like [`transfer_to_server`](Self::transfer_to_server), but a device that can read the
    /// literal's own bytes, which may be a mapped file, uses them with no copy.
    pub fn share_with_server(&self, literal: &Literal) -> Result<Data> {
        match self.device().map(|device| device.transfer_manager().share_literal(literal)) {
            Some(Ok(shared)) => Ok(shared.into()),
            _ => self.transfer_to_server(literal),
        }
    }

    /// Copies a value back, in the layouts that it has on the device.
    pub fn transfer_to_client(&self, data: &Data) -> Result<Literal> {
        self.service.transfer_to_client(data)
    }

    /// Handles to a tuple's elements, with no copy. They may outlive the tuple's handle, which must
    /// be dropped before donating one of them can save a copy.
    pub fn deconstruct_tuple(&self, tuple: &Data) -> Result<Vec<Data>> {
        self.service.deconstruct_tuple(tuple)
    }

    /// Verifies, optimises and compiles a module, whether or not it has been compiled before.
    pub fn compile(&self, module: &Module) -> Result<Program> {
        self.compile_with(module, &CompileOptions::default())
    }

    /// [`compile`](Self::compile), with options.
    pub fn compile_with(&self, module: &Module, options: &CompileOptions) -> Result<Program> {
        self.service.compile(module, &self.completed(options))
    }

    /// The program from an earlier call with an equal module and options, or else a new one.
    /// The least recently used programs are forgotten.
    pub fn compile_cached(&self, module: &Module, options: &CompileOptions) -> Result<Program> {
        self.cache.get_or_compile(module, self.completed(options), |options| {
            self.service.compile(module, options)
        })
    }

    /// What [`compile_cached`](Self::compile_cached) would give, if it would not have to compile.
    #[doc(hidden)]
    pub fn cached_program(&self, module: &Module, options: &CompileOptions) -> Option<Program> {
        self.cache.get(&(module.clone(), self.completed(options)))
    }

    /// The counts of [`compile_cached`](Self::compile_cached).
    pub fn cache_stats(&self) -> CacheStats {
        self.cache.stats()
    }

    /// Runs a program. An argument in another layout than its parameter's is rearranged first.
    pub fn execute(&self, program: &Program, arguments: &[&Data]) -> Result<Data> {
        self.execute_with(
            program,
            arguments.iter().map(|&data| Argument::Borrowed(data)),
            &ExecuteOptions::default(),
        )
    }

    /// [`execute`](Self::execute), with donated arguments or options.
    #[inline]
    pub fn execute_with<'a>(
        &self,
        program: &Program,
        arguments: impl IntoIterator<Item = Argument<'a>>,
        options: &ExecuteOptions,
    ) -> Result<Data> {
        let (mut list, arguments) = (SmallVec::<[Argument<'a>; 8]>::new(), arguments.into_iter());
        if arguments.size_hint().0 > list.inline_size() {
            list.reserve_exact(arguments.size_hint().0);
        }
        // `extend` costs several times as much for a few arguments.
        for argument in arguments {
            list.push(argument);
        }
        self.service.execute(program, &mut list, options)
    }

    /// Compiles a module unless the cache has it, runs it, and fetches the result.
    pub fn execute_and_transfer(&self, module: &Module, arguments: &[&Data]) -> Result<Literal> {
        let program = self.compile_cached(module, &CompileOptions::default())?;
        self.transfer_to_client(&self.execute(&program, arguments)?)
    }

    /// [`execute_and_transfer`](Self::execute_and_transfer) on arguments that are still on the host.
    pub fn run(&self, module: &Module, arguments: &[Literal]) -> Result<Literal> {
        let program = self.compile_cached(module, &CompileOptions::default())?;
        let arguments =
            arguments.iter().map(|literal| self.transfer_to_server(literal).map(Argument::Donated));
        let result = self.execute_with(
            &program,
            arguments.collect::<Result<Vec<_>>>()?,
            &ExecuteOptions::default(),
        )?;
        self.transfer_to_client(&result)
    }

    /// Queues a value for an `infeed` instruction. It does not wait for one.
    pub fn transfer_to_infeed(&self, literal: &Literal) -> Result<()> {
        self.service.transfer_to_infeed(literal)
    }

    /// Waits for the oldest value that an `outfeed` instruction has given, which must be of `shape`.
    pub fn transfer_from_outfeed(
        &self,
        shape: &Shape,
        cancel: Option<&CancelToken>,
    ) -> Result<Literal> {
        self.service.transfer_from_outfeed(shape, cancel)
    }

    fn completed(&self, options: &CompileOptions) -> CompileOptions {
        let mut options = options.clone();
        options.debug_options.get_or_insert_with(|| self.debug_options.clone());
        options
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({})", self.backend().map_or("remote", Backend::name))
    }
}
