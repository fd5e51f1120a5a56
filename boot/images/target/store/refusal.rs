//! Why a change to LUNs or rules is refused.

use bareib_storage::{CatalogError, Name};
use bareib_storage_config::{LunError, NameError, SizeError};

use super::luns::MAX_LUNS_PER_BOOT;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("no {0} has that name")]
    Unknown(&'static str),
    #[error("its disk is missing")]
    DiskMissing,
    #[error("write: {0}")]
    Usage(&'static str),
    #[error(
        "a reboot would undo this change: edit the configuration and write a new image, \
         or end the line with the word temporary"
    )]
    NotPersistent,
    #[error("number {0} has meant another LUN to this rule's initiators, which may still use it: choose another")]
    NumberReused(u8),
    #[error("the range holds data of LUN {0}: choose other blocks, or reuse them in the configuration")]
    BlocksReused(Name),
    #[error("one boot has at most {MAX_LUNS_PER_BOOT} LUNs, removed ones included")]
    TooManyLuns,
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Size(#[from] SizeError),
    #[error(transparent)]
    Lun(#[from] LunError),
    #[error(transparent)]
    Catalog(#[from] CatalogError),
}

/// How long the operator expects a console change to last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Permanent,
    /// Until the next boot.
    Temporary,
}

impl Lifetime {
    /// Refuses a permanent change if `reboot_undoes_it`.
    pub fn check_change(self, reboot_undoes_it: bool) -> Result<(), Refusal> {
        if reboot_undoes_it && self == Self::Permanent { Err(Refusal::NotPersistent) } else { Ok(()) }
    }
}
