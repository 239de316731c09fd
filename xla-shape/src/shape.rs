use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use crate::layout::Commas;
use crate::limits::{MAX_TUPLE_DEPTH, MAX_TUPLE_NODES};
use crate::{ArrayShape, Dims, ElementType, ShapeError};

/// The type of a value. Cheap to clone.
///
/// `==` compares layouts too; [`is_compatible`](Self::is_compatible) does not.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Shape {
    /// A dense array.
    Array(ArrayShape),
    /// A fixed list of values, made by [`Shape::tuple`].
    Tuple(TupleShape),
    /// A value with no data, which orders side effects.
    Token,
}

/// The elements of a tuple shape, as a slice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TupleShape {
    elements: Arc<[Shape]>,
    depth: u16,
    nodes: u32,
    byte_size: usize,
}

/// The path from a shape to one inside it: an element number for each level of tuple.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ShapeIndex(Dims);

impl Shape {
    /// A row-major array shape, if it is within the [`limits`](crate::limits).
    pub fn array(element_type: ElementType, dims: &[usize]) -> Result<Self, ShapeError> {
        ArrayShape::new(element_type, dims).map(Self::Array)
    }

    /// The shape of one element.
    pub const fn scalar(element_type: ElementType) -> Self {
        Self::Array(ArrayShape::scalar(element_type))
    }

    /// A tuple shape, if it is within the [`limits`](crate::limits).
    pub fn tuple(elements: impl IntoIterator<Item = Shape>) -> Result<Self, ShapeError> {
        TupleShape::new(elements.into_iter().collect()).map(Self::Tuple)
    }

    /// The array, if this is one.
    pub fn as_array(&self) -> Option<&ArrayShape> {
        match self {
            Self::Array(array) => Some(array),
            Self::Tuple(_) | Self::Token => None,
        }
    }

    /// The elements, if this is a tuple.
    pub fn as_tuple(&self) -> Option<&[Shape]> {
        match self {
            Self::Tuple(elements) => Some(elements),
            Self::Array(_) | Self::Token => None,
        }
    }

    /// The bytes of all the arrays inside.
    pub fn byte_size(&self) -> usize {
        match self {
            Self::Array(array) => array.byte_size(),
            Self::Tuple(tuple) => tuple.byte_size,
            Self::Token => 0,
        }
    }

    /// The length of [`subshapes`](Self::subshapes), in constant time.
    pub fn subshape_count(&self) -> usize {
        match self {
            Self::Tuple(tuple) => 1 + tuple.nodes as usize,
            Self::Array(_) | Self::Token => 1,
        }
    }

    /// The shape that `index` leads to.
    pub fn subshape(&self, index: &[usize]) -> Option<&Shape> {
        index.iter().try_fold(self, |shape, &element| shape.as_tuple()?.get(element))
    }

    /// This shape and every shape inside it, each tuple before its elements.
    pub fn subshapes(&self) -> Vec<(ShapeIndex, &Shape)> {
        let mut found = Vec::new();
        let mut pending = vec![(ShapeIndex::default(), self)];
        while let Some((index, shape)) = pending.pop() {
            let elements = shape.as_tuple().unwrap_or_default();
            pending.extend(
                elements.iter().enumerate().rev().map(|(i, element)| (index.child(i), element)),
            );
            found.push((index, shape));
        }
        found
    }

    /// The arrays and tokens inside, depth first.
    pub fn leaves(&self) -> Vec<(ShapeIndex, &Shape)> {
        let mut shapes = self.subshapes();
        shapes.retain(|(_, shape)| shape.as_tuple().is_none());
        shapes
    }

    /// The arrays inside, depth first.
    pub fn arrays(&self) -> Vec<&ArrayShape> {
        self.subshapes().into_iter().filter_map(|(_, shape)| shape.as_array()).collect()
    }

    /// Whether every array inside has the default layout.
    pub fn is_row_major(&self) -> bool {
        match self {
            Self::Array(array) => array.is_row_major(),
            Self::Tuple(elements) => elements.iter().all(Self::is_row_major),
            Self::Token => true,
        }
    }

