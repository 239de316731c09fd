//! Whole arrays from one element type to another, with the results that [`Scalar`] gives.

use half::bf16;
use xla_float_mode::FloatMode;
use xla_shape::{ArrayShape, ElementType, Shape};

use crate::{Literal, LiteralError, NativeType, Scalar};

impl Literal {
    /// The array with each element converted to `ty`, as [`Scalar`] describes.
    pub fn convert(&self, ty: ElementType) -> Result<Self, LiteralError> {
        use ElementType::{BF16, F32, F64};
        let shape = self.array_shape()?;
        let (from, shape) = (shape.element_type(), shape.with_element_type(ty));
        match (from, ty) {
            _ if from == ty => Ok(self.clone()),
            (BF16, F32) => {
                self.map_numbers(shape, |x: bf16| f32::from_bits(u32::from(x.to_bits()) << 16))
            }
            (F32, BF16) => self.map_numbers(shape, bf16::from_f32),
            (F32, F64) => self.map_numbers(shape, |x: f32| f64::from(x)),
            (F64, F32) => self.map_numbers(shape, |x: f64| x as f32),
            _ if from.byte_size() <= 2 && shape.element_count() >= 2 << (8 * from.byte_size()) => {
                self.look_up(from, shape)
            }
            _ => Self::from_scalars(shape, self.scalars()),
        }
    }

    /// `convert` need not be right for NaN.
    fn map_numbers<A: NativeType + PartialEq, B: NativeType>(
        &self,
        shape: ArrayShape,
        convert: impl Fn(A) -> B,
    ) -> Result<Self, LiteralError> {
        let (ty, mut result) = (shape.element_type(), Self::zeros(&Shape::from(shape))?);
        let (from, to, mut has_nan) = (self.as_slice::<A>()?, result.as_mut_slice::<B>()?, false);
        let is_nan = |x: &A| x.ne(x);
        FloatMode::Ieee.run(|| {
            for (to, from) in to.iter_mut().zip(from) {
                (*to, has_nan) = (convert(*from), has_nan | is_nan(from));
            }
        });
        if has_nan {
            let pairs = result.bytes_mut()?.chunks_exact_mut(ty.byte_size()).zip(self.scalars());
            pairs.filter(|(_, x)| x.to_f64().is_nan()).for_each(|(to, x)| x.write(ty, to));
        }
        Ok(result)
    }

    /// A narrow type has few values, so each is converted once.
    fn look_up(&self, from: ElementType, shape: ArrayShape) -> Result<Self, LiteralError> {
        fn fill<const N: usize>(to: &mut [u8], table: &[u8], from: &[u8], width: usize) {
            let (to, table) = (to.as_chunks_mut::<N>().0.iter_mut(), table.as_chunks::<N>().0);
            match width {
                1 => to.zip(from).for_each(|(to, &bits)| *to = table[usize::from(bits)]),
                _ => to
                    .zip(from.as_chunks().0)
                    .for_each(|(to, &bits)| *to = table[usize::from(u16::from_ne_bytes(bits))]),
            }
        }
        let (ty, count) = (shape.element_type(), 1 << (8 * from.byte_size()));
        let values = (0..count).map(|bits| Scalar::from_bits(from, bits as u128));
        let (table, mut result) = (
            Self::from_scalars(ArrayShape::new(ty, &[count])?, values)?,
            Self::zeros(&shape.into())?,
        );
        let fill = [fill::<1>, fill::<2>, fill::<4>, fill::<8>, fill::<16>]
            [ty.byte_size().ilog2() as usize];
        fill(result.bytes_mut()?, table.bytes(), self.bytes(), from.byte_size());
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shortcut_gives_the_bits_of_the_long_way() {
        use ElementType::*;
        let count = 2 << 16;
        for from in [Pred, S4, U8, F8E4M3FN, F4E2M1FN, S16, F16, BF16, F32, F64] {
            // Every leading 16 bits, over low ones that are a tie for `bf16` or are arbitrary.
            let bits = |n: u64| {
                (n << 48
                    | if n >> 16 == 0 {
                        1 << 47
                    } else {
                        n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16
                    })
                    >> (64 - 8 * from.byte_size())
            };
            let values = (0..count).map(|n| Scalar::from_bits(from, bits(n).into()));
            let x =
                Literal::from_scalars(ArrayShape::new(from, &[count as usize]).unwrap(), values)
                    .unwrap();
            for to in [Pred, S8, BF16, F32, F64, C128].into_iter().filter(|&to| to != from) {
                let slow = Literal::from_scalars(
                    x.array_shape().unwrap().with_element_type(to),
                    x.scalars(),
                );
                assert!(x.convert(to) == slow, "{from} to {to}");
            }
        }
    }
}
