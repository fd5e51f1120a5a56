//! Why a step did not pass.

use bareib_kernel::SystemClock;
use bareib_kernel::pci::ClaimError;
use bareib_verbs::platform::PlatformError;
use bareib_verbs::time::{Duration, poll_until};
use bareib_verbs::wire::MadStatus;
use bareib_verbs::{Error, Failure, PostError, Wait};

/// The longest wait for a completion or an event. It outlasts a connection's retries.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Claim(#[from] ClaimError),
    #[error(transparent)]
    Verbs(#[from] Error),
    #[error(transparent)]
    Management(#[from] bareib_mad::Error),
    #[error("a request failed: {0}")]
    Request(#[from] Failure),
    #[error("{0} did not come within {PATIENCE:?}")]
    Missing(&'static str),
    #[error("{what} is {found:#x}, and should be {expected:#x}")]
    Value { what: &'static str, found: u64, expected: u64 },
    #[error("byte {offset} of the memory is {found:#04x}, and should be {expected:#04x}")]
    Data { offset: usize, found: u8, expected: u8 },
    #[error("{0}")]
    Wrong(&'static str),
    #[error("the port is down, and the firmware gives it no LID: {0:?}")]
    NoLid(MadStatus),
    #[error("the port is down, and its first message did not loop back")]
    NoLoopback,
    #[error("{0}")]
    NotRun(&'static str),
}

impl Problem {
    /// False if the card, its port or the machine only lacks what the step needs.
    pub fn is_failure(&self) -> bool {
        use PlatformError::{NoPin, NoVector};
        let lacks = matches!(self, Self::Verbs(Error::Unsupported(_) | Error::Platform(NoPin | NoVector(_))));
        !lacks && !matches!(self, Self::NoLid(_) | Self::NoLoopback | Self::NotRun(_))
    }
}

impl From<PostError> for Problem {
    fn from(error: PostError) -> Self {
        Self::Verbs(error.into())
    }
}

pub fn expect(what: &'static str, found: u64, expected: u64) -> Result<(), Problem> {
    if found == expected { Ok(()) } else { Err(Problem::Value { what, found, expected }) }
}

/// Asks `check` until it has `what`, for a limited time. No interrupt is needed.
pub async fn until<T>(wait: Wait, what: &'static str, check: impl FnMut() -> Option<T>) -> Result<T, Problem> {
    poll_until(wait, &SystemClock, PATIENCE, check).await.map_err(|_| Problem::Missing(what))
}
