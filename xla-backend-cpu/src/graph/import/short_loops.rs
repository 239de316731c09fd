//! Finds the loops that are better written out: a few rounds of elementwise work, as in JAX's
//! random numbers, become one kernel in place of a pass over memory for each round.

use xla_hlo::{BinaryOp, Direction};
use xla_literal::Scalar;

use crate::graph::{ElementOp, Graph, Kind, NodeId};

const MOST_ROUNDS: i128 = 8;
const MOST_NODES: usize = 600;

/// The number of rounds of such a loop, whose first state is `first` in `outer`.
pub(super) fn rounds(
    condition: &Graph,
    body: &Graph,
    outer: &Graph,
    first: &[NodeId],
) -> Option<usize> {
    let test = &condition[condition.results[0]];
    let Kind::Element(ElementOp::Compare(comparison)) = test.kind else { return None };
    let (&Kind::Parameter(counter), Direction::Lt) =
        (&condition[test.operands[0]].kind, comparison.direction)
    else {
        return None;
    };
    let next = &body[body.results[counter]];
    let counts_up = matches!(next.kind, Kind::Element(ElementOp::Binary(BinaryOp::Add)))
        && next.operands[0] == body.parameters[counter]
        && integer(body, next.operands[1]) == Some(1);
    let rounds = (integer(condition, test.operands[1])? - integer(outer, first[counter])?).max(0);
    let is_elementwise = body.nodes.values().all(|node| {
        !matches!(
            node.kind,
            Kind::Fold(_) | Kind::Items(_) | Kind::Update | Kind::Scatter(..) | Kind::Opaque(_)
        )
    });
    let is_short = rounds <= MOST_ROUNDS && rounds as usize * body.nodes.len() <= MOST_NODES;
    (counts_up && is_elementwise && is_short && !condition.has_side_effect())
        .then_some(rounds as usize)
}

fn integer(graph: &Graph, id: NodeId) -> Option<i128> {
    let Kind::Splat(bits) = graph[id].kind else { return None };
    Scalar::from_bits(graph[id].ty(), bits).as_integer().filter(|_| graph[id].ty().is_integer())
}
