//! Products, reductions and sorts of arrays with dynamic dimensions, which must not let the padding in.

use xla_literal::{Complex64, Scalar};
use xla_shape::{ArrayShape, ElementKind, ElementType, Shape};

use super::Result;
use super::arrays::{Array, Lowered, Site, Sizes, dynamic, is_real, mask};
use super::indexing::others;
use crate::BinaryOp::{Add, And, Maximum, Minimum, Multiply, Or, Xor};
use crate::{
    ComputationId, Convolution, Direction, Dot, Emitter, InstrId, Op, Operands, WindowDim,
};

const PRED: ArrayShape = ArrayShape::scalar(ElementType::Pred);

impl Site<'_, '_> {
    /// Both sides are masked, as 0 times whatever the padding holds might not be 0.
    pub(super) fn dot(&mut self, dot: &Dot) -> Lowered {
        let (lhs, rhs) = (self.operands[0].sizes.clone(), self.operands[1].sizes.clone());
        for (&left, &right) in dot.lhs_contracting.iter().zip(&dot.rhs_contracting) {
            self.contract(left, right)?;
        }
        let mut sizes = Sizes::new();
        for (&left, &right) in dot.lhs_batch.iter().zip(&dot.rhs_batch) {
            sizes.push(self.common(lhs[left], rhs[right])?);
        }
        sizes.extend(
            others(lhs.len(), &[&dot.lhs_batch, &dot.lhs_contracting]).iter().map(|&i| lhs[i]),
        );
        sizes.extend(
            others(rhs.len(), &[&dot.rhs_batch, &dot.rhs_contracting]).iter().map(|&i| rhs[i]),
        );
        Ok((self.apply()?, sizes))
    }

    fn contract(&mut self, left: usize, right: usize) -> Result<()> {
        if let Some(size) =
            self.common(self.operands[0].sizes[left], self.operands[1].sizes[right])?
        {
            self.zero_operand(0, &[(left, size)])?;
            self.zero_operand(1, &[(right, size)])?;
        }
        Ok(())
    }

    pub(super) fn convolution(&mut self, convolution: &Convolution) -> Lowered {
        let Convolution { window, dims, feature_group_count, batch_group_count, .. } = convolution;
        let (input, kernel) = (self.operands[0].sizes.clone(), self.operands[1].sizes.clone());
        self.require_static(1, dims.kernel_spatial.iter().copied())?;
        if *feature_group_count > 1 {
            self.require_static(0, [dims.input_feature])?;
            self.require_static(1, [dims.kernel_input_feature, dims.kernel_output_feature])?;
        } else if *batch_group_count > 1 {
            self.require_static(0, [dims.input_batch])?;
            self.require_static(1, [dims.kernel_output_feature])?;
        }
        self.contract(dims.input_feature, dims.kernel_input_feature)?;
        self.zero_operand(0, &dynamic(&input, dims.input_spatial.iter().copied()))?;
        let mut sizes = vec![None; input.len()];
        sizes[dims.output_batch] = input[dims.input_batch];
        sizes[dims.output_feature] = kernel[dims.kernel_output_feature];
        for (window, (&from, &to)) in
            window.iter().zip(dims.input_spatial.iter().zip(&dims.output_spatial))
        {
            sizes[to] = self.positions(window, input[from])?;
        }
        Ok((self.apply()?, sizes))
    }

    pub(super) fn reduce(&mut self, dimensions: &[usize], reducer: ComputationId) -> Lowered {
        let sizes = self.common_sizes(0..self.operands.len())?;
        let result = self.fold(reducer, &dynamic(&sizes, dimensions.iter().copied()))?;
        Ok((result, others(sizes.len(), &[dimensions]).iter().map(|&i| sizes[i]).collect()))
    }

    pub(super) fn reduce_window(
        &mut self,
        window: &[WindowDim],
        reducer: ComputationId,
    ) -> Lowered {
        let sizes = self.common_sizes(0..self.operands.len())?;
        let result = self.fold(reducer, &dynamic(&sizes, sliding(window)))?;
        let positions = window.iter().zip(sizes).map(|(window, size)| self.positions(window, size));
        Ok((result, positions.collect::<Result<_>>()?))
    }

    pub(super) fn select_and_scatter(&mut self, window: &[WindowDim]) -> Lowered {
        (0..2).try_for_each(|position| self.require_static(position, sliding(window)))?;
        Ok((self.apply()?, self.common_sizes(0..2)?))
    }

    /// How many places a window takes along a dimension.
    fn positions(&mut self, window: &WindowDim, size: Option<InstrId>) -> Result<Option<InstrId>> {
        let reach = ((window.size - 1) * window.window_dilation) as i64;
        let extra = window.padding_low + window.padding_high - reach;
        size.map(|size| self.steps(size, window.base_dilation, extra, window.stride)).transpose()
    }

