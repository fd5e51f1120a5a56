//! How commands end, and the sense data that says why.

use bareib_verbs::layout;
use bareib_verbs::layout::{Place, at, bits};

use crate::block::DiskError;
use crate::logical_unit::LogicalUnit;
use crate::poll_group::Failure;

layout! {
    /// Sense data in the fixed format.
    pub struct FixedSense[18] {
        /// Whether `information` holds something.
        valid: bool = bits(0, 1),
        /// The block that failed, or the offset of a byte that differs.
        information: u32 = at(3),
        /// Whether the next four fields point at what is wrong.
        points: bool = bits(120, 1),
        /// Whether that is in the CDB, rather than in the parameter list.
        in_cdb: bool = bits(121, 1),
        /// Whether `bit` holds something.
        has_bit: bool = bits(124, 1),
        /// The field's most significant bit.
        bit: u8 = bits(125, 3),
        /// The field's first byte.
        byte: u16 = at(16),
    }
}

/// How a command ends.
#[derive(Clone, Copy)]
pub enum Status {
    Good,
    /// CHECK CONDITION, with sense data.
    Check([u8; FixedSense::SIZE]),
    /// Any other status.
    Other(u8),
}

/// A sense key, an additional sense code and its qualifier, and the field that caused the error.
#[derive(Clone, Copy)]
pub struct Sense {
    key: u8,
    code: [u8; 2],
    pointer: Option<FieldPointer>,
}

/// Where a field starts, in bits.
#[derive(Clone, Copy)]
enum FieldPointer {
    Cdb(u16),
    Parameters(u16),
}

const NOT_READY: u8 = 0x2;
const MEDIUM_ERROR: u8 = 0x3;
const HARDWARE_ERROR: u8 = 0x4;
const ILLEGAL_REQUEST: u8 = 0x5;
const UNIT_ATTENTION: u8 = 0x6;
const DATA_PROTECT: u8 = 0x7;
const ABORTED_COMMAND: u8 = 0xb;
const MISCOMPARE: u8 = 0xe;

impl Sense {
    pub const NONE: Self = Self::new(0, 0, 0);
    pub const STOPPED: Self = Self::new(NOT_READY, 0x04, 0x02);
    const UNREADABLE: Self = Self::new(MEDIUM_ERROR, 0x11, 0);
    const UNWRITABLE: Self = Self::new(MEDIUM_ERROR, 0x0c, 0);
    /// Linux would send the flush again after a medium error, and then take it for a success.
    const LOST_WRITES: Self = Self::new(HARDWARE_ERROR, 0x0c, 0);
    /// LOGICAL UNIT FAILURE. Linux retries a hardware error on no path.
    pub const STALE_DEVICE: Self = Self::new(HARDWARE_ERROR, 0x3e, 0x01);
    pub const FAILED_SELF_TEST: Self = Self::new(HARDWARE_ERROR, 0x3e, 0x03);
    const INTERNAL_FAILURE: Self = Self::new(HARDWARE_ERROR, 0x44, 0);
    pub const LIST_LENGTH: Self = Self::new(ILLEGAL_REQUEST, 0x1a, 0);
    pub const UNKNOWN_COMMAND: Self = Self::new(ILLEGAL_REQUEST, 0x20, 0).with_pointer(FieldPointer::Cdb(0));
    pub const OUT_OF_RANGE: Self = Self::new(ILLEGAL_REQUEST, 0x21, 0);
    pub const NO_SUCH_UNIT: Self = Self::new(ILLEGAL_REQUEST, 0x25, 0);
    pub const CANNOT_SAVE: Self = Self::new(ILLEGAL_REQUEST, 0x39, 0);
    pub const POWERED_ON: Self = Self::new(UNIT_ATTENTION, 0x29, 0);
    pub const UNIT_RESET: Self = Self::new(UNIT_ATTENTION, 0x29, 0x03);
    pub const LUNS_CHANGED: Self = Self::new(UNIT_ATTENTION, 0x3f, 0x0e);
    pub const WRITE_PROTECTED: Self = Self::new(DATA_PROTECT, 0x27, 0);
    const NO_SPACE: Self = Self::new(DATA_PROTECT, 0x27, 0x07);
    const TIMED_OUT: Self = Self::new(ABORTED_COMMAND, 0x3e, 0x02);
    const MISCOMPARE_DURING_VERIFY: Self = Self::new(MISCOMPARE, 0x1d, 0);

