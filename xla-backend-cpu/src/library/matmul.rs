//! `dot`, as one call of `xla-gemm`. Its axes can run over several dimensions with any strides, so
//! no operand is ever transposed or copied first.

use std::borrow::Cow;
use std::ops::Neg;

use smallvec::SmallVec;
use xla_gemm::{Accumulator, Axis, Block, CachePolicy, Layout, MatrixMut, MatrixRef, MulParams};
use xla_hlo::{Dot, accumulator_type};
use xla_literal::Scalar;
use xla_service::{Error, Result};
use xla_shape::{ArrayShape, Dims, ElementType};

use super::{Call, Context, Epilogue, Input, LibraryKernel, elements, elements_mut};

/// An array that lies somewhere in a buffer.
#[derive(Clone, Debug)]
pub struct View {
    /// The type of its elements.
    pub element_type: ElementType,
    /// Its dimensions.
    pub dims: Dims,
    /// The step along each, in elements. An operand's may be zero or negative.
    pub strides: SmallVec<[isize; 4]>,
    /// The place of the element whose indices are all zero.
    pub offset: usize,
    /// What is added to that at run time. A `dot` takes these scalars after its operands, in order.
    pub starts: Vec<Start>,
}

/// The start of a dynamic slice along one dimension.
#[derive(Clone, Debug)]
pub struct Start {
    /// The type of the scalar.
    pub element_type: ElementType,
    /// It is clamped between 0 and this.
    pub most: usize,
    /// The step along the dimension.
    pub stride: usize,
}

impl Start {
    fn offset(&self, scalar: &[u8]) -> usize {
        let index =
            Scalar::read(self.element_type, scalar).as_integer().expect("a start is an integer");
        index.clamp(0, self.most as i128) as usize * self.stride
    }
}

impl View {
    /// The whole of a buffer.
    pub fn dense(shape: &ArrayShape) -> Self {
        let strides = shape.strides().iter().map(|&stride| stride as isize).collect();
        let (element_type, dims) = (shape.element_type(), shape.dims().into());
        Self { element_type, dims, strides, offset: 0, starts: Vec::new() }
    }

    fn axis(&self, dimensions: &[usize]) -> Axis {
        Axis::nested(dimensions.iter().map(|&index| (self.dims[index], self.strides[index])))
    }

    /// An axis of the real numbers that complex elements are made of.
    fn real_axis(&self, dimensions: &[usize], includes_both_parts: bool) -> Axis {
        let outer = dimensions.iter().map(|&index| (self.dims[index], 2 * self.strides[index]));
        Axis::nested(outer.chain(includes_both_parts.then_some((2, 1))))
    }

    fn layout(&self, [batch, rows, columns]: &[Dims; 3]) -> Layout {
        let layout = Layout::new(self.axis(rows), self.axis(columns));
        layout.with_batch(self.axis(batch)).with_offset(self.offset)
    }

    /// The complex matrices as real ones with twice the columns.
    fn real_layout(&self, [batch, rows, columns]: &[Dims; 3]) -> Layout {
        let layout = Layout::new(self.real_axis(rows, false), self.real_axis(columns, true));
        layout.with_batch(self.real_axis(batch, false)).with_offset(2 * self.offset)
    }
}

/// Whether there is a kernel for the types of a left operand, a right operand and a result.
pub fn multiplies(types: [ElementType; 3]) -> bool {
    (types[0].is_complex() && types == [types[0]; 3]) || Types::new(types).is_some()
}

