//! `while-loop-invariant-code-motion`: what a body computes alike in every iteration is computed
//! once, before the loop, and carried through it.
//!
//! Moves stay inside, as they cost nothing in a fusion. So does whatever is much larger than the
//! data it comes from, as it would be held in memory for the whole loop.

use xla_hlo::{Computation, InstrId, Module, Op};

use super::{
    Fate, Loop, Rebuilt, add_loop, element_read, is_invariant, mark_needed, rewrite_loops,
};
use crate::passes::effects::Effects;
use crate::passes::rewriter::Rewriter;

/// A value of up to this size is hoisted whatever it comes from.
const SMALL_BYTES: usize = 1 << 12;
/// From this size on, a few operations on integers cost less than reading their result.
const UNPACKED_BYTES: usize = 1 << 16;

pub(crate) fn run(module: &Module) -> Option<Module> {
    rewrite_loops(module, hoist)
}

fn hoist(r: &mut Rewriter<'_>, old: &Loop) -> Option<InstrId> {
    let body = &*old.body;
    let is_hoisted =
        worth_hoisting(body, old.has_effects.then(|| Effects::of(r.module())).as_ref());
    let mut stays = vec![false; body.len()];
    mark_needed(body, &mut stays, old.next().to_vec(), |id| is_hoisted[id.index()]);
    let ids = body.iter().map(|(id, _)| id);
    let carried: Vec<_> = ids.filter(|id| stays[id.index()] && is_hoisted[id.index()]).collect();
    if carried.is_empty() {
        return None;
    }

    let width = old.next().len();
    let mut initial: Vec<_> = (0..width).map(|index| old.initial_element(r, index)).collect();
    let mut is_outside = vec![false; body.len()];
    mark_needed(body, &mut is_outside, carried.clone(), |id| element_read(body, id).is_some());
    let mut outside = vec![old.initial; body.len()];
    for (id, instr) in body.iter().filter(|(id, _)| is_outside[id.index()]) {
        outside[id.index()] = match element_read(body, id) {
            Some(index) => initial[index],
            None => r.add_copy(instr, &outside),
        };
    }
    initial.extend(carried.iter().map(|id| outside[id.index()]));
    let initial = r.add(Op::Tuple, &initial);

    let condition = Rebuilt::new(&old.condition, &r[initial].shape, |_| Fate::Keep);
    let new_body = Rebuilt::new(body, &r[initial].shape, |id| match carried.binary_search(&id) {
        Ok(place) => Fate::Element(width + place),
        Err(_) if stays[id.index()] => Fate::Keep,
        Err(_) => Fate::Drop,
    });
    let next: Vec<_> =
        old.next().iter().chain(&carried).map(|id| new_body.values[id.index()]).collect();
    let result = add_loop(r, initial, condition, new_body.giving(&next));
    let elements: Vec<_> =
        (0..width).map(|index| r.add(Op::GetTupleElement(index), &[result])).collect();
    Some(r.add(Op::Tuple, &elements))
}

fn worth_hoisting(body: &Computation, effects: Option<&Effects>) -> Vec<bool> {
    // For each invariant instruction, the size of the largest stored value that it comes from.
    let mut sources: Vec<Option<usize>> = Vec::with_capacity(body.len());
    let worth = body.iter().map(|(id, instr)| {
        let bytes = instr.shape.as_array().map(|array| array.byte_size());
        let source = match (element_read(body, id), &instr.op) {
            (Some(index), _) => bytes.filter(|_| is_invariant(body, index)),
            (_, Op::Constant(_)) => bytes,
            // These may be endless, or fail, in a loop that would not have run at all.
            (_, Op::While { .. } | Op::Call(_) | Op::Conditional(_)) => None,
            (_, op @ Op::CustomCall(_)) if !op.is_fma() => None,
            (_, Op::Parameter { .. } | Op::OptimizationBarrier) => None,
            (_, op) if effects.is_some_and(|effects| effects.in_op(op)) => None,
            _ => instr
                .operands
                .iter()
                .try_fold(0, |most: usize, id| Some(most.max(sources[id.index()]?))),
        };
        sources.push(source);
        let is_small_enough =
            bytes.zip(source).is_some_and(|(bytes, source)| bytes <= source.max(SMALL_BYTES));
        is_small_enough && !is_free(&instr.op) && element_read(body, id).is_none()
    });
    let mut worth: Vec<_> = worth.collect();
    // Weights are unpacked where they are used. Storing a stage of that would only add to what is read.
    let mut feeds_widening = vec![false; body.len()];
    for (id, instr) in body.iter().rev().filter(|(id, _)| sources[id.index()].is_some()) {
        let is_large =
            instr.shape.as_array().is_some_and(|array| array.byte_size() >= UNPACKED_BYTES);
        let is_unpacking = instr.op.is_elementwise()
            || is_free(&instr.op)
            || matches!(instr.op, Op::Concatenate(_));
        let stays = is_large
            && is_unpacking
            && (feeds_widening[id.index()] || !(worth[id.index()] || is_free(&instr.op)));
        if stays
            && (is_free(&instr.op)
                || instr.array().element_type().is_integer()
                || !worth[id.index()])
        {
            worth[id.index()] = false;
            instr.operands.iter().for_each(|operand| feeds_widening[operand.index()] = true);
        }
    }
    worth
}

