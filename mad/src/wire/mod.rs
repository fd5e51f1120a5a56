//! The formats of subnet management, subnet administration and performance management.

mod administration;
mod general;
mod multicast;
mod performance;
mod records;
mod subnet;
mod subscription;

pub use administration::*;
pub use bareib_verbs::Rate;
pub use bareib_verbs::wire::{
    Class, Mad, MadStatus, Method, NodeInfo, NodeType, PhysicalState, PortInfo, Smp, SmpAttribute,
};
pub use general::*;
pub use multicast::*;
pub use performance::*;
pub use records::*;
pub use subnet::*;
pub use subscription::*;
