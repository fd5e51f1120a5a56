//! Where the card's tables of contexts lie. Fields named `log_*` hold a power of two.

use bareib_verbs::layout;
use bareib_verbs::layout::{at, bits, flag, word};

layout! {
    /// The input of `INIT_HCA`. Each `*_base` is an address in ICM or on the card, aligned to its table's size; a
    /// field that shares its word with a count holds that address shifted right by [`InitHca::BASE_SHIFT`].
    pub struct InitHca[512] {
        /// mlx4: [`InitHca::VERSION`].
        version: u8 = at(0x00),
        /// mlx4: the host's cache line, in units of 16 bytes.
        log_cache_line: u8 = word(0x0c, 15, 13),
        /// mlx4: whether `log_cache_line` is given.
        cache_line_valid: bool = flag(0x0c, 12),
        /// Sinai: whether bit 23 of every [`Mpt::key`](crate::Mpt::key) repeats bit 3, which speeds up their lookup.
        paired_key_bits: bool = flag(0x0c, 0),
        /// Whether atomics treat host memory as big-endian.
        big_endian_host: bool = flag(0x14, 1),
        /// Whether an address vector must name its QP's port.
        check_address_port: bool = flag(0x14, 0),
        /// The QP contexts, shifted.
        qpc_base: u64 = bits(0x30 * 8, 59),
        /// How many QPs there are.
        log_qps: u8 = word(0x34, 4, 0),
        /// mthca: the end-to-end contexts, of which there need be none.
        eec_base: u64 = at(0x40),
        /// The SRQ contexts, shifted.
        srqc_base: u64 = bits(0x48 * 8, 59),
        /// How many SRQs there are.
        log_srqs: u8 = word(0x4c, 4, 0),
        /// The CQ contexts, shifted.
        cqc_base: u64 = bits(0x50 * 8, 59),
        /// How many CQs there are.
        log_cqs: u8 = word(0x54, 4, 0),
        /// mlx4: whether CQEs are 64 bytes, with the entry in the second half.
        wide_cqes: bool = flag(0x58, 30),
        /// mlx4: whether EQEs are 64 bytes, with the entry in the second half.
        wide_eqes: bool = flag(0x58, 29),
        /// The QPs' alternate paths, which mthca calls their extended contexts.
        altc_base: u64 = at(0x60),
        /// The QPs' auxiliary contexts. On mthca, the extended end-to-end contexts, which nothing uses.
        auxc_base: u64 = at(0x70),
        /// The EQ contexts, shifted.
        eqc_base: u64 = bits(0x80 * 8, 59),
        /// How many EQs there are, or [`InitHca::USE_SYSTEM_EQS`].
        log_eqs: u8 = word(0x84, 4, 0),
        /// mlx4: the count that [`system_eqs`](crate::DeviceCapabilities::system_eqs) gave.
        system_eqs: u16 = word(0x88, 11, 0),
        /// The records of incoming reads and atomics, shifted.
        rdmarc_base: u64 = bits(0x90 * 8, 59),
        /// mlx4: how many of them each QP has.
        log_responder_depth: u8 = word(0x94, 4, 0),
        /// The multicast table.
        multicast_base: u64 = at(0xc0),
        /// The size of one of its entries.
        log_multicast_entry_size: u8 = at(0xd3),
        /// mlx4: how many of its entries start a hash chain.
        log_multicast_hash: u8 = at(0xd7),
        /// mthca: the same as a plain count, which is a power of two.
        multicast_hash_size: u16 = at(0xd6),
        /// How many entries it has.
        log_multicast_entries: u8 = at(0xdb),
        /// The MPTs of memory regions.
        mpt_base: u64 = at(0xf0),
        /// How many there are.
        log_mpts: u8 = at(0xfb),
        /// mlx4: whether memory windows may be made.
        memory_windows: bool = flag(0xf8, 31),
        /// Tavor mode: the size of an MTT segment, in units of 64 bytes.
        log_mtt_segment: u8 = word(0xf8, 18, 16),
        /// The MTT entries.
        mtt_base: u64 = at(0x100),
        /// mlx4: the cMPTs, in four parts.
        cmpt_base: u64 = at(0x108),
        /// Mem-free mode: the size of each UAR page's context, which holds its doorbell records, in pages.
        log_uar_context_pages: u8 = at(0x129),
        /// How many UAR pages there are. Tavor mode leaves it 0.
        log_uars: u8 = at(0x12a),
        /// The size of one, in units of 4 KiB.
        log_uar_page_size: u8 = at(0x12b),
        /// mthca: the card's scratch space for each UAR page. In ICM it need not be mapped.
        uar_scratch_base: u64 = at(0x130),
        /// Mem-free mode: the UAR contexts.
        uar_context_base: u64 = at(0x138),
    }
}

impl InitHca {
    /// The version of this mailbox.
    pub const VERSION: u8 = 2;
    /// The low bits that a shifted base leaves out.
    pub const BASE_SHIFT: u8 = 5;
    /// In `log_eqs`: the count is in `system_eqs`.
    pub const USE_SYSTEM_EQS: u8 = 0x1f;
}
