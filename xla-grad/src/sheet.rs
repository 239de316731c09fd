//! A computation that is being written, and its values as terms that formulas can be made of.
//!
//! Nothing here returns an error: the module is verified, and a rule that makes a larger array checks its size first.

use std::cell::{Cell, RefCell};
use std::ops::{Add, Div, Mul, Neg, Range, Sub};
use std::sync::Arc;

use xla_hlo::ordering::Order;
use xla_hlo::{
    ArrayShape, BinaryOp, Computation, ComputationId, Dims, Direction, ElementType, Emitter,
    InferError, Instr, InstrId, Metadata, Module, Op, Scalar, Shape, UnaryOp,
};

/// The module that all sheets add their computations to.
pub(crate) struct Book {
    module: RefCell<Module>,
    /// For the first so many computations.
    has_effects: RefCell<Vec<bool>>,
    written: Cell<usize>,
}

impl Book {
    pub fn new(module: Module) -> Self {
        Self { module: module.into(), has_effects: RefCell::default(), written: Cell::new(0) }
    }

    pub fn computation(&self, id: ComputationId) -> Arc<Computation> {
        Arc::clone(self.module.borrow().shared(id))
    }

    pub fn module_of(&self, entry: ComputationId) -> Module {
        self.module.borrow().with_entry(entry)
    }

    /// Instructions on all sheets so far. Each level of nested loops multiplies them.
    pub fn written(&self) -> usize {
        self.written.get()
    }

    pub fn has_effects(&self, op: &Op) -> bool {
        let (module, mut known) = (self.module.borrow(), self.has_effects.borrow_mut());
        let acts = |op: &Op, known: &[bool]| {
            op.has_side_effect() || op.callees().iter().any(|callee| known[callee.index()])
        };
        let unseen: Vec<_> = module.iter().rev().take(module.len() - known.len()).collect();
        for (_, computation) in unseen.into_iter().rev() {
            let any = computation.iter().any(|(_, instr)| acts(&instr.op, &known));
            known.push(any);
        }
        acts(op, &known)
    }
}

pub(crate) struct Sheet<'a> {
    pub book: &'a Book,
    computation: RefCell<Computation>,
    metadata: RefCell<Metadata>,
    /// Values that others are to stand in for when the sheet is copied. An op is replaced by one that also saves things.
    replaced: RefCell<Vec<(InstrId, InstrId)>>,
}

impl<'a> Sheet<'a> {
    pub fn new(book: &'a Book, name: &str) -> Self {
        let computation = Computation::new(name).into();
        Self { book, computation, metadata: RefCell::default(), replaced: RefCell::default() }
    }

    /// A new computation, whose ops have this sheet's place in the source.
    pub fn subsheet(&self, name: &str) -> Self {
        let sheet = Self::new(self.book, name);
        sheet.set_metadata(self.metadata.borrow().clone());
        sheet
    }

    pub fn finish(&self, root: Term<'_>) -> ComputationId {
        let mut computation = self.take().0;
        computation.set_root(root.id);
        self.book.module.borrow_mut().push(computation)
    }

    pub fn take(&self) -> (Computation, Vec<(InstrId, InstrId)>) {
        (self.computation.replace(Computation::new("")), self.replaced.take())
    }

