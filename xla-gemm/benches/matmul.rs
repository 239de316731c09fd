//! Products on one thread, on each instruction set. With `--features bench-peer`, the `gemm` crate
//! runs beside them.
#![allow(missing_docs, unsafe_code)]

use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use xla_gemm::{Accumulator, CachePolicy, Context, InstructionSet, Layout, Matrix, MulParams};

fn compare<T: Accumulator + From<i8>>(
    criterion: &mut Criterion,
    [rows, depth, columns]: [usize; 3],
    policy: CachePolicy,
) {
    let matrix = |rows, columns| {
        let values = (0..rows * columns).map(|index| T::from((index * 37) as i8));
        Matrix::new(values.collect(), Layout::row_major(rows, columns)).unwrap()
    };
    let (lhs, rhs, mut result) =
        (matrix(rows, depth), matrix(depth, columns), matrix(rows, columns));
    let mut group = criterion.benchmark_group(format!("{:?} {rows}x{depth}x{columns}", T::TYPE));
    group.throughput(Throughput::Elements((2 * rows * depth * columns) as u64));
    for set in InstructionSet::supported() {
        let (context, params) =
            (Context::new(1).with_instruction_set(set).unwrap(), MulParams::<T>::new());
        group.bench_function(set.to_string(), |bencher| {
            let (lhs, rhs) = (lhs.view(), rhs.view().with_cache_policy(policy));
            let mut result = result.view_mut().unwrap();
            bencher.iter(|| context.mul(&lhs, &rhs, &params, &mut result).unwrap());
        });
    }
    #[cfg(feature = "bench-peer")]
    group.bench_function("gemm", |bencher| {
        let (to, lhs, rhs) =
            (result.data_mut().as_mut_ptr(), lhs.data().as_ptr(), rhs.data().as_ptr());
        let (width, lhs_width) = (columns as isize, depth as isize);
        let (zero, one, threads) = (T::from(0), T::from(1), gemm::Parallelism::None);
        // SAFETY: all three are row-major, and of these sizes.
        bencher.iter(|| unsafe {
            gemm::gemm(
                rows, columns, depth, to, 1, width, false, lhs, 1, lhs_width, rhs, 1, width, zero,
                one, false, false, false, threads,
            )
        });
    });
}

fn products(criterion: &mut Criterion) {
    for size in [64, 128, 256, 512, 1024] {
        compare::<f32>(criterion, [size; 3], CachePolicy::Never);
        compare::<f64>(criterion, [size; 3], CachePolicy::Never);
    }
    for rows in [1, 8, 128] {
        compare::<f32>(criterion, [rows, 768, 3072], CachePolicy::IfPacked);
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(500));
    targets = products
}
criterion_main!(benches);
