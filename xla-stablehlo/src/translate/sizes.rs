//! Sizes that the types leave open, as in JAX's shape-polymorphic exports.
//!
//! The program itself computes them from those of its arguments, and checks them. So once the arguments' are given, that
//! arithmetic is done while translating, and each op finds constants where it takes its sizes.

use xla_eval::Evaluator;
use xla_hlo::{
    ArrayShape, BinaryOp, Computation, Dims, ElementKind, Instr, InstrId, Literal, Op, Shape,
    WindowDim,
};

use super::Site;
use crate::attribute::Attribute;
use crate::ir::{Failure, Result};
use crate::types::OpenType;

/// Far above two for each dimension.
const MOST_ELEMENTS: usize = 256;
/// The most instructions in a row that one operation on sizes becomes.
const LONGEST_CHAIN: usize = 3;

/// Whether a value is a few integers or booleans.
fn is_short_list(shape: &Shape) -> bool {
    shape.as_array().is_some_and(|array| {
        !matches!(array.element_type().kind(), ElementKind::Float | ElementKind::Complex)
            && array.element_count() <= MOST_ELEMENTS
    })
}

fn is_arithmetic(op: &Op) -> bool {
    matches!(op, Op::Reshape(_) | Op::Broadcast { .. } | Op::Concatenate(_) | Op::Slice(_))
        || op.is_elementwise()
}

/// Drops the arithmetic on sizes that nothing reads any more, which is often most of the instructions.
pub(super) fn without_spent_sizes(old: &Computation) -> Computation {
    let mut is_needed = vec![false; old.len()];
    is_needed[old.root().index()] = true;
    for (id, Instr { op, operands, shape, .. }) in old.iter().rev() {
        let is_pure = is_arithmetic(op) || matches!(op, Op::Constant(_) | Op::GetDimensionSize(_));
        is_needed[id.index()] |= !(is_pure && is_short_list(shape));
        if is_needed[id.index()] {
            operands.iter().for_each(|operand| is_needed[operand.index()] = true);
        }
    }
    let (mut new, mut new_ids) = (Computation::new(old.name.clone()), vec![old.root(); old.len()]);
    for (id, instr) in old.iter().filter(|(id, _)| is_needed[id.index()]) {
        let operands = instr.operands.iter().map(|operand| new_ids[operand.index()]).collect();
        new_ids[id.index()] = new.push(Instr { operands, ..instr.clone() });
    }
    new.set_root(new_ids[old.root().index()]);
    new
}

impl Site<'_, '_> {
    /// A constant in place of `id`, if that is arithmetic on sizes.
    pub(super) fn folded(&mut self, id: InstrId) -> Result<InstrId> {
        if matches!(self.body.computation[id].op, Op::Constant(_)) {
            return Ok(id);
        }
        self.known_as_size(id).map_or(Ok(id), |value| self.add(Op::constant(value), &[]))
    }

    /// Unsigned numbers are left alone: they are random keys, and no function should be written out for each.
    pub(super) fn known_as_size(&self, id: InstrId) -> Option<Literal> {
        let kind = self.body.computation[id].shape.as_array()?.element_type().kind();
        (kind != ElementKind::Unsigned).then(|| self.known(id))?
    }

    pub(super) fn known(&self, id: InstrId) -> Option<Literal> {
        self.evaluate(id, LONGEST_CHAIN)
    }

    fn evaluate(&self, id: InstrId, steps: usize) -> Option<Literal> {
        let computation = &self.body.computation;
        let instr = &computation[id];
        match &instr.op {
            _ if !is_short_list(&instr.shape) => return None,
            Op::Constant(value) => return Some(Literal::clone(value)),
            &Op::GetDimensionSize(dimension) if self.translator.bounded.is_empty() => {
                let size = computation[instr.operands[0]].array().dims()[dimension];
                return Some(Literal::scalar(i32::try_from(size).ok()?));
            }
            op if is_arithmetic(op) => {}
            _ => return None,
        }
        let operands = instr.operands.iter().map(|&id| self.evaluate(id, steps.checked_sub(1)?));
        let operands = operands.collect::<Option<Vec<_>>>()?;
        Evaluator::new(&self.translator.module).apply(&instr.op, &operands).ok()
    }

    /// The integers of the operation's operand at `position`, which must be known by now.
    pub(super) fn known_integers(&self, position: usize) -> Result<Vec<i64>> {
        let id = self.op.operands.get(position).and_then(|id| self.body.values.get(id));
        let integers = id.and_then(|&id| self.known(id)).and_then(|value| {
            value.scalars().map(|number| number.as_integer()?.try_into().ok()).collect()
        });
        integers.ok_or_else(|| {
            self.fail(format!("operand {position} gives sizes, but is only known at run time"))
        })
    }

    fn known_sizes(&self, position: usize) -> Result<Dims> {
        let as_size =
            |size| usize::try_from(size).map_err(|_| self.fail(format!("a size is {size}")));
        self.known_integers(position)?.into_iter().map(as_size).collect()
    }

    pub(super) fn known_size(&self, position: usize) -> Result<usize> {
        match self.known_sizes(position)?[..] {
            [size] => Ok(size),
            _ => Err(self.fail(format!("operand {position} must be one size"))),
        }
    }

