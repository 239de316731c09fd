//! What a method's handler is given.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use xla_service::{CancelToken, Client, Error, Result, Shape};

use super::ServerOptions;
use super::budget::{Budget, Share};
use super::handles::{Handles, Held, Session};
use super::placed::Placed;
use crate::messages::GlobalDataHandle;
use crate::status::exhausted;

/// Below this, copying takes less time than handing the work to another thread.
const SMALL_BYTES: usize = 64 << 10;

pub(super) struct State {
    /// One for each device.
    pub clients: Vec<Client>,
    pub options: ServerOptions,
    pub handles: Handles,
    pub next_channel: AtomicI64,
    pub connections: Arc<Budget>,
    pub bytes_in_transit: Arc<Budget>,
    pub executables: Arc<Budget>,
    pub module_bytes: Arc<Budget>,
    values: Arc<Budget>,
    pub work: Arc<Budget>,
    /// Apart from `work`, so that executions can never crowd out the reader of their outfeed.
    pub outfeed_waits: Arc<Budget>,
}

impl State {
    pub(super) fn new(client: Client, options: ServerOptions) -> Self {
        let two_messages = options.max_message_bytes.saturating_mul(2).max(1 << 20);
        Self {
            clients: (0..).map_while(|device| client.on_device(device).ok()).collect(),
            handles: Handles::new(),
            next_channel: AtomicI64::new(1),
            connections: Budget::new(options.max_connections, "connections"),
            bytes_in_transit: Budget::new(two_messages, "bytes of messages in transit"),
            executables: Budget::new(options.max_executables, "executables"),
            module_bytes: Budget::new(two_messages, "bytes of compiled modules"),
            values: Budget::new(options.max_handles, "handles"),
            work: Budget::new(options.max_concurrent_work, "compilations and executions at once"),
            outfeed_waits: Budget::new(options.max_concurrent_work, "waits for outfeed at once"),
            options,
        }
    }
}

/// Runs work that moves `bytes`, having first passed this thread's other calls on if they are many.
pub(super) fn moving<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes < SMALL_BYTES { work() } else { tokio::task::block_in_place(work) }
}

/// One call in progress.
pub(super) struct Call {
    pub state: Arc<State>,
    pub cancel: CancelToken,
    session: Session,
    in_transit: Arc<Mutex<Share>>,
    /// The part of `in_transit` that is for the response.
    reserved: AtomicUsize,
}

impl Call {
    pub(super) fn new(state: Arc<State>, session: Session, in_transit: Arc<Mutex<Share>>) -> Self {
        Self { state, session, in_transit, cancel: CancelToken::new(), reserved: 0.into() }
    }

    pub(super) fn held(&self, handle: i64) -> Result<Held> {
        self.state.handles.get(handle, &self.session)
    }

    pub(super) fn data(&self, handle: Option<GlobalDataHandle>) -> Result<Placed> {
        let handle = handle.unwrap_or_default().handle;
        match self.held(handle)? {
            Held::Data(data) => Ok(data),
            Held::Program(..) => Err(Error::invalid_argument(format_args!(
                "handle {handle} is an executable, not a value"
            ))),
        }
    }

    pub(super) fn arguments(&self, handles: &[GlobalDataHandle]) -> Result<Vec<Placed>> {
        handles.iter().map(|&handle| self.data(Some(handle))).collect()
    }

    pub(super) fn register(&self, held: Held, shares: Vec<Share>) -> Result<i64> {
        // Nobody would learn the handle, or free it.
        if self.cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        self.state.handles.insert(held, shares, &self.session)
    }

    pub(super) fn register_data(&self, value: Placed) -> Result<GlobalDataHandle> {
        // An empty array takes no device memory, but its buffer is still something to keep.
        let share = self.state.values.take(value.data.shape().subshapes().len())?;
        Ok(GlobalDataHandle { handle: self.register(Held::Data(value), vec![share])? })
    }

    /// Makes room for a response that holds a value of `shape`, before any is fetched. Its true
    /// size is checked once it is encoded, as a negative integer takes ten bytes.
    pub(super) fn reserve_response(&self, shape: &Shape) -> Result<()> {
        self.reserve(shape.byte_size()).map_err(|error| error.context(shape))
    }

    pub(super) fn reserve(&self, bytes: usize) -> Result<()> {
        let limit = self.state.options.max_message_bytes;
        if bytes > limit {
            return Err(exhausted(format_args!(
                "a response of {bytes} bytes is over the server's limit of {limit} bytes for a message"
            )));
        }
        self.in_transit
            .lock()
            .grow(bytes.saturating_sub(self.reserved.swap(bytes, Ordering::Relaxed)))
    }
}
