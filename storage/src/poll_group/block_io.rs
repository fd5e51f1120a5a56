//! Carries out a [`BlockIo`] one segment at a time: a buffer, the transfer, the range lock and the disk command.
//!
//! A write locks its range only when its data has arrived, so an initiator that stalls blocks nobody. A transfer to or
//! from the memory of a RAM disk is the access itself, and holds the lock until it completes. A read from any other disk
//! takes no lock, since the disk keeps each block atomic.
//!
//! An abandoned write must not land on its retry. Once it awaits its lock, the retry queues behind it. Before that, the
//! RDMA read of its data fails if its path has. An overdue segment that needs no such read probes the path instead.

use core::ops::ControlFlow::{Break, Continue};

use super::buffer_pool::BUFFER_BYTES;
use super::command::{BlockIo, Failure, Operation};
use super::data::DataDirection;
use super::request::{DiskStep, IoProgress, Request, RequestState, Transition};
use super::segments::{FamilyWork, MAX_CHILD_COUNT};
use super::send_queue::TransferKind;
use super::{RequestId, Scheduler};
use crate::DiskId;
use crate::block::Bytes;
use crate::catalog::{BlockDevice, Extent};
use crate::logical_unit::{LockOwner, LockRange, MAX_NARROW_LOCK_BYTES};
use crate::protocol::CommandState;
use crate::table::Key;

/// The maximum length of a buffered segment. A longer transfer is split, so that the network and the disk overlap.
const MAX_BUFFERED_SEGMENT_BYTES: u32 = 256 << 10;
/// A request is overdue after 0.5 to 1 s.
const OVERDUE_PERIOD_COUNT: u16 = 2;
/// A comparison keeps the initiator's data in the first half of a buffer, and the disk's in the second.
pub(super) const COMPARE_OFFSET: u32 = BUFFER_BYTES as u32 / 2;

impl IoProgress {
    #[inline(always)]
    fn get_remaining(&self, max_len: u32) -> u32 {
        (self.end - self.offset).min(max_len.into()) as u32
    }

    /// Whether the current segment ends the extent.
    #[inline(always)]
    pub fn is_last_segment(&self) -> bool {
        self.offset + u64::from(self.segment_len) == self.end
    }

    /// The number of buffers that the next segment can use.
    #[inline(always)]
    pub fn get_max_buffer_count(&self, device: &BlockDevice) -> u16 {
        let max_len = device.geometry.longest_transfer.min(MAX_BUFFERED_SEGMENT_BYTES);
        match self.operation {
            Operation::Read | Operation::Write | Operation::Verify => {
                self.get_remaining(max_len).div_ceil(BUFFER_BYTES as u32) as u16
            }
            _ => 1,
        }
    }
}

impl Scheduler {
    #[inline(always)]
    pub(super) fn start_io(&mut self, id: RequestId, request: &mut Request, io: BlockIo) -> Transition {
        let BlockIo { operation, extent: Extent { disk, offset, len }, fua } = io;
        let (channel, data) = (&self.disks[disk.to_usize()], &request.command.data);
        let is_transfer = matches!(operation, Operation::Read | Operation::Write);
        let fua = fua || channel.device.needs_fua && operation.stores_data();
        request.is_data_only = false;
        request.io = IoProgress {
            operation,
            disk,
            fua,
            is_in_place: is_transfer && channel.device.memory.is_some(),
            confirmed_period: self.timer_period as u16,
            start: offset,
            offset,
            end: offset + len,
            ..IoProgress::default()
        };
        let (direction, data_len) = match operation {
            Operation::Read => (DataDirection::ToInitiator, len),
            Operation::Write | Operation::Compare | Operation::WriteAndVerify => (DataDirection::FromInitiator, len),
            Operation::CompareAndWrite => (DataDirection::FromInitiator, 2 * len),
            _ => (DataDirection::ToInitiator, 0),
        };
        if data_len > data.get_available(direction).into() {
            return fail_io(request, Failure::ShortBuffer);
        }
        self.counters.immediate += u64::from(direction == DataDirection::FromInitiator && data.is_immediate());
        if is_transfer {
            self.counters.count_transfer(direction, len);
        }
        if channel.is_stalled() || len == 0 || fua && !matches!(operation, Operation::Write) {
            return self.run_separately(id, request, Self::start_unusual_io);
        }
        Continue(RequestState::NeedBuffer)
    }

