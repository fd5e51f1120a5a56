//! Interrupt entry and masking.
#![expect(unsafe_code, reason = "watches registers")]

use core::arch::asm;
use core::hint::{black_box, spin_loop};
use core::sync::atomic::{AtomicBool, Ordering};

use bareib_guest_tests::in_timer_interrupt;
use bareib_kernel::{Mask, SystemClock, in_interrupt};
use bareib_verbs::Wait;
use bareib_verbs::sync::Lock;
use bareib_verbs::time::{Clock, Duration};
use embassy_futures::poll_once;
use x86_64::instructions::interrupts;

static RAN: AtomicBool = AtomicBool::new(false);

fn note() {
    assert!(in_interrupt() && !interrupts::are_enabled());
    let aligned = 0u128;
    assert!((black_box(&raw const aligned)).is_aligned(), "the stack is not aligned");
    RAN.store(true, Ordering::Relaxed);
}

pub async fn handlers_have_their_own_context(wait: Wait) {
    in_timer_interrupt(wait, note).await;
    assert!(RAN.load(Ordering::Relaxed) && !in_interrupt() && interrupts::are_enabled());
}

pub async fn a_lock_holds_them_back(wait: Wait) {
    let (outer, inner) = (Lock::<Mask, ()>::new(()), Lock::<Mask, ()>::new(()));
    let held = outer.lock();
    assert!(poll_once(in_timer_interrupt(wait, note)).is_pending());
    drop(inner.lock());
    let end = SystemClock.now() + Duration::from_millis(20);
    while SystemClock.now() < end {}
    assert!(!RAN.load(Ordering::Relaxed));
    drop(held);
    while !RAN.load(Ordering::Relaxed) {
        spin_loop();
    }
}

pub async fn registers_survive(wait: Wait) {
    fn clobber() {
        // SAFETY: it writes only registers that it declares.
        unsafe { asm!(".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11", r"mov \r, 0", ".endr", clobber_abi("C")) };
        note();
    }

    interrupts::disable();
    assert!(poll_once(in_timer_interrupt(wait, clobber)).is_pending());
    let mut values = [1u64, 2, 3, 4, 5, 6, 7, 8, 9];
    let [rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11] = &mut values;
    // SAFETY: it waits for the interrupt and changes nothing.
    unsafe {
        asm!(
            "sti",
            "hlt",
            inout("rax") * rax,
            inout("rcx") * rcx,
            inout("rdx") * rdx,
            inout("rsi") * rsi,
            inout("rdi") * rdi,
            inout("r8") * r8,
            inout("r9") * r9,
            inout("r10") * r10,
            inout("r11") * r11
        );
    }
    assert!(RAN.load(Ordering::Relaxed));
    assert_eq!(values, [1, 2, 3, 4, 5, 6, 7, 8, 9]);
}
