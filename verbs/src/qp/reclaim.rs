//! Taking requests back from the card: one by its completion, or all after a reset.

use core::mem::take;

use super::queues::{Queues, Window};
use super::{QpKind, QpRef, QpState};
use crate::driver::{CompletionEntry, CompletionQueue, Driver, MaskOf, WorkQueues};
use crate::object::{Kind, Object};
use crate::sync::Masked;
use crate::work::Pending;
use crate::{Buffers, Completion, Device, Direction, Outcome, Received, Status};

/// A request's number and buffers, and the buffers of the unsignalled ones before it.
type Released = (u64, Buffers, Buffers);

impl<D: Driver> Device<D> {
    /// The buffers of a request that the card has finished with.
    #[inline(always)]
    fn release(&self, record: &mut Pending) -> Buffers {
        if let Some(region) = record.region.take() {
            self.drop_user(Kind::Region, region);
        }
        take(&mut record.buffers)
    }

    /// The buffers of the `count` oldest requests of a queue, oldest first.
    #[inline(never)]
    fn release_oldest(&self, records: &mut [Pending], window: &mut Window, count: u32) -> Buffers {
        let mut buffers = Buffers::new();
        for later in (0..count).rev() {
            buffers.prepend(self.release(&mut records[window.record(window.tail.wrapping_add(later))]));
        }
        window.tail = window.tail.wrapping_add(count);
        buffers
    }

    /// Takes back the request that comes after `skipped` others, if there is one: its number, its buffers and theirs.
    #[inline(always)]
    fn release_through(&self, records: &mut [Pending], window: &mut Window, skipped: u32) -> Option<Released> {
        if skipped >= window.outstanding() {
            return None;
        }
        let (sequence, lends) = (window.tail.wrapping_add(skipped), window.lends);
        let unsignalled =
            if lends && skipped != 0 { self.release_oldest(records, window, skipped) } else { Buffers::new() };
        let record = &mut records[window.record(sequence)];
        window.tail = sequence.wrapping_add(1);
        Some((record.id, if lends { self.release(record) } else { Buffers::new() }, unsignalled))
    }

    /// Matches the entry just taken from `ring`, of completion queue `cq`, with its request, if there is one.
    #[inline(always)]
    pub(crate) fn complete(
        &'static self,
        masked: &Masked<MaskOf<D>>,
        cq: u16,
        ring: &mut D::Completions,
        entry: &CompletionEntry,
    ) -> Option<Completion<D>> {
        let mut queues = self.qps.slots.get(entry.qp as usize)?.body.queues.lock_while(masked);
        let queues = queues.as_mut().filter(|queues| queues.number == entry.number)?;
        let (id, buffers, unsignalled) = match entry.direction {
            Direction::Send if queues.send.cq == cq => {
                let ahead = queues.rings.send_sequence(entry.position).wrapping_sub(queues.send.tail);
                let skipped = ahead & queues.send.mask;
                self.release_through(&mut queues.records, &mut queues.send, skipped)?
            }
            Direction::Receive if queues.receive.cq == cq => {
                let (id, mut buffers, none) = match queues.srq {
                    Some(srq) => {
                        let (id, buffers) =
                            self.srqs.slot(srq).body.lock_while(masked).as_mut()?.complete(entry.position)?;
                        (id, buffers, Buffers::new())
                    }
                    None => self.release_through(&mut queues.records, &mut queues.receive, 0)?,
                };
                buffers.set_received(match entry.result {
                    Ok(Outcome::Received(Received { len, written: false, .. })) => len,
                    _ => 0,
                });
                (id, buffers, none)
            }
            _ => return None,
        };
        if let Err(failure) = entry.result {
            queues.note_failed_request(self, entry.direction, failure.status);
            if let Some((position, chain)) = queues.rings.next_flushed(entry) {
                ring.put_back(position, chain);
            }
        }
        let qp = QpRef(Object { device: self, key: queues.key });
        let (context, direction, result) = (queues.context, entry.direction, entry.result);
        Some(Completion { id, qp, context, direction, result, buffers, unsignalled })
    }

    /// Discards the completions of a queue pair that the card has let go of, and empties its queues.
    pub(super) fn reclaim_all(&self, index: u16) -> Buffers {
        let place = &self.qps.slot(index).body.queues;
        let links = place.lock().as_ref().map(|queues| (queues.number, queues.send.cq, queues.receive.cq, queues.srq));
        let Some((number, send_cq, receive_cq, srq)) = links else { return Buffers::new() };
        let mut buffers = Buffers::new();
        for cq in [Some(receive_cq), Some(send_cq).filter(|cq| *cq != receive_cq)].into_iter().flatten() {
            let Some(open) = &mut *self.cqs.slot(cq).body.open.lock() else { continue };
            open.ring.purge(|entry| {
                if let (true, Direction::Receive, Some(srq)) = (entry.number == number, entry.direction, srq) {
                    let request =
                        self.srqs.slot(srq).body.lock().as_mut().and_then(|ring| ring.complete(entry.position));
                    buffers.prepend(request.unwrap_or_default().1);
                }
                entry.number == number
            });
            open.publish(self);
        }
        if let Some(queues) = &mut *place.lock() {
            for window in [&mut queues.receive, &mut queues.send] {
                buffers.prepend(self.release_oldest(&mut queues.records, window, window.outstanding()));
                *window = Window::new(window.depth, window.first, window.cq);
            }
            queues.rings.reset();
        }
        buffers
    }
}

impl<D: Driver> Queues<D> {
    /// A failed request takes a reliable queue pair to the error state, but only the send queue of another.
    #[cold]
    fn note_failed_request(&mut self, device: &Device<D>, direction: Direction, status: Status) {
        match (self.kind, direction) {
            // Only the error state flushes receives. Flushed sends may be from before a restart of their queue.
            (_, Direction::Receive) if status == Status::Flushed => self.note_failure(device, QpState::Error),
            _ if status == Status::Flushed => {}
            (QpKind::Rc, _) => self.note_failure(device, QpState::Error),
            (_, Direction::Send) => self.note_failure(device, QpState::Sqe),
            // Whether a datagram that does not fit fails more than its receive is up to the card.
            (_, Direction::Receive) => {}
        }
    }
}
