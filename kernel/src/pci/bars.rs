//! Sizing and placing memory BARs.

use core::ops::Range;

use pci_types::{Bar, CommandRegister, EndpointHeader, HeaderType, MAX_BARS, PciHeader};

use super::config::Config;
use crate::memory::FOUR_GIB;

const FIRST_BAR: u16 = 0x10;
const BRIDGE_BARS: usize = 2;
const HOST_BRIDGE_CLASS: (u8, u8) = (6, 0);
/// The low bits of a BAR that tell its kind, and their values for the two kinds of memory.
const KIND_MASK: u32 = 0b111;
const NARROW: u32 = 0b000;
const WIDE: u32 = 0b100;

/// A memory BAR. The address zero means that it has none.
#[derive(Clone, Copy, Debug)]
pub(super) struct MemoryBar {
    index: u8,
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) prefetchable: bool,
    wide: bool,
}

impl MemoryBar {
    /// What it decodes, once it has an address.
    pub(super) fn range(self) -> Option<Range<u64>> {
        (self.address != 0).then_some(self.address..self.address.checked_add(self.size)?)
    }

    /// The end of the addresses that it can hold.
    pub(super) fn limit(self) -> u64 {
        if self.wide { u64::MAX } else { FOUR_GIB }
    }

    /// Moves it to `address`, where nothing else is.
    pub(super) unsafe fn place(self, config: Config, address: u64) {
        // SAFETY: the caller's promise, and nothing is decoded while only one half is written.
        without_decoding(config, || unsafe {
            config.set(offset(self.index), address as u32);
            if self.wide {
                config.set(offset(self.index + 1), (address >> 32) as u32);
            }
        });
    }
}

fn offset(index: u8) -> u16 {
    FIRST_BAR + 4 * u16::from(index)
}

fn without_decoding(config: Config, work: impl FnOnce()) {
    let command = config.command();
    if !command.contains(CommandRegister::MEMORY_ENABLE) {
        return work();
    }
    // SAFETY: decoding less is harmless.
    unsafe { config.set_command(command - CommandRegister::MEMORY_ENABLE) };
    work();
    // SAFETY: it was decoding before.
    unsafe { config.set_command(command) };
}

/// Sizes the memory BARs of a function that no driver is using.
pub(super) fn probe(config: Config) -> [Option<MemoryBar>; MAX_BARS] {
    let mut bars = [None; MAX_BARS];
    let header = PciHeader::new(config.address);
    let (_, class, subclass, _) = header.revision_and_class(config);
    let count = match header.header_type(config) {
        // Switching off a host bridge's decoding can cut the CPU off from RAM.
        _ if (class, subclass) == HOST_BRIDGE_CLASS => return bars,
        HeaderType::Endpoint => MAX_BARS,
        HeaderType::PciPciBridge => BRIDGE_BARS,
        _ => return bars,
    };
    without_decoding(config, || {
        let mut index = 0;
        while index < count {
            bars[index] = size(config, index as u8);
            index += if bars[index].is_some_and(|bar: MemoryBar| bar.wide) { 2 } else { 1 };
        }
    });
    bars
}

fn size(config: Config, index: u8) -> Option<MemoryBar> {
    if !matches!(config.get(offset(index)) & KIND_MASK, NARROW | WIDE) {
        return None;
    }
    match EndpointHeader::from_header(PciHeader::new(config.address), AsEndpoint)?.bar(index, config)? {
        Bar::Memory32 { address, size, prefetchable } => {
            Some(MemoryBar { index, address: address.into(), size: size.into(), prefetchable, wide: false })
        }
        Bar::Memory64 { address, size, prefetchable } => {
            Some(MemoryBar { index, address, size, prefetchable, wide: true })
        }
        Bar::Io { .. } => None,
    }
}

/// Reads as an endpoint's header type. `pci_types` sizes only endpoints' BARs, and a bridge's are alike.
struct AsEndpoint;

impl pci_types::ConfigRegionAccess for AsEndpoint {
    unsafe fn read(&self, _: pci_types::PciAddress, _: u16) -> u32 {
        0
    }

    unsafe fn write(&self, _: pci_types::PciAddress, _: u16, _: u32) {}
}
