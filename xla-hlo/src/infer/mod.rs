//! Shape inference: the one statement of what each op accepts and gives.
//!
//! Generated code trusts these checks for memory safety, so every attribute is checked, with no overflow on the way.

mod contraction;
mod control;
mod devices;
mod indexing;
mod movement;
mod numeric;
mod reduction;

use xla_shape::{ArrayShape, Dims, ElementType, Shape, ShapeError};

use crate::{Collective, ComputationId, Module, Op};

/// Why an op does not accept its operands.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{op}: {reason}")]
#[non_exhaustive]
pub struct InferError {
    /// The opcode.
    pub op: &'static str,
    /// The rule that was broken, with the shapes and attributes that break it.
    pub reason: String,
}

impl InferError {
    /// An error about the op whose opcode is `op`.
    #[doc(hidden)]
    pub fn new(op: &'static str, reason: impl ToString) -> Self {
        Self { op, reason: reason.to_string() }
    }
}

/// The shape of `op` applied to row-major operands of these shapes. `module` holds the computations that it calls.
pub fn infer(
    module: &Module,
    op: &Op,
    operands: &[&Shape],
) -> std::result::Result<Shape, InferError> {
    dispatch(module, op, operands).map_err(|Reason(reason)| InferError { op: op.name(), reason })
}

/// Checks a collective's attributes against an operand.
pub(crate) fn collective_on_one_device(
    module: &Module,
    collective: Collective,
    x: &ArrayShape,
) -> std::result::Result<Shape, InferError> {
    control::collective(module, collective, &[x])
        .map_err(|Reason(reason)| InferError { op: collective.name(), reason })
}

