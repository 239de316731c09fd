//! `while-loop-sparse-sums`: a loop that adds an array of mostly zeros to its state touches only the rest.
//!
//! That is how JAX writes the gradient of a lookup in a loop. Adding 0 changes only -0, and no sum is -0
//! unless both terms are. So this is exact once the state has no -0, and until then the old loop runs.

use std::sync::Arc;

use xla_hlo::{
    ArrayShape, BinaryOp, Comparison, Computation, Dims, Direction, ElementType, Emitter,
    InferError, InstrId, Module, Op, Scatter, Shape,
};

use super::{Fate, Loop, Rebuilt, add_loop, element_read, rewrite_loops};
use crate::passes::rewriter::Rewriter;

type Emitted<T = InstrId> = Result<T, InferError>;
const WELL_FORMED: &str = "each window has been in an array of this shape";

/// A write must cover less than this part of the array.
const SPARSE: usize = 8;
/// Bounds the writes in one sum.
const MOST_WRITES: usize = 64;

pub(crate) fn run(module: &Module) -> Option<Module> {
    rewrite_loops(module, rewrite)
}

/// An array that is 0 outside a few windows.
enum Sparse {
    Zeros,
    /// A `dynamic-update-slice`, `scatter` or `pad`.
    Written(Box<Sparse>, InstrId),
    Sum(Box<[Sparse; 2]>),
}

fn rewrite(r: &mut Rewriter<'_>, old: &Loop) -> Option<InstrId> {
    let (body, width) = (&*old.body, old.next().len());
    let is_tested =
        |index| old.condition.iter().any(|(id, _)| element_read(&old.condition, id) == Some(index));
    let mut sums: Vec<_> =
        (0..width).filter_map(|index| Some((index, terms(body, index)?))).collect();
    let is_clean = |index: usize| has_no_negative_zero(r, old.initial, index);
    let can_test = |index: usize| {
        !old.has_effects && body[old.next()[index]].array().element_type().is_float()
    };
    sums.retain(|&(index, _)| !is_tested(index) && (is_clean(index) || can_test(index)));
    if sums.is_empty() {
        return None;
    }
    let doubtful: Vec<_> = sums.iter().map(|sum| sum.0).filter(|&index| !is_clean(index)).collect();
    let start =
        if doubtful.is_empty() { old.initial } else { while_any_negative_zero(r, old, &doubtful) };

    // Writes that may overlap are made in a spare array of zeros, which is cleared again after.
    let mut initial: Vec<_> = (0..width).map(|index| super::element_of(r, start, index)).collect();
    for (index, terms) in &sums {
        let shape = body[old.next()[*index]].array();
        let zero =
            r.add(Op::constant(xla_hlo::Literal::from_scalar(shape.element_type(), 0.into())), &[]);
        let spares = terms.iter().map(|term| term.spares_to_add(body)).sum();
        initial.extend(std::iter::repeat_n(r.repeat(zero, shape.dims()), spares));
    }
    let initial = r.add(Op::Tuple, &initial);
    let shape = r[initial].shape.clone();
    let [condition, mut new] =
        [&*old.condition, body].map(|each| Rebuilt::new(each, &shape, |_| Fate::Keep));
    let mut next: Vec<_> = old.next().iter().map(|id| new.values[id.index()]).collect();
    let e = r.emitter(&mut new.computation);
    let mut writer =
        Writer { e, old: body, values: &new.values, state: new.state, next: &mut next };
    for (index, terms) in &sums {
        let first = writer.e.element(writer.state, *index).expect(WELL_FORMED);
        writer.next[*index] = terms
            .iter()
            .try_fold(first, |sum, term| writer.add(sum, term, &mut Vec::new()))
            .expect(WELL_FORMED);
    }
    let result = add_loop(r, initial, condition, new.giving(&next));
    let elements: Vec<_> =
        (0..width).map(|index| r.add(Op::GetTupleElement(index), &[result])).collect();
    Some(r.add(Op::Tuple, &elements))
}

/// What the body adds to an element of the state, in order, if it does nothing else to it.
fn terms(body: &Computation, index: usize) -> Option<Vec<Sparse>> {
    let (mut id, mut terms, mut budget) =
        (body[body.root()].operands[index], Vec::new(), MOST_WRITES);
    while element_read(body, id) != Some(index) {
        let (Op::Binary(BinaryOp::Add), &[a, b]) = body.parts(id) else { return None };
        let (rest, term) = [(a, b), (b, a)]
            .into_iter()
            .find_map(|(rest, term)| Some((rest, Sparse::of(body, term, &mut budget)?)))?;
        terms.insert(0, term);
        id = rest;
    }
    terms.iter().any(|term| !matches!(term, Sparse::Zeros)).then_some(terms)
}