    #[inline(never)]
    fn start_unusual_io(&mut self, id: RequestId, request: &mut Request) -> Transition {
        let io = &request.io;
        if self.disks[io.disk.to_usize()].is_stalled() && !self.admit_to_stalled_disk(request.connection) {
            fail_io(request, Failure::Busy)
        } else if io.fua && !matches!(io.operation, Operation::Write) {
            self.start_durable_io(id, request)
        } else {
            Continue(if io.offset == io.end { RequestState::WaitSegments } else { RequestState::NeedBuffer })
        }
    }

    /// Whether a request may be one that its initiator has abandoned and sent again by another path.
    #[inline(always)]
    fn is_overdue(&self, request: &Request) -> bool {
        (self.timer_period as u16).wrapping_sub(request.io.confirmed_period) >= OVERDUE_PERIOD_COUNT
    }

    /// Repeats the request's step after an empty RDMA write has shown that its connection still works.
    #[cold]
    fn probe_initiator(&mut self, id: RequestId, request: &mut Request) -> Transition {
        request.io.confirmed_period = self.timer_period as u16;
        self.queue_transfer(id, request, RequestState::NeedBuffer, TransferKind::Probe)
    }

    /// Whether a disk may read a request's immediate data from its receive buffer. If the disk stalled, that command could
    /// not be answered early. So the last sixteenth of a connection's commands are copied, and so are all beyond half of the
    /// poll group's receive buffers.
    #[inline(always)]
    fn may_pin_receive_buffer(&self, request: &Request) -> bool {
        let connection = &self.connections[request.connection];
        request.buffers.count == 0
            && connection.active_count <= connection.depth - (connection.depth / 16).max(1)
            && self.pinned_count < self.receive_buffer_count / 2
    }

    /// Chooses the next segment's length and memory.
    #[inline(always)]
    pub(super) fn start_segment(&mut self, id: RequestId, request: &mut Request) -> Transition {
        let operation = request.io.operation;
        if !matches!(operation, Operation::Read | Operation::Write) {
            return self.run_separately(id, request, Self::start_other_segment);
        }
        let is_immediate = matches!(operation, Operation::Write) && request.command.data.is_immediate();
        let device = &self.disks[request.io.disk.to_usize()].device;
        let max_transfer = device.geometry.longest_transfer;
        if let Some(memory) = device.memory {
            request.io.segment_len = request.io.get_remaining(MAX_NARROW_LOCK_BYTES);
            request.local = memory.part(request.io.offset as usize, request.io.segment_len as usize);
        } else if is_immediate && self.is_overdue(request) {
            return self.run_separately(id, request, Self::probe_initiator);
        } else if is_immediate
            && request.io.end - request.io.offset <= max_transfer.into()
            && self.may_pin_receive_buffer(request)
        {
            request.io.segment_len = request.io.get_remaining(max_transfer);
            request.local = request.command.data.take_immediate(request.command.message, request.io.segment_len);
            (request.pins_receive_buffer, self.pinned_count) = (true, self.pinned_count + 1);
            return Continue(RequestState::TransferFromInitiator);
        } else if self.acquire_buffers(id, request) {
            let max_len = max_transfer.min(u32::from(request.buffers.count) * BUFFER_BYTES as u32);
            request.io.segment_len = request.io.get_remaining(max_len);
            request.local = self.buffers.get_bytes(request.buffers, request.io.segment_len);
        } else {
            return Break(RequestState::NeedBuffer);
        }
        if !request.io.is_last_segment() {
            return self.run_separately(id, request, Self::start_partial_segment);
        }
        self.begin_transfer_segment(id, request)
    }

    /// Starts a segment that others follow, in a child request if possible.
    #[inline(never)]
    fn start_partial_segment(&mut self, id: RequestId, request: &mut Request) -> Transition {
        if matches!(request.io.operation, Operation::Write) {
            self.watch_losses(request);
        }
        if request.child_count < MAX_CHILD_COUNT
            && request.command.data.is_splittable()
            && !self.spare_requests.is_empty()
        {
            self.family_work = Some(FamilyWork::Split);
            return Break(RequestState::NeedBuffer);
        }
        self.begin_transfer_segment(id, request)
    }

