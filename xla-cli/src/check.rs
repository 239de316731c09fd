//! `xla run --check`: comparing with the evaluator, and finding where the two part.

use anyhow::{Context, Result, anyhow};
use xla_hlo::{Computation, ElementType, Emitter, Instr, InstrId, Literal, Module, Op};
use xla_literal::compare::{Tolerance, near};
use xla_service::{Client, DebugOptions};

use crate::report::quoted;

pub fn against_evaluator(
    client: &Client,
    module: &Module,
    arguments: &[Literal],
    result: &Literal,
) -> Result<()> {
    let expected =
        xla_eval::evaluate(module, arguments).context("the evaluator cannot run this program")?;
    let Err(difference) = compare(&expected, result) else { return Ok(()) };
    let culprit = match first_difference(client, module, arguments) {
        Ok(Some(instruction)) => format!("the first instruction that differs is {instruction}"),
        Ok(None) => "no single instruction differs when the program is cut short there".to_owned(),
        Err(error) => {
            format!("the search for the first instruction that differs failed: {error:#}")
        }
    };
    Err(anyhow!("the results differ from the evaluator's: {difference:#}\n{culprit}"))
}

/// Integers must be equal. Floats need `|got - want| <= t * (|want| + rms(want))`, which leaves room
/// for another order of summation even where a sum cancels.
pub fn compare(expected: &Literal, actual: &Literal) -> Result<()> {
    for (position, (want, got)) in expected.arrays().into_iter().zip(actual.arrays()).enumerate() {
        let t = match want.array_shape()?.element_type().real_type() {
            ElementType::F64 => 1e-10,
            ElementType::F32 => 1e-4,
            ElementType::F16 => 4e-3,
            ElementType::BF16 => 3e-2,
            _ => 0.125,
        };
        let sizes = want
            .scalars()
            .map(|x| x.to_complex())
            .map(|z| z.re.hypot(z.im))
            .filter(|size| size.is_finite());
        let scale = (want.scalars().len() as f64).sqrt();
        let rms = sizes.fold(0.0, |rms: f64, size| rms.hypot(size / scale));
        near(want, got, Tolerance::new(t * rms, t))
            .with_context(|| format!("result {position}"))?;
    }
    Ok(())
}

/// Cuts the program short after an instruction, makes results of the values that are still needed
/// there, and bisects for the place where those begin to differ. Exposing every value in one run
/// would be quicker, but would undo the fusions that are the likely cause.
fn first_difference(
    client: &Client,
    module: &Module,
    arguments: &[Literal],
) -> Result<Option<String>> {
    let module =
        xla_service::run_passes(module, &["call-inliner", "dce"], &DebugOptions::default())?;
    let differs_after = |count: usize| -> Result<bool> {
        let cut = cut_after(&module, count, &still_needed(module.entry(), count))?;
        Ok(compare(&xla_eval::evaluate(&cut, arguments)?, &client.run(&cut, arguments)?).is_err())
    };
    let (mut agrees, mut differs) = (0, module.entry().len());
    if !differs_after(differs)? {
        return Ok(None);
    }
    while differs - agrees > 1 {
        let middle = agrees.midpoint(differs);
        *(if differs_after(middle)? { &mut differs } else { &mut agrees }) = middle;
    }

    let instr = &module.entry()[InstrId::from_u32(agrees as u32)];
    let operands = xla_eval::evaluate(&cut_after(&module, agrees, &instr.operands)?, arguments)?;
    let operands = operands.as_tuple().expect("a cut gives a tuple");
    let alone = |id| {
        let mut part = Module::new(module.name.clone());
        part.import(&module, id);
        part
    };
    let culprit = describe(instr);
    Ok(Some(match &instr.op {
        Op::While { condition, body } => {
            match first_in_loop(client, &alone(*condition), &alone(*body), &operands[0])? {
                Some(inner) => format!("{inner} of {culprit}"),
                None => format!(
                    "{culprit}\nEach iteration agrees when it starts from the evaluator's values, \
                     so the loop may only be magnifying differences of rounding."
                ),
            }
        }
        Op::Conditional(branches) => {
            let branch = match operands[0].as_slice::<bool>() {
                Ok(choice) => usize::from(!choice[0]),
                Err(_) => (operands[0].as_slice::<i32>()?[0] as usize).min(branches.len() - 1),
            };
            first_difference(client, &alone(branches[branch]), &operands[1 + branch..][..1])?
                .map(|inner| format!("{inner},\nin branch {branch} of {culprit}"))
                .unwrap_or(culprit)
        }
        _ => culprit,
    }))
}

/// Each iteration starts from the evaluator's state, so that differences cannot build up.
fn first_in_loop(
    client: &Client,
    condition: &Module,
    body: &Module,
    start: &Literal,
) -> Result<Option<String>> {
    let (mut state, mut iteration) = ([start.clone()], 0);
    while xla_eval::evaluate(condition, &state)?.as_slice::<bool>()? == [true] {
        let next = xla_eval::evaluate(body, &state)?;
        if compare(&next, &client.run(body, &state)?).is_err() {
            let inner = first_difference(client, body, &state)?;
            return Ok(inner.map(|inner| format!("{inner},\nin iteration {iteration}")));
        }
        (state, iteration) = ([next], iteration + 1);
    }
    Ok(None)
}

