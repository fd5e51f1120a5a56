//! State that a host keeps from one session to the next, for one boot of the target.

use bareib_verbs::Wait;
use bareib_verbs::platform::{Platform, PlatformError};
use bareib_verbs::raw::Array;

use crate::{Endpoints, Limits, MAX_INITIATORS};

/// Identifies one SCSI host or NVMe controller instance of an initiator, across its reconnections.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct HostKey {
    pub endpoints: Endpoints,
    /// The SRP initiator port identifier, or the NVMe host identifier.
    pub identifier: [u8; 16],
    /// For NVMe, a hash of the host NQN and the portal.
    pub name_hash: u64,
}

#[derive(Clone, Copy)]
struct Entry<T> {
    key: HostKey,
    value: T,
    /// The value of `HostTable::write_count` when it was last written.
    write_number: u64,
}

/// A map that evicts its least recently written entry when it is full.
pub struct HostTable<T> {
    entries: Array<Option<Entry<T>>>,
    write_count: u64,
}

impl<T: Copy> HostTable<T> {
    pub fn new(wait: Wait, platform: &impl Platform, limits: &Limits) -> Result<Self, PlatformError> {
        let capacity = usize::from(limits.channels) + MAX_INITIATORS;
        Ok(Self { entries: Array::new(wait, platform, capacity, |_| None)?, write_count: 0 })
    }

    pub fn get(&self, key: HostKey) -> Option<T> {
        self.entries.iter().flatten().find(|entry| entry.key == key).map(|entry| entry.value)
    }

    pub fn insert(&mut self, key: HostKey, value: T) {
        self.remove(key);
        self.write_count += 1;
        if let Some(slot) = self.entries.iter_mut().min_by_key(|slot| slot.map(|entry| entry.write_number)) {
            *slot = Some(Entry { key, value, write_number: self.write_count });
        }
    }

    pub fn remove(&mut self, key: HostKey) -> Option<T> {
        self.entries.iter_mut().find_map(|slot| slot.take_if(|entry| entry.key == key)).map(|entry| entry.value)
    }
}
