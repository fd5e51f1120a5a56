//! Cables, and the links that come up over them.

use std::fmt;

use bareib_verbs::PortNumber;

use super::Fabric;
use crate::net::Port;

/// A card of a [`Fabric`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CardId(pub(super) usize);

/// A switch of a [`Fabric`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SwitchId(pub(super) usize);

/// A cable of a [`Fabric`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CableId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum NodeId {
    Card(CardId),
    Switch(SwitchId),
}

/// A socket for a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub(super) node: NodeId,
    pub(super) port: PortNumber,
}

impl CardId {
    /// One of its ports, counted from 1.
    pub fn port(self, number: u8) -> Endpoint {
        Endpoint { node: NodeId::Card(self), port: PortNumber(number) }
    }
}

impl SwitchId {
    /// One of its ports, counted from 1.
    pub fn port(self, number: u8) -> Endpoint {
        Endpoint { node: NodeId::Switch(self), port: PortNumber(number) }
    }
}

impl fmt::Display for CardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "card {}", self.0)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.node {
            NodeId::Card(card) => write!(f, "port {} of {card}", self.port),
            NodeId::Switch(switch) => write!(f, "port {} of switch {}", self.port, switch.0),
        }
    }
}

/// Why a cable cannot be laid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CableError {
    /// The node has no such port.
    #[error("there is no {0}")]
    NoPort(Endpoint),
    /// The port has a cable, plugged in or not.
    #[error("{0} already has a cable")]
    Taken(Endpoint),
}

pub(super) struct Cable {
    ends: [Endpoint; 2],
    plugged: bool,
}

impl Fabric {
    /// Joins two ports.
    pub fn add_cable(&mut self, one: Endpoint, other: Endpoint) -> Result<CableId, CableError> {
        for end in [one, other] {
            if end.port.0 == 0 || self.port(end).is_none() {
                return Err(CableError::NoPort(end));
            }
            if one == other || self.cables.iter().any(|cable| cable.ends.contains(&end)) {
                return Err(CableError::Taken(end));
            }
        }
        self.cables.push(Cable { ends: [one, other], plugged: true });
        self.settle();
        Ok(CableId(self.cables.len() - 1))
    }

    /// Pulls a cable: the ports at both ends go down.
    pub fn unplug(&mut self, cable: CableId) {
        self.cables[cable.0].plugged = false;
        self.settle();
    }

    /// Puts a cable back: the ports at both ends wait for a subnet manager.
    pub fn replug(&mut self, cable: CableId) {
        self.cables[cable.0].plugged = true;
        self.settle();
    }

    /// Moves every cable of the card `old` to the same port of `new`, which has none yet.
    pub fn replace_card(&mut self, old: CardId, new: CardId) {
        for end in self.cables.iter_mut().flat_map(|cable| &mut cable.ends) {
            if end.node == NodeId::Card(old) {
                end.node = NodeId::Card(new);
            }
        }
        self.settle();
    }

    fn port(&mut self, end: Endpoint) -> Option<&mut Port> {
        match end.node {
            NodeId::Card(card) => self.cards.get_mut(card.0)?.node().port(end.port),
            NodeId::Switch(switch) => self.switches.get_mut(switch.0)?.node.port(end.port),
        }
    }

    pub(super) fn far_end(&self, from: Endpoint) -> Option<Endpoint> {
        let [one, other] = self.cables.iter().find(|cable| cable.plugged && cable.ends.contains(&from))?.ends;
        Some(if one == from { other } else { one })
    }

    /// Drops each link that an end has given up, then raises each that both ends want, at the best speed that both have.
    pub(super) fn train_links(&mut self) {
        for index in 0..self.cables.len() {
            let Cable { ends, plugged } = self.cables[index];
            let keeps_link = |port: &Port| port.wants_link() && port.has_link();
            if plugged && ends.iter().all(|&end| self.port(end).is_some_and(|port| keeps_link(port))) {
                continue;
            }
            for condition in [keeps_link, Port::wants_link] {
                let up = plugged && ends.iter().all(|&end| self.port(end).is_some_and(|port| condition(port)));
                for end in ends {
                    self.port(end).into_iter().for_each(|port| port.set_link(up));
                }
            }
            let common = ends
                .iter()
                .fold(u8::MAX, |common, &end| common & self.port(end).map_or(0, |port| port.info.speed_enabled()));
            for end in ends {
                self.port(end).into_iter().for_each(|port| port.info.set_speed_active(1 << common.max(1).ilog2()));
            }
        }
        for index in 0..self.switches.len() {
            let trap = self.switches[index].report_links();
            self.forward(SwitchId(index), trap, 0);
        }
    }
}
