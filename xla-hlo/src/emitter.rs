use smallvec::SmallVec;
use xla_literal::{Literal, Scalar};
use xla_shape::{ArrayShape, Dims, ElementType, Shape};

use crate::ordering::Order;
use crate::{
    BinaryOp, Computation, ComputationId, Direction, InferError, Instr, InstrId, Metadata, Module,
    Op, SliceDim, UnaryOp, infer,
};

type Result<T = InstrId> = std::result::Result<T, InferError>;

/// Appends checked instructions to a computation that will be pushed on a module.
///
/// The shorthands add nothing when they would not change their operand.
#[non_exhaustive]
pub struct Emitter<'a> {
    /// The computations that new instructions may call.
    pub module: &'a mut Module,
    /// Where new instructions go.
    pub computation: &'a mut Computation,
    /// Given to each new instruction.
    pub metadata: Metadata,
}

impl<'a> Emitter<'a> {
    /// An emitter that appends to `computation`, with no metadata.
    pub fn new(module: &'a mut Module, computation: &'a mut Computation) -> Self {
        Self { module, computation, metadata: Metadata::default() }
    }

    /// Infers the shape of `op` and appends it.
    pub fn add(&mut self, op: Op, operands: &[InstrId]) -> Result {
        let shapes: SmallVec<[&Shape; 4]> =
            operands.iter().map(|&operand| self.shape(operand)).collect();
        let shape = infer(self.module, &op, &shapes)?;
        drop(shapes);
        Ok(self.computation.push(Instr {
            op,
            operands: operands.into(),
            shape,
            metadata: self.metadata.clone(),
        }))
    }

    /// The shape of an instruction.
    pub fn shape(&self, id: InstrId) -> &Shape {
        &self.computation[id].shape
    }

    /// The shape of an instruction that must give an array.
    pub fn array(&self, id: InstrId) -> Result<ArrayShape> {
        let Instr { op, shape, .. } = &self.computation[id];
        shape.as_array().cloned().ok_or_else(|| {
            InferError::new(op.name(), format!("gives {shape} where an array is needed"))
        })
    }

