//! Identifiers, and the calls that move them through the protocol. Any context may make those.

use core::ops::Deref;

use bareib_mad::wire::PathRecord;
use bareib_verbs::driver::Driver;
use bareib_verbs::{Interrupt, QpKind, QpRef, Wait};

use crate::machine::{Endpoint, Terms};
use crate::wire::{AlternateStatus, Rep, Transport};
use crate::{Channel, Connect, Error, Event, Id, Listen, Manager, Offer, Reject, Resolution, Resolve, State};

/// Takes the events of direct identifiers, in interrupt context.
///
/// It may make any call that takes no [`Wait`], on any identifier. Those of one device run on CPU 0, in turn.
pub trait Handler<D: Driver>: Sync {
    /// Something happened to `id`. A request's new identifier lasts until it is retired.
    fn event(&self, interrupt: &Interrupt, id: IdRef<D>, context: u64, event: &Event);
}

/// Where an identifier's events go.
pub enum Owner<D: Driver> {
    Direct { handler: &'static dyn Handler<D>, context: u64 },
    Queued { channel: &'static Channel<D>, member: u16 },
}

impl<D: Driver> Clone for Owner<D> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<D: Driver> Copy for Owner<D> {}

/// Refers to an identifier without keeping it alive. Once that is retired, calls are refused as stale.
pub struct IdRef<D: Driver> {
    pub(crate) manager: &'static Manager<D>,
    pub(crate) id: Id,
}

/// Owns an identifier, and dereferences to its [`IdRef`]. Dropping it retires it.
#[must_use = "dropping an identifier retires it"]
pub struct Identifier<D: Driver>(IdRef<D>);

impl<D: Driver> IdRef<D> {
    /// Its name in events and errors.
    pub fn id(self) -> Id {
        self.id
    }

    /// The manager of the device that it is bound to.
    pub fn manager(self) -> &'static Manager<D> {
        self.manager
    }

    /// Takes over the duty to retire it.
    pub fn into_owner(self) -> Identifier<D> {
        Identifier(self)
    }

    /// Where it stands.
    pub fn state(self) -> Result<State, Error> {
        self.manager.step(|machine, _| machine.state(self.id))
    }

    /// What the two ends have agreed so far.
    pub fn terms(self) -> Result<Terms, Error> {
        self.manager.step(|machine, _| machine.terms(self.id)).map(|(_, terms)| terms)
    }

    /// Sends the later events of a direct identifier elsewhere.
    pub fn set_handler(self, handler: &'static dyn Handler<D>, context: u64) -> Result<(), Error> {
        self.manager.step(|machine, _| match machine.owner(self.id)? {
            Owner::Direct { .. } => machine.set_owner(self.id, Owner::Direct { handler, context }),
            Owner::Queued { .. } => Err(Error::Invalid("an identifier cannot leave its channel")),
        })
    }

    /// Changes the context that a direct identifier's handler is given.
    pub fn set_context(self, context: u64) -> Result<(), Error> {
        match self.manager.step(|machine, _| machine.owner(self.id))? {
            Owner::Direct { handler, .. } => self.set_handler(handler, context),
            Owner::Queued { .. } => Err(Error::Invalid("a queued identifier's context is set through its channel")),
        }
    }

    /// Takes requests. Each comes as the first event of a new identifier, with this one's handler or channel.
    pub fn listen(self, listen: Listen) -> Result<(), Error> {
        self.manager.step(|machine, _| machine.listen(self.id, listen))
    }

    /// Sends a REQ for `qp`.
    pub fn connect(self, qp: QpRef<D>, connect: &Connect) -> Result<(), Error> {
        let qp = self.endpoint(qp)?;
        self.manager.step(|machine, now| machine.connect(now, self.id, qp, connect, self.manager.device()))
    }

    /// Sends a REP for `qp`. Leave that in RTR until [`Event::Established`], so that data can stand in for a lost RTU.
    pub fn accept(self, qp: QpRef<D>, offer: &Offer) -> Result<(), Error> {
        let qp = self.endpoint(qp)?;
        self.manager.step(|machine, now| machine.accept(now, self.id, qp, offer))
    }

    pub(crate) fn reply(self, qp: QpRef<D>, offer: &Offer) -> Result<Rep, Error> {
        let qp = self.endpoint(qp)?;
        self.manager.step(|machine, _| machine.reply(self.id, qp, offer))
    }

    /// Sends the RTU, with up to 224 bytes.
    pub fn confirm(self, private_data: &[u8]) -> Result<(), Error> {
        self.manager.step(|machine, _| machine.confirm(self.id, private_data))
    }

    /// Sends an MRA with up to 222 bytes: the peer is to wait `service_time`, a power of two of 4.096 µs, in place of
    /// its [response time](crate::Patience::response_time).
    pub fn delay(self, service_time: u8, private_data: &[u8]) -> Result<(), Error> {
        self.manager.step(|machine, _| machine.delay(self.id, service_time, private_data))
    }

    /// Sends a REJ, for a connection that is not established yet.
    pub fn reject(self, reject: &Reject) -> Result<(), Error> {
        self.manager.step(|machine, now| machine.reject(now, self.id, reject))
    }

    /// Sends a DREQ with up to 220 bytes, or after the peer's, a DREP with up to 224.
    pub fn disconnect(self, private_data: &[u8]) -> Result<(), Error> {
        self.manager.step(|machine, now| machine.disconnect(now, self.id, private_data))
    }

    /// Sends a LAP, with up to 168 bytes.
    pub fn load_alternate(self, path: &PathRecord, private_data: &[u8]) -> Result<(), Error> {
        self.check_all_read()?;
        self.manager
            .step(|machine, now| machine.load_alternate(now, self.id, path, private_data, self.manager.device()))
    }

    /// Sends the APR, with up to 72 bytes of information and 148 of private data.
    pub fn answer_alternate(
        self,
        status: AlternateStatus,
        information: &[u8],
        private_data: &[u8],
    ) -> Result<(), Error> {
        self.check_all_read()?;
        self.manager.step(|machine, _| machine.answer_alternate(self.id, status, information, private_data))
    }

    /// Sends a SIDR REQ.
    pub fn resolve(self, resolve: &Resolve) -> Result<(), Error> {
        self.manager.step(|machine, now| machine.resolve(now, self.id, resolve, self.manager.device()))
    }

    /// Sends the SIDR REP.
    pub fn answer_resolve(self, resolution: &Resolution) -> Result<(), Error> {
        self.manager.step(|machine, _| machine.answer_resolve(self.id, resolution))
    }

    /// Retires a request's identifier with no answer, so that the peer asks again.
    pub fn ignore(self) -> Result<(), Error> {
        let owner = self
            .manager
            .step(|machine, _| machine.owner(self.id).and_then(|owner| machine.ignore(self.id).map(|()| owner)))?;
        self.leave(owner);
        Ok(())
    }

    /// Stops its events, and rejects or disconnects as its state calls for. Its handler may still be running on another CPU.
    pub fn retire(self) {
        if let Ok(owner) = self.manager.step(|machine, now| machine.retire(now, self.id)) {
            self.leave(owner);
        }
    }

    /// Retires it. When this returns, its handler is not running and never runs for it again.
    pub fn destroy(self, wait: Wait) {
        self.retire();
        self.manager.device().quiesce(wait);
    }

    fn leave(self, owner: Owner<D>) {
        if let Owner::Queued { channel, member } = owner {
            channel.release(member, self);
        }
    }

    /// Its channel, and its place there.
    pub(crate) fn membership(self) -> Result<(&'static Channel<D>, u16), Error> {
        match self.manager.step(|machine, _| machine.owner(self.id))? {
            Owner::Queued { channel, member } => Ok((channel, member)),
            Owner::Direct { .. } => Err(Error::NotInChannel),
        }
    }

    /// Only the exchange of paths can repeat, so only it could outgrow the room that a channel reserves.
    fn check_all_read(self) -> Result<(), Error> {
        match self.membership() {
            Ok((channel, member)) if channel.has_unread(member) => Err(Error::Unread),
            _ => Ok(()),
        }
    }

    pub(crate) fn endpoint(self, qp: QpRef<D>) -> Result<Endpoint, Error> {
        if qp.device() != self.manager.device() {
            return Err(bareib_verbs::Error::WrongDevice.into());
        }
        let transport = match qp.kind()? {
            QpKind::Rc => Transport::RELIABLE,
            QpKind::Uc => Transport::UNRELIABLE,
            _ => return Err(Error::Invalid("a datagram queue pair cannot be connected")),
        };
        Ok(Endpoint { qpn: qp.number()?, transport, shared_receive: qp.shares_receives()? })
    }
}

impl<D: Driver> Identifier<D> {
    /// Gives up ownership. The identifier lasts until its reference is told to retire it.
    pub fn into_ref(self) -> IdRef<D> {
        core::mem::ManuallyDrop::new(self).0
    }
}

impl<D: Driver> Drop for Identifier<D> {
    fn drop(&mut self) {
        self.0.retire();
    }
}

impl<D: Driver> Deref for Identifier<D> {
    type Target = IdRef<D>;

    fn deref(&self) -> &IdRef<D> {
        &self.0
    }
}

impl<D: Driver> Clone for IdRef<D> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<D: Driver> Copy for IdRef<D> {}

impl<D: Driver> PartialEq for IdRef<D> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && core::ptr::eq(self.manager, other.manager)
    }
}

impl<D: Driver> Eq for IdRef<D> {}

impl<D: Driver> core::fmt::Debug for IdRef<D> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "identifier {:?} on {}", self.id, self.manager.device().guid())
    }
}

impl<D: Driver> core::fmt::Debug for Identifier<D> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        self.0.fmt(f)
    }
}
