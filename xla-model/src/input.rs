//! What may be given for an input.

use xla_hlo::interchange::Port;
use xla_literal::{ElementType, Literal, LiteralError, NativeType, npz};

use crate::error::{Result, bad_file, bad_input};

/// An array for one input of a model: a slice or `Vec`, a [`Literal`], or an array or view of `ndarray`.
///
/// A slice has the input's own sizes, of which its length may settle one. [`Input::shaped`] states them.
pub struct Input(Kind);

enum Kind {
    Shaped(Result<Literal, LiteralError>),
    Flat(Result<Literal, LiteralError>),
    /// One that could not be read is an error only if it is used.
    NumPy(npz::Entry),
}

impl Input {
    /// Elements in row-major order, under these dimensions.
    pub fn shaped<T: NativeType>(dims: &[usize], elements: &[T]) -> Self {
        Self(Kind::Shaped(Literal::from_slice(dims, elements)))
    }

    pub(crate) fn of_numpy(entry: npz::Entry) -> Self {
        Self(Kind::NumPy(entry))
    }

    pub(crate) fn into_literal(self, port: &Port) -> Result<Literal> {
        match self.0 {
            Kind::Shaped(literal) => literal.map_err(bad_input),
            Kind::Flat(vector) => unflatten(&vector.map_err(bad_input)?, port),
            Kind::NumPy(entry) => {
                // NumPy has no name for bf16 or the f8 types, and only one such type has two bytes.
                let array = entry.map_err(bad_file)?;
                let own = array.literal.array_shape().map_err(bad_file)?.element_type();
                let is_bf16 = array.is_void && own.byte_size() == 2;
                let ty = if is_bf16 { ElementType::BF16 } else { port.element_type() };
                array.into_literal_as(ty).map_err(bad_file)
            }
        }
    }

    /// Its value, if it is one integer with no dimensions.
    pub(crate) fn as_index(&self) -> Option<usize> {
        let literal = match &self.0 {
            Kind::Shaped(literal) | Kind::Flat(literal) => literal.as_ref().ok()?,
            Kind::NumPy(entry) => &entry.as_ref().ok()?.literal,
        };
        literal.get_scalar(&[]).ok()?.as_integer()?.try_into().ok()
    }
}

fn unflatten(vector: &Literal, port: &Port) -> Result<Literal> {
    let (length, sizes) = (vector.dims()[0], port.sizes());
    let fixed = sizes.iter().filter_map(|size| size.fixed());
    if sizes.len() - fixed.clone().count() > 1 {
        return Err(bad_input("a slice does not tell its sizes; use `Input::shaped`"));
    }
    let rest = length.checked_div(fixed.fold(1, usize::saturating_mul)).unwrap_or(0);
    let dims: Vec<_> = sizes.iter().map(|size| size.fixed().unwrap_or(rest)).collect();
    vector.reshape(&dims).map_err(|_| bad_input(format_args!("{length} elements do not fill it")))
}

impl From<Literal> for Input {
    fn from(literal: Literal) -> Self {
        Self(Kind::Shaped(Ok(literal)))
    }
}

impl From<&Literal> for Input {
    fn from(literal: &Literal) -> Self {
        literal.clone().into()
    }
}

impl<T: NativeType> From<&[T]> for Input {
    fn from(elements: &[T]) -> Self {
        Self(Kind::Flat(Literal::from_slice(&[elements.len()], elements)))
    }
}

impl<T: NativeType, const N: usize> From<&[T; N]> for Input {
    fn from(elements: &[T; N]) -> Self {
        elements[..].into()
    }
}

impl<T: NativeType> From<&Vec<T>> for Input {
    fn from(elements: &Vec<T>) -> Self {
        elements[..].into()
    }
}

impl<T: NativeType> From<Vec<T>> for Input {
    fn from(elements: Vec<T>) -> Self {
        Self(Kind::Flat(Literal::from_vec(&[elements.len()], elements)))
    }
}

#[cfg(feature = "ndarray")]
mod of_ndarray {
    use ndarray::{Array, ArrayBase, ArrayView, Data, Dimension};

    use super::{Input, Kind, NativeType};

    impl<T: NativeType, D: Dimension> From<Array<T, D>> for Input {
        fn from(array: Array<T, D>) -> Self {
            Self(Kind::Shaped(array.try_into()))
        }
    }

    impl<T: NativeType, D: Dimension> From<ArrayView<'_, T, D>> for Input {
        fn from(view: ArrayView<'_, T, D>) -> Self {
            match view.as_slice() {
                Some(elements) => Self::shaped(view.shape(), elements),
                None => Self(Kind::Shaped(view.try_into())),
            }
        }
    }

    impl<S: Data<Elem: NativeType>, D: Dimension> From<&ArrayBase<S, D>> for Input {
        fn from(array: &ArrayBase<S, D>) -> Self {
            array.view().into()
        }
    }
}
