//! A poll group's queue on each disk.

use core::ops::ControlFlow::{Break, Continue};

use super::block_io::COMPARE_OFFSET;
use super::command::{Failure, Operation};
use super::request::{DiskStep, Request, RequestState, Transition};
use super::{PollGroup, RequestId, Scheduler};
use crate::Event;
use crate::block::{self, DiskError, Submitted, Tag};
use crate::catalog::BlockDevice;
use crate::table::{Key, List};

/// A disk has stalled when it has completed none of its commands for this many timer periods: 1.5 to 2 s.
const STALL_PERIOD_COUNT: u8 = 4;
/// The number of bytes that synchronous disks may process in one run. Further requests wait for a task.
pub(super) const SYNCHRONOUS_BUDGET_BYTES: u32 = 256 << 10;

pub struct DiskChannel {
    pub device: BlockDevice,
    outstanding_count: u16,
    /// Timer periods without a completion.
    idle_period_count: u8,
    /// Requests that found the disk's queue full.
    backlog: List<RequestId>,
}

impl DiskChannel {
    #[inline(always)]
    pub(super) fn is_stalled(&self) -> bool {
        self.idle_period_count == STALL_PERIOD_COUNT
    }

    pub(super) fn count_timer_period(&mut self) {
        if self.outstanding_count != 0 && !self.is_stalled() {
            self.idle_period_count += 1;
        }
    }
}

impl Scheduler {
    /// Submits the disk command that `request.io.step` names.
    #[inline(always)]
    pub(super) fn submit_to_disk(&mut self, id: RequestId, request: &mut Request) -> Transition {
        let (io, local) = (&request.io, request.local);
        let (offset, len) = (io.offset, io.segment_len);
        let command = match io.step {
            DiskStep::Read => block::Request::Read { offset, into: local },
            DiskStep::Write => block::Request::Write { offset, from: local, durable: io.fua },
            DiskStep::ReadForCompare => {
                let buffer = self.buffers.get_bytes(request.buffers, COMPARE_OFFSET + len);
                block::Request::Read { offset, into: buffer.split(COMPARE_OFFSET as usize).1 }
            }
            DiskStep::Zero => {
                block::Request::Zero { offset, len, deallocate: io.operation == Operation::Zero { deallocate: true } }
            }
            DiskStep::Discard => block::Request::Discard { offset, len },
            DiskStep::Flush => block::Request::Flush,
        };
        let channel = &mut self.disks[io.disk.to_usize()];
        let submitted = match channel.backlog.is_empty() {
            true => channel.device.disk.submit(self.cpu.into(), Tag(id.index()), command),
            false => Submitted::Full,
        };
        match submitted {
            Submitted::Queued => {
                channel.outstanding_count += 1;
                self.unrung_disks |= 1 << io.disk.index();
            }
            Submitted::Full => channel.backlog.push_back(&mut self.links, id),
            Submitted::Finished(result) => {
                return self.run_separately(id, request, |this, id, request| {
                    this.handle_synchronous_completion(id, request, result)
                });
            }
        }
        Break(RequestState::Executing)
    }

    #[inline(never)]
    fn handle_synchronous_completion(
        &mut self,
        id: RequestId,
        request: &mut Request,
        result: Result<(), DiskError>,
    ) -> Transition {
        self.synchronous_budget = self.synchronous_budget.saturating_sub(request.io.segment_len);
        match result {
            Ok(()) if self.synchronous_budget != 0 => return Continue(RequestState::Executing),
            Ok(()) => self.deferred.push_back(&mut self.links, id),
            Err(error) => {
                self.record_disk_error(request, error);
                self.runnable.push_back(&mut self.links, id);
            }
        }
        Break(RequestState::Executing)
    }

    #[cold]
    fn record_disk_error(&mut self, request: &mut Request, error: DiskError) {
        let io = &request.io;
        self.counters.disk_errors += 1;
        self.events.push(Event::DiskFailed { disk: io.disk, offset: io.offset, error });
        let disk_offset = (!matches!(io.step, DiskStep::Flush | DiskStep::Discard)).then_some(io.offset);
        request.failure = Some(Failure::Disk { error, disk_offset });
    }

    #[inline(always)]
    pub(super) fn ring_disk_doorbells(&mut self) {
        while self.unrung_disks != 0 {
            self.disks[self.unrung_disks.trailing_zeros() as usize].device.disk.ring_doorbell(self.cpu.into());
            self.busy_disks |= self.unrung_disks;
            self.unrung_disks &= self.unrung_disks - 1;
        }
    }
}

impl PollGroup {
    /// Adds the disk that the catalog has just added.
    pub fn add_disk(&mut self, device: BlockDevice) {
        let channel = DiskChannel { device, outstanding_count: 0, idle_period_count: 0, backlog: List::default() };
        self.scheduler.disks.extend([channel]);
        if self.scheduler.disks.len() > 1 {
            self.scheduler.buffers.enable_disk_quota();
        }
    }

    /// Processes the completions of every disk that has outstanding commands.
    pub fn poll_disks(&mut self) {
        let (mut disks, cpu) = (self.scheduler.busy_disks, self.scheduler.cpu.into());
        while disks != 0 {
            let index = disks.trailing_zeros() as usize;
            disks &= disks - 1;
            let channel = &self.scheduler.disks[index];
            let (disk, max_count, mut count) = (channel.device.disk, channel.outstanding_count, 0);
            while count < max_count
                && let Some((Tag(tag), result)) = disk.finished(cpu)
            {
                count += 1;
                if let Err(error) = result {
                    self.scheduler.record_disk_error(&mut self.requests[RequestId::new(tag)], error);
                }
                self.process_request(RequestId::new(tag));
            }
            let channel = &mut self.scheduler.disks[index];
            channel.outstanding_count -= count;
            if count != 0 {
                channel.idle_period_count = 0;
            }
            if channel.outstanding_count == 0 {
                self.scheduler.busy_disks &= !(1 << index);
            }
            if !channel.backlog.is_empty() {
                self.submit_backlog(index);
            }
        }
    }

    /// Resubmits in FIFO order until the disk's queue is full again.
    #[inline(never)]
    fn submit_backlog(&mut self, index: usize) {
        let scheduler = &mut self.scheduler;
        let mut backlog = core::mem::take(&mut scheduler.disks[index].backlog);
        while scheduler.disks[index].backlog.is_empty()
            && let Some(id) = backlog.pop_front(&scheduler.links)
        {
            let request = &mut self.requests[id];
            let transition = match scheduler.is_cancelled(request) {
                true => Continue(RequestState::Executing),
                false => scheduler.submit_to_disk(id, request),
            };
            scheduler.apply_transition(id, request, transition);
        }
        scheduler.disks[index].backlog.append(&mut scheduler.links, backlog);
    }
}
