//! Why the catalog refuses a change.

use super::Name;

/// Why a change to the catalog was refused. A refused change alters nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CatalogError {
    /// A table is full.
    #[error("a target has at most {max} {what}")]
    Full {
        /// What it holds.
        what: &'static str,
        /// Its size.
        max: usize,
    },
    /// The call names a disk, unit, rule or LUN that is not there.
    #[error("there is no such {0}")]
    Unknown(&'static str),
    /// The disk's [`Geometry`](crate::block::Geometry) is not as it must be.
    #[error("the disk cannot be used: {0}")]
    Geometry(&'static str),
    /// The unit's block size is unusable on a disk with this one.
    #[error("blocks are of 512 or 4096 bytes, and no smaller than the disk's {0}")]
    BlockSize(u32),
    /// The unit's offset is no multiple of this.
    #[error("a unit starts at a multiple of its disk's {0}-byte blocks")]
    Misaligned(u32),
    /// The unit is empty, or does not fit a disk of this size.
    #[error("a unit has at least one block, and ends within its disk's {0} bytes")]
    OutsideDisk(u64),
    /// This unit has some of the same blocks.
    #[error("the range overlaps unit {0}")]
    Overlaps(Name),
    /// The blocks are free once those commands have ended: try again.
    #[error("commands of a unit that was removed are still running on that range")]
    StillInUse,
    /// This unit has the same name or identity.
    #[error("unit {0} has the same name or identity")]
    Duplicate(Name),
    /// An initiator is in at most one rule.
    #[error("another rule names that initiator")]
    NamedTwice,
    /// The rule uses this number already.
    #[error("LUN {0} of that rule is taken")]
    LunTaken(u8),
    /// The rule shows the unit already, under this number.
    #[error("the rule has that unit already, as LUN {0}")]
    MappedTwice(u8),
}
