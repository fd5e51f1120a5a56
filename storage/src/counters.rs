//! A target's event counters.

use crate::poll_group::DataDirection;

/// What a target has done since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Messages from initiators.
    pub commands: u64,
    /// Those that read blocks.
    pub reads: u64,
    /// Those that wrote blocks.
    pub writes: u64,
    /// Bytes that reads asked for.
    pub bytes_read: u64,
    /// Bytes that writes brought.
    pub bytes_written: u64,
    /// The bytes of the longest read or write.
    pub longest_transfer: u64,
    /// Commands whose data came with them.
    pub immediate: u64,
    /// Parts of descriptor tables that were fetched from initiators.
    pub tables_fetched: u64,
    /// Flushes that disks were given.
    pub flushes: u64,
    /// Requests that disks failed.
    pub disk_errors: u64,
    /// Commands that were aborted, or cut short by the end of their channel.
    pub aborted: u64,
    /// Commands that went to the control plane.
    pub referred: u64,
    /// Channels that were opened.
    pub logins: u64,
    /// Logins that were refused.
    pub refusals: u64,
}

impl Counters {
    #[inline(always)]
    pub(crate) fn count_transfer(&mut self, direction: DataDirection, len: u64) {
        match direction {
            DataDirection::ToInitiator => (self.reads, self.bytes_read) = (self.reads + 1, self.bytes_read + len),
            DataDirection::FromInitiator => {
                (self.writes, self.bytes_written) = (self.writes + 1, self.bytes_written + len)
            }
        }
        self.longest_transfer = self.longest_transfer.max(len);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.commands += other.commands;
        self.reads += other.reads;
        self.writes += other.writes;
        self.bytes_read += other.bytes_read;
        self.bytes_written += other.bytes_written;
        self.immediate += other.immediate;
        self.tables_fetched += other.tables_fetched;
        self.flushes += other.flushes;
        self.disk_errors += other.disk_errors;
        self.aborted += other.aborted;
        self.referred += other.referred;
        self.logins += other.logins;
        self.refusals += other.refusals;
        self.longest_transfer = self.longest_transfer.max(other.longest_transfer);
    }
}
