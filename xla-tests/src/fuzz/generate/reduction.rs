//! Reductions, windows and sorts: the ops that call a scalar computation.

use xla_hlo::{
    BinaryOp, Comparison, ComputationId, Dims, Direction, ElementType, InstrId, Op, Scalar, Shape,
    Window, WindowDim,
};

use super::Generator;
use super::elementwise::{DIRECTIONS, exact_binary_op};

pub(super) struct Reducer {
    pub computation: ComputationId,
    /// The array to reduce, made summable if need be.
    pub operand: InstrId,
    pub is_sum: bool,
    initial: InstrId,
}

/// A reducer whose result does not depend on the order that the contract leaves open. Floats
/// narrower than `least_sum_bits` are not summed.
pub(super) fn reducer_for(
    g: &mut Generator<'_>,
    x: InstrId,
    least_sum_bits: u32,
) -> Option<Reducer> {
    use BinaryOp::*;
    let ty = g.type_of(x);
    let op = match ty {
        _ if ty.is_complex() => g.random.pick(&[Add, Add, Subtract]),
        _ if ty.is_float() && ty.bit_width() < least_sum_bits => {
            g.random.pick(&[Maximum, Minimum, Subtract])
        }
        _ if ty.is_float() => g.random.pick(&[Add, Add, Add, Maximum, Maximum, Minimum, Subtract]),
        _ => g.random.pick(&[Add, Add, Add, Maximum, Minimum, Multiply, And, Or, Xor, Subtract]),
    };
    let form = g.random.below(10);
    let computation =
        g.callee(&[Shape::scalar(ty), Shape::scalar(ty)], |g, parameters| match form {
            0 => Some(parameters[1]),
            1 => {
                let first = exact_binary_op(g, ty)?;
                let scaled = g.with_constant(first, parameters[0], 3)?;
                g.add(Op::Binary(Subtract), &[parameters[1], scaled])
            }
            2 => g.add(Op::Binary(op), &[parameters[1], parameters[0]]),
            _ => g.add(Op::Binary(op), parameters),
        })?;
    let is_sum = op == Add;
    let initial = match op {
        _ if g.random.percent(25) => {
            if is_sum {
                g.summable_like(ty, &[])
            } else {
                g.like(ty, &[])
            }
        }
        Maximum => g.splat(ty, &[], Scalar::lowest(ty)),
        Minimum | And => g.splat(ty, &[], Scalar::highest(ty)),
        _ => g.splat(ty, &[], Scalar::Signed((op == Multiply).into())),
    }?;
    Some(Reducer {
        computation,
        operand: if is_sum { g.summable(x, ty)? } else { x },
        is_sum,
        initial,
    })
}

fn reduced_dimensions(g: &mut Generator<'_>, rank: usize) -> Dims {
    match g.random.below(3) {
        0 => Dims::from_elem(rank - 1, 1),
        _ => g.random.usual_order(rank).into_iter().filter(|_| g.random.percent(55)).collect(),
    }
}

fn reduce_over(g: &mut Generator<'_>, x: InstrId, dimensions: Dims) -> Option<InstrId> {
    let Reducer { computation, operand, initial, .. } = reducer_for(g, x, 16)?;
    g.add(Op::Reduce { dimensions, reducer: computation }, &[operand, initial])
}

pub(super) fn reduce(g: &mut Generator<'_>) -> Option<InstrId> {
    let x = g.any(1)?;
    let dimensions = reduced_dimensions(g, g.dims(x).len());
    reduce_over(g, x, dimensions)
}

/// A reduction that is combined with its own operand, as in softmax.
pub(super) fn reduce_and_spread(g: &mut Generator<'_>) -> Option<InstrId> {
    let x = g.any(1)?;
    let sizes = g.dims(x);
    let reduced = reduced_dimensions(g, sizes.len());
    let dimensions = (0..sizes.len()).filter(|d| !reduced.contains(d)).collect();
    let total = reduce_over(g, x, reduced)?;
    let spread = g.add(Op::Broadcast { sizes, dimensions }, &[total])?;
    let op = exact_binary_op(g, g.type_of(x))?;
    g.add(Op::Binary(op), &[x, spread])
}

/// The reduction of values and indices that JAX writes for `argmax` and `argmin`.
pub(super) fn arg_max(g: &mut Generator<'_>) -> Option<InstrId> {
    let x = g.any(1)?;
    let (ty, dimension) = (g.type_of(x), g.random.below(g.dims(x).len()));
    let iota =
        g.add(Op::Iota { shape: g.shape(x).with_element_type(ElementType::S32), dimension }, &[])?;
    let (better, worst) =
        g.random.pick(&[(Direction::Gt, Scalar::lowest(ty)), (Direction::Lt, Scalar::highest(ty))]);
    let reducer = g.callee(
        &[ty, ElementType::S32, ty, ElementType::S32].map(Shape::scalar),
        |g, parameters| {
            let &[a, i, b, j] = parameters else { return None };
            let tests = [
                (better, a, b),
                (Direction::Ne, a, a),
                (Direction::Eq, a, b),
                (Direction::Lt, i, j),
            ];
            let [wins, is_nan, ties, is_earlier] =
                tests.map(|(direction, x, y)| g.add(Op::Compare(direction.into()), &[x, y]));
            let keeps_value = g.add(Op::Binary(BinaryOp::Or), &[wins?, is_nan?])?;
            let wins_tie = g.add(Op::Binary(BinaryOp::And), &[ties?, is_earlier?])?;
            let keeps_index = g.add(Op::Binary(BinaryOp::Or), &[keeps_value, wins_tie])?;
            let kept = [
                g.add(Op::Select, &[keeps_value, a, b])?,
                g.add(Op::Select, &[keeps_index, i, j])?,
            ];
            g.add(Op::Tuple, &kept)
        },
    )?;
    let initial = [g.splat(ty, &[], worst)?, g.splat(ElementType::S32, &[], Scalar::Signed(0))?];
    g.add(
        Op::Reduce { dimensions: Dims::from_elem(dimension, 1), reducer },
        &[x, iota, initial[0], initial[1]],
    )
}

