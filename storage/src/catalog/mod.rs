//! The disks, their logical units, and the access rules that map those to initiators.

mod access;
mod error;
mod unit;

pub use access::{Grant, Initiator};
use bareib_verbs::Wait;
use bareib_verbs::platform::{Platform, PlatformError};
pub use error::CatalogError;
use heapless::Vec;
pub use unit::{Extent, Name, Unit};

use crate::block::{Bytes, Disk, Geometry};
use crate::lun_set::LunSet;
use crate::table::{Key, Table, key};

/// The maximum number of disks of a target.
pub const MAX_DISKS: usize = 32;
/// The maximum number of units of a target.
pub const MAX_UNITS: usize = 256;
/// The maximum number of access rules of a target.
pub const MAX_RULES: usize = 64;
/// The maximum number of initiators that the rules name between them.
pub const MAX_INITIATORS: usize = 256;

key! {
    /// Identifies a disk of a target.
    DiskId
}
key! {
    /// Identifies a unit of a target. Once that is removed, a later one may get the same.
    UnitId
}
key! {
    /// Identifies an access rule of a target.
    RuleId
}

#[derive(Clone, Copy)]
pub struct BlockDevice {
    pub disk: &'static dyn Disk,
    pub geometry: Geometry,
    pub memory: Option<Bytes>,
    /// Whether a write is acknowledged while it is only in the disk's volatile cache.
    pub is_write_back: bool,
    /// Whether writes must bypass the disk's volatile cache.
    pub needs_fua: bool,
}

impl BlockDevice {
    /// Segments are sized by these values without a further check.
    fn check(&self) -> Result<(), &'static str> {
        let Geometry { size, block_size, longest_transfer, longest_zero, longest_discard, .. } = self.geometry;
        if !matches!(block_size, 512 | 4096) {
            Err("its blocks are not of 512 or 4096 bytes")
        } else if longest_transfer == 0 {
            Err("its longest transfer is 0")
        } else if ![longest_transfer, longest_zero, longest_discard].iter().all(|len| len.is_multiple_of(4096)) {
            Err("its longest requests are not multiples of 4096 bytes")
        } else if self.memory.is_some_and(|memory| (memory.size() as u64) < size) {
            Err("its memory is shorter than its size")
        } else {
            Ok(())
        }
    }
}

struct Rule {
    map: [Option<Grant>; 256],
    /// The LUNs that the current edit has changed.
    changed: LunSet,
}

/// A target's disks, units and access rules. Nobody is admitted until a rule says so.
pub struct Catalog {
    devices: Vec<BlockDevice, MAX_DISKS>,
    units: Table<UnitId, Option<Unit>>,
    /// The extents of removed units that requests may still access.
    removed_extents: Table<UnitId, Option<Extent>>,
    /// The units that the current edit has added.
    added_units: LunSet,
    rules: Table<RuleId, Rule>,
    rule_count: u16,
    initiators: Vec<(Initiator, RuleId), MAX_INITIATORS>,
    /// Added to the identity of each unit on a volatile medium.
    boot_nonce: u128,
}

impl Catalog {
    pub(crate) fn new(wait: Wait, platform: &impl Platform) -> Result<Self, PlatformError> {
        Ok(Self {
            devices: Vec::new(),
            units: Table::new(wait, platform, MAX_UNITS as u16, |_| None)?,
            removed_extents: Table::new(wait, platform, MAX_UNITS as u16, |_| None)?,
            rules: Table::new(wait, platform, MAX_RULES as u16, |_| Rule {
                map: [None; _],
                changed: LunSet::default(),
            })?,
            added_units: LunSet::default(),
            rule_count: 0,
            initiators: Vec::new(),
            boot_nonce: u128::from(platform.entropy()) << 64 | u128::from(platform.entropy()),
        })
    }

    /// The size and limits of each disk.
    pub fn disks(&self) -> impl Iterator<Item = (DiskId, Geometry)> {
        self.devices.iter().zip(0..).map(|(device, index)| (DiskId::new(index), device.geometry))
    }

    pub(crate) fn iter_disk_ids(&self) -> impl Iterator<Item = DiskId> + use<> {
        (0..self.devices.len() as u16).map(DiskId::new)
    }

