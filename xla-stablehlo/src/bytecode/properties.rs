//! The attributes of each version of each VHLO op. Bytecode stores them without names, in alphabetical order.

const CONVOLUTION: &str = "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
    input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions \
    lhs_dilation output_batch_dimension output_feature_dimension output_spatial_dimensions precision_config rhs_dilation \
    window_reversal window_strides";
const DOT: &str = "lhs_batching_dimensions lhs_contracting_dimensions precision_config rhs_batching_dimensions rhs_contracting_dimensions";
const DOT_ALGORITHM: &str = "accumulation_type allow_imprecise_accumulation lhs_component_count lhs_precision_type \
    num_primitive_operations rhs_component_count rhs_precision_type";
const GATHER: &str =
    "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map";
const GATHER_BATCHING: &str = "operand_batching_dims start_indices_batching_dims";
const SCATTER: &str = "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims unique_indices update_window_dims";
const CUSTOM_CALL: &str = "api_version backend_config call_target_name called_computations has_side_effect operand_layouts \
    output_operand_aliases result_layouts";
const GROUPS: &str = "channel_id replica_groups";
const WINDOW: &str = "padding window_dimensions window_strides";

/// The name without its version, and the attributes in stored order; `None` for a version that is not known.
pub(super) fn lookup(versioned: &str) -> Option<(&str, Vec<&'static str>)> {
    let (name, version) = versioned.rsplit_once("_v")?;
    let groups: &[&str] = match (name, version.parse().ok()?) {
        ("all_gather", 1 | 2) => &[GROUPS, "all_gather_dim use_global_device_ids"],
        ("all_reduce", 1 | 2) => &[GROUPS, "use_global_device_ids"],
        ("all_to_all", 1 | 2) => &[GROUPS, "concat_dimension split_count split_dimension"],
        ("batch_norm_grad" | "batch_norm_inference" | "batch_norm_training", 1) => {
            &["epsilon feature_index"]
        }
        ("broadcast", 1) => &["broadcast_sizes"],
        ("broadcast_in_dim" | "dynamic_broadcast_in_dim", 1) => &["broadcast_dimensions"],
        ("call", 1) => &["callee"],
        ("cholesky", 1) => &["lower"],
        ("collective_broadcast", 1) => &[GROUPS],
        ("collective_broadcast", 2) => &[GROUPS, "has_dynamic_root"],
        ("collective_reduce", 1) => &[GROUPS, "has_dynamic_root use_global_device_ids"],
        ("collective_permute", 1) => &["channel_id source_target_pairs"],
        ("compare", 1) => &["compare_type comparison_direction"],
        ("composite", 1 | 2) => &["composite_attributes decomposition name version"],
        ("concatenate" | "get_dimension_size" | "set_dimension_size", 1) => &["dimension"],
        ("constant", 1) => &["value"],
        ("convolution" | "dynamic_conv", 1) => &[CONVOLUTION, "padding"],
        ("custom_call", 1) => &[CUSTOM_CALL],
        ("custom_call", 2) => &[CUSTOM_CALL, "result_tilings"],
        ("dot_general", 1) => &[DOT],
        ("dot_general", 2) => &[DOT, DOT_ALGORITHM],
        ("dot_general", 3) => &[DOT, DOT_ALGORITHM, "block_scaling_config sparsity_config"],
        ("dynamic_conv", 2) => &[CONVOLUTION],
        ("dynamic_gather", 1) => &[GATHER],
        ("dynamic_gather", 2) => &[GATHER, GATHER_BATCHING],
        ("dynamic_slice", 1) => &["slice_sizes"],
        ("fft", 1) => &["fft_length fft_type"],
        ("func", 1) => &["arg_attrs function_type res_attrs sym_name sym_visibility"],
        ("gather", 1) => &[GATHER, "slice_sizes"],
        ("gather", 2) => &[GATHER, GATHER_BATCHING, "slice_sizes"],
        ("get_tuple_element", 1) => &["index"],
        ("iota" | "dynamic_iota", 1) => &["iota_dimension"],
        ("pad", 1) => &["edge_padding_high edge_padding_low interior_padding"],
        ("reduce" | "reverse", 1) => &["dimensions"],
        ("reduce_precision", 1) => &["exponent_bits mantissa_bits"],
        ("reduce_scatter", 1) => &[GROUPS, "scatter_dimension use_global_device_ids"],
        ("reduce_window", 1) => &[WINDOW, "base_dilations window_dilations"],
        ("rng", 1) => &["rng_distribution"],
        ("rng_bit_generator", 1) => &["rng_algorithm"],
        ("scatter", 1) => &[SCATTER],
        ("scatter", 2) => &[SCATTER, "input_batching_dims scatter_indices_batching_dims"],
        ("select_and_scatter", 1) => &[WINDOW],
        ("slice", 1) => &["limit_indices start_indices strides"],
        ("sort", 1) => &["dimension is_stable"],
        ("transpose", 1) => &["permutation"],
        ("triangular_solve", 1) => &["left_side lower transpose_a unit_diagonal"],
        // These have no attribute that can change a result. The second versions add a requested accuracy.
        (
            "cbrt"
            | "cosine"
            | "exponential"
            | "exponential_minus_one"
            | "log"
            | "log_plus_one"
            | "logistic"
            | "rsqrt"
            | "sine"
            | "sqrt"
            | "tan"
            | "tanh",
            2,
        )
        | (_, 1) => &[],
        _ => return None,
    };
    let mut names: Vec<_> = groups.iter().flat_map(|group| group.split(' ')).collect();
    names.sort_unstable();
    Some((name, names))
}

/// The attributes of one of Shardy's ops, in stored order.
pub(super) fn of_shardy(name: &str) -> &'static [&'static str] {
    match name {
        "sdy.sharding_group" => &["group_id"],
        "sdy.mesh" => &["mesh", "sym_name"],
        "sdy.manual_computation" => &["in_shardings", "manual_axes", "out_shardings"],
        "sdy.sharding_constraint" | "sdy.reshard" => &["sharding"],
        _ => &[],
    }
}
