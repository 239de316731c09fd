//! Finding operands among earlier values, and making new ones.

use xla_hlo::{ArrayShape, BinaryOp, Dims, Direction, ElementType, InstrId, Literal, Op, Scalar};
use xla_literal::Complex64;

use super::{Generator, Random, bulk};

pub(super) fn any_type(random: &mut Random) -> ElementType {
    use ElementType::*;
    match random.percent(75) {
        true => random.pick(&[F32, F32, S32, S32, F64, BF16, F16, Pred, S8, U8, U32, S64, C64]),
        false => random.pick(ElementType::ALL),
    }
}

/// An ordinary number, or one at which arithmetic tends to go wrong.
fn awkward_value(random: &mut Random, ty: ElementType) -> Scalar {
    if ty.is_complex() {
        let [re, im] = [(); 2].map(|()| awkward_value(random, ty.real_type()).to_f64());
        return Scalar::Complex(Complex64::new(re, im));
    }
    let special = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        0.5,
        2.0,
        2.5,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
        2147483648.0,
    ];
    match random.below(8) {
        _ if ty == ElementType::Pred => Scalar::Pred(random.percent(50)),
        0 => Scalar::from_bits(ty, u128::from(random.next() >> (64 - ty.bit_width()))),
        1 if ty.is_float() => Scalar::Float(random.pick(&special)),
        1 => random.pick(&[
            Scalar::lowest(ty),
            Scalar::highest(ty),
            Scalar::Signed(ty.bit_width().into()),
        ]),
        2 if ty.is_float() => Scalar::from_bits(ty, random.below(8) as u128),
        3..6 if ty.is_float() => Scalar::Float(random.between(-999_999, 999_999) as f64 / 77_777.0),
        _ => Scalar::Signed(random.between(-4, 8)),
    }
}

