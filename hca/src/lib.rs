//! What the drivers of Mellanox cards share: the reset, firmware commands, context memory, events,
//! memory keys, multicast groups and the life of every object.
//!
//! An [`Adapter`] is a whole driver once it has a chip, which supplies what differs between the
//! families: bring-up, the contexts of queues, and the data path. [`Either`] makes one chip of two.
//!
//! The chips are `bareib_mthca::InfiniHost` and `bareib_mlx4::ConnectX`. The items that only they use are hidden from
//! this documentation, and may change in any release.
//!
//! It sizes the card's tables for the device's capacities and maps them once, at start. The first event
//! queue carries the results of commands with every event but the completion notices of further CPUs,
//! so a command's result also proves that every earlier one of those has been delivered.
//!
//! ```
//! use bareib_hca::{Adapter, Either};
//!
//! /// One driver for the cards of two chips, chosen by PCI ID.
//! type Both<P, A, B> = Adapter<P, Either<A, B>>;
//! ```
#![no_std]

mod adapter;
#[doc(hidden)]
pub mod attributes;
mod card;
mod chip;
mod command;
mod either;
mod eq;
mod firmware;
mod held;
#[doc(hidden)]
pub mod icm;
mod keys;
mod multicast;
mod numbering;
mod pci;
mod pin;
mod plan;
mod port;
mod qp;
mod ranges;
#[doc(hidden)]
pub mod rate;
mod register;
mod reports;
mod ring;
mod setup;
mod translations;
#[doc(hidden)]
pub mod work;

pub use adapter::Adapter;
pub use chip::{Family, Model};
pub use either::Either;
pub use pci::MELLANOX;
#[doc(hidden)]
pub use {
    card::Card,
    chip::Chip,
    command::Command,
    eq::{EventDoorbell, Events},
    held::Object,
    numbering::{Numbering, OWN_PD},
    pin::Pin,
    plan::{Plan, power},
    reports::Reports,
    ring::{Counter, Entry, Ring},
};