fn describe(instr: &Instr) -> String {
    let name: String = instr.metadata.name.iter().map(|name| quoted(name) + " = ").collect();
    let source = instr.metadata.source.iter().filter(|source| !source.file.is_empty());
    let place: String =
        source.map(|source| format!(", from {}:{}", source.file, source.line)).collect();
    format!("{name}{} {}{place}", instr.shape, instr.op.name())
}

/// What the first `count` instructions compute for the rest.
fn still_needed(entry: &Computation, count: usize) -> Vec<InstrId> {
    let later = entry.iter().skip(count).flat_map(|(_, instr)| instr.operands.iter().copied());
    let mut needed: Vec<InstrId> = later.chain([entry.root()]).collect();
    needed.retain(|&id| id.index() < count && !matches!(entry[id].op, Op::Parameter { .. }));
    needed.sort_unstable();
    needed.dedup();
    needed
}

/// The first `count` instructions and every parameter, with a tuple of `results` as the root.
fn cut_after(module: &Module, count: usize, results: &[InstrId]) -> Result<Module> {
    let (mut cut, old) = (Module::new(module.name.clone()), module.entry());
    for (_, computation) in module.iter().take(module.len() - 1) {
        cut.push(computation.clone());
    }
    let mut entry = Computation::new(old.name.clone());
    for (id, instr) in old.iter() {
        if id.index() < count || matches!(instr.op, Op::Parameter { .. }) {
            entry.push(instr.clone());
        }
    }
    Emitter::new(&mut cut, &mut entry).add(Op::Tuple, results)?;
    cut.push(entry);
    Ok(cut)
}

#[cfg(test)]
mod tests {
    use xla_hlo::UnaryOp;
    use xla_service::{Backend, Compilation, Device, DeviceOptions, Executable, Interpreter};

    use super::*;

    /// Computes the cosine where it should compute the sine.
    struct Faulty(Interpreter);

    impl Backend for Faulty {
        fn name(&self) -> &str {
            "faulty"
        }

        fn device(&self) -> &Device {
            self.0.device()
        }

        fn compile(
            &self,
            module: Module,
            compilation: &mut Compilation<'_>,
        ) -> xla_service::Result<Box<dyn Executable>> {
            let wrong =
                module.to_string().replace(&format!(" {}(", UnaryOp::Sin.name()), " cosine(");
            self.0.compile(xla_hlo::parse(&wrong).unwrap(), compilation)
        }
    }

    /// What the check says of the faulty backend, on a program that the sound one passes.
    fn culprit(text: &str, arguments: &[Literal]) -> String {
        let module = xla_hlo::parse(text).unwrap();
        let check = |client: Client| {
            against_evaluator(&client, &module, arguments, &client.run(&module, arguments).unwrap())
        };
        check(Client::interpreter()).unwrap();
        let report = check(Client::new(Faulty(Interpreter::new(&DeviceOptions::default()))));
        let report = report.unwrap_err().to_string();
        report.split_once("the first instruction that differs is ").unwrap().1.to_owned()
    }

    #[test]
    fn a_wrong_result_is_traced_to_its_instruction() {
        let text = "x = f32[4] parameter(0)\n a = negate(x)\n b = multiply(a, x)
            wave = sine(b), metadata={source_file=\"model.py\" source_line=12}
            y = f32[4] parameter(1)\n c = add(wave, y)\n d = abs(c)\n ROOT e = add(d, a)";
        let arguments = [[0.1f32, 0.2, 0.3, 0.4], [1.0; 4]].map(|values| Literal::vector(&values));
        assert_eq!(culprit(text, &arguments), "`wave` = f32[4] sine, from model.py:12");
    }

    #[test]
    fn the_search_goes_into_loops_and_branches() {
        let text = "
            small { x = f32[] parameter(0)  ROOT twice = add(x, x) }
            large { x = f32[] parameter(0)  wave = sine(x)  size = abs(wave)  y = add(x, x)  ROOT z = add(y, size) }
            more { x = f32[] parameter(0)  end = f32[] constant(8.5)  ROOT go = compare(x, end), direction=LT }
            step { x = f32[] parameter(0)  end = f32[] constant(8)  low = compare(x, end), direction=LT
              ROOT pick = f32[] conditional(low, x, x), true_computation=small, false_computation=large }
            ENTRY main { x = f32[] parameter(0)  ROOT loop = f32[] while(x), condition=more, body=step }";
        assert_eq!(
            culprit(text, &[Literal::scalar(1.0f32)]),
            "`wave` = f32[] sine,\nin branch 1 of `pick` = f32[] conditional,\nin iteration 3 of `loop` = f32[] while"
        );
    }
}
