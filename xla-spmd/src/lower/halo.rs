//! Windows, slices and pads along a split dimension: each shard borrows the edges of its neighbours.

use std::sync::Arc;

use xla_hlo::{ArrayShape, BinaryOp, Dims, ExchangeKind, InstrId, Op, PadDim, SliceDim};

use super::Frame;
use super::ops::Site;
use crate::Result;
use crate::grid::Atom;
use crate::rules::{Reach, Role};

impl Frame<'_, '_> {
    /// Gives the first operand just what the shard of the result reads, and takes the padding out of `op`.
    pub(super) fn add_halos(&mut self, site: &mut Site<'_>, op: &mut Op) -> Result<()> {
        for (role, atoms) in site.plan.split_factors() {
            let Role::Halo(reach) = role else { continue };
            let (x, d) = (site.operands[0], reach.dimension);
            let beyond = match op {
                Op::Pad(_) => Some(site.operands[1]),
                Op::ReduceWindow { reducer, .. } => {
                    let combiner = self.graph.module[*reducer]
                        .as_binary_op()
                        .expect("the rule has checked the reducer");
                    Some(self.identity(x, &[], combiner)?)
                }
                _ => None,
            };
            site.operands[0] = self.with_halos(x, reach, atoms, beyond)?;
            let (window, place) = match op {
                Op::Pad(padding) => {
                    Arc::make_mut(padding)[d] = PadDim::default();
                    continue;
                }
                Op::Slice(ranges) => {
                    let limit = reach.length(site.plan.grid.size(atoms));
                    Arc::make_mut(ranges)[d] = SliceDim { start: 0, limit, stride: reach.stride };
                    continue;
                }
                Op::ReduceWindow { window, .. } => (window, d),
                Op::Convolution(convolution) => {
                    let place = convolution.dims.input_spatial.iter().position(|&own| own == d);
                    (
                        &mut Arc::make_mut(convolution).window,
                        place.expect("a halo is along a spatial dimension"),
                    )
                }
                _ => unreachable!("{} has no halos", op.name()),
            };
            let window = &mut Arc::make_mut(window)[place];
            (window.padding_low, window.padding_high) = (0, 0);
        }
        Ok(())
    }

    /// Past the ends of the array there is the scalar `beyond`, or else zero.
    fn with_halos(
        &mut self,
        x: InstrId,
        reach: &Reach,
        atoms: &[Atom],
        beyond: Option<InstrId>,
    ) -> Result<InstrId> {
        let (grid, d) = (&self.graph.grid, reach.dimension);
        let (shards, shape): (_, ArrayShape) = (grid.size(atoms), self.e.array(x)?);
        let ([before, after], own) =
            (reach.halos(shards).expect("the plan has checked the halos"), shape.dims()[d]);
        let mut parts = vec![x];
        for (edge, is_before) in [(own - before..own, true), (0..after, false)]
            .into_iter()
            .filter(|(edge, _)| !edge.is_empty())
        {
            let groups = grid.groups(atoms);
            let pairs = groups.iter().flat_map(|group| group.windows(2));
            let pairs =
                pairs.map(|pair| if is_before { pair.to_vec() } else { vec![pair[1], pair[0]] });
            let edge = self.e.slice_in_dim(x, d, edge)?;
            let mut halo = self.exchange(edge, ExchangeKind::Permute, pairs.collect())?;
            if let Some(beyond) = beyond {
                let is_outermost = self.is_at(atoms, if is_before { 0 } else { shards - 1 })?;
                let filled = self.e.broadcast(beyond, self.e.array(halo)?.dims(), &[])?;
                halo = self.e.add(Op::Select, &[is_outermost, filled, halo])?;
            }
            parts.insert(if is_before { 0 } else { parts.len() }, halo);
        }
        let wide = self.e.add(Op::Concatenate(d), &parts)?;
        let (first, length) = (reach.start + before as i64, reach.length(shards));
        if reach.drift(shards) == 0 {
            return self.e.slice_in_dim(wide, d, first as usize..first as usize + length);
        }
        let (mut sizes, mut starts) =
            (Dims::from_slice(shape.dims()), vec![self.index(0)?; shape.rank()]);
        let drift = self.offset(atoms, reach.drift(shards))?;
        (sizes[d], starts[d]) = (length, self.e.binary_scalar(BinaryOp::Add, drift, first)?);
        self.e.add(Op::DynamicSlice(sizes), &[&[wide], &starts[..]].concat())
    }
}
