//! Where each virtual register is used, and how crowded each loop is.

use std::ops::Range;

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;

use super::inst::{Class, Inst, Program, Reg};

/// Positions count instructions from 1. Arguments and constants are defined at 0.
pub(super) struct Liveness {
    defined: SecondaryMap<Reg, u32>,
    /// The last use, or the end of the outermost loop that uses a register defined before it.
    last: SecondaryMap<Reg, u32>,
    /// Every use, grouped by register; `first_use` says where each group starts.
    uses: Vec<u32>,
    first_use: Vec<u32>,
    /// From the position of a loop's start to that of its end.
    loop_ends: FxHashMap<u32, u32>,
}

impl Liveness {
    pub fn of(program: &Program) -> Self {
        let count = program.regs.len();
        let mut this = Self {
            defined: SecondaryMap::with_capacity(count),
            last: SecondaryMap::with_capacity(count),
            uses: Vec::new(),
            first_use: vec![0; count + 2],
            loop_ends: FxHashMap::default(),
        };
        let mut open = Vec::new();
        for (position, inst) in (1..).zip(&program.insts) {
            inst.for_each_use(|reg| this.first_use[reg.index() + 2] += 1);
            inst.for_each_def(|reg| (this.defined[reg], this.last[reg]) = (position, position));
            match inst {
                Inst::LoopStart(_) => open.push(position),
                Inst::LoopEnd { .. } => {
                    this.loop_ends.insert(open.pop().expect("loops nest"), position);
                }
                _ => {}
            }
        }
        // A counting sort: each entry moves down one place as its group is filled.
        for index in 2..this.first_use.len() {
            this.first_use[index] += this.first_use[index - 1];
        }
        this.uses = vec![0; this.first_use[count + 1] as usize];
        let mut open: Vec<(u32, u32)> = Vec::new();
        for (position, inst) in (1..).zip(&program.insts) {
            inst.for_each_use(|reg| {
                let cursor = &mut this.first_use[reg.index() + 1];
                this.uses[*cursor as usize] = position;
                *cursor += 1;
                let repeating = open.iter().find(|(start, _)| *start > this.defined[reg]);
                this.last[reg] = this.last[reg].max(repeating.map_or(position, |(_, end)| *end));
            });
            match inst {
                Inst::LoopStart(_) => open.push((position, this.loop_ends[&position])),
                Inst::LoopEnd { .. } => drop(open.pop()),
                _ => {}
            }
        }
        this
    }

    pub fn is_live_after(&self, reg: Reg, position: u32) -> bool {
        self.last[reg] > position
    }

    /// `u32::MAX` for a register that only a later round of a loop needs.
    pub fn next_use(&self, reg: Reg, position: u32) -> u32 {
        let group = self.first_use[reg.index()] as usize..self.first_use[reg.index() + 1] as usize;
        let uses = &self.uses[group];
        uses.get(uses.partition_point(|&used| used <= position)).copied().unwrap_or(u32::MAX)
    }

    pub fn loop_end(&self, start: u32) -> u32 {
        self.loop_ends[&start]
    }

    /// For the loop that starts at `start`: the most registers of each class that its own values
    /// need at once, and the outer registers that it reads, those most worth keeping first.
    pub fn survey_loop(
        &self,
        program: &Program,
        start: u32,
    ) -> ([usize; Class::ALL.len()], Vec<Reg>) {
        let body: Range<u32> = start..self.loop_end(start);
        let mut changes = vec![[0i32; Class::ALL.len()]; body.len() + 2];
        let mut weights = FxHashMap::<Reg, u64>::default();
        let mut depth = 0u32;
        for position in body {
            let inst = &program.insts[position as usize - 1];
            if position > start {
                inst.for_each_use(|reg| {
                    if self.defined[reg] < start {
                        // A constant is often a memory operand, which costs next to nothing.
                        let weight = if program.regs[reg].is_constant() { 1 } else { 2 };
                        *weights.entry(reg).or_default() += weight << (3 * depth.min(10));
                    }
                });
            }
            inst.for_each_def(|reg| {
                for &class in program.regs[reg].class.crowds() {
                    changes[(position - start) as usize][class as usize] += 1;
                    changes[(self.last[reg].max(position + 1) - start) as usize][class as usize] -=
                        1;
                }
            });
            match inst {
                Inst::LoopStart(_) => depth += 1,
                Inst::LoopEnd { .. } => depth -= 1,
                _ => {}
            }
        }
        let (mut live, mut pressure) = ([0; Class::ALL.len()], [0; Class::ALL.len()]);
        for change in changes {
            for class in 0..Class::ALL.len() {
                live[class] += change[class];
                pressure[class] = pressure[class].max(live[class] as usize);
            }
        }
        let mut invariants: Vec<Reg> = weights.keys().copied().collect();
        invariants.sort_unstable_by_key(|reg| (std::cmp::Reverse(weights[reg]), *reg));
        (pressure, invariants)
    }
}
