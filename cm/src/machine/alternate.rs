//! Alternate paths, and migration to them.

use bareib_mad::wire::PathRecord;
use bareib_verbs::Qpn;
use bareib_verbs::time::Instant;

use super::input::{Arrival, Dropped, Outcome, mirrored};
use super::{Id, Machine, Ports, Report, Role, Route, State};
use crate::error::{information, private};
use crate::wire::{AlternateStatus, Apr, Kind, Lap};
use crate::{Error, Event};

impl<O: Copy> Machine<'_, O> {
    /// Offers the peer `path` as the connection's alternate.
    pub fn load_alternate(
        &mut self,
        now: Instant,
        id: Id,
        path: &PathRecord,
        private_data: &[u8],
        ports: &impl Ports,
    ) -> Result<(), Error> {
        let place = self.expect(id, |state| state == State::Established)?;
        let entry = &mut self.table[place];
        if path.mtu() < entry.terms.mtu {
            return Err(Error::Invalid("the alternate path's MTU is smaller than the connection's"));
        }
        let route = Route::outgoing(path, entry.terms.pkey, self.node.ack_delay, ports)?;
        let request = Lap(entry.addressed())
            .with_remote_qpn(entry.terms.remote_qpn)
            .with_remote_response_time(entry.patience.response_time)
            .with_path(route.path)
            .with_private_data(private(private_data)?);
        // The primary path's time-out is no less than the delay of the peer's card.
        let ack_timeout = route.path.ack_timeout().max(entry.terms.primary.path.ack_timeout());
        entry.role = Role::Rerouting(Route { path: route.path.with_ack_timeout(ack_timeout), ..route });
        self.ask(now, place, State::AlternateSent, request);
        Ok(())
    }

    /// Answers the peer's alternate path. With [`AlternateStatus::LOADED`] it becomes part of the terms.
    pub fn answer_alternate(
        &mut self,
        id: Id,
        status: AlternateStatus,
        more: &[u8],
        private_data: &[u8],
    ) -> Result<(), Error> {
        let place = self.expect(id, |state| state == State::AlternateReceived)?;
        let entry = &mut self.table[place];
        let (bytes, length) = information(more)?;
        let reply = Apr(entry.addressed())
            .with_status(status)
            .with_information(bytes)
            .with_information_length(length)
            .with_private_data(private(private_data)?);
        if status == AlternateStatus::LOADED {
            entry.terms.alternate = entry.proposed();
        }
        self.send(place, reply);
        self.enter(place, State::Established);
        Ok(())
    }

    /// Takes the card's word that queue pair `qpn` has migrated. Messages follow it to the new path.
    pub fn migrated(&mut self, qpn: Qpn) -> Option<Report<O>> {
        let place = self.by_local_qp(qpn)?;
        let terms = &mut self.table[place].terms;
        terms.primary = terms.alternate.take()?;
        self.report(place, Event::Migrated)
    }

    pub(super) fn on_alternate_request(&mut self, arrival: &Arrival, request: Lap, ports: &impl Ports) -> Outcome<O> {
        let refusal = |status| Apr(mirrored(request.0)).with_status(status);
        let (place, state) = self
            .addressee(request.0)
            .inspect_err(|_| self.answer(arrival, refusal(AlternateStatus::INVALID_COMMUNICATION_ID)))?;
        let entry = &self.table[place];
        if !state.is_connected() {
            return Err(Dropped::Unexpected);
        }
        if entry.last.transaction == arrival.transaction && state == State::AlternateReceived {
            self.repeat(place, &[Kind::MRA]);
            return Err(Dropped::Duplicate);
        }
        // A peer may use one transaction ID for every LAP, so only the same path makes it a repeat.
        let route = Route::incoming(request.path(), entry.terms.pkey, &arrival.from, ports);
        if entry.last.transaction == arrival.transaction
            && entry.last.kind == Kind::APR
            && route.ok() == entry.proposed()
        {
            self.send_again(place);
            return Err(Dropped::Duplicate);
        }
        let status = match route {
            _ if request.remote_qpn() != entry.local_qpn => AlternateStatus::INVALID_QPN,
            _ if !self.node.migrates => AlternateStatus::UNSUPPORTED,
            _ if state != State::Established => AlternateStatus::REJECTED,
            Err(Error::Invalid(_)) => AlternateStatus::INVALID_LID,
            Err(_) => AlternateStatus::INVALID_GID,
            Ok(route) => {
                self.table[place].role = Role::Rerouting(route);
                self.table[place].join(arrival.transaction);
                self.enter(place, State::AlternateReceived);
                return Ok(self.report(place, Event::AlternateRequest(request)));
            }
        };
        self.answer(arrival, refusal(status));
        Err(Dropped::Unexpected)
    }

    pub(super) fn on_alternate_reply(&mut self, arrival: &Arrival, reply: Apr) -> Outcome<O> {
        let (place, state) = self.addressee(reply.0)?;
        let entry = &mut self.table[place];
        if state != State::AlternateSent || entry.last.transaction != arrival.transaction {
            return Err(Dropped::Unexpected);
        }
        if reply.status() == AlternateStatus::LOADED {
            entry.terms.alternate = entry.proposed();
        }
        self.answered(place, State::Established);
        Ok(self.report(place, Event::AlternateReply(Some(reply))))
    }
}
