//! The ops that no formula describes. Narrow types are widened around them, so a device needs few kernels.

use xla_hlo::FftKind;
use xla_literal::Scalar;
use xla_shape::{ArrayShape, ElementType};

use super::Importer;
use crate::Result;
use crate::graph::{Algorithm, Edit, NodeId, Opaque};

impl Importer<'_> {
    pub(super) fn top_k(
        &mut self,
        k: usize,
        largest: bool,
        x: NodeId,
        shapes: &[ArrayShape],
    ) -> Result<Vec<NodeId>> {
        let (ty, wide) = (self.graph[x].ty(), sortable(self.graph[x].ty()));
        let (x, shapes) =
            (self.convert(x, wide), [shapes[0].with_element_type(wide), shapes[1].clone()]);
        let parts = self.algorithm(Algorithm::TopK { k, largest }, &[x], &shapes)?;
        Ok(vec![self.convert(parts[0], ty), parts[1]])
    }

    pub(super) fn fft(
        &mut self,
        kind: FftKind,
        lengths: &[usize],
        x: NodeId,
        shape: &ArrayShape,
    ) -> Result<NodeId> {
        if self.graph[x].count() == 0 {
            return Ok(self.splat(shape, Scalar::Signed(0)));
        }
        let fft = Algorithm::Fft { kind, lengths: lengths.into() };
        Ok(self.algorithm(fft, &[x], std::slice::from_ref(shape))?[0])
    }

    pub(super) fn algorithm(
        &mut self,
        algorithm: Algorithm,
        operands: &[NodeId],
        shapes: &[ArrayShape],
    ) -> Result<Vec<NodeId>> {
        self.opaque(algorithm.name(), Opaque::Algorithm(algorithm), operands, shapes)
    }
}

/// A type for keys that holds every value of `ty`.
pub(super) fn sortable(ty: ElementType) -> ElementType {
    match ty.bit_width() {
        ..=8 if ty.is_float() => ElementType::F32,
        2 | 4 => ElementType::S8,
        _ => ty,
    }
}
