//! The instructions that do one job, for each size of register and of lane.

use iced_x86::Code::{self, *};

use crate::ir::{Conversion, Lane, Memory};
use crate::x86::inst::Class;

/// For narrow and then wide registers: the codes for 32-bit and for 64-bit lanes.
#[derive(Clone, Copy)]
pub(super) struct Forms([[Code; 2]; 2]);

impl Forms {
    pub fn code(self, class: Class, lane: Lane) -> Code {
        self.0[usize::from(class != Class::Narrow)][usize::from(lane.is_wide())]
    }
}

/// Stands where AVX2 has no instruction, and selection composes others.
const NONE: Code = INVALID;

pub(super) const FLOAT_ADD: Forms = Forms([
    [VEX_Vaddps_ymm_ymm_ymmm256, VEX_Vaddpd_ymm_ymm_ymmm256],
    [EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er],
]);
pub(super) const FLOAT_SUB: Forms = Forms([
    [VEX_Vsubps_ymm_ymm_ymmm256, VEX_Vsubpd_ymm_ymm_ymmm256],
    [EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er],
]);
pub(super) const FLOAT_MUL: Forms = Forms([
    [VEX_Vmulps_ymm_ymm_ymmm256, VEX_Vmulpd_ymm_ymm_ymmm256],
    [EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er],
]);
pub(super) const FLOAT_DIV: Forms = Forms([
    [VEX_Vdivps_ymm_ymm_ymmm256, VEX_Vdivpd_ymm_ymm_ymmm256],
    [EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er],
]);
pub(super) const FLOAT_MIN: Forms = Forms([
    [VEX_Vminps_ymm_ymm_ymmm256, VEX_Vminpd_ymm_ymm_ymmm256],
    [EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae, EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae],
]);
pub(super) const FLOAT_MAX: Forms = Forms([
    [VEX_Vmaxps_ymm_ymm_ymmm256, VEX_Vmaxpd_ymm_ymm_ymmm256],
    [EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae, EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae],
]);
pub(super) const FMA_213: Forms = Forms([
    [VEX_Vfmadd213ps_ymm_ymm_ymmm256, VEX_Vfmadd213pd_ymm_ymm_ymmm256],
    [EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er],
]);
pub(super) const FMA_231: Forms = Forms([
    [VEX_Vfmadd231ps_ymm_ymm_ymmm256, VEX_Vfmadd231pd_ymm_ymm_ymmm256],
    [EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er],
]);
pub(super) const SQRT: Forms = Forms([
    [VEX_Vsqrtps_ymm_ymmm256, VEX_Vsqrtpd_ymm_ymmm256],
    [EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er, EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er],
]);
pub(super) const ROUND: Forms = Forms([
    [VEX_Vroundps_ymm_ymmm256_imm8, VEX_Vroundpd_ymm_ymmm256_imm8],
    [EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae, EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae],
]);
pub(super) const SCALE: Forms = Forms([
    [EVEX_Vscalefps_ymm_k1z_ymm_ymmm256b32, EVEX_Vscalefpd_ymm_k1z_ymm_ymmm256b64],
    [EVEX_Vscalefps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vscalefpd_zmm_k1z_zmm_zmmm512b64_er],
]);
pub(super) const FLOAT_COMPARE: Forms = Forms([
    [VEX_Vcmpps_ymm_ymm_ymmm256_imm8, VEX_Vcmppd_ymm_ymm_ymmm256_imm8],
    [EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae, EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae],
]);

