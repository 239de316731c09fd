//! Tracks what the real registers and the stack slots hold, and moves values between them.

use cranelift_entity::SecondaryMap;
use iced_x86::{Code, Register};
use smallvec::SmallVec;

use super::assembler::{Assembler, Operand};
use super::inst::{Class, Origin, Program, Reg, View};
use super::liveness::Liveness;

/// A real register: the general ones in encoding order, then the vectors, then the masks.
pub(super) type Real = u8;

/// A bit for each real register.
pub(super) type RealSet = u64;

const FIRST_VECTOR: Real = 16;
const FIRST_MASK: Real = 48;
const REALS: Real = 56;

/// What each real register holds.
pub(super) type Assignment = [Option<Reg>; REALS as usize];

/// RDI, RSI, RDX and RCX, as System V passes arguments.
pub(super) const ARGUMENT_REGISTERS: [Real; 4] = [7, 6, 2, 1];

pub(super) fn name(real: Real, class: Class, view: View) -> Register {
    let (first, number) = match (class, view) {
        (Class::General, View::Half) => (Register::EAX, real),
        (Class::General, _) => (Register::RAX, real),
        (Class::Mask, _) => (Register::K0, real - FIRST_MASK),
        (_, View::Half) => (Register::XMM0, real - FIRST_VECTOR),
        (Class::Narrow, View::Whole) | (_, View::Ymm) => (Register::YMM0, real - FIRST_VECTOR),
        (Class::Wide, View::Whole) | (_, View::Zmm) => (Register::ZMM0, real - FIRST_VECTOR),
    };
    first + u32::from(number)
}

fn members(mut set: RealSet) -> impl Iterator<Item = Real> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as Real);
        set &= set.wrapping_sub(1);
        lowest
    })
}

#[derive(Clone, Copy, Default)]
struct Place {
    real: Option<Real>,
    /// The offset of its stack slot, if that holds it now.
    slot: Option<u32>,
}

pub(super) struct Registers<'a> {
    pub program: &'a Program,
    pub liveness: &'a Liveness,
    pub assembler: &'a mut Assembler,
    /// The instruction being emitted.
    pub position: u32,
    pub held: Assignment,
    /// Real registers that this instruction needs, which must not be taken from it.
    pub locked: RealSet,
    /// The values that were given a slot, in order, so that a branch can take its own back.
    pub spilled: Vec<Reg>,
    pub frame_bytes: u32,
    occupied: RealSet,
    places: SecondaryMap<Reg, Place>,
    free_slots: Vec<u32>,
    pinned_slots: Vec<u32>,
}

impl<'a> Registers<'a> {
    pub fn new(
        program: &'a Program,
        liveness: &'a Liveness,
        assembler: &'a mut Assembler,
        reserved_bytes: u32,
    ) -> Self {
        Self {
            program,
            liveness,
            assembler,
            position: 0,
            held: [None; REALS as usize],
            locked: 0,
            spilled: Vec::new(),
            frame_bytes: reserved_bytes.next_multiple_of(program.target.vector_bytes() as u32),
            occupied: 0,
            places: SecondaryMap::with_capacity(program.regs.len()),
            free_slots: Vec::new(),
            pinned_slots: Vec::new(),
        }
    }

    pub fn class(&self, reg: Reg) -> Class {
        self.program.regs[reg].class
    }

    /// The registers that may hold values of a class: not RSP and RBP, nor K0, which cannot mask.
    pub fn allocatable(&self, class: Class) -> RealSet {
        let run = |first: Real, count: usize| ((1 << count) - 1) << first;
        match class {
            Class::General => 0xffcf,
            Class::Narrow => run(FIRST_VECTOR, 16),
            Class::Wide => run(FIRST_VECTOR, self.program.target.vector_registers()),
            Class::Mask => {
                run(FIRST_MASK, self.program.target.mask_registers()) & !(1 << FIRST_MASK)
            }
        }
    }

    /// Whether each class would have enough registers to work with, were `real` locked too.
    pub fn can_spare(&self, real: Real, enough: impl Fn(Class) -> u32) -> bool {
        Class::ALL.into_iter().all(|class| {
            let all = self.allocatable(class);
            all & 1 << real == 0
                || (all & !self.locked & !(1 << real)).count_ones() >= enough(class)
        })
    }

