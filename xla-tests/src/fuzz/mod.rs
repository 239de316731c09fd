//! A differential fuzzer: random valid programs, run by the evaluator and by a backend.
//!
//! Results must agree bit for bit. To make that fair, sums get terms that add exactly in any order,
//! NaN's sign and payload are never observed, and transcendental functions feed only results, which
//! are compared in ULPs.
//!
//! ```
//! use xla_tests::fuzz::{Case, Fuzzer};
//!
//! let fuzzer = Fuzzer::new(|_| xla_service::Client::interpreter());
//! assert_eq!(fuzzer.check(&Case::new(7)), Ok(()));
//! ```

mod case;
mod cluster;
mod generate;
mod gradients;
mod random;
mod shardings;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};

use xla_hlo::{Literal, Module};
use xla_literal::compare::{Tolerance, equal, near};
use xla_service::{Argument, Client, CompileOptions, DeviceOptions, ExecuteOptions, pass_names};

pub use self::case::Case;
use self::case::Features;
use self::cluster::run_sharded;
use self::generate::{Program, generate};
use self::random::Random;
use self::shardings::{MOST_DEVICES, with_shardings};

const THREAD_COUNTS: [usize; 3] = [1, 2, 5];

/// The contract's 4 ULP, and one for the evaluator's own error.
const TRANSCENDENTAL: Tolerance = Tolerance::ulps(5);

/// Runs cases on one backend, with buffers that end at guard pages.
pub struct Fuzzer {
    /// One for each of [`THREAD_COUNTS`].
    clients: [Client; 3],
    /// Changes each program on its way to the backend, so that a test can see the fuzzer notice.
    sabotage: Option<fn(&Module) -> Module>,
    mode: Mode,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Plain,
    Shardings,
    Gradients,
}

/// A program, and how to run it.
struct Trial {
    program: Program,
    /// The same with shardings, if it is to run on several devices.
    sharded: Option<Module>,
    disabled_passes: Vec<&'static str>,
    client: usize,
    /// The backend's extra option `subnormals`.
    subnormals: &'static str,
    features: Features,
}

impl Fuzzer {
    /// A fuzzer for the backend that `connect` gives clients of.
    pub fn new(connect: impl Fn(&DeviceOptions) -> Client) -> Self {
        let options = |threads| DeviceOptions::default().with_threads(threads).with_guard_pages();
        Self {
            clients: THREAD_COUNTS.map(|threads| connect(&options(threads))),
            sabotage: None,
            mode: Mode::Plain,
        }
    }

    /// The same, but it gives each program random shardings, on 2 to 6 devices.
    pub fn sharding(connect: impl Fn(&DeviceOptions) -> Client) -> Self {
        Self {
            mode: Mode::Shardings,
            ..Self::new(|options| connect(&options.clone().with_devices(MOST_DEVICES)))
        }
    }

    /// The same, but it checks the first and second derivatives of programs in `f64` against finite differences.
    pub fn gradients(connect: impl Fn(&DeviceOptions) -> Client) -> Self {
        Self { mode: Mode::Gradients, ..Self::new(connect) }
    }

