//! The interface between storage targets and disks: the [`Disk`] trait, and a [`RamDisk`] that implements it.
//!
//! ```
//! use bareib_block::{Bytes, Disk, Request, Submitted, Tag};
//!
//! /// Starts a read from byte 0. If it is queued, `disk.finished(cpu)` later returns `tag` with its result.
//! fn start_read(disk: &dyn Disk, cpu: usize, tag: Tag, buffer: Bytes) -> Submitted {
//!     let submitted = disk.submit(cpu, tag, Request::Read { offset: 0, into: buffer });
//!     disk.ring_doorbell(cpu);
//!     submitted
//! }
//! ```
#![no_std]
#![forbid(unsafe_code)]

mod ram;

use bareib_platform::Interrupt;
use bareib_platform::dma::MemoryView;
pub use ram::RamDisk;

/// Memory that a disk and a card can both reach.
pub type Bytes = MemoryView<'static>;

/// A disk's size and limits, all in bytes. They never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// What it holds.
    pub size: u64,
    /// What every offset and length is a multiple of: 512 or 4,096.
    pub block_size: u32,
    /// The maximum length of a read or write, a multiple of 4,096.
    pub longest_transfer: u32,
    /// The maximum length of a [`Request::Zero`], a multiple of 4,096; 0 if it has none.
    pub longest_zero: u32,
    /// The maximum length of a [`Request::Discard`], a multiple of 4,096; 0 if it has none.
    pub longest_discard: u32,
    /// Whether a finished write can still be lost, until it is flushed.
    pub volatile_cache: bool,
    /// Whether a reboot erases it. A target then gives its logical units a new identity at each boot, and
    /// treats every grant of them as temporary.
    pub volatile_medium: bool,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl Geometry {
    /// A persistent disk that has a volatile cache, and neither zeroes nor discards.
    pub const fn new(size: u64, block_size: u32, longest_transfer: u32) -> Self {
        let (longest_zero, longest_discard) = (0, 0);
        Self {
            size,
            block_size,
            longest_transfer,
            longest_zero,
            longest_discard,
            volatile_cache: true,
            volatile_medium: false,
            _non_exhaustive: (),
        }
    }
}

/// Something for a disk to do. Ranges are inside its [`Geometry`] and never empty; memory is aligned to 4 bytes.
#[derive(Clone, Copy, Debug)]
pub enum Request {
    /// Fills `into` from byte `offset`.
    Read {
        /// The first byte on the disk.
        offset: u64,
        /// The memory, whose size is the length.
        into: Bytes,
    },
    /// Stores `from` at byte `offset`. If it is `durable`, it finishes only once it would survive a loss of power.
    Write {
        /// The first byte on the disk.
        offset: u64,
        /// The memory, whose size is the length.
        from: Bytes,
        /// Whether it must bypass the cache.
        durable: bool,
    },
    /// Makes every finished write durable.
    Flush,
    /// Makes a range read as zeros, and may free its space if told to `deallocate`.
    Zero {
        /// The first byte on the disk.
        offset: u64,
        /// How many bytes.
        len: u32,
        /// Whether the space may be freed.
        deallocate: bool,
    },
    /// Says that a range is of no more use. What it reads as afterwards is the disk's choice.
    Discard {
        /// The first byte on the disk.
        offset: u64,
        /// How many bytes.
        len: u32,
    },
}

/// Why a disk failed a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DiskError {
    /// A read met a bad block.
    #[error("the medium could not be read")]
    Unreadable,
    /// A write met a bad block.
    #[error("the medium could not be written")]
    Unwritable,
    /// The disk takes no writes.
    #[error("the disk is write-protected")]
    ReadOnly,
    /// A thinly provisioned disk is full.
    #[error("the disk has no space left")]
    NoSpace,
    /// It may have done any part of the request, and will do no more of it.
    #[error("the disk did not answer in time")]
    TimedOut,
    /// Anything else, with the disk's own code.
    #[error("the disk failed, with its code {0:#x}")]
    Failed(u32),
}

/// Names a request until it finishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub u16);

/// What became of a request that a disk was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Submitted {
    /// It has finished already.
    Finished(Result<(), DiskError>),
    /// [`Disk::finished`] will give its tag, once.
    Queued,
    /// The disk has not taken it. It has a free slot again when a request of that queue has finished.
    Full,
}

/// Is told of a disk's finished requests.
pub trait Watcher: Sync {
    /// [`Disk::finished`] has something to give in the queue of `cpu`. The disk holds none of its locks.
    ///
    /// The call normally comes on that CPU, but may come on any, and beside another.
    fn disk_finished(&self, interrupt: &Interrupt, cpu: usize);
}

/// An asynchronous disk. Any context may call it, and no call waits.
///
/// It has a queue for each of the platform's CPUs, which `cpu` names. Any CPU may call any queue, though its own does
/// so fastest. Tags are unique within a queue. A flush covers the finished writes of every queue.
///
/// Every queued request finishes in a bounded time, and then the disk touches its memory no more.
pub trait Disk: Sync {
    /// Its size and limits.
    fn geometry(&self) -> Geometry;

    /// All of its contents, if they are in memory. Cards then read and write them in place.
    fn memory(&self) -> Option<Bytes> {
        None
    }

    /// How often it may have lost finished writes that no flush had covered. A flush does not fail for that.
    ///
    /// The count grows before any request finishes that the disk carried out after the loss.
    fn losses(&self) -> u32 {
        0
    }

    /// Names its one user. This comes before any request.
    fn watch(&self, _watcher: &'static dyn Watcher) {}

    /// Takes a request, which need not start before [`ring_doorbell`](Self::ring_doorbell). It must not call the watcher.
    fn submit(&self, cpu: usize, tag: Tag, request: Request) -> Submitted;

    /// Ends a batch of requests. It must not call the watcher.
    fn ring_doorbell(&self, _cpu: usize) {}

    /// Gives a queued request that has finished. The user calls it until there is none.
    fn finished(&self, _cpu: usize) -> Option<(Tag, Result<(), DiskError>)> {
        None
    }
}
