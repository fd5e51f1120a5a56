//! Enumeration and BARs.

use bareib_kernel::argument;
use bareib_kernel::pci::{self, ClaimError};
use bareib_verbs::Wait;
use bareib_verbs::platform::{Platform, PlatformError, Registers};
use x86_64::instructions::port::Port;

use crate::nvme::Nvme;
use crate::{COMMAND, Id, MEMORY_AND_MASTERING, NVME, ROOT_PORT, SHARED_MEMORY, enable, find};

const PLAIN_BRIDGE: Id = (0x1b36, 0x0001);
const IDENTITY: u16 = 0x00;
const BAR_0: u16 = 0x10;
const BAR_2: u16 = 0x18;
const BAR_3: u16 = 0x1c;
const BUS_NUMBERS: u16 = 0x18;
const EXTENDED_SPACE: u16 = 0x100;

pub async fn functions_are_found_and_claimed_once(wait: Wait) {
    assert_eq!(pci::devices(wait).filter(|found| (found.vendor, found.device) == NVME).count(), 1);
    let (port, nvme) = (find(wait, ROOT_PORT), find(wait, NVME));
    assert_eq!((nvme.class, nvme.address.bus()), ([1, 8, 2], port.address.bus() + 3));

    let has_ecam = argument("pci").is_none() && argument("no_ecam").is_none();
    assert_eq!(port.claim().unwrap().read_config(EXTENDED_SPACE) != u32::MAX, has_ecam);

    let first = enable(wait, NVME);
    assert_eq!(nvme.claim().err(), Some(ClaimError::Busy(nvme.address)));
    drop(first);
    assert_ne!(nvme.claim().unwrap().read_config(COMMAND) & MEMORY_AND_MASTERING, MEMORY_AND_MASTERING);
}

pub async fn a_bar_above_4_gib_works(wait: Wait) {
    let function = enable(wait, SHARED_MEMORY);
    assert_ne!(function.read_config(BAR_3), 0);
    // SAFETY: this device does no DMA.
    let map = |index| unsafe { function.map_bar(index) };
    for absent in [1, 3, 6] {
        assert_eq!(map(absent).err(), Some(PlatformError::NoBar(absent)));
    }
    let memory = map(2).unwrap();
    assert_eq!(memory.size(), 4 << 30);
    let last = memory.size() - 8;
    memory.write32(0, *b"head");
    memory.write64(last, *b"the tail");
    let again = map(2).unwrap();
    assert_eq!([again.read32(0), again.read32(last), again.read32(last + 4)], [*b"head", *b"the ", *b"tail"]);
}

/// Clears words of a function's configuration space behind the kernel's back, on boards that have the ports.
fn clear(id: Id, offsets: &[u16]) {
    let select = |function: u32, offset: u16| {
        // SAFETY: this only selects a word.
        unsafe { Port::new(0xcf8).write(1 << 31 | function << 8 | u32::from(offset)) };
        Port::<u32>::new(0xcfc)
    };
    // SAFETY: the kernel has not looked at PCI yet, and nothing uses the function.
    unsafe {
        let mut functions = (0..1 << 16).step_by(8);
        if let Some(found) = functions.find(|&at| select(at, 0).read() == u32::from(id.1) << 16 | u32::from(id.0)) {
            offsets.iter().for_each(|&offset| select(found, offset).write(0));
        }
    }
}

pub async fn what_the_firmware_left_is_set_up(wait: Wait) {
    clear(NVME, &[COMMAND, BAR_0]);
    clear(SHARED_MEMORY, &[COMMAND, BAR_0, BAR_2, BAR_3]);
    clear(PLAIN_BRIDGE, &[COMMAND, BUS_NUMBERS]);

    a_bar_above_4_gib_works(wait).await;
    let function = enable(wait, NVME);
    Nvme::start(wait, &function).identify(wait).await;
}

pub async fn a_function_restores_the_bridge_above_it(wait: Wait) {
    assert_eq!(find(wait, ROOT_PORT).claim().unwrap().read_bridge_config(IDENTITY), None);
    let function = enable(wait, SHARED_MEMORY);
    let identity = |word: u32| (word as u16, (word >> 16) as u16);
    assert_eq!(function.read_bridge_config(IDENTITY).map(identity), Some(PLAIN_BRIDGE));
    let buses = function.read_bridge_config(BUS_NUMBERS).unwrap();
    for (value, seen) in [(0, (u16::MAX, u16::MAX)), (buses, SHARED_MEMORY)] {
        // SAFETY: the bridge leads to no bus, or to its own again.
        unsafe { function.write_bridge_config(BUS_NUMBERS, value) };
        assert_eq!(identity(function.read_config(IDENTITY)), seen);
    }
}
