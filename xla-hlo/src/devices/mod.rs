//! Programs for several devices: how many, where their arrays lie, and what they send each other.
//!
//! Groups and shardings are held in well-known custom calls, behind [`Op::as_exchange`](crate::Op::as_exchange) and
//! [`Op::as_annotation`](crate::Op::as_annotation). So every pass carries them along and compares them, those written
//! before there were several devices too.

mod annotation;
mod emit;
mod exchange;
mod mesh;
mod sharding;
mod words;

pub use self::annotation::{Annotation, AnnotationKind};
pub use self::exchange::{Exchange, ExchangeKind};
pub use self::mesh::{Mesh, MeshError};
pub use self::sharding::{Axis, Sharding};

/// The most devices that one program may run on.
pub const MAX_DEVICES: usize = 1 << 13;

/// The devices that a module is written for. Device `replica * partitions + partition` runs that pair.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Devices {
    /// Copies of the program, each with data of its own.
    pub replicas: usize,
    /// The devices over which one copy's arrays are sharded.
    pub partitions: usize,
    /// Whether the module has whole arrays, and waits for a partitioner. If not, it is what each device runs.
    pub is_global: bool,
    /// The sharding of each leaf of the parameters, depth first. Those that are missing are not known or not chosen yet.
    pub parameters: Vec<Option<Sharding>>,
    /// The same for the result.
    pub results: Vec<Option<Sharding>>,
}

impl Devices {
    pub(crate) const ONE: &Self = &Self::replicated(1);

    /// Devices that all run the module as it is.
    pub const fn replicated(replicas: usize) -> Self {
        Self {
            replicas,
            partitions: 1,
            is_global: false,
            parameters: Vec::new(),
            results: Vec::new(),
        }
    }

    /// Devices over which a partitioner is to spread the module's arrays.
    pub fn global(partitions: usize) -> Self {
        Self { partitions, is_global: partitions > 1, ..Self::replicated(1) }
    }

    /// How many devices there are.
    pub fn count(&self) -> usize {
        self.replicas.saturating_mul(self.partitions)
    }
}