    /// A computation of scalars of these types.
    pub fn function(
        &self,
        types: &[ElementType],
        body: impl for<'s> FnOnce(&[Term<'s>]) -> Term<'s>,
    ) -> ComputationId {
        let sheet = self.subsheet("combine");
        let parameters: Vec<_> =
            types.iter().map(|&ty| sheet.parameter(&Shape::scalar(ty))).collect();
        sheet.finish(body(&parameters))
    }

    pub fn combiner(&self, op: BinaryOp, ty: ElementType) -> ComputationId {
        self.function(&[ty; 2], |p| p[0].with(op, p[1]))
    }

    pub fn set_metadata(&self, metadata: Metadata) {
        self.metadata.replace(metadata);
    }

    pub fn replace(&self, old: Term<'_>, new: Term<'_>) {
        self.replaced.borrow_mut().push((old.id, new.id));
    }

    fn emit(
        &'a self,
        body: impl FnOnce(&mut Emitter<'_>) -> Result<InstrId, InferError>,
    ) -> Term<'a> {
        let (mut module, mut computation) =
            (self.book.module.borrow_mut(), self.computation.borrow_mut());
        let mut emitter = Emitter::new(&mut module, &mut computation);
        emitter.metadata = self.metadata.borrow().clone();
        self.book.written.update(|count| count + 1);
        Term {
            sheet: self,
            id: body(&mut emitter).expect("a derivative's ops suit their operands"),
        }
    }

    pub fn op(&'a self, op: Op, operands: &[Term<'_>]) -> Term<'a> {
        self.emit(|e| e.add(op, &operands.iter().map(|term| term.id).collect::<Vec<_>>()))
    }

    /// The same op as `instr`, on operands of the same shapes.
    pub fn copy(&'a self, instr: &Instr, operands: impl Iterator<Item = Term<'a>>) -> Term<'a> {
        let operands = operands.map(|term| term.id).collect();
        self.emit(|e| Ok(e.computation.push(Instr { operands, ..instr.clone() })))
    }

    pub fn parameter(&'a self, shape: &Shape) -> Term<'a> {
        let index = self.computation.borrow().parameters().len();
        self.op(Op::Parameter { index, shape: shape.clone() }, &[])
    }

    pub fn full(&'a self, shape: &ArrayShape, value: impl Into<Scalar>) -> Term<'a> {
        self.emit(|e| e.splat(shape, value))
    }

    pub fn index(&'a self, value: i64) -> Term<'a> {
        self.full(&ArrayShape::scalar(ElementType::S64), value)
    }

    pub fn tuple(&'a self, elements: &[Term<'_>]) -> Term<'a> {
        self.op(Op::Tuple, elements)
    }

    /// The value of `shape` that has the next of `leaves`.
    pub fn assemble(
        &'a self,
        shape: &Shape,
        leaves: &mut dyn Iterator<Item = Term<'a>>,
    ) -> Term<'a> {
        match shape.as_tuple() {
            Some(elements) => self.tuple(
                &elements.iter().map(|shape| self.assemble(shape, leaves)).collect::<Vec<_>>(),
            ),
            None => leaves.next().expect("there is a term for each leaf"),
        }
    }
}

pub(crate) fn is_inexact(shape: &Shape) -> bool {
    shape.as_array().is_some_and(|array| array.element_type().real_type().is_float())
}

#[derive(Clone, Copy)]
pub(crate) struct Term<'a> {
    pub sheet: &'a Sheet<'a>,
    pub id: InstrId,
}

/// A term, or a number that takes the shape of the term beside it.
pub(crate) trait Operand<'a> {
    fn beside(self, other: Term<'a>) -> Term<'a>;
}

impl<'a> Operand<'a> for Term<'a> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.full_like(self)
    }
}

impl<'a> Term<'a> {
    pub fn shape(self) -> Shape {
        self.sheet.computation.borrow()[self.id].shape.clone()
    }

    pub fn array(self) -> ArrayShape {
        self.sheet.computation.borrow()[self.id].array().clone()
    }

    pub fn ty(self) -> ElementType {
        self.array().element_type()
    }

    pub fn dims(self) -> Dims {
        self.array().dims().into()
    }

    pub fn rank(self) -> usize {
        self.array().rank()
    }

    /// Its op and operands.
    pub fn parts(self) -> (Op, Vec<Self>) {
        let instr = &self.sheet.computation.borrow()[self.id];
        (instr.op.clone(), instr.operands.iter().map(|&id| Self { id, ..self }).collect())
    }

    /// The arrays and tokens in it.
    pub fn leaves(self) -> Vec<Self> {
        let Some(count) = self.shape().as_tuple().map(<[Shape]>::len) else { return vec![self] };
        (0..count).flat_map(|index| self.apply(Op::GetTupleElement(index)).leaves()).collect()
    }

