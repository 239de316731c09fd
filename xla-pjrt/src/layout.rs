//! The order of an array's dimensions in memory, as the caller gives it and asks for it.

use std::mem::MaybeUninit;

use xla_literal::{Dims, LiteralError};
use xla_service::{ArrayShape, Error, Layout, Result};

use crate::abi::{Header, InSlice, Out, OwnedBytes, Query};
use crate::buffer::Buffer;
use crate::element_type;
use crate::executable::{Arrays, Ask};

/// A layout in one of two forms, of which the first is read.
#[repr(C)]
pub(crate) struct MemoryLayout {
    header: Header,
    form_header: Header,
    minor_to_major: InSlice<i64>,
    tiles: [MaybeUninit<usize>; 3],
    form: i32,
}

impl MemoryLayout {
    pub fn get(&self) -> Result<Layout> {
        const TILED: i32 = 0;
        if self.form != TILED {
            return Err(Error::unimplemented(
                "a layout must be given as a minor-to-major order, not as strides",
            ));
        }
        Ok(Layout::new(&sizes(self.minor_to_major.get())).map_err(LiteralError::from)?)
    }
}

pub(crate) fn array_shape(
    element_type: i32,
    dims: &[i64],
    layout: Option<&MemoryLayout>,
) -> Result<ArrayShape> {
    let shape = ArrayShape::new(element_type::from_code(element_type)?, &sizes(dims))
        .map_err(LiteralError::from)?;
    let Some(layout) = layout else { return Ok(shape) };
    Ok(shape.with_layout(layout.get()?).map_err(LiteralError::from)?)
}

/// A negative number becomes one that no shape accepts.
fn sizes(numbers: &[i64]) -> Dims {
    numbers.iter().map(|&number| number as usize).collect()
}

/// `shape` in the layout that an `mhlo.layout_mode` asks for. Tiles and other notes after a colon are refused.
pub(crate) fn with_mode(shape: &ArrayShape, mode: &str) -> Result<ArrayShape> {
    if matches!(mode, "default" | "auto") {
        return Ok(shape.clone());
    }
    let arrange = || {
        let order = mode.strip_prefix('{')?.strip_suffix('}')?.split_terminator(',');
        let order: Dims =
            order.map(|dimension| dimension.trim().parse().ok()).collect::<Option<_>>()?;
        shape.with_layout(Layout::new(&order).ok()?).ok()
    };
    arrange().ok_or_else(|| {
        Error::unimplemented(format_args!("{shape} cannot have the layout `{mode:.60}`"))
    })
}

/// A layout that the caller owns, and can only ask the text of.
pub(crate) type Described = Layout;

pub(crate) fn text(query: &mut Query<'_, Described, OwnedBytes>) -> Result<()> {
    query.reply(query.subject.to_string().into_bytes())
}

#[repr(C)]
pub(crate) struct DefaultLayout {
    client_or_topology: usize,
    element_type: i32,
    dims: InSlice<i64>,
    layout: Out<Box<Described>>,
}

pub(crate) fn default(arguments: &mut DefaultLayout) -> Result<()> {
    arguments.layout.set(Box::new(Layout::row_major(arguments.dims.get().len())));
    Ok(())
}

pub(crate) fn of_buffer(query: &mut Query<'_, Buffer, Box<Described>>) -> Result<()> {
    query.reply(query.subject.shape.layout())
}

/// Layouts that stay the executable's.
#[repr(C)]
pub(crate) struct Layouts {
    count: usize,
    layouts: *const Box<Described>,
}

impl From<&Arrays> for Layouts {
    fn from(arrays: &Arrays) -> Self {
        Self { count: arrays.layouts.len(), layouts: arrays.layouts.as_ptr() }
    }
}

pub(crate) fn of_outputs(query: &mut Ask<'_, Layouts>) -> Result<()> {
    query.reply(&query.subject.outputs)
}

pub(crate) fn of_parameters(query: &mut Ask<'_, Layouts>) -> Result<()> {
    query.reply(&query.subject.parameters)
}
