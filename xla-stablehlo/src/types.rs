//! The types of values.

use std::fmt;
use std::sync::Arc;

use xla_hlo::interchange::Declared;
use xla_hlo::{ArrayShape, Dims, ElementType, Shape};

pub(crate) const DYNAMIC_SHAPES: &str = "dynamic shapes are not supported without a bound";
pub(crate) const QUANTISED_TYPES: &str = "quantised types are not supported";

/// A shape, or why the type has none. That is an error only if the translation needs the shape.
pub(crate) type Type = Result<Declared, NoShape>;

#[derive(Clone)]
pub(crate) enum NoShape {
    Unsupported(Arc<str>),
    Open(OpenType),
}

/// A tensor type in which some sizes may be unknown.
#[derive(Clone)]
pub(crate) struct OpenType {
    pub element: ElementType,
    pub sizes: Arc<[Option<usize>]>,
}

/// A tensor type. A size that is not known may have a bound, at the same position in `bounds`.
pub(crate) fn tensor_type(
    element: Type,
    sizes: &[Option<usize>],
    bounds: &[Option<usize>],
) -> Type {
    let element = scalar_type(element)?;
    let at_bound = |(i, size): (usize, &Option<usize>)| size.or(bounds.get(i).copied().flatten());
    let dims: Option<Dims> = sizes.iter().enumerate().map(at_bound).collect();
    let dims = dims.ok_or_else(|| match bounds.iter().any(Option::is_some) {
        true => DYNAMIC_SHAPES.into(),
        false => NoShape::Open(OpenType { element, sizes: sizes.into() }),
    })?;
    let bounded: Dims = (0..sizes.len()).filter(|&i| sizes[i].is_none()).collect();
    let shape = ArrayShape::new(element, &dims).map_err(|error| error.to_string())?;
    Ok(Declared::array(shape, &bounded))
}

pub(crate) fn tuple_type(elements: Vec<Type>) -> Type {
    let elements = elements.into_iter().collect::<Result<Vec<_>, _>>();
    let elements = elements.map_err(|reason| reason.to_string())?;
    Ok(Declared::tuple(&elements).map_err(|error| error.to_string())?)
}

/// A type that is not a tensor, as the type of a tensor's elements.
pub(crate) fn scalar_type(ty: Type) -> Result<ElementType, NoShape> {
    let shape = ty.map_err(|reason| reason.to_string())?.shape;
    let scalar = shape.as_array().filter(|array| array.is_scalar());
    Ok(scalar.ok_or_else(|| format!("{shape} is not an element type"))?.element_type())
}

pub(crate) fn of_element(ty: ElementType) -> Declared {
    Shape::scalar(ty).into()
}

/// Any tensor type, with its sizes at their bounds.
pub(crate) fn open_type(ty: &Type) -> Option<OpenType> {
    match ty {
        Ok(declared) => declared.shape.as_array().map(|array| OpenType {
            element: array.element_type(),
            sizes: array.dims().iter().copied().map(Some).collect(),
        }),
        Err(NoShape::Open(open)) => Some(open.clone()),
        Err(NoShape::Unsupported(_)) => None,
    }
}

impl OpenType {
    pub fn admits(&self, array: &ArrayShape) -> bool {
        let fits = |(size, given): (&Option<usize>, &usize)| size.is_none_or(|size| size == *given);
        (array.element_type(), array.rank()) == (self.element, self.sizes.len())
            && self.sizes.iter().zip(array.dims()).all(fits)
    }
}

impl fmt::Display for OpenType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |size: &Option<usize>| size.map_or("?".into(), |size| size.to_string());
        write!(f, "{}[{}]", self.element, self.sizes.iter().map(size).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Display for NoShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unsupported(reason) => reason,
            Self::Open(_) => DYNAMIC_SHAPES,
        })
    }
}

impl From<&str> for NoShape {
    fn from(reason: &str) -> Self {
        Self::Unsupported(reason.into())
    }
}

impl From<String> for NoShape {
    fn from(reason: String) -> Self {
        Self::Unsupported(reason.into())
    }
}
