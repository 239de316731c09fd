//! The `xla` command, run as a user runs it.

mod devices;
mod files;
mod inside;
#[cfg(target_os = "linux")]
mod limits;
mod programs;
mod serve;

use std::fs::File;
use std::io::Write;
use std::process::{Command, Stdio};

use xla_literal::{Literal, npy, npz};

const AXPY: &str = "HloModule axpy
ENTRY main {
  alpha.1 = f32[] parameter(0)
  x.2 = f32[2,2] parameter(1)
  y.3 = f32[2,2] parameter(2)
  alphas = f32[2,2] broadcast(alpha.1), dimensions={}
  scaled = f32[2,2] multiply(alphas, x.2)
  ROOT sum = f32[2,2] add(scaled, y.3)
}
";

fn axpy_inputs() -> [Literal; 3] {
    [
        Literal::scalar(2.0f32),
        Literal::matrix(&[[1.0f32, 2.0], [3.0, 4.0]]),
        Literal::matrix(&[[0.5f32; 2]; 2]),
    ]
}

fn axpy_result() -> Literal {
    Literal::matrix(&[[2.5f32, 4.5], [6.5, 8.5]])
}

/// A scratch folder that holds `axpy.hlo` and its `inputs.npz`, to run commands in.
struct Desk(tempfile::TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.write("axpy.hlo", AXPY);
        desk.save_npz("inputs.npz", ["arr_0", "arr_1", "arr_2"].into_iter().zip(&axpy_inputs()));
        desk
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    fn save_npz<'a>(&self, name: &str, arrays: impl IntoIterator<Item = (&'a str, &'a Literal)>) {
        npz::write(File::create(self.0.path().join(name)).unwrap(), arrays).unwrap();
    }

    fn save_npy(&self, name: &str, array: &Literal) {
        npy::write(File::create(self.0.path().join(name)).unwrap(), array).unwrap();
    }

    fn load_npz(&self, name: &str) -> Vec<Literal> {
        npz::read(std::io::Cursor::new(self.read(name)))
            .unwrap()
            .into_iter()
            .map(|(_, array)| array.literal)
            .collect()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_xla"));
        command.args(line.split(' ')).current_dir(&self.0).env_remove("XLA_FLAGS");
        command
    }

    /// The standard output of a command that succeeds.
    #[track_caller]
    fn ok(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, status: i32, message: &str) {
        let output = self.command(line).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(status) && stderr.contains(message),
            "{line}: {}: {stderr}",
            output.status
        );
    }

    #[track_caller]
    fn gives_axpy(&self, line: &str) {
        assert_eq!(self.ok(line), format!("{}\n", axpy_result()));
    }
}

#[test]
fn run_prints_or_saves_on_either_backend() {
    let desk = Desk::new();
    desk.gives_axpy("run axpy.hlo --input inputs.npz --check --threads 2 --disable-passes algsimp,inline,fusion");
    assert_eq!(
        desk.ok("run axpy.hlo --input inputs.npz --backend interpreter --output out.npz"),
        ""
    );
    assert_eq!(desk.load_npz("out.npz"), [axpy_result()]);
}

