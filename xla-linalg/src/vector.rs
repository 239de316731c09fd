//! Loops over slices, written so that the compiler makes vector code of them.
//!
//! They are inlined into a closure that [`vectorised`] runs. Their bits do not depend on the CPU.

use num_traits::{ConstZero, Float};
pub use xla_gemm::vectorised;

use crate::number::{Number, Real};

/// `xᴴ y` for each `y`.
#[inline(always)]
pub fn inner_products<T: Number, const N: usize>(x: &[T], ys: [&[T]; N]) -> [T; N] {
    /// Sums start afresh after this many terms, so that they do not drift.
    const SPAN: usize = 2048;
    let mut totals = [T::ZERO; N];
    for (start, x) in (0..).step_by(SPAN).zip(x.chunks(SPAN)) {
        let sums = match size_of::<T>() * N {
            ..=4 => in_lanes::<T, N, 32>(x, ys, start),
            5..=16 => in_lanes::<T, N, 16>(x, ys, start),
            17..=32 => in_lanes::<T, N, 8>(x, ys, start),
            _ => in_lanes::<T, N, 4>(x, ys, start),
        };
        for (total, sum) in totals.iter_mut().zip(sums) {
            *total += sum;
        }
    }
    totals
}

#[inline(always)]
fn in_lanes<T: Number, const N: usize, const LANES: usize>(
    x: &[T],
    ys: [&[T]; N],
    start: usize,
) -> [T; N] {
    let mut sums = [T::ZERO; N];
    let Some(last) = x.last_chunk::<LANES>() else {
        for (place, x) in (start..).zip(x) {
            for (sum, y) in sums.iter_mut().zip(ys) {
                *sum = sum.add_product(x.conjugate(), y[place]);
            }
        }
        return sums;
    };
    let (groups, rest) = x.as_chunks::<LANES>();
    let mut lanes = [[T::ZERO; LANES]; N];
    // Written out, so that the sums stay in registers.
    macro_rules! step {
        ($x:ident, $ys:ident, $index:expr; $($k:literal)*) => {$(
            if let (Some(sums), Some(y)) = (lanes.get_mut($k), $ys.get($k)) {
                let y = y[$index];
                for lane in 0..LANES {
                    sums[lane] = sums[lane].add_product($x[lane].conjugate(), y[lane]);
                }
            }
        )*};
    }
    const { assert!(N <= 4) };
    let groups_from = |first: usize, count: usize| {
        let mut found = [groups; N];
        for (found, y) in found.iter_mut().zip(ys) {
            *found = &y[start + first..].as_chunks::<LANES>().0[..count];
        }
        found
    };
    let (whole, ends) = (groups_from(0, groups.len()), groups_from(x.len() - LANES, 1));
    for (index, &x) in groups.iter().enumerate() {
        step!(x, whole, index; 0 1 2 3);
    }
    // The rest is one more group, which overlaps the one before and has zeros there.
    let mut last = *last;
    for (lane, x) in (0..).zip(&mut last) {
        *x = if lane < (LANES - rest.len()) as u32 { T::ZERO } else { *x };
    }
    step!(last, ends, 0; 0 1 2 3);
    // Out of the compiler's sight, or it would arrange the loop above to suit these additions.
    for (sum, lanes) in sums.iter_mut().zip(std::hint::black_box(lanes)) {
        *sum = total(lanes);
    }
    sums
}

/// The sum of some lanes, taken by halves.
#[inline(always)]
pub fn total<T: Number, const LANES: usize>(mut lanes: [T; LANES]) -> T {
    for half in [16, 8, 4, 2, 1] {
        if half < LANES {
            for lane in 0..half {
                lanes[lane] += lanes[lane + half];
            }
        }
    }
    lanes[0]
}

/// `y += factor * x`.
#[inline(always)]
pub fn add_multiple<T: Number>(y: &mut [T], factor: T, x: &[T]) {
    const GROUP: usize = 16;
    #[inline(always)]
    fn group<T: Number>(mut y: [T; GROUP], factor: T, x: &[T; GROUP]) -> [T; GROUP] {
        for (sum, &x) in y.iter_mut().zip(x) {
            *sum = sum.add_product(factor, x);
        }
        y
    }
    let y = &mut y[..x.len()];
    let (Some(&last_y), Some(last_x)) = (y.last_chunk(), x.last_chunk()) else {
        return y.iter_mut().zip(x).for_each(|(y, &x)| *y = y.add_product(factor, x));
    };
    // The last group may overlap the one before, so it is worked out first.
    let last = group(last_y, factor, last_x);
    for (y, x) in y.as_chunks_mut().0.iter_mut().zip(x[..x.len() - 1].as_chunks().0) {
        *y = group(*y, factor, x);
    }
    y[x.len() - GROUP..].copy_from_slice(&last);
}

/// The greatest [size](Number::size) that is not NaN, or 0.
#[inline(always)]
pub fn largest<T: Number>(x: &[T]) -> T::Part {
    let larger = |most: T::Part, size: T::Part| if size > most { size } else { most };
    let (groups, rest) = x.as_chunks::<16>();
    let mut most = rest.iter().map(|x| x.size()).fold(T::Part::ZERO, larger);
    if !groups.is_empty() {
        let mut lanes = [T::Part::ZERO; 16];
        for group in groups {
            for (most, x) in lanes.iter_mut().zip(group) {
                *most = larger(*most, x.size());
            }
        }
        most = lanes.into_iter().fold(most, larger);
    }
    most
}

/// The Euclidean length, free of overflow and underflow on the way.
#[inline(always)]
pub fn length<T: Number>(x: &[T]) -> T::Part {
    let parts: &[T::Part] = bytemuck::cast_slice(x);
    let [square] = inner_products(parts, [parts]);
    if square.is_finite() && square > T::Part::min_positive_value() / T::Part::epsilon().powi(2) {
        return Float::sqrt(square);
    }
    scaled_length(parts)
}

#[cold]
#[inline(never)]
fn scaled_length<R: Real>(parts: &[R]) -> R {
    let scale = largest(parts).power_of_two_below();
    let square: f64 = parts.iter().map(|&part| (part / scale).into().powi(2)).sum();
    R::nearest(square.sqrt()) * scale
}