    /// The reduction, over only the elements that are within `sizes`.
    fn fold(&mut self, reducer: ComputationId, sizes: &[(usize, InstrId)]) -> Result {
        if sizes.is_empty() {
            return self.apply();
        }
        if let Some(neutral) = self.neutral_element(reducer)? {
            self.operands[0].padded = mask(self.e, self.operands[0].padded, sizes, neutral)?;
            return self.apply();
        }
        // One more array tells the reducer which of its arguments to leave out.
        let count = self.operands.len() / 2;
        let flags = self.flags(sizes)?;
        let initial =
            Array { padded: self.e.splat(&PRED, true)?, shape: PRED, sizes: Sizes::new() };
        self.operands.insert(count, flags);
        self.operands.push(initial);
        let side = self.operands[count + 1..].iter().map(|initial| initial.shape.clone().into());
        let parameters: Vec<Shape> = side.clone().chain(side).collect();
        let skipping = self.e.subcomputation("without_padding", &parameters, |e, parameters| {
            let (left, right) = parameters.split_at(count + 1);
            let combined = e.add(Op::Call(reducer), &[&left[..count], &right[..count]].concat())?;
            let mut results = Operands::new();
            for i in 0..count {
                let both = if count == 1 { combined } else { e.element(combined, i)? };
                let with_right = e.add(Op::Select, &[left[count], both, right[i]])?;
                results.push(e.add(Op::Select, &[right[count], with_right, left[i]])?);
            }
            results.push(e.binary(Or, left[count], right[count])?);
            e.add(Op::Tuple, &results)
        })?;
        self.op.map_callees(|_| skipping);
        let with_flags = self.apply()?;
        first_elements(self.e, with_flags, count)
    }

    /// A scalar that changes nothing when it is folded in, if the reducer is one op that has such.
    fn neutral_element(&mut self, reducer: ComputationId) -> Result<Option<InstrId>> {
        let computation = &self.e.module[reducer];
        let (&Op::Binary(op), operands) = computation.parts(computation.root()) else {
            return Ok(None);
        };
        if !matches!(*computation.parameters(), [a, b] if operands == [a, b] || operands == [b, a])
        {
            return Ok(None);
        }
        let initial = &self.operands[1];
        let ty = initial.shape.element_type();
        let neutral = match op {
            Maximum | Minimum | And | Or => return Ok(Some(initial.padded)),
            Add if ty != ElementType::F8E8M0FNU => Scalar::Complex(Complex64::new(-0.0, -0.0)),
            Xor => 0.into(),
            Multiply if !ty.is_complex() => 1.into(),
            _ => return Ok(None),
        };
        self.e.splat(&ArrayShape::scalar(ty), neutral).map(Some)
    }

    /// One more array is sorted with the others, to put the padding last.
    pub(super) fn sort(&mut self, dimension: usize, comparator: ComputationId) -> Lowered {
        let count = self.operands.len();
        let sizes = self.common_sizes(0..count)?;
        let Some(size) = sizes[dimension] else { return Ok((self.apply()?, sizes)) };
        let flags = self.flags(&[(dimension, size)])?;
        self.operands.push(flags);
        let types = self.operands.iter().flat_map(|x| [x.shape.element_type(); 2]);
        let parameters: Vec<Shape> = types.map(Shape::scalar).collect();
        let padding_last =
            self.e.subcomputation("padding_last", &parameters, |e, parameters| {
                let (elements, flags) = parameters.split_at(2 * count);
                let less = e.add(Op::Call(comparator), elements)?;
                let both = e.binary(And, flags[0], flags[1])?;
                let only_left = e.compare(Direction::Gt, flags[0], flags[1])?;
                e.add(Op::Select, &[both, less, only_left])
            })?;
        self.op.map_callees(|_| padding_last);
        let with_flags = self.apply()?;
        Ok((first_elements(self.e, with_flags, count)?, sizes))
    }

    /// The padding becomes the last value of the total order. It loses ties too, as its indices are higher.
    pub(super) fn top_k(&mut self, k: usize, largest: bool) -> Lowered {
        let Array { padded, shape, mut sizes } = self.operands[0].clone();
        let (ty, last) = (shape.element_type(), shape.rank() - 1);
        let Some(size) = sizes[last] else { return Ok((self.apply()?, sizes)) };
        let worst = match ty.float_format() {
            Some(format) => {
                let word = ElementType::of_width(ElementKind::Unsigned, ty.bit_width());
                let word = ArrayShape::scalar(word.expect("each float is as wide as an integer"));
                let (ones, sign) = (u64::MAX >> (64 - ty.bit_width()), format.sign_mask());
                let lowest = if sign & ones == 0 { 0 } else { ones };
                let bits = self.e.splat(&word, if largest { lowest } else { ones & !sign })?;
                self.e.bitcast_convert(bits, ty)?
            }
            None if largest => self.e.splat(&ArrayShape::scalar(ty), Scalar::lowest(ty))?,
            None => self.e.splat(&ArrayShape::scalar(ty), Scalar::highest(ty))?,
        };
        self.operands[0].padded = mask(self.e, padded, &[(last, size)], worst)?;
        sizes[last] = Some(self.e.binary_scalar(Minimum, size, k as u64)?);
        Ok((self.apply()?, sizes))
    }

    /// An operand like the first that says which of its elements are real.
    fn flags(&mut self, sizes: &[(usize, InstrId)]) -> Result<Array> {
        let shape = self.operands[0].shape.with_element_type(ElementType::Pred);
        Ok(Array {
            padded: is_real(self.e, &shape, sizes)?,
            sizes: vec![None; shape.rank()],
            shape,
        })
    }
}

/// The dimensions along which a window does more than take each element by itself.
fn sliding(window: &[WindowDim]) -> impl Iterator<Item = usize> {
    (0..window.len()).filter(|&dimension| window[dimension] != WindowDim::of_size(1))
}

/// What an op on `count` arrays gives, from what it gives on more.
fn first_elements(e: &mut Emitter<'_>, tuple: InstrId, count: usize) -> Result {
    let elements = (0..count).map(|position| e.element(tuple, position));
    match &elements.collect::<Result<Operands>>()?[..] {
        &[only] => Ok(only),
        several => e.add(Op::Tuple, several),
    }
}
