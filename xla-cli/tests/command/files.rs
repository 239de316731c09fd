//! Input and output files.

use xla_literal::{ElementType, Layout, safetensors};

use super::*;

#[test]
fn inputs_come_in_any_format_by_name_or_in_order() {
    let (desk, [alpha, x, y]) = (Desk::new(), axpy_inputs());
    desk.save_npz("shuffled.npz", [("arr_2", &y), ("arr_0", &alpha), ("arr_1", &x)]);
    desk.save_npz("named.npz", [("y", &y), ("alpha.1", &alpha), ("x", &x)]);
    desk.save_npz("mixed.npz", [("arr_0", &alpha), ("x", &x), ("arr_1", &y)]);
    desk.write("x.safetensors", safetensors::to_bytes([("x", &x)]).unwrap());
    desk.write("rest.bin", [x.bytes(), y.bytes()].concat());
    desk.save_npy("alpha.npy", &alpha);
    desk.save_npy("y.npy", &y.with_layout(Layout::column_major(2)).unwrap());
    for inputs in [
        "shuffled.npz",
        "named.npz",
        "mixed.npz",
        "alpha.npy -i rest.bin",
        "alpha.npy -i y.npy -i x.safetensors",
    ] {
        desk.gives_axpy(&format!("run axpy.hlo -i {inputs}"));
    }
}

#[test]
fn a_wrong_input_names_the_parameter_and_both_shapes() {
    let (desk, [alpha, x, y]) = (Desk::new(), axpy_inputs());
    desk.save_npz(
        "flat.npz",
        [("arr_0", &alpha), ("arr_1", &x.reshape(&[4]).unwrap()), ("arr_2", &y)],
    );
    desk.save_npz("gap.npz", [("arr_0", &alpha), ("arr_2", &y)]);
    desk.save_npz("strangers.npz", [("weights", &x)]);
    desk.save_npy("alpha.npy", &alpha);
    desk.write("short.bin", [0; 11]);
    desk.write("long.bin", [0; 37]);
    desk.write("table.csv", "1,2,3");
    for (inputs, message) in [
        ("flat.npz", "flat.npz: parameter 1 (`x.2`) is f32[2,2], but arr_1 is f32[4]"),
        ("alpha.npy", "parameter 1 (`x.2`) is f32[2,2], but has no input"),
        ("inputs.npz -i alpha.npy", "alpha.npy: its array is one too many"),
        ("gap.npz", "arr_2 where arr_1 should be"),
        ("strangers.npz", "(`weights`) match none of the parameters (`alpha.1`, `x.2`, `y.3`)"),
        ("short.bin", "takes 16 bytes, but 7 remain"),
        ("long.bin", "1 bytes are left"),
        ("table.csv", "not an .npy"),
    ] {
        desk.fails(&format!("run axpy.hlo -i {inputs}"), 1, message);
    }
}

#[test]
fn numpys_default_types_need_a_cast_that_keeps_integers() {
    let desk = Desk::new();
    let doubles = axpy_inputs().map(|array| array.convert(ElementType::F64).unwrap());
    desk.save_npz("doubles.npz", ["arr_0", "arr_1", "arr_2"].into_iter().zip(&doubles));
    desk.fails("run axpy.hlo -i doubles.npz", 1, "is f32[], but arr_0 is f64[]; pass --cast");
    desk.gives_axpy("run axpy.hlo -i doubles.npz --cast");

    desk.save_npy("short.npy", &axpy_result().convert(ElementType::BF16).unwrap());
    desk.write("identity.hlo", "ROOT x = f32[2,2] parameter(0)");
    desk.fails("run identity.hlo -i short.npy", 1, "is bf16[2,2]; pass --cast");
    desk.gives_axpy("run identity.hlo -i short.npy --cast");

    desk.write("index.hlo", "ROOT i = s32[] parameter(0)");
    desk.save_npy("huge.npy", &Literal::scalar(1i64 << 40));
    desk.fails("run index.hlo -i huge.npy --cast", 1, "holds 1099511627776, which s32 cannot");
}

#[test]
fn each_output_format_reads_back() {
    let desk = Desk::new();
    desk.write("identity.hlo", "ROOT x = f32[2,2] parameter(0)");
    for name in ["out.npy", "out.npz", "out.safetensors", "out.bin", "out"] {
        desk.ok(&format!("run axpy.hlo -i inputs.npz -o {name}"));
        desk.gives_axpy(&format!("run identity.hlo -i {name}"));
    }
}

