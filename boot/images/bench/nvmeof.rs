//! As much of NVMe over Fabrics as reads, writes, flushes and discards take.

use bareib_boot::Error;
use bareib_cm::rdma::{Header, PortSpace};
use bareib_kernel::println;
use bareib_mad::wire::fill;
use bareib_nvme_layout::fabrics::{
    ANY_CONTROLLER, BY_DESCRIPTOR, ConnectData, Descriptor, DescriptorKind, FabricsKind, QueueRequest,
};
use bareib_nvme_layout::registers::{self, Configuration, ControllerStatus};
use bareib_nvme_layout::{AdminOpcode, Command, Completion, Feature, IDENTIFY_BYTES, IoOpcode, Range, Status, Subject};
use bareib_verbs::{Remote, Wait};
use core::net::Ipv4Addr;

use crate::connection::Initiator;
use crate::disk::{BLOCK_SIZE, COMMAND_SIZE, Disk, Operation, SLOTS, Transfer};

const SUBSYSTEM: &str = "nqn.2026-12.org.bareib:bench";
/// By host index.
const HOSTS: [(&str, Ipv4Addr); 2] = [
    ("nqn.2026-12.org.bareib:initiator", Ipv4Addr::new(192, 0, 2, 2)),
    ("nqn.2026-12.org.bareib:initiator2", Ipv4Addr::new(192, 0, 2, 3)),
];
const TARGET_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const PORT_NUMBER: u16 = 4420;
const ADMIN_ENTRIES: u16 = 32;
/// One entry of a queue always stays empty.
const IO_ENTRIES: u16 = SLOTS as u16 + 1;
const REQUESTED_IO_QUEUES: u32 = 64;

#[derive(Clone, Copy)]
pub struct Controller {
    id: u16,
    /// What Set Features (Number of Queues) granted.
    io_queue_count: u32,
}

/// Makes the I/O queue `number`, from 0, and before the first one its controller.
pub async fn add_queue(wait: Wait, initiator: &mut Initiator<'_>, disk: &Disk<'_>, number: u16) -> Result<u16, Error> {
    let controller = match initiator.controller {
        Some(controller) => controller,
        None => start_controller(wait, initiator, disk).await?,
    };
    initiator.controller = Some(controller);
    if u32::from(number) >= controller.io_queue_count {
        println!("error: I/O queue {} is needed, and the target granted {}", number + 1, controller.io_queue_count);
        return Err("too few I/O queues; raise limits.commands or lower limits.queue_depth".into());
    }
    Ok(connect(wait, initiator, disk, number + 1, controller.id).await?.0)
}

async fn start_controller(wait: Wait, initiator: &mut Initiator<'_>, disk: &Disk<'_>) -> Result<Controller, Error> {
    let (admin, id) = connect(wait, initiator, disk, 0, ANY_CONTROLLER).await?;
    let configuration = Configuration::new()
        .with_enabled(true)
        .with_log_command_size(Command::SIZE.ilog2() as u8)
        .with_log_completion_size(Completion::SIZE.ilog2() as u8);
    let enable = fabrics(FabricsKind::PROPERTY_SET)
        .with_property(registers::CONFIGURATION as u32)
        .with_property_value(u32::from_le_bytes(configuration.0).into());
    let status = fabrics(FabricsKind::PROPERTY_GET).with_property(registers::STATUS as u32);
    let queues = without_data()
        .with_admin_opcode(AdminOpcode::SET_FEATURES)
        .with_feature(Feature::QUEUE_COUNT)
        .with_value((REQUESTED_IO_QUEUES - 1) * 0x1_0001);
    ask(wait, initiator, disk, admin, enable).await?;
    if !ControllerStatus(ask(wait, initiator, disk, admin, status).await?.to_le_bytes()).ready() {
        return Err("the controller is not ready".into());
    }
    // NSQA and NCQA, both 0-based.
    let granted = ask(wait, initiator, disk, admin, queues).await?;
    let io_queue_count = (granted & 0xffff).min(granted >> 16) + 1;
    // A RAM disk's namespace is inactive until a scan.
    let list_namespaces = without_data()
        .with_admin_opcode(AdminOpcode::IDENTIFY)
        .with_subject(Subject::ACTIVE_NAMESPACES)
        .with_descriptor(keyed(disk.remote(0), IDENTIFY_BYTES));
    ask(wait, initiator, disk, admin, list_namespaces).await.map(|_| Controller { id, io_queue_count })
}

