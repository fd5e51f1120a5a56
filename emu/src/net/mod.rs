//! The link and network layers that cards and switches share, and their management agents.

mod counters;
mod node;
mod packet;
mod port;
mod switch;
#[cfg(test)]
mod tests;

pub(crate) use node::{Node, record_hop, reply_to};
pub use packet::Packet;
pub(crate) use port::{Port, PortChange};
pub(crate) use switch::Switch;
