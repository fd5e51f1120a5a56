//! A heapless InfiniBand connection manager.
//!
//! A [`Manager`] lives in a static [`ManagerStorage`] and serves one device. The events of a *direct*
//! [identifier](IdRef) go to its [`Handler`] in interrupt context. Those of a *queued* one wait in
//! a [`Channel`], which lets a task connect in a few lines:
//!
//! ```
//! use bareib_cm::{Connect, Failure, Listen, Manager, Offer};
//! use bareib_mad::wire::PathRecord;
//! use bareib_verbs::driver::Driver;
//! use bareib_verbs::time::{Clock, Duration, TimedOut};
//! use bareib_verbs::{Buffer, Completion, CqRef, PortNumber, QpRef, SendRequest, ServiceId, Wait};
//!
//! const SERVICE: ServiceId = ServiceId(0x1000);
//!
//! /// Sends `request`, and returns the completion of `reply`, or of the first work request that fails.
//! ///
//! /// `cm` is from `STORAGE.start(wait, device)`, and another task runs `cm.run(wait)`. `qp` completes on `cq`.
//! async fn call<D: Driver>(
//!     wait: Wait,
//!     cm: &'static Manager<D>,
//!     (qp, cq): (QpRef<D>, CqRef<D>),
//!     path: PathRecord,
//!     (request, reply): (Buffer, Buffer),
//! ) -> Result<Completion<D>, Failure> {
//!     cm.prepare(wait, qp, PortNumber(1)).await?;
//!     qp.post_receive([reply])?;
//!     let (connection, _rep) = cm.connect(wait, qp, &Connect::new(SERVICE, path)).await?;
//!     qp.post_send([SendRequest::send(request).unsignalled()])?;
//!     let completion = cm.device().timeout(wait, Duration::from_secs(5), cq.next(wait)).await;
//!     connection.disconnect_and_wait(wait, qp).await?;
//!     Ok(completion.map_err(|TimedOut| Failure::TimedOut)??)
//! }
//!
//! /// Serves one connection. The handler of `qp`'s CQ replies, as `Echo` in `bareib_verbs` does.
//! async fn answer<D: Driver>(
//!     wait: Wait,
//!     cm: &'static Manager<D>,
//!     qp: QpRef<D>,
//!     buffer: Buffer,
//! ) -> Result<(), Failure> {
//!     let listener = cm.listen(Listen::new(SERVICE))?;
//!     let (connection, request) = listener.next_request(wait).await?;
//!     cm.prepare(wait, qp, request.port).await?;
//!     qp.post_receive([buffer])?;
//!     connection.accept_and_wait(wait, qp, &Offer::default()).await?;
//!     Ok(connection.wait_for_disconnect(wait, qp).await?)
//! }
//! ```
//!
//! The protocol itself is [`machine`], which needs no device.
#![no_std]
#![forbid(unsafe_code)]

mod attributes;
mod channel;
mod error;
mod event;
mod handshake;
mod identifier;
pub mod machine;
mod manager;
mod parameters;
pub mod rdma;
pub mod wire;

pub use channel::{Channel, ChannelStorage, Queued};
pub use error::{Error, Failure};
pub use event::{Event, Request, ResolveRequest};
pub use identifier::{Handler, IdRef, Identifier};
pub use machine::{Counters, Id, State, Terms};
pub use manager::{Manager, ManagerStorage};
pub use parameters::{Connect, Listen, Offer, Patience, Reject, Resolution, Resolve};
