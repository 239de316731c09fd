//! A compiled module in this process.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;
use xla_float_mode::FloatMode;
use xla_hlo::{Literal, Module, Shape, Signature};

use super::frame::{Frame, Input, Runtime};
use super::interface::{self, ArgumentLeaf, ResultLeaf};
use crate::error::catch_panic;
use crate::memory::Leaves;
use crate::{
    Argument, Buffer, DeviceMemory, Error, ErrorKind, Executable, ExecuteOptions, Result,
    ScopedShapedBuffer, Stage, StepInfo, TransferManager,
};

/// A compiled module that takes and returns device buffers. Clones share the code.
#[derive(Clone)]
pub struct LocalExecutable(pub(super) Arc<Inner>, Ordinal);

/// Which of the backend's devices.
type Ordinal = usize;

pub(super) struct Inner {
    executable: Box<dyn Executable>,
    /// One for each device of the backend.
    transfers: Vec<TransferManager>,
    pub signature: Signature,
    optimized: Module,
    passes: Vec<&'static str>,
    arguments: Vec<ArgumentLeaf>,
    pub results: Vec<ResultLeaf>,
    /// The module draws random numbers, so expansion gave it a last parameter for the seed.
    takes_seed: bool,
    device_count: usize,
    communicates: bool,
}

/// Lets handles and bare buffers take the same path, with no list of one made from a list of the other.
pub(crate) trait HoldsBuffer: From<ScopedShapedBuffer> {
    fn buffer(&self) -> Result<&ScopedShapedBuffer>;
    fn buffer_mut(&mut self) -> Result<&mut ScopedShapedBuffer>;
}

impl HoldsBuffer for ScopedShapedBuffer {
    fn buffer(&self) -> Result<&ScopedShapedBuffer> {
        Ok(self)
    }

    fn buffer_mut(&mut self) -> Result<&mut ScopedShapedBuffer> {
        Ok(self)
    }
}

impl LocalExecutable {
    pub(crate) fn new(
        executable: Box<dyn Executable>,
        transfers: Vec<TransferManager>,
        signature: Signature,
        optimized: Module,
        passes: Vec<&'static str>,
    ) -> Self {
        let interface::Leaves { arguments, results } =
            interface::Leaves::of(&signature, &optimized.input_output_alias);
        let takes_seed = optimized.entry().parameters().len() > signature.parameters.len();
        let device_count = optimized.devices().count();
        let mut instrs = optimized.iter().flat_map(|(_, computation)| computation.iter());
        let communicates =
            device_count > 1 && instrs.any(|(_, instr)| instr.op.as_exchange().is_some());
        drop(instrs);
        Self(
            Arc::new(Inner {
                device_count,
                communicates,
                executable,
                transfers,
                signature,
                optimized,
                passes,
                arguments,
                results,
                takes_seed,
            }),
            0,
        )
    }

    /// The same code, for the buffers of another of the backend's [devices](crate::Backend::devices).
    pub fn on_device(&self, ordinal: usize) -> Result<Self> {
        match self.0.transfers.len() {
            count if ordinal < count => Ok(Self(Arc::clone(&self.0), ordinal)),
            count => Err(no_such_device(ordinal, count)),
        }
    }

    pub(crate) fn ordinal(&self) -> usize {
        self.1
    }

    #[inline]
    pub(super) fn transfers(&self) -> &TransferManager {
        &self.0.transfers[self.1]
    }

    /// Whether it has collectives. If not, its devices need not run at the same time.
    pub fn communicates(&self) -> bool {
        self.0.communicates
    }

    /// The shapes and layouts of the parameters and the result.
    pub fn signature(&self) -> &Signature {
        &self.0.signature
    }

    /// The module as the backend got it: row-major, and with a last parameter for the seed if it draws random numbers.
    pub fn optimized_module(&self) -> &Module {
        &self.0.optimized
    }

    /// The passes that ran, in order, whether or not they changed anything.
    pub fn passes(&self) -> &[&'static str] {
        &self.0.passes
    }

    /// The scratch memory that one run takes.
    pub fn temp_bytes(&self) -> usize {
        self.0.executable.temp_bytes()
    }

    /// The memory held between runs for packed copies of constants and arguments.
    pub fn cached_bytes(&self) -> usize {
        self.0.executable.cached_bytes()
    }

    /// The steps that a run is made of, if the backend shows them.
    pub fn steps(&self) -> Option<Vec<StepInfo>> {
        self.0.executable.steps()
    }

    /// The program at `stage`, if the backend has such a stage and the compile options asked for it.
    pub fn stage_text(&self, stage: Stage) -> Option<String> {
        match stage {
            Stage::Hlo => Some(self.0.optimized.to_string()),
            _ => self.0.executable.stage_text(stage),
        }
    }

