//! A connection's CM ID and QP, from the connection request until the connection has drained.

use bareib_cm::{IdRef, Reject};
use bareib_verbs::Qp;
use bareib_verbs::driver::Driver;
use heapless::Vec;

use super::control_plane::ControlPlane;
use super::handlers::{CmContext, ConnectionKey, PendingLogin};
use crate::poll_group::{ConnectionEvents, ConnectionId};
use crate::protocol::{Login, ReceiveSource};
use crate::{DisconnectReason, Endpoints, Event, Limits};

/// The maximum depth of a connection without an SRQ, which takes that many receive buffers for itself.
const MAX_DEDICATED_DEPTH: u16 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CmState {
    Requested,
    Accepted,
    Established,
    Ready,
    Closing,
    Detached,
}

/// The firmware commands that a card's task runs for a connection.
pub enum WorkItem {
    /// Creates the QP, moves it to RTR and sends the REP.
    Accept,
    MoveToRts,
    /// Destroys the QP and the CM ID.
    Detach,
}

pub struct CmConnection<D: Driver> {
    pub id: IdRef<D>,
    pub qp: Option<Qp<'static, D>>,
    pub card: u8,
    pub state: CmState,
    pub private_data: Vec<u8, 64>,
    is_queued: bool,
}

impl<D: Driver> ControlPlane<D> {
    /// Asks the request's protocol, and then opens a connection or rejects the request.
    pub(super) fn handle_login(&mut self, PendingLogin { card: card_index, protocol, id, request }: PendingLogin<D>) {
        let (context, initiator) = (&mut self.context, request.message.primary().local_gid().guid());
        let endpoints = Endpoints { protocol, initiator, card: id.manager().device().guid(), port: request.port };
        let card = self.cards[usize::from(card_index)].as_mut().filter(|card| !card.is_leaving);
        let (receives, max_depth) = match &card {
            // No connection gets more than half of an SRQ.
            Some(card) if card.srq_depth != 0 => {
                let total = card.srq_depth * card.srqs.len() as u16;
                (ReceiveSource::Shared(total), (card.srq_depth / 2).max(Limits::MIN.depth))
            }
            _ => {
                let quota = card.as_ref().map(|card| card.service.shared_receives).filter(|quota| *quota != 0);
                let quota = quota.unwrap_or(u16::MAX);
                (ReceiveSource::Dedicated(quota), context.get_receive_quota(endpoints, quota).min(MAX_DEDICATED_DEPTH))
            }
        };
        let service = match &card {
            None => Err("the target is stopping"),
            Some(card) if !card.service.offers(protocol, request.port) => Err("the port does not serve that"),
            Some(_) if request.message.responder_resources() == 0 => Err("it serves no RDMA reads"),
            Some(_) => Ok(()),
        };
        let connection = service.and_then(|()| match max_depth < Limits::MIN.depth {
            true => Err("the target has no commands to spare for its receive queue"),
            false => context.find_free_connection(initiator),
        });
        let max_depth = max_depth.min(context.limits.depth);
        let login = Login { endpoints, request: &request.message, connection, max_depth, receives };
        let acceptance = match self.protocols.get_mut(protocol).accept_connection(context, &login) {
            Ok(acceptance) => acceptance,
            // Without an answer the initiator sends its REQ again, by when its closing connections have drained.
            Err(_) if service.is_ok() && connection.is_err() && context.has_closing_connection(initiator) => {
                return id.ignore().unwrap_or_else(|_| id.retire());
            }
            Err(refusal) => {
                context.log_refusal(endpoints, &[], refusal.reason);
                // It fails only if the initiator has given up.
                let _ = id.into_owner().reject(&Reject::consumer(&refusal.private_data));
                return;
            }
        };
        let (Ok(connection), Some(card)) = (connection, card) else {
            unreachable!("a protocol accepted a login that has no connection")
        };
        let is_dedicated = matches!(receives, ReceiveSource::Dedicated(_));
        context.open_connection(endpoints, &acceptance, if is_dedicated { acceptance.depth.min(max_depth) } else { 0 });
        card.connection_count += 1;
        let key = ConnectionKey { cpu: context.get_connection(connection).cpu, id: connection };
        if id.set_context(CmContext::Connection(key).encode()).is_err() {
            context.close_connection(connection, DisconnectReason::Unfinished);
        }
        let (state, private_data) = (CmState::Requested, acceptance.private_data);
        self.connections[connection] =
            Some(CmConnection { id, qp: None, card: card_index, state, private_data, is_queued: false });
        self.queue_work(connection, state);
    }

