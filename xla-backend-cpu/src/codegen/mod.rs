//! Lowers kernels, and whole loops of small ones, to the loop IR.
//!
//! Every function takes a table of pointers, the number of its task and the address of the flag
//! that cancels the run.

mod control;
mod element;
mod folds;
mod held;
mod loops;
mod point;
mod schedule;
mod sums;
mod transpose;

use xla_jit::{Builder, Function, Target, Value};

use crate::nest::Piece;
use crate::plan::{Kernel, Member, Slot};
pub(crate) use control::{fits_one_function, loop_function};
use held::{Words, Written};
use loops::Task;
use point::{Operands, Span, pointer};

/// What code is generated for.
#[derive(Clone, Copy)]
pub(crate) struct Style {
    pub target: Target,
    pub fast_math: bool,
    pub avoids_subnormals: bool,
}

impl Style {
    /// Starts the function for some kernels. Their lanes, and so the order of their sums, follow
    /// from `self.target` whatever registers they end up in.
    fn builder<'a>(self, kernels: impl IntoIterator<Item = &'a Kernel>) -> Builder {
        let short = self.target.for_little_work();
        let is_little = kernels
            .into_iter()
            .flat_map(Kernel::pieces)
            .all(|piece| schedule::is_little(piece, short));
        let b = Builder::for_target(if is_little { short } else { self.target });
        if self.avoids_subnormals { b.avoiding_subnormals() } else { b }
    }
}

/// The function for a kernel that has `arguments` pointers.
pub(crate) fn kernel_function(kernel: &Kernel, arguments: usize, style: Style) -> Function {
    let b = style.builder([kernel]);
    let pointers: Vec<_> = (0..arguments).map(|number| pointer(b.argument(0), number)).collect();
    if let Some(columns) = kernel.block_columns {
        emit_epilogue(&b, &kernel.members[0], columns as i64, &pointers, style);
        return b.finish();
    }
    let number = if kernel.tasks > 1 { b.argument(1) } else { b.index(0) };
    let task = Task { number, count: kernel.tasks as i64 };
    emit_kernel(&b, kernel, &pointers, &Surroundings::default(), task, style);
    b.finish()
}

/// What a loop's function offers to a kernel inside it.
#[derive(Default)]
struct Surroundings<'b> {
    /// For each input, its words if registers hold them.
    held: Vec<Option<Words<'b>>>,
    unrolls_tiny: bool,
}

/// Gives the stores of a kernel that has one member.
fn emit_kernel<'b>(
    b: &'b Builder,
    kernel: &Kernel,
    pointers: &[Value<'b>],
    surroundings: &Surroundings<'b>,
    task: Task<'b>,
    style: Style,
) -> Vec<Written<'b>> {
    let emit_member = |position: usize, tile: Value<'b>, share: Task<'b>| {
        let member = &kernel.members[position];
        let prefetches = kernel.prefetches.iter().filter(|prefetch| prefetch.member == position);
        let address = |slot: &Slot| match *slot {
            Slot::Argument(number) => pointers[number],
            // Indices still count from the whole array's start, so the pointer steps back to match.
            Slot::Tile { offset, bytes } => {
                let scratch = pointers[pointers.len() - 1]
                    + task.number * kernel.scratch_bytes_per_task as i64;
                scratch + offset as i64 - tile * bytes as i64
            }
        };
        let held = |slot: &Slot| {
            if let Slot::Argument(number) = *slot {
                surroundings.held.get(number).cloned().flatten()
            } else {
                None
            }
        };
        let operands = Operands {
            inputs: member.inputs.iter().map(address).collect(),
            held: member.inputs.iter().map(held).collect(),
            outputs: member.outputs.iter().map(address).collect(),
            prefetches: prefetches
                .map(|prefetch| {
                    (
                        pointers[prefetch.argument]
                            + prefetch.lead * prefetch.ty.byte_size() as i64,
                        prefetch.ty,
                    )
                })
                .collect(),
            staged: Vec::new(),
            unrolls_tiny: surroundings.unrolls_tiny,
            style,
        };
        b.fence();
        let emit_piece = |piece: &Piece| {
            loops::emit(b, piece, &operands, tile_spans(piece, tile, kernel.tiles), share)
        };
        member.pieces.iter().flat_map(emit_piece).collect::<Vec<_>>()
    };
    if kernel.members.len() == 1 && kernel.tiles == 1 {
        return emit_member(0, b.index(0), task);
    }
    task.repeat(b.index(0), kernel.tiles, 1, |tile| {
        for member in 0..kernel.members.len() {
            emit_member(member, tile, Task { number: b.index(0), count: 1 });
        }
    });
    Vec::new()
}

