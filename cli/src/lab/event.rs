//! What machines do, and how a run goes wrong.

use std::fmt;

/// A machine of a [`Lab`](super::Lab).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MachineId(pub(super) usize);

/// Something that a machine did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// It printed a line on its console.
    Line(MachineId, String),
    /// It ended. This is its last event.
    Exit(MachineId, Exit),
}

/// How a machine ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The guest wrote 0x10 to the exit port.
    Passed,
    /// The guest wrote 0x11 to the exit port.
    Failed,
    /// The CPU was reset, by a triple fault or a reboot.
    Reset,
    /// The guest turned the power off.
    PoweredOff,
    /// [`Lab::stop`](super::Lab::stop) ended it.
    Stopped,
    /// QEMU ended in any other way. The text has its status and its complaints.
    Crashed(String),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed => f.write_str("reported success"),
            Self::Failed => f.write_str("reported failure"),
            Self::Reset => f.write_str("was reset by a triple fault or a reboot"),
            Self::PoweredOff => f.write_str("powered off"),
            Self::Stopped => f.write_str("was stopped"),
            Self::Crashed(how) => write!(f, "ended with its QEMU: {how}"),
        }
    }
}

/// Why a run failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    /// The deadline passed.
    #[error("timed out")]
    TimedOut,
    /// A guest misused its card.
    #[error("violation: {0}")]
    Violation(String),
    /// The emulator itself stopped working.
    #[error("{0}")]
    Emulator(String),
    /// The named machine ended when it should not have, or not as it should have.
    #[error("{0} {1}")]
    Ended(String, Exit),
    /// The named machine reported success without the line that its case ends with.
    #[error("{0} reported success, but never printed {1:?}")]
    Unfinished(String, String),
    /// The named machine said that it cannot go on.
    #[error("{0}: {1}")]
    GaveUp(String, String),
}

/// A failed run.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}{last_lines}")]
pub struct Failure {
    /// What went wrong.
    pub cause: Cause,
    /// The end of every console, each under a heading.
    pub last_lines: String,
}
