//! Stored tensors to literals.

use xla_builder::{ArrayShape, Dims, ElementType, Literal, Scalar};
use xla_literal::Bytes;

use crate::external::ExternalFiles;
use crate::proto::{SparseTensor, TensorProto};
use crate::{Result, ensure};

pub(crate) const STRING: i64 = 8;
pub(crate) const STRINGS: &str = "strings are not supported";
const EXTERNAL: i32 = 1;

/// The type that has this number in ONNX.
pub(crate) fn element_type(number: i64) -> Result<ElementType> {
    use ElementType::*;
    const UP_TO_STRING: [ElementType; 7] = [F32, U8, S8, U16, S16, S32, S64];
    const AFTER_STRING: [ElementType; 18] = [
        Pred, F16, F64, U32, U64, C64, C128, BF16, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, U4,
        S4, F4E2M1FN, F8E8M0FNU, U2, S2,
    ];
    match number {
        1..STRING => Ok(UP_TO_STRING[number as usize - 1]),
        STRING => Err(STRINGS.into()),
        9..=26 => Ok(AFTER_STRING[number as usize - 9]),
        _ => Err(format!("element type {number} is not supported")),
    }
}

fn shape(ty: ElementType, dims: &[i64]) -> Result<ArrayShape> {
    let sizes = dims.iter().map(|&size| size.try_into().map_err(|_| format!("a size is {size}")));
    ArrayShape::new(ty, &sizes.collect::<Result<Dims>>()?).map_err(|error| error.to_string())
}

pub(crate) fn dense(tensor: &TensorProto, files: &mut ExternalFiles) -> Result<Literal> {
    let shape = shape(element_type(tensor.data_type.into())?, &tensor.dims)?;
    let (ty, count) = (shape.element_type(), shape.element_count());
    let bits = if ty == ElementType::Pred { 8 } else { ty.bit_width() as usize };
    let length = (count * bits).div_ceil(8);
    let bytes = match &tensor.raw_data {
        _ if tensor.data_location == EXTERNAL => files.part(&tensor.external_data, length)?,
        Some(raw) if !raw.is_empty() => Bytes::from_owner(raw.clone()),
        _ => Bytes::from_owner(listed_bytes(tensor, ty)),
    };
    ensure!(bytes.len() == length, "{shape} takes {length} bytes, but it has {}", bytes.len());
    let literal = if bits >= 8 && ty != ElementType::Pred {
        Literal::from_shared(shape, bytes)
    } else {
        let field = |i: usize| u128::from(bytes[i * bits / 8] >> (i * bits % 8)) % (1 << bits);
        let value = |i| match ty {
            ElementType::Pred => Scalar::Pred(field(i) != 0),
            _ => Scalar::from_bits(ty, field(i)),
        };
        Literal::from_scalars(shape, (0..count).map(value))
    };
    literal.map_err(|error| error.to_string())
}

/// The lists of numbers hold the bits of the types that have no list of their own.
fn listed_bytes(tensor: &TensorProto, ty: ElementType) -> Vec<u8> {
    use ElementType::*;
    let width = ty.byte_size();
    match ty {
        F32 | C64 => tensor.float_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        F64 | C128 => tensor.double_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        S64 => tensor.int64_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        U32 | U64 => tensor
            .uint64_data
            .iter()
            .flat_map(|x| x.to_le_bytes().into_iter().take(width))
            .collect(),
        _ => {
            tensor.int32_data.iter().flat_map(|x| x.to_le_bytes().into_iter().take(width)).collect()
        }
    }
}

/// Its indices are row-major offsets, or a row of coordinates for each value.
pub(crate) fn sparse(tensor: &SparseTensor, files: &mut ExternalFiles) -> Result<Literal> {
    let parts = tensor.values.as_ref().zip(tensor.indices.as_ref());
    let (values, indices) = parts.ok_or("a sparse tensor lacks its values or its indices")?;
    let (values, indices) = (dense(values, files)?, dense(indices, files)?);
    let shape = shape(type_of(&values), &tensor.dims)?;
    let dims = if indices.dims().len() == 1 { &[shape.element_count()] } else { shape.dims() };
    let fill = || -> Result<Literal, xla_literal::LiteralError> {
        let mut whole = Literal::zeros(&shape.clone().into())?.reshape(dims)?;
        let places: Vec<_> = indices.as_slice::<i64>()?.iter().map(|&i| i as usize).collect();
        for (place, value) in places.chunks(dims.len().max(1)).zip(values.scalars()) {
            whole.set(place, value)?;
        }
        whole.reshape(shape.dims())
    };
    fill().map_err(|error| error.to_string())
}

pub(crate) fn shape_of(array: &Literal) -> &ArrayShape {
    array.shape().as_array().expect("every value of a graph is an array")
}

pub(crate) fn type_of(array: &Literal) -> ElementType {
    shape_of(array).element_type()
}

/// One of `count` axes. A negative one counts from the end.
pub(crate) fn from_end(axis: i64, count: usize) -> Result<usize> {
    let count = count as i64;
    ensure!((-count..count).contains(&axis), "axis {axis} is out of range for rank {count}");
    Ok(axis.rem_euclid(count) as usize)
}