fn dispatch(module: &Module, op: &Op, operands: &[&Shape]) -> Result<Shape> {
    let array = match op {
        Op::Parameter { shape, .. } => {
            return arrays::<0>(operands).and_then(|[]| row_major(shape));
        }
        Op::Constant(literal) => {
            let [] = arrays(operands)?;
            array(literal.shape())?;
            return row_major(literal.shape());
        }
        Op::Iota { shape, dimension } => {
            let [] = arrays(operands)?;
            size_of_dimension(shape, *dimension)?;
            return row_major(&shape.clone().into());
        }

        Op::Unary(op) => numeric::unary(*op, arrays(operands)?)?,
        Op::Binary(op) => numeric::binary(*op, arrays(operands)?)?,
        Op::Compare(_) => same_shape(arrays(operands)?)?.with_element_type(ElementType::Pred),
        Op::Select => numeric::select(arrays(operands)?)?,
        Op::Clamp => numeric::clamp(arrays(operands)?)?,
        Op::Convert(to) => arrays(operands).map(|[x]| x.with_element_type(*to))?,
        Op::BitcastConvert(to) => numeric::bitcast_convert(*to, arrays(operands)?)?,
        Op::ReducePrecision { exponent_bits, .. } => {
            numeric::reduce_precision(*exponent_bits, arrays(operands)?)?
        }
        Op::Fft { kind, lengths } => numeric::fft(*kind, lengths, arrays(operands)?)?,
        Op::Cholesky { .. } => numeric::cholesky(arrays(operands)?)?,
        Op::TriangularSolve(solve) => numeric::triangular_solve(solve, arrays(operands)?)?,
        Op::BatchNorm(norm) => return numeric::batch_norm(norm, &all_arrays(operands)?),
        Op::Rng { distribution, shape } => numeric::rng(*distribution, shape, arrays(operands)?)?,
        Op::RngBitGenerator { algorithm, shape } => {
            return numeric::rng_bit_generator(*algorithm, shape, arrays(operands)?);
        }

        Op::Broadcast { sizes, dimensions } => {
            movement::broadcast(sizes, dimensions, arrays(operands)?)?
        }
        Op::Reshape(sizes) => movement::reshape(sizes, arrays(operands)?)?,
        Op::Transpose(permutation) => movement::transpose(permutation, arrays(operands)?)?,
        Op::Reverse(dimensions) => movement::reverse(dimensions, arrays(operands)?)?,
        Op::Slice(ranges) => movement::slice(ranges, arrays(operands)?)?,
        Op::DynamicSlice(sizes) => movement::dynamic_slice(sizes, &all_arrays(operands)?)?,
        Op::DynamicUpdateSlice => movement::dynamic_update_slice(&all_arrays(operands)?)?,
        Op::Concatenate(dimension) => movement::concatenate(*dimension, &all_arrays(operands)?)?,
        Op::Pad(padding) => movement::pad(padding, arrays(operands)?)?,
        Op::GetDimensionSize(dimension) => {
            movement::get_dimension_size(*dimension, arrays(operands)?)?
        }
        Op::Gather(gather) => indexing::gather(gather, arrays(operands)?)?,
        Op::Scatter(scatter) => return indexing::scatter(module, scatter, &all_arrays(operands)?),

        Op::Dot(dot) => contraction::dot(dot, arrays(operands)?)?,
        Op::Convolution(convolution) => contraction::convolution(convolution, arrays(operands)?)?,
        Op::Reduce { dimensions, reducer } => {
            return reduction::reduce(module, dimensions, *reducer, &all_arrays(operands)?);
        }
        Op::ReduceWindow { window, reducer } => {
            return reduction::reduce_window(module, window, *reducer, &all_arrays(operands)?);
        }
        Op::SelectAndScatter { window, select, scatter } => {
            reduction::select_and_scatter(module, window, *select, *scatter, arrays(operands)?)?
        }
        Op::Sort { dimension, comparator } => {
            return reduction::sort(module, *dimension, *comparator, &all_arrays(operands)?);
        }
        Op::TopK { k, .. } => return reduction::top_k(*k, arrays(operands)?),

        Op::Copy | Op::OptimizationBarrier => return exactly(operands).map(|[x]| x.clone()),
        Op::Tuple => return Ok(Shape::tuple(operands.iter().copied().cloned())?),
        Op::GetTupleElement(index) => {
            return control::get_tuple_element(*index, exactly(operands)?);
        }
        Op::Call(callee) | Op::Fusion { callee, .. } => {
            return call(module, *callee, operands).cloned();
        }
        Op::Map(callee) => control::map(module, *callee, &all_arrays(operands)?)?,
        Op::While { condition, body } => {
            return control::while_loop(module, *condition, *body, exactly(operands)?);
        }
        Op::Conditional(branches) => return control::conditional(module, branches, operands),
        Op::CustomCall(_) if op.is_fma() => numeric::fma(arrays(operands)?)?,
        Op::CustomCall(_) if op.exchange_name().is_some() => {
            devices::exchange(module, op, arrays(operands)?)?
        }
        Op::CustomCall(call) if op.annotation_kind().is_some() => {
            return devices::annotation(op, &call.shape, exactly(operands)?);
        }
        Op::CustomCall(call) => return row_major(&call.shape),
        Op::AfterAll => return control::tokens(operands),
        Op::AddDependency => {
            return exactly(operands)
                .and_then(|[x, token]| control::tokens(&[token]).map(|_| x.clone()));
        }
        Op::Infeed(shape) => {
            return Ok(Shape::tuple([
                row_major(shape)?,
                control::tokens(&exactly::<_, 1>(operands)?)?,
            ])?);
        }
        Op::Outfeed => return exactly(operands).and_then(|[_, token]| control::tokens(&[token])),
        Op::Collective(collective) => {
            let replicas = module.devices().replicas;
            require!(replicas == 1, "needs its groups, as the module has {replicas} replicas");
            return control::collective(module, *collective, &all_arrays(operands)?);
        }
        Op::ReplicaId | Op::PartitionId => {
            arrays(operands).map(|[]| ArrayShape::scalar(ElementType::U32))?
        }
    };
    Ok(array.into())
}

/// A broken rule, before the opcode is put in front of it.
struct Reason(String);

type Result<T> = std::result::Result<T, Reason>;

impl From<ShapeError> for Reason {
    fn from(error: ShapeError) -> Self {
        Self(error.to_string())
    }
}

macro_rules! fail {
    ($($message:tt)*) => { return Err($crate::infer::Reason(format!($($message)*))) };
}

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            $crate::infer::fail!($($message)*);
        }
    };
}
use {fail, require};

fn exactly<T: Copy, const N: usize>(operands: &[T]) -> Result<[T; N]> {
    operands.try_into().map_err(|_| Reason(format!("takes {N} operands, not {}", operands.len())))
}

fn array(shape: &Shape) -> Result<&ArrayShape> {
    shape.as_array().ok_or_else(|| Reason(format!("expected an array, found {shape}")))
}

