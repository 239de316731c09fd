//! Ops on each element alone, with XLA's implicit broadcasting.

use xla_hlo::{BinaryOp, Comparison, Direction, InferError, Op, UnaryOp};
use xla_shape::{ArrayShape, Dims, ElementType};

use crate::{Operand, Value};

macro_rules! unary_methods {
    ($($(#[$doc:meta])* $method:ident => $op:ident,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self) -> Self {
            self.unary(UnaryOp::$op)
        }
    )*};
}

macro_rules! binary_methods {
    ($($(#[$doc:meta])* $method:ident => $general:ident($kind:expr),)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self, rhs: impl Operand<'b>) -> Self {
            self.$general($kind, rhs)
        }
    )*};
}

impl<'b> Value<'b> {
    unary_methods! {
        /// The magnitude, which is real for a complex number.
        abs => Abs,
        /// The inverse cosine.
        acos => Acos,
        /// The inverse hyperbolic cosine.
        acosh => Acosh,
        /// The inverse sine.
        asin => Asin,
        /// The inverse hyperbolic sine.
        asinh => Asinh,
        /// The inverse hyperbolic tangent.
        atanh => Atanh,
        /// The cube root.
        cbrt => Cbrt,
        /// Rounds up.
        ceil => Ceil,
        /// The cosine.
        cos => Cos,
        /// The hyperbolic cosine.
        cosh => Cosh,
        /// The number of set bits.
        count_ones => Popcnt,
        /// The error function.
        erf => Erf,
        /// `e` to this power.
        exp => Exp,
        /// `exp(x) - 1`, accurate near zero.
        expm1 => Expm1,
        /// Rounds down.
        floor => Floor,
        /// The imaginary part.
        imag => Imag,
        /// Whether it is neither infinite nor NaN.
        is_finite => IsFinite,
        /// The number of clear bits above the highest set one.
        leading_zeros => Clz,
        /// The natural logarithm.
        log => Log,
        /// `log(1 + x)`, accurate near zero.
        log1p => Log1p,
        /// The sigmoid, `1 / (1 + exp(-x))`.
        logistic => Logistic,
        /// The real part.
        real => Real,
        /// Rounds to the nearest integer, ties away from zero.
        round => RoundNearestAfz,
        /// Rounds to the nearest integer, ties to even.
        round_ties_even => RoundNearestEven,
        /// `1 / sqrt(x)`.
        rsqrt => Rsqrt,
        /// -1, 0 or 1; of a complex number, its direction.
        sign => Sign,
        /// The sine.
        sin => Sin,
        /// The hyperbolic sine.
        sinh => Sinh,
        /// The square root.
        sqrt => Sqrt,
        /// The tangent.
        tan => Tan,
        /// The hyperbolic tangent.
        tanh => Tanh,
    }

    binary_methods! {
        /// The angle of the point `(rhs, self)`.
        atan2 => binary(BinaryOp::Atan2),
        /// The complex number `self + rhs i`.
        complex => binary(BinaryOp::Complex),
        /// The greater. NaN wins.
        max => binary(BinaryOp::Maximum),
        /// The lesser. NaN wins.
        min => binary(BinaryOp::Minimum),
        /// `self` to the power `rhs`.
        pow => binary(BinaryOp::Power),
        /// Shifts right, copying the top bit.
        shift_right_arithmetic => binary(BinaryOp::ShiftRightArithmetic),
        /// Shifts right, bringing in zeros.
        shift_right_logical => binary(BinaryOp::ShiftRightLogical),
        /// `self == rhs`.
        eq => compare(Direction::Eq),
        /// `self != rhs`.
        ne => compare(Direction::Ne),
        /// `self < rhs`.
        lt => compare(Direction::Lt),
        /// `self <= rhs`.
        le => compare(Direction::Le),
        /// `self > rhs`.
        gt => compare(Direction::Gt),
        /// `self >= rhs`.
        ge => compare(Direction::Ge),
    }

    /// Any unary op.
    #[track_caller]
    pub fn unary(self, op: UnaryOp) -> Self {
        self.apply(Op::Unary(op))
    }

    /// Any binary op.
    #[track_caller]
    pub fn binary(self, op: BinaryOp, rhs: impl Operand<'b>) -> Self {
        elementwise(Op::Binary(op), &[self, rhs.beside(self)])
    }

