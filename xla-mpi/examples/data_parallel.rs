//! Fits a logistic regression with its rows spread over four devices. These all print the same:
//!
//! ```text
//! data_parallel
//! mpiexec -n 2 data_parallel
//! mpiexec -n 4 data_parallel
//! ```

use xla_backend_cpu::{Argument, DeviceOptions, ExecuteOptions, client_with};
use xla_builder::{ElementType::F32, Literal, Mesh, Module, XlaBuilder};

const DEVICES: usize = 4;
const ROWS: usize = 4096;
const FEATURES: usize = 32;

/// One step of descent. Only the data is sharded: the partitioner adds the all-reduce.
fn step() -> Result<Module, Box<dyn std::error::Error>> {
    let b = XlaBuilder::on_mesh("step", &Mesh::new([("data", DEVICES)])?);
    let weights = b.parameter("weights", F32, &[FEATURES, 1]).donated().sharded(&[]);
    let x = b.parameter("x", F32, &[ROWS, FEATURES]).sharded(&["data"]);
    let y = b.parameter("y", F32, &[ROWS, 1]).sharded(&["data"]);
    let error = x.matmul(weights).logistic() - y;
    let gradient = x.transpose(&[1, 0]).matmul(error) / ROWS as f64;
    Ok(b.build(
        b.tuple(&[(weights - 2.0 * gradient).sharded(&[]), (error * error).reduce_mean(&[0, 1])]),
    )?)
}

fn feature(row: usize, column: usize) -> f32 {
    ((row * FEATURES + column) as f64).powi(2).sin() as f32
}

fn label(row: usize) -> f32 {
    f32::from(feature(row, 0) + 2.0 * feature(row, 1) > feature(row, 2))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ranks = xla_mpi::Launch::from_env().map_or(1, |launch| launch.ranks);
    let options =
        xla_mpi::share_machine(DeviceOptions::default().with_devices(DEVICES.div_ceil(ranks)));
    let cluster = xla_mpi::cluster(client_with(&options))?;
    let program = cluster.compile(&step()?)?;

    // Each process makes only the rows of its own devices.
    let share = ROWS / DEVICES;
    let rows = |device: usize| device * share..(device + 1) * share;
    let x = cluster.distribute_with(&program, 1, |device| {
        let features =
            rows(device).flat_map(|row| (0..FEATURES).map(move |column| feature(row, column)));
        Ok(Literal::from_vec(&[share, FEATURES], features.collect())?)
    })?;
    let y = cluster.distribute_with(&program, 2, |device| {
        Ok(Literal::from_vec(&[share, 1], rows(device).map(label).collect())?)
    })?;
    let mut weights = cluster.distribute(
        &program,
        0,
        &Literal::from_vec(&[FEATURES, 1], vec![0.0f32; FEATURES])?,
    )?;

    for round in 0..=200 {
        let arguments = [Argument::Donated(weights), (&x).into(), (&y).into()];
        let mut results = cluster
            .execute_with(&program, arguments, &ExecuteOptions::default())?
            .into_elements()?;
        if round % 50 == 0 {
            let loss: f32 = cluster.collect(&results[1])?.get(&[])?;
            if cluster.process() == 0 {
                println!("step {round:3}: mean squared error {loss}");
            }
        }
        weights = results.swap_remove(0);
    }
    Ok(())
}
