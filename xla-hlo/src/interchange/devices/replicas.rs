//! A program that names no devices, on several.

use super::{Census, Grouping, ReadCollective};
use crate::interchange::Result;
use crate::{Computation, Emitter, InferError, Instr, InstrId, Module, Op, Operands};

/// A verified module for one device as one for this many replicas, whose collectives take in all of them.
pub fn with_replicas(old: &Module, replicas: usize) -> Result<Module> {
    Census::take(|census| {
        let mut module = old.without_computations();
        census
            .state(&mut module, Some(replicas), None)
            .map_err(|reason| InferError::new("replicas", reason))?;
        for (_, computation) in old.iter() {
            let (mut new, mut values) =
                (Computation::new(computation.name.clone()), Vec::<InstrId>::new());
            let e = &mut Emitter::new(&mut module, &mut new);
            for (_, instr) in computation.iter() {
                let operands: Operands =
                    instr.operands.iter().map(|operand| values[operand.index()]).collect();
                let Op::Collective(collective) = instr.op else {
                    values.push(e.computation.push(Instr { operands, ..instr.clone() }));
                    continue;
                };
                let read = ReadCollective {
                    collective,
                    grouping: Grouping::on_one_device(collective),
                    join: None,
                    is_start: false,
                };
                e.metadata = instr.metadata.clone();
                let value = read.emit(e, census, &operands, None)?;
                if *e.shape(value) != instr.shape {
                    let reason = format!(
                        "on {replicas} replicas it gives {}, not {}",
                        e.shape(value),
                        instr.shape
                    );
                    return Err(InferError::new(collective.name(), reason));
                }
                values.push(value);
            }
            new.set_root(values[computation.root().index()]);
            module.push(new);
        }
        Ok(module)
    })
}