#[test]
fn the_shipped_model_reads_its_ten_digits() {
    let (desk, folder) = (Desk::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/digits"));
    for name in ["model.hlo", "inputs.npz"] {
        desk.write(name, std::fs::read(format!("{folder}/{name}")).unwrap());
    }
    let printed = desk.ok("run model.hlo --input inputs.npz");
    assert_eq!(printed.lines().next(), Some("s32[10] {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}"));
}

#[test]
fn random_inputs_follow_the_seed() {
    let desk = Desk::new();
    assert_eq!(desk.ok("run axpy.hlo"), desk.ok("run axpy.hlo --seed 0"));
    assert_ne!(desk.ok("run axpy.hlo"), desk.ok("run axpy.hlo --seed 1"));
}

#[test]
fn a_program_may_be_a_proto_or_any_text_or_on_standard_input() {
    let desk = Desk::new();
    desk.ok("opt axpy.hlo --passes= --output axpy.pb");
    let from_powershell = format!("\u{feff}{}", AXPY.replace('\n', "\r\n"));
    desk.write(
        "axpy.txt",
        from_powershell.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    for name in ["axpy.pb", "axpy.txt"] {
        desk.gives_axpy(&format!("run {name} --input inputs.npz"));
        let mut child = desk
            .command("run - --input inputs.npz")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(&desk.read(name)).unwrap();
        assert_eq!(
            child.wait_with_output().unwrap().stdout,
            format!("{}\n", axpy_result()).as_bytes()
        );
    }
}

#[test]
fn bench_feeds_aliased_results_back_and_saves_the_last() {
    let desk = Desk::new();
    let counter = "HloModule counter, input_output_alias={ {1}: (0, {}, may-alias) }
        ENTRY main { n = s64[] parameter(0)  step = s64[] parameter(1)  next = add(n, step)  ROOT t = tuple(step, next) }";
    desk.write("counter.hlo", counter);
    desk.save_npz("start.npz", [("n", &Literal::scalar(0i64)), ("step", &Literal::scalar(2i64))]);
    let json =
        desk.ok("bench counter.hlo --input start.npz --seconds 0.01 --json --output last.npz");
    let figure = |key: &str| -> f64 {
        json.split_once(&format!("\"{key}\": "))
            .unwrap()
            .1
            .split([',', '}'])
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    assert!(
        ["compile_seconds", "first_run_seconds", "run_seconds"].iter().all(|key| figure(key) > 0.0)
            && figure("temp_bytes") >= 0.0
    );
    assert_eq!(
        desk.load_npz("last.npz"),
        [Literal::scalar(2i64), Literal::scalar(2 * (1 + figure("runs") as i64))]
    );
}

#[test]
fn opt_runs_the_passes_asked_for_and_shows_each_stage() {
    let desk = Desk::new();
    desk.write(
        "twice.hlo",
        "x = f32[4] parameter(0)\n a = sine(x)\n b = sine(x)\n ROOT c = add(a, b)",
    );
    let sines =
        |options: &str| desk.ok(&format!("opt twice.hlo {options}")).matches(" sine(").count();
    assert_eq!(
        ["--passes dce", "--passes cse", "--stage hlo", "--disable-passes cse,fusion"].map(sines),
        [2, 1, 1, 2]
    );
    assert!(
        ["algsimp", "inline", "fusion"]
            .iter()
            .all(|pass| desk.ok("opt --list-passes").lines().any(|line| line == *pass))
    );
    for stage in ["fused", "buffers", "loops", "asm"] {
        assert_ne!(desk.ok(&format!("opt axpy.hlo --stage {stage}")), "");
    }
}

#[test]
fn grad_writes_a_program_with_the_same_parameters() {
    let desk = Desk::new();
    let product = "x.1 = f32[2] parameter(0)\n w.2 = f32[2] parameter(1)\n n = s32[] constant(0)
        y = f32[] dot(x.1, w.2), lhs_contracting_dims={0}, rhs_contracting_dims={0}\n ROOT t = tuple(y, n)";
    desk.write("f.hlo", product);
    let [x, w] = [[1.0f32, 2.0], [3.0, 4.0]].map(|values| Literal::vector(&values));
    desk.save_npz("named.npz", [("w", &w), ("x", &x)]);
    for name in ["g.hlo", "g.pb"] {
        desk.ok(&format!("grad f.hlo --wrt w,0 -o {name}"));
        desk.ok(&format!("run {name} -i named.npz -o y.npz"));
        assert_eq!(desk.load_npz("y.npz"), [Literal::scalar(11.0f32), x.clone(), w.clone()]);
    }
    desk.fails("grad f.hlo --wrt bias", 1, "no parameter is named `bias`");
    desk.fails("grad axpy.hlo --wrt 0", 1, "must be a float scalar");
}

#[test]
fn xla_flags_warn_and_dump() {
    let desk = Desk::new();
    let output = desk
        .command("run axpy.hlo")
        .env("XLA_FLAGS", "--xla_disable_hlo_passes=nonesuch --xla_dump_to=dumps")
        .output()
        .unwrap();
    assert!(output.status.success());
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .starts_with("warning: --xla_disable_hlo_passes: the pass `nonesuch`")
    );
    desk.gives_axpy("run dumps/module_0000.axpy.cpu_after_optimizations.txt --input inputs.npz");
}

#[test]
fn failures_and_wrong_usage_have_their_own_status() {
    let desk = Desk::new();
    desk.write("typo.hlo", AXPY.replace("multiply", "multiple"));
    desk.write("feed.hlo", "t = after-all()\n ROOT f = (s32[], token[]) infeed(t)");
    desk.fails("run typo.hlo", 1, "typo.hlo: line 7");
    desk.fails("run absent.hlo", 1, "cannot read absent.hlo");
    desk.fails("run inputs.npz", 1, "not a program");
    desk.fails("run feed.hlo", 1, "nothing here can feed");
    desk.fails("run axpy.hlo --disable-passes nonesuch", 1, "algsimp");
    for line in [
        "run",
        "run axpy.hlo --threads 0",
        "bench axpy.hlo --seconds=-1",
        "opt axpy.hlo --stage llvm",
        "serve --memory-limit 1X",
        "opt axpy.hlo --stage asm --passes dce",
        "opt axpy.hlo -o axpy.mlir",
        "graph axpy.hlo -o axpy.png",
    ] {
        desk.fails(line, 2, "error");
    }
    assert!(desk.ok("completions bash").contains("--disable-passes"));
}

#[test]
fn a_reader_that_leaves_is_no_failure_and_loses_no_file() {
    let (desk, (reader, writer)) = (Desk::new(), std::io::pipe().unwrap());
    drop(reader);
    let mut command = desk.command("run axpy.hlo -i inputs.npz --check --profile -o out.npz");
    let status = command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
    assert!(status.success());
    assert_eq!(desk.load_npz("out.npz"), [axpy_result()]);
}
