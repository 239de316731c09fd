//! What can be computed, and the shapes that go in and come out.

use xla_shape::ElementType;

/// A computation on each item of a batch. Operands are `f32`, `f64`, `c64` or `c128`, all alike.
///
/// A `status` is an `s32`: 0, or the place where the routine failed, counted from 1. `packed` holds a
/// result, and Householder's reflectors in the places that they cleared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are LAPACK's options")]
pub enum Routine {
    /// `a` to `(factor, status)`. The other triangle comes back as it was.
    Cholesky { lower: bool },
    /// `(a, b)` to `x`, where `op(a) x = b`, or `x op(a) = b`.
    TriangularSolve { left: bool, lower: bool, transposes: bool, conjugates: bool, unit: bool },
    /// `a` to `(both factors, pivots, status)`. It goes on past a zero pivot.
    Lu,
    /// `a` to `(packed, taus)`.
    Qr,
    /// `(a, marks)` to `(packed, order, taus)`. Columns with an `s32` mark go first, then the longest.
    PivotedQr,
    /// `(packed, taus)` to the leading columns of Q.
    FormQ,
    /// `(packed, taus, c)` to the product of Q, or its adjoint, and `c`.
    ApplyQ { left: bool, adjoint: bool },
    /// `a` to `(packed, taus)`.
    Hessenberg,
    /// Hermitian `a` to `(packed, diagonal, beside it, taus)`.
    Tridiagonal { lower: bool },
    /// `(below, diagonal, above, b)` to `(U's third, first and second diagonals, x, status)`. The
    /// lower diagonal is padded in front and the upper behind. If `perturbed`, tiny pivots are raised.
    TridiagonalSolve { perturbed: bool },
    /// Hermitian `a` to `(vectors, ascending values, status)`. Results that are not wanted are empty.
    Eigh { lower: bool, vectors: bool },
    /// `a` to `(descending values, U, the adjoint of V, status)`.
    Svd(SingularVectors),
    /// `a` to `(values, left vectors, right vectors, status)`, all complex.
    Eig { left: bool, right: bool },
    /// `a` to `(T, Z, complex values, status)`.
    Schur,
}

/// Which singular vectors are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SingularVectors {
    /// Only the values.
    None,
    /// One on each side for each value.
    Thin,
    /// Square matrices of them.
    Full,
}

impl Routine {
    /// How many operands it takes.
    pub fn operand_count(self) -> usize {
        self.operand_ranks().len()
    }

    /// The rank of one item of each operand.
    pub(crate) fn operand_ranks(self) -> &'static [usize] {
        match self {
            Self::TriangularSolve { .. } => &[2, 2],
            Self::PivotedQr | Self::FormQ => &[2, 1],
            Self::ApplyQ { .. } => &[2, 1, 2],
            Self::TridiagonalSolve { .. } => &[1, 1, 1, 2],
            _ => &[2],
        }
    }

    pub(crate) fn is_spectral(self) -> bool {
        matches!(self, Self::Eigh { .. } | Self::Svd(_) | Self::Eig { .. } | Self::Schur)
    }

    pub(crate) fn is_built(self) -> bool {
        match self {
            Self::Cholesky { .. } | Self::TriangularSolve { .. } => true,
            _ if self.is_spectral() => cfg!(feature = "spectral"),
            _ => cfg!(feature = "factor"),
        }
    }

    /// Whether an operand's rows and columns go with those of the first. A vector is one column.
    pub(crate) fn accepts(
        self,
        index: usize,
        [rows, columns]: [usize; 2],
        first: [usize; 2],
    ) -> bool {
        match (self, index) {
            (Self::Lu | Self::Qr | Self::Svd(_), _) => true,
            (Self::PivotedQr | Self::FormQ | Self::ApplyQ { .. }, 0) => true,
            (Self::TridiagonalSolve { .. }, _) => rows == first[0],
            (Self::PivotedQr, _) => rows == first[1],
            (Self::FormQ | Self::ApplyQ { .. }, 1) => rows <= first[0].min(first[1]),
            (Self::TriangularSolve { left, .. } | Self::ApplyQ { left, .. }, 1..) => {
                first[0] == if left { rows } else { columns }
            }
            _ => rows == columns,
        }
    }

    /// One item of each result, given the first operand's and the last's.
    pub(crate) fn results(
        self,
        ty: ElementType,
        [m, n]: [usize; 2],
        last: [usize; 2],
    ) -> Vec<(ElementType, Vec<usize>)> {
        let (real, k) = (ty.real_type(), m.min(n));
        let complex = real.complex_type().expect("the type has been checked");
        let integers = |length| (ElementType::S32, vec![length]);
        let (same, status) = ((ty, vec![m, n]), (ElementType::S32, vec![]));
        let square_if = |ty, is_wanted| (ty, vec![n, if is_wanted { n } else { 0 }]);
        let fewer = |ty| (ty, vec![n.saturating_sub(1)]);
        match self {
            Self::Cholesky { .. } => vec![same, status],
            Self::TriangularSolve { .. } | Self::ApplyQ { .. } => vec![(ty, last.into())],
            Self::Lu => vec![same, integers(k), status],
            Self::Qr => vec![same, (ty, vec![k])],
            Self::PivotedQr => vec![same, integers(n), (ty, vec![k])],
            Self::FormQ => vec![same],
            Self::Hessenberg => vec![same, fewer(ty)],
            Self::Tridiagonal { .. } => vec![same, (real, vec![n]), fewer(real), fewer(ty)],
            Self::TridiagonalSolve { .. } => {
                vec![(ty, vec![m]), (ty, vec![m]), (ty, vec![m]), (ty, last.into()), status]
            }
            Self::Eigh { vectors, .. } => vec![square_if(ty, vectors), (real, vec![n]), status],
            Self::Svd(vectors) => {
                let [left, right] = vectors.counts(m, n);
                vec![(real, vec![k]), (ty, vec![m, left]), (ty, vec![right, n]), status]
            }
            Self::Eig { left, right } => {
                vec![
                    (complex, vec![n]),
                    square_if(complex, left),
                    square_if(complex, right),
                    status,
                ]
            }
            Self::Schur => vec![same.clone(), same, (complex, vec![n]), status],
        }
    }
}

impl SingularVectors {
    /// How many there are on the left and on the right.
    pub(crate) fn counts(self, rows: usize, columns: usize) -> [usize; 2] {
        match self {
            Self::None => [0; 2],
            Self::Thin => [rows.min(columns); 2],
            Self::Full => [rows, columns],
        }
    }
}
