//! A whole operand in packed form, as the cache keeps it.
//!
//! For each matrix of the batch and each section of the depth, it has every group of lines in turn.
//! A section is a pass of the matrix unit, and otherwise the whole depth. Bytes are followed by the
//! sum of each line. The notes hold the extent of each group in each section.

use super::choice::Choice;
use super::operand::{Groups, Operand, Part, Tables, pieces};
use crate::kernel::{Extent, Format, Lines, Sum};
use crate::memory::SharedPointer;
use crate::{Order, Packed, PackedLayout, PrepackedCache, Threads};

pub struct Cached {
    packed: Packed,
    places: Places,
}

#[derive(Clone, Copy)]
struct Places {
    format: &'static Format,
    batches: usize,
    /// Those of one matrix of the batch.
    groups: usize,
    depth: usize,
    section: usize,
}

impl Cached {
    /// The operand from the cache, which packs it first if it agrees to keep it.
    pub fn find<T: Sum>(
        operand: &Operand<'_>,
        format: &'static Format,
        choice: &Choice<T>,
        cache: &PrepackedCache,
        threads: &Threads,
    ) -> Option<Self> {
        const LINES_PER_TASK: usize = 128;
        let (batches, depth) = (operand.matrix.layout.batch.length(), operand.depth.length());
        let section = choice.matrix_kernel.map_or(depth, |unit| unit.pass_depth(depth));
        let groups = format.groups(operand.width);
        let places = Places { format, batches, groups, depth, section };
        let columns = batches.checked_mul(groups)?.checked_mul(format.lines)?;
        let layout = PackedLayout {
            kernel_rows: format.step * format.pieces,
            kernel_columns: format.lines,
            kernel_order: if format.is_by_line { Order::ColumnMajor } else { Order::RowMajor },
            transposed: operand.is_left,
            ..PackedLayout::new(format.element, depth.checked_mul(format.pieces)?, columns)
        };
        let extents = (batches * groups).checked_mul(depth.div_ceil(section))?;
        let notes =
            if format.has_extents() { extents.checked_mul(size_of::<Extent>())? } else { 0 };

        let pack = |bytes: &mut [u8], notes: &mut [u8]| {
            let [bytes, notes] = [bytes, notes].map(|room| SharedPointer(room.as_mut_ptr()));
            let blocks = operand.width.div_ceil(LINES_PER_TASK);
            threads.share(batches * blocks, true, &|tasks| {
                let mut tables = Tables::default();
                for task in tasks {
                    let (batch, first) = (task / blocks, task % blocks * LINES_PER_TASK);
                    let lines = first..operand.width.min(first + LINES_PER_TASK);
                    for depth in pieces(0..depth, section) {
                        let part = Part { batch, lines: lines.clone(), depth };
                        let target = places.of(&part, bytes.get(), notes.get());
                        // SAFETY: the cache gave room for every group, sum and extent, and these
                        // lines are this task's.
                        unsafe {
                            operand.pack(format, &part, target, &mut tables);
                            let Some(sum_lines) = choice.kernel.sum_lines else { continue };
                            let sums = bytes.get().add(places.sums_of(batch, first)).cast();
                            let Groups { first, stride, .. } = target;
                            sum_lines(
                                &Lines {
                                    format,
                                    first,
                                    stride,
                                    depth: part.depth.len(),
                                    factor: 1,
                                },
                                std::slice::from_raw_parts_mut(sums, lines.len()),
                            );
                        }
                    }
                }
            });
        };
        let (packed, _) = cache.get_with_notes(operand.matrix, layout, notes, pack)?;
        Some(Self { packed, places })
    }

    /// Where `part` lies. It must start at a group and be within one section.
    pub fn groups(&self, part: &Part) -> Groups {
        self.places.of(part, self.packed.bytes().as_ptr(), self.packed.notes().as_ptr())
    }

    /// The sums over the whole depth of the lines of `part`, which must be bytes.
    pub fn line_sums(&self, part: &Part) -> &[i32] {
        let sums = &self.packed.bytes()[self.places.sums_of(part.batch, part.lines.start)..];
        &bytemuck::cast_slice(sums)[..part.lines.len()]
    }
}

impl Places {
    fn of(&self, part: &Part, bytes: *const u8, notes: *const u8) -> Groups {
        let Self { format, groups, depth, section, .. } = *self;
        let (group, index) = (format.groups(part.lines.start), part.depth.start / section);
        let start = index * section;
        let stride = format.group_bytes(section.min(depth - start));
        let before = groups * (part.batch * format.group_bytes(depth) + format.offset(start));
        let offset = before + group * stride + format.offset(part.depth.start - start);
        let extent = (part.batch * depth.div_ceil(section) + index) * groups + group;
        let extents = notes.cast::<Extent>().wrapping_add(extent);
        Groups { first: bytes.wrapping_add(offset), stride, extents }
    }

    fn sums_of(&self, batch: usize, line: usize) -> usize {
        let elements = self.batches * self.groups * self.format.group_bytes(self.depth);
        elements + (batch * self.groups * self.format.lines + line) * size_of::<i32>()
    }
}
