//! The lock that a device's handlers on one CPU run under.
#![expect(unsafe_code, reason = "a pass vouches for interrupt context")]

use crate::sync::{Interrupt, InterruptMask, Lock, Wait};

/// Admits one pass at a time, and holds what only a pass may touch.
pub struct Gate<M, T>(Lock<M, T>);

impl<M: InterruptMask, T> Gate<M, T> {
    pub fn new(held: T) -> Self {
        Self(Lock::new(held))
    }

    /// Runs `pass` in interrupt context, whichever context the caller is in. Never call it from a pass.
    #[inline(always)]
    pub fn pass<R>(&self, pass: impl FnOnce(&Interrupt, &mut T) -> R) -> R {
        let mut held = self.0.lock();
        // SAFETY: the lock masks interrupts, and the token ends before the lock is released.
        pass(&unsafe { Interrupt::new() }, &mut held)
    }

    /// Returns once every pass that had begun has ended.
    pub fn quiesce(&self, _: Wait) {
        drop(self.0.lock());
    }
}

/// A place for one handler.
pub struct HandlerSlot<M, H>(Lock<M, Option<H>>);

impl<M: InterruptMask, H: Copy> HandlerSlot<M, H> {
    pub fn new() -> Self {
        Self(Lock::new(None))
    }

    /// Puts `handler` in, unless the place is taken.
    #[must_use]
    pub fn fill(&self, handler: H) -> bool {
        let mut place = self.0.lock();
        let free = place.is_none();
        place.get_or_insert(handler);
        free
    }

    /// Takes the handler out, if `is_mine` knows it.
    pub fn clear(&self, is_mine: impl FnOnce(H) -> bool) {
        self.0.lock().take_if(|handler| is_mine(*handler));
    }

    pub fn get(&self) -> Option<H> {
        *self.0.lock()
    }
}
