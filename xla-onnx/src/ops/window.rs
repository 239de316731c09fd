//! The attributes that convolutions and pools share.

use xla_builder::{Dims, WindowDim};

use crate::site::{Site, check_amounts, to_sizes};
use crate::{Result, ensure};

/// A list with a positive number for each of `rank` spatial dimensions. Its default is all ones.
pub fn counts(n: &Site<'_, '_>, name: &str, rank: usize) -> Result<Dims> {
    let listed = n.ints(name)?.filter(|listed| !listed.is_empty());
    let counts = listed.map_or(Ok(Dims::from_elem(1, rank)), to_sizes)?;
    ensure!(
        counts.len() == rank && !counts.contains(&0),
        "`{name}` is {counts:?}, for {rank} dimensions"
    );
    Ok(counts)
}

/// A window of these sizes, with the node's strides, dilations and stated padding.
pub fn stated(n: &Site<'_, '_>, sizes: &[usize]) -> Result<Vec<WindowDim>> {
    let rank = sizes.len();
    let is_sound = sizes.iter().all(|size| (1..1 << 24).contains(size));
    ensure!(is_sound, "its window has the sizes {sizes:?}");
    let (strides, dilations) = (counts(n, "strides", rank)?, counts(n, "dilations", rank)?);
    let pads =
        n.ints("pads")?.filter(|pads| !pads.is_empty()).map_or(vec![0; 2 * rank], <[i64]>::to_vec);
    ensure!(pads.len() == 2 * rank, "`pads` is {pads:?}, for {rank} dimensions");
    check_amounts(&pads)?;
    let along = |i: usize| WindowDim {
        stride: strides[i],
        window_dilation: dilations[i],
        padding_low: pads[i],
        padding_high: pads[rank + i],
        ..WindowDim::of_size(sizes[i])
    };
    Ok((0..rank).map(along).collect())
}

/// The same over the spatial dimensions of the first input, with any automatic padding.
pub fn sliding(n: &Site<'_, '_>, sizes: &[usize]) -> Result<Vec<WindowDim>> {
    let (mut window, input, automatic) = (stated(n, sizes)?, spatial(n)?, auto_pad(n)?);
    ensure!(input.len() == sizes.len(), "a window of {sizes:?} does not fit {}", n.shape(0)?);
    for (along, &size) in window.iter_mut().zip(&input).filter(|_| automatic != "NOTSET") {
        let last_start = (size.saturating_sub(1) / along.stride * along.stride) as i64;
        let total = if automatic == "VALID" { 0 } else { last_start + extent(along) - size as i64 };
        [along.padding_low, along.padding_high] = halves(total.max(0), automatic);
    }
    Ok(window)
}

pub fn auto_pad(n: &Site<'_, '_>) -> Result<&'static str> {
    n.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
}

/// The padding before and after.
pub fn halves(total: i64, automatic: &str) -> [i64; 2] {
    let low = if automatic == "SAME_UPPER" { total / 2 } else { total - total / 2 };
    [low, total - low]
}

/// From the first tap to the last.
pub fn extent(along: &WindowDim) -> i64 {
    ((along.size - 1) * along.window_dilation + 1) as i64
}

/// How many times a window fits in a padded dimension.
pub fn positions(along: &WindowDim, size: usize) -> usize {
    let room = size as i64 + along.padding_low + along.padding_high - extent(along);
    usize::try_from(room).map_or(0, |room| room / along.stride + 1)
}

/// The sizes of the first input after its batch and channels.
pub fn spatial(n: &Site<'_, '_>) -> Result<Dims> {
    let shape = n.shape(0)?;
    ensure!(shape.rank() >= 3, "its input is {shape}, which has no spatial dimension");
    ensure!(shape.dims().iter().all(|&size| size < 1 << 31), "{shape} is too large for a window");
    Ok(shape.dims()[2..].into())
}