fn is_free(op: &Op) -> bool {
    use Op::*;
    matches!(
        op,
        Constant(_)
            | Iota { .. }
            | Broadcast { .. }
            | Reshape(_)
            | Transpose(_)
            | Reverse(_)
            | Slice(_)
            | Copy
    )
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::super::example;
    use super::run;
    use crate::passes::testing::{check, check_unchanged};

    const PARAMETER: &str = "initial_y = f32[2] parameter(1)";

    #[test]
    fn a_chain_moves_out_as_one_value() {
        let body = "next_y = f32[2] get-tuple-element(s), index=2
            square = f32[2] multiply(next_y, next_y)
            root = f32[2] sqrt(square)
            next_x = f32[2] add(x, root)";
        check(
            run,
            &example(3, body, PARAMETER),
            expect![[r#"
            condition {
              s = (s32[], f32[2], f32[2], f32[2]) parameter(0)
              i = s32[] get-tuple-element(s), index=0
              limit = s32[] constant(3)
              ROOT more = pred[] compare(i, limit), direction=LT
            }
            body {
              s = (s32[], f32[2], f32[2], f32[2]) parameter(0)
              i = s32[] get-tuple-element(s), index=0
              x = f32[2] get-tuple-element(s), index=1
              one = s32[] constant(1)
              next_i = s32[] add(i, one)
              next_y = f32[2] get-tuple-element(s), index=2
              get-tuple-element.6 = f32[2] get-tuple-element(s), index=3
              next_x = f32[2] add(x, get-tuple-element.6)
              ROOT tuple.8 = (s32[], f32[2], f32[2], f32[2]) tuple(next_i, next_x, next_y, get-tuple-element.6)
            }
            ENTRY main {
              p = f32[2] parameter(0)
              zero = s32[] constant(0)
              initial_y = f32[2] parameter(1)
              square = f32[2] multiply(initial_y, initial_y)
              root = f32[2] sqrt(square)
              tuple.5 = (s32[], f32[2], f32[2], f32[2]) tuple(zero, p, initial_y, root)
              while.6 = (s32[], f32[2], f32[2], f32[2]) while(tuple.5), condition=condition, body=body
              get-tuple-element.7 = s32[] get-tuple-element(while.6), index=0
              get-tuple-element.8 = f32[2] get-tuple-element(while.6), index=1
              get-tuple-element.9 = f32[2] get-tuple-element(while.6), index=2
              tuple.10 = (s32[], f32[2], f32[2]) tuple(get-tuple-element.7, get-tuple-element.8, get-tuple-element.9)
              ROOT result = f32[2] get-tuple-element(tuple.10), index=1
            }
        "#]],
        );
    }

    #[test]
    fn what_changes_or_is_large_stays() {
        let changing = "y = f32[2] get-tuple-element(s), index=2\n next_y = f32[2] sqrt(y)\n next_x = f32[2] add(x, y)";
        check_unchanged(run, &example(3, changing, PARAMETER));
        let large = "next_y = f32[2] get-tuple-element(s), index=2
            wide = f32[4096,2] broadcast(next_y), dimensions={1}
            roots = f32[4096,2] sqrt(wide)
            row = f32[1,2] dynamic-slice(roots, i, i), dynamic_slice_sizes={1,2}
            next_x = f32[2] reshape(row)";
        check_unchanged(run, &example(3, large, PARAMETER));
    }

    #[test]
    fn pure_work_leaves_a_loop_that_has_effects() {
        let body = "next_y = f32[2] get-tuple-element(s), index=2
            root = f32[2] sqrt(next_y)
            seen = f32[2] custom-call(root), custom_call_target=\"log\", custom_call_has_side_effect=true
            next_x = f32[2] add(x, seen)";
        let module = xla_hlo::parse(&example(3, body, PARAMETER)).unwrap();
        let text = run(&module).expect("something moves").to_string();
        let (inside, outside) = text.split_once("ENTRY").unwrap();
        assert!(outside.contains("sqrt(") && !outside.contains("custom-call("), "{text}");
        assert!(inside.contains("custom-call("), "{text}");
    }

    #[test]
    fn weights_stay_packed() {
        let text = "more { s = (s32[], f32[70000], u8[70000]) parameter(0)  i = get-tuple-element(s), index=0
              n = s32[] constant(2)  ROOT c = compare(i, n), direction=LT }
            round { s = (s32[], f32[70000], u8[70000]) parameter(0)  i = get-tuple-element(s), index=0
              x = get-tuple-element(s), index=1  w = get-tuple-element(s), index=2  low = and(w, w)
              wide = f32[70000] convert(low)  y = multiply(x, wide)  one = s32[] constant(1)  j = add(i, one)
              ROOT t = tuple(j, y, w) }
            ENTRY main { s = (s32[], f32[70000], u8[70000]) parameter(0)
              ROOT r = while(s), condition=more, body=round }";
        check_unchanged(run, text);
    }
}
