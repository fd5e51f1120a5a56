//! The short way to post, which is compiled into its caller.
//!
//! It takes what a data path mostly posts: a send, write or read on a connection, of one segment or of inline data.
//! Anything else, a send in RTR and every refusal go the way of [`post`](super::post).
//!
//! A debug build inlines less, because it gives each copy its own room on the stack.

use core::iter::{empty, once};

use super::QpRef;
use super::post::Operations;
use super::queues::Queues;
use crate::driver::{Driver, MaskOf, Operation, Route, Work, WorkQueues};
use crate::srq::SrqRing;
use crate::sync::Masked;
use crate::work::Pending;
use crate::{Device, Error, Payload, PostError, ReceiveRequest, Refusal, SendRequest};

/// A queue pair that is [held](QpRef::batch), so that each request costs little more than writing it.
pub struct Batch<'a, D: Driver> {
    device: &'a Device<D>,
    queues: &'a mut Queues<D>,
    shared: Option<&'a mut SrqRing<D>>,
    /// What may take the short way.
    usual: Operations,
}

impl<D: Driver> Batch<'_, D> {
    /// How many more requests the send queue takes.
    #[inline(always)]
    pub fn send_room(&self) -> usize {
        self.queues.send.room() as usize
    }

    /// Writes a send without a doorbell, as [`QpRef::queue_send`] does.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn queue_send(&mut self, mut request: SendRequest<'_>) -> Result<(), PostError> {
        if self.queues.try_send(self.device, self.usual, &mut request) {
            return Ok(());
        }
        self.queues.send_unusual(self.device, request.spilled())
    }

    /// Posts a receive to the queue that the queue pair takes them from, shared or its own, and tells the card.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn post_one_receive(&mut self, mut request: ReceiveRequest<'_>) -> Result<(), PostError> {
        let taken = !self.usual.is_empty()
            && match &mut self.shared {
                Some(shared) => shared.try_post(self.device, &mut request),
                None => self.queues.try_receive(self.device, &mut request),
            };
        if taken {
            return Ok(());
        }
        self.queues.receive_unusual(self.device, self.shared.as_deref_mut(), request.spilled())
    }
}

impl<D: Driver> Queues<D> {
    #[inline(always)]
    fn usual_operations(&self, device: &Device<D>) -> Operations {
        if self.can_ring_sends() && !device.is_silent() { self.limits.connected } else { Operations::empty() }
    }

    /// Tells whether it has taken the request.
    #[inline(always)]
    fn try_send(&mut self, device: &Device<D>, usual: Operations, request: &mut SendRequest<'_>) -> bool {
        let group = match request.operation {
            Operation::Send => Operations::SEND,
            Operation::SendWithImmediate(_) => Operations::SEND_WITH_IMMEDIATE,
            Operation::SendWithInvalidate(_) => Operations::KEYS,
            Operation::Write(_) | Operation::WriteWithImmediate(..) => Operations::WRITE,
            Operation::Read(_) => Operations::READ,
            _ => return false,
        };
        if request.destination.is_some() || !usual.contains(group) || self.send.room() == 0 {
            return false;
        }
        let work = Work { operation: request.operation, flags: request.flags, route: Route::Connected, inline: &[] };
        if let Payload::Inline(inline) = request.payload {
            if inline.len() > self.sizes.inline_bytes as usize || matches!(work.operation, Operation::Read(_)) {
                return false;
            }
            self.rings.write_send(self.send.head, &Work { inline, ..work }, empty());
        } else {
            let segment = request.payload.only_segment(device.id(), self.local_key, false, self.limits.message_bytes);
            let Some(segment) = segment else { return false };
            self.rings.write_send(self.send.head, &work, once(segment));
        }
        let buffers = request.payload.take_buffers();
        self.send.push(&mut self.records, Pending { id: request.id, buffers, region: None });
        true
    }

