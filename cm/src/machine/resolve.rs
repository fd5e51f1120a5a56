//! Service ID resolution, on both sides.

use bareib_verbs::Guid;
use bareib_verbs::time::Instant;

use super::input::{Arrival, Dropped, Outcome};
use super::table::{By, Place};
use super::{Id, Machine, Ports, Role, Route, State};
use crate::error::{information, private};
use crate::wire::{ResolveStatus, SidrRep, SidrReq};
use crate::{Error, Event, Resolution, Resolve, ResolveRequest};

impl<O: Copy> Machine<'_, O> {
    /// Asks which datagram queue pair gives a service.
    pub fn resolve(&mut self, now: Instant, id: Id, resolve: &Resolve, ports: &impl Ports) -> Result<(), Error> {
        let place = self.expect(id, |state| state == State::Idle)?;
        let (entry, pkey) = (&mut self.table[place], resolve.path.pkey());
        let request = SidrReq::new()
            .with_request_id(entry.local_id)
            .with_pkey(pkey)
            .with_service(resolve.service)
            .with_private_data(private(resolve.private_data)?);
        let route = Route::outgoing(&resolve.path, pkey, self.node.ack_delay, ports)?;
        (entry.patience, entry.terms.primary, entry.terms.pkey) = (resolve.patience.checked()?, route, pkey);
        self.ask(now, place, State::ResolveSent, request);
        Ok(())
    }

    /// Answers a peer's question, which ends the identifier.
    pub fn answer_resolve(&mut self, id: Id, resolution: &Resolution) -> Result<(), Error> {
        let place = self.expect(id, |state| state == State::ResolveReceived)?;
        let (bytes, length) = information(resolution.information)?;
        let reply = SidrRep::new()
            .with_status(resolution.status)
            .with_qpn(resolution.qpn)
            .with_qkey(resolution.qkey)
            .with_information(bytes)
            .with_information_length(length)
            .with_private_data(private(resolution.private_data)?);
        self.send_resolution(place, reply);
        Ok(())
    }

    pub(super) fn send_resolution(&mut self, place: Place, reply: SidrRep) {
        if let Role::Passive { service, .. } = self.table[place].role {
            self.send(place, reply.with_request_id(self.table[place].remote_id).with_service(service));
        }
        self.enter(place, State::Closed);
    }

    pub(super) fn refuse_resolve(&mut self, arrival: &Arrival, request: &SidrReq, status: ResolveStatus) {
        let reply = SidrRep::new().with_request_id(request.request_id()).with_service(request.service());
        self.answer(arrival, reply.with_status(status));
    }

    pub(super) fn on_resolve_request(&mut self, arrival: &Arrival, request: SidrReq, ports: &impl Ports) -> Outcome<O> {
        let from = &arrival.from;
        // The message names no node, so the sender's address stands in. No real GUID is that small.
        let sender = Guid(u64::from(from.port.0) << u16::BITS | u64::from(from.lid.0));
        if self.table.find(By::RemoteId, (sender.0, request.request_id().0)).is_some() {
            return Err(Dropped::Duplicate);
        }
        let listener = self.listener_for(request.service()).filter(|_| ports.is_member(from.port, request.pkey()));
        let Some(listener) = listener else {
            self.refuse_resolve(arrival, &request, ResolveStatus::UNSUPPORTED);
            return Err(Dropped::Unexpected);
        };
        let place = self.admit(arrival, listener, request.service(), State::ResolveReceived)?;
        let entry = &mut self.table[place];
        (entry.terms.primary, entry.terms.pkey) = (Route::back_to(from), from.pkey);
        (entry.terms.remote_guid, entry.remote_id) = (sender, request.request_id());
        self.table.insert(By::RemoteId, place);
        let request = ResolveRequest { listener: self.id(listener), port: from.port, lid: from.lid, message: request };
        Ok(self.report(place, Event::ResolveRequest(request)))
    }

    pub(super) fn on_resolve_reply(&mut self, reply: SidrRep) -> Outcome<O> {
        let place = self.by_local_id(reply.request_id())?;
        if self.table[place].state != State::ResolveSent {
            return Err(Dropped::Unexpected);
        }
        self.answered(place, State::Closed);
        Ok(self.report(place, Event::Resolved(reply)))
    }
}
