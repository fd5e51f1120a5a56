//! The agents, and the built-in subnet manager and administrator.

mod administrator;
mod agent;
mod client;
mod election;
mod groups;
mod records;
mod subnet;

use bareib_mad::Retry;
use bareib_verbs::time::Duration;

pub const RETRY: Retry = Retry { interval: Duration::from_millis(100), tries: 3 };
/// Time enough for a routine sweep to notice a change.
pub const SWEEP: Duration = Duration::from_secs(3);
