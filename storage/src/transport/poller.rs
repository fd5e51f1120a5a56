//! Runs each CPU's poll group: completions in, work requests and doorbells out.

use core::sync::atomic::Ordering::{AcqRel, Acquire, SeqCst};
use core::sync::atomic::{AtomicBool, fence};

use bareib_verbs::driver::{Driver, MaskOf};
use bareib_verbs::platform::{MAX_CPUS, Platform, PlatformError};
use bareib_verbs::raw::Array;
use bareib_verbs::sync::{Lock, Padded, Signal};
use bareib_verbs::time::Instant;
use bareib_verbs::{Batch, CqRef, Direction, Inline, QpRef, ReceiveRequest, Remote, SendRequest, SrqRef, Wait};
use heapless::Vec;

use super::MAX_CARDS;
use crate::block::Bytes;
use crate::control::DataPlane;
use crate::event_log::EventLog;
use crate::poll_group::{ConnectionId, PollGroup, QueuePair, ReceiveQueue, RequestId, WorkRequest};
use crate::shared::SharedState;
use crate::table::{Key, Table};
use crate::{DisconnectReason, Event, Limits, LogEntry};

/// The maximum number of completions that are processed before work requests are posted.
const BATCH_SIZE: usize = 64;

/// The QP of a connection that has been accepted.
#[derive(Clone, Copy)]
pub struct AttachedQp<D: Driver> {
    pub qp: QpRef<D>,
    /// Whether its HCA has Send with Invalidate.
    pub can_invalidate: bool,
}

/// A poll group and the verbs objects that it posts to.
pub struct Poller<D: Driver> {
    pub group: PollGroup,
    pub qps: Table<ConnectionId, Option<AttachedQp<D>>>,
    pub srqs: [Option<SrqRef<D>>; MAX_CARDS],
}

/// The fields of a completion that the poll group needs.
#[derive(Clone, Copy)]
struct CompletionSummary {
    id: u64,
    connection: ConnectionId,
    direction: Direction,
    received_len: u32,
}

impl<D: Driver> Poller<D> {
    /// Processes one batch of completions, and returns whether the CQ may have more.
    #[inline(always)]
    pub fn poll_completions(&mut self, cq: CqRef<D>) -> bool {
        let (group, mut batch) = (&mut self.group, Vec::<_, BATCH_SIZE>::new());
        cq.poll_batch_with(
            &mut batch,
            #[inline(always)]
            |completion| {
                let connection = ConnectionId::new(completion.context as u16);
                // Not even the commands before a failure can be answered, so the connection closes at once.
                if let Err(failure) = completion.result {
                    group.close_connection(connection, DisconnectReason::Transfer(failure));
                }
                // An RDMA write with immediate data consumes a receive, and leaves an older message in its buffer.
                let received_len = completion.received().filter(|message| !message.written).map_or(0, |it| it.len);
                CompletionSummary { id: completion.id, connection, direction: completion.direction, received_len }
            },
        );
        for &CompletionSummary { id, connection, direction, received_len } in &batch {
            match direction {
                Direction::Receive => group.handle_receive(connection, RequestId::new(id as u16), received_len),
                _ => group.handle_send_completion(connection, id),
            }
        }
        !batch.is_empty()
    }

    /// Runs until no request can advance, and returns whether the control plane has work.
    #[inline(never)]
    fn run_to_completion(&mut self) -> bool {
        loop {
            self.group.run_requests();
            if let Some((id, queue, buffer)) = self.group.pop_unposted_receive() {
                self.post_receive(id, queue, buffer);
            } else if let Some(connection) = self.group.pop_scheduled_connection() {
                self.post_work_requests(connection);
            } else {
                return self.group.finish_batch();
            }
        }
    }

    #[inline(always)]
    fn post_work_requests(&mut self, connection: ConnectionId) {
        let (Some(AttachedQp { qp, can_invalidate }), group) = (&self.qps[connection], &mut self.group) else { return };
        let result = qp.batch(
            #[inline(always)]
            |batch| {
                let free_slots = batch.send_room();
                let mut locked = LockedQp { batch, can_invalidate: *can_invalidate, has_failed: false };
                group.post_work_requests(connection, &mut locked);
                (!locked.has_failed).then(|| locked.get_free_send_slots() != free_slots)
            },
        );
        match result {
            Ok(Some(true)) => qp.ring_doorbell(),
            Ok(Some(false)) => {}
            _ => group.close_connection(connection, DisconnectReason::Card),
        }
    }

    /// A buffer that a failed or destroyed queue does not take is reclaimed with that queue.
    #[cold]
    fn post_receive(&mut self, id: RequestId, queue: ReceiveQueue, buffer: Bytes) {
        let request = [build_receive(id, buffer)];
        match queue {
            ReceiveQueue::Shared(card) => drop(self.srqs[usize::from(card)].map(|srq| srq.post_receive(request))),
            ReceiveQueue::Dedicated(connection) => {
                if !matches!(&self.qps[connection], Some(attached) if attached.qp.post_receive(request).is_ok()) {
                    self.group.close_connection(connection, DisconnectReason::Card);
                }
            }
        }
    }
}

#[inline(always)]
fn build_receive(id: RequestId, buffer: Bytes) -> ReceiveRequest<'static> {
    ReceiveRequest::new(buffer).id(id.index().into())
}

