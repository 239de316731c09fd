//! A short seeded run, and evidence that the fuzzer can see.

use std::collections::BTreeSet;

use xla_hlo::{BinaryOp, Computation, Instr, Op};

use super::*;

#[test]
fn the_cpu_backend_agrees_with_the_evaluator() {
    let fuzzer = Fuzzer::new(xla_backend_cpu::client_with);
    let fails = |case: &Case| fuzzer.check(case).is_err();
    if let Some(case) = (0..2000).map(Case::new).find(fails) {
        let case = fuzzer.shrink(case, fails);
        panic!("{:?}\n{}", fuzzer.check(&case), fuzzer.describe(&case));
    }
}

#[test]
fn shardings_change_no_result_and_a_planted_bug_is_seen_through_them() {
    let fuzzer = Fuzzer::sharding(xla_backend_cpu::client_with);
    for case in (0..500).map(Case::new) {
        assert_eq!(fuzzer.check(&case), Ok(()), "{}", fuzzer.describe(&case));
    }
    let sabotaged = Fuzzer { sabotage: Some(exchange_operands_of_shifts), ..fuzzer };
    assert!((0..500).any(|seed| sabotaged.check(&Case::new(seed)).is_err()));
}

#[test]
fn derivatives_match_differences_and_most_can_be_compared() {
    let (fuzzer, mut orders) = (Fuzzer::gradients(xla_backend_cpu::client_with), [0; 3]);
    for case in (0..500).map(Case::new) {
        let program = fuzzer.trial(&case).program;
        let compared = gradients::check(&fuzzer.clients[0], &CompileOptions::default(), &program);
        orders[compared.unwrap_or_else(|error| panic!("{error}\n{}", fuzzer.describe(&case)))] += 1;
    }
    assert!(orders[2] >= 350, "{orders:?}");
}

#[test]
fn programs_reach_every_kind_of_op_and_survive_the_text_format() {
    let fuzzer = Fuzzer::new(|_| Client::interpreter());
    let mut seen = BTreeSet::new();
    for seed in 0..500 {
        let case = Case::new(seed);
        let module = fuzzer.trial(&case).program.module;
        let parsed = xla_hlo::parse(&fuzzer.describe(&case))
            .unwrap_or_else(|error| panic!("{case}: {error}"));
        assert_eq!(parsed.signature(), module.signature());
        assert!(
            parsed.to_string().lines().skip(1).eq(module.to_string().lines().skip(1)),
            "{case}"
        );
        let live = xla_service::run_passes(&module, &["dce"], &Default::default()).unwrap();
        seen.extend(
            live.iter()
                .flat_map(|(_, computation)| computation.iter().map(|(_, instr)| instr.op.name())),
        );
    }
    let wanted = "bitcast-convert broadcast call clamp compare concatenate conditional convert convolution copy \
        dot dynamic-slice dynamic-update-slice gather iota map opt-barrier pad reduce reduce-precision \
        reduce-window reshape reverse scatter select select-and-scatter slice sort topk transpose while";
    assert_eq!(wanted.split(' ').filter(|name| !seen.contains(name)).collect::<Vec<_>>(), [""; 0]);
}

/// A faulty rewrite, which takes shifts to commute.
fn exchange_operands_of_shifts(module: &Module) -> Module {
    let mut faulty = module.without_computations();
    for (_, old) in module.iter() {
        let mut new = Computation::new(old.name.clone());
        for (_, instr) in old.iter() {
            let mut operands = instr.operands.clone();
            if instr.op == Op::Binary(BinaryOp::ShiftLeft) {
                operands.reverse();
            }
            new.push(Instr { operands, ..instr.clone() });
        }
        new.set_root(old.root());
        faulty.push(new);
    }
    faulty
}

#[test]
fn a_planted_bug_is_found_and_shrunk() {
    let fuzzer = Fuzzer {
        sabotage: Some(exchange_operands_of_shifts),
        ..Fuzzer::new(|_| Client::interpreter())
    };
    let fails = |case: &Case| fuzzer.check(case).is_err();
    let shrunk =
        fuzzer.shrink((0..500).map(Case::new).find(fails).expect("the bug is found"), fails);
    assert!(fails(&shrunk.to_string().parse().unwrap()));
    let text = fuzzer.describe(&shrunk);
    assert!(text.contains("shift-left") && text.matches(" = ").count() <= 15, "{text}");
}
