use std::hash::{Hash, Hasher};
use std::sync::Arc;

use xla_float_mode::FloatMode;
use xla_shape::{ArrayShape, ElementType, Layout, Shape};

use crate::relayout::relayout;
use crate::{Bytes, LiteralError, NativeType, Scalar};

/// An array, tuple or token in host memory. Cheap to clone.
///
/// `==` compares element types, dimensions and the bits of corresponding elements, whatever the layouts. So a NaN
/// equals itself, and -0 does not equal +0.
#[derive(Clone)]
pub struct Literal {
    shape: Shape,
    data: Data,
}

#[derive(Clone)]
enum Data {
    Leaf(Bytes),
    Tuple(Arc<[Literal]>),
}

type Result<T> = std::result::Result<T, LiteralError>;

/// Constructors.
impl Literal {
    /// An array with no dimensions.
    pub fn scalar<T: NativeType>(value: T) -> Self {
        Self::from_scalar(T::ELEMENT_TYPE, value.into())
    }

    /// An array with no dimensions that holds `value` converted to `ty`.
    pub fn from_scalar(ty: ElementType, value: Scalar) -> Self {
        Self::from_scalars(ArrayShape::scalar(ty), [value]).expect("one element fits in memory")
    }

    /// A one-dimensional array.
    pub fn vector<T: NativeType>(values: &[T]) -> Self {
        Self::from_slice(&[values.len()], values).expect("a slice in memory has a valid shape")
    }

    /// A two-dimensional array, given by rows.
    pub fn matrix<T: NativeType, const COLUMNS: usize>(rows: &[[T; COLUMNS]]) -> Self {
        Self::from_slice(&[rows.len(), COLUMNS], rows.as_flattened())
            .expect("a slice in memory has a valid shape")
    }

    /// A row-major array that holds a copy of `values`.
    pub fn from_slice<T: NativeType>(dims: &[usize], values: &[T]) -> Result<Self> {
        Self::from_bytes(ArrayShape::new(T::ELEMENT_TYPE, dims)?, bytemuck::cast_slice(values))
    }

    /// A row-major array that takes over `values`, with no copy.
    pub fn from_vec<T: NativeType>(dims: &[usize], values: Vec<T>) -> Result<Self> {
        struct Elements<T>(Vec<T>);
        impl<T: NativeType> AsRef<[u8]> for Elements<T> {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }
        Self::from_shared(
            ArrayShape::new(T::ELEMENT_TYPE, dims)?,
            Bytes::from_owner(Elements(values)),
        )
    }

    /// An array that holds a copy of `bytes`, which are in the order of the shape's layout.
    pub fn from_bytes(shape: ArrayShape, bytes: &[u8]) -> Result<Self> {
        Self::from_shared(shape, Bytes::copy_from(bytes)?)
    }

    /// An array over `bytes`, which are in the order of the shape's layout.
    ///
    /// They are copied only if they are misaligned, or if a type narrower than a byte has its spare bits set otherwise
    /// than [`ElementType`] says.
    pub fn from_shared(shape: ArrayShape, mut bytes: Bytes) -> Result<Self> {
        let ty = shape.element_type();
        if bytes.len() != shape.byte_size() {
            return Err(LiteralError::WrongSize { shape: shape.into(), found: bytes.len() });
        }
        if !bytes.as_ptr().addr().is_multiple_of(ty.real_type().byte_size()) {
            bytes = Bytes::copy_from(&bytes)?;
        }
        if ty.bit_width() < 8 {
            let canonical: [u8; 256] =
                std::array::from_fn(|byte| Scalar::from_bits(ty, byte as u128).to_bits(ty) as u8);
            if bytes.iter().any(|&byte| canonical[usize::from(byte)] != byte) {
                bytes.make_mut()?.iter_mut().for_each(|byte| *byte = canonical[usize::from(*byte)]);
            }
        }
        Ok(Self { shape: shape.into(), data: Data::Leaf(bytes) })
    }

    /// An array of the first `values` converted to the shape's type, in the order of its layout. There must be enough.
    pub fn from_scalars(
        shape: ArrayShape,
        values: impl IntoIterator<Item = Scalar>,
    ) -> Result<Self> {
        let ty = shape.element_type();
        let mut bytes = Bytes::zeroed(shape.byte_size())?;
        let mut found = 0;
        let elements = bytes.make_mut()?.chunks_exact_mut(ty.byte_size());
        FloatMode::Ieee.run(|| {
            for (element, value) in elements.zip(values) {
                value.write(ty, element);
                found += ty.byte_size();
            }
        });
        if found != bytes.len() {
            return Err(LiteralError::WrongSize { shape: shape.into(), found });
        }
        Ok(Self { shape: shape.into(), data: Data::Leaf(bytes) })
    }

