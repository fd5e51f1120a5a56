//! A port's traffic counters, and the performance management agent that reports them.

use bareib_mad::wire::{
    CAPABILITY_EXTENDED_COUNTERS, ClassPortInfo, PerformanceAttribute, PerformanceMad, PortCounters,
    PortCountersExtended, fill,
};
use bareib_verbs::PortNumber;
use bareib_verbs::wire::{Mad, MadStatus, Method};

use super::{Node, Packet};

/// The traffic in one direction.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    words: u64,
    packets: u64,
    unicast: u64,
    multicast: u64,
}

impl Traffic {
    pub fn count(&mut self, packet: &Packet) {
        self.words += u64::from(packet.lrh.words());
        self.packets += 1;
        *if packet.lrh.destination().is_multicast() { &mut self.multicast } else { &mut self.unicast } += 1;
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Counters {
    pub sent: Traffic,
    pub received: Traffic,
    pub link_downed: u64,
    pub discarded: u64,
    pub unroutable: u64,
}

impl Counters {
    fn basic(&mut self, request: PortCounters, clear: u16) -> PortCounters {
        let Self { sent, received, link_downed, discarded, unroutable } = self;
        clear_selected(clear, [(2, link_downed), (5, unroutable), (6, discarded)]);
        clear_selected(clear, [(12, &mut sent.words), (13, &mut received.words)]);
        clear_selected(clear, [(14, &mut sent.packets), (15, &mut received.packets)]);
        let word = |count: u64| count.try_into().unwrap_or(u32::MAX);
        PortCounters::new()
            .with_port(request.port())
            .with_select(request.select())
            .with_link_downed((*link_downed).try_into().unwrap_or(u8::MAX))
            .with_relay_errors((*unroutable).try_into().unwrap_or(u16::MAX))
            .with_transmit_discards((*discarded).try_into().unwrap_or(u16::MAX))
            .with_transmit_words(word(sent.words))
            .with_receive_words(word(received.words))
            .with_transmit_packets(word(sent.packets))
            .with_receive_packets(word(received.packets))
    }

    fn extended(&mut self, request: PortCounters, clear: u16) -> PortCountersExtended {
        for (first_bit, traffic) in [(0, &mut self.sent), (1, &mut self.received)] {
            let Traffic { words, packets, unicast, multicast } = traffic;
            clear_selected(clear >> first_bit, [(0, words), (2, packets), (4, unicast), (6, multicast)]);
        }
        PortCountersExtended::new()
            .with_port(request.port())
            .with_select(request.select())
            .with_transmit_words(self.sent.words)
            .with_receive_words(self.received.words)
            .with_transmit_packets(self.sent.packets)
            .with_receive_packets(self.received.packets)
            .with_unicast_transmit_packets(self.sent.unicast)
            .with_unicast_receive_packets(self.received.unicast)
            .with_multicast_transmit_packets(self.sent.multicast)
            .with_multicast_receive_packets(self.received.multicast)
    }
}

/// Clears each counter whose bit is set in `select`.
fn clear_selected<const N: usize>(select: u16, counters: [(u8, &mut u64); N]) {
    for (_, counter) in counters.into_iter().filter(|(bit, _)| select >> bit & 1 != 0) {
        *counter = 0;
    }
}

impl Node {
    /// The response to a performance management request, but for its header.
    pub(super) fn performance(&mut self, arrival: PortNumber, request: &Mad) -> Result<Mad, MadStatus> {
        let data = PerformanceMad(request.0).data();
        let selector = PortCounters::read(&data).unwrap_or_default();
        let clear = if request.method() == Method::SET { selector.select() } else { 0 };
        let port = self.selected(selector.port(), arrival).map(|port| &mut port.counters);
        let report = match PerformanceAttribute(request.attribute()) {
            PerformanceAttribute::CLASS_PORT_INFO => {
                let info = ClassPortInfo::new().with_base_version(Mad::BASE_VERSION).with_class_version(1);
                fill(info.with_capabilities(CAPABILITY_EXTENDED_COUNTERS).0)
            }
            PerformanceAttribute::PORT_COUNTERS => fill(port?.basic(selector, clear).0),
            PerformanceAttribute::PORT_COUNTERS_EXTENDED => fill(port?.extended(selector, clear).0),
            _ => return Err(MadStatus::BAD_ATTRIBUTE),
        };
        Ok(Mad(PerformanceMad(request.0).with_data(report).0))
    }
}
