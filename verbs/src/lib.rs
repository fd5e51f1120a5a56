//! Device-independent InfiniBand verbs for firmware, with no heap.
//!
//! A [`Device`] lives in a static [`DeviceStorage`]. Tasks create its objects and own them
//! ([`Pd`], [`Cq`], [`Qp`], [`Srq`], [`Region`]); any context posts and polls through their `Copy`
//! references ([`QpRef`], [`CqRef`], [`SrqRef`]), which go stale when the object does. Posting a
//! [`Buffer`] gives it away, and its [`Completion`] gives it back.
//!
//! ```
//! use bareib_verbs::driver::Driver;
//! use bareib_verbs::{
//!     Arm, Cq, CqConfig, CqHandler, CqRef, Device, Error, Interrupt, Outcome, SendRequest, Status, Wait,
//! };
//!
//! /// Returns every message to its sender, without leaving the interrupt.
//! struct Echo;
//!
//! impl<D: Driver> CqHandler<D> for Echo {
//!     fn completion(&self, _: &Interrupt, cq: CqRef<D>) {
//!         cq.drain(|completion| {
//!             let qp = completion.qp;
//!             let posted = match completion.result {
//!                 // A reply that is posted in RTR is sent once the QP reaches RTS.
//!                 Ok(Outcome::Received(_)) => qp.post_send([SendRequest::send(completion.buffers)]),
//!                 Ok(_) => qp.post_receive([completion.buffers]),
//!                 // A disconnect flushes the QP. Dropping the buffers returns them to their pool.
//!                 Err(failure) if failure.status == Status::Flushed => return,
//!                 Err(failure) => return log::error!("{qp:?}: {failure}"),
//!             };
//!             if let Err(error) = posted {
//!                 log::error!("{qp:?}: {error}");
//!             }
//!         });
//!     }
//! }
//!
//! async fn create_echo_cq<D: Driver>(wait: Wait, device: &'static Device<D>) -> Result<Cq<D>, Error> {
//!     let cq = device.create_cq(wait, CqConfig::with_handler(64, &Echo)).await?;
//!     // The handler is called only while the CQ is armed. `drain` arms it again.
//!     cq.arm(Arm::Next)?;
//!     Ok(cq)
//! }
//! ```
//!
//! Settings will gain fields, so fill them in from a constructor or a default:
//!
//! ```
//! # use bareib_verbs::DeviceConfig;
//! let config = DeviceConfig { mapped_bytes: 1 << 30, ..DeviceConfig::default() };
//! ```

#![no_std]

mod address;
mod capabilities;
mod cq;
mod device;
mod dispatch;
pub mod driver;
mod error;
mod event;
mod identity;
mod ids;
mod memory;
mod object;
mod pd;
pub mod platform;
mod port;
mod qp;
pub mod raw;
mod registry;
mod srq;
pub mod sync;
pub mod wire;
mod work;

pub use address::{Address, AddressHandle, Destination, GlobalRoute, Rate};
#[doc(hidden)]
pub use bareib_platform::newtype_field;
pub use bareib_platform::{Delivery, DmaAddr, codes, layout, time};
pub use capabilities::{BoardId, Capabilities, Features, FirmwareVersion};
pub use cq::{Arm, Cq, CqConfig, CqRef};
pub use device::{Counters, Device, DeviceConfig, DeviceListener, DeviceStorage, Usage};
pub use error::{Error, PostError, Refusal, Resource};
pub use event::*;
/// The version that [`CqRef::poll_batch`] takes its batch from.
pub use heapless;
pub use identity::HandlerId;
pub use ids::*;
pub use memory::{Access, BufferPool, FastRegion, Mapping, Region, Remote};
pub use pd::Pd;
pub use port::{MAX_GIDS, MAX_PKEYS, MAX_PORTS, Mtu, PortAttributes, PortCapabilities, PortChanges, PortState};
pub use qp::{
    AlternatePath, AttributeMask, Batch, Migration, Qp, QpAttributes, QpConfig, QpKind, QpRef, QpSizes, QpState,
    QpStatus,
};
pub use raw::{Buffer, Buffers, Span};
pub use registry::{DeviceClient, Registry};
pub use srq::{Srq, SrqConfig, SrqRef};
pub use sync::{Interrupt, Wait};
pub use work::{
    Completion, Direction, Failure, Inline, Outcome, Payload, ReceiveRequest, Received, SendRequest, Source, Status,
};
