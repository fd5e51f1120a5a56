//! What each LUN number of each rule has meant, so that none comes to mean another LUN.

use bareib_storage::{CatalogError, Grant};
use bareib_storage_config::Mapping;
use bareib_storage_config::limits::MAX_RULES;

use super::{Lifetime, LunState, Refusal, Store};

/// Indexed by rule and by number.
pub type NumberTable = [[NumberUse; 256]; MAX_RULES];

/// It does not change when the number is unmapped. A `lun` is an index into the LUN table.
#[derive(Clone, Copy, PartialEq, Eq)]
// `Unused` is then all zeros, so the table takes no space in the image.
#[repr(u8)]
pub enum NumberUse {
    Unused,
    /// An earlier configuration used it.
    Retired,
    Configured {
        read_only: bool,
        lun: u16,
    },
    Console {
        lun: u16,
    },
}

impl Store {
    pub(super) fn map_configured_luns(&self) -> Result<(), Refusal> {
        let mut numbers = self.numbers.borrow_mut();
        let luns = self.luns.borrow();
        for retired in self.config.retired_numbers() {
            let (rule_index, _) = self.find_rule(retired.rule)?;
            retired.iter().for_each(|number| numbers[rule_index][usize::from(number)] = NumberUse::Retired);
        }
        for Mapping { rule, number, lun, read_only } in self.config.mappings() {
            let (rule_index, rule) = self.find_rule(rule)?;
            let lun_index = luns.iter().position(|entry| entry.name == lun).ok_or(Refusal::Unknown("LUN"))?;
            numbers[rule_index][usize::from(number)] = NumberUse::Configured { read_only, lun: lun_index as u16 };
            if let LunState::Served(unit) = luns[lun_index].state {
                self.target.edit(|catalog| catalog.map(rule, number, Grant { read_only, ..Grant::new(unit) }))?;
            }
        }
        Ok(())
    }

    /// The console's `map`.
    pub fn map_lun(&self, mapping: &Mapping<&str>, lifetime: Lifetime) -> Result<(), Refusal> {
        let Mapping { number, read_only, .. } = *mapping;
        let (rule_index, rule) = self.find_rule(mapping.rule)?;
        let (lun_index, unit) = self.find_served_lun(mapping.lun)?;
        if self.target.inspect(|catalog| catalog.find(rule, number).is_some()) {
            return Err(CatalogError::LunTaken(number).into());
        }
        let lun = lun_index as u16;
        let number_use = &mut self.numbers.borrow_mut()[rule_index][usize::from(number)];
        let temporary = match *number_use {
            NumberUse::Unused => true,
            NumberUse::Console { lun: previous } if previous == lun => true,
            NumberUse::Configured { lun: previous, .. } if previous == lun => false,
            _ => return Err(Refusal::NumberReused(number)),
        };
        let restores_configuration = *number_use == NumberUse::Configured { read_only, lun };
        lifetime.check_change(!restores_configuration && !self.luns.borrow()[lun_index].is_in_ram)?;
        self.target.edit(|catalog| catalog.map(rule, number, Grant { read_only, temporary, ..Grant::new(unit) }))?;
        if temporary {
            *number_use = NumberUse::Console { lun };
        }
        Ok(())
    }

    /// The console's `unmap`.
    pub fn unmap_lun(&self, rule: &str, number: u8, lifetime: Lifetime) -> Result<(), Refusal> {
        let (rule_index, rule) = self.find_rule(rule)?;
        if let NumberUse::Configured { lun, .. } = self.numbers.borrow()[rule_index][usize::from(number)] {
            lifetime.check_change(!self.luns.borrow()[usize::from(lun)].is_in_ram)?;
        }
        Ok(self.target.edit(|catalog| catalog.unmap(rule, number))?)
    }
}
