//! A queue pair's receive ring, and how the card hears of receives.

use bareib_hca::work::{end_every_list, scatter};
use bareib_mthca_layout::registers::{self, RECEIVES_PER_DOORBELL, TavorReceiveDoorbell};
use bareib_mthca_layout::{Link, NextSegment, WQE_UNIT};
use bareib_verbs::driver::Segment;
use bareib_verbs::platform::Registers;

use crate::doorbell::{Page, Record};
use crate::queue::{Queue, commit};

/// Tavor mode: the receives of one queue that no doorbell has told of yet.
pub struct Batch<R> {
    page: Page<R>,
    /// Names the queue, and the first of them.
    doorbell: TavorReceiveDoorbell,
    count: u32,
}

impl<R: Registers> Batch<R> {
    /// Adds the receive that `link` describes.
    #[inline(always)]
    pub fn add(&mut self, link: Link) {
        if self.count == 0 {
            self.doorbell = self.doorbell.with_position(link.position()).with_units(link.units());
        }
        self.count += 1;
        if self.count == RECEIVES_PER_DOORBELL {
            self.ring();
        }
    }

    #[inline(always)]
    fn ring(&mut self) {
        if self.count != 0 {
            self.page.ring(registers::RECEIVE_DOORBELL, self.doorbell.with_count(self.count as u8).0);
            self.count = 0;
        }
    }
}

/// How the card hears of receives.
pub enum Notice<R> {
    Tavor(Batch<R>),
    /// It reads this when a message comes, so receives need no register write.
    MemFree(Record),
}

impl<R: Registers> Notice<R> {
    /// For the queue with the card's `number`, which has a `record` in mem-free mode.
    pub fn new(page: Page<R>, number: u32, record: Option<Record>) -> Self {
        let doorbell = TavorReceiveDoorbell::new().with_number(number);
        record.map_or(Self::Tavor(Batch { page, doorbell, count: 0 }), Self::MemFree)
    }

    #[inline(always)]
    pub fn publish(&mut self, posted: u32) {
        match self {
            Self::Tavor(batch) => batch.ring(),
            Self::MemFree(record) => record.count_posted(posted),
        }
    }
}

pub struct ReceiveRing<R> {
    pub queue: Queue,
    pub notice: Notice<R>,
    /// The size of the longest request.
    pub units: u8,
}

impl<R: Registers> ReceiveRing<R> {
    pub fn reset(&mut self) {
        match &mut self.notice {
            Notice::Tavor(batch) => {
                batch.count = 0;
                self.queue.link_in_order(|link| link.with_opcode(Link::RECEIVE));
            }
            Notice::MemFree(record) => {
                self.queue.link_in_order(|link| link.with_units(self.units));
                end_every_list(&self.queue.ring, NextSegment::SIZE);
                record.count(0);
            }
        }
    }

    #[inline(always)]
    pub fn write(&mut self, sequence: u32, segments: impl Iterator<Item = Segment>) {
        let entry = self.queue.ring.entry(sequence);
        let size = scatter(entry, NextSegment::SIZE, segments);
        if let Notice::Tavor(batch) = &mut self.notice {
            let link = self.queue.link_to(sequence).with_new_doorbell(true);
            commit(entry, link);
            let link = link.with_units((size / WQE_UNIT) as u8);
            commit(self.queue.ring.entry(sequence.wrapping_sub(1)), link);
            batch.add(link);
        }
    }
}
