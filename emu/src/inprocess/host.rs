//! What a device reaches of a simulated machine.

use bareib_verbs::DmaAddr;

use super::interrupts::{Pending, Raised};
use super::memory::Memory;
use crate::{DmaFault, Host, MsixMessage};

/// The machine as one of its cards or disks sees it.
pub(super) struct Socket {
    pub memory: Memory,
    pub pending: Pending,
    pub slot: usize,
    /// Gives the CPU that takes a message, and the data that it sees.
    pub route: fn(MsixMessage) -> Option<(usize, u32)>,
}

impl Host for Socket {
    fn read(&mut self, address: DmaAddr, bytes: &mut [u8]) -> Result<(), DmaFault> {
        self.memory.read(address, bytes)
    }

    fn write(&mut self, address: DmaAddr, bytes: &[u8]) -> Result<(), DmaFault> {
        self.memory.write(address, bytes)
    }

    fn interrupt(&mut self, message: MsixMessage) {
        if let Some((cpu, data)) = (self.route)(message) {
            self.pending.raise(Raised { slot: self.slot, cpu, data });
        }
    }

    fn set_pin(&mut self, asserted: bool) {
        let pin = Raised { slot: self.slot, cpu: 0, data: Raised::PIN };
        if asserted { self.pending.raise(pin) } else { self.pending.queue().retain(|raised| *raised != pin) }
    }
}
