//! What XLA's files say and [`Op`] does not, shared by the readers and writers of each format.
//!
//! A reader turns an instruction into a [`ReadOp`], emits it, and hands the whole module to
//! [`lower_bounded_sizes`]. A writer takes the module as [`Written`].

mod bounded;
mod convention;
mod devices;
mod dot_algorithm;
mod functions;
mod padder;
mod port;
mod scan;
mod stand_ins;
mod written;

use std::sync::Arc;

pub use self::bounded::{Declared, Place, set_dimension_size};
pub(crate) use self::convention::Conventions;
pub use self::convention::{API_VERSIONS, Convention};
pub use self::devices::{
    Boundary, Census, Grouping, ReadCollective, SdyAxis, SdyMesh, SdySharding, SdyText, Subgroup,
    Tiling, asynchronous_part, iota_list, mesh_groups, with_replicas,
};
pub use self::dot_algorithm::{DotAlgorithm, Precision};
pub use self::functions::Function;
pub use self::padder::lower_bounded_sizes;
pub use self::port::{Port, Size};
pub use self::scan::Scan;
pub use self::stand_ins::with_stand_ins;
pub use self::written::Written;
pub use crate::parse::parse_tilings;
use crate::{CustomCall, Emitter, InferError, InstrId, Op};

type Result<T = InstrId> = std::result::Result<T, InferError>;

/// An op as a file has it.
pub enum ReadOp {
    /// One that the IR has too.
    Plain(Op),
    /// A dot or convolution that names its algorithm.
    Product(Op, DotAlgorithm),
    /// A custom call, and how XLA calls it.
    CustomCall(Arc<CustomCall>, Convention),
    /// An elementwise function that the IR lacks.
    Function(Function),
    /// `(x, size)`.
    SetDimensionSize(usize),
    /// `(x, size...)`.
    DynamicReshape,
    /// `rng-get-and-update-state`, with its `delta`.
    RngState(u64),
    /// `async-start`, with the computation that it calls.
    Start(crate::ComputationId),
}

impl ReadOp {
    /// Appends instructions of the IR that compute the op, for which the file gives the shape `declared`.
    pub fn emit(
        self,
        e: &mut Emitter<'_>,
        operands: &[InstrId],
        declared: Option<&Declared>,
    ) -> Result {
        let bounded = declared.filter(|declared| !declared.bounded.is_empty());
        match (self, bounded) {
            (Self::Plain(Op::Reshape(_)), Some(declared)) => {
                bounded::reshape(e, exactly::<1>("reshape", operands)?[0], declared)
            }
            (Self::Plain(op @ Op::Infeed(_)), Some(declared)) => Err(InferError::new(
                op.name(),
                format!("cannot give the bounded dynamic shape {declared}"),
            )),
            (Self::CustomCall(call, _), Some(declared)) if !bounded::is_marker(&call) => {
                let reason = format!("cannot give the bounded dynamic shape {declared}");
                Err(InferError::new("custom-call", format!("`{:.60}` {reason}", call.target)))
            }
            (Self::Plain(Op::Call(callee)), _)
                if let Some(function) = stand_ins::function_of(&e.module[callee]) =>
            {
                e.add(Op::Unary(function), operands)
            }
            (Self::Plain(op), _) => e.add(op, operands),
            (Self::Product(op, algorithm), _) => {
                algorithm.emit(e, &op, exactly(op.name(), operands)?)
            }
            (Self::CustomCall(call, convention), _) => convention.emit(e, call, operands),
            (Self::Function(function), _) => function.emit(e, operands),
            (Self::SetDimensionSize(dimension), _) => {
                let [x, size] = exactly("set-dimension-size", operands)?;
                set_dimension_size(e, x, dimension, size)
            }
            (Self::DynamicReshape, _) => bounded::dynamic_reshape(e, operands, declared),
            (Self::Start(callee), _) => {
                let result = e.add(Op::Call(callee), operands)?;
                devices::started(e, operands, result, declared.map(|declared| &declared.shape))
            }
            (Self::RngState(delta), _) => {
                let [] = exactly(crate::expand::RNG_STATE, operands)?;
                e.add(crate::expand::rng_state(delta), &[])
            }
        }
    }
}

fn exactly<const N: usize>(opcode: &'static str, operands: &[InstrId]) -> Result<[InstrId; N]> {
    let miscount =
        |_| InferError::new(opcode, format!("takes {N} operands, not {}", operands.len()));
    operands.try_into().map_err(miscount)
}
