//! Stopping the machine.
#![expect(unsafe_code, reason = "writes to QEMU's exit port")]

use core::fmt::{Arguments, Display};
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicBool, Ordering};

use bareib_platform::Interrupt;
use spin::Once;
use x86_64::instructions::hlt;
use x86_64::instructions::port::Port;

use crate::cpus::{self, Feature};
use crate::{console, current_cpu, pci, println, reboot};

/// Where QEMU's `isa-debug-exit` listens. It turns a value v into the exit status 2v + 1.
const EXIT_PORT: u16 = 0xf4;

static LAST_WORDS: Once<fn(&Interrupt)> = Once::new();

/// How a program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// QEMU exits with status 33.
    Passed = 0x10,
    /// QEMU exits with status 35.
    Failed = 0x11,
}

impl Outcome {
    /// The outcome that `result` stands for. An error is printed as one line.
    pub fn report(result: Result<(), impl Display>) -> Self {
        let Err(error) = result else { return Self::Passed };
        println!("error: {error}");
        Self::Failed
    }
}

/// Has `print` run after the report of a panic, an exception or a failed program. Only the first call counts.
///
/// Any lock may be held for good by then, so it must wait for none. Printing is safe.
pub fn set_last_words(print: fn(&Interrupt)) {
    LAST_WORDS.call_once(|| print);
}

/// Leaves the caller as all that still runs or reaches memory, with the console to itself.
fn take_over() {
    // The other CPUs go first, since one might turn a device on again.
    cpus::stop_others();
    // SAFETY: whoever was printing, or configuring a function, never runs again.
    unsafe {
        pci::stop_dma();
        console::seize();
    }
}

/// Stops all DMA, and ends QEMU if it has the exit device. Any other machine halts for good.
///
/// A failure first has its [last words](set_last_words), and [reboots](crate::set_on_panic) instead if it is meant to.
pub fn exit(outcome: Outcome) -> ! {
    take_over();
    finish(outcome)
}

/// What follows [`take_over`].
fn finish(outcome: Outcome) -> ! {
    static SPOKEN: AtomicBool = AtomicBool::new(false);

    if outcome == Outcome::Failed {
        // A crash in them leads here again.
        if let Some(print) = LAST_WORDS.get().filter(|_| !SPOKEN.swap(true, Ordering::Relaxed)) {
            // SAFETY: interrupts are masked for good.
            print(&unsafe { Interrupt::new() });
        }
        reboot::if_wanted();
    }
    console::drain();
    if cpus::has(Feature::Hypervisor) {
        // SAFETY: in a virtual machine this port is the exit device or nothing.
        unsafe { Port::new(EXIT_PORT).write(outcome as u32) };
    }
    loop {
        hlt();
    }
}

/// Reports a panic and stops. This is the body of an image's panic handler.
pub fn panic(info: &PanicInfo) -> ! {
    match info.location() {
        Some(place) => crash(format_args!("panicked at {place}: {}", info.message())),
        None => crash(format_args!("panicked: {}", info.message())),
    }
}

/// Prints `report` and stops, whatever the CPUs were in the middle of.
pub(crate) fn crash(report: Arguments) -> ! {
    static CRASHED: AtomicBool = AtomicBool::new(false);

    take_over();
    if CRASHED.swap(true, Ordering::Relaxed) {
        println!("crashed while reporting a crash");
    } else if current_cpu() != 0 {
        println!("CPU {}: {report}", current_cpu());
    } else {
        println!("{report}");
    }
    finish(Outcome::Failed)
}