pub(super) const ADD: Forms = Forms([
    [VEX_Vpaddd_ymm_ymm_ymmm256, VEX_Vpaddq_ymm_ymm_ymmm256],
    [EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64],
]);
pub(super) const SUB: Forms = Forms([
    [VEX_Vpsubd_ymm_ymm_ymmm256, VEX_Vpsubq_ymm_ymm_ymmm256],
    [EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64],
]);
pub(super) const MUL: Forms = Forms([
    [VEX_Vpmulld_ymm_ymm_ymmm256, NONE],
    [EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32, EVEX_Vpmullq_zmm_k1z_zmm_zmmm512b64],
]);
pub(super) const MIN: Forms = Forms([
    [VEX_Vpminsd_ymm_ymm_ymmm256, NONE],
    [EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpminsq_zmm_k1z_zmm_zmmm512b64],
]);
pub(super) const MAX: Forms = Forms([
    [VEX_Vpmaxsd_ymm_ymm_ymmm256, NONE],
    [EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpmaxsq_zmm_k1z_zmm_zmmm512b64],
]);
pub(super) const SHIFT_LEFT: Forms = Forms([
    [VEX_Vpsllvd_ymm_ymm_ymmm256, VEX_Vpsllvq_ymm_ymm_ymmm256],
    [EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsllvq_zmm_k1z_zmm_zmmm512b64],
]);
pub(super) const SHIFT_LEFT_BY_CONSTANT: Forms = Forms([
    [VEX_Vpslld_ymm_ymm_imm8, VEX_Vpsllq_ymm_ymm_imm8],
    [EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8],
]);
pub(super) const SHIFT_RIGHT: Forms = Forms([
    [VEX_Vpsrlvd_ymm_ymm_ymmm256, VEX_Vpsrlvq_ymm_ymm_ymmm256],
    [EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsrlvq_zmm_k1z_zmm_zmmm512b64],
]);
pub(super) const SHIFT_RIGHT_BY_CONSTANT: Forms = Forms([
    [VEX_Vpsrld_ymm_ymm_imm8, VEX_Vpsrlq_ymm_ymm_imm8],
    [EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8],
]);
pub(super) const SHIFT_RIGHT_SIGNED: Forms = Forms([
    [VEX_Vpsravd_ymm_ymm_ymmm256, NONE],
    [EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsravq_zmm_k1z_zmm_zmmm512b64],
]);
pub(super) const SHIFT_RIGHT_SIGNED_BY_CONSTANT: Forms = Forms([
    [VEX_Vpsrad_ymm_ymm_imm8, NONE],
    [EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsraq_zmm_k1z_zmmm512b64_imm8],
]);
pub(super) const ROTATE_LEFT: Forms = Forms([
    [EVEX_Vprold_ymm_k1z_ymmm256b32_imm8, EVEX_Vprolq_ymm_k1z_ymmm256b64_imm8],
    [EVEX_Vprold_zmm_k1z_zmmm512b32_imm8, EVEX_Vprolq_zmm_k1z_zmmm512b64_imm8],
]);
pub(super) const LOGIC: Forms = Forms([
    [EVEX_Vpternlogd_ymm_k1z_ymm_ymmm256b32_imm8, EVEX_Vpternlogq_ymm_k1z_ymm_ymmm256b64_imm8],
    [EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8, EVEX_Vpternlogq_zmm_k1z_zmm_zmmm512b64_imm8],
]);

// Crossing between the integer and the float units costs a cycle, so bitwise ops have both kinds.
pub(super) const AND: Forms = Forms([
    [VEX_Vpand_ymm_ymm_ymmm256, VEX_Vpand_ymm_ymm_ymmm256],
    [EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpandq_zmm_k1z_zmm_zmmm512b64],
]);
pub(super) const FLOAT_AND: Forms = Forms([
    [VEX_Vandps_ymm_ymm_ymmm256, VEX_Vandpd_ymm_ymm_ymmm256],
    [EVEX_Vandps_zmm_k1z_zmm_zmmm512b32, EVEX_Vandpd_zmm_k1z_zmm_zmmm512b64],
]);
pub(super) const OR: Forms = Forms([
    [VEX_Vpor_ymm_ymm_ymmm256, VEX_Vpor_ymm_ymm_ymmm256],
    [EVEX_Vpord_zmm_k1z_zmm_zmmm512b32, EVEX_Vporq_zmm_k1z_zmm_zmmm512b64],
]);
pub(super) const FLOAT_OR: Forms = Forms([
    [VEX_Vorps_ymm_ymm_ymmm256, VEX_Vorpd_ymm_ymm_ymmm256],
    [EVEX_Vorps_zmm_k1z_zmm_zmmm512b32, EVEX_Vorpd_zmm_k1z_zmm_zmmm512b64],
]);
pub(super) const XOR: Forms = Forms([
    [VEX_Vpxor_ymm_ymm_ymmm256, VEX_Vpxor_ymm_ymm_ymmm256],
    [EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32, EVEX_Vpxorq_zmm_k1z_zmm_zmmm512b64],
]);
pub(super) const FLOAT_XOR: Forms = Forms([
    [VEX_Vxorps_ymm_ymm_ymmm256, VEX_Vxorpd_ymm_ymm_ymmm256],
    [EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32, EVEX_Vxorpd_zmm_k1z_zmm_zmmm512b64],
]);
pub(super) const NOT_AND: Forms = Forms([
    [VEX_Vpandn_ymm_ymm_ymmm256, VEX_Vpandn_ymm_ymm_ymmm256],
    [EVEX_Vpandnd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpandnq_zmm_k1z_zmm_zmmm512b64],
]);
pub(super) const FLOAT_NOT_AND: Forms = Forms([
    [VEX_Vandnps_ymm_ymm_ymmm256, VEX_Vandnpd_ymm_ymm_ymmm256],
    [EVEX_Vandnps_zmm_k1z_zmm_zmmm512b32, EVEX_Vandnpd_zmm_k1z_zmm_zmmm512b64],
]);

