//! Maps this host's linear address space onto the target's LUNs.

use bareib_boot::Error;
use bareib_kernel::argument;

use crate::disk::{BLOCK_SIZE, MAX_DISK_SIZE};
use crate::parse;

/// Each LUN has one range of `bytes_per_lun` for each host, so hosts share LUNs and never blocks.
#[derive(Clone, Copy)]
pub struct AddressMap {
    /// Host 0 also runs the subnet manager.
    pub host_index: u8,
    pub lun_count: usize,
    pub bytes_per_lun: usize,
}

impl AddressMap {
    /// Reads the kernel arguments that have the fields' names. The default is all of one LUN.
    pub fn from_arguments() -> Result<Self, Error> {
        let map = Self {
            host_index: argument("host_index").map_or(Ok(0), parse)?,
            lun_count: argument("lun_count").map_or(Ok(1), parse)?,
            bytes_per_lun: argument("bytes_per_lun").map_or(Ok(MAX_DISK_SIZE), parse)?,
        };
        let is_valid = (1..=256).contains(&map.lun_count)
            && map.bytes_per_lun.is_power_of_two()
            && map.bytes_per_lun <= MAX_DISK_SIZE / map.lun_count;
        if !is_valid {
            return Err("lun_count must be 1..=256, bytes_per_lun a power of two, their product at most 16 MiB".into());
        }
        Ok(map)
    }

    pub fn total_bytes(&self) -> usize {
        self.lun_count * self.bytes_per_lun
    }

    /// Returns the LUN and the LBA of the byte at `offset`.
    pub fn translate_offset(&self, offset: usize) -> (u8, u64) {
        let lun_offset = usize::from(self.host_index) * self.bytes_per_lun + offset % self.bytes_per_lun;
        ((offset / self.bytes_per_lun) as u8, (lun_offset / BLOCK_SIZE) as u64)
    }
}
