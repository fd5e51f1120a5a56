//! Keeps a stalled disk from holding all of an initiator's tags and all of the receive buffers.
//!
//! A host's tags are shared by all its LUNs. So each connection may have half its depth waiting for stalled disks, and
//! all connections together half the poll group's receive buffers. Other commands complete at once as
//! [`Failure::Busy`]. Only writes that the disk reads from their receive buffers can exceed the first quota.

use super::command::{Failure, Operation};
use super::request::{AbortMode, DiskStep, Request, RequestState};
use super::{ConnectionId, PollGroup, RequestId, Scheduler};
use crate::table::Key;

impl Scheduler {
    /// Counts a command against the quotas, and returns whether it is within them.
    #[cold]
    pub(super) fn admit_to_stalled_disk(&mut self, connection: ConnectionId) -> bool {
        let connection = &mut self.connections[connection];
        if core::mem::replace(&mut connection.stalled_period, self.timer_period) != self.timer_period {
            connection.stalled_count = 0;
        }
        let is_admitted = (self.disks.len() == 1 || connection.stalled_count < connection.depth / 2)
            && self.stalled_count < self.receive_buffer_count / 2;
        connection.stalled_count = connection.stalled_count.saturating_add(is_admitted.into());
        self.stalled_count = self.stalled_count.saturating_add(is_admitted.into());
        is_admitted
    }

    fn waits_for_stalled_disk(&self, request: &Request) -> bool {
        use RequestState::{Executing, NeedBuffer, WaitRangeLock, WaitSegments};
        request.is_unanswered()
            && matches!(request.state, NeedBuffer | WaitRangeLock | Executing | WaitSegments)
            && self.disks[request.io.disk.to_usize()].is_stalled()
    }

    /// Whether a request's command can be answered, and its receive buffer reused, while the request still runs.
    fn can_orphan(&self, request: &Request) -> bool {
        // A retry would miscompare against what it has written.
        let is_swapping =
            matches!(request.io.operation, Operation::CompareAndWrite) && request.io.step == DiskStep::Write;
        let may_be_transferring =
            request.child_count != 0 && self.connections[request.connection].send_queue.has_requests();
        // The control plane may know a command without a unit by its request.
        request.command.unit.is_some()
            && !request.pins_receive_buffer
            && !is_swapping
            && !may_be_transferring
            && !request.is_barrier
            && !self.is_cancelled(request)
    }
}

impl PollGroup {
    /// Detects stalled disks, and answers the commands that exceed their quotas. It runs once per timer period.
    pub fn handle_timer(&mut self) {
        let scheduler = &mut self.scheduler;
        scheduler.buffers.offer_count = u16::MAX;
        scheduler.disks.iter_mut().for_each(|channel| channel.count_timer_period());
        (scheduler.timer_period, scheduler.stalled_count) = (scheduler.timer_period.wrapping_add(1), 0);
        if !scheduler.disks.iter().any(|channel| channel.is_stalled()) {
            return;
        }
        // Those that cannot be orphaned use up the quota first.
        for pass_orphans in [false, true] {
            for id in self.requests.keys() {
                let (scheduler, request) = (&mut self.scheduler, &self.requests[id]);
                if scheduler.waits_for_stalled_disk(request)
                    && scheduler.can_orphan(request) == pass_orphans
                    && !scheduler.admit_to_stalled_disk(request.connection)
                    && pass_orphans
                {
                    self.orphan_request(id);
                }
            }
        }
        self.propagate_aborts();
    }

    /// Moves a request's command to a spare request, which answers it. The range lock orders a retry after the orphan.
    fn orphan_request(&mut self, id: RequestId) {
        let scheduler = &mut self.scheduler;
        let Some(spare_id) = scheduler.spare_requests.pop_front(&scheduler.links) else { return };
        let orphan = &mut self.requests[id];
        let (connection, receive, command) = (orphan.connection, orphan.receive.take(), orphan.command);
        orphan.abort = Some(AbortMode::Orphaned);
        scheduler.connections[connection].orphan_count += 1;

        let spare = &mut self.requests[spare_id];
        spare.reset(connection, 0);
        (spare.receive, spare.command, spare.failure) = (receive, command, Some(Failure::Busy));
        spare.state = RequestState::WaitSegments;
        scheduler.runnable.push_back(&mut scheduler.links, spare_id);
    }

    /// Whether a request waits for data buffers although its path is within its quota.
    pub fn is_out_of_buffers(&self) -> bool {
        let Scheduler { buffers, links, connections, .. } = &self.scheduler;
        buffers.waiters.iter(links).any(|id| buffers.is_under_quota(connections[self.requests[id].connection].path))
    }

    pub fn has_lock_waiters(&self) -> bool {
        self.scheduler.lock_waiter_count != 0
    }
}
