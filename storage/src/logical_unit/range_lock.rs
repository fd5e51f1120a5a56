//! Reader-writer locks on byte ranges of disks, shared by all CPUs and granted in FIFO order.
//!
//! They make a block atomic on a memory disk, make COMPARE AND WRITE atomic, and keep a write that its initiator has
//! abandoned from overwriting the retry. A request that cannot have its range is queued: no CPU spins on an I/O.
//!
//! Each 1 MiB region hashes to a bucket, which lists a node for every lock that touches the region. A lock is granted
//! when no earlier node in any of its buckets conflicts with it. It is inserted with all of its buckets held, in
//! ascending order, so all buckets agree on the order of two locks and waiting cannot deadlock.

use core::sync::atomic::Ordering::{AcqRel, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use bareib_verbs::Wait;
use bareib_verbs::platform::{Platform, PlatformError};
use bareib_verbs::raw::Array;
use bareib_verbs::sync::Padded;
use heapless::Vec;
use spin::mutex::SpinMutex;

use crate::catalog::Extent;
use crate::table::Key;

const SECTOR_SHIFT: u32 = 9;
/// A sector number has 55 bits, and the disk's index is stored above them.
const DISK_SHIFT: u32 = 56;
const REGION_SHIFT: u32 = 20 - SECTOR_SHIFT;
const BUCKET_COUNT: usize = 128;
/// The nodes that each request owns.
const NARROW_NODE_COUNT: usize = 2;

/// A range of up to this length needs no wide slot.
pub const MAX_NARROW_LOCK_BYTES: u32 = 1 << (REGION_SHIFT + SECTOR_SHIFT);
/// A longer range takes a slot with a node for every bucket. Each CPU has one slot per disk.
pub const WIDE_SLOT_COUNT: usize = crate::MAX_DISKS;

/// The request that holds or awaits a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockOwner {
    pub cpu: u16,
    pub request: u16,
}

/// A non-empty range of sectors, in one address space for all disks.
#[derive(Clone, Copy)]
pub struct LockRange {
    start: u64,
    end: u64,
}

impl LockRange {
    #[inline(always)]
    pub fn new(extent: Extent) -> Self {
        let start = u64::from(extent.disk.index()) << DISK_SHIFT | extent.offset >> SECTOR_SHIFT;
        Self { start, end: start + (extent.len >> SECTOR_SHIFT) }
    }

    #[inline(always)]
    fn first_bucket(self) -> usize {
        /// Separates equal offsets of different disks.
        const DISK_STRIDE: u64 = 37;
        ((self.start >> REGION_SHIFT) + (self.start >> DISK_SHIFT) * DISK_STRIDE) as usize % BUCKET_COUNT
    }

    #[inline(always)]
    fn is_in_one_region(self) -> bool {
        (self.start ^ (self.end - 1)) >> REGION_SHIFT == 0
    }

    /// Its buckets, in ascending order.
    fn iter_buckets(self) -> impl Iterator<Item = usize> {
        let region_count = ((self.end - 1) >> REGION_SHIFT) - (self.start >> REGION_SHIFT) + 1;
        let (first, end) = (self.first_bucket(), self.first_bucket() + BUCKET_COUNT.min(region_count as usize));
        (0..end.saturating_sub(BUCKET_COUNT)).chain(first..end.min(BUCKET_COUNT))
    }
}

/// An entry of a bucket's circular list. Except for `pending_count`, its fields are guarded by that bucket's mutex.
#[derive(Default)]
#[repr(align(64))]
struct Node {
    start: AtomicU64,
    end: AtomicU64,
    next: AtomicU32,
    previous: AtomicU32,
    is_exclusive: AtomicBool,
    is_blocked: AtomicBool,
    /// In a lock's first node: its bucket, or `u8::MAX` if it spans several regions.
    only_bucket: AtomicU8,
    /// Valid while it is blocked: its [`LockOwner`], and the index of its lock's first node.
    owner: AtomicU32,
    first_node: AtomicU32,
    /// In a lock's first node: the number of its nodes that are blocked.
    pending_count: AtomicU32,
}

impl Node {
    #[inline(always)]
    fn conflicts_with(&self, range: LockRange, is_exclusive: bool) -> bool {
        self.start.load(Relaxed) < range.end
            && range.start < self.end.load(Relaxed)
            && (is_exclusive || self.is_exclusive.load(Relaxed))
    }

