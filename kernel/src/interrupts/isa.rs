//! The interrupt lines of the PC's built-in devices.

use bareib_platform::InterruptHandler;
use volatile::VolatilePtr;
use x86_64::instructions::interrupts::without_interrupts;
use x86_64::instructions::port::Port;

use super::{Source, apic, attach};
use crate::acpi;
use crate::memory::{self, Access};

const PIC_MASK_PORTS: [u16; 2] = [0x21, 0xa1];

/// An I/O APIC shows one of its registers at a time, in a window.
const IO_APIC_WINDOW: u64 = 0x10;
/// Its third byte is the number of the last pin.
const VERSION: u32 = 0x01;
const FIRST_REDIRECTION: u32 = 0x10;
const DELIVERY_MODE: u32 = 0b111 << 8;
const DELIVER_TO_FIRMWARE: u32 = 0b010 << 8;
const ACTIVE_LOW: u32 = 1 << 13;
const LEVEL_TRIGGERED: u32 = 1 << 15;
const MASKED: u32 = 1 << 16;
const DESTINATION_SHIFT: u32 = 24;

struct IoApic(u64);

impl IoApic {
    /// The one that ACPI says is at `address`.
    fn map(address: u64) -> Option<Self> {
        memory::map(address..address + IO_APIC_WINDOW + size_of::<u32>() as u64, Access::Device).ok()?;
        Some(Self(address))
    }

    fn with<T>(&self, register: u32, access: impl FnOnce(VolatilePtr<u32>) -> T) -> T {
        // SAFETY: ACPI says that an I/O APIC is there, and it is mapped.
        let [select, window] = [0, IO_APIC_WINDOW].map(|offset| unsafe { memory::register(self.0 + offset) });
        without_interrupts(|| {
            select.write(register);
            access(window)
        })
    }
}

/// Silences whatever the firmware was listening to, but for the lines that lead to its own system management.
pub(super) fn mask_all_lines() {
    for port in PIC_MASK_PORTS {
        // SAFETY: masking lines is harmless, also where there is no such controller.
        unsafe { Port::new(port).write(u8::MAX) };
    }
    for io_apic in acpi::io_apics().filter_map(IoApic::map) {
        let [_, _, last_pin, _] = io_apic.with(VERSION, |version| version.read()).to_le_bytes();
        for pin in 0..=u32::from(last_pin) {
            let mask = |entry| if entry & DELIVERY_MODE == DELIVER_TO_FIRMWARE { entry } else { entry | MASKED };
            io_apic.with(FIRST_REDIRECTION + 2 * pin, |entry| entry.update(mask));
        }
    }
}

/// What on a line is an interrupt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trigger {
    Edge,
    Level,
}

/// Leads line `irq` to `handler`, if ACPI says where the line is wired.
pub(crate) fn route_isa(irq: u8, trigger: Trigger, handler: &'static dyn InterruptHandler) -> Option<()> {
    let line = acpi::isa_line(irq)?;
    let io_apic = IoApic::map(line.io_apic)?;
    let write = |register, value| io_apic.with(register, |window| window.write(value));
    let redirection = FIRST_REDIRECTION + 2 * line.pin;
    let polarity = if line.active_low { ACTIVE_LOW } else { 0 };
    let trigger = if trigger == Trigger::Level { LEVEL_TRIGGERED } else { 0 };
    write(redirection + 1, u32::from(apic::id()?) << DESTINATION_SHIFT);
    write(redirection, u32::from(attach(0, Source::Isa(irq), handler)?) | polarity | trigger);
    Some(())
}
