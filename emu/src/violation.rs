//! What a driver did that a real card does not allow.

use std::fmt;

use crate::CardId;

/// The kind of mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rule {
    /// An access where there is no register, or in a direction that it lacks.
    Register,
    /// A register access of the wrong size.
    AccessWidth,
    /// A command at the wrong stage, with the wrong toggle, or while the register is busy.
    CommandOrder,
    /// An unknown command, or a value that is out of range.
    Parameter,
    /// A bit that no field names is set.
    ReservedBit,
    /// The number of an object that the firmware keeps.
    ReservedIndex,
    /// An address that is not aligned as it must be.
    Alignment,
    /// The card needs context memory or a translation entry that is not there.
    UnmappedIcm,
    /// Memory that belongs to the card was changed.
    CardMemory,
    /// An object that does not exist, exists already, or is still in use.
    Object,
    /// A QP transition from the wrong state, or without what it requires.
    QpTransition,
    /// A doorbell for a queue that cannot take it.
    Doorbell,
    /// A WQE that is malformed, half written or not stamped.
    Wqe,
    /// A CQ was armed out of sequence or without its record.
    ArmSequence,
    /// An event found its EQ full.
    EqOverflow,
    /// DMA with bus mastering off, or to an address without memory.
    Dma,
    /// The card was closed while it held objects.
    Leak,
}

/// One mistake. The driver saw only what a real card would have shown it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The card.
    pub card: CardId,
    /// The kind of mistake.
    pub rule: Rule,
    /// What happened.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {:?}: {}", self.card, self.rule, self.detail)
    }
}
