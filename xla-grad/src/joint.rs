//! A computation and its way back as one graph, which can be written out whole or in two halves.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xla_hlo::{ArrayShape, Computation, ComputationId, InstrId, Literal, Op};

use crate::Result;
use crate::sheet::{Book, Sheet, Term};
use crate::tape::{Gradient, Tape};

/// What is known of a leaf of the parameters.
#[derive(Clone)]
pub(crate) struct Input {
    pub is_active: bool,
    /// A scalar, which may be the bound of a loop inside.
    pub constant: Option<Arc<Literal>>,
}

impl Input {
    pub fn of(value: &crate::tape::Value<'_>) -> Self {
        let constant = match value.term.parts().0 {
            Op::Constant(literal) if !value.is_active() && value.term.rank() == 0 => Some(literal),
            _ => None,
        };
        Self { is_active: value.is_active(), constant }
    }
}

pub(crate) struct Joint {
    graph: Computation,
    replaced: FxHashMap<InstrId, InstrId>,
    inputs: Vec<InstrId>,
    outputs: Vec<InstrId>,
    /// The ops that must run on the way forward, whether or not they are used.
    effects: Vec<InstrId>,
    pub is_output_active: Vec<bool>,
    seeds: Vec<Option<InstrId>>,
    gradients: Vec<Option<InstrId>>,
}

/// How a value can be had on the way back. Each kind includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// It is the same whenever the computation runs.
    Fixed,
    /// It follows from what the way back is given anyway.
    Known,
    /// It is lost unless it is saved.
    Passing,
    /// It depends on a seed.
    Backward,
}

/// Where the two halves meet.
pub(crate) struct Cut {
    saved: Vec<InstrId>,
    /// For each input, whether the way back reads it.
    pub is_read: Vec<bool>,
}

impl Joint {
    /// The outputs for which `is_seeded` holds have cotangents.
    pub fn of(
        book: &Book,
        callee: ComputationId,
        inputs: &[Input],
        is_seeded: &dyn Fn(usize) -> bool,
    ) -> Result<Self> {
        let (sheet, signature) = (Sheet::new(book, ""), book.computation(callee).signature());
        let mut tape = Tape::new(&sheet);
        let leaves = signature.parameters.iter().flat_map(|shape| shape.leaves());
        let parameters: Vec<_> = leaves.map(|(_, shape)| sheet.parameter(shape)).collect();
        let value = |(&parameter, input): (_, &Input)| match &input.constant {
            Some(literal) => tape.input(sheet.op(Op::Constant(literal.clone()), &[]), false),
            None => tape.input(parameter, input.is_active),
        };
        let values: Vec<_> = parameters.iter().zip(inputs).map(value).collect();
        let outputs = tape.forward(callee, &values)?;
        let seeds: Vec<_> = (outputs.iter().enumerate())
            .map(|(leaf, own)| {
                (own.is_active() && is_seeded(leaf)).then(|| sheet.parameter(&own.term.shape()))
            })
            .collect();
        let gradients = tape.backward(&outputs, &seeds, &values)?;
        let ids =
            |terms: Vec<Gradient<'_>>| terms.iter().map(|term| term.map(|term| term.id)).collect();
        let (graph, replaced) = sheet.take();
        let effects = graph.iter().filter(|(_, instr)| book.has_effects(&instr.op));
        Ok(Self {
            effects: effects.map(|(id, _)| id).collect(),
            graph,
            replaced: replaced.into_iter().collect(),
            inputs: parameters.iter().map(|term| term.id).collect(),
            outputs: outputs.iter().map(|value| value.term.id).collect(),
            is_output_active: outputs.iter().map(|value| value.is_active()).collect(),
            seeds: ids(seeds),
            gradients: ids(gradients),
        })
    }

    pub fn has_gradient(&self, input: usize) -> bool {
        self.gradients[input].is_some()
    }

