//! The verbs, on every card.

mod batches;
mod completions;
mod datagrams;
mod fast_regions;
mod held_sends;
mod limits;
mod messages;
mod migration;
mod ports;
mod rdma;
mod shared;
mod singles;
mod states;
