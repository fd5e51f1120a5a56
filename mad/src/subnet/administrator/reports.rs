//! Subscriptions, and the reports that are repeated until each subscriber has confirmed them.

use bareib_verbs::time::{Duration, Instant};
use bareib_verbs::{Gid, Lid, Qpn};
use heapless::Vec;

use super::query::Query;
use super::{QUOTA, Records, Send};
use crate::subnet::MAX_NODES;
use crate::subnet::topology::Node;
use crate::wire::{InformInfo, Mad, MadStatus, Method, Notice, NoticeType, Report, SaAttribute, SaMad, TrapNumber};
use crate::{Exchange, Peer, Retry, Step};

/// A set of subscriptions, by their places.
type Audience = u128;

/// `srp_daemon` makes two for each port.
const MAX_SUBSCRIPTIONS: usize = Audience::BITS as usize;
const RETRY: Retry = Retry { interval: Duration::from_secs(1), tries: 4 };

#[derive(Clone, Copy)]
struct Subscription {
    peer: Peer,
    info: InformInfo,
    /// Whether it let its last report go unconfirmed. A program that is killed does not unsubscribe.
    deaf: bool,
}

struct Announcement {
    report: Report,
    /// With a subscription's place added, the transaction of the report to it.
    transaction: u64,
    unconfirmed: Audience,
    /// Those to whom the present try has yet to go.
    unsent: Audience,
    exchange: Exchange,
}

#[derive(Default)]
pub struct Reports {
    subscriptions: Vec<Option<Subscription>, MAX_SUBSCRIPTIONS>,
    /// Oldest first. All the ports of a subnet can arrive at once.
    announcements: Vec<Announcement, MAX_NODES>,
    transaction: u64,
    pub revision: u32,
}

impl Reports {
    pub const fn new() -> Self {
        Self { subscriptions: Vec::new(), announcements: Vec::new(), transaction: 0, revision: 0 }
    }

    pub fn clear(&mut self) {
        self.subscriptions.clear();
        self.announcements.clear();
    }

    pub fn is_busy(&self) -> bool {
        !self.announcements.is_empty()
    }

    pub fn candidates(&self) -> usize {
        self.subscriptions.len()
    }

    pub fn subscription(&self, place: usize) -> Option<(Lid, InformInfo)> {
        self.subscriptions.get(place)?.map(|held| (held.peer.lid, held.info.with_qpn(held.peer.qpn)))
    }

    /// Ends the subscriptions of a port.
    pub fn forget(&mut self, lid: Lid) {
        while let Some(place) = self.find(|held| held.peer.lid == lid) {
            self.replace(place, None);
        }
    }

    fn find(&self, is_meant: impl Fn(&Subscription) -> bool) -> Option<usize> {
        self.subscriptions.iter().position(|held| held.as_ref().is_some_and(&is_meant))
    }

    /// Where a new subscription of port `lid` can go.
    fn place_for(&mut self, lid: Lid) -> Option<usize> {
        if self.subscriptions.iter().flatten().filter(|held| held.peer.lid == lid).count() == QUOTA {
            return self.find(|held| held.deaf && held.peer.lid == lid);
        }
        let vacant = self.subscriptions.iter().position(Option::is_none);
        vacant
            .or_else(|| self.subscriptions.push(None).ok().map(|()| self.subscriptions.len() - 1))
            .or_else(|| self.find(|held| held.deaf))
    }

    fn replace(&mut self, place: usize, subscription: Option<Subscription>) {
        self.subscriptions[place] = subscription;
        self.announcements.iter_mut().for_each(|announcement| announcement.unconfirmed &= !(1 << place));
        self.revision = self.revision.wrapping_add(1);
    }

    /// Reports that a port or group has come or gone. `own` is the administrator's port.
    pub fn announce(&mut self, own: &Node, trap: TrapNumber, gid: Gid, lid: Lid) {
        let notice = Notice::new().with_kind(NoticeType::SUBNET).with_producer(Notice::CLASS_MANAGER).with_trap(trap);
        self.queue(issue(own, notice).with_subject(gid), gid, lid);
    }

