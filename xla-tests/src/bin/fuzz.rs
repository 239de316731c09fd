//! The long-running fuzzer. Cases run in a child process, so that a crash or a hang in generated
//! code can be reported and shrunk like any other failure.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use xla_service::{Client, DeviceOptions, Interpreter};
use xla_tests::fuzz::{Case, Fuzzer};

/// A case that takes longer than this counts as a hang.
const PATIENCE: Duration = Duration::from_secs(60);

/// Compares a backend with the evaluator on random programs, and shrinks each failure.
#[derive(Parser)]
#[command(name = "cargo xtask fuzz")]
struct Options {
    /// How many programs to run.
    #[arg(long, default_value_t = 20_000)]
    programs: u64,
    /// The seed of the first program. The others follow it.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Stop after this many failures.
    #[arg(long, default_value_t = 1)]
    failures: u64,
    /// Report failures as they are, where shrinking them would take too long.
    #[arg(long)]
    no_shrink: bool,
    /// The backend to test. The interpreter tests the passes alone.
    #[arg(long, value_enum, default_value_t = Backend::Cpu)]
    backend: Backend,
    /// Give each program random shardings, and run it on 2 to 6 devices.
    #[arg(long)]
    shardings: bool,
    /// Check first and second derivatives against finite differences, on programs in f64.
    #[arg(long, conflicts_with = "shardings")]
    gradients: bool,
    /// Print one case, named as in a report, and run it in this process.
    #[arg(long)]
    case: Option<Case>,
    /// Run in this process, and print each seed before it starts. Nothing is shrunk.
    #[arg(long)]
    in_process: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Backend {
    Cpu,
    Interpreter,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let connect = |device: &DeviceOptions| match options.backend {
        Backend::Cpu => xla_backend_cpu::client_with(device),
        Backend::Interpreter => Client::new(Interpreter::new(device)),
    };
    let fuzzer = match (options.shardings, options.gradients) {
        (true, _) => Fuzzer::sharding(connect),
        (_, true) => Fuzzer::gradients(connect),
        _ => Fuzzer::new(connect),
    };
    let end = options.seed.saturating_add(options.programs);
    let passed = match &options.case {
        Some(case) => {
            println!("{}", fuzzer.describe(case));
            run_here(&fuzzer, [case.clone()].into_iter())
        }
        None if options.in_process => {
            run_here(&fuzzer, (options.seed..end).inspect(|seed| println!("{seed}")).map(Case::new))
        }
        None => supervise(&fuzzer, &options, end)?,
    };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run_here(fuzzer: &Fuzzer, mut cases: impl Iterator<Item = Case>) -> bool {
    let (alive, watchdog) = channel();
    std::thread::spawn(move || {
        if std::iter::repeat_with(|| watchdog.recv_timeout(PATIENCE)).find_map(Result::err)
            == Some(RecvTimeoutError::Timeout)
        {
            eprintln!("it ran for over {PATIENCE:?}");
            std::process::exit(1);
        }
    });
    let outcome = cases.try_for_each(|case| {
        alive.send(()).expect("the watchdog outlives the cases");
        fuzzer.check(&case)
    });
    outcome.inspect_err(|error| eprintln!("{error}")).is_ok()
}

fn supervise(fuzzer: &Fuzzer, options: &Options, end: u64) -> Result<bool> {
    let (program, backend) =
        (std::env::current_exe()?, options.backend.to_possible_value().context("no name")?);
    let child = || {
        let mut command = Command::new(&program);
        command
            .args(["--backend", backend.get_name()])
            .args(options.shardings.then_some("--shardings"))
            .args(options.gradients.then_some("--gradients"))
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        command
    };
    let (mut next, mut failures) = (options.seed, 0);
    while next < end && failures < options.failures {
        let range = [format!("--seed={next}"), format!("--programs={}", end - next)];
        let mut process = child().arg("--in-process").args(range).spawn()?;
        let mut seed = next;
        for line in BufReader::new(process.stdout.take().context("no pipe")?).lines() {
            seed = line?.parse()?;
            if seed > options.seed && (seed - options.seed).is_multiple_of(10_000) {
                eprintln!("{} programs so far", seed - options.seed);
            }
        }
        next = seed + 1;
        if !process.wait()?.success() {
            failures += 1;
            let replay =
                |case: &Case| child().arg(format!("--case={case}")).stderr(Stdio::piped()).output();
            let fails = |case: &Case| replay(case).is_ok_and(|run| !run.status.success());
            let case = if options.no_shrink {
                Case::new(seed)
            } else {
                fuzzer.shrink(Case::new(seed), fails)
            };
            let run = replay(&case)?;
            println!("seed {seed} failed; run alone as {case}, it gives {}", run.status);
            std::io::stdout().write_all(&[run.stderr, run.stdout].concat())?;
        }
    }
    println!("{} programs, {failures} failures", next - options.seed);
    Ok(failures == 0)
}
