//! Which kernel computes a product, by which method, and which way round.
//!
//! Whatever affects the bits of a result is chosen from types, shapes and layouts alone.

use super::operand::Operand;
use crate::kernel::{Format, Kernel, MatrixKernel, Sum};
use crate::{Axis, ElementType, InstructionSet, Layout};

pub struct Choice<T: 'static> {
    pub kernel: &'static Kernel<T>,
    /// If there is one, `kernel` has only the output stage, and the values that this cannot take.
    pub matrix_kernel: Option<&'static MatrixKernel<T>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// Tiles, with the right operand packed.
    Panels,
    /// Tiles, for so few rows, or so small a right operand, that packing would not pay.
    PanelsInPlace,
    /// One row, times a matrix whose columns are contiguous.
    Dots,
    /// One row, times a matrix whose rows are contiguous.
    ScaledRows,
}

impl Method {
    pub fn is_matvec(self) -> bool {
        matches!(self, Self::Dots | Self::ScaledRows)
    }

    /// The right operand, with the lines that this method reads.
    pub fn as_read<'a>(self, right: &Operand<'a>) -> Operand<'a> {
        if self == Self::ScaledRows { right.crosswise() } else { *right }
    }
}

impl<T: Sum> Choice<T> {
    pub fn new(set: InstructionSet, operands: [ElementType; 2], layouts: [&Layout; 3]) -> Self {
        let matrix_kernel = T::matrix_kernel(set, operands).filter(|unit| pays(unit, layouts));
        Self { kernel: T::kernel(set, operands), matrix_kernel }
    }

    pub fn name(&self) -> &'static str {
        self.matrix_kernel.map_or(self.kernel.name, |unit| unit.name)
    }

    pub fn formats(&self, method: Method) -> [&'static Format; 2] {
        match self.matrix_kernel {
            Some(unit) => [&unit.left, &unit.right],
            None if method.is_matvec() => [&self.kernel.left; 2],
            None => [&self.kernel.left, &self.kernel.right],
        }
    }

    /// Which operand [`CachePolicy::IfPacked`](crate::CachePolicy::IfPacked) applies to. The matrix
    /// unit packs both, so there it is the one that has more to gain.
    pub fn in_panels(&self, method: Method, left: &Operand<'_>, right: &Operand<'_>) -> [bool; 2] {
        let is_left = self.matrix_kernel.is_some()
            && left.is_cacheable(right.width, true)
            && (left.width / 4 > right.width || !right.is_cacheable(left.width, true));
        [is_left, !is_left && !method.is_matvec()]
    }

    /// The method for operands that are not cached.
    pub fn method(&self, left: &Operand<'_>, right: &Operand<'_>) -> Method {
        let is_vector = left.width == 1 && T::IS_FLOAT;
        let has_contiguous_rows = right.lines.is_contiguous() && right.width >= T::PANEL;
        let is_small =
            right.depth.length().saturating_mul(right.width) <= (16 << 10) / size_of::<T>();
        if self.matrix_kernel.is_some() {
            Method::Panels
        } else if is_vector && right.depth.is_contiguous() {
            Method::Dots
        } else if is_vector && has_contiguous_rows {
            Method::ScaledRows
        } else if (left.width <= 12 || is_small && left.width <= 64)
            && has_contiguous_rows
            && right.matrix.element == T::TYPE
            && right.depth.stride().is_some()
        {
            Method::PanelsInPlace
        } else {
            Method::Panels
        }
    }

    /// Whether to compute the transpose of the product, with the operands exchanged. A vector kernel
    /// gives the same bits either way, so its choice may depend on what can be cached.
    pub fn is_better_transposed(
        &self,
        left: &Operand<'_>,
        right: &Operand<'_>,
        destination: &Layout,
    ) -> bool {
        let [has_adjacent_rows, has_adjacent_columns] =
            [&destination.rows, &destination.columns].map(Axis::is_contiguous);
        if self.matrix_kernel.is_some() {
            return has_adjacent_rows && !has_adjacent_columns;
        }
        if T::IS_FLOAT && left.width.min(right.width) == 1 {
            return left.width != 1;
        }
        // Rough cycles for each step in depth.
        let steps = self.kernel.right.steps(left.depth.length()).max(1) as f32;
        let (per_panel, packing) =
            if self.kernel.vector_bytes > 32 { (0.5, 0.25) } else { (1.0, 0.4) };
        let cost = |left: &Operand<'_>, right: &Operand<'_>, is_stored_in_order: bool| {
            let (rows, columns) = (left.width as f32, right.width as f32);
            let multiplying = per_panel * rows.max(4.0) * right.width.div_ceil(T::PANEL) as f32;
            let packed_right = if right.is_cacheable(left.width, true) { 0.0 } else { columns };
            let packed_left = if left.depth.inner_stride() == 1 { 0.0 } else { rows };
            let storing = if is_stored_in_order { 0.0 } else { 3.0 * rows * columns / steps };
            multiplying + packing * (packed_right + packed_left) + storing
        };
        cost(right, left, has_adjacent_rows) < 0.95 * cost(left, right, has_adjacent_columns)
    }
}

/// Whether the matrix unit is clearly quicker than AVX-512, by a rough count of cycles with neither
/// operand cached.
fn pays<T: Sum>(unit: &MatrixKernel<T>, [lhs, rhs, _]: [&Layout; 3]) -> bool {
    const SETTING_UP: f32 = 400.0;
    let (rows, depth, columns) = (lhs.rows.length(), lhs.columns.length(), rhs.columns.length());
    // In a matrix-vector product of floats nothing is packed, and memory sets the pace.
    if depth == 0 || T::IS_FLOAT && rows.min(columns) == 1 {
        return false;
    }
    let padded = |length: usize, unit: usize| length.div_ceil(unit) as f32 * unit as f32;
    // Short runs take several loads for each vector.
    let [left, right] = [lhs, rhs].map(|matrix| {
        let is_long_run = |axis: &Axis| axis.inner_stride() == 1 && axis.inner_length() >= 8;
        if is_long_run(&matrix.rows) || is_long_run(&matrix.columns) { 1.0 } else { 3.0 }
    });
    let (tall, wide, deep) = (padded(rows, 16), padded(columns, 16), padded(depth, unit.left.step));
    let packed = deep * (tall * left + wide * right);
    let on_unit = tall * wide * (deep / unit.speed + 0.15) + unit.packing * packed + SETTING_UP;

    let (speed, packing) = if T::IS_FLOAT { (28.0, 0.3) } else { (110.0, 0.07) };
    let reads_left_in_place = unit.left.pieces > 1 && lhs.columns.inner_stride() == 1;
    let packed = wide * right + if reads_left_in_place { 0.0 } else { rows as f32 * left };
    let on_vectors = depth as f32 * (rows as f32 * wide / speed + packing * packed);
    // Vectors run down the rows instead, if there are only a few columns.
    let transposed = columns.max(4) as f32 * tall / speed + packing * tall * left;
    on_unit < 0.9 * on_vectors.min(depth as f32 * (transposed + packing * wide * right))
}
