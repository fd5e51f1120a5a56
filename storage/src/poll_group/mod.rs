//! One CPU's data path. A poll group owns its connections, requests, data buffers and disk queues.
//!
//! It knows no protocol's formats, no clock and no HCA. Its owner passes it completions, calls
//! [`run_requests`](PollGroup::run_requests), and lends it each scheduled connection's [`QueuePair`].

mod block_io;
mod buffer_pool;
mod command;
mod connection;
mod control_requests;
mod data;
mod disk_channel;
mod durability;
mod lun_table;
mod message;
mod ordering;
mod post;
mod receive;
mod request;
mod segments;
mod send_queue;
mod stall;
#[cfg(test)]
mod tests;
mod trace;

use core::ops::ControlFlow::{Break, Continue};

use bareib_verbs::Wait;
use bareib_verbs::platform::{Platform, PlatformError};
use buffer_pool::BufferPool;
pub use buffer_pool::{BUFFER_BYTES, PathId};
pub use command::*;
use connection::Connection;
pub use connection::{ConnectionActivity, ConnectionConfig, ConnectionEvents, ConnectionId};
pub use control_requests::{ControlRequest, OutstandingCommand, RequestHandle};
pub use data::{DataDirection, DataLocation, Descriptor, MAX_DESCRIPTORS, TABLE_END};
use disk_channel::{DiskChannel, SYNCHRONOUS_BUDGET_BYTES};
use heapless::{Deque, Vec};
pub use lun_table::LunMap;
pub use message::Mailboxes;
pub use receive::{ReceiveBufferId, ReceiveQueue};
pub use request::{AbortMode, RequestId, RequestState};
use request::{Request, Transition};
use segments::FamilyWork;
pub use send_queue::{QueuePair, SEND_QUEUE_DEPTH, WorkRequest};
use trace::Tracer;
pub use trace::{MAX_TRACE_ENTRIES, TraceEntry};

use crate::logical_unit::{LockOwner, WIDE_SLOT_COUNT};
use crate::shared::SharedState;
use crate::table::{Key, Links, List, Table};
use crate::{Counters, Event, Limits, MAX_DISKS};

/// Events for the log. It keeps the first few of a burst.
#[derive(Default)]
struct EventQueue(Deque<Event, 4>);

impl EventQueue {
    fn push(&mut self, event: Event) {
        let _ = self.0.push_back(event);
    }
}

/// The lock nodes for one range that is longer than a request's own nodes cover.
#[derive(Default)]
struct WideLockSlot {
    is_used: bool,
    waiters: List<RequestId>,
}

pub struct PollGroup {
    requests: Table<RequestId, Request>,
    scheduler: Scheduler,
}

/// Everything but the requests, so that one request can be borrowed beside it.
struct Scheduler {
    cpu: u16,
    shared: &'static SharedState,
    counters: Counters,
    connections: Table<ConnectionId, Connection>,
    buffers: BufferPool,
    disks: Vec<DiskChannel, MAX_DISKS>,
    wide_lock_slots: [WideLockSlot; WIDE_SLOT_COUNT],

    /// A request is in at most one list at a time.
    links: Links<RequestId>,
    /// Requests whose wait has ended.
    runnable: List<RequestId>,
    /// The same, but they wait for a task because the CPU has just done their disk's work.
    deferred: List<RequestId>,
    control_requests: List<RequestId>,
    /// Requests whose receive buffers must be posted.
    unposted_requests: List<RequestId>,
    /// Free requests for segments, and for taking over a receive buffer.
    spare_requests: List<RequestId>,
    /// One free request for each of the target's receive buffers that this group lacks.
    reserved_requests: List<RequestId>,
    family_work: Option<FamilyWork>,

    scheduled_links: Links<ConnectionId>,
    scheduled_connections: List<ConnectionId>,
    changed_links: Links<ConnectionId>,
    changed_connections: List<ConnectionId>,

    /// A bit for each disk that has commands without a doorbell, and for each that has outstanding commands.
    unrung_disks: u32,
    busy_disks: u32,
    synchronous_budget: u32,
    receive_buffer_count: u16,
    /// The receive buffers that disk commands use.
    pinned_count: u16,
    /// Commands that count against the quota on stalled disks. They are counted anew in each timer period.
    stalled_count: u16,
    timer_period: u32,
    lock_waiter_count: u16,
    /// Whether an aborted request has ended or a fence has completed.
    has_progress: bool,
    events: EventQueue,
    tracer: Tracer,
}

impl Scheduler {
    #[inline(always)]
    fn is_cancelled(&self, request: &Request) -> bool {
        request.abort.is_some() || !self.connections[request.connection].is_open()
    }

    /// Returns the state of `transition`. If that is no wait, the request is the next to run.
    #[inline(always)]
    fn schedule_request(&mut self, id: RequestId, transition: Transition) -> RequestState {
        let (Continue(state) | Break(state)) = transition;
        if transition.is_continue() {
            self.runnable.push_front(&mut self.links, id);
        }
        state
    }

    #[inline(always)]
    fn apply_transition(&mut self, id: RequestId, request: &mut Request, transition: Transition) {
        let state = self.schedule_request(id, transition);
        self.tracer.set_state(id, request, state);
    }
}

