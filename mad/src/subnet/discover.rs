//! The half of a sweep that only looks: breadth first, by directed routes.

use bareib_verbs::{PKey, PortCapabilities, PortNumber, PortState};

use super::topology::{Capacity, Node};
use super::{End, Fabric, Miss, Setback, Sweeper, access};
use crate::DirectedRoute;
use crate::wire::{NodeInfo, NodeType, PortInfo, SmpAttribute, fill};

impl Sweeper {
    pub(super) async fn discover(&mut self, fabric: &mut impl Fabric) -> Result<(), Setback> {
        self.topology.nodes.clear();
        self.waking.clear();
        self.incomplete = false;
        let (_, own) = self.visit(fabric, DirectedRoute::default(), (0, PortNumber(0)), None).await?;
        if own.state() == PortState::DOWN {
            return Err(Setback::NoLink);
        }
        let mut index = 0;
        while let Some(node) = self.topology.nodes.get(index) {
            let (entry, silent) = (node.entry, node.silent);
            let onward = (1..=node.switch_ports().unwrap_or(0)).map(PortNumber).filter(|port| *port != entry.port);
            for port in onward.chain((index == 0).then_some(entry.port)) {
                let near = End { port, ..entry };
                match if silent { Err(Setback::Unsettled) } else { self.follow(fabric, index, near).await } {
                    Err(Setback::Unsettled) => self.recall(fabric, index, near)?,
                    other => other?,
                }
                if self.election.is_settled() {
                    return Ok(());
                }
            }
            index += 1;
        }
        Ok(())
    }

    /// Looks at what is behind one port of node `index`.
    async fn follow(&mut self, fabric: &mut impl Fabric, index: usize, near: End) -> Result<(), Setback> {
        let near_info = near.access(fabric, None).await?;
        if near_info.state() == PortState::DOWN {
            return Ok(());
        }
        let route = near.route.then(near.port).ok_or(Setback::TooDeep)?;
        let (far, far_info) = match self.visit(fabric, route, (index, near.port), Some(Capacity::of(&near_info))).await
        {
            // The link is new, so whatever was behind it before is not to be recalled.
            Err(Setback::Unsettled) if near_info.state() != PortState::ACTIVE => {
                self.incomplete = true;
                return Ok(());
            }
            visited => visited?,
        };
        if near_info.state() != PortState::ACTIVE || far_info.state() != PortState::ACTIVE {
            let mtu = Capacity::of(&near_info).min(Capacity::of(&far_info)).mtu;
            self.incomplete |= self.waking.push(([near, far], mtu)).is_err();
        }
        Ok(())
    }

    /// Keeps the node that was behind a port, which now gives no answer. A busy host must not lose its routes.
    fn recall(&mut self, fabric: &mut impl Fabric, index: usize, near: End) -> Result<(), Setback> {
        self.incomplete = true;
        let parent = self.topology.nodes[index].guid();
        let known = fabric.administrator(|administrator| administrator.topology().behind(parent, near.port).copied());
        match (known, near.route.then(near.port)) {
            (Some(node), Some(route)) if self.topology.find(node.guid()).is_none() => {
                self.add(Node { entry: End { route, ..node.entry }, parent: (index, near.port), silent: true, ..node })
            }
            _ => Ok(()),
        }
    }

    /// Adds the node at the end of `route`, unless it is known. Gives the port that the route enters by.
    async fn visit(
        &mut self,
        fabric: &mut impl Fabric,
        route: DirectedRoute,
        parent: (usize, PortNumber),
        parent_capacity: Option<Capacity>,
    ) -> Result<(End, PortInfo), Setback> {
        let identity = NodeInfo(access(fabric, route, SmpAttribute::NODE_INFO, 0, None).await?);
        let entry = End { route, port: identity.local_port() };
        let entry_info = entry.access(fabric, None).await?;
        if self.topology.find(identity.port_guid()).is_some() {
            return Ok((entry, entry_info));
        }
        let info = match identity.node_type() {
            NodeType::SWITCH => End { route, port: PortNumber(0) }.access(fabric, None).await?,
            _ => entry_info,
        };
        let (mut description, mut pkeys) = ([0; _], fill(PKey::DEFAULT.0.to_be_bytes()));
        for (attribute, value) in
            [(SmpAttribute::NODE_DESCRIPTION, &mut description), (SmpAttribute::PKEY_TABLE, &mut pkeys)]
        {
            match access(fabric, route, attribute, 0, None).await {
                Err(Miss::Refused) => {}
                read => *value = read?,
            }
        }
        let (capacity, guid) = (Capacity::of(&entry_info), identity.port_guid());
        let node = Node {
            identity,
            description,
            info,
            pkeys,
            lid: Default::default(),
            prefix: 0,
            entry,
            parent,
            capacity: capacity.min(parent_capacity.unwrap_or(capacity)),
            silent: false,
            greeted: fabric
                .administrator(|administrator| administrator.topology().find(guid).is_some_and(|node| node.greeted)),
        };
        let is_rival = node.can(PortCapabilities::SUBNET_MANAGER) && parent_capacity.is_some();
        self.add(node)?;
        if is_rival {
            self.election.meet(fabric, route).await;
        }
        Ok((entry, entry_info))
    }

    fn add(&mut self, node: Node) -> Result<(), Setback> {
        self.topology.nodes.push(node).map_err(|_| Setback::TooManyNodes)
    }
}
