//! Ways for a test to make a card misbehave, and to look inside it.

use bareib_hca_layout::{Eqe, EventType, Opcode};
use bareib_verbs::Qpn;
use bareib_verbs::time::Duration;

use super::{CardId, Fabric};
use crate::card::Victim;
use crate::timing::Pace;
use crate::usage::{Recorder, Usage};
use crate::{Activity, CommandFault, LoopbackFault, Timing};

/// How many objects of each kind a card holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Objects {
    /// Queue pairs that are not in reset.
    pub qps: usize,
    /// Completion queues.
    pub cqs: usize,
    /// Shared receive queues.
    pub srqs: usize,
    /// Event queues.
    pub eqs: usize,
    /// Memory regions.
    pub regions: usize,
    /// Multicast groups with members.
    pub groups: usize,
}

impl Fabric {
    /// Lets a card fetch early and answer late, as the fabric's seed decides. It lasts through resets.
    pub fn set_timing(&mut self, card: CardId, timing: Timing) {
        self.cards[card.0].bus_mut().pace = Pace::new(timing, self.interference.random.u64(..));
    }

    /// Says that the driver's writes to memory so far reach the card before any later ones.
    pub fn barrier(&mut self, card: CardId) {
        self.with_card(card, |card| card.barrier());
    }

    /// Makes the next command with this opcode go wrong, even if the card is reset first.
    pub fn fail_command(&mut self, card: CardId, opcode: Opcode, fault: CommandFault) {
        self.cards[card.0].plant_fault(Victim::Next(opcode), fault);
    }

    /// Makes one command of any kind go wrong: the next for 0, the one after it for 1, and so on.
    pub fn fail_command_after(&mut self, card: CardId, skipped: u64, fault: CommandFault) {
        let victim = Victim::After(self.activity(card).commands + skipped);
        self.cards[card.0].plant_fault(victim, fault);
    }

    /// Takes a card off its bus, so that every read gives all ones. After `absence` it is back as from power-on,
    /// with no BAR set.
    pub fn drop_off_bus(&mut self, card: CardId, absence: Duration) {
        self.reset_card(card);
        self.cards[card.0].bus_mut().returns = Some(self.now + absence);
    }

    /// Makes one of a card's EQs overflow: the first for 0, and round again past the last. It reports that, and
    /// then takes no event until the card is reset.
    pub fn overflow_events(&mut self, card: CardId, place: usize) {
        self.with_card(card, |card| card.overflow(place));
    }

    /// Makes a card's loopback go wrong from now on, through resets too.
    pub fn spoil_loopback(&mut self, card: CardId, fault: LoopbackFault) {
        self.cards[card.0].spoil_loopback(fault);
    }

    /// Stops the card until it is reset. Its links stay up, and only its error buffer tells.
    pub fn fail_card(&mut self, card: CardId) {
        self.with_card(card, |card| card.fail_fatally());
    }

    /// Whether it has failed, overflowed, hung a command or left the bus since its last reset.
    pub fn needs_reset(&self, card: CardId) -> bool {
        self.cards[card.0].needs_reset()
    }

    /// Puts a QP in the error state with a fatal event.
    pub fn fail_qp(&mut self, card: CardId, qpn: Qpn) {
        self.with_card(card, |card| card.fail_qp(qpn));
    }

    /// Reports any event: to the EQ that its type is mapped to, or else to the first.
    pub fn raise_event(&mut self, card: CardId, event: Eqe) {
        self.with_card(card, |card| card.inject(event));
    }

    /// Has a [failed](Self::fail_card) card write any entry to the `cq`th of its CQs, or with none to its first EQ.
    pub fn forge_entry(&mut self, card: CardId, cq: Option<usize>, entry: [u8; 32]) {
        self.with_card(card, |card| card.forge(cq, entry));
    }

    /// Keeps events of one type, or none, from the driver. Gives those that were kept since the last call.
    pub fn withhold_events(&mut self, card: CardId, event_type: Option<EventType>) -> Vec<Eqe> {
        self.cards[card.0].withhold(event_type)
    }

    /// What a card and its driver have done so far.
    pub fn activity(&self, card: CardId) -> Activity {
        self.cards[card.0].bus().activity
    }

    /// From now on tells `recorder` what the drivers of all cards use.
    #[doc(hidden)]
    pub fn record_usage(&mut self, recorder: &Recorder) {
        self.cards.iter_mut().for_each(|card| card.bus_mut().recorder = Some(recorder.clone()));
        self.recorder = Some(recorder.clone());
    }

    /// Records a use that the card's machine sees in its place.
    pub(crate) fn note(&mut self, card: CardId, note: impl FnOnce(&mut Usage)) {
        self.cards[card.0].bus_mut().note(note);
    }

    /// Counts what a card holds.
    pub fn objects(&self, card: CardId) -> Objects {
        self.cards[card.0].objects()
    }
}
