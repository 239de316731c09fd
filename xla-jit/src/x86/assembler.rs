//! Encodes instructions, and keeps the pool of constants that follows the code.

use iced_x86::{Code, Encoder, Instruction, OpKind, Register};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// One entry of the pool: a word, or a whole vector register.
pub(super) type Constant = SmallVec<[u64; 8]>;

/// That of the widest entry.
const POOL_ALIGNMENT: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Reg(Register),
    Mem {
        base: Register,
        index: Register,
        scale: u8,
        offset: i32,
    },
    /// An offset into the pool.
    Pool(u32),
    /// The same, with the element there copied to every lane.
    Broadcast(u32),
    Imm(i32),
    /// The register that masks the instruction, and whether the other lanes become zero. It comes last.
    Mask(Register, bool),
}

impl Operand {
    pub fn at(base: Register, offset: i32) -> Self {
        Self::Mem { base, index: Register::None, scale: 1, offset }
    }
}

pub(crate) struct Assembler {
    encoder: Encoder,
    length: usize,
    pool: Vec<u64>,
    pooled: FxHashMap<Constant, u32>,
    /// The place of each displacement that still lacks the pool's address.
    pool_references: Vec<usize>,
}

impl Assembler {
    pub fn new() -> Self {
        Self {
            encoder: Encoder::new(64),
            length: 0,
            pool: Vec::new(),
            pooled: FxHashMap::default(),
            pool_references: Vec::new(),
        }
    }

    /// The code, then the pool.
    pub fn finish(mut self) -> Vec<u8> {
        let mut bytes = self.encoder.take_buffer();
        bytes.resize(bytes.len().next_multiple_of(POOL_ALIGNMENT), 0xcc);
        let pool_start = bytes.len() as i32;
        for &place in &self.pool_references {
            let field = bytes[place..].first_chunk_mut().expect("a displacement has four bytes");
            *field = (i32::from_le_bytes(*field) + pool_start).to_le_bytes();
        }
        bytes.extend(self.pool.iter().flat_map(|word| word.to_le_bytes()));
        bytes
    }

    pub(super) fn position(&self) -> usize {
        self.length
    }

    /// The offset of a constant in the pool.
    pub(super) fn intern(&mut self, constant: Constant) -> u32 {
        *self.pooled.entry(constant).or_insert_with_key(|words| {
            let start = self.pool.len().next_multiple_of(words.len());
            self.pool.resize(start, 0);
            self.pool.extend(words);
            (start * size_of::<u64>()) as u32
        })
    }

    pub(super) fn emit(&mut self, code: Code, operands: &[Operand]) {
        let mut instruction = Instruction::new();
        instruction.set_code(code);
        let mut reads_pool = false;
        for (position, &operand) in (0..).zip(operands) {
            match operand {
                Operand::Reg(register) => {
                    instruction.set_op_kind(position, OpKind::Register);
                    instruction.set_op_register(position, register);
                }
                Operand::Mem { base, index, scale, offset } => {
                    instruction.set_op_kind(position, OpKind::Memory);
                    instruction.set_memory_base(base);
                    instruction.set_memory_index(index);
                    instruction.set_memory_index_scale(scale.into());
                    instruction.set_memory_displacement64(i64::from(offset) as u64);
                    instruction.set_memory_displ_size((offset != 0).into());
                }
                Operand::Mask(register, zeroes) => {
                    instruction.set_op_mask(register);
                    instruction.set_zeroing_masking(zeroes);
                }
                Operand::Pool(offset) | Operand::Broadcast(offset) => {
                    instruction.set_is_broadcast(matches!(operand, Operand::Broadcast(_)));
                    instruction.set_op_kind(position, OpKind::Memory);
                    instruction.set_memory_base(Register::RIP);
                    instruction.set_memory_displacement64(offset.into());
                    instruction.set_memory_displ_size(8);
                    reads_pool = true;
                }
                Operand::Imm(value) => {
                    instruction.set_op_kind(position, immediate_kind(code));
                    instruction.set_immediate_i32(position, value);
                }
            }
        }
        let start = self.length;
        self.encode(&instruction);
        if reads_pool {
            let place = start + self.encoder.get_constant_offsets().displacement_offset();
            self.pool_references.push(place);
        }
    }

    /// Emits a jump with a 32-bit distance.
    pub(super) fn jump(&mut self, code: Code, target: usize) {
        self.encode(&Instruction::with_branch(code, target as u64).expect("the code is a jump"));
    }

    /// Points the jump that ends at `end` here.
    pub(super) fn land(&mut self, end: usize) {
        self.patch(end, (self.length - end) as i32);
    }

    /// Replaces the 32-bit field with which the instruction before `end` ends.
    pub(super) fn patch(&mut self, end: usize, value: i32) {
        let mut bytes = self.encoder.take_buffer();
        bytes[end - 4..end].copy_from_slice(&value.to_le_bytes());
        self.encoder.set_buffer(bytes);
    }

    fn encode(&mut self, instruction: &Instruction) {
        let encoded = self.encoder.encode(instruction, self.length as u64);
        self.length += encoded.expect("selection gives each code its operands");
    }
}

fn immediate_kind(code: Code) -> OpKind {
    match code {
        Code::Cmp_rm64_imm32
        | Code::Imul_r64_rm64_imm32
        | Code::Mov_rm64_imm32
        | Code::Sub_rm64_imm32
        | Code::And_rm64_imm32 => OpKind::Immediate32to64,
        _ => OpKind::Immediate8,
    }
}
