//! A loop of small kernels as one function, which keeps its scalars and tiny arrays in registers.

use cranelift_entity::PrimaryMap;
use indexmap::{IndexMap, IndexSet};
use xla_hlo::ordering::Order;
use xla_jit::{Address, Builder, Function, Lane, Memory, Value};
use xla_shape::ElementType;

use super::held::{Layout, Words, is_worth_unrolling};
use super::loops::Task;
use super::point::pointer;
use super::schedule::interleaved_lanes;
use super::{Style, Surroundings, emit_kernel, is_running};
use crate::nest::{Piece, TINY};
use crate::plan::{Action, Buffer, BufferId, Instruction, Kernel};

/// A longer loop gains little, and would compile again the kernels that it repeats.
const MOST_INSTRUCTIONS: usize = 96;
/// The rest of a loop's state goes round through memory.
const MOST_CARRIED_WORDS: usize = 12;
/// A slice of a loop lasts about this long, beside which coming back to it costs next to nothing.
const SLICE_CYCLES: u64 = 30_000;
/// About what a kernel takes however little it does, if the next waits for its result.
const KERNEL_CYCLES: u64 = 10;

/// Whether an instruction, with all that it contains, can run without returning to the runtime.
pub(crate) fn fits_one_function(instruction: &Instruction) -> bool {
    fn size(instruction: &Instruction) -> Option<usize> {
        let total = |block: &[Instruction]| block.iter().map(size).sum::<Option<usize>>();
        match &instruction.action {
            Action::Kernel(kernel) => (kernel.tasks == 1).then_some(kernel.members.len()),
            Action::Copy => Some(1),
            Action::While { condition, body } => Some(2 * total(condition)? + total(body)?),
            Action::Conditional(branches) => branches.iter().map(|branch| total(branch)).sum(),
            Action::Routine(_)
            | Action::WithEpilogue { .. }
            | Action::Tiles(_)
            | Action::SortBy { .. } => None,
        }
        .filter(|&size| size <= MOST_INSTRUCTIONS)
    }
    size(instruction).is_some()
}

/// The function, and the buffers that its table of pointers lists.
///
/// If it `runs_in_slices`, it returns after some rounds, and in place of a task it is given the
/// address of a word. It sets that to zero if it has to be called again.
pub(crate) fn loop_function(
    instruction: &Instruction,
    buffers: &PrimaryMap<BufferId, Buffer>,
    style: Style,
    runs_in_slices: bool,
) -> (Function, Vec<BufferId>) {
    let all = flattened(instruction);
    let used: IndexSet<_> = all.iter().flat_map(|each| each.buffers()).collect();
    let kernels = || {
        all.iter().filter_map(|each| match &each.action {
            Action::Kernel(kernel) => Some(&**kernel),
            _ => None,
        })
    };
    let cycles = |kernel: &Kernel| {
        kernel.pieces().map(Piece::cycles).fold(KERNEL_CYCLES, u64::saturating_add)
    };
    let round_cycles = kernels().map(cycles).fold(1, u64::saturating_add);
    let slice_rounds = runs_in_slices.then(|| SLICE_CYCLES.div_ceil(round_cycles) as i64);
    let b = style.builder(kernels());
    let pointers: IndexMap<_, _> =
        used.iter().enumerate().map(|(number, &id)| (id, pointer(b.argument(0), number))).collect();
    for (id, &pointer) in &pointers {
        if !instruction.outputs.contains(id) {
            b.make_private(pointer);
        }
    }
    let unrolls_tiny = is_worth_unrolling(&all, buffers);
    Emitter { b: &b, buffers, pointers, held: IndexMap::new(), slice_rounds, unrolls_tiny, style }
        .instruction(instruction);
    (b.finish(), used.into_iter().collect())
}

/// An instruction and all that it contains.
fn flattened(instruction: &Instruction) -> Vec<&Instruction> {
    let inner = instruction.action.blocks().into_iter().flatten().flat_map(flattened);
    std::iter::once(instruction).chain(inner).collect()
}

struct Emitter<'a, 'b> {
    b: &'b Builder,
    buffers: &'a PrimaryMap<BufferId, Buffer>,
    pointers: IndexMap<BufferId, Value<'b>>,
    /// Copies of tiny buffers. Memory has them too, wherever something reads it.
    held: IndexMap<BufferId, Words<'b>>,
    /// The most rounds of the outermost loop in one call, until that loop takes it.
    slice_rounds: Option<i64>,
    unrolls_tiny: bool,
    style: Style,
}

