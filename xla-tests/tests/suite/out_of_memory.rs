//! Under a limit on its address space, a program gets errors until there is room, and never aborts.
//!
//! Each case runs again in a process of its own. That fills its address space, and then frees a
//! little more before each attempt, so that every large allocation has its turn to fail.

use std::process::Command;

use xla_hlo::Shape;
use xla_service::{DeviceOptions, Error, ErrorKind, Result};
use xla_tests::{Client, Literal, parse};

const IN_CHILD: &str = "XLA_TEST_UNDER_LIMIT";
const STEP: usize = 512 << 10;

/// Runs the calling test in a child, and there gives true.
fn is_under_limit() -> bool {
    if std::env::var_os(IN_CHILD).is_some() {
        return true;
    }
    let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
    let mut shell = Command::new("sh");
    shell.args(["-c", "ulimit -v 1000000 && exec \"$@\"", "sh"]);
    shell.arg(std::env::current_exe().unwrap()).args([&test, "--exact", "--nocapture"]);
    // Otherwise glibc keeps freed blocks and spare heaps, which hide the limit.
    shell.env(IN_CHILD, "1").env("MALLOC_ARENA_MAX", "1").env("MALLOC_MMAP_THRESHOLD_", "131072");
    // Printing a backtrace with no memory left never ends.
    let output = shell.env("RUST_BACKTRACE", "0").output().unwrap();
    let [said, complained] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && said.contains("1 passed"), "{said}\n{complained}");
    false
}

/// The errors that `attempt` gives before it first succeeds.
fn errors_until_it_fits(what: &str, attempt: impl Fn() -> Result<()>) -> Vec<Error> {
    println!("{what}");
    let (mut ballast, mut errors) = (Vec::with_capacity(4096), Vec::with_capacity(4096));
    ballast.extend(std::iter::from_fn(|| {
        let mut block = Vec::<u8>::new();
        block.try_reserve_exact(STEP).is_ok().then_some(block)
    }));
    // Small allocations are not the subject.
    ballast.truncate(ballast.len() - 4);
    while let Err(error) = attempt() {
        assert_eq!(error.kind(), ErrorKind::ResourceExhausted, "{error}");
        errors.push(error);
        ballast.pop().expect("it fits in the end");
    }
    assert!(!errors.is_empty(), "{what} is too small to tell");
    errors
}

fn cpu() -> Client {
    let mut options = DeviceOptions::default().with_threads(1);
    options.cache_limit = 0;
    xla_backend_cpu::client_with(&options)
}

fn errors_of_running(client: &Client, text: &str) -> Vec<Error> {
    let program = client.compile(&parse(text).unwrap()).unwrap();
    let zeros = |shape| client.transfer_to_server(&Literal::zeros(shape).unwrap()).unwrap();
    let arguments: Vec<_> = program.signature().parameters.iter().map(zeros).collect();
    let arguments: Vec<_> = arguments.iter().collect();
    errors_until_it_fits(text, || {
        client.transfer_to_client(&client.execute(&program, &arguments)?).map(drop)
    })
}

#[test]
fn fft_tables_and_workspace() {
    if !is_under_limit() {
        return;
    }
    // A power of two, other small factors, primes with and without a smooth predecessor, and a mixture.
    for length in [1 << 19, 3 * 5 * 7 * 11 * 400, 65_537 * 12, 786_433, 262_147, 393_241, 613 * 617]
    {
        let bins = length / 2 + 1;
        let transforms = [
            format!("x = c64[{length}] parameter(0)\n y = fft(x), fft_type=FFT"),
            format!("x = f64[{length}] parameter(0)\n y = fft(x), fft_type=RFFT"),
            format!("x = c64[{bins}] parameter(0)\n y = fft(x), fft_type=IRFFT"),
        ];
        for text in transforms {
            let errors = errors_of_running(&cpu(), &format!("{text}, fft_length={{{length}}}"));
            assert!(errors.iter().any(|error| error.message().contains("the tables of an FFT")));
        }
    }
    let columns = "x = c64[65536,8] parameter(0)\n y = fft(x), fft_type=FFT, fft_length={65536,8}";
    let errors = errors_of_running(&cpu(), columns);
    assert!(errors.iter().any(|error| error.message().contains("the workspace of an FFT")));
}