    /// The same shape with the default layout throughout.
    pub fn to_row_major(&self) -> Self {
        match self {
            Self::Array(array) => Self::Array(array.to_row_major()),
            Self::Tuple(tuple) if !self.is_row_major() => Self::Tuple(TupleShape {
                elements: tuple.iter().map(Self::to_row_major).collect(),
                ..*tuple
            }),
            Self::Tuple(_) | Self::Token => self.clone(),
        }
    }

    /// Whether the shapes are equal but for their layouts.
    pub fn is_compatible(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Array(a), Self::Array(b)) => a.is_compatible(b),
            (Self::Tuple(a), Self::Tuple(b)) => {
                a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.is_compatible(b))
            }
            (Self::Token, Self::Token) => true,
            _ => false,
        }
    }
}

impl TupleShape {
    fn new(elements: Arc<[Shape]>) -> Result<Self, ShapeError> {
        let (mut depth, mut nodes, mut byte_size) = (1, elements.len(), 0usize);
        for element in elements.iter() {
            byte_size = byte_size.saturating_add(element.byte_size());
            if let Shape::Tuple(inner) = element {
                depth = depth.max(inner.depth + 1);
                nodes = nodes.saturating_add(inner.nodes as usize);
            }
        }
        if usize::from(depth) > MAX_TUPLE_DEPTH {
            return Err(ShapeError::TupleTooDeep);
        }
        if nodes > MAX_TUPLE_NODES || byte_size > isize::MAX as usize / 2 {
            return Err(ShapeError::TupleTooLarge);
        }
        Ok(Self { elements, depth, nodes: nodes as u32, byte_size })
    }
}

impl Deref for TupleShape {
    type Target = [Shape];

    fn deref(&self) -> &[Shape] {
        &self.elements
    }
}

impl From<ArrayShape> for Shape {
    fn from(array: ArrayShape) -> Self {
        Self::Array(array)
    }
}

/// HLO's syntax, such as `(f32[2,3], token[])`.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Array(array) => array.fmt(f),
            Self::Token => f.write_str("token[]"),
            Self::Tuple(elements) => {
                f.write_str("(")?;
                for (i, element) in elements.iter().enumerate() {
                    write!(f, "{}{element}", if i == 0 { "" } else { ", " })?;
                }
                f.write_str(")")
            }
        }
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl ShapeIndex {
    /// The path to element `element` of the tuple at this path.
    pub fn child(&self, element: usize) -> Self {
        Self(self.iter().copied().chain([element]).collect())
    }
}

impl From<&[usize]> for ShapeIndex {
    fn from(path: &[usize]) -> Self {
        Self(Dims::from_slice(path))
    }
}

impl Deref for ShapeIndex {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl fmt::Display for ShapeIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}", Commas(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaves_come_depth_first() {
        let inner =
            Shape::tuple([Shape::Token, Shape::tuple([]).unwrap(), Shape::scalar(ElementType::S8)])
                .unwrap();
        let outer = Shape::tuple([inner, Shape::scalar(ElementType::F32)]).unwrap();
        let leaves: Vec<_> =
            outer.leaves().iter().map(|(index, shape)| format!("{index} {shape}")).collect();
        assert_eq!(leaves, ["{0,0} token[]", "{0,2} s8[]", "{1} f32[]"]);
        assert_eq!((outer.byte_size(), outer.subshape_count()), (5, outer.subshapes().len()));
    }

    #[test]
    fn tuples_cannot_grow_without_bound() {
        let deep = (0..100).try_fold(Shape::Token, |shape, _| Shape::tuple([shape]));
        assert_eq!(deep, Err(ShapeError::TupleTooDeep));
        let doubled =
            (0..40).try_fold(Shape::Token, |shape, _| Shape::tuple([shape.clone(), shape]));
        assert_eq!(doubled, Err(ShapeError::TupleTooLarge));
    }
}
