//! The mailboxes of bring-up that only ConnectX has. Fields named `log_*` hold a power of two.

use bareib_verbs::layout::{at, flag, word};
use bareib_verbs::{Mtu, codes, layout};

/// The entries in each of the four parts of the cMPT table, as a power of two.
pub const LOG_CMPT_PART: u8 = 24;

codes! {
    /// The part of the cMPT table that holds the card's own entry for each queue of a kind.
    pub struct CmptPart(u8) {
        /// Queue pairs.
        QP = 0,
        /// Shared receive queues.
        SRQ = 1,
        /// Completion queues.
        CQ = 2,
        /// Event queues.
        EQ = 3,
    }
}

layout! {
    /// The input of `MOD_STAT_CFG`.
    pub struct StaticConfig[256] {
        /// Whether to apply `log_page_size`.
        change_page_size: bool = flag(0, 8),
        /// The smallest page, in units of 4 KiB.
        log_page_size: u8 = at(3),
    }

    /// The mailbox of `CONFIG_DEV`. Nothing in it concerns an InfiniBand port.
    pub struct DeviceSettings[256] {
        /// Whether to apply `roce_port`.
        change_roce_port: bool = flag(0x00, 3),
        /// The UDP port of RoCE.
        roce_port: u16 = at(0x16),
    }

    /// The answer to `QUERY_FUNC`, which overrides [`DeviceCapabilities`](crate::DeviceCapabilities).
    pub struct FunctionInfo[256] {
        /// The first EQ that may be used.
        reserved_eqs: u16 = at(0x04),
        /// One past the last.
        max_eqs: u16 = at(0x06),
        /// The UAR pages that the firmware keeps.
        reserved_uars: u8 = word(0x08, 3, 0),
    }

    /// The answer to `QUERY_PORT`.
    pub struct PortCapabilities[256] {
        /// Whether the link is up.
        link_up: bool = flag(0, 31),
        /// Whether the firmware would rather run Ethernet.
        suggests_ethernet: bool = flag(0, 27),
        /// Whether the port can run Ethernet.
        ethernet: bool = flag(0, 25),
        /// Whether the port can run InfiniBand.
        infiniband: bool = flag(0, 24),
        /// The largest MTU.
        mtu: Mtu = word(0, 19, 16),
        /// The link widths possible.
        widths: u8 = word(4, 11, 8),
        /// The size of the GID table.
        log_gids: u8 = word(4, 7, 4),
        /// The size of the P_Key table.
        log_pkeys: u8 = word(4, 3, 0),
        /// The size of the Ethernet VLAN table.
        log_vlans: u8 = word(8, 15, 12),
        /// The size of the Ethernet address table.
        log_macs: u8 = word(8, 11, 8),
        /// The most data lanes.
        lanes: u8 = word(8, 3, 0),
    }
}
