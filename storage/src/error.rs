//! Why a target did not start, or stopped serving on a card.

use bareib_verbs::platform::PlatformError;

use crate::CatalogError;
use crate::block::DiskError;

/// Why a target refused a call, or stopped serving on a card.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The platform lacks memory or an interrupt.
    #[error(transparent)]
    Platform(#[from] PlatformError),
    /// A verb failed.
    #[error(transparent)]
    Verbs(#[from] bareib_verbs::Error),
    /// A management request failed.
    #[error(transparent)]
    Management(#[from] bareib_mad::Error),
    /// The connection manager refused a call.
    #[error(transparent)]
    Connection(#[from] bareib_cm::Error),
    /// A change to the catalog was refused.
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    /// A disk failed its last flush, when the target stopped.
    #[error("a disk could not be flushed: {0}")]
    Flush(#[from] DiskError),
    /// One of the [`Limits`](crate::Limits) is out of range.
    #[error("the limit on {what} is {given}, but must be from {min} to {max}")]
    Limit {
        /// Which.
        what: &'static str,
        /// Its value.
        given: u16,
        /// The minimum.
        min: u16,
        /// The maximum.
        max: u16,
    },
    /// The NVMe subsystem's name is unusable.
    #[error("a subsystem's name has 1 to 223 bytes, none of them zero, and is not that of discovery")]
    SubsystemName,
    /// A storage holds one target, for good.
    #[error("the target has started already")]
    Started,
    /// The target serves on this many cards already.
    #[error("a target serves on at most {0} cards")]
    TooManyCards(usize),
    /// Other cards have the commands that this one's shared queues need.
    #[error("the shared receive queue needs {requested} commands, and the target has {free} left")]
    TooFewCommands {
        /// How many it needs.
        requested: u16,
        /// How many are left.
        free: u16,
    },
}
