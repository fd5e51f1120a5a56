//! Completion queue entries.

use bareib_verbs::layout::little::{at, flag, word};
use bareib_verbs::{codes, layout};

codes! {
    /// SCT and SC: how a command ended.
    pub struct Status(u16) {
        /// Successful Completion.
        SUCCESS = 0x000,
        /// Invalid Command Opcode.
        INVALID_OPCODE = 0x001,
        /// Invalid Field in Command.
        INVALID_FIELD = 0x002,
        /// Internal Error.
        INTERNAL_ERROR = 0x006,
        /// Command Abort Requested.
        ABORTED = 0x007,
        /// Invalid Namespace or Format.
        INVALID_NAMESPACE = 0x00b,
        /// Command Sequence Error.
        OUT_OF_SEQUENCE = 0x00c,
        /// Data SGL Length Invalid.
        INVALID_DATA_LENGTH = 0x00f,
        /// SGL Descriptor Type Invalid.
        INVALID_DESCRIPTOR_KIND = 0x011,
        /// SGL Offset Invalid.
        INVALID_DATA_OFFSET = 0x016,
        /// Namespace is Write Protected.
        WRITE_PROTECTED = 0x020,
        /// LBA Out of Range.
        OUT_OF_RANGE = 0x080,
        /// Capacity Exceeded.
        CAPACITY_EXCEEDED = 0x081,
        /// Namespace Not Ready.
        NAMESPACE_NOT_READY = 0x082,
        /// Reservation Conflict.
        RESERVATION_CONFLICT = 0x083,
        /// Abort Command Limit Exceeded.
        TOO_MANY_ABORTS = 0x103,
        /// Asynchronous Event Request Limit Exceeded.
        TOO_MANY_EVENT_REQUESTS = 0x105,
        /// Invalid Log Page.
        INVALID_LOG_PAGE = 0x109,
        /// Feature Identifier Not Saveable.
        NOT_SAVEABLE = 0x10d,
        /// Feature Not Changeable.
        NOT_CHANGEABLE = 0x10e,
        /// Attempted Write to Read Only Range.
        READ_ONLY_RANGE = 0x182,
        /// Write Fault.
        WRITE_FAULT = 0x280,
        /// Unrecovered Read Error.
        UNRECOVERED_READ = 0x281,
    }
}

/// Those of Connect, which other commands use for other things.
impl Status {
    /// Connect Incompatible Format.
    pub const CONNECT_FORMAT: Self = Self(0x180);
    /// Connect Invalid Parameters.
    pub const CONNECT_PARAMETERS: Self = Self(0x182);
    /// Connect Invalid Host.
    pub const CONNECT_HOST: Self = Self(0x184);
}

layout! {
    /// The end of a command.
    pub struct Completion[16] {
        /// What the command gives.
        result: u64 = at(0),
        /// SQHD: how far the controller has read the submission queue.
        head: u16 = at(8),
        /// SQID.
        queue: u16 = at(10),
        /// CID.
        id: u16 = at(12),
        /// P: it flips with each pass through the queue.
        phase: bool = flag(12, 16),
        /// SCT and SC.
        status: Status = word(12, 27, 17),
        /// CRD: 0 for none, or which of the three Command Retry Delay Times applies.
        retry_delay: u8 = word(12, 29, 28),
        /// DNR: whether it would fail again.
        do_not_retry: bool = flag(12, 31),
    }
}
