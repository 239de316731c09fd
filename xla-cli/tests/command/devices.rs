//! `--devices`.

use super::*;

const SHARDED: &str = "x = f32[2,2] parameter(0), sharding={devices=[1,2]<=[2]}
    ROOT y = f32[2,2] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}";

const SUM: &str = "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
    ENTRY main { x = f32[2] parameter(0)  ROOT y = f32[2] all-reduce(x), to_apply=add }";

#[test]
fn a_sharded_program_takes_and_gives_whole_arrays() {
    let desk = Desk::new();
    desk.write("sharded.hlo", SHARDED);
    desk.save_npy("x.npy", &axpy_inputs()[1]);
    assert!(desk.ok("opt sharded.hlo --devices 2").contains("all-reduce("));
    desk.ok("opt sharded.hlo --devices 2 -o each.pb");
    for command in [
        "run sharded.hlo",
        "run sharded.hlo --devices 2 --check",
        "run each.pb",
        "bench sharded.hlo --devices 2 --seconds 0",
    ] {
        desk.ok(&format!("{command} -i x.npy -o y.npz"));
        assert_eq!(
            desk.load_npz("y.npz"),
            [Literal::matrix(&[[5.0f32, 11.0], [11.0, 25.0]])],
            "{command}"
        );
    }
    desk.fails("run sharded.hlo --devices 3", 1, "written for 2 devices, not 3");
}

#[test]
fn replicas_take_the_same_inputs_or_a_row_each() {
    let desk = Desk::new();
    desk.write("sum.hlo", SUM);
    desk.save_npy("rows.npy", &axpy_inputs()[1]);
    desk.save_npy("same.npy", &Literal::vector(&[1.0f32, 2.0]));
    desk.ok("run sum.hlo --devices 2 -i rows.npy -o y.npz --check");
    assert_eq!(desk.load_npz("y.npz"), [Literal::matrix(&[[4.0f32, 6.0]; 2])]);
    desk.ok("run sum.hlo --devices 3 -i same.npy -o y.npz");
    assert_eq!(desk.load_npz("y.npz"), [Literal::matrix(&[[3.0f32, 6.0]; 3])]);
    desk.fails("run sum.hlo --devices 3 -i rows.npy", 1, "a first dimension of 3");
    desk.ok("run axpy.hlo --devices 2 -i inputs.npz -o y.npz");
    assert_eq!(desk.load_npz("y.npz"), [axpy_result()]);
}
