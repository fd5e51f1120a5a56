//! Matches a configuration's LUNs with those of its history, and tracks whose data each block holds.

use std::collections::BTreeMap;

use super::{Change, ChangeKind, Device, Extent, History, LunId, LunRecord, Update};
use crate::Configuration;

/// Updates the LUNs and retired ranges of `next`, which is a copy of `previous`. Returns each LUN's ID by its name.
pub(super) fn update_luns(previous: &History, next: &mut History, update: &mut Update) -> BTreeMap<String, LunId> {
    let records = build_records(&update.configuration);
    let used_ranges = previous.list_used_ranges();
    let mut lun_ids = BTreeMap::new();
    next.luns.iter_mut().for_each(|lun| lun.is_retired = true);
    for record in &records {
        let mut record = record.clone();
        let matched_id = previous.find_lun(&record, &used_ranges, &update.configuration);
        let id = matched_id.unwrap_or(next.luns.len());
        let old_record = matched_id.map(|id| &previous.luns[id]);
        if let Some(old_record) = old_record {
            update.changes.extend(compare_records(old_record, &record));
            if old_record.name != record.name {
                update.renames.push((old_record.name.clone(), record.name.clone()));
            }
        }
        for (range, owner) in used_ranges.iter().filter(|(range, owner)| *owner != id && range.overlaps(&record.extent))
        {
            let owner = &previous.luns[*owner];
            let mut difference = format!("{} overlaps the data of LUN {}, {range}", record.extent, owner.name);
            if old_record.is_none() && !owner.is_retired && owner.extent.has_same_start(&record.extent) {
                difference += "; to rename a LUN, keep its size, block size and initiators in that build";
            }
            update.changes.push(Change::new(ChangeKind::ReuseBlocks, &record.name, difference));
        }

        if let Some(old_record) = old_record.filter(|old| old.extent.has_same_start(&record.extent)) {
            record.identity = old_record.identity;
        } else if used_ranges.iter().any(|(range, _)| range.contains_start_of(&record.extent)) {
            // An earlier LUN may have had the default identity of this offset.
            record.identity = record.identity.map(|default| previous.derive_identity(default));
        }
        lun_ids.insert(record.name.clone(), id);
        match next.luns.get_mut(id) {
            Some(slot) => *slot = record,
            None => next.luns.push(record),
        }
    }

    next.retired_ranges = used_ranges;
    for record in &records {
        let subtract_lun = |(range, owner): &(Extent, LunId)| {
            let owner = *owner;
            range.subtract(&record.extent).into_iter().map(move |part| (part, owner))
        };
        next.retired_ranges = next.retired_ranges.iter().flat_map(subtract_lun).collect();
    }
    lun_ids
}

fn build_records(configuration: &Configuration) -> Vec<LunRecord> {
    let mut records = Vec::new();
    for lun in &configuration.luns {
        let disk = configuration.disks.iter().find(|disk| disk.disk.name == lun.disk);
        let disk = disk.expect("a configuration has the disk of each LUN");
        records.push(LunRecord {
            name: lun.name.clone(),
            extent: Extent { device: Device::from(&disk.disk), offset: lun.offset, size: lun.size },
            block_size: lun.block_size,
            write_cache: Some(disk.write_cache),
            identity: lun.get_default_identity(&disk.disk.medium),
            is_retired: false,
        });
    }
    records
}

fn compare_records(old: &LunRecord, new: &LunRecord) -> Vec<Change> {
    let mut changes = Vec::new();
    // A RAM LUN is a new medium at each boot, which no earlier device can reach.
    if !old.extent.is_persistent() && !new.extent.is_persistent() {
        return changes;
    }
    let mut add_change = |kind, difference| changes.push(Change::new(kind, &new.name, difference));
    if !old.extent.has_same_start(&new.extent) {
        add_change(ChangeKind::Move, format!("{} -> {}", old.extent, new.extent));
        return changes;
    }
    if new.extent.get_end() < old.extent.get_end() {
        add_change(ChangeKind::Shrink, format!("{} -> {}", old.extent, new.extent));
    }
    if new.block_size != old.block_size {
        add_change(ChangeKind::BlockSize, format!("block_size {} -> {}", old.block_size, new.block_size));
    }
    if let Some((old_mode, new_mode)) = old.write_cache.zip(new.write_cache).filter(|(old, new)| old != new) {
        add_change(ChangeKind::CacheMode, format!("write_cache {old_mode} -> {new_mode}"));
    }
    changes
}

impl History {
    /// Every range of an NVMe disk that has been served, with the LUN whose data it holds.
    fn list_used_ranges(&self) -> Vec<(Extent, LunId)> {
        let served = self.luns.iter().zip(0..).filter(|(lun, _)| !lun.is_retired && lun.extent.is_persistent());
        self.retired_ranges.iter().cloned().chain(served.map(|(lun, id)| (lun.extent.clone(), id))).collect()
    }

    /// The LUN that `record` continues: one of the same name, a renamed one, or a deleted one whose data is intact.
    fn find_lun(
        &self,
        record: &LunRecord,
        used_ranges: &[(Extent, LunId)],
        configuration: &Configuration,
    ) -> Option<LunId> {
        let has_same_name = |(old, _): &(&LunRecord, LunId)| !old.is_retired && old.name == record.name;
        // A LUN for other initiators on the same blocks is no rename: they would get the old one's data.
        let is_renamed = |(old, id): &(&LunRecord, LunId)| {
            !old.is_retired
                && (&old.extent, old.block_size) == (&record.extent, record.block_size)
                && configuration.luns.iter().all(|lun| lun.name != old.name)
                && !(old.extent.is_persistent() && self.has_new_initiator(*id, &record.name, configuration))
        };
        let is_restored = |(old, id): &(&LunRecord, LunId)| {
            old.is_retired
                && old.name == record.name
                && old.extent.has_same_start(&record.extent)
                && used_ranges.iter().all(|(range, owner)| owner == id || !range.overlaps(&old.extent))
        };
        let iter_luns = || self.luns.iter().zip(0..);
        let found = iter_luns()
            .find(has_same_name)
            .or_else(|| iter_luns().find(is_renamed))
            .or_else(|| iter_luns().filter(is_restored).last());
        found.map(|(_, id)| id)
    }

    /// An identity that no earlier revision has given to a LUN with the same `default` one.
    fn derive_identity(&self, default: [u8; 16]) -> [u8; 16] {
        let salt = u128::from(self.origin) << 32 | u128::from(self.revision);
        u128::from_be_bytes(default).wrapping_add(salt).to_be_bytes()
    }
}
