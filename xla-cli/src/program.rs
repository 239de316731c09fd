//! Reading a program, in whichever form it comes, and writing one.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xla_hlo::Module;
use xla_hlo::interchange::with_stand_ins;

use crate::inputs::{Format, extension, read_whole};
use crate::outputs;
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
        Ok(Self { bytes: read_whole(path).with_context(|| format!("cannot read {name}"))?, name })
    }

    /// The form is told by the contents, as a name says little and standard input has none.
    pub fn parse(&self) -> Result<Module> {
        parse(&self.bytes).with_context(|| self.name.clone())
    }
}

pub fn load(path: &Path) -> Result<Module> {
    Source::read(path)?.parse()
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

fn parse(bytes: &[u8]) -> Result<Module> {
    ensure!(!bytes.is_empty(), "it is empty");
    ensure!(
        Format::of(bytes).is_none(),
        "this is a file of arrays, not a program; give it with --input"
    );
    if xla_stablehlo::is_bytecode(bytes) {
        return Ok(xla_stablehlo::read_bytecode(bytes)?);
    }
    // A message's first tags and lengths are control characters, which text has only for colours.
    let head = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(512)]).0;
    if head.chars().any(|c| c < ' ' && !c.is_ascii_whitespace() && c != '\x1b') {
        let module = xla_proto::decode_module(bytes);
        ensure!(
            module.is_ok() || !(0..bytes.len()).any(|at| xla_stablehlo::is_bytecode(&bytes[at..])),
            "this wraps StableHLO, as JAX's `Exported.serialize()` does; save `mlir_module_serialized` instead"
        );
        return module.context("not text, and not a valid HloModuleProto");
    }
    let text = encoding_rs::UTF_8.decode(bytes).0;
    Ok(if xla_stablehlo::is_text(&text) {
        xla_stablehlo::parse_text(&text)?
    } else {
        xla_hlo::parse(&text)?
    })
}
