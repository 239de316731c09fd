//! Which device a value is on, and programs that run on several.

use xla_service::{
    Argument, Cluster, Data, Error, ErrorKind, ExecuteOptions, Result, ShardedProgram,
};

use super::call::{Call, State};
use super::placed::Placed;
use crate::messages::DeviceHandle;

impl State {
    /// The device that a handle names. An absent one means the first.
    pub(super) fn device(&self, handle: Option<DeviceHandle>) -> Result<usize> {
        let handle = handle.unwrap_or_default().handle;
        let device = usize::try_from(handle).ok().filter(|&device| device < self.clients.len());
        device.ok_or_else(|| Error::invalid_argument(format_args!("there is no device {handle}")))
    }

    pub(super) fn check_device_count(&self, wanted: usize) -> Result<()> {
        let count = match self.clients.len() {
            count if wanted <= count => return Ok(()),
            1 => "is one".into(),
            count => format!("are {count}"),
        };
        Err(Error::new(
            ErrorKind::FailedPrecondition,
            format_args!("the request needs {wanted} devices, but there {count}"),
        ))
    }

    /// The devices of a program that needs `count`: those that are named, and then the ones after the last of them.
    pub(super) fn devices_for(&self, named: &[DeviceHandle], count: usize) -> Result<Vec<usize>> {
        self.check_device_count(count.max(named.len()))?;
        let mut devices = named
            .iter()
            .take(count)
            .map(|&handle| self.device(Some(handle)))
            .collect::<Result<Vec<_>>>()?;
        let next = devices.last().map_or(0, |last| last + 1);
        devices
            .extend((next..next + count - devices.len()).map(|device| device % self.clients.len()));
        Ok(devices)
    }

    pub(super) fn cluster(&self) -> Result<Cluster> {
        Cluster::new(self.clients[0].clone())
    }

    /// The value on `device`, to which it is copied if it is elsewhere.
    pub(super) fn moved_to(&self, device: usize, value: Placed) -> Result<Data> {
        match value.device == device {
            true => Ok(value.data),
            false => self.clients[device]
                .transfer_to_server(&self.clients[value.device].transfer_to_client(&value.data)?),
        }
    }
}

/// Runs a program on whole arguments, of which each device gets its part. The whole result of the first replica goes to
/// the first device.
pub(super) fn run_whole(
    call: &Call,
    program: &ShardedProgram,
    first: usize,
    arguments: Vec<Placed>,
    options: &ExecuteOptions,
) -> Result<Placed> {
    let (clients, cluster) = (&call.state.clients, call.state.cluster()?);
    let distribute = |(index, value): (usize, Placed)| {
        cluster
            .distribute(program, index, &clients[value.device].transfer_to_client(&value.data)?)
            .map(Argument::Donated)
    };
    let arguments =
        arguments.into_iter().enumerate().map(distribute).collect::<Result<Vec<_>>>()?;
    let result = cluster.collect(&cluster.execute_with(program, arguments, options)?)?;
    Ok(Placed { data: clients[first].transfer_to_server(&result)?, device: first })
}

/// Runs a program with each device's own arguments, and gives each device's own result.
pub(super) fn run_each(
    call: &Call,
    program: &ShardedProgram,
    devices: &[usize],
    arguments: Vec<Vec<Placed>>,
    options: &ExecuteOptions,
) -> Result<Vec<Placed>> {
    let local = |device, value| {
        let data = call.state.moved_to(device, value)?;
        data.as_local()
            .cloned()
            .map(Argument::Donated)
            .ok_or_else(|| Error::internal("a cluster's values are local"))
    };
    let lists = devices
        .iter()
        .zip(arguments)
        .map(|(&device, values)| values.into_iter().map(|value| local(device, value)).collect());
    let results = call.state.cluster()?.run(
        program.executable(),
        devices,
        lists.collect::<Result<_>>()?,
        options,
    )?;
    Ok(results
        .into_iter()
        .zip(devices)
        .map(|(result, &device)| Placed { data: result.into(), device })
        .collect())
}
