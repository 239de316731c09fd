//! What each collective gives each device.

use xla_builder::{BinaryOp, ElementType, ExchangeKind, Mesh, XlaBuilder};
use xla_hlo::{Literal, Scalar, parse};

use super::*;

/// Device `d` starts with `[10 d + 1, 10 d + 2]`. The module is run as it is read, and after a trip through each format.
#[track_caller]
fn check(header: &str, body: &str, expected: &[&[f32]]) {
    let subtract = "subtract { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] subtract(a, b) }
        twice { a = f32[] parameter(0)  b = f32[] parameter(1)  d = f32[] add(a, a)  ROOT c = f32[] add(d, b) }";
    let module = parse(&format!(
        "HloModule m{header}\n{ADD}\n{subtract}\nENTRY main {{ x = f32[2] parameter(0)\n{body} }}"
    ))
    .unwrap();
    let stored = xla_proto::decode_module(&xla_proto::encode_module(&module)).unwrap();
    for module in [parse(&module.to_string()).unwrap(), stored, module] {
        for cluster in both(expected.len()) {
            let results = run_each(&cluster, &module, |d| {
                Literal::vector(&[1.0, 2.0].map(|x| x + 10.0 * d as f32))
            })
            .unwrap();
            assert_eq!(
                results.iter().map(|result| result.as_slice::<f32>().unwrap()).collect::<Vec<_>>(),
                expected,
                "{module}"
            );
        }
    }
}

const GRID: &str = ", replica_count=2, num_partitions=2";

#[test]
fn the_four_ways_to_number_devices() {
    let gather = |size, attributes: &str| {
        format!("y = f32[{size}] all-gather(x), dimensions={{0}}, {attributes}")
    };
    let (even, odd): (&[f32], &[f32]) = (&[21., 22., 1., 2.], &[31., 32., 11., 12.]);
    check(GRID, &gather(4, "replica_groups={{1,0}}"), &[even, odd, even, odd]);
    check(
        GRID,
        &gather(8, "replica_groups={{0,1}}, channel_id=1"),
        &[&[1., 2., 21., 22., 11., 12., 31., 32.][..]; 4],
    );
    let (outer, inner): (&[f32], &[f32]) = (&[31., 32., 1., 2.], &[11., 12., 21., 22.]);
    check(
        GRID,
        &gather(4, "replica_groups={{3,0},{1,2}}, channel_id=1, use_global_device_ids=true"),
        &[outer, inner, inner, outer],
    );
    check(
        GRID,
        "y = f32[2] collective-permute(x), channel_id=1, source_target_pairs={{0,1}}",
        &[&[0., 0.], &[1., 2.], &[0., 0.], &[21., 22.]],
    );
    check(
        GRID,
        "y = f32[2] collective-permute(x), source_target_pairs={{0,1}}",
        &[&[0., 0.], &[0., 0.], &[1., 2.], &[11., 12.]],
    );
    let ids = "r = u32[] replica-id()  p = u32[] partition-id()  a = u32[1] reshape(r)  b = u32[1] reshape(p)
        both = u32[2] concatenate(a, b), dimensions={0}  y = f32[2] convert(both)";
    check(GRID, ids, &[&[0., 0.], &[0., 1.], &[1., 0.], &[1., 1.]]);
}

#[test]
fn groups_in_each_spelling_tell_how_many_devices_there_are() {
    let (even, odd): (&[f32], &[f32]) = (&[22., 24.], &[42., 44.]);
    for groups in [
        "{{0,2},{1,3}}",
        "[2,2]<=[2,2]T(1,0)",
        "mesh['a'=2,'b'=2] {'a'}",
        "mesh['a'=4] {'a':(1)2}",
        "mesh['a'=2,'b'=2], device_ids=(0,2,1,3) {'b'}",
    ] {
        check(
            "",
            &format!("y = f32[2] all-reduce(x), replica_groups={groups}, to_apply=add"),
            &[even, odd, even, odd],
        );
    }
    check(
        "",
        "y = f32[2] all-reduce(x), replica_groups={{0,2},{1}}, to_apply=add",
        &[even, &[11., 12.], even],
    );
    let late = "y = f32[2] all-reduce(x), to_apply=add  z = f32[1] reduce-scatter(y), dimensions={0}, to_apply=add";
    check("", late, &[&[24.], &[28.]]);
}

