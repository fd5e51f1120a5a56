//! The fixtures and the storage client of the in-process tests, the simulations and the fuzz targets.

pub mod arena;
#[cfg(feature = "full")]
pub mod connection;
#[cfg(feature = "full")]
pub mod disk;
mod node;
#[cfg(feature = "full")]
pub mod nvmeof;
mod path;
mod recorder;
#[cfg(feature = "full")]
pub mod srp;

pub use arena::leak;
use bareib_emu::inprocess::Function;
use bareib_verbs::PortNumber;
use bareib_verbs::time::Duration;
pub use node::{Node, claim_device, open_device};
pub use path::build_path;
pub use recorder::{CqEvents, QpEvents, Recorder, SrqEvents};

/// The driver under test.
#[cfg(feature = "full")]
pub type Hca = bareib_boot::Hca<Function>;
/// The driver under test.
#[cfg(not(feature = "full"))]
pub type Hca = bareib_mlx4::Mlx4<Function>;

/// The port that is cabled.
pub const PORT: PortNumber = PortNumber(1);
/// The virtual time within which any expected event occurs.
pub const EVENT_TIMEOUT: Duration = Duration::from_secs(30);
