//! Parallel loops.

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier};

use xla_float_mode::FloatMode;

use super::{product, row_major};
use crate::{Context, Threads};

#[test]
fn every_task_runs_once_even_with_several_callers_and_nesting() {
    let threads = Threads::new(3);
    let caller = || {
        for tasks in (0..300).map(|round| round % 20) {
            let runs: Vec<_> = (0..tasks * 2).map(|_| AtomicUsize::new(0)).collect();
            threads.parallel_for(tasks, &|outer| {
                threads.parallel_for(2, &|inner| _ = runs[outer * 2 + inner].fetch_add(1, Relaxed));
            });
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(caller);
        caller();
    });
}

#[test]
fn one_thread_means_the_caller() {
    let caller = std::thread::current().id();
    Threads::new(1).parallel_for(100, &|_| assert_eq!(std::thread::current().id(), caller));
}

#[test]
fn helpers_come_from_a_supplied_pool_and_go_back() {
    let pool = Arc::new(rayon_core::ThreadPoolBuilder::new().num_threads(2).build().unwrap());
    let threads = Threads::on_pool(Arc::clone(&pool));
    let (both, on_pool) = (Barrier::new(2), AtomicUsize::new(0));
    threads.parallel_for(2, &|_| {
        both.wait();
        on_pool.fetch_add(pool.current_thread_index().is_some().into(), Relaxed);
    });
    assert_eq!(on_pool.into_inner(), 1);
    assert_eq!(pool.broadcast(|_| ()).len(), 2);
}

#[test]
fn a_helpers_panic_reaches_the_caller_and_the_threads_live_on() {
    let (threads, both) = (Threads::new(2), Barrier::new(2));
    let caller = std::thread::current().id();
    for _ in 0..2 {
        let task = |_| {
            both.wait();
            assert_eq!(std::thread::current().id(), caller);
        };
        assert!(catch_unwind(AssertUnwindSafe(|| threads.parallel_for(2, &task))).is_err());
    }
}

#[test]
fn work_runs_in_ieee_mode_and_the_callers_mode_comes_back() {
    let keeps_subnormals = || black_box(black_box(1e-39f32) * 2.0).to_bits() != 0;
    FloatMode::FlushSubnormals.run(|| {
        // Helpers start here, and so inherit the mode.
        let (context, both) = (Context::new(2), Barrier::new(2));
        let callers = keeps_subnormals();
        context.threads().parallel_for(2, &|_| {
            both.wait();
            assert!(keeps_subnormals());
        });
        context.threads().parallel_for(1, &|_| assert!(keeps_subnormals()));
        let (tiny, ones) = (vec![f32::from_bits(3); 5000], vec![1.0f32; 5000]);
        let sum: Vec<f32> =
            product(&context, &row_major(&tiny, 1, 5000), &row_major(&ones, 5000, 1));
        assert_eq!(sum[0].to_bits(), 15000);
        assert_eq!(keeps_subnormals(), callers);
    });
}
