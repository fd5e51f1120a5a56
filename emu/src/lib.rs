//! Emulated InfiniBand cards, switches and cables.
//!
//! A [`Fabric`] holds them all. It is deterministic: it has no thread, socket or clock of its own,
//! and sees each card's machine through a [`Host`]. What a real card would fail at in silence is
//! recorded as a [`Violation`].
//!
//! ```
//! use bareib_emu::{CardConfig, CardKind, DmaFault, Fabric, Host, MsixMessage};
//! use bareib_verbs::{DmaAddr, Guid};
//!
//! struct NoMemory;
//!
//! impl Host for NoMemory {
//!     fn read(&mut self, _: DmaAddr, _: &mut [u8]) -> Result<(), DmaFault> { Err(DmaFault) }
//!     fn write(&mut self, _: DmaAddr, _: &[u8]) -> Result<(), DmaFault> { Err(DmaFault) }
//!     fn interrupt(&mut self, _: MsixMessage) {}
//! }
//!
//! let mut fabric = Fabric::new(1);
//! let card = fabric.add_card(CardConfig::new(CardKind::ConnectX3, Guid(0x100)), Box::new(NoMemory));
//! let switch = fabric.add_switch(Guid(0x200), 8);
//! fabric.add_cable(card.port(1), switch.port(1))?;
//! assert_eq!(fabric.read_config(card, 0, 4), 0x1003_15b3);
//! # Ok::<(), bareib_emu::CableError>(())
//! ```

#[macro_use]
mod card;

mod activity;
mod fabric;
mod fields;
mod host;
pub mod inprocess;
mod kind;
mod mlx4;
mod mthca;
mod net;
mod nvme;
mod pci;
mod probe;
pub mod qemu;
mod timing;
mod trace;
mod transport;
// It serves only `bareib witness`, and its names follow that report.
#[doc(hidden)]
pub mod usage;
mod violation;

pub use activity::Activity;
pub use card::{CommandFault, LoopbackFault};
pub use fabric::{CableError, CableId, CardId, Endpoint, Fabric, LinkTiming, Objects, PacketFaults, SwitchId, Verdict};
pub use host::{DmaFault, Host, MsixMessage};
pub use kind::{CardConfig, CardKind, UnknownCard};
pub use net::Packet;
pub use nvme::{DriveConfig, DriveFault, DriveTiming, Medium};
pub use timing::Timing;
pub use violation::{Rule, Violation};
