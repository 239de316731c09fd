//! Shapes and literals.

use xla_literal::{Complex64, Literal, Scalar};
use xla_shape::limits::MAX_TUPLE_DEPTH;
use xla_shape::{ArrayShape, Dims, ElementKind, ElementType, Layout, Shape, ShapeError};

use super::cursor::{Cursor, Result};
use crate::interchange::Declared;
use crate::interchange::Scan;

const ELIDED: &str = "this constant's values were left out of the text; export the module with them: dump it with \
    XLA_FLAGS=--xla_dump_large_constants=true, print it with the option print_large_constants, or save it as a proto or as StableHLO";

impl Cursor<'_> {
    /// Whether an array shape starts here.
    pub(super) fn at_array_shape(&self) -> bool {
        let rest = self.rest().as_bytes();
        rest.iter().find(|byte| !byte.is_ascii_alphanumeric()) == Some(&b'[')
    }

    pub(super) fn at_shape(&self) -> bool {
        self.peek() == Some(b'(') || self.at_array_shape()
    }

    /// A shape that has no bounded dynamic dimension.
    pub(super) fn shape(&mut self) -> Result<Shape> {
        let start = *self;
        match self.declared()? {
            declared if declared.bounded.is_empty() => Ok(declared.shape),
            _ => Err(start.fail("dynamic shapes are not supported here")),
        }
    }

    pub(super) fn declared(&mut self) -> Result<Declared> {
        self.nested_shape(0)
    }

    fn nested_shape(&mut self, depth: usize) -> Result<Declared> {
        let start = *self;
        if self.eat("(") {
            if depth == MAX_TUPLE_DEPTH {
                return Err(start.fail(ShapeError::TupleTooDeep));
            }
            let mut elements = Vec::new();
            self.items(")", |cursor| {
                cursor.nested_shape(depth + 1).map(|element| elements.push(element))
            })?;
            return Declared::tuple(&elements).map_err(|error| start.fail(error));
        }
        if self.eat("token[]") {
            return Ok(Shape::Token.into());
        }
        let ty = self.choice("a supported element type", ElementType::from_name)?;
        let (mut dims, mut bounded) = (Dims::new(), Dims::new());
        self.expect("[")?;
        self.items("]", |cursor| {
            if cursor.peek() == Some(b'?') {
                return Err(cursor.fail("dynamic shapes are not supported without a bound"));
            }
            bounded.extend(cursor.eat("<=").then_some(dims.len()));
            cursor.size().map(|size| dims.push(size))
        })?;
        let mut shape = ArrayShape::new(ty, &dims);
        if let Some(order) = self.layout(dims.len())
            && !order.iter().copied().eq((0..dims.len()).rev())
        {
            shape = shape.and_then(|shape| shape.with_layout(Layout::new(&order)?));
        }
        Ok(Declared::array(shape.map_err(|error| start.fail(error))?, &bounded))
    }

    /// The minor-to-major order, if a layout follows. Braces after a shape may also open a body or a literal.
    fn layout(&mut self, rank: usize) -> Option<Dims> {
        let mut cursor = *self;
        cursor.eat("{").then_some(())?;
        let mut order = Dims::new();
        while cursor.peek()?.is_ascii_digit() {
            order.push(cursor.size().ok()?);
            cursor.eat(",");
        }
        if cursor.peek() == Some(b':') {
            // Tiling and memory spaces concern other hardware.
            cursor = *self;
            cursor.value().ok()?;
        } else if !cursor.eat("}") || (order.is_empty() && rank > 0) {
            return None;
        }
        *self = cursor;
        Some(order)
    }

    /// A row-major literal of `shape`. Each array may repeat its shape, as older text does.
    pub(super) fn literal(&mut self, shape: &Shape) -> Result<Literal> {
        let start = *self;
        if self.eat("{...}") || self.eat("...") {
            return Err(start.fail(ELIDED));
        }
        match shape {
            Shape::Token => self.expect("token").map(|()| Literal::token()),
            Shape::Tuple(shapes) => {
                let mut elements = Vec::new();
                self.expect("(")?;
                for (i, shape) in shapes.iter().enumerate() {
                    self.expect(if i == 0 { "" } else { "," })?;
                    elements.push(self.literal(shape)?);
                }
                self.expect(")")?;
                Literal::tuple(elements).map_err(|error| start.fail(error))
            }
            Shape::Array(shape) => {
                if self.at_array_shape() {
                    self.value()?;
                }
                let mut bytes = Vec::new();
                self.elements(shape, shape.dims(), &mut bytes)?;
                Literal::from_bytes(shape.to_row_major(), &bytes).map_err(|error| start.fail(error))
            }
        }
    }

    fn elements(&mut self, shape: &ArrayShape, dims: &[usize], bytes: &mut Vec<u8>) -> Result<()> {
        let (start, ty) = (*self, shape.element_type());
        let Some((&size, inner)) = dims.split_first() else {
            bytes.extend_from_slice(&self.scalar(ty)?.to_bits(ty).to_le_bytes()[..ty.byte_size()]);
            return Ok(());
        };
        let mut count = 0;
        self.expect("{")?;
        self.items("}", |cursor| {
            count += 1;
            if cursor.rest().starts_with("...") {
                Err(cursor.fail(ELIDED))
            } else {
                cursor.elements(shape, inner, bytes)
            }
        })?;
        if count != size && !(count == 0 && dims.contains(&0)) {
            return Err(
                start.fail(format!("{shape} needs {size} entries here, but there are {count}"))
            );
        }
        Ok(())
    }

    pub(super) fn scalar(&mut self, ty: ElementType) -> Result<Scalar> {
        if ty.is_complex() {
            self.expect("(")?;
            let re = self.scalar(ty.real_type())?;
            self.expect(",")?;
            let im = self.scalar(ty.real_type())?;
            return self
                .expect(")")
                .map(|()| Scalar::Complex(Complex64::new(re.to_f64(), im.to_f64())));
        }
        let start = *self;
        let word = self.number();
        let value = match (ty.kind(), word) {
            (ElementKind::Pred, "true" | "false") => Some(Scalar::Pred(word == "true")),
            (ElementKind::Float, "nan" | "-nan") => self.nan(ty, word == "-nan"),
            (ElementKind::Float, _) if ty == ElementType::F32 => {
                word.parse::<f32>().ok().map(Scalar::from)
            }
            (ElementKind::Float, _) => word.parse().ok().map(Scalar::Float),
            _ => ty.integer_range().zip(word.parse::<i128>().ok()).and_then(
                |((lowest, highest), value)| {
                    (lowest..=highest).contains(&value).then_some(Scalar::Signed(value as i64))
                },
            ),
        };
        value.ok_or_else(|| start.expected(&format!("a value of type {ty}")))
    }

    /// A NaN, with the payload that may follow as `(0x7f)`.
    fn nan(&mut self, ty: ElementType, negative: bool) -> Option<Scalar> {
        let quiet = Scalar::Float(if negative { -f64::NAN } else { f64::NAN });
        if !self.eat("(0x") {
            return Some(quiet);
        }
        let mask = (1 << ty.float_format()?.mantissa_bits) - 1;
        let payload =
            u128::from_str_radix(self.take_while(|byte| byte.is_ascii_hexdigit()), 16).ok()?;
        (self.eat(")") && (1..=mask).contains(&payload))
            .then(|| Scalar::from_bits(ty, quiet.to_bits(ty) & !mask | payload))
    }
}
