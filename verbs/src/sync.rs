//! Context tokens and locks, from `bareib-platform`.

/// The dispatch code imports it from here, so that the loom tests can substitute theirs.
pub(crate) use core::sync::atomic::AtomicU32;

pub use bareib_platform::sync::*;
