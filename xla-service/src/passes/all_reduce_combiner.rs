//! `all-reduce-combiner`: sends small, independent all-reduces as one, as each costs a round trip whatever its size.
//!
//! An all-reduce waits for others to join it, and light work on its result waits with it. Nothing moves earlier, so no
//! large array lives longer than it did for more than that light work.

use xla_hlo::{Computation, Emitter, ExchangeKind, InferError, Instr, InstrId, Module, Op};

use super::effects::Effects;

/// A larger array would cost more to copy than to send alone.
const LARGEST: usize = 64 << 10;
const MOST_TOGETHER: usize = 1 << 20;

pub(crate) fn run(module: &Module) -> Option<Module> {
    if module.devices().count() == 1 {
        return None;
    }
    let (mut combined, effects, mut changed) =
        (module.without_computations(), Effects::of(module), false);
    for (_, old) in module.iter() {
        let mut new = Computation::with_capacity(old.name.clone(), old.len());
        let e = Emitter::new(&mut combined, &mut new);
        let mut combiner = Combiner {
            old,
            e,
            values: vec![None; old.len()],
            waiting: Vec::new(),
            postponed: Vec::new(),
            bytes: 0,
            merges: 0,
        };
        combiner.run(&effects).expect("all-reduces that agree can be joined");
        let has_merged = combiner.merges > 0;
        changed |= has_merged;
        combined.push(if has_merged { new.into() } else { old.clone() });
    }
    changed.then_some(combined)
}

struct Combiner<'a> {
    old: &'a Computation,
    e: Emitter<'a>,
    /// `None` for what is waiting or postponed.
    values: Vec<Option<InstrId>>,
    waiting: Vec<InstrId>,
    postponed: Vec<InstrId>,
    bytes: usize,
    merges: usize,
}

impl Combiner<'_> {
    fn run(&mut self, effects: &Effects) -> Result<(), InferError> {
        for (id, instr) in self.old.iter() {
            let is_ready =
                instr.operands.iter().all(|operand| self.values[operand.index()].is_some());
            let is_light = instr.op.is_elementwise()
                || matches!(
                    instr.op,
                    Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_) | Op::Tuple
                );
            if !is_ready && is_light {
                self.postponed.push(id);
                continue;
            }
            if !is_ready || self.bytes >= MOST_TOGETHER || effects.in_op(&instr.op) {
                self.flush()?;
            }
            let size = instr.shape.byte_size();
            if size <= LARGEST
                && instr
                    .op
                    .as_exchange()
                    .is_some_and(|exchange| matches!(exchange.kind, ExchangeKind::AllReduce(_)))
            {
                self.waiting.push(id);
                self.bytes += size.max(64);
            } else {
                self.copy(id);
            }
        }
        self.flush()?;
        let root = self.value(self.old.root());
        self.e.computation.set_root(root);
        Ok(())
    }

    fn value(&self, id: InstrId) -> InstrId {
        self.values[id.index()].expect("it is no longer waiting")
    }

    fn copy(&mut self, id: InstrId) {
        let operands = self.old[id].operands.iter().map(|&operand| self.value(operand)).collect();
        self.values[id.index()] =
            Some(self.e.computation.push(Instr { operands, ..self.old[id].clone() }));
    }

    fn flush(&mut self) -> Result<(), InferError> {
        let (old, mut waiting) = (self.old, std::mem::take(&mut self.waiting));
        while let Some(&first) = waiting.first() {
            let agrees = |id: &mut InstrId| {
                old[*id].op == old[first].op
                    && old[*id].array().element_type() == old[first].array().element_type()
            };
            match &waiting.extract_if(.., agrees).collect::<Vec<_>>()[..] {
                [_] => self.copy(first),
                several => self.merge(several)?,
            }
        }
        std::mem::take(&mut self.postponed).into_iter().for_each(|id| self.copy(id));
        self.bytes = 0;
        Ok(())
    }

    fn merge(&mut self, ids: &[InstrId]) -> Result<(), InferError> {
        let old = self.old;
        self.e.metadata.source = old[ids[0]].metadata.source.clone();
        let flat = ids.iter().map(|&id| {
            self.e.reshape(self.value(old[id].operands[0]), &[old[id].array().element_count()])
        });
        let flat = flat.collect::<Result<Vec<_>, _>>()?;
        let joined = self.e.add(Op::Concatenate(0), &flat)?;
        let (totals, mut start) = (self.e.add(old[ids[0]].op.clone(), &[joined])?, 0);
        for &id in ids {
            let (shape, end) = (old[id].array(), start + old[id].array().element_count());
            let own = self.e.slice_in_dim(totals, 0, start..end)?;
            (self.values[id.index()], start) = (Some(self.e.reshape(own, shape.dims())?), end);
        }
        self.merges += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    #[test]
    fn independent_sums_travel_together_and_a_dependent_one_after_them() {
        let module = xla_hlo::parse(
            "HloModule m, replica_count=2
            add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
            ENTRY main {
              x = f32[2,2] parameter(0)
              y = f32[3] parameter(1)
              a = f32[2,2] all-reduce(x), to_apply=add
              light = f32[2,2] negate(a)
              b = f32[3] all-reduce(y), to_apply=add
              c = f32[2,2] all-reduce(light), to_apply=add
              ROOT t = (f32[3], f32[2,2]) tuple(b, c)
            }",
        );
        let combined = super::run(&module.unwrap()).unwrap();
        xla_hlo::verify(&combined).unwrap();
        let ops: Vec<_> = combined
            .entry()
            .iter()
            .map(|(_, instr)| format!("{} {}", instr.op.name(), instr.shape))
            .collect();
        expect![["
            parameter f32[2,2]
            parameter f32[3]
            reshape f32[4]
            concatenate f32[7]
            all-reduce f32[7]
            slice f32[4]
            reshape f32[2,2]
            slice f32[3]
            negate f32[2,2]
            all-reduce f32[2,2]
            tuple (f32[3], f32[2,2])"]]
        .assert_eq(&ops.join("\n"));
    }
}
