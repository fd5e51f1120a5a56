//! MSI-X.

use core::array;
use core::sync::atomic::{AtomicU32, Ordering};

use bareib_kernel::{Mask, SystemClock, in_interrupt, memory};
use bareib_verbs::platform::{InterruptHandler, Platform, PlatformError};
use bareib_verbs::sync::Signal;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Interrupt, Wait};

use crate::nvme::Nvme;
use crate::{COMMAND, NVME, enable};

/// QEMU's controller has this many vectors, which is more than the kernel has room for.
const NVME_VECTORS: u16 = 65;
/// Where QEMU's controller has the control word of its PCI Express capability.
const DEVICE_CONTROL: u16 = 0x88;
const RESET_FUNCTION: u32 = 1 << 15;

struct Counter {
    count: AtomicU32,
    changed: Signal<Mask>,
}

static FIRST: Counter = Counter::new();
static SECOND: Counter = Counter::new();

impl Counter {
    const fn new() -> Self {
        Self { count: AtomicU32::new(0), changed: Signal::new() }
    }

    fn get(&self) -> u32 {
        self.count.load(Ordering::Relaxed)
    }

    async fn reaches(&self, wait: Wait, count: u32) {
        self.changed.until(wait, || (self.get() == count).then_some(())).await;
    }
}

impl InterruptHandler for Counter {
    fn interrupt(&self, _: &Interrupt) {
        assert!(in_interrupt());
        self.count.fetch_add(1, Ordering::Relaxed);
        self.changed.notify();
    }
}

pub async fn vectors_reach_their_handlers(wait: Wait) {
    let function = enable(wait, NVME);
    assert_eq!(function.attach_interrupt(wait, NVME_VECTORS, &FIRST), Err(PlatformError::NoVector(NVME_VECTORS)));
    // The timer has one of the kernel's 64, and the controller's vector 0 gets the last.
    for vector in (0..63).rev() {
        function.attach_interrupt(wait, vector, if vector == 0 { &FIRST } else { &SECOND }).unwrap();
    }
    assert_eq!(function.attach_interrupt(wait, 63, &SECOND), Err(PlatformError::NoVector(63)));
    let mut nvme = Nvme::start(wait, &function);
    for count in 1..=3 {
        nvme.identify(wait).await;
        FIRST.reaches(wait, count).await;
    }

    function.detach_interrupt(wait, 0);
    nvme.identify(wait).await;
    SystemClock.sleep(wait, Duration::from_millis(20)).await;
    assert_eq!((FIRST.get(), SECOND.get()), (3, 0));

    // The masked vector has stayed pending.
    function.attach_interrupt(wait, 0, &SECOND).unwrap();
    SECOND.reaches(wait, 1).await;
    assert_eq!((FIRST.get(), memory::usage().allocations_in_interrupts), (3, 0));
}

pub async fn attaching_works_again_after_a_reset(wait: Wait) {
    let function = enable(wait, NVME);
    let header: [u32; 16] = array::from_fn(|word| function.read_config(4 * word as u16));
    for count in 1..=3 {
        // More often than there are vectors, so that a leak would show.
        (0..40).for_each(|_| function.attach_interrupt(wait, 0, &FIRST).unwrap());
        Nvme::start(wait, &function).identify(wait).await;
        FIRST.reaches(wait, count).await;

        // SAFETY: a reset only makes it decode less.
        unsafe { function.write_config(DEVICE_CONTROL, RESET_FUNCTION) };
        assert_eq!(function.read_config(COMMAND) as u16, 0, "the reset had no effect");
        assert_eq!(function.attach_interrupt(wait, 0, &FIRST), Err(PlatformError::NoVector(0)));
        for (word, &value) in header.iter().enumerate().rev() {
            // SAFETY: it gets back what it had.
            unsafe { function.write_config(4 * word as u16, value) };
        }
    }
}
