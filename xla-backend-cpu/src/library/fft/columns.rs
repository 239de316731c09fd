//! Transforms of neighbouring columns side by side, one in each lane, by Stockham's algorithm.
//!
//! That is how they lie in memory, so nothing is transposed, and no step moves data between numbers.

use std::f64::consts::TAU;
use std::ops::{Add, Sub};

use num_complex::Complex;
use rustfft::{FftDirection, FftNum};
use smallvec::SmallVec;
use xla_gemm::vectorised;
use xla_literal::math::real;

pub(super) const LANES: usize = 8;
/// The real and imaginary parts of that many numbers, and how many of them are worked on at once.
const PARTS: usize = 2 * LANES;
const WIDTH: usize = 8;
/// Longer columns would not stay in the second-level cache.
const LONGEST: usize = 4096;
/// A band of columns is held as panels of [`LANES`], and stays in that cache too.
const BAND_BYTES: usize = 128 << 10;
const MOST_PANELS: usize = 16;

pub(super) struct Columns<T> {
    radices: Vec<usize>,
    /// The roots of unity, each as so much of 1 and so much of the quarter turn.
    roots: Vec<Complex<T>>,
    quarter_turn: Turn<T>,
}

/// The factors that make a quarter turn of numbers whose parts were exchanged. They are data, so that
/// the compiler sees one operation on all lanes.
type Turn<T> = Numbers<T>;

impl<T: FftNum + bytemuck::Pod> Columns<T> {
    /// `None` if the length is too long, or has a prime factor over 5.
    pub fn new(length: usize, direction: FftDirection) -> Option<Self> {
        let (mut rest, mut radices) = (length, Vec::new());
        for radix in [4, 2, 3, 5] {
            while rest.is_multiple_of(radix) && length <= LONGEST {
                rest /= radix;
                radices.push(radix);
            }
        }
        let sign = if direction == FftDirection::Inverse { -1.0 } else { 1.0 };
        let roots = (0..length).map(|k| {
            let root = root_of_unity(k, length);
            Complex::new(number(root.re), number(-root.im))
        });
        (rest == 1).then(|| Self {
            radices,
            roots: roots.collect(),
            quarter_turn: Numbers(std::array::from_fn(|i| number([sign, -sign][i % 2]))),
        })
    }

    pub fn length(&self) -> usize {
        self.roots.len()
    }

    /// How many columns it takes at once. Rows that are far apart are read sooner in long runs.
    pub fn band(&self) -> usize {
        let panel = size_of::<[T; PARTS]>() * self.length();
        LANES * (BAND_BYTES / panel).clamp(1, MOST_PANELS)
    }

    /// The working memory that it takes, in elements.
    pub fn room(&self) -> usize {
        (self.band() + LANES) * self.length()
    }

    /// Transforms up to a band of columns from the start of `matrix`, whose rows are `stride` apart.
    pub fn transform(
        &self,
        matrix: &mut [Complex<T>],
        [count, stride]: [usize; 2],
        room: &mut [Complex<T>],
    ) {
        let parts: &mut [T] = bytemuck::cast_slice_mut(&mut room[..self.room()]);
        let (mut spare, panels) = parts.as_chunks_mut().0.split_at_mut(self.length());
        let mut panels: SmallVec<[_; MOST_PANELS]> =
            panels.chunks_mut(self.length()).take(count.div_ceil(LANES)).collect();
        let (matrix, panels): (&mut [T], _) = (bytemuck::cast_slice_mut(matrix), &mut panels[..]);
        vectorised(
            #[inline(always)]
            || {
                for (index, row) in matrix.chunks(2 * stride).enumerate() {
                    let (whole, rest) = row[..2 * count].as_chunks();
                    panels.iter_mut().zip(whole).for_each(|(panel, point)| panel[index] = *point);
                    if let Some(last) = panels.get_mut(whole.len()) {
                        last[index] = [T::zero(); PARTS];
                        last[index][..rest.len()].copy_from_slice(rest);
                    }
                }
                for panel in &mut *panels {
                    let mut done = 1;
                    for &radix in &self.radices {
                        match radix {
                            2 => self.stage(panel, spare, done, of_two),
                            3 => self.stage(panel, spare, done, of_three),
                            4 => self.stage(panel, spare, done, of_four),
                            _ => self.stage(panel, spare, done, of_five),
                        }
                        std::mem::swap(panel, &mut spare);
                        done *= radix;
                    }
                }
                for (index, row) in matrix.chunks_mut(2 * stride).enumerate() {
                    let (whole, rest) = row[..2 * count].as_chunks_mut();
                    panels.iter().zip(&mut *whole).for_each(|(panel, point)| *point = panel[index]);
                    if let Some(last) = panels.get(whole.len()) {
                        rest.copy_from_slice(&last[index][..rest.len()]);
                    }
                }
            },
        );
    }

