//! Tiny arrays in registers, element by element.
//!
//! A vector load must wait for the cache when several recent stores made its bytes, as happens when
//! kernels take a tiny array by rows, whole, and by elements. A loop that would do so has its work on
//! tiny arrays written out, so that each element goes from kernel to kernel in a register.

use std::rc::Rc;

use cranelift_entity::PrimaryMap;
use xla_jit::{Address, Lane, Memory, Value};
use xla_shape::ElementType;

use crate::nest::{Piece, Role, TINY};
use crate::plan::{Action, Buffer, BufferId, Instruction, Slot};

/// With more work than this on tiny arrays, vectors are quicker in spite of the waits.
const MOST_UNROLLED_COST: u64 = 1000;

/// Whether the loop that holds these instructions gains by writing out its work on tiny arrays.
pub(super) fn is_worth_unrolling(
    instructions: &[&Instruction],
    buffers: &PrimaryMap<BufferId, Buffer>,
) -> bool {
    let (mut cost, mut would_wait) = (0, false);
    for instruction in instructions {
        let Action::Kernel(kernel) = &instruction.action else { continue };
        let arguments: Vec<_> = instruction.buffers().collect();
        for member in &kernel.members {
            for piece in member.pieces.iter().filter(|piece| piece.is_tiny()) {
                cost += if piece.points() > 1 { piece.points() * piece.cost() } else { 0 };
                would_wait |= member.outputs.iter().any(|slot| {
                    let Slot::Argument(number) = *slot else { return false };
                    let layout = Layout::of(&buffers[arguments[number]], TINY);
                    layout.is_some_and(|layout| longest_store(piece) < layout.count as i64)
                });
            }
        }
    }
    would_wait && cost <= MOST_UNROLLED_COST
}

fn longest_store(piece: &Piece) -> i64 {
    piece.vars.iter().filter(|var| var.1 == Role::Parallel).fold(1, |most, var| most.max(var.0))
}

/// How a buffer is cut into registers.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Layout {
    memory: Memory,
    pub count: usize,
}

impl Layout {
    /// `None` if the buffer has over `most` elements, or registers do not hold its kind.
    pub fn of(buffer: &Buffer, most: usize) -> Option<Self> {
        let count = buffer.bytes / buffer.ty.byte_size();
        (1..=most).contains(&count).then_some(Self { memory: word_of(buffer.ty)?, count })
    }
}

fn word_of(ty: ElementType) -> Option<Memory> {
    match (ty, ty.byte_size()) {
        (ElementType::Pred, _) => Some(Memory::U8),
        _ if ty.is_complex() => None,
        (_, 4) => Some(Lane::I32.into()),
        (_, 8) => Some(Lane::I64.into()),
        _ => None,
    }
}

/// A store to a kernel's output.
pub(super) struct Written<'b> {
    pub output: usize,
    pub ty: ElementType,
    /// The position and the value, if it is of one element at a known place.
    pub element: Option<(usize, Value<'b>)>,
}

/// All the elements of a buffer, as integers with the bits that memory has.
#[derive(Clone)]
pub(super) struct Words<'b> {
    memory: Memory,
    pub values: Rc<[Value<'b>]>,
}

impl<'b> Words<'b> {
    /// Takes as many of `values` as the layout has.
    pub fn new(layout: Layout, values: impl Iterator<Item = Value<'b>>) -> Self {
        Self { memory: layout.memory, values: values.take(layout.count).collect() }
    }

    pub fn load(layout: Layout, pointer: Value<'b>) -> Self {
        let start = Address::new(pointer, layout.memory);
        Self::new(layout, (0..).map(|i| pointer.builder().load_now(start.offset(i), 1)))
    }

    /// What a buffer holds after some stores, if they name all of it and nothing else.
    pub fn after(layout: Layout, stores: Vec<&Written<'b>>) -> Option<Self> {
        let mut values = vec![None; layout.count];
        for store in stores {
            let (position, value) =
                store.element.filter(|_| word_of(store.ty) == Some(layout.memory))?;
            *values.get_mut(position)? = Some(value.bits());
        }
        Some(Self { memory: layout.memory, values: values.into_iter().collect::<Option<_>>()? })
    }

    pub fn store(&self, pointer: Value<'b>) {
        let start = Address::new(pointer, self.memory);
        (0..)
            .zip(&*self.values)
            .for_each(|(i, &word)| pointer.builder().store(start.offset(i), word));
    }

    /// One element, if the words are the size of a `ty`.
    pub fn get(&self, position: usize, ty: ElementType) -> Option<Value<'b>> {
        self.values.get(position).copied().filter(|_| word_of(ty) == Some(self.memory))
    }

    pub fn layout(&self) -> Layout {
        Layout { memory: self.memory, count: self.values.len() }
    }
}