impl<'b> Emitter<'_, 'b> {
    fn block(&mut self, block: &[Instruction]) {
        block.iter().for_each(|instruction| self.instruction(instruction));
    }

    fn instruction(&mut self, instruction: &Instruction) {
        let Instruction { inputs, outputs, .. } = instruction;
        match &instruction.action {
            Action::Kernel(kernel) => {
                let pointers: Vec<_> = instruction.buffers().map(|id| self.pointers[&id]).collect();
                let held = inputs.iter().map(|id| self.held.get(id).cloned()).collect();
                let surroundings = Surroundings { held, unrolls_tiny: self.unrolls_tiny };
                let alone = Task { number: self.b.index(0), count: 1 };
                let written =
                    emit_kernel(self.b, kernel, &pointers, &surroundings, alone, self.style);
                self.forget_written(instruction);
                for (position, &output) in outputs.iter().enumerate() {
                    let stores = written.iter().filter(|each| each.output == position).collect();
                    let words = self.layout(output).and_then(|layout| Words::after(layout, stores));
                    self.held.extend(words.map(|words| (output, words)));
                }
            }
            Action::Copy => self.copy(inputs[0], outputs[0]),
            Action::While { condition, body } => self.repeat(instruction, condition, body),
            Action::Conditional(branches) => {
                let selector = self.scalar(inputs[0], ElementType::S32, Lane::I32.into());
                let last = branches.len() as i64 - 1;
                for (number, branch) in (0..).zip(branches) {
                    let is_taken = if number < last {
                        selector.eq(number)
                    } else {
                        selector.lt(0) | selector.ge(last)
                    };
                    let before = self.held.clone();
                    self.b.when(is_taken, || self.block(branch));
                    self.held = before;
                }
                self.forget_written(instruction);
            }
            Action::Routine(_)
            | Action::WithEpilogue { .. }
            | Action::Tiles(_)
            | Action::SortBy { .. } => {
                unreachable!("these do not fit one function")
            }
        }
    }

    fn repeat(
        &mut self,
        instruction: &Instruction,
        condition: &[Instruction],
        body: &[Instruction],
    ) {
        let (b, flag) =
            (self.b, instruction.scratch.expect("a loop has a buffer for its condition"));
        let goes_on = |this: &mut Self| {
            this.block(condition);
            this.scalar(flag, ElementType::Pred, Memory::U8)
        };
        // Whatever follows from these alone is then computed before the loop.
        for &id in &instruction.inputs {
            let words = self.layout(id).map(|layout| self.words(id, layout));
            self.held.extend(words.map(|words| (id, words)));
        }
        let carried = self.carried(&instruction.outputs);
        let state = |this: &Self| {
            let words = |&(id, layout): &(_, _)| this.words(id, layout).values.to_vec();
            carried.iter().flat_map(words).collect::<Vec<_>>()
        };
        let starts = goes_on(self);
        let slice = self.slice_rounds.take().map(|rounds| b.index(rounds));
        let first: Vec<_> = state(self).into_iter().chain(slice).collect();
        self.forget_written(instruction);
        let outside = self.held.clone();
        b.when(starts, || {
            let last = b.do_while(&first, |current| {
                b.fence();
                let mut current = current.iter().copied();
                for &(id, layout) in &carried {
                    self.held.insert(id, Words::new(layout, &mut current));
                }
                self.block(body);
                let again = goes_on(self) & is_running(b);
                let rounds_left = current.next().map(|left| left - 1);
                let again = rounds_left.map_or(again, |left| again & (-left).shr_signed(63));
                (state(self).into_iter().chain(rounds_left).collect(), again)
            });
            if let Some(rounds_left) = slice.and(last.last()) {
                b.store(
                    Address::new(b.argument(1), Lane::I64.into()),
                    rounds_left.to_scalar(Lane::I64),
                );
            }
        });
        self.held = outside;
    }

    /// The part of a loop's state that stays in registers, smallest first.
    fn carried(&self, state: &[BufferId]) -> Vec<(BufferId, Layout)> {
        let mut carried: Vec<_> =
            state.iter().filter_map(|&id| Some((id, self.layout(id)?))).collect();
        carried.order_by_key(|(_, layout)| layout.count);
        let mut total = 0;
        carried.retain(|(_, layout)| {
            total += layout.count;
            total <= MOST_CARRIED_WORDS
        });
        carried
    }

    fn copy(&mut self, from: BufferId, to: BufferId) {
        self.held.swap_remove(&to);
        if let Some(layout) = self.layout(from) {
            let words = self.words(from, layout);
            words.store(self.pointers[&to]);
            if self.layout(to) == Some(words.layout()) {
                self.held.insert(to, words);
            }
            return;
        }
        let (b, bytes) = (self.b, self.buffers[to].bytes as i64);
        let memory = if bytes % 4 == 0 { Lane::I32.into() } else { Memory::U8 };
        let block = |start: Value<'b>, lanes: i64| {
            let at = |id| Address::new(self.pointers[&id], memory).indexed(start, 1);
            b.store(at(to), b.load_now(at(from), lanes as usize));
        };
        let (count, step) = (bytes / memory.bytes(), interleaved_lanes(self.style.target, 4));
        let whole = count - count % step;
        b.when(b.index(whole), || {
            b.repeat(b.index(0), b.index(whole), step, |start| block(start, step))
        });
        b.when(b.index(count - whole), || block(b.index(whole), count - whole));
    }

    fn layout(&self, id: BufferId) -> Option<Layout> {
        Layout::of(&self.buffers[id], if self.unrolls_tiny { TINY } else { 1 })
    }

    fn words(&self, id: BufferId, layout: Layout) -> Words<'b> {
        self.held.get(&id).cloned().unwrap_or_else(|| Words::load(layout, self.pointers[&id]))
    }

    /// A buffer's one element, as an index.
    fn scalar(&self, id: BufferId, ty: ElementType, memory: Memory) -> Value<'b> {
        let load = || self.b.load_now(Address::new(self.pointers[&id], memory), 1);
        self.held.get(&id).and_then(|words| words.get(0, ty)).unwrap_or_else(load).to_index()
    }

    fn forget_written(&mut self, instruction: &Instruction) {
        for each in flattened(instruction) {
            self.held.retain(|id, _| !each.outputs.contains(id));
        }
    }
}