impl Generator<'_> {
    pub(super) fn element_type(&mut self) -> ElementType {
        if self.random.percent(75) { self.shared.usual_type } else { any_type(&mut self.random) }
    }

    /// A length of at most `most`, often one beside a vector's width. It shrinks to 2.
    pub(super) fn length(&mut self, most: usize) -> usize {
        let length = match self.random.below(40) {
            0 => 0,
            1..6 => 1,
            6..20 => 2 + self.random.below(5),
            20..30 => self.random.pick(&[7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65]),
            // Several of the widest vectors, and any tail.
            30..35 => 64 + self.random.below(140),
            _ => 1 + self.random.below(most),
        };
        let length = length.min(most);
        self.optionally(|_| Some(length)).unwrap_or(length.min(2))
    }

    /// Dimensions that hold at most `room` elements.
    pub(super) fn lengths(&mut self, rank: usize, mut room: usize) -> Dims {
        let order = self.random.permutation(rank);
        let mut dims = Dims::from_elem(1, rank);
        for dimension in order {
            dims[dimension] = self.length(if rank > 4 { room.min(3) } else { room });
            room = (room / dims[dimension].max(1)).max(1);
        }
        dims
    }

    /// The earlier value that wins a lottery among those that suit. Other values coming or going
    /// does not change the winner.
    fn find(&mut self, suits: impl Fn(&Self, InstrId) -> bool) -> Option<InstrId> {
        let salt = self.random.next();
        let candidates = self.values.iter().filter(|&&(id, _)| suits(self, id));
        // Unused values are favoured, which makes programs deep.
        let is_unused =
            |id| !self.computation.iter().any(|(_, instr)| instr.operands.contains(&id));
        let ticket = |&&(id, tag): &&(InstrId, u64)| {
            Random::mix(tag, salt) >> if is_unused(id) { 0 } else { 2 }
        };
        candidates.max_by_key(ticket).map(|&(id, _)| id)
    }

    /// Some array, of at least this rank.
    pub(super) fn any(&mut self, least_rank: usize) -> Option<InstrId> {
        let found = self.find(|g, id| g.dims(id).len() >= least_rank);
        let (reuses, seed) = (self.random.percent(92), self.random.next());
        found.filter(|_| reuses).or_else(|| {
            self.apart(seed, |g| {
                let rank = g
                    .random
                    .pick(&[0, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 7, 8])
                    .max(least_rank);
                let (ty, dims) = (g.element_type(), g.lengths(rank, g.shared.most_elements));
                g.fresh(ty, &dims, awkward_value)
            })
        })
    }

    /// Some array of this type and these dimensions.
    pub(super) fn like(&mut self, ty: ElementType, dims: &[usize]) -> Option<InstrId> {
        let seed = self.random.next();
        self.apart(seed, |g| {
            let count = dims.iter().product::<usize>();
            let same = g.find(|g, id| g.dims(id)[..] == *dims);
            let as_many = g.find(|g, id| g.shape(id).element_count() == count);
            let found = match g.random.below(10) {
                0..5 => same,
                5 => as_many.and_then(|id| g.add(Op::Reshape(dims.into()), &[id])),
                6 | 7 if !dims.is_empty() => {
                    let dimensions = g
                        .random
                        .subset(dims.len() - 1, 40)
                        .iter()
                        .map(|d| d + usize::from(seed.is_multiple_of(2)))
                        .collect::<Dims>();
                    let source =
                        g.like(ty, &dimensions.iter().map(|&d| dims[d]).collect::<Dims>())?;
                    g.add(Op::Broadcast { sizes: dims.into(), dimensions }, &[source])
                }
                8 => {
                    let value = g.random.pick(&[0.0, -0.0, 1.0, -1.0, 2.0, 0.25, f64::INFINITY]);
                    g.splat(ty, dims, Scalar::Float(value))
                }
                _ => None,
            };
            found.and_then(|id| g.convert(id, ty)).or_else(|| g.fresh(ty, dims, awkward_value))
        })
    }

    pub(super) fn like_value(&mut self, id: InstrId) -> Option<InstrId> {
        self.like(self.type_of(id), &self.dims(id))
    }

    /// A new parameter or constant.
    pub(super) fn fresh(
        &mut self,
        ty: ElementType,
        dims: &[usize],
        value: impl Fn(&mut Random, ElementType) -> Scalar,
    ) -> Option<InstrId> {
        (bulk(dims) <= 2 * self.shared.most_elements).then_some(())?;
        self.allows(ty).then_some(())?;
        let (shape, tag, kind) =
            (ArrayShape::new(ty, dims).ok()?, self.random.next(), self.random.below(100));
        let mut random = Random::new(tag);
        let is_smooth = self.shared.is_smooth && ty.real_type().is_float();
        let values = std::iter::repeat_with(|| {
            if is_smooth { random.smooth_value() } else { value(&mut random, ty) }
        });
        let literal = Literal::from_scalars(shape.clone(), values).ok()?;
        let id = if self.nesting > 0 || kind < 20 {
            self.add(Op::constant(literal), &[])?
        } else {
            let program = &mut self.shared.program;
            program.sources.push(program.arguments.len());
            program.arguments.push(literal);
            self.add(
                Op::Parameter { index: self.computation.parameters().len(), shape: shape.into() },
                &[],
            )?
        };
        self.values.push((id, tag));
        Some(id)
    }

    /// A new parameter that is passed the buffer of the parameter `id`.
    pub(super) fn repeat_argument(&mut self, id: InstrId) -> Option<InstrId> {
        let Op::Parameter { index, shape } = self.computation[id].op.clone() else { return None };
        (self.nesting == 0).then_some(())?;
        let program = &mut self.shared.program;
        program.sources.push(program.sources[index]);
        program.arguments.push(program.arguments[index].clone());
        self.add(Op::Parameter { index: self.computation.parameters().len(), shape }, &[])
    }

    pub(super) fn splat(
        &mut self,
        ty: ElementType,
        dims: &[usize],
        value: Scalar,
    ) -> Option<InstrId> {
        let scalar = self.add(Op::constant(Literal::from_scalar(ty, value)), &[])?;
        if dims.is_empty() {
            return Some(scalar);
        }
        self.add(Op::Broadcast { sizes: dims.into(), dimensions: Dims::new() }, &[scalar])
    }

    pub(super) fn convert(&mut self, id: InstrId, ty: ElementType) -> Option<InstrId> {
        if self.type_of(id) == ty { Some(id) } else { self.add(Op::Convert(ty), &[id]) }
    }

    pub(super) fn with_constant(
        &mut self,
        op: BinaryOp,
        id: InstrId,
        value: i64,
    ) -> Option<InstrId> {
        let constant = self.splat(self.type_of(id), &self.dims(id), Scalar::Signed(value))?;
        self.add(Op::Binary(op), &[id, constant])
    }

    /// `id` as a `ty` whose sums, and sums of products, are exact in any order.
    pub(super) fn summable(&mut self, id: InstrId, ty: ElementType) -> Option<InstrId> {
        if self.summable.contains(&id)
            || self.shared.is_smooth
            || !(ty.is_float() || ty.is_complex()) && self.type_of(id) == ty
        {
            return self.convert(id, ty);
        }
        let whole = self.convert(id, ElementType::S32)?;
        let mut small = self.with_constant(BinaryOp::Remainder, whole, 4)?;
        // It has only positive numbers, and would make NaN of the rest.
        if ty == ElementType::F8E8M0FNU {
            small = self.with_constant(BinaryOp::Add, small, 4)?;
        }
        let result = self.convert(small, ty)?;
        self.summable.push(result);
        Some(result)
    }

    /// Some summable array of this type and these dimensions.
    pub(super) fn summable_like(&mut self, ty: ElementType, dims: &[usize]) -> Option<InstrId> {
        if self.random.percent(30) || !(ty.is_float() || ty.is_complex()) {
            let id = self.like(ty, dims)?;
            return self.summable(id, ty);
        }
        let least = if ty == ElementType::F8E8M0FNU { 1 } else { -3 };
        let small = |random: &mut Random, _| {
            let [re, im] = [(); 2].map(|()| random.between(least, 3) as f64);
            Scalar::Complex(Complex64::new(re, im))
        };
        let id = self.fresh(ty, dims, small)?;
        self.summable.push(id);
        Some(id)
    }

    /// `id` with no NaN but those that were passed in, as the bits of a computed NaN are open.
    pub(super) fn with_known_bits(&mut self, id: InstrId) -> Option<InstrId> {
        let ty = self.type_of(id);
        let is_argument =
            self.nesting == 0 && matches!(self.computation[id].op, Op::Parameter { .. });
        if is_argument || !(ty.is_float() || ty.is_complex()) {
            return Some(id);
        }
        let is_number = self.add(Op::Compare(Direction::Eq.into()), &[id, id])?;
        let one = self.splat(ty, &self.dims(id), Scalar::Float(1.0))?;
        self.add(Op::Select, &[is_number, id, one])
    }

    /// Indices into a dimension of about `length`, some of them outside it.
    pub(super) fn indices(
        &mut self,
        ty: ElementType,
        dims: &[usize],
        length: usize,
    ) -> Option<InstrId> {
        if self.random.percent(if self.nesting > 0 { 60 } else { 20 }) {
            return self.like(ty, dims);
        }
        self.fresh(ty, dims, |random, ty| match random.percent(6) {
            true => awkward_value(random, ty),
            false => Scalar::Signed(random.between(-1, length as i64)),
        })
    }

    pub(super) fn index_type(&mut self) -> ElementType {
        use ElementType::*;
        self.random.pick(&[S32, S32, S32, S32, S64, U32, U64, S8, U8, S16, U16])
    }
}
