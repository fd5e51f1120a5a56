//! What an interface answers: ARP and ping. It only ever replies, so it keeps no table of neighbours.

use core::fmt;
use core::net::Ipv4Addr;

use bareib_verbs::Qpn;

use crate::Interface;
use crate::wire::{Arp, ArpOperation, EtherType, FrameHeader, IcmpHeader, IcmpType, Ipv4Header, LinkAddress, checksum};

const TIME_TO_LIVE: u8 = 64;

/// What an interface has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// ARP requests answered.
    pub resolved: u64,
    /// Pings answered.
    pub echoed: u64,
    /// Frames for another address, or of another protocol.
    pub ignored: u64,
    /// Frames that were too short or had a wrong field or checksum.
    pub malformed: u64,
    /// ARP packets in which another machine claimed the address.
    pub conflicts: u64,
    /// Frames that the card failed to send or receive.
    pub failed: u64,
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resolved, echoed, ignored, malformed, conflicts, failed } = self;
        write!(f, "{resolved} ARP requests and {echoed} pings answered, {ignored} ignored, {malformed} malformed, ")?;
        write!(f, "{conflicts} address conflicts, {failed} failed")
    }
}

/// A frame has been turned into its answer, which goes back to the port that it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The answer's length.
    pub len: usize,
    /// The queue pair that the frame named. With none, the one that sent it.
    pub qpn: Option<Qpn>,
}

enum Unanswered {
    Ignored,
    Malformed,
    Conflict,
}
use Unanswered::{Conflict, Ignored, Malformed};

/// The protocol of one interface.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    interface: Interface,
    /// Where it receives.
    pub link: LinkAddress,
    /// What it has seen.
    pub counters: Counters,
    /// The source and identification of a ping of which more fragments are to come.
    fragmented: Option<(u32, u16)>,
}

impl Host {
    /// A host that has seen nothing, and has no link address yet.
    pub fn new(interface: Interface) -> Self {
        Self { interface, link: LinkAddress::new(), counters: Counters::default(), fragmented: None }
    }

    /// What it was given.
    pub fn interface(&self) -> Interface {
        self.interface
    }

    /// The frame to broadcast after joining, which corrects what neighbours remember of its address.
    pub fn announcement(&self) -> [u8; FrameHeader::SIZE + Arp::SIZE] {
        let mut frame = [0; _];
        let (header, packet) = frame.split_at_mut(FrameHeader::SIZE);
        header.copy_from_slice(&FrameHeader::new().with_ether_type(EtherType::ARP).0);
        packet.copy_from_slice(&self.arp(ArpOperation::REQUEST).with_target(self.address()).0);
        frame
    }

    /// Takes a frame, and overwrites it with the answer if it calls for one.
    pub fn receive(&mut self, frame: &mut [u8]) -> Option<Reply> {
        let counter = match self.answer(frame) {
            Ok(reply) => return Some(reply),
            Err(Ignored) => &mut self.counters.ignored,
            Err(Malformed) => &mut self.counters.malformed,
            Err(Conflict) => &mut self.counters.conflicts,
        };
        *counter += 1;
        None
    }

    fn answer(&mut self, frame: &mut [u8]) -> Result<Reply, Unanswered> {
        let (header, packet) = frame.split_first_chunk_mut().ok_or(Malformed)?;
        let (len, qpn) = match FrameHeader(*header).ether_type() {
            EtherType::ARP => (Arp::SIZE, Some(self.resolve(packet.first_chunk_mut().ok_or(Malformed)?)?)),
            EtherType::IPV4 => (self.echo(packet)?, None),
            _ => return Err(Ignored),
        };
        Ok(Reply { len: FrameHeader::SIZE + len, qpn })
    }

    fn address(&self) -> u32 {
        self.interface.address.to_bits()
    }

    fn arp(&self, operation: ArpOperation) -> Arp {
        Arp::of(operation).with_sender_link(self.link).with_sender(self.address())
    }

    fn resolve(&mut self, packet: &mut [u8; Arp::SIZE]) -> Result<Qpn, Unanswered> {
        let asked = Arp(*packet);
        let format = |arp: Arp| (arp.hardware(), arp.protocol(), arp.hardware_size(), arp.protocol_size());
        let (asker, qpn) = (asked.sender_link(), asked.sender_link().qpn());
        if format(asked) != format(Arp::of(ArpOperation::REQUEST)) || qpn <= Qpn::GSI || qpn == Qpn::MULTICAST {
            return Err(Malformed);
        }
        if asked.sender() == self.address() {
            // A card hands a broadcast to its own sender too.
            return Err(if asker == self.link { Ignored } else { Conflict });
        }
        if asked.operation() != ArpOperation::REQUEST || asked.target() != self.address() {
            return Err(Ignored);
        }
        *packet = self.arp(ArpOperation::REPLY).with_target_link(asker).with_target(asked.sender()).0;
        self.counters.resolved += 1;
        Ok(qpn)
    }

    /// A long ping is answered fragment by fragment, so nothing is reassembled.
    fn echo(&mut self, packet: &mut [u8]) -> Result<usize, Unanswered> {
        let ip = Ipv4Header::read(packet).ok_or(Malformed)?;
        let packet = packet.get_mut(..ip.length().into()).ok_or(Malformed)?;
        let (header, payload) = packet.split_at_mut_checked(usize::from(ip.words()) * 4).ok_or(Malformed)?;
        if ip.version() != Ipv4Header::VERSION || header.len() < Ipv4Header::SIZE || checksum(header) != 0 {
            return Err(Malformed);
        }
        let is_ours = ip.destination() == self.address() && ip.protocol() == Ipv4Header::ICMP;
        if !is_ours || !self.interface.is_host(Ipv4Addr::from_bits(ip.source())) {
            return Err(Ignored);
        }
        let ping = Some((ip.source(), ip.identification()));
        if ip.fragment_offset() == 0 {
            turn_request(payload, !ip.more_fragments())?;
            self.counters.echoed += 1;
        } else if self.fragmented != ping {
            return Err(Ignored);
        }
        if ip.more_fragments() {
            self.fragmented = ping;
        }
        let back = ip.with_source(ip.destination()).with_destination(ip.source()).with_time_to_live(TIME_TO_LIVE);
        header[..Ipv4Header::SIZE].copy_from_slice(&back.with_checksum(0).0);
        let sum = checksum(header);
        header[..Ipv4Header::SIZE].copy_from_slice(&back.with_checksum(sum).0);
        Ok(packet.len())
    }
}

/// Makes an echo reply of a request. The checksum is only adjusted, so damage to a fragment shows at the asker.
fn turn_request(message: &mut [u8], is_whole: bool) -> Result<(), Unanswered> {
    let is_damaged = is_whole && checksum(message) != 0;
    let header = message.first_chunk_mut().filter(|_| !is_damaged).ok_or(Malformed)?;
    let request = IcmpHeader(*header);
    if request.kind() != IcmpType::ECHO_REQUEST {
        return Err(Ignored);
    }
    let (sum, carry) = request.checksum().overflowing_add(u16::from_be_bytes([IcmpType::ECHO_REQUEST.0, 0]));
    *header = request.with_kind(IcmpType::ECHO_REPLY).with_checksum(sum + u16::from(carry)).0;
    Ok(())
}
