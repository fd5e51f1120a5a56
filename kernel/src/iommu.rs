//! Switching off IOMMUs. Firmware that guards against DMA leaves them on, and then no card reaches RAM.
#![expect(unsafe_code, reason = "programs the IOMMUs")]

use bareib_platform::time::Duration;
use volatile::VolatilePtr;

use crate::acpi;
use crate::cpus::spin_until;
use crate::memory::{self, Access, PAGE};

const PATIENCE: Duration = Duration::from_secs(1);

const INTEL_COMMAND: u64 = 0x18;
const INTEL_STATUS: u64 = 0x1c;
const TRANSLATION: u32 = 1 << 31;
const QUEUED_INVALIDATION: u32 = 1 << 26;
const INTERRUPT_REMAPPING: u32 = 1 << 25;
const INTEL_PROTECTED_MEMORY: u64 = 0x64;
const PROTECT: u32 = 1 << 31;
const IS_PROTECTED: u32 = 1;

const AMD_CONTROL: u64 = 0x18;
const AMD_ENABLE: u32 = 1;

/// One thing that an IOMMU does until it is told to stop.
struct Switch {
    name: &'static str,
    /// The register that tells whether it is on, and the bit there.
    status: (u64, u32),
    /// The register to write, and which bits of the status to write there.
    command: (u64, u32),
}

/// Intel's command register takes one change at a time, beside the present state of the others.
const INTEL: [Switch; 3] = [
    Switch {
        name: "translation",
        status: (INTEL_STATUS, TRANSLATION),
        command: (INTEL_COMMAND, QUEUED_INVALIDATION | INTERRUPT_REMAPPING),
    },
    Switch {
        name: "interrupt remapping",
        status: (INTEL_STATUS, INTERRUPT_REMAPPING),
        command: (INTEL_COMMAND, QUEUED_INVALIDATION),
    },
    Switch {
        name: "memory protection",
        status: (INTEL_PROTECTED_MEMORY, IS_PROTECTED),
        command: (INTEL_PROTECTED_MEMORY, !(PROTECT | IS_PROTECTED)),
    },
];
const AMD: [Switch; 1] =
    [Switch { name: "translation", status: (AMD_CONTROL, AMD_ENABLE), command: (AMD_CONTROL, !AMD_ENABLE) }];

pub(crate) fn switch_off() {
    acpi::intel_iommus().for_each(|base| switch_off_at(base, &INTEL));
    acpi::amd_iommus().for_each(|base| switch_off_at(base, &AMD));
}

fn switch_off_at(base: u64, switches: &[Switch]) {
    if memory::map(base..base.saturating_add(PAGE), Access::Device).is_err() {
        return;
    }
    // SAFETY: ACPI says that an IOMMU is there, and it is mapped.
    let register = |offset| -> VolatilePtr<u32> { unsafe { memory::register(base + offset) } };
    for &Switch { name, status: (status, on), command: (command, kept) } in switches {
        let state = register(status).read();
        // One that the firmware has hidden reads as all ones.
        if state & on == 0 || state == u32::MAX {
            continue;
        }
        register(command).write(state & kept);
        if spin_until(PATIENCE, || register(status).read() & on == 0) {
            log::info!("the IOMMU at {base:#x} had {name} on, which is now off");
        } else {
            log::error!(
                "the IOMMU at {base:#x} keeps {name} on, so cards will fail: disable it in the firmware's set-up"
            );
        }
    }
}
