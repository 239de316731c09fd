//! Each op's dimensions as factors, as `einsum` has them. Both propagation and partitioning follow from these.

mod candidates;
mod contraction;
mod indexing;
mod reshape;

use smallvec::SmallVec;
use xla_hlo::{ArrayShape, BinaryOp, Computation, Module, Op, WindowDim};

use crate::gcd;
use crate::grid::Atoms;

/// Ties together the dimensions of an op's operands and results, which are its tensors, in that order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rule {
    pub factors: Vec<Factor>,
    /// The factors of each dimension of each tensor, the major one first. What they leave out is needed whole.
    pub tensors: Vec<SmallVec<[SmallVec<[usize; 1]>; 4]>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Factor {
    /// A split must divide this.
    pub size: usize,
    pub role: Role,
}

/// What it takes to split a factor.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// Nothing, or only the shard's offset.
    Free,
    /// Each shard gives a term of the result.
    Reduced(BinaryOp),
    /// Each shard gives a candidate for the result, as in `argmax`.
    Candidates,
    /// Each shard needs the edges of its neighbours.
    Halo(Reach),
    /// The shards change places.
    Reversed,
    /// It cannot be split, but shardings pass along it.
    Whole,
    /// It is split just so: the edge of a manual region.
    Fixed(Atoms),
}

/// Element `o` of a result reads `extent` elements of the first operand, from `start + o * stride`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reach {
    pub dimension: usize,
    pub sizes: [usize; 2],
    pub start: i64,
    pub stride: usize,
    pub extent: usize,
}

impl Reach {
    /// How many elements a shard reads, when there are `shards`.
    pub fn length(&self, shards: usize) -> usize {
        (self.sizes[1] / shards - 1) * self.stride + self.extent
    }

    /// How much further into its own part each shard starts reading than the one before.
    pub fn drift(&self, shards: usize) -> i64 {
        (self.sizes[1] / shards * self.stride) as i64 - (self.sizes[0] / shards) as i64
    }

    /// What the shards need from before and after their own parts, if their neighbours have all of that.
    pub fn halos(&self, shards: usize) -> Option<[usize; 2]> {
        let own = (self.sizes[0] / shards) as i64;
        let starts = [self.start, self.start + self.drift(shards) * (shards as i64 - 1)];
        let halos = [
            -starts[0].min(starts[1]),
            starts[0].max(starts[1]) + self.length(shards) as i64 - own,
        ];
        halos.iter().all(|&halo| halo <= own).then(|| halos.map(|halo| halo.max(0) as usize))
    }
}

/// A dimension of a tensor.
type Place = (usize, usize);

struct Builder<'a> {
    rule: Rule,
    shapes: &'a [ArrayShape],
}

impl Builder<'_> {
    fn size(&self, (tensor, dimension): Place) -> usize {
        self.shapes[tensor].dims()[dimension]
    }

    fn factor_of_size(&mut self, size: usize, role: Role, places: impl IntoIterator<Item = Place>) {
        places
            .into_iter()
            .for_each(|(tensor, d)| self.rule.tensors[tensor][d].push(self.rule.factors.len()));
        self.rule.factors.push(Factor { size, role });
    }

    fn factor(&mut self, role: Role, places: impl IntoIterator<Item = Place, IntoIter: Clone>) {
        let places = places.into_iter();
        self.factor_of_size(
            places.clone().fold(0, |size, place| gcd(size, self.size(place))),
            role,
            places,
        );
    }

    /// One factor for this dimension of every tensor that has it.
    fn shared(&mut self, role: Role, dimension: usize) {
        let shapes = self.shapes;
        self.factor(
            role,
            (0..shapes.len()).filter(|&t| dimension < shapes[t].rank()).map(|t| (t, dimension)),
        );
    }

    /// The same for each dimension of the first tensor.
    fn aligned(&mut self, role: impl Fn(usize) -> Role) {
        (0..self.shapes[0].rank()).for_each(|dimension| self.shared(role(dimension), dimension));
    }
}

impl Rule {
    /// Everything is needed whole.
    pub fn none(shapes: &[ArrayShape]) -> Self {
        let tensors = shapes.iter().map(|shape| SmallVec::from_elem(SmallVec::new(), shape.rank()));
        Self { factors: Vec::new(), tensors: tensors.collect() }
    }

