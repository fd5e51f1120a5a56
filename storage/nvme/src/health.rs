//! The controller state that users can query.

use core::fmt;

use crate::Error;

/// A controller's lifecycle state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ControllerState {
    /// It executes requests.
    Running,
    /// It is being reset. Requests wait for the result.
    #[default]
    Resetting,
    /// New requests fail, and outstanding ones complete.
    ShuttingDown,
    /// It has completed a normal shutdown.
    Stopped,
    /// It is disabled permanently, and every request fails immediately.
    Failed(Error),
}

impl ControllerState {
    pub(crate) fn is_terminal(self) -> bool {
        matches!(self, Self::Stopped | Self::Failed(_))
    }
}

/// A controller's state and error history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The current state.
    pub state: ControllerState,
    /// The number of resets since it was opened.
    pub reset_count: u32,
    /// Whether a reset may have lost completed writes. Each namespace [counts](bareib_block::Disk::losses) its losses.
    pub lost_writes: bool,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.state {
            ControllerState::Running => f.write_str("running"),
            ControllerState::Resetting => f.write_str("resetting"),
            ControllerState::ShuttingDown => f.write_str("shutting down"),
            ControllerState::Stopped => f.write_str("stopped"),
            ControllerState::Failed(error) => write!(f, "failed ({error})"),
        }?;
        write!(f, ", {} resets{}", self.reset_count, if self.lost_writes { ", cached writes may be lost" } else { "" })
    }
}
