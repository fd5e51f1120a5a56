//! What an access rule is made of.

use core::fmt;

use bareib_verbs::Guid;

use super::UnitId;

/// Whom a rule admits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Initiator {
    /// Whoever no other rule names.
    Anyone,
    /// An SRP initiator, by the GUID of its port.
    Port(Guid),
    /// An NVMe host, by its qualified name.
    Host(&'static str),
}

/// What a number in a rule's map stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The unit.
    pub unit: UnitId,
    /// Whether changing it is refused.
    pub read_only: bool,
    /// Whether the number may have meant other data before this boot. The unit is then served only to a host that
    /// has discovered it since. [`Catalog::map`](crate::Catalog::map) sets this for a volatile medium.
    pub temporary: bool,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl Grant {
    /// One that lets the unit be read and changed.
    pub const fn new(unit: UnitId) -> Self {
        Self { unit, read_only: false, temporary: false, _non_exhaustive: () }
    }
}

impl fmt::Display for Initiator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anyone => f.write_str("anyone"),
            Self::Port(guid) => guid.fmt(f),
            Self::Host(name) => name.as_bytes().escape_ascii().fmt(f),
        }
    }
}
