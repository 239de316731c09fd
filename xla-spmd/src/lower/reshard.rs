//! The collectives and slices that change a shard's layout, and what they need to know of the partition.

use xla_hlo::{
    ArrayShape, BinaryOp, Dims, Direction, ElementType, Exchange, ExchangeKind, InstrId, Literal,
    Op, Scalar, Sharding,
};

use super::{Frame, Shard};
use crate::Result;
use crate::grid::{Atom, Layout, Mask, atoms_of};
use crate::moves::{Move, moves};

/// The type of offsets.
pub(super) const INDEX: ArrayShape = ArrayShape::scalar(ElementType::S64);

impl Frame<'_, '_> {
    /// A shard of the array `whole` in another layout.
    pub(super) fn reshard(
        &mut self,
        Shard { mut id, mut layout }: Shard,
        to: &Layout,
        whole: &ArrayShape,
    ) -> Result<InstrId> {
        let (grid, ty) = (&self.graph.grid, whole.element_type());
        if whole.element_count() == 0 {
            let zero = self.e.splat(&ArrayShape::scalar(ty), 0)?;
            return self.e.broadcast(zero, &grid.shard_dims(whole.dims(), to), &[]);
        }
        for (step, after) in moves(grid, &layout, to) {
            let dims = grid.shard_dims(whole.dims(), &after);
            id = match step {
                Move::Slice(d, atoms) => {
                    let starts = self.starts(dims.len(), d, &atoms, dims[d])?;
                    self.e.add(Op::DynamicSlice(dims), &[&[id], &starts[..]].concat())?
                }
                Move::ReduceScatter(d, atoms) => self.exchange(
                    id,
                    ExchangeKind::ReduceScatter(layout.combiner, d),
                    grid.groups(&atoms),
                )?,
                Move::AllReduce(mask) => self.exchange(
                    id,
                    ExchangeKind::AllReduce(layout.combiner),
                    grid.groups(&atoms_of(mask)),
                )?,
                Move::AllGather(d, atoms) => {
                    self.exchange(id, ExchangeKind::AllGather(d), grid.groups(&atoms))?
                }
                Move::AllToAll { from, to, atoms } => {
                    self.e.all_to_all(id, to, from, &self.in_each_replica(grid.groups(&atoms)))?
                }
                Move::Permute => {
                    let apart = grid.all() & !(layout.used() | after.used());
                    self.permute_between(
                        id,
                        &grid.sharding(&layout),
                        &grid.sharding(&after),
                        apart,
                    )?
                }
                Move::Spread(d, atoms) => {
                    let starts = self.starts(dims.len(), d, &atoms, dims[d] / grid.size(&atoms))?;
                    let nothing = self.identity(id, &dims, after.combiner)?;
                    self.e.add(Op::DynamicUpdateSlice, &[&[nothing, id], &starts[..]].concat())?
                }
                Move::CountOnce(mask) => self.on_first_only(id, mask, after.combiner)?,
            };
            if after.pending == 0 {
                id = self.e.convert(id, ty)?;
            }
            layout = after;
        }
        self.e.convert(id, ty)
    }

    fn in_each_replica(&self, groups: Vec<Vec<usize>>) -> Vec<Vec<usize>> {
        let (devices, groups) = (self.graph.module.devices(), &groups);
        let copy = |replica| {
            groups
                .iter()
                .map(move |group| group.iter().map(|p| replica * devices.partitions + p).collect())
        };
        (0..devices.replicas).flat_map(copy).collect()
    }

    /// A collective among groups of partitions.
    pub(super) fn exchange(
        &mut self,
        x: InstrId,
        kind: ExchangeKind,
        groups: Vec<Vec<usize>>,
    ) -> Result<InstrId> {
        self.e.exchange(x, &Exchange::new(kind, self.in_each_replica(groups)))
    }

    /// Moves shards between two shardings that have the same ones. See [`routes`](crate::grid::Grid::routes).
    pub(super) fn permute_between(
        &mut self,
        x: InstrId,
        from: &Sharding,
        to: &Sharding,
        apart: Mask,
    ) -> Result<InstrId> {
        let pairs = (from != to).then(|| self.graph.grid.routes(from, to, apart)).flatten();
        pairs.map_or(Ok(x), |pairs| self.exchange(x, ExchangeKind::Permute, pairs))
    }

