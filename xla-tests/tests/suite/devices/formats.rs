//! One sharded program in each way that it can be written.

use super::*;

/// Sums the rows of each half of a 4 by 2 array by hand, and leaves the columns to the partitioner.
const SHARDY: &str = r#"module @m attributes {mhlo.num_partitions = 4 : i32} {
  sdy.mesh @mesh = <["x"=2, "y"=2]>
  func.func @main(%a: tensor<4x2xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>}) -> tensor<2x2xf32> {
    %0 = sdy.manual_computation(%a) in_shardings=[<@mesh, [{"x", ?}, {?}]>] out_shardings=[<@mesh, [{?}, {?}p1]>] manual_axes={"x"} (%b: tensor<2x2xf32>) {
      %1 = sdy.sharding_constraint %b <@mesh, [{}, {"y":(1)2}]> : tensor<2x2xf32>
      %2 = "stablehlo.all_reduce"(%1) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, replica_groups = GROUPS, use_global_device_ids}> ({
      ^bb0(%p: tensor<f32>, %q: tensor<f32>):
        %r = stablehlo.add %p, %q : tensor<f32>
        stablehlo.return %r : tensor<f32>
      }) : (tensor<2x2xf32>) -> tensor<2x2xf32>
      sdy.return %2 : tensor<2x2xf32>
    } : (tensor<4x2xf32>) -> tensor<2x2xf32>
    return %0 : tensor<2x2xf32>
  }
}"#;

const SHARDY_IN_HLO: &str = r##"HloModule m, frontend_attributes={xla.sdy.meshes={mesh = #sdy.mesh<["x"=2, "y"=2]>}}
ADD
ENTRY main {
  a = f32[4,2] parameter(0), sharding={devices=[2,2]<=[4]}
  b = f32[2,2] custom-call(a), custom_call_target="xla.sdy.GlobalToLocalShape", custom_call_has_side_effect=true, frontend_attributes={xla.sdy.in_shardings="#sdy.sharding_per_value<[<@mesh, [{\"x\"}, {?}]>]>",xla.sdy.manual_axes="#sdy<manual_axes{\"x\"}>"}
  c = f32[2,2] all-reduce(b), channel_id=1, replica_groups={{0,2},{1,3}}, use_global_device_ids=true, to_apply=add
  ROOT d = f32[2,2] custom-call(c), custom_call_target="xla.sdy.LocalToGlobalShape", custom_call_has_side_effect=true, frontend_attributes={xla.sdy.manual_axes="#sdy<manual_axes{\"x\"}>",xla.sdy.out_shardings="#sdy.sharding_per_value<[<@mesh, [{}, {?}]>]>"}
}"##;

#[test]
fn every_form_gives_one_all_reduce_of_a_column() {
    let by_axes = r#"#stablehlo.replica_group_mesh_axes<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x", sub_axis_info = (1)2>]>"#;
    let read = ["dense<[[0, 2], [1, 3]]> : tensor<2x2xi64>", by_axes]
        .map(|groups| xla_stablehlo::parse_text(&SHARDY.replace("GROUPS", groups)).unwrap());
    let written = [
        xla_hlo::parse(&read[0].to_string()).unwrap(),
        xla_proto::decode_module(&xla_proto::encode_module(&read[0])).unwrap(),
    ];
    let (cluster, x) =
        (cpu(4), [Literal::matrix(&[[1.0f32, 2.0], [3.0, 4.0], [10.0, 20.0], [30.0, 40.0]])]);
    for module in read
        .into_iter()
        .chain(written)
        .chain([xla_hlo::parse(&SHARDY_IN_HLO.replace("ADD", ADD)).unwrap()])
    {
        assert_eq!(
            run_whole(&cluster, &module, &x),
            Literal::matrix(&[[11.0f32, 22.0], [33.0, 44.0]])
        );
        assert_eq!(
            partitioning::collectives(&cluster, &module),
            ["all-reduce f32[2,1]"],
            "{module}"
        );
        assert!(
            cluster
                .client()
                .compile(&module)
                .unwrap_err()
                .message()
                .contains("cannot run on one device")
        );
    }
}

#[test]
fn shardings_are_written_as_xla_writes_them() {
    for sharding in [
        "{replicated}",
        "{devices=[2,3]<=[6]}",
        "{devices=[2,3]<=[3,2]T(1,0)}",
        "{devices=[1,2,3]<=[3,2]T(1,0) last_tile_dim_replicate}",
        "{devices=[3,1,2]<=[6] last_tile_dims={unreduced}}",
        "{devices=[2,3]5,0,1,2,3,4}",
        "{maximal device=4}",
    ] {
        let text = format!(
            "HloModule m, num_partitions=6\n\nENTRY e {{\n  x = f32[6,6] parameter(0), sharding={sharding}\n  ROOT y = f32[6,6] negate(x)\n}}\n"
        );
        let module = xla_hlo::parse(&text).unwrap();
        assert_eq!(module.to_string(), text);
        assert_eq!(xla_proto::decode_module(&xla_proto::encode_module(&module)).unwrap(), module);
    }
}

#[test]
fn shardings_alone_leave_a_program_fit_for_one_device() {
    let module = xla_hlo::parse("x = f32[4] parameter(0), sharding={devices=[2]<=[2]}\n y = f32[4] negate(x), sharding={devices=[2]1,0}").unwrap();
    let (x, expected) = (
        [Literal::vector(&[1.0f32, 2.0, 3.0, 4.0])],
        Literal::vector(&[-1.0f32, -2.0, -3.0, -4.0]),
    );
    assert_eq!(xla_backend_cpu::client().run(&module, &x).unwrap(), expected);
    assert_eq!(xla_eval::evaluate(&module, &x).unwrap(), expected);
    assert_eq!(run_whole(&cpu(2), &module, &x), expected);
}
