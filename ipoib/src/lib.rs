//! IPv4 over InfiniBand in datagram mode, with no heap: as much as lets a host find a port by its address.
//!
//! An [`Ipoib`] keeps each [`Interface`] in its partition's broadcast group, and answers ARP and
//! ping. The protocol itself is in [`Host`] and [`Schedule`], which own neither clock nor device.
//!
//! ```
//! use core::net::Ipv4Addr;
//!
//! use bareib_ipoib::{Error, Interface, Ipoib};
//! use bareib_mad::Agent;
//! use bareib_verbs::driver::Driver;
//! use bareib_verbs::{PortNumber, Wait};
//!
//! /// Another task runs `agent.run(wait)`.
//! async fn serve<D: Driver>(wait: Wait, ipoib: &'static Ipoib<D>, agent: &'static Agent<D>) -> Error {
//!     let address = Ipv4Addr::new(192, 0, 2, 1);
//!     let interface = Interface::new(PortNumber(1), address, 24);
//!     let Err(error) = ipoib.run(wait, agent, &[interface]).await;
//!     error
//! }
//! ```
#![no_std]
#![forbid(unsafe_code)]

mod host;
mod interface;
mod link;
mod schedule;
mod service;
mod status;
pub mod wire;

pub use host::{Counters, Host, Reply};
pub use interface::{Error, Interface, MAX_INTERFACES};
pub use schedule::Schedule;
pub use service::Ipoib;
pub use status::{State, Status};
