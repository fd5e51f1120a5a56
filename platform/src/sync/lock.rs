//! A spin lock that tasks and interrupt handlers can share.
#![expect(unsafe_code, reason = "masking interrupts is the system's promise")]

use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

use spin::mutex::{SpinMutex, SpinMutexGuard};

/// How a system keeps interrupts away from the current CPU.
///
/// # Safety
///
/// No handler starts on this CPU between [`mask`](Self::mask) and [`unmask`](Self::unmask).
pub unsafe trait InterruptMask: 'static {
    /// Masks interrupts, and tells whether they were enabled.
    fn mask() -> bool;

    /// Enables interrupts.
    ///
    /// # Safety
    ///
    /// This undoes a call of [`mask`](Self::mask) that returned true.
    unsafe fn unmask();
}

/// Keeps interrupts masked while it lives.
pub struct Masked<M: InterruptMask> {
    were_enabled: bool,
    this_cpu: PhantomData<*const M>,
}

impl<M: InterruptMask> Masked<M> {
    /// Masks interrupts on the current CPU.
    #[inline(always)]
    pub fn new() -> Self {
        Self { were_enabled: M::mask(), this_cpu: PhantomData }
    }
}

impl<M: InterruptMask> Default for Masked<M> {
    fn default() -> Self {
        Self::new()
    }
}

impl<M: InterruptMask> Drop for Masked<M> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.were_enabled {
            // SAFETY: `new` found them enabled.
            unsafe { M::unmask() }
        }
    }
}

/// A spin lock that masks interrupts while it is held, so that a handler never finds its own
/// CPU holding it.
///
/// Release locks in the reverse order of taking them, and hold none across an `await`.
pub struct Lock<M, T: ?Sized> {
    mask: PhantomData<fn() -> M>,
    mutex: SpinMutex<T>,
}

impl<M, T> Lock<M, T> {
    /// A lock around `value`.
    pub const fn new(value: T) -> Self {
        Self { mask: PhantomData, mutex: SpinMutex::new(value) }
    }
}

impl<M, T: Default> Default for Lock<M, T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<M: InterruptMask, T: ?Sized> Lock<M, T> {
    /// Masks interrupts and takes the lock.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, M, T> {
        let masked = Masked::new();
        Guard { value: self.acquire(), _masked: masked }
    }

    /// Masks interrupts and takes the lock if it is free. Otherwise returns `None` with the interrupt mask restored.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, M, T>> {
        let masked = Masked::new();
        Some(Guard { value: self.mutex.try_lock()?, _masked: masked })
    }

    /// Frees the lock, for the sake of a crash report.
    ///
    /// # Safety
    ///
    /// Its holder, if any, never runs again, and cannot have left the value invalid.
    pub unsafe fn force_unlock(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.mutex.force_unlock() }
    }

    /// Takes the lock while interrupts are masked already.
    #[inline(always)]
    pub fn lock_while<'a>(&'a self, _: &'a Masked<M>) -> SpinMutexGuard<'a, T> {
        self.acquire()
    }

    #[inline(always)]
    fn acquire(&self) -> SpinMutexGuard<'_, T> {
        if let Some(held) = self.mutex.try_lock() { held } else { self.contend() }
    }

    #[cold]
    #[inline(never)]
    fn contend(&self) -> SpinMutexGuard<'_, T> {
        self.mutex.lock()
    }
}

/// A held [`Lock`].
pub struct Guard<'a, M: InterruptMask, T: ?Sized> {
    // Fields drop in this order: the lock is free before an interrupt can come.
    value: SpinMutexGuard<'a, T>,
    _masked: Masked<M>,
}

impl<M: InterruptMask, T: ?Sized> Deref for Guard<'_, M, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<M: InterruptMask, T: ?Sized> DerefMut for Guard<'_, M, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

// SAFETY: the closure runs only while the lock is held.
unsafe impl<M: InterruptMask> maitake_sync::blocking::ScopedRawMutex for Lock<M, ()> {
    fn try_with_lock<R>(&self, f: impl FnOnce() -> R) -> Option<R> {
        self.try_lock().map(|_held| f())
    }

    fn with_lock<R>(&self, f: impl FnOnce() -> R) -> R {
        let _held = self.lock();
        f()
    }

    fn is_locked(&self) -> bool {
        self.mutex.is_locked()
    }
}
