//! A port's counters.

use bareib_verbs::layout::{at, bits};
use bareib_verbs::{PortNumber, codes, layout};

/// In the performance class's capabilities: [`PortCountersExtended`] is there in full.
pub const CAPABILITY_EXTENDED_COUNTERS: u16 = 1 << 9;

codes! {
    /// What a performance datagram is about.
    pub struct PerformanceAttribute(u16) {
        /// [`ClassPortInfo`](super::ClassPortInfo).
        CLASS_PORT_INFO = 0x01,
        /// [`PortCounters`].
        PORT_COUNTERS = 0x12,
        /// [`PortCountersExtended`].
        PORT_COUNTERS_EXTENDED = 0x1d,
    }
}

layout! {
    /// A [`Mad`](super::Mad) of the performance class, seen past the common header.
    pub struct PerformanceMad[256] {
        /// The attribute.
        data: [u8; 192] = at(64),
    }

    /// A port's error and traffic counters. Each stops at its largest value.
    pub struct PortCounters[44] {
        /// The port.
        port: PortNumber = at(1),
        /// In a `SET`: the counters to clear, from bit 0 in the order below.
        select: u16 = at(2),
        /// Minor errors on a lane.
        symbol_errors: u16 = at(4),
        /// Times that the link recovered.
        link_recoveries: u8 = at(6),
        /// Times that the link went down.
        link_downed: u8 = at(7),
        /// Packets received with an error.
        receive_errors: u16 = at(8),
        /// Packets that an earlier hop marked as bad.
        remote_physical_errors: u16 = at(10),
        /// Packets that a switch could not forward.
        relay_errors: u16 = at(12),
        /// Packets dropped because the port was down or congested.
        transmit_discards: u16 = at(14),
        /// Packets that a filter kept from leaving.
        transmit_constraint_errors: u8 = at(16),
        /// Packets that a filter kept from entering.
        receive_constraint_errors: u8 = at(17),
        /// Times that physical errors passed their limit.
        link_integrity_errors: u8 = bits(152, 4),
        /// Times that buffer overruns passed their limit.
        buffer_overruns: u8 = bits(156, 4),
        /// Subnet management packets dropped for lack of room.
        management_dropped: u16 = at(22),
        /// Four-byte words sent.
        transmit_words: u32 = at(24),
        /// Four-byte words received.
        receive_words: u32 = at(28),
        /// Packets sent.
        transmit_packets: u32 = at(32),
        /// Packets received.
        receive_packets: u32 = at(36),
        /// Ticks spent waiting for credit.
        transmit_wait: u32 = at(40),
    }

    /// A port's traffic counters in 64 bits.
    pub struct PortCountersExtended[72] {
        /// The port.
        port: PortNumber = at(1),
        /// In a `SET`: the counters to clear, from bit 0 in the order below.
        select: u16 = at(2),
        /// Four-byte words sent.
        transmit_words: u64 = at(8),
        /// Four-byte words received.
        receive_words: u64 = at(16),
        /// Packets sent.
        transmit_packets: u64 = at(24),
        /// Packets received.
        receive_packets: u64 = at(32),
        /// Unicast packets sent.
        unicast_transmit_packets: u64 = at(40),
        /// Unicast packets received.
        unicast_receive_packets: u64 = at(48),
        /// Multicast packets sent.
        multicast_transmit_packets: u64 = at(56),
        /// Multicast packets received.
        multicast_receive_packets: u64 = at(64),
    }
}
