//! The ring buffers and doorbells of one submission queue (SQ) and its completion queue (CQ).

use core::mem::take;
use core::sync::atomic::{Ordering, fence};

use bareib_block::Bytes;
use bareib_nvme_layout::{Command, Completion};
use bareib_platform::dma::Memory;
use bareib_platform::{DmaAddr, PAGE_SIZE, Platform, Registers, Wait};

use crate::Error;
use crate::function::Function;

/// The offset of a CQE's dword 3, which holds the phase tag and which the controller writes last.
const CQE_DWORD_3: usize = 12;

/// Offsets in BAR 0.
#[derive(Clone, Copy)]
pub struct Doorbells {
    pub sq_tail: usize,
    pub cq_head: usize,
}

#[derive(Clone, Copy)]
pub struct RingAddresses {
    pub sq: DmaAddr,
    pub cq: DmaAddr,
}

/// An SQ and its CQ. The owner keeps fewer than `entry_count` commands outstanding, so neither can overflow.
pub struct Ring<R> {
    registers: R,
    doorbells: Doorbells,
    sq: Bytes,
    cq: Bytes,
    entry_count: u16,
    sq_tail: u16,
    cq_head: u16,
    /// Whether `sq_tail` has advanced since its doorbell was written.
    sq_doorbell_pending: bool,
    /// The phase tag of a new CQE.
    phase: bool,
}

impl<R: Registers> Ring<R> {
    pub fn new(
        wait: Wait,
        function: &Function<impl Platform<Registers = R>>,
        queue_id: u16,
        entry_count: u16,
    ) -> Result<Self, Error> {
        let sq_bytes = (usize::from(entry_count) * Command::SIZE).next_multiple_of(PAGE_SIZE);
        let cq_bytes = usize::from(entry_count) * Completion::SIZE;
        let (sq, cq) = Memory::new(wait, &function.platform, sq_bytes + cq_bytes)?.leak().split(sq_bytes);
        Ok(Self {
            registers: function.registers,
            doorbells: function.locate_doorbells(queue_id),
            sq,
            cq,
            entry_count,
            sq_tail: 0,
            cq_head: 0,
            sq_doorbell_pending: false,
            phase: true,
        })
    }

    pub fn entry_count(&self) -> u16 {
        self.entry_count
    }

    pub fn addresses(&self) -> RingAddresses {
        RingAddresses { sq: self.sq.address(), cq: self.cq.address() }
    }

    /// Empties both queues. The controller must be unable to access them.
    pub fn reset(&mut self) {
        self.cq.clear();
        self.sq_tail = 0;
        self.cq_head = 0;
        self.sq_doorbell_pending = false;
        self.phase = true;
    }

    /// Advances the SQ tail and returns the entry, which the caller fills before the next doorbell.
    #[inline(always)]
    pub fn push_entry(&mut self) -> Bytes {
        let entry = self.sq.part(usize::from(self.sq_tail) * Command::SIZE, Command::SIZE);
        self.sq_tail = if self.sq_tail + 1 == self.entry_count { 0 } else { self.sq_tail + 1 };
        self.sq_doorbell_pending = true;
        entry
    }

    /// Writes the SQ tail doorbell, if entries have been pushed since the last write.
    #[inline]
    pub fn ring_sq_doorbell(&mut self) {
        if take(&mut self.sq_doorbell_pending) {
            self.registers.write32(self.doorbells.sq_tail, u32::from(self.sq_tail).to_le_bytes());
        }
    }

    /// Passes each new CQE to `handle_completion`, then writes the CQ head doorbell once.
    #[inline]
    pub fn drain_completions(&mut self, mut handle_completion: impl FnMut(Completion)) {
        let (cq, entry_count) = (self.cq, self.entry_count);
        let mut head = self.cq_head;
        // The bound ends the loop even if a faulty controller keeps writing entries.
        for _ in 1..entry_count {
            let entry = cq.part(usize::from(head) * Completion::SIZE, Completion::SIZE);
            let mut last_dword = Completion::new();
            last_dword.0[CQE_DWORD_3..].copy_from_slice(&entry.read32(CQE_DWORD_3));
            if last_dword.phase() != self.phase {
                break;
            }
            fence(Ordering::Acquire);
            handle_completion(Completion(entry.load(0)));
            head += 1;
            if head == entry_count {
                head = 0;
                self.phase = !self.phase;
            }
        }
        if head != self.cq_head {
            self.cq_head = head;
            self.registers.write32(self.doorbells.cq_head, u32::from(head).to_le_bytes());
        }
    }
}