#[test]
fn parts_go_to_the_members_in_the_order_of_their_group() {
    check(
        "",
        "y = f32[1] reduce-scatter(x), dimensions={0}, replica_groups={{1,0}}, to_apply=add",
        &[&[14.], &[12.]],
    );
    check(
        "",
        "y = f32[2] all-to-all(x), dimensions={0}, replica_groups={{1,0}}",
        &[&[12., 2.], &[11., 1.]],
    );
    let tuple = "n = f32[2] negate(x)  t = (f32[2], f32[2]) all-to-all(x, n), replica_groups={{0,1}}  y = f32[2] get-tuple-element(t), index=0";
    check("", tuple, &[&[1., 2.], &[-1., -2.]]);
    check(
        ", replica_count=3",
        "y = f32[2] collective-broadcast(x), replica_groups={{2,0}}",
        &[&[21., 22.], &[0., 0.], &[21., 22.]],
    );
}

#[test]
fn any_reducer_goes_from_the_first_member_to_the_last() {
    check(
        "",
        "y = f32[2] all-reduce(x), replica_groups={{2,0,1}}, to_apply=subtract",
        &[&[9., 8.][..]; 3],
    );
    check(
        "",
        "y = f32[1] reduce-scatter(x), dimensions={0}, replica_groups={{0,1}}, to_apply=twice",
        &[&[13.], &[16.]],
    );
}

#[test]
fn starts_and_ends() {
    let sum: &[&[f32]] = &[&[12., 14.], &[12., 14.]];
    check(
        "",
        "s = f32[2] all-reduce-start(x), replica_groups={{0,1}}, to_apply=add  y = f32[2] all-reduce-done(s)",
        sum,
    );
    let gather = "s = (f32[2], f32[4]) all-gather-start(x), dimensions={0}, replica_groups={{0,1}}  y = f32[4] all-gather-done(s)";
    check("", gather, &[&[1., 2., 11., 12.][..]; 2]);
    let permute = "s = (f32[2], f32[2], u32[], u32[]) collective-permute-start(x), source_target_pairs={{0,1},{1,0}}
        y = f32[2] collective-permute-done(s)";
    check("", permute, &[&[11., 12.], &[1., 2.]]);
    let scatter = "s = ((f32[2]), f32[1]) reduce-scatter-start(x), dimensions={0}, replica_groups={{0,1}}, to_apply=add
        y = f32[1] reduce-scatter-done(s)";
    check("", scatter, &[&[12.], &[14.]]);
    let wrapped = "s = ((f32[2]), f32[2], s32[]) async-start(x), calls={ p = f32[2] parameter(0)  ROOT r = f32[2] all-reduce(p), to_apply=add }
        u = ((f32[2]), f32[2], s32[]) async-update(s)  y = f32[2] async-done(u)";
    check(", replica_count=2", wrapped, sum);
}

#[test]
fn a_sum_has_the_bits_of_a_loop_at_every_size() {
    for (devices, sizes) in [
        (2, &[0, 1, 8191, 8193, 300_001][..]),
        (3, &[5461, 5463, 200_003]),
        (9, &[3, 4097, 70_001]),
        (200, &[5]),
    ] {
        let cluster = cpu(devices);
        for size in sizes.iter().copied() {
            let text = format!(
                "HloModule m, replica_count={devices}\n{ADD}\nENTRY main {{ x = f32[{size}] parameter(0)  y = f32[{size}] all-reduce(x), to_apply=add }}"
            );
            let terms = (0..devices).map(|device| noise(&[size], device).to_vec::<f32>().unwrap());
            let sum = terms
                .reduce(|total, term| total.iter().zip(term).map(|(a, b)| a + b).collect())
                .unwrap();
            let results =
                run_each(&cluster, &parse(&text).unwrap(), |device| noise(&[size], device))
                    .unwrap();
            assert!(
                results.iter().all(|result| result.as_slice::<f32>().unwrap() == sum),
                "{size} on {devices}"
            );
        }
    }
}

