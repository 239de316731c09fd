//! The reference evaluator as a backend, so that every test of the runtime can run on it too.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use xla_eval::{EvalError, Evaluator, Host, HostError};
use xla_hlo::{CustomCall, Literal, Module, Op, Shape};

use crate::{
    Backend, Compilation, CustomCallHandler, Device, DeviceOptions, Error, Executable, Frame,
    HostInterface, Result, Runtime,
};

/// The backend named `interpreter`. Its intermediate values are not counted as device memory.
#[derive(Debug)]
pub struct Interpreter(Vec<Device>);

impl Interpreter {
    /// An interpreter with devices of its own.
    pub fn new(options: &DeviceOptions) -> Self {
        Self(Device::hosts(options))
    }
}

impl Backend for Interpreter {
    fn name(&self) -> &str {
        "interpreter"
    }

    fn device(&self) -> &Device {
        &self.0[0]
    }

    fn devices(&self) -> &[Device] {
        &self.0
    }

    fn compile(
        &self,
        module: Module,
        compilation: &mut Compilation<'_>,
    ) -> Result<Box<dyn Executable>> {
        let interface = HostInterface::of(&module)?;
        let mut custom_calls = HashMap::new();
        for (_, instr) in module.iter().flat_map(|(_, computation)| computation.iter()) {
            if let Op::CustomCall(call) = &instr.op
                && !instr.op.is_fma()
                && instr.op.as_exchange().is_none()
            {
                custom_calls.insert(call.target.clone(), compilation.custom_call(&call.target)?);
            }
        }
        Ok(Box::new(Interpreted { module, interface, custom_calls }))
    }
}

struct Interpreted {
    module: Module,
    interface: HostInterface,
    custom_calls: HashMap<String, CustomCallHandler>,
}

impl Executable for Interpreted {
    fn run(&self, frame: &mut Frame<'_>) -> Result<()> {
        const HOST_MEMORY: &str = "the frame has been checked";
        self.interface.check(frame)?;
        let signature = self.module.signature();
        let mut leaves = (0..frame.argument_count())
            .map(|leaf| frame.argument(leaf).bytes().expect(HOST_MEMORY));
        let mut arguments = Vec::new();
        for parameter in &signature.parameters {
            let pairs = parameter.leaves().into_iter().zip(&mut leaves);
            let arrays = pairs.filter_map(|((_, leaf), bytes)| {
                Some(Literal::from_bytes(leaf.as_array()?.clone(), bytes))
            });
            arguments.push(Literal::from_arrays(parameter, arrays.collect::<Result<_, _>>()?)?);
        }
        let host = RunHost { runtime: frame.runtime(), custom_calls: &self.custom_calls };
        let result = Evaluator::new(&self.module).with_host(&host).run(&arguments)?;
        for (leaf, (index, _)) in signature.result.leaves().iter().enumerate() {
            let value = result.subliteral(index).expect("the result has the signature's shape");
            frame.result_bytes(leaf).expect(HOST_MEMORY).copy_from_slice(value.bytes());
        }
        Ok(())
    }
}

struct RunHost<'a> {
    runtime: &'a Runtime<'a>,
    custom_calls: &'a HashMap<String, CustomCallHandler>,
}

impl Host for RunHost<'_> {
    fn infeed(&self, shape: &Shape) -> Result<Literal, HostError> {
        Ok(self.runtime.infeed(shape)?)
    }

    fn outfeed(&self, value: Literal) -> Result<(), HostError> {
        Ok(self.runtime.outfeed(&value)?)
    }

    fn custom_call(&self, call: &CustomCall, operands: &[Literal]) -> Result<Literal, HostError> {
        Ok(self.custom_calls[&call.target].call_on_literals(
            self.runtime,
            operands,
            &call.shape,
            &call.backend_config,
        )?)
    }

    fn device(&self) -> usize {
        self.runtime.device_number()
    }

    fn swap(
        &self,
        value: &Literal,
        targets: &[usize],
        sources: &[usize],
    ) -> Result<Vec<Literal>, HostError> {
        let mut received =
            sources.iter().map(|_| Literal::zeros(value.shape())).collect::<Result<Vec<_>, _>>()?;
        let places = received.iter_mut().map(Literal::bytes_mut).collect::<Result<Vec<_>, _>>()?;
        self.runtime.place()?.swap(self.runtime, value.bytes(), targets, sources, places)?;
        Ok(received)
    }

    fn is_cancelled(&self) -> bool {
        self.runtime.cancel_flag().load(Ordering::Relaxed)
    }
}

impl From<EvalError> for Error {
    fn from(error: EvalError) -> Self {
        match error {
            EvalError::Cancelled => Self::cancelled(),
            EvalError::Literal(error) => error.into(),
            EvalError::Host(error) => {
                error.downcast().map_or_else(Self::invalid_argument, |ours| *ours)
            }
            _ => Self::invalid_argument(error),
        }
    }
}
