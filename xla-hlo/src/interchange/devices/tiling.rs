//! XLA's form of a sharding: a grid of tiles, and the partition of each.

use std::fmt;

use crate::ordering::Order;
use crate::{Axis, MAX_DEVICES, Sharding, named_enum};

/// The sharding of one array, as in `sharding={...}` and `OpSharding`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tiling {
    /// Not chosen.
    Unknown,
    /// All partitions are one subgroup.
    All(Subgroup),
    /// On one partition.
    Maximal(usize),
    /// Split.
    Tiled {
        /// The tiles in each dimension of the array, and then the size of each subgroup.
        counts: Vec<usize>,
        /// What the last counts mean.
        subgroups: Vec<Subgroup>,
        /// The partition of each tile, row-major.
        partitions: Vec<usize>,
    },
}

named_enum! {
    /// Partitions that hold the same tile.
    Subgroup { Manual = "manual", Unreduced = "unreduced", Replicated = "replicated", }
}

impl Tiling {
    /// The tiling of an array of `rank` dimensions on this many partitions.
    pub fn of(sharding: Option<&Sharding>, rank: usize, partitions: usize) -> Self {
        let Some(sharding) = sharding.filter(|sharding| sharding.check(rank, partitions).is_ok())
        else {
            return Self::Unknown;
        };
        if let Some(only) = sharding.partition {
            return Self::Maximal(only);
        }
        let mut lists: Vec<&[Axis]> = (0..rank).map(|dimension| sharding.axes(dimension)).collect();
        let named =
            [(Subgroup::Manual, &sharding.manual), (Subgroup::Unreduced, &sharding.unreduced)];
        let named = named.into_iter().filter(|(_, axes)| Axis::size_of_all(axes) > 1);
        let mut subgroups: Vec<_> =
            named.map(|(subgroup, axes)| (lists.push(axes), subgroup).1).collect();
        let mut counts: Vec<_> = lists.iter().map(|axes| Axis::size_of_all(axes)).collect();
        let axes = lists.concat();
        let Some(replicas @ 1..) = partitions.checked_div(Axis::size_of_all(&axes)) else {
            return Self::Unknown;
        };
        if replicas > 1 || partitions == 1 {
            counts.push(replicas);
            subgroups.push(Subgroup::Replicated);
        }
        if let ([only], Some(&size)) = (&subgroups[..], counts.last())
            && size == partitions
        {
            return Self::All(*only);
        }
        let mut positions: Vec<_> = (0..partitions).collect();
        positions.order_by_key(|&position| Axis::coordinate(&axes, position));
        if let Some(order) = &sharding.order {
            positions.iter_mut().for_each(|position| *position = order[*position]);
        }
        Self::Tiled { counts, subgroups, partitions: positions }
    }

    /// The fewest partitions that it can be meant for.
    pub fn partitions_needed(&self) -> usize {
        match self {
            Self::Unknown | Self::All(_) => 1,
            Self::Maximal(only) => only.saturating_add(1),
            Self::Tiled { partitions, .. } => partitions.len(),
        }
    }

    /// What it means on this many partitions, unless it is unknown.
    pub fn to_sharding(&self, partitions: usize) -> Result<Option<Sharding>, String> {
        let mut sharding = Sharding::default();
        let (subgroups, mut lists) = match self {
            Self::Unknown => return Ok(None),
            &Self::Maximal(only) => {
                return Ok(Some(Sharding { partition: Some(only), ..sharding }));
            }
            Self::All(subgroup) => {
                (std::slice::from_ref(subgroup), vec![vec![Axis::new(1, partitions)]])
            }
            Self::Tiled { counts, subgroups, partitions: listed } => {
                let tiles = counts.iter().fold(1usize, |tiles, count| tiles.saturating_mul(*count));
                if tiles != listed.len()
                    || !(1..=MAX_DEVICES).contains(&tiles)
                    || subgroups.len() > counts.len()
                {
                    return Err(format!(
                        "a sharding has {counts:?} tiles, but lists {} partitions",
                        listed.len()
                    ));
                }
                let lists = axes_of(listed).and_then(|axes| dealt(axes, counts)).or_else(|| {
                    sharding.order = Some(listed[..].into());
                    dealt(vec![Axis::new(1, tiles)], counts)
                });
                (&subgroups[..], lists.expect("one axis divides as its size does"))
            }
        };
        for (subgroup, axes) in subgroups.iter().zip(lists.split_off(lists.len() - subgroups.len()))
        {
            match subgroup {
                Subgroup::Manual => sharding.manual.extend(axes),
                Subgroup::Unreduced => sharding.unreduced.extend(axes),
                Subgroup::Replicated => {}
            }
        }
        Ok(Some(Sharding { dimensions: lists, ..sharding }))
    }
}