/// Gives the queue's connection, and the ID of its controller.
async fn connect(
    wait: Wait,
    initiator: &mut Initiator<'_>,
    disk: &Disk<'_>,
    queue: u16,
    controller: u16,
) -> Result<(u16, u16), Error> {
    let host_index = disk.address_map.host_index;
    let (host_nqn, own_address) = *HOSTS.get(usize::from(host_index)).ok_or("host_index must be 0 or 1")?;
    let entries = if queue == 0 { ADMIN_ENTRIES } else { IO_ENTRIES };
    let request = QueueRequest::new().with_queue(queue).with_receive_entries(entries).with_send_entries(entries - 1);
    let header = Header::between((own_address, PORT_NUMBER + queue).into(), TARGET_ADDRESS.into())?;
    let private_data: [u8; Header::SIZE + QueueRequest::SIZE] = header.before(&request.0)?;
    let (connection, _) = initiator.open(wait, PortSpace::TCP.service(PORT_NUMBER), &private_data).await?;

    let data = ConnectData::new().with_host_id([host_index + 1; _]).with_controller(controller);
    disk.put(0, &data.with_subsystem(fill(SUBSYSTEM)).with_host(fill(host_nqn)).0)?;
    let command = fabrics(FabricsKind::CONNECT)
        .with_connect_queue(queue)
        .with_connect_entries(entries - 1)
        .with_descriptor(keyed(disk.remote(0), ConnectData::SIZE));
    Ok((connection, ask(wait, initiator, disk, connection, command).await? as u16))
}

/// Runs a command that must succeed, and gives the first word of its result.
async fn ask(
    wait: Wait,
    initiator: &mut Initiator<'_>,
    disk: &Disk<'_>,
    connection: u16,
    command: Command,
) -> Result<u32, Error> {
    let response = initiator.exchange(wait, connection, &disk.message(0, &command.0, 0)?).await?;
    Ok(success(&response).ok_or("the target refused a step in making a queue")?.result() as u32)
}

fn without_data() -> Command {
    Command::new().with_pointer_kind(BY_DESCRIPTOR).with_descriptor(keyed(Remote::default(), 0))
}

fn fabrics(kind: FabricsKind) -> Command {
    without_data().with_admin_opcode(AdminOpcode::FABRICS).with_fabrics_kind(kind)
}

/// Linux's target on an InfiniHost fails the kind of descriptor that asks for its key to be invalidated.
fn keyed(data: Remote, bytes: usize) -> Descriptor {
    let descriptor = Descriptor::new().with_kind(DescriptorKind::KEYED).with_keyed_length(bytes as u32);
    descriptor.with_address(data.address).with_key(data.key)
}

/// Builds the capsule's command. A discard's range goes into the slot's data.
pub fn build_command(transfer: Transfer, disk: &Disk<'_>) -> Result<[u8; COMMAND_SIZE], Error> {
    let Transfer { operation, slot, offset, bytes } = transfer;
    let ((lun, lba), block_count) = (disk.address_map.translate_offset(offset), bytes / BLOCK_SIZE);
    let command = without_data().with_id(slot as u16).with_namespace(u32::from(lun) + 1);
    let build_io = |opcode, descriptor| {
        let command = command.with_io_opcode(opcode).with_descriptor(descriptor);
        command.with_first_block(lba).with_blocks(block_count as u16 - 1)
    };
    let command = match operation {
        Operation::Read => build_io(IoOpcode::READ, keyed(disk.remote(slot), bytes)),
        Operation::Write => build_io(IoOpcode::WRITE, keyed(disk.remote(slot), bytes)),
        Operation::WriteInline => {
            build_io(IoOpcode::WRITE, Descriptor::new().with_kind(DescriptorKind::IN_CAPSULE).with_length(bytes as u32))
        }
        Operation::Flush => command.with_io_opcode(IoOpcode::FLUSH),
        Operation::Discard => {
            disk.put(slot, &Range::new().with_first_block(lba).with_blocks(block_count as u32).0)?;
            let command = command.with_io_opcode(IoOpcode::DATASET_MANAGEMENT).with_deallocate_ranges(true);
            command.with_descriptor(keyed(disk.remote(slot), Range::SIZE))
        }
    };
    Ok(command.0)
}

fn success(response: &[u8]) -> Option<Completion> {
    Completion::read(response).filter(|completion| completion.status() == Status::SUCCESS)
}

/// The slot of the command that a response answers, if it succeeded.
pub fn succeeded(response: &[u8]) -> Option<usize> {
    success(response).map(|completion| completion.id().into())
}