    /// Starts a segment of a read or write that has its memory.
    #[inline(always)]
    pub(super) fn begin_transfer_segment(&mut self, id: RequestId, request: &mut Request) -> Transition {
        if request.io.is_in_place {
            self.lock_segment(id, request)
        } else if matches!(request.io.operation, Operation::Read) {
            Continue(RequestState::WaitRangeLock)
        } else {
            self.receive_segment(id, request)
        }
    }

    #[inline(never)]
    fn start_other_segment(&mut self, id: RequestId, request: &mut Request) -> Transition {
        let fetches_data = matches!(request.io.operation, Operation::CompareAndWrite | Operation::WriteAndVerify)
            && !request.command.data.is_immediate();
        if request.io.operation.modifies_blocks() && !fetches_data && self.is_overdue(request) {
            return self.probe_initiator(id, request);
        }
        let geometry = self.disks[request.io.disk.to_usize()].device.geometry;
        let unbuffered_len = match request.io.operation {
            Operation::Discard if geometry.longest_discard == 0 => return Continue(RequestState::WaitSegments),
            Operation::Discard => geometry.longest_discard,
            Operation::Zero { .. } => geometry.longest_zero,
            _ => 0,
        };
        if unbuffered_len != 0 {
            request.io.segment_len = request.io.get_remaining(unbuffered_len);
        } else if self.acquire_buffers(id, request) {
            let (io, buffer_len) = (&mut request.io, u32::from(request.buffers.count) * BUFFER_BYTES as u32);
            let compares = !matches!(io.operation, Operation::Verify | Operation::Fill { .. } | Operation::Zero { .. });
            io.segment_len = io.get_remaining(geometry.longest_transfer.min(buffer_len >> u32::from(compares)));
            let local_len = io.segment_len << u32::from(matches!(io.operation, Operation::CompareAndWrite));
            request.local = self.buffers.get_bytes(request.buffers, local_len);
            // The buffer is kept for all segments, and no segment is longer than the first.
            match io.operation {
                Operation::Fill { pattern_len } if io.offset == io.start => {
                    fill_buffer(request.local, request.command.get_received_data(pattern_len.into()));
                }
                Operation::Zero { .. } if io.offset == io.start => request.local.clear(),
                _ => {}
            }
        } else {
            return Break(RequestState::NeedBuffer);
        }
        if request.io.operation.stores_data() && !request.io.is_last_segment() {
            self.watch_losses(request);
        }
        match request.io.operation {
            Operation::Compare | Operation::CompareAndWrite | Operation::WriteAndVerify => {
                self.receive_segment(id, request)
            }
            _ if request.io.segment_len > MAX_NARROW_LOCK_BYTES => self.lock_wide_segment(id, request),
            _ => self.lock_segment(id, request),
        }
    }

    /// Returns whether the request has buffers. If not, it has joined the waiters.
    #[inline(always)]
    fn acquire_buffers(&mut self, id: RequestId, request: &mut Request) -> bool {
        let has_buffers = request.buffers.count != 0 || self.try_allocate_buffers(request);
        if !has_buffers {
            self.buffers.waiters.push_back(&mut self.links, id);
        }
        has_buffers
    }

    #[inline(always)]
    pub(super) fn try_allocate_buffers(&mut self, request: &mut Request) -> bool {
        let io = &request.io;
        // A constant count makes the usual allocation much shorter.
        let run = if io.end - io.offset <= BUFFER_BYTES as u64 {
            self.buffers.allocate(request.path, io.disk, 1)
        } else {
            self.buffers.allocate(
                request.path,
                io.disk,
                io.get_max_buffer_count(&self.disks[io.disk.to_usize()].device),
            )
        };
        run.map(|run| request.buffers = run).is_some()
    }

