//! What the kernels need of an instruction set.

use half::f16;

use crate::element::{Convert, Lane};
use crate::{Element, ElementType};

/// The most lanes in a vector.
pub const MOST_LANES: usize = 16;

/// The most lanes in a vector that can [`Transpose`].
pub const MOST_TRANSPOSED: usize = 8;

/// One register of lanes.
///
/// # Safety
/// Each method needs a CPU with the instruction set, and pointers that are valid for one vector.
/// They need no alignment beyond their element's.
pub trait Vector: Copy {
    type Lane: Lane;
    const LANES: usize = size_of::<Self>() / size_of::<Self::Lane>();

    /// `row[offset]` in every lane.
    unsafe fn broadcast(row: *const Self::Lane, offset: isize) -> Self;

    /// `self + a * b`. For integers, each lane of `a` and `b` holds several factors.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;

    unsafe fn add(self, other: Self) -> Self;

    /// A vector of a panel, with its factors in the order that a tile's `add_product` wants.
    #[inline(always)]
    unsafe fn arranged(self) -> Self {
        self
    }

    /// Starts to bring the line at `address`, which may be any address, into the cache.
    #[inline(always)]
    fn prefetch<T>(_address: *const T) {}

    /// Hides where `address` came from, so that nothing is worked out from it beforehand.
    #[inline(always)]
    fn hide<T>(address: *const T) -> *const T {
        address
    }

    #[inline(always)]
    unsafe fn zero() -> Self {
        // SAFETY: a vector is only its lanes, and those are numbers.
        unsafe { std::mem::zeroed() }
    }

    #[inline(always)]
    unsafe fn load(source: *const Self::Lane) -> Self {
        // SAFETY: the caller checked the pointer, and a vector is only its lanes.
        unsafe { source.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, target: *mut Self::Lane) {
        // SAFETY: the caller checked the pointer.
        unsafe { target.cast::<Self>().write_unaligned(self) }
    }

    #[inline(always)]
    unsafe fn lanes(self) -> [Self::Lane; MOST_LANES] {
        let mut lanes = [Self::Lane::default(); MOST_LANES];
        // SAFETY: `lanes` holds a vector.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }
}

/// What packing, storing and matrix-vector products need besides.
///
/// # Safety
/// As for [`Vector`].
pub trait Rearrange: Vector {
    /// The vectors in a cache line.
    const PER_LINE: usize = Self::Lane::PANEL / Self::LANES;

    /// Loads one element of a narrower float type into each lane.
    #[inline(always)]
    unsafe fn widen<S: Element>(source: *const S) -> Self {
        // SAFETY: the caller checked the pointer.
        unsafe { Self::widen_some(source, Self::LANES) }
    }

    /// Like `widen`, but reads only `count` elements. The other lanes are zero.
    #[inline(always)]
    unsafe fn widen_some<S: Element>(source: *const S, count: usize) -> Self {
        #[inline(always)]
        fn converted<S: Element, L: Lane>(elements: &[S]) -> [L; MOST_LANES] {
            let mut lanes = [L::default(); MOST_LANES];
            for (lane, &element) in lanes.iter_mut().zip(elements) {
                *lane = Convert::convert(element);
            }
            lanes
        }
        /// Without an instruction for it, `f16` takes too much code to copy into each loop.
        #[inline(never)]
        fn converted_apart<S: Element, L: Lane>(elements: &[S]) -> [L; MOST_LANES] {
            converted(elements)
        }
        // SAFETY: the caller checked `count` elements, and `lanes` holds a vector.
        unsafe {
            let elements = std::slice::from_raw_parts(source, count);
            let lanes: [Self::Lane; MOST_LANES] = if S::TYPE == ElementType::F16 {
                converted_apart(elements)
            } else {
                converted(elements)
            };
            Self::load(lanes.as_ptr())
        }
    }

    /// Stores the first `count` lanes.
    #[inline(always)]
    unsafe fn store_some(self, target: *mut Self::Lane, count: usize) {
        // SAFETY: the caller checked `count` elements.
        unsafe { target.copy_from_nonoverlapping(self.lanes().as_ptr(), count) }
    }

    /// Rounds each lane to `f16`, and stores those.
    #[inline(always)]
    unsafe fn narrow(self, target: *mut f16) {
        // SAFETY: the caller checked an element for each lane.
        unsafe {
            for (index, &lane) in self.lanes()[..Self::LANES].iter().enumerate() {
                *target.add(index) = f16::convert(lane);
            }
        }
    }

    /// The sum of the lanes, taken by halves.
    #[inline(always)]
    unsafe fn total(self) -> Self::Lane {
        // SAFETY: the caller checked the CPU.
        let mut lanes = unsafe { self.lanes() };
        for half in [8, 4, 2, 1].into_iter().filter(|&half| half < Self::LANES) {
            for lane in 0..half {
                lanes[lane] = lanes[lane].plus(lanes[lane + half]);
            }
        }
        lanes[0]
    }
}

/// What [`super::pack`] needs of a vector of 16 or 32 bytes.
///
/// # Safety
/// As for [`Vector`].
pub trait Transpose: Rearrange {
    /// Transposes the square made of the first `LANES` vectors.
    #[inline(always)]
    unsafe fn transpose(square: [Self; MOST_TRANSPOSED]) -> [Self; MOST_TRANSPOSED] {
        let mut columns = square;
        // SAFETY: the caller checked the CPU, and each column holds a vector.
        unsafe {
            let rows = square.map(|row| row.lanes());
            for (index, column) in columns.iter_mut().enumerate().take(Self::LANES) {
                *column = Self::load(rows.map(|row| row[index]).as_ptr());
            }
        }
        columns
    }
}
