//! PCI: finding functions, and handing them to drivers.
#![expect(unsafe_code, reason = "programs devices")]

mod bars;
mod bridge;
mod config;
mod enumeration;
mod function;
mod msix;
mod pins;
mod registers;

use core::fmt;

use bareib_platform::Wait;
pub use pci_types::PciAddress;
use pci_types::{CommandRegister, PciHeader};
use spin::Once;

use self::bridge::Bridge;
use self::config::Config;
pub(crate) use self::enumeration::allows_ecam;
pub use self::function::{ClaimError, Function};
pub use self::registers::Mmio;

static BUSES: Once<enumeration::Buses> = Once::new();

/// A PCI function that the machine has.
#[derive(Clone, Copy, Debug)]
pub struct Device {
    /// Where it is.
    pub address: PciAddress,
    /// Who made it.
    pub vendor: u16,
    /// The maker's number for it.
    pub device: u16,
    /// Its class, subclass and programming interface.
    pub class: [u8; 3],
    config: Config,
}

impl Device {
    fn read(config: Config) -> Self {
        let header = PciHeader::new(config.address);
        let (vendor, device) = header.id(config);
        let (_, class, subclass, interface) = header.revision_and_class(config);
        Self { address: config.address, vendor, device, class: [class, subclass, interface], config }
    }

    /// Takes the function for a driver, until the result is dropped.
    pub fn claim(&self) -> Result<Function, ClaimError> {
        Function::claim(self.config, self.bridge())
    }

    /// Stops its DMA and its interrupts, until a driver enables them.
    pub(crate) fn silence(&self) {
        let command = self.config.command() - CommandRegister::BUS_MASTER_ENABLE;
        // SAFETY: doing less is harmless. A message is a write, so this silences those too.
        unsafe { self.config.set_command(command | CommandRegister::INTERRUPT_DISABLE) };
    }

    /// The bridge that it lies directly behind.
    fn bridge(&self) -> Option<Config> {
        // The public field is the caller's to change.
        let own = self.config.address;
        let buses = BUSES.get()?.iter().filter(|bus| bus.segment == own.segment() && bus.number < own.bus());
        let leads_here = |config: &Config| {
            Bridge::new(*config).and_then(|bridge| bridge.buses()).is_some_and(|buses| *buses.start() == own.bus())
        };
        buses.flat_map(|bus| bus.functions()).find(leads_here)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} [{:04x}:{:04x}]", self.address, self.vendor, self.device)
    }
}

/// Every function of the machine.
///
/// The first call numbers the buses and assigns the memory BARs that the firmware has left.
pub fn devices(_: Wait) -> impl Iterator<Item = Device> {
    BUSES.call_once(enumeration::enumerate).iter().flat_map(|bus| bus.functions()).map(Device::read)
}

/// Keeps every claimed function from memory. Whoever holds this module's locks must never run again.
pub(crate) unsafe fn stop_dma() {
    // SAFETY: the caller's promise. Any address or port is a valid one, and each access selects its word anew.
    unsafe {
        function::CLAIMS.force_unlock();
        config::PORTS.force_unlock();
    }
    let claims = *function::CLAIMS.lock();
    let functions = BUSES.get().into_iter().flatten().flat_map(|bus| bus.functions());
    functions.filter(|config| claims.contains(&Some(config.address))).for_each(Config::stop_dma);
}
