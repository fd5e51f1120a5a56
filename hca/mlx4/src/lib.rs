//! The driver for Mellanox ConnectX, ConnectX-2 and ConnectX-3 adapters.
//!
//! This crate has the family's bring-up, contexts and data path; [`bareib_hca`] has the rest.
//!
//! ```
//! use bareib_mlx4::Mlx4;
//! use bareib_verbs::platform::Platform;
//! use bareib_verbs::{Device, DeviceConfig, DeviceStorage, Error, Unattended, Wait};
//!
//! async fn start<P: Platform>(
//!     wait: Wait,
//!     storage: &'static DeviceStorage<Mlx4<P>>,
//!     function: P,
//! ) -> Result<&'static Device<Mlx4<P>>, Error> {
//!     let device = storage.claim(function)?;
//!     device.open(wait, DeviceConfig::default(), &Unattended).await?;
//!     Ok(device)
//! }
//! assert_eq!(bareib_mlx4::model(0x15b3, 0x1003).map(|model| model.name), Some("ConnectX-3"));
//! ```
#![no_std]

mod chip;
mod cq;
mod eq;
mod limits;
mod port;
mod qp;
mod rate;
mod receive;
mod send;
mod start;

use bareib_hca::{Adapter, Family, MELLANOX, Model};
pub use chip::ConnectX;

/// A running card of the ConnectX family, on platform `P`. It is the `D` of a device.
pub type Mlx4<P> = Adapter<P, ConnectX>;

/// The card with these PCI IDs, if this driver can drive it.
pub fn model(vendor: u16, device: u16) -> Option<Model> {
    let name = match device {
        0x6340 | 0x634a | 0x6354 | 0x6732 => "ConnectX",
        0x673c | 0x6746 => "ConnectX-2",
        0x6368 | 0x6372 | 0x6750 | 0x675a | 0x6764 | 0x676e => "ConnectX EN",
        0x1007 => "ConnectX-3 Pro",
        // 0x1002 and 0x1004 are virtual functions, which need their host's driver.
        0x1003 | 0x1005..=0x1010 => "ConnectX-3",
        _ => return None,
    };
    (vendor == MELLANOX).then_some(Model { name, family: Family::ConnectX })
}