    /// A value of any shape with every bit clear.
    pub fn zeros(shape: &Shape) -> Result<Self> {
        let data = match shape {
            Shape::Array(array) => Data::Leaf(Bytes::zeroed(array.byte_size())?),
            Shape::Tuple(elements) => {
                Data::Tuple(elements.iter().map(Self::zeros).collect::<Result<_>>()?)
            }
            Shape::Token => Data::Leaf(Bytes::default()),
        };
        Ok(Self { shape: shape.clone(), data })
    }

    /// A tuple.
    pub fn tuple(elements: impl IntoIterator<Item = Literal>) -> Result<Self> {
        let elements: Arc<[Literal]> = elements.into_iter().collect();
        Ok(Self {
            shape: Shape::tuple(elements.iter().map(|element| element.shape.clone()))?,
            data: Data::Tuple(elements),
        })
    }

    /// A token.
    pub fn token() -> Self {
        Self { shape: Shape::Token, data: Data::Leaf(Bytes::default()) }
    }

    /// A value with the structure of `shape` whose arrays, depth first, are `arrays`. They keep their layouts.
    pub fn from_arrays(shape: &Shape, arrays: Vec<Literal>) -> Result<Self> {
        fn assemble(shape: &Shape, arrays: &mut std::vec::IntoIter<Literal>) -> Result<Literal> {
            match shape {
                Shape::Token => Ok(Literal::token()),
                Shape::Tuple(elements) => Literal::tuple(
                    elements
                        .iter()
                        .map(|shape| assemble(shape, arrays))
                        .collect::<Result<Vec<_>>>()?,
                ),
                Shape::Array(_) => {
                    let array = arrays.next().expect("the arrays were counted");
                    array.check_compatible(shape).map(|()| array)
                }
            }
        }
        if shape.arrays().len() != arrays.len() {
            return Err(LiteralError::WrongArrayCount {
                shape: shape.clone(),
                found: arrays.len(),
            });
        }
        assemble(shape, &mut arrays.into_iter())
    }
}

/// Access.
impl Literal {
    /// The shape, with its layouts.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The shape of an array.
    pub fn array_shape(&self) -> Result<&ArrayShape> {
        self.shape.as_array().ok_or_else(|| LiteralError::NotAnArray(self.shape.clone()))
    }

    /// The dimensions of an array. A tuple or token has none.
    pub fn dims(&self) -> &[usize] {
        self.shape.as_array().map_or(&[], ArrayShape::dims)
    }

    /// The elements of a tuple.
    pub fn as_tuple(&self) -> Option<&[Literal]> {
        match &self.data {
            Data::Tuple(elements) => Some(elements),
            Data::Leaf(_) => None,
        }
    }

    /// The value that the path `index` leads to.
    pub fn subliteral(&self, index: &[usize]) -> Option<&Literal> {
        index.iter().try_fold(self, |literal, &element| literal.as_tuple()?.get(element))
    }

    /// The arrays inside, depth first.
    pub fn arrays(&self) -> Vec<&Literal> {
        match &self.data {
            Data::Tuple(elements) => elements.iter().flat_map(Self::arrays).collect(),
            Data::Leaf(_) => self.shape.as_array().map(|_| self).into_iter().collect(),
        }
    }

