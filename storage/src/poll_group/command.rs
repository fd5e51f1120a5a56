//! What a protocol sees of a request, and what it can ask the poll group to do.

use super::data::{DataCursor, DataLocation, TABLE_END};
use super::{DiskChannel, EventQueue};
use crate::block::{Bytes, DiskError};
use crate::catalog::{BlockDevice, Extent};
use crate::protocol::CommandState;
use crate::shared::SharedState;
use crate::table::Key;
use crate::{DisconnectReason, DiskId, Endpoints, Event, UnitId};

/// The size of the scratch area, which holds a command's parameter data.
pub const SCRATCH_BYTES: usize = 4096;
/// The size of a receive buffer.
pub const MESSAGE_BYTES: usize = TABLE_END + SCRATCH_BYTES;
/// The maximum length of a read, write or comparison.
pub const MAX_TRANSFER_BYTES: u32 = 8 << 20;
/// The maximum length of a compare-and-write. Every disk reads it in one command.
pub const MAX_COMPARE_AND_WRITE_BYTES: u32 = 4096;

/// The part of a request that its protocol reads and writes.
#[derive(Clone, Copy)]
pub struct Command {
    /// The receive buffer. Its first 128 bytes are intact until the response, and the rest until the first action.
    pub message: Bytes,
    pub message_len: u32,
    /// The logical unit that it addresses. Its ID and blocks are not reused while the request exists.
    pub unit: Option<UnitId>,
    pub data: DataCursor,
    pub state: CommandState,
}

impl Command {
    /// Where [`Action::SendData`] takes its data from. It holds an earlier command's bytes until it is written.
    pub fn scratch(&self) -> Bytes {
        self.message.part(TABLE_END, SCRATCH_BYTES)
    }

    /// Where [`Action::ReceiveData`] has left its `len` bytes.
    pub fn get_received_data(&self, len: usize) -> Bytes {
        self.data.get_immediate_offset().map_or_else(|| self.scratch().part(0, len), |at| self.message.part(at, len))
    }

    #[inline(always)]
    pub fn set_data(&mut self, location: DataLocation) {
        self.data.initialize(location);
    }
}

/// What a [`BlockIo`] does to its extent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Operation {
    #[default]
    Read,
    Write,
    /// Reads it and transfers nothing.
    Verify,
    /// Compares it with the initiator's data.
    Compare,
    /// Compares it with the first half of the initiator's data and, if equal, writes the second half atomically.
    CompareAndWrite,
    /// Writes the initiator's data, reads it back and compares.
    WriteAndVerify,
    /// Fills it with the `pattern_len` bytes that [`Action::ReceiveData`] has received.
    Fill {
        pattern_len: u16,
    },
    Zero {
        deallocate: bool,
    },
    Discard,
    /// Flushes the disk, and fails if the disk has lost writes to the command's unit, or without a unit to any unit.
    /// If `consumes_loss` is set, that failure counts as the initiator's report of the loss.
    Flush {
        consumes_loss: bool,
    },
}

impl Operation {
    /// Whether it gives blocks defined contents.
    #[inline(always)]
    pub fn stores_data(self) -> bool {
        matches!(
            self,
            Self::Write | Self::CompareAndWrite | Self::WriteAndVerify | Self::Fill { .. } | Self::Zero { .. }
        )
    }

    #[inline(always)]
    pub fn modifies_blocks(self) -> bool {
        self.stores_data() || matches!(self, Self::Discard)
    }
}

/// An operation on an extent of a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockIo {
    pub operation: Operation,
    pub extent: Extent,
    /// Force unit access: what it stores is durable on completion, and what it reads comes after a flush.
    pub fua: bool,
}

impl BlockIo {
    pub fn flush(disk: DiskId, consumes_loss: bool) -> Self {
        Self { operation: Operation::Flush { consumes_loss }, extent: Extent { disk, offset: 0, len: 0 }, fua: true }
    }
}

/// The next step of a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Block(BlockIo),
    /// Sends this many bytes of the scratch area, or as many as the initiator's buffer takes.
    SendData(u32),
    /// Receives this many bytes from the initiator, at most [`SCRATCH_BYTES`].
    ReceiveData(u32),
    Respond,
    /// Responds, and closes the connection once the response has been acknowledged.
    RespondAndClose(&'static str),
    /// Closes the connection without a response.
    Close(DisconnectReason),
    /// Ends the command without a response.
    Drop,
    /// Passes the command to the control plane. With `pauses_responses`, the connection sends nothing until the control
    /// plane has seen it, so that an abort reaches the commands that arrived with it.
    Control {
        pauses_responses: bool,
    },
    /// Parses the command again after the connection's earlier barrier has ended. If `is_barrier` is set, it also waits
    /// for all earlier commands, and later ones wait for it.
    WaitForOrder {
        is_barrier: bool,
    },
}

/// Why an action failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Aborted,
    /// The disk has stalled, and the connection has its quota of commands there. The initiator should retry.
    Busy,
    /// The initiator's buffer is too short or has the wrong direction. Nothing was done.
    ShortBuffer,
    /// The initiator's descriptors add up to less than the declared length.
    ShortTable,
    /// The disk failed the segment at `disk_offset`, which is `None` for a command that transfers no block.
    Disk {
        error: DiskError,
        disk_offset: Option<u64>,
    },
    /// The disk may have lost writes that it had acknowledged to this initiator.
    LostWrites,
    /// The disk differs from the initiator's data at byte `offset` of that data.
    Miscompare {
        offset: u32,
    },
}

/// What a protocol may use while it parses or continues a command.
pub struct CommandContext<'a> {
    pub shared: &'static SharedState,
    pub endpoints: &'a Endpoints,
    /// Whether a command that respects task order must return [`Action::WaitForOrder`] first.
    pub is_behind_barrier: bool,
    /// Whether the command has returned from [`Action::WaitForOrder`].
    pub has_waited: bool,
    pub(super) disks: &'a [DiskChannel],
    pub(super) events: &'a mut EventQueue,
}

impl CommandContext<'_> {
    #[inline(always)]
    pub fn get_device(&self, disk: DiskId) -> &BlockDevice {
        &self.disks[disk.to_usize()].device
    }

    pub fn log_event(&mut self, event: Event) {
        self.events.push(event);
    }
}

/// What a protocol may use while it builds a response.
pub struct ResponseContext<'a> {
    /// The number of commands that the connection has received.
    pub arrival_count: u64,
    /// The number of its commands that have ended without a response. SRP returns their credits, and resets it.
    pub dropped_count: &'a mut u32,
}