    /// Splits each of `done` interleaved transforms into `RADIX` shorter ones.
    #[inline(always)]
    fn stage<const RADIX: usize>(
        &self,
        from: &[[T; PARTS]],
        to: &mut [[T; PARTS]],
        done: usize,
        transform: impl Fn([Numbers<T>; RADIX], Turn<T>) -> [Numbers<T>; RADIX],
    ) {
        let (spacing, turn) = (from.len() / RADIX, self.quarter_turn);
        for (group, to) in to.chunks_mut(RADIX * done).enumerate() {
            let roots: [_; RADIX] = std::array::from_fn(|k| self.roots[group * k * done]);
            for offset in 0..done {
                for part in 0..PARTS / WIDTH {
                    let mut inputs = [turn; RADIX];
                    for (k, input) in inputs.iter_mut().enumerate() {
                        *input =
                            Numbers(from[group * done + offset + k * spacing].as_chunks().0[part]);
                    }
                    for (k, mut output) in transform(inputs, turn).into_iter().enumerate() {
                        if k > 0 && group > 0 {
                            output =
                                output.times(roots[k].re) + output.turned(turn).times(roots[k].im);
                        }
                        to[offset + k * done].as_chunks_mut().0[part] = output.0;
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn of_two<T: FftNum>([a, b]: [Numbers<T>; 2], _: Turn<T>) -> [Numbers<T>; 2] {
    [a + b, a - b]
}

#[inline(always)]
fn of_three<T: FftNum>([a, b, c]: [Numbers<T>; 3], turn: Turn<T>) -> [Numbers<T>; 3] {
    let (along, across) = (a - (b + c).scaled(0.5), (b - c).scaled(0.75f64.sqrt()).turned(turn));
    [a + (b + c), along + across, along - across]
}

#[inline(always)]
fn of_four<T: FftNum>([a, b, c, d]: [Numbers<T>; 4], turn: Turn<T>) -> [Numbers<T>; 4] {
    let across = (b - d).turned(turn);
    [(a + c) + (b + d), (a - c) + across, (a + c) - (b + d), (a - c) - across]
}

#[inline(always)]
fn of_five<T: FftNum>([a, b, c, d, e]: [Numbers<T>; 5], turn: Turn<T>) -> [Numbers<T>; 5] {
    /// Of one fifth of a turn, and of two.
    const COSINES: [f64; 2] = [0.309_016_994_374_947_45, -0.809_016_994_374_947_5];
    const SINES: [f64; 2] = [0.951_056_516_295_153_5, 0.587_785_252_292_473_1];
    let (near, far, near_gap, far_gap) = (b + e, c + d, b - e, c - d);
    let first = a + near.scaled(COSINES[0]) + far.scaled(COSINES[1]);
    let second = a + near.scaled(COSINES[1]) + far.scaled(COSINES[0]);
    let first_across = (near_gap.scaled(SINES[0]) + far_gap.scaled(SINES[1])).turned(turn);
    let second_across = (near_gap.scaled(SINES[1]) - far_gap.scaled(SINES[0])).turned(turn);
    [
        a + near + far,
        first + first_across,
        second + second_across,
        second - second_across,
        first - first_across,
    ]
}

/// Complex numbers, as their parts in turn.
#[derive(Clone, Copy)]
struct Numbers<T>([T; WIDTH]);

impl<T: FftNum> Numbers<T> {
    #[inline(always)]
    fn times(self, factor: T) -> Self {
        Self(lanes(|i| self.0[i] * factor))
    }

    #[inline(always)]
    fn scaled(self, factor: f64) -> Self {
        self.times(number(factor))
    }

    #[inline(always)]
    fn turned(self, turn: Turn<T>) -> Self {
        Self(lanes(|i| self.0[i ^ 1] * turn.0[i]))
    }

    #[inline(always)]
    fn zip(self, other: Self, op: impl Fn(T, T) -> T) -> Self {
        Self(lanes(|i| op(self.0[i], other.0[i])))
    }
}

impl<T: FftNum> Add for Numbers<T> {
    type Output = Self;
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self.zip(other, T::add)
    }
}

impl<T: FftNum> Sub for Numbers<T> {
    type Output = Self;
    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self.zip(other, T::sub)
    }
}

/// Written out, so that it is always inlined.
#[inline(always)]
fn lanes<T>(lane: impl Fn(usize) -> T) -> [T; WIDTH] {
    [lane(0), lane(1), lane(2), lane(3), lane(4), lane(5), lane(6), lane(7)]
}

/// `k / length` of a turn, clockwise. Whole quarter turns are exact.
pub(super) fn root_of_unity(k: usize, length: usize) -> Complex<f64> {
    let (quarters, left) = (4 * k / length, 4 * k % length);
    let angle = TAU * left as f64 / (4 * length) as f64;
    Complex::new(real::cos(angle), -real::sin(angle)) * (-Complex::<f64>::I).powu(quarters as u32)
}

#[inline(always)]
pub(super) fn number<T: FftNum>(value: f64) -> T {
    T::from_f64(value).expect("any float has a nearest")
}
