//! Orders units as the program has them, but with an array's readers before what overwrites it.

use std::collections::BTreeSet;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::Unit;
use crate::graph::{Graph, NodeId};

pub(super) fn order(
    graph: &Graph,
    units: Vec<Unit>,
    replacements: &[(NodeId, NodeId)],
) -> Vec<Unit> {
    let mut producers = SecondaryMap::<NodeId, Option<usize>>::new();
    // The units that would like to overwrite each array.
    let mut overwriters = SecondaryMap::<NodeId, SmallVec<[usize; 2]>>::new();
    for (number, unit) in units.iter().enumerate() {
        unit.outputs.iter().for_each(|&output| producers[output] = Some(number));
        graph.reused(unit.root).for_each(|target| overwriters[target].push(number));
    }
    for &(parameter, result) in replacements {
        if let Some(producer) =
            producers[result].filter(|&p| graph.reused(units[p].root).next().is_none())
        {
            overwriters[parameter].push(producer);
        }
    }

    // A unit must wait for what it reads, and prefers to wait for the readers of what it overwrites.
    let mut waits = vec![Waits::default(); units.len()];
    let mut followers = vec![SmallVec::<[(usize, Edge); 4]>::new(); units.len()];
    let mut last_effect = None;
    for (number, unit) in units.iter().enumerate() {
        let effect =
            graph[unit.root].has_side_effect().then(|| last_effect.replace(number)).flatten();
        for producer in unit
            .inputs
            .iter()
            .chain(&unit.overwritten)
            .filter_map(|&id| producers[id])
            .chain(effect)
        {
            followers[producer].push((number, Edge::Required));
            waits[number].required += 1;
        }
        // Only one of an array's overwriters can have it in place, so one edge is enough.
        for &overwriter in unit
            .inputs
            .iter()
            .filter_map(|&id| overwriters[id].last())
            .filter(|&&other| other != number)
        {
            followers[number].push((overwriter, Edge::Preferred));
            waits[overwriter].preferred += 1;
        }
    }

    let key = |number: usize, waits: &[Waits]| (waits[number].preferred > 0, number);
    let mut ready = BTreeSet::new();
    ready.extend((0..units.len()).filter(|&n| waits[n].required == 0).map(|n| key(n, &waits)));
    let mut units: Vec<_> = units.into_iter().map(Some).collect();
    let mut ordered = Vec::with_capacity(units.len());
    while let Some((_, number)) = ready.pop_first() {
        ordered.extend(units[number].take());
        for &(follower, edge) in &followers[number] {
            ready.remove(&key(follower, &waits));
            match edge {
                Edge::Required => waits[follower].required -= 1,
                Edge::Preferred => waits[follower].preferred -= 1,
            }
            if waits[follower].required == 0 && units[follower].is_some() {
                ready.insert(key(follower, &waits));
            }
        }
    }
    ordered
}

#[derive(Clone, Copy)]
enum Edge {
    Required,
    Preferred,
}

#[derive(Clone, Copy, Default)]
struct Waits {
    required: usize,
    preferred: usize,
}
