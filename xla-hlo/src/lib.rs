//! HLO, the intermediate representation of tensor programs: its data types, shape inference, verifier and text.
//!
//! ```
//! use xla_hlo::{BinaryOp, Op};
//!
//! let module = xla_hlo::parse(
//!     "HloModule square
//!      ENTRY main {
//!        x = f32[2,3] parameter(0)
//!        ROOT y = multiply(x, x)
//!      }",
//! )?;
//! let entry = module.entry();
//! assert_eq!(entry[entry.root()].op, Op::Binary(BinaryOp::Multiply));
//! assert_eq!(module.signature().to_string(), "(f32[2,3])->f32[2,3]");
//! assert_eq!(xla_hlo::parse(&module.to_string())?, module);
//! # Ok::<(), xla_hlo::ParseError>(())
//! ```
//!
//! Invariants of a module that [`verify`] accepts:
//!
//! - Operands come before their users, and callees before their callers, so one forward loop visits everything in order.
//! - Each instruction has the shape that [`infer`] gives it. Every dimension number in an attribute is in range.
//! - Instruction shapes are row-major. Layouts exist only in [`Module::signature`], so XLA's `bitcast`, whose meaning
//!   depends on them, is spelled out when it is read ([`Emitter::bitcast`]).
//!
//! Shapes are static: a bounded dynamic size is lowered, as it is read, to masks and a scalar beside the array.
//!
//! A module is written for some [`Devices`], which is one unless it says otherwise.

mod attributes;
mod computation;
mod cost;
mod devices;
mod elementwise;
mod emitter;
mod expand;
mod infer;
#[doc(hidden)]
pub mod interchange;
mod module;
mod names;
mod op;
#[doc(hidden)]
pub mod ordering;
mod parse;
mod print;
mod trim;
mod verify;

pub use attributes::*;
pub use computation::{Computation, Instr, InstrId, Metadata, Operands, Source};
pub use cost::Cost;
pub use devices::{
    Annotation, AnnotationKind, Axis, Devices, Exchange, ExchangeKind, MAX_DEVICES, Mesh,
    MeshError, Sharding,
};
pub use elementwise::{BinaryOp, Comparison, Direction, UnaryOp};
pub use emitter::Emitter;
pub use expand::{
    expand_composites, expand_composites_but_rng, expand_composites_for_partitioning,
    expand_composites_with_seed,
};
pub use infer::{InferError, infer};
pub use module::{Alias, ComputationId, Module, Signature};
pub use op::Op;
pub use parse::{ParseError, parse, parse_literal, parse_shape};
pub use verify::{MAX_CALL_DEPTH, MAX_EXPANDED_SIZE, VerifyError, verify};
pub use xla_literal::{Literal, Scalar};
pub use xla_shape::{
    ArrayShape, Dims, ElementKind, ElementType, Layout, Shape, ShapeError, ShapeIndex,
};

/// The name of a callee whose results are constants to a gradient. Programs have these even where nothing differentiates them.
#[doc(hidden)]
pub const WITHOUT_GRADIENT: &str = "without_gradient";

/// Defines an enum of plain variants, each with its spelling in HLO text.
macro_rules! named_enum {
    ($(#[$meta:meta])* $enum:ident { $($(#[$doc:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $enum {
            $(#[doc = concat!("`", $name, "`.")] $(#[$doc])* $variant,)*
        }

        impl $enum {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The spelling in HLO text.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The variant with this [`name`](Self::name).
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }
        }
    };
}
use named_enum;
