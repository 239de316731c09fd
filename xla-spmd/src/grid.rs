//! The partitions as a grid whose axes have prime sizes, so that any axis of any mesh is a list of them.

use std::sync::Arc;

use smallvec::SmallVec;
use xla_hlo::ordering::Order;
use xla_hlo::{Axis, BinaryOp, Dims, Sharding};

/// One axis of the grid, by number.
pub(crate) type Atom = u8;
/// Several, the major one first.
pub(crate) type Atoms = SmallVec<[Atom; 8]>;
/// A set of them.
pub(crate) type Mask = u16;

pub(crate) fn mask_of(atoms: &[Atom]) -> Mask {
    atoms.iter().fold(0, |mask, atom| mask | 1 << atom)
}

pub(crate) fn atoms_of(mask: Mask) -> Atoms {
    (0..Mask::BITS as Atom).filter(|atom| mask >> atom & 1 == 1).collect()
}

/// How an array lies on the grid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    /// What splits each dimension.
    pub split: SmallVec<[Atoms; 4]>,
    /// Along these, the shards are terms that are still to be combined.
    pub pending: Mask,
    /// How. It is `Add` if there are none.
    pub combiner: BinaryOp,
}

impl Layout {
    pub fn whole(rank: usize) -> Self {
        Self { split: SmallVec::from_elem(Atoms::new(), rank), pending: 0, combiner: BinaryOp::Add }
    }

    pub fn with_pending(self, pending: Mask, combiner: BinaryOp) -> Self {
        Self { pending, combiner: if pending == 0 { BinaryOp::Add } else { combiner }, ..self }
    }

    /// The atoms along which shards differ.
    pub fn used(&self) -> Mask {
        self.split.iter().fold(self.pending, |mask, atoms| mask | mask_of(atoms))
    }
}

pub(crate) struct Grid {
    pub partitions: usize,
    /// Major first.
    atoms: Vec<Axis>,
    /// The strides at which the axes that the program names begin and end.
    borders: Vec<usize>,
    /// The partition at each position.
    order: Option<Arc<[usize]>>,
}