    /// Every unit.
    pub fn units(&self) -> impl Iterator<Item = (UnitId, &Unit)> {
        self.units.iter().filter_map(|(id, unit)| Some((id, unit.as_ref()?)))
    }

    /// Every initiator that a rule names.
    pub fn initiators(&self) -> impl Iterator<Item = (Initiator, RuleId)> {
        self.initiators.iter().copied()
    }

    /// A rule's map, in the order of its LUNs. A unit's NVMe namespace ID is its LUN plus one.
    pub fn grants(&self, rule: RuleId) -> impl Iterator<Item = (u8, Grant, &Unit)> {
        (0..=u8::MAX).filter_map(move |lun| self.find(rule, lun).map(|(grant, unit)| (lun, grant, unit)))
    }

    /// What a LUN of a rule stands for.
    #[inline]
    pub fn find(&self, rule: RuleId, lun: u8) -> Option<(Grant, &Unit)> {
        let grant = self.rules[rule].map[usize::from(lun)]?;
        Some((grant, self.units[grant.unit].as_ref()?))
    }

    /// Adds a unit, which no rule maps yet.
    pub fn add_unit(&mut self, mut unit: Unit) -> Result<UnitId, CatalogError> {
        let device = self.devices.get(usize::from(unit.disk.index())).ok_or(CatalogError::Unknown("disk"))?;
        let Geometry { size, block_size, volatile_medium, .. } = device.geometry;
        if volatile_medium {
            unit.identity = u128::from_be_bytes(unit.identity).wrapping_add(self.boot_nonce).to_be_bytes();
        }
        if !matches!(unit.block_size, 512 | 4096) || unit.block_size < block_size {
            return Err(CatalogError::BlockSize(block_size));
        }
        if !unit.offset.is_multiple_of(block_size.into()) {
            return Err(CatalogError::Misaligned(block_size));
        }
        if unit.blocks == 0 || unit.offset.checked_add(unit.size()).is_none_or(|end| end > size) {
            return Err(CatalogError::OutsideDisk(size));
        }
        for (_, other) in self.units() {
            if other.name == unit.name || other.identity == unit.identity {
                return Err(CatalogError::Duplicate(other.name.clone()));
            }
            if other.get_extent().overlaps(&unit.get_extent()) {
                return Err(CatalogError::Overlaps(other.name.clone()));
            }
        }
        if self.removed_extents.iter().any(|(_, old)| old.is_some_and(|old| old.overlaps(&unit.get_extent()))) {
            return Err(CatalogError::StillInUse);
        }
        let free = self.units.iter().find(|(id, unit)| unit.is_none() && self.removed_extents[*id].is_none());
        let (id, _) = free.ok_or(CatalogError::Full { what: "units", max: MAX_UNITS })?;
        self.units[id] = Some(unit);
        self.added_units.add(id.index() as u8);
        Ok(id)
    }

    /// Adds a rule that admits nobody and maps nothing.
    pub fn add_rule(&mut self) -> Result<RuleId, CatalogError> {
        let id = self.rules.keys().nth(self.rule_count.into());
        id.inspect(|_| self.rule_count += 1).ok_or(CatalogError::Full { what: "rules", max: MAX_RULES })
    }

    /// Has `rule` admit `initiator`, from its next login on.
    pub fn admit(&mut self, rule: RuleId, initiator: Initiator) -> Result<(), CatalogError> {
        self.check_rule(rule)?;
        if self.initiators().any(|(named, _)| named == initiator) {
            return Err(CatalogError::NamedTwice);
        }
        let full = CatalogError::Full { what: "named initiators", max: MAX_INITIATORS };
        self.initiators.push((initiator, rule)).map_err(|_| full)
    }

    /// Gives a unit a number in a rule's map. The rule's sessions are told.
    pub fn map(&mut self, rule: RuleId, lun: u8, mut grant: Grant) -> Result<(), CatalogError> {
        self.check_rule(rule)?;
        let disk = self.units[grant.unit].as_ref().ok_or(CatalogError::Unknown("unit"))?.disk;
        grant.temporary |= self.get_device(disk).geometry.volatile_medium;
        if let Some((other, ..)) = self.grants(rule).find(|(other, held, _)| *other == lun || held.unit == grant.unit) {
            return Err(if other == lun { CatalogError::LunTaken(lun) } else { CatalogError::MappedTwice(other) });
        }
        self.set_grant(rule, lun, Some(grant));
        Ok(())
    }

