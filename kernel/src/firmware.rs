//! Taking a machine over from its BIOS or UEFI, which have been using its devices.

use core::sync::atomic::{AtomicBool, Ordering};

use bareib_platform::Wait;

use crate::interrupts::apic;
use crate::ranges::size;
use crate::{Image, RangeSet, acpi, iommu, pci};

const DISPLAY: u8 = 0x03;
const BRIDGE: u8 = 0x06;
const SYSTEM: u8 = 0x08;
const SERIAL_BUS: u8 = 0x0c;
const USB: u8 = 0x03;

static HAS_RUN: AtomicBool = AtomicBool::new(false);

/// Whether the machine comes from such firmware, rather than straight from a hypervisor.
pub(crate) fn has_run() -> bool {
    HAS_RUN.load(Ordering::Relaxed)
}

/// Notes that it does, and tells what it has given. On an unknown machine, this is the first sign of life.
pub(crate) fn note(ram: &RangeSet, image: &Image) {
    HAS_RUN.store(true, Ordering::Relaxed);
    log::info!(
        "loaded at {:#x}; {} MiB of RAM in {} ranges below {:#x}; ACPI with {}; {}",
        image.loaded_at,
        ram.iter().map(|range| size(&range)).sum::<u64>() >> 20,
        ram.iter().count(),
        ram.iter().last().map_or(0, |range| range.end),
        acpi::root_name(),
        if apic::is_x2apic() { "x2APIC" } else { "xAPIC" },
    );
}

/// Stops the devices that the firmware has left running, and then the IOMMU that may have been holding them back.
///
/// A network card that it tried to boot from would go on writing to RAM that is now ours.
pub(crate) fn take_over_devices(wait: Wait) {
    // The screen, the chip set and a BIOS's USB keyboard go on working, in memory that the map reserves.
    let stays = |device: &pci::Device| matches!(device.class, [DISPLAY | BRIDGE | SYSTEM, ..] | [SERIAL_BUS, USB, _]);
    if has_run() {
        pci::devices(wait).filter(|device| !stays(device)).for_each(|device| device.silence());
    }
    iommu::switch_off();
}
