//! An array in the caller's memory, with any strides.

use super::{InSlice, elements};

/// The side of the squares in which a transposed array is copied, so that both sides use whole cache lines.
const BLOCK: usize = 32;

#[repr(C)]
pub(crate) struct HostArray {
    first_element: *const u8,
    pub element_type: i32,
    pub dims: InSlice<i64>,
    /// Empty if the array is row-major. They may be negative or zero.
    pub byte_strides: InSlice<i64>,
}

/// A dimension's size, and its steps in bytes through the source and the target.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    from: isize,
    to: usize,
}

const SINGLE: Axis = Axis { size: 1, from: 0, to: 0 };

impl HostArray {
    /// Copies out the elements in row-major order. `target` holds them all, each of `width` bytes.
    pub fn read(&self, width: usize, target: &mut [u8]) {
        let (mut axes, mut to) = (Vec::new(), width);
        let mut run = if self.byte_strides.get().is_empty() { target.len() } else { width };
        for (&size, &from) in self.dims.get().iter().zip(self.byte_strides.get()).rev() {
            let axis = Axis { size: size as usize, from: from as isize, to };
            to *= axis.size;
            // The last dimensions are usually contiguous, and are copied as one run.
            match axis.size {
                1 => {}
                _ if axes.is_empty() && axis.from == run as isize => run = to,
                _ => axes.push(axis),
            }
        }
        if target.is_empty() {
            return;
        }
        let columns = if axes.is_empty() { SINGLE } else { axes.remove(0) };
        let nearest = (0..axes.len()).min_by_key(|&index| axes[index].from.unsigned_abs());
        let rows = nearest.map_or(SINGLE, |index| axes.remove(index));
        for mut number in 0..axes.iter().map(|axis| axis.size).product() {
            let (mut source, mut start) = (self.first_element, 0);
            for axis in &axes {
                source = source.wrapping_offset((number % axis.size) as isize * axis.from);
                (start, number) = (start + number % axis.size * axis.to, number / axis.size);
            }
            let target = &mut target[start..];
            // SAFETY: the API requires an element at every offset that the dimensions and strides describe.
            unsafe {
                // With a size that the compiler knows, each copy is one instruction.
                match run {
                    1 => copy_matrix(source, target, [rows, columns], 1),
                    2 => copy_matrix(source, target, [rows, columns], 2),
                    4 => copy_matrix(source, target, [rows, columns], 4),
                    8 => copy_matrix(source, target, [rows, columns], 8),
                    _ => copy_matrix(source, target, [rows, columns], run),
                }
            }
        }
    }
}

/// # Safety
/// There must be `run` bytes at each place of the source.
#[inline(always)]
unsafe fn copy_matrix(
    source: *const u8,
    target: &mut [u8],
    [rows, columns]: [Axis; 2],
    run: usize,
) {
    let width =
        if columns.from.unsigned_abs() > rows.from.unsigned_abs() { BLOCK } else { columns.size };
    for top in (0..rows.size).step_by(BLOCK) {
        for left in (0..columns.size).step_by(width) {
            for row in top..rows.size.min(top + BLOCK) {
                let line = &mut target[row * rows.to + left * run..]
                    [..width.min(columns.size - left) * run];
                for (column, place) in (left..).zip(line.chunks_exact_mut(run)) {
                    let offset = row as isize * rows.from + column as isize * columns.from;
                    // SAFETY: the caller checked it.
                    place.copy_from_slice(unsafe { elements(source.offset(offset), run) });
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(first_element: *const u8, dims: &[i64], byte_strides: &[i64]) -> Vec<u8> {
        let slice = |values: &[i64]| InSlice { start: values.as_ptr(), len: values.len() };
        let mut target = vec![0; dims.iter().product::<i64>() as usize];
        HostArray {
            first_element,
            element_type: 0,
            dims: slice(dims),
            byte_strides: slice(byte_strides),
        }
        .read(1, &mut target);
        target
    }

    #[test]
    fn host_arrays_may_be_transposed_reversed_or_repeated() {
        let data = [0, 1, 2, 3, 4, 5];
        assert_eq!(read(data.as_ptr().wrapping_add(0), &[2, 3], &[]), data);
        assert_eq!(read(data.as_ptr().wrapping_add(0), &[3, 2], &[1, 3]), [0, 3, 1, 4, 2, 5]);
        assert_eq!(
            read(data.as_ptr().wrapping_add(3), &[2, 1, 3], &[-3, 99, 1]),
            [3, 4, 5, 0, 1, 2]
        );
        assert_eq!(read(data.as_ptr().wrapping_add(5), &[2, 2], &[-2, 0]), [5, 5, 3, 3]);
        assert!(read(data.as_ptr().wrapping_add(0), &[0, 3], &[3, 1]).is_empty());
    }

    #[test]
    fn blocks_cover_an_array_whose_dimensions_are_in_any_order() {
        let data: Vec<_> = (0..3 * 37 * 70 * 4).map(|i| (i % 251) as u8).collect();
        let axes = [(3, 37 * 70 * 4), (37, 70 * 4), (70, 4), (4, 1)];
        for order in [[2, 0, 1, 3], [3, 2, 1, 0], [0, 2, 1, 3], [1, 3, 0, 2]] {
            let (dims, strides): (Vec<i64>, Vec<i64>) = order.iter().map(|&d| axes[d]).unzip();
            let places = dims.iter().zip(&strides).fold(vec![0], |places, (&size, &stride)| {
                places.iter().flat_map(|place| (0..size).map(move |i| place + i * stride)).collect()
            });
            let expected: Vec<_> = places.iter().map(|&place| data[place as usize]).collect();
            assert_eq!(read(data.as_ptr(), &dims, &strides), expected);
        }
    }
}
