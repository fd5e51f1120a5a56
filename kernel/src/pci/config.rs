//! Configuration space, in memory (ECAM) or through the PC's two ports.

use core::num::NonZeroU64;

use pci_types::{CommandRegister, ConfigRegionAccess, PciAddress, PciHeader};
use x86_64::instructions::port::Port;

use crate::Lock;

pub(super) const ECAM_BUS_SIZE: u64 = 1 << 20;
const ECAM_FUNCTION_SIZE: u16 = 4096;
const PORTS_FUNCTION_SIZE: u16 = 256;
const PORTS_ENABLE: u32 = 1 << 31;
const DEVICES: u8 = 32;
const FUNCTIONS: u8 = 8;
const COMMAND: u16 = 0x04;

/// The address port and the data port.
pub(super) static PORTS: Lock<(Port<u32>, Port<u32>)> = Lock::new((Port::new(0xcf8), Port::new(0xcfc)));

/// A bus, and the way to its configuration space.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bus {
    /// Where the segment's bus 0 would be. This bus's part is mapped.
    pub(super) ecam: Option<NonZeroU64>,
    pub(super) segment: u16,
    pub(super) number: u8,
}

impl Bus {
    /// The functions that answer.
    pub(super) fn functions(self) -> impl Iterator<Item = Config> {
        (0..DEVICES).flat_map(move |device| {
            let at = move |function| Config {
                ecam: self.ecam,
                address: PciAddress::new(self.segment, self.number, device, function),
            };
            let count = match at(0) {
                first if !first.answers() => 0,
                first if PciHeader::new(first.address).has_multiple_functions(first) => FUNCTIONS,
                _ => 1,
            };
            (0..count).map(at).filter(|config| config.answers())
        })
    }
}

/// The configuration space of one function. Beyond its end, reads give ones and writes are dropped.
#[derive(Clone, Copy, Debug)]
pub(super) struct Config {
    ecam: Option<NonZeroU64>,
    pub(super) address: PciAddress,
}

impl Config {
    pub(super) fn get(self, offset: u16) -> u32 {
        // SAFETY: either way leads to this word of configuration space, and reading it has no effect.
        unsafe { self.reach(offset, |word| word.read_volatile(), |port| port.read()) }.unwrap_or(u32::MAX)
    }

    /// Writes a word, which must not make the function decode addresses that are not its own.
    pub(super) unsafe fn set(self, offset: u16, value: u32) {
        // SAFETY: either way leads to this word of configuration space, and the caller vouches for the value.
        unsafe { self.reach(offset, |word| word.write_volatile(value), |port| port.write(value)) };
    }

    pub(super) fn command(self) -> CommandRegister {
        CommandRegister::from_bits_retain(self.get(COMMAND) as u16)
    }

    /// As [`set`](Self::set). It writes zeros to the status beside the command, which clears nothing.
    pub(super) unsafe fn set_command(self, command: CommandRegister) {
        // SAFETY: the caller's promise.
        unsafe { self.set(COMMAND, command.bits().into()) }
    }

    /// Keeps the function from memory. A message is a write, so this silences its vectors too.
    pub(super) fn stop_dma(self) {
        // SAFETY: doing less is harmless.
        unsafe { self.set_command(self.command() - CommandRegister::BUS_MASTER_ENABLE) };
        // A read returns only after the function's earlier writes have arrived.
        self.command();
    }

    fn answers(self) -> bool {
        !matches!(PciHeader::new(self.address).id(self), (0 | u16::MAX, _))
    }

    fn reach<T>(
        self,
        offset: u16,
        in_memory: impl FnOnce(*mut u32) -> T,
        by_port: impl FnOnce(&mut Port<u32>) -> T,
    ) -> Option<T> {
        let offset = offset & !3;
        let function =
            u16::from_be_bytes([self.address.bus(), self.address.device() * FUNCTIONS + self.address.function()]);
        match self.ecam {
            Some(base) if offset < ECAM_FUNCTION_SIZE => {
                let word = base.get() + u64::from(function) * u64::from(ECAM_FUNCTION_SIZE) + u64::from(offset);
                Some(in_memory(word as *mut u32))
            }
            None if offset < PORTS_FUNCTION_SIZE => {
                let (address, data) = &mut *PORTS.lock();
                let word = u32::from(function) * u32::from(PORTS_FUNCTION_SIZE) + u32::from(offset);
                // SAFETY: this only selects the word.
                unsafe { address.write(PORTS_ENABLE | word) };
                Some(by_port(data))
            }
            _ => None,
        }
    }
}

impl ConfigRegionAccess for Config {
    unsafe fn read(&self, _: PciAddress, offset: u16) -> u32 {
        self.get(offset)
    }

    unsafe fn write(&self, _: PciAddress, offset: u16, value: u32) {
        // SAFETY: the caller's promise.
        unsafe { self.set(offset, value) }
    }
}