    pub(super) fn handle_connection_events(&mut self, id: ConnectionId, events: ConnectionEvents) {
        let endpoints = self.context.get_connection(id).endpoints;
        if let Some(reason) = events.close_reason {
            self.context.close_connection(id, reason);
            self.context.log_event(Event::Disconnected(endpoints, reason));
            self.protocols.get_mut(endpoints.protocol).handle_disconnect(&mut self.context, id);
            self.queue_work(id, CmState::Closing);
        } else if events.is_drained {
            self.protocols.get_mut(endpoints.protocol).handle_drained(&mut self.context, id);
            self.free_connection(id);
        } else if events.is_established {
            self.queue_work(id, CmState::Established);
        }
    }

    fn free_connection(&mut self, id: ConnectionId) {
        self.context.free_connection(id);
        if let Some(card) = self.connections[id].take().and_then(|it| self.cards[usize::from(it.card)].as_mut()) {
            card.connection_count -= 1;
        }
        self.has_card_work = true;
        // These may have been waiting for it as their predecessor.
        for other in self.connections.keys() {
            if self.connections[other].as_ref().is_some_and(|connection| connection.state == CmState::Requested) {
                self.queue_work(other, CmState::Requested);
            }
        }
    }

    fn queue_work(&mut self, id: ConnectionId, state: CmState) {
        let Some(connection) = &mut self.connections[id] else { return };
        connection.state = state;
        if let Some(card) = &mut self.cards[usize::from(connection.card)]
            && !core::mem::replace(&mut connection.is_queued, true)
        {
            card.work_queue.push_back(&mut self.work_links, id);
            self.has_card_work = true;
        }
    }

    pub(super) fn pop_work_item(&mut self, card: u8) -> Option<(ConnectionKey, IdRef<D>, WorkItem)> {
        loop {
            let id = self.cards[usize::from(card)].as_mut()?.work_queue.pop_front(&self.work_links)?;
            let connection = self.connections[id].as_mut()?;
            connection.is_queued = false;
            let item;
            (connection.state, item) = match connection.state {
                CmState::Closing => (CmState::Detached, WorkItem::Detach),
                CmState::Requested if !self.context.has_predecessor(id) => (CmState::Accepted, WorkItem::Accept),
                CmState::Established => (CmState::Ready, WorkItem::MoveToRts),
                _ => continue,
            };
            return Some((ConnectionKey { cpu: self.context.get_connection(id).cpu, id }, connection.id, item));
        }
    }

    /// The connection's QP has reached RTS.
    pub(super) fn handle_connected(&mut self, id: ConnectionId) {
        if self.context.mark_connected(id) {
            let endpoints = self.context.get_connection(id).endpoints;
            self.context.log_event(Event::Connected(endpoints));
            self.protocols.get_mut(endpoints.protocol).handle_connected(&mut self.context, id);
        }
    }

    /// Closes the connections of a card, after which its task ends.
    pub fn leave_card(&mut self, card: u8, reason: DisconnectReason) {
        self.cards[usize::from(card)].iter_mut().for_each(|card| card.is_leaving = true);
        self.has_card_work = true;
        let connections = &self.connections;
        self.context.close_connections(reason, |id, _| connections[id].as_ref().is_some_and(|it| it.card == card));
    }
}
