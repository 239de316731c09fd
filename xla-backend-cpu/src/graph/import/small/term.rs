//! Builds a graph of scalars from Rust's operators.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};
use std::sync::Arc;

use xla_hlo::{BinaryOp, Direction, Metadata, UnaryOp};
use xla_literal::Scalar;
use xla_shape::{ArrayShape, ElementType, FloatFormat};

use crate::graph::{ElementOp, Graph, Kind, Node, NodeId, Opaque};

/// A graph in the making, whose numbers are floats of one type.
pub(super) struct Sheet {
    graph: RefCell<Graph>,
    ty: ElementType,
}

#[derive(Clone, Copy)]
pub(super) struct Term<'s> {
    pub sheet: &'s Sheet,
    id: NodeId,
    ty: ElementType,
}

impl Sheet {
    pub fn new(ty: ElementType) -> Self {
        Self { graph: RefCell::default(), ty }
    }

    pub fn finish(self, results: Vec<NodeId>) -> Graph {
        Graph { results, ..self.graph.into_inner() }
    }

    pub fn parameter(&self, ty: ElementType) -> Term<'_> {
        let index = self.graph.borrow().parameters.len();
        let term = self.add(Kind::Parameter(index), &[], ty);
        self.graph.borrow_mut().parameters.push(term.id);
        term
    }

    pub fn number(&self, value: f64) -> Term<'_> {
        self.constant(Scalar::Float(value), self.ty)
    }

    pub fn integer(&self, value: usize) -> Term<'_> {
        self.constant(Scalar::Unsigned(value as u64), ElementType::S32)
    }

    /// The distance from 1 to the next number.
    pub fn epsilon(&self) -> f64 {
        0.5f64.powi(self.format().mantissa_bits as i32)
    }

    pub fn least_normal(&self) -> f64 {
        self.format().decode(1 << self.format().mantissa_bits)
    }

    /// Applies `round` to the state while `goes_on` holds of it, at most `most` times. Gives the state.
    pub fn repeat<'s>(
        &'s self,
        mut state: Vec<Term<'s>>,
        most: usize,
        goes_on: impl for<'t> Fn(&[Term<'t>]) -> Term<'t>,
        round: impl for<'t> Fn(&[Term<'t>]) -> Vec<Term<'t>>,
    ) -> Vec<Term<'s>> {
        state.push(self.integer(0));
        let [condition, body] = [true, false].map(|is_condition| {
            let sheet = Self::new(self.ty);
            let given: Vec<_> = state.iter().map(|term| sheet.parameter(term.ty)).collect();
            let (&count, given) = given.split_last().expect("the state ends with a count");
            let results = match is_condition {
                true => vec![goes_on(given) & sheet.integer(most).gt(count)],
                false => [round(given), vec![count + sheet.integer(1)]].concat(),
            };
            let results = results.into_iter().map(Term::id).collect();
            Arc::new(sheet.finish(results))
        });
        let repeat = Opaque::While { condition, body, carried: state.len() };
        let whole = self.add(Kind::Opaque(repeat), &state, state[0].ty);
        self.graph.borrow_mut().nodes[whole.id].parts = state.len();
        let part =
            |(index, term): (usize, &Term<'_>)| self.add(Kind::Part(index), &[whole], term.ty);
        let mut last: Vec<_> = state.iter().enumerate().map(part).collect();
        last.pop();
        last
    }

    fn format(&self) -> FloatFormat {
        self.ty.float_format().expect("the numbers are floats")
    }

    fn constant(&self, value: Scalar, ty: ElementType) -> Term<'_> {
        self.add(Kind::Splat(value.to_bits(ty)), &[], ty)
    }

    fn add(&self, kind: Kind, operands: &[Term<'_>], ty: ElementType) -> Term<'_> {
        let (operands, shape) =
            (operands.iter().map(|term| term.id).collect(), ArrayShape::scalar(ty));
        let node = Node { kind, operands, shape, parts: 0, metadata: Metadata::default() };
        Term { sheet: self, id: self.graph.borrow_mut().nodes.push(node), ty }
    }
}

impl Term<'_> {
    pub fn id(self) -> NodeId {
        self.id
    }

    pub fn of(self, op: UnaryOp) -> Self {
        let ty = if op == UnaryOp::IsFinite { ElementType::Pred } else { self.ty };
        self.sheet.add(Kind::Element(ElementOp::Unary(op)), &[self], ty)
    }

    pub fn abs(self) -> Self {
        self.of(UnaryOp::Abs)
    }

    pub fn sqrt(self) -> Self {
        self.of(UnaryOp::Sqrt)
    }

    /// `self + a * b`.
    pub fn add_product(self, a: Self, b: Self) -> Self {
        self.sheet.add(Kind::Element(ElementOp::MulAdd), &[a, b, self], self.ty)
    }

    pub fn gt(self, other: Self) -> Self {
        self.compare(Direction::Gt, other)
    }

    pub fn eq(self, other: Self) -> Self {
        self.compare(Direction::Eq, other)
    }

    pub fn select(self, on_true: Self, on_false: Self) -> Self {
        self.sheet.add(Kind::Element(ElementOp::Select), &[self, on_true, on_false], on_true.ty)
    }

    /// The greater, or `self` if either is NaN.
    pub fn at_least(self, other: Self) -> Self {
        other.gt(self).select(other, self)
    }

    /// This number, negated if `other` has its sign bit set.
    pub fn times_sign_of(self, other: Self) -> Self {
        let sign = other.bits() & self.sheet.number(-0.0).bits();
        self.bits().binary(BinaryOp::Xor, sign).retyped(self.ty)
    }

    /// The greatest power of two that is at most this magnitude, kept where its reciprocal is normal too.
    pub fn power_of_two_below(self) -> Self {
        let [least, most] =
            [1, -1].map(|power| self.sheet.number(self.sheet.least_normal().powi(power)));
        let kept = self.gt(most).select(most, self.at_least(least));
        (kept.bits() & self.sheet.number(f64::INFINITY).bits()).retyped(self.ty)
    }

    fn bits(self) -> Self {
        self.retyped(if self.ty == ElementType::F32 { ElementType::S32 } else { ElementType::S64 })
    }

    fn retyped(self, ty: ElementType) -> Self {
        self.sheet.add(Kind::Element(ElementOp::Bitcast), &[self], ty)
    }

    fn compare(self, direction: Direction, other: Self) -> Self {
        self.sheet.add(
            Kind::Element(ElementOp::Compare(direction.into())),
            &[self, other],
            ElementType::Pred,
        )
    }

    fn binary(self, op: BinaryOp, other: Self) -> Self {
        self.sheet.add(Kind::Element(ElementOp::Binary(op)), &[self, other], self.ty)
    }
}

impl Neg for Term<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.of(UnaryOp::Negate)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl $trait for Term<'_> {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators! { Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, BitAnd bitand And, BitOr bitor Or, }
