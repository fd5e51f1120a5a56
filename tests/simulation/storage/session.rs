//! A worker's operations, as the commands of either protocol.

use std::rc::Rc;

use bareib_cm::{Connect, Failure};
use bareib_mad::wire::PathRecord;
use bareib_nvme_layout::fabrics::{ANY_CONTROLLER, ConnectData};
use bareib_nvme_layout::{self as nvme, AdminOpcode, IDENTIFY_BYTES, IoOpcode, Status, Subject};
use bareib_storage::srp::wire::{Command, Function};
use bareib_storage::{Protocol, srp};
use bareib_test_support::connection::{Connection, Fallible, Resources};
use bareib_test_support::nvmeof::{
    NvmeQueue, build_admin, build_connect, build_connect_data, build_identify, build_in_capsule_sgl, build_io,
    build_keyed_sgl, build_rdma_header, build_set_configuration, get_service_id,
};
use bareib_test_support::srp::{
    Buffer, FLUSH, INQUIRY, READ, READ_CAPACITY, SrpSession, WRITE, WRITE_FUA, build_anonymous_login, build_cdb,
    build_command_header, build_task_management,
};
use bareib_verbs::{Guid, Wait};

use super::reference::{BLOCK, Lun, Operation, Verb};
use super::resources::{DEPTH, MAX_IMMEDIATE_BYTES, SLOT_BYTES, build_connection_config};

/// Right after a command and the length of its data.
const IMMEDIATE_OFFSET: usize = Command::SIZE + size_of::<u32>();
/// The additional sense code.
const WRITE_ERROR: u8 = 0x0c;
/// The tag of a task management request. It and the next are no slot's.
pub const MANAGEMENT_TAG: usize = DEPTH;
pub const UNKNOWN_TAG: usize = DEPTH + 1;
const KEEP_ALIVE_MILLISECONDS: u32 = 10_000;

/// A way from a host's port to one of the target's.
#[derive(Clone, Copy)]
pub struct Way {
    pub card: Guid,
    pub path: PathRecord,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    /// A unit attention: nothing was done.
    Attention,
    /// What a flush gives if earlier writes may be lost. To NVMe, a write that has failed looks the same.
    WriteFault,
    /// An NVMe Abort has ended it.
    Aborted,
    Failed,
}

pub struct Session {
    wait: Wait,
    transport: Transport,
}

enum Transport {
    Srp(SrpSession),
    Nvme { io: NvmeQueue, admin: NvmeQueue },
}

impl Session {
    pub async fn open(wait: Wait, resources: &Rc<Resources>, protocol: Protocol, way: Way) -> Fallible<Self> {
        if protocol == Protocol::Srp {
            let session = log_in(wait, resources, way, false).await?;
            // The RAM disk is served only after a probe.
            for opcode in [INQUIRY, READ_CAPACITY] {
                session.try_execute(wait, &build_command_header(Lun::Ram as u8, &opcode).0).await?;
            }
            return Ok(Self::from_srp(wait, session));
        }
        let (admin, controller) = connect_queue(wait, resources, way, 0, ANY_CONTROLLER).await?;
        execute(wait, &admin, build_set_configuration(1)).await?;
        let identify = build_identify(Subject::ACTIVE_NAMESPACES, 0).with_descriptor(admin.build_sgl(IDENTIFY_BYTES));
        execute(wait, &admin, identify).await?;
        let (io, _) = connect_queue(wait, resources, way, 1, controller).await?;
        Ok(Self { wait, transport: Transport::Nvme { io, admin } })
    }

    pub fn from_srp(wait: Wait, session: SrpSession) -> Self {
        Self { wait, transport: Transport::Srp(session) }
    }

    /// The connection that carries I/O commands.
    pub fn connection(&self) -> &Connection {
        match &self.transport {
            Transport::Srp(session) => session,
            Transport::Nvme { io, .. } => io,
        }
    }

    /// Sends a command whose tag and memory are those of `slot`. It posts no receive.
    pub fn send(&self, slot: usize, operation: &Operation, data: &[u8]) -> Fallible<()> {
        let immediate = (operation.writes() && data.len() <= MAX_IMMEDIATE_BYTES).then_some(data);
        if immediate.is_none() {
            self.connection().memory.write(slot * SLOT_BYTES, data)?;
        }
        match &self.transport {
            Transport::Srp(session) => send_srp_command(session, slot, operation, immediate),
            Transport::Nvme { io, .. } => send_nvme_command(io, slot, operation, immediate),
        }
    }

    /// Sends an SRP task management request with `MANAGEMENT_TAG`.
    pub fn send_task_management(&self, function: Function, lun: Lun, victim_tag: usize) -> Fallible<()> {
        let Transport::Srp(session) = &self.transport else { panic!("task management needs an SRP session") };
        let request = build_task_management(lun as u8, function, victim_tag as u64).with_tag(MANAGEMENT_TAG as u64);
        session.post_receives(1)?;
        session.try_send(&request.0).map(drop)
    }

