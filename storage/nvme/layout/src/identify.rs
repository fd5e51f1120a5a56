//! What Identify returns. Each layout is the start of its 4,096 bytes.

use bareib_verbs::layout;
use bareib_verbs::layout::little::{at, flag, word};

/// The size of whatever Identify returns.
pub const IDENTIFY_BYTES: usize = 4096;
/// SUBNQN: where a controller's data has the name of its subsystem.
pub const SUBSYSTEM_NAME: usize = 768;
/// Where it has its [`CapsuleLimits`].
pub const CAPSULE_LIMITS: usize = 1792;

layout! {
    /// About a controller. Its texts are padded with spaces.
    pub struct ControllerData[544] {
        /// SN.
        serial: [u8; 20] = at(4),
        /// MN.
        model: [u8; 40] = at(24),
        /// FR.
        firmware: [u8; 8] = at(64),
        /// CMIC: whether its subsystem may have several ports.
        several_ports: bool = flag(76, 0),
        /// CMIC: whether that may have several controllers.
        several_controllers: bool = flag(76, 1),
        /// MDTS: a command moves at most `1 << this` of the smallest pages; 0 for no limit.
        log_max_transfer: u8 = at(77),
        /// CNTLID.
        id: u16 = at(78),
        /// VER.
        version: u32 = at(80),
        /// RTD3E: how long a shutdown may take, in microseconds; 0 if it does not say.
        shutdown_microseconds: u32 = at(88),
        /// OAES: the optional events that it has, as the feature that enables them counts its bits.
        events: u32 = at(92),
        /// CTRATT: whether host identifiers have 128 bits.
        long_host_ids: bool = flag(96, 0),
        /// CTRATT: whether any command counts as a Keep Alive.
        traffic_keeps_alive: bool = flag(96, 6),
        /// CNTRLTYPE: 1 for I/O, 2 for discovery.
        kind: u8 = at(111),
        /// CRDT1: the first Command Retry Delay Time, in units of 100 ms.
        retry_delay: u16 = at(128),
        /// AERL: the most outstanding event requests, from 0.
        event_requests: u8 = at(259),
        /// FRMW: whether the first firmware slot cannot be written.
        fixed_firmware: bool = flag(260, 0),
        /// FRMW: its firmware slots.
        firmware_slots: u8 = word(260, 3, 1),
        /// LPA: whether Get Log Page takes an offset and a long length.
        page_offsets: bool = flag(261, 2),
        /// KAS: the step of its keep-alive timer, in tenths of a second.
        keep_alive_step: u16 = at(320),
        /// SQES: the logarithms of the least and greatest size of a command, four bits each.
        command_sizes: u8 = at(512),
        /// CQES: the same for a completion.
        completion_sizes: u8 = at(513),
        /// MAXCMD: the most commands of one queue.
        max_commands: u16 = at(514),
        /// NN: the highest namespace ID.
        namespaces: u32 = at(516),
        /// ONCS: whether it has Dataset Management.
        dataset_management: bool = flag(520, 2),
        /// ONCS: whether it has Write Zeroes.
        write_zeroes: bool = flag(520, 3),
        /// VWC.
        volatile_cache: bool = flag(525, 0),
        /// VWC: 3 if one Flush can name every namespace.
        flush_of_all: u8 = word(525, 2, 1),
        /// SGLS: 1 if it takes descriptors, 2 if their data must be aligned to 4 bytes.
        descriptors: u8 = word(536, 1, 0),
        /// SGLS: whether it takes keyed ones.
        keyed_descriptors: bool = flag(536, 2),
        /// SGLS: whether it takes offsets into the capsule.
        offset_descriptors: bool = flag(536, 20),
    }

    /// What a controller on a fabric takes on an I/O queue. Sizes count 16 bytes.
    pub struct CapsuleLimits[12] {
        /// IOCCSZ: a command and its data.
        command: u32 = at(0),
        /// IORCSZ.
        response: u32 = at(4),
        /// MSDBD: the descriptors of one command.
        descriptors: u8 = at(11),
    }

    /// One name of a namespace.
    pub struct NamespaceIdentifier[20] {
        /// NIDT: 2 for an NGUID.
        kind: u8 = at(0),
        /// NIDL.
        length: u8 = at(1),
        /// NID.
        value: [u8; 16] = at(4),
    }

    /// About a namespace. An inactive one is all zeros.
    pub struct NamespaceData[384] {
        /// NSZE.
        blocks: u64 = at(0),
        /// NCAP.
        capacity: u64 = at(8),
        /// NUSE.
        used: u64 = at(16),
        /// FLBAS: which of the formats it has, modulo 16.
        format_low: u8 = word(26, 3, 0),
        /// FLBAS: the same, divided by 16.
        format_high: u8 = word(26, 6, 5),
        /// NMIC: whether several controllers may have it.
        shared: bool = flag(30, 0),
        /// NSATTR.
        write_protected: bool = flag(99, 0),
        /// NGUID.
        identity: [u8; 16] = at(104),
        /// LBAF0.
        first_format: BlockFormat = at(128),
        /// LBAF: up to 64 of [`BlockFormat`].
        formats: [u8; 256] = at(128),
    }

    /// A way to divide a namespace.
    pub struct BlockFormat[4] {
        /// MS: the bytes of metadata for each block.
        metadata: u16 = at(0),
        /// LBADS: the logarithm of a block's size.
        log_block_size: u8 = at(2),
    }
}

impl NamespaceData {
    /// The format that it has.
    pub fn format(&self) -> BlockFormat {
        BlockFormat(self.formats().as_chunks().0[usize::from(self.format_high() * 16 + self.format_low())])
    }
}