    #[inline(always)]
    pub(super) fn release_buffers(&mut self, request: &mut Request) {
        if request.pins_receive_buffer {
            (request.pins_receive_buffer, self.pinned_count) = (false, self.pinned_count - 1);
        } else if request.buffers.count != 0 {
            let run = core::mem::take(&mut request.buffers);
            self.buffers.free(request.path, request.io.disk, run);
        }
    }

    /// Fills `request.local` from the initiator.
    #[inline(always)]
    fn receive_segment(&mut self, id: RequestId, request: &mut Request) -> Transition {
        let command = &mut request.command;
        if command.data.is_immediate() {
            request.local.copy_from(command.data.take_immediate(command.message, request.local.size() as u32));
            return Continue(RequestState::TransferFromInitiator);
        }
        self.queue_transfer(id, request, RequestState::TransferFromInitiator, TransferKind::Awaited)
    }

    #[inline(always)]
    pub(super) fn lock_segment(&mut self, id: RequestId, request: &mut Request) -> Transition {
        request.lock_node = request.narrow_lock_node;
        self.request_lock(id, request)
    }

    /// Each disk's wide segments take turns at one slot of lock nodes.
    fn lock_wide_segment(&mut self, id: RequestId, request: &mut Request) -> Transition {
        let index = request.io.disk.to_usize();
        let slot = &mut self.wide_lock_slots[index];
        if core::mem::replace(&mut slot.is_used, true) {
            slot.waiters.push_back(&mut self.links, id);
            return Break(RequestState::NeedBuffer);
        }
        request.lock_node = self.shared.range_locks.get_wide_node(self.cpu, index);
        self.request_lock(id, request)
    }

    #[inline(always)]
    fn request_lock(&mut self, id: RequestId, request: &Request) -> Transition {
        let IoProgress { operation, disk, offset, segment_len, .. } = request.io;
        let range = LockRange::new(Extent { disk, offset, len: segment_len.into() });
        let owner = LockOwner { cpu: self.cpu, request: id.index() };
        if self.shared.range_locks.lock(owner, request.lock_node, range, operation.modifies_blocks()) {
            return Continue(RequestState::WaitRangeLock);
        }
        self.lock_waiter_count += 1;
        Break(RequestState::WaitRangeLock)
    }

    #[inline(always)]
    pub(super) fn release_lock(&mut self, request: &mut Request) {
        if request.lock_node != 0 {
            self.unlock_segment(request);
        }
    }

    #[inline(always)]
    fn unlock_segment(&mut self, request: &mut Request) {
        let (node, shared) = (core::mem::take(&mut request.lock_node), self.shared);
        shared.range_locks.unlock(node, move |owner| shared.mailboxes.send_grant(owner));
        if node != request.narrow_lock_node {
            self.free_wide_slot(request.io.disk);
        }
    }

    #[cold]
    fn free_wide_slot(&mut self, disk: DiskId) {
        let slot = core::mem::take(&mut self.wide_lock_slots[disk.to_usize()]);
        self.runnable.append(&mut self.links, slot.waiters);
    }

    /// Runs when the segment's range is locked.
    #[inline(always)]
    pub(super) fn execute_segment(&mut self, id: RequestId, request: &mut Request) -> Transition {
        let is_write = matches!(request.io.operation, Operation::Write);
        if request.io.is_in_place {
            return if is_write { self.receive_segment(id, request) } else { self.send_segment(id, request) };
        }
        if !is_write && !matches!(request.io.operation, Operation::Read) {
            return self.run_separately(id, request, Self::execute_other_segment);
        }
        request.io.step = if is_write { DiskStep::Write } else { DiskStep::Read };
        self.submit_to_disk(id, request)
    }

    #[inline(never)]
    fn execute_other_segment(&mut self, id: RequestId, request: &mut Request) -> Transition {
        request.io.step = match request.io.operation {
            Operation::Verify => DiskStep::Read,
            Operation::Compare | Operation::CompareAndWrite => DiskStep::ReadForCompare,
            Operation::Discard => DiskStep::Discard,
            Operation::Zero { .. } if request.buffers.count == 0 => DiskStep::Zero,
            _ => DiskStep::Write,
        };
        self.submit_to_disk(id, request)
    }

