//! Binds the poll groups and the control plane to HCAs: listeners, CM events, QPs and completion queues.

mod card;
mod connection;
mod control_plane;
mod handlers;
mod poller;
mod queues;

pub use card::ServiceConfig;
pub use control_plane::ControlPlane;
pub use handlers::{CpuHandler, Inbox};
pub use poller::Pollers;

/// The maximum number of cards that one target serves on.
pub const MAX_CARDS: usize = 8;
