//! How a lock masks and restores interrupts.
#![expect(unsafe_code, reason = "the test implements the interrupt mask")]

use std::cell::Cell;

use bareib_platform::sync::{InterruptMask, Lock};

thread_local!(static INTERRUPTS_ENABLED: Cell<bool> = const { Cell::new(true) });

struct ThreadMask;

// SAFETY: the test has no interrupt handlers.
unsafe impl InterruptMask for ThreadMask {
    fn mask() -> bool {
        INTERRUPTS_ENABLED.replace(false)
    }

    unsafe fn unmask() {
        INTERRUPTS_ENABLED.set(true);
    }
}

#[test]
fn try_lock_masks_interrupts_until_the_guard_drops() {
    let lock = Lock::<ThreadMask, _>::new(7);
    let guard = lock.try_lock().unwrap();
    assert_eq!(*guard, 7);
    assert!(lock.try_lock().is_none());
    assert!(!INTERRUPTS_ENABLED.get());
    drop(guard);
    assert!(INTERRUPTS_ENABLED.get());
}

#[test]
fn a_failed_try_lock_restores_interrupts() {
    let lock = Lock::<ThreadMask, _>::new(());
    let _guard = lock.lock();
    std::thread::scope(|scope| {
        scope.spawn(|| assert!(lock.try_lock().is_none() && INTERRUPTS_ENABLED.get()));
    });
}
