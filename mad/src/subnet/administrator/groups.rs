//! Multicast groups and their members.

use core::net::Ipv6Addr;

use bareib_verbs::{Gid, Lid, Mtu, PKey, QKey};
use heapless::Vec;

use super::query::{Query, Wish, agree};
use super::{QUOTA, Records};
use crate::Peer;
use crate::subnet::topology::{Capacity, Node};
use crate::wire::join_state::{FULL, NON_MEMBER, SEND_ONLY_FULL};
use crate::wire::member_component::*;
use crate::wire::{MadStatus, MemberRecord, Rate, SaMad, Selector, TrapNumber};

/// A Linux host makes about two groups of its own for each port.
pub const MAX_GROUPS: usize = 160;
const MAX_MEMBERS: usize = 768;

/// The bits of each component, in the order of the component mask.
const WIDTHS: &[u16] = &[128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1];
/// The components that bound a value, and do not name it.
const BOUNDS: u64 = MTU_SELECTOR | MTU | RATE_SELECTOR | RATE | PACKET_LIFE_SELECTOR | PACKET_LIFE;
/// What a request must give to create a group.
const CREATION: u64 = QKEY | PKEY | SERVICE_LEVEL | FLOW_LABEL | TRAFFIC_CLASS;
/// The roles that keep a group in being.
const FOUNDING: u8 = FULL | SEND_ONLY_FULL;

// What OpenSM gives a broadcast group, so that hosts find no difference when one takes over from the other.
const BROADCAST_QKEY: QKey = QKey(0x0b1b);
const USUAL_CAPACITY: Capacity = Capacity::new(Mtu::BYTES_2048, Rate::GBPS_10);

#[derive(Clone, Copy)]
struct Member {
    group: u8,
    lid: Lid,
    roles: u8,
}

#[derive(Default)]
pub struct Groups {
    /// By multicast LID. The first is the default partition's broadcast group, which stays.
    groups: Vec<Option<MemberRecord>, MAX_GROUPS>,
    members: Vec<Member, MAX_MEMBERS>,
    pub revision: u32,
    /// Whether the switches' tables are out of date.
    pub unrouted: bool,
}

impl Groups {
    pub const fn new() -> Self {
        Self { groups: Vec::new(), members: Vec::new(), revision: 0, unrouted: false }
    }

    pub fn open(&mut self) {
        if self.groups.is_empty() {
            self.groups.extend([Some(broadcast(PKey::DEFAULT).with_lid(Lid::FIRST_MULTICAST))]);
        }
    }

    pub fn clear(&mut self) {
        self.groups.clear();
        self.members.clear();
    }

    pub fn span(&self) -> usize {
        self.groups.len()
    }

    pub fn receivers(&self) -> impl Iterator<Item = (usize, Lid)> {
        let receivers = self.members.iter().filter(|member| member.roles & (FULL | NON_MEMBER) != 0);
        receivers.map(|member| (member.group.into(), member.lid))
    }

    pub fn candidates(&self, query: &Query) -> usize {
        if lists_members(query) { self.members.len() } else { self.groups.len() }
    }

    fn find(&self, gid: Gid) -> Option<(usize, MemberRecord)> {
        self.groups
            .iter()
            .enumerate()
            .find_map(|(index, group)| Some((index, group.filter(|group| group.group() == gid)?)))
    }

    fn place_of(&self, group: usize, lid: Lid) -> Option<usize> {
        self.members.iter().position(|member| (usize::from(member.group), member.lid) == (group, lid))
    }

    fn touch(&mut self) {
        (self.revision, self.unrouted) = (self.revision.wrapping_add(1), true);
    }
}

impl Records {
    /// A group or a member, if it meets the query.
    pub(super) fn member(&self, query: &Query, index: usize) -> Option<MemberRecord> {
        let record = if lists_members(query) {
            let member = self.groups.members.get(index)?;
            self.groups.groups[usize::from(member.group)]?
                .with_port(self.gid_of(member.lid))
                .with_join_state(member.roles)
        } else {
            (*self.groups.groups.get(index)?)?
        };
        describes(query, query.components(), &record).then_some(record)
    }

