//! The optional rate and latency of cables.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU64;

use bareib_verbs::time::{Duration, Instant};

use super::{Endpoint, Fabric};
use crate::Packet;

/// The rate and latency of each direction of a cable. A switch stores and forwards, and queues have no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkTiming {
    /// The rate at which a port sends packets, headers and CRCs included.
    pub bits_per_second: NonZeroU64,
    /// The time from a bit's departure to its arrival.
    pub latency: Duration,
}

/// A packet, the port that sent it, and its hop count.
type Transmission = (Endpoint, Packet, u8);

#[derive(Default)]
pub(super) struct LinkScheduler {
    timing: Option<LinkTiming>,
    /// When each port finishes sending its last packet.
    busy_until: HashMap<Endpoint, Instant>,
    /// By arrival time, then by sequence number.
    in_transit: BTreeMap<(Instant, u64), Transmission>,
    sequence_number: u64,
}

impl LinkScheduler {
    /// Queues the transmission, or returns it for immediate delivery if links have no timing.
    pub fn schedule(&mut self, now: Instant, transmission: Transmission) -> Option<Transmission> {
        let Some(LinkTiming { bits_per_second, latency }) = self.timing else { return Some(transmission) };
        let (port, packet, _) = &transmission;
        let nanoseconds = (8 * packet.wire_size() as u64 * 1_000_000_000).div_ceil(bits_per_second.get());
        let busy_until = self.busy_until.entry(*port).or_insert(now);
        *busy_until = now.max(*busy_until) + Duration::from_nanos(nanoseconds);
        self.sequence_number += 1;
        self.in_transit.insert((*busy_until + latency, self.sequence_number), transmission);
        None
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.in_transit.first_key_value().map(|(&(arrival, _), _)| arrival)
    }

    pub fn pop_arrival(&mut self, now: Instant) -> Option<Transmission> {
        self.in_transit.first_entry().filter(|entry| entry.key().0 <= now).map(|entry| entry.remove())
    }
}

impl Fabric {
    /// Sets the timing of every cable, for packets sent from now on. With `None`, the default, packets take no time.
    pub fn set_link_timing(&mut self, timing: Option<LinkTiming>) {
        self.links.timing = timing;
    }
}

#[cfg(test)]
mod tests {
    use bareib_verbs::wire::{Bth, Lrh};

    use super::*;
    use crate::fabric::cabling::CardId;

    /// One byte per nanosecond.
    const TIMING: LinkTiming =
        LinkTiming { bits_per_second: NonZeroU64::new(8_000_000_000).unwrap(), latency: Duration::from_micros(5) };

    /// Builds a packet of 1,026 bytes on the wire. The hop count serves as its ID.
    fn build_transmission(port: u8, id: u8) -> Transmission {
        (CardId(0).port(port), Packet::new(Lrh::new(), None, Bth::new(), vec![0; 1000]), id)
    }

    #[test]
    fn packets_take_no_time_by_default() {
        let mut links = LinkScheduler::default();
        assert_eq!(links.schedule(Instant::ZERO, build_transmission(1, 0)), Some(build_transmission(1, 0)));
        assert_eq!(links.next_deadline(), None);
    }

    #[test]
    fn a_port_serializes_its_packets_and_does_not_delay_other_ports() {
        let mut links = LinkScheduler { timing: Some(TIMING), ..LinkScheduler::default() };
        assert_eq!(build_transmission(1, 0).1.to_wire().len(), 1026);
        for (id, port, departure) in [(0, 1, 0), (1, 1, 0), (2, 2, 0), (3, 1, 10_000)] {
            let now = Instant::ZERO + Duration::from_nanos(departure);
            assert_eq!(links.schedule(now, build_transmission(port, id)), None);
        }
        assert_eq!(links.pop_arrival(Instant::ZERO + Duration::from_nanos(6025)), None);
        let arrivals = std::iter::from_fn(|| {
            let arrival = links.next_deadline()?;
            Some((links.pop_arrival(arrival)?.2, (arrival - Instant::ZERO).as_nanos()))
        });
        assert_eq!(Vec::from_iter(arrivals), [(0, 6026), (2, 6026), (1, 7052), (3, 16_026)]);
    }
}
