//! The table of commands. It decides what is refused, and REPORT SUPPORTED OPERATION CODES prints it.

use bareib_verbs::layout;
use bareib_verbs::layout::{Field, Place, at, bits};

use super::status::Sense;

layout! {
    /// A command descriptor block, with the fields that many commands share. Bytes past its length mean nothing.
    pub struct Cdb[16] {
        /// What it asks for. The top three bits give its length.
        opcode: u8 = at(0),
        /// What it asks for, where an opcode has several uses.
        service_action: u8 = Cdb::SERVICE_ACTION,
        /// Whether it must reach the medium. A CDB of 6 bytes has no such bit.
        force_unit_access: bool = bits(12, 1),
        /// The first block, in a CDB of 6 bytes.
        lba_6: u32 = bits(11, 21),
        /// The same, in one of 10 or 12.
        lba_10: u32 = at(2),
        /// The same, in one of 16.
        lba_16: u64 = at(2),
        /// The count of blocks or bytes, in a CDB of 10 bytes.
        count_10: u16 = Cdb::COUNT_10,
        /// The same, in one of 16.
        count_16: u32 = Cdb::COUNT_16,
    }
}

impl Cdb {
    pub const SERVICE_ACTION: Place = bits(11, 5);
    /// RDPROTECT, WRPROTECT or VRPROTECT.
    const PROTECTION: Place = bits(8, 3);
    const COUNT_10: Place = bits(56, 16);
    const COUNT_16: Place = bits(80, 32);

    #[inline(always)]
    pub fn range_10(&self) -> (u64, u32) {
        (self.lba_10().into(), self.count_10().into())
    }

    #[inline(always)]
    pub fn range_16(&self) -> (u64, u32) {
        (self.lba_16(), self.count_16())
    }

    /// Whether it is that command, with no bit set that the command lacks.
    #[inline(always)]
    pub fn is_valid(&self, command: CommandSpec) -> bool {
        self.opcode() == command.opcode() && self.get_reserved_bits(&command) == 0
    }

    /// In the order of memory, which costs the data path no swap.
    #[inline(always)]
    fn get_reserved_bits(&self, command: &CommandSpec) -> u128 {
        let within = u128::MAX >> (8 * (Self::SIZE - command.len()));
        u128::from_le_bytes(self.0) & !u128::from_le_bytes(command.usage.0) & within
    }

    /// Refuses a reserved or unsupported bit.
    pub fn check(&self, command: &CommandSpec) -> Result<(), Sense> {
        match self.get_reserved_bits(command).swap_bytes().leading_zeros() as usize {
            128 => Ok(()),
            8..11 => Err(Sense::invalid_field(Self::PROTECTION)),
            bit => Err(Sense::invalid_field(bits(bit, 1))),
        }
    }

    #[inline(never)]
    pub fn get_field(&self, field: Place) -> u32 {
        u32::extract(&self.0, field)
    }

    #[inline(always)]
    pub fn get_flag(&self, field: Place) -> bool {
        bool::extract(&self.0, field)
    }
}

/// What a command does, whatever the length of its CDB.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    TestUnitReady,
    RequestSense,
    Inquiry,
    Reserve,
    Release,
    ModeSense,
    ModeSelect,
    SendDiagnostic,
    StartStop,
    ReadCapacity,
    ReportLuns,
    ReportPortGroups,
    ReportCommands,
    Read,
    Write,
    Verify,
    WriteAndVerify,
    Synchronize,
    WriteSame,
    CompareAndWrite,
    Unmap,
}

impl Kind {
    /// Whether it runs while a unit attention is pending.
    pub fn bypasses_attention(self) -> bool {
        matches!(self, Self::Inquiry | Self::ReportLuns | Self::RequestSense)
    }

    /// Whether it runs while another nexus has the unit reserved.
    pub fn bypasses_reservation(self) -> bool {
        self.bypasses_attention() || matches!(self, Self::Release | Self::ReadCapacity | Self::ReportPortGroups)
    }

    pub fn modifies_blocks(self) -> bool {
        matches!(self, Self::Write | Self::WriteAndVerify | Self::WriteSame | Self::CompareAndWrite | Self::Unmap)
    }

    /// Whether a stopped unit refuses it.
    pub fn needs_medium(self) -> bool {
        self.modifies_blocks() || matches!(self, Self::TestUnitReady | Self::Read | Self::Verify | Self::Synchronize)
    }
}

#[derive(Clone, Copy)]
pub struct CommandSpec {
    pub kind: Kind,
    /// Its opcode, its service action if it has one, and a one in each other bit that may be set.
    pub usage: Cdb,
}

#[expect(clippy::unusual_byte_groupings, reason = "the groups are the fields")]
impl CommandSpec {
    pub const READ_10: Self = Self::new(Kind::Read, 0x28_1e_ffffffff_1f_ffff_00);
    pub const WRITE_10: Self = Self::new(Kind::Write, 0x2a_1a_ffffffff_1f_ffff_00);
    pub const READ_16: Self = Self::new(Kind::Read, 0x88_1e_ffffffffffffffff_ffffffff_1f_00);
    pub const WRITE_16: Self = Self::new(Kind::Write, 0x8a_1a_ffffffffffffffff_ffffffff_1f_00);

