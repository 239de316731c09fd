//! Slices, gathers and scatters on shards. Along a split dimension, an index counts from the shard's start.

use std::sync::Arc;

use xla_hlo::{BinaryOp, Dims, Direction, ElementType, InstrId, Op, SliceDim};

use super::Frame;
use super::ops::Site;
use super::reshard::INDEX;
use crate::Result;
use crate::grid::Atoms;

/// A split dimension of the first operand, along which the op reads or writes one element.
struct Picked {
    dimension: usize,
    atoms: Atoms,
    whole: usize,
    own: usize,
}

impl Frame<'_, '_> {
    pub(super) fn indexing(&mut self, mut site: Site<'_>, mut op: Op) -> Result<InstrId> {
        let (step, plan) = (site.step, site.plan);
        let (whole, layout) = (self.graph.values[step.operands[0]].shape.dims(), plan.layout(0));
        let own = plan.grid.shard_dims(whole, &layout);
        // Along the other split dimensions, the result or the update is split too.
        let other = match &op {
            Op::DynamicUpdateSlice => 1,
            Op::Scatter(_) => step.operands.len() - 1,
            _ => step.operands.len(),
        };
        let is_picked = |d: &usize| {
            !layout.split[*d].is_empty()
                && plan.layout(other).used() >> layout.split[*d][0] & 1 == 0
        };
        let picked = (0..whole.len()).filter(is_picked);
        let picked: Vec<_> = picked
            .map(|d| Picked {
                dimension: d,
                atoms: layout.split[d].clone(),
                whole: whole[d],
                own: own[d],
            })
            .collect();
        let shrink = |sizes: &mut Dims| {
            sizes.iter_mut().zip(&own).for_each(|(size, &own)| *size = own.min(*size))
        };
        let is_here = match &mut op {
            Op::Slice(ranges) => {
                let (ranges, held) = (Arc::make_mut(ranges), self.e.array(site.operands[0])?);
                let mut is_here = None;
                for pick in &picked {
                    let start = ranges[pick.dimension].start;
                    ranges[pick.dimension] = SliceDim::from(start % pick.own..start % pick.own + 1);
                    let here = self.is_at(&pick.atoms, start / pick.own)?;
                    is_here = Some(self.both(is_here, here)?);
                }
                ranges
                    .iter_mut()
                    .zip(held.dims())
                    .for_each(|(range, &size)| range.limit = range.limit.min(size));
                is_here
            }
            Op::DynamicSlice(sizes) => {
                shrink(sizes);
                self.localise_starts(&mut site.operands[1..], &picked)?
            }
            Op::DynamicUpdateSlice => {
                if let Some(is_here) = self.localise_starts(&mut site.operands[2..], &picked)? {
                    let (sizes, operands) =
                        (self.e.array(site.operands[1])?.dims().into(), &mut site.operands);
                    let old = self
                        .e
                        .add(Op::DynamicSlice(sizes), &[&operands[..1], &operands[2..]].concat())?;
                    operands[1] = self.e.add(Op::Select, &[is_here, operands[1], old])?;
                }
                None
            }
            Op::Gather(gather) => {
                shrink(&mut Arc::make_mut(gather).slice_sizes);
                let is_here = self.localise_vectors(
                    &mut site.operands[1],
                    gather.index_vector_dim,
                    &gather.start_index_map,
                    &picked,
                    true,
                )?;
                let batches: Dims = (0..site.results[0].len())
                    .filter(|d| !gather.offset_dims.contains(d))
                    .collect();
                is_here
                    .map(|is_here| self.e.broadcast(is_here, &site.results[0], &batches))
                    .transpose()?
            }
            Op::Scatter(scatter) => {
                // A scatter skips what lands outside the shard.
                let (indices, map) = (site.results.len(), &scatter.scatter_dims_to_operand_dims);
                self.localise_vectors(
                    &mut site.operands[indices],
                    scatter.index_vector_dim,
                    map,
                    &picked,
                    false,
                )?;
                site.operands[0] =
                    self.on_first_only(site.operands[0], site.pending, plan.terms().1)?;
                None
            }
            _ => unreachable!("{} takes no indices", op.name()),
        };
        let mut result = self.e.add(op, &site.operands)?;
        let Some(is_here) = is_here else { return Ok(result) };
        // Not every small float has a zero.
        if self.e.array(result)?.element_type().float_format().is_some()
            && self.e.array(result)?.element_type().bit_width() <= 8
        {
            result = self.e.convert(result, ElementType::F32)?;
        }
        self.only_if(is_here, result, BinaryOp::Add)
    }

