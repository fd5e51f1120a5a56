//! The driver for Mellanox InfiniHost (Tavor) and InfiniHost III (Arbel and Sinai) adapters.
//!
//! A card runs in one of two modes. In Tavor mode its contexts lie in memory of its own, and it hears
//! of everything through doorbells. In mem-free mode they lie in host memory, beside records of how
//! far each queue has got. This crate has the bring-up, contexts and data path of both;
//! [`bareib_hca`] has the rest.
//!
//! ```
//! use bareib_mthca::Mthca;
//! use bareib_verbs::platform::Platform;
//! use bareib_verbs::{DeviceConfig, DeviceStorage, Error, Guid, Unattended, Wait};
//!
//! async fn guid<P: Platform>(wait: Wait, storage: &'static DeviceStorage<Mthca<P>>, card: P) -> Result<Guid, Error> {
//!     let device = storage.claim(card)?;
//!     device.open(wait, DeviceConfig::default(), &Unattended).await?;
//!     Ok(device.guid())
//! }
//! assert_eq!(bareib_mthca::model(0x15b3, 0x6274).map(|model| model.name), Some("InfiniHost III Lx"));
//! ```
#![no_std]

mod chip;
mod cq;
mod doorbell;
mod eq;
mod limits;
mod qp;
mod queue;
mod rate;
mod receive;
mod send;
mod srq;
mod start;

use bareib_hca::{Adapter, Family, MELLANOX, Model};
pub use chip::InfiniHost;

/// The vendor ID under which Topspin sold the same chips.
const TOPSPIN: u16 = 0x1867;

/// A running card of the InfiniHost family, on platform `P`. It is the `D` of a device.
pub type Mthca<P> = Adapter<P, InfiniHost>;

/// The card with these PCI IDs, if this driver can drive it.
pub fn model(vendor: u16, device: u16) -> Option<Model> {
    let (name, family) = match device {
        0x5a44 => ("InfiniHost", Family::Tavor),
        0x6278 => ("InfiniHost III Ex in Tavor mode", Family::ArbelCompat),
        0x6282 => ("InfiniHost III Ex", Family::Arbel),
        0x6274 | 0x5e8c => ("InfiniHost III Lx", Family::Sinai),
        _ => return None,
    };
    matches!(vendor, MELLANOX | TOPSPIN).then_some(Model { name, family })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_vendors_cards_are_known_but_not_tavors_bridge() {
        let families =
            |vendor| [0x5a44, 0x6278, 0x6282, 0x6274, 0x5e8c, 0x5a46].map(|id| Some(model(vendor, id)?.family));
        let known = [Family::Tavor, Family::ArbelCompat, Family::Arbel, Family::Sinai, Family::Sinai].map(Some);
        for vendor in [0x15b3, 0x1867] {
            assert_eq!(families(vendor).split_last(), Some((&None, &known[..])));
        }
        assert_eq!(families(0x8086), [None; 6]);
    }
}
