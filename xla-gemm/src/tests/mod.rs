mod cache;
mod deep_sums;
mod extreme_values;
mod kernels;
mod output_steps;
mod products;
mod refusals;
mod threads;

use crate::product::Report;
use crate::*;

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

/// From -1 to 1, with every bit of an `f32` in use.
fn float<T: Element>(random: &mut Random) -> T {
    T::convert(random.below(1 << 24) as f32 / 8.3e6 - 1.0)
}

/// Every instruction set that the CPU has, or, to spare an emulator, those named in `GEMM_SETS`.
fn sets() -> Vec<InstructionSet> {
    match std::env::var("GEMM_SETS") {
        Ok(names) => names.split(',').map(|name| name.parse().unwrap()).collect(),
        Err(_) => InstructionSet::supported().collect(),
    }
}

/// Whether a kernel is one that takes subnormals as zero, and so hands some tiles to another.
fn is_matrix_kernel(name: &str) -> bool {
    name.starts_with("amx") || name == "avx512-bf16"
}

/// Whether large products of these operands must run on such a kernel.
fn has_matrix_kernel<L: Element, R: Element, A: Accumulator>(set: InstructionSet) -> bool {
    let has_bf16_pairs = cfg_select! {
        target_arch = "x86_64" => is_x86_feature_detected!("avx512bf16") && !xla_float_mode::subnormals_are_slow(),
        _ => false,
    };
    match set {
        InstructionSet::Amx => A::TYPE == ElementType::F32 || size_of::<(L, R)>() == 2,
        InstructionSet::Avx512 => has_bf16_pairs && [L::TYPE, R::TYPE] == [ElementType::Bf16; 2],
        _ => false,
    }
}

/// With one core, products are cut up for the threads, but the caller takes every block: Bochs does
/// not keep AMX's registers across a switch of threads.
fn context(set: InstructionSet, threads: usize) -> Context {
    let threads = match std::thread::available_parallelism().unwrap().get() {
        1 => Threads::without_helpers(threads),
        _ => Threads::new(threads),
    };
    Context::from_parts(threads, PrepackedCache::default()).with_instruction_set(set).unwrap()
}

/// A row-major product, which must have the same bits on one thread or three, cached or not. The
/// report is of the first way.
fn product_every_way<A: Accumulator>(
    [alone, shared]: &[Context; 2],
    lhs: &MatrixRef<'_>,
    rhs: &MatrixRef<'_>,
) -> (Vec<A>, Report) {
    let (rows, columns) = (lhs.layout.shape()[1], rhs.layout.shape()[2]);
    let identities = [Identity::new(), Identity::new()];
    let run = |context: &Context, policy| {
        let lhs = lhs.clone().with_identity(&identities[0]).with_cache_policy(policy);
        let rhs = rhs.clone().with_identity(&identities[1]).with_cache_policy(policy);
        let mut result = vec![A::convert(77); rows * columns];
        let mut destination =
            MatrixMut::new(&mut result, Layout::row_major(rows, columns)).unwrap();
        let params = MulParams::<A>::new();
        let report = context.mul_and_report(&lhs, &rhs, &params, &mut destination);
        (result, report.unwrap())
    };
    let (result, report) = run(alone, CachePolicy::Never);
    for (context, policy) in [(shared, CachePolicy::Never), (shared, CachePolicy::Always)] {
        let is_same = |(a, b): (&A, A)| {
            bytemuck::bytes_of(a) == bytemuck::bytes_of(&b)
                || a.to_f64().is_nan() && b.to_f64().is_nan()
        };
        assert!(result.iter().zip(run(context, policy).0).all(is_same), "{report:?} {policy:?}");
    }
    (result, report)
}

/// `lhs` times `rhs` with plain parameters, as a row-major `Vec`.
fn product<A: Accumulator>(context: &Context, lhs: &MatrixRef<'_>, rhs: &MatrixRef<'_>) -> Vec<A> {
    product_with(context, lhs, rhs, &MulParams::<A>::new(), 0).unwrap()
}

fn product_with<A: Accumulator, D: Element>(
    context: &Context,
    lhs: &MatrixRef<'_>,
    rhs: &MatrixRef<'_>,
    params: &MulParams<'_, A>,
    zero_point: i32,
) -> Result<Vec<D>, Error> {
    let (rows, columns) = (lhs.layout.shape()[1], rhs.layout.shape()[2]);
    let mut result = vec![D::convert(77); rows * columns];
    let destination = MatrixMut::new(&mut result, Layout::row_major(rows, columns))?;
    context.mul(lhs, rhs, params, &mut destination.with_zero_point(zero_point))?;
    Ok(result)
}

fn row_major<T: Element>(data: &[T], rows: usize, columns: usize) -> MatrixRef<'_> {
    MatrixRef::new(data, Layout::row_major(rows, columns)).unwrap()
}
