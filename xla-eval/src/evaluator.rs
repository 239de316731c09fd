//! Runs computations, and sends each op to the code that defines it.

use xla_float_mode::FloatMode;
use xla_hlo::{Computation, CustomCall, Emitter, InferError, Literal, Module, Op, Scalar, Shape};

use crate::array::{Array, build};
use crate::element_function::{ElementFunction, Elements};
use crate::{
    EvalError, Result, contraction, elementwise, exchange, fft, indexing, linear_algebra, movement,
    reduction, sort,
};

/// Runs a module that needs nothing from a [`Host`].
pub fn evaluate(module: &Module, arguments: &[Literal]) -> Result {
    Evaluator::new(module).run(arguments)
}

/// The failure of a [`Host`].
pub type HostError = Box<dyn std::error::Error + Send + Sync>;

/// The world outside a program. By default it has no feeds, custom calls or other devices, and never cancels.
pub trait Host {
    /// The next value for the program, which must be compatible with `shape`.
    fn infeed(&self, shape: &Shape) -> std::result::Result<Literal, HostError> {
        Err(format!("there is no infeed to read {shape} from").into())
    }

    /// Takes a value from the program.
    fn outfeed(&self, value: Literal) -> std::result::Result<(), HostError> {
        Err(format!("there is no outfeed to write {} to", value.shape()).into())
    }

    /// The result of a custom call on row-major operands, which must be compatible with `call.shape`.
    fn custom_call(
        &self,
        call: &CustomCall,
        _operands: &[Literal],
    ) -> std::result::Result<Literal, HostError> {
        Err(format!("custom call `{}` is not registered", call.target).into())
    }

    /// Which of the module's [devices](Module::devices) this is.
    fn device(&self) -> usize {
        0
    }

    /// Sends an array to each of the devices `targets`, and gives the one of its shape that each of `sources` sends here.
    /// This device may be in both lists.
    fn swap(
        &self,
        _value: &Literal,
        _targets: &[usize],
        _sources: &[usize],
    ) -> std::result::Result<Vec<Literal>, HostError> {
        Err("the program has collectives, but there are no other devices".into())
    }

    /// Whether to stop. It is asked very often, so it should be cheap.
    fn is_cancelled(&self) -> bool {
        false
    }
}

struct NoHost;

impl Host for NoHost {}

/// Evaluates a module, or single ops that call its computations.
#[derive(Clone, Copy)]
pub struct Evaluator<'a> {
    pub(crate) module: &'a Module,
    pub(crate) host: &'a dyn Host,
}

impl<'a> Evaluator<'a> {
    /// An evaluator with the default [`Host`].
    pub fn new(module: &'a Module) -> Self {
        Self { module, host: &NoHost }
    }

    /// The same evaluator with another host.
    pub fn with_host(self, host: &'a dyn Host) -> Self {
        Self { host, ..self }
    }

    /// Verifies the module and runs its entry. Arguments may have any layout; the result has the signature's.
    pub fn run(self, arguments: &[Literal]) -> Result {
        xla_hlo::verify(self.module)?;
        let signature = self.module.signature();
        if arguments.len() != signature.parameters.len() {
            return Err(EvalError::ArgumentCount {
                expected: signature.parameters.len(),
                found: arguments.len(),
            });
        }
        let arguments = arguments.iter().zip(&signature.parameters).enumerate();
        let arguments = arguments.map(|(index, (argument, shape))| {
            admit(argument, shape, || format!("argument {index}"))
        });
        let result = FloatMode::Ieee.run(|| {
            let module = &xla_hlo::expand_composites(self.module)?;
            Evaluator { module, host: self.host }
                .call(module.entry(), &arguments.collect::<Result<Vec<_>>>()?)
        })?;
        Ok(result.relayout(&signature.result)?)
    }

    /// The row-major result of one op. The computations that it calls must be valid; `parameter` and `rng`, which have no
    /// value of their own, are errors.
    pub fn apply(self, op: &Op, operands: &[Literal]) -> Result {
        let operands = operands
            .iter()
            .map(|operand| Ok(operand.to_row_major()?))
            .collect::<Result<Vec<_>>>()?;
        let shape = xla_hlo::infer(
            self.module,
            op,
            &operands.iter().map(Literal::shape).collect::<Vec<_>>(),
        )?;
        FloatMode::Ieee.run(|| self.op(op, &operands, &shape))
    }

    pub(crate) fn check_cancelled(self) -> Result<()> {
        if self.host.is_cancelled() { Err(EvalError::Cancelled) } else { Ok(()) }
    }