/// Plans a `dot`. An epilogue's rows count through the batch and the left operand's free
/// dimensions, and its columns through the right operand's.
pub fn dot(
    dot: &Dot,
    lhs: &View,
    rhs: &View,
    result: &View,
    context: &Context,
) -> Option<Box<dyn LibraryKernel>> {
    let free = |view: &View, batch: &Dims, contracting: &Dims| -> Dims {
        (0..view.dims.len()).filter(|d| !batch.contains(d) && !contracting.contains(d)).collect()
    };
    let rows = free(lhs, &dot.lhs_batch, &dot.lhs_contracting);
    let columns = free(rhs, &dot.rhs_batch, &dot.rhs_contracting);
    let (first_row, first_column) = (dot.lhs_batch.len(), dot.lhs_batch.len() + rows.len());
    let result_axes = [0..first_row, first_row..first_column, first_column..result.dims.len()]
        .map(Dims::from_iter);
    let lhs_axes = [dot.lhs_batch.clone(), rows, dot.lhs_contracting.clone()];
    let rhs_axes = [dot.rhs_batch.clone(), dot.rhs_contracting.clone(), columns];

    let types = [lhs, rhs, result].map(|view| view.element_type);
    if types[0].is_complex() && types == [types[0]; 3] {
        let axes = rhs_axes.map(|dimensions| rhs.axis(&dimensions));
        let [batches, depth, width] = axes.each_ref().map(Axis::length);
        let size = depth.checked_mul(width)?.checked_mul(4)?;
        let expanded =
            Layout::row_major(2 * depth, 2 * width).with_batch(Axis::new(batches, size as isize));
        let real_types = Types::new([types[0].real_type(); 3])?;
        let layouts = [lhs.real_layout(&lhs_axes), expanded, result.real_layout(&result_axes)];
        return Some(Box::new(ComplexDot {
            real: RealDot::new(real_types, layouts, context),
            rhs_axes: axes,
            rhs_offset: rhs.offset,
            scratch_bytes: size.checked_mul(batches)?.checked_mul(types[0].byte_size() / 2)?,
        }));
    }
    let layouts = [lhs.layout(&lhs_axes), rhs.layout(&rhs_axes), result.layout(&result_axes)];
    let starts = [lhs, rhs].map(|view| (view.offset, view.starts.clone()));
    Some(Box::new(RealDot { starts, ..RealDot::new(Types::new(types)?, layouts, context) }))
}

/// The element types of a product that `xla-gemm` has kernels for.
#[derive(Clone, Copy)]
pub(super) struct Types {
    matrices: [xla_gemm::ElementType; 3],
    sums: xla_gemm::ElementType,
}

impl Types {
    /// From the types of the left operand, the right operand and the result.
    pub fn new([lhs, rhs, result]: [ElementType; 3]) -> Option<Self> {
        use ElementType::*;
        use xla_gemm::ElementType as Gemm;
        let sums = accumulator_type(lhs, rhs, result);
        let float = |element_type| match (sums, element_type) {
            (F32, F16) => Some(Gemm::F16),
            (F32, BF16) => Some(Gemm::Bf16),
            (F32 | F64, F32) => Some(Gemm::F32),
            (F64, F64) => Some(Gemm::F64),
            _ => None,
        };
        let integer = |element_type| match element_type {
            U8 => Some(Gemm::U8),
            S8 => Some(Gemm::I8),
            S16 => Some(Gemm::I16),
            _ => None,
        };
        Some(match sums {
            S32 | U32 => {
                Self { matrices: [integer(lhs)?, integer(rhs)?, Gemm::I32], sums: Gemm::I32 }
            }
            _ => Self { matrices: [float(lhs)?, float(rhs)?, float(result)?], sums: float(sums)? },
        })
    }

    /// The name of the kernel that a product will run on.
    pub fn kernel(self, context: &Context, layouts: &[Layout; 3]) -> &'static str {
        context.gemm.kernel_name(
            self.sums,
            [self.matrices[0], self.matrices[1]],
            layouts.each_ref(),
        )
    }

    /// Runs one product.
    pub fn multiply(
        self,
        context: &Context,
        layouts: &[Layout; 3],
        inputs: [Input<'_>; 2],
        output: &mut [u8],
        epilogue: Option<Epilogue<'_>>,
    ) -> Result<()> {
        const PLANNED: &str = "the product was planned from the shapes of its buffers";
        let [lhs, rhs] = [0, 1].map(|side| {
            let matrix =
                MatrixRef::from_bytes(self.matrices[side], inputs[side].bytes, &layouts[side]);
            let matrix = matrix.expect(PLANNED).with_cache_policy(CachePolicy::IfPacked);
            match inputs[side].identity {
                Some(identity) => matrix.with_identity(identity),
                None => matrix,
            }
        });
        let mut result =
            MatrixMut::from_bytes(self.matrices[2], output, &layouts[2]).expect(PLANNED);
        let hook = epilogue.map(|epilogue| {
            move |block: Block| {
                let first = block.batch * layouts[2].shape()[1];
                epilogue(first + block.rows.start..first + block.rows.end, block.columns);
            }
        });
        let (gemm, hook) = (&context.gemm, hook.as_ref().map(|hook| hook as _));
        match self.sums {
            xla_gemm::ElementType::F32 => gemm.mul(&lhs, &rhs, &params::<f32>(hook), &mut result),
            xla_gemm::ElementType::F64 => gemm.mul(&lhs, &rhs, &params::<f64>(hook), &mut result),
            _ => gemm.mul(&lhs, &rhs, &params::<i32>(hook), &mut result),
        }
        .map_err(Error::invalid_argument)
    }
}

