//! An I/O queue pair with its requests and interrupt handler: all the state that one CPU's data path writes.

use core::ops::Range;

use bareib_platform::sync::{Lock, Signal};
use bareib_platform::{Interrupt, InterruptHandler, Platform};

use crate::request_table::RequestTable;
use crate::ring::Ring;

/// The number of slots that a scan visits with the lock held. It bounds how long interrupts stay masked.
const SLOTS_PER_BATCH: usize = 16;

/// How a queue treats new requests and completions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QueueMode {
    /// Submits requests and processes completions.
    Running,
    /// Fails new requests and processes completions.
    Draining,
    /// Keeps new requests pending and discards completions.
    ///
    /// A controller may abort commands while it shuts down, or complete a write after it has flushed its cache. So no
    /// completion is trusted, and every submitted command is retried.
    Suspended,
    /// Fails new requests and discards completions.
    Closed,
}

/// A CQE whose SQID and CID match no submitted command.
#[derive(Clone, Copy)]
pub struct InvalidCompletion {
    pub sqid: u16,
    pub cid: u16,
}

pub struct QueueState<R> {
    pub ring: Ring<R>,
    pub requests: RequestTable,
    pub mode: QueueMode,
    pub invalid_completion: Option<InvalidCompletion>,
}

pub struct IoQueue<P: Platform> {
    /// The CPU that handles its interrupt, which is also its MSI-X vector.
    pub cpu: u16,
    pub watchdog_signal: &'static Signal<P::Mask>,
    pub state: Lock<P::Mask, QueueState<P::Registers>>,
}

/// Returns the ID of the queue pair that interrupts `cpu`. ID 0 is the admin queue's.
pub const fn get_queue_id(cpu: u16) -> u16 {
    cpu + 1
}

impl<P: Platform> IoQueue<P> {
    pub fn id(&self) -> u16 {
        get_queue_id(self.cpu)
    }

    /// Calls `visit` with successive ranges that cover all slot indices, and releases the lock between them.
    pub fn for_each_slot_batch(&self, mut visit: impl FnMut(&mut QueueState<P::Registers>, Range<u16>)) {
        let slot_count = self.state.lock().requests.slot_count();
        for start in (0..slot_count).step_by(SLOTS_PER_BATCH) {
            let end = slot_count.min(start + SLOTS_PER_BATCH);
            visit(&mut self.state.lock(), start as u16..end as u16);
        }
    }
}

impl<P: Platform> InterruptHandler for IoQueue<P> {
    fn interrupt(&self, interrupt: &Interrupt) {
        let mut state = self.state.lock();
        let QueueState { ring, requests, mode, invalid_completion } = &mut *state;
        let processes_completions = matches!(mode, QueueMode::Running | QueueMode::Draining);
        let queue_id = self.id();
        ring.drain_completions(|completion| {
            if processes_completions && !(completion.queue() == queue_id && requests.complete_command(&completion)) {
                *invalid_completion = Some(InvalidCompletion { sqid: completion.queue(), cid: completion.id() });
            }
        });
        if invalid_completion.is_some() || *mode == QueueMode::Draining {
            self.watchdog_signal.notify();
        }
        let channel_count = requests.channel_count();
        for channel_index in 0..channel_count {
            if let Some((watcher, cpu)) = state.requests.get_watcher_to_notify(channel_index) {
                drop(state);
                watcher.disk_finished(interrupt, cpu);
                if channel_index + 1 == channel_count {
                    return;
                }
                state = self.state.lock();
            }
        }
    }
}