impl Sparse {
    fn of(body: &Computation, id: InstrId, budget: &mut usize) -> Option<Self> {
        *budget = budget.checked_sub(1)?;
        let is_small = |part: InstrId| {
            SPARSE * body[part].array().element_count() < body[id].array().element_count()
        };
        let is_zero = |id: InstrId| matches!(&body[id].op, Op::Constant(value) if value.bytes().iter().all(|&byte| byte == 0));
        Some(match body.parts(id) {
            (Op::Broadcast { .. }, &[value]) if is_zero(value) => Self::Zeros,
            (Op::DynamicUpdateSlice, &[under, part, ..]) | (Op::Scatter(_), &[under, _, part])
                if is_small(part) =>
            {
                Self::Written(Self::of(body, under, budget)?.into(), id)
            }
            (Op::Pad(padding), &[part, filler])
                if is_small(part)
                    && is_zero(filler)
                    && padding
                        .iter()
                        .all(|dim| dim.low >= 0 && dim.high >= 0 && dim.interior == 0) =>
            {
                Self::Written(Self::Zeros.into(), id)
            }
            (Op::Binary(BinaryOp::Add), &[a, b]) => {
                Self::Sum([Self::of(body, a, budget)?, Self::of(body, b, budget)?].into())
            }
            _ => return None,
        })
    }

    /// The write, if it is one window among zeros.
    fn lone_write(&self, body: &Computation) -> Option<InstrId> {
        let Self::Written(under, id) = self else { return None };
        (matches!(**under, Self::Zeros) && !matches!(body[*id].op, Op::Scatter(_))).then_some(*id)
    }

    fn spares_to_add(&self, body: &Computation) -> usize {
        if matches!(self, Self::Zeros) || self.lone_write(body).is_some() {
            0
        } else {
            1 + self.spares_to_make(body)
        }
    }

    fn spares_to_make(&self, body: &Computation) -> usize {
        match self {
            Self::Zeros => 0,
            Self::Written(under, _) => under.spares_to_make(body),
            Self::Sum(terms) => terms[0].spares_to_make(body) + terms[1].spares_to_add(body),
        }
    }
}

/// Where a write goes, in the new body.
#[derive(Clone)]
enum Window {
    Slice { starts: Vec<InstrId>, part: ArrayShape },
    Scattered { scatter: Arc<Scatter>, indices: InstrId, part: ArrayShape },
}

struct Writer<'a> {
    e: Emitter<'a>,
    old: &'a Computation,
    values: &'a [InstrId],
    state: InstrId,
    /// The next state so far. The first spare array that is not yet in use comes after it.
    next: &'a mut Vec<InstrId>,
}

