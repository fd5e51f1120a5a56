//! PCI, with an NVMe controller behind three bridges and 4 GiB of shared memory behind another.
#![no_std]
#![no_main]
#![expect(unsafe_code, reason = "drives devices")]

mod buses;
mod msix;
mod nvme;

use bareib_kernel::pci::{self, Device, Function};
use bareib_verbs::Wait;
use bareib_verbs::platform::Platform;

bareib_boot::cases![
    buses::functions_are_found_and_claimed_once,
    buses::a_bar_above_4_gib_works,
    buses::what_the_firmware_left_is_set_up,
    buses::a_function_restores_the_bridge_above_it,
    msix::vectors_reach_their_handlers,
    msix::attaching_works_again_after_a_reset,
];

/// A vendor and a device.
type Id = (u16, u16);

const ROOT_PORT: Id = (0x1b36, 0x000c);
const NVME: Id = (0x1b36, 0x0010);
const SHARED_MEMORY: Id = (0x1af4, 0x1110);

const COMMAND: u16 = 0x04;
const MEMORY_AND_MASTERING: u32 = 0b110;

fn find(wait: Wait, id: Id) -> Device {
    pci::devices(wait).find(|found| (found.vendor, found.device) == id).expect("the device is missing")
}

fn enable(wait: Wait, id: Id) -> Function {
    let function = find(wait, id).claim().unwrap();
    // SAFETY: it decodes the BARs that it was given.
    unsafe { function.write_config(COMMAND, MEMORY_AND_MASTERING) };
    function
}
