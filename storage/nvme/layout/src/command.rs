//! Submission queue entries.

use bareib_verbs::layout::little::{at, flag, word};
use bareib_verbs::{DmaAddr, codes, layout};

use crate::fabrics::{Descriptor, FabricsKind};
use crate::logs::Page;

/// The namespace ID that means all of them.
pub const EVERY_NAMESPACE: u32 = u32::MAX;

codes! {
    /// What a command on the admin queue asks for.
    pub struct AdminOpcode(u8) {
        /// Create I/O Submission Queue.
        CREATE_SUBMISSION_QUEUE = 0x01,
        /// Get Log Page.
        GET_LOG_PAGE = 0x02,
        /// Create I/O Completion Queue.
        CREATE_COMPLETION_QUEUE = 0x05,
        /// Identify.
        IDENTIFY = 0x06,
        /// Abort.
        ABORT = 0x08,
        /// Set Features.
        SET_FEATURES = 0x09,
        /// Get Features.
        GET_FEATURES = 0x0a,
        /// Asynchronous Event Request.
        EVENT_REQUEST = 0x0c,
        /// Keep Alive.
        KEEP_ALIVE = 0x18,
        /// A fabrics command, on any queue.
        FABRICS = 0x7f,
    }

    /// What a command on an I/O queue asks for.
    pub struct IoOpcode(u8) {
        /// Flush.
        FLUSH = 0x00,
        /// Write.
        WRITE = 0x01,
        /// Read.
        READ = 0x02,
        /// Write Zeroes.
        WRITE_ZEROES = 0x08,
        /// Dataset Management.
        DATASET_MANAGEMENT = 0x09,
    }

    /// CNS: what Identify returns.
    pub struct Subject(u8) {
        /// [`NamespaceData`](crate::NamespaceData).
        NAMESPACE = 0,
        /// [`ControllerData`](crate::ControllerData).
        CONTROLLER = 1,
        /// The active namespace IDs above the one given.
        ACTIVE_NAMESPACES = 2,
        /// A namespace's identifiers.
        NAMESPACE_IDENTIFIERS = 3,
        /// A controller's limits in one command set, where zeros mean none. It is from NVMe 2.0, and Linux asks anyone.
        COMMAND_SET_LIMITS = 6,
    }

    /// FID: a setting of a controller.
    pub struct Feature(u8) {
        /// Arbitration.
        ARBITRATION = 0x01,
        /// Power Management.
        POWER_MANAGEMENT = 0x02,
        /// Temperature Threshold.
        TEMPERATURE_THRESHOLD = 0x04,
        /// Error Recovery.
        ERROR_RECOVERY = 0x05,
        /// Volatile Write Cache.
        WRITE_CACHE = 0x06,
        /// Number of Queues: two counts of 16 bits, from 0.
        QUEUE_COUNT = 0x07,
        /// Write Atomicity Normal.
        WRITE_ATOMICITY = 0x0a,
        /// Asynchronous Event Configuration.
        EVENTS = 0x0b,
        /// Keep Alive Timer, in milliseconds.
        KEEP_ALIVE_TIMER = 0x0f,
        /// Host Behavior Support, which is the command's data.
        HOST_BEHAVIOR = 0x16,
        /// Host Identifier, which is the command's data.
        HOST_ID = 0x81,
    }
}

layout! {
    /// Any command. Past `descriptor`, a field has a meaning only for the commands that it names.
    pub struct Command[64] {
        /// OPC, on the admin queue.
        admin_opcode: AdminOpcode = at(0),
        /// OPC, on an I/O queue.
        io_opcode: IoOpcode = at(0),
        /// FUSE: 0 unless it is one of a fused pair.
        fuse: u8 = word(1, 1, 0),
        /// PSDT: 0 for pages, 1 for a scatter-gather descriptor.
        pointer_kind: u8 = word(1, 7, 6),
        /// CID: names it until it completes.
        id: u16 = at(2),
        /// NSID.
        namespace: u32 = at(4),
        /// PRP1: where its data starts.
        first_page: DmaAddr = at(24),
        /// PRP2: the data's second page, or if there are more, a list of them.
        second_page: DmaAddr = at(32),
        /// SGL1: where its data is, on a fabric.
        descriptor: Descriptor = at(24),

        /// SLBA, of Read, Write and Write Zeroes.
        first_block: u64 = at(40),
        /// NLB, from 0, of the same.
        blocks: u16 = at(48),
        /// DEAC, of Write Zeroes.
        deallocate_zeroes: bool = flag(48, 25),
        /// FUA, of Read, Write and Write Zeroes.
        force_unit_access: bool = flag(48, 30),

        /// NR, from 0, of Dataset Management.
        ranges: u8 = at(40),
        /// AD, of Dataset Management.
        deallocate_ranges: bool = flag(44, 2),

        /// CNS, of Identify.
        subject: Subject = at(40),
        /// CSI, of Identify: 0 for the NVM command set.
        command_set: u8 = at(47),

        /// LID, of Get Log Page.
        page: Page = at(40),
        /// RAE, of the same: whether the event that told of the page stays masked.
        retain_event: bool = flag(40, 15),
        /// NUMD, from 0, of the same: the length in words of 4 bytes.
        page_words: u32 = at(42),
        /// LPO, of the same.
        page_offset: u64 = at(48),

        /// FID, of Get and Set Features.
        feature: Feature = at(40),
        /// SEL, of Get Features: 0 for the current value.
        select: u8 = word(40, 10, 8),
        /// SV, of Set Features: whether the value is to outlast a reset.
        save: bool = flag(40, 31),
        /// The value, of Set Features.
        value: u32 = at(44),

        /// QID, of the commands that create queues; SQID, of Abort.
        queue: u16 = at(40),
        /// CID, of Abort.
        victim: u16 = at(42),
        /// QSIZE, from 0, of the commands that create queues.
        entries: u16 = at(42),
        /// PC, of the same.
        contiguous: bool = flag(44, 0),
        /// IEN, of Create I/O Completion Queue.
        interrupts: bool = flag(44, 1),
        /// IV, of the same.
        vector: u16 = at(46),
        /// CQID, of Create I/O Submission Queue.
        completion_queue: u16 = at(46),

        /// FCTYPE, of a fabrics command.
        fabrics_kind: FabricsKind = at(4),
        /// RECFMT, of Connect: 0.
        record_format: u16 = at(40),
        /// QID, of Connect.
        connect_queue: u16 = at(42),
        /// SQSIZE, from 0, of Connect.
        connect_entries: u16 = at(44),
        /// KATO, of Connect, in milliseconds.
        keep_alive: u32 = at(48),
        /// ATTRIB, of Property Get and Set: the property has `4 << this` bytes.
        property_size: u8 = word(40, 2, 0),
        /// OFST, of the same.
        property: u32 = at(44),
        /// VALUE, of Property Set.
        property_value: u64 = at(48),
    }

    /// One range of Dataset Management.
    pub struct Range[16] {
        /// Its length.
        blocks: u32 = at(4),
        /// Its start.
        first_block: u64 = at(8),
    }
}
