//! The ops that no formula describes, for which each device brings a kernel of its own.

use std::sync::Arc;

use xla_hlo::FftKind;
use xla_linalg::Routine;
use xla_shape::{Dims, ElementType};

use super::Graph;

#[derive(Clone)]
pub(crate) enum Algorithm {
    /// Operands: the arrays, then their keys.
    Sort {
        dimension: usize,
        key: SortKey,
    },
    /// The comparator takes the operands, flattened, and then two `s64` positions.
    SortBy {
        dimension: usize,
        comparator: Arc<Graph>,
    },
    TopK {
        k: usize,
        largest: bool,
    },
    Fft {
        kind: FftKind,
        lengths: Dims,
    },
    Factorise(Routine),
}

/// The type of a sort's keys, and how they compare.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SortKey {
    /// `pred`, an integer of 8 bits or more, or a float of 16 or more.
    pub element_type: ElementType,
    /// Whether greater keys come first.
    pub descending: bool,
    /// Whether floats compare in total order, or else as in IEEE 754.
    pub total_order: bool,
}

impl Algorithm {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Sort { .. } | Self::SortBy { .. } => "sort",
            Self::TopK { .. } => "topk",
            Self::Fft { .. } => "fft",
            Self::Factorise(routine) => match routine {
                Routine::Cholesky { .. } => "cholesky",
                Routine::TriangularSolve { .. } => "triangular-solve",
                Routine::TridiagonalSolve { .. } => "tridiagonal-solve",
                Routine::Lu => "lu",
                Routine::Qr | Routine::PivotedQr => "qr",
                Routine::FormQ | Routine::ApplyQ { .. } => "householder-product",
                Routine::Eigh { .. } => "eigh",
                Routine::Svd(_) => "svd",
                Routine::Eig { .. } => "eig",
                Routine::Schur => "schur",
                _ => "factorisation",
            },
        }
    }
}
