//! Sorting what arrives, in interrupt context.

use bareib_verbs::driver::Driver;
use bareib_verbs::wire::Grh;
use bareib_verbs::{Completion, CqHandler, CqRef, Direction, Interrupt, Outcome, PKey, QpKind, Qpn, Source, Status};

use super::Agent;
use super::firmware::Job;
use super::queues::RECEIVE_SIZE;
use crate::wire::{Class, Mad, MadStatus, Method, SmpAttribute, response};
use crate::{Peer, directed};

impl<D: Driver> CqHandler<D> for Agent<D> {
    fn completion(&self, interrupt: &Interrupt, cq: CqRef<D>) {
        let mut room = false;
        cq.drain(|completion| {
            room |= completion.direction == Direction::Send;
            match completion.result {
                Ok(Outcome::Received(received)) => self.received(interrupt, received.source, completion),
                Ok(_) => {}
                Err(failure) => {
                    let mut tables = self.tables.lock();
                    tables.counters.failed += u64::from(failure.status != Status::Flushed);
                    tables.stalled = true;
                }
            }
        });
        if room { self.announce_room(interrupt) } else { self.changed.notify() }
    }
}

impl<D: Driver> Agent<D> {
    pub(super) fn announce_room(&self, interrupt: &Interrupt) {
        self.handlers().for_each(|handler| handler.room(interrupt));
        self.changed.notify();
    }

    fn received(&self, interrupt: &Interrupt, source: Source, mut completion: Completion<D>) {
        let Some(mut buffer) = completion.buffers.pop() else { return };
        let datagram = buffer
            .split_first_chunk()
            .and_then(|(grh, mad)| self.check(completion.qp.kind().ok()?, source, Grh(*grh), Mad::read(mad)?));
        // It fails only if the queue pair has been retired, or is being restarted and will be filled.
        let _ = buffer.set_len(RECEIVE_SIZE).map(|()| completion.qp.post_receive([buffer]));
        self.count(|counters| &mut counters.received);
        match datagram {
            Some(job) => self.sort(interrupt, job),
            None => self.count(|counters| &mut counters.malformed),
        }
    }

    fn check(&self, kind: QpKind, source: Source, grh: Grh, mad: Mad) -> Option<Job> {
        let (port, on_smi) = (kind.special_port()?, matches!(kind, QpKind::Smi(_)));
        // Answers leave by the queue pair that matches the sender's, so the two must be of a kind.
        if mad.base_version() != Mad::BASE_VERSION
            || mad.class().is_subnet() != on_smi
            || (source.qpn == Qpn::SMI) != on_smi
        {
            return None;
        }
        let pkey = if on_smi { PKey::DEFAULT } else { self.device.pkey(port, source.pkey_index)? };
        Some(Job { from: Peer::sender(port, &source, pkey, grh), source, mad: directed::arrive(&mad, port)? })
    }

    fn sort(&self, interrupt: &Interrupt, job: Job) {
        let Job { from, mad, .. } = &job;
        let method = mad.method();
        if method.is_response() && self.complete_exchange(mad) {
            return;
        }
        let is_firmwares = mad.class() == Class::PERFORMANCE
            || mad.class().is_subnet() && SmpAttribute(mad.attribute()) != SmpAttribute::SM_INFO;
        match method {
            // The firmware raises a trap by sending it to us, from no LID.
            Method::TRAP if from.lid.0 == 0 => self.forward_trap(from, mad),
            Method::GET | Method::SET | Method::TRAP_REPRESS if is_firmwares => {
                if self.tables.lock().for_firmware.push_back(job).is_err() {
                    self.count(|counters| &mut counters.overflowed);
                }
            }
            _ => self.deliver(interrupt, from, mad),
        }
    }

    fn forward_trap(&self, from: &Peer, trap: &Mad) {
        match self.device.port(from.port) {
            Ok(port) if port.sm_lid.is_unicast() => {
                let manager = Peer {
                    qpn: from.qpn,
                    service_level: port.sm_service_level,
                    ..Peer::general(from.port, port.sm_lid)
                };
                self.reply(&manager, trap);
            }
            _ => self.count(|counters| &mut counters.unclaimed),
        }
    }

    fn deliver(&self, interrupt: &Interrupt, from: &Peer, mad: &Mad) {
        let wanted = (from.port, if mad.class().is_subnet() { Class::SUBNET } else { mad.class() });
        let held = self.tables.lock().classes.iter().find(|held| (held.port, held.class) == wanted).copied();
        if let Some(held) = held {
            return held.handler.receive(interrupt, from, mad);
        }
        self.count(|counters| &mut counters.unclaimed);
        if let Method::GET | Method::SET = mad.method() {
            self.reply(from, &response(mad, MadStatus::BAD_ATTRIBUTE));
        }
    }
}
