//! The choice among `rustfft`'s kernels. Each that is named here is compiled, which takes seconds.

use std::sync::Arc;

use rustfft::{Fft, FftDirection, FftNum};

cfg_select! {
    all(target_arch = "x86_64", not(feature = "portable")) => {
        /// `None` on a CPU without AVX, for which this build generates no code either.
        pub(super) struct Planner<T: FftNum>(Option<rustfft::FftPlannerAvx<T>>);

        impl<T: FftNum> Planner<T> {
            pub fn new() -> Self {
                Self(rustfft::FftPlannerAvx::new().ok())
            }

            pub fn plan(&mut self, length: usize, direction: FftDirection) -> Arc<dyn Fft<T>> {
                match &mut self.0 {
                    Some(planner) => planner.plan_fft(length, direction),
                    None => plain(length, direction),
                }
            }
        }
    }
    _ => {
        pub(super) struct Planner<T: FftNum>(rustfft::FftPlanner<T>);

        impl<T: FftNum> Planner<T> {
            pub fn new() -> Self {
                Self(rustfft::FftPlanner::new())
            }

            pub fn plan(&mut self, length: usize, direction: FftDirection) -> Arc<dyn Fft<T>> {
                self.0.plan_fft(length, direction)
            }
        }
    }
}

/// Any length, with little code.
#[cfg(any(test, all(target_arch = "x86_64", not(feature = "portable"))))]
fn plain<T: FftNum>(length: usize, direction: FftDirection) -> Arc<dyn Fft<T>> {
    use rustfft::algorithm::{BluesteinsAlgorithm, Dft, Radix4};
    if !length.is_power_of_two() {
        let convolution = plain((2 * length).next_power_of_two(), direction);
        return Arc::new(BluesteinsAlgorithm::new(length, convolution));
    }
    let bits = length.ilog2();
    Arc::new(Radix4::new_with_base(bits / 2, Arc::new(Dft::new(1 << (bits % 2), direction))))
}

#[cfg(test)]
mod tests {
    use num_complex::Complex64;
    use rustfft::algorithm::Dft;

    use super::*;

    #[test]
    fn the_plain_plan_of_each_length_gives_the_defining_sums() {
        for length in 1..=130 {
            for direction in [FftDirection::Forward, FftDirection::Inverse] {
                let point = |i| Complex64::new(f64::sin(i as f64 * 1.7), f64::cos((i * i) as f64));
                let mut wanted: Vec<_> = (0..length).map(point).collect();
                let mut found = wanted.clone();
                Dft::new(length, direction).process(&mut wanted);
                plain(length, direction).process(&mut found);
                assert!(found.iter().zip(wanted).all(|(a, b)| (a - b).norm() < 1e-12), "{length}");
            }
        }
    }
}