pub(super) const BROADCAST: Forms = Forms([
    [VEX_Vbroadcastss_ymm_xmm, VEX_Vbroadcastsd_ymm_xmm],
    [EVEX_Vbroadcastss_zmm_k1z_xmmm32, EVEX_Vbroadcastsd_zmm_k1z_xmmm64],
]);
pub(super) const LOAD_BROADCAST: Forms = Forms([
    [VEX_Vbroadcastss_ymm_m32, VEX_Vbroadcastsd_ymm_m64],
    [EVEX_Vbroadcastss_zmm_k1z_xmmm32, EVEX_Vbroadcastsd_zmm_k1z_xmmm64],
]);
pub(super) const LOAD: Forms = Forms([
    [VEX_Vmovups_ymm_ymmm256; 2],
    [EVEX_Vmovups_zmm_k1z_zmmm512, EVEX_Vmovupd_zmm_k1z_zmmm512],
]);
pub(super) const STORE: Forms = Forms([
    [VEX_Vmovups_ymmm256_ymm; 2],
    [EVEX_Vmovups_zmmm512_k1z_zmm, EVEX_Vmovupd_zmmm512_k1z_zmm],
]);
pub(super) const MASK_TO_VECTOR: Forms = Forms([
    [EVEX_Vpmovm2d_ymm_kr, EVEX_Vpmovm2q_ymm_kr],
    [EVEX_Vpmovm2d_zmm_kr, EVEX_Vpmovm2q_zmm_kr],
]);
pub(super) const VECTOR_TO_MASK: Forms = Forms([
    [EVEX_Vpmovd2m_kr_ymm, EVEX_Vpmovq2m_kr_ymm],
    [EVEX_Vpmovd2m_kr_zmm, EVEX_Vpmovq2m_kr_zmm],
]);

