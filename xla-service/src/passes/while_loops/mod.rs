//! The passes over `while` loops, and the view of a loop that they share.
//!
//! They work on loops in the form that front ends write: the state is a tuple, which the condition
//! and the body only take elements of, and which the body builds anew.

pub(crate) mod constant_sinking;
pub(crate) mod invariant_motion;
pub(crate) mod simplify;
pub(crate) mod sparse_sums;

use std::sync::Arc;

use xla_hlo::{Computation, Instr, InstrId, Module, Op, Shape};

use super::effects::Effects;
use super::rewriter::{Rewriter, rewrite};

struct Loop {
    initial: InstrId,
    condition: Arc<Computation>,
    body: Arc<Computation>,
    /// If so, nothing may be dropped from it.
    has_effects: bool,
}

/// Offers `rule` every loop of the usual form.
fn rewrite_loops(
    module: &Module,
    mut rule: impl FnMut(&mut Rewriter<'_>, &Loop) -> Option<InstrId>,
) -> Option<Module> {
    let mut effects = None;
    rewrite(module, |r, instr| {
        let Op::While { condition, body } = instr.op else { return None };
        let (condition, body) = (r.shared(condition), r.shared(body));
        if body[body.root()].op != Op::Tuple
            || !only_takes_elements(&body)
            || !only_takes_elements(&condition)
        {
            return None;
        }
        let old = &module[r.computation_id()][r.old_id()];
        let has_effects = effects.get_or_insert_with(|| Effects::of(module)).in_op(&old.op);
        rule(r, &Loop { initial: instr.operands[0], condition, body, has_effects })
    })
}

fn only_takes_elements(computation: &Computation) -> bool {
    let state = computation.parameters()[0];
    let is_element = |instr: &Instr| matches!(instr.op, Op::GetTupleElement(_));
    computation.iter().all(|(_, instr)| is_element(instr) || !instr.operands.contains(&state))
}

/// Which element of the state `id` reads, if it does.
fn element_read(computation: &Computation, id: InstrId) -> Option<usize> {
    match computation.parts(id) {
        (&Op::GetTupleElement(index), operands) if operands == computation.parameters() => {
            Some(index)
        }
        _ => None,
    }
}

/// Whether `body` passes this element of the state on unchanged.
fn is_invariant(body: &Computation, index: usize) -> bool {
    matches!(body.parts(body.root()), (Op::Tuple, next) if element_read(body, next[index]) == Some(index))
}

/// Marks what `pending` and their operands need, passing over the operands of what `is_given`.
fn mark_needed(
    computation: &Computation,
    needed: &mut [bool],
    mut pending: Vec<InstrId>,
    is_given: impl Fn(InstrId) -> bool,
) {
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut needed[id.index()], true) && !is_given(id) {
            pending.extend(&computation[id].operands);
        }
    }
}

/// What becomes of an instruction when a condition or body is rebuilt.
enum Fate {
    Keep,
    Drop,
    /// It is now this element of the state.
    Element(usize),
    /// It is now the last of these instructions, each of which takes the one before, if any.
    Chain(Vec<Instr>),
}

/// A condition or body that is being rebuilt around a new state.
struct Rebuilt {
    computation: Computation,
    state: InstrId,
    /// The new value of each old instruction that was not dropped.
    values: Vec<InstrId>,
}

impl Rebuilt {
    fn new(old: &Computation, shape: &Shape, fate: impl Fn(InstrId) -> Fate) -> Self {
        let mut computation = Computation::with_capacity(old.name.clone(), old.len());
        let parameter =
            Instr::new(Op::Parameter { index: 0, shape: shape.clone() }, &[], shape.clone());
        let state = computation
            .push(Instr { metadata: old[old.parameters()[0]].metadata.clone(), ..parameter });
        let mut new = Self { computation, state, values: vec![state; old.len()] };
        for (id, instr) in old.iter().filter(|&(id, _)| id != old.parameters()[0]) {
            new.values[id.index()] = match fate(id) {
                Fate::Drop => continue,
                Fate::Element(index) => new.element(index),
                Fate::Keep => {
                    let operands =
                        instr.operands.iter().map(|operand| new.values[operand.index()]).collect();
                    new.computation.push(Instr { operands, ..instr.clone() })
                }
                Fate::Chain(chain) => chain.into_iter().fold(state, |previous, mut link| {
                    link.operands.fill(previous);
                    new.computation.push(link)
                }),
            };
        }
        new.computation.set_root(new.values[old.root().index()]);
        new
    }

    fn element(&mut self, index: usize) -> InstrId {
        let state = self.computation[self.state].shape.as_tuple().expect("the state is a tuple");
        let shape = state[index].clone();
        self.computation.push(Instr::new(Op::GetTupleElement(index), &[self.state], shape))
    }

    /// Makes it a body that gives `next`.
    fn giving(mut self, next: &[InstrId]) -> Self {
        let shape = self.computation[self.state].shape.clone();
        let root = self.computation.push(Instr::new(Op::Tuple, next, shape));
        self.computation.set_root(root);
        self
    }
}

impl Loop {
    /// The body's value for each element of the next state.
    fn next(&self) -> &[InstrId] {
        &self.body[self.body.root()].operands
    }

    fn initial_element(&self, r: &mut Rewriter<'_>, index: usize) -> InstrId {
        element_of(r, self.initial, index)
    }
}

fn element_of(r: &mut Rewriter<'_>, tuple: InstrId, index: usize) -> InstrId {
    match r.parts(tuple) {
        (Op::Tuple, elements) => elements[index],
        _ => r.add(Op::GetTupleElement(index), &[tuple]),
    }
}

fn add_loop(r: &mut Rewriter<'_>, initial: InstrId, condition: Rebuilt, body: Rebuilt) -> InstrId {
    let [condition, body] = [condition, body].map(|new| r.add_computation(new.computation));
    r.add(Op::While { condition, body }, &[initial])
}

/// A loop over `(i, x, y)` that runs while `i < limit`. `body` must define `next_x` and `next_y`,
/// and `main` must define `initial_y`; its result is `x`.
#[cfg(test)]
fn example(limit: i32, body: &str, main: &str) -> String {
    let state = "(s32[], f32[2], f32[2])";
    format!(
        "condition {{
           s = {state} parameter(0)
           i = s32[] get-tuple-element(s), index=0
           limit = s32[] constant({limit})
           ROOT more = pred[] compare(i, limit), direction=LT
         }}
         body {{
           s = {state} parameter(0)
           i = s32[] get-tuple-element(s), index=0
           x = f32[2] get-tuple-element(s), index=1
           one = s32[] constant(1)
           next_i = s32[] add(i, one)
           {body}
           ROOT next = {state} tuple(next_i, next_x, next_y)
         }}
         ENTRY main {{
           p = f32[2] parameter(0)
           zero = s32[] constant(0)
           {main}
           initial = {state} tuple(zero, p, initial_y)
           loop = {state} while(initial), condition=condition, body=body
           ROOT result = f32[2] get-tuple-element(loop), index=1
         }}"
    )
}