    const fn new(key: u8, code: u8, qualifier: u8) -> Self {
        Self { key, code: [code, qualifier], pointer: None }
    }

    const fn with_pointer(self, pointer: FieldPointer) -> Self {
        Self { pointer: Some(pointer), ..self }
    }

    pub const fn invalid_field(field: Place) -> Self {
        Self::new(ILLEGAL_REQUEST, 0x24, 0).with_pointer(FieldPointer::Cdb(field.offset as u16))
    }

    pub const fn invalid_parameter(field: Place) -> Self {
        Self::new(ILLEGAL_REQUEST, 0x26, 0).with_pointer(FieldPointer::Parameters(field.offset as u16))
    }

    const fn encode_without_pointer(self) -> [u8; FixedSense::SIZE] {
        const CURRENT_ERROR: u8 = 0x70;
        const ADDITIONAL_LENGTH: u8 = 10;
        let [code, qualifier] = self.code;
        [CURRENT_ERROR, 0, self.key, 0, 0, 0, 0, ADDITIONAL_LENGTH, 0, 0, 0, 0, code, qualifier, 0, 0, 0, 0]
    }

    #[inline(never)]
    pub fn encode(self) -> FixedSense {
        let data = FixedSense(self.encode_without_pointer());
        let Some(pointer @ (FieldPointer::Cdb(offset) | FieldPointer::Parameters(offset))) = self.pointer else {
            return data;
        };
        let data = data.with_points(true).with_in_cdb(matches!(pointer, FieldPointer::Cdb(_)));
        data.with_has_bit(true).with_bit(7 - (offset % 8) as u8).with_byte(offset / 8)
    }
}

impl From<Sense> for Status {
    fn from(sense: Sense) -> Self {
        Self::Check(sense.encode().0)
    }
}

impl Status {
    pub const RESERVATION_CONFLICT: Self = Self::Other(0x18);
    const TASK_SET_FULL: Self = Self::Other(0x28);
    pub const TASK_ABORTED: Self = Self::Other(0x40);
    /// A task attribute that the target lacks.
    pub const INVALID_MESSAGE: Self = Self::Check(Sense::new(ILLEGAL_REQUEST, 0x49, 0).encode_without_pointer());
    /// A malformed command information unit.
    pub const INVALID_IU_FIELD: Self = Self::Check(Sense::new(ILLEGAL_REQUEST, 0x0e, 0x03).encode_without_pointer());

    #[cold]
    pub(super) fn from_failure(failure: Failure, unit: Option<&LogicalUnit>) -> Self {
        let (sense, information) = match failure {
            Failure::Aborted => return Self::TASK_ABORTED,
            Failure::Busy => return Self::TASK_SET_FULL,
            Failure::ShortBuffer | Failure::ShortTable => return Self::INVALID_IU_FIELD,
            Failure::LostWrites => (Sense::LOST_WRITES, None),
            Failure::Miscompare { offset } => (Sense::MISCOMPARE_DURING_VERIFY, Some(offset)),
            Failure::Disk { error, disk_offset } => {
                // The fixed format cannot hold an LBA past 2^32.
                let block = unit.zip(disk_offset).and_then(|(unit, offset)| unit.get_lba(offset).try_into().ok());
                match error {
                    DiskError::Unreadable => (Sense::UNREADABLE, block),
                    DiskError::Unwritable => (Sense::UNWRITABLE, block),
                    DiskError::ReadOnly => (Sense::WRITE_PROTECTED, None),
                    DiskError::NoSpace => (Sense::NO_SPACE, None),
                    DiskError::TimedOut => (Sense::TIMED_OUT, None),
                    _ => (Sense::INTERNAL_FAILURE, None),
                }
            }
        };
        Self::Check(sense.encode().with_valid(information.is_some()).with_information(information.unwrap_or(0)).0)
    }
}
