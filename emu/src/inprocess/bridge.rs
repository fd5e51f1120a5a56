//! The PCI-X bridge that shares a chip with Tavor, and so its reset.

use crate::pci::registers::{BUS_MASTER, CAPABILITIES, COMMAND, MEMORY_DECODING};

const WORDS: usize = 64;
/// The offset, value and writable bits of a word.
type Row = (u16, u32, u32);

const BUSES: u16 = 0x18;
/// The words that say which addresses lie behind it.
const WINDOWS: [u16; 4] = [0x20, 0x24, 0x28, 0x2c];
/// It decodes memory, and passes on the card's DMA.
const FORWARDING: u32 = MEMORY_DECODING | BUS_MASTER;

/// Its words as the system has set them. A reset clears the writable bits.
const CONFIGURED: [Row; 14] = [
    (0x00, 0x5a46_15b3, 0),
    (COMMAND, 0x0010_0000 | FORWARDING, 0x0000_0147),
    // A PCI-to-PCI bridge, and the header of one.
    (0x08, 0x0604_00a1, 0),
    (0x0c, 0x0001_4010, 0x0000_ffff),
    (BUSES, 0x4001_0100, u32::MAX),
    (WINDOWS[0], 0xcff0_8000, 0xfff0_fff0),
    (WINDOWS[1], 0x4ff1_0001, 0xfff0_fff0),
    (WINDOWS[2], 0x380, u32::MAX),
    (WINDOWS[3], 0x380, u32::MAX),
    (CAPABILITIES, 0x70, 0),
    (0x3c, 0x0003_0000, 0x003f_00ff),
    // The PCI-X capability, with its limits on split transactions upstream and downstream.
    (0x70, 0x07, 0),
    (0x78, 0x0020_0080, 0xffff_0000),
    (0x7c, 0x0010_0080, 0xffff_0000),
];

#[derive(Clone)]
pub(super) struct Bridge([u32; WORDS]);

impl Bridge {
    /// As the system leaves it.
    pub fn configured() -> Self {
        let mut words = [0; WORDS];
        CONFIGURED.iter().for_each(|(offset, value, _)| words[usize::from(offset / 4)] = *value);
        Self(words)
    }

    pub fn reset(&mut self) {
        CONFIGURED.iter().for_each(|(offset, ..)| self.write(*offset, 0));
    }

    pub fn read(&self, offset: u16) -> u32 {
        self.0.get(usize::from(offset / 4)).copied().unwrap_or(0)
    }

    pub fn write(&mut self, offset: u16, value: u32) {
        if let Some((.., writable)) = CONFIGURED.iter().find(|row| row.0 == offset) {
            self.0[usize::from(offset / 4)] = self.read(offset) & !writable | value & writable;
        }
    }

    fn is_as_configured(&self, offset: u16) -> bool {
        CONFIGURED.iter().any(|(known, value, _)| (*known, *value) == (offset, self.read(offset)))
    }

    /// Whether the card's configuration space can be reached.
    pub fn passes_configuration(&self) -> bool {
        self.is_as_configured(BUSES)
    }

    /// Whether the card's BARs can be reached.
    pub fn passes_memory(&self) -> bool {
        self.read(COMMAND) & FORWARDING == FORWARDING && WINDOWS.iter().all(|offset| self.is_as_configured(*offset))
    }
}
