//! Conversions to and from the arrays of the `ndarray` crate.

use ndarray::{Array, ArrayView, ArrayViewD, Dimension, IxDyn, ShapeBuilder};

use crate::literal::collect;
use crate::{Literal, LiteralError, NativeType};

/// Copies the elements, whatever their strides.
impl<T: NativeType, D: Dimension> TryFrom<ArrayView<'_, T, D>> for Literal {
    type Error = LiteralError;

    fn try_from(view: ArrayView<'_, T, D>) -> Result<Self, LiteralError> {
        Self::from_vec(view.shape(), collect(view.iter().copied())?)
    }
}

/// Takes over the elements if they are row-major and fill their allocation, and copies them if not.
impl<T: NativeType, D: Dimension> TryFrom<Array<T, D>> for Literal {
    type Error = LiteralError;

    fn try_from(array: Array<T, D>) -> Result<Self, LiteralError> {
        if !array.is_standard_layout() {
            return array.view().try_into();
        }
        let (dims, len) = (array.shape().to_vec(), array.len());
        match array.into_raw_vec_and_offset() {
            (elements, _) if elements.len() == len => Self::from_vec(&dims, elements),
            (elements, start) => Self::from_slice(&dims, &elements[start.unwrap_or(0)..][..len]),
        }
    }
}

/// Borrows the elements, with the strides of the literal's layout.
impl<'a, T: NativeType, D: Dimension> TryFrom<&'a Literal> for ArrayView<'a, T, D> {
    type Error = LiteralError;

    fn try_from(literal: &'a Literal) -> Result<Self, LiteralError> {
        let (shape, elements) = (literal.array_shape()?, literal.as_slice()?);
        let strides =
            if elements.is_empty() { IxDyn::zeros(shape.rank()) } else { IxDyn(&shape.strides()) };
        let view = ArrayViewD::from_shape(IxDyn(shape.dims()).strides(strides), elements);
        view.expect("the elements fill the shape").into_dimensionality().map_err(|_| {
            LiteralError::WrongRank { shape: literal.shape().clone(), wanted: D::NDIM.unwrap_or(0) }
        })
    }
}

/// Copies the elements.
impl<T: NativeType, D: Dimension> TryFrom<&Literal> for Array<T, D> {
    type Error = LiteralError;

    fn try_from(literal: &Literal) -> Result<Self, LiteralError> {
        let view = ArrayView::<T, D>::try_from(literal)?;
        let mut strides = view.raw_dim();
        view.strides().iter().enumerate().for_each(|(d, &stride)| strides[d] = stride as usize);
        let elements = collect(literal.as_slice()?.iter().copied())?;
        Ok(Self::from_shape_vec(view.raw_dim().strides(strides), elements)
            .expect("the elements fill the shape"))
    }
}

/// Copies the elements.
impl<T: NativeType, D: Dimension> TryFrom<Literal> for Array<T, D> {
    type Error = LiteralError;

    fn try_from(literal: Literal) -> Result<Self, LiteralError> {
        (&literal).try_into()
    }
}

/// Copies the elements, whatever their strides.
impl<T: NativeType, D: Dimension> TryFrom<&Array<T, D>> for Literal {
    type Error = LiteralError;

    fn try_from(array: &Array<T, D>) -> Result<Self, LiteralError> {
        array.view().try_into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Layout;

    #[test]
    fn strides_survive_both_ways() {
        let array = ndarray::array![[1, 2, 3], [4, 5, 6]];
        assert_eq!(
            Literal::try_from(array.t()).unwrap(),
            Literal::matrix(&[[1, 4], [2, 5], [3, 6]])
        );
        assert_eq!(
            Literal::try_from(array.clone().slice_move(ndarray::s![1.., ..])).unwrap(),
            Literal::matrix(&[[4, 5, 6]])
        );
        let by_columns =
            Literal::try_from(array.clone()).unwrap().with_layout(Layout::column_major(2)).unwrap();
        assert_eq!(ndarray::Array2::<i32>::try_from(by_columns.clone()).unwrap(), array);
        assert_eq!(Literal::try_from(&array).unwrap().dims(), [2, 3]);
        let error = ndarray::ArrayView1::<i32>::try_from(&by_columns).unwrap_err();
        assert!(error.to_string().ends_with("as an array of 1 dimensions"), "{error}");
        assert_eq!(ndarray::ArrayD::<i32>::try_from(&by_columns).unwrap(), array.into_dyn());
    }
}
