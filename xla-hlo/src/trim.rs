//! Results with bounded dynamic dimensions.

use xla_literal::{Literal, LiteralError};
use xla_shape::{ArrayShape, Dims, Shape};

use crate::Module;
use crate::interchange::Place;

impl Module {
    /// Cuts the arrays of a result down to their real sizes. For most modules that is the result as it is.
    ///
    /// A program that was read with a result such as `f32[<=8]` gives a pair: that result with each dimension at its
    /// bound and filled up with zeros, and an `s32` vector of the sizes of the dynamic dimensions, depth first.
    pub fn trim_result(&self, result: Literal) -> Result<Literal, LiteralError> {
        let places = self.bounded_dimensions();
        if places.is_empty() {
            return Ok(result);
        }
        let expected = self.entry().result_shape();
        let (Some([padded, sizes]), true) =
            (result.as_tuple(), result.shape().is_compatible(expected))
        else {
            let (expected, found) = (expected.clone(), result.shape().clone());
            return Err(LiteralError::Incompatible { expected, found });
        };
        let mut sizes = places.iter().zip(sizes.as_slice::<i32>()?.iter().copied()).peekable();
        trim(padded, &mut Vec::new(), &mut sizes)
    }

    /// The shape that [`trim_result`](Self::trim_result) gives when every dimension is at its bound.
    #[doc(hidden)]
    pub fn result_at_bounds(&self) -> Shape {
        let result = self.signature().result;
        let padded = result.subshape(&[0]).filter(|_| self.bounded_result.is_some()).cloned();
        padded.unwrap_or(result)
    }

    pub(crate) fn bounded_dimensions(&self) -> &[Place] {
        self.bounded_result.as_deref().unwrap_or_default()
    }
}

fn trim<'a>(
    value: &Literal,
    index: &mut Vec<usize>,
    sizes: &mut std::iter::Peekable<impl Iterator<Item = (&'a Place, i32)>>,
) -> Result<Literal, LiteralError> {
    if let Some(elements) = value.as_tuple() {
        let mut trimmed = Vec::new();
        for (position, element) in elements.iter().enumerate() {
            index.push(position);
            trimmed.push(trim(element, index, sizes)?);
            index.pop();
        }
        return Literal::tuple(trimmed);
    }
    let mut array = value.clone();
    while let Some((&(_, dimension), size)) = sizes.next_if(|((at, _), _)| at[..] == index[..]) {
        array = shorten(&array.to_row_major()?, dimension, size.max(0) as usize)?;
    }
    Ok(array)
}

fn shorten(array: &Literal, dimension: usize, size: usize) -> Result<Literal, LiteralError> {
    let shape = array.array_shape()?;
    let (ty, mut dims) = (shape.element_type(), Dims::from_slice(shape.dims()));
    let Some(&bound) = dims.get(dimension).filter(|&&bound| size < bound) else {
        return Ok(array.clone());
    };
    dims[dimension] = size;
    let mut shorter = Literal::zeros(&ArrayShape::new(ty, &dims)?.into())?;
    let step = dims[dimension + 1..].iter().product::<usize>() * ty.byte_size();
    if size * step > 0 {
        let runs = shorter.bytes_mut()?.chunks_exact_mut(size * step);
        for (to, from) in runs.zip(array.bytes().chunks_exact(bound * step)) {
            to.copy_from_slice(&from[..to.len()]);
        }
    }
    Ok(shorter)
}
