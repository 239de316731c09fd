//! Intel's AMX, which multiplies tiles of `bf16` or of bytes, 16 rows of 64 bytes each.
//!
//! An `f32` is cut into three `bf16` pieces: its first eight significant bits, the first eight of what
//! is left, and the rest. Six of the nine products of pieces are taken. The other three come to less
//! than 2⁻²¹ of the whole product. They are zero if that is exact in `f32`, since a third piece takes
//! 17 significant bits and a second takes 9, and the product of such numbers has 25 or more.
//!
//! Pieces are cut off, not rounded. So they never overflow, and all have the sign of the whole: no
//! sum of them goes further than the sums of whole products can. The products of first pieces are
//! summed apart from the other five, so that a large total does not round the small ones away.

mod pack;
mod strip;

use super::format::{Format, Pack};
use super::matrix::MatrixKernel;
use crate::ElementType::{self, Bf16, U8};

/// The bytes in a tile.
pub const TILE: usize = 1024;

pub static F32: MatrixKernel<f32> = MatrixKernel {
    name: "amx-f32",
    left: tiles(Bf16, 3, true, pack::pieces::<true>),
    right: tiles(Bf16, 3, false, pack::pieces::<false>),
    configure: strip::configure,
    release: strip::release,
    strip: strip::multiply::<f32, 3>,
    most_depth: 288,
    speed: 62.0,
    packing: 0.55,
};

pub static BF16: MatrixKernel<f32> = MatrixKernel {
    name: "amx-bf16",
    left: tiles(Bf16, 1, true, pack::whole::<half::bf16, true>),
    right: tiles(Bf16, 1, false, pack::whole::<half::bf16, false>),
    configure: strip::configure,
    release: strip::release,
    strip: strip::multiply::<f32, 1>,
    most_depth: 576,
    speed: 240.0,
    packing: 0.18,
};

/// Bytes are packed unsigned. Making up for that costs next to nothing, and Bochs, on which
/// machines without AMX test it, gets the signed instructions wrong.
pub static BYTES: MatrixKernel<i32> = MatrixKernel {
    name: "amx-i8",
    left: tiles(U8, 1, true, pack::whole::<u8, true>),
    right: tiles(U8, 1, false, pack::whole::<u8, false>),
    configure: strip::configure,
    release: strip::release,
    strip: strip::multiply::<i32, 1>,
    most_depth: 1152,
    speed: 480.0,
    packing: 0.07,
};

const fn tiles(
    element: ElementType,
    pieces: usize,
    is_by_line: bool,
    pack: unsafe fn(&Pack<'_>),
) -> Format {
    Format { element, lines: 16, step: 64 / element.bytes(), pieces, is_by_line, pack }
}
