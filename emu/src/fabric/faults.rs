//! What can befall a packet between the card that sent it and the cable.

use std::collections::BTreeMap;

use bareib_verbs::time::{Duration, Instant};

use super::{Endpoint, Fabric};
use crate::Packet;

/// A filter's decision on one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Leave it to the random [`PacketFaults`].
    Pass,
    /// Lose it.
    Drop,
    /// Deliver it twice.
    Duplicate,
    /// Hold it back, so that later packets overtake it.
    Delay(Duration),
}

/// How likely each fault is, from 0 to 1, for each packet that a card sends.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PacketFaults {
    /// That it is lost.
    pub loss: f64,
    /// That it arrives twice.
    pub duplication: f64,
    /// That it is held back.
    pub reordering: f64,
    /// The longest that it is held back.
    pub max_delay: Duration,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

type Filter = Box<dyn FnMut(Endpoint, &Packet) -> Verdict + Send>;

pub(super) struct Interference {
    pub random: fastrand::Rng,
    faults: PacketFaults,
    filter: Option<Filter>,
    /// The packets held back, by when they go on and by the order in which they came.
    held: BTreeMap<(Instant, u64), (Endpoint, Packet)>,
    delays: u64,
}

impl Interference {
    pub fn new(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { random, faults: PacketFaults::default(), filter: None, held: BTreeMap::new(), delays: 0 }
    }

    pub fn apply(&mut self, now: Instant, from: Endpoint, packet: Packet, mut deliver: impl FnMut(Packet)) {
        let filtered = self.filter.as_mut().map(|filter| filter(from, &packet));
        match filtered.filter(|&verdict| verdict != Verdict::Pass).unwrap_or_else(|| self.draw()) {
            Verdict::Pass => deliver(packet),
            Verdict::Drop => {}
            Verdict::Duplicate => [packet.clone(), packet].into_iter().for_each(deliver),
            Verdict::Delay(delay) => {
                self.delays += 1;
                self.held.insert((now + delay, self.delays), (from, packet));
            }
        }
    }

    fn draw(&mut self) -> Verdict {
        let PacketFaults { loss, duplication, reordering, max_delay, .. } = self.faults;
        match self.random.f64() {
            luck if luck < loss => Verdict::Drop,
            luck if luck < loss + duplication => Verdict::Duplicate,
            luck if luck < loss + duplication + reordering => Verdict::Delay(max_delay.mul_f64(self.random.f64())),
            _ => Verdict::Pass,
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.held.first_key_value().map(|(&(due, _), _)| due)
    }

    pub fn release(&mut self, now: Instant) -> Option<(Endpoint, Packet)> {
        self.held.first_entry().filter(|entry| entry.key().0 <= now).map(|entry| entry.remove())
    }
}

impl Fabric {
    /// Shows each packet that leaves a card, and the port that it leaves by, to `filter`. It replaces the last one.
    pub fn set_filter(&mut self, filter: impl FnMut(Endpoint, &Packet) -> Verdict + Send + 'static) {
        self.interference.filter = Some(Box::new(filter));
    }

    /// Sets a filter that loses the next `count` packets that match.
    pub fn drop_next(&mut self, mut count: usize, mut matches: impl FnMut(&Packet) -> bool + Send + 'static) {
        self.set_filter(move |_, packet| {
            let lose = count > 0 && matches(packet);
            count -= usize::from(lose);
            if lose { Verdict::Drop } else { Verdict::Pass }
        });
    }

    /// Sets the random faults.
    pub fn set_packet_faults(&mut self, faults: PacketFaults) {
        self.interference.faults = faults;
    }
}
