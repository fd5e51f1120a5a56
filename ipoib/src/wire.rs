//! The formats of IP over InfiniBand (RFC 4391), ARP, IPv4 and ICMP's echo.

use bareib_verbs::layout::{at, bits};
use bareib_verbs::{Gid, Qpn, codes, layout};

codes! {
    /// What a frame carries.
    pub struct EtherType(u16) {
        /// An [`Ipv4Header`] and its payload.
        IPV4 = 0x0800,
        /// An [`Arp`] packet.
        ARP = 0x0806,
    }

    /// What an ARP packet does.
    pub struct ArpOperation(u16) {
        /// It asks who has an address.
        REQUEST = 1,
        /// It says so.
        REPLY = 2,
    }

    /// What an ICMP message is.
    pub struct IcmpType(u8) {
        /// The answer to a ping.
        ECHO_REPLY = 0,
        /// A ping.
        ECHO_REQUEST = 8,
    }
}

layout! {
    /// What every frame starts with.
    pub struct FrameHeader[4] {
        /// What follows.
        ether_type: EtherType = at(0),
    }

    /// Where an interface receives.
    pub struct LinkAddress[20] {
        /// The connected modes that it offers.
        modes: u8 = at(0),
        /// Its datagram queue pair.
        qpn: Qpn = bits(8, 24),
        /// Its port.
        gid: Gid = at(4),
    }

    /// An ARP packet for IPv4 addresses on InfiniBand.
    pub struct Arp[56] {
        /// [`Arp::INFINIBAND`].
        hardware: u16 = at(0),
        /// [`EtherType::IPV4`].
        protocol: EtherType = at(2),
        /// The size of a [`LinkAddress`].
        hardware_size: u8 = at(4),
        /// The size of an IPv4 address.
        protocol_size: u8 = at(5),
        /// What it does.
        operation: ArpOperation = at(6),
        /// Where its sender receives.
        sender_link: LinkAddress = at(8),
        /// Its sender's address, or zero in a probe.
        sender: u32 = at(28),
        /// In a reply: where the asker receives.
        target_link: LinkAddress = at(32),
        /// The address that is asked for, or the asker's.
        target: u32 = at(52),
    }

    /// An IPv4 header without its options.
    pub struct Ipv4Header[20] {
        /// [`Ipv4Header::VERSION`].
        version: u8 = bits(0, 4),
        /// The header's length with options, in 4-byte words.
        words: u8 = bits(4, 4),
        /// The length of header and payload.
        length: u16 = at(2),
        /// What the fragments of one packet share.
        identification: u16 = at(4),
        /// Whether another fragment follows.
        more_fragments: bool = bits(50, 1),
        /// Where this fragment lies in its packet, in 8-byte words.
        fragment_offset: u16 = bits(51, 13),
        /// How many routers it may still pass.
        time_to_live: u8 = at(8),
        /// What the payload is.
        protocol: u8 = at(9),
        /// The [`checksum`] of the header.
        checksum: u16 = at(10),
        /// The address that it comes from.
        source: u32 = at(12),
        /// The address that it goes to.
        destination: u32 = at(16),
    }

    /// The start of an ICMP message.
    pub struct IcmpHeader[8] {
        /// What it is.
        kind: IcmpType = at(0),
        /// Zero in an echo.
        code: u8 = at(1),
        /// The [`checksum`] of the whole message.
        checksum: u16 = at(2),
    }
}

impl Arp {
    /// The hardware type of InfiniBand.
    pub const INFINIBAND: u16 = 32;

    /// A packet with its fixed fields filled in.
    pub fn of(operation: ArpOperation) -> Self {
        Self::new()
            .with_hardware(Self::INFINIBAND)
            .with_protocol(EtherType::IPV4)
            .with_hardware_size(LinkAddress::SIZE as u8)
            .with_protocol_size(size_of::<u32>() as u8)
            .with_operation(operation)
    }
}

impl Ipv4Header {
    /// Its version.
    pub const VERSION: u8 = 4;
    /// The protocol number of ICMP.
    pub const ICMP: u8 = 1;
}

/// The Internet checksum. It is zero over bytes that hold their own.
pub fn checksum(bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| u16::from_be_bytes([pair[0], pair.get(1).copied().unwrap_or(0)]);
    !bytes.chunks(2).map(word).fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}
