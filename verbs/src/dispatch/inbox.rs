//! Notices that one CPU leaves for another, without a lock.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::sync::AtomicU32;

const END: u32 = u32::MAX;

/// An object's notices. It is in an inbox for as long as it has any.
#[derive(Default)]
pub struct Notices {
    count: AtomicU32,
    next: AtomicU32,
}

/// A stack of the objects that have notices, by index. It is only ever emptied whole.
pub struct Inbox(AtomicU32);

impl Inbox {
    pub fn new() -> Self {
        Self(AtomicU32::new(END))
    }

    /// Leaves a notice for object `index`. True means that the inbox was empty, so its CPU must be interrupted.
    #[must_use]
    pub fn post(&self, index: u32, notices: &Notices) -> bool {
        if notices.count.fetch_add(1, AcqRel) != 0 {
            return false;
        }
        let mut top = END;
        loop {
            notices.next.store(top, Relaxed);
            match self.0.compare_exchange(top, index, Release, Relaxed) {
                Ok(_) => return top == END,
                Err(found) => top = found,
            }
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.load(Relaxed) == END
    }

    /// Calls `deliver` once for each notice so far. `notices_of` finds an object's by its index.
    pub fn take<'a>(&self, notices_of: impl Fn(u32) -> &'a Notices, mut deliver: impl FnMut(u32)) {
        let mut index = self.0.swap(END, Acquire);
        while index != END {
            let notices = notices_of(index);
            // Once its count is zero, the object can be posted again, and linked elsewhere.
            let next = notices.next.load(Relaxed);
            (0..notices.count.swap(0, AcqRel)).for_each(|_| deliver(index));
            index = next;
        }
    }
}
