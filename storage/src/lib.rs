//! Storage targets on InfiniBand, with no heap and no copy.
//!
//! A [`Target`] serves the units of its [`Catalog`] on any number of cards. Commands run in interrupt context; a task
//! for each card opens and closes connections.
//!
//! ```
//! use bareib_cm::Manager;
//! use bareib_storage::block::Disk;
//! use bareib_storage::{Error, Grant, Initiator, ServiceConfig, Target, Unit};
//! use bareib_verbs::Wait;
//! use bareib_verbs::driver::Driver;
//!
//! // `target` is from `STORAGE.start(wait, &platform, Limits::default())`.
//! async fn serve<D: Driver>(
//!     wait: Wait,
//!     target: &'static Target<D>,
//!     disk: &'static dyn Disk,
//!     cm: &'static Manager<D>,
//! ) -> Result<(), Error> {
//!     let (name, blocks) = ("scratch".try_into().unwrap(), disk.geometry().size / 512);
//!     let unit = Unit::new(name, target.add_disk(disk)?, blocks, [7; 16]);
//!     target.edit(|catalog| {
//!         let (unit, rule) = (catalog.add_unit(unit)?, catalog.add_rule()?);
//!         catalog.admit(rule, Initiator::Anyone)?;
//!         catalog.map(rule, 0, Grant::new(unit))
//!     })?;
//!     target.serve(wait, cm, &ServiceConfig::default()).await
//! }
//! ```
#![no_std]
#![forbid(unsafe_code)]

mod catalog;
mod control;
mod counters;
mod error;
mod event_log;
mod host_table;
mod limits;
mod logical_unit;
mod lun_set;
pub mod nvmeof;
mod poll_group;
mod protocol;
mod scsi;
mod shared;
pub mod srp;
mod status;
mod table;
mod target;
#[cfg(test)]
mod test_fixture;
mod transport;

pub use bareib_block as block;
pub use catalog::{
    Catalog, CatalogError, DiskId, Grant, Initiator, MAX_DISKS, MAX_INITIATORS, MAX_RULES, MAX_UNITS, Name, RuleId,
    Unit, UnitId,
};
pub use counters::Counters;
pub use error::Error;
pub use event_log::{DisconnectReason, Endpoints, Event, HostName, LogEntry, MAX_LOG_ENTRIES, Protocol};
pub use limits::Limits;
pub use poll_group::{MAX_TRACE_ENTRIES, RequestState, TraceEntry};
pub use status::{ChannelStatus, Usage};
pub use target::{Target, TargetStorage};
pub use transport::{MAX_CARDS, ServiceConfig};
