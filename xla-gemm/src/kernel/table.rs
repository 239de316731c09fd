//! A kernel that works in vector registers, and the macros that compile one for an instruction set.

use super::format::{Format, Lines};
use super::matvec::Matvec;
use super::store::{Steps, Store};
use super::tile::{TILE_ROWS, Tiles};

/// The loops for one type of lane on one instruction set. They may be called only if the CPU has it.
pub struct Kernel<T> {
    pub name: &'static str,
    /// Rows. A left operand that has the lanes' type can also be read where it lies.
    pub left: Format,
    /// Panels.
    pub right: Format,
    /// For tiles of 1 row, 2 rows and so on.
    pub tiles: [unsafe fn(&Tiles<T>); TILE_ROWS],
    pub tile_columns: usize,
    pub vector_bytes: usize,
    pub add: unsafe fn(&mut [T], &[T], T),
    pub apply: unsafe fn(&Steps<'_, T>, &mut [T]),
    pub store: unsafe fn(&Store<'_, T>),
    pub floats: Option<Floats<T>>,
    /// Adds each line's sum to its place. Only kernels that pack bytes have it.
    pub sum_lines: Option<unsafe fn(&Lines<'_>, &mut [i32])>,
}

/// The loops that only floats have.
#[derive(Clone, Copy)]
pub struct Floats<T> {
    pub dots: unsafe fn(&Matvec<'_, T>),
    pub scaled_rows: unsafe fn(&Matvec<'_, T>),
    pub lift: unsafe fn(&mut [T]),
    pub lower: unsafe fn(&[T], &mut [T]) -> bool,
}

/// A pointer to a copy of an inlined function, compiled with the given attribute.
macro_rules! compiled {
    ($attribute:meta, $generic:expr, ($($name:ident: $type:ty),*) $(-> $result:ty)?) => {{
        #[$attribute]
        #[allow(unused_unsafe, reason = "some of the functions are safe")]
        unsafe fn kernel($($name: $type),*) $(-> $result)? {
            // SAFETY: the caller keeps the same contract.
            unsafe { $generic($($name),*) }
        }
        kernel
    }};
}
pub(super) use compiled;

/// [`Kernel::tiles`] for tiles of so many vectors.
macro_rules! tiles {
    ($attribute:meta, [$vector:ty; $count:literal]) => {{
        use $crate::kernel::tile::{Tiles, multiply};
        #[$attribute]
        unsafe fn tiles<const ROWS: usize>(
            tiles: &Tiles<<$vector as $crate::kernel::vector::Vector>::Lane>,
        ) {
            // SAFETY: the caller keeps the same contract.
            unsafe { multiply::<$vector, ROWS, $count>(tiles) }
        }
        [tiles::<1>, tiles::<2>, tiles::<3>, tiles::<4>, tiles::<5>, tiles::<6>]
    }};
}
pub(super) use tiles;

/// A kernel whose operands are packed as `$element`, by the two given functions.
macro_rules! kernel {
    (
        $name:literal, $attribute:meta, [$vector:ty; $count:literal],
        $element:expr, $rows:expr, $panels:expr, $floats:expr
    ) => {{
        use $crate::kernel::table::{compiled, tiles};
        use $crate::kernel::vector::Vector;
        use $crate::kernel::{Format, Kernel, Pack, Steps, Store, store};
        type T = <$vector as Vector>::Lane;
        Kernel {
            name: $name,
            left: Format::rows($element, compiled!($attribute, $rows, (pack: &Pack<'_>))),
            right: Format::panels($element, compiled!($attribute, $panels, (pack: &Pack<'_>))),
            tiles: tiles!($attribute, [$vector; $count]),
            tile_columns: $count * <$vector>::LANES,
            vector_bytes: size_of::<$vector>(),
            add: compiled!($attribute, store::add, (sums: &mut [T], terms: &[T], shared: T)),
            apply: compiled!($attribute, store::apply, (steps: &Steps<'_, T>, sums: &mut [T])),
            store: compiled!($attribute, store::store::<$vector>, (row: &Store<'_, T>)),
            floats: $floats,
            sum_lines: None,
        }
    }};
}
pub(super) use kernel;

macro_rules! float_kernel {
    ($name:literal, $attribute:meta, [$vector:ty; $count:literal], $rows:expr, $panels:expr) => {{
        use $crate::kernel::table::{Floats, compiled, kernel};
        use $crate::kernel::{Matvec, lift, matvec};
        type F = <$vector as $crate::kernel::vector::Vector>::Lane;
        let floats = Floats {
            dots: compiled!($attribute, matvec::dots::<$vector>, (work: &Matvec<'_, F>)),
            scaled_rows: compiled!($attribute, matvec::scaled_rows::<$vector>, (work: &Matvec<'_, F>)),
            lift: compiled!($attribute, lift::lift, (values: &mut [F])),
            lower: compiled!($attribute, lift::lower, (lifted: &[F], sums: &mut [F]) -> bool),
        };
        let element = <F as $crate::Element>::TYPE;
        kernel!($name, $attribute, [$vector; $count], element, $rows, $panels, Some(floats))
    }};
}
pub(super) use float_kernel;

/// A kernel for any integers, packed as pairs of words.
macro_rules! pair_kernel {
    ($name:literal, $attribute:meta, [$vector:ty; $count:literal]) => {
        $crate::kernel::table::kernel!(
            $name,
            $attribute,
            [$vector; $count],
            $crate::ElementType::I16,
            $crate::kernel::pack_integers::rows::<$vector, i16, 2>,
            $crate::kernel::pack_integers::panels::<$vector, i16, 2>,
            None
        )
    };
}
pub(super) use pair_kernel;

/// A kernel for bytes, of the type `$left` on the left and signed on the right. It has the output stage of `$pairs`.
#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon")))]
macro_rules! quad_kernel {
    (
        $name:literal, $attribute:meta, [$vector:ty; $count:literal],
        $left:ident, $rows:expr, $panels:expr, ..$pairs:ident
    ) => {{
        use $crate::ElementType;
        use $crate::kernel::table::{compiled, tiles};
        use $crate::kernel::{Format, Kernel, Lines, Pack, line_sums};
        Kernel {
            name: $name,
            left: Format::rows(ElementType::$left, compiled!($attribute, $rows, (pack: &Pack<'_>))),
            right: Format::panels(ElementType::I8, compiled!($attribute, $panels, (pack: &Pack<'_>))),
            tiles: tiles!($attribute, [$vector; $count]),
            sum_lines: Some(compiled!(
                $attribute,
                line_sums::add::<$vector>,
                (lines: &Lines<'_>, sums: &mut [i32])
            )),
            ..$pairs
        }
    }};
}
#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon")))]
pub(super) use quad_kernel;
