//! Shared receive queues.

use core::ops::Deref;

use crate::device::Control;
use crate::driver::{Driver, MaskOf, SharedQueue, SrqSpec};
use crate::object::{Borrow, Object, Owned, reference};
use crate::raw::Array;
use crate::sync::Lock;
use crate::work::{Pending, post_batch};
use crate::{
    Buffers, Device, Error, Features, LKey, Pd, PostError, ReceiveRequest, Refusal, SrqHandler, Unattended, Wait,
};

/// A shared receive queue to make.
pub struct SrqConfig<D: Driver> {
    /// How many requests it holds.
    pub depth: u32,
    /// The most segments in a request.
    pub segments: u32,
    /// Takes its events.
    pub handler: &'static dyn SrqHandler<D>,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl<D: Driver> SrqConfig<D> {
    /// A queue of one-segment requests, with no handler of its own.
    pub const fn new(depth: u32) -> Self {
        Self { depth, segments: 1, handler: &Unattended, _non_exhaustive: () }
    }
}

/// Our own copy of an entry, since the card could change the ring's.
struct Entry {
    /// The number and buffers of its request.
    id: u64,
    buffers: Buffers,
    is_posted: bool,
    next_free: u16,
}

pub(crate) struct SrqRing<D: Driver> {
    ring: D::Shared,
    entries: Array<Entry>,
    key: LKey,
    pub depth: u32,
    segments: u32,
    outstanding: u32,
    posted: u32,
    /// Requests complete in any order, so the free entries form a list. It is never empty.
    first_free: u16,
    last_free: u16,
}

pub(crate) type SrqBody<D> = Lock<MaskOf<D>, Option<SrqRing<D>>>;

impl<D: Driver> SrqRing<D> {
    /// Frees the entry at a completion's `position`, unless it held no request. Gives that one's number and buffers.
    #[inline(always)]
    pub fn complete(&mut self, position: u32) -> Option<(u64, Buffers)> {
        let entry = u16::try_from(self.ring.entry(position)).ok()?;
        let held = self.entries.get_mut(usize::from(entry)).filter(|held| held.is_posted)?;
        held.is_posted = false;
        let request = (held.id, core::mem::take(&mut held.buffers));
        self.entries[usize::from(self.last_free)].next_free = entry;
        self.ring.link(self.last_free, entry);
        self.last_free = entry;
        self.outstanding -= 1;
        Some(request)
    }

    /// Tells the card after the `last` of a batch, and after a refusal.
    #[inline(never)]
    pub fn post(&mut self, device: &Device<D>, request: &mut ReceiveRequest<'_>, last: bool) -> Result<(), Refusal> {
        if device.is_silent() {
            return Err(Refusal::DeviceFailed);
        }
        let outcome = self.write(device, request);
        if last || outcome.is_err() {
            self.ring.ring(self.posted);
        }
        outcome
    }

    #[inline(always)]
    fn write(&mut self, device: &Device<D>, request: &mut ReceiveRequest<'_>) -> Result<(), Refusal> {
        if self.outstanding == self.depth {
            return Err(Refusal::QueueFull);
        }
        request.check(device.id(), self.segments)?;
        self.ring.write(self.first_free, request.payload.segments(self.key, true));
        self.keep(request.take_pending());
        Ok(())
    }

    /// Posts a request of one segment and tells the card, which has not failed; or else does nothing.
    #[inline(always)]
    pub fn try_post(&mut self, device: &Device<D>, request: &mut ReceiveRequest<'_>) -> bool {
        let segment = request.payload.only_segment(device.id(), self.key, true, ReceiveRequest::MAX_LEN);
        let Some(segment) = segment.filter(|_| self.outstanding != self.depth) else { return false };
        self.ring.write(self.first_free, core::iter::once(segment));
        self.keep(request.take_pending());
        self.ring.ring(self.posted);
        true
    }

    /// Counts the request that has been written to the first free entry.
    #[inline(always)]
    fn keep(&mut self, request: Pending) {
        let entry = &mut self.entries[usize::from(self.first_free)];
        (entry.id, entry.is_posted) = (request.id, true);
        if !request.buffers.is_empty() {
            entry.buffers = request.buffers;
        }
        self.first_free = entry.next_free;
        self.outstanding += 1;
        self.posted = self.posted.wrapping_add(1);
    }
}

reference! {
    /// Posts to a shared receive queue, from any context.
    SrqRef
}

/// Owns a shared receive queue, and dereferences to its [`SrqRef`]. Dropping it retires it.
pub struct Srq<'a, D: Driver> {
    reference: SrqRef<D>,
    owner: Owned<D>,
    _borrow: Borrow<'a>,
}

