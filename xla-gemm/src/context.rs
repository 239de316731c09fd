//! The entry point: checks a product, then runs it.

use std::sync::Arc;

use crate::params::integer_range;
use crate::product::{self, Report, Request};
use crate::{
    Accumulator, ElementType, Error, InstructionSet, Layout, MatrixMut, MatrixRef, MulParams,
    PrepackedCache, Threads,
};

/// The most elements in an operand. Only a stride of 0 lets one have so many.
const MOST_ELEMENTS: u64 = 1 << 48;

/// The threads and the cache that products share. Several threads may use one context at once.
/// A clone has the same threads and cache.
#[derive(Clone, Debug)]
pub struct Context {
    threads: Arc<Threads>,
    cache: Arc<PrepackedCache>,
    /// Always one that the CPU has.
    instruction_set: InstructionSet,
    pub(crate) avoids_subnormals: bool,
}

impl Context {
    /// A context that computes on `threads` threads, the caller's among them.
    pub fn new(threads: usize) -> Self {
        Self::from_parts(Threads::new(threads), PrepackedCache::default())
    }

    /// A context with a pool or a cache budget of the caller's choosing.
    pub fn from_parts(threads: Threads, cache: PrepackedCache) -> Self {
        Self {
            threads: threads.into(),
            cache: cache.into(),
            instruction_set: InstructionSet::default(),
            avoids_subnormals: xla_float_mode::subnormals_are_slow(),
        }
    }

    /// Forces a family of kernels. One that this CPU cannot run is an error.
    pub fn with_instruction_set(self, instruction_set: InstructionSet) -> Result<Self, Error> {
        if !instruction_set.is_supported() {
            return Err(Error::UnsupportedInstructionSet(instruction_set));
        }
        Ok(Self { instruction_set, ..self })
    }

    /// The kernels that products run on.
    pub fn instruction_set(&self) -> InstructionSet {
        self.instruction_set
    }

    /// The name of the kernel, such as `avx2-f32` or `amx-bf16`, for a product with these types of
    /// sums and operands, and these layouts of its operands and destination.
    pub fn kernel_name(
        &self,
        sums: ElementType,
        operands: [ElementType; 2],
        layouts: [&Layout; 3],
    ) -> &'static str {
        product::kernel_name(self.instruction_set, sums, operands, layouts)
    }

    /// The same cache and kernels, on other threads.
    #[must_use]
    pub fn with_threads(self, threads: Threads) -> Self {
        Self { threads: threads.into(), ..self }
    }

    /// The threads, which can run other loops too.
    pub fn threads(&self) -> &Threads {
        &self.threads
    }

    /// The cache of packed operands.
    pub fn cache(&self) -> &PrepackedCache {
        &self.cache
    }

    /// Sets `destination` to `lhs` times `rhs`, for each matrix of the batch.
    ///
    /// | Sums (`A`) | Either operand | Destination |
    /// |---|---|---|
    /// | `f32` | `f32`, `f16`, `bf16` | `f32`, `f16`, `bf16`, `f64` |
    /// | `f64` | `f64`, `f32` | `f64`, `f32` |
    /// | `i32` | `u8`, `i8`, `i16` | `i32`, `i16`, `i8`, `u8` |
    pub fn mul<A: Accumulator>(
        &self,
        lhs: &MatrixRef<'_>,
        rhs: &MatrixRef<'_>,
        params: &MulParams<'_, A>,
        destination: &mut MatrixMut<'_>,
    ) -> Result<(), Error> {
        self.mul_and_report(lhs, rhs, params, destination).map(drop)
    }

    pub(crate) fn mul_and_report<A: Accumulator>(
        &self,
        lhs: &MatrixRef<'_>,
        rhs: &MatrixRef<'_>,
        params: &MulParams<'_, A>,
        destination: &mut MatrixMut<'_>,
    ) -> Result<Report, Error> {
        check_types(A::TYPE, lhs, rhs, destination)?;
        check_shapes(lhs, rhs, destination)?;
        params.check(destination)?;
        if destination.layout.is_empty() {
            return Ok(Report::default());
        }
        check_size("left operand", lhs)?;
        check_size("right operand", rhs)?;
        let Self { ref threads, ref cache, instruction_set, avoids_subnormals } = *self;
        let request =
            Request { threads, cache, instruction_set, avoids_subnormals, lhs, rhs, destination };
        Ok(match A::TYPE {
            ElementType::F32 => request.sum_in_f32(&params.cast()),
            ElementType::F64 => request.sum_in_f64(&params.cast()),
            _ => request.sum_in_i32(&params.cast()),
        })
    }
}

impl Default for Context {
    /// A context with one thread.
    fn default() -> Self {
        Self::new(1)
    }
}

fn check_shapes(
    lhs: &MatrixRef<'_>,
    rhs: &MatrixRef<'_>,
    destination: &MatrixMut<'_>,
) -> Result<(), Error> {
    let (lhs, rhs) = (lhs.layout.shape(), rhs.layout.shape());
    let destination = destination.layout.shape();
    let [batch, rows, columns] = destination;
    if lhs[..2] == [batch, rows] && rhs == [batch, lhs[2], columns] {
        Ok(())
    } else {
        Err(Error::Shapes { lhs, rhs, destination })
    }
}

fn check_size(role: &'static str, operand: &MatrixRef<'_>) -> Result<(), Error> {
    let shape = operand.layout.shape();
    let elements = shape.iter().fold(1u64, |count, &length| count.saturating_mul(length as u64));
    if elements <= MOST_ELEMENTS { Ok(()) } else { Err(Error::TooLarge { role, shape }) }
}

fn check_types(
    accumulator: ElementType,
    lhs: &MatrixRef<'_>,
    rhs: &MatrixRef<'_>,
    destination: &MatrixMut<'_>,
) -> Result<(), Error> {
    use ElementType::*;
    let (operands, destinations): (&[_], &[_]) = match accumulator {
        F32 => (&[F32, F16, Bf16], &[F32, F16, Bf16, F64]),
        F64 => (&[F64, F32], &[F64, F32]),
        _ => (&[U8, I8, I16], &[I32, I16, I8, U8]),
    };
    let check = |role, element: ElementType, zero_point, allowed: &[_], most_bytes| {
        if !allowed.contains(&element) {
            return Err(Error::Types { role, found: element, accumulator });
        }
        let range = integer_range(element).filter(|_| element.bytes() <= most_bytes);
        let (lowest, highest) = range.unwrap_or((0, 0));
        if !(lowest..=highest).contains(&zero_point) {
            return Err(Error::ZeroPoint { role, element, zero_point });
        }
        Ok(())
    };
    check("left operand", lhs.element, lhs.zero_point, operands, 1)?;
    check("right operand", rhs.element, rhs.zero_point, operands, 1)?;
    check("destination", destination.element, destination.zero_point, destinations, 2)
}