impl Writer<'_> {
    /// `total + term`. Notes the windows that it touches.
    fn add(&mut self, mut total: InstrId, term: &Sparse, touched: &mut Vec<Window>) -> Emitted {
        if let Some(write) = term.lone_write(self.old) {
            let (window, part) = self.window(write)?;
            touched.push(window.clone());
            return self.add_within(&window, total, part);
        } else if let Sparse::Zeros = term {
            return Ok(total);
        }
        let (index, mut windows) = (self.next.len(), Vec::new());
        let zeros = self.e.element(self.state, index)?;
        self.next.push(zeros);
        let mut spare = self.make(zeros, term, &mut windows)?;
        // Each window is cleared at once, so that where two overlap the second adds 0.
        for window in &windows {
            let part = self.read(window, spare)?;
            total = self.add_within(window, total, part)?;
            let nothing = self.e.splat(&self.e.array(part)?, 0)?;
            spare = self.write(window, spare, nothing)?;
        }
        self.next[index] = spare;
        touched.extend(windows);
        Ok(total)
    }

    /// Makes `term` in an array of zeros, but for the sign of its own zeros.
    fn make(&mut self, zeros: InstrId, term: &Sparse, touched: &mut Vec<Window>) -> Emitted {
        match term {
            Sparse::Zeros => Ok(zeros),
            Sparse::Sum(terms) => {
                let first = self.make(zeros, &terms[0], touched)?;
                self.add(first, &terms[1], touched)
            }
            Sparse::Written(under, write) => {
                let (under, (window, part)) =
                    (self.make(zeros, under, touched)?, self.window(*write)?);
                touched.push(window.clone());
                match window {
                    Window::Scattered { scatter, indices, .. } => {
                        self.e.add(Op::Scatter(scatter), &[under, indices, part])
                    }
                    Window::Slice { .. } => self.write(&window, under, part),
                }
            }
        }
    }

    /// Where an instruction of the old body writes, and what.
    fn window(&mut self, write: InstrId) -> Emitted<(Window, InstrId)> {
        let operands: Vec<_> =
            self.old[write].operands.iter().map(|id| self.values[id.index()]).collect();
        let (starts, part) = match &self.old[write].op {
            Op::Scatter(scatter) => {
                let (scatter, part) = (Arc::clone(scatter), self.e.array(operands[2])?);
                return Ok((
                    Window::Scattered { scatter, indices: operands[1], part },
                    operands[2],
                ));
            }
            Op::Pad(padding) => {
                let starts = padding
                    .iter()
                    .map(|dim| self.e.splat(&ArrayShape::scalar(ElementType::S64), dim.low));
                (starts.collect::<Emitted<_>>()?, operands[0])
            }
            _ => (operands[2..].to_vec(), operands[1]),
        };
        Ok((Window::Slice { starts, part: self.e.array(part)? }, part))
    }

    fn add_within(&mut self, window: &Window, total: InstrId, part: InstrId) -> Emitted {
        let before = self.read(window, total)?;
        let sum = self.e.binary(BinaryOp::Add, before, part)?;
        self.write(window, total, sum)
    }

    fn read(&mut self, window: &Window, array: InstrId) -> Emitted {
        match window {
            Window::Slice { starts, part } => {
                self.e.add(Op::DynamicSlice(part.dims().into()), &[&[array], &starts[..]].concat())
            }
            Window::Scattered { scatter, indices, part } => {
                self.e.add(Op::Gather(scatter.as_gather(part.dims()).into()), &[array, *indices])
            }
        }
    }

    fn write(&mut self, window: &Window, array: InstrId, new: InstrId) -> Emitted {
        match window {
            Window::Slice { starts, .. } => {
                self.e.add(Op::DynamicUpdateSlice, &[&[array, new], &starts[..]].concat())
            }
            Window::Scattered { scatter, indices, part } => {
                let scalars = [(); 2].map(|()| Shape::scalar(part.element_type()));
                let combiner = self
                    .e
                    .subcomputation("replace", &scalars, |_, parameters| Ok(parameters[1]))?;
                self.e.add(
                    Op::Scatter(Scatter { combiner, ..Scatter::clone(scatter) }.into()),
                    &[array, *indices, new],
                )
            }
        }
    }
}

fn has_no_negative_zero(r: &Rewriter<'_>, state: InstrId, index: usize) -> bool {
    let (Op::Tuple, elements) = r.parts(state) else { return false };
    let value = r.repeated_scalar(elements[index]).map(|scalar| &r[scalar].op);
    let is_plain = |part: f64| part != 0.0 || part.is_sign_positive();
    r[elements[index]].array().element_type().is_integer()
        || matches!(value, Some(Op::Constant(value)) if value.scalars().map(|x| x.to_complex()).all(|z| is_plain(z.re) && is_plain(z.im)))
}

/// The old loop, for as long as one of these elements of its state holds a -0.
fn while_any_negative_zero(r: &mut Rewriter<'_>, old: &Loop, elements: &[usize]) -> InstrId {
    let shape = r[old.initial].shape.clone();
    let [mut condition, body] =
        [&old.condition, &old.body].map(|each| Rebuilt::new(each, &shape, |_| Fate::Keep));
    let (state, goes_on) = (condition.state, condition.computation.root());
    let mut e = r.emitter(&mut condition.computation);
    let mut emit = || {
        let (flag, scalars) = (
            ArrayShape::scalar(ElementType::Pred),
            [(); 2].map(|()| Shape::scalar(ElementType::Pred)),
        );
        let reducer =
            e.subcomputation("or", &scalars, |e, both| e.binary(BinaryOp::Or, both[0], both[1]))?;
        let mut any = e.splat(&flag, false)?;
        for &index in elements {
            let array = e.element(state, index)?;
            let negative_zero = e.splat(&e.array(array)?, -0.0)?;
            let found = e.add(
                Op::Compare(Comparison { direction: Direction::Eq, total_order: true }),
                &[array, negative_zero],
            )?;
            let dimensions = Dims::from_iter(0..e.array(array)?.rank());
            any = e.add(Op::Reduce { dimensions, reducer }, &[found, any])?;
        }
        e.binary(BinaryOp::And, goes_on, any)
    };
    let root = emit().expect("the elements are arrays of floats");
    condition.computation.set_root(root);
    add_loop(r, old.initial, condition, body)
}

