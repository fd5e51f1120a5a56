//! Memory that work requests use: pools of local buffers, and regions that peers may reach.

mod fast;
mod pool;
mod region;

pub use fast::{FastRegion, Mapping};
pub use pool::BufferPool;
pub use region::Region;

use crate::{Error, RKey};

bitflags::bitflags! {
    /// What a region, or a queue pair, allows. The local card may always read.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u8 {
        /// The local card may write. A queue pair ignores this.
        const LOCAL_WRITE = 1;
        /// A peer may write.
        const REMOTE_WRITE = 2;
        /// A peer may read.
        const REMOTE_READ = 4;
        /// A peer may do atomic operations.
        const REMOTE_ATOMIC = 8;
    }
}

impl Access {
    fn check(self) -> Result<(), Error> {
        if self.intersects(Self::REMOTE_WRITE | Self::REMOTE_ATOMIC) && !self.contains(Self::LOCAL_WRITE) {
            return Err(Error::Invalid("memory that a peer may change must allow local writes too"));
        }
        Ok(())
    }
}

/// A place in a peer's memory, as the peer announced it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    /// The address there.
    pub address: u64,
    /// The key that covers it.
    pub key: RKey,
}

impl Remote {
    /// The place `bytes` further on.
    #[must_use]
    #[inline]
    pub const fn plus(self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), ..self }
    }

    /// A form to announce it in, such as in private data: the address and then the key, both big-endian.
    pub fn to_bytes(self) -> [u8; 12] {
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&self.address.to_be_bytes());
        bytes[8..].copy_from_slice(&self.key.0.to_be_bytes());
        bytes
    }

    /// Reads that form from the start of `bytes`, unless they are too few.
    ///
    /// ```
    /// use bareib_verbs::{RKey, Remote};
    ///
    /// let bytes = [0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 3, 4];
    /// let remote = Remote { address: 0x102, key: RKey(0x304) };
    /// assert_eq!((Remote::from_bytes(&bytes), remote.to_bytes()), (Some(remote), bytes));
    /// assert_eq!(Remote::from_bytes(&bytes[..11]), None);
    /// ```
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (address, rest) = bytes.split_first_chunk()?;
        Some(Self { address: u64::from_be_bytes(*address), key: RKey(u32::from_be_bytes(*rest.first_chunk()?)) })
    }
}
