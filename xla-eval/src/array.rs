//! Row-major arrays as runs of bit patterns, and walks over their indices.

use xla_hlo::{ArrayShape, Dims, ElementType, Literal, Scalar, Shape};
use xla_literal::{Bytes, LiteralError};

use crate::Result;

/// The stored bits of one element. Moving them never changes a NaN.
pub(crate) type Bits = u128;

/// An operand that is known to be a row-major array.
#[derive(Clone, Copy)]
pub(crate) struct Array<'a> {
    pub shape: &'a ArrayShape,
    pub ty: ElementType,
    pub literal: &'a Literal,
    bytes: &'a [u8],
}

impl<'a> Array<'a> {
    pub fn new(literal: &'a Literal) -> Self {
        let shape =
            literal.shape().as_array().expect("the verifier checked that the operand is an array");
        Self { shape, ty: shape.element_type(), literal, bytes: literal.bytes() }
    }

    pub fn all(literals: &'a [Literal]) -> Vec<Self> {
        literals.iter().map(Self::new).collect()
    }

    pub fn dims(self) -> &'a [usize] {
        self.shape.dims()
    }

    pub fn bits(self, offset: usize) -> Bits {
        load(self.bytes, self.ty.byte_size(), offset)
    }

    pub fn scalar(self, offset: usize) -> Scalar {
        Scalar::from_bits(self.ty, self.bits(offset))
    }

    pub fn integer(self, offset: usize) -> i128 {
        self.scalar(offset).as_integer().expect("the verifier checked that indices are integers")
    }
}

/// A result that is being written.
pub(crate) struct Output<'a> {
    bytes: &'a mut [u8],
    width: usize,
}

impl Output<'_> {
    pub fn bits(&self, offset: usize) -> Bits {
        load(self.bytes, self.width, offset)
    }

    pub fn set(&mut self, offset: usize, bits: Bits) {
        let element = &mut self.bytes[offset * self.width..][..self.width];
        element.iter_mut().zip(bits.to_le_bytes()).for_each(|(byte, value)| *byte = value);
    }
}

fn load(bytes: &[u8], width: usize, offset: usize) -> Bits {
    bytes[offset * width..][..width]
        .iter()
        .rev()
        .fold(0, |bits, &byte| bits << 8 | Bits::from(byte))
}

/// A vector of `items`, or an error if it does not fit in memory.
pub(crate) fn list<T>(items: impl ExactSizeIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut list = Vec::new();
    list.try_reserve_exact(items.len())
        .map_err(|_| LiteralError::OutOfMemory(items.len() * size_of::<T>()))?;
    for item in items {
        list.push(item?);
    }
    Ok(list)
}

/// A value of `shape`, an array or a tuple of arrays, whose arrays start as zeros and are written by `fill`.
pub(crate) fn build(shape: &Shape, fill: impl FnOnce(&mut [Output<'_>]) -> Result<()>) -> Result {
    build_once(shape, Box::new(fill))
}

type Fill<'a> = Box<dyn FnOnce(&mut [Output<'_>]) -> Result<()> + 'a>;

/// Not generic, so that it is compiled once.
fn build_once(shape: &Shape, fill: Fill<'_>) -> Result {
    let shapes = shape.arrays();
    let mut buffers = shapes
        .iter()
        .map(|shape| Ok(Bytes::zeroed(shape.byte_size())?))
        .collect::<Result<Vec<_>>>()?;
    let outputs = buffers.iter_mut().zip(&shapes).map(|(buffer, shape)| {
        Ok(Output { bytes: buffer.make_mut()?, width: shape.element_type().byte_size() })
    });
    fill(&mut outputs.collect::<Result<Vec<_>>>()?)?;
    let arrays = shapes
        .into_iter()
        .zip(buffers)
        .map(|(shape, buffer)| Ok(Literal::from_shared(shape.clone(), buffer)?));
    Ok(Literal::from_arrays(shape, arrays.collect::<Result<_>>()?)?)
}

/// An array of `shape` with these elements, in order.
pub(crate) fn collect(shape: &Shape, elements: impl Iterator<Item = Bits>) -> Result {
    build(shape, |outputs| {
        elements.enumerate().for_each(|(offset, bits)| outputs[0].set(offset, bits));
        Ok(())
    })
}

/// Every index of an array with these dimensions, in row-major order.
pub(crate) fn indices(dims: &[usize]) -> impl Iterator<Item = Dims> + use<> {
    let dims = Dims::from_slice(dims);
    let first = (!dims.contains(&0)).then(|| Dims::from_elem(0, dims.len()));
    std::iter::successors(first, move |index| {
        let carry = (0..dims.len()).rfind(|&dimension| index[dimension] + 1 < dims[dimension])?;
        let mut next = Dims::from_slice(index);
        next[carry] += 1;
        next[carry + 1..].fill(0);
        Some(next)
    })
}

/// The offset of `index` under `strides`. Arithmetic wraps, so that a stride may stand for a negative one.
pub(crate) fn offset(index: &[usize], strides: &[usize]) -> usize {
    index.iter().zip(strides).fold(0, |sum, (&i, &stride)| sum.wrapping_add(i.wrapping_mul(stride)))
}

/// The offsets of the elements of a strided view, in row-major order.
pub(crate) fn offsets(
    dims: &[usize],
    start: usize,
    strides: Dims,
) -> impl Iterator<Item = usize> + use<> {
    indices(dims).map(move |index| start.wrapping_add(offset(&index, &strides)))
}

/// The offsets within `shape` of the indices that vary only in `dimensions`.
pub(crate) fn offsets_along(
    shape: &ArrayShape,
    dimensions: &[usize],
) -> impl Iterator<Item = usize> + use<> {
    offsets(&pick(shape.dims(), dimensions), 0, pick(&shape.strides(), dimensions))
}

pub(crate) fn pick(values: &[usize], positions: &[usize]) -> Dims {
    positions.iter().map(|&position| values[position]).collect()
}

/// The dimensions below `rank` that none of `lists` names.
pub(crate) fn other_dimensions(rank: usize, lists: &[&[usize]]) -> Dims {
    (0..rank).filter(|dimension| !lists.iter().any(|list| list.contains(dimension))).collect()
}
