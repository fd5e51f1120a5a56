//! A request and its state machine. `docs/dev/architecture.md` has the diagram.

use core::ops::ControlFlow::{self, Break, Continue};

use super::buffer_pool::{BufferRun, PathId};
use super::command::{Action, BlockIo, Command, CommandContext, Failure, Operation};
use super::data::{DataCursor, DataDirection};
use super::receive::ReceiveBuffer;
use super::send_queue::TransferKind;
use super::{ConnectionId, PollGroup, Scheduler};
use crate::block::Bytes;
use crate::protocol::{CommandState, FabricProtocol};
use crate::table::key;
use crate::{DisconnectReason, DiskId};

key! {
    /// Identifies a request within its poll group.
    RequestId
}

/// What a request waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RequestState {
    /// It is in the pool of spare requests.
    #[default]
    Free,
    /// Its receive buffer is posted, or about to be.
    Posted,
    /// It waits for earlier commands, because of an ORDERED task.
    WaitOrder,
    /// It needs memory for its next segment.
    NeedBuffer,
    /// An RDMA read is queued or in flight.
    TransferFromInitiator,
    /// It waits for the range lock on its segment.
    WaitRangeLock,
    /// A disk command is queued or in flight.
    Executing,
    /// An RDMA write is queued or in flight.
    TransferToInitiator,
    /// It waits for child requests that carry its other segments.
    WaitSegments,
    /// It is queued for the control plane.
    WaitControl,
    /// The control plane owns it.
    InControl,
    /// Its response is queued.
    ReadyToComplete,
    /// It has posted its last work request, and holds a buffer or a lock until that completes.
    Completing,
}

/// `Continue` with a state whose wait is already over, or `Break` with the state to wait in.
pub(super) type Transition = ControlFlow<RequestState, RequestState>;

/// How an aborted request ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AbortMode {
    /// With a response that reports the abort.
    Reported,
    /// Without a response.
    Silent,
    /// Without a response, because another request has taken over its command.
    Orphaned,
}

/// What happens when the initiator has acknowledged the response.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum OnAcknowledge {
    #[default]
    Nothing,
    /// The disk's losses up to [`IoProgress::loss_count`] count as reported.
    ConsumeLoss,
    CloseConnection,
}

/// The disk command that a request is executing.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum DiskStep {
    #[default]
    Read,
    Write,
    /// Reads into the second half of the buffer, for a comparison with the first.
    ReadForCompare,
    Zero,
    Discard,
    Flush,
}

/// The progress of a [`BlockIo`](super::BlockIo), which is carried out in segments.
#[derive(Clone, Copy, Default)]
pub(super) struct IoProgress {
    pub operation: Operation,
    pub disk: DiskId,
    /// Whether its writes have FUA.
    pub fua: bool,
    /// Whether a flush follows the last segment.
    pub needs_final_flush: bool,
    /// Whether it fails if the disk's loss count is no longer `loss_count` at its end.
    pub checks_losses: bool,
    /// Whether the HCA transfers its data directly to or from the memory of the disk.
    pub is_in_place: bool,
    pub step: DiskStep,
    /// The low bits of the timer period in which the initiator was last known to be waiting for it.
    pub confirmed_period: u16,
    pub loss_count: u32,
    pub segment_len: u32,
    /// Byte offsets on the disk: of the extent's start, the current segment, and the extent's end.
    pub start: u64,
    pub offset: u64,
    pub end: u64,
}

/// All the state of one command, or of one segment of a command.
#[repr(align(64))]
pub struct Request {
    pub(super) state: RequestState,
    pub(super) connection: ConnectionId,
    pub(super) abort: Option<AbortMode>,
    pub(super) on_acknowledge: OnAcknowledge,
    /// Whether it has waited for order as a barrier.
    pub(super) is_barrier: bool,
    /// While it waits for the control plane: whether it has paused its send queue.
    pub(super) pauses_responses: bool,
    /// Whether its action is a `SendData` or `ReceiveData`, so that `io` is unused.
    pub(super) is_data_only: bool,
    /// The receive buffer that `command.message` views, unless another request owns that.
    pub(super) receive: Option<ReceiveBuffer>,
    /// For a child request, the request whose segment it carries.
    pub(super) parent: Option<RequestId>,
    pub(super) child_count: u8,
    pub(super) buffers: BufferRun,
    /// Its connection's path, whose quota its buffers count against.
    pub(super) path: PathId,
    /// The first node of the range lock that it holds or awaits, or 0.
    pub(super) lock_node: u32,
    /// Its own first node in the range lock table.
    pub(super) narrow_lock_node: u32,
    /// Whether a disk command uses its receive buffer.
    pub(super) pins_receive_buffer: bool,
    pub(super) transfer: TransferKind,
    /// Whether the completion that it awaits brings descriptors, so that its transfer continues.
    pub(super) is_fetching_table: bool,
    /// The number of bytes of `local` that have been posted.
    pub(super) posted_len: u32,
    /// The sequence number of the work request whose completion it awaits.
    pub(super) sequence: u64,
    /// The target's memory for the current segment.
    pub(super) local: Bytes,
    pub(super) io: IoProgress,
    pub(super) failure: Option<Failure>,
    pub(super) command: Command,
}

