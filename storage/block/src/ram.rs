//! A disk in memory.

use bareib_platform::dma::Memory;
use bareib_platform::{Platform, PlatformError, Wait};

use super::{Bytes, Disk, Geometry, Request, Submitted, Tag};

/// The CPU does each request at once, so this bounds how long interrupts stay masked.
const MAX_REQUEST_BYTES: u32 = 256 << 10;

/// A disk in memory, of 512-byte blocks. It starts as zeros, and lasts until the machine stops.
#[derive(Debug)]
pub struct RamDisk(Bytes);

impl RamDisk {
    /// Allocates `size` bytes for good.
    pub fn new(wait: Wait, platform: &impl Platform, size: usize) -> Result<Self, PlatformError> {
        Ok(Self(Memory::new(wait, platform, size)?.leak().part(0, size)))
    }
}

impl Disk for RamDisk {
    fn geometry(&self) -> Geometry {
        Geometry {
            longest_zero: MAX_REQUEST_BYTES,
            longest_discard: MAX_REQUEST_BYTES,
            volatile_cache: false,
            volatile_medium: true,
            ..Geometry::new(self.0.size() as u64, 512, MAX_REQUEST_BYTES)
        }
    }

    fn memory(&self) -> Option<Bytes> {
        Some(self.0)
    }

    fn submit(&self, _: usize, _: Tag, request: Request) -> Submitted {
        match request {
            Request::Read { offset, into } => into.copy_from(self.0.part(offset as usize, into.size())),
            Request::Write { offset, from, .. } => self.0.part(offset as usize, from.size()).copy_from(from),
            Request::Zero { offset, len, .. } | Request::Discard { offset, len } => {
                self.0.part(offset as usize, len as usize).clear()
            }
            Request::Flush => {}
        }
        Submitted::Finished(Ok(()))
    }
}
