//! Ops on arrays with dynamic dimensions: the choice of rule, and the masks and sums of sizes that the rules share.

use rustc_hash::FxHashMap;
use xla_literal::Literal;
use xla_shape::{ArrayShape, Dims, ElementType, Shape, ShapeIndex};

use super::{Result, Value, size_constant};
use crate::BinaryOp::{Add, And, Divide, Maximum, Minimum, Multiply};
use crate::interchange::bounded::{
    BOUNDED_RESHAPE, DYNAMIC_RESHAPE, PAD_TO_STATIC, SLICE_TO_DYNAMIC, check_sizes,
};
use crate::{BatchNormKind, CustomCall, Direction, Emitter, InferError, InstrId, Op, Operands};

/// For each dimension, its size if it is dynamic.
pub(super) type Sizes = Vec<Option<InstrId>>;

/// An operand.
#[derive(Clone)]
pub(super) struct Array {
    pub padded: InstrId,
    pub shape: ArrayShape,
    pub sizes: Sizes,
}

/// An op's result, and the sizes that all its arrays have.
pub(super) type Lowered = Result<(InstrId, Sizes)>;

/// One instruction that is being lowered.
pub(super) struct Site<'s, 'e> {
    pub e: &'s mut Emitter<'e>,
    pub op: Op,
    pub operands: Vec<Array>,
    /// For scalars that are known to be between 0 and some limit, that limit.
    limits: &'s mut FxHashMap<InstrId, usize>,
}

impl<'s, 'e> Site<'s, 'e> {
    #[inline(never)]
    pub fn lower(
        e: &'s mut Emitter<'e>,
        op: Op,
        values: &[&Value],
        limits: &'s mut FxHashMap<InstrId, usize>,
    ) -> Result<Value> {
        let mut site = Self { e, op, operands: Vec::new(), limits };
        for value in values {
            let Some(shape) = site.e.shape(value.padded).as_array().cloned() else {
                return site.refuse("a bounded dynamic size in an operand");
            };
            let mut sizes = vec![None; shape.rank()];
            for &((_, dimension), size) in &value.sizes {
                sizes[dimension] = Some(size);
                site.limits.entry(size).or_insert(shape.dims()[dimension]);
            }
            site.operands.push(Array { padded: value.padded, shape, sizes });
        }
        let (padded, sizes) = site.by_rule()?;
        let mut value = Value::fixed(padded);
        let arrays: Vec<ShapeIndex> =
            site.e.shape(padded).leaves().into_iter().map(|(index, _)| index).collect();
        for index in arrays {
            let dynamic = sizes.iter().enumerate().filter_map(|(i, size)| Some((i, (*size)?)));
            value.sizes.extend(dynamic.map(|(dimension, size)| ((index.clone(), dimension), size)));
        }
        Ok(value)
    }

    fn by_rule(&mut self) -> Lowered {
        let op = self.op.clone();
        match &op {
            Op::CustomCall(call) if !op.is_fma() => self.marker(call),
            Op::GetDimensionSize(dimension) => {
                Ok((self.size(&self.operands[0].clone(), *dimension)?, Sizes::new()))
            }
            Op::Map(_) => self.elementwise(),
            _ if op.is_elementwise() => self.elementwise(),
            Op::BitcastConvert(_) => {
                let result = self.apply()?;
                let mut sizes = self.operands[0].sizes.clone();
                let rank = self.e.array(result)?.rank();
                self.require_static(0, rank..sizes.len())?;
                sizes.resize(rank, None);
                Ok((result, sizes))
            }
            Op::BatchNorm(norm) if norm.kind == BatchNormKind::Inference => {
                Ok((self.apply()?, self.operands[0].sizes.clone()))
            }
            Op::Fft { lengths, .. } => self.on_batches(lengths.len()),
            Op::Cholesky { .. } | Op::TriangularSolve(_) => self.on_batches(2),

            Op::Broadcast { sizes, dimensions } => {
                let mut result = vec![None; sizes.len()];
                dimensions
                    .iter()
                    .zip(&self.operands[0].sizes)
                    .for_each(|(&to, &size)| result[to] = size);
                Ok((self.apply()?, result))
            }
            Op::Transpose(permutation) => Ok((
                self.apply()?,
                permutation.iter().map(|&from| self.operands[0].sizes[from]).collect(),
            )),
            Op::Reshape(dims) => self.reshape(dims, &[]),
            Op::Reverse(dimensions) => self.reverse(dimensions),
            Op::Slice(ranges) => self.slice(ranges),
            Op::Concatenate(dimension) => self.concatenate(*dimension),
            Op::Pad(padding) => self.pad(padding),
            Op::DynamicSlice(lengths) => self.dynamic_slice(lengths),
            Op::DynamicUpdateSlice => self.dynamic_update_slice(),
            Op::Gather(gather) => self.gather(gather),
            Op::Scatter(scatter) => self.scatter(scatter),

            Op::Dot(dot) => self.dot(dot),
            Op::Convolution(convolution) => self.convolution(convolution),
            Op::Reduce { dimensions, reducer } => self.reduce(dimensions, *reducer),
            Op::ReduceWindow { window, reducer } => self.reduce_window(window, *reducer),
            Op::SelectAndScatter { window, .. } => self.select_and_scatter(window),
            Op::Sort { dimension, comparator } => self.sort(*dimension, *comparator),
            Op::TopK { k, largest } => self.top_k(*k, *largest),
            _ => self.refuse("a bounded dynamic size in an operand"),
        }
    }

