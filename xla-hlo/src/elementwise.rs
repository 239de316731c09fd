//! The operations that act on each element alone, and the types that they accept.

use xla_literal::{Complex64, Scalar};
use xla_shape::{ElementKind, ElementType};

use crate::named_enum;

named_enum! {
    /// An elementwise operation of one operand.
    UnaryOp {
        /// The magnitude of a complex number is real.
        Abs = "abs",
        Acos = "acos",
        Acosh = "acosh",
        Asin = "asin",
        Asinh = "asinh",
        Atanh = "atanh",
        Cbrt = "cbrt",
        Ceil = "ceil",
        Clz = "count-leading-zeros",
        Cos = "cosine",
        Cosh = "cosh",
        Erf = "erf",
        Exp = "exponential",
        Expm1 = "exponential-minus-one",
        Floor = "floor",
        /// Of a real number it is 0.
        Imag = "imag",
        IsFinite = "is-finite",
        Log = "log",
        Log1p = "log-plus-one",
        Logistic = "logistic",
        Negate = "negate",
        Not = "not",
        Popcnt = "popcnt",
        Real = "real",
        /// Ties go away from zero.
        RoundNearestAfz = "round-nearest-afz",
        RoundNearestEven = "round-nearest-even",
        Rsqrt = "rsqrt",
        Sign = "sign",
        Sin = "sine",
        Sinh = "sinh",
        Sqrt = "sqrt",
        Tan = "tan",
        Tanh = "tanh",
    }
}

named_enum! {
    /// An elementwise operation of two operands of the same shape.
    BinaryOp {
        /// On `pred` it is `or`.
        Add = "add",
        And = "and",
        Atan2 = "atan2",
        /// Joins a real and an imaginary part.
        Complex = "complex",
        Divide = "divide",
        /// Complex numbers are ordered by real part, then imaginary.
        Maximum = "maximum",
        Minimum = "minimum",
        /// On `pred` it is `and`.
        Multiply = "multiply",
        Or = "or",
        Power = "power",
        /// Has the sign of the dividend.
        Remainder = "remainder",
        ShiftLeft = "shift-left",
        ShiftRightArithmetic = "shift-right-arithmetic",
        ShiftRightLogical = "shift-right-logical",
        Subtract = "subtract",
        Xor = "xor",
    }
}

named_enum! {
    /// The relation that a comparison tests.
    Direction { Eq = "EQ", Ne = "NE", Lt = "LT", Le = "LE", Gt = "GT", Ge = "GE", }
}

impl Direction {
    /// Whether it holds between two values that are in this order, or in none, as beside a NaN.
    pub fn holds(self, order: Option<std::cmp::Ordering>) -> bool {
        order.map_or(self == Self::Ne, |order| match self {
            Self::Eq => order.is_eq(),
            Self::Ne => order.is_ne(),
            Self::Lt => order.is_lt(),
            Self::Le => order.is_le(),
            Self::Gt => order.is_gt(),
            Self::Ge => order.is_ge(),
        })
    }
}

/// The attributes of `compare`. Complex numbers are ordered by real part, then imaginary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Comparison {
    /// The relation to test.
    pub direction: Direction,
    /// Orders floats as `-NaN < -inf < -0 < +0 < inf < NaN`, by their bits. Other types ignore it.
    pub total_order: bool,
}

impl From<Direction> for Comparison {
    fn from(direction: Direction) -> Self {
        Self { direction, total_order: false }
    }
}

impl UnaryOp {
    /// The result's element type, or `None` if the operation does not accept `operand`.
    pub fn result_type(self, operand: ElementType) -> Option<ElementType> {
        let inexact = operand.is_float() || operand.is_complex();
        let (accepts, result) = match self {
            Self::Abs => (operand != ElementType::Pred, operand.real_type()),
            Self::Negate | Self::Sign => (operand != ElementType::Pred, operand),
            Self::Real | Self::Imag => (inexact, operand.real_type()),
            Self::IsFinite => (operand.is_float(), ElementType::Pred),
            Self::Not => (!inexact, operand),
            Self::Clz | Self::Popcnt => (operand.is_integer(), operand),
            Self::Ceil
            | Self::Floor
            | Self::RoundNearestAfz
            | Self::RoundNearestEven
            | Self::Erf => (operand.is_float(), operand),
            Self::Acos
            | Self::Acosh
            | Self::Asin
            | Self::Asinh
            | Self::Atanh
            | Self::Cbrt
            | Self::Cos
            | Self::Cosh
            | Self::Exp
            | Self::Expm1
            | Self::Log
            | Self::Log1p
            | Self::Logistic
            | Self::Rsqrt
            | Self::Sin
            | Self::Sinh
            | Self::Sqrt
            | Self::Tan
            | Self::Tanh => (inexact, operand),
        };
        accepts.then_some(result)
    }
}

impl BinaryOp {
    /// The value that changes no other, if the op may combine elements of this type in any order.
    ///
    /// For a sum of floats it is -0, which keeps the sign of a zero.
    pub fn identity(self, ty: ElementType) -> Option<Scalar> {
        self.result_type(ty)?;
        Some(match self {
            Self::Add if ty.is_complex() => Scalar::Complex(Complex64::new(-0.0, -0.0)),
            Self::Add | Self::Or | Self::Xor => Scalar::Float(-0.0).convert(ty),
            Self::Multiply => Scalar::Signed(1).convert(ty),
            Self::And => Scalar::Signed(-1).convert(ty),
            Self::Maximum if !ty.is_complex() => Scalar::lowest(ty),
            Self::Minimum if !ty.is_complex() => Scalar::highest(ty),
            _ => return None,
        })
    }

    /// The result's element type, or `None` if the operation does not accept `operand`.
    pub fn result_type(self, operand: ElementType) -> Option<ElementType> {
        let inexact = operand.is_float() || operand.is_complex();
        let accepts = match self {
            Self::Complex => return operand.complex_type(),
            Self::Add | Self::Multiply | Self::Maximum | Self::Minimum => true,
            Self::Subtract | Self::Divide | Self::Power => operand.kind() != ElementKind::Pred,
            Self::Remainder => operand.is_integer() || operand.is_float(),
            Self::Atan2 => inexact,
            Self::And | Self::Or | Self::Xor => !inexact,
            Self::ShiftLeft | Self::ShiftRightArithmetic | Self::ShiftRightLogical => {
                operand.is_integer()
            }
        };
        accepts.then_some(operand)
    }
}
