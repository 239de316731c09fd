//! Bounded dynamic dimensions, such as that of `f32[<=4]`, while a module is being read.
//!
//! Each array has the size of its bounds. The ops that give it other sizes are held as custom calls, the markers, until
//! the padder has the whole module.

use std::fmt;
use std::sync::Arc;

use xla_shape::{ArrayShape, ElementType, Shape, ShapeError, ShapeIndex};

use super::Result;
use crate::{CustomCall, Emitter, InferError, InstrId, Op, Operands};

/// `(x, size...)`: `x` with these sizes. XLA's own padder leaves this in its dumps.
pub(super) const SLICE_TO_DYNAMIC: &str = "SliceToDynamic";
/// `(x)`: a tuple of `x` at its bounds, and its sizes. It is XLA's too.
pub(super) const PAD_TO_STATIC: &str = "PadToStatic";
/// `(x, size...)`: the elements of `x`, in row-major order, under these sizes.
pub(super) const DYNAMIC_RESHAPE: &str = "$dynamic-reshape";
/// `(x)`: a reshape. Each byte of the configuration is a dimension of the result that is declared as bounded.
pub(super) const BOUNDED_RESHAPE: &str = "$bounded-reshape";

/// One dimension of one array within a value.
pub type Place = (ShapeIndex, usize);

/// A shape as a file gives it. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declared {
    /// The shape with every dimension at its bound.
    pub shape: Shape,
    /// The dimensions whose size may be less, in ascending order.
    pub bounded: Arc<[Place]>,
}

impl Declared {
    /// An array of which these dimensions, in ascending order, are bounded.
    pub fn array(shape: ArrayShape, bounded: &[usize]) -> Self {
        if bounded.is_empty() {
            return Shape::from(shape).into();
        }
        let places = bounded.iter().map(|&dimension| (ShapeIndex::default(), dimension));
        Self { shape: shape.into(), bounded: places.collect() }
    }

    /// A tuple, if it is within the limits.
    pub fn tuple(elements: &[Self]) -> std::result::Result<Self, ShapeError> {
        /// Types that are shared by name could otherwise take any amount of memory.
        const MAX_BOUNDED: usize = 1 << 12;
        let shape = Shape::tuple(elements.iter().map(|element| element.shape.clone()))?;
        match elements.iter().map(|element| element.bounded.len()).sum() {
            0 => Ok(shape.into()),
            1..=MAX_BOUNDED => {
                let places = elements.iter().enumerate().flat_map(|(position, element)| {
                    element.bounded.iter().map(move |place| within(position, place))
                });
                Ok(Self { shape, bounded: places.collect() })
            }
            _ => Err(ShapeError::TupleTooLarge),
        }
    }

    /// Whether this dimension of the array at `index` is bounded.
    pub fn is_bounded(&self, index: &ShapeIndex, dimension: usize) -> bool {
        self.bounded.binary_search(&(index.clone(), dimension)).is_ok()
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, shape: &Shape, at: &ShapeIndex) -> fmt::Result {
        let comma = |i: usize, text| if i == 0 { "" } else { text };
        match shape {
            Shape::Token => write!(f, "{shape}"),
            Shape::Tuple(elements) => {
                f.write_str("(")?;
                for (i, element) in elements.iter().enumerate() {
                    f.write_str(comma(i, ", "))?;
                    self.write(f, element, &at.child(i))?;
                }
                f.write_str(")")
            }
            Shape::Array(array) => {
                write!(f, "{}[", array.element_type())?;
                for (i, size) in array.dims().iter().enumerate() {
                    let bound = if self.is_bounded(at, i) { "<=" } else { "" };
                    write!(f, "{}{bound}{size}", comma(i, ","))?;
                }
                f.write_str("]")?;
                if array.is_row_major() { Ok(()) } else { write!(f, "{}", array.layout()) }
            }
        }
    }
}

impl From<Shape> for Declared {
    fn from(shape: Shape) -> Self {
        Self { shape, bounded: Arc::default() }
    }
}

/// HLO's syntax, such as `f32[<=4,3]`.
impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, &self.shape, &ShapeIndex::default())
    }
}

/// Where `place` is, once its value is element `position` of a tuple.
pub(super) fn within(position: usize, (index, dimension): &Place) -> Place {
    ([&[position], &index[..]].concat()[..].into(), *dimension)
}

pub(super) fn is_marker(call: &CustomCall) -> bool {
    [SLICE_TO_DYNAMIC, PAD_TO_STATIC, DYNAMIC_RESHAPE, BOUNDED_RESHAPE].contains(&&*call.target)
}

pub(super) fn marker(target: &str, shape: Shape, backend_config: Vec<u8>) -> Op {
    let call = CustomCall { target: target.into(), shape, backend_config, has_side_effect: false };
    Op::CustomCall(Arc::new(call))
}

/// `x` with the `s32` scalar `size` as the size of one dimension.
pub fn set_dimension_size(
    e: &mut Emitter<'_>,
    x: InstrId,
    dimension: usize,
    size: InstrId,
) -> Result {
    const OPCODE: &str = "set-dimension-size";
    let shape = e.array(x)?;
    if dimension >= shape.rank() {
        return Err(InferError::new(OPCODE, format!("{shape} has no dimension {dimension}")));
    }
    check_sizes(e, OPCODE, &[size])?;
    let mut operands = Operands::from_slice(&[x]);
    for other in 0..shape.rank() {
        operands.push(if other == dimension {
            size
        } else {
            e.add(Op::GetDimensionSize(other), &[x])?
        });
    }
    e.add(marker(SLICE_TO_DYNAMIC, shape.into(), Vec::new()), &operands)
}

pub(super) fn dynamic_reshape(
    e: &mut Emitter<'_>,
    operands: &[InstrId],
    declared: Option<&Declared>,
) -> Result {
    const OPCODE: &str = "dynamic-reshape";
    let result = declared.and_then(|declared| declared.shape.as_array());
    let Some(result) = result.filter(|result| operands.len() == 1 + result.rank()) else {
        let needs = "needs its shape, an array, and a size for each dimension of the result";
        return Err(InferError::new(OPCODE, needs));
    };
    check_sizes(e, OPCODE, &operands[1..])?;
    let shape = reshaped(e, operands[0], result)?;
    e.add(marker(DYNAMIC_RESHAPE, shape, Vec::new()), operands)
}

pub(super) fn reshape(e: &mut Emitter<'_>, x: InstrId, declared: &Declared) -> Result {
    let Some(result) = declared.shape.as_array() else {
        return Err(InferError::new("reshape", format!("cannot give {declared}")));
    };
    let dimensions = declared.bounded.iter().map(|&(_, dimension)| dimension as u8).collect();
    let shape = reshaped(e, x, result)?;
    e.add(marker(BOUNDED_RESHAPE, shape, dimensions), &[x])
}

fn reshaped(e: &Emitter<'_>, x: InstrId, result: &ArrayShape) -> Result<Shape> {
    crate::infer(e.module, &Op::Reshape(result.dims().into()), &[e.shape(x)])
}

pub(super) fn check_sizes(e: &Emitter<'_>, opcode: &'static str, sizes: &[InstrId]) -> Result<()> {
    let mut shapes = sizes.iter().map(|&size| e.shape(size));
    match shapes.find(|&shape| *shape != Shape::scalar(ElementType::S32)) {
        Some(shape) => Err(InferError::new(opcode, format!("a size must be s32[], not {shape}"))),
        None => Ok(()),
    }
}
