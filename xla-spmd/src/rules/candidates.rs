//! Reducers of values and their indices, such as `argmax`'s, that may be applied to each shard and then to the winners.

use xla_hlo::{BinaryOp, Computation, ElementType, Op, UnaryOp};

/// A value and its index.
type Candidate = [f32; 2];

/// What an instruction of a reducer that only compares and selects can hold.
#[derive(Clone, Copy)]
enum Held {
    Parameter(usize),
    Truth(bool),
}

/// Whether the reducer is associative, and unmoved by meeting the initial value again, as it does in each shard.
///
/// One that only compares and selects can tell few cases apart, so all are tried.
pub(super) fn can_be_split(reducer: &Computation, [values, indices]: [ElementType; 2]) -> bool {
    if values.is_complex() || !indices.is_integer() {
        return false;
    }
    let ranks = [0.0, 1.0, 2.0];
    let cases: Vec<Candidate> = (ranks.into_iter().chain(values.is_float().then_some(f32::NAN)))
        .flat_map(|value| ranks.map(|index| [value, index]))
        .collect();
    let row = |&a| cases.iter().map(|&b| sides(reducer, a, b)).collect::<Option<Vec<_>>>();
    let Some(table) = cases.iter().map(row).collect::<Option<Vec<_>>>() else { return false };

    // Equal values may be zeros of either sign, so each says which operand it came from.
    let combine = |a: (usize, char), b: (usize, char)| {
        let [value, index] = table[a.0][b.0].map(|side| [a, b][side]);
        (value.0 - value.0 % ranks.len() + index.0 % ranks.len(), value.1)
    };
    let named = |name| (0..cases.len()).map(move |case| (case, name));
    named('a').all(|a| {
        named('b').all(|b| {
            let first = combine(a, b);
            combine(first, a).0 == first.0
                && named('c').all(|c| combine(first, c) == combine(a, combine(b, c)))
        })
    })
}

/// Which of the two the reducer takes the value from, and which the index.
fn sides(reducer: &Computation, a: Candidate, b: Candidate) -> Option<[usize; 2]> {
    use Held::{Parameter, Truth};
    let (arguments, mut held) = ([a[0], a[1], b[0], b[1]], Vec::with_capacity(reducer.len()));
    for (id, instr) in reducer.iter() {
        let operands: Vec<Held> = instr.operands.iter().map(|id| held[id.index()]).collect();
        held.push(match (&instr.op, &operands[..]) {
            (Op::Tuple, &[Parameter(value @ (0 | 2)), Parameter(index @ (1 | 3))])
                if id == reducer.root() =>
            {
                return Some([value / 2, index / 2]);
            }
            (Op::Parameter { index, .. }, _) => Parameter(*index),
            (Op::Select, &[Truth(true), chosen, _] | &[Truth(false), _, chosen]) => chosen,
            (Op::Unary(UnaryOp::Not), &[Truth(x)]) => Truth(!x),
            (Op::Binary(BinaryOp::And), &[Truth(x), Truth(y)]) => Truth(x && y),
            (Op::Binary(BinaryOp::Or), &[Truth(x), Truth(y)]) => Truth(x || y),
            (Op::Compare(comparison), &[Parameter(x), Parameter(y)])
                if x % 2 == y % 2 && !comparison.total_order =>
            {
                Truth(comparison.direction.holds(arguments[x].partial_cmp(&arguments[y])))
            }
            (op, &[same]) if op.as_annotation().is_some() => same,
            _ => return None,
        });
    }
    None
}