    /// Tensors of one shape, and scalars.
    pub fn elementwise(shapes: &[ArrayShape]) -> Self {
        let mut b = Builder { rule: Self::none(shapes), shapes };
        (0..shapes.iter().map(ArrayShape::rank).max().unwrap_or(0))
            .for_each(|d| b.shared(Role::Free, d));
        b.rule
    }

    /// The edge of a manual region, where `cut` splits the tensor `outer` of the two.
    pub fn boundary(shapes: &[ArrayShape], outer: usize, cut: &[Atoms], is_passable: bool) -> Self {
        let mut b = Builder { rule: Self::none(shapes), shapes };
        for (d, atoms) in cut.iter().enumerate() {
            let inner = b.size((1 - outer, d));
            if !atoms.is_empty() {
                b.factor_of_size(
                    b.size((outer, d)) / inner.max(1),
                    Role::Fixed(atoms.clone()),
                    [(outer, d)],
                );
            }
            if is_passable && inner > 0 {
                b.factor_of_size(inner, Role::Free, [(0, d), (1, d)]);
            }
        }
        b.rule
    }

    /// The rule of `op`, which has this many operands among the tensors of these shapes.
    pub fn of(module: &Module, op: &Op, shapes: &[ArrayShape], operands: usize) -> Self {
        if op.is_elementwise()
            || matches!(op, Op::Map(_) | Op::OptimizationBarrier | Op::Iota { .. })
        {
            return Self::elementwise(shapes);
        }
        let mut b = Builder { rule: Self::none(shapes), shapes };
        if !shapes.iter().any(|shape| shape.element_count() == 0)
            || matches!(op, Op::Broadcast { .. } | Op::Transpose(_))
        {
            b.describe(module, op, operands);
        }
        b.rule
    }
}

