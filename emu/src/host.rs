//! What a card sees of the machine that it is plugged into.

use bareib_verbs::DmaAddr;

/// The machine has no memory at that address, or none that the card may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no memory answers at that DMA address")]
pub struct DmaFault;

/// An MSI-X interrupt: the vector, and the write that its table entry asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MsixMessage {
    /// The index in the card's table.
    pub vector: u16,
    /// Where to write.
    pub address: u64,
    /// What to write.
    pub data: u32,
}

/// A card's machine. Calls must take effect in their order, and cannot reach the fabric.
pub trait Host: Send {
    /// Copies memory into `bytes`.
    fn read(&mut self, address: DmaAddr, bytes: &mut [u8]) -> Result<(), DmaFault>;

    /// Copies `bytes` into memory.
    fn write(&mut self, address: DmaAddr, bytes: &[u8]) -> Result<(), DmaFault>;

    /// Delivers an interrupt.
    fn interrupt(&mut self, message: MsixMessage);

    /// Asserts or releases the interrupt pin. By default it is not wired to anything.
    fn set_pin(&mut self, _asserted: bool) {}
}
