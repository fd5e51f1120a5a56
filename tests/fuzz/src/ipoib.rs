//! Frames into an IPoIB interface: ARP, IPv4 and ICMP.

use std::net::Ipv4Addr;

use bareib_ipoib::wire::{
    Arp, ArpOperation, EtherType, FrameHeader, IcmpHeader, IcmpType, Ipv4Header, LinkAddress, checksum,
};
use bareib_ipoib::{Host, Interface};
use bareib_test_support::PORT;
use bareib_verbs::Qpn;

use crate::script::{operations, step, steps};

const OWN: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const ASKER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

operations! {
    /// The bytes are a frame. The argument's low bits have its IPv4 and its ICMP checksum made right.
    Frame,
    /// Starts again, with the argument as the length of the prefix.
    Restart,
}

fn host(prefix_length: u8) -> Host {
    Host::new(Interface::new(PORT, OWN, prefix_length))
}

/// The IPv4 header of a frame, with its options, and the payload.
fn split(frame: &mut [u8]) -> Option<(&mut [u8], &mut [u8])> {
    let packet = frame.get_mut(FrameHeader::SIZE..)?;
    let ip = Ipv4Header::read(packet)?;
    packet.get_mut(..ip.length().into())?.split_at_mut_checked(usize::from(ip.words()) * 4)
}

fn seal(bytes: &mut [u8], place: usize) {
    if bytes.len() >= place + 2 {
        bytes[place..][..2].fill(0);
        let sum = checksum(bytes);
        bytes[place..][..2].copy_from_slice(&sum.to_be_bytes());
    }
}

/// An answer is no longer than its request, comes from our address, is intact, and is not answered in turn.
pub fn run(input: &[u8]) -> usize {
    let (mut host, mut answers) = (host(24), 0);
    for (operation, argument, bytes) in steps(input) {
        if Op::Restart == operation {
            host = self::host(argument % 33);
            continue;
        }
        let mut frame = bytes.to_vec();
        if let Some((header, payload)) = split(&mut frame) {
            (argument & 1 != 0).then(|| seal(header, 10));
            (argument & 2 != 0).then(|| seal(payload, 2));
        }
        let Some(reply) = host.receive(&mut frame) else { continue };
        let answer = &mut frame[..reply.len];
        if let Some(qpn) = reply.qpn {
            let arp = Arp::read(&answer[FrameHeader::SIZE..]).unwrap();
            assert_eq!((arp.operation(), arp.sender()), (ArpOperation::REPLY, OWN.to_bits()));
            assert!(qpn > Qpn::GSI && qpn < Qpn::MULTICAST, "ARP is answered to {qpn}");
        } else {
            let (header, payload) = split(answer).unwrap();
            let ip = Ipv4Header::read(header).unwrap();
            assert_eq!((ip.source(), checksum(header)), (OWN.to_bits(), 0));
            assert!(ip.fragment_offset() != 0 || ip.more_fragments() || checksum(payload) == 0, "{payload:x?}");
        }
        assert_eq!({ host }.receive(answer), None, "the interface would answer itself");
        answers += 1;
    }
    answers
}

/// An ARP request, a ping, and a ping in two fragments.
pub fn seeds() -> Vec<Vec<u8>> {
    let frame = |kind, checksums, parts: &[&[u8]]| {
        step(Op::Frame, checksums, &[&FrameHeader::new().with_ether_type(kind).0, &parts.concat()[..]].concat())
    };
    let arp = Arp::of(ArpOperation::REQUEST).with_sender_link(LinkAddress::new().with_qpn(Qpn(0x49)));
    let arp = arp.with_sender(ASKER.to_bits()).with_target(OWN.to_bits());
    let ip = Ipv4Header::new().with_version(Ipv4Header::VERSION).with_words(5).with_length(36);
    let ip = ip.with_protocol(Ipv4Header::ICMP).with_source(ASKER.to_bits()).with_destination(OWN.to_bits());
    let echo = IcmpHeader::new().with_kind(IcmpType::ECHO_REQUEST);
    let ping = |ip: Ipv4Header| frame(EtherType::IPV4, 3, &[&ip.0, &echo.0, b"12345678"]);
    let fragments = [step(Op::Restart, 30, &[]), ping(ip.with_more_fragments(true)), ping(ip.with_fragment_offset(2))];
    vec![frame(EtherType::ARP, 0, &[&arp.0]), ping(ip), fragments.concat()]
}