impl Builder<'_> {
    fn describe(&mut self, module: &Module, op: &Op, result: usize) {
        let shapes = self.shapes;
        let rank = shapes.first().map_or(0, ArrayShape::rank);
        let free_unless = |is_whole: bool| if is_whole { Role::Whole } else { Role::Free };
        let reach = |dimension, start: i64, stride: usize, extent: usize| {
            let sizes = [0, result].map(|tensor| shapes[tensor].dims()[dimension]);
            halo(Reach { dimension, sizes, start, stride, extent })
        };
        match op {
            Op::BitcastConvert(_) => {
                (0..rank.min(shapes[1].rank())).for_each(|d| self.shared(Role::Free, d))
            }
            Op::Broadcast { sizes, dimensions } => (0..sizes.len()).for_each(|d| {
                let source = dimensions.iter().position(|&own| own == d);
                self.factor(
                    Role::Free,
                    source.map(|source| (0, source)).into_iter().chain([(1, d)]),
                );
            }),
            Op::Reshape(_) => self.reshape(),
            Op::Transpose(order) => {
                (0..rank).for_each(|d| self.factor(Role::Free, [(0, order[d]), (1, d)]))
            }
            Op::Reverse(reversed) => {
                self.aligned(|d| if reversed.contains(&d) { Role::Reversed } else { Role::Free })
            }
            Op::Slice(ranges) => (0..rank).for_each(|d| match self.size((1, d)) {
                size if size == self.size((0, d)) => self.shared(Role::Free, d),
                1 => self.factor(Role::Reduced(BinaryOp::Add), [(0, d)]),
                _ => self.shared(reach(d, ranges[d].start as i64, ranges[d].stride, 1), d),
            }),
            Op::Pad(padding) => self.aligned(|d| match padding[d] {
                pad if pad == Default::default() => Role::Free,
                pad if pad.interior == 0 => reach(d, pad.low.saturating_neg(), 1, 1),
                _ => Role::Whole,
            }),
            Op::Concatenate(joined) => self.aligned(|d| free_unless(d == *joined)),
            Op::DynamicSlice(_) => self.dynamic_slice(result),
            Op::DynamicUpdateSlice => self.dynamic_update_slice(result),
            Op::Gather(gather) => self.gather(gather),
            Op::Scatter(scatter) => {
                self.scatter(scatter, combiner(&module[scatter.combiner], &shapes[0]))
            }
            Op::Dot(dot) => self.dot(dot),
            Op::Convolution(convolution) => self.convolution(convolution),
            Op::Reduce { dimensions, reducer } => {
                self.reduce(dimensions, &module[*reducer], result)
            }
            Op::ReduceWindow { window, reducer } => self.aligned(|d| match window[d] {
                w if w == WindowDim::of_size(1) => Role::Free,
                w if w.base_dilation == 1 && combiner(&module[*reducer], &shapes[0]).is_some() => {
                    reach(d, w.padding_low.saturating_neg(), w.stride, extent(&w))
                }
                _ => Role::Whole,
            }),
            Op::SelectAndScatter { window, .. } => {
                self.aligned(|d| free_unless(window[d] != WindowDim::of_size(1)))
            }
            Op::Sort { dimension, .. } => self.aligned(|d| free_unless(d == *dimension)),
            Op::TopK { .. } => (0..rank - 1).for_each(|d| self.shared(Role::Free, d)),
            Op::Fft { lengths, .. } => self.aligned(|d| free_unless(d + lengths.len() >= rank)),
            Op::Cholesky { .. } => self.aligned(|d| free_unless(d + 2 >= rank)),
            Op::TriangularSolve(solve) => {
                (0..rank - 2).for_each(|d| self.shared(Role::Free, d));
                let solved = if solve.left_side { rank - 2 } else { rank - 1 };
                (rank - 2..rank)
                    .for_each(|d| self.factor(free_unless(d == solved), [(1, d), (2, d)]));
            }
            Op::CustomCall(_) if let Some(exchange) = op.as_exchange() => {
                (0..rank)
                    .filter(|&d| Some(d) != exchange.kind.dimension())
                    .for_each(|d| self.shared(Role::Free, d));
            }
            Op::CustomCall(call) if call.target.starts_with("lapack_") && result > 0 => {
                let matrices =
                    shapes.iter().map(ArrayShape::rank).max().unwrap_or(0).saturating_sub(2);
                let is_common = |&d: &usize| {
                    shapes.iter().all(|shape| shape.dims().get(d) == shapes[0].dims().get(d))
                };
                (0..matrices.min(rank))
                    .take_while(is_common)
                    .for_each(|d| self.shared(Role::Free, d));
            }
            // No rule is always right.
            _ => {}
        }
    }

    fn reduce(&mut self, dimensions: &[usize], reducer: &Computation, result: usize) {
        let (inputs, rank) = (result / 2, self.shapes[0].rank());
        let role = match reducer
            .as_binary_op()
            .filter(|op| op.identity(self.shapes[0].element_type()).is_some())
        {
            Some(op) => Role::Reduced(op),
            None if inputs == 2
                && dimensions.len() == 1
                && candidates::can_be_split(
                    reducer,
                    [0, 1].map(|t| self.shapes[t].element_type()),
                ) =>
            {
                Role::Candidates
            }
            None => Role::Whole,
        };
        dimensions.iter().for_each(|&d| self.factor(role.clone(), (0..inputs).map(|t| (t, d))));
        for (kept, d) in (0..rank).filter(|d| !dimensions.contains(d)).enumerate() {
            self.factor(Role::Free, (0..inputs).flat_map(|t| [(t, d), (result + t, kept)]));
        }
    }
}

/// Sizes that are too large to compute with are no use for halos either.
fn halo(reach: Reach) -> Role {
    let numbers = [
        reach.start.unsigned_abs() as usize,
        reach.sizes[0],
        reach.sizes[1].saturating_mul(reach.stride),
        reach.extent,
    ];
    if numbers.iter().all(|&number| (number as u64) < 1 << 48) {
        Role::Halo(reach)
    } else {
        Role::Whole
    }
}

fn extent(window: &WindowDim) -> usize {
    window.size.saturating_sub(1).saturating_mul(window.window_dilation).saturating_add(1)
}

/// The op of a reducer, if it may be taken in any order and `x` can hold its identity.
fn combiner(reducer: &Computation, x: &ArrayShape) -> Option<BinaryOp> {
    let ty = x.element_type();
    reducer
        .as_binary_op()
        .filter(|op| op.identity(ty).is_some() && !(ty.is_float() && ty.bit_width() <= 8))
}
