//! Starting the machine again after a failure.
#![expect(unsafe_code, reason = "resets the machine")]

use core::arch::asm;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use bareib_platform::time::Duration;
use spin::Once;
use x86_64::VirtAddr;
use x86_64::instructions::port::Port;
use x86_64::instructions::tables::lidt;
use x86_64::structures::DescriptorTablePointer;

use crate::acpi::{self, ResetRegister};
use crate::start::StartError;
use crate::{argument, console, cpus, println};

/// The reset control of a PC's chip set: the first value chooses a hard reset, and the second starts it.
const RESET_CONTROL: u16 = 0xcf9;
const HARD_RESET: [u8; 2] = [0x02, 0x06];
/// How long one way to reset is given before the next is tried.
const TIME_TO_RESET: Duration = Duration::from_secs(1);
const USUAL_PAUSE: u16 = 10;
const NEVER: u32 = u32::MAX;

/// The seconds before a reboot.
static PAUSE: AtomicU32 = AtomicU32::new(NEVER);
/// Found at boot, because reading ACPI's tables takes locks.
static REGISTER: Once<Option<ResetRegister>> = Once::new();

/// What follows the report of a panic, an exception or a failed program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnPanic {
    /// The machine stops for good.
    Halt,
    /// It is reset.
    Reboot {
        /// How long the report stays to be read.
        seconds: u16,
    },
}

impl OnPanic {
    fn parse(text: &str) -> Option<Self> {
        match text {
            "halt" => Some(Self::Halt),
            "reboot" => Some(Self::Reboot { seconds: USUAL_PAUSE }),
            _ => Some(Self::Reboot { seconds: text.strip_prefix("reboot,")?.parse().ok()? }),
        }
    }
}

/// Chooses what follows a failure from now on. At the start that is what `on_panic=` says, or else to halt.
pub fn set_on_panic(choice: OnPanic) {
    PAUSE.store(if let OnPanic::Reboot { seconds } = choice { seconds.into() } else { NEVER }, Relaxed);
}

/// It needs ACPI's tables and the clock.
pub(crate) fn init() -> Result<(), StartError> {
    REGISTER.call_once(acpi::reset_register);
    argument("on_panic").map_or(Some(OnPanic::Halt), OnPanic::parse).map(set_on_panic).ok_or(StartError::BadOnPanic)
}

/// Returns only if the machine is to halt. Nothing else may be running.
pub(crate) fn if_wanted() {
    let seconds = PAUSE.load(Relaxed);
    if seconds == NEVER {
        return;
    }
    println!("rebooting in {seconds} s");
    pause(Duration::from_secs(seconds.into()));
    // SAFETY: each of these resets the machine or does nothing, and no memory is in use any more.
    unsafe {
        if let Some(&Some(register)) = REGISTER.get() {
            attempt("ACPI's register", || match register {
                ResetRegister::Port(port, value) => Port::new(port).write(value),
                ResetRegister::Memory(address, value) => (address as *mut u8).write_volatile(value),
            });
        }
        attempt("port 0xcf9", || HARD_RESET.into_iter().for_each(|value| Port::new(RESET_CONTROL).write(value)));
        attempt("a triple fault", || {
            lidt(&DescriptorTablePointer { limit: 0, base: VirtAddr::zero() });
            asm!("ud2", options(nomem, nostack));
        });
    }
}

fn attempt(way: &str, reset: impl FnOnce()) {
    println!("resetting by {way}");
    console::drain();
    reset();
    pause(TIME_TO_RESET);
}

fn pause(time: Duration) {
    cpus::spin_until(time, || false);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_word_takes_three_forms_and_no_other() {
        assert_eq!(OnPanic::parse("halt"), Some(OnPanic::Halt));
        assert_eq!(OnPanic::parse("reboot"), Some(OnPanic::Reboot { seconds: 10 }));
        assert_eq!(OnPanic::parse("reboot,0"), Some(OnPanic::Reboot { seconds: 0 }));
        assert!(["", "reboot,", "reboot,-1", "reboot,65536", "halt,1"].map(OnPanic::parse) == [None; 5]);
    }
}
