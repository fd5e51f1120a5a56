//! The ways that an identifier ends: rejection, disconnection and retirement.

use bareib_verbs::Guid;
use bareib_verbs::time::Instant;

use super::input::{Arrival, Dropped, Outcome, mirrored};
use super::table::{By, Place};
use super::{Id, Machine, State};
use crate::error::{information, private};
use crate::wire::{Drep, Dreq, Kind, Reason, Rej, ResolveStatus, SidrRep, Subject};
use crate::{Error, Event, Reject};

impl<O: Copy> Machine<'_, O> {
    /// Refuses a request or reply, or gives up a connection that is not established yet.
    pub fn reject(&mut self, now: Instant, id: Id, reject: &Reject) -> Result<(), Error> {
        let place = self.expect(id, |state| state.is_open() && !state.is_connected())?;
        let (bytes, length) = information(reject.information)?;
        let message = Rej(self.table[place].addressed())
            .with_reason(reject.reason)
            .with_information(bytes)
            .with_information_length(length)
            .with_private_data(private(reject.private_data)?);
        self.send_rejection(now, place, message);
        Ok(())
    }

    /// Asks to end a connection, or agrees to the peer's asking.
    pub fn disconnect(&mut self, now: Instant, id: Id, private_data: &[u8]) -> Result<(), Error> {
        let place = self.expect(id, |state| state.is_connected() || state == State::DisconnectReceived)?;
        match self.table[place].state {
            State::DisconnectReceived => self.agree_to_disconnect(now, place, private(private_data)?),
            _ => self.request_disconnect(now, place, private(private_data)?),
        }
        Ok(())
    }

    /// Makes `id` stale and stops its events. The peer is told whatever the state calls for.
    pub fn retire(&mut self, now: Instant, id: Id) -> Result<O, Error> {
        let (owner, place) = (self.owner(id)?, id.place);
        self.table[place].owner = None;
        match self.table[place].state {
            State::Idle | State::ResolveSent | State::Closed => self.enter(place, State::Closed),
            State::Listening => {
                self.stop_listening(place);
                self.enter(place, State::Closed);
            }
            State::RequestSent => self.give_up(now, place),
            State::RequestReceived | State::ReplySent | State::ReplyReceived => {
                self.send_rejection(now, place, Rej(self.table[place].addressed()).with_reason(Reason::CONSUMER));
            }
            State::Established | State::AlternateSent | State::AlternateReceived => {
                self.request_disconnect(now, place, [0; _]);
            }
            State::DisconnectReceived => self.agree_to_disconnect(now, place, [0; _]),
            State::ResolveReceived => self.send_resolution(place, SidrRep::new().with_status(ResolveStatus::REJECTED)),
            State::DisconnectSent | State::Timewait => {}
        }
        Ok(owner)
    }

    /// Stops waiting. The GUID lets a peer that has not told us its ID find the connection by ours.
    pub(super) fn give_up(&mut self, now: Instant, place: Place) {
        let message = Rej(self.table[place].addressed())
            .with_reason(Reason::TIMEOUT)
            .with_guid(self.node.guid)
            .with_information_length(size_of::<Guid>() as u8);
        self.send_rejection(now, place, message);
    }

    fn send_rejection(&mut self, now: Instant, place: Place, message: Rej) {
        let subject = match self.table[place].state {
            State::RequestReceived => Subject::REQ,
            State::ReplyReceived => Subject::REP,
            _ => Subject::OTHER,
        };
        self.send(place, message.with_subject(subject));
        self.end_rejected(now, place);
    }

    /// Until a REP has passed, no queue pair can have sent anything that timewait would outlast.
    fn end_rejected(&mut self, now: Instant, place: Place) {
        match self.table[place].state {
            State::RequestSent | State::RequestReceived => self.enter(place, State::Closed),
            _ => self.enter_timewait(now, place),
        }
    }

    pub(super) fn on_reject(&mut self, arrival: &Arrival, reject: Rej) -> Outcome<O> {
        let by_sender = || self.table.find(By::RemoteId, (reject.guid().0, reject.local_id().0));
        let place = match self.addressee(reject.0) {
            Ok((place, _)) => place,
            Err(_) if reject.reason() == Reason::TIMEOUT => by_sender().ok_or(Dropped::Unexpected)?,
            Err(dropped) => return Err(dropped),
        };
        let state = self.table[place].state;
        if !state.is_open() && state != State::DisconnectSent {
            return Err(Dropped::Unexpected);
        }
        self.table[place].unsent = false;
        self.end_rejected(arrival.now, place);
        Ok(self.report(place, Event::Rejected(reject)))
    }

    pub(super) fn request_disconnect(&mut self, now: Instant, place: Place, private_data: [u8; 220]) {
        let entry = &self.table[place];
        let request = Dreq(entry.addressed()).with_remote_qpn(entry.terms.remote_qpn).with_private_data(private_data);
        self.ask(now, place, State::DisconnectSent, request);
    }

    fn agree_to_disconnect(&mut self, now: Instant, place: Place, private_data: [u8; 224]) {
        self.send(place, Drep(self.table[place].addressed()).with_private_data(private_data));
        self.enter_timewait(now, place);
    }

    pub(super) fn on_disconnect_request(&mut self, arrival: &Arrival, request: Dreq) -> Outcome<O> {
        let bare_reply = Drep(mirrored(request.0));
        let (place, state) = self.addressee(request.0).inspect_err(|_| self.answer(arrival, bare_reply))?;
        if request.remote_qpn() != self.table[place].local_qpn {
            return Err(Dropped::Unexpected);
        }
        match state {
            State::RequestSent | State::RequestReceived => Err(Dropped::Unexpected),
            State::DisconnectReceived => Err(Dropped::Duplicate),
            State::Timewait => {
                if !self.repeat(place, &[Kind::DREP]) {
                    self.answer(arrival, bare_reply);
                }
                Err(Dropped::Duplicate)
            }
            _ => {
                self.table[place].join(arrival.transaction);
                self.enter(place, State::DisconnectReceived);
                if self.table[place].owner.is_none() {
                    self.agree_to_disconnect(arrival.now, place, [0; _]);
                }
                Ok(self.report(place, Event::DisconnectRequest(request)))
            }
        }
    }

    pub(super) fn on_disconnect_reply(&mut self, arrival: &Arrival, reply: Drep) -> Outcome<O> {
        match self.addressee(reply.0)? {
            (place, State::DisconnectSent) => {
                self.table[place].unsent = false;
                self.enter_timewait(arrival.now, place);
                Ok(self.report(place, Event::Disconnected(Some(reply))))
            }
            // After two DREQs have crossed, each end still gets the other's DREP.
            (_, State::DisconnectReceived | State::Timewait) => Err(Dropped::Duplicate),
            _ => Err(Dropped::Unexpected),
        }
    }
}