    /// Runs on the calling thread, once the arguments are ready.
    pub fn run(&self, arguments: &[&ScopedShapedBuffer]) -> Result<ScopedShapedBuffer> {
        self.run_with(arguments.iter().map(|&buffer| buffer.into()), &ExecuteOptions::default())
    }

    /// [`run`](Self::run), with donated arguments or options.
    pub fn run_with<'a>(
        &self,
        arguments: impl IntoIterator<Item = Argument<'a, ScopedShapedBuffer>>,
        options: &ExecuteOptions,
    ) -> Result<ScopedShapedBuffer> {
        self.run_when_ready(&mut arguments.into_iter().collect::<SmallVec<[_; 8]>>(), options)
    }

    /// Donated arguments are left without the memory that results have taken.
    #[inline]
    pub(crate) fn run_when_ready<T: HoldsBuffer>(
        &self,
        arguments: &mut [Argument<'_, T>],
        options: &ExecuteOptions,
    ) -> Result<ScopedShapedBuffer> {
        let outcome = self.admit(arguments).and_then(|()| self.run_admitted(arguments, options));
        if let Some(member) = &options.member {
            member.leave(outcome.as_ref().err());
        }
        outcome
    }

    #[inline]
    fn admit<T: HoldsBuffer>(&self, arguments: &mut [Argument<'_, T>]) -> Result<()> {
        if self.are_plain(arguments) {
            return Ok(());
        }
        self.check(arguments)?;
        for argument in &*arguments {
            argument.value().buffer()?.view().wait_until_ready()?;
        }
        self.rearrange(arguments)
    }

    /// The usual case, in a few instructions an argument: the right row-major arrays, which no queued work has written.
    #[inline]
    fn are_plain<T: HoldsBuffer>(&self, arguments: &[Argument<'_, T>]) -> bool {
        let (parameters, device) = (&self.0.signature.parameters, self.transfers().device());
        arguments.len() == parameters.len()
            && arguments.iter().zip(parameters).all(|(argument, parameter)| {
                let Ok(value) = argument.value().buffer() else { return false };
                let (Shape::Array(given), Shape::Array(wanted)) = (&value.shape, parameter) else {
                    return false;
                };
                value.device == device
                    && given.is_row_major()
                    && wanted.is_row_major()
                    && given.element_type() == wanted.element_type()
                    && given.dims().iter().eq(wanted.dims())
                    && value.leaves[0].last_write().is_none()
            })
    }

    pub(super) fn check<T: HoldsBuffer>(&self, arguments: &[Argument<'_, T>]) -> Result<()> {
        let parameters = &self.0.signature.parameters;
        if arguments.len() != parameters.len() {
            let (name, wanted, given) = (&self.0.optimized.name, parameters.len(), arguments.len());
            return Err(Error::invalid_argument(format_args!(
                "`{name}` takes {wanted} arguments, but was given {given}"
            )));
        }
        for (index, (argument, parameter)) in arguments.iter().zip(parameters).enumerate() {
            let value = argument.value().buffer()?;
            self.transfers()
                .check_device(value.view())
                .map_err(|error| error.context(format_args!("argument {index}")))?;
            if !value.shape.is_compatible(parameter) {
                let message = format!(
                    "parameter {index} is {parameter}, but its argument is {}",
                    value.shape
                );
                return Err(Error::invalid_argument(message));
            }
        }
        Ok(())
    }

    /// Replaces each argument that is in another layout than its parameter's.
    pub(super) fn rearrange<T: HoldsBuffer>(
        &self,
        arguments: &mut [Argument<'_, T>],
    ) -> Result<()> {
        let (transfers, signature) = (self.transfers(), &self.0.signature);
        for (argument, parameter) in arguments.iter_mut().zip(&signature.parameters) {
            let value = argument.value().buffer()?;
            if value.shape != *parameter {
                let rearranged = transfers.read(value.view())?.relayout(parameter)?;
                *argument = Argument::Donated(transfers.upload(&rearranged)?.into());
            }
        }
        Ok(())
    }

    #[inline]
    fn run_admitted<T: HoldsBuffer>(
        &self,
        arguments: &mut [Argument<'_, T>],
        options: &ExecuteOptions,
    ) -> Result<ScopedShapedBuffer> {
        let leaves = if let [only] = &self.0.results[..] {
            let mut memory = self.memory_for(only, arguments)?;
            self.call(arguments, std::slice::from_mut(&mut memory), options)?;
            Leaves::from_buf([Buffer::new(memory)])
        } else {
            let mut results = Vec::with_capacity(self.0.results.len());
            for result in &self.0.results {
                results.push(self.memory_for(result, arguments)?);
            }
            self.call(arguments, &mut results, options)?;
            results.into_iter().map(Buffer::new).collect()
        };
        self.transfers().with_tables(self.0.signature.result.clone(), leaves)
    }

    #[inline(always)]
    pub(super) fn memory_for<T: HoldsBuffer>(
        &self,
        result: &ResultLeaf,
        arguments: &mut [Argument<'_, T>],
    ) -> Result<DeviceMemory> {
        let memory = match result.aliases {
            None => self.transfers().allocator().allocate(result.extent.size)?,
            Some((parameter, leaf)) => self.take_over(&mut arguments[parameter], leaf)?,
        };
        if memory.size() != result.extent.size {
            let (given, wanted) = (memory.size(), result.extent.size);
            let message = format!("a result needs {wanted} bytes, but its memory has {given}");
            return Err(Error::new(ErrorKind::FailedPrecondition, message));
        }
        Ok(memory)
    }

    /// The memory of an aliased argument if it is ours alone, and otherwise a copy.
    fn take_over<T: HoldsBuffer>(
        &self,
        argument: &mut Argument<'_, T>,
        leaf: usize,
    ) -> Result<DeviceMemory> {
        if let Argument::Donated(value) = argument
            && let Some(memory) = value.buffer_mut()?.leaves[leaf].take_if_unique()
        {
            return Ok(memory);
        }
        self.transfers().duplicate(&argument.value().buffer()?.leaves[leaf])
    }

    #[inline]
    pub(super) fn call<T: HoldsBuffer>(
        &self,
        arguments: &[Argument<'_, T>],
        results: &mut [DeviceMemory],
        options: &ExecuteOptions,
    ) -> Result<()> {
        if options.member.as_ref().map_or(1, |member| member.0.device_count())
            != self.0.device_count
        {
            return Err(self.needs_its_devices());
        }
        let runtime = Runtime::new(self.transfers(), self.1, options);
        let seed = match self.0.takes_seed {
            true => Some(
                self.transfers().upload(&Literal::vector(&[options.seed, 0]))?.leaves[0].clone(),
            ),
            false => None,
        };
        let mut plan = self.0.arguments.iter();
        let mut frame = Frame {
            addresses: SmallVec::new(),
            arguments: SmallVec::new(),
            results,
            runtime: &runtime,
        };
        if plan.len() > frame.arguments.inline_size() {
            frame.arguments.reserve_exact(plan.len() + 1);
            frame.addresses.reserve_exact(plan.len() + 1 + frame.results.len());
        }
        for argument in arguments {
            let borrowed = matches!(argument, Argument::Borrowed(_));
            for (buffer, leaf) in argument.value().buffer()?.leaves.iter().zip(&mut plan) {
                if let Some(result) = leaf.aliased_to {
                    frame.addresses.push(frame.results[result].address());
                    frame.arguments.push(Input::Aliased(result));
                } else {
                    let memory = buffer.read();
                    check_size(&memory, leaf.extent.size)?;
                    frame.addresses.push(memory.address());
                    frame.arguments.push(Input::Held(memory, borrowed.then_some(buffer)));
                }
            }
        }
        if let Some(seed) = &seed {
            frame.addresses.push(seed.address().cast_mut());
            frame.arguments.push(Input::Held(seed.read(), None));
        }
        frame.results.iter().for_each(|memory| frame.addresses.push(memory.address()));
        catch_panic("the executable", || FloatMode::Ieee.run(|| self.0.executable.run(&mut frame)))
    }
}

impl LocalExecutable {
    #[cold]
    fn needs_its_devices(&self) -> Error {
        let (name, count) = (&self.0.optimized.name, self.0.device_count);
        Error::new(
            ErrorKind::FailedPrecondition,
            format_args!(
                "`{name}` is written for {count} devices, so a cluster must run it on that many"
            ),
        )
    }
}

pub(crate) fn no_such_device(ordinal: usize, count: usize) -> Error {
    Error::invalid_argument(format_args!(
        "there is no device {ordinal}: the number of devices is {count}"
    ))
}

impl fmt::Debug for LocalExecutable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LocalExecutable({}: {})", self.0.optimized.name, self.0.signature)
    }
}

/// A frame promises these sizes, so they are checked on the very memory that it gets.
#[inline]
fn check_size(memory: &DeviceMemory, size: usize) -> Result<()> {
    match memory.size() == size {
        true => Ok(()),
        false => Err(Error::new(
            ErrorKind::FailedPrecondition,
            "an argument was donated, or never computed",
        )),
    }
}