    /// The values that are in registers.
    pub fn residents(&self) -> SmallVec<[Reg; 32]> {
        members(self.occupied).filter_map(|real| self.held[usize::from(real)]).collect()
    }

    pub fn real(&self, reg: Reg) -> Option<Real> {
        self.places[reg].real
    }

    pub fn is_live(&self, reg: Reg) -> bool {
        self.liveness.is_live_after(reg, self.position)
    }

    /// Where a value can be read now.
    pub fn operand(&self, reg: Reg, view: View) -> Operand {
        match (self.places[reg], self.program.regs[reg].origin) {
            (Place { real: Some(real), .. }, _) => Operand::Reg(name(real, self.class(reg), view)),
            (_, Origin::Pool(offset)) => Operand::Pool(offset),
            (_, Origin::PoolWord(offset)) => Operand::Broadcast(offset),
            (Place { slot, .. }, Origin::Inst(_)) => {
                stack(slot.expect("a live value is somewhere"))
            }
        }
    }

    /// Brings a value into a register, and locks that.
    pub fn fetch(&mut self, reg: Reg) -> Real {
        let real = self.real(reg).unwrap_or_else(|| {
            let real = self.take(self.class(reg), None);
            self.copy(real, self.class(reg), reg);
            self.assign(reg, real);
            real
        });
        self.locked |= 1 << real;
        real
    }

    /// [`fetch`](Self::fetch), for an operand.
    pub fn fetch_name(&mut self, reg: Reg, view: View) -> Register {
        name(self.fetch(reg), self.class(reg), view)
    }

    /// An empty register. If there is none, the value that is needed last makes room.
    pub fn take(&mut self, class: Class, preferred: Option<Real>) -> Real {
        let free = self.allocatable(class) & !self.occupied;
        if let Some(real) = preferred.filter(|real| free & (1 << real) != 0) {
            return real;
        }
        // A wide value leaves to narrow ones the registers that they can use.
        if let Some(real) =
            members(free & !self.allocatable(Class::Narrow)).chain(members(free)).next()
        {
            return real;
        }
        let candidates = members(self.allocatable(class) & !self.locked);
        let held = candidates.filter_map(|real| Some((real, self.held[usize::from(real)]?)));
        let (real, victim) = held
            .max_by_key(|&(_, reg)| self.liveness.next_use(reg, self.position - 1))
            .expect("no instruction needs every register");
        self.evict(victim);
        real
    }

    pub fn assign(&mut self, reg: Reg, real: Real) {
        self.held[usize::from(real)] = Some(reg);
        self.occupied |= 1 << real;
        self.places[reg].real = Some(real);
    }

    /// Empties a value's register, without saving it.
    pub fn vacate(&mut self, reg: Reg) {
        if let Some(real) = self.places[reg].real.take() {
            self.held[usize::from(real)] = None;
            self.occupied &= !(1 << real);
        }
    }

    /// Empties a value's register, and sees that memory holds it.
    pub fn evict(&mut self, reg: Reg) {
        let Place { real: Some(real), slot } = self.places[reg] else { return };
        if slot.is_none() && !self.program.regs[reg].is_constant() {
            let slot = self.new_slot();
            self.store(slot, real, self.class(reg));
            self.places[reg].slot = Some(slot);
            self.spilled.push(reg);
        }
        self.vacate(reg);
    }

    /// Frees all that a value holds, if nothing later needs it.
    pub fn release_if_dead(&mut self, reg: Reg) {
        if !self.is_live(reg) {
            self.vacate(reg);
            self.free_slot(reg);
        }
    }

    pub fn free_slot(&mut self, reg: Reg) {
        let slot = self.places[reg].slot.take();
        self.free_slots.extend(slot.filter(|slot| !self.pinned_slots.contains(slot)));
    }

    fn new_slot(&mut self) -> u32 {
        self.free_slots.pop().unwrap_or_else(|| self.fresh_slot())
    }

    /// A slot that nothing has used before.
    pub fn fresh_slot(&mut self) -> u32 {
        let slot = self.frame_bytes;
        self.frame_bytes += self.program.target.vector_bytes() as u32;
        slot
    }

    /// Records that a value is in a slot that belongs to a loop, and so is never reused.
    pub fn pin_slot(&mut self, reg: Reg, slot: u32) {
        self.places[reg].slot = Some(slot);
        self.pinned_slots.push(slot);
    }