    pub(super) fn join(&mut self, from: &Peer, query: &Query) -> Result<MemberRecord, MadStatus> {
        let (node, asked) = self.applicant(from, query)?;
        let existing = self.groups.find(asked.group()).filter(|_| query.gives(GROUP));
        let (index, group) = existing.map_or_else(|| self.design(&node, query, &asked), Ok)?;
        let given = query.components() & !(GROUP | PORT | JOIN_STATE | PROXY);
        let is_inside = node.partitions().any(|own| own.full() == group.pkey());
        if !describes(query, given, &group) || !is_inside || node.capacity.mtu < group.mtu() {
            return Err(SaMad::INVALID);
        }

        let groups = &mut self.groups;
        let place = groups.place_of(index, node.lid).unwrap_or(groups.members.len());
        if place == groups.members.len() {
            if groups.members.iter().filter(|member| member.lid == node.lid).count() == QUOTA {
                return Err(SaMad::NO_RESOURCES);
            }
            groups
                .members
                .push(Member { group: index as u8, lid: node.lid, roles: 0 })
                .map_err(|_| SaMad::NO_RESOURCES)?;
        }
        let roles = groups.members[place].roles | asked.join_state();
        if core::mem::replace(&mut groups.members[place].roles, roles) != roles {
            groups.touch();
        }
        if existing.is_none() {
            match groups.groups.get_mut(index) {
                Some(vacant) => *vacant = Some(group),
                None => groups.groups.extend([Some(group)]),
            }
            self.announce(TrapNumber::GROUP_CREATED, group.group(), group.lid());
        }
        Ok(group.with_port(node.gid()).with_join_state(roles))
    }

    pub(super) fn leave(&mut self, from: &Peer, query: &Query) -> Result<MemberRecord, MadStatus> {
        let (node, asked) = self.applicant(from, query)?;
        let (index, group) = self.groups.find(asked.group()).ok_or(SaMad::INVALID)?;
        let place = self.groups.place_of(index, node.lid).ok_or(SaMad::INVALID)?;
        let dropped = self.groups.members[place].roles & asked.join_state();
        if dropped == 0 {
            return Err(SaMad::INVALID);
        }
        self.drop_roles(place, dropped);
        Ok(group.with_port(node.gid()).with_join_state(dropped))
    }

    pub(super) fn leave_all(&mut self, lid: Lid) {
        while let Some(place) = self.groups.members.iter().position(|member| member.lid == lid) {
            self.drop_roles(place, u8::MAX);
        }
    }

    fn drop_roles(&mut self, place: usize, roles: u8) {
        let (groups, index) = (&mut self.groups.groups, self.groups.members[place].group);
        let members = &mut self.groups.members;
        members[place].roles &= !roles;
        let stays = index == 0 || members.iter().any(|member| member.group == index && member.roles & FOUNDING != 0);
        members.retain(|member| member.roles != 0 && (stays || member.group != index));
        if let Some(group) = groups[usize::from(index)].take_if(|_| !stays) {
            self.announce(TrapNumber::GROUP_DELETED, group.group(), group.lid());
        }
        self.groups.touch();
    }

    /// The port that joins or leaves, which must be the one that asks, and its request.
    fn applicant(&self, from: &Peer, query: &Query) -> Result<(Node, MemberRecord), MadStatus> {
        let (node, asked) = (self.requester(from)?, MemberRecord(query.record()));
        match (query.gives(PORT) && query.gives(JOIN_STATE), asked.port() == node.gid(), asked.join_state()) {
            (false, ..) => Err(SaMad::TOO_FEW_COMPONENTS),
            (_, false, _) => Err(SaMad::INVALID_GID),
            (.., 0) => Err(SaMad::INVALID),
            _ => Ok((node, asked)),
        }
    }

