//! A card of any family, as the fabric sees it.

use bareib_hca_layout::{Eqe, EventType};
use bareib_verbs::time::Instant;
use bareib_verbs::{PortNumber, Qpn};

use super::{Card, CommandFault, Entry, Family, LoopbackFault, Victim};
use crate::net::Node;
use crate::pci::Bus;
use crate::trace::Trace;
use crate::usage::UseKind;
use crate::{Objects, Packet};

pub(crate) trait Model: Send {
    fn bus(&self) -> &Bus;
    fn bus_mut(&mut self) -> &mut Bus;
    fn node(&mut self) -> &mut Node;
    fn set_time(&mut self, now: Instant);
    fn set_traced(&mut self, traced: bool);

    fn withhold(&mut self, event_type: Option<EventType>) -> Vec<Eqe>;
    fn spoil_loopback(&mut self, fault: LoopbackFault);
    fn write_config(&mut self, offset: u16, width: usize, value: u32);
    // The rest are the methods of `Card` that have the same names.
    fn power_on(&mut self);
    fn read_bar(&mut self, bar: u8, offset: u64, bytes: &mut [u8]);
    fn write_bar(&mut self, bar: u8, offset: u64, bytes: &[u8]);
    fn barrier(&mut self);
    fn is_quiet(&self) -> bool;
    fn work(&mut self) -> bool;
    fn next_deadline(&self) -> Option<Instant>;
    fn expire(&mut self);
    fn receive(&mut self, port: PortNumber, packet: Packet);
    fn plant_fault(&mut self, victim: Victim, fault: CommandFault);
    fn fail_fatally(&mut self);
    fn fail_qp(&mut self, qpn: Qpn);
    fn inject(&mut self, event: Eqe);
    fn overflow(&mut self, place: usize);
    fn needs_reset(&self) -> bool;
    fn forge(&mut self, cq: Option<usize>, entry: Entry);
    fn objects(&self) -> Objects;
}

impl<F: Family> Model for Card<F> {
    fn bus(&self) -> &Bus {
        &self.core.bus
    }

    fn bus_mut(&mut self) -> &mut Bus {
        &mut self.core.bus
    }

    fn node(&mut self) -> &mut Node {
        &mut self.core.node
    }

    fn set_time(&mut self, now: Instant) {
        self.core.now = now;
    }

    fn set_traced(&mut self, traced: bool) {
        self.core.bus.trace = traced.then(|| Trace::new(F::FOREIGN));
    }

    fn withhold(&mut self, event_type: Option<EventType>) -> Vec<Eqe> {
        let before = std::mem::replace(&mut self.core.withheld, event_type.map(|held| (held, Vec::new())));
        before.map(|(_, events)| events).unwrap_or_default()
    }

    fn write_config(&mut self, offset: u16, width: usize, value: u32) {
        let bus = &mut self.core.bus;
        let had_messages = bus.config.msix_enabled();
        bus.write_config(offset, width, value);
        if !had_messages && bus.config.msix_enabled() && !self.core.eqs.is_empty() {
            bus.note(|usage| usage.add(UseKind::Register, "MSI-X enabled while an EQ exists"));
        }
    }

    fn power_on(&mut self) {
        Card::power_on(self);
    }

    fn read_bar(&mut self, bar: u8, offset: u64, bytes: &mut [u8]) {
        Card::read_bar(self, bar, offset, bytes);
    }

    fn write_bar(&mut self, bar: u8, offset: u64, bytes: &[u8]) {
        Card::write_bar(self, bar, offset, bytes);
    }

    fn barrier(&mut self) {
        Card::barrier(self);
    }

    fn is_quiet(&self) -> bool {
        Card::is_quiet(self)
    }

    fn work(&mut self) -> bool {
        Card::work(self)
    }

    fn next_deadline(&self) -> Option<Instant> {
        Card::next_deadline(self)
    }

    fn expire(&mut self) {
        Card::expire(self);
    }

    fn receive(&mut self, port: PortNumber, packet: Packet) {
        Card::receive(self, port, packet);
    }

    fn spoil_loopback(&mut self, fault: LoopbackFault) {
        self.loopback_fault = Some(fault);
    }

    fn plant_fault(&mut self, victim: Victim, fault: CommandFault) {
        Card::plant_fault(self, victim, fault);
    }

    fn fail_fatally(&mut self) {
        Card::fail_fatally(self);
    }

    fn fail_qp(&mut self, qpn: Qpn) {
        Card::fail_qp(self, qpn);
    }

    fn inject(&mut self, event: Eqe) {
        Card::inject(self, event);
    }

    fn overflow(&mut self, place: usize) {
        Card::overflow(self, place);
    }

    fn needs_reset(&self) -> bool {
        Card::needs_reset(self)
    }

    fn forge(&mut self, cq: Option<usize>, entry: Entry) {
        Card::forge(self, cq, entry);
    }

    fn objects(&self) -> Objects {
        Card::objects(self)
    }
}
