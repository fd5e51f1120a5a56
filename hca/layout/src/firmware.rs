//! The mailboxes of bring-up. Fields named `log_*` hold a power of two.

use bareib_verbs::layout::{at, bits, flag, word};
use bareib_verbs::{BoardId, LKey, Mtu, layout};

/// The unit in which the card counts pages, as a power of two.
pub const LOG_PAGE_SIZE: u8 = 12;

layout! {
    /// The answer to `QUERY_FW`.
    pub struct FirmwareInfo[256] {
        /// The pages that `MAP_FA` must supply.
        pages: u16 = at(0x00),
        /// The first part of the version.
        major: u16 = at(0x02),
        /// The third part of the version.
        patch: u16 = at(0x04),
        /// The second part of the version.
        minor: u16 = at(0x06),
        /// mlx4: the revision of the command interface.
        interface_revision: u16 = at(0x0a),
        /// How many commands may be outstanding.
        log_commands: u8 = at(0x0f),
        /// Where the register is that lowers the interrupt pin. On mthca, this and the other offsets
        /// are addresses of which only the bits within BAR 0 count.
        clear_interrupt_offset: u64 = at(0x20),
        /// mlx4: half the number of its BAR.
        clear_interrupt_bar: u8 = word(0x28, 31, 30),
        /// Where the buffer is whose first word turns non-zero on a fatal error.
        error_buffer_offset: u64 = at(0x30),
        /// Its length in 32-bit words.
        error_buffer_words: u32 = at(0x38),
        /// mlx4: half the number of its BAR.
        error_buffer_bar: u8 = word(0x3c, 31, 30),
        /// Tavor mode, in place of `clear_interrupt_offset`: where the firmware starts in the card's memory.
        /// All below it is free for tables.
        start: u64 = at(0x20),
        /// Tavor mode: its last byte.
        end: u64 = at(0x28),
        /// Mem-free mode: where the register is that arms EQs.
        eq_arm_offset: u64 = at(0x40),
        /// Mem-free mode: where the consumer indexes of the EQs are.
        eq_consumer_offset: u64 = at(0x48),
    }

    /// One block of memory for `MAP_FA`, `MAP_ICM_AUX` or `MAP_ICM`, aligned to its size.
    pub struct MapEntry[16] {
        /// For `MAP_ICM`: where it appears in the ICM address space.
        icm_address: u64 = at(0),
        /// Its DMA address, in pages.
        page: u64 = bits(64, 52),
        /// Its size in pages.
        log_pages: u8 = word(12, 5, 0),
    }

    /// The answer to `QUERY_DEV_CAP`, which mthca calls `QUERY_DEV_LIM`.
    pub struct DeviceCapabilities[256] {
        /// The most entries in an SRQ. In Tavor mode, this and the next limit are one less than they say.
        log_srq_entries: u8 = at(0x10),
        /// The most entries in a send or receive queue.
        log_qp_entries: u8 = at(0x11),
        /// The QPs that the firmware keeps.
        log_reserved_qps: u8 = word(0x10, 11, 8),
        /// The most QPs.
        log_qps: u8 = word(0x10, 4, 0),
        /// The SRQs that the firmware keeps.
        log_reserved_srqs: u8 = word(0x14, 31, 28),
        /// The most SRQs.
        log_srqs: u8 = word(0x14, 20, 16),
        /// The most entries in a CQ.
        log_cq_entries: u8 = at(0x19),
        /// The CQs that the firmware keeps.
        log_reserved_cqs: u8 = word(0x18, 11, 8),
        /// The most CQs.
        log_cqs: u8 = word(0x18, 4, 0),
        /// The most MPTs.
        log_mpts: u8 = word(0x1c, 21, 16),
        /// The EQs that the firmware keeps; those with a doorbell in a reserved UAR are lost too.
        log_reserved_eqs: u8 = word(0x1c, 11, 8),
        /// The most EQs.
        log_eqs: u8 = word(0x1c, 3, 0),
        /// The MTT entries that the firmware keeps; in Tavor mode, segments.
        log_reserved_mtts: u8 = word(0x20, 31, 28),
        /// The MPTs that the firmware keeps.
        log_reserved_mpts: u8 = word(0x20, 11, 8),
        /// If not 0: the size of the EQ table, and `QUERY_FUNC` says which EQs may be used.
        system_eqs: u16 = word(0x24, 11, 0),
        /// The most reads and atomics that a QP may have outstanding.
        log_initiator_depth: u8 = word(0x28, 21, 16),
        /// The most that a QP may be answering.
        log_responder_depth: u8 = word(0x28, 5, 0),
        /// The most that the card may be answering.
        log_total_responder_depth: u8 = word(0x2c, 5, 0),
        /// The longest delay before an acknowledgement, as a power of two of 4.096 µs.
        ack_delay: u8 = word(0x34, 20, 16),
        /// mthca: the largest MTU.
        mtu: Mtu = word(0x34, 15, 12),
        /// mthca: the link widths possible.
        widths: u8 = word(0x34, 11, 8),
        /// mthca: the most data lanes.
        lanes: u8 = word(0x34, 7, 4),
        /// mthca: the size of a port's GID table.
        log_gids: u8 = word(0x38, 3, 0),
        /// mthca: the size of a port's P_Key table.
        log_pkeys: u8 = word(0x3c, 3, 0),
        /// How many ports there are.
        ports: u8 = word(0x34, 3, 0),
        /// mlx4: the longest message.
        log_message_size: u8 = word(0x38, 28, 24),
        /// One bit for each static rate.
        static_rates: u16 = at(0x3c),
        /// Whether CQEs may be 64 bytes.
        wide_cqes: bool = flag(0x40, 30),
        /// Whether EQEs may be 64 bytes.
        wide_eqes: bool = flag(0x40, 29),
        /// Whether the firmware reports what a subnet manager changes.
        port_management_events: bool = flag(0x40, 27),
        /// The low word of the flags, of which the next ten are named.
        flags: u32 = at(0x44),
        /// Whether UD multicast works.
        multicast: bool = flag(0x44, 21),
        /// Whether the port of an address vector can be checked.
        address_port_check: bool = flag(0x44, 20),
        /// Whether atomic operations work.
        atomics: bool = flag(0x44, 18),
        /// Whether automatic path migration works.
        path_migration: bool = flag(0x44, 17),
        /// Whether Q_Key violations are counted.
        qkey_counter: bool = flag(0x44, 9),
        /// Whether P_Key violations are counted.
        pkey_counter: bool = flag(0x44, 8),
        /// Whether there are SRQs.
        srq: bool = flag(0x44, 6),
        /// Whether there are UD QPs.
        ud: bool = flag(0x44, 2),
        /// Whether there are UC QPs.
        uc: bool = flag(0x44, 1),
        /// Whether there are RC QPs.
        rc: bool = flag(0x44, 0),
        /// The UAR pages that the firmware keeps.
        reserved_uars: u8 = word(0x48, 31, 28),
        /// The size of all UAR pages together, in MiB.
        log_uar_megabytes: u8 = word(0x48, 21, 16),
        /// The smallest page.
        log_min_page_size: u8 = at(0x4b),
        /// Whether BlueFlame pages follow the UAR pages.
        blueflame: bool = flag(0x4c, 31),
        /// The size of a BlueFlame register, whose halves are used in turn.
        log_blueflame_size: u8 = word(0x4c, 20, 16),
        /// The BlueFlame registers in a page. Some firmware claims more than fit.
        log_blueflame_registers: u8 = word(0x4c, 13, 8),
        /// The most data segments in a send WQE.
        send_segments: u8 = at(0x51),
        /// The longest send WQE.
        send_wqe_size: u16 = at(0x52),
        /// The most data segments in a receive WQE.
        receive_segments: u8 = at(0x55),
        /// The longest receive WQE.
        receive_wqe_size: u16 = at(0x56),
        /// The most QPs in a multicast group.
        log_group_members: u8 = at(0x61),
        /// The most multicast groups.
        log_groups: u8 = at(0x63),
        /// The protection domains that the firmware keeps.
        reserved_pds: u8 = word(0x64, 31, 28),
        /// The most protection domains.
        log_pds: u8 = word(0x64, 21, 16),
        /// mlx4: the ICM that one incoming read or atomic takes.
        rdmarc_size: u16 = at(0x80),
        /// The ICM that a QP's context takes.
        qpc_size: u16 = at(0x82),
        /// mlx4: the ICM that a QP's auxiliary context takes.
        auxc_size: u16 = at(0x84),
        /// The ICM that a QP's alternate path takes.
        altc_size: u16 = at(0x86),
        /// The ICM that an EQ's context takes.
        eqc_size: u16 = at(0x88),
        /// The ICM that a CQ's context takes.
        cqc_size: u16 = at(0x8a),
        /// The ICM that an SRQ's context takes.
        srqc_size: u16 = at(0x8c),
        /// mlx4: the ICM that a queue's cMPT takes.
        cmpt_size: u16 = at(0x8e),
        /// mthca: the scratch space that a UAR page takes.
        uar_scratch_size: u16 = at(0x8e),
        /// The ICM that an MTT entry takes. Tavor mode reports neither this nor the next size.
        mtt_size: u16 = at(0x90),
        /// The ICM that a region's MPT takes.
        mpt_size: u16 = at(0x92),
        /// All the memory extensions, of which the next five are named.
        memory_extensions: u32 = at(0x94),
        /// Whether Ethernet ports can carry RoCE over UDP.
        routable_roce: bool = flag(0x94, 19),
        /// Whether a work request can register memory.
        fast_registration: bool = flag(0x94, 11),
        /// Whether `reserved_lkey` works.
        has_reserved_lkey: bool = flag(0x94, 10),
        /// Whether a send can invalidate a key at its receiver.
        remote_invalidation: bool = flag(0x94, 7),
        /// Whether a work request can invalidate a key.
        local_invalidation: bool = flag(0x94, 6),
        /// The key under which a privileged QP names DMA addresses.
        reserved_lkey: LKey = at(0x98),
        /// The largest ICM address space.
        max_icm_size: u64 = at(0xa0),
    }

    /// The answer to `QUERY_ADAPTER`.
    pub struct AdapterInfo[256] {
        /// Tavor mode: the PCI vendor ID.
        vendor: u32 = at(0x00),
        /// Tavor mode: the PCI device ID.
        device: u32 = at(0x04),
        /// Tavor mode: the chip's revision.
        revision: u32 = at(0x08),
        /// The bit of the interrupt-clear register, and on mthca what an EQ's context calls the pin.
        interrupt_pin: u8 = at(0x10),
        /// The first of two signatures that say whose form the vendor's data has.
        first_signature: u16 = at(0x20),
        /// The board's name in Topspin's form.
        topspin_board_id: [u8; 32] = at(0x40),
        /// The board's name, with the bytes of each 32-bit word reversed.
        board_id: [u8; 16] = at(0xf0),
    }
}

impl AdapterInfo {
    const TOPSPIN: u16 = 0x05ad;

    /// The board's name, in whichever form the firmware has it.
    pub fn board(&self) -> BoardId {
        let swapped = self.board_id();
        // Topspin's second signature lies where the usual name ends.
        if self.first_signature() == Self::TOPSPIN && swapped.ends_with(&Self::TOPSPIN.to_be_bytes()) {
            return BoardId(self.topspin_board_id());
        }
        BoardId(core::array::from_fn(|index| swapped.get(index ^ 3).copied().unwrap_or(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_boards_name_is_read_in_both_forms() {
        let mut answer = AdapterInfo::new();
        answer.0[0xf0..0xfc].copy_from_slice(b"1_TM1090\x00102");
        answer.0[0x40..0x4a].copy_from_slice(b"HCA.Cougar");
        assert!(answer.board().0.starts_with(b"MT_10901201\0"));
        for signature in [0x20, 0xfe] {
            answer.0[signature..][..2].copy_from_slice(&[0x05, 0xad]);
        }
        assert!(answer.board().0.starts_with(b"HCA.Cougar\0"));
    }
}