#[test]
fn a_failed_run_leaves_the_old_output_and_nothing_else() {
    let desk = Desk::new();
    desk.write("out.npz", "earlier results");
    desk.write("pair.hlo", "x = f32[] parameter(0)\n ROOT t = tuple(x, x)");
    desk.fails("run pair.hlo -i inputs.npz -o out.npz", 1, "one too many");
    desk.fails("run pair.hlo -o out.npy", 1, "can hold one array, but the result has 2");
    desk.fails("run pair.hlo -o absent/out.npz", 1, "there is no folder absent");
    assert_eq!(
        (desk.read("out.npz"), std::fs::read_dir(&desk.0).unwrap().count()),
        (b"earlier results".to_vec(), 4)
    );
}

#[test]
fn arrays_pass_through_a_pipe() {
    let desk = Desk::new();
    desk.write("identity.hlo", "ROOT x = f32[2,2] parameter(0)");
    let mut first =
        desk.command("run axpy.hlo -i inputs.npz -o -").stdout(Stdio::piped()).spawn().unwrap();
    let second =
        desk.command("run identity.hlo -i -").stdin(first.stdout.take().unwrap()).output().unwrap();
    assert!(first.wait().unwrap().success());
    assert_eq!(second.stdout, format!("{}\n", axpy_result()).as_bytes());
}

#[test]
fn an_entry_that_is_no_array_matters_only_if_it_is_used() {
    let (desk, [alpha, x, y]) = (Desk::new(), axpy_inputs());
    let note = Literal::scalar(7u32);
    desk.save_npz("named.npz", [("note", &note), ("alpha", &alpha), ("x", &x), ("y", &y)]);
    desk.save_npz(
        "numbered.npz",
        [("note", &note), ("arr_0", &alpha), ("arr_1", &x), ("arr_2", &y)],
    );
    desk.save_npz("used.npz", [("alpha", &note), ("x", &x), ("y", &y)]);
    for name in ["named.npz", "numbered.npz", "used.npz"] {
        let mut bytes = desk.read(name);
        let kind = bytes.windows(3).position(|descr| descr == b"<u4").unwrap();
        bytes[kind..][..3].copy_from_slice(b"<U1");
        desk.write(name, bytes);
    }
    desk.gives_axpy("run axpy.hlo -i named.npz");
    desk.gives_axpy("run axpy.hlo -i numbered.npz");
    desk.fails("run axpy.hlo -i used.npz", 1, "in `alpha.npy`: the array holds strings");
}

#[test]
fn a_pytorch_checkpoint_is_named() {
    let desk = Desk::new();
    desk.write("pytorch_model.bin", b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.");
    desk.save_npz("model.pt", [("model/data", &axpy_result())]);
    let mut bytes = desk.read("model.pt");
    while let Some(at) = bytes.windows(4).position(|extension| extension == b".npy") {
        bytes[at..][..4].copy_from_slice(b".pkl");
    }
    desk.write("model.pt", bytes);
    for name in ["pytorch_model.bin", "model.pt"] {
        desk.fails(&format!("run axpy.hlo -i {name}"), 1, "this is a PyTorch checkpoint");
    }
}

/// A limit on the size of files sends a signal in the middle of a write, or fails the write if that is ignored.
#[cfg(unix)]
#[test]
fn a_write_that_is_cut_short_leaves_nothing_and_says_only_why() {
    let desk = Desk::new();
    desk.write("large.hlo", "x = f32[100000] iota(), iota_dimension=0");
    for (setup, status, lines) in [("true", None, 0), ("trap '' XFSZ", Some(1), 1)] {
        let script = format!(
            r#"{setup} && ulimit -c 0 && ulimit -f 8 && exec "$0" run large.hlo -o out.npz"#
        );
        let mut command = Command::new("sh");
        let output = command
            .args(["-c", &script, env!("CARGO_BIN_EXE_xla")])
            .current_dir(&desk.0)
            .output()
            .unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), errors.lines().count()), (status, lines), "{errors}");
        assert!(
            errors
                .lines()
                .all(|line| line.starts_with("error: cannot write out.npz: File too large")),
            "{errors}"
        );
        assert_eq!(std::fs::read_dir(&desk.0).unwrap().count(), 3);
    }
}
