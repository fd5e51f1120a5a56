//! A driver for NVMe disks on PCI Express, with no heap and no copy.
//!
//! Each [`Namespace`] of a [`Controller`] is a [`Disk`](bareib_block::Disk).
//!
//! ```
//! use bareib_block::Disk;
//! use bareib_nvme::{ControllerConfig, ControllerStorage, Error};
//! use bareib_platform::{Platform, Wait};
//!
//! async fn run<P: Platform>(wait: Wait, storage: &'static ControllerStorage<P>, function: P) -> Result<(), Error> {
//!     let controller = storage.open(wait, function, ControllerConfig::default()).await?;
//!     let disk = controller.namespace(1)?;
//!     log::info!("{} holds {} bytes", controller.identity().serial, disk.geometry().size);
//!     // Other tasks use the disk, until one of them calls `shut_down`.
//!     controller.supervise(wait).await;
//!     Ok(())
//! }
//! ```
#![no_std]

mod admin;
mod command;
mod controller;
mod device;
mod error;
mod function;
mod health;
mod identify;
mod io_queue;
mod namespace;
mod recovery;
mod request_table;
mod ring;
mod watchdog;

pub use controller::{Controller, ControllerConfig, ControllerStorage};
pub use error::Error;
pub use health::{ControllerState, Health};
pub use identify::Identity;
pub use namespace::Namespace;

/// The class, subclass and programming interface of an NVMe controller.
pub const PCI_CLASS: [u8; 3] = [0x01, 0x08, 0x02];
/// The maximum number of namespaces for each controller. The driver uses those with the lowest NSIDs.
pub const MAX_NAMESPACES: usize = 16;