    /// Runs an NVMe Abort for the I/O queue. Its victim still gets a completion.
    pub async fn abort_nvme_command(&self, victim_id: usize) -> Fallible<()> {
        let Transport::Nvme { admin, .. } = &self.transport else { panic!("an Abort needs an NVMe session") };
        let abort = build_admin(AdminOpcode::ABORT).with_queue(1).with_victim(victim_id as u16);
        execute(self.wait, admin, abort).await.map(drop)
    }

    /// The next answer, and the slot that it is for.
    pub async fn next(&self) -> Fallible<(usize, Answer)> {
        match &self.transport {
            Transport::Srp(session) => {
                let iu = session.try_receive(self.wait).await?;
                let answer = match (iu.response().status(), iu.payload()) {
                    (0, _) => Answer::Done,
                    (_, [_, _, 6, ..]) => Answer::Attention,
                    (_, sense @ [_, _, 4, ..]) if sense[12] == WRITE_ERROR => Answer::WriteFault,
                    _ => Answer::Failed,
                };
                Ok((iu.response().tag() as usize, answer))
            }
            Transport::Nvme { io, .. } => {
                let completion = io.try_receive(self.wait).await?;
                let answer = match completion.status() {
                    Status::SUCCESS => Answer::Done,
                    Status::WRITE_FAULT => Answer::WriteFault,
                    Status::ABORTED => Answer::Aborted,
                    _ => Answer::Failed,
                };
                Ok((completion.id().into(), answer))
            }
        }
    }
}

/// Opens an SRP channel, which replaces the initiator's others unless `is_multichannel`.
pub async fn log_in(
    wait: Wait,
    resources: &Rc<Resources>,
    way: Way,
    is_multichannel: bool,
) -> Result<SrpSession, Failure> {
    let request = build_anonymous_login(way.card)
        .with_max_iu_len((IMMEDIATE_OFFSET + MAX_IMMEDIATE_BYTES) as u32)
        .with_immediate_offset(IMMEDIATE_OFFSET as u16)
        .with_multichannel(is_multichannel.into());
    let connect = Connect::new(srp::service(way.card), way.path);
    SrpSession::establish(wait, resources.clone(), build_connection_config(), connect, request).await
}

/// Connects an NVMe queue, and returns it with the ID of its controller.
async fn connect_queue(
    wait: Wait,
    resources: &Rc<Resources>,
    way: Way,
    queue_id: u16,
    controller: u16,
) -> Fallible<(NvmeQueue, u16)> {
    let (header, max_index) = (build_rdma_header(queue_id), DEPTH as u16);
    let header = header.with_request(header.request().with_receive_entries(max_index + 1).with_send_entries(max_index));
    let connect = Connect::new(get_service_id(), way.path);
    let queue = NvmeQueue::establish(wait, resources.clone(), build_connection_config(), connect, header).await?;
    queue.memory.write(0, &build_connect_data().with_controller(controller).0)?;
    let command = build_connect(queue_id).with_connect_entries(max_index).with_keep_alive(KEEP_ALIVE_MILLISECONDS);
    let controller = execute(wait, &queue, command.with_descriptor(queue.build_sgl(ConnectData::SIZE))).await?;
    Ok((queue, controller as u16))
}

/// Executes `command`. Any status but success is an error.
async fn execute(wait: Wait, queue: &NvmeQueue, command: nvme::Command) -> Fallible<u64> {
    Ok(queue.try_execute(wait, command).await?.map_err(|status| format!("{status:?}"))?)
}

fn send_srp_command(
    session: &SrpSession,
    slot: usize,
    operation: &Operation,
    immediate: Option<&[u8]>,
) -> Fallible<()> {
    let Operation { verb, lun, blocks } = operation;
    let buffer = immediate.map_or(Buffer::Direct(slot * SLOT_BYTES, blocks.len() * BLOCK), Buffer::Immediate);
    let (opcode, buffer) = match verb {
        Verb::Read => (READ, buffer),
        Verb::Write => (WRITE, buffer),
        Verb::Force => (WRITE_FUA, buffer),
        Verb::Flush => (FLUSH, Buffer::None),
    };
    let header = build_command_header(*lun as u8, &build_cdb(opcode, blocks.start as u64, blocks.len()));
    session.try_send(&session.attach_buffer(header.with_tag(slot as u64), operation.writes(), &buffer)).map(drop)
}

fn send_nvme_command(queue: &NvmeQueue, slot: usize, operation: &Operation, immediate: Option<&[u8]>) -> Fallible<()> {
    let (Operation { verb, lun, blocks }, len) = (operation, operation.blocks.len() * BLOCK);
    let descriptor = match immediate {
        Some(_) => build_in_capsule_sgl(0, len),
        None => build_keyed_sgl(queue.memory.remote(), slot * SLOT_BYTES, len),
    };
    let build_transfer = |opcode| build_io(opcode, *lun as u8, blocks.start as u64, len).with_descriptor(descriptor);
    let command = match verb {
        Verb::Read => build_transfer(IoOpcode::READ),
        Verb::Write => build_transfer(IoOpcode::WRITE),
        Verb::Force => build_transfer(IoOpcode::WRITE).with_force_unit_access(true),
        Verb::Flush => build_io(IoOpcode::FLUSH, *lun as u8, 0, 0),
    };
    queue.try_send_capsule(command.with_id(slot as u16), immediate.unwrap_or_default())
}
