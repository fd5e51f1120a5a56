//! Every LUN of this boot, so that no new one exposes a former one's data.

use bareib_kernel::entropy;
use bareib_storage::{Name, Unit, UnitId};
use bareib_storage_config::limits::MAX_LUNS;
use bareib_storage_config::{Lun, NameError, RetiredRange, check_name};
use heapless::Vec;

use super::{Lifetime, Refusal, Store};
use crate::disks::Drive;

pub const MAX_LUNS_PER_BOOT: usize = 2 * MAX_LUNS;

/// Entries are never removed, so an index identifies a LUN for the whole boot.
pub type LunTable = Vec<LunEntry, MAX_LUNS_PER_BOOT>;

pub struct LunEntry {
    pub name: Name,
    /// Its blocks. The name in it is empty.
    range: Lun<&'static str>,
    pub is_configured: bool,
    pub is_in_ram: bool,
    pub state: LunState,
}

pub enum LunState {
    Served(UnitId),
    Removed,
    /// The configuration has it, and it could not be added at boot.
    Unavailable(Refusal),
}

impl LunEntry {
    fn new(lun: &Lun<&str>, drive: &Drive, is_configured: bool) -> Result<Self, Refusal> {
        let Lun { offset, size, block_size, .. } = *lun;
        Ok(Self {
            name: parse_name(lun.name)?,
            range: Lun { name: "", disk: drive.disk.name, offset, size, block_size },
            is_configured,
            is_in_ram: drive.is_ram(),
            state: LunState::Removed,
        })
    }
}

impl Store {
    pub(super) fn add_configured_lun(&self, lun: &Lun<&str>) -> Result<(), Refusal> {
        let drive = self.find_drive(lun.disk)?;
        let identity = match lun.get_default_identity(&drive.disk.medium) {
            Some(default) => {
                self.config.identities().find(|entry| entry.lun == lun.name).map_or(default, |entry| entry.bytes)
            }
            None => generate_identity(),
        };
        let state = match build_unit(lun, drive, identity).and_then(|unit| self.add_unit(unit)) {
            Ok(unit) => LunState::Served(unit),
            Err(cause) => {
                log::error!("LUN {} is left out: {cause}", lun.name);
                LunState::Unavailable(cause)
            }
        };
        self.push_entry(LunEntry { state, ..LunEntry::new(lun, drive, true)? })
    }

    /// The console's `add`. The LUN is a new medium: it has a random identity, and in RAM it reads as zeros.
    pub fn add_lun(&self, lun: &Lun<&str>, lifetime: Lifetime) -> Result<(), Refusal> {
        let drive = self.find_drive(lun.disk)?;
        let unit = build_unit(lun, drive, generate_identity())?;
        if !drive.is_ram() {
            self.check_blocks_unused(lun)?;
        }
        if self.luns.borrow().is_full() {
            return Err(Refusal::TooManyLuns);
        }
        lifetime.check_change(!drive.is_ram())?;
        let size = unit.size();
        let state = LunState::Served(self.add_unit(unit)?);
        // No command of a removed LUN is left on the range, and no rule maps the new one yet.
        drive.zero_ram(lun.offset, size);
        self.push_entry(LunEntry { state, ..LunEntry::new(lun, drive, false)? })
    }

    /// The console's `remove`.
    pub fn remove_lun(&self, name: &str, lifetime: Lifetime) -> Result<(), Refusal> {
        let (index, unit) = self.find_served_lun(name)?;
        let entry = &mut self.luns.borrow_mut()[index];
        lifetime.check_change(entry.is_configured && !entry.is_in_ram)?;
        self.target.remove_unit(unit)?;
        entry.state = LunState::Removed;
        Ok(())
    }

    /// Returns the LUN's index in `luns`, and its ID.
    pub(super) fn find_served_lun(&self, name: &str) -> Result<(usize, UnitId), Refusal> {
        let luns = self.luns.borrow();
        let found = luns.iter().enumerate().find_map(|(index, entry)| match entry.state {
            LunState::Served(unit) if entry.name == name => Some((index, unit)),
            _ => None,
        });
        found.ok_or(Refusal::Unknown("LUN"))
    }

    /// Refuses blocks that another LUN has, or had in this boot or in an earlier configuration.
    fn check_blocks_unused(&self, lun: &Lun<&str>) -> Result<(), Refusal> {
        let luns = self.luns.borrow();
        let of_this_boot = luns.iter().map(|entry| Lun { name: entry.name.as_str(), ..entry.range });
        let retired = self.config.retired_ranges().map(|RetiredRange(range)| -> Lun<&str> { range });
        let is_same_lun = |other: &Lun<&str>| (other.name, other.offset) == (lun.name, lun.offset);
        match of_this_boot.chain(retired).find(|other| other.overlaps(lun) && !is_same_lun(other)) {
            Some(owner) => Err(Refusal::BlocksReused(parse_name(owner.name)?)),
            None => Ok(()),
        }
    }

    fn find_drive(&self, name: &str) -> Result<&Drive, Refusal> {
        self.drives.iter().find(|drive| drive.disk.name == name).ok_or(Refusal::Unknown("disk"))
    }

    fn add_unit(&self, unit: Unit) -> Result<UnitId, Refusal> {
        self.target.edit(|catalog| catalog.add_unit(unit)).map_err(Refusal::from)
    }

    fn push_entry(&self, entry: LunEntry) -> Result<(), Refusal> {
        self.luns.borrow_mut().push(entry).map_err(|_| Refusal::TooManyLuns)
    }
}

fn build_unit(lun: &Lun<&str>, drive: &Drive, identity: [u8; 16]) -> Result<Unit, Refusal> {
    let attached = drive.standing.as_ref().map_err(|_| Refusal::DiskMissing)?;
    let block_count = lun.size_on(attached.size)? / u64::from(lun.block_size);
    let unit = Unit::new(parse_name(lun.name)?, attached.id, block_count, identity);
    Ok(Unit { offset: lun.offset, block_size: lun.block_size, ..unit })
}

fn parse_name(name: &str) -> Result<Name, NameError> {
    check_name(name)?.try_into().map_err(|_| NameError)
}

fn generate_identity() -> [u8; 16] {
    (u128::from(entropy()) << 64 | u128::from(entropy())).to_be_bytes()
}
