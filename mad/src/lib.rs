//! InfiniBand management datagrams, with no heap.
//!
//! An [`Agent`] serves QP0 and QP1 on every port of a device: it lets a subnet manager bring the
//! ports up, passes other classes to their [handlers](ClassHandler), and asks for paths. Where the
//! subnet has no manager, [`SubnetManager`] is one.
//!
//! ```
//! use bareib_mad::wire::PathRecord;
//! use bareib_mad::{Agent, Error, PathQuery};
//! use bareib_verbs::driver::Driver;
//! use bareib_verbs::time::Duration;
//! use bareib_verbs::{Gid, PortNumber, Wait};
//!
//! /// Another task runs `agent.run(wait)`.
//! async fn find<D: Driver>(wait: Wait, agent: &Agent<D>, peer: Gid) -> Result<PathRecord, Error> {
//!     agent.device().wait_for_port(wait, PortNumber(1), Duration::from_secs(10)).await?;
//!     agent.path(wait, PortNumber(1), &PathQuery::to(peer)).await
//! }
//! ```
#![no_std]
#![forbid(unsafe_code)]

mod agent;
mod directed;
mod error;
mod exchange;
mod group;
mod path;
mod peer;
pub mod subnet;
pub mod wire;

pub use agent::{Agent, AgentStorage, ClassHandler, Counters, Usage};
pub use directed::DirectedRoute;
pub use error::Error;
pub use exchange::Retry;
use exchange::{Exchange, Step};
pub use group::GroupQuery;
pub use path::PathQuery;
pub use peer::Peer;
pub use subnet::SubnetManager;
