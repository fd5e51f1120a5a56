//! A controller's registers, which a fabric calls properties.

use bareib_verbs::layout::little::{flag, word};
use bareib_verbs::{codes, layout};

/// CAP: where [`Capabilities`] is.
pub const CAPABILITIES: usize = 0x00;
/// VS: the version of the specification.
pub const VERSION: usize = 0x08;
/// CC: where [`Configuration`] is.
pub const CONFIGURATION: usize = 0x14;
/// CSTS: where [`ControllerStatus`] is.
pub const STATUS: usize = 0x1c;
/// AQA: where [`AdminQueueSizes`] is.
pub const ADMIN_QUEUE_SIZES: usize = 0x24;
/// ASQ: the address of the admin submission queue.
pub const ADMIN_SUBMISSIONS: usize = 0x28;
/// ACQ: the address of the admin completion queue.
pub const ADMIN_COMPLETIONS: usize = 0x30;
/// Each queue's submission doorbell, then its completion doorbell.
pub const DOORBELLS: usize = 0x1000;

codes! {
    /// How far a shutdown has come.
    pub struct Shutdown(u8) {
        /// None was asked for.
        NONE = 0,
        /// It goes on.
        RUNNING = 1,
        /// It is over, and nothing volatile is left.
        COMPLETE = 2,
    }
}

layout! {
    /// What a controller can do.
    pub struct Capabilities[8] {
        /// MQES: the most entries of an I/O queue, from 0.
        max_entries: u16 = word(0, 15, 0),
        /// CQR: whether queues must be contiguous.
        contiguous_queues: bool = flag(0, 16),
        /// TO: how long it may take to become ready or stop, in half seconds.
        half_seconds: u8 = word(0, 31, 24),
        /// DSTRD: doorbells are `4 << this` bytes apart.
        doorbell_stride: u8 = word(0, 35, 32),
        /// CSS: whether it has the NVM command set.
        nvm_commands: bool = flag(0, 37),
        /// MPSMIN: its smallest page has `4096 << this` bytes.
        smallest_page: u8 = word(0, 51, 48),
    }

    /// What the host asks of a controller.
    pub struct Configuration[4] {
        /// EN: clearing it resets the controller.
        enabled: bool = flag(0, 0),
        /// CSS: 0 for the NVM command set.
        command_set: u8 = word(0, 6, 4),
        /// MPS: a page has `4096 << this` bytes.
        page_size: u8 = word(0, 10, 7),
        /// AMS: 0 for round robin.
        arbitration: u8 = word(0, 13, 11),
        /// SHN: 1 asks for an orderly shutdown, 2 for a hasty one.
        shutdown: u8 = word(0, 15, 14),
        /// IOSQES: the logarithm of a command's size.
        log_command_size: u8 = word(0, 19, 16),
        /// IOCQES: the logarithm of a completion's size.
        log_completion_size: u8 = word(0, 23, 20),
    }

    /// How a controller is.
    pub struct ControllerStatus[4] {
        /// RDY: whether it takes commands.
        ready: bool = flag(0, 0),
        /// CFS: whether it has failed, until a reset.
        fatal: bool = flag(0, 1),
        /// SHST.
        shutdown: Shutdown = word(0, 3, 2),
    }

    /// The entries of the admin queues.
    pub struct AdminQueueSizes[4] {
        /// ASQS, from 0.
        submissions: u16 = word(0, 11, 0),
        /// ACQS, from 0.
        completions: u16 = word(0, 27, 16),
    }
}