fn all_arrays<'a>(operands: &[&'a Shape]) -> Result<smallvec::SmallVec<[&'a ArrayShape; 4]>> {
    operands.iter().map(|shape| array(shape)).collect()
}

fn arrays<'a, const N: usize>(operands: &[&'a Shape]) -> Result<[&'a ArrayShape; N]> {
    exactly(&all_arrays(operands)?)
}

fn row_major(shape: &Shape) -> Result<Shape> {
    require!(
        shape.is_row_major(),
        "{shape} has a layout, which only the module's signature may have"
    );
    Ok(shape.clone())
}

fn same_shape([lhs, rhs]: [&ArrayShape; 2]) -> Result<&ArrayShape> {
    require!(lhs == rhs, "operand shapes differ: {lhs} and {rhs}");
    Ok(lhs)
}

/// The first of one or more arrays that all have the same dimensions.
fn same_dims<'a>(operands: &[&'a ArrayShape]) -> Result<&'a ArrayShape> {
    let Some(first) = operands.first() else { fail!("needs at least one array") };
    for other in operands {
        require!(first.dims() == other.dims(), "operand dimensions differ: {first} and {other}");
    }
    Ok(first)
}

fn size_of_dimension(shape: &ArrayShape, dimension: usize) -> Result<usize> {
    shape
        .dims()
        .get(dimension)
        .copied()
        .ok_or_else(|| Reason(format!("{shape} has no dimension {dimension}")))
}

/// Checks that `lists` together name no dimension twice, and none from `rank` up. Returns those that they leave out.
fn other_dimensions(what: &str, lists: &[&[usize]], rank: usize) -> Result<Dims> {
    let mut named = smallvec::SmallVec::<[bool; 16]>::from_elem(false, rank);
    for &dimension in lists.iter().copied().flatten() {
        require!(dimension < rank, "{what} name dimension {dimension}, but the rank is {rank}");
        require!(
            !std::mem::replace(&mut named[dimension], true),
            "{what} name dimension {dimension} twice"
        );
    }
    Ok((0..rank).filter(|&dimension| !named[dimension]).collect())
}

fn sizes_at(shape: &ArrayShape, dimensions: &[usize]) -> Dims {
    dimensions.iter().map(|&dimension| shape.dims()[dimension]).collect()
}

fn with_dims(shape: &ArrayShape, dims: &[usize]) -> Result<ArrayShape> {
    Ok(ArrayShape::new(shape.element_type(), dims)?)
}

fn element_of(shape: &ArrayShape) -> Shape {
    Shape::scalar(shape.element_type())
}

/// The result of an op that takes `N` arrays: an array for one, a tuple for more.
fn one_or_tuple(mut shapes: Vec<Shape>) -> Result<Shape> {
    if shapes.len() == 1 { Ok(shapes.remove(0)) } else { Ok(Shape::tuple(shapes)?) }
}

/// The result of `callee`, which must take `arguments`.
fn call<'m>(module: &'m Module, callee: ComputationId, arguments: &[&Shape]) -> Result<&'m Shape> {
    require!(
        callee.index() < module.len() && !module[callee].is_empty(),
        "calls {callee}, which is not defined"
    );
    let callee = &module[callee];
    let (name, parameters) = (&callee.name, callee.parameters());
    require!(
        parameters.len() == arguments.len(),
        "{name} takes {} parameters, but is given {}",
        parameters.len(),
        arguments.len()
    );
    for (index, (&parameter, &argument)) in parameters.iter().zip(arguments).enumerate() {
        let parameter = &callee[parameter].shape;
        require!(
            parameter == argument,
            "parameter {index} of {name} is {parameter}, but is given {argument}"
        );
    }
    Ok(callee.result_shape())
}

fn call_giving(
    module: &Module,
    callee: ComputationId,
    arguments: &[Shape],
    wanted: &Shape,
) -> Result<()> {
    let result = call(module, callee, &arguments.iter().collect::<Vec<_>>())?;
    require!(result == wanted, "{} must give {wanted}, but gives {result}", module[callee].name);
    Ok(())
}

/// Checks that `reducer` combines two sets of elements of `inputs` into one.
fn check_reducer(module: &Module, reducer: ComputationId, inputs: &[&ArrayShape]) -> Result<()> {
    let elements: Vec<Shape> = inputs.iter().map(|input| element_of(input)).collect();
    call_giving(module, reducer, &[&elements[..], &elements[..]].concat(), &one_or_tuple(elements)?)
}
