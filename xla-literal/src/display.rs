//! Literals as text, in HLO's syntax.

use std::fmt::{self, Formatter, Write};

use xla_float_mode::FloatMode;
use xla_shape::{ArrayShape, ElementType, Shape};

use crate::{Literal, Scalar};

/// Arrays with more elements than this are abridged.
const MAX_SHOWN: usize = 200;
/// How many entries an abridged dimension shows at each end.
const EDGE: usize = 3;
/// An abridged array shows no more elements than this, however many dimensions it has.
const MAX_ABRIDGED: usize = (2 * EDGE).pow(4);
/// An empty array takes no memory however many rows it has, so writing them all could take any time.
const MAX_EMPTY_ROWS: usize = 1 << 16;

/// The shape, then the elements in nested braces. Large arrays are abridged unless the flag `{:#}` is given.
impl fmt::Display for Literal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.shape() {
            Shape::Array(shape) => write!(f, "{shape} ")?,
            Shape::Tuple(_) | Shape::Token => {}
        }
        self.write_value(f, !f.alternate(), true)
    }
}

impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl Literal {
    /// Every element, with no shapes: what stands in the parentheses of an HLO `constant`.
    ///
    /// The flag `{:#}` spells out what XLA would misread: `-0.0`, the rows of an empty array, and more digits where
    /// a float would round wrongly on its way through `f64`.
    pub fn display_elements(&self) -> impl fmt::Display {
        fmt::from_fn(|f| self.write_value(f, false, false))
    }

    fn write_value(&self, f: &mut Formatter<'_>, abridge: bool, with_shapes: bool) -> fmt::Result {
        match self.shape() {
            Shape::Token => f.write_str("token"),
            Shape::Array(shape) => {
                let edges = match abridge && shape.element_count() > MAX_SHOWN {
                    true => edges(shape.dims()),
                    false => shape.dims().iter().map(|&size| [size, 0]).collect(),
                };
                let is_for_xla = f.alternate() && !with_shapes;
                let array = Array {
                    shape,
                    strides: &shape.strides(),
                    bytes: self.bytes(),
                    edges,
                    is_for_xla,
                };
                array.write(f, 0, 0)
            }
            Shape::Tuple(_) => {
                f.write_char('(')?;
                for (i, element) in self.as_tuple().unwrap_or_default().iter().enumerate() {
                    f.write_str(if i == 0 { "" } else { ", " })?;
                    if with_shapes {
                        fmt::Display::fmt(element, f)
                    } else {
                        element.write_value(f, abridge, false)
                    }?;
                }
                f.write_char(')')
            }
        }
    }
}

/// For each dimension of an abridged array, how many entries to show at its start and at its end.
fn edges(dims: &[usize]) -> Vec<[usize; 2]> {
    let mut edges = vec![[1, 0]; dims.len()];
    let mut shown = 1;
    for (edge, &size) in edges.iter_mut().zip(dims).rev() {
        shown *= size.min(2 * EDGE);
        if shown > MAX_ABRIDGED {
            break;
        }
        *edge = if size > 2 * EDGE { [EDGE, EDGE] } else { [size, 0] };
    }
    edges
}

struct Array<'a> {
    shape: &'a ArrayShape,
    strides: &'a [usize],
    bytes: &'a [u8],
    edges: Vec<[usize; 2]>,
    is_for_xla: bool,
}

impl Array<'_> {
    fn write(&self, f: &mut Formatter<'_>, dimension: usize, offset: usize) -> fmt::Result {
        let ty = self.shape.element_type();
        let Some(&size) = self.shape.dims().get(dimension) else {
            let element = Scalar::read(ty, &self.bytes[offset * ty.byte_size()..]);
            return element.write_text(f, ty, self.is_for_xla);
        };
        let rows = || self.shape.dims().iter().take_while(|&&size| size > 0).product::<usize>();
        if self.bytes.is_empty() && !(self.is_for_xla && rows() <= MAX_EMPTY_ROWS) {
            return f.write_str("{}");
        }
        let [first, last] = self.edges[dimension];
        f.write_char('{')?;
        for i in (0..first).chain(size - last..size) {
            f.write_str(if i == 0 { "" } else { ", " })?;
            self.write(f, dimension + 1, offset + i * self.strides[dimension])?;
            if i + 1 == first && first + last < size {
                f.write_str(", ...")?;
            }
        }
        f.write_char('}')
    }
}

