//! The subnet administrator: answers queries, keeps groups and subscriptions, and reports changes.

mod groups;
mod paths;
mod query;
mod records;
mod reports;
mod table;

use bareib_verbs::time::Instant;
use bareib_verbs::{Gid, Lid};
use groups::Groups;
pub(super) use groups::MAX_GROUPS;
use heapless::Vec;
use query::Query;
use reports::Reports;
use table::{Selection, Transfer};

use super::topology::Node;
use super::{PACKET_LIFE, Topology};
use crate::Peer;
use crate::wire::{ClassPortInfo, Mad, MadStatus, Method, RmppType, SaAttribute, SaMad, SmInfo, TrapNumber};

/// How many tables of more than one datagram are on their way at once.
const MAX_TRANSFERS: usize = 8;

/// How many memberships, and how many subscriptions, one port may hold, so that it cannot crowd out the rest.
const QUOTA: usize = 32;

/// Sends a datagram. False means that there is no room now, and it is to be offered again.
type Send<'a> = &'a mut dyn FnMut(&Peer, &Mad) -> bool;

/// All that can be asked about.
#[derive(Default)]
struct Records {
    topology: Topology,
    manager: SmInfo,
    groups: Groups,
    reports: Reports,
    /// Counts the changes to the list of nodes.
    revision: u32,
}

/// The administrator of one subnet. It is silent until a sweep has given it a topology.
#[derive(Default)]
pub struct Administrator {
    records: Records,
    transfers: Vec<Transfer, MAX_TRANSFERS>,
}

impl Administrator {
    /// An administrator that knows of no subnet.
    pub const fn new() -> Self {
        let records = Records {
            topology: Topology::new(),
            manager: SmInfo::new(),
            groups: Groups::new(),
            reports: Reports::new(),
            revision: 0,
        };
        Self { records, transfers: Vec::new() }
    }

    /// The subnet as it was last set up.
    pub fn topology(&self) -> &Topology {
        &self.records.topology
    }

    /// Takes a datagram of the administration class, and gives the response if there is one at once.
    pub fn receive(&mut self, from: &Peer, mad: &Mad) -> Option<Mad> {
        let (query, method) = (Query(*mad), mad.method());
        if self.topology().nodes.is_empty() || matches!(method, Method::SEND | Method::TRAP) {
            return None;
        }
        let is_flow_control = query.header().rmpp_active() && query.header().rmpp_type() != RmppType::DATA;
        let transfer = self.transfers.iter().position(|transfer| transfer.answers(from, mad));
        match transfer {
            _ if method == Method::REPORT_RESPONSE => self.records.reports.confirm(from, mad),
            Some(index) if is_flow_control && !self.transfers[index].acknowledge(&query.header()) => {
                self.transfers.swap_remove(index);
            }
            None if !is_flow_control && !method.is_response() => {
                return self.answer(from, &query).unwrap_or_else(|status| Some(query.response(status, &[])));
            }
            // A repeated request is being answered already.
            _ => {}
        }
        None
    }

    fn answer(&mut self, from: &Peer, query: &Query) -> Result<Option<Mad>, MadStatus> {
        let found = |record: &[u8]| Ok(Some(query.response(MadStatus::OK, record)));
        match (query.0.method(), query.attribute()) {
            _ if query.0.class_version() != SaMad::CLASS_VERSION => Err(MadStatus::BAD_VERSION),
            (Method::GET, SaAttribute::CLASS_PORT_INFO) => found(&class_port_info().0),
            (Method::SET, SaAttribute::MEMBER_RECORD) => found(&self.records.join(from, query)?.0),
            (Method::DELETE, SaAttribute::MEMBER_RECORD) => found(&self.records.leave(from, query)?.0),
            (Method::SET, SaAttribute::INFORM_INFO) => found(&self.records.subscribe(from, query)?.0),
            (Method::GET, SaAttribute::PATH_RECORD) if !paths::names_both_ends(query) => Err(SaMad::TOO_FEW_COMPONENTS),
            (Method::GET, _) => Selection::of(&self.records, query)?.only(&self.records, query).map(Some),
            (Method::GET_TABLE, _) => {
                let transfer = Transfer::new(&self.records, from, query)?;
                if transfer.segments() == 1 {
                    // If it is lost, the request comes again.
                    return Ok(transfer.segment(&self.records, 1));
                }
                self.transfers.push(transfer).map(|()| None).map_err(|_| MadStatus::BUSY)
            }
            _ => Err(MadStatus::BAD_ATTRIBUTE),
        }
    }

