//! Reading a program, in whichever form it comes, and writing one.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use xla_hlo::Module;
use xla_hlo::interchange::with_stand_ins;
use xla_model::Definition;

use crate::arguments::{InputArgs, Need};
use crate::outputs::{self, extension};
use crate::report::WrongUsage;

/// A program's bytes, and what to call it in a message.
pub struct Source {
    name: String,
    bytes: Vec<u8>,
}

impl Source {
    /// Reads a file, or standard input for `-`.
    pub fn read(path: &Path) -> Result<Self> {
        let name =
            if path == "-" { "standard input".to_owned() } else { path.display().to_string() };
        let mut piped = Vec::new();
        let bytes = match path == "-" {
            true => std::io::stdin().read_to_end(&mut piped).map(|_| piped),
            false => std::fs::read(path),
        };
        Ok(Self { bytes: bytes.with_context(|| format!("cannot read {name}"))?, name })
    }

    /// The form is told by the contents, as a name says little and standard input has none.
    pub fn parse(self) -> Result<Definition> {
        Definition::read(&self.bytes).context(self.name)
    }
}

/// The module for inputs of these shapes.
pub fn load(path: &Path, inputs: &InputArgs) -> Result<Module> {
    Ok(inputs.specialize(&Source::read(path)?.parse()?, Need::Shapes)?.0)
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
