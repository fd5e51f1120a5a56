//! The switches' forwarding tables.

use bareib_verbs::Lid;

use super::administrator::MAX_GROUPS;
use super::{Fabric, Miss, Sweeper, access};
use crate::DirectedRoute;
use crate::wire::{FORWARDING_BLOCK, MULTICAST_BLOCK, PORTS_PER_MASK, SmpAttribute, SwitchInfo, multicast_modifier};

const LAST_GROUP: Lid = Lid(Lid::FIRST_MULTICAST.0 + MAX_GROUPS as u16 - 1);

impl Sweeper {
    /// Brings the tables of node `index` up to date, if it is a switch.
    pub(super) async fn route(&self, fabric: &mut impl Fabric, index: usize) -> Result<(), Miss> {
        let node = &self.topology.nodes[index];
        let Some(ports) = node.switch_ports() else { return Ok(()) };
        let (route, top) = (node.entry.route, self.topology.ports().map(|(_, lid)| lid).max().unwrap_or_default());
        let info = SwitchInfo(access(fabric, route, SmpAttribute::SWITCH_INFO, 0, None).await?);
        // Zero means no bound, but an earlier manager may have left one.
        let multicast_top = if info.multicast_top().0 == 0 { Lid(0) } else { LAST_GROUP };
        let wanted = info.with_linear_top(top).with_multicast_top(multicast_top);
        // Writing the change flag back clears it.
        if info != wanted || info.port_state_change() {
            access(fabric, route, SmpAttribute::SWITCH_INFO, 0, Some(&wanted.0)).await?;
        }
        for (block, first) in (0..).zip((0..=top.0).step_by(FORWARDING_BLOCK)) {
            let exits = core::array::from_fn(|offset| self.topology.exit(index, Lid(first + offset as u16)).0);
            update(fabric, route, SmpAttribute::LINEAR_FORWARDING, block, &exits).await?;
        }
        let groups = fabric.administrator(|administrator| administrator.group_span());
        for block in 0..groups.min(info.multicast_capacity().into()).div_ceil(MULTICAST_BLOCK) {
            for position in 0..=ports / PORTS_PER_MASK {
                let masks =
                    fabric.administrator(|administrator| self.masks(index, administrator.receivers(), block, position));
                update(fabric, route, SmpAttribute::MULTICAST_FORWARDING, multicast_modifier(block, position), &masks)
                    .await?;
            }
        }
        Ok(())
    }

    /// For a block of groups, which of 16 ports lead towards a receiver. In a tree that is all a sender needs.
    fn masks(
        &self,
        switch: usize,
        receivers: impl Iterator<Item = (usize, Lid)>,
        block: usize,
        position: u8,
    ) -> [u8; 64] {
        let mut masks = [0; _];
        for (group, lid) in receivers.filter(|(group, _)| group / MULTICAST_BLOCK == block) {
            let exit = self.topology.exit(switch, lid).0;
            if exit / PORTS_PER_MASK == position {
                let mask = &mut masks.as_chunks_mut().0[group % MULTICAST_BLOCK];
                *mask = (u16::from_be_bytes(*mask) | 1 << (exit % PORTS_PER_MASK)).to_be_bytes();
            }
        }
        masks
    }
}

/// Writes a block of a table, if it differs.
async fn update(
    fabric: &mut impl Fabric,
    route: DirectedRoute,
    table: SmpAttribute,
    modifier: u32,
    block: &[u8; 64],
) -> Result<(), Miss> {
    for value in [None, Some(block)] {
        if access(fabric, route, table, modifier, value).await? == *block {
            break;
        }
    }
    Ok(())
}