    fn both(&mut self, first: Option<InstrId>, second: InstrId) -> Result<InstrId> {
        first.map_or(Ok(second), |first| self.e.binary(BinaryOp::And, first, second))
    }

    /// Indices in the type of offsets. Any that is too large for that stays too large for every array.
    fn widened(&mut self, mut indices: InstrId) -> Result<InstrId> {
        if self.e.array(indices)?.element_type() == ElementType::U64 {
            indices = self.e.binary_scalar(BinaryOp::Minimum, indices, i64::MAX)?;
        }
        self.e.convert(indices, INDEX.element_type())
    }

    /// Wide indices from the shard's start, and whether they are inside it.
    fn localise(&mut self, indices: InstrId, pick: &Picked, clamps: bool) -> Result<[InstrId; 2]> {
        let margin = i64::from(!clamps);
        let indices = self.e.binary_scalar(BinaryOp::Maximum, indices, -margin)?;
        let indices =
            self.e.binary_scalar(BinaryOp::Minimum, indices, pick.whole as i64 - 1 + margin)?;
        let (shape, start) = (self.e.array(indices)?, self.offset(&pick.atoms, pick.own as i64)?);
        let start = self.e.broadcast(start, shape.dims(), &[])?;
        let local = self.e.binary(BinaryOp::Subtract, indices, start)?;
        let unsigned = self.e.convert(local, ElementType::U64)?;
        let limit = self.e.splat(&shape.with_element_type(ElementType::U64), pick.own as u64)?;
        Ok([local, self.e.compare(Direction::Lt, unsigned, limit)?])
    }

    fn localise_starts(
        &mut self,
        starts: &mut [InstrId],
        picked: &[Picked],
    ) -> Result<Option<InstrId>> {
        let mut is_here = None;
        for start in starts.iter_mut().filter(|_| !picked.is_empty()) {
            *start = self.widened(*start)?;
        }
        for pick in picked {
            let [local, here] = self.localise(starts[pick.dimension], pick, true)?;
            (starts[pick.dimension], is_here) = (local, Some(self.both(is_here, here)?));
        }
        Ok(is_here)
    }

    /// The same for index vectors along `vector_dim`, whose components address the dimensions `map`.
    fn localise_vectors(
        &mut self,
        indices: &mut InstrId,
        vector_dim: usize,
        map: &[usize],
        picked: &[Picked],
        clamps: bool,
    ) -> Result<Option<InstrId>> {
        if picked.is_empty() {
            return Ok(None);
        }
        let mut batch = Dims::from_slice(self.e.array(*indices)?.dims());
        if vector_dim < batch.len() {
            batch.remove(vector_dim);
        }
        let wide = self.widened(*indices)?;
        let wide = self
            .e
            .reshape(wide, &[&batch[..vector_dim], &[map.len()], &batch[vector_dim..]].concat())?;
        let (mut components, mut is_here) = (Vec::new(), None);
        for (place, dimension) in map.iter().enumerate() {
            let mut component = self.e.slice_in_dim(wide, vector_dim, place..place + 1)?;
            if let Some(pick) = picked.iter().find(|pick| pick.dimension == *dimension) {
                let [local, here] = self.localise(component, pick, clamps)?;
                (component, is_here) = (local, Some(self.both(is_here, here)?));
            }
            components.push(component);
        }
        *indices = self.e.add(Op::Concatenate(vector_dim), &components)?;
        is_here.map(|is_here| self.e.reshape(is_here, &batch)).transpose()
    }
}