    /// The group that a request would create, and its place.
    fn design(&self, node: &Node, query: &Query, asked: &MemberRecord) -> Result<(usize, MemberRecord), MadStatus> {
        let groups = &self.groups.groups;
        let index = groups.iter().position(Option::is_none).unwrap_or(groups.len());
        let lid = Lid(Lid::FIRST_MULTICAST.0 + index as u16);
        let gid = match asked.group() {
            gid if query.gives(GROUP) && gid != Gid::default() => gid,
            // The specification sets this signature aside for the groups that an administrator names.
            _ => Gid(Ipv6Addr::new(0xff12, 0xa01b, 0xfe80, 0, 0, 0, 0, lid.0).octets()),
        };
        let group = if gid == MemberRecord::broadcast_group(asked.pkey()) && !query.gives(QKEY) {
            broadcast(asked.pkey())
        } else if query.components() & CREATION != CREATION {
            return Err(SaMad::TOO_FEW_COMPONENTS);
        } else {
            let wish = wish(query, asked);
            let capacity = wish.within(USUAL_CAPACITY).or(wish.within(node.capacity)).ok_or(SaMad::INVALID)?;
            let hop_limit = if query.gives(HOP_LIMIT) { asked.hop_limit() } else { 0 };
            found(gid, asked.pkey(), asked.qkey(), capacity)
                .with_service_level(asked.service_level())
                .with_flow_label(asked.flow_label())
                .with_traffic_class(asked.traffic_class())
                .with_hop_limit(hop_limit)
        };
        match index {
            _ if !gid.is_multicast() => Err(SaMad::INVALID_GID),
            _ if asked.join_state() & FOUNDING == 0 || self.groups.find(gid).is_some() => Err(SaMad::INVALID),
            MAX_GROUPS => Err(SaMad::NO_RESOURCES),
            _ => Ok((index, group.with_lid(lid))),
        }
    }
}

/// Whether a query is for each member, and not each group. Tools ask for that by giving a key, of any value.
fn lists_members(query: &Query) -> bool {
    query.gives(PORT | JOIN_STATE) || query.header().sm_key() != 0
}

fn wish(query: &Query, asked: &MemberRecord) -> Wish {
    Wish {
        mtu: (query.selector(MTU, MTU_SELECTOR, asked.mtu_selector()), asked.mtu()),
        rate: (query.selector(RATE, RATE_SELECTOR, asked.rate_selector()), asked.rate()),
    }
}

/// Whether these `components` of a query are true of `record`.
fn describes(query: &Query, components: u64, record: &MemberRecord) -> bool {
    let asked = MemberRecord(query.record());
    let capacity = Capacity::new(record.mtu(), record.rate());
    agree(WIDTHS, components & !BOUNDS, &asked.with_pkey(asked.pkey().full()).0, &record.0)
        && wish(query, &asked).within(capacity) == Some(capacity)
}

fn broadcast(pkey: PKey) -> MemberRecord {
    found(MemberRecord::broadcast_group(pkey), pkey, BROADCAST_QKEY, USUAL_CAPACITY)
}

/// A new group, but for its LID.
fn found(gid: Gid, pkey: PKey, qkey: QKey, capacity: Capacity) -> MemberRecord {
    let [_, flags_and_scope, ..] = gid.0;
    MemberRecord::new()
        .with_group(gid)
        .with_qkey(qkey)
        .with_pkey(pkey.full())
        .with_scope(flags_and_scope)
        .with_mtu_selector(Selector::EXACTLY)
        .with_mtu(capacity.mtu)
        .with_rate_selector(Selector::EXACTLY)
        .with_rate(capacity.rate())
        .with_packet_life_selector(Selector::EXACTLY)
        .with_packet_life(crate::subnet::PACKET_LIFE)
}
