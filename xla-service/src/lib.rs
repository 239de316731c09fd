//! The runtime and the shared half of the compiler: a [`Client`] compiles modules and runs them on a [`Backend`].
//!
//! ```
//! use xla_service::{Client, Literal, parse};
//!
//! let module = parse("HloModule square
//!     ENTRY main {
//!       x = f32[3] parameter(0)
//!       ROOT y = f32[3] multiply(x, x)
//!     }")?;
//! let client = Client::interpreter();
//! let program = client.compile(&module)?;
//! let x = client.transfer_to_server(&Literal::vector(&[1.0f32, 2.0, 3.0]))?;
//! let y = client.execute(&program, &[&x])?;
//! assert_eq!(client.transfer_to_client(&y)?.to_vec::<f32>()?, [1.0, 4.0, 9.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! There are two seams. A [`Client`] talks to a [`Service`], which deals in handles and may be in
//! another process. The local service drives a [`Backend`]: a compiler, and a [`Device`] with its
//! [`Allocator`], [`TransferManager`] and [`Stream`]s. Neither assumes that the host can read device memory.
//!
//! Invariants:
//! - Every module is verified before a pass or a backend sees it.
//! - With any set of optimising passes disabled, a program gives the same result.
//! - Layouts end at the edges: an [`Executable`] sees row-major arrays only.
//! - Compiling and running happen in IEEE's floating-point mode, whatever the caller's is.
//! - Safe code cannot free a [`Buffer`] that work is using, nor race on it.
//!
//! A backend may have several devices. With the feature `cluster`, a `Cluster` runs one program on them, and on those of
//! other processes.

mod backend;
mod cancel;
mod client;
#[cfg(feature = "cluster")]
mod cluster;
mod compile;
mod debug_options;
mod device;
mod error;
mod execute;
mod interpreter;
mod memory;
mod passes;
mod stream;

pub use backend::{Backend, Executable, Stage, StepBuffer, StepInfo};
pub use cancel::CancelToken;
pub use client::{CacheStats, Client, Data, Program, Service};
#[cfg(feature = "cluster")]
pub use cluster::{Cluster, Communicator, Messages, ShardedData, ShardedProgram, partition};
pub use compile::{Compilation, CompileOptions, optimize, pass_names, run_passes};
pub use debug_options::DebugOptions;
pub use device::{
    CopyEngine, CustomCallFrame, CustomCallHandler, CustomCalls, Device, DeviceOptions,
    TransferManager,
};
pub use error::{Error, ErrorKind, Result};
pub use execute::{
    Argument, ExecuteOptions, Frame, HostInterface, LocalExecutable, Member, ResultMemory, Runtime,
};
pub use interpreter::Interpreter;
pub use memory::{
    Allocator, AllocatorStats, Buffer, BufferId, DeviceMemory, ExternalView, ScopedShapedBuffer,
    ShapedBuffer,
};
pub use stream::{BorrowedStream, Event, EventTrigger, Pending, Stream, StreamPool};
pub use xla_hlo::{Module, Signature, parse};
pub use xla_literal::{ArrayShape, Bytes, ElementType, Layout, Literal, NativeType, Shape};
