//! What the control plane does to requests: it takes them, resumes them and aborts them.

use core::ops::ControlFlow::Break;

use super::command::{Action, Command};
use super::request::{AbortMode, OnAcknowledge, Request, RequestState, Transition};
use super::{ConnectionId, PollGroup, RequestId, Scheduler};
use crate::UnitId;
use crate::protocol::Session;

/// Identifies a request within the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHandle {
    pub connection: ConnectionId,
    pub id: RequestId,
}

/// A request that the control plane owns, with a copy of its command.
#[derive(Clone, Copy)]
pub struct ControlRequest {
    pub handle: RequestHandle,
    pub command: Command,
}

/// A command whose response has not been posted.
pub struct OutstandingCommand<'a> {
    pub handle: RequestHandle,
    pub session: &'a Session,
    pub command: &'a Command,
    pub abort: Option<AbortMode>,
    /// Whether only its response is left, so that an abort can suppress that but not change it.
    pub is_complete: bool,
}

impl Scheduler {
    pub(super) fn queue_for_control(&mut self, id: RequestId, request: &mut Request, pauses: bool) -> Transition {
        self.counters.referred += 1;
        self.connections[request.connection].send_queue.pause_count += u16::from(pauses);
        request.pauses_responses = pauses;
        self.control_requests.push_back(&mut self.links, id);
        Break(RequestState::WaitControl)
    }
}

impl PollGroup {
    /// Takes the oldest request for the control plane, and whether [`resume_responses`](Self::resume_responses) must
    /// follow.
    pub fn pop_control_request(&mut self) -> Option<(ControlRequest, bool)> {
        let scheduler = &mut self.scheduler;
        loop {
            let id = scheduler.control_requests.pop_front(&scheduler.links)?;
            let request = &mut self.requests[id];
            if scheduler.connections[request.connection].is_open() {
                scheduler.tracer.set_state(id, request, RequestState::InControl);
                let handle = RequestHandle { connection: request.connection, id };
                return Some((ControlRequest { handle, command: request.command }, request.pauses_responses));
            }
            scheduler.runnable.push_back(&mut scheduler.links, id);
        }
    }

    pub fn resume_responses(&mut self, connection: ConnectionId) {
        self.scheduler.connections[connection].send_queue.pause_count -= 1;
        self.scheduler.schedule_connection(connection);
    }

    /// Lets `update` change the command of a request that the control plane owns, and starts the action that it returns.
    pub fn resume_request(&mut self, id: RequestId, update: impl FnOnce(&mut Command) -> Action) {
        let (scheduler, request) = (&mut self.scheduler, &mut self.requests[id]);
        debug_assert_eq!(request.state, RequestState::InControl);
        let action = update(&mut request.command);
        let action = if scheduler.connections[request.connection].is_open() { action } else { Action::Drop };
        let transition = scheduler.start_action(id, request, action);
        scheduler.apply_transition(id, request, transition);
    }

    pub fn iter_outstanding(&self) -> impl Iterator<Item = OutstandingCommand<'_>> {
        let unanswered = self.requests.iter().filter(|(_, request)| request.is_unanswered());
        unanswered.map(|(id, request)| self.describe_request(id, request))
    }

    fn describe_request<'a>(&'a self, id: RequestId, request: &'a Request) -> OutstandingCommand<'a> {
        OutstandingCommand {
            handle: RequestHandle { connection: request.connection, id },
            session: &self.scheduler.connections[request.connection].session,
            command: &request.command,
            abort: request.abort,
            is_complete: request.state == RequestState::ReadyToComplete,
        }
    }

    /// Aborts each outstanding command for which `select` returns a mode. What a disk or an HCA has begun is finished.
    pub fn abort_commands(&mut self, mut select: impl FnMut(&OutstandingCommand<'_>) -> Option<AbortMode>) {
        for id in self.requests.keys() {
            let request = &self.requests[id];
            if request.is_unanswered()
                && request.abort.is_none()
                && let Some(mode) = select(&self.describe_request(id, request))
            {
                self.scheduler.schedule_connection(request.connection);
                self.requests[id].abort = Some(mode);
            }
        }
        self.propagate_aborts();
    }

    /// Aborts the children of aborted requests, and stops all of them from waiting for buffers.
    pub(super) fn propagate_aborts(&mut self) {
        for id in self.requests.keys() {
            if self.requests[id].parent.is_some_and(|parent| self.requests[parent].abort.is_some()) {
                self.requests[id].abort = Some(AbortMode::Silent);
            }
        }
        self.scheduler.buffers.offer_count = u16::MAX;
    }

    /// Whether a disk or an HCA may still access blocks of `unit` for this poll group.
    pub fn is_unit_in_use(&self, unit: UnitId) -> bool {
        // A request whose response is in flight may hold only a data buffer.
        let has_finished = |request: &Request| {
            request.state == RequestState::Completing
                && request.lock_node == 0
                && request.on_acknowledge == OnAcknowledge::Nothing
        };
        self.requests
            .values()
            .any(|request| request.command.unit == Some(unit) && request.is_live() && !has_finished(request))
    }
}