impl Grid {
    /// A grid that suits as many of `shardings` as it can, the first ones before the others.
    pub fn new<'a>(
        partitions: usize,
        shardings: impl Iterator<Item = &'a Sharding> + Clone,
    ) -> Self {
        let order = shardings
            .clone()
            .find(|sharding| sharding.all_axes().next().is_some())
            .and_then(|first| first.order.clone());
        let mut borders = vec![1, partitions];
        for axis in
            shardings.filter(|sharding| sharding.order == order).flat_map(Sharding::all_axes)
        {
            for border in [axis.stride(), axis.stride() * axis.size()] {
                let fits = |&other: &usize| {
                    other != border && other.max(border).is_multiple_of(other.min(border))
                };
                if axis.size() > 1 && borders.iter().all(fits) {
                    borders.push(border);
                }
            }
        }
        borders.order();
        let mut atoms = Vec::new();
        for pair in borders.windows(2).rev() {
            let mut stride = pair[1];
            for size in primes(pair[1] / pair[0]) {
                stride /= size;
                atoms.push(Axis::new(stride, size));
            }
        }
        Self { partitions, atoms, borders, order }
    }

    pub fn all(&self) -> Mask {
        (1 << self.atoms.len()) - 1
    }

    pub fn size(&self, atoms: &[Atom]) -> usize {
        atoms.iter().map(|&atom| self.atoms[usize::from(atom)].size()).product()
    }

    /// The same atoms as the fewest axes.
    pub fn axes(&self, atoms: &[Atom]) -> Vec<Axis> {
        let runs = atoms.chunk_by(|major, minor| major + 1 == *minor);
        runs.map(|run| {
            Axis::new(self.atoms[usize::from(run[run.len() - 1])].stride(), self.size(run))
        })
        .collect()
    }

    /// The longest start of `atoms` that divides `size`.
    pub fn dividing<'a>(&self, atoms: &'a [Atom], size: usize) -> &'a [Atom] {
        &atoms[..(1..=atoms.len())
            .take_while(|&count| size.is_multiple_of(self.size(&atoms[..count])))
            .count()]
    }

    /// The longest start of `atoms` that is made of whole axes of the program's, which is all that a caller can name.
    pub fn nameable<'a>(&self, atoms: &'a [Atom]) -> &'a [Atom] {
        let is_whole = |axis: &Axis| {
            [axis.stride(), axis.stride() * axis.size()]
                .iter()
                .all(|end| self.borders.contains(end))
        };
        &atoms[..(1..=atoms.len())
            .rfind(|&count| self.axes(&atoms[..count]).iter().all(is_whole))
            .unwrap_or(0)]
    }

    pub fn shard_dims(&self, dims: &[usize], layout: &Layout) -> Dims {
        dims.iter().zip(&layout.split).map(|(size, atoms)| size / self.size(atoms)).collect()
    }

    /// The position of each partition, unless that is its number.
    pub fn positions(&self) -> Option<Vec<usize>> {
        let mut positions = vec![0; self.partitions];
        self.order
            .as_ref()?
            .iter()
            .enumerate()
            .for_each(|(position, &partition)| positions[partition] = position);
        Some(positions)
    }

    /// The partitions that differ only along `atoms`.
    pub fn groups(&self, atoms: &[Atom]) -> Vec<Vec<usize>> {
        let mut groups = Axis::groups(&self.axes(atoms), self.partitions);
        if let Some(order) = &self.order {
            groups.iter_mut().flatten().for_each(|position| *position = order[*position]);
        }
        groups
    }

    /// The atoms along which the members of some group differ.
    pub fn spanned(&self, groups: &[Vec<usize>]) -> Mask {
        let positions = self.positions();
        let differs = |atom: &Atom| {
            let axis = self.axes(&[*atom]);
            let along = |device: &usize| {
                let partition = device % self.partitions;
                Axis::coordinate(
                    &axis,
                    positions.as_ref().map_or(partition, |positions| positions[partition]),
                )
            };
            groups.iter().any(|group| group.iter().any(|device| along(device) != along(&group[0])))
        };
        mask_of(&atoms_of(self.all()).into_iter().filter(differs).collect::<Atoms>())
    }

    /// The atoms that make up axes of `sharding`, if they are the grid's.
    pub fn atoms(&self, sharding: &Sharding, axes: &[Axis]) -> Option<Atoms> {
        let mut found = Atoms::new();
        for axis in axes.iter().filter(|axis| axis.size() > 1) {
            let is_inside = |atom: &Atom| {
                let own = self.atoms[usize::from(*atom)];
                own.stride().is_multiple_of(axis.stride())
                    && (axis.stride() * axis.size()).is_multiple_of(own.stride() * own.size())
            };
            let inside: Atoms = atoms_of(self.all()).into_iter().filter(is_inside).collect();
            (sharding.order == self.order && self.size(&inside) == axis.size())
                .then(|| found.extend(inside))?;
        }
        Some(found)
    }

    /// A layout with the shards of a checked `sharding`. If that is not the grid's, they are on other partitions.
    pub fn layout(&self, sharding: &Sharding, rank: usize) -> Layout {
        let lists =
            || (0..rank).map(|dimension| sharding.axes(dimension)).chain([&sharding.unreduced[..]]);
        let mut split = lists()
            .map(|axes| self.atoms(sharding, axes))
            .collect::<Option<SmallVec<[Atoms; 4]>>>()
            .unwrap_or_else(|| {
                let mut free = self.all();
                let like = |axes| {
                    self.take(&mut free, Axis::size_of_all(axes))
                        .expect("the sharding divides the partitions")
                };
                lists().map(like).collect()
            });
        let pending = mask_of(&split.pop().unwrap_or_default());
        Layout { split, ..Layout::whole(0) }
            .with_pending(pending, sharding.unreduced_by.unwrap_or(BinaryOp::Add))
    }

    /// Takes atoms of this size in all from `free`.
    pub fn take(&self, free: &mut Mask, size: usize) -> Option<Atoms> {
        let one = |size| {
            atoms_of(*free)
                .into_iter()
                .find(|&atom| self.size(&[atom]) == size)
                .inspect(|atom| *free &= !(1 << atom))
        };
        primes(size).map(one).collect()
    }

    pub fn sharding(&self, layout: &Layout) -> Sharding {
        let mut sharding = Sharding::default();
        sharding.dimensions = layout.split.iter().map(|atoms| self.axes(atoms)).collect();
        sharding.unreduced = self.axes(&atoms_of(layout.pending));
        sharding.unreduced_by = Some(layout.combiner).filter(|&op| op != BinaryOp::Add);
        sharding.order = self.order.clone().filter(|_| layout.used() != 0);
        sharding
    }

    /// The pairs of partitions that take shards from where `from` has them to where `to` does, unless none need move.
    /// No pair crosses the atoms `apart`.
    pub fn routes(&self, from: &Sharding, to: &Sharding, apart: Mask) -> Option<Vec<Vec<usize>>> {
        let [held, wanted] = [from, to].map(|sharding| {
            let axes = [
                sharding.dimensions.concat(),
                sharding.unreduced.clone(),
                self.axes(&atoms_of(apart)),
            ]
            .concat();
            let mut shards = vec![0; self.partitions];
            for position in 0..self.partitions {
                shards[sharding.order.as_ref().map_or(position, |order| order[position])] =
                    Axis::coordinate(&axes, position);
            }
            shards
        });
        let (staying, moving): (Vec<_>, Vec<_>) =
            (0..self.partitions).partition(|&p| held[p] == wanted[p]);
        let [sources, targets] = [held, wanted].map(|shards| {
            let mut sorted = moving.clone();
            sorted.order_by_key(|&partition| shards[partition]);
            sorted
        });
        let pairs = sources.into_iter().zip(targets).chain(staying.iter().map(|&p| (p, p)));
        (!moving.is_empty()).then(|| pairs.map(|(source, target)| vec![source, target]).collect())
    }
}

/// The prime factors, smallest first.
fn primes(mut number: usize) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        (2..=number)
            .find(|&factor| number.is_multiple_of(factor))
            .inspect(|factor| number /= factor)
    })
}
