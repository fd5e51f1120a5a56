//! The system interface, from `bareib-platform`: one PCI function, DMA memory, interrupts and time.

pub use bareib_platform::{DmaBlock, InterruptHandler, MAX_CPUS, PAGE_SIZE, Platform, PlatformError, Registers};