    /// An array's bytes in the order of its layout. A tuple or token has none.
    pub fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Leaf(bytes) => bytes,
            Data::Tuple(_) => &[],
        }
    }

    /// The same bytes as [`bytes`](Self::bytes), in a handle that shares them.
    pub fn shared_bytes(&self) -> Bytes {
        match &self.data {
            Data::Leaf(bytes) => bytes.clone(),
            Data::Tuple(_) => Bytes::default(),
        }
    }

    /// An array's bytes, to change. Shared bytes are copied first.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        match &mut self.data {
            Data::Leaf(bytes) => bytes.make_mut(),
            Data::Tuple(_) => Err(LiteralError::NotAnArray(self.shape.clone())),
        }
    }

    /// An array's elements in the order of its layout.
    pub fn as_slice<T: NativeType>(&self) -> Result<&[T]> {
        self.check_type(T::ELEMENT_TYPE)?;
        bytemuck::checked::try_cast_slice(self.bytes()).map_err(|_| LiteralError::InvalidPred)
    }

    /// An array's elements in the order of its layout, to change. Shared elements are copied first.
    pub fn as_mut_slice<T: NativeType>(&mut self) -> Result<&mut [T]> {
        self.check_type(T::ELEMENT_TYPE)?;
        bytemuck::checked::try_cast_slice_mut(self.bytes_mut()?)
            .map_err(|_| LiteralError::InvalidPred)
    }

    /// An array's elements in row-major order, whatever its layout.
    pub fn to_vec<T: NativeType>(&self) -> Result<Vec<T>> {
        collect(self.to_row_major()?.as_slice()?.iter().copied())
    }

    /// The element at `index`, which is empty for a scalar.
    pub fn get<T: NativeType>(&self, index: &[usize]) -> Result<T> {
        self.check_type(T::ELEMENT_TYPE)?;
        let bytes = &self.bytes()[self.byte_offset(index)?..][..size_of::<T>()];
        bytemuck::checked::try_pod_read_unaligned(bytes).map_err(|_| LiteralError::InvalidPred)
    }

    /// The element at `index`, of whatever type.
    pub fn get_scalar(&self, index: &[usize]) -> Result<Scalar> {
        Ok(Scalar::read(
            self.array_shape()?.element_type(),
            &self.bytes()[self.byte_offset(index)?..],
        ))
    }

    /// Sets the element at `index` to `value` converted to the array's type.
    pub fn set(&mut self, index: &[usize], value: impl Into<Scalar>) -> Result<()> {
        let (ty, offset) = (self.array_shape()?.element_type(), self.byte_offset(index)?);
        let element = &mut self.bytes_mut()?[offset..];
        FloatMode::Ieee.run(|| value.into().write(ty, element));
        Ok(())
    }

    /// An array's elements in the order of its layout. A tuple or token has none.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + Clone {
        let ty = self.shape.as_array().map_or(ElementType::Pred, ArrayShape::element_type);
        self.bytes().chunks_exact(ty.byte_size()).map(move |bytes| Scalar::read(ty, bytes))
    }

    /// The one value of an array whose elements all have the same bits.
    pub fn as_splat(&self) -> Option<Scalar> {
        let (first, bytes) = (self.scalars().next()?, self.bytes());
        let width = self.shape.as_array()?.element_type().byte_size();
        (bytes[width..] == bytes[..bytes.len() - width]).then_some(first)
    }

    fn byte_offset(&self, index: &[usize]) -> Result<usize> {
        let shape = self.array_shape()?;
        let outside =
            || LiteralError::OutOfBounds { shape: self.shape.clone(), index: index.to_vec() };
        Ok(shape.offset_of(index).ok_or_else(outside)? * shape.element_type().byte_size())
    }

    fn check_type(&self, wanted: ElementType) -> Result<()> {
        match self.shape.as_array() {
            Some(shape) if shape.element_type() == wanted => Ok(()),
            _ => Err(LiteralError::WrongType { shape: self.shape.clone(), wanted }),
        }
    }

    fn check_compatible(&self, shape: &Shape) -> Result<()> {
        if self.shape.is_compatible(shape) {
            return Ok(());
        }
        Err(LiteralError::Incompatible { expected: shape.clone(), found: self.shape.clone() })
    }
}

/// Rearrangement and conversion. Each shares the bytes when they do not change.
impl Literal {
    /// The same value in the layouts of `shape`.
    pub fn relayout(&self, shape: &Shape) -> Result<Self> {
        if self.shape == *shape {
            return Ok(self.clone());
        }
        self.check_compatible(shape)?;
        let data = match (&self.data, shape) {
            (Data::Leaf(bytes), Shape::Array(to)) => {
                Data::Leaf(relayout(bytes, self.array_shape()?, to)?)
            }
            (Data::Tuple(elements), Shape::Tuple(to)) => Data::Tuple(
                elements
                    .iter()
                    .zip(to.iter())
                    .map(|(element, to)| element.relayout(to))
                    .collect::<Result<_>>()?,
            ),
            _ => unreachable!("the shapes are compatible and not equal"),
        };
        Ok(Self { shape: shape.clone(), data })
    }

    /// The same array in another layout.
    pub fn with_layout(&self, layout: Layout) -> Result<Self> {
        self.relayout(&self.array_shape()?.with_layout(layout)?.into())
    }

    /// The same value in the default layout throughout.
    pub fn to_row_major(&self) -> Result<Self> {
        self.relayout(&self.shape.to_row_major())
    }

