//! The CPUs. The first runs the tasks; the others halt, and take interrupts.
#![expect(unsafe_code, reason = "keeps each CPU's number in its GS segment")]

mod launch;

use core::arch::asm;
use core::arch::x86_64::__cpuid;
use core::hint::spin_loop;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

use bareib_platform::MAX_CPUS;
use bareib_platform::time::{Clock, Duration};
use x86_64::VirtAddr;
use x86_64::instructions::{hlt, interrupts};
use x86_64::registers::model_specific::GsBase;

pub(crate) use self::launch::{landing_page, start_others};
use crate::SystemClock;
use crate::interrupts::apic::{self, Message};

const CPUID_FEATURES: u32 = 1;
const TIME_TO_STOP: Duration = Duration::from_secs(1);

static NUMBERS: [usize; MAX_CPUS] = [0, 1, 2, 3, 4, 5, 6, 7];
static COUNT: AtomicUsize = AtomicUsize::new(1);
static APIC_IDS: [AtomicU8; MAX_CPUS] = [const { AtomicU8::new(0) }; _];
static STOPPED: [AtomicBool; MAX_CPUS] = [const { AtomicBool::new(false) }; _];

/// A bit of the features that CPUID gives in ECX.
pub(crate) enum Feature {
    X2Apic = 21,
    Hypervisor = 31,
}

pub(crate) fn has(feature: Feature) -> bool {
    __cpuid(CPUID_FEATURES).ecx & 1 << feature as u32 != 0
}

/// How many CPUs are running. They have all started before the program does.
#[inline]
pub fn cpu_count() -> usize {
    COUNT.load(Acquire)
}

/// The CPU that the caller runs on, below [`cpu_count`]. Tasks run on CPU 0.
#[inline]
pub fn current_cpu() -> usize {
    let number: usize;
    // SAFETY: each CPU begins with `set_number`, after which the word there never changes.
    unsafe { asm!("mov {}, gs:[0]", out(reg) number, options(pure, readonly, nostack, preserves_flags)) };
    // This spares the callers their bounds checks.
    number % MAX_CPUS
}

pub(crate) fn set_number(cpu: usize) {
    GsBase::write(VirtAddr::from_ptr(&NUMBERS[cpu]));
}

/// `cpu` as the destination of an interrupt, if eight bits can name it.
pub(crate) fn apic_id(cpu: usize) -> Option<u8> {
    if cpu == current_cpu() { apic::id() } else { Some(APIC_IDS[cpu].load(Relaxed)) }
}

/// Raises `vector` on `cpu`, in a machine that has several.
pub(crate) fn interrupt(cpu: usize, vector: u8) {
    apic::send(APIC_IDS[cpu].load(Relaxed), Message::Vector(vector));
}

/// Masks interrupts, and stops every other CPU for good, wherever it is.
///
/// If another CPU has called this first, it is the caller that stops.
pub(crate) fn stop_others() {
    const NOBODY: usize = usize::MAX;
    static LAST_STANDING: AtomicUsize = AtomicUsize::new(NOBODY);

    interrupts::disable();
    let this = current_cpu();
    if LAST_STANDING.compare_exchange(NOBODY, this, Relaxed, Relaxed).is_err_and(|other| other != this) {
        STOPPED[this].store(true, Release);
        loop {
            hlt();
        }
    }
    // Like any exception, this leads to a crash, and so to the lines above.
    let others = || (0..cpu_count()).filter(|cpu| *cpu != this);
    others().for_each(|cpu| apic::send(APIC_IDS[cpu].load(Relaxed), Message::NonMaskable));
    spin_until(TIME_TO_STOP, || others().all(|cpu| STOPPED[cpu].load(Acquire)));
}

/// Tells whether `done` came true within `limit`.
pub(crate) fn spin_until(limit: Duration, done: impl Fn() -> bool) -> bool {
    let deadline = SystemClock.now() + limit;
    while !done() && SystemClock.now() < deadline {
        spin_loop();
    }
    done()
}
