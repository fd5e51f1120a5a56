//! Where PCI puts things in configuration space and in an MSI-X table, for the card and its machine alike.

pub const COMMAND: u16 = 0x04;
pub const BARS: u16 = 0x10;
pub const CAPABILITIES: u16 = 0x34;

// In the command register.
pub const MEMORY_DECODING: u32 = 1 << 1;
pub const BUS_MASTER: u32 = 1 << 2;
pub const PIN_DISABLED: u32 = 1 << 10;

// In a BAR.
pub const BAR_WIDE: u32 = 1 << 2;
pub const BAR_PREFETCHABLE: u32 = 1 << 3;

// The MSI-X capability: its ID, its registers, and the bits of its control word.
pub const MSIX_ID: u32 = 0x11;
pub const MSIX_CONTROL: u16 = 2;
pub const MSIX_TABLE: u16 = 4;
pub const MSIX_MASKED: u32 = 1 << 14;
pub const MSIX_ENABLED: u32 = 1 << 15;

// An entry of the MSI-X table.
pub const ENTRY_SIZE: u64 = 16;
pub const ENTRY_MASKED: u32 = 1;

/// Where a BAR is in configuration space.
pub fn bar(index: u8) -> u16 {
    BARS + 4 * u16::from(index)
}
