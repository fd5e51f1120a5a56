//! The interface between heapless PCI drivers and the system that runs them.
//!
//! A system implements [`Platform`] for each PCI function and creates the context tokens, [`Wait`] and [`Interrupt`].
//! Drivers build on those with [locks](sync), [timeouts](time), [DMA memory](dma) and [data layouts](mod@layout).
//!
//! ```
//! use bareib_platform::dma::{Memory, MemoryView};
//! use bareib_platform::{Platform, PlatformError, Wait};
//!
//! fn allocate_ring(wait: Wait, platform: &impl Platform) -> Result<MemoryView<'static>, PlatformError> {
//!     Ok(Memory::new(wait, platform, 64 * 1024)?.leak())
//! }
//! ```
#![no_std]

mod delivery;
pub mod dma;
pub mod layout;
mod platform;
pub mod sync;
pub mod time;

pub use delivery::Delivery;
pub use dma::DmaAddr;
pub use platform::{DmaBlock, InterruptHandler, MAX_CPUS, PAGE_SIZE, Platform, PlatformError, Registers};
pub use sync::{Interrupt, Wait};
