//! Child requests, which carry the segments of a long read or write concurrently.

use core::ops::ControlFlow::Break;

use super::command::Failure;
use super::request::{IoProgress, RequestState, Transition};
use super::{PollGroup, RequestId, Scheduler};

/// The maximum number of children of one request. Usually the quota on data buffers is the tighter limit.
pub(super) const MAX_CHILD_COUNT: u8 = 63;

/// A step that involves two requests, and so cannot run while the state machine borrows one.
#[derive(Clone, Copy)]
pub(super) enum FamilyWork {
    /// Moves the request's current segment to a new child.
    Split,
    /// Reports the end of the request to its parent, and frees it.
    Finish,
}

impl Scheduler {
    pub(super) fn finish_child(&mut self) -> Transition {
        self.family_work = Some(FamilyWork::Finish);
        Break(RequestState::Completing)
    }
}

impl PollGroup {
    /// Follows each pass of request `id` through the state machine.
    #[inline(always)]
    pub(super) fn run_family_work(&mut self, id: RequestId) {
        if self.scheduler.family_work.is_some() {
            self.handle_family_work(id);
        }
    }

    #[inline(never)]
    fn handle_family_work(&mut self, id: RequestId) {
        match self.scheduler.family_work.take() {
            None => {}
            Some(FamilyWork::Split) => self.split_segment(id),
            Some(FamilyWork::Finish) => {
                self.notify_parent(id);
                self.free_request(id);
            }
        }
    }

    fn split_segment(&mut self, parent_id: RequestId) {
        let (scheduler, parent) = (&mut self.scheduler, &mut self.requests[parent_id]);
        scheduler.runnable.push_front(&mut scheduler.links, parent_id);
        let (command, local, connection, io) = (parent.command, parent.local, parent.connection, parent.io);
        if !parent.command.data.skip(command.message, io.segment_len) {
            parent.failure = Some(Failure::ShortTable);
            return;
        }
        let Some(id) = scheduler.spare_requests.pop_front(&scheduler.links) else {
            unreachable!("a split was prepared without a spare request")
        };
        let (buffers, path) = (core::mem::take(&mut parent.buffers), parent.path);
        let end = io.offset + u64::from(io.segment_len);
        parent.io.offset = end;
        parent.child_count += 1;

        let child = &mut self.requests[id];
        child.reset(connection, 0);
        child.io = IoProgress { end, needs_final_flush: false, checks_losses: false, ..io };
        (child.parent, child.path, child.is_data_only) = (Some(parent_id), path, false);
        (child.command, child.local, child.buffers) = (command, local, buffers);
        let transition = scheduler.begin_transfer_segment(id, child);
        scheduler.apply_transition(id, child, transition);
    }

    /// Detaches a child whose segment has been stored, has been posted to the initiator, or has failed.
    pub(super) fn notify_parent(&mut self, id: RequestId) {
        let child = &mut self.requests[id];
        let (Some(parent_id), failure) = (child.parent.take(), child.failure.take()) else { return };
        let parent = &mut self.requests[parent_id];
        parent.child_count -= 1;
        parent.failure = match (parent.failure, failure) {
            // Sense data names the lowest block that failed.
            (
                Some(Failure::Disk { disk_offset: Some(old), .. }),
                Some(Failure::Disk { disk_offset: Some(new), .. }),
            ) if new < old => failure,
            (earlier, _) => earlier.or(failure),
        };
        if parent.child_count == 0 && parent.state == RequestState::WaitSegments {
            self.scheduler.runnable.push_back(&mut self.scheduler.links, parent_id);
        }
    }
}
