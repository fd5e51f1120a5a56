//! The storage appliance's configuration, and the blob that carries it from the host to the kernel.
//!
//! A configuration is a list of [entries](Entry) that refer to each other by name. Each type takes its kind of text
//! as a parameter: the host owns its strings, and the kernel borrows them from the blob, with no heap.
//!
//! ```
//! use bareib_storage_config::{Config, Disk, Entry, Medium, encode};
//!
//! let disk = Disk { name: "scratch", medium: Medium::Ram { size: 1 << 20 } };
//! let mut room = [0; 64];
//! let blob = encode([Entry::Disk(disk)], &mut room)?;
//! assert!(Config::parse(blob)?.disks().eq([disk]));
//! # Ok::<(), bareib_storage_config::BlobError>(())
//! ```
#![no_std]
#![forbid(unsafe_code)]

mod blob;
mod entry;
pub mod limits;
mod lun;
mod text;

pub use blob::{BlobError, Config, encode};
pub use entry::{
    Address, Disk, Entry, Identity, Initiator, Limits, Mapping, Medium, Member, Port, RetiredNumbers, RetiredRange,
    Settings, WriteBackDisk,
};
pub use lun::{Lun, LunError};
pub use text::{NameError, Size, SizeError, check_name};