    pub const ALL: &[Self] = &[
        Self::new(Kind::TestUnitReady, 0x00_00000000_00),
        Self::new(Kind::RequestSense, 0x03_00_0000_ff_00),
        Self::new(Kind::Read, 0x08_1fffff_ff_00),
        Self::new(Kind::Write, 0x0a_1fffff_ff_00),
        Self::new(Kind::Inquiry, 0x12_01_ff_ffff_00),
        Self::new(Kind::ModeSelect, 0x15_10_0000_ff_00),
        Self::new(Kind::Reserve, 0x16_00000000_00),
        Self::new(Kind::Release, 0x17_00000000_00),
        Self::new(Kind::ModeSense, 0x1a_08_ff_ff_ff_00),
        Self::new(Kind::StartStop, 0x1b_01_00_00_f5_00),
        Self::new(Kind::SendDiagnostic, 0x1d_17_00_0000_00),
        Self::new(Kind::ReadCapacity, 0x25_0000000000000000_00),
        Self::READ_10,
        Self::WRITE_10,
        Self::new(Kind::WriteAndVerify, 0x2e_16_ffffffff_1f_ffff_00),
        Self::new(Kind::Verify, 0x2f_16_ffffffff_1f_ffff_00),
        Self::new(Kind::Synchronize, 0x35_06_ffffffff_1f_ffff_00),
        Self::new(Kind::WriteSame, 0x41_08_ffffffff_1f_ffff_00),
        Self::new(Kind::Unmap, 0x42_00_00000000_1f_ffff_00),
        Self::new(Kind::ModeSelect, 0x55_10_0000000000_ffff_00),
        Self::new(Kind::Reserve, 0x56_0000000000000000_00),
        Self::new(Kind::Release, 0x57_0000000000000000_00),
        Self::new(Kind::ModeSense, 0x5a_18_ff_ff_000000_ffff_00),
        Self::READ_16,
        Self::new(Kind::CompareAndWrite, 0x89_1a_ffffffffffffffff_000000_ff_1f_00),
        Self::WRITE_16,
        Self::new(Kind::WriteAndVerify, 0x8e_16_ffffffffffffffff_ffffffff_1f_00),
        Self::new(Kind::Verify, 0x8f_16_ffffffffffffffff_ffffffff_1f_00),
        Self::new(Kind::Synchronize, 0x91_06_ffffffffffffffff_ffffffff_1f_00),
        Self::new(Kind::WriteSame, 0x93_09_ffffffffffffffff_ffffffff_1f_00),
        Self::new(Kind::ReadCapacity, 0x9e_10_0000000000000000_ffffffff_00_00),
        Self::new(Kind::ReportLuns, 0xa0_00_ff_000000_ffffffff_00_00),
        Self::new(Kind::ReportPortGroups, 0xa3_2a_00000000_ffffffff_00_00),
        Self::new(Kind::ReportCommands, 0xa3_0c_87_ff_ffff_ffffffff_00_00),
        Self::new(Kind::Read, 0xa8_1e_ffffffff_ffffffff_1f_00),
        Self::new(Kind::Write, 0xaa_1a_ffffffff_ffffffff_1f_00),
        Self::new(Kind::WriteAndVerify, 0xae_16_ffffffff_ffffffff_1f_00),
        Self::new(Kind::Verify, 0xaf_16_ffffffff_ffffffff_1f_00),
    ];

    const fn new(kind: Kind, usage: u128) -> Self {
        // TEST UNIT READY is all zeros, which no shift changes.
        Self { kind, usage: Cdb(usage.unbounded_shl(usage.leading_zeros() / 8 * 8).to_be_bytes()) }
    }

    #[inline(always)]
    pub fn opcode(&self) -> u8 {
        self.usage.opcode()
    }

    pub fn service_action(&self) -> Option<u16> {
        const SERVICE_ACTION_IN: u8 = 0x9e;
        const MAINTENANCE_IN: u8 = 0xa3;
        matches!(self.opcode(), SERVICE_ACTION_IN | MAINTENANCE_IN).then(|| self.usage.service_action().into())
    }

    /// The bytes in its CDB.
    #[inline(always)]
    pub fn len(&self) -> usize {
        match self.opcode() >> 5 {
            0 => 6,
            1 | 2 => 10,
            5 => 12,
            _ => 16,
        }
    }

    /// Where its CDB counts blocks, or the bytes of its data.
    pub fn get_length_field(&self) -> Place {
        match (self.kind, self.len()) {
            (Kind::Inquiry, _) => bits(24, 16),
            (Kind::CompareAndWrite, _) => bits(104, 8),
            (_, 6) => bits(32, 8),
            (_, 10) => Cdb::COUNT_10,
            (_, 12) => bits(48, 32),
            _ => Cdb::COUNT_16,
        }
    }

    /// The commands that a unit supports. UNMAP requires `can_discard`.
    pub fn iter_supported(can_discard: bool) -> impl Iterator<Item = &'static Self> {
        Self::ALL.iter().filter(move |command| can_discard || command.kind != Kind::Unmap)
    }

    /// The one with this opcode, and this service action if it has any.
    #[inline(never)]
    pub fn find(can_discard: bool, opcode: u8, service_action: u16) -> Result<&'static Self, Sense> {
        let mut error = Sense::UNKNOWN_COMMAND;
        for command in Self::iter_supported(can_discard).filter(|command| command.opcode() == opcode) {
            if command.service_action().is_none_or(|action| action == service_action) {
                return Ok(command);
            }
            error = Sense::invalid_field(Cdb::SERVICE_ACTION);
        }
        Err(error)
    }
}
