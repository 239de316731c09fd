//! Conversions to and from the arrays of the `ndarray` crate.

use ndarray::{Array, ArrayD, ArrayView, ArrayViewD, Dimension, IxDyn, ShapeBuilder};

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
impl<'a, T: NativeType> TryFrom<&'a Literal> for ArrayViewD<'a, T> {
    type Error = LiteralError;

    fn try_from(literal: &'a Literal) -> Result<Self, LiteralError> {
        let (shape, elements) = (literal.array_shape()?, literal.as_slice()?);
        let strides =
            if elements.is_empty() { IxDyn::zeros(shape.rank()) } else { IxDyn(&shape.strides()) };
        Ok(Self::from_shape(IxDyn(shape.dims()).strides(strides), elements)
            .expect("the elements fill the shape"))
    }
}

/// Copies the elements.
impl<T: NativeType> TryFrom<&Literal> for ArrayD<T> {
    type Error = LiteralError;

    fn try_from(literal: &Literal) -> Result<Self, LiteralError> {
        let view = ArrayViewD::<T>::try_from(literal)?;
        let strides: Vec<_> = view.strides().iter().map(|&stride| stride as usize).collect();
        let elements = collect(literal.as_slice()?.iter().copied())?;
        Ok(Self::from_shape_vec(view.raw_dim().strides(IxDyn(&strides)), elements)
            .expect("the elements fill the shape"))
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
        assert_eq!(ArrayD::<i32>::try_from(&by_columns).unwrap(), array.into_dyn());
    }
}
