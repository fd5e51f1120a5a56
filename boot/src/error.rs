//! One error for an image's `main`, so that `?` works on every layer.

use bareib_cm::Failure;
use bareib_cm::wire::Reason;
use bareib_kernel::console::ReadError;
use bareib_kernel::pci::ClaimError;
use bareib_verbs::time::TimedOut;

/// Why an image stops. It is printed as one line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The machine has no Mellanox device.
    #[error("no InfiniBand card was found on the PCI bus")]
    NoCard,
    /// A PCI function could not be claimed.
    #[error(transparent)]
    Claim(#[from] ClaimError),
    /// A line could not be read.
    #[error(transparent)]
    Console(#[from] ReadError),
    /// A verb failed.
    #[error(transparent)]
    Verbs(#[from] bareib_verbs::Error),
    /// A work request completed with a failure.
    #[error("a work request failed: {0}")]
    Request(#[from] bareib_verbs::Failure),
    /// A management request failed.
    #[error(transparent)]
    Management(#[from] bareib_mad::Error),
    /// The connection manager refused a call.
    #[error(transparent)]
    Manager(#[from] bareib_cm::Error),
    /// The configuration blob is unusable.
    #[error(transparent)]
    Configuration(#[from] bareib_storage_config::BlobError),
    /// A storage target failed.
    #[error(transparent)]
    Storage(#[from] bareib_storage::Error),
    /// An NVMe controller failed.
    #[error(transparent)]
    Disk(#[from] bareib_nvme::Error),
    /// The SRP client failed.
    #[error(transparent)]
    Initiator(#[from] bareib_storage::srp::InitiatorError),
    /// The peer answered with a REJ.
    #[error("the peer rejected the connection: {0:?}")]
    Rejected(Reason),
    /// A deadline passed.
    #[error(transparent)]
    TimedOut(#[from] TimedOut),
    /// The program's own reason.
    #[error("{0}")]
    Program(&'static str),
}

impl From<Failure> for Error {
    /// Keeps only the reason of a REJ, whose whole message would make every result large.
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Rejected(reject) => Self::Rejected(reject.reason()),
            Failure::TimedOut => Self::Program("the peer's connection manager did not answer"),
            Failure::Disconnected => Self::Program("the peer disconnected during the handshake"),
            Failure::QpFailed => Self::Program("the queue pair failed during the handshake"),
            Failure::Local(error) => Self::Manager(error),
            _ => Self::Program("the connection was not made"),
        }
    }
}

impl From<bareib_verbs::PostError> for Error {
    fn from(error: bareib_verbs::PostError) -> Self {
        Self::Verbs(error.into())
    }
}

impl From<&'static str> for Error {
    fn from(reason: &'static str) -> Self {
        Self::Program(reason)
    }
}
