//! Memory allocated from a [`Platform`](crate::Platform).
#![expect(unsafe_code, reason = "wraps the platform's raw allocations")]

mod address;
mod array;
mod memory;

pub use address::DmaAddr;
pub use array::Array;
pub use memory::{Memory, MemoryView};
