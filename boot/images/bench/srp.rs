//! As much of SRP as reads, writes, flushes and discards take.

use bareib_boot::Error;
use bareib_mad::wire::fill;
use bareib_storage::srp::service;
use bareib_storage::srp::wire::{Command, Descriptor, Format, Kind, LoginRequest, LoginResponse, Response};
use bareib_verbs::layout::at;
use bareib_verbs::platform::PAGE_SIZE;
use bareib_verbs::{Guid, Wait, layout};

use crate::connection::{Initiator, Protocol};
use crate::disk::{BLOCK_SIZE, COMMAND_SIZE, Disk, Operation, SLOTS, Transfer};

const TEST_UNIT_READY: [u8; 2] = [0, 0];
const INQUIRY: [u8; 2] = [0x12, 0];
const READ_CAPACITY_16: [u8; 2] = [0x9e, 0x10];
const READ_10: u8 = 0x28;
const WRITE_10: u8 = 0x2a;
const SYNCHRONIZE_CACHE_10: u8 = 0x35;
const UNMAP: u8 = 0x42;
/// A new session's first commands may each meet a unit attention.
const ATTENTIONS: usize = 4;

layout! {
    /// A command with the one descriptor of its data, or the length of the data that follows.
    struct Message[64] {
        command: Command = at(0),
        descriptor: Descriptor = at(48),
        immediate_length: u32 = at(48),
    }

    struct ReadOrWrite[16] {
        opcode: u8 = at(0),
        first_block: u32 = at(2),
        blocks: u16 = at(7),
    }

    struct UnmapCdb[16] {
        opcode: u8 = at(0),
        parameter_list_length: u16 = at(7),
    }

    /// An UNMAP parameter list with one block descriptor. Each length counts the bytes that follow its header.
    struct UnmapParameters[24] {
        data_length: u16 = at(0),
        descriptor_data_length: u16 = at(2),
        lba: u64 = at(8),
        block_count: u32 = at(16),
    }
}

/// Starts a session of its own for each `number`, and waits until its disk is ready.
pub async fn log_in(
    wait: Wait,
    initiator: &mut Initiator<'_>,
    disk: &Disk<'_>,
    card: Guid,
    number: u16,
) -> Result<u16, Error> {
    let login = LoginRequest::new()
        .with_max_iu_len((COMMAND_SIZE + PAGE_SIZE) as u32)
        .with_formats(Format::DIRECT.bit())
        .with_immediate(true)
        .with_immediate_offset(COMMAND_SIZE as u16)
        .with_initiator((u128::from(number) + 1).to_be_bytes())
        .with_target_extension(card.0)
        .with_target_controller(card);
    let (connection, reply) = initiator.open(wait, service(card), &login.0).await?;
    let terms = LoginResponse::read(&reply.private_data()).unwrap_or_default();
    if (terms.credits() as usize) < SLOTS || !terms.immediate() {
        return Err("the target gives too few credits, or takes no immediate data".into());
    }
    // A RAM disk serves only a session that has probed it. The commands' data and status are not needed.
    for opcode in [INQUIRY, READ_CAPACITY_16] {
        run_command(wait, initiator, disk, connection, 0, opcode).await?;
    }
    clear_unit_attentions(wait, initiator, disk, connection, 0).await.map(|()| connection)
}

/// Clears the unit attentions of every LUN, in the first `session_count` sessions.
pub async fn scan_luns(
    wait: Wait,
    initiator: &mut Initiator<'_>,
    disk: &Disk<'_>,
    session_count: usize,
) -> Result<(), Error> {
    for index in 0..session_count {
        let connection = initiator.serving(Protocol::Srp).nth(index).ok_or("session_count exceeds the SRP sessions")?;
        for lun in 0..disk.address_map.lun_count {
            clear_unit_attentions(wait, initiator, disk, connection, lun as u8).await?;
        }
    }
    Ok(())
}

async fn clear_unit_attentions(
    wait: Wait,
    initiator: &mut Initiator<'_>,
    disk: &Disk<'_>,
    connection: u16,
    lun: u8,
) -> Result<(), Error> {
    for _ in 0..=ATTENTIONS {
        if run_command(wait, initiator, disk, connection, lun, TEST_UNIT_READY).await? {
            return Ok(());
        }
    }
    Err("the target's disk is not ready".into())
}

/// Runs a command without data, and returns whether its status is GOOD.
async fn run_command(
    wait: Wait,
    initiator: &mut Initiator<'_>,
    disk: &Disk<'_>,
    connection: u16,
    lun: u8,
    opcode: [u8; 2],
) -> Result<bool, Error> {
    let message = disk.message(0, &Message::new().with_command(build_header(lun).with_cdb(fill(opcode))).0, 0)?;
    Ok(succeeded(&initiator.exchange(wait, connection, &message).await?).is_some())
}

fn build_header(lun: u8) -> Command {
    Command::new().with_kind(Kind::COMMAND).with_lun([0, lun, 0, 0, 0, 0, 0, 0])
}

/// Builds the SRP_CMD IU. A discard's parameter list goes into the slot's data.
pub fn build_command(transfer: Transfer, disk: &Disk<'_>) -> Result<[u8; COMMAND_SIZE], Error> {
    let Transfer { operation, slot, offset, bytes } = transfer;
    let ((lun, lba), block_count) = (disk.address_map.translate_offset(offset), bytes / BLOCK_SIZE);
    let cdb = ReadOrWrite::new().with_first_block(lba as u32).with_blocks(block_count as u16);
    let header = build_header(lun).with_tag(slot as u64);
    let (read, write) = (header.with_cdb(cdb.with_opcode(READ_10).0), header.with_cdb(cdb.with_opcode(WRITE_10).0));
    let build_direct = |command, length: usize| {
        let data = disk.remote(slot);
        let descriptor = Descriptor::new().with_address(data.address).with_key(data.key).with_length(length as u32);
        Message::new().with_command(command).with_descriptor(descriptor)
    };
    let message = match operation {
        Operation::Read => build_direct(read.with_in_format(Format::DIRECT), bytes),
        Operation::Write => build_direct(write.with_out_format(Format::DIRECT), bytes),
        Operation::WriteInline => {
            Message::new().with_command(write.with_out_format(Format::IMMEDIATE)).with_immediate_length(bytes as u32)
        }
        Operation::Flush => Message::new().with_command(header.with_cdb(fill([SYNCHRONIZE_CACHE_10]))),
        Operation::Discard => {
            let parameters = UnmapParameters::new().with_data_length(22).with_descriptor_data_length(16);
            disk.put(slot, &parameters.with_lba(lba).with_block_count(block_count as u32).0)?;
            let cdb = UnmapCdb::new().with_opcode(UNMAP).with_parameter_list_length(UnmapParameters::SIZE as u16);
            build_direct(header.with_cdb(cdb.0).with_out_format(Format::DIRECT), UnmapParameters::SIZE)
        }
    };
    Ok(message.0)
}

/// The slot of the command that a response answers, if it moved all its data.
pub fn succeeded(response: &[u8]) -> Option<usize> {
    let response = Response::read(response)?;
    let is_whole = response.in_residual() == 0 && response.out_residual() == 0;
    (response.kind() == Kind::RESPONSE && response.status() == 0 && is_whole).then(|| response.tag() as usize)
}