impl Request {
    /// `placeholder` fills the memory views until they are assigned.
    pub(super) fn new(placeholder: Bytes, narrow_lock_node: u32) -> Self {
        let data = DataCursor::default();
        Self {
            state: RequestState::Free,
            connection: ConnectionId::default(),
            abort: None,
            on_acknowledge: OnAcknowledge::Nothing,
            is_barrier: false,
            pauses_responses: false,
            is_data_only: false,
            receive: None,
            parent: None,
            child_count: 0,
            buffers: BufferRun::default(),
            path: PathId::default(),
            lock_node: 0,
            narrow_lock_node,
            pins_receive_buffer: false,
            transfer: TransferKind::Awaited,
            is_fetching_table: false,
            posted_len: 0,
            sequence: 0,
            local: placeholder,
            io: IoProgress::default(),
            failure: None,
            command: Command { message: placeholder, message_len: 0, unit: None, data, state: CommandState::None },
        }
    }

    /// Clears what the previous command has left. Buffers, locks and children were released when that ended.
    #[inline(always)]
    pub(super) fn reset(&mut self, connection: ConnectionId, message_len: u32) {
        (self.connection, self.abort, self.failure) = (connection, None, None);
        (self.on_acknowledge, self.is_barrier) = (OnAcknowledge::Nothing, false);
        (self.command.message_len, self.command.unit, self.command.state) = (message_len, None, CommandState::None);
        self.command.data.clear();
    }

    /// Whether it carries a command or a segment, or holds resources for one.
    pub(super) fn is_live(&self) -> bool {
        !matches!(self.state, RequestState::Free | RequestState::Posted)
    }

    /// Whether it stands for a command whose response has not been posted.
    pub(super) fn is_unanswered(&self) -> bool {
        self.is_live() && self.state != RequestState::Completing && self.receive.is_some()
    }
}

impl PollGroup {
    /// Advances a request, whose wait has ended, until it must wait again.
    #[inline(always)]
    pub(super) fn process_request(&mut self, id: RequestId) {
        let (request, scheduler) = (&mut self.requests[id], &mut self.scheduler);
        if request.state == RequestState::Executing {
            scheduler.resume_after_disk(id, request);
        } else if request.state == RequestState::TransferFromInitiator {
            scheduler.resume_after_data(id, request);
        } else {
            scheduler.resume_request(id, request);
        }
        self.run_family_work(id);
    }
}

/// The state machine is written once, as [`run_steps`](Self::run_steps). The functions that call it only tell the
/// compiler its first state, and whether the request reads or writes, so that the usual sequences become straight code.
impl Scheduler {
    /// Takes the steps from `state` on. They are listed in the order in which a segment passes them.
    #[inline(always)]
    fn run_steps(&mut self, id: RequestId, request: &mut Request, mut state: RequestState) -> Transition {
        if state == RequestState::NeedBuffer {
            state = self.start_segment(id, request)?;
        }
        if state == RequestState::TransferFromInitiator && !request.is_data_only && !request.io.is_in_place {
            state = self.lock_segment(id, request)?;
        }
        if state == RequestState::WaitRangeLock {
            state = self.execute_segment(id, request)?;
        }
        if state == RequestState::Executing {
            state = self.handle_disk_completion(id, request)?;
        }
        if matches!(state, RequestState::TransferFromInitiator | RequestState::TransferToInitiator) {
            state = self.finish_segment(request);
        }
        if state == RequestState::WaitSegments { self.finish_action(id, request) } else { Continue(state) }
    }

