//! Taking completions, and asking to be told of the next.

use core::sync::atomic::Ordering::Relaxed;

use heapless::vec::VecView;

use super::{CqRef, CqRing};
use crate::driver::{CompletionQueue, Driver, MaskOf, NoSuccess};
use crate::sync::Masked;
use crate::{Completion, Device, Error, Wait};

/// Which completion calls the handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arm {
    /// Any.
    Next,
    /// A receive that its sender marked as solicited, or any failure.
    Solicited,
}

impl<D: Driver> CqRing<D> {
    /// Tells the card which entries have been taken, which on some takes a doorbell.
    #[inline(always)]
    pub fn publish(&mut self, device: &Device<D>) {
        if !device.is_silent() {
            self.ring.publish();
        }
    }
}

impl<D: Driver> CqRef<D> {
    #[inline(always)]
    fn with_ring<R>(self, work: impl FnOnce(&mut CqRing<D>, &Masked<MaskOf<D>>) -> R) -> Option<R> {
        let (slot, masked) = (self.0.device.cqs.slot(self.0.key.index), Masked::new());
        let mut open = slot.body.open.lock_while(&masked);
        match &mut *open {
            Some(open) if slot.life.is_live(self.0.key.generation) => Some(work(open, &masked)),
            _ => None,
        }
    }

    /// The next entry that matches an outstanding request.
    #[inline(always)]
    fn take(self, open: &mut CqRing<D>, masked: &Masked<MaskOf<D>>) -> Option<Completion<D>> {
        let is_unmatched = match open.ring.pop_success() {
            Ok(entry) => match self.0.device.complete(masked, self.0.key.index, &mut open.ring, &entry) {
                Some(completion) => return Some(completion),
                None => true,
            },
            Err(NoSuccess::Failure) => false,
            Err(NoSuccess::Empty) => {
                open.empty_polls += 1;
                return None;
            }
        };
        // Built anew, so that the usual completion need not go through memory.
        let Completion { id, qp, context, direction, result, buffers, unsignalled } =
            self.take_unusual(&mut open.ring, masked, is_unmatched)?;
        Some(Completion { id, qp, context, direction, result, buffers, unsignalled })
    }

    /// The same for any entry, perhaps after one that was unmatched.
    #[cold]
    #[inline(never)]
    fn take_unusual(
        self,
        ring: &mut D::Completions,
        masked: &Masked<MaskOf<D>>,
        after_unmatched: bool,
    ) -> Option<Completion<D>> {
        let bad_completions = &self.0.device.events.bad_completions;
        bad_completions.fetch_add(after_unmatched.into(), Relaxed);
        loop {
            let entry = ring.pop()?;
            if let Some(completion) = self.0.device.complete(masked, self.0.key.index, ring, &entry) {
                return Some(completion);
            }
            bad_completions.fetch_add(1, Relaxed);
        }
    }

    /// Takes the oldest completion. A queue that has gone has none.
    #[inline(always)]
    pub fn poll(self) -> Option<Completion<D>> {
        self.with_ring(
            #[inline(always)]
            |open, masked| {
                let completion = self.take(open, masked);
                open.publish(self.0.device);
                completion
            },
        )?
    }

    /// Takes completions until there are none or `batch` is full, and tells how many.
    #[inline]
    pub fn poll_batch(self, batch: &mut VecView<Completion<D>>) -> usize {
        self.poll_batch_with(batch, |completion| completion)
    }

    /// The same, but keeps only what `summary` makes of each, so that the rest is never decoded.
    ///
    /// `summary` runs under the queue's lock, and calls no verb.
    #[inline(always)]
    pub fn poll_batch_with<T>(self, batch: &mut VecView<T>, mut summary: impl FnMut(Completion<D>) -> T) -> usize {
        let before = batch.len();
        self.with_ring(
            #[inline(always)]
            |open, masked| {
                while !batch.is_full()
                    && let Some(completion) = self.take(open, masked)
                {
                    // There is room.
                    let _ = batch.push(summary(completion));
                }
                open.publish(self.0.device);
            },
        );
        batch.len() - before
    }

    /// Asks for one call of the handler. It comes at once if such a completion is waiting.
    #[inline]
    pub fn arm(self, arm: Arm) -> Result<(), Error> {
        let events = &self.0.device.cqs.slot(self.0.key.index).body.events;
        let ring = |open: &mut CqRing<D>, _: &_| {
            if !self.0.device.is_silent() {
                open.ring.arm(arm, events.load(Relaxed));
            }
        };
        self.with_ring(ring).ok_or(Error::Stale)
    }

    /// What a handler usually does: gives `each` the completions, with no lock held, and arms the queue.
    ///
    /// It stops after a queueful, so that a busy peer cannot keep other events waiting.
    #[inline]
    pub fn drain(self, mut each: impl FnMut(Completion<D>)) {
        for _ in 0..self.with_ring(|open, _| open.budget.depth).unwrap_or(0) {
            let Some(completion) = self.poll() else { break };
            each(completion);
        }
        // It fails only if the queue has been retired, and then no call is wanted.
        let _ = self.arm(Arm::Next);
    }

    /// Waits for a completion of a queue made with [`CqConfig::new`](crate::CqConfig::new).
    ///
    /// Dropping the future loses nothing, so it can be given a deadline.
    pub async fn next(self, wait: Wait) -> Result<Completion<D>, Error> {
        let device = self.device();
        let failure = || device.fault().map(Error::DeviceFailed).or_else(|| self.arm(Arm::Next).err());
        device.completions.until(wait, || self.poll().map(Ok).or_else(|| failure().map(Err))).await
    }
}
