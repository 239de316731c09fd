//! Builds a program one step at a time. A step proposes an op with random attributes, and is
//! dropped if shape inference refuses it.

mod contraction;
mod control;
mod elementwise;
mod indexing;
mod movement;
mod operands;
mod reduction;

use xla_hlo::{
    Alias, ArrayShape, Computation, ComputationId, Dims, ElementType, Emitter, InstrId, Layout,
    Literal, Module, Op, Shape, ShapeIndex,
};

use super::case::Features;
use super::random::Random;

pub(super) struct Program {
    pub module: Module,
    pub arguments: Vec<Literal>,
    /// For each argument, the first that is passed in the same buffer.
    pub sources: Vec<usize>,
    /// For each result, whether it must match bit for bit.
    pub is_exact: Vec<bool>,
}

type Step = fn(&mut Generator<'_>) -> Option<InstrId>;

/// Each kind of step, and how often it is tried.
const STEPS: &[(usize, Step)] = &[
    (8, elementwise::unary),
    (18, elementwise::binary),
    (3, elementwise::compare),
    (4, elementwise::select),
    (2, elementwise::clamp),
    (6, elementwise::convert),
    (2, elementwise::bitcast),
    (1, elementwise::reduce_precision),
    (1, elementwise::map),
    (5, movement::broadcast),
    (6, movement::reshape),
    (6, movement::transpose),
    (2, movement::reverse),
    (5, movement::slice),
    (4, movement::concatenate),
    (4, movement::pad),
    (1, movement::pass_through),
    (3, indexing::dynamic_slice),
    (5, indexing::dynamic_update_slice),
    (3, indexing::gather),
    (3, indexing::scatter),
    (5, contraction::dot),
    (3, contraction::convolution),
    (6, reduction::reduce),
    (3, reduction::reduce_and_spread),
    (2, reduction::arg_max),
    (3, reduction::reduce_window),
    (1, reduction::cumulative),
    (2, reduction::select_and_scatter),
    (2, reduction::sort),
    (1, reduction::top_k),
    (4, control::while_loop),
    (2, control::conditional),
    (1, control::call),
];

/// What all the computations of one program share.
struct Shared<'a> {
    program: Program,
    features: &'a mut Features,
    /// The most elements in an array.
    most_elements: usize,
    /// Most arrays have this type, so that ops can be chained and fused.
    usual_type: ElementType,
    /// Whether floats are 64 bits wide and change continuously, so that differences show their slopes.
    is_smooth: bool,
}

/// Builds one computation.
struct Generator<'a> {
    shared: Shared<'a>,
    computation: Computation,
    /// The arrays that later steps may use, each with a tag that does not depend on other steps.
    values: Vec<(InstrId, u64)>,
    /// Those that hold only small whole numbers.
    summable: Vec<InstrId>,
    random: Random,
    /// 0 in the entry computation.
    nesting: usize,
}

pub(super) fn generate(mut random: Random, features: &mut Features, is_smooth: bool) -> Program {
    let program = Program {
        module: Module::new("fuzz"),
        arguments: vec![],
        sources: vec![],
        is_exact: vec![],
    };
    // A few programs are large enough to be split among threads.
    let most_elements =
        if random.below(200) == 0 { 1 << 17 } else { random.pick(&[64, 256, 256, 1024, 4096]) };
    let usual_type =
        if random.percent(40) { ElementType::F32 } else { operands::any_type(&mut random) };
    let (most_elements, usual_type) = match is_smooth {
        true => (64, if random.percent(80) { ElementType::F64 } else { ElementType::C128 }),
        false => (most_elements, usual_type),
    };
    let steps = 1 + random.below(if most_elements > 4096 { 5 } else { 20 });
    let mut g = Generator {
        shared: Shared { program, features, most_elements, usual_type, is_smooth },
        computation: Computation::new("main"),
        values: Vec::new(),
        summable: Vec::new(),
        random,
        nesting: 0,
    };
    g.take_steps(steps);
    g.finish()
}

