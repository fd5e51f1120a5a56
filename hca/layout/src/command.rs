//! The command register, and what can be asked through it.

use bareib_verbs::layout::{at, flag, word};
use bareib_verbs::{codes, layout};

/// The size of a mailbox, and the alignment that suits every command.
pub const MAILBOX_SIZE: usize = 4096;
/// The operation modifier by which a `HW2SW` command does without its output mailbox.
pub const NO_OUTPUT: u8 = 1;
/// The operation modifier of `TO_RESET_QP`: from any state. mlx4 then needs no mailbox, and
/// mthca needs none if [`NO_OUTPUT`] is added.
pub const DIRECT_TO_RESET: u8 = 2;
/// The input modifier of `NOP`: finish at once.
pub const AT_ONCE: u32 = 0x1f;
/// In the input modifier of `MAP_EQ`: stop sending these events to the EQ.
pub const UNMAP_EVENTS: u32 = 1 << 31;
/// In the input modifier of `RTS_TO_SQD_QP`: raise an event once the send queue has drained.
pub const REPORT_DRAINED: u32 = 1 << 31;

codes! {
    /// A firmware command. "Number" is the input modifier; "in" and "out" are the two parameters.
    pub struct Opcode(u16) {
        /// Tavor mode: starts the firmware in the card's own memory.
        SYS_EN = 0x01,
        /// Tavor mode: stops it.
        SYS_DIS = 0x02,
        /// Out: [`DeviceCapabilities`](crate::DeviceCapabilities).
        QUERY_DEV_CAP = 0x03,
        /// Out: [`FirmwareInfo`](crate::FirmwareInfo).
        QUERY_FW = 0x04,
        /// Tavor mode. Out: `MemoryInfo`.
        QUERY_DDR = 0x05,
        /// Out: [`AdapterInfo`](crate::AdapterInfo).
        QUERY_ADAPTER = 0x06,
        /// In: [`InitHca`](crate::InitHca).
        INIT_HCA = 0x07,
        /// Undoes `INIT_HCA`.
        CLOSE_HCA = 0x08,
        /// Lets the numbered port bring up its link. mthca calls it `INIT_IB`; in: `InitPort`.
        INIT_PORT = 0x09,
        /// Takes the numbered port down.
        CLOSE_PORT = 0x0a,
        /// Out: the [`InitHca`](crate::InitHca) in force.
        QUERY_HCA = 0x0b,
        /// In: [`SetPort`](crate::SetPort) for the numbered port.
        SET_PORT = 0x0c,
        /// In: the numbered [`Mpt`](crate::Mpt).
        SW2HW_MPT = 0x0d,
        /// Out: the numbered [`Mpt`](crate::Mpt).
        QUERY_MPT = 0x0e,
        /// Takes the numbered MPT back.
        HW2SW_MPT = 0x0f,
        /// In: a [`WriteMtt`](crate::WriteMtt), then "number" entries.
        WRITE_MTT = 0x11,
        /// Sends the events whose [bits](crate::EventType::mask) are in "in" to the numbered EQ.
        MAP_EQ = 0x12,
        /// In: the numbered `EqContext`.
        SW2HW_EQ = 0x13,
        /// Takes the numbered EQ back.
        HW2SW_EQ = 0x14,
        /// Out: the numbered `EqContext`.
        QUERY_EQ = 0x15,
        /// In: the numbered `CqContext`.
        SW2HW_CQ = 0x16,
        /// Takes the numbered CQ back.
        HW2SW_CQ = 0x17,
        /// Out: the numbered `CqContext`.
        QUERY_CQ = 0x18,
        /// In: a `QpMailbox` for the numbered QP, as for every transition.
        RESET_TO_INIT_QP = 0x19,
        /// Makes a QP ready to receive.
        INIT_TO_RTR_QP = 0x1a,
        /// Makes a QP ready to send.
        RTR_TO_RTS_QP = 0x1b,
        /// Changes a running QP.
        RTS_TO_RTS_QP = 0x1c,
        /// Restarts a send queue after its error.
        SQ_ERROR_TO_RTS_QP = 0x1d,
        /// Flushes a QP.
        TO_ERROR_QP = 0x1e,
        /// Drains a send queue.
        RTS_TO_SQD_QP = 0x1f,
        /// Restarts a drained send queue.
        SQD_TO_RTS_QP = 0x20,
        /// Takes a QP back.
        TO_RESET_QP = 0x21,
        /// Out: a `QpMailbox` for the numbered QP.
        QUERY_QP = 0x22,
        /// From "number", a multiple of 8, come QP0 of ports 1 and 2, then QP1 of each. 0 undoes it.
        /// On mthca the modifier is the QP, 0 or 1, and "number" is even and starts the pair of that QP alone.
        CONF_SPECIAL_QP = 0x23,
        /// In and out: a MAD for the firmware's agents. See [`MadTarget`](crate::MadTarget).
        MAD_IFC = 0x24,
        /// Out: the numbered [`MulticastGroup`](crate::MulticastGroup).
        READ_MCG = 0x25,
        /// In: the numbered [`MulticastGroup`](crate::MulticastGroup).
        WRITE_MCG = 0x26,
        /// In: a mailbox with a GID. "Out" becomes the number of the first entry of its chain.
        MGID_HASH = 0x27,
        /// In: a `CqContext` with the fields to change.
        MODIFY_CQ = 0x2c,
        /// Changes a QP that is not yet receiving.
        INIT_TO_INIT_QP = 0x2d,
        /// Drops cached translations.
        SYNC_TPT = 0x2f,
        /// Out: diagnostic counters.
        DIAG_RPRT = 0x30,
        /// Does nothing but complete.
        NOP = 0x31,
        /// In: `StaticConfig`.
        MOD_STAT_CFG = 0x34,
        /// In: the numbered `SrqContext`.
        SW2HW_SRQ = 0x35,
        /// Takes the numbered SRQ back.
        HW2SW_SRQ = 0x36,
        /// Out: the numbered `SrqContext`.
        QUERY_SRQ = 0x37,
        /// Changes a drained QP.
        SQD_TO_SQD_QP = 0x38,
        /// In, or with modifier 1 out: `DeviceSettings`.
        CONFIG_DEV = 0x3a,
        /// Asks for an event when the numbered SRQ holds fewer entries than "in".
        ARM_SRQ = 0x40,
        /// Out: `PortCapabilities` of the numbered port.
        QUERY_PORT = 0x43,
        /// Out: `FunctionInfo`.
        QUERY_FUNC = 0x56,
        /// In: 64 bytes of node description.
        SET_NODE = 0x5a,
        /// Starts the firmware in the area that `MAP_FA` gave it.
        RUN_FW = 0xff6,
        /// Mem-free mode: turns on the card's own memory, and mostly fails with `NO_CARD_MEMORY`. Out: `MemoryInfo`.
        ENABLE_LAM = 0xff8,
        /// Takes back "number" pages of ICM from the ICM address "in".
        UNMAP_ICM = 0xff9,
        /// In: "number" [`MapEntry`](crate::MapEntry)s of context memory (ICM).
        MAP_ICM = 0xffa,
        /// Takes the auxiliary memory back.
        UNMAP_ICM_AUX = 0xffb,
        /// In: "number" [`MapEntry`](crate::MapEntry)s of auxiliary memory.
        MAP_ICM_AUX = 0xffc,
        /// "In" is the size of the ICM address space. "Out" becomes the auxiliary pages needed.
        SET_ICM_SIZE = 0xffd,
        /// Stops the firmware and takes its area back.
        UNMAP_FA = 0xffe,
        /// In: "number" [`MapEntry`](crate::MapEntry)s of the firmware's area.
        MAP_FA = 0xfff,
    }

    /// How a command ended.
    pub struct CommandStatus(u8) {
        /// It succeeded.
        OK = 0x00,
        /// The firmware failed, for instance on a bus error.
        INTERNAL_ERROR = 0x01,
        /// The opcode or its modifier is unknown.
        BAD_OPCODE = 0x02,
        /// A parameter is unsupported or out of range.
        BAD_PARAMETER = 0x03,
        /// The card is not at the stage of bring-up for this command.
        BAD_SYSTEM_STATE = 0x04,
        /// The resource is reserved or not allocated.
        BAD_RESOURCE = 0x05,
        /// The resource is in use.
        RESOURCE_BUSY = 0x06,
        /// The card's own memory has failed.
        CARD_MEMORY_ERROR = 0x07,
        /// It needs more than the card has.
        EXCEEDS_LIMIT = 0x08,
        /// The resource has the wrong owner or state.
        BAD_RESOURCE_STATE = 0x09,
        /// The index lies outside its table.
        BAD_INDEX = 0x0a,
        /// The firmware image is corrupt.
        BAD_FLASH = 0x0b,
        /// Context memory is missing.
        ICM_ERROR = 0x0c,
        /// The QP is not in the state that the transition starts from.
        BAD_QP_STATE = 0x10,
        /// An address or size of a segment is wrong.
        BAD_SEGMENT = 0x20,
        /// Memory windows are bound to the region.
        REGION_BOUND = 0x21,
        /// The card has no memory of its own.
        NO_CARD_MEMORY = 0x22,
        /// The MAD was dropped.
        BAD_PACKET = 0x30,
        /// A CQ holds more entries than its new size.
        BAD_SIZE = 0x40,
    }
}

layout! {
    /// The last word of the command register. Writing it starts the command.
    pub struct CommandControl[4] {
        /// The result of a polled command.
        status: CommandStatus = at(0),
        /// Set by software; cleared when the register is free again.
        go: bool = flag(0, 23),
        /// Whether the result should come as an event.
        event: bool = flag(0, 22),
        /// mlx4: set in the first command after reset, then alternating. The card echoes it.
        toggle: bool = flag(0, 21),
        /// Selects a variant of the command.
        modifier: u8 = word(0, 15, 12),
        /// The command.
        opcode: Opcode = word(0, 11, 0),
    }

    /// The register through which the firmware takes commands.
    pub struct CommandRegister[28] {
        /// A value, or the address of the input mailbox.
        input: u64 = at(0x00),
        /// The input modifier: mostly the number of an object or port.
        number: u32 = at(0x08),
        /// The address of the output mailbox; afterwards a polled command's immediate result.
        output: u64 = at(0x0c),
        /// Returns in the command's event.
        token: u16 = at(0x14),
        /// What to do, and how it went.
        control: CommandControl = at(0x18),
    }
}
