//! Running the queue pairs: whose turn it is, their timers, and which of them a packet is for.

use bareib_verbs::time::{Duration, Instant};
use bareib_verbs::wire::Deth;
use bareib_verbs::{Lid, PortNumber, Qpn};

use super::chip::View;
use super::{Card, Core, Family, Stage, WorkQueues};
use crate::Packet;
use crate::transport::{Event, Qp, Service, State};

/// Where a receive queue has no doorbell, in the error state the card looks for new entries to flush, ever more rarely.
const FIRST_POLL: Duration = Duration::from_millis(1);
const RAREST_POLL: Duration = Duration::from_millis(128);

/// What a card does wrong with the packets that a port sends to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoopbackFault {
    /// It loses those that the port could not have sent to its cable.
    NeedsLink,
    /// It inverts the last byte of each that has more than headers.
    Corrupts,
}

/// No extended transport headers are longer.
const LONGEST_HEADERS: usize = 28;

impl<F: Family> Core<F> {
    pub(super) fn transmit(&mut self, port: PortNumber, packet: Packet) {
        let destination = packet.lrh.destination();
        if self.node.port(port).is_some_and(|port| port.owns(destination)) {
            return self.looped.push_back((port, packet));
        }
        if destination.is_multicast() {
            self.looped.push_back((port, packet.clone()));
        }
        self.node.transmit(port, packet);
    }
}

impl<F: Family> Card<F> {
    /// Gives each QP that is ready one turn, and says whether there is more to do.
    pub fn work(&mut self) -> bool {
        if self.firmware.dead {
            return false;
        }
        self.core.report_ports();
        for _ in 0..self.ready.len() {
            let Some(index) = self.ready.pop_front() else { break };
            self.qps.entry(index).and_modify(|qp| qp.ready = false);
            if self.with_qp(index, |qp, chip| qp.work(chip)) == Some(true) {
                self.wake(index);
            }
        }
        let looped = !self.core.looped.is_empty();
        while let Some((port, mut packet)) = self.core.looped.pop_front() {
            let has_link = self.core.node.port(port).is_some_and(|port| port.sends(&packet));
            match (self.loopback_fault, packet.body.get_mut(LONGEST_HEADERS..)) {
                (Some(LoopbackFault::Corrupts), Some([.., last])) => *last = !*last,
                (Some(LoopbackFault::NeedsLink), _) if !has_link => continue,
                _ => {}
            }
            self.dispatch(port, &packet);
        }
        looped || !self.ready.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let timer = self.timers.first().map(|&(deadline, _)| deadline);
        [timer, self.registers.due, self.core.bus.next_arrival()].into_iter().flatten().min()
    }

    pub fn expire(&mut self) {
        self.core.bus.arrive_by(self.core.now);
        self.run_late_command();
        if self.timers.first().is_some_and(|(deadline, _)| *deadline <= self.core.now) {
            self.die_if_cut_off();
        }
        while let Some(&(_, index)) = self.timers.first().filter(|(deadline, _)| *deadline <= self.core.now) {
            self.timers.pop_first();
            self.qps.entry(index).and_modify(|qp| qp.timer = None);
            self.run_qp(index, |qp, chip| qp.expire(chip));
        }
    }

    /// Takes a packet from a cable.
    pub fn receive(&mut self, port: PortNumber, packet: Packet) {
        self.die_if_cut_off();
        if self.core.node.admit(port, &packet) && !self.firmware.dead {
            self.dispatch(port, &packet);
        }
    }

    /// An open card cannot take a packet or a time-out without memory. A driver that cuts it off can prevent neither,
    /// so that is the card's end, and no violation.
    fn die_if_cut_off(&mut self) {
        if self.firmware.stage == Stage::Open && !self.core.bus.config.is_bus_master() {
            self.fail_fatally();
        }
    }

    /// Makes a QP fail as if by a fault of the card's own.
    pub fn fail_qp(&mut self, qpn: Qpn) {
        self.run_qp(self.core.qp_index(qpn.0), |qp, chip| qp.fail(chip, Some(Event::Fatal)));
    }

    fn dispatch(&mut self, port: PortNumber, packet: &Packet) {
        let (destination, qpn) = (packet.lrh.destination(), packet.bth.destination());
        let Some(own) = self.core.node.port(port) else { return };
        let from_here = own.owns(packet.lrh.source());
        let for_here = own.owns(destination) || destination == Lid::PERMISSIVE && packet.is_management();
        if let (true, Qpn::MULTICAST, Some(grh)) = (destination.is_multicast(), qpn, packet.grh) {
            let sender = Deth::read(&packet.body).map(|deth| deth.source()).filter(|_| from_here);
            for member in self.core.members(grh.destination()) {
                if !member.block_loopback() || sender != Some(member.qpn()) {
                    self.offer(self.core.qp_index(member.qpn().0), false, port, packet);
                }
            }
        } else if for_here && packet.is_management() == (qpn == Qpn::SMI) {
            match (qpn <= Qpn::GSI).then(|| self.special_index(qpn, port)) {
                None => self.offer(self.core.qp_index(qpn.0), false, port, packet),
                Some(Some(index)) => self.offer(index, true, port, packet),
                Some(None) => self.core.serve_mad(port, packet),
            }
        }
    }

    /// A special QP cannot be reached under the number that its driver knows it by.
    fn offer(&mut self, index: u32, special: bool, port: PortNumber, packet: &Packet) {
        self.run_qp(index, |qp, chip| {
            if matches!(qp.service(), Service::Special(_)) == special {
                qp.receive(chip, port, packet);
            }
        });
    }

    pub(super) fn wake(&mut self, index: u32) {
        if self.qps.get_mut(&index).is_some_and(|qp| !std::mem::replace(&mut qp.ready, true)) {
            self.ready.push_back(index);
        }
    }

    /// Lets a QP act, and gives it a turn afterwards.
    pub(super) fn run_qp(&mut self, index: u32, action: impl FnOnce(&mut Qp, &mut View<'_, F>)) {
        self.with_qp(index, action);
        self.wake(index);
    }

    fn with_qp<R>(&mut self, index: u32, action: impl FnOnce(&mut Qp, &mut View<'_, F>) -> R) -> Option<R> {
        let qp = self.qps.get_mut(&index)?;
        let mut view = View::new(&mut self.core, &mut qp.queues);
        let result = action(&mut qp.transport, &mut view);
        if view.fatal {
            qp.transport.fail(&mut view, Some(Event::Fatal));
        }

        let polls = qp.transport.state() == State::Error
            && !qp.transport.attributes.uses_srq
            && !qp.queues.rings_for_receives();
        let timer = match qp.timer {
            _ if !polls => qp.transport.deadline(),
            Some(timer) if !qp.poll_interval.is_zero() => Some(timer),
            _ => {
                qp.poll_interval = (qp.poll_interval * 2).clamp(FIRST_POLL, RAREST_POLL);
                Some(self.core.now + qp.poll_interval)
            }
        };
        if timer != qp.timer {
            if let Some(old) = std::mem::replace(&mut qp.timer, timer) {
                self.timers.remove(&(old, index));
            }
            self.timers.extend(timer.map(|timer| (timer, index)));
        }
        Some(result)
    }
}
