//! The registers of a PCI-to-PCI bridge.

use core::ops::{Range, RangeInclusive};

use pci_types::{BusNumber, CommandRegister, PciHeader, PciPciBridgeHeader};

use super::config::Config;

/// Windows start and end at multiples of this.
pub(super) const WINDOW_ALIGN: u64 = 1 << 20;

const PLAIN_WINDOW: u16 = 0x20;
const PREFETCHABLE_WINDOW: u16 = 0x24;
const PREFETCHABLE_BASE_HIGH: u16 = 0x28;
const PREFETCHABLE_LIMIT_HIGH: u16 = 0x2c;
/// Each half of a window's word holds these bits of an address.
const ADDRESS_MASK: u32 = 0xfff0_0000;
const WIDE_WINDOW: u32 = 1;

pub(super) struct Bridge {
    config: Config,
    header: PciPciBridgeHeader,
}

impl Bridge {
    pub(super) fn new(config: Config) -> Option<Self> {
        Some(Self { config, header: PciPciBridgeHeader::from_header(PciHeader::new(config.address), config)? })
    }

    /// The buses behind it, if it has been given any.
    pub(super) fn buses(&self) -> Option<RangeInclusive<u8>> {
        let buses = self.header.secondary_bus_number(self.config)..=self.header.subordinate_bus_number(self.config);
        (*buses.start() > self.config.address.bus() && !buses.is_empty()).then_some(buses)
    }

    pub(super) fn set_buses(&self, buses: RangeInclusive<u8>) {
        let (primary, (secondary, subordinate)) = (self.config.address.bus(), buses.into_inner());
        self.header.update_bus_number(self.config, |_| BusNumber { primary, secondary, subordinate });
    }

    /// Whether its prefetchable window can lie above 4 GiB.
    pub(super) fn has_wide_window(&self) -> bool {
        self.config.get(PREFETCHABLE_WINDOW) & WIDE_WINDOW != 0
    }

    /// The plain and the prefetchable memory that it forwards. A closed window is empty.
    pub(super) fn windows(&self) -> [Range<u64>; 2] {
        let high = [PREFETCHABLE_BASE_HIGH, PREFETCHABLE_LIMIT_HIGH].map(|word| u64::from(self.config.get(word)) << 32);
        [(PLAIN_WINDOW, [0, 0]), (PREFETCHABLE_WINDOW, high)].map(|(offset, [base_high, limit_high])| {
            let word = self.config.get(offset);
            let base = base_high | u64::from(word << 16 & ADDRESS_MASK);
            let limit = limit_high | u64::from(word & ADDRESS_MASK);
            // A window that was never set, or that the bridge lacks, reads as zeros.
            if base == 0 { 0..0 } else { base..limit.saturating_add(WINDOW_ALIGN) }
        })
    }

    /// Has it forward these aligned windows, where nothing else is.
    pub(super) unsafe fn set_windows(&self, windows: [Range<u64>; 2]) {
        let [plain, prefetchable] =
            windows.map(|window| if window.is_empty() { (WINDOW_ALIGN, 0) } else { (window.start, window.end - 1) });
        let word = |(base, limit): (u64, u64)| (base as u32 & ADDRESS_MASK) >> 16 | limit as u32 & ADDRESS_MASK;
        // SAFETY: the caller's promise.
        unsafe {
            self.config.set(PLAIN_WINDOW, word(plain));
            self.config.set(PREFETCHABLE_WINDOW, word(prefetchable));
            self.config.set(PREFETCHABLE_BASE_HIGH, (prefetchable.0 >> 32) as u32);
            self.config.set(PREFETCHABLE_LIMIT_HIGH, (prefetchable.1 >> 32) as u32);
        }
    }

    /// Lets accesses through in both directions. Its windows and BARs must have been set.
    pub(super) unsafe fn open(&self) {
        let both_ways = CommandRegister::MEMORY_ENABLE | CommandRegister::BUS_MASTER_ENABLE;
        // SAFETY: the caller's promise.
        unsafe { self.config.set_command(self.config.command() | both_ways) }
    }
}