    pub fn apply(self, op: Op) -> Self {
        self.sheet.op(op, &[self])
    }

    pub fn of(self, op: UnaryOp) -> Self {
        self.apply(Op::Unary(op))
    }

    pub fn with(self, op: BinaryOp, other: impl Operand<'a>) -> Self {
        self.sheet.op(Op::Binary(op), &[self, other.beside(self)])
    }

    pub fn is(self, direction: Direction, other: impl Operand<'a>) -> Self {
        self.sheet.op(Op::Compare(direction.into()), &[self, other.beside(self)])
    }

    /// This term where `condition` holds.
    pub fn when(self, condition: Self, otherwise: impl Operand<'a>) -> Self {
        self.sheet.op(Op::Select, &[condition, self, otherwise.beside(self)])
    }

    pub fn unless(self, condition: Self, otherwise: impl Operand<'a>) -> Self {
        otherwise.beside(self).when(condition, self)
    }

    pub fn conj(self) -> Self {
        match self.ty().is_complex() {
            true => self.of(UnaryOp::Real).with(BinaryOp::Complex, -self.of(UnaryOp::Imag)),
            false => self,
        }
    }

    pub fn full_like(self, value: impl Into<Scalar>) -> Self {
        self.sheet.full(&self.array(), value)
    }

    pub fn scalar_like(self, value: impl Into<Scalar>) -> Self {
        self.sheet.full(&ArrayShape::scalar(self.ty()), value)
    }

    /// Each element's index along a dimension.
    pub fn places(self, dimension: usize) -> Self {
        let fits = i32::try_from(self.dims()[dimension]).is_ok();
        let shape =
            self.array().with_element_type(if fits { ElementType::S32 } else { ElementType::S64 });
        self.sheet.op(Op::Iota { shape, dimension }, &[])
    }

    pub fn convert(self, ty: ElementType) -> Self {
        self.sheet.emit(|e| e.convert(self.id, ty))
    }

    pub fn reshape(self, dims: &[usize]) -> Self {
        self.sheet.emit(|e| e.reshape(self.id, dims))
    }

    pub fn transpose(self, order: &[usize]) -> Self {
        self.sheet.emit(|e| e.transpose(self.id, order))
    }

    /// The array whose dimension `places[i]` is this one's dimension `i`; or so ordered, if the places have gaps.
    pub fn untranspose(self, places: &[usize]) -> Self {
        let mut order: Dims = (0..places.len()).collect();
        order.order_by_key(|&d| places[d]);
        self.transpose(&order)
    }

    pub fn broadcast(self, sizes: &[usize], dimensions: &[usize]) -> Self {
        self.sheet.emit(|e| e.broadcast(self.id, sizes, dimensions))
    }

    pub fn slice(self, dimension: usize, range: Range<usize>) -> Self {
        self.sheet.emit(|e| e.slice_in_dim(self.id, dimension, range))
    }

    pub fn sum(self, dimensions: &[usize]) -> Self {
        match dimensions {
            [] => self,
            _ => self.sheet.emit(|e| e.reduce(BinaryOp::Add, self.id, 0, dimensions)),
        }
    }

    pub fn total(self) -> Self {
        self.sum(&(0..self.rank()).collect::<Dims>())
    }
}

/// The dimensions below `rank` that are in none of the lists.
pub(crate) fn others(rank: usize, lists: &[&[usize]]) -> Dims {
    (0..rank).filter(|d| !lists.iter().any(|list| list.contains(d))).collect()
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl<'a, T: Operand<'a>> $trait<T> for Term<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.with(BinaryOp::$op, other)
            }
        }

        impl<'a> $trait<Term<'a>> for f64 {
            type Output = Term<'a>;

            fn $method(self, other: Term<'a>) -> Term<'a> {
                other.full_like(self).with(BinaryOp::$op, other)
            }
        }
    )*};
}

operators! { Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, }

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.of(UnaryOp::Negate)
    }
}
