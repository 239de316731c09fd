//! `dce`: removes instructions whose values reach neither the result nor a side effect, and
//! computations that nothing calls. Parameters stay, as callers count on them.

use std::sync::Arc;

use xla_hlo::{Computation, InstrId, Module, Op};

use super::effects::Effects;

pub(crate) fn run(module: &Module) -> Option<Module> {
    let effects = Effects::of(module);
    let mut pruned = module.without_computations();
    let mut changed = false;
    for (_, computation) in module.iter() {
        let smaller = prune(computation, &effects).map(Arc::new);
        changed |= smaller.is_some();
        pruned.push(smaller.unwrap_or_else(|| computation.clone()));
    }
    let reachable = pruned.with_entry(pruned.entry_id());
    (changed || reachable.len() < module.len()).then_some(reachable)
}

fn prune(old: &Computation, effects: &Effects) -> Option<Computation> {
    let mut live = vec![false; old.len()];
    live[old.root().index()] = true;
    for (id, instr) in old.iter().rev() {
        if live[id.index()] || matches!(instr.op, Op::Parameter { .. }) || effects.in_op(&instr.op)
        {
            live[id.index()] = true;
            instr.operands.iter().for_each(|operand| live[operand.index()] = true);
        }
    }
    let count = live.iter().filter(|&&live| live).count();
    if count == old.len() {
        return None;
    }
    let mut new = Computation::with_capacity(old.name.clone(), count);
    let mut values: Vec<InstrId> = vec![old.root(); old.len()];
    for (id, instr) in old.iter().filter(|(id, _)| live[id.index()]) {
        let mut instr = instr.clone();
        instr.operands.iter_mut().for_each(|operand| *operand = values[operand.index()]);
        values[id.index()] = new.push(instr);
    }
    new.set_root(values[old.root().index()]);
    Some(new)
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::super::testing::{check, check_unchanged};
    use super::run;

    #[test]
    fn dead_values_and_their_callees_go() {
        let before = "
            f { a = f32[] parameter(0)  ROOT b = f32[] negate(a) }
            ENTRY main {
              x = f32[] parameter(0)
              unused = f32[] parameter(1)
              dead = f32[] call(x), to_apply=f
              ROOT y = f32[] abs(x)
              late = f32[] add(y, dead)
            }";
        check(
            run,
            before,
            expect![[r#"
            x = f32[] parameter(0)
            unused = f32[] parameter(1)
            ROOT y = f32[] abs(x)
        "#]],
        );
    }

    #[test]
    fn an_effect_inside_an_unused_call_stays() {
        let text = "
            report {
              a = f32[] parameter(0)
              t = token[] after-all()
              sent = token[] outfeed(a, t)
              ROOT b = f32[] negate(a)
            }
            ENTRY main {
              ROOT x = f32[] parameter(0)
              unused = f32[] call(x), to_apply=report
            }";
        check_unchanged(run, text);
    }
}
