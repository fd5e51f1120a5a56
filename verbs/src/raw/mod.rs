//! The thin unsafe layer beneath the safe verbs: memory from the platform, and raw segments.
#![expect(unsafe_code, reason = "this is the raw layer")]

mod buffer;
mod held;
mod pool;
mod span;

pub use bareib_platform::dma::{Array, Memory, MemoryView};
pub use buffer::{Buffer, Buffers};
pub(crate) use held::HeldMemory;
pub(crate) use pool::Pool;
pub use span::Span;