#[cfg(test)]
mod tests {
    use xla_hlo::{Literal, Op};

    use super::run;
    use crate::passes::dce;
    use crate::passes::testing::{check_unchanged, count, parse};

    /// Rounds `i` of `x + term`, where rows `i` and `i / 2` of `term` come from `rows`.
    fn program(first: &str, term: &str) -> String {
        let state = "(s32[], f32[40,2], f32[5,2])";
        format!(
            "sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }}
            more {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0  n = s32[] constant(4)
              ROOT go = compare(i, n), direction=LT }}
            round {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0  x = get-tuple-element(s), index=1
              rows = get-tuple-element(s), index=2  o = s32[] constant(0)  one = s32[] constant(1)
              two = s32[] constant(2)  half = divide(i, two)  next = add(i, one)
              zero = f32[] constant(0)  zeros = f32[40,2] broadcast(zero), dimensions={{}}
              row = dynamic-slice(rows, i, o), dynamic_slice_sizes={{1,2}}
              pair = dynamic-slice(rows, i, o), dynamic_slice_sizes={{2,2}}
              here = dynamic-update-slice(zeros, row, i, o)  there = dynamic-update-slice(zeros, pair, half, o)
              places = s32[2] broadcast(half), dimensions={{}}
              twice = scatter(zeros, places, pair), update_window_dims={{1}}, inserted_window_dims={{0}},
                scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=sum
              {term}  y = add(x, term)  ROOT t = tuple(next, y, rows) }}
            ENTRY main {{ given = f32[40,2] parameter(0)  rows = f32[5,2] parameter(1)  o = s32[] constant(0)
              zero = f32[] constant(0)  zeros = f32[40,2] broadcast(zero), dimensions={{}}  s = tuple(o, {first}, rows)
              end = while(s), condition=more, body=round  ROOT x = get-tuple-element(end), index=1 }}"
        )
    }

    #[test]
    fn every_bit_is_kept_and_no_round_adds_whole_arrays() {
        let rows = Literal::matrix(&[
            [-0.0f32, 1e8],
            [-0.0, 3.0],
            [0.1, -1e8],
            [f32::INFINITY, 0.7],
            [-0.0, 5.0],
        ]);
        let terms = [
            "term = dynamic-update-slice(zeros, row, i, o)",
            "term = pad(row, zero), padding=2_37x0_0",
            "term = add(here, there)",
            "term = dynamic-update-slice(there, row, i, o)",
            "inner = add(twice, here)  term = add(there, inner)",
        ];
        for (term, first) in terms.into_iter().flat_map(|term| [(term, "zeros"), (term, "given")]) {
            let before = parse(&program(first, term));
            let after = run(&before).and_then(|after| dce::run(&after)).unwrap();
            xla_hlo::verify(&after).unwrap();
            assert!(run(&after).is_none());
            assert_eq!(
                count(&after, |op| matches!(op, Op::While { .. })),
                if first == "zeros" { 1 } else { 2 }
            );
            let mut instrs = after.iter().flat_map(|(_, computation)| computation.iter());
            let adds_whole = instrs
                .any(|(_, instr)| instr.op.name() == "add" && instr.array().element_count() == 80);
            assert_eq!(adds_whole, first == "given");
            for given in [-0.0f32, 0.3] {
                let arguments = [Literal::matrix(&[[given; 2]; 40]), rows.clone()];
                let [want, got] =
                    [&before, &after].map(|module| xla_eval::evaluate(module, &arguments).unwrap());
                assert_eq!(want.bytes(), got.bytes(), "{term} from {given}");
            }
        }
    }

    #[test]
    fn a_dense_term_stays() {
        check_unchanged(run, &program("zeros", "term = add(here, x)"));
    }
}
