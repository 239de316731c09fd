//! Groups, shardings and counts of devices.

use prost::Message;
use xla_hlo::interchange::{Grouping, ReadCollective, Subgroup, Tiling, iota_list, mesh_groups};
use xla_hlo::{Collective, ComputationId, Mesh, Sharding};

use crate::DecodeError;
use crate::error::{Result, fail};
use crate::messages::op_sharding::Type;
use crate::messages::{
    HloInstructionProto, MeshAxesReplicaGroupListProto, OpSharding, ReplicaGroup, SourceTarget,
};
use crate::wire::{signed, size, sizes};

/// XLA keeps these counts outside the module, so ours are among its `frontend_attributes`.
pub(crate) const REPLICAS: &str = "xlars.replica_count";
pub(crate) const PARTITIONS: &str = "xlars.num_partitions";
/// Present if the module is what each partition runs.
pub(crate) const PARTITIONED: &str = "xlars.partitioned";

const SUBGROUPS: [(Subgroup, Type); 3] = [
    (Subgroup::Replicated, Type::Replicated),
    (Subgroup::Manual, Type::Manual),
    (Subgroup::Unreduced, Type::Unreduced),
];

/// An `OpSharding` for an array of `rank` dimensions on this many partitions.
pub fn encode_sharding(sharding: &Sharding, rank: usize, partitions: usize) -> Vec<u8> {
    export_tiling(&Tiling::of(Some(sharding), rank, partitions)).encode_to_vec()
}

pub(crate) fn export_tilings(tilings: &[Tiling], is_tuple: bool) -> OpSharding {
    match tilings {
        [only] if !is_tuple => export_tiling(only),
        _ => OpSharding {
            r#type: Type::Tuple.into(),
            tuple_shardings: tilings.iter().map(export_tiling).collect(),
            ..OpSharding::default()
        },
    }
}

fn export_tiling(tiling: &Tiling) -> OpSharding {
    let type_of = |subgroup: &Subgroup| {
        SUBGROUPS.iter().find(|(own, _)| own == subgroup).map_or(0, |&(_, ty)| ty.into())
    };
    let mut proto = OpSharding::default();
    match tiling {
        Tiling::Unknown => proto.set_type(Type::Unknown),
        Tiling::All(subgroup) => proto.r#type = type_of(subgroup),
        Tiling::Maximal(only) => {
            proto.set_type(Type::Maximal);
            (proto.tile_assignment_dimensions, proto.tile_assignment_devices) =
                (vec![1], signed(&[*only]));
        }
        Tiling::Tiled { counts, subgroups, partitions } => {
            proto.set_type(Type::Other);
            (proto.tile_assignment_dimensions, proto.tile_assignment_devices) =
                (signed(counts), signed(partitions));
            match subgroups[..] {
                [Subgroup::Replicated] => proto.replicate_on_last_tile_dim = true,
                _ => proto.last_tile_dims = subgroups.iter().map(type_of).collect(),
            }
        }
    }
    proto
}

pub(crate) fn import_tilings(proto: &OpSharding) -> Result<Vec<Tiling>, String> {
    let each = if proto.r#type() == Type::Tuple {
        &proto.tuple_shardings[..]
    } else {
        std::slice::from_ref(proto)
    };
    each.iter().map(import_tiling).collect::<Result<_>>().map_err(|error| error.to_string())
}