/// The multiplications and additions in a product of the first two layouts.
pub(super) fn operations([lhs, rhs, _]: &[Layout; 3]) -> u64 {
    lhs.shape()
        .iter()
        .chain(&rhs.shape()[2..])
        .fold(2, |count, &size| count.saturating_mul(size as u64))
}

fn params<A: Accumulator>(hook: Option<&(dyn Fn(Block) + Sync)>) -> MulParams<'_, A> {
    hook.map_or(MulParams::new(), |hook| MulParams::new().with_block_hook(hook))
}

struct RealDot {
    types: Types,
    layouts: [Layout; 3],
    kernel: &'static str,
    /// Each operand's fixed offset, and what moves it.
    starts: [(usize, Vec<Start>); 2],
}

impl RealDot {
    fn new(types: Types, layouts: [Layout; 3], context: &Context) -> Self {
        Self { kernel: types.kernel(context, &layouts), types, layouts, starts: Default::default() }
    }

    /// A packed copy of narrow floats is wider than they are, so it would take longer to read.
    /// That is made up for only if it then serves many lines.
    fn is_worth_caching(&self, side: usize) -> bool {
        const MANY_LINES: usize = 64;
        let Types { matrices, sums } = self.types;
        let is_widened = sums == xla_gemm::ElementType::F32
            && matrices[side] != sums
            && !self.kernel.ends_with("-bf16");
        !is_widened
            || (matrices[0] == matrices[1] && self.layouts[2].shape()[2 - side] > MANY_LINES)
    }
}

impl LibraryKernel for RealDot {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn matrix_kernel(&self) -> Option<&'static str> {
        Some(self.kernel)
    }

    fn operations(&self) -> u64 {
        operations(&self.layouts)
    }

    fn epilogue_columns(&self) -> Option<usize> {
        Some(self.layouts[2].shape()[2])
    }

    fn run(&self, call: Call<'_, '_>) -> Result<()> {
        let inputs = [0, 1].map(|side| {
            let identity = call.inputs[side].identity.filter(|_| self.is_worth_caching(side));
            Input { identity, ..call.inputs[side] }
        });
        let (mut layouts, mut scalars) = (Cow::Borrowed(&self.layouts), call.inputs[2..].iter());
        for (side, (offset, starts)) in
            self.starts.iter().enumerate().filter(|each| !each.1.1.is_empty())
        {
            let moved: usize =
                starts.iter().zip(&mut scalars).map(|(start, x)| start.offset(x.bytes)).sum();
            layouts.to_mut()[side] = self.layouts[side].clone().with_offset(offset + moved);
        }
        self.types.multiply(call.context, &layouts, inputs, call.outputs[0], call.epilogue)
    }
}

/// A real product of twice the depth and width, with each `a + bi` of the right operand written
/// out as `[[a, b], [-b, a]]`. It takes no more multiplications than the complex one.
struct ComplexDot {
    real: RealDot,
    rhs_axes: [Axis; 3],
    rhs_offset: usize,
    scratch_bytes: usize,
}

impl ComplexDot {
    fn expand<T: bytemuck::Pod + Neg<Output = T>>(&self, rhs: &[u8], expanded: &mut [u8]) {
        let [batch, depth, columns] = &self.rhs_axes;
        let (rhs, width) = (elements::<[T; 2]>(rhs), columns.length());
        for (index, rows) in
            elements_mut::<[T; 2]>(expanded).chunks_mut(2 * width.max(1)).enumerate()
        {
            let start = batch.offset(index / depth.length()) + depth.offset(index % depth.length());
            for column in 0..width {
                let place = self.rhs_offset.wrapping_add_signed(start + columns.offset(column));
                let [real, imaginary] = rhs[place];
                (rows[column], rows[width + column]) = ([real, imaginary], [-imaginary, real]);
            }
        }
    }
}

impl LibraryKernel for ComplexDot {
    fn name(&self) -> &'static str {
        "complex-matmul"
    }

    fn matrix_kernel(&self) -> Option<&'static str> {
        self.real.matrix_kernel()
    }

    fn operations(&self) -> u64 {
        self.real.operations()
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    fn run(&self, call: Call<'_, '_>) -> Result<()> {
        let expanded = &mut call.scratch[..self.scratch_bytes];
        match self.real.types.sums {
            xla_gemm::ElementType::F32 => self.expand::<f32>(call.inputs[1].bytes, expanded),
            _ => self.expand::<f64>(call.inputs[1].bytes, expanded),
        }
        let inputs = [call.inputs[0], Input { bytes: expanded, identity: None }];
        self.real.types.multiply(call.context, &self.real.layouts, inputs, call.outputs[0], None)
    }
}
