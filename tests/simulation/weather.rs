//! The faults of the fabric.

use bareib_emu::{Packet, Verdict};
use bareib_mad::wire::Class;
use bareib_verbs::time::Duration;

use crate::chronicle::Chronicle;
use crate::tally::Milestone;

/// The longest that a packet is held back.
pub const LONGEST_DELAY: Duration = Duration::from_millis(66);

/// How many packets in a hundred meet each fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    loss: usize,
    duplication: usize,
    delay: usize,
    /// A subnet manager that hears nothing from a port takes its routes away, behind the record's back.
    pub hits_subnet_management: bool,
}

impl Weather {
    pub const BLACKOUT: Self = Self { loss: 100, duplication: 0, delay: 0, hits_subnet_management: false };

    pub fn pick(dice: &Chronicle<impl Milestone, impl PartialEq>) -> Self {
        let [loss, duplication, delay] = [(); 3].map(|()| dice.pick(&[0, 5, 15, 30]));
        Self { loss, duplication, delay, hits_subnet_management: false }
    }

    /// A packet's fate, unless it is of a kind that is spared.
    pub fn judge(self, dice: &Chronicle<impl Milestone, impl PartialEq>, packet: &Packet) -> Option<Verdict> {
        let manages = packet.mad().is_some_and(|mad| matches!(mad.class(), Class::SUBNET | Class::SUBNET_DIRECTED));
        (!manages || self.hits_subnet_management).then(|| match dice.below(100) {
            luck if luck < self.loss => Verdict::Drop,
            luck if luck < self.loss + self.duplication => Verdict::Duplicate,
            luck if luck < self.loss + self.duplication + self.delay => Verdict::Delay(dice.moment()),
            _ => Verdict::Pass,
        })
    }
}