/// A window over `dims` that is more than one element in at most about two of them.
pub(super) fn window(g: &mut Generator<'_>, dims: &[usize], may_reverse: bool) -> Window {
    let dim = |_| {
        let random = &mut g.random;
        let dim = WindowDim {
            size: random.pick(&[1, 2, 2, 3, 3, 4]),
            stride: random.pick(&[1, 1, 1, 2, 2, 3]),
            padding_low: random.pick(&[0, 0, 1, 1, 2, -1]),
            padding_high: random.pick(&[0, 0, 1, 1, 3, -1]),
            window_dilation: random.pick(&[1, 1, 1, 1, 2]),
            base_dilation: random.pick(&[1, 1, 1, 1, 1, 2, 3]),
            reversed: random.percent(15) && may_reverse,
        };
        let is_used = random.below(dims.len()) < 2;
        g.optionally(|_| is_used.then_some(dim)).unwrap_or(WindowDim::of_size(1))
    };
    dims.iter().map(dim).collect()
}

pub(super) fn reduce_window(g: &mut Generator<'_>) -> Option<InstrId> {
    let x = g.any(1)?;
    let Reducer { computation, operand, initial, .. } = reducer_for(g, x, 16)?;
    let window = window(g, &g.dims(x), false);
    g.add(Op::ReduceWindow { window, reducer: computation }, &[operand, initial])
}

/// A running reduction, from either end, as a window that is as long as its dimension.
pub(super) fn cumulative(g: &mut Generator<'_>) -> Option<InstrId> {
    let x = g.any(1)?;
    let dims = g.dims(x);
    let along = g.random.below(dims.len());
    (1..=200).contains(&dims[along]).then_some(())?;
    let Reducer { computation, operand, initial, .. } = reducer_for(g, x, 16)?;
    let reach = dims[along] as i64 - 1;
    let (padding_low, padding_high) = g.random.pick(&[(reach, 0), (0, reach)]);
    let mut window = vec![WindowDim::of_size(1); dims.len()];
    window[along] = WindowDim { padding_low, padding_high, ..WindowDim::of_size(dims[along]) };
    g.add(Op::ReduceWindow { window: window.into(), reducer: computation }, &[operand, initial])
}

pub(super) fn select_and_scatter(g: &mut Generator<'_>) -> Option<InstrId> {
    let x = g.any(1)?;
    let (ty, direction) = (
        g.type_of(x),
        g.random.pick(&[Direction::Ge, Direction::Ge, Direction::Le, Direction::Gt]),
    );
    let select = g.callee(&[ty; 2].map(Shape::scalar), |g, pair| {
        g.add(Op::Compare(direction.into()), pair)
    })?;
    let Reducer { computation, operand, initial, .. } = reducer_for(g, x, 32)?;
    let window = window(g, &g.dims(x), false);
    let pooled = g.add(
        Op::ReduceWindow { window: window.clone(), reducer: computation },
        &[operand, initial],
    )?;
    let source = g.summable_like(ty, &g.dims(pooled))?;
    g.add(Op::SelectAndScatter { window, select, scatter: computation }, &[x, source, initial])
}

pub(super) fn sort(g: &mut Generator<'_>) -> Option<InstrId> {
    let x = g.any(1)?;
    let (dims, total_order) = (g.dims(x), g.random.percent(50) && g.type_of(x).is_float());
    let mut operands = vec![if total_order { g.with_known_bits(x)? } else { x }];
    for _ in 0..g.random.pick(&[0, 1, 1, 2]) {
        let ty = g.element_type();
        operands.push(g.like(ty, &dims)?);
    }
    let parameters: Vec<_> =
        operands.iter().flat_map(|&id| [g.type_of(id); 2]).map(Shape::scalar).collect();
    let comparator = g.callee(&parameters, |g, parameters| {
        let direction = if g.random.percent(85) {
            g.random.pick(&[Direction::Lt, Direction::Gt])
        } else {
            g.random.pick(&DIRECTIONS)
        };
        let mut keys = [parameters[0], parameters[1]];
        if g.random.percent(25) && !total_order {
            let op = exact_binary_op(g, g.type_of(keys[0]))?;
            keys = [g.with_constant(op, keys[0], 3)?, g.with_constant(op, keys[1], 3)?];
        }
        keys.rotate_left(g.random.pick(&[0, 0, 1]));
        let first = g.add(Op::Compare(Comparison { direction, total_order }), &keys)?;
        if parameters.len() == 2 || g.random.percent(70) {
            return Some(first);
        }
        let tie =
            g.add(Op::Compare(Comparison { direction: Direction::Eq, total_order }), &keys)?;
        let second = g.add(Op::Compare(Direction::Lt.into()), &parameters[2..4])?;
        g.add(Op::Select, &[tie, second, first])
    })?;
    let dimension = g.random.below(dims.len());
    g.add(Op::Sort { dimension, comparator }, &operands)
}

pub(super) fn top_k(g: &mut Generator<'_>) -> Option<InstrId> {
    let x = g.any(1)?;
    let (x, length) = (g.with_known_bits(x)?, *g.dims(x).last()?);
    let (k, largest) = (g.length(length), g.random.percent(70));
    g.add(Op::TopK { k, largest }, &[x])
}
