//! The inputs and outputs of a program whose sizes may be open.

use std::fmt;
use std::sync::Arc;

use xla_shape::{ArrayShape, Dims, ElementType};

/// An array that goes into a program or comes out of it. It is displayed as its type: `f32[batch,3]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    name: Arc<str>,
    element_type: ElementType,
    sizes: Arc<[Size]>,
}

/// The size of one dimension of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Size {
    /// The same in every call.
    Fixed(usize),
    /// Chosen by each call: a symbol, or a formula of symbols.
    Named(Arc<str>),
    /// Chosen by each call.
    Unknown,
}

impl Port {
    /// The name may be empty.
    pub fn new(
        name: &str,
        element_type: ElementType,
        sizes: impl IntoIterator<Item = Size>,
    ) -> Self {
        Self { name: name.into(), element_type, sizes: sizes.into_iter().collect() }
    }

    /// One whose sizes are all fixed.
    pub fn of_shape(name: &str, shape: &ArrayShape) -> Self {
        Self::new(name, shape.element_type(), shape.dims().iter().copied().map(Size::Fixed))
    }

    /// Empty if the program gives it none.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// One for each dimension.
    pub fn sizes(&self) -> &[Size] {
        &self.sizes
    }

    /// Its row-major shape, if all its sizes are fixed.
    pub fn shape(&self) -> Option<ArrayShape> {
        let dims: Dims = self.sizes.iter().map(Size::fixed).collect::<Option<_>>()?;
        ArrayShape::new(self.element_type, &dims).ok()
    }

    /// Whether `dims` has its rank and its fixed sizes.
    pub fn admits(&self, dims: &[usize]) -> bool {
        let fits = |(size, &given): (&Size, &usize)| size.fixed().is_none_or(|size| size == given);
        self.sizes.len() == dims.len() && self.sizes.iter().zip(dims).all(fits)
    }
}

impl Size {
    /// The number, if it is fixed.
    pub fn fixed(&self) -> Option<usize> {
        if let Self::Fixed(size) = self { Some(*size) } else { None }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<_> = self.sizes.iter().map(Size::to_string).collect();
        write!(f, "{}[{}]", self.element_type, sizes.join(","))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Named(name) => f.write_str(&name.replace(char::is_control, "\u{fffd}")),
            Self::Unknown => f.write_str("?"),
        }
    }
}
