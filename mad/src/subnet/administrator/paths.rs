//! Path records: one for each ordered pair of ports that share a partition.

use bareib_verbs::{Gid, Lid, PKey};

use super::Records;
use super::query::{Query, Wish};
use crate::subnet::PACKET_LIFE;
use crate::subnet::topology::Node;
use crate::wire::path_component::*;
use crate::wire::{PathRecord, Selector};

pub fn names_both_ends(query: &Query) -> bool {
    query.gives(SOURCE_GID | SOURCE_LID) && query.gives(DESTINATION_GID | DESTINATION_LID)
}

impl Records {
    /// The path between two nodes, if it meets the query.
    pub(super) fn path(&self, query: &Query, asked: &PathRecord, from: usize, to: usize) -> Option<PathRecord> {
        let (source, destination) = (self.topology.nodes.get(from)?, self.topology.nodes.get(to)?);
        let is_meant = |node: &Node, (gid_component, gid): (u64, Gid), (lid_component, lid): (u64, Lid)| {
            (!query.gives(gid_component) || gid == node.gid()) && (!query.gives(lid_component) || lid == node.lid)
        };
        if !is_meant(source, (SOURCE_GID, asked.source_gid()), (SOURCE_LID, asked.source_lid()))
            || !is_meant(
                destination,
                (DESTINATION_GID, asked.destination_gid()),
                (DESTINATION_LID, asked.destination_lid()),
            )
            || query.gives(SERVICE_LEVEL) && asked.service_level() != 0
        {
            return None;
        }
        let pkey = source
            .partitions()
            .filter(|own| !query.gives(PKEY) || own.partition() == asked.pkey().partition())
            .filter(|own| from == to || destination.partitions().any(|far| own.admits(far)))
            .min_by_key(|own| own.full() != PKey::DEFAULT)?;
        let wish = Wish {
            mtu: (query.selector(MTU, MTU_SELECTOR, asked.mtu_selector()), asked.mtu()),
            rate: (query.selector(RATE, RATE_SELECTOR, asked.rate_selector()), asked.rate()),
        };
        let capacity = wish.within(self.topology.capacity(from, to))?;
        let path = PathRecord::new()
            .with_service(if query.gives(SERVICE) { asked.service() } else { Default::default() })
            .with_source_gid(source.gid())
            .with_destination_gid(destination.gid())
            .with_source_lid(source.lid)
            .with_destination_lid(destination.lid)
            .with_traffic_class(if query.gives(TRAFFIC_CLASS) { asked.traffic_class() } else { 0 })
            .with_reversible(true)
            .with_pkey(pkey.full())
            .with_mtu_selector(Selector::EXACTLY)
            .with_mtu(capacity.mtu)
            .with_rate_selector(Selector::EXACTLY)
            .with_rate(capacity.rate())
            .with_packet_life_selector(Selector::EXACTLY)
            .with_packet_life(PACKET_LIFE);
        Some(path)
    }
}
