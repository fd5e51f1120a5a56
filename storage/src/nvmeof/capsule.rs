//! A command capsule: its flags and the location of its data.

use bareib_nvme_layout::fabrics::{BY_DESCRIPTOR, DescriptorKind};
use bareib_nvme_layout::{self as nvme, AdminOpcode, Status};
use bareib_verbs::{RKey, Remote};

use crate::block::Bytes;
use crate::poll_group::{Command, ControlRequest, DataDirection, DataLocation, MESSAGE_BYTES, RequestHandle};

/// The in-capsule data size that hosts are told of.
pub const IN_CAPSULE_BYTES: usize = 8192;
const _: () = assert!(nvme::Command::SIZE + IN_CAPSULE_BYTES <= MESSAGE_BYTES);

/// A command in the control plane.
pub struct Capsule {
    pub handle: RequestHandle,
    /// The submission queue entry.
    pub entry: nvme::Command,
    pub command: Command,
}

impl Capsule {
    pub fn new(ControlRequest { handle, command }: ControlRequest) -> Self {
        Self { handle, entry: nvme::Command(command.message.load(0)), command }
    }

    /// Sets the location of the command's data, which must have exactly `len` bytes.
    pub fn expect_data(&mut self, direction: DataDirection, len: usize) -> Result<(), Status> {
        expect_data(&self.entry, &mut self.command, direction, |actual| actual as usize == len)
    }
}

/// Whether it is not fused and uses an SGL, as every command but a fabrics command must.
#[inline(always)]
pub fn is_unfused_sgl(entry: &nvme::Command) -> bool {
    entry.fuse() == 0 && entry.pointer_kind() == BY_DESCRIPTOR
}

/// A fabrics command has no flags, and always an SGL.
#[inline(always)]
pub fn has_valid_flags(entry: &nvme::Command) -> bool {
    is_unfused_sgl(entry) || entry.admin_opcode() == AdminOpcode::FABRICS
}

/// Sets the location of a command's data from its SGL descriptor, if `is_valid_len` accepts its length.
#[inline(always)]
pub fn expect_data(
    entry: &nvme::Command,
    command: &mut Command,
    direction: DataDirection,
    is_valid_len: impl Fn(u32) -> bool,
) -> Result<(), Status> {
    let descriptor = entry.descriptor();
    let address = descriptor.address();
    match descriptor.kind() {
        DescriptorKind::KEYED | DescriptorKind::KEYED_ONCE => {
            let len = descriptor.keyed_length();
            address.checked_add(len.into()).filter(|_| is_valid_len(len)).ok_or(Status::INVALID_DATA_LENGTH)?;
            command.set_data(DataLocation::Direct {
                direction,
                remote: Remote { address, key: descriptor.key() },
                len,
            });
        }
        DescriptorKind::IN_CAPSULE if direction == DataDirection::FromInitiator => {
            let available = u64::from(command.message_len - nvme::Command::SIZE as u32).checked_sub(address);
            let available = available.filter(|_| address.is_multiple_of(4)).ok_or(Status::INVALID_DATA_OFFSET)?;
            let len = descriptor.length();
            if available < len.into() || !is_valid_len(len) {
                return Err(Status::INVALID_DATA_LENGTH);
            }
            command.set_data(DataLocation::Immediate { offset: nvme::Command::SIZE as u16 + address as u16, len });
        }
        _ => return Err(Status::INVALID_DESCRIPTOR_KIND),
    }
    Ok(())
}

/// Returns the key that the completion of the command in `message` invalidates.
#[inline(always)]
pub fn get_key_to_invalidate(message: Bytes) -> Option<RKey> {
    // The flags and the SGL descriptor end at byte 40.
    let entry = nvme::Command(bareib_mad::wire::fill(message.load::<40>(0)));
    let descriptor = entry.descriptor();
    (descriptor.kind() == DescriptorKind::KEYED_ONCE && has_valid_flags(&entry)).then(|| descriptor.key())
}

/// Returns the LUN of the command's namespace, if the NSID is valid.
#[inline(always)]
pub fn get_lun(entry: &nvme::Command) -> Option<u8> {
    entry.namespace().wrapping_sub(1).try_into().ok()
}
