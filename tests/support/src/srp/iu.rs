//! The IUs and CDBs that an initiator sends.

use bareib_mad::wire::fill;
use bareib_storage::srp::wire::{Command, Descriptor, Format, Function, Kind, LoginRequest, TaskManagement};
use bareib_verbs::{Guid, Remote};

/// The offset of immediate data in a command IU, unless the login requests another.
pub const IMMEDIATE_OFFSET: usize = 80;

/// The first two CDB bytes of READ (16).
pub const READ: [u8; 2] = [0x88, 0];
/// The first two CDB bytes of WRITE (16).
pub const WRITE: [u8; 2] = [0x8a, 0];
/// The first two CDB bytes of WRITE (16) with FUA.
pub const WRITE_FUA: [u8; 2] = [0x8a, 8];
/// The first two CDB bytes of SYNCHRONIZE CACHE (16).
pub const FLUSH: [u8; 2] = [0x91, 0];
/// The first two CDB bytes of INQUIRY. With an allocation length of 0 it needs no buffer.
pub const INQUIRY: [u8; 2] = [0x12, 0];
/// The first two CDB bytes of READ CAPACITY (16). With an allocation length of 0 it needs no buffer.
pub const READ_CAPACITY: [u8; 2] = [0x9e, 0x10];
/// The whole CDB of TEST UNIT READY.
pub const TEST_UNIT_READY_CDB: [u8; 16] = [0; 16];

/// Builds a login request with no initiator port identifier, and with the sizes that Linux requests.
pub fn build_anonymous_login(target_guid: Guid) -> LoginRequest {
    LoginRequest::new()
        .with_max_iu_len(8260)
        .with_formats(Format::DIRECT.bit())
        .with_immediate(true)
        .with_immediate_offset(IMMEDIATE_OFFSET as u16)
        .with_target_extension(target_guid.0)
        .with_target_controller(target_guid)
}

/// Builds a 16-byte CDB that starts with `opcode`.
pub fn build_cdb(opcode: [u8; 2], lba: u64, block_count: usize) -> [u8; 16] {
    fill([&opcode[..], &lba.to_be_bytes(), &(block_count as u32).to_be_bytes()].concat())
}

/// Builds the fixed part of a command IU, with tag 0 and no data buffer.
pub fn build_command_header(lun: u8, cdb: &[u8]) -> Command {
    Command::new().with_kind(Kind::COMMAND).with_lun(fill([0, lun])).with_cdb(fill(cdb))
}

/// Builds a task management IU with tag 0.
pub fn build_task_management(lun: u8, function: Function, managed_tag: u64) -> TaskManagement {
    let request = TaskManagement::new().with_kind(Kind::TASK_MANAGEMENT).with_lun(fill([0, lun]));
    request.with_function(function).with_victim(managed_tag)
}

/// Builds a memory descriptor for `len` bytes at `offset` in `memory`.
pub fn build_descriptor(memory: Remote, offset: usize, len: usize) -> Descriptor {
    let start = memory.plus(offset as u64);
    Descriptor::new().with_address(start.address).with_key(start.key).with_length(len as u32)
}