    #[inline(always)]
    fn try_receive(&mut self, device: &Device<D>, request: &mut ReceiveRequest<'_>) -> bool {
        let segment = request.payload.only_segment(device.id(), self.local_key, true, ReceiveRequest::MAX_LEN);
        let Some(segment) = segment.filter(|_| self.receive.room() != 0) else { return false };
        self.rings.write_receive(self.receive.head, once(segment));
        self.receive.push(&mut self.records, request.take_pending());
        self.receive.rung = self.receive.head;
        self.rings.ring_receive(self.receive.head);
        true
    }

    #[cold]
    #[inline(never)]
    fn send_unusual(&mut self, device: &Device<D>, mut request: SendRequest<'_>) -> Result<(), PostError> {
        self.post_send(device, &mut request).map_err(|cause| refused(cause, &mut request.payload))
    }

    #[cold]
    #[inline(never)]
    fn receive_unusual(
        &mut self,
        device: &Device<D>,
        shared: Option<&mut SrqRing<D>>,
        mut request: ReceiveRequest<'_>,
    ) -> Result<(), PostError> {
        let outcome = match shared {
            Some(shared) => shared.post(device, &mut request, true),
            None => self.post_receive(device, &mut request, true),
        };
        outcome.map_err(|cause| refused(cause, &mut request.payload))
    }
}

fn refused(cause: Refusal, payload: &mut Payload<'_>) -> PostError {
    PostError { posted: 0, cause, buffers: payload.take_buffers() }
}

impl<D: Driver> QpRef<D> {
    /// Lets `work` post any number of requests for one lock and one check.
    /// [`ring_doorbell`](Self::ring_doorbell) ends the batch.
    ///
    /// Interrupts are masked meanwhile, and the locks of the queue pair and its shared receive queue are held. So
    /// `work` is short, and calls no other verb.
    #[inline(always)]
    pub fn batch<R>(self, work: impl FnOnce(&mut Batch<'_, D>) -> R) -> Result<R, Error> {
        let (device, masked) = (self.0.device, Masked::<MaskOf<D>>::new());
        let slot = device.qps.slot(self.0.key.index);
        let mut queues = slot.body.queues.lock_while(&masked);
        let queues = queues.as_mut().filter(|_| slot.life.is_live(self.0.key.generation)).ok_or(Error::Stale)?;
        let mut shared = queues.srq.map(|srq| device.srqs.slot(srq).body.lock_while(&masked));
        let (shared, usual) = (shared.as_mut().and_then(|held| held.as_mut()), queues.usual_operations(device));
        Ok(work(&mut Batch { device, queues, shared, usual }))
    }

    /// Does as [`post_send`](Self::post_send) with one request, in fewer instructions and more code at each call.
    #[inline(always)]
    pub fn post_one_send(self, request: SendRequest<'_>) -> Result<(), PostError> {
        self.send_one(request, true)
    }

    /// The same without a doorbell, for a batch that is made piece by piece.
    /// [`ring_doorbell`](Self::ring_doorbell) ends the batch.
    ///
    /// The card may start on the request before that.
    #[inline(always)]
    pub fn queue_send(self, request: SendRequest<'_>) -> Result<(), PostError> {
        self.send_one(request, false)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn send_one(self, mut request: SendRequest<'_>, ring: bool) -> Result<(), PostError> {
        let taken = self.with_queues(
            #[inline(always)]
            |queues| {
                let taken = queues.try_send(self.0.device, queues.usual_operations(self.0.device), &mut request);
                if taken && ring {
                    queues.send.rung = queues.send.head;
                    queues.rings.ring_send(queues.send.head);
                }
                taken
            },
        );
        if let Ok(true) = taken { Ok(()) } else { self.send_unusual(request.spilled(), ring) }
    }

    #[cold]
    #[inline(never)]
    fn send_unusual(self, mut request: SendRequest<'_>, ring: bool) -> Result<(), PostError> {
        self.send(&mut request, ring).map_err(|cause| refused(cause, &mut request.payload))
    }
}