/// The instruction for a conversion, where `class` is that of its larger side.
pub(super) fn conversion(conversion: Conversion, from: Lane, to: Lane, class: Class) -> Code {
    use Conversion::*;
    let [narrow, wide] = match (conversion, from.bits(), to.bits()) {
        (IntToFloat, 32, 32) => [VEX_Vcvtdq2ps_ymm_ymmm256, EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er],
        (IntToFloat, 32, _) => [VEX_Vcvtdq2pd_ymm_xmmm128, EVEX_Vcvtdq2pd_zmm_k1z_ymmm256b32_er],
        (IntToFloat, _, 32) => {
            [EVEX_Vcvtqq2ps_xmm_k1z_ymmm256b64, EVEX_Vcvtqq2ps_ymm_k1z_zmmm512b64_er]
        }
        (IntToFloat, ..) => {
            [EVEX_Vcvtqq2pd_ymm_k1z_ymmm256b64, EVEX_Vcvtqq2pd_zmm_k1z_zmmm512b64_er]
        }
        (UnsignedToFloat, 32, 32) => {
            [EVEX_Vcvtudq2ps_ymm_k1z_ymmm256b32, EVEX_Vcvtudq2ps_zmm_k1z_zmmm512b32_er]
        }
        (UnsignedToFloat, 32, _) => {
            [EVEX_Vcvtudq2pd_ymm_k1z_xmmm128b32, EVEX_Vcvtudq2pd_zmm_k1z_ymmm256b32_er]
        }
        (UnsignedToFloat, _, 32) => {
            [EVEX_Vcvtuqq2ps_xmm_k1z_ymmm256b64, EVEX_Vcvtuqq2ps_ymm_k1z_zmmm512b64_er]
        }
        (UnsignedToFloat, ..) => {
            [EVEX_Vcvtuqq2pd_ymm_k1z_ymmm256b64, EVEX_Vcvtuqq2pd_zmm_k1z_zmmm512b64_er]
        }
        (FloatToInt, 32, 32) => {
            [VEX_Vcvttps2dq_ymm_ymmm256, EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae]
        }
        (FloatToInt, 32, _) => {
            [EVEX_Vcvttps2qq_ymm_k1z_xmmm128b32, EVEX_Vcvttps2qq_zmm_k1z_ymmm256b32_sae]
        }
        (FloatToInt, _, 32) => [VEX_Vcvttpd2dq_xmm_ymmm256, EVEX_Vcvttpd2dq_ymm_k1z_zmmm512b64_sae],
        (FloatToInt, ..) => {
            [EVEX_Vcvttpd2qq_ymm_k1z_ymmm256b64, EVEX_Vcvttpd2qq_zmm_k1z_zmmm512b64_sae]
        }
        (FloatToUnsigned, 32, 32) => {
            [EVEX_Vcvttps2udq_ymm_k1z_ymmm256b32, EVEX_Vcvttps2udq_zmm_k1z_zmmm512b32_sae]
        }
        (FloatToUnsigned, 32, _) => {
            [EVEX_Vcvttps2uqq_ymm_k1z_xmmm128b32, EVEX_Vcvttps2uqq_zmm_k1z_ymmm256b32_sae]
        }
        (FloatToUnsigned, _, 32) => {
            [EVEX_Vcvttpd2udq_xmm_k1z_ymmm256b64, EVEX_Vcvttpd2udq_ymm_k1z_zmmm512b64_sae]
        }
        (FloatToUnsigned, ..) => {
            [EVEX_Vcvttpd2uqq_ymm_k1z_ymmm256b64, EVEX_Vcvttpd2uqq_zmm_k1z_zmmm512b64_sae]
        }
        (Float, 32, _) => [VEX_Vcvtps2pd_ymm_xmmm128, EVEX_Vcvtps2pd_zmm_k1z_ymmm256b32_sae],
        (Float, ..) => [VEX_Vcvtpd2ps_xmm_ymmm256, EVEX_Vcvtpd2ps_ymm_k1z_zmmm512b64_er],
        (SignExtend, ..) => [VEX_Vpmovsxdq_ymm_xmmm128, EVEX_Vpmovsxdq_zmm_k1z_ymmm256],
        (Truncate, ..) => [NONE, EVEX_Vpmovqd_ymmm256_k1z_zmm],
        (FromHalf, ..) => [VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae],
        (ToHalf, ..) => [VEX_Vcvtps2ph_xmmm128_ymm_imm8, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae],
    };
    if class == Class::Narrow { narrow } else { wide }
}

/// The instruction that extends elements of one or two bytes to a register of 32-bit lanes.
pub(super) fn extension(memory: Memory, class: Class) -> Option<Code> {
    let [narrow, wide] = match memory {
        Memory::U8 => [VEX_Vpmovzxbd_ymm_xmmm64, EVEX_Vpmovzxbd_zmm_k1z_xmmm128],
        Memory::I8 => [VEX_Vpmovsxbd_ymm_xmmm64, EVEX_Vpmovsxbd_zmm_k1z_xmmm128],
        Memory::U16 => [VEX_Vpmovzxwd_ymm_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256],
        Memory::I16 => [VEX_Vpmovsxwd_ymm_xmmm128, EVEX_Vpmovsxwd_zmm_k1z_ymmm256],
        Memory::Whole(_) => return None,
    };
    Some(if class == Class::Narrow { narrow } else { wide })
}