    fn marker(&mut self, call: &CustomCall) -> Lowered {
        let (Some(x), target) = (self.operands.first().cloned(), call.target.as_str()) else {
            return self.refuse("a call with no operand");
        };
        let given: Operands = self.operands[1..].iter().map(|size| size.padded).collect();
        let result = call.shape.as_array().map(ArrayShape::dims);
        let (padded, sizes) = match (target, result) {
            (PAD_TO_STATIC, None) => {
                let mut elements = vec![x.padded];
                for dimension in 0..x.shape.rank() {
                    elements.push(self.size(&x, dimension)?);
                }
                (self.e.add(Op::Tuple, &elements)?, Sizes::new())
            }
            (SLICE_TO_DYNAMIC | DYNAMIC_RESHAPE, Some(bounds)) if given.len() == bounds.len() => {
                check_sizes(self.e, "custom-call", &given)?;
                let sizes =
                    given.iter().zip(bounds).map(|(&size, &bound)| self.bounded(size, bound));
                let sizes = sizes.collect::<Result<Sizes>>()?;
                let moves = target == DYNAMIC_RESHAPE;
                (if moves { self.move_elements(&x, bounds, &sizes)? } else { x.padded }, sizes)
            }
            (BOUNDED_RESHAPE, Some(bounds)) => {
                self.op = Op::Reshape(bounds.into());
                let declared: Dims = call.backend_config.iter().map(|&byte| byte.into()).collect();
                self.reshape(bounds, &declared)?
            }
            _ => return self.refuse("a bounded dynamic size in an operand"),
        };
        if *self.e.shape(padded) != call.shape {
            return self.refuse(&format!("a result of {}", call.shape));
        }
        Ok((padded, sizes))
    }

    /// A size that the program has set, kept within its bound; `None` if it is known to be the bound.
    fn bounded(&mut self, size: InstrId, bound: usize) -> Result<Option<InstrId>> {
        let constant = match self.e.computation.parts(size) {
            (Op::Constant(literal), _) => literal.as_splat().and_then(|size| size.as_integer()),
            (Op::GetDimensionSize(dimension), &[x]) => {
                Some(self.e.array(x)?.dims()[*dimension] as i128)
            }
            _ => None,
        };
        if constant.is_some_and(|constant| constant >= bound as i128) {
            return Ok(None);
        }
        if self.limits.get(&size).is_some_and(|&limit| limit <= bound) {
            return Ok(Some(size));
        }
        let (none, all) = (size_constant(self.e, 0)?, size_constant(self.e, bound)?);
        self.e.add(Op::Clamp, &[none, size, all]).map(Some)
    }

    fn elementwise(&mut self) -> Lowered {
        Ok((self.apply()?, self.common_sizes(0..self.operands.len())?))
    }

    /// An op on the last `rank` dimensions, which must be static.
    fn on_batches(&mut self, rank: usize) -> Lowered {
        let all = self.operands[0].shape.rank();
        (0..self.operands.len())
            .try_for_each(|position| self.require_static(position, all - rank..all))?;
        self.elementwise()
    }

    /// The op itself, on the operands as they are now.
    pub fn apply(&mut self) -> Result {
        let operands: Operands = self.operands.iter().map(|operand| operand.padded).collect();
        self.e.add(self.op.clone(), &operands)
    }

    pub fn refuse<T>(&self, what: &str) -> Result<T> {
        let subject = match &self.op {
            Op::CustomCall(call) => format!("`{:.60}`: ", call.target),
            _ => String::new(),
        };
        Err(InferError::new(self.op.name(), format!("{subject}{what} is not supported")))
    }

    pub fn require_static(
        &self,
        operand: usize,
        dimensions: impl IntoIterator<Item = usize>,
    ) -> Result<()> {
        match dimensions.into_iter().find(|&i| self.operands[operand].sizes[i].is_some()) {
            Some(i) => self
                .refuse(&format!("a bounded dynamic size in dimension {i} of operand {operand}")),
            None => Ok(()),
        }
    }

