//! Ranges of disks, independent of the names that a configuration gives them.

use std::fmt::{self, Display, Formatter};

use bareib_storage_config::{Disk, Medium, Size};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Device {
    Nvme { serial: String, namespace: u32 },
    Ram { name: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Extent {
    pub device: Device,
    pub offset: u64,
    /// `None` reaches to the end of the disk, whose size is known only at boot.
    pub size: Option<u64>,
}

impl From<&Disk<String>> for Device {
    fn from(disk: &Disk<String>) -> Self {
        match &disk.medium {
            Medium::Nvme { serial, namespace } => Self::Nvme { serial: serial.clone(), namespace: *namespace },
            _ => Self::Ram { name: disk.name.clone() },
        }
    }
}

impl Extent {
    /// Whether its data outlasts a reboot.
    pub fn is_persistent(&self) -> bool {
        matches!(self.device, Device::Nvme { .. })
    }

    pub fn get_end(&self) -> u64 {
        self.size.map_or(u64::MAX, |size| self.offset.saturating_add(size))
    }

    pub fn has_same_start(&self, other: &Self) -> bool {
        self.device == other.device && self.offset == other.offset
    }

    pub fn contains_start_of(&self, other: &Self) -> bool {
        self.device == other.device && (self.offset..self.get_end()).contains(&other.offset)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains_start_of(other) || other.contains_start_of(self)
    }

    /// The parts of it that lie outside `other`.
    pub fn subtract(&self, other: &Self) -> Vec<Self> {
        if !self.overlaps(other) {
            return vec![self.clone()];
        }
        let mut parts = Vec::new();
        if self.offset < other.offset {
            parts.push(Self { size: Some(other.offset - self.offset), ..self.clone() });
        }
        if other.get_end() < self.get_end() {
            let size = self.size.map(|_| self.get_end() - other.get_end());
            parts.push(Self { offset: other.get_end(), size, ..self.clone() });
        }
        parts
    }
}

impl Display for Extent {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.size {
            Some(size) => write!(f, "{} at {}", Size(size), Size(self.offset))?,
            None => write!(f, "all from {}", Size(self.offset))?,
        }
        match &self.device {
            Device::Nvme { serial, namespace } => write!(f, " of NVMe {serial:?} namespace {namespace}"),
            Device::Ram { name } => write!(f, " of RAM disk {name}"),
        }
    }
}
