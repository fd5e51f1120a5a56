//! Memory regions and their pages.

use bareib_verbs::layout::{at, bits, flag, word};
use bareib_verbs::{DmaAddr, codes, layout};

/// The key in work requests and packets for an [`Mpt::key`]. In Tavor mode the two are the same.
pub const fn key_from_mpt(mpt_key: u32) -> u32 {
    mpt_key.rotate_left(8)
}

/// The [`Mpt::key`] for a key in a work request or packet.
pub const fn key_to_mpt(key: u32) -> u32 {
    key.rotate_right(8)
}

/// A mem-free [`Mpt::key`] as [`paired_key_bits`](crate::InitHca::paired_key_bits) needs it.
pub const fn pair_key_bits(mpt_key: u32) -> u32 {
    mpt_key & !(1 << 23) | (mpt_key >> 3 & 1) << 23
}

codes! {
    /// Whether an MPT may be used.
    pub struct MptState(u8) {
        /// The card holds it, and it is valid.
        VALID = 0x0,
        /// The card holds it, and it waits for fast registration.
        FREE = 0x3,
        /// Software holds it. `SW2HW_MPT` is given this, and makes it valid.
        SOFTWARE = 0xf,
    }
}

layout! {
    /// A memory translation table entry: one page of a region or queue.
    pub struct Mtt[8] {
        /// The page's DMA address, shifted right by 3.
        shifted_address: u64 = bits(0, 61),
        /// Whether the entry is valid.
        present: bool = flag(4, 0),
    }

    /// The head of the input of `WRITE_MTT`.
    pub struct WriteMtt[16] {
        /// The index of the first entry to write; on mthca, its address in ICM or on the card.
        first: u64 = at(0),
    }

    /// A memory protection table entry: one region.
    pub struct Mpt[64] {
        /// Whether it may be used.
        state: MptState = word(0x00, 31, 28),
        /// Set in every region.
        memory_io: bool = flag(0x00, 17),
        /// Whether windows may be bound to it.
        bind: bool = flag(0x00, 15),
        /// Whether a peer may use atomics on it.
        atomic: bool = flag(0x00, 14),
        /// Whether a peer may write it.
        remote_write: bool = flag(0x00, 13),
        /// Whether a peer may read it.
        remote_read: bool = flag(0x00, 12),
        /// Whether receives and reads may land in it.
        local_write: bool = flag(0x00, 11),
        /// Whether it may be sent from. The card allows that even without this bit.
        local_read: bool = flag(0x00, 10),
        /// Whether its addresses are DMA addresses, with no MTT.
        physical: bool = flag(0x00, 9),
        /// A region, not a window.
        region: bool = flag(0x00, 8),
        /// mthca: the size of its pages, in units of 4 KiB.
        log_page_size: u8 = word(0x04, 4, 0),
        /// Its index in the low bits, and anything above them. See [`key_from_mpt`].
        key: u32 = at(0x08),
        /// Whether fast registration may grant remote access.
        remote_access: bool = flag(0x0c, 28),
        /// Whether fast registration may fill it.
        fast_registration: bool = flag(0x0c, 27),
        /// Whether a peer may invalidate it.
        remote_invalidation: bool = flag(0x0c, 25),
        /// Whether a work request may invalidate it.
        local_invalidation: bool = flag(0x0c, 24),
        /// Its protection domain.
        pd: u32 = word(0x0c, 23, 0),
        /// The address of its first byte, which also gives the offset in the first page.
        start: u64 = at(0x10),
        /// Its length.
        length: u64 = at(0x18),
        /// Its first MTT entry, in bytes from the start of the table; on mthca, the address of a segment.
        mtt_offset: u64 = at(0x2c),
        /// For fast registration: how many MTT entries it has.
        mtt_count: u32 = at(0x34),
        /// mlx4: the size of its pages, in bytes as a power of two.
        page_shift: u32 = at(0x38),
    }
}

impl Mtt {
    /// A valid entry for the page at `address`.
    #[inline]
    pub fn page(address: DmaAddr) -> Self {
        Self::new().with_shifted_address(address.0 >> 3).with_present(true)
    }

    /// The page's address.
    #[inline]
    pub fn address(&self) -> DmaAddr {
        DmaAddr(self.shifted_address() << 3)
    }
}
