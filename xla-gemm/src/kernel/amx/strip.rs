//! The micro-kernel: four tiles of sums, two of the left operand and two of the right.
//!
//! The left operand stays in the first-level cache, and the right streams past from the second.
//! Finished sums are stored on the stack. Vector code moves them from there to their place a few rows
//! at a time, while the unit works on the next ones, so it never waits for the destination.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::TILE;
use crate::element::Lane;
use crate::kernel::Strip;

/// # Safety
/// The process must be allowed to use AMX.
pub unsafe fn configure() {
    #[repr(C, align(64))]
    struct Configuration {
        palette: [u8; 16],
        row_bytes: [[u16; 8]; 2],
        rows: [[u8; 8]; 2],
    }
    static WHOLE_TILES: Configuration = Configuration {
        palette: 1u128.to_le_bytes(),
        row_bytes: [[64; 8], [0; 8]],
        rows: [[16; 8], [0; 8]],
    };
    // SAFETY: it changes only the tile registers, which compiled code does not use.
    unsafe {
        asm!("ldtilecfg [{}]", in(reg) &WHOLE_TILES, options(nostack, preserves_flags, readonly))
    }
}

/// Spares the system from saving the tiles at each switch of threads.
///
/// # Safety
/// As for [`configure`].
pub unsafe fn release() {
    // SAFETY: as for `configure`.
    unsafe { asm!("tilerelease", options(nomem, nostack, preserves_flags)) }
}

/// The sums of 32 rows and columns: those of first pieces, and those of the other products.
type Held = [[[__m512i; 2]; 32]; 2];

/// # Safety
/// This thread must have been [configured](configure), and all be valid as `strip` describes it.
#[target_feature(enable = "avx512bw,avx512vl")]
pub unsafe fn multiply<T: Lane, const PIECES: usize>(strip: &Strip<'_, T>) {
    let mut held = MaybeUninit::<Held>::uninit();
    let mut chores = Chores::<T, PIECES> {
        strip,
        held: held.as_mut_ptr(),
        held_groups: 0,
        column: 0,
        row: 0,
        rows_per_step: strip.rows.len().div_ceil(strip.steps),
        ahead: strip.ahead.0,
    };
    // SAFETY: the caller checked every group and row.
    unsafe {
        for group in (0..strip.groups).step_by(2) {
            let right = strip.right.0.add(group * strip.right.1);
            match (strip.rows.len() > 16, group + 1 < strip.groups) {
                (true, true) => tile::<T, PIECES, true, true>(right, &mut chores),
                (true, false) => tile::<T, PIECES, true, false>(right, &mut chores),
                (false, true) => tile::<T, PIECES, false, true>(right, &mut chores),
                (false, false) => tile::<T, PIECES, false, false>(right, &mut chores),
            }
        }
        for row in 0..strip.rows.len() {
            chores.deliver(row);
        }
    }
}

/// What is done between the steps of a tile. All of it is over by the last step.
struct Chores<'a, T, const PIECES: usize> {
    strip: &'a Strip<'a, T>,
    /// The sums of the tile before, how many groups wide it is, and its first column.
    held: *mut Held,
    held_groups: usize,
    column: usize,
    /// The next row to deliver.
    row: usize,
    rows_per_step: usize,
    ahead: *const u8,
}

impl<T: Lane, const PIECES: usize> Chores<'_, T, PIECES> {
    #[inline(always)]
    unsafe fn step(&mut self) {
        let end = self.strip.rows.len().min(self.row + self.rows_per_step);
        // SAFETY: the caller checked the strip. Prefetches need no check.
        unsafe {
            while self.row < end {
                self.deliver(self.row);
                let next = self.place(self.row).wrapping_add(self.held_groups);
                _mm_prefetch::<_MM_HINT_T1>(next.cast());
                _mm_prefetch::<_MM_HINT_T1>(next.wrapping_add(1).cast());
                self.row += 1;
            }
            for _ in 0..self.strip.ahead.1 {
                _mm_prefetch::<_MM_HINT_T1>(self.ahead.cast());
                self.ahead = self.ahead.wrapping_add(64);
            }
        }
    }

    #[inline(always)]
    fn place(&self, row: usize) -> *mut __m512i {
        self.strip.sums.wrapping_offset(self.strip.rows[row]).wrapping_add(self.column).cast()
    }

    #[inline(always)]
    unsafe fn deliver(&self, row: usize) {
        // SAFETY: the caller checked the row, and the tile before stored so many groups of it.
        unsafe {
            let place = self.place(row);
            for group in (0..2).filter(|&group| group < self.held_groups) {
                let mut sum = (*self.held)[0][row][group];
                if PIECES > 1 {
                    sum = add::<T>(sum, (*self.held)[1][row][group]);
                }
                if let Some([rows, columns]) = self.strip.terms.filter(|_| !T::IS_FLOAT) {
                    let columns = columns.add(self.column + 16 * group).cast::<__m512i>();
                    let terms =
                        add::<T>(_mm512_set1_epi32(*rows.add(row)), columns.read_unaligned());
                    sum = add::<T>(sum, terms);
                }
                if self.strip.adds {
                    sum = add::<T>(sum, place.add(group).read_unaligned());
                }
                place.add(group).write_unaligned(sum);
            }
        }
    }
}

