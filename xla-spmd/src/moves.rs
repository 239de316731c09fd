//! The way from one layout of an array to another that sends the least.

use crate::grid::{Atom, Atoms, Grid, Layout, Mask, atoms_of, mask_of};

/// One step. Those with a dimension add atoms to the minor end of its split, or take them from there.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Move {
    /// Keeps a part, and sends nothing.
    Slice(usize, Atoms),
    ReduceScatter(usize, Atoms),
    AllReduce(Mask),
    AllGather(usize, Atoms),
    AllToAll {
        from: usize,
        to: usize,
        atoms: Atoms,
    },
    /// To a layout with the same shards.
    Permute,
    /// Makes each shard a term of the larger array, and sends nothing.
    Spread(usize, Atoms),
    /// Makes replicas into terms, of which all but the first change nothing.
    CountOnce(Mask),
}

/// Each step, with the layout after it.
pub(crate) fn moves(grid: &Grid, from: &Layout, to: &Layout) -> Vec<(Move, Layout)> {
    let (mut steps, mut now) = (Vec::new(), from.clone());
    while now != *to {
        let step = next(grid, &mut now, to);
        steps.push((step, now.clone()));
    }
    steps
}

/// What each partition receives on the way, as a share of the whole array.
pub(crate) fn cost(grid: &Grid, from: &Layout, to: &Layout) -> f64 {
    let received = |(step, after): (Move, Layout)| {
        let shard =
            1.0 / after.split.iter().map(|atoms| grid.size(atoms)).product::<usize>() as f64;
        let others = |atoms: &[Atom]| 1.0 - 1.0 / grid.size(atoms) as f64;
        match step {
            Move::Slice(..) | Move::Spread(..) | Move::CountOnce(_) => 0.0,
            Move::ReduceScatter(_, atoms) => shard * (grid.size(&atoms) - 1) as f64,
            Move::AllReduce(mask) => 2.0 * shard * others(&atoms_of(mask)),
            Move::AllGather(_, atoms) | Move::AllToAll { atoms, .. } => shard * others(&atoms),
            Move::Permute => shard,
        }
    };
    moves(grid, from, to).into_iter().map(received).sum()
}

/// Whatever shrinks the shards comes first, and whatever grows them last.
fn next(grid: &Grid, now: &mut Layout, to: &Layout) -> Move {
    let rank = now.split.len();
    let unwanted = now.pending & if now.combiner == to.combiner { !to.pending } else { Mask::MAX };
    let missing =
        |now: &Layout, d: usize| to.split[d].strip_prefix(&now.split[d][..]).unwrap_or_default();
    let leading = |atoms: &[Atom], mask: Mask| {
        atoms.iter().copied().take_while(|atom| mask >> atom & 1 == 1).collect::<Atoms>()
    };
    for (mask, step) in
        [(!now.used(), Move::Slice as fn(_, _) -> _), (unwanted, Move::ReduceScatter)]
    {
        if let Some((d, atoms)) = (0..rank)
            .map(|d| (d, leading(missing(now, d), mask)))
            .find(|(_, atoms)| !atoms.is_empty())
        {
            now.split[d].extend_from_slice(&atoms);
            *now = now.clone().with_pending(now.pending & !mask_of(&atoms), now.combiner);
            return step(d, atoms);
        }
    }
    if unwanted != 0 {
        *now = now.clone().with_pending(now.pending & !unwanted, now.combiner);
        return Move::AllReduce(unwanted);
    }
    let excess = |now: &Layout, d: usize| {
        let common = now.split[d].iter().zip(&to.split[d]).take_while(|(a, b)| a == b).count();
        Atoms::from_slice(&now.split[d][common..])
    };
    let shorten = |now: &mut Layout, d: usize, count: usize| {
        let kept = now.split[d].len() - count;
        now.split[d].drain(kept..).collect::<Atoms>()
    };
    if now.split == to.split {
        let step = Move::CountOnce(to.pending & !now.pending);
        now.clone_from(to);
        return step;
    }
    if let Some(step) = by_permuting(grid, now, to) {
        return step;
    }
    for (from, into) in (0..rank).flat_map(|from| (0..rank).map(move |into| (from, into))) {
        let (spare, wanted) = (excess(now, from), missing(now, into));
        if let Some(count) =
            (1..=spare.len().min(wanted.len())).rfind(|&count| spare.ends_with(&wanted[..count]))
        {
            let atoms = shorten(now, from, count);
            now.split[into].extend_from_slice(&atoms);
            return Move::AllToAll { from, to: into, atoms };
        }
    }
    let trailing = |now: &Layout, mask: Mask| {
        let counts = (0..rank).map(|d| {
            (d, excess(now, d).iter().rev().take_while(|&&atom| mask >> atom & 1 == 1).count())
        });
        counts.into_iter().find(|&(_, count)| count > 0)
    };
    if let Some((d, count)) = trailing(now, !to.used()).or_else(|| trailing(now, !to.pending)) {
        return Move::AllGather(d, shorten(now, d, count));
    }
    let (d, count) =
        trailing(now, to.pending).expect("layouts that differ have an atom in the way");
    let atoms = shorten(now, d, count);
    *now = now.clone().with_pending(now.pending | mask_of(&atoms), to.combiner);
    Move::Spread(d, atoms)
}

/// If the shards only get finer, or only coarser, one permute puts them where slicing or gathering does the rest.
fn by_permuting(grid: &Grid, now: &mut Layout, to: &Layout) -> Option<Move> {
    let refined = |coarse: &Layout, fine: &Layout| {
        let (mut refined, mut free) =
            (coarse.clone(), fine.used() & !fine.pending & !coarse.used());
        for (own, other) in refined.split.iter_mut().zip(&fine.split) {
            let (size, wanted) = (grid.size(own), grid.size(other));
            own.extend(
                grid.take(&mut free, wanted.is_multiple_of(size).then_some(wanted / size)?)?,
            );
        }
        Some(refined)
    };
    let only_gathers = now.split.iter().zip(&to.split).all(|(own, wanted)| own.starts_with(wanted));
    if only_gathers || now.pending != to.pending {
        return None;
    }
    if let Some(finer) = refined(now, to)
        && let Some(d) = (0..now.split.len()).find(|&d| finer.split[d] != now.split[d])
    {
        let atoms = finer.split[d][now.split[d].len()..].into();
        now.split[d].clone_from(&finer.split[d]);
        return Some(Move::Slice(d, atoms));
    }
    *now = refined(to, now)?;
    Some(Move::Permute)
}
