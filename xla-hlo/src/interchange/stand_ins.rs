//! Calls that stand in for the functions that XLA:CPU parses but cannot run, such as `asin`.
//!
//! XLA runs the formula that is called. Our readers know it again, and take the function itself.

use std::cell::RefCell;
use std::f64::consts::LN_2;
use std::ops::{Add, Div, Mul, Sub};

use rustc_hash::FxHashMap;
use xla_shape::{ArrayShape, ElementType};

use crate::UnaryOp::{
    self, Abs, Acos, Acosh, Asin, Asinh, Atanh, Cos, Cosh, Exp, Expm1, Imag, Log, Log1p, Negate,
    Real, Sign, Sin, Sinh, Sqrt,
};
use crate::{BinaryOp, Computation, Direction, Emitter, InstrId, Module, Op};

const FUNCTIONS: [UnaryOp; 7] = [Acos, Acosh, Asin, Asinh, Atanh, Cosh, Sinh];
const PREFIX: &str = "formula_for_";
const WELL_TYPED: &str = "the formulas suit every type that the functions accept";

/// A verified module, with a call in place of each of those functions.
pub fn with_stand_ins(module: &Module) -> Module {
    let mut changed = module.without_computations();
    let (mut ids, mut formulas) = (Vec::new(), FxHashMap::default());
    for (_, old) in module.iter() {
        let mut new = Computation::with_capacity(old.name.clone(), old.len());
        for (_, instr) in old.iter() {
            let mut instr = instr.clone();
            instr.op.map_callees(|callee| ids[callee.index()]);
            if let Op::Unary(function) = instr.op
                && FUNCTIONS.contains(&function)
            {
                let callee = formulas.entry((function, instr.shape.clone()));
                let callee =
                    callee.or_insert_with(|| changed.push(formula(function, instr.array())));
                instr.op = Op::Call(*callee);
            }
            new.push(instr);
        }
        new.set_root(old.root());
        ids.push(changed.push(new));
    }
    changed
}

/// The function that `callee` stands in for, if it is that function's formula to the letter.
pub(super) fn function_of(callee: &Computation) -> Option<UnaryOp> {
    let function = UnaryOp::from_name(callee.name.strip_prefix(PREFIX)?.split('.').next()?)?;
    let shape = callee.result_shape().as_array()?;
    let applies =
        FUNCTIONS.contains(&function) && function.result_type(shape.element_type()).is_some();
    (applies && *callee == formula(function, shape)).then_some(function)
}

fn formula(function: UnaryOp, shape: &ArrayShape) -> Computation {
    let (mut module, ty) = (Module::new(""), shape.element_type());
    let mut computation = Computation::new(format!("{PREFIX}{}", function.name()));
    let e = RefCell::new(Emitter::new(&mut module, &mut computation));
    let id = e.borrow_mut().add(Op::Parameter { index: 0, shape: shape.clone().into() }, &[]);
    let x = Term { e: &e, id: id.expect(WELL_TYPED) };
    let x = x.convert(if ty.bit_width() < 32 { ElementType::F32 } else { ty });
    let root =
        if ty.is_complex() { complex(function, x) } else { real(function, x) }.convert(ty).id;
    computation.set_root(root);
    computation
}

/// None of these cancels near 0 or 1, or overflows before its result does.
fn real<'a, 'e>(function: UnaryOp, x: Term<'a, 'e>) -> Term<'a, 'e> {
    /// From here on, `sqrt(x² ± 1)` is `x`.
    const LARGE: f64 = 1e9;
    let other_side = || ((x.of(Negate) + 1.0) * (x + 1.0)).of(Sqrt);
    match function {
        Asin => x.with(BinaryOp::Atan2, other_side()),
        Acos => other_side().with(BinaryOp::Atan2, x),
        Atanh => (x.of(Log1p) - x.of(Negate).of(Log1p)) * 0.5,
        Acosh => {
            let near = (x - 1.0 + (x - 1.0).of(Sqrt) * (x + 1.0).of(Sqrt)).of(Log1p);
            x.if_below(LARGE, near, x.of(Log) + LN_2)
        }
        Asinh => {
            let a = x.of(Abs);
            let near = (a + a * a / ((a * a + 1.0).of(Sqrt) + 1.0)).of(Log1p);
            a.if_below(LARGE, near, a.of(Log) + LN_2) * x.of(Sign)
        }
        _ => {
            let a = x.of(Abs);
            let root = (a * 0.5).of(Exp);
            let (rising, falling) = (root * 0.5 * root, a.of(Negate).of(Exp) * 0.5);
            if function == Cosh {
                return rising + falling;
            }
            let less_one = a.of(Expm1);
            let near = (less_one + less_one / (less_one + 1.0)) * 0.5;
            a.if_below(1.0, near, rising - falling) * x.of(Sign)
        }
    }
}

