//! What earlier versions of a configuration have served, which is what the lock file holds.
//!
//! It keeps this invariant: for a host, a LUN number never silently comes to mean other blocks, and blocks never
//! silently come to hold other data. Hosts reconnect by themselves after a reboot, so they would not notice either.

mod change;
mod extent;
mod format;
mod luns;
mod numbers;

use std::collections::BTreeMap;

use anyhow::Result;
use bareib_storage_config::{Entry, Identity, Initiator, Lun, RetiredNumbers, RetiredRange};
pub use change::{Change, ChangeKind, ChangeName};
use extent::{Device, Extent};

use super::Configuration;

/// An index into `History::luns`. It identifies a LUN through renames and moves.
type LunId = usize;
type NumberMap = BTreeMap<u8, Assignment>;

/// The LUNs and numbers that a configuration and its earlier versions have served. It displays as the lock file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// The checksum of revision 1, which tells one appliance's history from another's.
    origin: u32,
    /// Counts the edits that have changed the history. It is 0 only for the empty one.
    revision: u32,
    luns: Vec<LunRecord>,
    /// Blocks that no LUN has now, each with the LUN whose data they hold.
    retired_ranges: Vec<(Extent, LunId)>,
    /// The numbers of `Initiator::Anyone`, and of every initiator that a rule has ever named.
    maps: BTreeMap<Initiator<String>, NumberMap>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct LunRecord {
    name: String,
    extent: Extent,
    block_size: u32,
    /// `None` for an image that predates the setting. Its hosts flush, so either mode is safe for them.
    write_cache: Option<bool>,
    /// `None` in RAM.
    identity: Option<[u8; 16]>,
    is_retired: bool,
}

/// What a number means to an initiator, or last meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Assignment {
    lun: LunId,
    is_retired: bool,
}

/// A configuration that has been compared with its history.
#[derive(Clone, Debug)]
pub struct Update {
    /// The configuration with the history's numbers and identities, as it is if every change is accepted.
    pub configuration: Configuration,
    /// What the operator must accept first.
    pub changes: Vec<Change>,
    /// The old and the new name of each LUN that was renamed.
    pub renames: Vec<(String, String)>,
}

impl History {
    /// Numbers the LUNs of `configuration`, and lists the changes that would break the invariant.
    ///
    /// It fails only if a rule has no unused number left.
    pub fn apply(&self, configuration: &Configuration) -> Result<Update> {
        let mut update = Update { configuration: configuration.clone(), changes: Vec::new(), renames: Vec::new() };
        let mut next = self.clone();
        let lun_ids = luns::update_luns(self, &mut next, &mut update);
        numbers::update_numbers(self, &mut next, &lun_ids, &mut update)?;
        if next != *self || self.revision == 0 {
            next.revision = self.revision.saturating_add(1);
        }
        if self.revision == 0 {
            next.origin = next.compute_checksum();
        }
        update.configuration.history = next;
        Ok(update)
    }

    /// Whether both are revisions of one history.
    pub(crate) fn has_same_origin(&self, other: &Self) -> bool {
        self.origin == other.origin
    }

    pub(crate) fn get_revision(&self) -> u32 {
        self.revision
    }

    pub(super) fn without_cache_modes(mut self) -> Self {
        self.luns.iter_mut().for_each(|lun| lun.write_cache = None);
        self
    }

    /// What the appliance needs of it: identities, and the blocks and numbers that its console must not reuse.
    pub(super) fn build_entries(&self, configuration: &Configuration) -> Vec<Entry<String>> {
        let mut entries = Vec::new();
        for lun in self.luns.iter().filter(|lun| !lun.is_retired) {
            if let Some(bytes) = lun.identity {
                entries.push(Entry::Identity(Identity { lun: lun.name.clone(), bytes }));
            }
        }
        for (extent, owner) in &self.retired_ranges {
            if let Some(disk) = configuration.disks.iter().find(|disk| Device::from(&disk.disk) == extent.device) {
                let LunRecord { name, block_size, .. } = self.luns[*owner].clone();
                let Extent { offset, size, .. } = *extent;
                let range = Lun { name, disk: disk.disk.name.clone(), offset, size, block_size };
                entries.push(Entry::RetiredRange(RetiredRange(range)));
            }
        }
        for rule in &configuration.rules {
            let maps = self.list_members(configuration, rule).into_iter().map(|member| self.get_map(member));
            let numbers = maps.flatten().filter(|(_, assignment)| assignment.is_retired).map(|(number, _)| *number);
            entries.push(Entry::RetiredNumbers(RetiredNumbers::new(rule.name.clone(), numbers)));
        }
        entries
    }
}
