//! Events, and the handlers that take them in interrupt context.
//!
//! A handler is its own context: it is `&'static` and `Sync`, and keeps its state behind `&self`.
//! Those of one device run on CPU 0 and never overlap, but for the completion notices that ask for another CPU.
//! These overlap no others of that CPU.

use crate::driver::Driver;
use crate::{CqRef, Device, HandlerId, Interrupt, PortNumber, QpRef, SrqRef};

/// Something that happened to one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event<Kind> {
    /// What happened.
    pub kind: Kind,
    /// The card's own code for it.
    pub vendor_code: u32,
}

/// What can happen to a completion queue, besides completions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CqEvent {
    /// More completions came than it holds.
    Overrun,
    /// The card could not write to it.
    AccessError,
}

/// What can happen to a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpEvent {
    /// It failed in a way that no completion can report.
    Fatal,
    /// The peer sent an invalid request.
    RequestError,
    /// The peer asked for memory that it may not use.
    AccessError,
    /// The first packet arrived while it was ready to receive, but not yet to send.
    Established,
    /// Its send queue has drained, as was asked.
    SendQueueDrained,
    /// It has moved to its alternate path.
    PathMigrated,
    /// The peer's move to the alternate path did not match it.
    PathMigrationError,
    /// It is in error and takes no more from its shared receive queue.
    LastRequestReached,
}

/// What can happen to a shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SrqEvent {
    /// It failed.
    Error,
    /// It holds fewer requests than the limit that it was armed with.
    LimitReached,
}

/// What can happen to a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortEvent {
    /// It has become active.
    Active,
    /// Its link is lost.
    Error,
    /// It has another LID.
    LidChange,
    /// Its P_Key table has changed.
    PKeyChange,
    /// Its subnet prefix or GUID table has changed.
    GidChange,
    /// Another subnet manager is its master.
    SmChange,
    /// The subnet manager has forgotten its clients' registrations.
    ClientReregister,
}

/// Why a device reported a fatal error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The firmware reported an error, with this code.
    #[error("its firmware reported internal error {0:#010x}")]
    Internal(u32),
    /// This command hung, or left the card holding memory that it was to give back.
    #[error("firmware command {0} hung or failed")]
    Command(&'static str),
    /// Events have been lost.
    #[error("its event queue overflowed")]
    EventOverflow,
    /// Its registers read as all ones.
    #[error("it has left the bus")]
    Vanished,
    /// A device event with this raw code has no meaning to the driver. The card keeps running.
    #[error("it raised device event {0:#x}, which has no mapping")]
    Unmapped(u32),
}

/// What can happen to a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceEvent {
    /// Something happened to a port. The cache may lag; [`Device::query_port`] does not.
    Port(PortNumber, PortEvent),
    /// A local fatal error. Unless it is [`Fault::Unmapped`], the card is stopped.
    Fatal(Fault),
    /// The device is being closed, and all its objects are about to go stale.
    Closing,
}

/// Takes a completion queue's completions and events.
///
/// If the queue has a [CPU](crate::CqConfig::cpu) other than 0, the two methods can run at the same time.
pub trait CqHandler<D: Driver>: Sync {
    /// The queue was armed and has a completion. It stays silent until it is armed again.
    fn completion(&self, interrupt: &Interrupt, cq: CqRef<D>);

    /// The queue has failed. By default this is logged.
    fn event(&self, _: &Interrupt, _: CqRef<D>, event: Event<CqEvent>) {
        log::error!("a completion queue failed: {:?}", event.kind);
    }
}

/// Takes a queue pair's events.
pub trait QpHandler<D: Driver>: Sync {
    /// Something happened to `qp`.
    fn event(&self, interrupt: &Interrupt, qp: QpRef<D>, event: Event<QpEvent>);
}

/// Takes a shared receive queue's events.
pub trait SrqHandler<D: Driver>: Sync {
    /// Something happened to `srq`.
    fn event(&self, interrupt: &Interrupt, srq: SrqRef<D>, event: Event<SrqEvent>);
}

/// Takes a device's events.
pub trait DeviceHandler<D: Driver>: Sync {
    /// Something happened to `device`.
    fn event(&self, interrupt: &Interrupt, device: &'static Device<D>, event: DeviceEvent);
}

/// Takes [`QpEvent::Established`] and [`QpEvent::PathMigrated`] for every queue pair of a device.
///
/// Any transport's connection manager can be this handler. It is called before the queue pair's own.
pub trait ConnectionHandler<D: Driver>: Sync {
    /// Something happened to the connection that `qp` carries.
    fn event(&self, interrupt: &Interrupt, qp: QpRef<D>, event: Event<QpEvent>);

    #[doc(hidden)]
    fn get_handler_id(&self) -> HandlerId {
        HandlerId::new(self)
    }
}

/// The handler for whoever needs none. It logs failures, and lets [`CqRef::next`] wait.
#[derive(Clone, Copy, Debug)]
pub struct Unattended;

impl<D: Driver> CqHandler<D> for Unattended {
    fn completion(&self, _: &Interrupt, cq: CqRef<D>) {
        cq.device().completions.notify();
    }
}

impl<D: Driver> QpHandler<D> for Unattended {
    fn event(&self, _: &Interrupt, qp: QpRef<D>, event: Event<QpEvent>) {
        if let QpEvent::Fatal | QpEvent::RequestError | QpEvent::AccessError | QpEvent::PathMigrationError = event.kind
        {
            log::warn!("{qp:?}: {:?}", event.kind);
        }
    }
}

impl<D: Driver> SrqHandler<D> for Unattended {
    fn event(&self, _: &Interrupt, _: SrqRef<D>, event: Event<SrqEvent>) {
        if event.kind == SrqEvent::Error {
            log::error!("a shared receive queue failed");
        }
    }
}

impl<D: Driver> DeviceHandler<D> for Unattended {
    fn event(&self, _: &Interrupt, device: &'static Device<D>, event: DeviceEvent) {
        if let DeviceEvent::Fatal(fault) = event {
            log::error!("card {}: {fault}", device.guid());
        }
    }
}
