//! A namespace as a [`Disk`].

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use bareib_block::{Disk, DiskError, Geometry, Request, Submitted, Tag, Watcher};
use bareib_platform::{MAX_CPUS, Platform};
use heapless::Vec;

use crate::command::CommandEncoder;
use crate::io_queue::{IoQueue, QueueMode, QueueState};
use crate::request_table::FlushProgress;

/// The channel that one CPU uses for a namespace.
pub(crate) struct Route<P: Platform> {
    pub queue: &'static IoQueue<P>,
    pub channel_index: usize,
}

/// A namespace of a [`Controller`](crate::Controller).
pub struct Namespace<P: Platform> {
    /// Indexed by CPU.
    routes: Vec<Route<P>, MAX_CPUS>,
    encoder: CommandEncoder,
    geometry: Geometry,
    is_polled: bool,
    loss_count: AtomicU32,
}

impl<P: Platform> Namespace<P> {
    pub(crate) fn new(nsid: u32, geometry: Geometry, routes: Vec<Route<P>, MAX_CPUS>, is_polled: bool) -> Self {
        let encoder = CommandEncoder { nsid, block_shift: geometry.block_size.ilog2() };
        Self { routes, encoder, geometry, is_polled, loss_count: AtomicU32::new(0) }
    }

    pub(crate) fn id(&self) -> u32 {
        self.encoder.nsid
    }

    /// Returns whether it has completed writes that no flush has covered, and stops tracking them.
    pub(crate) fn take_dirty_flag(&self) -> bool {
        let mut total = FlushProgress::default();
        for route in &self.routes {
            let progress = route.queue.state.lock().requests.take_flush_progress(route.channel_index);
            total.required = total.required.max(progress.required);
            total.completed = total.completed.max(progress.completed);
        }
        total.required > total.completed
    }

    pub(crate) fn record_write_loss(&self) {
        self.loss_count.fetch_add(1, Relaxed);
    }

    /// The fast path of reads and writes. Returns `None` unless the queue is running and has taken `request`.
    #[inline(always)]
    fn submit_if_running(&self, route: &Route<P>, tag: Tag, request: Request) -> Option<Submitted> {
        let QueueState { ring, requests, mode, .. } = &mut *route.queue.state.lock();
        let is_accepted = *mode == QueueMode::Running
            && requests.accept_request(route.channel_index, tag, &request, self.encoder, Some(ring));
        is_accepted.then_some(Submitted::Queued)
    }

    #[inline(never)]
    fn submit_in_any_mode(&self, route: &Route<P>, tag: Tag, request: &Request) -> Submitted {
        let QueueState { ring, requests, mode, .. } = &mut *route.queue.state.lock();
        let ring = match mode {
            QueueMode::Running => Some(ring),
            QueueMode::Suspended => None,
            QueueMode::Draining | QueueMode::Closed => return Submitted::Finished(Err(DiskError::TimedOut)),
        };
        if matches!(request, Request::Flush) && !self.geometry.volatile_cache {
            return Submitted::Finished(Ok(()));
        }
        if requests.accept_request(route.channel_index, tag, request, self.encoder, ring) {
            Submitted::Queued
        } else {
            Submitted::Full
        }
    }
}

impl<P: Platform> Disk for Namespace<P> {
    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn losses(&self) -> u32 {
        self.loss_count.load(Relaxed)
    }

    fn watch(&self, watcher: &'static dyn Watcher) {
        for route in &self.routes {
            route.queue.state.lock().requests.set_watcher(route.channel_index, watcher);
        }
    }

    fn submit(&self, cpu: usize, tag: Tag, request: Request) -> Submitted {
        let route = &self.routes[cpu];
        // Each arm passes a known variant, which specializes the inlined encoder.
        let submitted = match request {
            Request::Read { offset, into } => self.submit_if_running(route, tag, Request::Read { offset, into }),
            Request::Write { offset, from, durable } => {
                self.submit_if_running(route, tag, Request::Write { offset, from, durable })
            }
            _ => None,
        };
        submitted.unwrap_or_else(|| self.submit_in_any_mode(route, tag, &request))
    }

    fn ring_doorbell(&self, cpu: usize) {
        let queue = self.routes[cpu].queue;
        queue.state.lock().ring.ring_sq_doorbell();
        if self.is_polled {
            queue.watchdog_signal.notify();
        }
    }

    fn finished(&self, cpu: usize) -> Option<(Tag, Result<(), DiskError>)> {
        let route = &self.routes[cpu];
        route.queue.state.lock().requests.pop_finished(route.channel_index)
    }
}
