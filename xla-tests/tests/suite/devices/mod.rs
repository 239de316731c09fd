//! Programs on several devices.

mod collectives;
mod failures;
mod formats;
mod partitioning;

use xla_hlo::{Literal, Module};
use xla_service::{Client, Cluster, DeviceOptions, Interpreter, Result};

const ADD: &str =
    "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }";

pub(crate) fn cpu(devices: usize) -> Cluster {
    Cluster::new(xla_backend_cpu::client_with(&DeviceOptions::default().with_devices(devices)))
        .unwrap()
}

fn both(devices: usize) -> [Cluster; 2] {
    let options = DeviceOptions::default().with_devices(devices);
    [cpu(devices), Cluster::new(Client::new(Interpreter::new(&options))).unwrap()]
}

/// Each device's result, when `argument` gives each its own.
fn run_each(
    cluster: &Cluster,
    module: &Module,
    argument: impl Fn(usize) -> Literal,
) -> Result<Vec<Literal>> {
    let program = cluster.compile(module)?;
    let x = cluster.distribute_with(&program, 0, |device| Ok(argument(device)))?;
    let result = cluster.execute(&program, &[&x])?;
    (0..module.devices().count()).map(|device| cluster.collect_shard(&result, device)).collect()
}

pub(crate) fn run_whole(cluster: &Cluster, module: &Module, arguments: &[Literal]) -> Literal {
    let program = cluster.compile(module).unwrap();
    let distribute = |(index, whole)| cluster.distribute(&program, index, whole).unwrap();
    let arguments: Vec<_> = arguments.iter().enumerate().map(distribute).collect();
    cluster
        .collect(&cluster.execute(&program, &arguments.iter().collect::<Vec<_>>()).unwrap())
        .unwrap()
}

/// Numbers of many sizes and both signs, so that a sum's last bits depend on its order.
fn noise(dims: &[usize], salt: usize) -> Literal {
    let value = |i: usize| ((i * 31 + salt * 1009 + 1) as f64).powi(2).sin().powi(3) as f32;
    Literal::from_vec(dims, (0..dims.iter().product()).map(value).collect()).unwrap()
}