    /// Whether it has a table or a report on its way, and so needs [`transmit`](Self::transmit).
    pub fn is_busy(&self) -> bool {
        !self.transfers.is_empty() || self.records.reports.is_busy()
    }

    /// Offers `send` the segments and reports that are due, and tells when to call again at the latest.
    pub fn transmit(&mut self, now: Instant, send: Send<'_>) -> Option<Instant> {
        let mut deadline = self.records.reports.transmit(now, send);
        self.transfers.retain_mut(|transfer| {
            let next = transfer.transmit(&self.records, now, send);
            deadline = deadline.into_iter().chain(next).min();
            next.is_some()
        });
        deadline
    }

    /// Whether a join or a leave has outdated the switches' tables since the last call.
    pub fn take_multicast_change(&mut self) -> bool {
        core::mem::take(&mut self.records.groups.unrouted)
    }

    /// How many multicast LIDs have been in use, from the first on.
    pub(super) fn group_span(&self) -> usize {
        self.records.groups.span()
    }

    /// Each port that receives a group's datagrams, after the group's place among the multicast LIDs.
    pub(super) fn receivers(&self) -> impl Iterator<Item = (usize, Lid)> {
        self.records.groups.receivers()
    }

    /// Forgets the subnet, which is another manager's now.
    pub fn resign(&mut self) {
        self.records.topology.nodes.clear();
        self.records.groups.clear();
        self.records.reports.clear();
        self.transfers.clear();
    }

    /// Takes what a sweep has found, and reports how it differs from the last.
    pub(super) fn adopt(&mut self, topology: &Topology, manager: SmInfo) {
        let records = &mut self.records;
        for index in 0..records.topology.nodes.len() {
            let old = records.topology.nodes[index];
            match topology.find(old.guid()) {
                Some(new) if new.is_in_service() || !old.is_in_service() => {}
                _ => records.dismiss(&old),
            }
        }
        let Some(own) = topology.nodes.first() else { return };
        for new in topology.nodes.iter().filter(|node| node.is_in_service()) {
            let traits = |node: &Node| (node.info.capabilities(), node.description);
            match records.topology.find(new.guid()).filter(|old| old.is_in_service()) {
                None => records.reports.announce(own, TrapNumber::PORT_ARRIVED, new.gid(), new.lid),
                Some(old) if traits(old) != traits(new) => records.reports.announce_change(old, new),
                Some(_) => {}
            }
        }
        records.revision = records.revision.wrapping_add(u32::from(!records.topology.ports().eq(topology.ports())));
        records.topology.nodes.clone_from(&topology.nodes);
        records.manager = manager;
        records.groups.open();
    }
}

impl Records {
    /// The port that sent a request.
    fn requester(&self, from: &Peer) -> Result<Node, MadStatus> {
        self.topology.nodes.iter().find(|node| node.lid == from.lid).copied().ok_or(SaMad::INVALID)
    }

    fn announce(&mut self, trap: TrapNumber, gid: Gid, lid: Lid) {
        if let Some(own) = self.topology.nodes.first() {
            self.reports.announce(own, trap, gid, lid);
        }
    }

    /// A port has gone, or its link has been down. It will register again.
    fn dismiss(&mut self, node: &Node) {
        self.reports.forget(node.lid);
        if node.is_in_service() {
            self.announce(TrapNumber::PORT_LEFT, node.gid(), node.lid);
        }
        self.leave_all(node.lid);
    }
}

fn class_port_info() -> ClassPortInfo {
    ClassPortInfo::new()
        .with_base_version(Mad::BASE_VERSION)
        .with_class_version(SaMad::CLASS_VERSION)
        .with_capabilities(SaMad::MULTICAST | SaMad::CAPABILITY_MATCH)
        .with_more_capabilities(SaMad::SEND_ONLY_FULL_MEMBERS)
        .with_response_time(PACKET_LIFE)
}
