//! The attributes that cannot change a result, and so are passed over. In text, any other that nothing reads is an error.

/// Whether the op called `op` may have the attribute `key` and not read it.
pub(super) fn is_inert(op: &str, key: &str) -> bool {
    /// What XLA notes on any op when it turns HLO into StableHLO.
    const FROM_XLA: &str = "execution_thread result_layout source_layout xla_shape";
    // MLIR lets a tool drop an attribute that is named for a dialect, and TensorFlow's notes start with an underscore.
    key.contains('.')
        || key.starts_with('_')
        || [FROM_XLA, of_op(op)].iter().flat_map(|list| list.split(' ')).any(|known| known == key)
}

fn of_op(op: &str) -> &'static str {
    match op {
        // Every sort is stable, and every product and function is as accurate as it can be made.
        "sort" => "is_stable",
        "dot" | "dot_general" | "convolution" | "dynamic_conv" => "precision precision_config",
        _ if super::elementwise::has_accuracy(op) => "result_accuracy",
        // Promises, and what the types say too.
        "gather" | "dynamic_gather" => "indices_are_sorted",
        "scatter" => "indices_are_sorted unique_indices",
        "dynamic_broadcast_in_dim" => "known_expanding_dimensions known_nonexpanding_dimensions",
        "chlo.top_k" => "is_stable k",
        "map" => "dimensions",
        _ if op.starts_with("chlo.broadcast_") => "broadcast_dimensions",
        // Hints for other compilers and hardware.
        "call" => "arg_attrs no_inline res_attrs",
        "composite" => "composite_attributes decomposition version",
        "custom_call" => {
            "api_version backend_config called_computations custom_call_schedule has_side_effect kernel_name operand_layouts \
             output_operand_aliases result_layouts result_tilings"
        }
        "infeed" => "infeed_config layout",
        "outfeed" => "outfeed_config",
        "all_to_all" => "split_count",
        "collective_reduce" => "use_global_device_ids",
        _ => "",
    }
}