    #[inline(always)]
    pub(super) fn handle_disk_completion(&mut self, id: RequestId, request: &mut Request) -> Transition {
        match request.io.operation {
            Operation::Read if request.io.step == DiskStep::Read => self.send_segment(id, request),
            Operation::Write => Continue(self.finish_segment(request)),
            _ => self.run_separately(id, request, Self::handle_other_disk_completion),
        }
    }

    /// Transfers a segment that has been read to the initiator.
    #[inline(always)]
    fn send_segment(&mut self, id: RequestId, request: &mut Request) -> Transition {
        // The QP orders the response after the data, so a read need not wait for its last RDMA write.
        let kind = match request.io.is_last_segment() && request.child_count == 0 {
            true if request.parent.is_some() => TransferKind::LastOfChild,
            true if matches!(request.command.state, CommandState::None) => TransferKind::BeforeResponse,
            _ => TransferKind::Awaited,
        };
        self.queue_transfer(id, request, RequestState::TransferToInitiator, kind)
    }

    #[inline(never)]
    fn handle_other_disk_completion(&mut self, id: RequestId, request: &mut Request) -> Transition {
        let io = &mut request.io;
        match (io.operation, io.step) {
            (_, DiskStep::Flush) if io.offset == io.end => return Continue(RequestState::WaitSegments),
            (_, DiskStep::Flush) => return Continue(RequestState::NeedBuffer),
            (Operation::WriteAndVerify, DiskStep::Write) => io.step = DiskStep::ReadForCompare,
            (operation, DiskStep::ReadForCompare) => {
                let (_, stored) =
                    self.buffers.get_bytes(request.buffers, 2 * COMPARE_OFFSET).split(COMPARE_OFFSET as usize);
                if let Some(index) = find_difference(request.local, stored.part(0, io.segment_len as usize)) {
                    let offset = (io.offset - io.start) as u32 + index as u32;
                    request.failure = Some(Failure::Miscompare { offset });
                    self.cancel_io(request);
                    return Continue(RequestState::WaitSegments);
                }
                if operation != Operation::CompareAndWrite {
                    return Continue(self.finish_segment(request));
                }
                (io.step, request.local) = (DiskStep::Write, request.local.split(io.segment_len as usize).1);
            }
            _ => return Continue(self.finish_segment(request)),
        }
        self.submit_to_disk(id, request)
    }

    #[inline(always)]
    pub(super) fn finish_segment(&mut self, request: &mut Request) -> RequestState {
        if request.is_data_only {
            return RequestState::WaitSegments;
        }
        self.release_lock(request);
        request.io.offset += u64::from(request.io.segment_len);
        let is_done = request.io.offset == request.io.end;
        if is_done || matches!(request.io.operation, Operation::Read | Operation::Write) {
            self.release_buffers(request);
        }
        if is_done { RequestState::WaitSegments } else { RequestState::NeedBuffer }
    }

    /// Stops a request that has failed or been aborted, or whose connection is closing.
    #[cold]
    pub(super) fn cancel_io(&mut self, request: &mut Request) {
        if request.abort.is_some() || request.failure.is_none() {
            request.failure = Some(Failure::Aborted);
        }
        (request.io.needs_final_flush, request.io.checks_losses, request.is_fetching_table) = (false, false, false);
        self.release_lock(request);
        self.release_buffers(request);
    }
}

#[inline(always)]
fn fail_io(request: &mut Request, failure: Failure) -> Transition {
    request.failure = Some(failure);
    Continue(RequestState::WaitSegments)
}

/// Repeats `pattern` over `buffer`, whose length is a multiple of the pattern's.
fn fill_buffer(buffer: Bytes, pattern: Bytes) {
    (0..buffer.size())
        .step_by(pattern.size())
        .for_each(|offset| buffer.part(offset, pattern.size()).copy_from(pattern));
}

/// Returns the index of the first byte of `actual`, whose length is a multiple of 8, that differs from `expected`.
fn find_difference(expected: Bytes, actual: Bytes) -> Option<usize> {
    (0..actual.size()).step_by(8).find_map(|offset| {
        let difference = u64::from_le_bytes(expected.load(offset)) ^ u64::from_le_bytes(actual.load(offset));
        (difference != 0).then(|| offset + difference.trailing_zeros() as usize / 8)
    })
}
