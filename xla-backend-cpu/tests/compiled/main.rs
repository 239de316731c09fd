//! Programs that take each path through the backend. Each is checked against the evaluator, and
//! the plan that it becomes is pinned.

mod complex;
mod fft;
mod fusion;
mod growth;
mod in_place;
#[cfg(feature = "linalg")]
mod lapack;
mod loops;
mod paths;
mod patterns;
mod products;
mod size;
mod sums;
mod tiles;
mod warm;

use expect_test::Expect;
use xla_backend_cpu::{CompileOptions, DeviceOptions, Literal, Module, Stage, client_with, parse};
use xla_literal::Scalar;
use xla_literal::compare::{Tolerance, equal, near};

/// Small whole numbers, so that sums are exact in any order.
fn arguments(module: &Module) -> Vec<Literal> {
    let argument = |(number, shape): (usize, &xla_shape::Shape)| {
        let shape = shape.as_array().expect("test parameters are arrays").clone();
        let values = (0..shape.element_count())
            .map(|i| Scalar::Signed(((i * 7 + i / 13 + number * 3) % 11) as i64 - 3));
        Literal::from_scalars(shape, values).unwrap()
    };
    module.signature().parameters.iter().enumerate().map(argument).collect()
}

/// Checks the results, and compares the fused program with `plan`, which leaves out the names of
/// this CPU's matrix kernels.
fn check(text: &str, plan: Expect) {
    let fused = checked(text, Stage::Fused);
    let lines = fused.lines().map(|line| line.split_once("  on ").map_or(line, |(step, _)| step));
    plan.assert_eq(&lines.map(|line| format!("{line}\n")).collect::<String>());
}

/// Checks the results at 1, 2 and 8 threads, and gives the text of a stage.
fn checked(text: &str, stage: Stage) -> String {
    let reducers = "sum {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b)\n}\n\
                    most {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] maximum(a, b)\n}\n";
    let module = parse(&format!("HloModule test\n{reducers}{text}")).unwrap();
    let arguments = arguments(&module);
    let clients = [1, 2, 8].map(|threads| {
        client_with(&DeviceOptions::default().with_threads(threads).with_guard_pages())
    });
    let results = clients.each_ref().map(|client| client.run(&module, &arguments).unwrap());
    near(&xla_eval::evaluate(&module, &arguments).unwrap(), &results[0], Tolerance::new(0.0, 1e-6))
        .unwrap();
    results[1..].iter().for_each(|result| equal(&results[0], result).unwrap());

    let program =
        clients[0].compile_with(&module, &CompileOptions::default().with_stage(stage)).unwrap();
    program.as_local().unwrap().stage_text(stage).unwrap()
}
