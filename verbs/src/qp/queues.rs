//! What a queue pair's slot holds: its rings, and our own record of what is in them.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::{QpKind, QpSizes, QpState};
use crate::cq::Claim;
use crate::driver::{Driver, MaskOf};
use crate::object::Key;
use crate::raw::Array;
use crate::sync::Lock;
use crate::work::Pending;
use crate::{Access, Device, LKey, PortNumber, Psn, QKey, QpEvent, Qpn};

/// Counts one queue's requests, and finds their records.
#[derive(Clone, Copy)]
pub struct Window {
    /// Requests posted since the last reset.
    pub head: u32,
    /// Requests reclaimed.
    pub tail: u32,
    /// Requests that the card has been told of.
    pub rung: u32,
    pub depth: u32,
    /// One less than the number of records, a power of two.
    pub mask: u32,
    /// Where its records start.
    pub first: u32,
    /// Where it completes.
    pub cq: u16,
    /// Whether any of its requests has had something to give back. Until then, their records hold only numbers.
    pub lends: bool,
}

impl Window {
    pub fn new(depth: u32, first: u32, cq: u16) -> Self {
        Self { head: 0, tail: 0, rung: 0, depth, mask: depth.next_power_of_two() - 1, first, cq, lends: false }
    }

    /// Where the records of a queue after this one can start.
    pub fn end(&self) -> u32 {
        self.first + self.mask + 1
    }

    #[inline(always)]
    pub fn outstanding(&self) -> u32 {
        self.head.wrapping_sub(self.tail)
    }

    #[inline(always)]
    pub fn room(&self) -> u32 {
        self.depth - self.outstanding()
    }

    #[inline(always)]
    pub fn record(&self, sequence: u32) -> usize {
        (self.first + (sequence & self.mask)) as usize
    }

    /// Counts one more request, and keeps its record.
    #[inline(always)]
    pub fn push(&mut self, records: &mut [Pending], request: Pending) {
        if !request.is_bare() {
            self.lends = true;
        }
        records[self.record(self.head)].fill(request);
        self.head = self.head.wrapping_add(1);
    }

    /// The count to tell the card, if it has not been told yet.
    #[inline(always)]
    pub fn take_unrung(&mut self) -> Option<u32> {
        (core::mem::replace(&mut self.rung, self.head) != self.head).then_some(self.head)
    }
}

/// The attributes that later moves and software-built headers need.
#[derive(Clone, Copy, Default)]
pub struct Kept {
    pub port: PortNumber,
    pub pkey_index: u16,
    pub qkey: QKey,
    pub send_psn: Psn,
    pub access: Access,
    pub responder_resources: u8,
}

pub struct Queues<D: Driver> {
    pub rings: D::Work,
    pub records: Array<Pending>,
    pub send: Window,
    pub receive: Window,
    pub key: Key,
    /// The card's number for it, which for a special one is not the wire's.
    pub number: Qpn,
    pub kind: QpKind,
    pub context: u32,
    pub state: QpState,
    pub sizes: QpSizes,
    pub limits: super::post::Limits,
    /// The key of its domain, for buffers.
    pub local_key: LKey,
    pub srq: Option<u16>,
    /// The room that it holds in its completion queues: for sends, then for receives.
    pub claims: [Option<Claim>; 2],
    pub kept: Kept,
}

impl<D: Driver> Queues<D> {
    pub fn wire_number(&self) -> Qpn {
        match self.kind {
            QpKind::Smi(_) => Qpn::SMI,
            QpKind::Gsi(_) => Qpn::GSI,
            _ => self.number,
        }
    }
}

pub struct QpBody<D: Driver> {
    pub queues: Lock<MaskOf<D>, Option<Queues<D>>>,
    /// Whether the card has said that it takes no more from the shared receive queue.
    pub left_shared_queue: AtomicBool,
}

impl<D: Driver> Default for QpBody<D> {
    fn default() -> Self {
        Self { queues: Lock::new(None), left_shared_queue: AtomicBool::new(false) }
    }
}

impl<D: Driver> QpBody<D> {
    /// Records what an event says of the state. False means that it is for another number.
    pub fn note_event(&self, device: &Device<D>, number: Qpn, event: QpEvent) -> bool {
        let mut queues = self.queues.lock();
        let Some(queues) = queues.as_mut().filter(|queues| queues.number == number) else { return false };
        if event == QpEvent::LastRequestReached {
            self.left_shared_queue.store(true, Release);
        }
        if let QpEvent::Fatal | QpEvent::RequestError | QpEvent::AccessError | QpEvent::LastRequestReached = event {
            queues.note_failure(device, QpState::Error);
        }
        true
    }

    pub fn has_left_shared_queue(&self) -> bool {
        self.left_shared_queue.load(Acquire)
    }
}