    /// Reports a port's new capabilities or description, whether or not its firmware sent a trap.
    pub fn announce_change(&mut self, old: &Node, new: &Node) {
        let renamed = old.description != new.description;
        let notice = Notice::new()
            .with_kind(NoticeType::INFORMATION)
            .with_producer(new.identity.node_type().0.into())
            .with_trap(TrapNumber::LOCAL_CHANGE)
            .with_changed_lid(new.lid)
            .with_capabilities(new.info.capabilities())
            .with_other_changes(renamed)
            .with_changes(renamed.into());
        self.queue(issue(new, notice), new.gid(), new.lid);
    }

    fn queue(&mut self, report: Report, gid: Gid, lid: Lid) {
        let (notice, mut unconfirmed) = (report.notice(), 0);
        for (place, held) in self.subscriptions.iter().enumerate() {
            unconfirmed |= Audience::from(held.is_some_and(|held| held.info.covers(&notice, gid, lid))) << place;
        }
        if unconfirmed == 0 {
            return;
        }
        if self.announcements.is_full() {
            self.announcements.remove(0);
        }
        self.transaction += MAX_SUBSCRIPTIONS as u64;
        let (transaction, exchange) = (self.transaction, Exchange::new(RETRY));
        self.announcements.extend([Announcement { report, transaction, unconfirmed, unsent: 0, exchange }]);
    }

    pub fn confirm(&mut self, from: &Peer, response: &Mad) {
        let place = response.transaction() as usize % MAX_SUBSCRIPTIONS;
        let is_meant =
            |announcement: &&mut Announcement| announcement.transaction + place as u64 == response.transaction();
        if let Some(Some(held)) = self.subscriptions.get_mut(place)
            && held.peer.lid == from.lid
            && let Some(announcement) = self.announcements.iter_mut().find(is_meant)
        {
            announcement.unconfirmed &= !(1 << place);
            held.deaf = false;
        }
    }

    /// Sends what is due, and gives the next deadline.
    pub fn transmit(&mut self, now: Instant, send: Send<'_>) -> Option<Instant> {
        let mut earliest = None;
        self.announcements.retain_mut(|announcement| {
            let deadline = announcement.transmit(&mut self.subscriptions, now, send);
            earliest = earliest.into_iter().chain(deadline).min();
            deadline.is_some()
        });
        earliest
    }
}

impl Announcement {
    fn transmit(
        &mut self,
        subscriptions: &mut [Option<Subscription>],
        now: Instant,
        send: Send<'_>,
    ) -> Option<Instant> {
        let deadline = match self.exchange.poll(now) {
            Step::Send(deadline) => {
                self.unsent = self.unconfirmed;
                Some(deadline)
            }
            Step::Wait(deadline) => Some(deadline),
            Step::TimedOut => None,
        };
        let report = SaMad::request(Method::REPORT, SaAttribute::NOTICE, 0, &self.report.0);
        for (place, held) in subscriptions.iter_mut().enumerate() {
            let Some(held) = held.as_mut().filter(|_| self.unconfirmed >> place & 1 != 0) else { continue };
            if deadline.is_none() {
                held.deaf = true;
            } else if self.unsent >> place & 1 != 0
                && send(&held.peer, &report.with_transaction(self.transaction + place as u64))
            {
                self.unsent &= !(1 << place);
            }
        }
        deadline.filter(|_| self.unconfirmed != 0)
    }
}

fn issue(issuer: &Node, notice: Notice) -> Report {
    Report::new().with_notice(notice.with_generic(true).with_issuer(issuer.lid)).with_issuer(issuer.gid())
}

impl Records {
    /// Begins or ends a subscription. Its reports go to the queue pair that asked.
    pub(super) fn subscribe(&mut self, from: &Peer, query: &Query) -> Result<InformInfo, MadStatus> {
        self.requester(from)?;
        let (asked, reports) = (InformInfo(query.record()), &mut self.reports);
        let info = asked.with_subscribe(1).with_qpn(Qpn(0)).with_response_time(0);
        let held = reports.find(|held| (held.peer.lid, held.peer.qpn, held.info) == (from.lid, from.qpn, info));
        match (asked.subscribe(), held) {
            (0, Some(place)) => reports.replace(place, None),
            (1, Some(_)) => {}
            (1, None) => {
                let place = reports.place_for(from.lid).ok_or(SaMad::NO_RESOURCES)?;
                reports.replace(place, Some(Subscription { peer: *from, info, deaf: false }));
            }
            _ => return Err(SaMad::INVALID),
        }
        Ok(asked)
    }
}
