//! Dot and convolution.

use super::reduction::window_positions;
use super::*;
use crate::{Convolution, Dot};

pub(super) fn dot(dot: &Dot, [lhs, rhs]: [&ArrayShape; 2]) -> Result<ArrayShape> {
    let lhs_free = other_dimensions(
        "the left batch and contracting dimensions",
        &[&dot.lhs_batch, &dot.lhs_contracting],
        lhs.rank(),
    )?;
    let rhs_free = other_dimensions(
        "the right batch and contracting dimensions",
        &[&dot.rhs_batch, &dot.rhs_contracting],
        rhs.rank(),
    )?;
    for (what, left, right) in [
        ("batch", &dot.lhs_batch, &dot.rhs_batch),
        ("contracting", &dot.lhs_contracting, &dot.rhs_contracting),
    ] {
        require!(
            left.len() == right.len(),
            "{what} dimensions differ in number: {left:?} and {right:?}"
        );
        for (&l, &r) in left.iter().zip(right) {
            let (a, b) = (lhs.dims()[l], rhs.dims()[r]);
            require!(
                a == b,
                "{what} sizes differ: {lhs} dimension {l} is {a}, {rhs} dimension {r} is {b}"
            );
        }
    }
    let dims: Dims =
        [sizes_at(lhs, &dot.lhs_batch), sizes_at(lhs, &lhs_free), sizes_at(rhs, &rhs_free)]
            .into_iter()
            .flatten()
            .collect();
    Ok(ArrayShape::new(dot.result_type, &dims)?)
}

pub(super) fn convolution(
    convolution: &Convolution,
    [input, kernel]: [&ArrayShape; 2],
) -> Result<ArrayShape> {
    let Convolution {
        window,
        dims,
        feature_group_count: feature_groups,
        batch_group_count: batch_groups,
        result_type,
    } = convolution;
    // HLO text labels each with one digit.
    require!(window.len() <= 10, "{} spatial dimensions are over the limit of 10", window.len());
    let rank = window.len() + 2;
    require!(
        input.rank() == rank && kernel.rank() == rank,
        "a window of {} dimensions does not fit {input} and {kernel}",
        window.len()
    );
    for (what, named, spatial) in [
        ("the input's labels", [dims.input_batch, dims.input_feature], &dims.input_spatial),
        (
            "the kernel's labels",
            [dims.kernel_input_feature, dims.kernel_output_feature],
            &dims.kernel_spatial,
        ),
        ("the output's labels", [dims.output_batch, dims.output_feature], &dims.output_spatial),
    ] {
        require!(
            other_dimensions(what, &[&named, spatial], rank)?.is_empty(),
            "{what} do not name all {rank} dimensions"
        );
    }
    let window_sizes: Dims = window.iter().map(|dimension| dimension.size).collect();
    require!(
        sizes_at(kernel, &dims.kernel_spatial) == window_sizes,
        "window sizes {window_sizes:?} are not those of kernel {kernel}"
    );

    let (batch, features) = (input.dims()[dims.input_batch], input.dims()[dims.input_feature]);
    let (kernel_inputs, outputs) =
        (kernel.dims()[dims.kernel_input_feature], kernel.dims()[dims.kernel_output_feature]);
    require!(
        *feature_groups.min(batch_groups) == 1,
        "of group counts {feature_groups} and {batch_groups}, one must be 1 and neither 0"
    );
    require!(
        kernel_inputs.checked_mul(*feature_groups) == Some(features),
        "{input} has {features} features, but {kernel} takes {kernel_inputs} in each of {feature_groups} groups"
    );
    require!(
        batch % batch_groups == 0,
        "the batch of {input} does not divide into {batch_groups} groups"
    );
    let groups = feature_groups * batch_groups;
    require!(
        outputs % groups == 0,
        "the {outputs} output features of {kernel} do not divide into {groups} groups"
    );

    let mut sizes = Dims::from_elem(0, rank);
    sizes[dims.output_batch] = batch / batch_groups;
    sizes[dims.output_feature] = outputs;
    for (&dimension, positions) in dims
        .output_spatial
        .iter()
        .zip(window_positions(window, &sizes_at(input, &dims.input_spatial))?)
    {
        sizes[dimension] = positions;
    }
    Ok(ArrayShape::new(*result_type, &sizes)?)
}
