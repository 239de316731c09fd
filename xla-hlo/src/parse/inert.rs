//! The attributes that cannot change a result, and so are passed over. Any other that nothing reads is an error.

/// On the `HloModule` line.
pub(super) const OF_MODULES: &str = "alias_passthrough_params allow_spmd_sharding_propagation_to_output \
    allow_spmd_sharding_propagation_to_parameters backend_config buffer_donor debug_attributes frontend_attributes \
    origin_recovery_table";

/// After a computation.
pub(super) const OF_COMPUTATIONS: &str = "backend_config execution_thread";

/// On any instruction. Its control predecessors are written before it, and effects happen in that order.
pub(super) const OF_INSTRUCTIONS: &str = "backend_config control-predecessors frontend_attributes origin original_value \
    outer_dimension_partitions parameter_replication statistics";

/// On the instructions that have this opcode.
pub(super) fn of_opcode(opcode: &str) -> &'static str {
    match opcode {
        // Every sort is stable, and every product and function is as accurate as it can be made.
        "sort" | "topk" => "is_stable",
        "dot" => "operand_precision",
        "convolution" => "conv_kind convolution_kind operand_precision",
        "exp2" | "log2" => "result_accuracy",
        _ if crate::UnaryOp::from_name(opcode).is_some() => "result_accuracy",
        // Promises, and what the shapes say too.
        "gather" => "indices_are_sorted",
        "scatter" => "indices_are_sorted unique_indices",
        "reshape" => "inferred_dimension",
        "map" => "dimensions",
        // Hints for other compilers and hardware.
        "call" => "is_composite",
        "custom-call" => "operand_precision schedule",
        "domain" => "domain",
        "fusion" => "output_to_operand_aliasing",
        "infeed" => "infeed_config",
        "outfeed" => "outfeed_config outfeed_shape",
        "async" => "async_execution_thread output_to_operand_aliasing",
        // Collectives are matched by their order, and the other attributes give the mode.
        "all-gather"
        | "all-reduce"
        | "all-to-all"
        | "collective-broadcast"
        | "collective-permute"
        | "reduce-scatter" => "all_reduce_id async_execution_thread barrier constrain_layout mode",
        _ => "",
    }
}
