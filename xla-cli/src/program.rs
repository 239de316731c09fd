//! Reading a program, in whichever form it comes, and writing one.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use xla_hlo::interchange::with_stand_ins;
use xla_hlo::{Computation, Instr, Literal, Module, Op};
use xla_model::Definition;

use crate::arguments::{InputArgs, Need};
use crate::outputs::{self, extension};
use crate::report::WrongUsage;

/// Reads a file, or standard input for `-`. The form is told by the contents, as a name says little.
pub fn open(path: &Path) -> Result<Definition> {
    if path != "-" {
        return Ok(Definition::open(path)?);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
    Definition::read(&bytes).context("standard input")
}

/// The module for inputs of these shapes, and the weights that it takes after them.
pub fn load(path: &Path, inputs: &InputArgs) -> Result<(Module, Vec<Literal>)> {
    let definition = open(path)?;
    Ok((inputs.specialize(&definition, Need::Shapes)?.0, definition.weights().to_vec()))
}

/// With constants in place of its last parameters, so that it can be run without the file that it came from.
pub fn with_weights_inside(module: Module, weights: &[Literal]) -> Module {
    if weights.is_empty() {
        return module;
    }
    let (old, mut entry) = (module.entry(), Computation::new(module.entry().name.clone()));
    let first = old.parameters().len() - weights.len();
    for (_, instr) in old.iter() {
        let op = match instr.op {
            Op::Parameter { index, .. } if index >= first => {
                Op::constant(weights[index - first].clone())
            }
            _ => instr.op.clone(),
        };
        entry.push(Instr { op, ..instr.clone() });
    }
    entry.set_root(old.root());
    let mut new = Module::new(module.name.clone());
    module.iter().take(module.len() - 1).for_each(|(_, callee)| _ = new.push(callee.clone()));
    new.push(entry);
    new
}

/// Writes HLO text, or a proto, that XLA can run too. With no path it goes to standard output.
pub fn save(module: &Module, path: Option<&Path>) -> Result<()> {
    let module = with_stand_ins(module);
    match is_saved_as_proto(path)? {
        true => outputs::emit(path, &xla_proto::encode_module(&module)),
        false => outputs::emit(path, module.to_string().as_bytes()),
    }
}

pub fn is_saved_as_proto(path: Option<&Path>) -> Result<bool> {
    let format = path.map(extension).unwrap_or_default();
    ensure!(
        !matches!(&*format, "mlir" | "mlirbc"),
        WrongUsage(
            "StableHLO is only read; write HLO text (.hlo) or an HloModuleProto (.pb)".into()
        )
    );
    Ok(format == "pb")
}
