//! The flushes that FUA implies, and the failures that a lost disk cache causes.

use core::ops::ControlFlow::Continue;

use super::command::{Failure, Operation};
use super::request::{DiskStep, OnAcknowledge, Request, RequestState, Transition};
use super::{RequestId, Scheduler};
use crate::UnitId;
use crate::block::DiskError;
use crate::table::Key;

impl Scheduler {
    /// Starts an I/O with FUA, other than a write.
    #[inline(never)]
    pub(super) fn start_durable_io(&mut self, id: RequestId, request: &mut Request) -> Transition {
        let (has_cache, io) = (self.disks[request.io.disk.to_usize()].device.geometry.volatile_cache, &mut request.io);
        let next = if io.offset == io.end { RequestState::WaitSegments } else { RequestState::NeedBuffer };
        match io.operation {
            Operation::Flush { .. } => io.checks_losses = true,
            Operation::CompareAndWrite | Operation::WriteAndVerify => return Continue(next),
            // Zero has no FUA bit, and one flush costs less than FUA on every segment.
            operation if operation.modifies_blocks() => {
                (io.fua, io.needs_final_flush) = (false, has_cache);
                self.watch_losses(request);
                return Continue(next);
            }
            _ => {}
        }
        if has_cache { self.submit_flush(id, request) } else { Continue(next) }
    }

    fn submit_flush(&mut self, id: RequestId, request: &mut Request) -> Transition {
        self.counters.flushes += 1;
        request.io.step = DiskStep::Flush;
        self.submit_to_disk(id, request)
    }

    /// Makes a write of several disk commands fail if the disk loses its cache between them.
    #[cold]
    pub(super) fn watch_losses(&mut self, request: &mut Request) {
        let io = &mut request.io;
        if !io.fua && !core::mem::replace(&mut io.checks_losses, true) {
            io.loss_count = self.disks[io.disk.to_usize()].device.disk.losses();
        }
    }

    /// Runs after the last segment. Returns a transition if a flush must come first, and may set `request.failure`.
    pub(super) fn make_durable(&mut self, id: RequestId, request: &mut Request) -> Option<Transition> {
        if core::mem::take(&mut request.io.needs_final_flush) {
            return Some(self.submit_flush(id, request));
        }
        if core::mem::take(&mut request.io.checks_losses) {
            let device = &self.disks[request.io.disk.to_usize()].device;
            let loss_count = device.disk.losses();
            match request.io.operation {
                // The cache of a write-through disk holds no acknowledged write.
                Operation::Flush { .. } if loss_count == 0 || device.needs_fua => {}
                Operation::Flush { consumes_loss } => self.check_unreported_losses(request, loss_count, consumes_loss),
                _ if loss_count == request.io.loss_count => {}
                _ => request.failure = Some(Failure::Disk { error: DiskError::TimedOut, disk_offset: None }),
            }
        }
        None
    }

    #[cold]
    fn check_unreported_losses(&self, request: &mut Request, loss_count: u32, consumes_loss: bool) {
        let (initiator, losses) = (self.connections[request.connection].initiator, &self.shared.write_losses);
        if !self.iter_flushed_units(request).all(|unit| losses.is_reported(initiator, unit, loss_count)) {
            (request.failure, request.io.loss_count) = (Some(Failure::LostWrites), loss_count);
            if consumes_loss {
                request.on_acknowledge = OnAcknowledge::ConsumeLoss;
            }
        }
    }

    /// Runs when the initiator has acknowledged the response of a flush that failed with [`Failure::LostWrites`].
    #[cold]
    pub(super) fn mark_losses_reported(&self, request: &Request) {
        let initiator = self.connections[request.connection].initiator;
        for unit in self.iter_flushed_units(request) {
            self.shared.write_losses.mark_reported(initiator, unit, request.io.loss_count);
        }
    }

    /// The command's unit, or without one every unit of the disk.
    fn iter_flushed_units(&self, request: &Request) -> impl Iterator<Item = UnitId> + use<> {
        let (disk, unit, units) = (request.io.disk, request.command.unit, &self.shared.logical_units);
        let disk_units = units.iter().filter(move |(_, other)| other.block_count() != 0 && other.disk() == disk);
        unit.into_iter().chain(unit.is_none().then_some(disk_units.map(|(id, _)| id)).into_iter().flatten())
    }
}
