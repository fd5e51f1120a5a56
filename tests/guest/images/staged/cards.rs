//! Emulated cards without a driver.
#![expect(unsafe_code, reason = "maps registers without a driver")]

use bareib_kernel::{pci, println};
use bareib_verbs::Wait;
use bareib_verbs::platform::{Platform, Registers};

/// Each card with its first BAR.
pub fn all(wait: Wait) -> impl Iterator<Item = (pci::Function, impl Registers)> {
    const MELLANOX: u16 = 0x15b3;
    const COMMAND: u16 = 4;
    const MEMORY_DECODING: u32 = 1 << 1;
    pci::devices(wait).filter(|device| device.vendor == MELLANOX).map(|device| {
        let card = device.claim().unwrap();
        // SAFETY: with bus mastering off, the card cannot reach memory.
        let registers = unsafe {
            card.write_config(COMMAND, MEMORY_DECODING);
            card.map_bar(0).unwrap()
        };
        (card, registers)
    })
}

/// The owner word reads zero only once, so it shows whether two functions are one card.
pub async fn are_separate(wait: Wait) {
    const OWNER: usize = 0x8_069c;
    let is_free = |registers: &_| Registers::read32(registers, OWNER) == [0; 4];
    let separate = all(wait).filter(|(_, registers)| is_free(registers) && !is_free(registers));
    println!("{} separate cards", separate.count());
}