    pub(crate) fn call(self, computation: &Computation, arguments: &[Literal]) -> Result {
        let mut last_user: Vec<_> = computation.iter().map(|(id, _)| id).collect();
        computation.iter().for_each(|(id, instr)| {
            instr.operands.iter().for_each(|operand| last_user[operand.index()] = id)
        });
        let mut values = Vec::<Option<Literal>>::with_capacity(computation.len());
        for (id, instr) in computation.iter() {
            self.check_cancelled()?;
            let operands: Vec<_> = instr
                .operands
                .iter()
                .filter_map(|operand| values[operand.index()].clone())
                .collect();
            values.push(Some(match &instr.op {
                Op::Parameter { index, .. } => arguments[*index].clone(),
                op => self.op(op, &operands, &instr.shape)?,
            }));
            for &value in instr.operands.iter().chain([&id]) {
                if last_user[value.index()] == id && value != computation.root() {
                    values[value.index()] = None;
                }
            }
        }
        Ok(values.swap_remove(computation.root().index()).expect("the root's value is kept"))
    }

    /// The ops that are not functions of arrays. They are kept apart so that deep calls use little stack.
    fn op(self, op: &Op, operands: &[Literal], shape: &Shape) -> Result {
        let integer = |literal: &Literal| Array::new(literal).integer(0);
        match op {
            Op::Constant(literal) => Ok(Literal::clone(literal)),
            Op::Copy | Op::OptimizationBarrier | Op::AddDependency => Ok(operands[0].clone()),
            Op::Tuple => Ok(Literal::tuple(operands.iter().cloned())?),
            Op::GetTupleElement(index) => {
                Ok(operands[0].subliteral(&[*index]).expect("the index was verified").clone())
            }
            Op::Call(callee) | Op::Fusion { callee, .. } => {
                self.call(&self.module[*callee], operands)
            }
            Op::While { condition, body } => {
                let mut state = [operands[0].clone()];
                while integer(&self.call(&self.module[*condition], &state)?) != 0 {
                    state = [self.call(&self.module[*body], &state)?];
                }
                Ok(state[0].clone())
            }
            Op::Conditional(branches) => {
                let branch = match Array::new(&operands[0]).scalar(0) {
                    Scalar::Pred(holds) => usize::from(!holds),
                    _ => usize::try_from(integer(&operands[0]))
                        .unwrap_or(usize::MAX)
                        .min(branches.len() - 1),
                };
                self.call(&self.module[branches[branch]], &operands[branch + 1..][..1])
            }
            Op::AfterAll => Ok(Literal::token()),
            Op::Infeed(shape) => {
                let value = self.host.infeed(shape).map_err(EvalError::Host)?;
                Ok(Literal::tuple([
                    admit(&value, shape, || "the infeed".into())?,
                    Literal::token(),
                ])?)
            }
            Op::Outfeed => self
                .host
                .outfeed(operands[0].clone())
                .map(|()| Literal::token())
                .map_err(EvalError::Host),
            Op::ReplicaId | Op::PartitionId => {
                let (device, partitions) =
                    (self.host.device(), self.module.devices().partitions.max(1));
                let device = device % self.module.devices().count().max(1);
                Ok(Literal::scalar(if *op == Op::ReplicaId {
                    device / partitions
                } else {
                    device % partitions
                } as u32))
            }
            Op::CustomCall(_) if let Some(own) = op.as_exchange() => {
                exchange::exchange(self, &own, &operands[0], shape)
            }
            Op::CustomCall(call) if !op.is_fma() => {
                let value = self.host.custom_call(call, operands).map_err(EvalError::Host)?;
                admit(&value, shape, || format!("the result of custom call `{}`", call.target))
            }
            _ => self.array_op(op, operands, shape),
        }
    }

