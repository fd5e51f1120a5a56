//! Cables between the machines.

use anyhow::{Result, bail};
use bareib_emu::{CableId, CardId, Endpoint};
use bareib_verbs::Guid;

use super::{Lab, MachineId};

const SWITCH_GUID: Guid = Guid(0x0002_c902_00ba_0000);
const SWITCH_PORTS: u8 = 8;

/// How cards are joined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wiring {
    /// Every port goes to one switch, so all are in one subnet.
    #[default]
    Switch,
    /// Each port of one card goes to the same port of the other: a subnet for each cable.
    Direct,
}

impl Lab {
    /// Cables the first `ports` ports of every card, if it has that many. Call it once, after booting the machines.
    pub fn wire(&mut self, wiring: Wiring, ports: u8) -> Result<()> {
        let cards: Vec<_> = self.machines.iter().flat_map(|booted| booted.cards.iter().copied()).collect();
        match (wiring, &cards[..]) {
            (Wiring::Switch, _) => self.wire_to_switch(&cards, ports),
            (Wiring::Direct, &[one, other]) => (1..=self.ports_of(one, ports).min(self.ports_of(other, ports)))
                .try_for_each(|port| self.lay(&[one, other], one.port(port), other.port(port))),
            (Wiring::Direct, _) => bail!("direct cables join two cards, not {}", cards.len()),
        }
    }

    /// Cables cards, which need not be in a machine of the lab, to a new switch.
    pub(crate) fn wire_to_switch(&mut self, cards: &[CardId], ports: u8) -> Result<()> {
        let size = u8::try_from(cards.len() * usize::from(ports))?.max(SWITCH_PORTS);
        let switch = self.fabric.with(|fabric| fabric.add_switch(SWITCH_GUID, size));
        let ends = cards.iter().flat_map(|&card| (1..=self.ports_of(card, ports)).map(move |port| (card, port)));
        let mut ends = ends.collect::<Vec<_>>().into_iter().zip(1..);
        ends.try_for_each(|((card, port), outlet)| self.lay(&[card], card.port(port), switch.port(outlet)))
    }

    fn ports_of(&self, card: CardId, most: u8) -> u8 {
        self.fabric.with(|fabric| fabric.kind(card)).ports().min(most)
    }

    /// Lays a cable, and gives it to the machines of `cards`.
    fn lay(&mut self, cards: &[CardId], one: Endpoint, other: Endpoint) -> Result<()> {
        let cable = self.fabric.with(|fabric| fabric.add_cable(one, other))?;
        for card in cards {
            let owners = self.machines.iter_mut().filter(|booted| booted.cards.contains(card));
            owners.for_each(|booted| booted.cables.push(cable));
        }
        Ok(())
    }

    /// The cables that [`wire`](Self::wire) gave a machine, by card and then by port.
    pub fn cables(&self, machine: MachineId) -> &[CableId] {
        &self.machines[machine.0].cables
    }
}
