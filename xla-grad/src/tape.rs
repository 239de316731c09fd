//! Writes a computation out with its calls inlined and its tuples dissolved, and then goes back through it.

use std::sync::Arc;

use xla_hlo::{
    BinaryOp, Computation, ComputationId, Instr, MAX_EXPANDED_SIZE, Metadata, Op, Shape, Source,
};

use crate::marks::{self, Mark};
use crate::masked::Masked;
use crate::sheet::{Sheet, Term, is_inexact};
use crate::{GradError, Result, rules};

/// A leaf's gradient. `None` is a zero that is never computed with, so it makes no NaN of an infinity.
pub(crate) type Gradient<'a> = Option<Term<'a>>;

/// A leaf on its way forward.
#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    pub term: Term<'a>,
    /// Where its gradient is summed, if it depends on what is being differentiated for.
    slot: Option<usize>,
    /// Whether it is integers made from the bits of such a float.
    is_bits: bool,
}

impl<'a> Value<'a> {
    pub fn constant(term: Term<'a>) -> Self {
        Self { term, slot: None, is_bits: false }
    }

    pub fn is_active(&self) -> bool {
        self.slot.is_some()
    }
}

/// An op that has been written, with the leaves of its operands and result.
pub(crate) struct Step<'a> {
    pub op: Op,
    pub operands: Vec<Value<'a>>,
    /// The result, whole.
    pub written: Term<'a>,
    pub results: Vec<Value<'a>>,
    pub has_flat_kink: bool,
    metadata: Metadata,
}

impl<'a> Step<'a> {
    pub fn sheet(&self) -> &'a Sheet<'a> {
        self.written.sheet
    }

    pub fn inputs(&self) -> Vec<Term<'a>> {
        self.operands.iter().map(|value| value.term).collect()
    }

    /// The gradients of the active operands, of which `rule` is given the number.
    pub fn each(&self, mut rule: impl FnMut(usize) -> Term<'a>) -> Vec<Gradient<'a>> {
        let operands = self.operands.iter().enumerate();
        operands.map(|(index, value)| value.is_active().then(|| rule(index))).collect()
    }

    /// Makes the leaves of `written` stand in for the results, and gives those that it has beyond them.
    pub fn replace_by(&self, written: Term<'a>) -> Vec<Term<'a>> {
        let mut leaves = written.leaves();
        self.sheet().replace(self.written, written);
        self.results
            .iter()
            .zip(&leaves)
            .for_each(|(old, &new)| self.sheet().replace(old.term, new));
        leaves.split_off(self.results.len())
    }

    pub fn refusal(&self, reason: impl ToString) -> GradError {
        let name = self.metadata.name.as_ref().map(|name| format!(" `{name}`"));
        GradError::NoDerivative {
            op: format!("{}{}", self.op.name(), name.unwrap_or_default()),
            place: self.metadata.source.clone(),
            reason: reason.to_string(),
        }
    }
}

pub(crate) struct Tape<'a> {
    sheet: &'a Sheet<'a>,
    steps: Vec<Step<'a>>,
    gradients: Vec<Option<Masked<'a>>>,
}

/// Where a computation is inlined.
#[derive(Clone, Copy, Default)]
struct Site<'s> {
    /// For ops that have no source of their own.
    source: Option<&'s Arc<Source>>,
    /// The dimensions of the arrays that a computation of scalars is applied to.
    mapped: Option<&'s [usize]>,
}

impl<'a> Tape<'a> {
    pub fn new(sheet: &'a Sheet<'a>) -> Self {
        Self { sheet, steps: Vec::new(), gradients: Vec::new() }
    }

