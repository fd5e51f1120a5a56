//! The cards that can be emulated.

use std::fmt;
use std::str::FromStr;

use bareib_verbs::Guid;

/// A model of card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CardKind {
    /// The MT23108, on PCI-X. Its contexts lie in memory of its own, which is hidden.
    Tavor,
    /// The MT25208 in Tavor mode, with its memory behind BAR 4.
    ArbelCompat,
    /// The MT25208 in mem-free mode.
    Arbel,
    /// The MT25204, which is mem-free and has one port.
    Sinai,
    /// The MT26418, the first of its family.
    ConnectX,
    /// The MT26428.
    ConnectX2,
    /// The MT27500.
    #[default]
    ConnectX3,
    /// The MT27520.
    ConnectX3Pro,
}

impl CardKind {
    /// Every model.
    pub const ALL: &[Self] = &[
        Self::Tavor,
        Self::ArbelCompat,
        Self::Arbel,
        Self::Sinai,
        Self::ConnectX,
        Self::ConnectX2,
        Self::ConnectX3,
        Self::ConnectX3Pro,
    ];
    /// The models of the InfiniHost family.
    pub const MTHCA: &[Self] = &[Self::Tavor, Self::ArbelCompat, Self::Arbel, Self::Sinai];
    /// The models of the ConnectX family.
    pub const MLX4: &[Self] = &[Self::ConnectX, Self::ConnectX2, Self::ConnectX3, Self::ConnectX3Pro];

    /// How many ports it has.
    pub const fn ports(self) -> u8 {
        if matches!(self, Self::Sinai) { 1 } else { 2 }
    }

    /// Its name on a command line.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Tavor => "tavor",
            Self::ArbelCompat => "arbel-compat",
            Self::Arbel => "arbel",
            Self::Sinai => "sinai",
            Self::ConnectX => "connectx",
            Self::ConnectX2 => "connectx2",
            Self::ConnectX3 => "connectx3",
            Self::ConnectX3Pro => "connectx3-pro",
        }
    }
}

impl fmt::Display for CardKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that no [`CardKind`] has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no card named {0:?}; choose from: {names}", names = known_names())]
pub struct UnknownCard(String);

fn known_names() -> String {
    CardKind::ALL.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", ")
}

impl FromStr for CardKind {
    type Err = UnknownCard;

    fn from_str(name: &str) -> Result<Self, UnknownCard> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name).ok_or_else(|| UnknownCard(name.into()))
    }
}

/// One card, and how it is attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CardConfig {
    /// Its model.
    pub kind: CardKind,
    /// Its node GUID. The ports and the system image take the next three.
    pub guid: Guid,
    /// Makes the BARs 32-bit, for a bus that cannot carry wider ones.
    pub narrow_bars: bool,
    /// The machine keeps the MSI-X table, so the card's own masks do not count.
    pub external_msix: bool,
    /// The driver stands still during each register access, so its queues can be checked for stamps.
    pub lockstep: bool,
    /// A PCI device ID in place of the model's.
    pub device_id: Option<u16>,
    /// A port of a ConnectX that says it can only do Ethernet.
    pub ethernet_port: Option<u8>,
    /// Its firmware is too old for shared receive queues.
    pub without_srq: bool,
    /// The firmware of a ConnectX leaves a new EQ or CQ as it finds it.
    pub without_fill: bool,
    /// The ports of a ConnectX can do Ethernet too, and suggest that.
    pub vpi: bool,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl CardConfig {
    /// A card as it leaves the factory.
    pub const fn new(kind: CardKind, guid: Guid) -> Self {
        Self {
            kind,
            guid,
            narrow_bars: false,
            external_msix: false,
            lockstep: false,
            device_id: None,
            ethernet_port: None,
            without_srq: false,
            without_fill: false,
            vpi: false,
            _non_exhaustive: (),
        }
    }
}