    /// Runs one case. The error describes a mismatch, a failure or a panic.
    pub fn check(&self, case: &Case) -> Result<(), String> {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            self.run(&self.trial(case)).map_err(|error| error.to_string())
        }));
        outcome.unwrap_or_else(|_| Err("it panicked".to_owned()))
    }

    /// Leaves out of a failing case as much as it can while `fails` still holds.
    pub fn shrink(&self, mut case: Case, mut fails: impl FnMut(&Case) -> bool) -> Case {
        loop {
            let before = case.clone();
            // Last first, as nothing depends on the later steps.
            for &feature in self.trial(&case).features.used().iter().rev() {
                let smaller = case.without(feature);
                if self.trial(&case).features.used().contains(&feature) && fails(&smaller) {
                    case = smaller;
                }
            }
            if case == before {
                return case;
            }
        }
    }

    /// The case's program as HLO text, with its settings and arguments in comments.
    pub fn describe(&self, case: &Case) -> String {
        let Trial { program, sharded, disabled_passes, client, subnormals, .. } = self.trial(case);
        let (threads, passes) = (THREAD_COUNTS[client], disabled_passes.join(","));
        let mut text = format!(
            "// case {case}\n// --threads {threads} --disable-passes '{passes}'\n// XLARS_OPTIONS=subnormals={subnormals}\n"
        );
        for (index, (argument, source)) in
            program.arguments.iter().zip(&program.sources).enumerate()
        {
            let value: String = argument.to_string().replace('\n', " ").chars().take(160).collect();
            let note =
                if *source == index { String::new() } else { format!(" (the buffer of {source})") };
            text += &format!("// argument {index}{note}: {value}\n");
        }
        text + &sharded.unwrap_or(program.module).to_string()
    }

    fn trial(&self, case: &Case) -> Trial {
        let (mut random, mut features) = (Random::new(case.seed()), Features::of(case));
        let rate = random.pick(&[0, 0, 10, 30, 70]);
        let mut disabled_passes = pass_names(self.clients[0].backend());
        let salt = random.next();
        disabled_passes.retain(|name| {
            let mut random =
                Random::new(name.bytes().fold(salt, |hash, byte| Random::mix(hash, byte.into())));
            random.percent(rate) && features.allows(random.next())
        });
        let client = random.below(THREAD_COUNTS.len());
        let client = if features.allows(random.next()) { client } else { 0 };
        let subnormals = random.pick(&["direct", "watch", "watch", "detour"]);
        let subnormals = if features.allows(random.next()) { subnormals } else { "direct" };
        let program = generate(random, &mut features, self.mode == Mode::Gradients);
        let sharded = (self.mode == Mode::Shardings)
            .then(|| with_shardings(&program.module, Random::new(salt), &mut features));
        Trial { program, sharded, disabled_passes, client, subnormals, features }
    }

    fn run(&self, trial: &Trial) -> Result<(), Box<dyn std::error::Error>> {
        let Program { module, arguments, sources, .. } = &trial.program;
        let expected =
            xla_eval::evaluate(module, arguments).map_err(|error| format!("evaluator: {error}"))?;
        let client = &self.clients[trial.client];
        let mut debug =
            client.debug_options().clone().disable_passes(trial.disabled_passes.iter().copied());
        debug.verify_passes = true;
        debug.backend_extra_options.insert("subnormals".into(), trial.subnormals.into());
        let options = CompileOptions::default().with_debug_options(debug);
        if self.mode == Mode::Gradients {
            return gradients::check(client, &options, &trial.program).map(drop);
        }
        if let Some(sharded) = &trial.sharded {
            let sabotaged = self.sabotage.map(|sabotage| sabotage(sharded));
            return run_sharded(
                client,
                sabotaged.as_ref().unwrap_or(sharded),
                &options,
                &trial.program,
                &expected,
            );
        }
        let sabotaged = self.sabotage.map(|sabotage| sabotage(module));
        let compiled = client.compile_with(sabotaged.as_ref().unwrap_or(module), &options)?;

        let data = arguments.iter().map(|argument| client.transfer_to_server(argument));
        let data = data.collect::<Result<Vec<_>, _>>()?;
        // The second run meets dirty memory and cached weights, and donates what it can.
        for donates in [false, true] {
            let passed = sources.iter().enumerate().map(|(index, &source)| {
                match donates
                    && module.input_output_alias.iter().any(|alias| alias.parameter == index)
                {
                    true => client.transfer_to_server(&arguments[index]).map(Argument::Donated),
                    false => Ok(Argument::Borrowed(&data[source])),
                }
            });
            let passed = passed.collect::<Result<Vec<_>, _>>()?;
            let result = client.execute_with(&compiled, passed, &ExecuteOptions::default())?;
            let run = if donates { "second" } else { "first" };
            compare(&trial.program, &expected, &client.transfer_to_client(&result)?)
                .map_err(|error| format!("in the {run} run, {error}"))?;
        }
        for (index, (argument, data)) in arguments.iter().zip(&data).enumerate() {
            equal(argument, &client.transfer_to_client(data)?)
                .map_err(|mismatch| format!("argument {index} was overwritten: {mismatch}"))?;
        }
        Ok(())
    }
}

fn compare(program: &Program, expected: &Literal, actual: &Literal) -> Result<(), String> {
    if !expected.shape().is_compatible(actual.shape()) {
        return Err(format!("the result is {}, not {}", actual.shape(), expected.shape()));
    }
    for (index, (expected, actual)) in
        expected.arrays().into_iter().zip(actual.arrays()).enumerate()
    {
        let outcome = if program.is_exact[index] {
            equal(expected, actual)
        } else {
            near(expected, actual, TRANSCENDENTAL)
        };
        outcome.map_err(|mismatch| format!("result {index}: {mismatch}"))?;
    }
    Ok(())
}
