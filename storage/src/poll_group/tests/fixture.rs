//! A poll group with one connection, a fake queue pair and a fake disk. Nothing completes until a test says so.
//!
//! The connection is an NVMe queue without a controller, so each command goes to the control plane. The harness takes
//! that role, and resumes the command with the test's [`Action`].

extern crate std;

use std::boxed::Box;
use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};
use std::vec::Vec;

use bareib_nvme_layout::{self as nvme, Completion, Status};
use bareib_verbs::Remote;
use bareib_verbs::raw::Memory;

use crate::block::{Bytes, Disk, DiskError, Geometry, Request, Submitted, Tag};
use crate::catalog::{BlockDevice, Extent};
use crate::poll_group::*;
use crate::protocol::Session;
use crate::test_fixture::simulate;
use crate::{DiskId, Limits};

/// The size of the disk, and of the initiator's memory.
const MEMORY_BYTES: usize = 2 << 20;
/// The disk's longest transfer.
pub const SEGMENT_BYTES: usize = BUFFER_BYTES;
/// The connection's depth, and its number of receive buffers.
pub const DEPTH: u16 = 8;
/// The buffers that the connection may hold: half of its poll group's.
pub const BUFFER_QUOTA: usize = 8;

#[derive(Default)]
pub struct DiskState {
    pub contents: Vec<u8>,
    /// Commands without a doorbell. Each entry starts with its CPU.
    submitted: Vec<(usize, Tag, Request)>,
    started: Vec<(usize, Tag, Request)>,
    finished: Vec<(usize, Tag, Result<(), DiskError>)>,
}

pub struct FakeDisk(Mutex<DiskState>);

impl FakeDisk {
    pub fn lock(&self) -> MutexGuard<'_, DiskState> {
        self.0.lock().unwrap()
    }

    pub fn count_started(&self) -> usize {
        self.lock().started.len()
    }

    /// Returns the index of the started command whose offset is `disk_offset`.
    pub fn find_started(&self, disk_offset: u64) -> usize {
        let is_match = |request| matches!(request, Request::Read { offset, .. } | Request::Write { offset, .. } if offset == disk_offset);
        self.lock().started.iter().position(|entry| is_match(entry.2)).unwrap()
    }

    /// Ends the started command at `index` with `result`. It transfers its data now, if it succeeds.
    fn finish_command(&self, index: usize, result: Result<(), DiskError>) {
        let state = &mut *self.lock();
        let (cpu, tag, request) = state.started.remove(index);
        match (request, result) {
            (_, Err(_)) => {}
            (Request::Read { offset, into }, _) => into.write(0, &state.contents[offset as usize..][..into.size()]),
            (Request::Write { offset, from, .. }, _) => {
                from.read(0, &mut state.contents[offset as usize..][..from.size()])
            }
            _ => panic!("expected a read or a write, found {request:?}"),
        }
        state.finished.push((cpu, tag, result));
    }
}

impl Disk for FakeDisk {
    fn geometry(&self) -> Geometry {
        Geometry::new(MEMORY_BYTES as u64, 512, SEGMENT_BYTES as u32)
    }

    fn submit(&self, cpu: usize, tag: Tag, request: Request) -> Submitted {
        self.lock().submitted.push((cpu, tag, request));
        Submitted::Queued
    }

    fn ring_doorbell(&self, cpu: usize) {
        let DiskState { submitted, started, .. } = &mut *self.lock();
        started.extend(submitted.extract_if(.., |entry| entry.0 == cpu));
    }

    fn finished(&self, cpu: usize) -> Option<(Tag, Result<(), DiskError>)> {
        let finished = &mut self.lock().finished;
        let (_, tag, result) = finished.remove(finished.iter().position(|entry| entry.0 == cpu)?);
        Some((tag, result))
    }
}

/// The kind of a posted work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    RdmaWrite,
    RdmaRead,
    Empty,
    Send,
    Receive,
}

enum Wqe {
    RdmaWrite(Bytes, usize),
    RdmaRead(Bytes, usize),
    Empty,
    Send(Completion),
}

#[derive(Default)]
pub struct FakeQueuePair {
    /// Every work request, in the order of posting.
    pub log: Vec<Opcode>,
    send_queue: VecDeque<(Wqe, Option<u64>)>,
    receive_queue: VecDeque<(RequestId, Bytes)>,
}

