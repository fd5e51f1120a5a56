//! The active side, and the steps of the handshake that both sides take.

use bareib_verbs::time::Instant;
use bareib_verbs::{Guid, Qpn};

use super::input::{Arrival, Dropped, Outcome, mirrored};
use super::route::LONGEST_TIME;
use super::table::{By, Place};
use super::{Endpoint, Id, Machine, Ports, Route, State, Terms};
use crate::error::private;
use crate::wire::{Kind, Mra, Reason, Rej, Rep, Req, Rtu, Subject, Transport};
use crate::{Connect, Error, Event, Offer, Patience};

/// The largest count of retries that a queue pair takes.
const MAX_QP_RETRIES: u8 = 7;

impl Endpoint {
    /// A shared queue's receives cannot be promised to one peer.
    pub(super) fn gives_credits(&self) -> bool {
        self.transport == Transport::RELIABLE && !self.shared_receive
    }
}

impl Offer<'_> {
    pub(super) fn checked_rnr_retry_count(&self) -> Result<u8, Error> {
        Error::check_most("the RNR retry count", self.rnr_retry_count, MAX_QP_RETRIES)
    }
}

impl Patience {
    pub(super) fn checked(self) -> Result<Self, Error> {
        Error::check_most("the response time", self.response_time, LONGEST_TIME)?;
        Error::check_most("the count of retries", self.retries, 15).map(|_| self)
    }
}

