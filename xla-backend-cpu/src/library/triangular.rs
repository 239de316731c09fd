//! Cholesky factorisation and triangular solves. Both are substitution, with every inner loop a
//! dot product of two contiguous rows.

use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Sub};

use num_complex::{Complex32, Complex64};
use xla_hlo::{Transpose, TriangularSolve};
use xla_service::Result;
use xla_shape::{ArrayShape, ElementType};

use super::context::{Batches, rows_per_task};
use super::{Call, Context, Kernel, elements, elements_mut};

macro_rules! for_element_type {
    ($shape:expr, $kernel:ident { $($field:ident),* }) => {
        match $shape.element_type() {
            ElementType::F32 => Some(Box::new($kernel { $($field,)* element: PhantomData::<f32> })),
            ElementType::F64 => Some(Box::new($kernel { $($field,)* element: PhantomData::<f64> })),
            ElementType::C64 => Some(Box::new($kernel { $($field,)* element: PhantomData::<Complex32> })),
            ElementType::C128 => Some(Box::new($kernel { $($field,)* element: PhantomData::<Complex64> })),
            _ => None,
        }
    };
}

/// Plans a `cholesky`.
pub fn cholesky(a: &ArrayShape, lower: bool) -> Option<Box<dyn Kernel>> {
    let size = *a.dims().last()?;
    for_element_type!(a, Cholesky { size, lower })
}

/// Plans a `triangular-solve`.
pub fn triangular_solve(
    attributes: TriangularSolve,
    a: &ArrayShape,
    b: &ArrayShape,
    context: &Context,
) -> Option<Box<dyn Kernel>> {
    let (size, &[.., rows, columns]) = (*a.dims().last()?, b.dims()) else { return None };
    let vectors = if attributes.left_side { columns } else { rows };
    let matrices = b.element_count().checked_div(rows * columns).unwrap_or(0);
    let scratch_bytes = (size + vectors) * size * a.element_type().byte_size();
    let batches = Batches::new(context, matrices, size * size * (vectors + 1), scratch_bytes);
    for_element_type!(a, Solve { attributes, size, vectors, batches })
}

trait Number:
    bytemuck::Pod
    + Send
    + Sync
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    const NAN: Self;

    fn conjugate(self) -> Self;
    /// The square root of the real part, if that is positive.
    fn root(self) -> Option<Self>;
    /// Division that does not overflow on the way.
    fn divide(self, divisor: Self) -> Self;
}

macro_rules! numbers {
    ($($real:ty, $complex:ty;)*) => {$(
        impl Number for $real {
            const NAN: Self = <$real>::NAN;

            fn conjugate(self) -> Self {
                self
            }
            fn root(self) -> Option<Self> {
                (self > 0.0).then(|| self.sqrt())
            }
            fn divide(self, divisor: Self) -> Self {
                self / divisor
            }
        }

        impl Number for $complex {
            const NAN: Self = Self::new(<$real>::NAN, <$real>::NAN);

            fn conjugate(self) -> Self {
                self.conj()
            }
            fn root(self) -> Option<Self> {
                self.re.root().map(Self::from)
            }
            fn divide(self, divisor: Self) -> Self {
                let scale = divisor.re.abs().max(divisor.im.abs());
                self.unscale(scale) / divisor.unscale(scale)
            }
        }
    )*};
}

numbers! {
    f32, Complex32;
    f64, Complex64;
}

