//! Ways to end that the runner must not take for a pass.
#![expect(unsafe_code, reason = "abuses the machine")]

use core::future::pending;

use bareib_kernel::{Outcome, exit, println};
use bareib_verbs::Wait;
use bareib_verbs::platform::{Platform, Registers};
use x86_64::VirtAddr;
use x86_64::instructions::interrupts::int3;
use x86_64::instructions::port::Port;
use x86_64::instructions::tables::lidt;
use x86_64::structures::DescriptorTablePointer;

use crate::cards;

pub async fn hangs(_: Wait) {
    pending().await
}

pub async fn gives_an_error(_: Wait) -> Result<(), &'static str> {
    Err("as it was told to")
}

pub async fn exits_early(_: Wait) {
    exit(Outcome::Passed)
}

pub async fn fails_after_passing(_: Wait) {
    println!("passed endings::fails_after_passing");
    exit(Outcome::Failed)
}

pub async fn triple_faults(_: Wait) {
    // SAFETY: the machine resets at the next instruction.
    unsafe { lidt(&DescriptorTablePointer { limit: 0, base: VirtAddr::zero() }) };
    int3();
}

/// QEMU then exits with status 0.
pub async fn powers_off(_: Wait) {
    const Q35_POWER_CONTROL: u16 = 0x604;
    const SLEEP_NOW: u16 = 1 << 13;
    // SAFETY: the machine stops.
    unsafe { Port::new(Q35_POWER_CONTROL).write(SLEEP_NOW) };
    pending().await
}

/// The guest notices nothing and passes.
pub async fn misuses_the_card(wait: Wait) {
    const NO_REGISTER: usize = 0x1230;
    let (card, registers) = cards::all(wait).next().unwrap();
    registers.write32(NO_REGISTER, [0xff; 4]);
    // The write may be posted, and the read waits for it.
    card.read_config(0);
}
