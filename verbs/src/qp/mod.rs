//! Queue pairs.

mod attributes;
mod batch;
mod config;
mod create;
mod modify;
mod multicast;
mod post;
mod queues;
mod reclaim;
mod special;
mod transitions;

use core::ops::Deref;

pub use attributes::{AlternatePath, AttributeMask, Migration, QpAttributes, QpState, QpStatus};
pub use batch::Batch;
pub use config::{QpConfig, QpKind, QpSizes};
pub(crate) use queues::QpBody;
use queues::Queues;

use crate::driver::Driver;
use crate::object::{Borrow, Owned, reference};
use crate::{Buffers, Error, PortNumber, Qpn, Wait};

reference! {
    /// Posts to a queue pair from any context, and moves it from a task.
    QpRef
}

/// Owns a queue pair, and dereferences to its [`QpRef`]. Dropping it retires it.
///
/// It borrows its domain and queues, so they cannot be destroyed under it.
pub struct Qp<'a, D: Driver> {
    reference: QpRef<D>,
    owner: Owned<D>,
    _borrow: Borrow<'a>,
}

impl<D: Driver> QpRef<D> {
    #[inline(always)]
    fn with_queues<R>(self, work: impl FnOnce(&mut Queues<D>) -> R) -> Result<R, Error> {
        let slot = self.0.device.qps.slot(self.0.key.index);
        let mut queues = slot.body.queues.lock();
        match &mut *queues {
            Some(queues) if slot.life.is_live(self.0.key.generation) => Ok(work(queues)),
            _ => Err(Error::Stale),
        }
    }

    /// The number by which peers know it.
    pub fn number(self) -> Result<Qpn, Error> {
        self.with_queues(|queues| queues.wire_number())
    }

    /// Its transport.
    pub fn kind(self) -> Result<QpKind, Error> {
        self.with_queues(|queues| queues.kind)
    }

    /// The [number](QpConfig::context) that it was made with.
    pub fn context(self) -> Result<u32, Error> {
        self.with_queues(|queues| queues.context)
    }

    /// The state that it was last seen in. [`query`](Self::query) asks the card.
    pub fn state(self) -> Result<QpState, Error> {
        self.with_queues(|queues| queues.state)
    }

    /// The port that it was last given, if any.
    pub fn port(self) -> Result<Option<PortNumber>, Error> {
        self.with_queues(|queues| Some(queues.kept.port).filter(|port| port.0 != 0))
    }

    /// Whether it receives through a shared queue.
    pub fn shares_receives(self) -> Result<bool, Error> {
        self.with_queues(|queues| queues.srq.is_some())
    }

    /// How many more requests its send queue takes.
    #[inline]
    pub fn send_room(self) -> usize {
        self.with_queues(|queues| queues.send.room() as usize).unwrap_or(0)
    }

    /// How many more requests its receive queue takes.
    #[inline]
    pub fn receive_room(self) -> usize {
        self.with_queues(|queues| queues.receive.room() as usize).unwrap_or(0)
    }
}

impl<D: Driver> Qp<'_, D> {
    /// Ends its borrows. What it uses is then kept alive at run time instead.
    pub fn into_static(self) -> Qp<'static, D> {
        Qp { reference: self.reference, owner: self.owner, _borrow: Borrow::default() }
    }

    /// Destroys it, and gives back the buffers of every request whose completion was not polled.
    ///
    /// Its handler is not running when this returns, and never runs for it again. If it had
    /// been retired and has gone already, its buffers went to their pools.
    pub async fn destroy(self, wait: Wait) -> Result<Buffers, Error> {
        self.owner.0.destroy(wait).await
    }
}

impl<D: Driver> Deref for Qp<'_, D> {
    type Target = QpRef<D>;

    #[inline]
    fn deref(&self) -> &QpRef<D> {
        &self.reference
    }
}