fn on_three(ty: ElementType, values: [f64; 3], op: BinaryOp) -> [Scalar; 2] {
    let b = XlaBuilder::on_mesh("m", &Mesh::new([("i", 3)]).unwrap());
    let module = b
        .build(
            b.parameter("x", ty, &[3])
                .local(&["i"])
                .exchange(ExchangeKind::AllReduce(op), "i")
                .global(&[]),
        )
        .unwrap();
    let x = Literal::vector(&values).convert(ty).unwrap();
    both(3).map(|cluster| {
        run_whole(&cluster, &module, std::slice::from_ref(&x)).get_scalar(&[0]).unwrap()
    })
}

#[test]
fn narrow_floats_are_rounded_once_and_a_nan_is_the_largest() {
    assert_eq!(
        on_three(ElementType::BF16, [256.0, 1.0, 1.0], BinaryOp::Add),
        [Scalar::Float(258.0); 2]
    );
    assert_eq!(
        on_three(ElementType::F16, [6e4, 6e4, -6e4], BinaryOp::Add),
        [Scalar::Float(6e4); 2]
    );
    assert_eq!(
        on_three(ElementType::F8E4M3FN, [16.0, 1.0, 1.0], BinaryOp::Add),
        [Scalar::Float(18.0); 2]
    );
    assert!(
        on_three(ElementType::F32, [1.0, f64::NAN, 2.0], BinaryOp::Maximum)
            .iter()
            .all(|x| x.to_f64().is_nan())
    );
}

#[test]
fn every_type_is_combined_as_one_device_would() {
    use BinaryOp::*;
    for &ty in ElementType::ALL {
        for op in [Add, Multiply, Maximum, Minimum, And, Or, Xor]
            .into_iter()
            .filter(|op| op.result_type(ty).is_some())
        {
            let values = if ty.is_signed() { [-2.0, 1.0, -1.0] } else { [2.0, 1.0, 1.0] };
            let (module, x) = (Module::new(""), values.map(|x| Literal::from_scalar(ty, x.into())));
            let fold = |a, b| {
                xla_eval::Evaluator::new(&module).apply(&xla_hlo::Op::Binary(op), &[a, b]).unwrap()
            };
            let expected = x.into_iter().reduce(fold).unwrap().get_scalar(&[]).unwrap();
            assert_eq!(on_three(ty, values, op), [expected; 2], "{} of {ty}", op.name());
        }
    }
}

#[test]
fn a_manual_region_from_the_builder() {
    let b = XlaBuilder::on_mesh("m", &Mesh::new([("x", 2), ("y", 2)]).unwrap());
    let own = b.parameter("a", ElementType::U32, &[2, 2]).local(&["x", "y"]);
    // A whole array from outside is whole on every device.
    let outside = b.parameter("b", ElementType::U32, &[2]).sharded(&["y"]);
    let moved = own.permute("x", &[(0, 1)]) + b.axis_index("y,x") * 100 + outside.reduce_sum(&[0]);
    let module = b.build(moved.global(&["x", "y"])).unwrap();
    for cluster in both(4) {
        let arguments = [Literal::matrix(&[[1u32, 2], [3, 4]]), Literal::vector(&[10u32, 20])];
        assert_eq!(
            run_whole(&cluster, &module, &arguments),
            Literal::matrix(&[[30u32, 230], [131, 332]])
        );
    }
}
