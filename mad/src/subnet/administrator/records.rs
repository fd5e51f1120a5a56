//! Every kind of record as a numbered list of candidates, of which a query picks some.

use bareib_verbs::{Gid, Lid};

use super::Records;
use super::query::{Query, agree};
use crate::subnet::topology::Node;
use crate::wire::{
    InformRecord, MadStatus, ManagerRecord, MemberRecord, NodeRecord, PKeyRecord, PathRecord, PortRecord, SaAttribute,
    fill,
};

/// Room for the longest record, padded as in a table.
pub type Record = [u8; NodeRecord::SIZE.next_multiple_of(8)];

// The bits of each component that a query can give, in the order of the component mask.
const NODE: &[u16] = &[16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512];
const PORT: &[u16] = &[
    16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8, 4, 4, 4, 4, 2, 3, 3, 4, 4, 4, 4, 4, 4, 8, 8, 8, 4, 4, 3, 5, 4, 1,
    1, 1, 1, 16, 16, 16, 8,
];
const PKEYS: &[u16] = &[16, 16, 8];
const MANAGER: &[u16] = &[16, 16, 64, 64, 32, 4, 4];
const INFORM: &[u16] = &[128, 16];

/// A kind of record as it is at present.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct List {
    /// The bytes from one record of a table to the next.
    pub stride: usize,
    pub candidates: usize,
    /// Changes whenever a number may have come to mean another candidate.
    revision: (u32, u32),
}

impl Records {
    pub(super) fn list(&self, query: &Query) -> Result<List, MadStatus> {
        let nodes = self.topology.nodes.len();
        let (size, candidates, revision) = match query.attribute() {
            SaAttribute::NODE_RECORD => (NodeRecord::SIZE, nodes, 0),
            SaAttribute::PORT_RECORD => (PortRecord::SIZE, nodes, 0),
            SaAttribute::PKEY_RECORD => (PKeyRecord::SIZE, nodes, 0),
            SaAttribute::MANAGER_RECORD => (ManagerRecord::SIZE, 1, 0),
            SaAttribute::PATH_RECORD => (PathRecord::SIZE, nodes * nodes, 0),
            SaAttribute::MEMBER_RECORD => (MemberRecord::SIZE, self.groups.candidates(query), self.groups.revision),
            SaAttribute::INFORM_RECORD => (InformRecord::SIZE, self.reports.candidates(), self.reports.revision),
            _ => return Err(MadStatus::BAD_ATTRIBUTE),
        };
        Ok(List { stride: size.next_multiple_of(8), candidates, revision: (self.revision, revision) })
    }

    /// A candidate, if it meets the query. `asked` is the query's own record.
    pub(super) fn record(&self, query: &Query, asked: &Record, index: usize) -> Option<Record> {
        let (nodes, mut components) = (&self.topology.nodes, query.components());
        let (widths, record): (_, Record) = match query.attribute() {
            SaAttribute::PATH_RECORD => {
                let (from, to) = (index.checked_div(nodes.len())?, index % nodes.len());
                return self.path(query, &PathRecord::read(asked)?, from, to).map(fill);
            }
            SaAttribute::MEMBER_RECORD => return self.member(query, index).map(fill),
            SaAttribute::NODE_RECORD => (NODE, fill(nodes.get(index)?.node_record())),
            SaAttribute::PKEY_RECORD => (PKEYS, fill(nodes.get(index)?.pkey_record())),
            SaAttribute::PORT_RECORD => {
                let record = nodes.get(index)?.port_record();
                let lacking = PortRecord::read(asked)?.info().capabilities() & !record.info().capabilities();
                if query.0.modifier() & PortRecord::AT_LEAST != 0 && lacking == 0 {
                    components &= !PortRecord::CAPABILITIES;
                }
                (PORT, fill(record))
            }
            SaAttribute::MANAGER_RECORD => {
                (MANAGER, fill(ManagerRecord::new().with_lid(nodes.first()?.lid).with_info(fill(self.manager))))
            }
            _ => {
                let (lid, info) = self.reports.subscription(index)?;
                let record = InformRecord::new().with_subscriber(self.gid_of(lid)).with_number(index as u16);
                (INFORM, fill(record.with_info(info)))
            }
        };
        agree(widths, components, asked, &record).then_some(record)
    }

    pub(super) fn gid_of(&self, lid: Lid) -> Gid {
        self.topology.nodes.iter().find(|node| node.lid == lid).map(Node::gid).unwrap_or_default()
    }
}

impl Node {
    fn node_record(&self) -> NodeRecord {
        NodeRecord::new().with_lid(self.lid).with_identity(fill(self.identity)).with_description(self.description)
    }

    fn port_record(&self) -> PortRecord {
        let info = self.info.with_m_key(0).with_client_reregister(false);
        PortRecord::new().with_lid(self.lid).with_port(self.addressed_port().port).with_info(info)
    }

    fn pkey_record(&self) -> PKeyRecord {
        PKeyRecord::new().with_lid(self.lid).with_port(self.addressed_port().port).with_keys(self.pkeys)
    }
}