/// In place of a task, an epilogue is given the address of a block's bounds: its first and end row,
/// then its first and end column, which are multiples of 16 or at the edge.
fn emit_epilogue<'b>(
    b: &'b Builder,
    member: &Member,
    columns: i64,
    pointers: &[Value<'b>],
    style: Style,
) {
    let address = |slot: &Slot| match *slot {
        Slot::Argument(number) => pointers[number],
        Slot::Tile { .. } => unreachable!("an epilogue has no tiles"),
    };
    let operands = Operands {
        inputs: member.inputs.iter().map(address).collect(),
        held: vec![None; member.inputs.len()],
        outputs: member.outputs.iter().map(address).collect(),
        prefetches: Vec::new(),
        staged: Vec::new(),
        unrolls_tiny: false,
        style,
    };
    let piece = &member.pieces[0];
    let rows = piece.vars.iter().map(|var| var.0).product::<i64>() / columns;
    let last = piece.moving_vars().next_back().expect("an epilogue has columns");
    let [first_row, end_row, first, end] = [0, 1, 2, 3].map(|field| pointer(b.argument(1), field));
    b.repeat(first_row, end_row, 1, |row| {
        let spans = tile_spans(piece, row, rows);
        let emit = |column: Value<'b>, extent: i64| {
            let mut spans = spans.clone();
            spans[last] =
                Span { start: spans[last].start + column, extent, depth: 1, ..spans[last] };
            loops::emit(b, piece, &operands, spans, Task { number: b.index(0), count: 1 });
        };
        let whole = columns - columns % 16;
        let (whole_end, widest) =
            (end.min(whole), schedule::interleaved_lanes(style.target, 4).max(16));
        let mut column = first + ((whole_end - first) & -widest);
        if whole >= widest {
            b.when(first.lt(column), || {
                b.repeat(first, column, widest, |column| emit(column, widest))
            });
        }
        for extent in [32, 16].into_iter().filter(|&extent| extent < widest && extent <= whole) {
            let taken = (whole_end - column) & extent;
            b.when(taken, || emit(column, extent));
            column = column + taken;
        }
        b.when(end.eq(columns) & b.index(columns - whole), || {
            emit(b.index(whole), columns - whole)
        });
    });
}

/// What each variable covers in one of `tiles` equal blocks of a piece's leading indices.
fn tile_spans<'b>(piece: &Piece, mut tile: Value<'b>, mut tiles: i64) -> Vec<Span<'b>> {
    let span = |&(extent, _): &(i64, _)| {
        let parts = extent.min(tiles);
        let inner_tiles = tiles / parts;
        let part = if parts == 1 { tile.like(0) } else { tile.quotient(inner_tiles, tiles - 1) };
        (tile, tiles) = (tile - part * inner_tiles, inner_tiles);
        let (start, extent) = (part * (extent / parts), extent / parts);
        Span { start, extent, depth: 0, last: start + (extent - 1) }
    };
    piece.vars.iter().map(span).collect()
}

/// An index with every bit set, until the run is cancelled.
fn is_running(b: &Builder) -> Value<'_> {
    b.load_flag(b.argument(2)).eq(0)
}