    pub fn input(&mut self, term: Term<'a>, is_active: bool) -> Value<'a> {
        let slot = (is_active && is_inexact(&term.shape())).then(|| {
            self.gradients.push(None);
            self.gradients.len() - 1
        });
        Value { slot, ..Value::constant(term) }
    }

    /// Writes `callee` out, from the leaves of its parameters to those of its result.
    pub fn forward(
        &mut self,
        callee: ComputationId,
        inputs: &[Value<'a>],
    ) -> Result<Vec<Value<'a>>> {
        self.inline(&self.sheet.book.computation(callee), inputs, Site::default())
    }

    /// Applies a computation of scalars that [`is_elementwise`] to whole arrays.
    pub fn mapped(
        sheet: &'a Sheet<'a>,
        callee: ComputationId,
        inputs: &[Term<'a>],
    ) -> Result<Vec<Term<'a>>> {
        let (values, dims): (Vec<_>, _) =
            (inputs.iter().copied().map(Value::constant).collect(), inputs[0].dims());
        let site = Site { source: None, mapped: Some(&dims) };
        let results = Self::new(sheet).inline(&sheet.book.computation(callee), &values, site)?;
        Ok(results.iter().map(|value| value.term).collect())
    }

    fn inline(
        &mut self,
        computation: &Computation,
        inputs: &[Value<'a>],
        site: Site<'_>,
    ) -> Result<Vec<Value<'a>>> {
        if self.sheet.book.written() > 2 * MAX_EXPANDED_SIZE {
            return crate::invalid(
                "the program is too large, or too deeply nested, to differentiate".into(),
            );
        }
        let (mut values, mut rest) = (vec![Vec::new(); computation.len()], inputs);
        for &id in computation.parameters() {
            let own = rest.split_off(..computation[id].shape.leaves().len());
            values[id.index()] = own.expect("there is an input for each leaf").to_vec();
        }
        let kinks = marks::flat_kinks(computation);
        for (id, instr) in computation.iter() {
            let source = instr.metadata.source.as_ref().or(site.source);
            let operands = || -> Vec<_> {
                instr.operands.iter().flat_map(|id| values[id.index()].iter().copied()).collect()
            };
            values[id.index()] = match instr.op {
                Op::Parameter { .. } => continue,
                Op::Tuple | Op::Copy => operands(),
                Op::GetTupleElement(index) => {
                    let (tuple, count) = (instr.operands[0], |shape: &Shape| shape.leaves().len());
                    let (elements, leaves) = (
                        computation[tuple].shape.as_tuple().unwrap_or_default(),
                        &values[tuple.index()],
                    );
                    let is_flat = computation[tuple].shape.subshape_count() == leaves.len() + 1;
                    let start =
                        if is_flat { index } else { elements[..index].iter().map(count).sum() };
                    leaves[start..][..count(&instr.shape)].to_vec()
                }
                Op::Call(callee)
                    if let callee = self.sheet.book.computation(callee)
                        && !is_marked(&callee) =>
                {
                    self.inline(&callee, &operands(), Site { source, ..site })?
                }
                Op::Map(callee) if is_elementwise(self.sheet, callee) => {
                    let site = Site { source, mapped: Some(instr.array().dims()) };
                    self.inline(&self.sheet.book.computation(callee), &operands(), site)?
                }
                _ => {
                    let metadata =
                        Metadata { name: instr.metadata.name.clone(), source: source.cloned() };
                    let (operands, has_flat_kink) = (operands(), kinks.binary_search(&id).is_ok());
                    self.sheet.set_metadata(metadata.clone());
                    let written = self.write(computation, instr, &operands, site);
                    self.sheet.set_metadata(Metadata { name: None, ..metadata.clone() });
                    let op = instr.op.clone();
                    self.record(Step {
                        op,
                        operands,
                        written,
                        results: Vec::new(),
                        has_flat_kink,
                        metadata,
                    })
                }
            };
        }
        Ok(values.swap_remove(computation.root().index()))
    }

    fn write(
        &self,
        owner: &Computation,
        instr: &Instr,
        operands: &[Value<'a>],
        site: Site<'_>,
    ) -> Term<'a> {
        let mut leaves = operands.iter().map(|value| value.term);
        let whole =
            instr.operands.iter().map(|&id| self.sheet.assemble(&owner[id].shape, &mut leaves));
        let written = self.sheet.op(instr.op.clone(), &whole.collect::<Vec<_>>());
        match (site.mapped, &instr.op) {
            (Some(dims), Op::Constant(_)) => written.broadcast(dims, &[]),
            _ => written,
        }
    }

    fn record(&mut self, mut step: Step<'a>) -> Vec<Value<'a>> {
        let is_stopped = matches!(step.op, Op::Call(callee)
            if Mark::of(&self.sheet.book.computation(callee)) == Some(Mark::StopGradient));
        let is_active = !is_stopped && step.operands.iter().any(Value::is_active);
        let has_bits =
            !is_stopped && step.operands.iter().any(|value| value.is_bits) && !truncates(&step);
        let is_bitcast = matches!(step.op, Op::BitcastConvert(_));
        for term in step.written.leaves() {
            let mut result = self.input(term, is_active || (is_bitcast && has_bits));
            let is_integer =
                term.shape().as_array().is_some_and(|own| own.element_type().is_integer());
            result.is_bits = is_integer && (has_bits || (is_bitcast && is_active));
            step.results.push(result);
        }
        let results = step.results.clone();
        if results.iter().any(Value::is_active) {
            self.steps.push(step);
        }
        results
    }

    /// The gradients of `inputs`, given those of `outputs`.
    pub fn backward(
        mut self,
        outputs: &[Value<'a>],
        seeds: &[Gradient<'a>],
        inputs: &[Value<'a>],
    ) -> Result<Vec<Gradient<'a>>> {
        self.accumulate(outputs, seeds.iter().map(|seed| seed.map(Masked::whole)));
        while let Some(step) = self.steps.pop() {
            let seeds: Vec<_> =
                step.results.iter().map(|result| self.gradient_of(result).cloned()).collect();
            if seeds.iter().any(Option::is_some) {
                self.sheet
                    .set_metadata(Metadata { name: None, source: step.metadata.source.clone() });
                self.accumulate(&step.operands, step_back(&step, &seeds)?);
            }
        }
        Ok(inputs.iter().map(|input| self.gradient_of(input).map(Masked::with_zeros)).collect())
    }

    /// Nothing flows through an empty array, which spares each rule that case.
    fn gradient_of(&self, value: &Value<'a>) -> Option<&Masked<'a>> {
        self.gradients[value.slot?].as_ref().filter(|own| own.term.array().element_count() > 0)
    }

    fn accumulate(
        &mut self,
        values: &[Value<'a>],
        gradients: impl IntoIterator<Item = Option<Masked<'a>>>,
    ) {
        for (value, gradient) in values.iter().zip(gradients) {
            if let (Some(slot), Some(gradient)) = (value.slot, gradient) {
                assert_eq!(
                    gradient.term.shape(),
                    value.term.shape(),
                    "a gradient has its value's shape"
                );
                let sum = self.gradients[slot].as_ref().map(|sum| sum.plus(&gradient));
                self.gradients[slot] = Some(sum.unwrap_or(gradient));
            }
        }
    }
}

fn step_back<'a>(step: &Step<'a>, seeds: &[Option<Masked<'a>>]) -> Result<Vec<Option<Masked<'a>>>> {
    let (seeds, conditions) = match (&step.op, seeds) {
        (Op::Select, [Some(seed)]) => {
            let branch = |value| Some(seed.clone().only_if(step.operands[0].term, value));
            return Ok(vec![None, branch(true), branch(false)]);
        }
        // A clamp's bounds may be scalars.
        (op, [Some(seed)]) if op.is_elementwise() && *op != Op::Clamp => {
            (vec![Some(seed.term)], &seed.conditions[..])
        }
        _ => (seeds.iter().map(|seed| seed.as_ref().map(Masked::with_zeros)).collect(), &[][..]),
    };
    let masked =
        |gradient: Gradient<'a>| Some(Masked { term: gradient?, conditions: conditions.to_vec() });
    Ok(rules::backward(step, &seeds)?.into_iter().map(masked).collect())
}

/// Whether it clears the lowest bits, as when a float is split in two. That makes steps, as `floor` does.
fn truncates(step: &Step<'_>) -> bool {
    let is_even = |value: &Value<'_>| {
        let (op, operands) = value.term.parts();
        let source = if let Op::Broadcast { .. } = op { operands[0].parts().0 } else { op };
        matches!(source, Op::Constant(mask) if mask.as_splat().and_then(|mask| mask.as_integer()).is_some_and(|mask| mask % 2 == 0))
    };
    step.op == Op::Binary(BinaryOp::And) && step.operands.iter().any(is_even)
}

fn is_marked(callee: &Computation) -> bool {
    Mark::of(callee).is_some() || marks::custom_rule(callee).is_some()
}

/// Whether a computation of scalars has only ops that apply to whole arrays as well.
pub(crate) fn is_elementwise(sheet: &Sheet<'_>, callee: ComputationId) -> bool {
    sheet.book.computation(callee).iter().all(|(_, instr)| {
        let suits = match instr.op {
            Op::Call(callee) => {
                !is_marked(&sheet.book.computation(callee)) && is_elementwise(sheet, callee)
            }
            Op::Parameter { .. }
            | Op::Constant(_)
            | Op::Copy
            | Op::Tuple
            | Op::GetTupleElement(_) => true,
            ref op => op.is_elementwise(),
        };
        suits && instr.shape.arrays().iter().all(|array| array.is_scalar())
    })
}