    /// The same elements, in row-major order, under other dimensions.
    pub fn reshape(&self, dims: &[usize]) -> Result<Self> {
        Self::from_shared(
            ArrayShape::new(self.array_shape()?.element_type(), dims)?,
            self.to_row_major()?.shared_bytes(),
        )
    }
}

/// A vector of `elements`, or an error if it does not fit in memory.
pub(crate) fn collect<T>(elements: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    let too_large = LiteralError::OutOfMemory(elements.len().saturating_mul(size_of::<T>()));
    vector.try_reserve_exact(elements.len()).map_err(|_| too_large)?;
    vector.extend(elements);
    Ok(vector)
}

impl PartialEq for Literal {
    fn eq(&self, other: &Self) -> bool {
        match (&self.data, &other.data) {
            (Data::Tuple(a), Data::Tuple(b)) => a == b,
            _ => other.relayout(&self.shape).is_ok_and(|other| self.bytes() == other.bytes()),
        }
    }
}

impl Eq for Literal {}

/// Hashes the shape and a bounded sample of the elements, so that a large constant costs no more than a small one.
impl Hash for Literal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        const SAMPLES: usize = 32;
        self.as_tuple().hash(state);
        let Some(shape) = self.shape.as_array() else { return };
        (shape.element_type(), shape.dims()).hash(state);
        let (count, width, strides) =
            (shape.element_count(), shape.element_type().byte_size(), shape.strides());
        for mut position in (0..count).step_by((count / SAMPLES) | 1) {
            let mut offset = 0;
            for (size, stride) in shape.dims().iter().zip(&strides).rev() {
                offset += position % size * stride;
                position /= size;
            }
            state.write(&self.bytes()[offset * width..][..width]);
        }
    }
}

/// The elements in row-major order.
impl<T: NativeType> TryFrom<&Literal> for Vec<T> {
    type Error = LiteralError;

    fn try_from(literal: &Literal) -> Result<Self> {
        literal.to_vec()
    }
}

impl<T: NativeType> From<T> for Literal {
    fn from(value: T) -> Self {
        Self::scalar(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::hash::BuildHasher;

    #[test]
    fn a_write_does_not_reach_clones() {
        let original = Literal::from_vec(&[3], vec![1, 2, 3]).unwrap();
        let mut changed = original.clone();
        changed.set(&[1], 7).unwrap();
        assert_eq!(
            (original.to_vec::<i32>().unwrap(), changed.to_vec::<i32>().unwrap()),
            (vec![1, 2, 3], vec![1, 7, 3])
        );
    }

    #[test]
    fn equality_and_hashing_ignore_layout() {
        let rows = Literal::from_vec(&[5, 7, 67], (0..5 * 7 * 67).collect::<Vec<i16>>()).unwrap();
        let hasher = std::hash::RandomState::new();
        for order in [[0, 1, 2], [1, 2, 0], [2, 0, 1]] {
            let moved = rows.with_layout(Layout::new(&order).unwrap()).unwrap();
            assert_ne!(moved.bytes(), rows.bytes());
            assert_eq!(moved.get::<i16>(&[4, 2, 66]), rows.get(&[4, 2, 66]));
            assert_eq!(moved, rows);
            assert_eq!(hasher.hash_one(&moved), hasher.hash_one(&rows));
        }
    }

    #[test]
    fn narrow_types_are_stored_canonically() {
        let bytes = |ty| {
            Literal::from_bytes(ArrayShape::new(ty, &[2]).unwrap(), &[0x0f, 0])
                .unwrap()
                .bytes()
                .to_vec()
        };
        assert_eq!(bytes(ElementType::S4), [0xff, 0]);
        assert_eq!(bytes(ElementType::Pred), [1, 0]);
    }

    #[test]
    fn misuse_is_an_error() {
        assert!(matches!(Literal::from_slice(&[3], &[1u8]), Err(LiteralError::WrongSize { .. })));
        assert!(matches!(
            Literal::scalar(1u8).as_slice::<i8>(),
            Err(LiteralError::WrongType { .. })
        ));
        let vast = Shape::array(ElementType::C128, &[1 << 48]).unwrap();
        assert!(matches!(Literal::zeros(&vast), Err(LiteralError::OutOfMemory(_))));
        assert!(
            Literal::from_vec::<f64>(&[0], vec![]).unwrap().as_slice::<f64>().unwrap().is_empty()
        );
    }
}