impl QueuePair for FakeQueuePair {
    fn get_free_send_slots(&self) -> usize {
        SEND_QUEUE_DEPTH as usize - self.send_queue.len()
    }

    fn post_send(&mut self, work_request: WorkRequest<'_>, id: Option<u64>) {
        assert_ne!(self.get_free_send_slots(), 0, "the send queue overflowed");
        let (opcode, wqe) = match work_request {
            WorkRequest::Write { local, remote } => (Opcode::RdmaWrite, Wqe::RdmaWrite(local, remote.address as usize)),
            WorkRequest::Read { local, remote } => (Opcode::RdmaRead, Wqe::RdmaRead(local, remote.address as usize)),
            WorkRequest::Empty => (Opcode::Empty, Wqe::Empty),
            WorkRequest::Send { response, .. } => (Opcode::Send, Wqe::Send(Completion(response.try_into().unwrap()))),
        };
        self.log.push(opcode);
        self.send_queue.push_back((wqe, id));
    }

    fn post_receive(&mut self, id: RequestId, buffer: Bytes) {
        let is_duplicate = |(other_id, other): &(_, Bytes)| *other_id == id || other.address() == buffer.address();
        assert!(!self.receive_queue.iter().any(is_duplicate), "{id:?} or its buffer was posted twice");
        self.log.push(Opcode::Receive);
        self.receive_queue.push_back((id, buffer));
    }
}

pub struct Harness {
    pub group: PollGroup,
    pub qp: FakeQueuePair,
    pub disk: &'static FakeDisk,
    pub shared: &'static SharedState,
    pub initiator_memory: Vec<u8>,
    /// The command ID and the status of each response that the initiator has received.
    pub responses: Vec<(u16, Status)>,
    connection: ConnectionId,
}

/// Returns `len` bytes in which no two sectors are equal.
pub fn generate_data(seed: u64, len: usize) -> Vec<u8> {
    let mut data = std::vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut data);
    data
}

/// Runs `test` with `N` poll groups that share a disk, and then checks that they hold nothing.
pub fn with_groups<const N: usize>(test: impl FnOnce(&mut [Harness; N])) {
    simulate(|wait, platform| {
        let chunks = (2 * BUFFER_QUOTA * N) as u16;
        let limits = Limits { commands: DEPTH * N as u16, chunks, channels: N as u16, ..Limits::MIN };
        let shared = &*Box::leak(Box::new(SharedState::new(wait, platform, &limits, N).unwrap()));
        let state = DiskState { contents: generate_data(1, MEMORY_BYTES), ..DiskState::default() };
        let disk = &*Box::leak(Box::new(FakeDisk(Mutex::new(state))));
        let mut harnesses = core::array::from_fn(|cpu| {
            let mut group = PollGroup::new(wait, platform, shared, &limits, cpu as u16, N).unwrap();
            let geometry = disk.geometry();
            group.add_disk(BlockDevice { disk, geometry, memory: None, is_write_back: true, needs_fua: false });
            let connection = ConnectionId::new(cpu as u16);
            let (endpoints, path, initiator) = Default::default();
            let config = ConnectionConfig { endpoints, session: Session::default(), depth: DEPTH, path, initiator };
            group.open_connection(connection, &config);
            group.enable_sending(connection);
            let queue = ReceiveQueue::Dedicated(connection);
            for index in 0..DEPTH {
                let buffer = Memory::new(wait, platform, MESSAGE_BYTES).unwrap().leak();
                group.add_receive_buffer(queue, ReceiveBufferId::new(cpu as u16 * DEPTH + index), buffer);
            }
            group.repost_receives(queue);
            let qp = FakeQueuePair::default();
            let initiator_memory = generate_data(2 + cpu as u64, MEMORY_BYTES);
            let mut harness = Harness { group, qp, disk, shared, initiator_memory, responses: Vec::new(), connection };
            harness.run_batch();
            harness.qp.log.clear();
            harness
        });
        test(&mut harnesses);
        harnesses.iter().for_each(Harness::assert_idle);
    });
}

