//! What is done with whatever a parser accepts.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use xla_eval::{Evaluator, Host};
use xla_hlo::{Computation, Cost, Emitter, Instr, Literal, Module, Op, Scalar, Shape};
use xla_literal::{compare, npy};
use xla_service::{Argument, CancelToken, Client, DeviceOptions, ErrorKind, ExecuteOptions};

/// Larger programs are compiled, but not run.
const MOST_WORK_RUN: f64 = 2e5;
const MOST_WORK_EVALUATED: f64 = 3e4;
const TIME_TO_RUN: Duration = Duration::from_millis(20);

static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    let options = DeviceOptions::default().with_threads(1).with_memory_limit(64 << 20);
    let client = xla_backend_cpu::client_with(&options.with_guard_pages());
    let mut debug = client.debug_options().clone();
    debug.verify_passes = true;
    client.with_debug_options(debug)
});

/// Writes a module and reads it back, compiles it, runs it, and compares with the evaluator.
pub fn exercise(module: &Module) {
    xla_hlo::verify(module).expect("a parser gives only valid modules");
    let constants = instrs(module).filter(|instr| matches!(instr.op, Op::Constant(_)));
    if constants.map(|instr| extent(&instr.shape)).sum::<f64>() > MOST_WORK_EVALUATED {
        return;
    }
    xla_hlo::parse(&module.to_string()).expect("printed text can be read");
    xla_proto::decode_module(&xla_proto::encode_module(module))
        .expect("an encoded module can be read");

    let compiled = CLIENT.compile(module);
    let program = match compiled {
        Err(error) if error.kind() == ErrorKind::Internal => panic!("{error}"),
        Err(_) => return,
        Ok(program) => program,
    };
    let cost = Cost::of(module);
    let sizes: f64 = instrs(module).map(|instr| extent(&instr.shape)).sum();
    let work = cost.operations + cost.transcendentals + sizes;
    if work > MOST_WORK_RUN
        || instrs(module).any(|instr| matches!(instr.op, Op::Infeed(_) | Op::Outfeed))
    {
        return;
    }
    let arguments: Vec<_> = module.signature().parameters.iter().map(argument).collect();
    let data =
        arguments.iter().map(|value| CLIENT.transfer_to_server(value).map(Argument::Donated));
    let Ok(data) = data.collect::<Result<Vec<_>, _>>() else { return };
    let result = within_time(|options| CLIENT.execute_with(&program, data, options));
    let Ok(actual) = result.and_then(|result| CLIENT.transfer_to_client(&result)) else { return };
    if work > MOST_WORK_EVALUATED {
        return;
    }
    let expected = Evaluator::new(module).with_host(&Fuel(Cell::new(20_000))).run(&arguments);
    if let Ok(expected) = expected
        && cost.transcendentals == 0.0
        && instrs(module).all(is_exact)
        && let Err(mismatch) = compare::equal(&expected, &actual)
    {
        panic!("the evaluator disagrees: {mismatch}");
    }
}

/// Prints an array, writes it and reads it back, and puts it through a program.
pub fn exercise_array(array: &Literal) {
    std::hint::black_box(array.to_string());
    let shape = array.array_shape().expect("a file holds arrays");
    let mut file = Vec::new();
    npy::write(&mut file, array).expect("an array can be written");
    let again = npy::read(&file[..]).and_then(|read| read.into_literal_as(shape.element_type()));
    assert_eq!(&again.expect("a written array can be read"), array);

    let (mut module, mut entry) = (Module::new("copy"), Computation::new("main"));
    let parameter = Op::Parameter { index: 0, shape: shape.to_row_major().into() };
    Emitter::new(&mut module, &mut entry)
        .add(parameter, &[])
        .expect("any shape can be a parameter");
    module.push(entry);
    assert_eq!(&CLIENT.run(&module, std::slice::from_ref(array)).expect("a copy runs"), array);
}

fn instrs(module: &Module) -> impl Iterator<Item = &Instr> {
    module.iter().flat_map(|(_, computation)| computation.iter().map(|(_, instr)| instr))
}

/// The number of elements, with an empty dimension counted as 1.
fn extent(shape: &Shape) -> f64 {
    let of_dims = |dims: &[usize]| dims.iter().map(|&size| size.max(1) as f64).product::<f64>();
    shape.arrays().iter().map(|array| of_dims(array.dims())).sum()
}

fn argument(shape: &Shape) -> Literal {
    let values = || (0..).map(|position| Scalar::Signed(position * 5 % 11 - 3));
    let arrays =
        shape.arrays().into_iter().map(|array| Literal::from_scalars(array.clone(), values()));
    let arrays = arrays.collect::<Result<_, _>>().expect("the arrays are small");
    Literal::from_arrays(shape, arrays).expect("the arrays have the shape")
}

/// Whether the numerics contract leaves an instruction one result. A comparator need not be an order.
fn is_exact(instr: &Instr) -> bool {
    let is_whole =
        || instr.shape.arrays().iter().all(|array| array.element_type().integer_range().is_some());
    match instr.op {
        Op::Dot(_) | Op::Convolution(_) | Op::Reduce { .. } | Op::ReduceWindow { .. } => is_whole(),
        Op::Scatter(_) | Op::SelectAndScatter { .. } | Op::Rng { .. } => is_whole(),
        Op::Fft { .. } | Op::Cholesky { .. } | Op::TriangularSolve(_) | Op::BatchNorm(_) => false,
        Op::Sort { .. } | Op::BitcastConvert(_) => false,
        _ => true,
    }
}

/// Cancels `run` if it takes too long, as an endless loop is a valid program.
fn within_time<T>(run: impl FnOnce(&ExecuteOptions) -> T) -> T {
    static WATCHDOG: LazyLock<Sender<Option<CancelToken>>> = LazyLock::new(|| {
        let (sender, runs) = channel::<Option<CancelToken>>();
        std::thread::spawn(move || {
            for token in runs.iter().flatten() {
                if runs.recv_timeout(TIME_TO_RUN).is_err() {
                    token.cancel();
                }
            }
        });
        sender
    });
    let token = CancelToken::new();
    WATCHDOG.send(Some(token.clone())).expect("the watchdog never stops");
    let outcome = run(&ExecuteOptions::default().with_cancel(token));
    WATCHDOG.send(None).expect("the watchdog never stops");
    outcome
}

/// Cancels the evaluator once it has asked this many times.
struct Fuel(Cell<u32>);

impl Host for Fuel {
    fn is_cancelled(&self) -> bool {
        self.0.replace(self.0.get().saturating_sub(1)) == 0
    }
}
