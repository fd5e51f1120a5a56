//! SRP's information units.

use bareib_verbs::layout::{at, bits};
use bareib_verbs::{Guid, codes, layout};

pub use crate::poll_group::Descriptor;

codes! {
    /// What an information unit is.
    pub struct Kind(u8) {
        /// A [`LoginRequest`].
        LOGIN_REQUEST = 0x00,
        /// A [`TaskManagement`].
        TASK_MANAGEMENT = 0x01,
        /// A [`Command`].
        COMMAND = 0x02,
        /// A [`Logout`] by the initiator.
        INITIATOR_LOGOUT = 0x03,
        /// A [`Logout`] by the target.
        TARGET_LOGOUT = 0x80,
        /// A [`LoginResponse`].
        LOGIN_RESPONSE = 0xc0,
        /// A [`Response`].
        RESPONSE = 0xc1,
        /// A [`LoginRejection`].
        LOGIN_REJECTION = 0xc2,
    }

    /// Why a login is refused.
    pub struct Rejection(u32) {
        /// No other reason fits.
        UNSPECIFIED = 0x1_0000,
        /// The target has no resources for the channel.
        NO_RESOURCES = 0x1_0001,
        /// The initiator requests a longer IU than the target accepts.
        IU_TOO_LONG = 0x1_0002,
        /// That initiator port cannot reach that target port here.
        NO_NEXUS = 0x1_0003,
        /// The initiator needs a form of descriptor that the target lacks.
        BUFFER_FORMAT = 0x1_0004,
        /// The target cannot treat the initiator's other channels as it asks.
        MULTICHANNEL = 0x1_0005,
        /// The initiator has all the channels that it may.
        CHANNEL_LIMIT = 0x1_0006,
    }

    /// Why a target logs out.
    pub struct LogoutReason(u32) {
        /// An IU is of a type that an initiator may not send.
        INVALID_KIND = 2,
        /// An IU is too short or too long for its type.
        INVALID_LENGTH = 8,
    }

    /// How a command says where its data is.
    pub struct Format(u8) {
        /// It has none.
        NONE = 0,
        /// In one [`Descriptor`].
        DIRECT = 1,
        /// In an [`Indirect`] and some descriptors.
        INDIRECT = 2,
        /// The data is in the command. A word gives its length.
        IMMEDIATE = 3,
    }

    /// What a task management request asks for.
    pub struct Function(u8) {
        /// Ends one command.
        ABORT_TASK = 0x01,
        /// Ends this initiator's commands to a unit.
        ABORT_TASK_SET = 0x02,
        /// Ends everyone's commands to a unit.
        CLEAR_TASK_SET = 0x04,
        /// Does that and resets the unit.
        LOGICAL_UNIT_RESET = 0x08,
    }

    /// How a task management request went.
    pub struct FunctionResult(u8) {
        /// It is done.
        COMPLETE = 0,
        /// The target has no such function.
        UNSUPPORTED = 4,
        /// It could not be done.
        FAILED = 5,
    }
}