impl Harness {
    /// Runs until no request can advance, as the transport's poller does. It also answers failed commands.
    pub fn run_batch(&mut self) {
        loop {
            self.group.run_requests();
            if let Some((id, _, buffer)) = self.group.pop_unposted_receive() {
                self.qp.post_receive(id, buffer);
            } else if let Some(connection) = self.group.pop_scheduled_connection() {
                self.group.post_work_requests(connection, &mut self.qp);
            } else if let Some((request, _)) = self.group.pop_control_request() {
                self.group.resume_request(request.handle.id, |_| Action::Respond);
            } else {
                self.group.finish_batch();
                return;
            }
        }
    }

    /// Delivers a command with `command_id`, whose action `parse` returns.
    pub fn send_command(&mut self, command_id: u16, parse: impl FnOnce(&mut Command) -> Action) {
        let (id, buffer) = self.qp.receive_queue.pop_front().expect("no receive is posted");
        buffer.write(0, &nvme::Command::new().with_id(command_id).0);
        self.group.handle_receive(self.connection, id, nvme::Command::SIZE as u32);
        let (request, _) = self.group.pop_control_request().unwrap();
        self.group.resume_request(request.handle.id, parse);
        self.run_batch();
    }

    /// Delivers a read or a write of `len` bytes, at `offset` of both the disk and the initiator's memory.
    pub fn send_io(&mut self, command_id: u16, operation: Operation, offset: usize, len: usize) {
        let direction = match operation {
            Operation::Read => DataDirection::ToInitiator,
            _ => DataDirection::FromInitiator,
        };
        let extent = Extent { disk: DiskId::new(0), offset: offset as u64, len: len as u64 };
        self.send_command(command_id, |command| {
            let remote = Remote { address: extent.offset, ..Remote::default() };
            command.set_data(DataLocation::Direct { direction, remote, len: len as u32 });
            Action::Block(BlockIo { operation, extent, fua: false })
        });
    }

    /// Ends the disk's started command at `index`, which this poll group has submitted.
    pub fn complete_disk_command(&mut self, index: usize, result: Result<(), DiskError>) {
        self.disk.finish_command(index, result);
        self.group.poll_disks();
        self.run_batch();
    }

    /// Executes the send queue up to its first signalled work request, and returns whether it has one.
    pub fn complete_send(&mut self) -> bool {
        let Some(index) = self.qp.send_queue.iter().position(|(_, id)| id.is_some()) else { return false };
        let sequence = self.qp.send_queue[index].1.unwrap();
        self.execute_wqes(index + 1);
        self.group.handle_send_completion(self.connection, sequence);
        self.run_batch();
        true
    }

    /// Data is transferred only now, so a buffer that was reused too early corrupts it.
    fn execute_wqes(&mut self, count: usize) {
        for (wqe, _) in self.qp.send_queue.drain(..count) {
            match wqe {
                Wqe::RdmaWrite(local, offset) => local.read(0, &mut self.initiator_memory[offset..][..local.size()]),
                Wqe::RdmaRead(local, offset) => local.write(0, &self.initiator_memory[offset..][..local.size()]),
                Wqe::Empty => {}
                Wqe::Send(completion) => self.responses.push((completion.id(), completion.status())),
            }
        }
    }

    /// Completes all work requests, and the disk's commands in LIFO order.
    pub fn complete_all(&mut self) {
        loop {
            if let Some(index) = self.disk.count_started().checked_sub(1) {
                self.complete_disk_command(index, Ok(()));
            } else if !self.complete_send() {
                return self.execute_wqes(self.qp.send_queue.len());
            }
        }
    }

    pub fn count_posted(&self, opcode: Opcode) -> usize {
        self.qp.log.iter().filter(|posted| **posted == opcode).count()
    }

    /// Whether the disk and the initiator's memory are equal for `len` bytes from `offset`.
    pub fn matches_disk(&self, offset: usize, len: usize) -> bool {
        self.initiator_memory[offset..][..len] == self.disk.lock().contents[offset..][..len]
    }

    fn assert_idle(&self) {
        assert_eq!((self.group.get_used_buffer_count(), self.qp.receive_queue.len()), (0, DEPTH.into()));
        assert!(!self.group.get_activity(self.connection).has_requests && !self.group.has_lock_waiters());
        assert!(self.group.requests.values().all(|request| !request.is_live() && request.lock_node == 0));
    }
}