    #[inline(never)]
    fn array_op(self, op: &Op, operands: &[Literal], shape: &Shape) -> Result {
        if shape.byte_size() == 0 {
            return Ok(Literal::zeros(shape)?);
        }
        let x = &Array::all(operands)[..];
        let function = |id: &_| ElementFunction::new(self, *id);
        match op {
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Select
            | Op::Clamp
            | Op::Convert(_)
            | Op::ReducePrecision { .. } => elementwise::on_arrays(op, x, shape),
            Op::CustomCall(_) if op.is_fma() => elementwise::on_arrays(op, x, shape),
            Op::BitcastConvert(_) if !packs_bits(x[0], shape) => movement::reinterpret(x[0], shape),
            Op::Reshape(_) => movement::reinterpret(x[0], shape),
            Op::Iota { shape: result, dimension } => movement::iota(result, *dimension),
            Op::Broadcast { sizes, dimensions } => {
                movement::broadcast(x[0], sizes, dimensions, shape)
            }
            Op::Transpose(permutation) => movement::transpose(x[0], permutation),
            Op::Reverse(dimensions) => movement::reverse(x[0], dimensions),
            Op::Slice(ranges) => movement::slice(x[0], ranges, shape),
            Op::DynamicSlice(sizes) => movement::dynamic_slice(x[0], &x[1..], sizes, shape),
            Op::DynamicUpdateSlice => movement::dynamic_update_slice(x[0], x[1], &x[2..]),
            Op::Concatenate(dimension) => movement::concatenate(x, *dimension, shape),
            Op::Pad(padding) => movement::pad(x[0], x[1].bits(0), padding, shape),
            Op::Gather(gather) => indexing::gather(gather, x[0], x[1], shape),
            Op::Scatter(scatter) => {
                indexing::scatter(scatter, &function(&scatter.combiner), x, shape)
            }
            Op::Dot(dot) => contraction::dot(self, dot, x[0], x[1], shape),
            Op::Convolution(convolution) => {
                contraction::convolution(self, convolution, x[0], x[1], shape)
            }
            Op::Reduce { dimensions, reducer } => {
                reduction::reduce(&function(reducer), dimensions, x, shape)
            }
            Op::ReduceWindow { window, reducer } => {
                reduction::reduce_window(&function(reducer), window, x, shape)
            }
            Op::SelectAndScatter { window, select, scatter } => reduction::select_and_scatter(
                &function(select),
                &function(scatter),
                window,
                x,
                shape,
            ),
            Op::Sort { dimension, comparator } => {
                sort::sort(&function(comparator), *dimension, x, shape)
            }
            Op::TopK { k, largest } => sort::top_k(x[0], *k, *largest, shape),
            Op::Fft { kind, lengths } => fft::transform(self, *kind, lengths, x[0], shape),
            Op::Cholesky { lower } => linear_algebra::cholesky(self, x[0], *lower),
            Op::TriangularSolve(solve) => linear_algebra::triangular_solve(self, solve, x[0], x[1]),
            Op::Map(callee) => map(&function(callee), x, shape),
            Op::BatchNorm(_)
            | Op::RngBitGenerator { .. }
            | Op::BitcastConvert(_)
            | Op::GetDimensionSize(_)
            | Op::Collective(_) => self.composite(op, operands),
            Op::Parameter { .. } | Op::Rng { .. } => {
                Err(InferError::new(op.name(), "has no value outside a run").into())
            }
            Op::Constant(_)
            | Op::Copy
            | Op::OptimizationBarrier
            | Op::AddDependency
            | Op::Tuple
            | Op::GetTupleElement(_)
            | Op::Call(_)
            | Op::Fusion { .. }
            | Op::While { .. }
            | Op::Conditional(_)
            | Op::AfterAll
            | Op::Infeed(_)
            | Op::Outfeed
            | Op::ReplicaId
            | Op::PartitionId
            | Op::CustomCall(_) => {
                unreachable!("{} is not a function of arrays", op.name())
            }
        }
    }

    /// Runs a composite op as a program of its own, which expands it.
    fn composite(self, op: &Op, operands: &[Literal]) -> Result {
        let (mut module, mut entry) = (Module::new(op.name()), Computation::new(op.name()));
        let mut op = op.clone();
        op.map_callees(|callee| module.import(self.module, callee));
        let mut emitter = Emitter::new(&mut module, &mut entry);
        let operands = operands
            .iter()
            .map(|operand| Ok(emitter.constant(operand)?))
            .collect::<Result<Vec<_>>>()?;
        emitter.add(op, &operands)?;
        module.push(entry);
        Evaluator { module: &module, host: self.host }.run(&[])
    }
}

/// Whether a bitcast joins or splits elements narrower than a byte.
fn packs_bits(x: Array<'_>, result: &Shape) -> bool {
    result.as_array().is_some_and(|result| {
        result.rank() != x.shape.rank()
            && result.element_type().bit_width().min(x.ty.bit_width()) < 8
    })
}

fn map(function: &ElementFunction<'_>, inputs: &[Array<'_>], shape: &Shape) -> Result {
    build(shape, |outputs| {
        (0..inputs[0].shape.element_count()).try_for_each(|offset| {
            let arguments: Elements = inputs.iter().map(|input| input.bits(offset)).collect();
            function.call(&arguments).map(|result| outputs[0].set(offset, result[0]))
        })
    })
}

/// A value from outside the program, in the form that the inside expects.
fn admit(value: &Literal, shape: &Shape, what: impl FnOnce() -> String) -> Result {
    if !value.shape().is_compatible(shape) {
        return Err(EvalError::WrongShape {
            what: what(),
            expected: shape.clone(),
            found: value.shape().clone(),
        });
    }
    Ok(value.to_row_major()?)
}
