//! Running a test's code in interrupt context.
#![expect(unsafe_code, reason = "builds a waker")]

use core::sync::atomic::{AtomicBool, Ordering};
use core::task::{RawWaker, RawWakerVTable, Waker};

use bareib_kernel::{Mask, SystemClock};
use bareib_verbs::Wait;
use bareib_verbs::sync::Signal;
use bareib_verbs::time::Clock;

static VTABLE: RawWakerVTable = RawWakerVTable::new(|work| RawWaker::new(work, &VTABLE), wake, wake, |_| ());
static DONE: AtomicBool = AtomicBool::new(false);
static FINISHED: Signal<Mask> = Signal::new();

fn wake(work: *const ()) {
    // SAFETY: the waker's data is always such a function.
    (unsafe { core::mem::transmute::<*const (), fn()>(work) })();
    DONE.store(true, Ordering::Release);
    FINISHED.notify();
}

/// Has the timer's interrupt handler call `work`, and waits until it has.
pub async fn in_timer_interrupt(wait: Wait, work: fn()) {
    // SAFETY: the table's functions take a function pointer, which is valid anywhere.
    SystemClock.wake_at(SystemClock.now(), &unsafe { Waker::new(work as *const (), &VTABLE) });
    FINISHED.until(wait, || DONE.swap(false, Ordering::Acquire).then_some(())).await;
}
