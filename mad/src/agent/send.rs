//! Sending, and waiting for responses.

use bareib_verbs::driver::Driver;
use bareib_verbs::time::Clock;
use bareib_verbs::{Destination, Gid, PortNumber, QKey, Qpn, Wait};

use super::Agent;
use crate::wire::{Class, Mad, MadStatus, MemberRecord, Method, PathRecord};
use crate::{Error, Exchange, GroupQuery, PathQuery, Peer, Retry, Step, directed};

/// A request of our own.
pub enum Pending {
    Asked(Mad),
    Answered(Mad),
}

/// Holds a place in the table of exchanges, and frees it however the wait ends.
struct Place<'a, D: Driver> {
    agent: &'a Agent<D>,
    index: usize,
}

impl<D: Driver> Drop for Place<'_, D> {
    fn drop(&mut self) {
        self.agent.tables.lock().exchanges[self.index] = None;
        self.agent.changed.notify();
    }
}

impl<D: Driver> Agent<D> {
    /// Sends a datagram from any context. After [`Error::NoBuffer`], handlers are told of new [room](super::ClassHandler::room).
    pub fn try_send(&self, to: &Peer, mad: &Mad) -> Result<(), Error> {
        let mad = directed::depart(mad, to.port).ok_or(Error::BadRoute(to.port))?;
        let (address, pkey_index) = to.locate(self.device)?;
        let qkey = if to.qpn == Qpn::SMI { QKey(0) } else { QKey::GSI };
        let destination = Destination { handle: self.device.address_handle(address)?, qpn: to.qpn, qkey, pkey_index };
        self.queues.lock().as_ref().ok_or(Error::Stopped)?.post(to.port, &destination, &mad)?;
        self.count(|counters| &mut counters.sent);
        Ok(())
    }

    /// Sends a response if it can go now. If not, that is counted, and the requester asks again.
    pub fn reply(&self, to: &Peer, mad: &Mad) {
        if self.try_send(to, mad).is_err() {
            self.count(|counters| &mut counters.failed);
        }
    }

    /// Sends a datagram, waiting for the next send completion if no buffer is free.
    pub async fn send(&self, wait: Wait, to: &Peer, mad: &Mad) -> Result<(), Error> {
        self.changed.until(wait, || Some(self.try_send(to, mad)).filter(|sent| *sent != Err(Error::NoBuffer))).await
    }

    /// Sends a request under a new transaction ID until it has a response, of whatever status.
    pub async fn request(&self, wait: Wait, to: &Peer, request: &Mad, retry: Retry) -> Result<Mad, Error> {
        if request.class() == Class::SUBNET_DIRECTED && request.hop_count() == 0 {
            return Ok(self.device.process_mad(wait, to.port, request, None).await?.with_returning(true));
        }
        let (place, request) = self.changed.until(wait, || self.begin_exchange(request)).await;
        let answer = || match self.tables.lock().exchanges[place.index] {
            Some(Pending::Answered(response)) => Some(response),
            _ => None,
        };
        let mut exchange = Exchange::new(retry);
        loop {
            let (deadline, send) = match exchange.poll(self.device.now()) {
                Step::Send(deadline) => (deadline, true),
                Step::Wait(deadline) => (deadline, false),
                Step::TimedOut => return Err(Error::TimedOut { class: request.class(), lid: to.lid }),
            };
            let attempt = async {
                if send {
                    self.send(wait, to, &request).await?;
                }
                Ok(self.changed.until(wait, answer).await)
            };
            if let Ok(outcome) = self.device.timeout(wait, deadline - self.device.now(), attempt).await {
                return outcome;
            }
        }
    }

    /// Asks the subnet administrator for a path from `port`, which must be active.
    pub async fn path(&self, wait: Wait, port: PortNumber, query: &PathQuery) -> Result<PathRecord, Error> {
        query.result(&self.ask_administrator(wait, port, &|own| query.request(own), query.retry).await?)
    }

    /// Has the subnet administrator bring a group's datagrams to `port`, which must be active.
    ///
    /// The administrator may forget this at any port event. A queue pair gets them once it has attached.
    pub async fn join(&self, wait: Wait, port: PortNumber, query: &GroupQuery) -> Result<MemberRecord, Error> {
        query.result(&self.ask_administrator(wait, port, &|own| query.request(Method::SET, own), query.retry).await?)
    }

    /// Undoes [`join`](Self::join), for every user of the port.
    pub async fn leave(&self, wait: Wait, port: PortNumber, query: &GroupQuery) -> Result<(), Error> {
        let request = |own| query.request(Method::DELETE, own);
        match self.ask_administrator(wait, port, &request, query.retry).await?.status() {
            MadStatus::OK => Ok(()),
            status => Err(Error::Refused(status)),
        }
    }

    /// `request` is given the port's GID.
    async fn ask_administrator(
        &self,
        wait: Wait,
        port: PortNumber,
        request: &dyn Fn(Gid) -> Mad,
        retry: Retry,
    ) -> Result<Mad, Error> {
        let own = self.device.wait_for_port(wait, port, Default::default()).await?;
        let administrator = Peer { service_level: own.sm_service_level, ..Peer::general(port, own.sm_lid) };
        self.request(wait, &administrator, &request(own.gid()), retry).await
    }

    fn begin_exchange(&self, request: &Mad) -> Option<(Place<'_, D>, Mad)> {
        let mut tables = self.tables.lock();
        let index = tables.exchanges.iter().position(Option::is_none)?;
        tables.transaction = tables.transaction.wrapping_add(1);
        let request = request.with_transaction(tables.transaction);
        tables.exchanges[index] = Some(Pending::Asked(request));
        Some((Place { agent: self, index }, request))
    }

    /// Gives `response` to the request that waits for it, if one does.
    pub(super) fn complete_exchange(&self, response: &Mad) -> bool {
        let mut tables = self.tables.lock();
        let awaits =
            |pending: &&mut Pending| matches!(pending, Pending::Asked(asked) if Exchange::is_answer(asked, response));
        let pending = tables.exchanges.iter_mut().flatten().find(awaits);
        pending.map(|pending| *pending = Pending::Answered(*response)).is_some()
    }
}