impl Scalar {
    /// This value as an element of type `ty`, with enough digits to read it back exactly.
    pub fn display(self, ty: ElementType) -> impl fmt::Display {
        fmt::from_fn(move |f| self.write_text(f, ty, false))
    }

    fn write_text(self, f: &mut Formatter<'_>, ty: ElementType, is_for_xla: bool) -> fmt::Result {
        match self {
            Self::Pred(value) => write!(f, "{value}"),
            Self::Signed(value) => write!(f, "{value}"),
            Self::Unsigned(value) => write!(f, "{value}"),
            Self::Float(value) => FloatMode::Ieee.run(|| write_float(f, value, ty, is_for_xla)),
            Self::Complex(value) => {
                for (before, part) in [("(", value.re), (", ", value.im)] {
                    f.write_str(before)?;
                    Self::Float(part).write_text(f, ty.real_type(), is_for_xla)?;
                }
                f.write_char(')')
            }
        }
    }
}

fn write_float(
    f: &mut Formatter<'_>,
    value: f64,
    ty: ElementType,
    is_for_xla: bool,
) -> fmt::Result {
    if value.is_nan() {
        f.write_str(if value.is_sign_negative() { "-nan" } else { "nan" })?;
        let mantissa_bits = ty.float_format().map_or(0, |format| format.mantissa_bits);
        let payload = |value| Scalar::Float(value).to_bits(ty) & ((1 << mantissa_bits) - 1);
        return if payload(value) == payload(f64::NAN) {
            Ok(())
        } else {
            write!(f, "({:#x})", payload(value))
        };
    }
    let plain = value == 0.0 || (1e-5..1e16).contains(&value.abs());
    // XLA takes `-0` for an integer, and reads every float as an `f64` first.
    if is_for_xla && value == 0.0 && value.is_sign_negative() {
        return f.write_str("-0.0");
    }
    let survives =
        || format!("{:e}", value as f32).parse().is_ok_and(|wide: f64| wide as f32 == value as f32);
    match (ty == ElementType::F64 || (is_for_xla && !plain && !survives()), plain) {
        (true, true) => write!(f, "{value}"),
        (true, false) => write!(f, "{value:e}"),
        (false, true) => write!(f, "{}", value as f32),
        (false, false) => write!(f, "{:e}", value as f32),
    }
}

#[cfg(test)]
mod tests {
    use crate::{Complex32, Literal};

    #[test]
    fn values_print_in_hlo_syntax() {
        let floats = Literal::matrix(&[
            [0.1f32, -0.0, 1e30],
            [f32::NEG_INFINITY, f32::NAN, f32::from_bits(0xff80_0001)],
        ]);
        let tuple =
            Literal::tuple([floats, Literal::scalar(Complex32::new(1.0, -2.5)), Literal::token()])
                .unwrap();
        assert_eq!(
            tuple.to_string(),
            "(f32[2,3] {{0.1, -0, 1e30}, {-inf, nan, -nan(0x1)}}, c64[] (1, -2.5), token)"
        );
    }

    #[test]
    fn large_arrays_are_abridged() {
        let large = Literal::vector(&(0..1000).collect::<Vec<i32>>());
        assert_eq!(large.to_string(), "s32[1000] {0, 1, 2, ..., 997, 998, 999}");
        assert!(format!("{large:#}").contains(" 500, "));

        let many_dimensions = Literal::from_vec(&[2; 16], vec![7u8; 1 << 16]).unwrap().to_string();
        assert_eq!(many_dimensions.matches('7').count(), 1 << 10);
        assert!(many_dimensions.ends_with(&", ...}".repeat(6)));
    }
}