/// The sum of `a[i] * conjugate(b[i])`, in enough independent parts to vectorise.
fn inner_product<T: Number>(a: &[T], b: &[T]) -> T {
    let ((a_groups, a_rest), (b_groups, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let rest = a_rest.iter().zip(b_rest).fold(T::zeroed(), |sum, (&a, &b)| sum + a * b.conjugate());
    if a_groups.is_empty() {
        return rest;
    }
    let mut parts = [T::zeroed(); 16];
    for (a, b) in a_groups.iter().zip(b_groups) {
        for lane in 0..16 {
            parts[lane] = parts[lane] + a[lane] * b[lane].conjugate();
        }
    }
    parts.into_iter().fold(rest, T::add)
}

struct Cholesky<T> {
    size: usize,
    lower: bool,
    element: PhantomData<T>,
}

impl<T: Number> Kernel for Cholesky<T> {
    fn name(&self) -> &'static str {
        "cholesky"
    }

    fn run(&self, call: Call<'_, '_>) -> Result<()> {
        let area = (self.size * self.size).max(1);
        let share = area * rows_per_task(area * self.size);
        let inputs = elements::<T>(call.inputs[0].bytes).chunks(share);
        let tasks = inputs.zip(elements_mut(call.outputs[0]).chunks_mut(share));
        call.context.for_each(tasks, |(inputs, factors)| {
            for (a, factor) in inputs.chunks(area).zip(factors.chunks_mut(area)) {
                if self.factorise(a, factor).is_none() {
                    factor.fill(T::NAN);
                }
            }
        });
        Ok(())
    }
}

impl<T: Number> Cholesky<T> {
    /// The upper factor is the transpose of the lower factor of the transpose.
    fn factorise(&self, a: &[T], factor: &mut [T]) -> Option<()> {
        let size = self.size;
        for i in 0..size {
            let given = |j| if self.lower { a[i * size + j] } else { a[j * size + i] };
            let (above, row) = factor[..(i + 1) * size].split_at_mut(i * size);
            for (j, other) in above.chunks(size).enumerate() {
                row[j] = (given(j) - inner_product(&row[..j], &other[..j])).divide(other[j]);
            }
            row[i] = (given(i) - inner_product(&row[..i], &row[..i])).root()?;
            row[i + 1..].fill(T::zeroed());
        }
        for i in (0..size).filter(|_| !self.lower) {
            (0..i).for_each(|j| factor.swap(i * size + j, j * size + i));
        }
        Some(())
    }
}

struct Solve<T> {
    attributes: TriangularSolve,
    size: usize,
    /// The number of right-hand sides.
    vectors: usize,
    batches: Batches,
    element: PhantomData<T>,
}

impl<T: Number> Kernel for Solve<T> {
    fn name(&self) -> &'static str {
        "triangular-solve"
    }

    fn scratch_bytes(&self) -> usize {
        self.batches.scratch_bytes()
    }

    fn run(&self, call: Call<'_, '_>) -> Result<()> {
        let (a_area, b_area, count) =
            (self.size * self.size, self.size * self.vectors, self.batches.rows);
        if b_area == 0 {
            return Ok(());
        }
        let a = elements::<T>(call.inputs[0].bytes).chunks(count * a_area);
        let b = elements::<T>(call.inputs[1].bytes).chunks(count * b_area);
        let x = elements_mut::<T>(call.outputs[0]).chunks_mut(count * b_area);
        self.batches.run(call.context, call.scratch, a.zip(b).zip(x), |((a, b), x), scratch| {
            for ((a, b), x) in a.chunks(a_area).zip(b.chunks(b_area)).zip(x.chunks_mut(b_area)) {
                self.solve(call.context, a, b, x, elements_mut(scratch));
            }
        });
        Ok(())
    }
}

impl<T: Number> Solve<T> {
    /// Copies the problem into the one form `lower * x = b`, with each `x` a contiguous row.
    fn solve(&self, context: &Context, a: &[T], b: &[T], x: &mut [T], scratch: &mut [T]) {
        let Self { attributes, size, vectors, .. } = *self;
        let is_transposed = (attributes.transpose_a != Transpose::None) == attributes.left_side;
        // An upper triangle is a lower one, counted from the far end.
        let index = |i: usize| if attributes.lower != is_transposed { i } else { size - 1 - i };
        let (lower, unknowns) = scratch[..(size + vectors) * size].split_at_mut(size * size);
        for (i, row) in lower.chunks_mut(size).enumerate() {
            for (j, entry) in row[..=i].iter_mut().enumerate() {
                let (i, j) = if is_transposed { (j, i) } else { (i, j) };
                let given = a[index(i) * size + index(j)];
                // Stored conjugated, as `inner_product` will conjugate it back.
                *entry = if attributes.transpose_a == Transpose::Adjoint {
                    given
                } else {
                    given.conjugate()
                };
            }
        }
        let place = |vector, i| {
            if attributes.left_side {
                index(i) * vectors + vector
            } else {
                vector * size + index(i)
            }
        };
        // Several vectors take each step together, so that they share a row of the triangle.
        let together = rows_per_task(size * size).max(8);
        context.for_each(unknowns.chunks_mut(together * size).enumerate(), |(task, unknowns)| {
            for (i, row) in lower.chunks(size).enumerate() {
                for (vector, unknown) in (task * together..).zip(unknowns.chunks_mut(size)) {
                    let rest = b[place(vector, i)] - inner_product(&unknown[..i], &row[..i]);
                    unknown[i] = if attributes.unit_diagonal {
                        rest
                    } else {
                        rest.divide(row[i].conjugate())
                    };
                }
            }
        });
        for (vector, unknown) in unknowns.chunks(size).enumerate() {
            unknown.iter().enumerate().for_each(|(i, &value)| x[place(vector, i)] = value);
        }
    }
}