    /// Makes a step that is not usual end the pass. If its request can go on, that is the next to run.
    #[inline(always)]
    pub(super) fn run_separately(
        &mut self,
        id: RequestId,
        request: &mut Request,
        step: impl FnOnce(&mut Self, RequestId, &mut Request) -> Transition,
    ) -> Transition {
        let transition = step(self, id, request);
        Break(self.schedule_request(id, transition))
    }

    #[inline(always)]
    fn must_cancel(&self, request: &Request) -> bool {
        request.failure.is_some() || self.is_cancelled(request)
    }

    #[inline(never)]
    fn resume_request(&mut self, id: RequestId, request: &mut Request) {
        let mut state = request.state;
        if self.must_cancel(request) {
            self.cancel_io(request);
            state = RequestState::WaitSegments;
        } else if state == RequestState::WaitOrder {
            let transition = self.parse_command(id, request, true);
            return self.apply_transition(id, request, transition);
        }
        let transition = self.run_steps(id, request, state);
        self.apply_transition(id, request, transition);
    }

    #[inline(never)]
    fn resume_after_disk(&mut self, id: RequestId, request: &mut Request) {
        if self.must_cancel(request) {
            return self.resume_request(id, request);
        }
        let transition = self.run_steps(id, request, RequestState::Executing);
        self.apply_transition(id, request, transition);
    }

    #[inline(never)]
    fn resume_after_data(&mut self, id: RequestId, request: &mut Request) {
        if self.must_cancel(request) || !matches!(request.io.operation, Operation::Write) {
            return self.resume_request(id, request);
        }
        let transition = self.run_steps(id, request, RequestState::TransferFromInitiator);
        self.apply_transition(id, request, transition);
    }

    /// Starts the command that a request has just received in a message of `len` bytes.
    #[inline(never)]
    pub(super) fn start_command(&mut self, id: RequestId, request: &mut Request, connection: ConnectionId, len: u32) {
        request.reset(connection, len);
        let (shared, connection) = (self.shared, &mut self.connections[connection]);
        if !connection.admit_command() {
            return self.reject_command(id, request);
        }
        (request.path, self.counters.commands) = (connection.path, self.counters.commands + 1);
        let io = match connection.order.is_active() {
            false => connection.session.parse_transfer(shared, &mut request.command),
            true => None,
        };
        match io {
            Some(io @ BlockIo { operation: Operation::Read, .. }) => {
                self.run_transfer(id, request, BlockIo { operation: Operation::Read, ..io })
            }
            Some(io) => self.run_transfer(id, request, BlockIo { operation: Operation::Write, ..io }),
            None => {
                let transition = self.parse_command(id, request, false);
                self.apply_transition(id, request, transition);
            }
        }
    }

    #[inline(always)]
    fn run_transfer(&mut self, id: RequestId, request: &mut Request, io: BlockIo) {
        let mut transition = self.start_io(id, request, io);
        if let Continue(RequestState::NeedBuffer) = transition {
            transition = self.run_steps(id, request, RequestState::NeedBuffer);
        }
        self.apply_transition(id, request, transition);
    }

    #[cold]
    fn reject_command(&mut self, id: RequestId, request: &mut Request) {
        let reason = DisconnectReason::Protocol("the initiator sent more commands than it may");
        self.close_connection(request.connection, reason);
        request.state = self.drop_request(id, request);
    }

    #[inline(never)]
    fn parse_command(&mut self, id: RequestId, request: &mut Request, has_waited: bool) -> Transition {
        let (connection, shared) = (&self.connections[request.connection], self.shared);
        let is_behind_barrier = connection.order.is_active() && !has_waited;
        let (endpoints, disks, events) = (&connection.endpoints, &self.disks, &mut self.events);
        let mut context = CommandContext { shared, endpoints, is_behind_barrier, has_waited, disks, events };
        let action = connection.session.parse_command(&mut context, &mut request.command);
        self.start_action(id, request, action)
    }

