//! A ring of the latest request state changes.

use core::fmt;

use heapless::HistoryBuf;

use super::request::{Request, RequestState};
use super::{PollGroup, RequestId};
use crate::table::Key;

/// The number of state changes that each CPU keeps while tracing is enabled.
pub const MAX_TRACE_ENTRIES: usize = 128;

/// A request has begun to wait in a state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TraceEntry {
    /// The CPU of its poll group.
    pub cpu: u16,
    /// The [number](crate::ChannelStatus::number) of its connection.
    pub connection: u16,
    /// Its index in the poll group.
    pub request: u16,
    /// Its new state.
    pub state: RequestState,
}

impl fmt::Display for TraceEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cpu, connection, request, state } = self;
        write!(f, "cpu {cpu} connection {connection} request {request}: {state:?}")
    }
}

pub type Trace = HistoryBuf<TraceEntry, MAX_TRACE_ENTRIES>;

pub struct Tracer {
    cpu: u16,
    is_enabled: bool,
    trace: Trace,
}

impl Tracer {
    pub(super) fn new(cpu: u16) -> Self {
        Self { cpu, is_enabled: false, trace: Trace::new() }
    }

    #[inline(always)]
    pub(super) fn set_state(&mut self, id: RequestId, request: &mut Request, state: RequestState) {
        request.state = state;
        if self.is_enabled {
            self.record_state(id, request);
        }
    }

    #[cold]
    #[inline(never)]
    fn record_state(&mut self, id: RequestId, request: &Request) {
        let (connection, state) = (request.connection.index(), request.state);
        self.trace.write(TraceEntry { cpu: self.cpu, connection, request: id.index(), state });
    }
}

impl PollGroup {
    pub fn set_tracing(&mut self, is_enabled: bool) {
        self.scheduler.tracer.is_enabled = is_enabled;
    }

    pub fn trace(&self) -> &Trace {
        &self.scheduler.tracer.trace
    }
}
