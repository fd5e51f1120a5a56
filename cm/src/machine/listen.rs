//! The passive side: listeners, their backlogs, and accepting.

use core::iter::successors;

use bareib_verbs::time::Instant;
use bareib_verbs::{Qpn, ServiceId};

use super::input::{Arrival, Dropped, Outcome};
use super::table::{By, Place};
use super::{Endpoint, Id, Machine, Ports, Report, Role, Route, State, Terms};
use crate::error::private;
use crate::wire::{Kind, Reason, Rej, Rep, Req, Rtu, Subject, Transport};
use crate::{Error, Event, Listen, Offer, Patience, Request};

impl<O: Copy> Machine<'_, O> {
    /// Makes an idle identifier take the requests that `listen` describes.
    pub fn listen(&mut self, id: Id, listen: Listen) -> Result<(), Error> {
        let place = self.expect(id, |state| state == State::Idle)?;
        if listen.backlog == 0 {
            return Err(Error::Invalid("a backlog of 0 admits no request"));
        }
        if let Some((holder, held)) = self.listeners().find(|(_, held)| held.overlaps(&listen)) {
            return Err(Error::ServiceTaken { holder: self.id(holder), service: held.service, mask: held.mask });
        }
        self.table[place].role = Role::Listener { listen, pending: 0, next: self.first_listener.replace(place) };
        self.enter(place, State::Listening);
        Ok(())
    }

    /// The REP that [`accept`](Self::accept) would send, or its refusal.
    pub(crate) fn reply(&self, id: Id, qp: Endpoint, offer: &Offer) -> Result<Rep, Error> {
        let place = self.expect(id, |state| state == State::RequestReceived)?;
        let terms = self.table[place].terms;
        if qp.transport != terms.transport {
            return Err(Error::Invalid("the queue pair is not of the kind that was asked for"));
        }
        let reply = Rep(self.table[place].addressed())
            .with_guid(self.node.guid)
            .with_qpn(qp.qpn)
            .with_shared_receive(qp.shared_receive)
            .with_flow_control(qp.gives_credits())
            .with_starting_psn(terms.receive_psn)
            .with_responder_resources(terms.responder_resources.min(offer.responder_resources))
            .with_initiator_depth(terms.initiator_depth.min(offer.initiator_depth))
            .with_ack_delay(self.node.ack_delay)
            .with_failover((!self.node.migrates).into())
            .with_rnr_retry_count(offer.checked_rnr_retry_count()?)
            .with_private_data(private(offer.private_data)?);
        self.check_unclaimed(qp.qpn).map(|()| reply)
    }

    /// Accepts a request for queue pair `qp`, which is ready to receive.
    pub fn accept(&mut self, now: Instant, id: Id, qp: Endpoint, offer: &Offer) -> Result<(), Error> {
        let (place, reply) = (id.place, self.reply(id, qp, offer)?);
        self.claim_qp(place, qp.qpn);
        let terms = &mut self.table[place].terms;
        (terms.responder_resources, terms.initiator_depth) = (reply.responder_resources(), reply.initiator_depth());
        self.send(place, reply);
        self.await_answer(now, place, State::ReplySent);
        Ok(())
    }

    /// Retires a request's identifier with no answer, so that the peer asks again.
    pub fn ignore(&mut self, id: Id) -> Result<(), Error> {
        let place = self.expect(id, |state| matches!(state, State::RequestReceived | State::ResolveReceived))?;
        self.table[place].owner = None;
        self.enter(place, State::Closed);
        self.counters.overflowed += 1;
        Ok(())
    }

    /// Takes the card's word that the first packet has reached queue pair `qpn`.
    pub fn first_packet(&mut self, qpn: Qpn) -> Option<Report<O>> {
        let place = self.by_local_qp(qpn).filter(|place| self.table[*place].state == State::ReplySent)?;
        self.answered(place, State::Established);
        self.report(place, Event::Established(None))
    }

    pub(super) fn on_ready(&mut self, ready: Rtu) -> Outcome<O> {
        match self.addressee(ready.0)? {
            (place, State::ReplySent) => {
                self.answered(place, State::Established);
                Ok(self.report(place, Event::Established(Some(ready))))
            }
            (_, state) if state.is_connected() => Err(Dropped::Duplicate),
            _ => Err(Dropped::Unexpected),
        }
    }

    pub(super) fn on_request(&mut self, arrival: &Arrival, request: Req, ports: &impl Ports) -> Outcome<O> {
        if let Some(place) = self.table.find(By::RemoteId, (request.guid().0, request.local_id().0)) {
            match self.table[place].state {
                State::RequestReceived | State::ReplySent => _ = self.repeat(place, &[Kind::MRA, Kind::REP]),
                State::Timewait => self.turn_away(arrival, &request, Reason::STALE_CONNECTION),
                _ => {}
            }
            return Err(Dropped::Duplicate);
        }
        if self.end_stale(arrival.now, request.guid(), request.qpn()) {
            self.turn_away(arrival, &request, Reason::STALE_CONNECTION);
            return Err(Dropped::Unexpected);
        }
        let Some(listener) = self.listener_for(request.service()) else {
            self.turn_away(arrival, &request, Reason::INVALID_SERVICE_ID);
            return Err(Dropped::Unexpected);
        };
        let terms = self.requested_terms(arrival, &request, ports).map_err(|reason| {
            self.turn_away(arrival, &request, reason);
            Dropped::Malformed
        })?;
        let place = self.admit(arrival, listener, request.service(), State::RequestReceived)?;
        let entry = &mut self.table[place];
        entry.terms = Terms { receive_psn: entry.terms.receive_psn, ..terms };
        entry.remote_id = request.local_id();
        entry.patience = Patience { response_time: request.local_response_time(), retries: request.max_retries() };
        self.table.insert(By::RemoteId, place);
        self.table.insert(By::RemoteQp, place);
        let request = Request { listener: self.id(listener), port: arrival.from.port, message: request };
        Ok(self.report(place, Event::Request(request)))
    }

    fn requested_terms(&self, arrival: &Arrival, request: &Req, ports: &impl Ports) -> Result<Terms, Reason> {
        if request.local_id().0 == 0 {
            return Err(Reason::INVALID_COMMUNICATION_ID);
        }
        if request.transport() > Transport::UNRELIABLE || request.extended_transport() != 0 {
            return Err(Reason::INVALID_TRANSPORT);
        }
        request.mtu().bytes().ok_or(Reason::INVALID_MTU)?;
        let route = |path, bad_gid, bad_lid| {
            let route = Route::incoming(path, request.pkey(), &arrival.from, ports);
            route.map_err(|error| if let Error::Invalid(_) = error { bad_lid } else { bad_gid })
        };
        let primary = route(request.primary(), Reason::INVALID_GID, Reason::INVALID_LID)?;
        let alternate = (request.alternate().local_lid().0 != 0 && self.node.migrates)
            .then(|| route(request.alternate(), Reason::INVALID_ALTERNATE_GID, Reason::INVALID_ALTERNATE_LID));
        Ok(Terms {
            transport: request.transport(),
            primary,
            alternate: alternate.transpose()?,
            pkey: request.pkey(),
            mtu: request.mtu(),
            remote_guid: request.guid(),
            remote_qpn: request.qpn(),
            send_psn: request.starting_psn(),
            responder_resources: request.initiator_depth().min(self.node.responder_resources),
            initiator_depth: request.responder_resources().min(self.node.initiator_depth),
            retry_count: request.retry_count(),
            rnr_retry_count: request.rnr_retry_count(),
            ..Terms::default()
        })
    }

    /// Rejects a request that gets no identifier.
    pub(super) fn turn_away(&mut self, arrival: &Arrival, request: &Req, reason: Reason) {
        self.answer(
            arrival,
            Rej::new().with_remote_id(request.local_id()).with_subject(Subject::REQ).with_reason(reason),
        );
    }

    fn listeners(&self) -> impl Iterator<Item = (Place, Listen)> {
        let link = |place: Option<Place>| match self.table[place?].role {
            Role::Listener { listen, next, .. } => Some((place?, listen, next)),
            _ => None,
        };
        successors(link(self.first_listener), move |(.., next)| link(*next)).map(|(place, listen, _)| (place, listen))
    }

    /// No two listeners overlap, so the first match is the only one.
    pub(super) fn listener_for(&self, service: ServiceId) -> Option<Place> {
        self.listeners().find(|(_, listen)| listen.overlaps(&Listen::new(service))).map(|(place, _)| place)
    }

    pub(super) fn stop_listening(&mut self, place: Place) {
        let Role::Listener { next: after, .. } = self.table[place].role else { return };
        let before = self.listeners().map(|(other, _)| other).take_while(|other| *other != place).last();
        match before.map(|before| &mut self.table[before].role) {
            Some(Role::Listener { next, .. }) => *next = after,
            _ => self.first_listener = after,
        }
    }

    /// Makes the identifier for a request, if the listener's backlog and the table have room.
    pub(super) fn admit(
        &mut self,
        arrival: &Arrival,
        listener: Place,
        service: ServiceId,
        state: State,
    ) -> Result<Place, Dropped> {
        let (Role::Listener { listen, pending, next }, Some(owner)) =
            (self.table[listener].role, self.table[listener].owner)
        else {
            return Err(Dropped::Unexpected);
        };
        if pending >= listen.backlog {
            return Err(Dropped::Overflow);
        }
        let place = self.create(owner).map_err(|_| Dropped::Overflow)?.place;
        self.table[listener].role = Role::Listener { listen, pending: pending + 1, next };
        self.table[place].role = Role::Passive { listener: Some(self.id(listener)), service };
        self.table[place].join(arrival.transaction);
        self.enter(place, state);
        Ok(place)
    }

    pub(super) fn leave_backlog(&mut self, place: Place) {
        if let Role::Passive { listener, .. } = &mut self.table[place].role
            && let Some(listener) = listener.take()
            && self.owned(listener).is_ok()
            && let Role::Listener { pending, .. } = &mut self.table[listener.place].role
        {
            *pending -= 1;
        }
    }
}