    /// Takes a number out of a rule's map. Commands that have started run to their end.
    pub fn unmap(&mut self, rule: RuleId, lun: u8) -> Result<(), CatalogError> {
        self.find(rule, lun).ok_or(CatalogError::Unknown("LUN"))?;
        self.set_grant(rule, lun, None);
        Ok(())
    }

    fn check_rule(&self, rule: RuleId) -> Result<(), CatalogError> {
        if rule.index() < self.rule_count { Ok(()) } else { Err(CatalogError::Unknown("rule")) }
    }

    fn set_grant(&mut self, rule: RuleId, lun: u8, grant: Option<Grant>) {
        let rule = &mut self.rules[rule];
        rule.map[usize::from(lun)] = grant;
        rule.changed.add(lun);
    }

    pub(crate) fn remove_unit(&mut self, unit: UnitId) -> Result<(), CatalogError> {
        self.removed_extents[unit] = Some(self.units[unit].as_ref().ok_or(CatalogError::Unknown("unit"))?.get_extent());
        for rule in self.iter_rule_ids() {
            let mapped = self.grants(rule).find(|(_, grant, _)| grant.unit == unit);
            if let Some((lun, ..)) = mapped {
                self.set_grant(rule, lun, None);
            }
        }
        self.units[unit] = None;
        Ok(())
    }

    pub(crate) fn get_removed_units(&self) -> LunSet {
        self.removed_extents.iter().filter(|(_, extent)| extent.is_some()).map(|(id, _)| id.index() as u8).collect()
    }

    /// Lets a new unit have the ID and the blocks of a removed one.
    pub(crate) fn free_removed_unit(&mut self, unit: UnitId) {
        self.removed_extents[unit] = None;
    }

    pub(crate) fn add_disk(&mut self, disk: &'static dyn Disk, is_write_back: bool) -> Result<DiskId, CatalogError> {
        let id = DiskId::new(self.devices.len() as u16);
        let geometry = disk.geometry();
        let (is_write_back, needs_fua) =
            (geometry.volatile_cache && is_write_back, geometry.volatile_cache && !is_write_back);
        let device = BlockDevice { disk, geometry, memory: disk.memory(), is_write_back, needs_fua };
        device.check().map_err(CatalogError::Geometry)?;
        self.devices.push(device).map(|()| id).map_err(|_| CatalogError::Full { what: "disks", max: MAX_DISKS })
    }

    #[inline(always)]
    pub(crate) fn get_device(&self, disk: DiskId) -> &BlockDevice {
        &self.devices[disk.to_usize()]
    }

    pub(crate) fn has_write_back_disk(&self) -> bool {
        self.devices.iter().any(|device| device.is_write_back)
    }

    /// The LUNs of `rule` whose grants are temporary.
    pub(crate) fn get_temporary_luns(&self, rule: RuleId) -> LunSet {
        self.grants(rule).filter(|(_, grant, _)| grant.temporary).map(|(lun, ..)| lun).collect()
    }

    /// The rule that names an initiator which `matches`, or else the one for anyone.
    pub(crate) fn find_rule(&self, matches: impl Fn(Initiator) -> bool) -> Option<RuleId> {
        let named = self.initiators().find(|(initiator, _)| matches(*initiator));
        named.or_else(|| self.initiators().find(|(initiator, _)| *initiator == Initiator::Anyone)).map(|(_, rule)| rule)
    }

    pub(crate) fn iter_rule_ids(&self) -> impl Iterator<Item = RuleId> + use<> {
        self.rules.keys().take(self.rule_count.into())
    }

    pub(crate) fn get_changed_luns(&self, rule: RuleId) -> LunSet {
        self.rules[rule].changed
    }

    pub(crate) fn get_added_units(&self) -> LunSet {
        self.added_units
    }

    /// Ends an edit.
    pub(crate) fn clear_changes(&mut self) {
        self.added_units = LunSet::default();
        self.rules.iter_mut().for_each(|(_, rule)| rule.changed = LunSet::default());
    }
}
