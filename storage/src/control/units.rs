//! Publishes the catalog's changes to the data path.

use super::ControlContext;
use crate::block::Disk;
use crate::table::Key;
use crate::{CatalogError, DiskId, UnitId};

impl ControlContext {
    pub fn add_disk(&mut self, disk: &'static dyn Disk, is_write_back: bool) -> Result<DiskId, CatalogError> {
        let id = self.catalog.add_disk(disk, is_write_back)?;
        let device = *self.catalog.get_device(id);
        self.for_each_group(|group| group.add_disk(device));
        Ok(id)
    }

    /// Makes the units and LUNs that have changed since [`Catalog::clear_changes`](crate::Catalog) visible.
    pub fn publish_catalog(&self) {
        let (catalog, shared) = (&self.catalog, self.shared);
        for (id, unit) in catalog.units().filter(|(id, _)| catalog.get_added_units().contains(id.index() as u8)) {
            shared.logical_units[id].initialize(unit);
            shared.write_losses.initialize_unit(id, catalog.get_device(unit.disk).disk.losses());
        }
        for rule in catalog.iter_rule_ids().filter(|rule| !catalog.get_changed_luns(*rule).is_empty()) {
            let get_change = |lun| (lun, catalog.find(rule, lun).map(|(grant, _)| grant));
            shared.lun_maps[rule].update(catalog.get_changed_luns(rule).iter().map(get_change));
        }
    }

    /// Frees the IDs and blocks of removed units that no request refers to.
    ///
    /// A poll group looks a LUN up and stores the unit in its request under its lock. So once the new maps are published,
    /// one pass over the groups finds every remaining user.
    pub fn free_removed_units(&mut self) {
        for index in self.catalog.get_removed_units().iter() {
            let unit = UnitId::new(index.into());
            if !self.is_true_for_any_group(|group| group.is_unit_in_use(unit)) {
                self.catalog.free_removed_unit(unit);
            }
        }
    }
}