    /// Pushes on the module a computation whose parameters have these shapes, and whose root `body` returns.
    pub fn subcomputation(
        &mut self,
        name: &str,
        parameters: &[Shape],
        body: impl FnOnce(&mut Emitter<'_>, &[InstrId]) -> Result,
    ) -> Result<ComputationId> {
        let mut computation = Computation::new(name);
        let mut inner = Emitter::new(self.module, &mut computation);
        let parameter = |(index, shape): (usize, &Shape)| {
            inner.add(Op::Parameter { index, shape: shape.clone() }, &[])
        };
        let parameters =
            parameters.iter().enumerate().map(parameter).collect::<Result<Vec<_>>>()?;
        let root = body(&mut inner, &parameters)?;
        computation.set_root(root);
        Ok(self.module.push(computation))
    }

    /// A constant of any shape and layout.
    pub fn constant(&mut self, literal: &Literal) -> Result {
        if let Some(elements) = literal.as_tuple() {
            let elements = elements
                .iter()
                .map(|element| self.constant(element))
                .collect::<Result<Vec<_>>>()?;
            return self.add(Op::Tuple, &elements);
        }
        if *literal.shape() == Shape::Token {
            return self.add(Op::AfterAll, &[]);
        }
        self.add(
            Op::constant(
                literal.to_row_major().map_err(|error| InferError::new("constant", error))?,
            ),
            &[],
        )
    }

    /// An array filled with `value` converted to the shape's type.
    pub fn splat(&mut self, shape: &ArrayShape, value: impl Into<Scalar>) -> Result {
        let scalar =
            self.add(Op::constant(Literal::from_scalar(shape.element_type(), value.into())), &[])?;
        self.broadcast(scalar, shape.dims(), &[])
    }

    /// `op(x)`.
    pub fn unary(&mut self, op: UnaryOp, x: InstrId) -> Result {
        self.add(Op::Unary(op), &[x])
    }

    /// `op(lhs, rhs)`.
    pub fn binary(&mut self, op: BinaryOp, lhs: InstrId, rhs: InstrId) -> Result {
        self.add(Op::Binary(op), &[lhs, rhs])
    }

    /// `op(lhs, rhs)`, with `rhs` taking the shape of `lhs`.
    pub fn binary_scalar(&mut self, op: BinaryOp, lhs: InstrId, rhs: impl Into<Scalar>) -> Result {
        let rhs = self.splat(&self.array(lhs)?, rhs.into())?;
        self.binary(op, lhs, rhs)
    }

    /// Compares in the ordinary, partial order.
    pub fn compare(&mut self, direction: Direction, lhs: InstrId, rhs: InstrId) -> Result {
        self.add(Op::Compare(direction.into()), &[lhs, rhs])
    }

    /// `x` converted to `ty`.
    pub fn convert(&mut self, x: InstrId, ty: ElementType) -> Result {
        if self.array(x)?.element_type() == ty { Ok(x) } else { self.add(Op::Convert(ty), &[x]) }
    }

    /// The bits of `x` as `ty`.
    pub fn bitcast_convert(&mut self, x: InstrId, ty: ElementType) -> Result {
        if self.array(x)?.element_type() == ty {
            Ok(x)
        } else {
            self.add(Op::BitcastConvert(ty), &[x])
        }
    }

    /// `x` under other dimensions.
    pub fn reshape(&mut self, x: InstrId, dims: &[usize]) -> Result {
        if self.array(x)?.dims() == dims { Ok(x) } else { self.add(Op::Reshape(dims.into()), &[x]) }
    }

    /// `x` with dimension `permutation[i]` moved to `i`.
    pub fn transpose(&mut self, x: InstrId, permutation: &[usize]) -> Result {
        if permutation.iter().copied().eq(0..self.array(x)?.rank()) {
            Ok(x)
        } else {
            self.add(Op::Transpose(permutation.into()), &[x])
        }
    }

    /// `x` repeated to `sizes`, its dimension `i` becoming `dimensions[i]`. A dimension of size 1 may be stretched.
    pub fn broadcast(&mut self, x: InstrId, sizes: &[usize], dimensions: &[usize]) -> Result {
        let shape = self.array(x)?;
        if shape.dims() == sizes && dimensions.iter().copied().eq(0..sizes.len()) {
            return Ok(x);
        }
        if dimensions.len() != shape.rank() {
            return self
                .add(Op::Broadcast { sizes: sizes.into(), dimensions: dimensions.into() }, &[x]);
        }
        let stretched = |size: usize, dimension: usize| {
            size == 1 && sizes.get(dimension).is_some_and(|&to| to != 1)
        };
        let pairs = shape.dims().iter().copied().zip(dimensions.iter().copied());
        let (kept_sizes, dimensions): (Dims, Dims) =
            pairs.filter(|&(size, dimension)| !stretched(size, dimension)).unzip();
        let x = self.reshape(x, &kept_sizes)?;
        self.add(Op::Broadcast { sizes: sizes.into(), dimensions }, &[x])
    }

    /// The part of `x` that is in `range` along one dimension.
    pub fn slice_in_dim(
        &mut self,
        x: InstrId,
        dimension: usize,
        range: std::ops::Range<usize>,
    ) -> Result {
        let shape = self.array(x)?;
        match shape.dims().get(dimension) {
            None => Err(InferError::new("slice", format!("{shape} has no dimension {dimension}"))),
            Some(&size) if range == (0..size) => Ok(x),
            Some(_) => {
                let range_of = |(i, &size): (usize, &usize)| {
                    SliceDim::from(if i == dimension { range.clone() } else { 0..size })
                };
                self.add(Op::Slice(shape.dims().iter().enumerate().map(range_of).collect()), &[x])
            }
        }
    }

    /// Element `index` of a tuple.
    pub fn element(&mut self, tuple: InstrId, index: usize) -> Result {
        self.add(Op::GetTupleElement(index), &[tuple])
    }

    /// Removes `dimensions` from `x` by combining elements with `op`, starting from `initial`.
    pub fn reduce(
        &mut self,
        op: BinaryOp,
        x: InstrId,
        initial: impl Into<Scalar>,
        dimensions: &[usize],
    ) -> Result {
        let element = ArrayShape::scalar(self.array(x)?.element_type());
        let initial = self.splat(&element, initial.into())?;
        let reducer =
            self.subcomputation(op.name(), &[element.clone().into(), element.into()], |e, p| {
                e.binary(op, p[0], p[1])
            })?;
        self.add(Op::Reduce { dimensions: dimensions.into(), reducer }, &[x, initial])
    }

    /// XLA's `bitcast`: the array of shape `to` that has the bytes that `x` has when stored as `from`.
    pub fn bitcast(&mut self, x: InstrId, from: &ArrayShape, to: &ArrayShape) -> Result {
        let bits = |shape: &ArrayShape| {
            shape.element_count() as u128 * u128::from(shape.element_type().bit_width())
        };
        if bits(from) != bits(to) {
            return Err(InferError::new("bitcast", format!("{from} and {to} differ in size")));
        }
        let mut stored = self.transpose(x, &from.layout().major_to_minor())?;
        let (from_width, to_width) =
            (from.element_type().bit_width(), to.element_type().bit_width());
        if from_width < to_width {
            stored =
                self.reshape(stored, &[to.element_count(), (to_width / from_width) as usize])?;
        }
        let stored = self.bitcast_convert(stored, to.element_type())?;
        let order = to.layout().major_to_minor();
        let stored = self.reshape(
            stored,
            &order.iter().map(|&dimension| to.dims()[dimension]).collect::<Dims>(),
        )?;
        let mut inverse: Dims = (0..order.len()).collect();
        inverse.order_by_key(|&position| order[position]);
        self.transpose(stored, &inverse)
    }
}
