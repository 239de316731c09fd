//! Floats of 16 bits or fewer, to and from `f32`.

use xla_jit::{Lane, LaneFunction, Value};
use xla_shape::{ElementType, FloatFormat, Specials};

const F32_MANTISSA_BITS: i64 = 23;
const F32_BIAS: i64 = 127;

/// The exact value of a float's bits.
pub(super) fn widen(bits: Value<'_>, ty: ElementType) -> Value<'_> {
    let format = match ty {
        ElementType::F16 => return bits.widen_half(),
        ElementType::BF16 => return (bits << 16).bitcast(Lane::F32),
        ElementType::F8E5M2 => return (bits << 8).widen_half(),
        // With one more bit of exponent it is an `f16`, whose bias is greater by 8. Its NaN is all ones.
        ElementType::F8E4M3FN => {
            let half = (bits + (bits & 0x80)) << 7;
            return (half | ((half + 0x80) & 0x4000)).widen_half() * 256.0;
        }
        _ => ty.float_format().expect("the type is a float"),
    };
    let (sign_mask, largest) = (format.sign_mask() as i64, format.max_finite_bits() as i64);
    let magnitude = bits & (sign_mask - 1);
    let normal = ((magnitude + exponent_offset(format)) << dropped_bits(format)).bitcast(Lane::F32);
    let finite = match format.specials {
        Specials::ExponentOnly => magnitude.eq(0).select(normal.like(format.decode(0)), normal),
        _ => {
            let subnormal = magnitude.int_to_float(Lane::F32, true) * format.decode(1);
            magnitude.lt(1i64 << format.mantissa_bits).select(subnormal, normal)
        }
    };
    let nan = finite.like(f64::NAN);
    let value = match format.specials {
        Specials::Ieee => {
            let special = ((magnitude << dropped_bits(format))
                | i64::from(f32::INFINITY.to_bits()))
            .bitcast(Lane::F32);
            magnitude.gt(largest).select(special, finite)
        }
        Specials::NanIsAllOnes | Specials::ExponentOnly => {
            magnitude.gt(largest).select(nan, finite)
        }
        Specials::NanIsNegativeZero => bits.eq(sign_mask).select(nan, finite),
        Specials::None => finite,
    };
    value | ((bits & sign_mask) << sign_shift(format)).bitcast(Lane::F32)
}

/// The bits of the nearest float of a narrower type, ties to even.
pub(super) fn narrow(x: Value<'_>, ty: ElementType) -> Value<'_> {
    let format = match ty {
        ElementType::F16 => return x.narrow_to_half(),
        ElementType::BF16 => {
            return x.is_nan().select((x.bits() >> 16) | 0x40, shift_right_to_even(x.bits(), 16));
        }
        _ => ty.float_format().expect("the type is a float"),
    };
    let (sign_mask, first_special) =
        (format.sign_mask() as i64, format.max_finite_bits() as i64 + 1);
    let (size, sign) = (x.abs(), (x.bits() >> sign_shift(format)) & sign_mask);
    // Adding this leaves a count of the smallest subnormals in the low bits, already rounded.
    let rounder = x.like(format.decode(1) * (1 << F32_MANTISSA_BITS) as f64);
    let subnormal = (size + rounder).bits() - rounder.bits();
    let normal = shift_right_to_even(size.bits(), dropped_bits(format)) - exponent_offset(format);
    let code = size.lt(format.decode(1 << format.mantissa_bits)).select(subnormal, normal);
    match format.specials {
        Specials::Ieee => {
            x.is_nan().select(code.like(sign_mask - 1), code.min(first_special)) | sign
        }
        Specials::NanIsAllOnes => code.min(first_special) | sign,
        Specials::NanIsNegativeZero => {
            code.lt(first_special).select(code.eq(0).select(code, code | sign), sign_mask)
        }
        Specials::None => {
            x.is_nan().select(code.like(sign_mask), code.min(first_special - 1) | sign)
        }
        Specials::ExponentOnly => {
            let encode = move |[word, ..]: [u64; 4]| {
                [format.encode(f32::from_bits(word as u32).into()), 0, 0, 0]
            };
            x.builder().call(&LaneFunction::new("encode", encode), &[x], &[Lane::I32])[0]
        }
    }
}

/// Divides an unsigned integer by `2^bits`, to nearest and ties to even.
pub(super) fn shift_right_to_even(x: Value<'_>, bits: i64) -> Value<'_> {
    (x + ((1i64 << (bits - 1)) - 1) + ((x >> bits) & 1)) >> bits
}

fn dropped_bits(format: FloatFormat) -> i64 {
    F32_MANTISSA_BITS - i64::from(format.mantissa_bits)
}

/// What turns a normal number's code into the leading bits of the same `f32`.
fn exponent_offset(format: FloatFormat) -> i64 {
    (F32_BIAS - i64::from(format.bias)) << format.mantissa_bits
}

fn sign_shift(format: FloatFormat) -> i64 {
    i64::from(31 - format.exponent_bits - format.mantissa_bits)
}
