//! Edits that are refused unless the operator names them.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow};
use bareib_storage_config::check_name;
use clap::ValueEnum;

/// A way in which an edit can corrupt or expose a host's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ChangeKind {
    /// The LUN starts at another offset, or on another disk.
    Move,
    /// It ends earlier.
    Shrink,
    /// Its blocks have another size.
    BlockSize,
    /// Its disk's `write_cache` differs.
    CacheMode,
    /// It takes blocks that hold another LUN's data.
    ReuseBlocks,
    /// It takes a number that has meant another LUN to an initiator.
    ReuseNumber,
    /// An initiator sees it under another number, though the file states none.
    Renumber,
}

/// The argument of `--accept`: `KIND:LUN`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChangeName {
    /// What happens.
    pub kind: ChangeKind,
    /// The LUN's name in the new configuration.
    pub lun: String,
}

/// One difference between a configuration and its history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// What accepts it. Several changes can have one name.
    pub name: ChangeName,
    /// The old and the new value.
    pub difference: String,
}

impl Change {
    pub(super) fn new(kind: ChangeKind, lun: &str, difference: String) -> Self {
        Self { name: ChangeName { kind, lun: lun.into() }, difference }
    }
}

impl Display for ChangeKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Display for ChangeName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind, self.lun)
    }
}

impl FromStr for ChangeName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, lun) = text.split_once(':').context("expected KIND:LUN, as in shrink:data")?;
        let kind = ChangeKind::from_str(kind, true).map_err(|_| {
            let kinds: Vec<_> = ChangeKind::value_variants().iter().map(ChangeKind::to_string).collect();
            anyhow!("expected one of {} before the colon", kinds.join(", "))
        })?;
        Ok(Self { kind, lun: check_name(lun)?.into() })
    }
}