impl<O: Copy> Machine<'_, O> {
    /// Asks for a connection for queue pair `qp`.
    pub fn connect(
        &mut self,
        now: Instant,
        id: Id,
        qp: Endpoint,
        connect: &Connect,
        ports: &impl Ports,
    ) -> Result<(), Error> {
        let place = self.expect(id, |state| state == State::Idle)?;
        let terms = Terms { receive_psn: self.table[place].terms.receive_psn, ..self.propose(qp, connect, ports)? };
        let patience = connect.patience.checked()?;
        let request = Req(self.table[place].addressed())
            .with_service(connect.service)
            .with_guid(self.node.guid)
            .with_qpn(qp.qpn)
            .with_transport(qp.transport)
            .with_shared_receive(qp.shared_receive)
            .with_flow_control(qp.gives_credits())
            .with_starting_psn(terms.receive_psn)
            .with_responder_resources(terms.responder_resources)
            .with_initiator_depth(terms.initiator_depth)
            .with_retry_count(terms.retry_count)
            .with_rnr_retry_count(connect.offer.checked_rnr_retry_count()?)
            .with_remote_response_time(patience.response_time)
            .with_local_response_time(patience.response_time)
            .with_max_retries(patience.retries)
            .with_pkey(terms.pkey)
            .with_mtu(terms.mtu)
            .with_primary(terms.primary.path)
            .with_alternate(terms.alternate.unwrap_or_default().path)
            .with_private_data(private(connect.offer.private_data)?);
        self.check_unclaimed(qp.qpn)?;
        self.claim_qp(place, qp.qpn);
        self.table[place].terms = terms;
        self.table[place].patience = patience;
        self.ask(now, place, State::RequestSent, request);
        Ok(())
    }

    /// This end's half of the terms of a connection that has not been asked for yet.
    fn propose(&self, qp: Endpoint, connect: &Connect, ports: &impl Ports) -> Result<Terms, Error> {
        let pkey = connect.path.pkey();
        let route = |record| Route::outgoing(record, pkey, self.node.ack_delay, ports);
        let mtu = connect.path.mtu().min(connect.alternate.unwrap_or(connect.path).mtu());
        mtu.bytes().ok_or(Error::Invalid("the path has no valid MTU"))?;
        let reads = |offered: u8, most| if qp.transport == Transport::RELIABLE { offered.min(most) } else { 0 };
        Ok(Terms {
            transport: qp.transport,
            primary: route(&connect.path)?,
            alternate: connect.alternate.as_ref().map(route).transpose()?,
            pkey,
            mtu,
            responder_resources: reads(connect.offer.responder_resources, self.node.responder_resources),
            initiator_depth: reads(connect.offer.initiator_depth, self.node.initiator_depth),
            retry_count: Error::check_most("the retry count", connect.retry_count, MAX_QP_RETRIES)?,
            ..Terms::default()
        })
    }

    /// Confirms the peer's reply, which establishes the connection.
    pub fn confirm(&mut self, id: Id, private_data: &[u8]) -> Result<(), Error> {
        let place = self.expect(id, |state| state == State::ReplyReceived)?;
        self.send(place, Rtu(self.table[place].addressed()).with_private_data(private(private_data)?));
        self.enter(place, State::Established);
        Ok(())
    }

    /// Tells the peer that the answer to its REQ, REP or LAP takes up to `service_time`.
    pub fn delay(&mut self, id: Id, service_time: u8, private_data: &[u8]) -> Result<(), Error> {
        let place = self.expect(id, |_| true)?;
        let subject = match self.table[place].state {
            State::RequestReceived => Subject::REQ,
            State::ReplyReceived => Subject::REP,
            State::AlternateReceived => Subject::OTHER,
            state => return Err(Error::WrongState(state)),
        };
        let delay = Mra(self.table[place].addressed())
            .with_subject(subject)
            .with_service_time(Error::check_most("the service time", service_time, LONGEST_TIME)?)
            .with_private_data(private(private_data)?);
        self.send(place, delay);
        Ok(())
    }

    pub(super) fn on_delay(&mut self, arrival: &Arrival, delay: Mra) -> Outcome<O> {
        let (place, state) = self.addressee(delay.0)?;
        let awaited = [
            (State::RequestSent, Subject::REQ),
            (State::ReplySent, Subject::REP),
            (State::AlternateSent, Subject::OTHER),
        ];
        if !awaited.contains(&(state, delay.subject())) {
            return Err(Dropped::Unexpected);
        }
        // Each retry draws another MRA. Honouring those would let a peer keep us waiting for ever.
        if self.table[place].service_time.is_some() {
            return Err(Dropped::Duplicate);
        }
        self.table[place].service_time = Some(delay.service_time());
        self.restart_timer(arrival.now, place);
        Ok(self.report(place, Event::Delayed(delay)))
    }

    pub(super) fn on_reply(&mut self, arrival: &Arrival, reply: Rep) -> Outcome<O> {
        let refusal = |reason| Rej(mirrored(reply.0)).with_subject(Subject::REP).with_reason(reason);
        let (place, state) =
            self.addressee(reply.0).inspect_err(|_| self.answer(arrival, refusal(Reason::INVALID_COMMUNICATION_ID)))?;
        if state != State::RequestSent {
            if !self.repeat(place, &[Kind::MRA, Kind::RTU, Kind::REJ]) && state.is_connected() {
                self.answer(arrival, Rtu(mirrored(reply.0)));
            }
            return Err(Dropped::Duplicate);
        }
        let known = self.table.find(By::RemoteId, (reply.guid().0, reply.local_id().0)).is_some();
        if self.end_stale(arrival.now, reply.guid(), reply.qpn()) || known {
            self.send(place, refusal(Reason::STALE_CONNECTION));
            self.enter(place, State::Closed);
            return Ok(self.report(place, Event::Rejected(refusal(Reason::STALE_CONNECTION))));
        }
        self.table[place].remote_id = reply.local_id();
        let terms = &mut self.table[place].terms;
        *terms = Terms {
            primary: terms.primary.with_ack_delay(reply.ack_delay()),
            alternate: terms
                .alternate
                .filter(|_| reply.failover() == 0)
                .map(|route| route.with_ack_delay(reply.ack_delay())),
            remote_guid: reply.guid(),
            remote_qpn: reply.qpn(),
            send_psn: reply.starting_psn(),
            responder_resources: terms.responder_resources.min(reply.initiator_depth()),
            initiator_depth: terms.initiator_depth.min(reply.responder_resources()),
            rnr_retry_count: reply.rnr_retry_count(),
            ..*terms
        };
        self.table.insert(By::RemoteId, place);
        self.table.insert(By::RemoteQp, place);
        self.answered(place, State::ReplyReceived);
        Ok(self.report(place, Event::Reply(reply)))
    }

    /// Ends the connection, if there is one, to a queue pair that the peer now offers anew.
    pub(super) fn end_stale(&mut self, now: Instant, guid: Guid, qpn: Qpn) -> bool {
        let Some(place) = self.table.find(By::RemoteQp, (guid.0, qpn.0)) else { return false };
        let state = self.table[place].state;
        if state.is_connected() {
            self.request_disconnect(now, place, [0; _]);
        } else if state.is_open() {
            // Through its timer, since one message yields one event, and that may be another's.
            self.table[place].retries_left = 0;
            self.table.set_timer(place, now);
        }
        true
    }

    pub(super) fn by_local_qp(&self, qpn: Qpn) -> Option<Place> {
        self.table.find(By::LocalQp, (0, qpn.0))
    }

    pub(super) fn check_unclaimed(&self, qpn: Qpn) -> Result<(), Error> {
        self.by_local_qp(qpn).map_or(Ok(()), |_| Err(Error::QpInUse))
    }

    pub(super) fn claim_qp(&mut self, place: Place, qpn: Qpn) {
        self.table[place].local_qpn = qpn;
        self.table.insert(By::LocalQp, place);
    }
}
