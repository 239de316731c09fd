//! `xla graph`: a program becomes [`Panel`]s of nodes, and those become DOT or SVG.

mod dot;
mod layout;
mod of_module;
mod of_steps;
mod svg;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use xla_hlo::Metadata;

use crate::arguments::InputArgs;
use crate::compiler::CompilerArgs;
use crate::report::WrongUsage;
use crate::{opt, outputs, program};

const MAX_LINE_CHARS: usize = 40;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  xla graph model.hlo -o model.svg
  xla graph model.hlo --stage fused -o fused.svg
  xla graph model.hlo --computation body | dot -Tpdf -o body.pdf")]
pub struct Args {
    /// HLO text, an HloModuleProto, StableHLO or ONNX; `-` is standard input
    program: PathBuf,
    /// How far to compile first
    #[arg(long, value_enum, default_value_t)]
    stage: View,
    /// Draw only this panel, such as a loop's body [default: the entry and all that it calls]
    #[arg(long, value_name = "NAME")]
    computation: Option<String>,
    /// Write to a file; one named .svg is drawn [default: DOT on standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Inputs, for a program with open sizes")]
    inputs: InputArgs,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum View {
    /// As written
    Input,
    /// After the shared passes, before fusion
    #[default]
    Hlo,
    /// The backend's steps, after fusion
    Fused,
}

/// One computation. A loop or a conditional is one node, which names the panels that it runs.
struct Panel {
    title: String,
    /// Each comes after those that it reads.
    nodes: Vec<Node>,
}

struct Node {
    /// What it does, then details.
    lines: Vec<String>,
    kind: Kind,
    /// Sorted, with no repeats.
    reads: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Input,
    Output,
    Arithmetic,
    Library,
    Control,
    Movement,
}

pub fn main(args: &Args, compiler: &CompilerArgs) -> Result<()> {
    let output = args.output.as_deref();
    let format = output.map(outputs::extension).unwrap_or_default();
    if matches!(&*format, "png" | "pdf" | "jpg" | "jpeg") {
        bail!(WrongUsage(format!(
            "only .svg is drawn; for .{format}, leave out --output and pipe to `dot -T{format}`"
        )));
    }
    let (client, module) = (
        compiler.client(),
        crate::devices::for_each_device(program::load(&args.program, &args.inputs)?.0, compiler)?,
    );
    let wanted = args.computation.as_deref();
    let mut panels = match args.stage {
        View::Input => of_module::panels(&module, wanted.is_some()),
        View::Hlo => of_module::panels(&opt::optimized(&client, &module, None)?, wanted.is_some()),
        View::Fused => {
            let program = client.compile(&module)?;
            let local = program.as_local().context("the client is not local")?;
            let steps = local.steps().context("this backend does not fuse")?;
            of_steps::panels(local.optimized_module(), &steps)
        }
    };
    if let Some(name) = wanted {
        let titles: Vec<_> = panels.iter().take(20).map(|panel| printable(&panel.title)).collect();
        panels.retain(|panel| panel.title == name.trim_start_matches(['%', '@']));
        ensure!(
            !panels.is_empty(),
            "there is no computation `{name}` at this stage; there are {}",
            titles.join(", ")
        );
    }
    let text = if format == "svg" { svg::draw(&panels)? } else { dot::write(&panels) };
    outputs::emit(output, text.as_bytes())
}

impl Node {
    fn new(kind: Kind, lines: impl IntoIterator<Item = String>, mut reads: Vec<usize>) -> Self {
        reads.sort_unstable();
        reads.dedup();
        let lines = lines.into_iter().map(|line| printable(line.trim()));
        Self { lines: lines.filter(|line| !line.is_empty()).collect(), kind, reads }
    }

    /// The lines as they fit in a box. A tooltip has them whole.
    fn short_lines(&self) -> impl Iterator<Item = String> {
        self.lines.iter().map(|line| match line.char_indices().nth(MAX_LINE_CHARS) {
            Some((end, _)) => format!("{}…", &line[..end]),
            None => line.clone(),
        })
    }
}

impl Kind {
    fn colour(self) -> &'static str {
        match self {
            Self::Input => "#e8e8e8",
            Self::Output => "#d3efd0",
            Self::Arithmetic => "#cfe6ff",
            Self::Library => "#ffd9a8",
            Self::Control => "#e3d0f5",
            Self::Movement => "#ffffff",
        }
    }
}

/// Without the characters that XML has no way to hold, or that would break a line.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}

/// The file and the line if they are known, and otherwise the name.
fn origin(metadata: &Metadata) -> Option<String> {
    match metadata.source.as_ref().filter(|source| !source.file.is_empty()) {
        Some(source) => Some(format!("{}:{}", source.file.rsplit('/').next()?, source.line)),
        None => metadata.name.as_deref().map(str::to_owned),
    }
}
