//! A card as its clients see it.

mod control;
mod delivery;
mod events;
mod firmware;
mod lanes;
mod lifecycle;
mod ports;
mod storage;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::task::Waker;

pub(crate) use control::Control;
pub(crate) use delivery::Poller;
pub use events::{Counters, DeviceListener};
pub use lifecycle::DeviceConfig;
pub use storage::DeviceStorage;

use crate::cq::CqBody;
use crate::driver::{CommandChannel, Doorbells, Driver, FirstConfiguration, MaskOf};
use crate::object::{Key, Kind, Lifecycle, Table};
use crate::platform::Platform;
use crate::qp::QpBody;
use crate::raw::Memory;
use crate::srq::SrqBody;
use crate::sync::{Lock, Padded, Signal};
use crate::time::{Clock, Instant};
use crate::{Capabilities, CqHandler, Delivery, Error, Guid, MAX_PORTS, QpHandler, SrqHandler};

/// Tells devices apart where their type is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceId(core::num::NonZeroUsize);

/// How many objects of each kind a device has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Queue pairs.
    pub qps: usize,
    /// Shared receive queues.
    pub srqs: usize,
    /// Completion queues.
    pub cqs: usize,
    /// Memory regions.
    pub regions: usize,
    /// Protection domains.
    pub pds: usize,
    /// Blocks of memory behind regions and buffer pools.
    pub memories: usize,
}

/// One card, shared by any number of clients. It comes from [`DeviceStorage::claim`].
///
/// One client [opens](Self::open) it and keeps [`run`](Self::run) going in a task.
pub struct Device<D: Driver> {
    pub(crate) platform: D::Platform,
    card: maitake_sync::Mutex<control::Card<D>, Lock<MaskOf<D>, ()>>,
    commands: CommandChannel<MaskOf<D>>,
    configuration: FirstConfiguration<MaskOf<D>>,
    /// What the card reported when it was last opened, and how its events come while it is open.
    identity: Lock<MaskOf<D>, (Capabilities, Option<Delivery>)>,
    ports: [Lock<MaskOf<D>, Option<ports::PortCache>>; MAX_PORTS],
    pub(crate) events: events::Events<D>,
    pub(crate) qps: Table<MaskOf<D>, &'static dyn QpHandler<D>, QpBody<D>>,
    pub(crate) cqs: Table<MaskOf<D>, &'static dyn CqHandler<D>, CqBody<D>>,
    pub(crate) srqs: Table<MaskOf<D>, &'static dyn SrqHandler<D>, SrqBody<D>>,
    pub(crate) regions: Table<MaskOf<D>, (), ()>,
    pub(crate) pds: Table<MaskOf<D>, (), ()>,
    pub(crate) memory: Table<MaskOf<D>, (), Lock<MaskOf<D>, Option<Memory>>>,
    /// Whether the card must be left alone. It is read under the lock of the queue that would ring.
    silent: AtomicBool,
    /// Whether [`run`](Self::run) has something to do.
    chores: AtomicBool,
    /// Notified when there are chores, a port changes or a queue pair has left its shared queue.
    pub(crate) changed: Signal<MaskOf<D>>,
    /// Notified when an unattended completion queue has a completion, or any goes.
    pub(crate) completions: Padded<Signal<MaskOf<D>>>,
}

impl<D: Driver> Device<D> {
    /// The node's GUID; zero until the device has first been opened.
    pub fn guid(&self) -> Guid {
        self.identity.lock().0.guid
    }

    /// The card's identity and limits.
    pub fn capabilities(&self) -> Result<Capabilities, Error> {
        let (capabilities, delivery) = *self.identity.lock();
        delivery.map(|_| capabilities).ok_or(Error::Closed)
    }

    /// How its events come.
    pub fn delivery(&self) -> Result<Delivery, Error> {
        self.identity.lock().1.ok_or(Error::Closed)
    }

    /// How many CPUs a completion queue can have its handler called on.
    pub fn cpu_count(&self) -> usize {
        self.platform.cpu_count()
    }

    /// The CPU that the caller runs on.
    #[inline]
    pub fn current_cpu(&self) -> usize {
        self.platform.current_cpu()
    }

    /// A number that differs from call to call and from boot to boot. It is not secret.
    pub fn entropy(&self) -> u64 {
        self.platform.entropy()
    }

    /// How many objects of all kinds exist, counting retired ones that have yet to be torn down.
    pub fn object_count(&self) -> usize {
        Kind::ALL.iter().map(|kind| self.table(*kind).occupied()).sum()
    }

    /// The same, kind by kind.
    pub fn usage(&self) -> Usage {
        let [qps, srqs, cqs, regions, pds, memories] = Kind::ALL.map(|kind| self.table(kind).occupied());
        Usage { qps, srqs, cqs, regions, pds, memories }
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> DeviceId {
        DeviceId(core::ptr::NonNull::from_ref(self).addr())
    }

    #[inline(always)]
    pub(crate) fn is_silent(&self) -> bool {
        self.silent.load(Relaxed)
    }

    pub(crate) fn table(&self, kind: Kind) -> &dyn Lifecycle {
        match kind {
            Kind::Qp => &self.qps,
            Kind::Srq => &self.srqs,
            Kind::Cq => &self.cqs,
            Kind::Region => &self.regions,
            Kind::Pd => &self.pds,
            Kind::Memory => &self.memory,
        }
    }

    pub(crate) fn retire(&self, key: Key) {
        self.table(key.kind).retire(key);
        self.note_doomed(key.kind);
        if key.kind == Kind::Cq {
            self.completions.notify();
        }
    }

    pub(crate) fn drop_user(&self, kind: Kind, index: u16) {
        self.table(kind).drop_user(index);
        self.note_doomed(kind);
    }

    fn note_doomed(&self, kind: Kind) {
        if self.table(kind).doomed().is_some() {
            self.add_chore();
        }
    }

    fn add_chore(&self) {
        self.chores.store(true, Release);
        self.changed.notify();
    }
}

impl<D: Driver> Doorbells for Device<D> {
    fn silence(&self) {
        self.silent.store(true, Relaxed);
        // Whoever takes one of these locks next sees the flag.
        self.lanes().iter().for_each(|lane| lane.gate.pass(|_, _| ()));
        self.qps.slots.iter().for_each(|slot| drop(slot.body.queues.lock()));
        self.cqs.slots.iter().for_each(|slot| drop(slot.body.open.lock()));
        self.srqs.slots.iter().for_each(|slot| drop(slot.body.lock()));
    }
}

impl<D: Driver> Clock for Device<D> {
    fn now(&self) -> Instant {
        self.platform.now()
    }

    fn wake_at(&self, deadline: Instant, waker: &Waker) {
        self.platform.wake_at(deadline, waker);
    }
}

impl<D: Driver> PartialEq for Device<D> {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl<D: Driver> Eq for Device<D> {}

impl<D: Driver> core::fmt::Debug for Device<D> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "Device({})", self.guid())
    }
}
