//! Functions on the bits of their operands.

use xla_builder::{ElementType, Value};
use xla_hlo::ElementKind;

/// The float next to `x` in the direction of `toward`.
pub(super) fn next_after<'b>(x: Value<'b>, toward: Value<'b>) -> Value<'b> {
    let ty = x.element_type();
    let (Some(format), Some(word)) =
        (ty.float_format(), ElementType::of_width(ElementKind::Unsigned, ty.bit_width()))
    else {
        return x.builder().fail(format!("does not accept {ty}"));
    };
    let (bits, sign) = (x.bitcast_convert(word), format.sign_mask());
    let grows = x.lt(toward).eq(x.gt(0));
    let mut stepped = grows.select(bits + 1, bits - 1);
    if format.decode(sign).is_nan() {
        stepped = stepped.ne(sign).select(stepped, 0);
    }
    let smallest = (toward.bitcast_convert(word) & sign) | 1;
    let moved = x.eq(0).select(smallest, stepped).bitcast_convert(ty);
    (x.is_nan() | toward.is_nan()).select(x + toward, x.eq(toward).select(toward, moved))
}