    pub(super) fn index(&mut self, value: i64) -> Result<InstrId> {
        self.e.splat(&INDEX, value)
    }

    /// This partition's coordinate along `atoms`, times `step`.
    pub(super) fn offset(&mut self, atoms: &[Atom], step: i64) -> Result<InstrId> {
        let grid = &self.graph.grid;
        let mut total = None;
        let partition = self.e.add(Op::PartitionId, &[])?;
        let mut position = self.e.convert(partition, INDEX.element_type())?;
        if let Some(positions) = grid.positions() {
            let table = self.e.constant(&Literal::vector(
                &positions.iter().map(|&p| p as i64).collect::<Vec<_>>(),
            ))?;
            position = self.e.add(Op::DynamicSlice(Dims::from_slice(&[1])), &[table, position])?;
            position = self.e.reshape(position, &[])?;
        }
        let mut weight = step;
        for axis in grid.axes(atoms).into_iter().rev() {
            let mut term = position;
            for (op, operand, is_needed) in [
                (BinaryOp::Divide, axis.stride() as i64, axis.stride() > 1),
                (
                    BinaryOp::Remainder,
                    axis.size() as i64,
                    axis.stride() * axis.size() < grid.partitions,
                ),
                (BinaryOp::Multiply, weight, weight != 1),
            ] {
                term = if is_needed { self.e.binary_scalar(op, term, operand)? } else { term };
            }
            total =
                Some(total.map_or(Ok(term), |total| self.e.binary(BinaryOp::Add, total, term))?);
            weight *= axis.size() as i64;
        }
        total.map_or_else(|| self.index(0), Ok)
    }

    /// Where a part of `size` starts, when `atoms` split dimension `d` of `rank`.
    fn starts(
        &mut self,
        rank: usize,
        d: usize,
        atoms: &[Atom],
        size: usize,
    ) -> Result<Vec<InstrId>> {
        let mut starts = vec![self.index(0)?; rank];
        starts[d] = self.offset(atoms, size as i64)?;
        Ok(starts)
    }

    /// Whether this partition has this coordinate along `atoms`.
    pub(super) fn is_at(&mut self, atoms: &[Atom], coordinate: usize) -> Result<InstrId> {
        let (own, wanted) = (self.offset(atoms, 1)?, self.index(coordinate as i64)?);
        self.e.compare(Direction::Eq, own, wanted)
    }

    /// An array of the type of `like` that changes nothing when `op` combines it.
    pub(super) fn identity(
        &mut self,
        like: InstrId,
        dims: &[usize],
        op: BinaryOp,
    ) -> Result<InstrId> {
        let ty = self.e.array(like)?.element_type();
        let scalar = self
            .e
            .splat(&ArrayShape::scalar(ty), op.identity(ty).unwrap_or(Scalar::Pred(false)))?;
        self.e.broadcast(scalar, dims, &[])
    }

    /// `x` where `condition` holds, and elsewhere what changes nothing when `op` combines it.
    pub(super) fn only_if(
        &mut self,
        condition: InstrId,
        x: InstrId,
        op: BinaryOp,
    ) -> Result<InstrId> {
        let nothing = self.identity(x, self.e.array(x)?.dims(), op)?;
        self.e.add(Op::Select, &[condition, x, nothing])
    }

    /// `x` as terms along the atoms of `mask`, along which it is replicated.
    pub(super) fn on_first_only(
        &mut self,
        x: InstrId,
        mask: Mask,
        op: BinaryOp,
    ) -> Result<InstrId> {
        let source = match self.e.computation.parts(x) {
            (Op::Broadcast { .. }, &[scalar]) => scalar,
            _ => x,
        };
        let constant = if let Op::Constant(literal) = &self.e.computation[source].op {
            literal.as_splat()
        } else {
            None
        };
        let is_harmless = match op {
            BinaryOp::Maximum | BinaryOp::Minimum | BinaryOp::And | BinaryOp::Or => true,
            BinaryOp::Multiply => constant
                .is_some_and(|value| !matches!(value, Scalar::Complex(_)) && value.to_f64() == 1.0),
            _ => constant.is_some_and(|value| value.to_complex() == 0.0.into()),
        };
        if mask == 0 || is_harmless {
            return Ok(x);
        }
        let is_first = self.is_at(&atoms_of(mask), 0)?;
        self.only_if(is_first, x, op)
    }
}
