//! The drivers that an image carries, and finding a card for them.

use bareib_hca::{Adapter, Chip, Either, MELLANOX};
use bareib_kernel::pci;
use bareib_mlx4::ConnectX;
use bareib_mthca::InfiniHost;
use bareib_verbs::Wait;

use crate::Error;

type Chips = Either<InfiniHost, ConnectX>;

/// The driver for every supported card, on platform `P`. Each device chooses its chip by PCI ID when it is opened.
pub type Hca<P> = Adapter<P, Chips>;

/// That driver on this kernel: the `D` of an image's devices.
pub type Card = Hca<pci::Function>;

/// Whether [`Card`] drives this device.
pub fn is_supported(found: &pci::Device) -> bool {
    <Chips as Chip<pci::Function>>::model(found.vendor, found.device).is_some()
}

/// Claims the first card that [`Card`] drives and that nothing has claimed yet.
pub fn first_card(wait: Wait) -> Result<pci::Function, Error> {
    let mut cards = pci::devices(wait).filter(is_supported);
    if let Some(first) = cards.next() {
        return Ok(cards.fold(first.claim(), |claim, next| claim.or_else(|_| next.claim()))?);
    }
    Err(match pci::devices(wait).find(|found| found.vendor == MELLANOX) {
        Some(pci::Device { vendor, device, .. }) => bareib_verbs::Error::UnsupportedDevice { vendor, device }.into(),
        None => Error::NoCard,
    })
}
