//! NVMe over Fabrics on RDMA: a discovery subsystem, and one whose namespaces are the catalog's units.
//!
//! A connection is one queue. A host's admin queue creates a controller, which lasts as long as that queue. I/O commands
//! and Keep Alive run on their connection's CPU, and everything else in the control plane.

mod admin;
mod capsule;
mod connect;
mod control;
mod controller;
mod events;
mod identify;
mod io;
mod logs;
mod portal;
mod queue;
mod scan;
mod status;

use bareib_nvme_layout::Status;
pub(crate) use control::NvmeControl;
pub use portal::{MAX_PORTALS, Portal, SubsystemConfig};
pub(crate) use queue::NvmeQueue;
pub use status::QueueStatus;

use crate::poll_group::Action;

/// The maximum number of I/O queues of one controller.
pub const MAX_IO_QUEUES: u16 = 64;
const ADMIN_QUEUE: u16 = 0;

/// What a command does when its action has succeeded.
#[derive(Clone, Copy)]
pub(crate) enum Continuation {
    /// The control plane sends a successful completion.
    Finish,
    Connect,
    HostBehavior,
    /// Sends the rest of a log page, of which this many bytes have been sent.
    Log(u32),
    /// Flushes the disks that have no bit in `flushed_disks`.
    FlushAll {
        flushed_disks: u32,
        is_shutdown: bool,
    },
    /// Discards the range with this index.
    Discard(u16),
}

#[derive(Clone, Copy)]
pub(crate) enum NvmeCommandState {
    Running(Continuation),
    /// The completion's status and result.
    Finished(Status, u64),
}

/// What a command does now.
enum Step {
    /// It has succeeded, with this result.
    Finish(u64),
    Act(Action, Continuation),
    /// It completes on a later event.
    Hold,
}

/// The status of a failed command, and the result that gives details.
struct CommandError(Status, u64);

impl From<Status> for CommandError {
    fn from(status: Status) -> Self {
        Self(status, 0)
    }
}

type StepResult = Result<Step, CommandError>;
