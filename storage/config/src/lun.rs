//! A range of a disk that initiators see as a disk of its own.

use core::hash::Hasher;

use serde::{Deserialize, Serialize};
use siphasher::sip128::{Hasher128, SipHasher};

use crate::{Medium, Size};

/// A logical unit: raw blocks of a disk, with no metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lun<T> {
    /// The name by which access rules refer to it.
    pub name: T,
    /// The name of its disk.
    pub disk: T,
    /// Its first byte on the disk.
    pub offset: u64,
    /// Its bytes. With none, it takes all whole blocks up to the disk's end.
    pub size: Option<u64>,
    /// The bytes of a block as initiators see it.
    pub block_size: u32,
}

/// Why a LUN cannot be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LunError {
    /// Its block size is not one of [`Lun::BLOCK_SIZES`].
    #[error("a block has 512 or 4096 bytes")]
    BlockSize,
    /// Its offset or size is not made of whole blocks.
    #[error("{0} is not a whole number of {1}-byte blocks")]
    Misaligned(Size, u32),
    /// It has no block.
    #[error("it would hold no block")]
    Empty,
    /// It does not fit its disk, which has this size.
    #[error("it reaches past the end of its disk, which has {0}")]
    PastEnd(Size),
}

impl Lun<&str> {
    /// The block sizes that a LUN may have. The first is the default.
    pub const BLOCK_SIZES: [u32; 2] = [512, 4096];
}

impl<T: AsRef<str>> Lun<T> {
    /// Its bytes on a disk of `disk_size` bytes. If that is not known, `u64::MAX` checks all else.
    pub fn size_on(&self, disk_size: u64) -> Result<u64, LunError> {
        if !Lun::BLOCK_SIZES.contains(&self.block_size) {
            return Err(LunError::BlockSize);
        }
        let block = u64::from(self.block_size);
        if let Some(odd) = [self.offset, self.size.unwrap_or(0)].into_iter().find(|bytes| bytes % block != 0) {
            return Err(LunError::Misaligned(Size(odd), self.block_size));
        }
        let room = disk_size.saturating_sub(self.offset) / block * block;
        match self.size.unwrap_or(room) {
            size if size > room || self.offset > disk_size => Err(LunError::PastEnd(Size(disk_size))),
            0 => Err(LunError::Empty),
            size => Ok(size),
        }
    }

    /// Whether the two have a byte in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        let end = |lun: &Self| lun.size.map_or(u64::MAX, |size| lun.offset.saturating_add(size));
        self.disk.as_ref() == other.disk.as_ref() && self.offset < end(other) && other.offset < end(self)
    }

    /// The identity of the first LUN that starts at its offset of an NVMe disk. A RAM disk has no lasting identity.
    ///
    /// It follows the data: the LUN keeps it when it is renamed, grown, or moved with its disk to another appliance.
    pub fn get_default_identity(&self, medium: &Medium<T>) -> Option<[u8; 16]> {
        let Medium::Nvme { serial, namespace } = medium else { return None };
        let namespace = u64::from(*namespace).to_be_bytes();
        let mut hasher = SipHasher::new();
        for part in [&b"N"[..], &namespace, &self.offset.to_be_bytes(), serial.as_ref().as_bytes()] {
            hasher.write(part);
        }
        Some(hasher.finish128().as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn lun(offset: u64, size: Option<u64>) -> Lun<&'static str> {
        Lun { name: "lun", disk: "disk", offset, size, block_size: 4096 }
    }

    #[test]
    fn a_lun_is_whole_blocks_within_its_disk() {
        assert_eq!(lun(4096, None).size_on(13000), Ok(8192));
        assert_eq!(lun(4096, Some(8192)).size_on(12288), Ok(8192));
        assert_eq!(lun(4096, Some(8192)).size_on(12287), Err(LunError::PastEnd(Size(12287))));
        assert_eq!(lun(8192, None).size_on(4096), Err(LunError::PastEnd(Size(4096))));
        assert_eq!(lun(4096, None).size_on(4096), Err(LunError::Empty));
        assert_eq!(lun(512, None).size_on(8192), Err(LunError::Misaligned(Size(512), 4096)));
        assert_eq!(lun(1 << 63, Some(1 << 63)).size_on(u64::MAX), Err(LunError::PastEnd(Size(u64::MAX))));
        assert_eq!(Lun { block_size: 0, ..lun(0, None) }.size_on(4096), Err(LunError::BlockSize));
    }

    #[test]
    fn neighbours_do_not_overlap() {
        assert!(!lun(0, Some(4096)).overlaps(&lun(4096, None)));
        assert!(lun(0, Some(8192)).overlaps(&lun(4096, None)));
        assert!(lun(1 << 40, Some(4096)).overlaps(&lun(0, None)));
        assert!(!lun(0, None).overlaps(&Lun { disk: "other", ..lun(0, None) }));
    }

    #[test]
    fn an_identity_follows_the_data() {
        let get_identity =
            |lun: Lun<_>, serial, namespace| lun.get_default_identity(&Medium::Nvme { serial, namespace }).unwrap();
        let first = get_identity(lun(0, None), "S1", 1);
        assert_eq!(first, get_identity(Lun { name: "a", disk: "b", ..lun(0, Some(4096)) }, "S1", 1));
        assert_eq!(lun(0, None).get_default_identity(&Medium::Ram { size: 4096 }), None);
        let all = [
            first,
            get_identity(lun(4096, None), "S1", 1),
            get_identity(lun(0, None), "S2", 1),
            get_identity(lun(0, None), "S1", 2),
            get_identity(lun(0, None), "disk", 1),
        ];
        assert!(all.iter().enumerate().all(|(index, identity)| !all[..index].contains(identity)));
        // Hosts have this in their multipath tables, so no later version may compute another.
        assert_eq!(u128::from_be_bytes(first), 0x1a7d_1592_c780_8df7_f36e_d04b_4f53_1210);
    }
}
