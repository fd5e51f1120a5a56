//! The contexts of EQs, CQs and SRQs.
//!
//! A queue's buffer lies in a memory region, named by a protection domain, a key and an address in it.
//! A new EQ or CQ must have the owner bit set in every entry, and holds one entry less than its size.

use bareib_verbs::layout::{at, flag, word};
use bareib_verbs::{LKey, codes, layout};

/// The operation modifier of `MODIFY_CQ`, which takes a buffer and size from a [`CqContext`]. The card goes
/// on at the same index, in Tavor mode modulo the old size, and leaves no mark in the old buffer.
pub const RESIZE_CQ: u8 = 1;
/// Added to an MSI-X vector in [`EqContext::interrupt`].
pub const FIRST_VECTOR: u8 = 0x80;

codes! {
    /// Whether an EQ will interrupt.
    pub struct EqState(u8) {
        /// Tavor mode: on its next entry.
        TAVOR_ARMED = 0x1,
        /// Tavor mode: not before it is armed.
        TAVOR_FIRED = 0x2,
        /// Mem-free mode: on its next entry.
        ARMED = 0x9,
        /// Mem-free mode: not before it is armed.
        FIRED = 0xa,
    }
}

layout! {
    /// An event queue.
    pub struct EqContext[64] {
        /// Not 0 after a failure.
        status: u8 = word(0x00, 31, 28),
        /// Set: the card is to hold it.
        hardware_owns: bool = flag(0x00, 24),
        /// Whether `start` lies in the region of `key`, rather than being a DMA address.
        translated: bool = flag(0x00, 18),
        /// Whether it will interrupt.
        state: EqState = word(0x00, 11, 8),
        /// Its buffer.
        start: u64 = at(0x04),
        /// How many entries it has.
        log_entries: u8 = word(0x0c, 28, 24),
        /// Tavor mode: the UAR page of its doorbell.
        uar: u32 = word(0x0c, 23, 0),
        /// Tavor mode: the protection domain of its buffer.
        tavor_pd: u32 = word(0x10, 23, 0),
        /// [`FIRST_VECTOR`] plus its MSI-X vector, or [`interrupt_pin`](crate::AdapterInfo::interrupt_pin).
        interrupt: u8 = at(0x17),
        /// Mem-free mode: the protection domain of its buffer.
        pd: u32 = word(0x18, 23, 0),
        /// The region of its buffer.
        key: LKey = at(0x1c),
        /// How many entries software has taken.
        consumer_index: u32 = at(0x28),
        /// How many entries the card has written.
        producer_index: u32 = at(0x2c),
    }

    /// A completion queue.
    pub struct CqContext[64] {
        /// Not 0 after a failure.
        status: u8 = word(0x00, 31, 28),
        /// As [`EqContext::translated`].
        translated: bool = flag(0x00, 18),
        /// Its buffer.
        start: u64 = at(0x04),
        /// How many entries it has.
        log_entries: u8 = word(0x0c, 28, 24),
        /// The UAR page of its doorbell and records.
        uar: u32 = word(0x0c, 23, 0),
        /// Tavor mode: the EQ that hears of its failure.
        error_eq: u8 = at(0x13),
        /// The EQ of its completion events.
        eq: u8 = at(0x17),
        /// The protection domain of its buffer.
        pd: u32 = word(0x18, 23, 0),
        /// The region of its buffer.
        key: LKey = at(0x1c),
        /// How many entries software has taken.
        consumer_index: u32 = at(0x28),
        /// How many entries the card has written.
        producer_index: u32 = at(0x2c),
        /// Its own number. As with a QP, the bits above the size of the table do not choose its entry.
        cq: u32 = word(0x30, 23, 0),
        /// Mem-free mode: the index of its `CQ_CONSUMER` [record](crate::registers::Record).
        consumer_record: u32 = at(0x34),
        /// Mem-free mode: the index of its `CQ_ARM` record.
        arm_record: u32 = at(0x38),
    }

    /// A shared receive queue in Tavor mode. Each doorbell names the first of its WQEs.
    pub struct TavorSrqContext[32] {
        /// The upper half of the address of every WQE.
        wqe_base: u32 = at(0x00),
        /// The size of a WQE, in units of 16 bytes.
        units: u8 = word(0x04, 5, 0),
        /// Not 0 after a failure.
        status: u8 = word(0x08, 31, 28),
        /// The protection domain of its WQEs and their buffers.
        pd: u32 = word(0x08, 23, 0),
        /// The region of its WQEs.
        key: LKey = at(0x0c),
        /// The UAR page of its doorbell.
        uar: u32 = word(0x10, 23, 0),
        /// The limit that is armed, or 0.
        limit: u16 = at(0x14),
        /// How many WQEs it holds.
        available: u16 = at(0x16),
    }

    /// A shared receive queue in mem-free mode. The card starts at `wqe_base` and follows each WQE's link.
    pub struct SrqContext[48] {
        /// Not 0 after a failure.
        status: u8 = word(0x00, 31, 28),
        /// How many entries it has.
        log_entries: u8 = word(0x00, 27, 24),
        /// Its own number.
        srq: u32 = word(0x00, 23, 0),
        /// The region of its WQEs.
        key: LKey = at(0x04),
        /// The index of its `SRQ` [record](crate::registers::Record).
        record: u32 = at(0x08),
        /// The size of an entry, in units of 16 bytes.
        log_stride: u8 = word(0x0c, 31, 29),
        /// The UAR page of its record.
        uar: u32 = word(0x0c, 23, 0),
        /// The address of its first WQE.
        wqe_base: u64 = at(0x10),
        /// Meant for the EQ of its events, which go where they are mapped all the same.
        eq: u8 = at(0x18),
        /// The protection domain of its WQEs and their buffers.
        pd: u32 = word(0x18, 23, 0),
        /// The limit that is armed, or 0.
        limit: u16 = at(0x1c),
        /// How many entries the card has taken.
        consumed: u16 = at(0x22),
    }
}
