//! A thread's room for a packed part of an operand, which its next task may be able to use again.

use std::ops::Range;

use xla_float_mode::FloatMode;

use super::operand::{Groups, Operand, Part, Tables};
use super::plan::MOST_PACKED;
use crate::element::Lane;
use crate::kernel::{Extent, Format};
use crate::memory::Buffer;

#[derive(Default)]
pub struct Slot {
    buffer: Buffer,
    extents: Vec<Extent>,
    tables: Tables,
    /// The part, and whether it is lifted.
    holds: Option<(Part, bool)>,
}

impl Slot {
    /// Must be called before it is used for another operand or format.
    pub fn forget(&mut self) {
        self.holds = None;
    }

    /// `part` of a task's operand in packed form, and lifted if `lift` is given. If later tasks will
    /// want the same lines, `whole_depth` is the depth to pack and keep for them.
    pub fn pack<T: Lane>(
        &mut self,
        operand: &Operand<'_>,
        format: &Format,
        part: &Part,
        whole_depth: Option<&Range<usize>>,
        lift: Option<unsafe fn(&mut [T])>,
    ) -> Groups {
        let groups = format.groups(part.lines.len());
        let fits = |depth: &&Range<usize>| {
            depth.len().saturating_mul(groups * format.offset(1)) <= MOST_PACKED
        };
        let kept =
            Part { depth: whole_depth.filter(fits).unwrap_or(&part.depth).clone(), ..part.clone() };
        // An odd number of cache lines spreads the groups over the sets of the cache.
        let stride = format.group_bytes(kept.depth.len()) | 64;
        let lanes = groups * stride / size_of::<T>();
        let first = self.buffer.reserve::<T>(lanes);
        if format.has_extents() && self.extents.len() < groups {
            self.extents.resize(groups, Extent::EMPTY);
        }
        let packed = Groups { first: first.cast(), stride, extents: self.extents.as_mut_ptr() };
        let skipped = format.offset(part.depth.start - kept.depth.start);
        let wanted = (kept, lift.is_some());
        if self.holds.as_ref() != Some(&wanted) {
            // SAFETY: a task's lines and depth lie in the operand, and the room was just reserved.
            unsafe {
                operand.pack(format, &wanted.0, packed, &mut self.tables);
                if let Some(lift) = lift {
                    FloatMode::FlushSubnormals
                        .run(|| lift(std::slice::from_raw_parts_mut(first, lanes)));
                }
            }
            self.holds = Some(wanted);
        }
        Groups { first: packed.first.wrapping_add(skipped), ..packed }
    }
}
