//! `argmax` and `argmin`, as two reductions that may go in any order: the extreme, then its first place.

use std::cmp::Ordering;

use xla_hlo::{BinaryOp, Direction, UnaryOp};
use xla_literal::Scalar;
use xla_shape::{ArrayShape, ElementType};

use super::Importer;
use crate::graph::{Edit, ElementOp, Graph, Kind, NodeId, identity};

/// In a shorter run, taking the elements in order costs less than folding the lanes together twice.
const LEAST_RUN: usize = 64;

impl Importer<'_> {
    /// The second result of a reduction of values and their places along `dimension`, if it is one of those.
    pub(super) fn place_of_extreme(
        &mut self,
        dimension: usize,
        reducer: &Graph,
        operands: &[NodeId],
        shapes: &[ArrayShape],
    ) -> Option<NodeId> {
        let &[x, places, worst, first_place] = operands else { return None };
        let (shape, index_type) = (self.graph[x].shape.clone(), self.graph[places].ty());
        let length = shape.dims()[dimension];
        let counts_along = match &self.graph[places].kind {
            Kind::Broadcast(dimensions) => {
                dimensions[..] == [dimension]
                    && matches!(self.graph[self.graph[places].operands[0]].kind, Kind::Iota(_))
            }
            kind => matches!(*kind, Kind::Iota(d) if d == dimension),
        };
        let is_vectorised = shape.strides()[dimension] >= 8;
        let fits = index_type.integer_range().is_some_and(|(_, most)| length as i128 <= most);
        if length < LEAST_RUN
            || is_vectorised
            || !counts_along
            || !fits
            || self.graph[first_place].known_bits(Some(0))? != 0
        {
            return None;
        }
        let ty = shape.element_type();
        let (op, _) = [(BinaryOp::Maximum, Ordering::Greater), (BinaryOp::Minimum, Ordering::Less)]
            .into_iter()
            .find(|&(op, better)| {
                identity(op, ty).map(|value| value.to_bits(ty))
                    == self.graph[worst].known_bits(Some(0))
                    && keeps_first_best(reducer, better, ty.is_float())
            })?;

        let best = self.reduce_known(op, [dimension][..].into(), &[x, worst], &shapes[0]);
        let kept: Vec<_> = (0..shape.rank()).filter(|&d| d != dimension).collect();
        let (best, flags) =
            (self.broadcast(best, &kept, shape.dims()), shape.with_element_type(ElementType::Pred));
        let mut is_best =
            self.element(ElementOp::Compare(Direction::Eq.into()), &[x, best], &flags);
        if ty.is_float() {
            let is_nan = self.element(ElementOp::Compare(Direction::Ne.into()), &[x, x], &flags);
            is_best = self.element(ElementOp::Binary(BinaryOp::Or), &[is_best, is_nan], &flags);
        }
        let nowhere = self.splat(&ArrayShape::scalar(index_type), Scalar::highest(index_type));
        let candidates = self.element(
            ElementOp::Select,
            &[is_best, places, nowhere],
            &shape.with_element_type(index_type),
        );
        Some(self.reduce_known(
            BinaryOp::Minimum,
            [dimension][..].into(),
            &[candidates, nowhere],
            &shapes[1],
        ))
    }
}

/// What a reducer that only compares and selects can hold.
#[derive(Clone, Copy, PartialEq)]
enum Abstract {
    /// One of `(value so far, its place, next value, its place)`.
    Parameter(usize),
    Truth(bool),
}

/// Whether the reducer keeps what it has unless the next value is `better` or the first NaN. One that
/// only compares and selects can tell just a few cases apart, so all are tried.
fn keeps_first_best(reducer: &Graph, better: Ordering, has_nan: bool) -> bool {
    let numbers = [[0.0, 1.0], [1.0, 1.0], [1.0, 0.0]];
    let nans = [[f64::NAN, 0.0], [0.0, f64::NAN], [f64::NAN; 2]];
    numbers.iter().chain(nans.iter().filter(|_| has_nan)).all(|&[kept, next]| {
        let moves = !kept.is_nan() && next.partial_cmp(&kept).is_none_or(|order| order == better);
        let (expected, is_tie) =
            (2 * usize::from(moves), kept == next || (kept.is_nan() && next.is_nan()));
        matches!(
            choices(reducer, [kept, 0.0, next, 1.0]).as_deref(),
            Some(&[Abstract::Parameter(value), Abstract::Parameter(place)])
                if place == expected + 1 && (value == expected || (is_tie && value % 2 == 0))
        )
    })
}

fn choices(reducer: &Graph, arguments: [f64; 4]) -> Option<Vec<Abstract>> {
    use Abstract::{Parameter, Truth};
    let mut values = Vec::<Abstract>::new();
    for node in reducer.nodes.values() {
        let operands: Vec<_> =
            node.operands.iter().map(|id| values[id.as_u32() as usize]).collect();
        values.push(match (&node.kind, &operands[..]) {
            (Kind::Parameter(index), _) => Parameter(*index),
            (Kind::Element(ElementOp::Select), &[Truth(holds), a, b]) => {
                if holds {
                    a
                } else {
                    b
                }
            }
            (Kind::Element(ElementOp::Unary(UnaryOp::Not)), &[Truth(a)]) => Truth(!a),
            (Kind::Element(ElementOp::Binary(BinaryOp::And)), &[Truth(a), Truth(b)]) => {
                Truth(a && b)
            }
            (Kind::Element(ElementOp::Binary(BinaryOp::Or)), &[Truth(a), Truth(b)]) => {
                Truth(a || b)
            }
            (Kind::Element(ElementOp::Compare(comparison)), &[Parameter(i), Parameter(j)])
                if i % 2 == j % 2 && !comparison.total_order =>
            {
                let (a, b) = (arguments[i], arguments[j]);
                Truth(match comparison.direction {
                    Direction::Eq => a == b,
                    Direction::Ne => a != b,
                    Direction::Lt => a < b,
                    Direction::Le => a <= b,
                    Direction::Gt => a > b,
                    Direction::Ge => a >= b,
                })
            }
            _ => return None,
        });
    }
    Some(reducer.results.iter().map(|id| values[id.as_u32() as usize]).collect())
}
