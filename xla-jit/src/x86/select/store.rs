//! Stores. Each touches only its lanes.

use iced_x86::Code::*;

use super::{NARROW_BYTES, Part, Selector, codes, lane_bytes};
use crate::ir::{Access, ValueId};
use crate::x86::inst::{Arg, Class, Masking, Reg, half, reg};

/// Splits up to 15 bytes into naturally aligned pieces: an offset and a size for each.
pub(super) fn pieces(bytes: i64) -> impl Iterator<Item = (i64, i64)> {
    [8, 4, 2, 1]
        .into_iter()
        .filter(move |size| bytes & size != 0)
        .map(move |size| (bytes & -(2 * size), size))
}

impl Selector<'_> {
    pub(super) fn store(&mut self, access: Access, value: ValueId, address: &[ValueId]) {
        let is_dense = access.stride == access.memory.bytes();
        for (x, part) in self.parts[value].clone().into_iter().zip(self.cut(self.ty(value))) {
            let x = self.in_vector(x, part.lane);
            let packs = is_dense && access.memory.bytes() < 4 && part.count > 1;
            let x = if packs { self.pack(x, access.memory.bytes() as usize) } else { x };
            // A load that overlaps a masked store waits for the cache, even if the masks do not. So
            // a mask is for a row's tail that would take several stores.
            let is_masked = part.count.count_ones() > 2 && address.len() > 1;
            if self.class(x) == Class::Narrow {
                self.store_narrow(access, address, x, part);
            } else if is_dense && (part.is_full() || is_masked) {
                let at = self.address(access, address, part.first as i64 * access.stride);
                self.effect(codes::STORE.code(Class::Wide, part.lane), &[at, reg(x)]);
                if is_masked {
                    let mask = self.mask_constant(part.count);
                    self.mask_last(Masking::Merge(mask));
                }
            } else {
                for (offset, half) in [0, NARROW_BYTES].into_iter().zip(part.halves()) {
                    let x = self.bytes_from(x, offset);
                    self.store_narrow(access, address, x, half);
                }
            }
        }
    }

    /// If the lanes are side by side in memory, they are so in the register.
    fn store_narrow(&mut self, access: Access, address: &[ValueId], x: Reg, part: Part) {
        let (size, count) = (access.memory.bytes(), part.count as i64);
        let mut high = None;
        // Where it goes, where in the register it is, and its size.
        let mut store = |[to, from, size]: [i64; 3]| {
            let x = if from < 16 { x } else { *high.get_or_insert_with(|| self.bytes_from(x, 16)) };
            let at = self.address(access, address, part.first as i64 * access.stride + to);
            self.store_piece(at, x, from % 16, size);
        };
        if access.stride == size {
            let (bytes, whole) = (count * size, (count * size) & -16);
            let rest = pieces(bytes - whole).map(|(at, size)| [whole + at, whole + at, size]);
            (whole > 0).then_some([0, 0, whole]).into_iter().chain(rest).for_each(store);
        } else {
            let lane_bytes = lane_bytes(part.lane) as i64;
            (0..count).for_each(|lane| store([lane * access.stride, lane * lane_bytes, size]));
        }
    }

    fn store_piece(&mut self, at: Arg, x: Reg, offset: i64, size: i64) {
        let code = match (size, offset) {
            (32, _) => return self.effect(VEX_Vmovups_ymmm256_ymm, &[at, reg(x)]),
            (16, _) => return self.effect(VEX_Vmovups_xmmm128_xmm, &[at, half(x)]),
            (8, 0) => return self.effect(VEX_Vmovq_xmmm64_xmm, &[at, half(x)]),
            (8, _) => return self.effect(VEX_Vmovhps_m64_xmm, &[at, half(x)]),
            (4, 0) => return self.effect(VEX_Vmovss_m32_xmm, &[at, half(x)]),
            (4, _) => VEX_Vpextrd_rm32_xmm_imm8,
            (2, _) => VEX_Vpextrw_r32m16_xmm_imm8,
            _ => VEX_Vpextrb_r32m8_xmm_imm8,
        };
        self.effect(code, &[at, half(x), Arg::Imm((offset / size) as i32)]);
    }
}
