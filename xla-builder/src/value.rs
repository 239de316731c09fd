//! The handle that ops take and give, and what may stand in its place.

use std::fmt;

use xla_hlo::Op;
use xla_literal::{Literal, NativeType, Scalar};
use xla_shape::{ArrayShape, Dims, ElementType, Shape};

use crate::XlaBuilder;
use crate::scopes::Node;

/// The result of an op: a handle that is free to copy.
#[derive(Clone, Copy)]
pub struct Value<'b> {
    pub(crate) builder: &'b XlaBuilder,
    /// `None` after a mistake.
    pub(crate) node: Option<Node>,
}

impl<'b> Value<'b> {
    /// The builder that made it.
    pub fn builder(self) -> &'b XlaBuilder {
        self.builder
    }

    /// Its shape. After a mistake it is `f32[]`, which nothing will depend on.
    pub fn shape(self) -> Shape {
        self.node
            .and_then(|node| self.builder.shape_of(node))
            .unwrap_or(Shape::scalar(ElementType::F32))
    }

    /// The element type of an array.
    pub fn element_type(self) -> ElementType {
        self.array().element_type()
    }

    /// The dimensions of an array. After a mistake they are eight ones, so that indexing them does not panic before
    /// [`build`](XlaBuilder::build) can report it.
    pub fn dims(self) -> Dims {
        self.array().dims().into()
    }

    /// The number of dimensions of an array.
    pub fn rank(self) -> usize {
        self.array().rank()
    }

    /// The size of an array along `axis`. An axis that it lacks is a mistake, and gives 1.
    #[track_caller]
    pub fn size(self, axis: isize) -> usize {
        self.dims().get(self.dimension(axis)).copied().unwrap_or(1)
    }

    /// Gives the value a name in HLO text and profiles.
    pub fn named(self, name: &str) -> Self {
        if let Some(node) = self.node {
            self.builder.set_name(node, name);
        }
        self
    }

    /// A scalar of this array's type. A number that an integer type cannot hold is a mistake.
    #[track_caller]
    pub fn scalar_like(self, value: impl Into<Scalar>) -> Self {
        let (value, ty) = (value.into(), self.element_type());
        let converted = value.convert(ty);
        let holds = match (converted.as_integer(), value.as_integer()) {
            (Some(converted), Some(value)) => converted == value,
            (Some(_), None) => converted.to_complex() == value.to_complex(),
            (None, _) => ty.is_complex() || value.to_complex().im == 0.0,
        };
        if !holds {
            return self
                .builder
                .fail(format!("{} is not a value of type {ty}", value.display(ElementType::F64)));
        }
        self.builder.constant(Literal::from_scalar(ty, value))
    }

    /// An array of this one's shape, filled with `value`.
    #[track_caller]
    pub fn full_like(self, value: impl Into<Scalar>) -> Self {
        self.scalar_like(value).broadcast(&self.dims())
    }

    /// The op that is given a tuple reports it, so a stand-in is enough here.
    pub(crate) fn array(self) -> ArrayShape {
        match self.node.and_then(|node| self.builder.shape_of(node)) {
            Some(shape) => {
                shape.as_array().cloned().unwrap_or(ArrayShape::scalar(ElementType::F32))
            }
            None => ArrayShape::new(ElementType::F32, &[1; 8]).expect("it is small"),
        }
    }

    #[track_caller]
    pub(crate) fn apply(self, op: Op) -> Self {
        self.builder.op(op, &[self])
    }

    /// The dimension number of `axis`; 0 after recording a mistake.
    #[track_caller]
    pub(crate) fn dimension(self, axis: isize) -> usize {
        self.dimension_among(axis, self.rank())
    }

    #[track_caller]
    pub(crate) fn dimension_among(self, axis: isize, rank: usize) -> usize {
        let dimension = from_either_end(axis, rank);
        if dimension.is_none() {
            self.builder.fail(format!("axis {axis} is out of range for {}", self.shape()));
        }
        dimension.unwrap_or(0)
    }
}

/// One of `count` places, counted from the end if `index` is negative.
pub(crate) fn from_either_end(index: isize, count: usize) -> Option<usize> {
    let place = usize::try_from(index).ok().or(count.checked_add_signed(index))?;
    (place < count).then_some(place)
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.node.is_some() {
            write!(f, "Value({})", self.shape())
        } else {
            f.write_str("Value(invalid)")
        }
    }
}

/// A [`Value`], or a Rust number that takes the element type of the value beside it.
pub trait Operand<'b> {
    /// This operand as a value.
    #[track_caller]
    fn beside(self, partner: Value<'b>) -> Value<'b>;
}

impl<'b> Operand<'b> for Value<'b> {
    fn beside(self, _: Value<'b>) -> Value<'b> {
        self
    }
}

impl<'b, T: NativeType> Operand<'b> for T {
    fn beside(self, partner: Value<'b>) -> Value<'b> {
        partner.scalar_like(self)
    }
}

/// What a closure may take or give: one [`Value`], or an array, tuple or `Vec` of them.
pub trait Values<'b>: Sized {
    /// The values, in order.
    fn into_values(self) -> Vec<Value<'b>>;

    /// The inverse of [`into_values`](Self::into_values), given as many values as it gave.
    fn from_values(values: Vec<Value<'b>>) -> Self;
}

impl<'b> Values<'b> for Value<'b> {
    fn into_values(self) -> Vec<Self> {
        vec![self]
    }

    fn from_values(values: Vec<Self>) -> Self {
        values[0]
    }
}

impl<'b, const N: usize> Values<'b> for [Value<'b>; N] {
    fn into_values(self) -> Vec<Value<'b>> {
        self.into()
    }

    fn from_values(values: Vec<Value<'b>>) -> Self {
        std::array::from_fn(|i| values[i])
    }
}

impl<'b> Values<'b> for Vec<Value<'b>> {
    fn into_values(self) -> Self {
        self
    }

    fn from_values(values: Self) -> Self {
        values
    }
}

macro_rules! tuples_of_values {
    ($(($($name:ident)*))*) => {$(
        impl<'b> Values<'b> for ($(tuples_of_values!(@value 'b $name),)*) {
            fn into_values(self) -> Vec<Value<'b>> {
                let ($($name,)*) = self;
                vec![$($name),*]
            }

            fn from_values(values: Vec<Value<'b>>) -> Self {
                let [$($name),*] = Values::from_values(values);
                ($($name,)*)
            }
        }
    )*};
    (@value $lifetime:lifetime $name:ident) => { Value<$lifetime> };
}

tuples_of_values!((a b) (a b c) (a b c d) (a b c d e) (a b c d e f));
