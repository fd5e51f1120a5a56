//! A small x86_64 unikernel, as a library.
//!
//! It runs one program in one address space, needs no heap, takes interrupts on up to eight CPUs, and gives drivers their
//! [`Platform`](bareib_platform::Platform) in [`pci::Function`]. `bareib-boot` makes an image of it.
//!
//! ```no_run
//! use bareib_kernel::{SystemClock, pci, println};
//! use bareib_platform::Wait;
//! use bareib_platform::time::{Clock, Duration};
//!
//! async fn survey(wait: Wait) {
//!     for device in pci::devices(wait) {
//!         println!("{device}");
//!         SystemClock.sleep(wait, Duration::from_millis(100)).await;
//!     }
//! }
//! ```
#![no_std]

mod acpi;
mod arguments;
pub mod console;
mod cpus;
mod entropy;
mod executor;
mod exit;
mod firmware;
mod interrupts;
mod iommu;
mod logger;
pub mod memory;
pub mod pci;
mod ranges;
mod reboot;
mod start;
mod time;

pub use arguments::{MAX_COMMAND_LINE, argument, command_line};
pub use cpus::{cpu_count, current_cpu};
pub use entropy::entropy;
pub use executor::{MAX_TASKS, Task, block_on, halts, with_tasks};
pub use exit::{Outcome, exit, panic, set_last_words};
pub use interrupts::{Mask, in_interrupt};
pub use memory::module;
pub use ranges::RangeSet;
pub use reboot::{OnPanic, set_on_panic};
pub use start::{BootInfo, Image, Program, start};
pub use time::SystemClock;

type Lock<T> = bareib_platform::sync::Lock<Mask, T>;
