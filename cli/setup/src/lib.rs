//! Finds the tools that bareib runs, and fetches the missing ones into a cache.
//!
//! Nothing here needs root or changes the system, and a filled cache needs no network.
//!
//! ```no_run
//! use bareib_setup::{Cache, Qemu};
//!
//! let qemu = Qemu::locate(&Cache::open()?)?;
//! qemu.command().arg("-version").status()?;
//! # anyhow::Ok(())
//! ```

mod cache;
pub mod debian;
mod disc;
mod guest;
mod process;
mod qemu;
mod tool;
mod toolchain;

pub use cache::Cache;
pub use disc::{DiscTools, ovmf};
pub use guest::{GuestBuilder, Images};
pub use process::{progress, run};
pub use qemu::{Qemu, QemuVersion};
pub use tool::tshark;
pub use toolchain::{TARGET, sysroot};
