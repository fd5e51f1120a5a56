//! The two ways of telling the card about a queue: its doorbell page, and records in host memory.

use bareib_hca::{Card, Counter, Object};
use bareib_mthca_layout::registers::{self, RecordKind};
use bareib_verbs::platform::{Platform, Registers};

/// The page of every queue's doorbells.
#[derive(Clone, Copy)]
pub struct Page<R> {
    bar: R,
    offset: usize,
}

impl<R: Registers> Page<R> {
    pub fn of<P: Platform<Registers = R>>(card: &Card<P>) -> Self {
        Self { bar: card.doorbells, offset: card.numbering.doorbell_page() }
    }

    #[inline(always)]
    pub fn ring(&self, doorbell: usize, value: [u8; 8]) {
        self.bar.write64(self.offset + doorbell, value);
    }

    #[inline(always)]
    pub fn order_writes(&self) {
        self.bar.order_writes();
    }
}

/// A doorbell record, which only mem-free mode has.
#[derive(Clone, Copy)]
pub struct Record {
    /// What a context calls it.
    pub index: u32,
    counter: Counter,
}

impl Record {
    /// The record of `kind` that belongs to an object.
    pub fn find<P: Platform>(card: &Card<P>, object: Object, kind: RecordKind) -> Option<Self> {
        let with_doorbell = matches!(kind, RecordKind::CQ_ARM | RecordKind::SEND);
        let (index, memory) = if with_doorbell { card.record(object) } else { card.far_record(object) }?;
        Some(Self { index, counter: Counter::new(memory) })
    }

    /// The same, marked as belonging to the queue with the card's `number`.
    pub fn claim<P: Platform>(card: &Card<P>, object: Object, kind: RecordKind, number: u32) -> Option<Self> {
        Self::find(card, object, kind)
            .inspect(|record| record.write(registers::Record::new().with_kind(kind).with_number(number)))
    }

    #[inline(always)]
    pub fn write(&self, record: registers::Record) {
        self.counter.record().write64(0, record.0);
    }

    /// Changes only its counter, after all that has been written to its queue.
    #[inline(always)]
    pub fn count(&self, counter: u32) {
        self.counter.set(counter.to_be_bytes());
    }

    /// The same for a work queue, whose counter has 16 bits.
    #[inline(always)]
    pub fn count_posted(&self, posted: u32) {
        self.count((posted as u16).into());
    }
}