    /// Chooses what to save, given the kinds of the first inputs. The others are known.
    pub fn cut(&self, inputs: &[Kind]) -> Cut {
        let mut kinds = vec![Kind::Fixed; self.graph.len()];
        self.inputs.iter().zip(inputs).for_each(|(id, &kind)| kinds[id.index()] = kind);
        let unnamed = self.inputs.iter().skip(inputs.len());
        unnamed.for_each(|id| kinds[id.index()] = Kind::Known);
        self.effects.iter().for_each(|&id| kinds[self.current(id).index()] = Kind::Passing);
        self.seeds.iter().flatten().for_each(|id| kinds[id.index()] = Kind::Backward);
        let roots: Vec<_> = self.gradients.iter().flatten().map(|&id| self.current(id)).collect();
        let order = self.order(&roots, |_| false);
        for &id in &order {
            let kind = self
                .operands(id)
                .map(|operand| kinds[operand.index()])
                .fold(kinds[id.index()], Kind::max);
            let is_costly = kind == Kind::Known && is_costly(&self.graph[id].op);
            kinds[id.index()] = if is_costly { Kind::Passing } else { kind };
        }
        // A view is made again from its source, which is no larger.
        let is_saved = |id: InstrId| {
            let instr = &self.graph[id];
            let is_view =
                matches!(instr.op, Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_));
            kinds[id.index()] == Kind::Passing && instr.shape.as_array().is_some() && !is_view
        };
        let (mut saved, mut is_read) = (Vec::new(), vec![false; self.inputs.len()]);
        for id in self.order(&roots, is_saved) {
            match self.graph[id].op {
                _ if is_saved(id) => saved.push(id),
                Op::Parameter { index, .. } if index < is_read.len() => is_read[index] = true,
                _ => {}
            }
        }
        Cut { saved, is_read }
    }

    pub fn saved_shapes(&self, cut: &Cut) -> Vec<ArrayShape> {
        cut.saved.iter().map(|&id| self.graph[id].array().clone()).collect()
    }

    /// The outputs and the gradients, when the first output's cotangent is `seed`.
    pub fn write_whole<'a>(
        &self,
        sheet: &'a Sheet<'a>,
        inputs: &[Term<'a>],
        seed: Term<'a>,
    ) -> (Vec<Term<'a>>, Vec<Gradient<'a>>) {
        let given = self.inputs.iter().copied().zip(inputs.iter().copied());
        let gradients: Vec<_> = self.gradients.iter().flatten().copied().collect();
        let roots = [&self.effects[..], &self.outputs, &gradients].concat();
        let written = self.write(sheet, given.chain(self.seeds[0].map(|id| (id, seed))), &roots);
        (
            self.outputs.iter().map(|&id| written(id)).collect(),
            self.gradients.iter().map(|id| id.map(&written)).collect(),
        )
    }

    /// The outputs, and what is saved.
    pub fn write_forward<'a>(
        &self,
        sheet: &'a Sheet<'a>,
        cut: &Cut,
        inputs: &[Term<'a>],
    ) -> (Vec<Term<'a>>, Vec<Term<'a>>) {
        let given = self.inputs.iter().copied().zip(inputs.iter().copied());
        let roots = [&self.effects[..], &self.outputs, &cut.saved].concat();
        let written = self.write(sheet, given, &roots);
        [&self.outputs, &cut.saved].map(|ids| ids.iter().map(|&id| written(id)).collect()).into()
    }

    /// The gradients. Only the inputs that are read need be there.
    pub fn write_backward<'a>(
        &self,
        sheet: &'a Sheet<'a>,
        cut: &Cut,
        inputs: &[Option<Term<'a>>],
        saved: &[Term<'a>],
        seeds: &[Gradient<'a>],
    ) -> Vec<Gradient<'a>> {
        let inputs = self.inputs.iter().zip(inputs).filter_map(|(&id, &term)| Some((id, term?)));
        let seeds = self.seeds.iter().zip(seeds).filter_map(|(&id, &term)| id.zip(term));
        let given = inputs.chain(seeds).chain(cut.saved.iter().copied().zip(saved.iter().copied()));
        let roots: Vec<_> = self.gradients.iter().flatten().copied().collect();
        let written = self.write(sheet, given, &roots);
        self.gradients.iter().map(|id| id.map(&written)).collect()
    }

    /// Copies what it takes to get from `given` to `roots`.
    fn write<'a>(
        &self,
        sheet: &'a Sheet<'a>,
        given: impl Iterator<Item = (InstrId, Term<'a>)>,
        roots: &[InstrId],
    ) -> impl Fn(InstrId) -> Term<'a> {
        let mut terms = vec![None; self.graph.len()];
        given.for_each(|(id, term)| terms[id.index()] = Some(term));
        for id in self.order(roots, |id| terms[id.index()].is_some()) {
            if terms[id.index()].is_none() {
                let operands =
                    self.operands(id).map(|id| terms[id.index()].expect("operands come first"));
                terms[id.index()] = Some(sheet.copy(&self.graph[id], operands));
            }
        }
        move |id| terms[self.current(id).index()].expect("it is a root")
    }

    fn current(&self, id: InstrId) -> InstrId {
        self.replaced.get(&id).copied().unwrap_or(id)
    }

    fn operands(&self, id: InstrId) -> impl Iterator<Item = InstrId> {
        self.graph[id].operands.iter().map(|&operand| self.current(operand))
    }

    /// What `roots` depend on, as far as `is_leaf`, in the order of writing. A replacement takes the place of the original.
    fn order(&self, roots: &[InstrId], is_leaf: impl Fn(InstrId) -> bool) -> Vec<InstrId> {
        let operands = |id| self.operands(id).take(if is_leaf(id) { 0 } else { usize::MAX });
        let mut is_waiting = vec![false; self.graph.len()];
        let mut work: Vec<_> = roots.iter().map(|&id| self.current(id)).collect();
        while let Some(id) = work.pop() {
            if !std::mem::replace(&mut is_waiting[id.index()], true) {
                work.extend(operands(id));
            }
        }
        let mut order = Vec::new();
        for (id, _) in self.graph.iter() {
            let mut work = vec![(self.current(id), false)];
            while let Some((id, is_ready)) = work.pop() {
                if is_ready && std::mem::take(&mut is_waiting[id.index()]) {
                    order.push(id);
                } else if is_waiting[id.index()] {
                    work.push((id, true));
                    work.extend(operands(id).map(|operand| (operand, false)));
                }
            }
        }
        order
    }
}

/// Whether computing it again would cost more than reading it.
fn is_costly(op: &Op) -> bool {
    let is_library =
        matches!(op, Op::Dot(_) | Op::Convolution(_) | Op::Fft { .. } | Op::TopK { .. });
    let is_solver = matches!(op, Op::Cholesky { .. } | Op::TriangularSolve(_) | Op::CustomCall(_));
    is_library || is_solver || !op.callees().is_empty()
}
