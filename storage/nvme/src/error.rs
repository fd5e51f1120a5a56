//! Controller and namespace errors.

use bareib_platform::PlatformError;

use crate::MAX_NAMESPACES;

/// Why a controller or namespace cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The platform could not allocate memory, map BAR 0 or route an interrupt.
    #[error(transparent)]
    Platform(#[from] PlatformError),
    /// [`ControllerStorage::open`](crate::ControllerStorage::open) was called twice on one storage.
    #[error("this ControllerStorage has been opened already")]
    AlreadyOpen,
    /// The doorbells of I/O queue 1 lie outside BAR 0.
    #[error("BAR 0 has {size} bytes, too few for the doorbells of I/O queue 1")]
    BarTooSmall {
        /// The size of the BAR in bytes.
        size: usize,
    },
    /// CAP.CSS lacks the NVM command set.
    #[error("the controller does not support the NVM command set (CAP.CSS)")]
    NoNvmCommandSet,
    /// The controller's minimum memory page size is above 4 KiB.
    #[error("the controller does not support 4 KiB pages (CAP.MPSMIN {mpsmin}, expected 0)")]
    PageSize {
        /// CAP.MPSMIN.
        mpsmin: u8,
    },
    /// An I/O queue has fewer entries than the namespaces and CPUs that share it need.
    #[error("I/O queues have {entry_count} entries (CAP.MQES + 1), but the namespaces and CPUs need {required}")]
    QueueTooSmall {
        /// The entries of a queue.
        entry_count: u16,
        /// The minimum.
        required: usize,
    },
    /// The controller does not respond on PCI Express.
    #[error("the controller has been removed (CSTS reads 0xffffffff)")]
    Removed,
    /// The controller set CSTS.CFS while it was being enabled or shut down.
    #[error("the controller reports a fatal status (CSTS.CFS)")]
    FatalStatus,
    /// CSTS.RDY stayed clear after CC.EN was set.
    #[error("controller enable timed out: CSTS.RDY is 0 after {timeout_ms} ms")]
    EnableTimeout {
        /// The timeout, from CAP.TO.
        timeout_ms: u32,
    },
    /// CSTS.RDY stayed set after CC.EN was cleared.
    #[error("controller reset timed out: CSTS.RDY is 1 after {timeout_ms} ms")]
    DisableTimeout {
        /// The timeout, from CAP.TO.
        timeout_ms: u32,
    },
    /// CSTS.SHST did not report a complete shutdown.
    #[error("controller shutdown timed out: CSTS.SHST is not complete after {timeout_ms} ms")]
    ShutdownTimeout {
        /// The timeout, from RTD3E.
        timeout_ms: u32,
    },
    /// An admin command did not complete.
    #[error("admin command {opcode:#04x} timed out after {timeout_ms} ms")]
    AdminTimeout {
        /// The command's opcode.
        opcode: u8,
        /// [`ControllerConfig::timeout`](crate::ControllerConfig::timeout).
        timeout_ms: u32,
    },
    /// An admin command completed with an error status.
    #[error("admin command {opcode:#04x} failed with status {status:#05x}")]
    AdminCommandFailed {
        /// The command's opcode.
        opcode: u8,
        /// SCT and SC.
        status: u16,
    },
    /// Resets did not make the controller complete I/O commands.
    #[error("{count} consecutive I/O timeouts with no successful completion")]
    RepeatedTimeouts {
        /// The number of timeouts.
        count: u8,
    },
    /// The controller granted fewer I/O queue pairs after a reset.
    #[error("the controller granted {granted} I/O queue pairs after a reset, expected {expected}")]
    QueueCountChanged {
        /// The count before the reset.
        expected: u16,
        /// The count after the reset.
        granted: u16,
    },
    /// Identify returned different data after a reset.
    #[error("the controller's serial number or namespaces changed during a reset")]
    IdentityChanged,
    /// The NSID is inactive, or past the first [`MAX_NAMESPACES`] active ones.
    #[error("namespace {0} is not among the controller's first {MAX_NAMESPACES} active ones")]
    NoNamespace(u32),
    /// The namespace's LBA format has metadata.
    #[error("namespace {id} has {bytes} bytes of metadata for each block; format it with none")]
    Metadata {
        /// The NSID.
        id: u32,
        /// The metadata size of a block (MS).
        bytes: u16,
    },
    /// The namespace's block size is not supported.
    #[error("namespace {id} has blocks of 2^{lbads} bytes; format it with 512 or 4,096")]
    BlockSize {
        /// The NSID.
        id: u32,
        /// The base-2 logarithm of the block size (LBADS).
        lbads: u8,
    },
    /// The namespace's size in bytes overflows 64 bits.
    #[error("namespace {id} is 16 EiB or larger (NSZE {block_count})")]
    NamespaceTooLarge {
        /// The NSID.
        id: u32,
        /// NSZE.
        block_count: u64,
    },
}