#[inline(always)]
unsafe fn add<T: Lane>(a: __m512i, b: __m512i) -> __m512i {
    // SAFETY: the caller checked the CPU.
    unsafe {
        match T::IS_FLOAT {
            true => {
                _mm512_castps_si512(_mm512_add_ps(_mm512_castsi512_ps(a), _mm512_castsi512_ps(b)))
            }
            false => _mm512_add_epi32(a, b),
        }
    }
}

/// One pass over 32 rows and columns, or over 16 if not `TALL` or not `WIDE`. Registers 0 to 3 hold
/// the sums, 4 and 5 the left operand, and 6 and 7 the right.
#[inline(always)]
unsafe fn tile<T: Lane, const PIECES: usize, const TALL: bool, const WIDE: bool>(
    right: *const u8,
    chores: &mut Chores<'_, T, PIECES>,
) {
    let Strip { left: (left, left_stride), right: (_, right_stride), steps, .. } = *chores.strip;
    let place = |step: usize, piece: usize| (step * PIECES + piece) * TILE;
    let lefts = |step, piece| [0, left_stride].map(|at| left.wrapping_add(at + place(step, piece)));
    let rights =
        |step, piece| [0, right_stride].map(|at| right.wrapping_add(at + place(step, piece)));
    let product = product::<T, TALL, WIDE>;
    // SAFETY: the caller checked the groups, and only those that the shape has are loaded.
    unsafe {
        clear();
        if PIECES > 1 {
            for step in 0..steps {
                // In this order, each product but the first loads only one new operand.
                product(Some(lefts(step, 0)), Some(rights(step, 2)));
                product(None, Some(rights(step, 1)));
                product(Some(lefts(step, 1)), None);
                product(None, Some(rights(step, 0)));
                product(Some(lefts(step, 2)), None);
                chores.step();
            }
            store::<TALL, WIDE>(&raw mut (*chores.held)[1]);
            clear();
        }
        for step in 0..steps {
            product(Some(lefts(step, 0)), Some(rights(step, 0)));
            if PIECES == 1 {
                chores.step();
            }
        }
        store::<TALL, WIDE>(&raw mut (*chores.held)[0]);
        chores.column += 16 * chores.held_groups;
        (chores.held_groups, chores.row) = (1 + usize::from(WIDE), 0);
    }
}

/// Adds the product of two operands to the sums. One that is not given is in its registers already.
/// Each register is loaded just before its first use, as it is not renamed and must be waited for.
#[inline(always)]
unsafe fn product<T: Lane, const TALL: bool, const WIDE: bool>(
    left: Option<[*const u8; 2]>,
    right: Option<[*const u8; 2]>,
) {
    // SAFETY: the caller checked the tiles.
    unsafe {
        load::<4>(left, true);
        load::<6>(right, true);
        add_product::<T, 0, 4, 6>(true);
        if right.is_some() && left.is_none() {
            add_product::<T, 2, 5, 6>(TALL);
            load::<7>(right, WIDE);
            add_product::<T, 1, 4, 7>(WIDE);
        } else {
            load::<7>(right, WIDE);
            add_product::<T, 1, 4, 7>(WIDE);
            load::<5>(left, TALL);
            add_product::<T, 2, 5, 6>(TALL);
        }
        add_product::<T, 3, 5, 7>(TALL && WIDE);
    }
}

#[inline(always)]
unsafe fn load<const REGISTER: usize>(tiles: Option<[*const u8; 2]>, is_used: bool) {
    let Some(tiles) = tiles.filter(|_| is_used) else { return };
    macro_rules! load {
        ($instruction:literal) => {
            asm!(
                concat!($instruction, " tmm{}, [{} + {}]"),
                const REGISTER,
                in(reg) tiles[REGISTER % 2],
                in(reg) 64usize,
                options(nostack, preserves_flags, readonly),
            )
        };
    }
    // SAFETY: the caller checked the tile.
    unsafe { if REGISTER < 6 { load!("tileloadd") } else { load!("tileloaddt1") } }
}

#[inline(always)]
unsafe fn add_product<T: Lane, const SUMS: usize, const LEFT: usize, const RIGHT: usize>(
    is_used: bool,
) {
    macro_rules! multiply {
        ($instruction:literal) => {
            asm!(
                concat!($instruction, " tmm{}, tmm{}, tmm{}"),
                const SUMS,
                const LEFT,
                const RIGHT,
                options(nomem, nostack, preserves_flags),
            )
        };
    }
    if is_used {
        // SAFETY: it changes only a tile register.
        unsafe { if T::IS_FLOAT { multiply!("tdpbf16ps") } else { multiply!("tdpbuud") } }
    }
}

#[inline(always)]
unsafe fn clear() {
    // SAFETY: it changes only tile registers.
    unsafe {
        asm!(
            "tilezero tmm0",
            "tilezero tmm1",
            "tilezero tmm2",
            "tilezero tmm3",
            options(nomem, nostack, preserves_flags),
        );
    }
}

#[inline(always)]
unsafe fn store<const TALL: bool, const WIDE: bool>(target: *mut [[__m512i; 2]; 32]) {
    macro_rules! store {
        ($register:literal if $is_used:expr) => {
            if $is_used {
                asm!(
                    "tilestored [{} + {}], tmm{}",
                    in(reg) &raw mut (*target)[$register / 2 * 16][$register % 2],
                    in(reg) 128usize,
                    const $register,
                    options(nostack, preserves_flags),
                );
            }
        };
    }
    // SAFETY: each tile is a quarter of the target.
    unsafe {
        store!(0 if true);
        store!(1 if WIDE);
        store!(2 if TALL);
        store!(3 if TALL && WIDE);
    }
}
