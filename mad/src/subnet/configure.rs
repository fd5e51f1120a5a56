//! The half of a sweep that writes: addresses, then routes, then link states.

use bareib_verbs::{Gid, Guid, Lid, Mtu, PortCapabilities, PortState};

use super::topology::Node;
use super::{End, Fabric, Miss, Sweeper};
use crate::wire::PortInfo;

/// A port keeps the LID that an earlier manager gave it up to this one, which bounds the tables.
const HIGHEST_KEPT_LID: Lid = Lid(1023);
/// About a second, as OpenSM sets it. Linux times SRP logins by it, and warns of less than 15.
const SUBNET_TIMEOUT: u8 = 18;
/// In `operational_lanes`: lane 0 alone, which is all that service level 0 needs.
const ONE_LANE: u8 = 1;

/// A port's right to the LID that it was found with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Claim {
    /// The port is active, so it may have connections.
    InUse,
    Held,
    None,
}

impl Claim {
    fn of(info: &PortInfo) -> Self {
        match info.state() {
            _ if !info.lid().is_unicast() || info.lid() > HIGHEST_KEPT_LID => Self::None,
            PortState::ACTIVE => Self::InUse,
            _ => Self::Held,
        }
    }
}

impl Sweeper {
    /// Each node keeps the LID that it has, or else gets the one that we gave it before, or else the lowest free.
    pub(super) fn assign_lids(&mut self) {
        self.forget_outdated_lids();
        for claim in [Claim::InUse, Claim::Held, Claim::None] {
            for index in 0..self.topology.nodes.len() {
                let node = &self.topology.nodes[index];
                let (guid, found) = (node.guid(), node.info.lid());
                let is_free = |lid: &Lid| self.lids.iter().all(|(_, taken)| taken != lid);
                let given = self.lids.iter().find(|(known, _)| *known == guid).map(|(_, lid)| *lid);
                let lid = given.or_else(|| match claim {
                    Claim::None => (1..Lid::FIRST_MULTICAST.0).map(Lid).find(is_free),
                    _ => Some(found).filter(|lid| Claim::of(&node.info) == claim && is_free(lid)),
                });
                if let (None, Some(lid)) = (given, lid) {
                    self.remember(guid, lid);
                }
                self.topology.nodes[index].lid = lid.unwrap_or_default();
            }
        }
    }

    /// Another manager may have run the subnet meanwhile, and connections depend on the LIDs that it gave out.
    fn forget_outdated_lids(&mut self) {
        self.lids.retain(|&(guid, lid)| {
            let uses = |node: &Node| node.info.lid() == lid && Claim::of(&node.info) == Claim::InUse;
            let has_another = |node: &Node| node.info.lid() != lid && Claim::of(&node.info) != Claim::None;
            let owner = self.topology.find(guid);
            owner.is_some_and(uses) || !(owner.is_some_and(has_another) || self.topology.nodes.iter().any(uses))
        });
    }

    /// The subnet keeps the prefix of the manager's own port, because hosts know their peers by GID.
    pub(super) fn assign_prefix(&mut self) {
        let found = self.topology.nodes[0].info.gid_prefix();
        let prefix = if found == 0 { Gid::DEFAULT_PREFIX } else { found };
        self.topology.nodes.iter_mut().for_each(|node| node.prefix = prefix);
    }

    /// With no room left, a port that is away is forgotten. There is one, as all that are here fit.
    fn remember(&mut self, guid: Guid, lid: Lid) {
        if let Err(pair) = self.lids.push((guid, lid))
            && let Some(away) = self.lids.iter_mut().find(|(known, _)| self.topology.find(*known).is_none())
        {
            *away = pair;
        }
    }

    pub(super) async fn configure(&mut self, fabric: &mut impl Fabric) {
        for index in 0..self.topology.nodes.len() {
            let node = &self.topology.nodes[index];
            let (route, silent) = (node.entry.route, node.silent);
            // An active port without its address or routes would only lose packets.
            if silent || self.address(fabric, index).await.is_err() || self.route(fabric, index).await.is_err() {
                self.waking.retain(|(ends, _)| ends.iter().all(|end| end.route != route));
                self.incomplete = true;
            }
        }
        // A port cannot become active before the one opposite is armed.
        for (from, to) in [(PortState::INIT, PortState::ARMED), (PortState::ARMED, PortState::ACTIVE)] {
            for (ends, mtu) in &self.waking {
                for end in ends {
                    let raised = end.raise(fabric, from, to, *mtu).await;
                    match (raised, self.topology.nodes.iter_mut().find(|node| node.addressed_port() == *end)) {
                        (Ok(info), Some(node)) => node.info = info,
                        _ => self.incomplete |= raised.is_err(),
                    }
                }
            }
        }
    }

    async fn address(&mut self, fabric: &mut impl Fabric, index: usize) -> Result<(), Miss> {
        let sm_lid = self.topology.nodes[0].lid;
        let node = &mut self.topology.nodes[index];
        let found = (node.info.gid_prefix(), node.info.lid(), node.info.sm_lid());
        if node.greeted && found == (node.prefix, node.lid, sm_lid) {
            return Ok(());
        }
        let port = node.addressed_port();
        let info = port.access(fabric, None).await?;
        let addressed = info
            .unchanging()
            .with_gid_prefix(node.prefix)
            .with_lid(node.lid)
            .with_lmc(0)
            .with_sm_lid(sm_lid)
            .with_sm_service_level(0)
            .with_subnet_timeout(SUBNET_TIMEOUT)
            .with_client_reregister(node.can(PortCapabilities::CLIENT_REREGISTER) && info.state() == PortState::ACTIVE);
        (node.info, node.greeted) = (port.access(fabric, Some(&addressed)).await?, true);
        Ok(())
    }
}

impl End {
    /// Takes the port one state up, unless it is further already.
    async fn raise(self, fabric: &mut impl Fabric, from: PortState, to: PortState, mtu: Mtu) -> Result<PortInfo, Miss> {
        let info = self.access(fabric, None).await?;
        match info.state() {
            state if state > from => Ok(info),
            state if state < from => Err(Miss::Refused),
            _ => {
                let raised = info.unchanging().with_state(to).with_neighbor_mtu(mtu).with_operational_lanes(ONE_LANE);
                self.access(fabric, Some(&raised)).await
            }
        }
    }
}