struct LockedQp<'a, 'b, D: Driver> {
    batch: &'a mut Batch<'b, D>,
    can_invalidate: bool,
    has_failed: bool,
}

impl<D: Driver> LockedQp<'_, '_, D> {
    #[inline(always)]
    fn queue_send(&mut self, request: SendRequest<'_>, id: Option<u64>) {
        let request = match id {
            Some(id) => request.id(id),
            None => request.unsignalled(),
        };
        // A response must not follow data that was refused.
        if !self.has_failed && self.batch.queue_send(request).is_err() {
            self.has_failed = true;
        }
    }
}

impl<D: Driver> QueuePair for LockedQp<'_, '_, D> {
    #[inline(always)]
    fn get_free_send_slots(&self) -> usize {
        self.batch.send_room()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn post_send(&mut self, work_request: WorkRequest<'_>, id: Option<u64>) {
        match work_request {
            WorkRequest::Write { local, remote } => self.queue_send(SendRequest::write(local, remote), id),
            WorkRequest::Read { local, remote } => self.queue_send(SendRequest::read(local, remote), id),
            WorkRequest::Empty => self.queue_send(SendRequest::write((), Remote::default()), id),
            WorkRequest::Send { response, invalidated_key: Some(key) } if self.can_invalidate => {
                self.queue_send(SendRequest::send_with_invalidate(Inline(response), key), id)
            }
            WorkRequest::Send { response, .. } => self.queue_send(SendRequest::send(Inline(response)), id),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn post_receive(&mut self, id: RequestId, buffer: Bytes) {
        if self.batch.post_one_receive(build_receive(id, buffer)).is_err() {
            self.has_failed = true;
        }
    }
}

/// Every CPU's poller, and how they reach the control plane.
pub struct Pollers<D: Driver> {
    pollers: Vec<&'static Padded<Lock<MaskOf<D>, Poller<D>>>, MAX_CPUS>,
    shared: &'static SharedState,
    pub event_log: &'static EventLog<MaskOf<D>>,
    has_control_work: AtomicBool,
    /// Wakes the tasks that serve cards.
    pub control_signal: Signal<MaskOf<D>>,
}

impl<D: Driver> Pollers<D> {
    pub fn new(
        wait: Wait,
        platform: &impl Platform,
        shared: &'static SharedState,
        limits: &Limits,
        cpu_count: usize,
    ) -> Result<Self, PlatformError> {
        let create_poller = |cpu| {
            let poller = Poller {
                group: PollGroup::new(wait, platform, shared, limits, cpu, cpu_count)?,
                qps: Table::new(wait, platform, limits.channels, |_| None)?,
                srqs: [None; _],
            };
            Ok(&*Array::leak_one(wait, platform, Padded(Lock::new(poller)))?)
        };
        Ok(Self {
            pollers: (0..cpu_count as u16).map(create_poller).collect::<Result<_, PlatformError>>()?,
            shared,
            event_log: Array::leak_one(wait, platform, EventLog::new())?,
            has_control_work: AtomicBool::new(false),
            control_signal: Signal::new(),
        })
    }

    pub fn cpu_count(&self) -> usize {
        self.pollers.len()
    }

    /// Locks the poller of `cpu` for `operation`, and then runs it to completion.
    #[inline(always)]
    pub fn with_poller<T>(&self, cpu: usize, operation: impl FnOnce(&mut Poller<D>) -> T) -> T {
        let mut poller = self.pollers[cpu].lock();
        let result = operation(&mut poller);
        let has_control_work = poller.run_to_completion();
        drop(poller);
        if has_control_work {
            self.wake_control_plane();
        }
        if self.get_pending_mailboxes() != 0 {
            self.run_pending_mailboxes();
        }
        result
    }

    /// The fence orders the caller's unlock before the load. So a message is seen either by its sender, which then finds
    /// the receiver's lock free, or by the holder of that lock.
    #[inline(always)]
    fn get_pending_mailboxes(&self) -> u32 {
        fence(SeqCst);
        self.shared.mailboxes.get_pending_cpus()
    }

    /// Runs each poller that has a message and is not locked.
    #[cold]
    fn run_pending_mailboxes(&self) {
        loop {
            let pending_cpus = self.get_pending_mailboxes();
            let mut pending = self.pollers.iter().enumerate().filter(|(cpu, _)| pending_cpus & 1 << cpu != 0);
            match pending.find_map(|(_, poller)| Some(poller.try_lock()?.run_to_completion())) {
                Some(true) => self.wake_control_plane(),
                Some(false) => {}
                None => return,
            }
        }
    }

    #[cold]
    pub fn wake_control_plane(&self) {
        if !self.has_control_work.swap(true, AcqRel) {
            self.control_signal.notify();
        }
    }

    pub fn has_control_work(&self) -> bool {
        self.has_control_work.load(Acquire)
    }

    /// Runs before the control plane looks for its work.
    pub fn clear_control_work(&self) {
        self.has_control_work.swap(false, AcqRel);
    }
}

impl<D: Driver> DataPlane for Pollers<D> {
    fn with_group(&self, cpu: usize, operation: &mut dyn FnMut(&mut PollGroup)) {
        self.with_poller(cpu, |poller| operation(&mut poller.group));
    }

    fn log_event(&self, time: Instant, event: Event) -> LogEntry {
        let entry = self.event_log.record(time, event);
        self.wake_control_plane();
        entry
    }
}
