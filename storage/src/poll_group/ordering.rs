//! Task order within a connection. A barrier, such as a SCSI ORDERED task, runs alone: after every earlier command and
//! before every later one.

use core::ops::ControlFlow::Break;

use super::request::{Request, RequestState, Transition};
use super::{ConnectionId, PollGroup, RequestId, Scheduler};
use crate::table::List;

#[derive(Default)]
pub struct TaskOrder {
    /// Whether a barrier is running or delayed.
    is_active: bool,
    running_barrier: Option<RequestId>,
    delayed: List<RequestId>,
    delayed_count: u16,
}

impl TaskOrder {
    #[inline(always)]
    pub(super) fn is_active(&self) -> bool {
        self.is_active
    }

    pub(super) fn handle_request_end(&mut self, id: RequestId) {
        self.running_barrier.take_if(|barrier| *barrier == id);
    }

    pub(super) fn take_delayed(&mut self) -> List<RequestId> {
        core::mem::take(self).delayed
    }
}

impl Scheduler {
    pub(super) fn wait_for_order(&mut self, id: RequestId, request: &mut Request, is_barrier: bool) -> Transition {
        let order = &mut self.connections[request.connection].order;
        order.delayed.push_back(&mut self.links, id);
        (order.is_active, order.delayed_count, request.is_barrier) = (true, order.delayed_count + 1, is_barrier);
        self.schedule_connection(request.connection);
        Break(RequestState::WaitOrder)
    }
}

impl PollGroup {
    /// Schedules each delayed request that may start or has been aborted.
    #[cold]
    pub(super) fn release_delayed_requests(&mut self, connection: ConnectionId) {
        let (scheduler, mut is_first) = (&mut self.scheduler, true);
        let connection = &mut scheduler.connections[connection];
        let (order, mut delayed) = (&mut connection.order, List::default());
        core::mem::swap(&mut delayed, &mut order.delayed);
        while let Some(id) = delayed.pop_front(&scheduler.links) {
            let request = &self.requests[id];
            let may_start = is_first
                && order.running_barrier.is_none()
                && (!request.is_barrier || connection.active_count == order.delayed_count);
            if may_start || request.abort.is_some() {
                order.delayed_count -= 1;
                order.running_barrier = order.running_barrier.or((may_start && request.is_barrier).then_some(id));
                scheduler.runnable.push_back(&mut scheduler.links, id);
            } else {
                is_first = false;
                order.delayed.push_back(&mut scheduler.links, id);
            }
        }
        order.is_active = order.running_barrier.is_some() || !order.delayed.is_empty();
    }
}
