//! The tables that tell kernels where elements are.

use std::ops::{Deref, Range};

use crate::Axis;

/// A table of offsets. Filling it is much of a small product's cost, so it notices when it is asked
/// for what it holds already.
#[derive(Default)]
pub struct Offsets {
    values: Vec<isize>,
    /// The first value and the step, if they are evenly spaced.
    pattern: Option<(isize, isize)>,
}

impl Offsets {
    /// `count` offsets from 0, `stride` apart.
    pub fn set_evenly(&mut self, count: usize, stride: usize) {
        self.set_pattern(count, 0, stride as isize);
    }

    /// Like `set_evenly`, but starting again from 0 after each `period` offsets.
    pub fn set_cyclically(&mut self, count: usize, stride: usize, period: usize) {
        self.pattern = None;
        self.values.clear();
        for first in (0..count).step_by(period) {
            self.extend(period.min(count - first), 0, stride as isize);
        }
    }

    /// The offsets of some `positions` of an axis.
    pub fn set_along(&mut self, axis: &Axis, positions: Range<usize>) {
        if let Some(stride) = axis.stride() {
            return self.set_pattern(positions.len(), axis.offset(positions.start), stride);
        }
        self.pattern = None;
        self.values.clear();
        let (run, stride) = (axis.inner_length(), axis.inner_stride());
        let mut position = positions.start;
        while position < positions.end {
            let count = (run - position % run).min(positions.end - position);
            self.extend(count, axis.offset(position), stride);
            position += count;
        }
    }

    fn set_pattern(&mut self, count: usize, first: isize, stride: isize) {
        if self.pattern.replace((first, stride)) != Some((first, stride)) || self.len() != count {
            self.values.clear();
            self.extend(count, first, stride);
        }
    }

    fn extend(&mut self, count: usize, first: isize, stride: isize) {
        let mut next = first;
        self.values.extend((0..count).map(|_| {
            let offset = next;
            next = next.wrapping_add(stride);
            offset
        }));
    }
}

impl Deref for Offsets {
    type Target = [isize];

    fn deref(&self) -> &[isize] {
        &self.values
    }
}
