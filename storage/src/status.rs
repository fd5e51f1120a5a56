//! The calls that report a target's state.

use bareib_verbs::Interrupt;
use bareib_verbs::driver::Driver;

use crate::nvmeof::QueueStatus;
use crate::poll_group::ConnectionId;
use crate::table::Key;
use crate::{Catalog, Counters, Endpoints, Limits, LogEntry, Target, TraceEntry};

/// One connection: an SRP channel or an NVMe queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChannelStatus {
    /// Its index in the target's table.
    pub number: u16,
    /// Its protocol and ports.
    pub endpoints: Endpoints,
    /// The CPU that serves it.
    pub cpu: usize,
    /// Whether it has not begun to close.
    pub open: bool,
    /// Its outstanding commands.
    pub active: u16,
    /// The maximum of `active`.
    pub depth: u16,
}

/// How much of a target's [`Limits`] is in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Connections, including those that are closing.
    pub channels: u16,
    /// Commands that have been received and not answered.
    pub active_commands: u16,
    /// Receive buffers that belong to a receive queue.
    pub claimed_commands: u16,
    /// Receive buffers that are posted.
    pub posted_commands: u16,
    /// Data buffers.
    pub chunks: u16,
}

impl<D: Driver> Target<D> {
    /// Reads the units and rules.
    pub fn inspect<T>(&self, read: impl FnOnce(&Catalog) -> T) -> T {
        read(&self.control.lock().context.catalog)
    }

    /// The limits that it was started with.
    pub fn limits(&self) -> Limits {
        self.control.lock().context.limits
    }

    /// Its counters, summed over all CPUs.
    pub fn counters(&self) -> Counters {
        self.control.lock().context.sum_counters()
    }

    /// The resources that it has in use.
    pub fn usage(&self) -> Usage {
        self.control.lock().get_usage()
    }

    /// Its connections. No lock is held between one and the next.
    pub fn channels(&self) -> impl Iterator<Item = ChannelStatus> {
        (0..self.limits().channels).filter_map(|number| {
            let (context, id) = (&self.control.lock().context, ConnectionId::new(number));
            let record = context.find_connection(id)?;
            let (endpoints, active) = (record.endpoints, context.get_activity(id).active_count);
            Some(ChannelStatus {
                number,
                endpoints,
                cpu: record.cpu,
                open: record.is_open,
                active,
                depth: record.depth,
            })
        })
    }

    /// The NVMe state of the connection with this [number](ChannelStatus::number), if it is a connected queue.
    pub fn nvme_queue(&self, number: u16) -> Option<QueueStatus> {
        let control = self.control.lock();
        (number < control.context.limits.channels).then(|| control.protocols.nvme.get_status(Key::new(number)))?
    }

    /// The latest [`MAX_LOG_ENTRIES`](crate::MAX_LOG_ENTRIES) entries of the event log, oldest first.
    pub fn journal(&self) -> impl Iterator<Item = LogEntry> {
        let log = self.pollers.event_log;
        log.iter_with(|number| log.get_entry(number))
    }

    /// The same for a crash report. It waits for no lock, and omits an entry that is being written.
    pub fn salvage_journal(&self, _: &Interrupt) -> impl Iterator<Item = LogEntry> {
        let log = self.pollers.event_log;
        log.iter_with(|number| log.try_get_entry(number))
    }

    /// The latest refused login, however old.
    pub fn last_refusal(&self) -> Option<LogEntry> {
        self.control.lock().context.last_refusal.clone()
    }

    /// Starts or stops recording request state changes for [`for_each_trace_entry`](Self::for_each_trace_entry).
    pub fn set_tracing(&self, is_enabled: bool) {
        self.control.lock().context.for_each_group(|group| group.set_tracing(is_enabled));
    }

    /// Visits each CPU's latest [`MAX_TRACE_ENTRIES`](crate::MAX_TRACE_ENTRIES) request state changes, oldest first.
    pub fn for_each_trace_entry(&self, mut visit: impl FnMut(&TraceEntry)) {
        for cpu in 0..self.pollers.cpu_count() {
            let trace = self.control.lock().context.with_group(cpu, |group| group.trace().clone());
            trace.oldest_ordered().for_each(&mut visit);
        }
    }
}
