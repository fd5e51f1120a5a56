//! How a handler wakes tasks.

use maitake_sync::WaitQueue;

use super::{InterruptMask, Lock, Wait};

/// Tells any number of tasks that some shared state has changed.
pub struct Signal<M: InterruptMask>(WaitQueue<Lock<M, ()>>);

impl<M: InterruptMask> Signal<M> {
    /// A signal that nobody waits for.
    pub const fn new() -> Self {
        Self(WaitQueue::new_with_raw_mutex(Lock::new(())))
    }

    /// Makes every waiting task look again. Call it after the change, from any context.
    pub fn notify(&self) {
        self.0.wake_all();
    }

    /// Calls `check` now and after each [`notify`](Self::notify), until it gives a value.
    pub async fn until<T>(&self, _: Wait, mut check: impl FnMut() -> Option<T>) -> T {
        loop {
            // The only error is a closed queue, and nothing closes this one.
            if let Ok(value) = self.0.wait_for_value(&mut check).await {
                return value;
            }
        }
    }
}

impl<M: InterruptMask> Default for Signal<M> {
    fn default() -> Self {
        Self::new()
    }
}
