//! Exchanges and annotations.

use super::*;
use crate::{AnnotationKind, Exchange, ExchangeKind};

pub(super) fn exchange(module: &Module, op: &Op, [x]: [&ArrayShape; 1]) -> Result<ArrayShape> {
    let Some(Exchange { kind, groups }) = op.as_exchange() else {
        fail!("its configuration is damaged")
    };
    let count = module.devices().count();
    let listed_once = |devices: &mut dyn Iterator<Item = &usize>| {
        let mut is_listed = vec![false; count.min(crate::MAX_DEVICES)];
        for &device in devices {
            require!(device < is_listed.len(), "names device {device}, but the module has {count}");
            require!(
                !std::mem::replace(&mut is_listed[device], true),
                "names device {device} twice"
            );
        }
        Ok(is_listed)
    };
    if kind == ExchangeKind::Permute {
        require!(groups.iter().all(|pair| pair.len() == 2), "takes pairs of a source and a target");
        (0..2).try_for_each(|side| {
            listed_once(&mut groups.iter().map(|pair| &pair[side])).map(drop)
        })?;
        return Ok(x.clone());
    }
    require!(groups.iter().all(|group| !group.is_empty()), "has an empty group");
    let left_out =
        listed_once(&mut groups.iter().flatten())?.iter().position(|is_listed| !is_listed);
    if let Some(device) = left_out.filter(|_| kind != ExchangeKind::Broadcast) {
        fail!("has no group for device {device}, of {count}");
    }
    if let Some(op) = kind.reducer() {
        let ty = x.element_type();
        require!(Exchange::reduces_directly(op, ty), "cannot combine {ty} by {}", op.name());
    }
    let Some(dimension) = kind.dimension() else { return Ok(x.clone()) };
    let (size, members) = (size_of_dimension(x, dimension)?, groups.first().map_or(1, Vec::len));
    require!(groups.iter().all(|group| group.len() == members), "its groups differ in size");
    let mut dims = Dims::from_slice(x.dims());
    dims[dimension] = match kind {
        ExchangeKind::AllGather(_) => size.saturating_mul(members),
        _ if !size.is_multiple_of(members) => {
            fail!("dimension {dimension} of {x} does not divide among {members} devices")
        }
        ExchangeKind::ReduceScatter(..) => size / members,
        _ => size,
    };
    with_dims(x, &dims)
}

pub(super) fn annotation(op: &Op, result: &Shape, [x]: [&Shape; 1]) -> Result<Shape> {
    let Some(annotation) = op.as_annotation() else { fail!("its configuration is damaged") };
    let (name, count) = (annotation.kind.target(), annotation.shardings.len());
    require!(count == 1 || count == x.leaves().len(), "`{name}` has {count} shardings for {x}");
    let like = |array: &ArrayShape| (array.element_type(), array.rank());
    let is_resized = annotation.kind != AnnotationKind::Constraint
        && x.as_array().is_some_and(|x| result.as_array().map(like) == Some(like(x)));
    require!(x == result || is_resized, "`{name}` cannot make {result} of {x}");
    row_major(result)
}
