//! A ring that the card fills: the form that event and completion queues share.

use core::sync::atomic::{Ordering, fence};

use bareib_hca_layout::Eqe;
use bareib_verbs::driver::{CompletionEntry, NoSuccess};
use bareib_verbs::platform::Platform;
use bareib_verbs::{Error, Wait};

use crate::work::log_ceiling;
use crate::{Card, Object, Ring};

/// The size of an entry. A wide one is twice that, a whole cache line, and its first half is unused.
const ENTRY_SIZE: usize = Eqe::SIZE;
/// The last word, whose last byte has the owner's bit in both kinds of entry.
const OWNER_WORD: usize = ENTRY_SIZE - 4;
const OWNER_BIT: u8 = 0x80;

/// The entries of an event or completion queue.
///
/// If the owner's bit `ALTERNATES`, the card writes it differently on each pass. If not, the card
/// always clears it, and an entry is given back by setting it.
pub struct Reports<const ALTERNATES: bool> {
    ring: Ring<ENTRY_SIZE>,
    consumed: u32,
    /// Multiplying a sequence by this puts the parity of its pass in the top bit.
    to_parity: u32,
}

impl<P: Platform> Card<P> {
    /// Makes the ring of a completion or event queue that holds at least `depth` entries.
    pub async fn report_ring<const ALTERNATES: bool>(
        &mut self,
        wait: Wait,
        object: Object,
        depth: u32,
    ) -> Result<Reports<ALTERNATES>, Error> {
        let wide = if let Object::Eq(_) = object { self.wide_events } else { self.wide_completions };
        let (log_entries, log_stride) = (log_ceiling(depth as usize + 1), log_ceiling(ENTRY_SIZE) + u8::from(wide));
        let memory = self.ring(wait, object, 1 << (log_entries + log_stride)).await?;
        Ok(Reports::new(Ring::of_tails(memory, log_entries, log_stride, ENTRY_SIZE)))
    }
}

impl<const ALTERNATES: bool> Reports<ALTERNATES> {
    /// Marks every entry as the card's, which not all firmware does.
    fn new(ring: Ring<ENTRY_SIZE>) -> Self {
        let reports = Self { ring, consumed: 0, to_parity: (1 << 31) / ring.entries() };
        (0..reports.entries()).for_each(|sequence| reports.give_back(sequence));
        reports
    }

    /// How many entries it has, one of which the card keeps free.
    #[inline(always)]
    pub fn entries(&self) -> u32 {
        self.ring.entries()
    }

    /// Its size in bytes, on a card without wide entries.
    pub fn size(&self) -> usize {
        self.entries() as usize * ENTRY_SIZE
    }

    /// How many entries have been taken.
    #[inline(always)]
    pub fn consumed(&self) -> u32 {
        self.consumed
    }

    #[inline(always)]
    fn give_back(&self, sequence: u32) {
        self.ring.entry(sequence).write8(ENTRY_SIZE - 1, OWNER_BIT);
    }

    /// The owner's bit of an entry that the card has written.
    #[inline(always)]
    fn written(&self, sequence: u32) -> u8 {
        if ALTERNATES && self.ring.is_odd_pass(sequence) { OWNER_BIT } else { 0 }
    }

    /// The entry that is `ahead` places past the oldest, if the card has written it.
    #[inline(always)]
    pub(crate) fn peek(&self, ahead: u32) -> Option<[u8; ENTRY_SIZE]> {
        let sequence = self.consumed.wrapping_add(ahead);
        let entry = self.ring.entry(sequence);
        // Read in this order, the word has the owner's bit at the top.
        let (word, parity) = (u32::from_le_bytes(entry.read32(OWNER_WORD)), sequence.wrapping_mul(self.to_parity));
        if (if ALTERNATES { word ^ parity } else { word }) >> 31 != 0 {
            return None;
        }
        fence(Ordering::Acquire);
        Some(entry.read_head())
    }

    /// Takes the oldest entry, which [`peek`](Self::peek) has shown.
    #[inline(always)]
    pub(crate) fn advance(&mut self) {
        if !ALTERNATES {
            self.give_back(self.consumed);
        }
        self.consumed = self.consumed.wrapping_add(1);
    }

    /// Takes the oldest entry.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<[u8; ENTRY_SIZE]> {
        let entry = self.peek(0)?;
        self.advance();
        Some(entry)
    }

    /// Takes the oldest entry, if `decode` finds it a success.
    #[inline(always)]
    pub fn pop_success(
        &mut self,
        decode: impl FnOnce([u8; ENTRY_SIZE]) -> Option<CompletionEntry>,
    ) -> Result<CompletionEntry, NoSuccess> {
        // A copy stays in registers across the fence.
        let mut next = Self { ..*self };
        let entry = decode(next.peek(0).ok_or(NoSuccess::Empty)?).ok_or(NoSuccess::Failure)?;
        next.advance();
        self.consumed = next.consumed;
        Ok(entry)
    }

    /// Writes an entry as the card would have.
    fn write(&self, sequence: u32, mut bytes: [u8; ENTRY_SIZE]) {
        bytes[ENTRY_SIZE - 1] = bytes[ENTRY_SIZE - 1] & !OWNER_BIT | self.written(sequence);
        for (unit, offset) in bytes.as_chunks().0.iter().zip((0..).step_by(16)) {
            self.ring.entry(sequence).write_unit(offset, unit);
        }
    }

    /// Makes the entry just taken the oldest again, as `amend` changes it. The card must not have been told of it.
    pub fn put_back(&mut self, amend: impl FnOnce([u8; ENTRY_SIZE]) -> [u8; ENTRY_SIZE]) {
        self.consumed = self.consumed.wrapping_sub(1);
        self.write(self.consumed, amend(self.ring.entry(self.consumed).read_head()));
    }

    /// Drops the waiting entries that `unwanted` picks. The rest close up towards the newest, where the card goes on.
    pub fn purge(&mut self, mut unwanted: impl FnMut([u8; ENTRY_SIZE]) -> bool) {
        let waiting = (0..self.entries()).take_while(|ahead| self.peek(*ahead).is_some()).count() as u32;
        let mut dropped = 0;
        for ahead in (0..waiting).rev() {
            let sequence = self.consumed.wrapping_add(ahead);
            let bytes = self.ring.entry(sequence).read_head();
            if unwanted(bytes) {
                dropped += 1;
            } else if dropped != 0 {
                self.write(sequence.wrapping_add(dropped), bytes);
            }
        }
        (0..dropped).for_each(|_| self.advance());
    }
}