impl PollGroup {
    pub fn new(
        wait: Wait,
        platform: &impl Platform,
        shared: &'static SharedState,
        limits: &Limits,
        cpu: u16,
        cpu_count: usize,
    ) -> Result<Self, PlatformError> {
        let request_count = limits.get_group_request_count(cpu_count);
        let buffers = BufferPool::new(wait, platform, limits.get_group_buffer_count(cpu_count), limits.channels)?;
        let create_request = |id: RequestId| {
            let lock_node = shared.range_locks.get_narrow_node(LockOwner { cpu, request: id.index() });
            Request::new(buffers.get_bytes(Default::default(), 0), lock_node)
        };
        let requests = Table::new(wait, platform, request_count, create_request)?;
        let mut links = Links::new(wait, platform, request_count)?;
        let (mut reserved_requests, mut spare_requests) = (List::default(), List::default());
        for id in requests.keys() {
            let list = if id.index() < limits.commands { &mut reserved_requests } else { &mut spare_requests };
            list.push_back(&mut links, id);
        }
        let scheduler = Scheduler {
            cpu,
            shared,
            counters: Counters::default(),
            connections: Table::new(wait, platform, limits.channels, |_| Connection::default())?,
            buffers,
            disks: Vec::new(),
            wide_lock_slots: Default::default(),
            links,
            runnable: List::default(),
            deferred: List::default(),
            control_requests: List::default(),
            unposted_requests: List::default(),
            spare_requests,
            reserved_requests,
            family_work: None,
            scheduled_links: Links::new(wait, platform, limits.channels)?,
            scheduled_connections: List::default(),
            changed_links: Links::new(wait, platform, limits.channels)?,
            changed_connections: List::default(),
            unrung_disks: 0,
            busy_disks: 0,
            synchronous_budget: SYNCHRONOUS_BUDGET_BYTES,
            receive_buffer_count: 0,
            pinned_count: 0,
            stalled_count: 0,
            timer_period: 0,
            lock_waiter_count: 0,
            has_progress: false,
            events: EventQueue::default(),
            tracer: Tracer::new(cpu),
        };
        Ok(Self { requests, scheduler })
    }

    /// Advances every request whose wait has ended.
    #[inline(always)]
    pub fn run_requests(&mut self) {
        loop {
            let scheduler = &mut self.scheduler;
            if let Some(id) = scheduler.runnable.pop_front(&scheduler.links) {
                self.process_request(id);
            } else if scheduler.buffers.offer_count != 0 {
                self.offer_buffers();
            } else if scheduler.shared.mailboxes.get_pending_cpus() & 1 << scheduler.cpu != 0 {
                scheduler.shared.mailboxes.receive_grants(scheduler.cpu, |id| {
                    scheduler.lock_waiter_count -= 1;
                    scheduler.runnable.push_back(&mut scheduler.links, id);
                });
            } else {
                return;
            }
        }
    }

    /// Gives freed buffers to the oldest waiters that are within their quotas.
    #[inline(never)]
    fn offer_buffers(&mut self) {
        let scheduler = &mut self.scheduler;
        let mut offer_count = core::mem::take(&mut scheduler.buffers.offer_count);
        let mut waiters = core::mem::take(&mut scheduler.buffers.waiters);
        while offer_count != 0
            && let Some(id) = waiters.pop_front(&scheduler.links)
        {
            let request = &mut self.requests[id];
            if scheduler.is_cancelled(request) || scheduler.try_allocate_buffers(request) {
                offer_count = offer_count.saturating_sub(request.buffers.count);
                scheduler.runnable.push_back(&mut scheduler.links, id);
            } else {
                scheduler.buffers.waiters.push_back(&mut scheduler.links, id);
            }
        }
        scheduler.buffers.waiters.append(&mut scheduler.links, waiters);
    }

    /// Ends a batch: rings the disks' doorbells, and returns whether the control plane has work.
    #[inline(always)]
    pub fn finish_batch(&mut self) -> bool {
        let scheduler = &mut self.scheduler;
        scheduler.ring_disk_doorbells();
        scheduler.synchronous_budget = SYNCHRONOUS_BUDGET_BYTES;
        let has_lists = !(scheduler.control_requests.is_empty()
            & scheduler.changed_connections.is_empty()
            & scheduler.deferred.is_empty());
        has_lists | scheduler.has_progress | !scheduler.events.0.is_empty()
    }

    fn free_request(&mut self, id: RequestId) {
        let request = &mut self.requests[id];
        let state = self.scheduler.release_request(id, request);
        self.scheduler.tracer.set_state(id, request, state);
    }

    /// Lets the oldest deferred request continue.
    pub fn resume_deferred_request(&mut self) {
        let scheduler = &mut self.scheduler;
        if let Some(id) = scheduler.deferred.pop_front(&scheduler.links) {
            scheduler.runnable.push_back(&mut scheduler.links, id);
        }
    }

    pub fn take_progress(&mut self) -> bool {
        core::mem::take(&mut self.scheduler.has_progress)
    }

    pub fn pop_event(&mut self) -> Option<Event> {
        self.scheduler.events.0.pop_front()
    }

    pub fn counters(&self) -> &Counters {
        &self.scheduler.counters
    }

    pub fn get_used_buffer_count(&self) -> u16 {
        self.scheduler.buffers.get_used_count()
    }
}
