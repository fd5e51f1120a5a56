//! The contexts of EQs, CQs and SRQs.
//!
//! A queue's buffer is named by `mtt_offset`, the distance in bytes of its first [`Mtt`](crate::Mtt) from the
//! start of the MTT table, and by `log_page_size`, in units of 4 KiB.

use bareib_verbs::layout::{at, bits, word};
use bareib_verbs::{DmaAddr, codes, layout};

/// The operation modifier of `MODIFY_CQ` that moves a CQ to a buffer of another size.
pub const RESIZE_CQ: u8 = 0;
/// The operation modifier of `MODIFY_CQ` that sets event moderation.
pub const MODERATE_CQ: u8 = 1;

codes! {
    /// Whether an EQ will interrupt.
    pub struct EqState(u8) {
        /// On its next entry.
        ARMED = 0x9,
        /// Not before its doorbell arms it.
        FIRED = 0xa,
    }
}

layout! {
    /// An event queue.
    pub struct EqContext[64] {
        /// Not 0 after a failure.
        status: u8 = word(0x00, 31, 28),
        /// Whether it will interrupt.
        state: EqState = word(0x00, 11, 8),
        /// How many entries it has.
        log_entries: u8 = word(0x0c, 28, 24),
        /// Its MSI-X vector. With MSI-X off it is 0, and the pin is used.
        vector: u16 = word(0x14, 9, 0),
        /// The size of its pages.
        log_page_size: u8 = word(0x18, 29, 24),
        /// Its first MTT entry.
        mtt_offset: u64 = bits(0x1b * 8, 40),
        /// How many entries software has taken.
        consumer_index: u32 = word(0x28, 23, 0),
        /// How many entries the card has written.
        producer_index: u32 = word(0x2c, 23, 0),
    }

    /// A completion queue.
    pub struct CqContext[64] {
        /// Not 0 after a failure.
        status: u8 = word(0x00, 31, 28),
        /// How many entries it has.
        log_entries: u8 = word(0x0c, 28, 24),
        /// The UAR page through which it is armed.
        uar: u32 = word(0x0c, 23, 0),
        /// The microseconds for which an event may be held back.
        moderation_period: u16 = at(0x10),
        /// The completions for which an event may be held back.
        moderation_count: u16 = at(0x12),
        /// The EQ of its completion events.
        eq: u8 = at(0x17),
        /// The size of its pages.
        log_page_size: u8 = word(0x18, 29, 24),
        /// Its first MTT entry.
        mtt_offset: u64 = bits(0x1b * 8, 40),
        /// How many entries software has taken.
        consumer_index: u32 = word(0x28, 23, 0),
        /// How many entries the card has written.
        producer_index: u32 = word(0x2c, 23, 0),
        /// Its doorbell record.
        record: DmaAddr = at(0x38),
    }

    /// A shared receive queue. The card starts at entry 0 and follows each entry's link.
    pub struct SrqContext[64] {
        /// Not 0 after a failure.
        status: u8 = word(0x00, 31, 28),
        /// How many entries it has.
        log_entries: u8 = word(0x00, 27, 24),
        /// Its own number.
        srq: u32 = word(0x00, 23, 0),
        /// The size of an entry, in units of 16 bytes.
        log_stride: u8 = word(0x04, 26, 24),
        /// For the XRC transport: its domain.
        xrc_domain: u16 = at(0x06),
        /// The size of its pages.
        log_page_size: u8 = word(0x10, 29, 24),
        /// Its first MTT entry.
        mtt_offset: u64 = bits(0x13 * 8, 40),
        /// The protection domain of its buffers.
        pd: u32 = word(0x18, 23, 0),
        /// The limit that is armed, or 0.
        limit: u16 = at(0x1c),
        /// How many entries the card has taken.
        consumed: u16 = at(0x22),
        /// Its doorbell record.
        record: DmaAddr = at(0x28),
    }
}
