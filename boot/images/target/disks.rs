//! The disks that the configuration names, and what has become of each.

use core::fmt;

use bareib_boot::Card;
use bareib_kernel::pci;
use bareib_storage::block::{Bytes, Disk, RamDisk};
use bareib_storage::{CatalogError, DiskId, Target};
use bareib_storage_config::limits::MAX_DISKS;
use bareib_storage_config::{self as config, Medium, Size};
use bareib_verbs::Wait;
use bareib_verbs::platform::PlatformError;
use static_cell::StaticCell;

use crate::controllers::{Controller, Controllers};

/// Why a disk is not there. The appliance goes on without its LUNs.
#[derive(Debug, thiserror::Error)]
pub enum Absence {
    #[error("no NVMe controller has that serial number")]
    NoController,
    #[error("two NVMe controllers have that serial number")]
    TwoControllers,
    #[error(transparent)]
    Namespace(#[from] bareib_nvme::Error),
    #[error(transparent)]
    Memory(#[from] PlatformError),
    #[error(transparent)]
    Catalog(#[from] CatalogError),
}

/// A disk that the target has.
pub struct Attached {
    pub id: DiskId,
    pub size: u64,
    /// What the target's events call it.
    number: usize,
    memory: Option<Bytes>,
    write_back: bool,
    controller: Option<&'static Controller>,
}

/// A disk of the configuration.
pub struct Drive {
    pub disk: config::Disk<&'static str>,
    pub standing: Result<Attached, Absence>,
}

impl Drive {
    /// Makes the configuration's disk number `index` if it is in RAM. Any other is missing until it is found.
    pub fn new(
        wait: Wait,
        memory: &pci::Function,
        target: &'static Target<Card>,
        index: usize,
        disk: config::Disk<&'static str>,
    ) -> Self {
        static RAM_DISKS: [StaticCell<RamDisk>; MAX_DISKS] = [const { StaticCell::new() }; _];
        let make = |size| attach(target, RAM_DISKS[index].init(RamDisk::new(wait, memory, size)?), None, false);
        let standing =
            if let Medium::Ram { size } = disk.medium { make(size as usize) } else { Err(Absence::NoController) };
        Self { disk, standing }
    }

    pub fn find(&mut self, target: &'static Target<Card>, controllers: &Controllers, write_back: bool) {
        if let Medium::Nvme { serial, namespace } = self.disk.medium {
            self.standing = controllers
                .find(serial)
                .and_then(|found| attach(target, found.namespace(namespace)?, Some(found), write_back));
        }
    }

    pub fn is_ram(&self) -> bool {
        matches!(self.disk.medium, Medium::Ram { .. })
    }

    /// Zeroes `size` bytes from `offset` if it is a RAM disk. The appliance writes nothing of its own to another.
    pub fn zero_ram(&self, offset: u64, size: u64) {
        if let Ok(Attached { memory: Some(memory), .. }) = &self.standing {
            memory.part(offset as usize, size as usize).clear();
        }
    }
}

fn attach(
    target: &'static Target<Card>,
    disk: &'static dyn Disk,
    controller: Option<&'static Controller>,
    write_back: bool,
) -> Result<Attached, Absence> {
    let number = target.inspect(|catalog| catalog.disks().count());
    let id = if write_back { target.add_write_back_disk(disk) } else { target.add_disk(disk) }?;
    Ok(Attached { id, size: disk.geometry().size, number, memory: disk.memory(), write_back, controller })
}

impl fmt::Display for Drive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "disk {}: ", self.disk.name)?;
        match self.disk.medium {
            Medium::Ram { .. } => f.write_str("RAM")?,
            Medium::Nvme { serial, namespace } => write!(f, "NVMe \"{serial}\", namespace {namespace}")?,
            _ => f.write_str("of an unknown kind")?,
        }
        match &self.standing {
            Ok(Attached { size, number, controller, write_back, .. }) => {
                write!(f, ", {}, number {number}", Size(*size))?;
                let cache_mode = if *write_back { "write-back" } else { "write-through" };
                controller.iter().try_for_each(|controller| write!(f, ", {}, {cache_mode}", controller.health()))
            }
            Err(absence) => write!(f, ", missing: {absence}"),
        }
    }
}
