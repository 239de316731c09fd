//! Runs a program with shardings on its devices.

use xla_hlo::{Axis, Literal, Module};
use xla_literal::compare::equal;
use xla_service::{Argument, Client, Cluster, CompileOptions, ExecuteOptions, ShardedData};

use super::compare;
use super::generate::Program;

/// The module goes through text before it is partitioned, and what comes of it through a proto.
pub(super) fn run_sharded(
    client: &Client,
    module: &Module,
    options: &CompileOptions,
    program: &Program,
    expected: &Literal,
) -> Result<(), Box<dyn std::error::Error>> {
    let cluster = Cluster::new(client.clone().with_cache_capacity(0))?;
    let reread = xla_hlo::parse(&module.to_string())?;
    let partitioned = xla_service::partition(
        &reread,
        options.debug_options.as_ref().unwrap_or(client.debug_options()),
    )?;
    let stored = xla_proto::decode_module(&xla_proto::encode_module(&partitioned))?;
    for (module, form) in [(module, "as it is"), (&stored, "after text and a proto")] {
        let compiled = cluster.compile_with(module, options)?;
        let arguments = program.sources.iter().enumerate().map(|(index, &source)| {
            cluster.distribute(&compiled, index, &program.arguments[source]).map(Argument::Donated)
        });
        let result = cluster.execute_with(
            &compiled,
            arguments.collect::<Result<Vec<_>, _>>()?,
            &ExecuteOptions::default(),
        )?;
        compare(program, expected, &cluster.collect(&result)?)
            .map_err(|error| format!("{form}, {error}"))?;
        check_replicas(&cluster, &result).map_err(|error| format!("{form}, {error}"))?;
    }
    Ok(())
}

/// Devices that have the same part of a result must have the same bits.
fn check_replicas(
    cluster: &Cluster,
    result: &ShardedData,
) -> Result<(), Box<dyn std::error::Error>> {
    let shards = (0..result.shards().len())
        .map(|device| cluster.collect_shard(result, device))
        .collect::<Result<Vec<_>, _>>()?;
    let arrays = result
        .shape()
        .leaves()
        .into_iter()
        .zip(result.shardings())
        .filter(|((_, leaf), _)| leaf.as_array().is_some());
    for (index, (_, sharding)) in arrays.enumerate() {
        let axes = [sharding.dimensions.concat(), sharding.unreduced.clone()].concat();
        let part = |device| Axis::coordinate(&axes, sharding.position(device));
        for (device, shard) in shards.iter().enumerate() {
            let first = (0..device).find(|&other| part(other) == part(device)).unwrap_or(device);
            equal(shards[first].arrays()[index], shard.arrays()[index]).map_err(|mismatch| {
                format!("result {index} differs between devices {first} and {device}: {mismatch}")
            })?;
        }
    }
    Ok(())
}
