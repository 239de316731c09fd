//! The `xla` command.

mod arguments;
mod bench;
mod check;
mod compiler;
mod devices;
mod grad;
mod graph;
#[cfg(unix)]
mod interrupt;
#[cfg(target_os = "linux")]
mod memory;
mod opt;
mod outputs;
mod profile;
mod program;
mod remote;
mod report;
mod run;
mod serve;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use compiler::CompilerArgs;

/// Compile and run tensor programs
#[derive(Parser)]
#[command(name = "xla", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    compiler: CompilerArgs,
}

const EXAMPLES: &str = "\
Examples:
  xla run model.hlo --input inputs.npz --output results.npz
  xla run model.mlir --check --profile
  mpiexec -n 2 xla run sharded.mlir --devices 4
  xla bench model.hlo --input inputs.npz
  xla opt model.hlo --stage asm
  xla grad loss.hlo --wrt 0,1 -o step.hlo
  xla graph model.hlo --stage fused -o model.svg
  xla serve --port=1685

A PROGRAM is HLO text, an HloModuleProto, StableHLO, a JAX export or an ONNX model; `-` is standard input.
The exit status is 0, 1 for a failure, or 2 for wrong usage. XLA_FLAGS is read, as by XLA,
and XLARS_OPTIONS can force kernels, as in XLARS_OPTIONS=emitter=avx2,gemm=avx2.";

#[derive(Subcommand)]
enum Command {
    /// Run a program once, and print or save its results
    Run(run::Args),
    /// Time a program's compilation, its first run and its warm runs
    Bench(bench::Args),
    /// Show a program after some passes, or at a later stage of the compiler
    Opt(opt::Args),
    /// Write the program that gives a result and its gradients
    Grad(grad::Args),
    /// Draw a program, before or after fusion, as SVG or DOT
    Graph(graph::Args),
    /// Serve XLA's gRPC protocol
    Serve(serve::Args),
    /// Print a script that completes this command in a shell
    #[command(after_help = "Example:\n  source <(xla completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    // There the first thread has half the stack that the deepest programs need, and others have enough.
    if cfg!(windows) {
        return std::thread::spawn(obey).join().unwrap_or(ExitCode::FAILURE);
    }
    obey()
}

fn obey() -> ExitCode {
    #[cfg(target_os = "linux")]
    memory::guard();
    let Cli { command, compiler } = Cli::parse();
    let outcome = match command {
        Command::Run(args) => run::main(&args, &compiler),
        Command::Bench(args) => bench::main(&args, &compiler),
        Command::Opt(args) => opt::main(&args, &compiler),
        Command::Grad(args) => grad::main(&args),
        Command::Graph(args) => graph::main(&args, &compiler),
        Command::Serve(args) => serve::main(&args, &compiler),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "xla", &mut script);
            io::stdout().write_all(&script).map_err(Into::into)
        }
    };
    report::exit_status(outcome)
}