#[test]
fn kernels_and_the_evaluator() {
    if !is_under_limit() {
        return;
    }
    let sort = "less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = compare(a, b), direction=LT }
        ENTRY main { x = f32[600000] parameter(0)  ROOT y = sort(x), dimensions={0}, to_apply=less }";
    let top_k = "x = f32[400000] parameter(0)\n y = topk(x), k=400000, largest=true";
    let solve = "a = f64[2,2] parameter(0)\n b = f64[2,300000] parameter(1)
        x = triangular-solve(a, b), left_side=true, lower=true";
    for text in [sort, top_k, solve] {
        errors_of_running(&cpu(), text);
    }
    let fft = "x = c64[65536] parameter(0)\n y = fft(x), fft_type=FFT, fft_length={65536}";
    let convolution = "x = f32[1,300000,1] parameter(0)\n w = f32[300000,1,1] parameter(1)
        y = convolution(x, w), window={size=300000}, dim_labels=b0f_0io->b0f";
    for text in [fft, convolution] {
        errors_of_running(&Client::interpreter(), text);
    }
}

#[test]
fn factorisations() {
    if !is_under_limit() {
        return;
    }
    let (tall, square, line) = ("f32[40000,16]", "f32[600,600]", "f32[300000]");
    let calls = [
        ("getrf", &[tall][..], format!("{tall}, s32[16], s32[]")),
        ("geqrf", &[tall], format!("{tall}, f32[16]")),
        ("orgqr", &[tall, "f32[16]"], tall.into()),
        ("gesdd", &[tall], format!("{tall}, f32[16], {tall}, f32[16,16], s32[]")),
        ("potrf", &[square], format!("{square}, s32[]")),
        ("syevd", &[square], format!("{square}, f32[600], s32[]")),
        ("gees", &[square], format!("{square}, {square}, f32[600], f32[600], s32[], s32[]")),
        ("geev", &["f32[300,300]"], "f32[300], f32[300], c64[300,300], c64[300,300], s32[]".into()),
        (
            "gtsv",
            &[line, line, line, "f32[300000,1]"],
            format!("{line}, {line}, {line}, f32[300000,1], s32[]"),
        ),
    ];
    let client = cpu();
    let eigh = "a = f32[2,2] parameter(0)  r = (f32[2,2], f32[2]) custom-call(a), custom_call_target=\"Eigh\"";
    if client.compile(&parse(eigh).unwrap()).is_err() {
        return println!("the backend was built without `linalg`");
    }
    for (name, operands, results) in calls {
        let parameters = operands
            .iter()
            .enumerate()
            .map(|(i, shape)| format!("p{i} = {shape} parameter({i})\n"));
        let text = format!(
            "{} r = ({results}) custom-call({}), custom_call_target=\"lapack_s{name}_ffi\", backend_config=\"{}\"",
            parameters.collect::<String>(),
            ["p0", "p1", "p2", "p3"][..operands.len()].join(", "),
            "{uplo = 76, mode = 83, sort = 78, compute_left = 86, compute_right = 86}",
        );
        // The matrix kernels take a bounded block for each thread, the first time that they need it.
        let zeros = |text: &&str| Literal::zeros(&xla_hlo::parse_shape(text).unwrap()).unwrap();
        client
            .run(&parse(&text).unwrap(), &operands.iter().map(zeros).collect::<Vec<_>>())
            .unwrap();
        let errors = errors_of_running(&client, &text);
        // The others' workspace is planned, and so is among the program's temporaries.
        let allocates = matches!(name, "gees" | "geev");
        assert_eq!(
            errors.iter().any(|error| error.message().contains("the workspace")),
            allocates,
            "{name}"
        );
    }
}

#[test]
fn literals_and_transfers() {
    if !is_under_limit() {
        return;
    }
    let (client, shape) = (cpu(), xla_hlo::parse_shape("f32[1000,1000]{0,1}").unwrap());
    let literal = Literal::zeros(&shape).unwrap();
    errors_until_it_fits("to_vec", || Ok(literal.to_vec::<f32>().map(drop)?));
    errors_until_it_fits("convert", || Ok(literal.convert(xla_hlo::ElementType::F64).map(drop)?));
    let (device, row_major): (_, Shape) = (client.device().unwrap(), shape.to_row_major());
    let (transfers, stream) = (device.transfer_manager(), device.stream_pool().borrow_stream());
    errors_until_it_fits("transfers", || {
        let value = transfers.allocate(&row_major)?;
        transfers.transfer_to_device(&stream, &literal, &value)?;
        let copy = transfers.transfer_from_device(&stream, &value)?;
        transfers.transfer_buffer_from_device(&stream, &value.leaves()[0]).map(|_| drop(copy))
    });
}