    /// The shape of a result that shape inference cannot find, and whose type is `open`.
    pub(super) fn solved_result(&self, position: usize, open: &OpenType) -> Result<ArrayShape> {
        let dims = match &*self.op.name {
            "dynamic_iota" => self.known_sizes(0)?,
            "dynamic_broadcast_in_dim" | "dynamic_reshape" => self.known_sizes(1)?,
            "rng" => self.known_sizes(2)?,
            "custom_call" if let Some(&operand) = self.shape_operands()?.get(position) => {
                self.known_sizes(operand)?
            }
            name if name == "chlo.constant_like" || name.starts_with("chlo.broadcast_") => {
                self.broadcast_sizes(open.sizes.len())?
            }
            _ => return Err(self.fail(format!("nothing gives the sizes of its result {open}"))),
        };
        ArrayShape::new(open.element, &dims).map_err(|error| self.fail(error))
    }

    /// The sizes to which all operands stretch, with their last dimensions lined up.
    fn broadcast_sizes(&self, rank: usize) -> Result<Dims> {
        let mut sizes = Dims::from_elem(1, rank);
        for &operand in &self.operands {
            let array = self.array(operand)?;
            let pairs = sizes.iter_mut().rev().zip(array.dims().iter().rev());
            pairs.filter(|(size, _)| **size == 1).for_each(|(size, &own)| *size = own);
        }
        Ok(sizes)
    }

    /// For each result of a custom call, the operand that only lists its sizes. They come last.
    pub(super) fn shape_operands(&self) -> Result<Dims> {
        self.op.get_or("indices_of_shape_operands", Dims::new(), Attribute::as_sizes)
    }

    /// JAX's check of a constraint. Its message has `{0}`, `{1}`, ... for the operands after the first.
    pub(super) fn shape_assertion(&mut self) -> Result<Vec<InstrId>> {
        let mut message = self.op.get("error_message", Attribute::as_str)?.to_owned();
        if self.known_integers(0)? == [1] {
            return Ok(Vec::new());
        }
        for position in 1..self.operands.len() {
            let value = self.known_integers(position)?.first().copied().unwrap_or_default();
            message = message.replace(&format!("{{{}}}", position - 1), &value.to_string());
        }
        Err(Failure { blames_sizes: true, ..Failure::new(self.op.offset, message) })
    }

    /// A `real_dynamic_slice` whose starts are data: its limits are those plus constant sizes.
    pub(super) fn slice_at_run_time(&mut self) -> Result<InstrId> {
        let (x, starts, limits) = (self.operand(0)?, self.operand(1)?, self.operand(2)?);
        let sizes = match self.body.computation.parts(limits) {
            (Op::Binary(BinaryOp::Add), &[a, b]) if a == starts => self.known(b),
            (Op::Binary(BinaryOp::Add), &[a, b]) if b == starts => self.known(a),
            _ => None,
        };
        let sizes: Option<Dims> = sizes.and_then(|sizes| {
            sizes.scalars().map(|size| size.as_integer()?.try_into().ok()).collect()
        });
        let is_dense = self.known_integers(3)?.iter().all(|&stride| stride == 1);
        let sizes = sizes
            .filter(|_| is_dense)
            .ok_or_else(|| self.fail("the size of the slice is only known at run time"))?;
        self.emit(|e| {
            let mut operands = vec![x];
            for dimension in 0..sizes.len() {
                let start = e.slice_in_dim(starts, 0, dimension..dimension + 1)?;
                operands.push(e.reshape(start, &[])?);
            }
            e.add(Op::DynamicSlice(sizes), &operands)
        })
    }

    /// The arrays and initial values, then the window's sizes, strides, two dilations and padding.
    pub(super) fn dynamic_reduce_window(&mut self) -> Result<Vec<InstrId>> {
        let first = 2 * self.op.results.len();
        let [sizes, strides, base_dilations, dilations] =
            [0, 1, 2, 3].map(|list| self.known_sizes(first + list));
        let (sizes, strides, base_dilations, dilations) =
            (sizes?, strides?, base_dilations?, dilations?);
        let padding = self.known_integers(first + 4)?;
        let along = |i: usize| {
            Some(WindowDim {
                size: sizes[i],
                stride: *strides.get(i)?,
                padding_low: *padding.get(2 * i)?,
                padding_high: *padding.get(2 * i + 1)?,
                window_dilation: *dilations.get(i)?,
                base_dilation: *base_dilations.get(i)?,
                reversed: false,
            })
        };
        let window = (0..sizes.len()).map(along).collect::<Option<_>>();
        let window = window.ok_or_else(|| self.fail("the window's lists differ in length"))?;
        let reducer = self.called_computation()?;
        self.operands.truncate(first);
        let result = self.apply(Op::ReduceWindow { window, reducer })?;
        self.results(result)
    }

    /// The state, and the sizes of the numbers.
    pub(super) fn dynamic_rng_bit_generator(&mut self) -> Result<Vec<InstrId>> {
        let (algorithm, ty) = (self.rng_algorithm()?, self.result_type(1)?);
        let shape = ArrayShape::new(ty, &self.known_sizes(1)?).map_err(|error| self.fail(error))?;
        let result = self.add(Op::RngBitGenerator { algorithm, shape }, &[self.operand(0)?])?;
        self.results(result)
    }
}