layout! {
    /// The private data of a request for a channel.
    pub struct LoginRequest[64] {
        /// [`Kind::LOGIN_REQUEST`].
        kind: Kind = at(0),
        /// Comes back in the answer.
        tag: u64 = at(8),
        /// The maximum length of an IU that the initiator will send.
        max_iu_len: u32 = at(16),
        /// A bit for each [`Format`] that the initiator needs.
        formats: u16 = at(24),
        /// Whether it requests immediate data.
        immediate: bool = bits(208, 1),
        /// 0 to end the initiator's other channels, 1 to keep them.
        multichannel: u8 = bits(214, 2),
        /// Where immediate data starts in a command.
        immediate_offset: u16 = at(28),
        /// The initiator's port: an extension of its choice, then a GUID.
        initiator: [u8; 16] = at(32),
        /// The first half of the target's port, from the name of its service.
        target_extension: u64 = at(48),
        /// The second half: its I/O controller.
        target_controller: Guid = at(56),
    }

    /// The private data that accepts a channel.
    pub struct LoginResponse[52] {
        /// [`Kind::LOGIN_RESPONSE`].
        kind: Kind = at(0),
        /// How many requests the initiator may send.
        credits: u32 = at(4),
        /// The request's.
        tag: u64 = at(8),
        /// The maximum length of an IU that the initiator may send.
        max_request_len: u32 = at(16),
        /// The maximum length of an IU that the target sends.
        max_response_len: u32 = at(20),
        /// A bit for each [`Format`] that the target takes.
        formats: u16 = at(24),
        /// Whether it takes immediate data.
        immediate: bool = bits(208, 1),
        /// 0 if the initiator had no other channels, 1 if they were ended, 2 if they were kept.
        multichannel: u8 = bits(214, 2),
    }

    /// The private data that refuses a channel.
    pub struct LoginRejection[32] {
        /// [`Kind::LOGIN_REJECTION`].
        kind: Kind = at(0),
        /// Why.
        reason: Rejection = at(4),
        /// The request's.
        tag: u64 = at(8),
        /// A bit for each [`Format`] that the target takes.
        formats: u16 = at(24),
    }

    /// Says that a channel is about to end.
    pub struct Logout[16] {
        /// [`Kind::INITIATOR_LOGOUT`] or [`Kind::TARGET_LOGOUT`].
        kind: Kind = at(0),
        /// From a target: why.
        reason: LogoutReason = at(4),
        /// From an initiator: anything.
        tag: u64 = at(8),
    }

    /// A SCSI command. What says where its data is follows, after any more words of its CDB.
    pub struct Command[48] {
        /// [`Kind::COMMAND`].
        kind: Kind = at(0),
        /// How it describes data for the target.
        out_format: Format = bits(40, 4),
        /// How it describes the buffer for data from the target.
        in_format: Format = bits(44, 4),
        /// How many descriptors of an indirect table for the target it holds.
        out_count: u8 = at(6),
        /// The same for the other way.
        in_count: u8 = at(7),
        /// Comes back in the response.
        tag: u64 = at(8),
        /// The logical unit.
        lun: [u8; 8] = at(20),
        /// 0 for a simple task, 1 for the head of the queue, 2 for an ordered one.
        attribute: u8 = bits(237, 3),
        /// How many words the CDB has beyond 16 bytes.
        more_cdb_words: u8 = bits(248, 6),
        /// The command descriptor block.
        cdb: [u8; 16] = at(32),
    }

    /// A table of descriptors in the initiator's memory. The first of them follow.
    pub struct Indirect[20] {
        /// Where the whole table is.
        table: Descriptor = at(0),
        /// The sum of its descriptors' lengths.
        length: u32 = at(16),
    }

    /// A request to end commands.
    pub struct TaskManagement[48] {
        /// [`Kind::TASK_MANAGEMENT`].
        kind: Kind = at(0),
        /// Comes back in the response.
        tag: u64 = at(8),
        /// The logical unit.
        lun: [u8; 8] = at(20),
        /// What to do.
        function: Function = at(30),
        /// With [`Function::ABORT_TASK`]: the command's tag.
        victim: u64 = at(32),
    }

    /// The end of a command or of task management. Its result or its sense data follows.
    pub struct Response[36] {
        /// [`Kind::RESPONSE`].
        kind: Kind = at(0),
        /// How many more requests the initiator may send.
        credits: u32 = at(4),
        /// The request's.
        tag: u64 = at(8),
        /// Whether `in_residual` counts bytes that were not transferred.
        in_under: bool = bits(146, 1),
        /// Whether it counts data that did not fit.
        in_over: bool = bits(147, 1),
        /// Whether `out_residual` counts data that was not used.
        out_under: bool = bits(148, 1),
        /// Whether sense data follows.
        has_sense: bool = bits(150, 1),
        /// Whether a [`FunctionResult`] follows, as the last of four bytes.
        has_result: bool = bits(151, 1),
        /// The SCSI status.
        status: u8 = at(19),
        /// Bytes towards the target.
        out_residual: u32 = at(20),
        /// Bytes towards the initiator.
        in_residual: u32 = at(24),
        /// The bytes of sense data.
        sense_length: u32 = at(28),
        /// The bytes of the result.
        result_length: u32 = at(32),
    }
}

impl Format {
    /// Its bit in a login's set of formats.
    pub const fn bit(self) -> u16 {
        1 << self.0
    }
}

impl Response {
    /// The status that comes with sense data.
    pub const CHECK_CONDITION: u8 = 2;
    /// The maximum length of a response that the target sends.
    pub const MAX_SIZE: usize = Self::SIZE + 18;
}
