//! Checks the invariants that the rest of the compiler relies on.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use xla_shape::Shape;

use crate::{Computation, ComputationId, Instr, InstrId, MAX_DEVICES, Module, Op, infer};

/// The longest chain of computations that call one another. It bounds the stack of whatever follows calls.
pub const MAX_CALL_DEPTH: usize = 128;

/// The most instructions in a computation, with a copy of the callee for each call. It bounds a compiler's time and
/// memory, as a few lines of calls or tuples can describe any number.
///
/// A tuple counts once for each shape in it, and a random number generator as the 512 instructions that it may become.
pub const MAX_EXPANDED_SIZE: usize = 1 << 23;

/// Why a module is not valid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("in {place}: {reason}")]
#[non_exhaustive]
pub struct VerifyError {
    /// The module, computation or instruction at fault, by name.
    pub place: String,
    /// What is wrong with it.
    pub reason: String,
}

/// Checks that `module` meets the invariants in the [crate's documentation](crate), in time linear in its size.
pub fn verify(module: &Module) -> Result<(), VerifyError> {
    for (id, computation) in module.iter() {
        check_computation(computation).map_err(|reason| VerifyError {
            place: format!("computation {}", computation.name),
            reason,
        })?;
        for (instr_id, instr) in computation.iter() {
            check_instr(module, id, instr_id, instr).map_err(|reason| {
                let name = instr
                    .metadata
                    .name
                    .as_deref()
                    .map_or_else(|| instr_id.to_string(), str::to_owned);
                VerifyError { place: format!("instruction {name} of {}", computation.name), reason }
            })?;
        }
    }
    check_module(module)
        .map_err(|reason| VerifyError { place: format!("module {}", module.name), reason })
}

pub(crate) fn check_computation(computation: &Computation) -> Result<(), String> {
    if computation.is_empty() || computation.root().index() >= computation.len() {
        return Err("there is no root instruction".into());
    }
    for (position, &id) in computation.parameters().iter().enumerate() {
        match computation[id].op {
            Op::Parameter { index, .. } if index < position => {
                return Err(format!("parameter {index} is defined twice"));
            }
            Op::Parameter { index, .. } if index > position => {
                return Err(format!("parameter {position} is missing"));
            }
            _ => {}
        }
    }
    Ok(())
}

fn check_instr(
    module: &Module,
    owner: ComputationId,
    id: InstrId,
    instr: &Instr,
) -> Result<(), String> {
    if let Some(operand) = instr.operands.iter().find(|&&operand| operand >= id) {
        return Err(format!("operand {operand} is not defined before it"));
    }
    if let Some(callee) = instr.op.callees().iter().find(|&&callee| callee >= owner) {
        return Err(format!("{callee} is not defined before its caller"));
    }
    let operands: SmallVec<[&Shape; 4]> =
        instr.operands.iter().map(|&operand| &module[owner][operand].shape).collect();
    let inferred = infer(module, &instr.op, &operands).map_err(|error| error.to_string())?;
    if inferred != instr.shape {
        return Err(format!(
            "{} gives {inferred}, but its shape is {}",
            instr.op.name(),
            instr.shape
        ));
    }
    Ok(())
}

/// The checks that span computations, which must each be valid.
pub(crate) fn check_module(module: &Module) -> Result<(), String> {
    if module.is_empty() {
        return Err("there is no computation".into());
    }
    check_limits(module)?;
    let count = module.devices().count();
    if !(1..=MAX_DEVICES).contains(&count) {
        return Err(format!("it is for {count} devices, and the limits are 1 and {MAX_DEVICES}"));
    }
    let entry = module.entry().signature();
    if let Some(layout) =
        module.entry_layout.as_ref().filter(|layout| layout.to_row_major() != entry)
    {
        return Err(format!("the entry layout is {layout}, but the entry computation is {entry}"));
    }
    let (mut outputs, mut inputs) = (FxHashSet::default(), FxHashSet::default());
    for alias in &module.input_output_alias {
        let describe = |problem| {
            format!(
                "the alias of output {} and parameter {} {} {problem}",
                alias.output, alias.parameter, alias.parameter_index
            )
        };
        let input = entry
            .parameters
            .get(alias.parameter)
            .and_then(|shape| shape.subshape(&alias.parameter_index));
        let leaves = [entry.result.subshape(&alias.output), input]
            .map(|shape| shape.filter(|shape| shape.as_tuple().is_none()));
        let [Some(output), Some(input)] = leaves else {
            return Err(describe("does not name two arrays"));
        };
        if output.byte_size() != input.byte_size() {
            return Err(describe("joins arrays of different sizes"));
        }
        if !outputs.insert(&alias.output)
            || !inputs.insert((alias.parameter, &alias.parameter_index))
        {
            return Err(describe("uses an array that another alias uses"));
        }
    }
    Ok(())
}

fn check_limits(module: &Module) -> Result<(), String> {
    let (mut depths, mut sizes) = (Vec::<usize>::new(), Vec::<usize>::new());
    let mut unexpanded = 0usize;
    for (_, computation) in module.iter() {
        let (name, mut depth, mut size) = (&computation.name, 1, 0usize);
        for (_, instr) in computation.iter() {
            let own = match instr.op {
                Op::Rng { .. } | Op::RngBitGenerator { .. } => 512,
                _ => instr.shape.subshape_count(),
            };
            unexpanded = unexpanded.saturating_add(own);
            size = size.saturating_add(own);
            for callee in instr.op.callees() {
                depth = depth.max(1 + depths[callee.index()]);
                size = size.saturating_add(sizes[callee.index()]);
            }
        }
        if depth > MAX_CALL_DEPTH {
            return Err(format!(
                "calls from {name} are nested deeper than the limit of {MAX_CALL_DEPTH}"
            ));
        }
        if size.max(unexpanded) > MAX_EXPANDED_SIZE {
            return Err(format!(
                "{name}, with its calls and tuples written out, is over the limit of {MAX_EXPANDED_SIZE} instructions"
            ));
        }
        depths.push(depth);
        sizes.push(size);
    }
    Ok(())
}
