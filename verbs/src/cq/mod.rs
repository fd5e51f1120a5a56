//! Completion queues.

mod budget;
mod poll;

use core::ops::Deref;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU32};

pub(crate) use budget::{Budget, Claim};
pub use poll::Arm;

use crate::dispatch::Notices;
use crate::driver::{CqSpec, Driver, MaskOf};
use crate::object::{Object, Owned, reference};
use crate::sync::Lock;
use crate::{CqHandler, Device, Error, Unattended, Wait};

/// A completion queue to make.
pub struct CqConfig<D: Driver> {
    /// How many completions it holds.
    pub depth: u32,
    /// Takes its completion notices and events.
    pub handler: &'static dyn CqHandler<D>,
    /// Normally a queue pair is refused unless there is room for all that it could flush, so the
    /// queue cannot overrun. This waives that.
    pub overcommit: bool,
    /// The CPU that takes its completion notices, below [`Device::cpu_count`]. Its events go to CPU 0.
    ///
    /// Notices on one CPU never overlap each other, but run beside the handlers of other CPUs.
    pub cpu: usize,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl<D: Driver> CqConfig<D> {
    /// A queue that is polled, or waited on with [`CqRef::next`].
    pub const fn new(depth: u32) -> Self {
        Self::with_handler(depth, &Unattended)
    }

    /// A queue that calls `handler` once it is armed.
    pub const fn with_handler(depth: u32, handler: &'static dyn CqHandler<D>) -> Self {
        Self { depth, handler, overcommit: false, cpu: 0, _non_exhaustive: () }
    }
}

pub(crate) struct CqRing<D: Driver> {
    pub ring: D::Completions,
    pub budget: Budget,
    pub empty_polls: u64,
}

pub(crate) struct CqBody<D: Driver> {
    /// Completion events so far, which the card wants to see when the queue is armed.
    pub events: AtomicU32,
    /// Where its notices go; 0 while the slot is free.
    pub cpu: AtomicU8,
    /// Those that are on their way there.
    pub forwarded: Notices,
    pub open: Lock<MaskOf<D>, Option<CqRing<D>>>,
}

impl<D: Driver> Default for CqBody<D> {
    fn default() -> Self {
        Self { events: AtomicU32::new(0), cpu: AtomicU8::new(0), forwarded: Notices::default(), open: Lock::new(None) }
    }
}

impl<D: Driver> CqBody<D> {
    pub fn close(&self) {
        *self.open.lock() = None;
    }
}

reference! {
    /// Polls and arms a completion queue, from any context.
    CqRef
}

/// Owns a completion queue, and dereferences to its [`CqRef`]. Dropping it retires it.
pub struct Cq<D: Driver> {
    reference: CqRef<D>,
    _owner: Owned<D>,
}

impl<D: Driver> Device<D> {
    /// How often the completion queues that it has now were polled, and had nothing.
    pub fn empty_polls(&self) -> u64 {
        self.cqs.slots.iter().filter_map(|slot| Some(slot.body.open.lock().as_ref()?.empty_polls)).sum()
    }

    /// Makes a completion queue. It is not armed.
    pub async fn create_cq(&'static self, wait: Wait, config: CqConfig<D>) -> Result<Cq<D>, Error> {
        let mut control = self.control_for_creation(wait).await?;
        Error::check_range("the completion queue's depth", config.depth, 1..=self.capabilities()?.completion_depth)?;
        Error::check_range("the completion queue's CPU", config.cpu as u64, 0..=self.cpu_count() as u64 - 1)?;
        let owner = Owned(Object { device: self, key: self.cqs.begin(config.handler)? });
        let (index, body) = (owner.0.key.index, &self.cqs.slot(owner.0.key.index).body);
        body.events.store(0, Relaxed);
        body.cpu.store(config.cpu as u8, Relaxed);
        let ring = control.driver()?.create_cq(wait, index, CqSpec { depth: config.depth, cpu: config.cpu }).await?;
        *body.open.lock() = Some(CqRing { ring, budget: Budget::new(config.depth, config.overcommit), empty_polls: 0 });
        Ok(Cq { reference: CqRef(owner.0), _owner: owner })
    }
}

impl<D: Driver> Cq<D> {
    /// Destroys it. Its handler is not running when this returns, and never runs for it again.
    pub async fn destroy(self, wait: Wait) -> Result<(), Error> {
        self.reference.0.destroy(wait).await.map(drop)
    }
}

impl<D: Driver> Deref for Cq<D> {
    type Target = CqRef<D>;

    #[inline]
    fn deref(&self) -> &CqRef<D> {
        &self.reference
    }
}
