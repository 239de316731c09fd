//! The steps that are Rust code: library kernels, feeds, collectives and users' custom calls.

use std::sync::Arc;

use xla_hlo::{ArrayShape, Axis, CustomCall, Exchange, Literal};
use xla_service::{Compilation, CustomCallHandler, Runtime};
use xla_shape::Shape;

use crate::Result;
use crate::library::{Call, LibraryKernel};

/// Its inputs and outputs are the leaves of the op's operands and result, tokens included.
#[derive(Clone)]
pub(crate) enum Routine {
    Library(Arc<dyn LibraryKernel>),
    Infeed(Shape),
    Outfeed(Shape),
    Custom(Arc<Custom>),
    /// With the shape of its operand.
    Exchange(Arc<(Exchange, ArrayShape)>),
    /// The device's coordinate along this axis: its replica or its partition.
    DeviceId(Axis),
}

pub(crate) struct Custom {
    call: Arc<CustomCall>,
    operands: Vec<Shape>,
    handler: CustomCallHandler,
}

impl Routine {
    pub fn custom(
        call: &Arc<CustomCall>,
        operands: Vec<Shape>,
        compilation: &Compilation<'_>,
    ) -> Result<Self> {
        let handler = compilation.custom_call(&call.target)?;
        Ok(Self::Custom(Arc::new(Custom { call: Arc::clone(call), operands, handler })))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Library(kernel) => kernel.name(),
            Self::Exchange(exchange) => exchange.0.kind.name(),
            Self::DeviceId(_) => "device-id",
            Self::Infeed(_) => "infeed",
            Self::Outfeed(_) => "outfeed",
            Self::Custom(custom) => &custom.call.target,
        }
    }

    pub fn has_side_effect(&self) -> bool {
        match self {
            Self::Library(_) | Self::DeviceId(_) => false,
            // Collectives are matched by their order, which must not depend on the CPU or its threads.
            Self::Infeed(_) | Self::Outfeed(_) | Self::Exchange(_) => true,
            Self::Custom(custom) => custom.call.has_side_effect,
        }
    }

    pub fn matrix_kernel(&self) -> Option<&'static str> {
        if let Self::Library(kernel) = self { kernel.matrix_kernel() } else { None }
    }

    pub fn operations(&self) -> u64 {
        if let Self::Library(kernel) = self { kernel.operations() } else { 0 }
    }

    pub fn scratch_bytes(&self) -> usize {
        if let Self::Library(kernel) = self { kernel.scratch_bytes() } else { 0 }
    }

    pub fn run(&self, call: Call<'_, '_>, runtime: &Runtime<'_>) -> Result<()> {
        let inputs = call.inputs.iter().map(|input| input.bytes);
        match self {
            Self::Library(kernel) => kernel.run(call)?,
            Self::Exchange(exchange) => {
                runtime.exchange(&exchange.0, &exchange.1, call.inputs[0].bytes, call.outputs[0])?
            }
            Self::DeviceId(axis) => {
                let id = Axis::coordinate(&[*axis], runtime.device_number()) as u32;
                call.outputs[0].copy_from_slice(&id.to_ne_bytes());
            }
            Self::Infeed(shape) => {
                let value = runtime.infeed(shape)?.to_row_major()?;
                for ((_, output), array) in
                    arrays([shape], call.outputs.iter_mut()).zip(value.arrays())
                {
                    output.copy_from_slice(array.bytes());
                }
            }
            Self::Outfeed(shape) => {
                let literals = arrays([shape], inputs)
                    .map(|(shape, bytes)| Literal::from_bytes(shape.clone(), bytes));
                runtime.outfeed(&Literal::from_arrays(
                    shape,
                    literals.collect::<std::result::Result<_, _>>()?,
                )?)?;
            }
            Self::Custom(custom) => {
                let operands: Vec<_> = arrays(&custom.operands, inputs).collect();
                let mut results: Vec<_> =
                    arrays([&custom.call.shape], call.outputs.iter_mut().map(|bytes| &mut **bytes))
                        .collect();
                custom.handler.call_in(
                    runtime,
                    &operands,
                    &mut results,
                    &custom.call.backend_config,
                )?;
            }
        }
        Ok(())
    }
}

/// Pairs the leaves of some shapes with their buffers, and leaves out the tokens.
fn arrays<'s, T>(
    shapes: impl IntoIterator<Item = &'s Shape>,
    buffers: impl Iterator<Item = T>,
) -> impl Iterator<Item = (&'s ArrayShape, T)> {
    let leaves = shapes.into_iter().flat_map(Shape::leaves);
    leaves.zip(buffers).filter_map(|((_, leaf), buffer)| Some((leaf.as_array()?, buffer)))
}
