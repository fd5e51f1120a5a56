//! Interrupt pins, on the shared lines that the machine's firmware has wired them to.

use bareib_platform::{Interrupt, InterruptHandler};
use heapless::Vec;
use pci_types::{CommandRegister, PciAddress};

use super::config::Config;
use crate::Lock;
use crate::interrupts::{Trigger, route_isa};

/// Its low byte is the line that the firmware chose, and the next says which pin the function has.
const INTERRUPT_REGISTER: u16 = 0x3c;
const MAX_SHARERS: usize = 8;

struct Line(Lock<Vec<(PciAddress, &'static dyn InterruptHandler), MAX_SHARERS>>);

static LINES: [Line; 16] = [const { Line(Lock::new(Vec::new())) }; _];

impl InterruptHandler for Line {
    /// Nothing says which function asserts the line, so each is asked.
    fn interrupt(&self, interrupt: &Interrupt) {
        self.0.lock().iter().for_each(|(_, handler)| handler.interrupt(interrupt));
    }
}

pub(super) fn attach(config: Config, handler: &'static dyn InterruptHandler) -> Option<()> {
    detach(config);
    let [irq, pin, ..] = config.get(INTERRUPT_REGISTER).to_le_bytes();
    // Line 0 is the timer's, so it means that no firmware has been here.
    let line = LINES.get(usize::from(irq)).filter(|_| irq != 0 && pin != 0)?;
    let mut sharers = line.0.lock();
    sharers.push((config.address, handler)).ok()?;
    let routed = if sharers.len() == 1 { route_isa(irq, Trigger::Level, line) } else { Some(()) };
    match routed {
        Some(()) => set_disabled(config, false),
        None => sharers.clear(),
    }
    routed
}

/// The pin is disabled first: asserted with nobody to serve it, it would interrupt for ever.
pub(super) fn detach(config: Config) {
    set_disabled(config, true);
    LINES.iter().for_each(|line| line.0.lock().retain(|(sharer, _)| *sharer != config.address));
}

fn set_disabled(config: Config, disabled: bool) {
    let mut command = config.command();
    command.set(CommandRegister::INTERRUPT_DISABLE, disabled);
    // SAFETY: only this bit changes, and an enabled pin has its handler.
    unsafe { config.set_command(command) };
}