    /// The size of a dimension, dynamic or not.
    pub fn size(&mut self, x: &Array, dimension: usize) -> Result {
        x.sizes[dimension].map_or_else(|| size_constant(self.e, x.shape.dims()[dimension]), Ok)
    }

    /// The size of two dimensions that go together. If they differ, only the shorter has real elements in both.
    pub fn common(&mut self, a: Option<InstrId>, b: Option<InstrId>) -> Result<Option<InstrId>> {
        match (a, b) {
            (Some(a), Some(b)) if a != b => self.e.binary(Minimum, a, b).map(Some),
            _ => Ok(a.or(b)),
        }
    }

    /// The sizes of those operands, of which any that is not a scalar has the same rank.
    pub fn common_sizes(&mut self, positions: std::ops::Range<usize>) -> Result<Sizes> {
        let mut sizes = Sizes::new();
        for position in positions {
            let others = self.operands[position].sizes.clone();
            sizes.resize(sizes.len().max(others.len()), None);
            for (size, other) in sizes.iter_mut().zip(others) {
                *size = self.common(*size, other)?;
            }
        }
        Ok(sizes)
    }

    /// How many steps of `stride` start within `size` elements that are `spacing` apart and have `extra` more.
    pub fn steps(&mut self, size: InstrId, spacing: usize, extra: i64, stride: usize) -> Result {
        if (spacing, extra, stride) == (1, 0, 1) {
            return Ok(size);
        }
        let e = &mut *self.e;
        let size = e.convert(size, ElementType::S64)?;
        let spread = e.binary_scalar(Multiply, size, spacing as i64)?;
        let spread = e.binary_scalar(Add, spread, 1 - spacing as i64)?;
        let spread = e.binary_scalar(Maximum, spread, 0)?;
        let extent = e.binary_scalar(Add, spread, extra + stride as i64 - 1)?;
        let extent = e.binary_scalar(Maximum, extent, 0)?;
        let steps = e.binary_scalar(Divide, extent, stride as i64)?;
        e.convert(steps, ElementType::S32)
    }

    /// Replaces the padding that an operand has, under these sizes, by zeros.
    pub fn zero_operand(&mut self, position: usize, sizes: &[(usize, InstrId)]) -> Result<()> {
        let x = &mut self.operands[position].padded;
        *x = mask_with_zeros(self.e, *x, sizes)?;
        Ok(())
    }
}

/// Those of `dimensions` that are dynamic, each with its size.
pub(super) fn dynamic(
    sizes: &[Option<InstrId>],
    dimensions: impl IntoIterator<Item = usize>,
) -> Vec<(usize, InstrId)> {
    dimensions.into_iter().filter_map(|dimension| Some((dimension, sizes[dimension]?))).collect()
}

/// Whether each element of an array of `shape` is within these sizes. There must be some.
pub(super) fn is_real(
    e: &mut Emitter<'_>,
    shape: &ArrayShape,
    sizes: &[(usize, InstrId)],
) -> Result {
    let mut all = None;
    for &(dimension, size) in sizes {
        let shape = shape.with_element_type(ElementType::S32);
        let size = e.broadcast(size, shape.dims(), &[])?;
        let index = e.add(Op::Iota { shape, dimension }, &[])?;
        let inside = e.compare(Direction::Lt, index, size)?;
        all = Some(all.map_or(Ok(inside), |all| e.binary(And, all, inside))?);
    }
    Ok(all.expect("a dimension is dynamic"))
}

/// `x` with `filler`, which is a scalar or has its shape, beyond these sizes.
pub(super) fn mask(
    e: &mut Emitter<'_>,
    x: InstrId,
    sizes: &[(usize, InstrId)],
    mut filler: InstrId,
) -> Result {
    if sizes.is_empty() {
        return Ok(x);
    }
    let shape = e.array(x)?;
    if e.shape(filler).as_array().is_some_and(ArrayShape::is_scalar) {
        filler = e.broadcast(filler, shape.dims(), &[])?;
    }
    let is_real = is_real(e, &shape, sizes)?;
    e.add(Op::Select, &[is_real, x, filler])
}

pub(super) fn mask_with_zeros(
    e: &mut Emitter<'_>,
    x: InstrId,
    sizes: &[(usize, InstrId)],
) -> Result {
    let zero = zero_like(e, x)?;
    mask(e, x, sizes, zero)
}

/// A scalar of the type of `x`.
pub(super) fn zero_like(e: &mut Emitter<'_>, x: InstrId) -> Result {
    let zero = Literal::zeros(&Shape::scalar(e.array(x)?.element_type()));
    e.constant(&zero.map_err(|error| InferError::new("constant", error))?)
}