    fn range(&self) -> LockRange {
        LockRange { start: self.start.load(Relaxed), end: self.end.load(Relaxed) }
    }
}

#[derive(Default)]
struct Bucket {
    /// A range that covers all its nodes. It spares a sequential stream the search for a conflict.
    start: u64,
    end: u64,
    exclusive_count: u32,
    blocked_count: u32,
}

/// Callers have interrupts masked.
pub struct RangeLocks {
    buckets: [Padded<SpinMutex<Bucket>>; BUCKET_COUNT],
    /// Each bucket's sentinel, then for each CPU its wide slots and its requests' nodes.
    nodes: Array<Node>,
    nodes_per_cpu: usize,
}

impl RangeLocks {
    pub fn new(
        wait: Wait,
        platform: &impl Platform,
        cpu_count: usize,
        request_count: u16,
    ) -> Result<Self, PlatformError> {
        let nodes_per_cpu = WIDE_SLOT_COUNT * BUCKET_COUNT + usize::from(request_count) * NARROW_NODE_COUNT;
        let create_node = |index| Node {
            next: AtomicU32::new(index as u32),
            previous: AtomicU32::new(index as u32),
            ..Node::default()
        };
        Ok(Self {
            buckets: core::array::from_fn(|_| Padded::default()),
            nodes: Array::new(wait, platform, BUCKET_COUNT + cpu_count * nodes_per_cpu, create_node)?,
            nodes_per_cpu,
        })
    }

    /// Returns the first node of a request, for ranges of up to [`MAX_NARROW_LOCK_BYTES`].
    pub fn get_narrow_node(&self, owner: LockOwner) -> u32 {
        self.get_wide_node(owner.cpu, WIDE_SLOT_COUNT) + u32::from(owner.request) * NARROW_NODE_COUNT as u32
    }

    /// Returns the first node of a wide slot, for any range.
    pub fn get_wide_node(&self, cpu: u16, slot: usize) -> u32 {
        (BUCKET_COUNT + usize::from(cpu) * self.nodes_per_cpu + slot * BUCKET_COUNT) as u32
    }

    /// Queues a lock on the nodes from `first_node`, and returns whether it was granted at once.
    /// If not, a later [`unlock`](Self::unlock) passes `owner` to its `wake`.
    #[inline(always)]
    pub fn lock(&self, owner: LockOwner, first_node: u32, range: LockRange, is_exclusive: bool) -> bool {
        if !range.is_in_one_region() {
            return self.lock_regions(owner, first_node, range, is_exclusive);
        }
        let index = range.first_bucket();
        self.nodes[first_node as usize].only_bucket.store(index as u8, Relaxed);
        let bucket = &mut *self.buckets[index].lock();
        let is_granted = self.insert_node(bucket, index, first_node, range, is_exclusive);
        if !is_granted {
            self.block_node(bucket, owner, first_node, first_node);
        }
        is_granted
    }

    #[inline(never)]
    fn lock_regions(&self, owner: LockOwner, first_node: u32, range: LockRange, is_exclusive: bool) -> bool {
        self.nodes[first_node as usize].only_bucket.store(u8::MAX, Relaxed);
        let (mut guards, mut is_granted) = (Vec::<_, BUCKET_COUNT>::new(), true);
        for (index, node) in range.iter_buckets().zip(first_node..) {
            let mut bucket = self.buckets[index].lock();
            if !self.insert_node(&mut bucket, index, node, range, is_exclusive) {
                self.block_node(&mut bucket, owner, first_node, node);
                is_granted = false;
            }
            guards.extend([bucket]);
        }
        is_granted
    }

