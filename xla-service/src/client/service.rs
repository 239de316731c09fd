//! The seam below the client, and the service that drives a backend in this process.

use std::sync::Arc;

use xla_float_mode::FloatMode;
use xla_hlo::{Literal, Module, Shape};

use super::handles::foreign_handle;
use crate::execute::HoldsBuffer;
use crate::{
    Argument, Backend, CancelToken, CompileOptions, Data, ExecuteOptions, Program, Result,
    TransferManager,
};

/// What a [`Client`](crate::Client) talks to. It deals in handles, so it may be anywhere.
pub trait Service: Send + Sync {
    /// Copies a value to the device, in the literal's layouts.
    fn transfer_to_server(&self, literal: &Literal) -> Result<Data>;

    /// Copies a value back, in the layouts that it has on the device.
    fn transfer_to_client(&self, data: &Data) -> Result<Literal>;

    /// Handles to a tuple's elements, which may outlive the tuple's.
    fn deconstruct_tuple(&self, tuple: &Data) -> Result<Vec<Data>>;

    /// Verifies, optimises and compiles a module.
    fn compile(&self, module: &Module, options: &CompileOptions) -> Result<Program>;

    /// Runs a program to its end. Afterwards the donated arguments are fit only to be dropped.
    fn execute(
        &self,
        program: &Program,
        arguments: &mut [Argument<'_>],
        options: &ExecuteOptions,
    ) -> Result<Data>;

    /// Queues a value for an `infeed` instruction.
    fn transfer_to_infeed(&self, literal: &Literal) -> Result<()>;

    /// Waits for a value from an `outfeed` instruction.
    fn transfer_from_outfeed(&self, shape: &Shape, cancel: Option<&CancelToken>)
    -> Result<Literal>;

    /// The backend, if it is in this process.
    fn backend(&self) -> Option<&dyn Backend> {
        None
    }
}

#[derive(Clone)]
pub(super) struct LocalService {
    pub backend: Arc<dyn Backend>,
    pub ordinal: usize,
}

impl LocalService {
    fn transfers(&self) -> &TransferManager {
        self.backend.devices()[self.ordinal].transfer_manager()
    }
}

impl Service for LocalService {
    fn transfer_to_server(&self, literal: &Literal) -> Result<Data> {
        self.transfers().upload(literal).map(Data::from)
    }

    fn transfer_to_client(&self, data: &Data) -> Result<Literal> {
        let value = data.buffer()?.view();
        self.transfers().check_device(value)?;
        value.wait_until_ready()?;
        self.transfers().read(value)
    }

    fn deconstruct_tuple(&self, tuple: &Data) -> Result<Vec<Data>> {
        Ok(tuple.buffer()?.view().elements()?.map(|element| element.share().into()).collect())
    }

    fn compile(&self, module: &Module, options: &CompileOptions) -> Result<Program> {
        FloatMode::Ieee
            .run(|| {
                crate::compile::compile(&*self.backend, module, options)?.on_device(self.ordinal)
            })
            .map(Program::from)
    }

    fn execute(
        &self,
        program: &Program,
        arguments: &mut [Argument<'_>],
        options: &ExecuteOptions,
    ) -> Result<Data> {
        let executable = program.as_local().ok_or_else(foreign_handle)?;
        if executable.ordinal() != self.ordinal {
            return executable
                .on_device(self.ordinal)?
                .run_when_ready(arguments, options)
                .map(Data::from);
        }
        executable.run_when_ready(arguments, options).map(Data::from)
    }

    fn transfer_to_infeed(&self, literal: &Literal) -> Result<()> {
        self.transfers().transfer_to_infeed(literal)
    }

    fn transfer_from_outfeed(
        &self,
        shape: &Shape,
        cancel: Option<&CancelToken>,
    ) -> Result<Literal> {
        self.transfers().transfer_from_outfeed(shape, cancel)
    }

    fn backend(&self) -> Option<&dyn Backend> {
        Some(&*self.backend)
    }
}