fn import_tiling(proto: &OpSharding) -> Result<Tiling> {
    let subgroup = |ty: &i32| match SUBGROUPS.iter().find(|&&(_, own)| *ty == own as i32) {
        Some(&(subgroup, _)) => Ok(subgroup),
        None => fail!("a sharding of type {ty} is not supported here"),
    };
    if !proto.named_sharding.is_empty() {
        fail!("a sharding by the names of axes is not supported");
    }
    Ok(match (proto.r#type(), &proto.tile_assignment_devices[..]) {
        (Type::Unknown, _) => Tiling::Unknown,
        (Type::Maximal, &[only]) => Tiling::Maximal(size(only)?),
        (Type::Other, listed) => Tiling::Tiled {
            counts: sizes(&proto.tile_assignment_dimensions)?.to_vec(),
            subgroups: match proto.replicate_on_last_tile_dim {
                true => vec![Subgroup::Replicated],
                false => proto.last_tile_dims.iter().map(subgroup).collect::<Result<_>>()?,
            },
            partitions: match listed {
                [] => iota(&proto.iota_reshape_dims, &proto.iota_transpose_perm)?,
                _ => sizes(listed)?.to_vec(),
            },
        },
        _ => Tiling::All(subgroup(&proto.r#type)?),
    })
}

fn iota(dims: &[i64], permutation: &[i64]) -> Result<Vec<usize>> {
    iota_list(&sizes(dims)?, &sizes(permutation)?).map_err(DecodeError::new)
}

pub(crate) fn export_grouping(
    proto: &mut HloInstructionProto,
    collective: Collective,
    grouping: &Grouping,
) {
    (proto.channel_id, proto.use_global_device_ids) =
        (grouping.channel as i64, grouping.uses_global_ids);
    for group in grouping.groups.iter().map(|group| signed(group)) {
        match (collective, &group[..]) {
            (Collective::Permute { .. }, &[source, target]) => {
                proto.source_target_pairs.push(SourceTarget { source, target })
            }
            _ => proto.replica_groups.push(ReplicaGroup { replica_ids: group }),
        }
    }
}

/// The collective that an instruction is, if it is one. `opcode` has no `-start`.
pub(crate) fn import_collective(
    proto: &HloInstructionProto,
    (opcode, is_start): (&str, bool),
    callees: &[ComputationId],
) -> Result<Option<ReadCollective>> {
    let reducer = || {
        callees
            .first()
            .copied()
            .ok_or_else(|| DecodeError::new(format_args!("{opcode} needs a called computation")))
    };
    let dimension = || match proto.dimensions[..] {
        [only] => size(only),
        _ => fail!("{opcode} needs exactly one dimension"),
    };
    let collective = match opcode {
        "all-reduce" | "cross-replica-sum" => Collective::AllReduce { reducer: reducer()? },
        "all-gather" => Collective::AllGather { dimension: dimension()? },
        "reduce-scatter" => {
            Collective::ReduceScatter { dimension: dimension()?, reducer: reducer()? }
        }
        "all-to-all" => {
            Collective::AllToAll { dimension: sizes(&proto.dimensions)?.first().copied() }
        }
        "collective-permute" => {
            Collective::Permute { to_self: !proto.source_target_pairs.is_empty() }
        }
        "collective-broadcast" if proto.has_dynamic_root => {
            fail!("{opcode}: `has_dynamic_root` is not supported")
        }
        "collective-broadcast" => Collective::Broadcast,
        _ => return Ok(None),
    };
    let grouping = Grouping {
        groups: groups(proto)?,
        channel: proto.channel_id.max(0) as usize,
        uses_global_ids: proto.use_global_device_ids,
    };
    Ok(Some(ReadCollective { collective, grouping, join: None, is_start }))
}

fn groups(proto: &HloInstructionProto) -> Result<Vec<Vec<usize>>> {
    let list = proto.collective_device_list.as_ref();
    if let Some(list) = proto
        .iota_collective_device_list
        .as_ref()
        .or(list.and_then(|list| list.iota_replica_group_list.as_ref()))
    {
        let (devices, members) = (
            iota(&list.iota_reshape_dims, &list.iota_transpose_perm)?,
            size(list.num_devices_per_group)?,
        );
        if members.checked_mul(size(list.num_replica_groups)?) != Some(devices.len()) {
            fail!(
                "{} devices do not make {} groups of {members}",
                devices.len(),
                list.num_replica_groups
            );
        }
        return Ok(devices.chunks(members).map(Vec::from).collect());
    }
    if let Some(list) = &proto.mesh_axes_replica_group_list {
        return groups_of_mesh(list);
    }
    let listed =
        proto.replica_groups.iter().chain(list.iter().flat_map(|list| &list.replica_groups));
    let pairs = proto.source_target_pairs.iter().map(|pair| sizes(&[pair.source, pair.target]));
    listed
        .map(|group| sizes(&group.replica_ids))
        .chain(pairs)
        .map(|group| Ok(group?.to_vec()))
        .collect()
}

fn groups_of_mesh(list: &MeshAxesReplicaGroupListProto) -> Result<Vec<Vec<usize>>> {
    let proto = list.mesh.clone().unwrap_or_default();
    let names: Vec<_> = (0..proto.axes.len()).map(|number| number.to_string()).collect();
    let sizes_of_axes = proto.axes.iter().map(|axis| axis.size.try_into().unwrap_or(0));
    let mesh =
        Mesh::new(names.iter().map(String::as_str).zip(sizes_of_axes)).map_err(DecodeError::new)?;
    let mut axes = Vec::new();
    for chosen in &list.axes {
        let whole = mesh.axis(&chosen.mesh_axis_index.to_string()).map_err(DecodeError::new)?;
        let part = chosen.sub_axis_info.map_or(Ok(whole), |part| {
            whole
                .part(size(part.pre_size)?, size(part.size)?)
                .ok_or_else(|| DecodeError::new("an axis has no such part"))
        });
        axes.push(part?);
    }
    let order = match &proto.iota_transform {
        Some(order) => iota(&order.reshape_dims, &order.transpose_perm)?,
        None => sizes(&proto.device_ids)?.to_vec(),
    };
    mesh_groups(axes, mesh.device_count(), &order).map_err(DecodeError::new)
}