/// The axes, minor first, along which a list counts, if it is a transposed iota.
fn axes_of(list: &[usize]) -> Option<Vec<Axis>> {
    let (mut axes, mut step) = (Vec::new(), 1);
    while let Some(&stride) = list.get(step) {
        let run = list
            .iter()
            .step_by(step)
            .enumerate()
            .take_while(|&(i, &id)| Some(id) == stride.checked_mul(i));
        let size =
            Some(run.count()).filter(|&size| size > 1 && (1..list.len()).contains(&stride))?;
        axes.push(Axis::new(stride, size));
        step *= size;
    }
    let major_first: Vec<_> = axes.iter().rev().copied().collect();
    let whole = Sharding { dimensions: vec![major_first], ..Sharding::default() };
    let is_iota =
        whole.check(1, list.len()).is_ok() && Axis::groups(whole.axes(0), list.len()) == [list];
    is_iota.then_some(axes)
}

/// Shares out axes, minor first, among dimensions with this many tiles.
fn dealt(mut axes: Vec<Axis>, counts: &[usize]) -> Option<Vec<Vec<Axis>>> {
    let deal = |&count: &usize| {
        let (mut own, mut left) = (Vec::new(), count);
        while left > 1 {
            let axis = axes.pop()?;
            let size = left.min(axis.size());
            (left.max(axis.size()) % size == 0).then_some(())?;
            let rest = axis.size() / size;
            own.push(Axis::new(axis.stride() * rest, size));
            axes.extend((rest > 1).then(|| Axis::new(axis.stride(), rest)));
            left /= size;
        }
        Some(own)
    };
    counts.iter().map(deal).collect()
}

/// HLO's syntax, with its braces.
impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn commas<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
            items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
        }
        let (counts, subgroups, partitions) = match self {
            Self::Unknown => return f.write_str("{unknown}"),
            Self::All(subgroup) => return write!(f, "{{{}}}", subgroup.name()),
            Self::Maximal(only) => return write!(f, "{{maximal device={only}}}"),
            Self::Tiled { counts, subgroups, partitions } => (counts, subgroups, partitions),
        };
        write!(f, "{{devices=[{}]", commas(counts))?;
        match axes_of(partitions) {
            Some(axes) => {
                let mut sorted = axes.clone();
                sorted.order_by_key(|axis| std::cmp::Reverse(axis.stride()));
                write!(f, "<=[{}]", commas(sorted.iter().map(|axis| axis.size())))?;
                let places = axes
                    .iter()
                    .rev()
                    .filter_map(|axis| sorted.iter().position(|other| other == axis));
                if axes.len() > 1 {
                    write!(f, "T({})", commas(places))?;
                }
            }
            None => f.write_str(&commas(partitions))?,
        }
        match &subgroups[..] {
            [] => f.write_str("}"),
            [Subgroup::Replicated] => f.write_str(" last_tile_dim_replicate}"),
            _ => write!(
                f,
                " last_tile_dims={{{}}}}}",
                commas(subgroups.iter().map(|subgroup| subgroup.name()))
            ),
        }
    }
}