impl<D: Driver> Pd<D> {
    /// Makes a shared receive queue.
    pub async fn create_srq(&self, wait: Wait, config: SrqConfig<D>) -> Result<Srq<'_, D>, Error> {
        let (device, SrqConfig { depth, segments, handler, .. }) = (self.device(), config);
        let mut control = device.control_for_creation(wait).await?;
        let capabilities = device.capabilities()?;
        capabilities.require(Features::SHARED_RECEIVE)?;
        Error::check_range("the shared queue's depth", depth, 1..=capabilities.shared_depth.min(u16::MAX.into()))?;
        Error::check_range("the number of segments in a receive", segments, 1..=capabilities.shared_segments)?;
        let owner = Owned(Object { device, key: device.srqs.begin(handler)? });
        owner.0.depend_on(self.owner.0)?;
        let spec = SrqSpec { pd: self.owner.0.key.index, entries: (depth + 1).next_power_of_two(), segments };
        let ring = control.driver()?.create_srq(wait, owner.0.key.index, &spec).await?;
        let entry =
            |index: usize| Entry { id: 0, buffers: Buffers::new(), is_posted: false, next_free: (index + 1) as u16 };
        let entries = Array::new(wait, &device.platform, spec.entries as usize, entry)?;
        let (key, last_free) = (self.local_key(), (spec.entries - 1) as u16);
        *device.srqs.slot(owner.0.key.index).body.lock() =
            Some(SrqRing { ring, entries, key, depth, segments, outstanding: 0, posted: 0, first_free: 0, last_free });
        Ok(Srq { reference: SrqRef(owner.0), owner, _borrow: Borrow::default() })
    }
}

impl<D: Driver> SrqRef<D> {
    #[inline(always)]
    pub(crate) fn with_ring<R>(self, work: impl FnOnce(&mut SrqRing<D>) -> R) -> Option<R> {
        let slot = self.0.device.srqs.slot(self.0.key.index);
        let mut open = slot.body.lock();
        match &mut *open {
            Some(open) if slot.life.is_live(self.0.key.generation) => Some(work(open)),
            _ => None,
        }
    }

    /// Posts receives, and tells the card once.
    #[inline]
    pub fn post_receive<'r>(
        self,
        requests: impl IntoIterator<Item = impl Into<ReceiveRequest<'r>>>,
    ) -> Result<(), PostError> {
        let post = |request: &mut ReceiveRequest<'r>, last| self.receive(request, last);
        post_batch(requests.into_iter().map(Into::into), |request| request.payload.take_buffers(), post)
    }

    #[inline(never)]
    fn receive(self, request: &mut ReceiveRequest<'_>, last: bool) -> Result<(), Refusal> {
        self.with_ring(|open| open.post(self.0.device, request, last)).unwrap_or(Err(Refusal::Stale))
    }

    /// How many more requests it takes. A queue pair that is retired leaves room: its buffers go to their pools.
    pub fn receive_room(self) -> usize {
        self.with_ring(|open| (open.depth - open.outstanding) as usize).unwrap_or(0)
    }

    /// Gives `each` the number of every request that it holds, under its lock.
    ///
    /// Destroying a queue pair discards its unread completions; this tells which requests are left.
    pub fn for_each_posted(self, each: impl FnMut(u64)) {
        self.with_ring(|open| open.entries.iter().filter(|entry| entry.is_posted).map(|entry| entry.id).for_each(each));
    }

    /// Asks for one [`SrqEvent::LimitReached`](crate::SrqEvent::LimitReached) when the card holds fewer than `limit` requests.
    pub async fn arm(self, wait: Wait, limit: u16) -> Result<(), Error> {
        let mut control = self.0.device.control(wait).await;
        let depth = self.with_ring(|open| open.depth).ok_or(Error::Stale)?;
        Error::check_range("the shared queue's limit", limit.into(), 0..=depth)?;
        control.driver()?.arm_srq(wait, self.0.key.index, limit).await
    }

    /// The limit that it is armed with, or 0.
    pub async fn limit(self, wait: Wait) -> Result<u16, Error> {
        let mut control = self.0.device.control(wait).await;
        self.with_ring(|_| ()).ok_or(Error::Stale)?;
        control.driver()?.query_srq(wait, self.0.key.index).await
    }
}

impl<D: Driver> Srq<'_, D> {
    /// Ends the borrow of its domain, which is then kept alive at run time instead.
    pub fn into_static(self) -> Srq<'static, D> {
        Srq { reference: self.reference, owner: self.owner, _borrow: Borrow::default() }
    }

    /// Destroys it, and gives back the buffers that were still posted.
    pub async fn destroy(self, wait: Wait) -> Result<Buffers, Error> {
        self.owner.0.destroy(wait).await
    }
}

impl<D: Driver> Deref for Srq<'_, D> {
    type Target = SrqRef<D>;

    #[inline]
    fn deref(&self) -> &SrqRef<D> {
        &self.reference
    }
}

impl<D: Driver> Control<D> {
    pub(crate) async fn tear_down_srq(&mut self, index: u16) -> Buffers {
        let body = &self.device.srqs.slot(index).body;
        // A post that saw the queue live ends before its ring goes; a later one sees it retired.
        drop(body.lock());
        if let Some(driver) = &mut self.card.driver {
            driver.destroy_srq(self.wait, index).await;
        }
        let Some(mut open) = body.lock().take() else { return Buffers::new() };
        let buffers = open.entries.iter_mut().map(|entry| core::mem::take(&mut entry.buffers)).collect();
        self.free_array(open.entries);
        buffers
    }
}
