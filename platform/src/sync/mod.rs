//! The two contexts that code runs in, and how they share data.

mod context;
mod lock;
mod padded;
mod signal;

pub use context::{Interrupt, Wait};
pub use lock::{Guard, InterruptMask, Lock, Masked};
pub use padded::{CACHE_LINE, Padded};
pub use signal::Signal;
