//! Interrupts and exceptions. Each kind has its own stack on each CPU, and handlers never nest.
#![expect(unsafe_code, reason = "programs the CPU and the interrupt controllers")]

pub(crate) mod apic;
mod exceptions;
mod isa;
mod tables;
mod vectors;

use core::arch::asm;

use bareib_platform::sync::InterruptMask;
use x86_64::instructions::interrupts;

pub(crate) use self::isa::{Trigger, route_isa};
pub(crate) use self::vectors::{Source, attach, detach};
use crate::memory::{self, OutOfMemory};

/// The kernel's way to mask interrupts, for a [`Lock`](bareib_platform::sync::Lock) or a
/// [`Signal`](bareib_platform::sync::Signal).
#[derive(Clone, Copy, Debug)]
pub struct Mask;

// SAFETY: with the interrupt flag clear only exceptions come, and those never return.
unsafe impl InterruptMask for Mask {
    #[inline(always)]
    fn mask() -> bool {
        let were_enabled = interrupts::are_enabled();
        interrupts::disable();
        were_enabled
    }

    #[inline(always)]
    unsafe fn unmask() {
        interrupts::enable();
    }
}

/// Whether the caller runs in an interrupt handler.
pub fn in_interrupt() -> bool {
    // The stack tells, which costs the entry code nothing.
    let stack_pointer: u64;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) stack_pointer, options(nomem, nostack, preserves_flags)) };
    memory::own_stacks().is_some_and(|stacks| stacks.interrupt.contains(stack_pointer))
}

/// Makes the machine and its first CPU ready for interrupts, with every source masked. It is called once, after `acpi::init`.
pub(crate) unsafe fn init() -> Result<(), OutOfMemory> {
    isa::mask_all_lines();
    // SAFETY: the caller's promise.
    unsafe { init_cpu() }
}

/// Does that for this CPU, which has its stacks. Each CPU calls it once, with interrupts masked.
pub(crate) unsafe fn init_cpu() -> Result<(), OutOfMemory> {
    // SAFETY: the caller's promise.
    unsafe { tables::load(memory::own_stacks().expect("a CPU gets its stacks first")) };
    apic::init()
}
