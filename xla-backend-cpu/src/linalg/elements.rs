//! Moves elements between row-major buffers of any type and `faer`'s column-major matrices.

use faer::{Mat, MatRef};
use num_complex::{Complex32, Complex64};
use xla_literal::Scalar;
use xla_service::Result;
use xla_shape::ElementType;

use super::{Number, workspace};

/// Rows that are moved together, so that each side is touched a whole cache line at a time.
const ROWS_TOGETHER: usize = 8;

pub(super) fn read<T: Number>(
    ty: ElementType,
    bytes: &[u8],
    [rows, columns]: [usize; 2],
) -> Result<Mat<T>> {
    fn typed<E: bytemuck::Pod, T: Number>(
        bytes: &[u8],
        matrix: &mut Mat<T>,
        widen: impl Fn(E) -> Complex64,
    ) {
        let elements: &[E] = bytemuck::cast_slice(bytes);
        each_place(matrix.shape().into(), |row, column, place| {
            matrix[(row, column)] = T::from_complex(widen(elements[place]));
        });
    }
    let mut matrix = workspace::zeros(rows, columns)?;
    match ty {
        _ if bytes.is_empty() => {}
        ElementType::F32 => typed(bytes, &mut matrix, |x: f32| f64::from(x).into()),
        ElementType::F64 => typed(bytes, &mut matrix, |x: f64| x.into()),
        ElementType::C64 => {
            typed(bytes, &mut matrix, |z: Complex32| Complex64::new(z.re.into(), z.im.into()))
        }
        ElementType::C128 => typed(bytes, &mut matrix, |z| z),
        _ => each_place([rows, columns], |row, column, place| {
            let element = Scalar::read(ty, &bytes[place * ty.byte_size()..][..ty.byte_size()]);
            matrix[(row, column)] = T::from_complex(element.to_complex());
        }),
    }
    Ok(matrix)
}

pub(super) fn write<T: Number>(ty: ElementType, bytes: &mut [u8], matrix: MatRef<'_, T>) {
    fn typed<E: bytemuck::Pod, T: Number>(
        bytes: &mut [u8],
        matrix: MatRef<'_, T>,
        narrow: impl Fn(Complex64) -> E,
    ) {
        let elements: &mut [E] = bytemuck::cast_slice_mut(bytes);
        each_place(matrix.shape().into(), |row, column, place| {
            elements[place] = narrow(matrix[(row, column)].into());
        });
    }
    match ty {
        _ if bytes.is_empty() => {}
        ElementType::F32 => typed(bytes, matrix, |z| z.re as f32),
        ElementType::F64 => typed(bytes, matrix, |z| z.re),
        ElementType::C64 => typed(bytes, matrix, |z| Complex32::new(z.re as f32, z.im as f32)),
        ElementType::C128 => typed(bytes, matrix, |z| z),
        ElementType::S32 => typed(bytes, matrix, |z| z.re as i32),
        _ => each_place(matrix.shape().into(), |row, column, place| {
            let element = Scalar::Complex(matrix[(row, column)].into());
            element.write(ty, &mut bytes[place * ty.byte_size()..][..ty.byte_size()]);
        }),
    }
}

/// Gives `visit` each row and column, with its row-major place.
fn each_place([rows, columns]: [usize; 2], mut visit: impl FnMut(usize, usize, usize)) {
    for first in (0..rows).step_by(ROWS_TOGETHER) {
        for column in 0..columns {
            for row in first..rows.min(first + ROWS_TOGETHER) {
                visit(row, column, row * columns + column);
            }
        }
    }
}
