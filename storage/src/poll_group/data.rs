//! The initiator's data buffer: its description, and a cursor that turns it into RDMA operations.

use bareib_verbs::layout::at;
use bareib_verbs::{RKey, Remote, layout};

use crate::block::Bytes;

/// The offset in a receive buffer to which descriptors are fetched.
const TABLE_START: usize = 128;
/// The offset in a receive buffer at which descriptors end and the scratch area starts.
pub const TABLE_END: usize = TABLE_START + 256 * Descriptor::SIZE;
/// The maximum number of descriptors in one table.
pub const MAX_DESCRIPTORS: u32 = 16_384;

layout! {
    /// A contiguous range of an initiator's memory.
    pub struct Descriptor[16] {
        /// Its virtual address.
        address: u64 = at(0),
        /// Its R_Key.
        key: RKey = at(8),
        /// Its length in bytes.
        length: u32 = at(12),
    }
}

impl Descriptor {
    /// Its address and key.
    #[inline]
    pub fn remote(&self) -> Remote {
        Remote { address: self.address(), key: self.key() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DataDirection {
    #[default]
    ToInitiator,
    FromInitiator,
}

/// Where the `len` bytes of a command's data are. The protocol has checked that offsets lie inside the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataLocation {
    /// In the message at `offset`, a multiple of 4.
    Immediate {
        offset: u16,
        len: u32,
    },
    Direct {
        direction: DataDirection,
        remote: Remote,
        len: u32,
    },
    /// In the descriptors of `table`, of which the first `inline_count` are also in the message at `offset`.
    Indirect {
        direction: DataDirection,
        table: Descriptor,
        offset: u16,
        inline_count: u16,
        len: u32,
    },
}

impl DataLocation {
    #[inline(always)]
    pub fn len(&self) -> u32 {
        let (Self::Immediate { len, .. } | Self::Direct { len, .. } | Self::Indirect { len, .. }) = *self;
        len
    }
}

/// A position in the initiator's buffer.
#[derive(Clone, Copy, Default)]
pub struct DataCursor {
    remaining: u32,
    direction: DataDirection,
    /// The offset of immediate data in the message, or 0 if the data is remote.
    immediate_offset: u16,
    /// The offset in the message of the next immediate byte or the next descriptor.
    offset: u16,
    /// The descriptors that are in the message and unused.
    local_count: u16,
    /// The unused part of the current descriptor.
    remote: Remote,
    remote_len: u32,
    /// The descriptors that are only in the initiator's table, and their address.
    unfetched_count: u32,
    table: Remote,
}

impl DataCursor {
    /// Describes a command without data.
    #[inline(always)]
    pub(super) fn clear(&mut self) {
        self.remaining = 0;
    }

    #[inline(always)]
    pub(super) fn initialize(&mut self, location: DataLocation) {
        (self.remaining, self.immediate_offset, self.unfetched_count) = (location.len(), 0, 0);
        match location {
            DataLocation::Immediate { offset, .. } => {
                (self.direction, self.immediate_offset, self.offset) = (DataDirection::FromInitiator, offset, offset);
            }
            DataLocation::Direct { direction, remote, len } => {
                (self.direction, self.remote, self.remote_len) = (direction, remote, len);
            }
            DataLocation::Indirect { direction, table, offset, inline_count, .. } => {
                (self.direction, self.remote_len, self.offset, self.local_count) = (direction, 0, offset, inline_count);
                self.unfetched_count = (table.length() / Descriptor::SIZE as u32).saturating_sub(inline_count.into());
                self.table = table.remote().plus(u64::from(inline_count) * Descriptor::SIZE as u64);
            }
        }
    }

    #[inline(always)]
    pub fn direction(&self) -> DataDirection {
        self.direction
    }

    /// The number of bytes that have not been transferred.
    #[inline(always)]
    pub fn residual(&self) -> u32 {
        self.remaining
    }

    /// The number of bytes that can still be transferred in `direction`.
    #[inline(always)]
    pub fn get_available(&self, direction: DataDirection) -> u32 {
        if direction == self.direction { self.remaining } else { 0 }
    }

    #[inline(always)]
    pub(super) fn is_immediate(&self) -> bool {
        self.immediate_offset != 0
    }

    pub(super) fn get_immediate_offset(&self) -> Option<usize> {
        self.is_immediate().then_some(self.immediate_offset.into())
    }

    /// Whether copies of it can advance independently, because none of them will overwrite the descriptors.
    pub(super) fn is_splittable(&self) -> bool {
        !self.is_immediate() && self.unfetched_count == 0
    }

    /// Consumes `len` bytes of immediate data.
    #[inline(always)]
    pub(super) fn take_immediate(&mut self, message: Bytes, len: u32) -> Bytes {
        let bytes = message.part(self.offset.into(), len as usize);
        (self.offset, self.remaining) = (self.offset + len as u16, self.remaining - len);
        bytes
    }

    /// Consumes `len` bytes of remote data, which is not 0, if the current descriptor has that many left.
    #[inline(always)]
    pub(super) fn take_contiguous(&mut self, len: u32) -> Option<Remote> {
        let remote = self.remote;
        self.remote_len = self.remote_len.checked_sub(len)?;
        (self.remote.address, self.remaining) = (remote.plus(len.into()).address, self.remaining - len);
        Some(remote)
    }

    /// Consumes between 1 and `max_len` bytes of remote data, where `max_len` does not exceed the residual.
    /// Returns `None` if the message has no descriptor left.
    pub(super) fn take_remote(&mut self, message: Bytes, max_len: u32) -> Option<(Remote, u32)> {
        while self.remote_len == 0 {
            if self.local_count == 0 {
                return None;
            }
            let descriptor = Descriptor(message.load(self.offset.into()));
            (self.remote, self.remote_len) = (descriptor.remote(), descriptor.length());
            (self.offset, self.local_count) = (self.offset + Descriptor::SIZE as u16, self.local_count - 1);
        }
        let len = max_len.min(self.remote_len);
        Some((self.take_contiguous(len)?, len))
    }

    /// Advances a [splittable](Self::is_splittable) cursor by `len` bytes. Returns `false` if its descriptors end first.
    pub(super) fn skip(&mut self, message: Bytes, mut len: u32) -> bool {
        while len != 0 {
            let Some((_, taken)) = self.take_remote(message, len) else { return false };
            len -= taken;
        }
        true
    }

    /// Returns the destination and source of the RDMA read that fetches more descriptors, if the table has any left.
    pub(super) fn fetch_descriptors(&mut self, message: Bytes) -> Option<(Bytes, Remote)> {
        let count = self.unfetched_count.min(((TABLE_END - TABLE_START) / Descriptor::SIZE) as u32);
        if count == 0 {
            return None;
        }
        let (local, remote) = (message.part(TABLE_START, count as usize * Descriptor::SIZE), self.table);
        (self.offset, self.local_count) = (TABLE_START as u16, count as u16);
        (self.table, self.unfetched_count) = (remote.plus(local.size() as u64), self.unfetched_count - count);
        Some((local, remote))
    }
}
