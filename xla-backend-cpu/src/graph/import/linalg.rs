//! Factorisations and solves: written out as scalars for small matrices, and otherwise an [`Algorithm`].

use std::sync::Arc;

use num_complex::Complex64;
use xla_hlo::{Direction, Transpose, TriangularSolve};
use xla_linalg::{Plan, Routine};
use xla_literal::Scalar;
use xla_service::Error;
use xla_shape::{ArrayShape, Dims, ElementType};

use super::{Importer, Setting, array, small};
use crate::Result;
use crate::graph::{Algorithm, Edit, ElementOp, Kind, NodeId};

impl Importer<'_> {
    /// The op gives zeros in the other triangle, and NaN throughout if it fails.
    pub(super) fn cholesky(&mut self, a: NodeId, lower: bool) -> Result<NodeId> {
        let (shape, results) =
            (self.graph[a].shape.clone(), self.factorise(Routine::Cholesky { lower }, &[a])?);
        let (rank, flags) = (shape.rank(), shape.with_element_type(ElementType::Pred));
        let compare = |direction: Direction| ElementOp::Compare(direction.into());
        let [row, column] = [2, 1].map(|back| {
            self.add(Kind::Iota(rank - back), &[], shape.with_element_type(ElementType::S32))
        });
        let is_inside = self.element(
            compare(if lower { Direction::Ge } else { Direction::Le }),
            &[row, column],
            &flags,
        );
        let status = self.broadcast(results[1], &Dims::from_iter(0..rank - 2), shape.dims());
        let success = self.splat(&ArrayShape::scalar(ElementType::S32), Scalar::Signed(0));
        let is_definite = self.element(compare(Direction::Eq), &[status, success], &flags);
        let [zero, nan] =
            [0.0, f64::NAN].map(|x| self.splat(&shape, Scalar::Complex(Complex64::new(x, x))));
        let factor = self.convert(results[0], shape.element_type());
        let triangle = self.element(ElementOp::Select, &[is_inside, factor, zero], &shape);
        Ok(self.element(ElementOp::Select, &[is_definite, triangle, nan], &shape))
    }

    pub(super) fn triangular_solve(
        &mut self,
        solve: TriangularSolve,
        operands: &[NodeId],
    ) -> Result<NodeId> {
        let routine = Routine::TriangularSolve {
            left: solve.left_side,
            lower: solve.lower,
            transposes: solve.transpose_a != Transpose::None,
            conjugates: solve.transpose_a == Transpose::Adjoint,
            unit: solve.unit_diagonal,
        };
        let solution = self.factorise(routine, operands)?[0];
        Ok(self.convert(solution, self.graph[operands[0]].ty()))
    }

    /// A routine's results. Floats narrower than `f32` give `f32`.
    pub(super) fn factorise(
        &mut self,
        routine: Routine,
        operands: &[NodeId],
    ) -> Result<Vec<NodeId>> {
        let widen = |(position, &x): (usize, &NodeId)| match self.graph[x].ty() {
            _ if (routine, position) == (Routine::PivotedQr, 1) => {
                self.convert(x, ElementType::S32)
            }
            ty if ty.is_float() && ty.bit_width() < 32 => self.convert(x, ElementType::F32),
            _ => x,
        };
        let operands: Vec<_> = operands.iter().enumerate().map(widen).collect();
        let shapes: Vec<_> = operands.iter().map(|&x| self.graph[x].shape.clone()).collect();
        // This one only checks the shapes, and gives the results'.
        let plan = Plan::new(routine, &shapes, 1).map_err(|error| match error {
            xla_linalg::Error::NotBuilt if !cfg!(feature = "factor") => Error::unimplemented(
                "it needs the cargo feature `linalg`; for all but eigenvalues and SVD, `factor` is enough",
            ),
            xla_linalg::Error::NotBuilt => {
                Error::unimplemented("it needs the cargo feature `linalg`")
            }
            _ => Error::invalid_argument(error),
        })?;
        if self.setting == Setting::Buffers
            && let Some(graph) = small::graph(routine, &shapes)
        {
            let batch = shapes[0].dims()[..shapes[0].rank() - 2].iter().product();
            let flat = |shape: &ArrayShape| {
                array(shape.element_type(), &[batch, shape.element_count() / batch])
            };
            let items: Vec<_> = operands
                .iter()
                .zip(&shapes)
                .map(|(&x, shape)| self.reshape(x, flat(shape).dims()))
                .collect();
            let is_there = |shape: &&ArrayShape| shape.element_count() > 0;
            let results: Vec<_> = plan.results().iter().filter(is_there).map(flat).collect();
            let mut parts =
                self.add_many(Kind::Items(Arc::new(graph)), &items, &results).into_iter();
            let result = |shape: &ArrayShape| match is_there(&shape).then(|| parts.next()).flatten()
            {
                Some(part) => self.reshape(part, shape.dims()),
                None => self.splat(shape, Scalar::Signed(0)),
            };
            return Ok(plan.results().iter().map(result).collect());
        }
        if let Some(results) = self.factorise_untransposed(routine, &operands)? {
            return Ok(results);
        }
        self.algorithm(Algorithm::Factorise(routine), &operands, plan.results())
    }

    /// Takes the mirror image of a problem whose operand is a transpose, which spares making that.
    fn factorise_untransposed(
        &mut self,
        routine: Routine,
        operands: &[NodeId],
    ) -> Result<Option<Vec<NodeId>>> {
        let rank = self.graph[operands[0]].shape.rank();
        let swap: Dims = (0..rank)
            .map(|d| if d + 2 < rank { d } else { (2 * rank).saturating_sub(3 + d) })
            .collect();
        let behind = |x: &NodeId| {
            matches!(&self.graph[*x].kind, Kind::Transpose(order) if *order == swap)
                .then(|| self.graph[*x].operands[0])
        };
        let (mut mirrored, mut operands) = (routine, operands.to_vec());
        let [first, second] = [0, 1].map(|position| operands.get(position).and_then(behind));
        let turns_result = match (&mut mirrored, first, second) {
            (Routine::Cholesky { lower }, Some(a), _) => {
                (*lower, operands[0]) = (!*lower, a);
                true
            }
            (Routine::TriangularSolve { lower, transposes, .. }, Some(a), _) => {
                (*lower, *transposes, operands[0]) = (!*lower, !*transposes, a);
                false
            }
            (Routine::TriangularSolve { left, transposes, .. }, _, Some(b)) => {
                (*left, *transposes, operands[1]) = (!*left, !*transposes, b);
                true
            }
            _ => return Ok(None),
        };
        let mut results = self.factorise(mirrored, &operands)?;
        if turns_result {
            results[0] = self.transpose(results[0], &swap);
        }
        Ok(Some(results))
    }
}
