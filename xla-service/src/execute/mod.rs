//! Running a compiled module on buffers: checks, donation and results, for every backend.

mod frame;
mod interface;
mod local_executable;
mod member;
mod queued;

use std::any::Any;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

pub use frame::{Frame, Runtime};
pub use interface::HostInterface;
pub use local_executable::LocalExecutable;
pub(crate) use local_executable::{HoldsBuffer, no_such_device};
pub use member::Member;
pub(crate) use member::Place;
pub use queued::ResultMemory;

use crate::{CancelToken, Data};

/// One argument of an execution.
#[derive(Debug)]
pub enum Argument<'a, T = Data> {
    /// Left unchanged.
    Borrowed(&'a T),
    /// Given up. A result that the module aliases to it takes over its memory, or a copy if
    /// anything else still refers to that memory.
    Donated(T),
}

impl<T> Argument<'_, T> {
    /// The value, however it is passed.
    pub fn value(&self) -> &T {
        match self {
            Self::Borrowed(value) => value,
            Self::Donated(value) => value,
        }
    }
}

impl<'a, T> From<&'a T> for Argument<'a, T> {
    fn from(value: &'a T) -> Self {
        Self::Borrowed(value)
    }
}

/// What may differ between runs of one program.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExecuteOptions {
    /// The seed of `rng` instructions. Equal seeds give equal numbers; the default, 0, gives the evaluator's.
    pub seed: u64,
    /// Stops a long loop or a blocked feed.
    pub cancel: Option<CancelToken>,
    context: Option<Context>,
    pub(crate) member: Option<Member>,
}

/// Only custom calls see it, and they run behind a guard against panics.
#[derive(Clone, Debug)]
struct Context(Arc<dyn Any + Send + Sync>);

impl UnwindSafe for Context {}
impl RefUnwindSafe for Context {}

impl ExecuteOptions {
    /// Gives the run's custom calls a value, as [`CustomCallFrame::context`](crate::CustomCallFrame::context).
    /// It does not reach another process.
    #[must_use]
    pub fn with_context(self, context: impl Any + Send + Sync) -> Self {
        Self { context: Some(Context(Arc::new(context))), ..self }
    }

    /// Makes the run one device's part of a program for several. See [`Member`].
    #[must_use]
    pub fn with_member(self, member: Member) -> Self {
        Self { member: Some(member), ..self }
    }

    pub(crate) fn context<T: Any>(&self) -> Option<&T> {
        self.context.as_ref()?.0.downcast_ref()
    }

    /// Sets [`seed`](Self::seed).
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets [`cancel`](Self::cancel).
    #[must_use]
    pub fn with_cancel(self, token: CancelToken) -> Self {
        Self { cancel: Some(token), ..self }
    }
}