impl Generator<'_> {
    fn take_steps(&mut self, count: usize) {
        let total = STEPS.iter().map(|(weight, _)| weight).sum();
        for _ in 0..count {
            self.optionally(|g| {
                let tag = g.random.next();
                let mut choices =
                    STEPS.iter().flat_map(|&(weight, step)| std::iter::repeat_n(step, weight));
                let id = choices.nth(g.random.below(total))?(g)?;
                g.offer(id, tag);
                Some(())
            });
        }
    }

    /// Runs `feature`, on random numbers of its own, unless the case leaves it out.
    fn optionally<T>(&mut self, feature: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let tag = self.random.next();
        self.shared.features.allows(tag).then(|| self.apart(tag, feature))?
    }

    /// Runs `work` without using up any of the caller's random numbers.
    fn apart<T>(&mut self, seed: u64, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.random, Random::new(seed));
        let result = work(self);
        self.random = outer;
        result
    }

    /// Lets later steps use `id`, or each of its elements.
    fn offer(&mut self, id: InstrId, tag: u64) {
        match self.computation[id].shape.as_tuple().map(<[Shape]>::len) {
            None => self.values.push((id, tag)),
            Some(length) => (0..length).for_each(|index| {
                if let Some(element) = self.add(Op::GetTupleElement(index), &[id]) {
                    self.offer(element, Random::mix(tag, index as u64));
                }
            }),
        }
    }

    /// Appends an instruction, if it is valid and not too large.
    fn add(&mut self, op: Op, operands: &[InstrId]) -> Option<InstrId> {
        let shapes: Vec<_> = operands.iter().map(|&id| &self.computation[id].shape).collect();
        let shape = xla_hlo::infer(&self.shared.program.module, &op, &shapes).ok()?;
        let is_small = |array: &&ArrayShape| bulk(array.dims()) <= 2 * self.shared.most_elements;
        shape.arrays().iter().all(is_small).then_some(())?;
        let rounds = matches!(op, Op::ReducePrecision { .. } | Op::BitcastConvert(_));
        let has_allowed_types =
            shape.arrays().iter().all(|array| self.allows(array.element_type()));
        (has_allowed_types && !(self.shared.is_smooth && rounds)).then_some(())?;
        let only_moves = matches!(
            op,
            Op::Reshape(_)
                | Op::Transpose(_)
                | Op::Slice(_)
                | Op::Reverse(_)
                | Op::Broadcast { .. }
        );
        let id = Emitter::new(&mut self.shared.program.module, &mut self.computation)
            .add(op, operands)
            .ok()?;
        self.summable.extend((only_moves && self.summable.contains(&operands[0])).then_some(id));
        Some(id)
    }

    fn allows(&self, ty: ElementType) -> bool {
        !self.shared.is_smooth || !ty.real_type().is_float() || ty.real_type() == ElementType::F64
    }

    fn shape(&self, id: InstrId) -> ArrayShape {
        self.computation[id].array().clone()
    }

    fn dims(&self, id: InstrId) -> Dims {
        self.computation[id].array().dims().into()
    }

    fn type_of(&self, id: InstrId) -> ElementType {
        self.computation[id].array().element_type()
    }

    /// Builds a callee, whose steps may use its parameters.
    fn callee(
        &mut self,
        parameters: &[Shape],
        body: impl FnOnce(&mut Self, &[InstrId]) -> Option<InstrId>,
    ) -> Option<ComputationId> {
        let outer = std::mem::replace(&mut self.computation, Computation::new("callee"));
        let (values, summable) =
            (std::mem::take(&mut self.values), std::mem::take(&mut self.summable));
        self.nesting += 1;
        let parameter = |(index, shape): (usize, &Shape)| {
            self.add(Op::Parameter { index, shape: shape.clone() }, &[])
        };
        let parameters: Option<Vec<_>> = parameters.iter().enumerate().map(parameter).collect();
        let root = parameters.and_then(|parameters| body(self, &parameters));
        self.nesting -= 1;
        (self.values, self.summable) = (values, summable);
        let mut inner = std::mem::replace(&mut self.computation, outer);
        inner.set_root(root?);
        Some(self.shared.program.module.push(inner))
    }

    fn finish(mut self) -> Program {
        let mut results = Vec::new();
        let salt = self.random.next();
        for (id, tag) in self.values.clone() {
            self.apart(Random::mix(tag, salt), |g| {
                let is_used = g.computation.iter().any(|(_, instr)| instr.operands.contains(&id));
                if g.random.percent(12) || !is_used {
                    results.extend(g.optionally(|_| Some((id, true))));
                }
                if g.random.percent(6) {
                    results.extend(
                        g.optionally(|g| Some((elementwise::transcendental(g, id)?, false))),
                    );
                }
            });
        }
        let (results, is_exact): (Vec<_>, _) = results.into_iter().unzip();
        self.shared.program.is_exact = is_exact;
        let root = match results[..] {
            [only] if salt.is_multiple_of(2) => only,
            _ => self.add(Op::Tuple, &results).expect("any arrays make a tuple"),
        };
        self.computation.set_root(root);
        self.optionally(|g| g.random.percent(50).then(|| g.alias(&results)));
        self.optionally(|g| g.random.percent(10).then(|| g.lay_out()));
        let mut program = self.shared.program;
        program.module.push(self.computation);
        program
    }

    /// Lets each result take over an argument of the same shape.
    fn alias(&mut self, results: &[InstrId]) {
        let mut free = self.random.permutation(self.computation.parameters().len());
        for (index, &result) in results.iter().enumerate() {
            let fits = |&parameter: &usize| {
                self.shape(self.computation.parameters()[parameter]) == self.shape(result)
            };
            if let Some(place) = free.iter().position(fits) {
                let output = if self.computation.root() == result {
                    ShapeIndex::default()
                } else {
                    ShapeIndex::default().child(index)
                };
                let alias = Alias {
                    output,
                    parameter: free.remove(place),
                    parameter_index: ShapeIndex::default(),
                };
                self.shared.program.module.input_output_alias.push(alias);
            }
        }
    }

    /// Gives the parameters and results random layouts.
    fn lay_out(&mut self) {
        const VALID: &str = "a permutation of the dimensions is a layout";
        let (mut signature, salt) = (self.computation.signature(), self.random.next());
        let program = &mut self.shared.program;
        let reordered = |shape: &Shape, tag: usize| {
            let array = shape.as_array().expect("parameters and results are arrays");
            let order = Random::new(Random::mix(salt, tag as u64)).permutation(array.rank());
            Shape::from(array.with_layout(Layout::new(&order).expect(VALID)).expect(VALID))
        };
        for (index, shape) in signature.parameters.iter_mut().enumerate() {
            *shape = reordered(shape, program.sources[index]);
            program.arguments[index] = program.arguments[index].relayout(shape).expect(VALID);
        }
        signature.result = match signature.result.as_tuple() {
            Some(elements) => {
                Shape::tuple(elements.iter().zip(0..).map(|(shape, tag)| reordered(shape, tag)))
                    .expect(VALID)
            }
            None => reordered(&signature.result, 0),
        };
        program.module.entry_layout = Some(signature);
    }
}

/// The number of elements, with empty dimensions counted as 1: a reduction can bring them back.
fn bulk(dims: &[usize]) -> usize {
    dims.iter().fold(1, |product, &size| product.saturating_mul(size.max(1)))
}

/// `values`, with the one at position `i` moved to `places[i]`.
fn placed(values: &[usize], places: &[usize]) -> Dims {
    let mut result = Dims::from_elem(0, values.len());
    values.iter().zip(places).for_each(|(&value, &place)| result[place] = value);
    result
}