    #[inline(never)]
    pub(super) fn start_action(&mut self, id: RequestId, request: &mut Request, action: Action) -> Transition {
        let command = &mut request.command;
        match action {
            Action::Block(io) => self.start_io(id, request, io),
            Action::SendData(len) => {
                let len = len.min(command.data.get_available(DataDirection::ToInitiator));
                (request.is_data_only, request.local) = (true, command.scratch().part(0, len as usize));
                let state = RequestState::TransferToInitiator;
                if len == 0 { Continue(state) } else { self.queue_transfer(id, request, state, TransferKind::Awaited) }
            }
            Action::ReceiveData(len) => {
                request.is_data_only = true;
                if len > command.data.get_available(DataDirection::FromInitiator) {
                    request.failure = Some(Failure::ShortBuffer);
                } else if command.data.is_immediate() {
                    self.counters.immediate += 1;
                    command.data.take_immediate(command.message, len);
                } else {
                    request.local = command.scratch().part(0, len as usize);
                    return self.queue_transfer(
                        id,
                        request,
                        RequestState::TransferFromInitiator,
                        TransferKind::Awaited,
                    );
                }
                Continue(RequestState::WaitSegments)
            }
            Action::Respond => self.queue_response(id, request),
            Action::RespondAndClose(reason) => {
                self.connections[request.connection].close_reason = DisconnectReason::Protocol(reason);
                request.on_acknowledge = OnAcknowledge::CloseConnection;
                self.queue_response(id, request)
            }
            Action::Close(reason) => {
                self.close_connection(request.connection, reason);
                Break(self.drop_request(id, request))
            }
            Action::Drop => Break(self.drop_request(id, request)),
            Action::Control { pauses_responses } => self.queue_for_control(id, request, pauses_responses),
            Action::WaitForOrder { is_barrier } => self.wait_for_order(id, request, is_barrier),
        }
    }

    /// Runs when the action has no segment left to start.
    #[inline(always)]
    fn finish_action(&mut self, id: RequestId, request: &mut Request) -> Transition {
        let is_plain_success = request.child_count == 0
            && request.parent.is_none()
            && request.failure.is_none()
            && matches!(request.command.state, CommandState::None)
            && !(request.io.needs_final_flush | request.io.checks_losses);
        if is_plain_success {
            self.queue_response(id, request)
        } else {
            self.run_separately(id, request, Self::finish_unusual_action)
        }
    }

    #[inline(never)]
    fn finish_unusual_action(&mut self, id: RequestId, request: &mut Request) -> Transition {
        if request.child_count != 0 {
            return Break(RequestState::WaitSegments);
        }
        if request.parent.is_some() {
            return self.finish_child();
        }
        if let Some(transition) = self.make_durable(id, request) {
            return transition;
        }
        let connection = &self.connections[request.connection];
        if !connection.is_open() || matches!(request.abort, Some(AbortMode::Silent | AbortMode::Orphaned)) {
            self.counters.aborted += u64::from(request.abort != Some(AbortMode::Orphaned));
            return Break(self.drop_request(id, request));
        }
        let result = request.failure.take().map_or(Ok(()), Err);
        if result.is_ok() && matches!(request.command.state, CommandState::None) {
            return self.queue_response(id, request);
        }
        self.counters.aborted += u64::from(request.abort.is_some());
        self.has_progress |= request.abort.is_some();
        let mut context = CommandContext {
            shared: self.shared,
            endpoints: &connection.endpoints,
            is_behind_barrier: false,
            has_waited: true,
            disks: &self.disks,
            events: &mut self.events,
        };
        let action = connection.session.continue_command(&mut context, &mut request.command, result);
        self.start_action(id, request, action)
    }

    /// Ends a request without a response, and returns its next state.
    #[cold]
    pub(super) fn drop_request(&mut self, id: RequestId, request: &mut Request) -> RequestState {
        self.has_progress |= request.abort.is_some();
        let connection = &mut self.connections[request.connection];
        if request.abort == Some(AbortMode::Orphaned) {
            connection.orphan_count -= 1;
        } else {
            connection.active_count -= 1;
            connection.dropped_count = connection.dropped_count.wrapping_add(1);
        }
        connection.order.handle_request_end(id);
        self.schedule_connection(request.connection);
        self.check_drained(request.connection);
        self.release_request(id, request)
    }

    /// Releases what a request holds, recycles it, and returns its next state.
    #[inline(always)]
    pub(super) fn release_request(&mut self, id: RequestId, request: &mut Request) -> RequestState {
        self.release_lock(request);
        self.release_buffers(request);
        if request.receive.is_some() {
            self.unposted_requests.push_back(&mut self.links, id);
            RequestState::Posted
        } else {
            self.spare_requests.push_front(&mut self.links, id);
            RequestState::Free
        }
    }
}
