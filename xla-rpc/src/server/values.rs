//! The calls about values and devices.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use xla_service::{Client, Error, ErrorKind, Literal, Result};

use super::call::{Call, moving};
use super::placed::Placed;
use crate::messages::channel_handle::ChannelType;
use crate::messages::*;
use crate::status::exhausted;
use crate::transport::{Outgoing, decode, decode_literal};

fn literal(message: Bytes) -> Result<Literal> {
    decode_literal(message).map_err(|error| Error::invalid_argument(error).context("the literal"))
}

pub(super) fn transfer_to_server(call: &Call, request: Bytes) -> Result<Outgoing> {
    let request: TransferToServerRequest = decode(request)?;
    let device = call.state.device(request.device_handle)?;
    let data = call.state.clients[device].transfer_to_server(&literal(request.literal)?)?;
    Ok(Outgoing::of(&TransferToServerResponse {
        data: Some(call.register_data(Placed { data, device })?),
    }))
}

pub(super) fn transfer_to_client(call: &Call, request: Bytes) -> Result<Outgoing> {
    let request: TransferToClientRequest = decode(request)?;
    let Placed { data, device } = call.data(request.data)?;
    let shape = match &request.shape_with_layout[..] {
        [] => data.shape().clone(),
        wanted => xla_proto::decode_shape_with_layout(wanted).map_err(Error::invalid_argument)?,
    };
    call.reserve_response(data.shape())?;
    moving(data.shape().byte_size(), || {
        let client = &call.state.clients[device];
        let literal = match client.device().zip(data.as_local()) {
            Some((device, value)) => device.transfer_manager().view_as_literal(value)?,
            None => client.transfer_to_client(&data)?,
        };
        Ok(Outgoing::of_literal(&literal.relayout(&shape)?))
    })
}

pub(super) fn get_shape(call: &Call, request: Bytes) -> Result<Outgoing> {
    let data = call.data(decode::<GetShapeRequest>(request)?.data)?.data;
    Ok(Outgoing::of(&GetShapeResponse { shape: xla_proto::encode_shape(data.shape()).into() }))
}

pub(super) fn deconstruct_tuple(call: &Call, request: Bytes) -> Result<Outgoing> {
    let tuple = call.data(decode::<DeconstructTupleRequest>(request)?.tuple_handle)?;
    let mut element_handles = Vec::new();
    for data in call.state.clients[tuple.device].deconstruct_tuple(&tuple.data)? {
        let give_back = |_: &Error| {
            element_handles
                .iter()
                .for_each(|done: &GlobalDataHandle| _ = call.state.handles.remove(done.handle))
        };
        element_handles.push(
            call.register_data(Placed { data, device: tuple.device }).inspect_err(give_back)?,
        );
    }
    Ok(Outgoing::of(&DeconstructTupleResponse { element_handles }))
}

/// Tries every handle, and reports the first that fails. An executable's handle may be among them.
pub(super) fn unregister(call: &Call, request: Bytes) -> Result<Outgoing> {
    let request: UnregisterRequest = decode(request)?;
    let mut outcome = Ok(());
    for data in request.data {
        outcome = outcome.and(call.state.handles.remove(data.handle));
    }
    outcome.map(|()| Outgoing::of(&UnregisterResponse {}))
}

pub(super) fn transfer_to_infeed(call: &Call, request: Bytes) -> Result<Outgoing> {
    let request: TransferToInfeedRequest = decode(request)?;
    let client = fed_client(call, request.replica_id, request.device_handle)?;
    client.transfer_to_infeed(&literal(request.literal)?)?;
    Ok(Outgoing::of(&TransferToInfeedResponse {}))
}

pub(super) fn transfer_from_outfeed(call: &Call, request: Bytes) -> Result<Outgoing> {
    let request: TransferFromOutfeedRequest = decode(request)?;
    let client = fed_client(call, request.replica_id, request.device_handle)?;
    let shape =
        xla_proto::decode_shape(&request.shape_with_layout).map_err(Error::invalid_argument)?;
    call.reserve_response(&shape)?;
    Ok(Outgoing::of_literal(&client.transfer_from_outfeed(&shape, Some(&call.cancel))?))
}

/// A program's replicas are on the devices that follow its first.
fn fed_client(call: &Call, replica: i64, first: Option<DeviceHandle>) -> Result<&Client> {
    let later = &call.state.clients[call.state.device(first)?..];
    usize::try_from(replica).ok().and_then(|replica| later.get(replica)).ok_or_else(|| {
        Error::new(
            ErrorKind::FailedPrecondition,
            format_args!("there is no replica {replica}: the last is {}", later.len() - 1),
        )
    })
}

pub(super) fn get_device_handles(call: &Call, request: Bytes) -> Result<Outgoing> {
    match decode::<GetDeviceHandlesRequest>(request)?.device_count {
        count @ ..0 => {
            Err(Error::invalid_argument(format_args!("{count} is not a number of devices")))
        }
        count if count as u64 > call.state.clients.len() as u64 => Err(exhausted(format_args!(
            "{count} devices were asked for, but the server has {}",
            call.state.clients.len()
        ))),
        device_count => {
            let device_handles =
                (0..device_count).map(|handle| DeviceHandle { handle, device_count }).collect();
            Ok(Outgoing::of(&GetDeviceHandlesResponse { device_handles }))
        }
    }
}

pub(super) fn create_channel_handle(call: &Call, request: Bytes) -> Result<Outgoing> {
    let request: CreateChannelHandleRequest = decode(request)?;
    if request.channel_type() == ChannelType::Invalid {
        return Err(Error::invalid_argument(format_args!(
            "{} is not a type of channel",
            request.channel_type
        )));
    }
    let channel = ChannelHandle {
        handle: call.state.next_channel.fetch_add(1, Ordering::Relaxed),
        r#type: request.channel_type,
    };
    Ok(Outgoing::of(&CreateChannelHandleResponse { channel: Some(channel) }))
}

pub(super) fn reset_device(call: &Call, request: Bytes) -> Result<Outgoing> {
    if !call.state.options.allow_reset {
        return Err(Error::new(
            ErrorKind::PermissionDenied,
            "ResetDevice frees everybody's data, so the server must be started with --allow-reset",
        ));
    }
    call.state.device(decode::<ResetDeviceRequest>(request)?.device_handle)?;
    tracing::warn!("resetting the devices");
    tokio::task::block_in_place(|| {
        call.state.handles.clear();
        for device in call.state.clients.iter().filter_map(Client::device) {
            device.transfer_manager().clear_feeds();
            device.allocator().trim();
        }
    });
    Ok(Outgoing::of(&ResetDeviceResponse {}))
}