    pub fn store(&mut self, slot: u32, real: Real, class: Class) {
        let code = match class {
            Class::General => Code::Mov_rm64_r64,
            Class::Narrow => Code::VEX_Vmovups_ymmm256_ymm,
            Class::Wide => Code::EVEX_Vmovups_zmmm512_k1z_zmm,
            Class::Mask => Code::VEX_Kmovw_m16_kr,
        };
        self.assembler.emit(code, &[stack(slot), whole(real, class)]);
    }

    /// Emits a copy of a value into a register of a class, and records nothing. Flags are kept.
    pub fn copy(&mut self, to: Real, class: Class, reg: Reg) {
        // Only AVX-512's instructions can name every register that a wide value may be in.
        let class = if self.real(reg).is_some() { self.class(reg) } else { class };
        match self.operand(reg, View::Whole) {
            _ if self.real(reg) == Some(to) => {}
            Operand::Broadcast(offset) => {
                let operands = [whole(to, Class::Wide), Operand::Pool(offset)];
                self.assembler.emit(Code::EVEX_Vbroadcastsd_zmm_k1z_xmmm64, &operands);
            }
            from => self.load(to, class, from),
        }
    }

    fn load(&mut self, to: Real, class: Class, from: Operand) {
        let code = match class {
            Class::General => Code::Mov_r64_rm64,
            Class::Narrow => Code::VEX_Vmovups_ymm_ymmm256,
            Class::Wide => Code::EVEX_Vmovups_zmm_k1z_zmmm512,
            Class::Mask => Code::VEX_Kmovw_kr_km16,
        };
        self.assembler.emit(code, &[whole(to, class), from]);
    }

    /// Emits the moves that put each of `wanted` in its register, as if all happened at once, and
    /// records nothing. Flags are kept.
    pub fn shuffle(&mut self, wanted: &Assignment) {
        let wanted = (0..REALS).filter_map(|to: Real| Some((to, wanted[usize::from(to)]?)));
        let sources = wanted.clone().filter_map(|(to, reg)| Some((to, self.real(reg)?)));
        let mut moves: Vec<(Real, Real)> = sources.filter(|(to, from)| to != from).collect();
        // Swaps may take a vector of either class through the other's register.
        let is_wide = |real: Real| {
            self.held[usize::from(real)].is_some_and(|reg| self.class(reg) == Class::Wide)
        };
        let vector =
            if moves.iter().any(|each| is_wide(each.1)) { Class::Wide } else { Class::Narrow };
        while !moves.is_empty() {
            let unread = moves.iter().position(|(to, _)| moves.iter().all(|(_, from)| from != to));
            let (to, from) = moves.swap_remove(unread.unwrap_or(0));
            let class = match to {
                ..FIRST_VECTOR => Class::General,
                FIRST_VECTOR..FIRST_MASK => vector,
                _ => Class::Mask,
            };
            if unread.is_some() {
                self.load(to, class, whole(from, class));
            } else {
                // Only cycles are left, so nothing else reads `from`.
                self.swap(to, from, class);
                moves.iter_mut().filter(|(_, source)| *source == to).for_each(|each| each.1 = from);
                moves.retain(|(to, from)| to != from);
            }
        }
        for (to, reg) in wanted {
            if self.real(reg).is_none() {
                self.copy(to, self.class(reg), reg);
            }
        }
    }

    /// Records that the registers hold exactly `assignment`.
    pub fn adopt(&mut self, assignment: &Assignment) {
        self.residents().into_iter().for_each(|reg| self.vacate(reg));
        for (real, reg) in (0..).zip(assignment) {
            reg.inspect(|&reg| self.assign(reg, real));
        }
    }

    fn swap(&mut self, a: Real, b: Real, class: Class) {
        let [a, b] = [a, b].map(|real| whole(real, class));
        let xor = match class {
            Class::General => return self.assembler.emit(Code::Xchg_rm64_r64, &[a, b]),
            Class::Narrow => Code::VEX_Vxorps_ymm_ymm_ymmm256,
            Class::Wide => Code::EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32,
            Class::Mask => Code::VEX_Kxorw_kr_kr_kr,
        };
        for to in [a, b, a] {
            self.assembler.emit(xor, &[to, a, b]);
        }
    }
}

fn whole(real: Real, class: Class) -> Operand {
    Operand::Reg(name(real, class, View::Whole))
}

fn stack(slot: u32) -> Operand {
    Operand::at(Register::RSP, slot as i32)
}
