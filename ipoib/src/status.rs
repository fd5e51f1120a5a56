//! What an interface reports.

use core::fmt;

use crate::{Counters, Interface};

/// Whether an interface can be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It is asking to join the broadcast group.
    Joining,
    /// It is in the group.
    Up {
        /// The largest IP packet that the group carries.
        mtu: usize,
    },
    /// It could not join, and will try again.
    Down(bareib_mad::Error),
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Joining => f.write_str("joining the broadcast group"),
            Self::Up { mtu } => write!(f, "up, MTU {mtu}"),
            Self::Down(cause) => write!(f, "down: {cause}"),
        }
    }
}

/// How an interface is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Which it is.
    pub interface: Interface,
    /// Whether it can be found.
    pub state: State,
    /// What it has seen.
    pub counters: Counters,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}; {}", self.interface, self.state, self.counters)
    }
}
