//! Which kernel runs, what it keeps in the cache, and how it shares a thread with other code.

use super::{
    Random, context, float, has_matrix_kernel, product, product_every_way, product_with, row_major,
    sets,
};
use crate::*;

/// The name of the kernel that squares a matrix, and the bytes that the cache keeps of it.
fn square<T: Element, A: Accumulator>(set: InstructionSet, side: usize) -> (&'static str, usize) {
    let (context, layout) = (context(set, 1), Layout::row_major(side, side));
    let matrix = Matrix::new(vec![T::convert(1); side * side], layout.clone()).unwrap();
    let mut result = vec![A::convert(0); side * side];
    let operand = matrix.view().with_cache_policy(CachePolicy::IfPacked);
    let mut destination = MatrixMut::new(&mut result, layout.clone()).unwrap();
    let report =
        context.mul_and_report(&operand, &operand, &MulParams::<A>::new(), &mut destination);
    let name = context.kernel_name(A::TYPE, [T::TYPE; 2], [&layout; 3]);
    assert_eq!((report.unwrap().kernel, context.cache().matrix_count()), (name, 1));
    assert!(result.iter().all(|sum| sum.to_f64() == side as f64));
    (name, context.cache().bytes())
}

#[test]
fn each_instruction_set_runs_kernels_of_its_own() {
    use InstructionSet::*;
    let multiplies_bytes = cfg_select! {
        target_arch = "x86_64" => is_x86_feature_detected!("avx512vnni"),
        target_arch = "aarch64" => std::arch::is_aarch64_feature_detected!("dotprod"),
        _ => false,
    };
    for set in sets() {
        let (vectors, bytes) = match set {
            Amx => ("avx512", "amx-i8"),
            Avx512 if multiplies_bytes => ("avx512", "avx512vnni-i8"),
            Avx512 | Avx512Bw => ("avx512", "avx512-i16"),
            AvxVnni => ("avx2", "avxvnni-i8"),
            Avx2 => ("avx2", "avx2-i16"),
            Neon if multiplies_bytes => ("neon", "neondot-i8"),
            Neon => ("neon", "neon-i16"),
            Portable => ("portable", "portable-i16"),
        };
        // A name, and the cache's bytes for each column.
        let check = |(name, bytes): (&str, usize), expected: &str, column: usize| {
            assert_eq!((name, bytes), (expected, 128 * column), "{set}");
        };
        let [single, double, words] = ["f32", "f64", "i16"].map(|ty| format!("{vectors}-{ty}"));
        if set == Amx {
            check(square::<f32, f32>(set, 128), "amx-f32", 6 * 128);
            check(square::<bf16, f32>(set, 128), "amx-bf16", 2 * 128);
            assert_eq!(square::<f32, f32>(set, 16).0, single);
            assert_eq!(square::<i8, i32>(set, 8).0, "avx512vnni-i8");
        } else {
            check(square::<f32, f32>(set, 128), &single, 4 * 128);
            match has_matrix_kernel::<bf16, bf16, f32>(set) {
                true => check(square::<bf16, f32>(set, 128), "avx512-bf16", 2 * 128),
                false => check(square::<bf16, f32>(set, 128), &single, 4 * 128),
            }
        }
        check(square::<f64, f64>(set, 128), &double, 8 * 128);
        check(square::<i16, i32>(set, 128), &words, 2 * 128);
        check(
            square::<i8, i32>(set, 128),
            bytes,
            if bytes.ends_with("i8") { 128 + 4 } else { 256 },
        );
    }
}

#[test]
fn the_default_is_the_widest_that_the_cpu_has() {
    use InstructionSet::*;
    let has = |set| InstructionSet::supported().any(|supported| supported == set);
    let widest = [Amx, Avx512, AvxVnni, Avx2, Neon, Portable].into_iter().find(|&set| has(set));
    assert_eq!(Some(Context::new(1).instruction_set()), widest);
}

#[test]
fn instruction_sets_that_share_a_cache_keep_their_formats_apart() {
    let (shared, mut random) = (Context::new(1), Random(2));
    let values = (0..128 * 128).map(|_| random.below(256) as i8).collect();
    let matrix = Matrix::new(values, Layout::row_major(128, 128)).unwrap();
    let expected: Vec<i32> = product(&shared, &matrix.view(), &matrix.view());
    for set in InstructionSet::supported() {
        let context = shared.clone().with_instruction_set(set).unwrap();
        let cached = matrix.view().with_cache_policy(CachePolicy::Always);
        assert!(product::<i32>(&context, &cached, &cached) == expected, "{set}");
    }
}

#[test]
fn a_hook_may_run_a_product_of_its_own() {
    let (ones, twos) = ([1i8; 128 * 128], [2i8; 64 * 64]);
    for set in sets() {
        let (context, lhs, inner) =
            (context(set, 1), row_major(&ones, 128, 128), row_major(&twos, 64, 64));
        let hook = |_| assert!(product::<i32>(&context, &inner, &inner) == [256; 64 * 64]);
        let params = MulParams::<i32>::new().with_block_hook(&hook);
        let found: Vec<i32> = product_with(&context, &lhs, &lhs, &params, 0).unwrap();
        assert!(found == [128; 128 * 128], "{set}");
    }
}

#[test]
fn products_large_enough_to_be_shared_on_any_kernel_keep_their_bits() {
    let mut random = Random(3);
    for [rows, depth, columns] in [[150, 600, 70], [90, 120, 1100]] {
        let lhs: Vec<f32> = (0..rows * depth).map(|_| float(&mut random)).collect();
        let rhs: Vec<f32> = (0..depth * columns).map(|_| float(&mut random)).collect();
        let exact = |index: usize| -> f64 {
            let (row, column) = (&lhs[index / columns * depth..][..depth], &rhs[index % columns..]);
            row.iter()
                .zip(column.iter().step_by(columns))
                .map(|(&a, &b)| f64::from(a) * f64::from(b))
                .sum()
        };
        let exact: Vec<_> = (0..rows * columns).map(exact).collect();
        for set in sets() {
            let (lhs, rhs) = (row_major(&lhs, rows, depth), row_major(&rhs, depth, columns));
            let (found, report) =
                product_every_way::<f32>(&[1, 3].map(|n| context(set, n)), &lhs, &rhs);
            assert_eq!(report.kernel == "amx-f32", set == InstructionSet::Amx);
            let error: f64 =
                found.iter().zip(&exact).map(|(&a, b)| (f64::from(a) - b).powi(2)).sum();
            let relative = (error / exact.iter().map(|sum| sum * sum).sum::<f64>()).sqrt();
            println!("{} at a depth of {depth}: {relative:.2e}", report.kernel);
            assert!(relative < 4e-7, "{set}: {relative}");
        }
    }
}
