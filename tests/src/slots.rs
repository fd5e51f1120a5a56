//! Keeps the number of QEMUs down to twice the number of cores: machines that talk to each other mostly take turns.

use std::num::NonZero;
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

pub(crate) struct Slots {
    pub(crate) total: usize,
    taken: Mutex<usize>,
    released: Condvar,
}

impl Slots {
    pub(crate) fn two_for_each_core() -> Self {
        let total = 2 * thread::available_parallelism().map_or(1, NonZero::get);
        Self { total, taken: Mutex::new(0), released: Condvar::new() }
    }

    /// Runs `work`, which must not panic, once `count` slots are free. More than exist means all.
    pub(crate) fn with<T>(&self, count: usize, work: impl FnOnce() -> T) -> T {
        let count = count.min(self.total);
        let lock = || self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        let is_crowded = |taken: &mut usize| *taken + count > self.total;
        *self.released.wait_while(lock(), is_crowded).unwrap_or_else(PoisonError::into_inner) += count;
        let output = work();
        *lock() -= count;
        self.released.notify_all();
        output
    }
}
