//! `call-inliner`: replaces each `call` by a copy of its callee, so that later passes see across it.
//!
//! Callees are copied from the top down, straight into the computations that remain. Flattening each
//! callee first would copy a chain of calls once for each of its links.

use std::sync::Arc;

use xla_hlo::{Computation, ComputationId, InstrId, Module, Op, Source};

/// Calls that share callees can describe a program of exponential size. Past this many added
/// instructions, callees with several callers stay as they are.
const GROWTH_LIMIT: usize = 1 << 19;

pub(crate) fn run(module: &Module) -> Option<Module> {
    let mut calls = vec![0; module.len()];
    let mut remains = vec![false; module.len()];
    for (_, instr) in module.iter().flat_map(|(_, computation)| computation.iter()) {
        match instr.op {
            Op::Call(callee) => calls[callee.index()] += 1,
            ref op => op.callees().iter().for_each(|callee| remains[callee.index()] = true),
        }
    }
    let inlined = choose(module, &calls, &remains);
    if !inlined.contains(&true) {
        return None;
    }
    let mut flat = module.without_computations();
    for (id, computation) in module.iter() {
        let calls_inlined = || {
            computation
                .iter()
                .any(|(_, instr)| matches!(instr.op, Op::Call(c) if inlined[c.index()]))
        };
        if (remains[id.index()] || !inlined[id.index()]) && calls_inlined() {
            flat.push(flatten(module, id, &inlined));
        } else {
            flat.push(computation.clone());
        }
    }
    Some(flat.with_entry(flat.entry_id()))
}

/// For each computation, whether the calls to it are replaced.
fn choose(module: &Module, calls: &[usize], remains: &[bool]) -> Vec<bool> {
    let (mut inlined, mut flat_sizes) = (Vec::<bool>::new(), Vec::<usize>::new());
    let mut budget = GROWTH_LIMIT;
    for (id, computation) in module.iter() {
        let size_of = |op: &Op| match op {
            Op::Call(callee) if inlined[callee.index()] => flat_sizes[callee.index()],
            _ => 1,
        };
        let size: usize = computation.iter().map(|(_, instr)| size_of(&instr.op)).sum();
        let extra_copies = (calls[id.index()] + usize::from(remains[id.index()])).saturating_sub(1);
        let left =
            budget.checked_sub(size.saturating_mul(extra_copies)).filter(|_| calls[id.index()] > 0);
        budget = left.unwrap_or(budget);
        inlined.push(left.is_some());
        flat_sizes.push(size);
    }
    inlined
}

/// A computation that is being copied.
struct Activation<'a> {
    computation: &'a Computation,
    /// `None` for the outermost, whose parameters stay parameters.
    arguments: Option<Vec<InstrId>>,
    /// The new value of each instruction so far.
    values: Vec<InstrId>,
    /// The line of the call, for instructions that have none, such as those of a library function.
    call_site: Option<Arc<Source>>,
}

fn flatten(module: &Module, id: ComputationId, inlined: &[bool]) -> Computation {
    let enter = |id, arguments, call_site| {
        let computation: &Computation = &module[id];
        Activation {
            computation,
            arguments,
            values: Vec::with_capacity(computation.len()),
            call_site,
        }
    };
    let mut flat = Computation::with_capacity(module[id].name.clone(), module[id].len());
    let (mut current, mut callers) = (enter(id, None, None), Vec::new());
    loop {
        if current.values.len() == current.computation.len() {
            let result = current.values[current.computation.root().index()];
            let Some(caller) = callers.pop() else {
                flat.set_root(result);
                return flat;
            };
            current = caller;
            current.values.push(result);
            continue;
        }
        let instr = &current.computation[InstrId::from_u32(current.values.len() as u32)];
        let operands = instr.operands.iter().map(|operand| current.values[operand.index()]);
        let own_line = instr.metadata.source.as_ref().filter(|source| !source.file.is_empty());
        let source = own_line.or(current.call_site.as_ref()).or(instr.metadata.source.as_ref());
        match (&instr.op, &current.arguments) {
            (Op::Call(callee), _) if inlined[callee.index()] => {
                let callee = enter(*callee, Some(operands.collect()), source.cloned());
                callers.push(std::mem::replace(&mut current, callee));
            }
            (Op::Parameter { index, .. }, Some(arguments)) => {
                current.values.push(arguments[*index])
            }
            _ => {
                let mut copy = instr.clone();
                copy.operands = operands.collect();
                copy.metadata.source = source.cloned();
                current.values.push(flat.push(copy));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::super::testing::{check, count, parse};
    use super::*;

    #[test]
    fn nested_calls_flatten_with_their_own_arguments() {
        let before = "
            minus { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] subtract(a, b) }
            flipped { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] call(b, a), to_apply=minus }
            ENTRY main {
              x = s32[] parameter(0)
              y = s32[] parameter(1)
              d = s32[] call(x, y), to_apply=flipped
              ROOT e = s32[] call(d, y), to_apply=minus
            }";
        check(
            run,
            before,
            expect![[r#"
            x = s32[] parameter(0)
            y = s32[] parameter(1)
            c = s32[] subtract(y, x)
            ROOT c.1 = s32[] subtract(c, y)
        "#]],
        );
    }

    #[test]
    fn an_instruction_with_no_line_takes_that_of_the_call() {
        let module = parse(
            r#"library { a = s32[] parameter(0)
              b = s32[] negate(a), metadata={op_name="neg"}
              ROOT c = s32[] abs(b), metadata={source_file="library.py" source_line=2} }
            ENTRY main { x = s32[] parameter(0)
              ROOT y = s32[] call(x), to_apply=library, metadata={source_file="main.py" source_line=9} }"#,
        );
        let flat = run(&module).unwrap();
        let sources = flat.entry().iter().filter_map(|(_, instr)| instr.metadata.source.as_ref());
        assert_eq!(sources.map(|source| source.line).collect::<Vec<_>>(), [9, 2]);
    }

    /// `levels` computations, each of which calls the one before it twice.
    fn doubling(levels: usize) -> Module {
        let mut text = "f0 { a = s32[] parameter(0)  ROOT b = s32[] negate(a) }".to_owned();
        for level in 1..=levels {
            let (entry, below) = (if level == levels { "ENTRY" } else { "" }, level - 1);
            text += &format!(
                "\n{entry} f{level} {{ a = s32[] parameter(0)\n b = s32[] call(a), to_apply=f{below}
                 ROOT c = s32[] call(b), to_apply=f{below} }}"
            );
        }
        parse(&text)
    }

    #[test]
    fn exponential_growth_is_cut_short() {
        let small = run(&doubling(6)).unwrap();
        assert_eq!((small.len(), small.entry().len()), (1, 65));
        let vast = run(&doubling(20)).unwrap();
        xla_hlo::verify(&vast).unwrap();
        assert!(count(&vast, |_| true) < GROWTH_LIMIT + 200);
        assert!(count(&vast, |op| matches!(op, Op::Call(_))) > 0);
    }
}
