//! The entries of a function's MSI-X table.

use bareib_platform::Registers;

use super::Mmio;

const ENTRY_SIZE: usize = 16;
const MASKED: u32 = 1;

#[derive(Clone, Copy)]
enum Word {
    AddressLow = 0,
    AddressHigh = 4,
    Data = 8,
    Control = 12,
}

pub(super) struct MsixEntry {
    table: Mmio,
    offset: usize,
}

impl MsixEntry {
    /// The entry for `vector` of the table at `start` of `bar`, if it lies inside that.
    pub(super) fn new(bar: Mmio, start: usize, vector: u16) -> Option<Self> {
        let offset = start + usize::from(vector) * ENTRY_SIZE;
        (offset + ENTRY_SIZE <= bar.size()).then_some(Self { table: bar, offset })
    }

    /// Has its message write `cpu_vector` to `address`.
    pub(super) fn aim(&self, address: u32, cpu_vector: u8) {
        self.write(Word::AddressLow, address);
        self.write(Word::AddressHigh, 0);
        self.write(Word::Data, cpu_vector.into());
    }

    fn read(&self, word: Word) -> u32 {
        u32::from_le_bytes(self.table.read32(self.offset + word as usize))
    }

    fn write(&self, word: Word, value: u32) {
        self.table.write32(self.offset + word as usize, value.to_le_bytes());
    }

    pub(super) fn set_masked(&self, masked: bool) {
        self.write(Word::Control, self.read(Word::Control) & !MASKED | u32::from(masked));
        // Writes are posted; the read returns only once this one has arrived.
        self.read(Word::Control);
    }
}