/// The inverse functions are by Kahan's formulas, which put the branch cuts where C99 has them.
fn complex<'a, 'e>(function: UnaryOp, z: Term<'a, 'e>) -> Term<'a, 'e> {
    let (x, y) = (z.of(Real), z.of(Imag));
    let join = |re: Term<'a, 'e>, im| re.with(BinaryOp::Complex, im);
    let root = |re, im| {
        let root = join(re, im).of(Sqrt);
        (root.of(Real), root.of(Imag))
    };
    match function {
        Asin | Acos => {
            let ((a, b), (c, d)) = (root(x.of(Negate) + 1.0, y.of(Negate)), root(x + 1.0, y));
            match function {
                Asin => join(x.with(BinaryOp::Atan2, a * c - b * d), real(Asinh, a * d - b * c)),
                _ => join(a.with(BinaryOp::Atan2, c) * 2.0, real(Asinh, b * c - a * d)),
            }
        }
        Acosh => {
            let ((a, b), (c, d)) = (root(x - 1.0, y), root(x + 1.0, y));
            join(real(Asinh, a * c + b * d), b.with(BinaryOp::Atan2, c) * 2.0)
        }
        Asinh => {
            let turned = complex(Asin, join(y.of(Negate), x));
            join(turned.of(Imag), turned.of(Real).of(Negate))
        }
        Atanh => {
            let twice = z.of(Log1p) - z.of(Negate).of(Log1p);
            join(twice.of(Real) * 0.5, twice.of(Imag) * 0.5)
        }
        Sinh => join(real(Sinh, x) * y.of(Cos), real(Cosh, x) * y.of(Sin)),
        _ => join(real(Cosh, x) * y.of(Cos), real(Sinh, x) * y.of(Sin)),
    }
}

/// A value within a formula.
#[derive(Clone, Copy)]
struct Term<'a, 'e> {
    e: &'a RefCell<Emitter<'e>>,
    id: InstrId,
}

impl Term<'_, '_> {
    fn then(self, emit: impl FnOnce(&mut Emitter<'_>) -> super::Result) -> Self {
        Self { id: emit(&mut self.e.borrow_mut()).expect(WELL_TYPED), ..self }
    }

    fn of(self, op: UnaryOp) -> Self {
        self.then(|e| e.unary(op, self.id))
    }

    fn with(self, op: BinaryOp, other: Self) -> Self {
        self.then(|e| e.binary(op, self.id, other.id))
    }

    fn convert(self, ty: ElementType) -> Self {
        self.then(|e| e.convert(self.id, ty))
    }

    fn if_below(self, limit: f64, below: Self, otherwise: Self) -> Self {
        self.then(|e| {
            let limit = e.splat(&e.array(self.id)?, limit)?;
            let is_below = e.compare(Direction::Lt, self.id, limit)?;
            e.add(Op::Select, &[is_below, below.id, otherwise.id])
        })
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl $trait for Term<'_, '_> {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                self.with(BinaryOp::$op, other)
            }
        }

        impl $trait<f64> for Term<'_, '_> {
            type Output = Self;
            fn $method(self, other: f64) -> Self {
                self.then(|e| e.binary_scalar(BinaryOp::$op, self.id, other))
            }
        }
    )*};
}

operators! { Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, }
