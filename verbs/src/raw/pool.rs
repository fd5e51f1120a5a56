//! The inside of a buffer pool: a lock-free stack of headers, in front of the buffers themselves.

use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use super::{Buffer, MemoryView};
use crate::DmaAddr;
use crate::object::Key;

/// Buffers start on cache lines.
const ALIGN: usize = 64;
const NO_BUFFER: u32 = u32::MAX;

/// Whoever frees a pool's memory once nothing uses it.
pub trait Lender: Sync {
    fn give_back(&self, memory: Key);
}

/// What is known of one buffer. Only the buffer's holder touches the cells.
pub(super) struct Header {
    pub data: NonNull<u8>,
    pub address: DmaAddr,
    pub capacity: u32,
    pub len: Cell<u32>,
    /// The next buffer in the same list.
    pub next: Cell<Option<NonNull<Header>>>,
    index: u32,
    next_free: AtomicU32,
    stock: NonNull<Stock>,
}

/// What a pool's buffers share. Their headers follow it.
struct Stock {
    /// The first free buffer in the low half. The high half counts changes, so that a stale swap fails.
    free: AtomicU64,
    /// One for the pool's handle, and one for each buffer that is out.
    holders: AtomicU32,
    lender: &'static dyn Lender,
    memory: Key,
}

impl Stock {
    #[inline]
    fn with_top(old: u64, top: u32) -> u64 {
        (old | u64::from(u32::MAX)).wrapping_add(1) | u64::from(top)
    }
}

/// Drops one hold on a stock.
///
/// # Safety
///
/// The caller has that hold, and touches nothing in the pool afterwards.
#[inline]
unsafe fn let_go(stock: NonNull<Stock>) {
    // SAFETY: the hold keeps the stock alive up to the subtraction; after the last one it lives until `give_back`.
    let (lender, memory) = unsafe {
        if (*stock.as_ptr()).holders.fetch_sub(1, AcqRel) != 1 {
            return;
        }
        (stock.as_ref().lender, stock.as_ref().memory)
    };
    lender.give_back(memory);
}

/// Returns a buffer to its pool.
///
/// # Safety
///
/// The caller owns the buffer, and gives it up.
#[inline]
pub(super) unsafe fn put_back(header: NonNull<Header>) {
    // SAFETY: the buffer's hold keeps the whole pool alive until `let_go`.
    unsafe {
        let Header { index, ref next_free, stock, .. } = *header.as_ptr();
        stock.as_ref().free.update(Release, Relaxed, |old| {
            next_free.store(old as u32, Relaxed);
            Stock::with_top(old, index)
        });
        let_go(stock);
    }
}

/// The handle's hold on a pool.
pub struct Pool(NonNull<Stock>);

// SAFETY: all that is shared is atomic or constant.
unsafe impl Send for Pool {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pool {}

impl Pool {
    fn headers_end(count: u32) -> usize {
        const { assert!(size_of::<Stock>().is_multiple_of(align_of::<Header>())) };
        (size_of::<Stock>() + count as usize * size_of::<Header>()).next_multiple_of(crate::platform::PAGE_SIZE)
    }

    /// The bytes that `count` buffers of `capacity` need.
    pub fn size(count: u32, capacity: u32) -> usize {
        (count as usize)
            .saturating_mul((capacity as usize).next_multiple_of(ALIGN))
            .saturating_add(Self::headers_end(count))
    }

    /// Lays a pool out in `view`.
    ///
    /// # Safety
    ///
    /// The view starts on a page, nothing else uses it, and it stays allocated until `lender` is given `memory` back.
    pub unsafe fn new(
        view: MemoryView<'_>,
        count: u32,
        capacity: u32,
        lender: &'static dyn Lender,
        memory: Key,
    ) -> Self {
        let stock = view.part(0, Self::size(count, capacity)).as_ptr().cast::<Stock>();
        let pool = Self(stock);
        let link = |index| if index < count { index } else { NO_BUFFER };
        // SAFETY: `size` left room for the stock and each header, and the memory is ours alone.
        unsafe {
            stock.write(Stock { free: AtomicU64::new(link(0).into()), holders: AtomicU32::new(1), lender, memory });
            for index in 0..count {
                let offset = Self::headers_end(count) + index as usize * (capacity as usize).next_multiple_of(ALIGN);
                let data = view.part(offset, capacity as usize);
                pool.header(index).write(Header {
                    data: data.as_ptr(),
                    address: data.address(),
                    capacity,
                    len: Cell::new(0),
                    next: Cell::new(None),
                    index,
                    next_free: AtomicU32::new(link(index + 1)),
                    stock,
                });
            }
        }
        pool
    }

    /// # Safety
    ///
    /// The pool has a buffer `index`.
    #[inline]
    unsafe fn header(&self, index: u32) -> NonNull<Header> {
        // SAFETY: the caller's promise.
        unsafe { self.0.add(1).cast::<Header>().add(index as usize) }
    }

    #[inline]
    fn stock(&self) -> &Stock {
        // SAFETY: this handle's hold keeps it alive.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn take(&self) -> Option<Buffer> {
        let pop = |old: u64| {
            // SAFETY: the stack holds only indices of this pool, and only an atomic field is borrowed.
            let below = (old as u32 != NO_BUFFER).then(|| unsafe { &(*self.header(old as u32).as_ptr()).next_free })?;
            Some(Stock::with_top(old, below.load(Relaxed)))
        };
        let top = self.stock().free.try_update(Acquire, Acquire, pop).ok()?;
        self.stock().holders.fetch_add(1, Relaxed);
        // SAFETY: popping it made the buffer ours, and it now has its hold.
        Some(unsafe { Buffer::fresh(self.header(top as u32)) })
    }

    /// How many buffers are out.
    pub fn taken(&self) -> usize {
        self.stock().holders.load(Acquire) as usize - 1
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: this is the handle's hold.
        unsafe { let_go(self.0) }
    }
}
