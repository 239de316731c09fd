//! How XLA's files speak of devices.

mod boundary;
mod census;
mod collectives;
mod replicas;
mod sdy;
mod tiling;
mod writing;

pub use self::boundary::Boundary;
pub use self::census::Census;
pub(super) use self::collectives::started;
pub use self::collectives::{Grouping, ReadCollective, asynchronous_part, iota_list, mesh_groups};
pub use self::replicas::with_replicas;
pub use self::sdy::{SdyAxis, SdyMesh, SdySharding, SdyText};
pub use self::tiling::{Subgroup, Tiling};
pub(super) use self::writing::Notes;