    /// Appends a node to bucket `index`, and returns whether no earlier node conflicts with it.
    #[inline(always)]
    fn insert_node(&self, bucket: &mut Bucket, index: usize, node: u32, range: LockRange, is_exclusive: bool) -> bool {
        let nodes = &*self.nodes;
        let (sentinel, entry) = (&nodes[index], &nodes[node as usize]);
        if sentinel.next.load(Relaxed) == index as u32 {
            (bucket.start, bucket.end) = (u64::MAX, 0);
        }
        let may_conflict =
            (is_exclusive || bucket.exclusive_count != 0) && range.start < bucket.end && bucket.start < range.end;
        (bucket.start, bucket.end) = (bucket.start.min(range.start), bucket.end.max(range.end));
        let is_granted =
            !may_conflict || !self.has_conflict(sentinel.next.load(Relaxed), index as u32, range, is_exclusive);
        let previous = sentinel.previous.load(Relaxed);
        entry.start.store(range.start, Relaxed);
        entry.end.store(range.end, Relaxed);
        entry.is_exclusive.store(is_exclusive, Relaxed);
        entry.next.store(index as u32, Relaxed);
        entry.previous.store(previous, Relaxed);
        nodes[previous as usize].next.store(node, Relaxed);
        sentinel.previous.store(node, Relaxed);
        bucket.exclusive_count += u32::from(is_exclusive);
        is_granted
    }

    /// Whether a node from `node` up to, but excluding, `end_node` conflicts with `range`.
    #[inline(always)]
    fn has_conflict(&self, mut node: u32, end_node: u32, range: LockRange, is_exclusive: bool) -> bool {
        let nodes = &*self.nodes;
        while node != end_node {
            let entry = &nodes[node as usize];
            if entry.conflicts_with(range, is_exclusive) {
                return true;
            }
            node = entry.next.load(Relaxed);
        }
        false
    }

    #[cold]
    fn block_node(&self, bucket: &mut Bucket, owner: LockOwner, first_node: u32, node: u32) {
        let entry = &self.nodes[node as usize];
        entry.is_blocked.store(true, Relaxed);
        entry.owner.store(u32::from(owner.cpu) << 16 | u32::from(owner.request), Relaxed);
        entry.first_node.store(first_node, Relaxed);
        self.nodes[first_node as usize].pending_count.fetch_add(1, AcqRel);
        bucket.blocked_count += 1;
    }

    /// Releases the granted lock at `first_node`, and calls `wake` for each lock that this grants.
    #[inline(always)]
    pub fn unlock(&self, first_node: u32, wake: impl Fn(LockOwner)) {
        let entry = &self.nodes[first_node as usize];
        match usize::from(entry.only_bucket.load(Relaxed)) {
            index @ ..BUCKET_COUNT => self.remove_node(index, first_node, &wake),
            _ => self.unlock_regions(first_node, entry.range(), &wake),
        }
    }

    #[inline(never)]
    fn unlock_regions(&self, first_node: u32, range: LockRange, wake: &dyn Fn(LockOwner)) {
        range.iter_buckets().zip(first_node..).for_each(|(index, node)| self.remove_node(index, node, wake));
    }

    #[inline(always)]
    fn remove_node(&self, index: usize, node: u32, wake: &dyn Fn(LockOwner)) {
        let (nodes, mutex) = (&*self.nodes, &self.buckets[index]);
        let (entry, bucket) = (&nodes[node as usize], &mut *mutex.lock());
        let (previous, next) = (entry.previous.load(Relaxed), entry.next.load(Relaxed));
        nodes[previous as usize].next.store(next, Relaxed);
        nodes[next as usize].previous.store(previous, Relaxed);
        bucket.exclusive_count -= u32::from(entry.is_exclusive.load(Relaxed));
        if bucket.blocked_count != 0 {
            self.unblock_successors(bucket, index, entry, wake);
        }
    }

    #[cold]
    fn unblock_successors(&self, bucket: &mut Bucket, index: usize, removed: &Node, wake: &dyn Fn(LockOwner)) {
        let (head, mut node) = (self.nodes[index].next.load(Relaxed), removed.next.load(Relaxed));
        while node != index as u32 {
            let entry = &self.nodes[node as usize];
            let (range, is_exclusive) = (entry.range(), entry.is_exclusive.load(Relaxed));
            if entry.is_blocked.load(Relaxed)
                && removed.conflicts_with(range, is_exclusive)
                && !self.has_conflict(head, node, range, is_exclusive)
            {
                entry.is_blocked.store(false, Relaxed);
                bucket.blocked_count -= 1;
                if self.nodes[entry.first_node.load(Relaxed) as usize].pending_count.fetch_sub(1, AcqRel) == 1 {
                    let owner = entry.owner.load(Relaxed);
                    wake(LockOwner { cpu: (owner >> 16) as u16, request: owner as u16 });
                }
            }
            node = entry.next.load(Relaxed);
        }
    }
}
