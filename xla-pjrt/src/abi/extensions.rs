//! The chain of optional tables that hangs from the main one.

use super::guard::{Function, destroy, entry, unimplemented};
use super::profiler;
use crate::{executable, execute, layout};

#[repr(C)]
struct Extension<Contents> {
    struct_size: usize,
    kind: i32,
    next: usize,
    contents: Contents,
}

/// The address of the first link.
pub(super) fn chain() -> usize {
    const PROFILER: i32 = 1;
    const LAYOUTS: i32 = 4;
    const FFI: i32 = 5;
    const SHARDINGS: i32 = 19;
    let shardings: [Function; 2] =
        [entry!(executable::parameter_shardings), entry!(executable::output_shardings)];
    let layouts: [Function; 7] = [
        entry!(destroy::<layout::Described>),
        entry!(layout::text),
        entry!(layout::default),
        entry!(layout::of_buffer),
        entry!(layout::default),
        entry!(layout::of_outputs),
        entry!(layout::of_parameters),
    ];
    // Types and handlers come through the Python package, as JAX makes no PJRT call for them.
    let ffi: [Function; 3] = [unimplemented, entry!(execute::add_user_data), unimplemented];
    let last = link(PROFILER, [(&raw const profiler::API).expose_provenance(), 0], 0);
    link(FFI, ffi, link(LAYOUTS, layouts, link(SHARDINGS, shardings, last)))
}

fn link<Contents>(kind: i32, contents: Contents, next: usize) -> usize {
    let link = Extension { struct_size: size_of::<Extension<Contents>>(), kind, next, contents };
    Box::into_raw(Box::new(link)).expose_provenance()
}
