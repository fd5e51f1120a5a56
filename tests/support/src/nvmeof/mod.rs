//! An NVMe over Fabrics host, and builders for its capsules.

mod capsule;
mod queue;
mod session;

pub use capsule::*;
pub use queue::{CommandResult, NvmeQueue, get_service_id};
pub use session::NvmeSession;