    /// A binary op between different ranks: dimension `i` of the lower one matches `dimensions[i]`
    /// of the higher.
    #[track_caller]
    pub fn binary_in_dim(self, op: BinaryOp, rhs: Self, dimensions: &[usize]) -> Self {
        let (lower, rank) =
            if self.rank() < rhs.rank() { (self, rhs.rank()) } else { (rhs, self.rank()) };
        let mut sizes = Dims::from_elem(1, rank);
        dimensions
            .iter()
            .zip(lower.dims())
            .filter(|&(&dimension, _)| dimension < rank)
            .for_each(|(&dimension, size)| sizes[dimension] = size);
        let raised = lower.broadcast_in_dim(&sizes, dimensions);
        if self.rank() < rank { raised.binary(op, rhs) } else { self.binary(op, raised) }
    }

    /// Any comparison, in the partial order for a [`Direction`], or as a [`Comparison`] says.
    #[track_caller]
    pub fn compare(self, comparison: impl Into<Comparison>, rhs: impl Operand<'b>) -> Self {
        elementwise(Op::Compare(comparison.into()), &[self, rhs.beside(self)])
    }

    /// Whether it is NaN.
    #[track_caller]
    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// The complex conjugate. A real number is its own.
    #[track_caller]
    pub fn conj(self) -> Self {
        if self.element_type().is_complex() { self.real().complex(-self.imag()) } else { self }
    }

    /// `on_true` where this `pred` holds, and `on_false` elsewhere.
    #[track_caller]
    pub fn select(self, on_true: Self, on_false: impl Operand<'b>) -> Self {
        elementwise(Op::Select, &[self, on_true, on_false.beside(on_true)])
    }

    /// `self.max(low).min(high)`.
    #[track_caller]
    pub fn clamp(self, low: impl Operand<'b>, high: impl Operand<'b>) -> Self {
        elementwise(Op::Clamp, &[low.beside(self), self, high.beside(self)])
    }

    /// The same values in another type, as [`Scalar`](crate::Scalar) describes.
    #[track_caller]
    pub fn convert(self, ty: ElementType) -> Self {
        self.apply(Op::Convert(ty))
    }

    /// The same bits in another type. A narrower type adds a last dimension, and a wider one
    /// consumes it.
    #[track_caller]
    pub fn bitcast_convert(self, ty: ElementType) -> Self {
        self.apply(Op::BitcastConvert(ty))
    }

    /// Rounds to a narrower float format, and keeps the type.
    #[track_caller]
    pub fn reduce_precision(self, exponent_bits: u32, mantissa_bits: u32) -> Self {
        self.apply(Op::ReducePrecision { exponent_bits, mantissa_bits })
    }
}

#[track_caller]
fn elementwise<'b>(op: Op, operands: &[Value<'b>]) -> Value<'b> {
    operands[0].builder.emit(operands, |e, ids| {
        let shapes = ids.iter().map(|&id| e.array(id)).collect::<Result<Vec<_>, _>>()?;
        let dims = common_dims(&shapes).map_err(|reason| InferError::new(op.name(), reason))?;
        let stretched = ids
            .iter()
            .zip(&shapes)
            .map(|(&id, shape)| e.broadcast(id, &dims, &(0..shape.rank()).collect::<Dims>()));
        let stretched = stretched.collect::<Result<Vec<_>, _>>()?;
        e.add(op, &stretched)
    })
}

fn common_dims(shapes: &[ArrayShape]) -> Result<Dims, String> {
    let mut arrays = shapes.iter().filter(|shape| !shape.is_scalar());
    let Some(first) = arrays.next() else { return Ok(Dims::new()) };
    let mut dims = Dims::from_slice(first.dims());
    for other in arrays {
        if other.rank() != dims.len() {
            return Err(format!(
                "{first} and {other} differ in rank; use broadcast_like or binary_in_dim"
            ));
        }
        for (dimension, (size, &other_size)) in dims.iter_mut().zip(other.dims()).enumerate() {
            if *size == 1 {
                *size = other_size;
            } else if other_size != 1 && other_size != *size {
                return Err(format!("{first} and {other} differ in dimension {dimension}"));
            }
        }
    }
    Ok(dims)
}
