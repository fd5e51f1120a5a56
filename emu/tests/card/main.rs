//! The card models, driven register by register: ConnectX here, and InfiniHost in a module of its own.

#[macro_use]
mod mistakes;

mod behaviour;
mod bench;
mod infinihost;
mod live;
mod profiles;
mod timing;
mod violations;
