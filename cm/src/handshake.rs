//! Connecting, accepting and disconnecting from a task, with the queue pair moved along the way.

use bareib_verbs::driver::Driver;
use bareib_verbs::{Access, PortNumber, QpAttributes, QpRef, QpState, Wait};

use crate::wire::{AlternateStatus, Rep, Rtu};
use crate::{Connect, Error, Event, Failure, IdRef, Identifier, Listen, Manager, Offer, Request, State};

impl<D: Driver> Manager<D> {
    /// Takes a new queue pair to INIT, so that receives can be posted before it is connected.
    pub async fn prepare(&self, wait: Wait, qp: QpRef<D>, port: PortNumber) -> Result<(), Error> {
        let init = QpAttributes::to(QpState::Init);
        let attributes = QpAttributes { port: Some(port), pkey_index: Some(0), access: Some(Access::empty()), ..init };
        Ok(qp.modify(wait, &attributes).await?)
    }

    /// Makes a listener in the manager's channel, for [`IdRef::next_request`].
    pub fn listen(&self, listen: Listen) -> Result<Identifier<D>, Error> {
        let listener = self.channel().create(self.device().guid(), 0)?.into_owner();
        listener.listen(listen).map(|()| listener)
    }

    /// Makes an identifier in the manager's channel, and [connects](IdRef::connect_and_wait) it.
    pub async fn connect(
        &self,
        wait: Wait,
        qp: QpRef<D>,
        connect: &Connect<'_>,
    ) -> Result<(Identifier<D>, Rep), Failure> {
        let connection = self.channel().create(self.device().guid(), 0)?.into_owner();
        let reply = connection.connect_and_wait(wait, qp, connect).await?;
        Ok((connection, reply))
    }
}

/// These take a queued identifier's events out of its channel, so nothing else should read them meanwhile.
impl<D: Driver> IdRef<D> {
    /// Waits for this identifier's next event. Dropping the future loses nothing.
    pub async fn next_event(self, wait: Wait) -> Result<Event, Error> {
        let (channel, member) = self.membership()?;
        channel.next_of(wait, member, self).await
    }

    /// Waits for this listener's next connection request. It rejects service ID resolutions.
    pub async fn next_request(self, wait: Wait) -> Result<(Identifier<D>, Request), Error> {
        let (channel, member) = self.membership()?;
        loop {
            let next = channel.next_for_listener(wait, member, self).await?;
            match next.event {
                Event::Request(request) => return Ok((next.id.into_owner(), request)),
                _ => next.id.retire(),
            }
        }
    }

    /// Connects `qp`, which is in RESET or INIT, and leaves it in RTS.
    pub async fn connect_and_wait(self, wait: Wait, qp: QpRef<D>, connect: &Connect<'_>) -> Result<Rep, Failure> {
        self.membership()?;
        self.connect(qp, connect)?;
        let reply =
            self.progress(wait, |event| if let Event::Reply(reply) = event { Some(reply) } else { None }).await?;
        let ready = self.move_qp(wait, qp, &[QpState::Init, QpState::Rtr, QpState::Rts]).await;
        self.explain(wait, ready.and_then(|()| self.confirm(&[]))).await?;
        Ok(reply)
    }

    /// Accepts a request with `qp`, which is in RESET or INIT, and leaves it in RTS.
    ///
    /// Gives the peer's RTU, or none if its data came first.
    pub async fn accept_and_wait(self, wait: Wait, qp: QpRef<D>, offer: &Offer<'_>) -> Result<Option<Rtu>, Failure> {
        self.membership()?;
        let ready = self.prepare_to_accept(wait, qp, offer).await;
        self.explain(wait, ready.and_then(|()| self.accept(qp, offer))).await?;
        let rtu =
            self.progress(wait, |event| if let Event::Established(rtu) = event { Some(rtu) } else { None }).await?;
        self.explain(wait, self.move_qp(wait, qp, &[QpState::Rts]).await).await?;
        Ok(rtu)
    }

    async fn prepare_to_accept(self, wait: Wait, qp: QpRef<D>, offer: &Offer<'_>) -> Result<(), Error> {
        let reply = self.reply(qp, offer)?;
        self.move_qp(wait, qp, &[QpState::Init]).await?;
        let mut rtr = self.attributes(QpState::Rtr)?;
        // The terms are cut to the offer only when it is made.
        rtr.responder_resources = rtr.responder_resources.and(Some(reply.responder_resources()));
        Ok(qp.modify(wait, &rtr).await?)
    }

    /// Moves `qp` through `states` with this connection's [attributes](Self::attributes). A direct identifier can too.
    pub async fn move_qp(self, wait: Wait, qp: QpRef<D>, states: &[QpState]) -> Result<(), Error> {
        self.endpoint(qp)?;
        for state in states {
            qp.modify(wait, &self.attributes(*state)?).await?;
        }
        Ok(())
    }

    /// Puts `qp` in error, which flushes it, and ends the connection whether or not the peer answers.
    pub async fn disconnect_and_wait(self, wait: Wait, qp: QpRef<D>) -> Result<(), Error> {
        self.membership()?;
        self.endpoint(qp)?;
        match self.state()? {
            State::DisconnectSent | State::DisconnectReceived | State::Timewait | State::Closed => {}
            state if state.is_connected() => {}
            state => return Err(Error::WrongState(state)),
        }
        qp.modify(wait, &QpAttributes::to(QpState::Error)).await?;
        loop {
            match self.disconnect(&[]) {
                Ok(()) | Err(Error::WrongState(State::DisconnectSent)) => {}
                Err(Error::WrongState(State::Timewait | State::Closed)) => return Ok(()),
                Err(error) => return Err(error),
            }
            if !matches!(self.state()?, State::Timewait | State::Closed) {
                self.next_event(wait).await?;
            }
        }
    }

    /// Waits until the peer ends the connection, and then does the same. It rejects alternate paths meanwhile.
    pub async fn wait_for_disconnect(self, wait: Wait, qp: QpRef<D>) -> Result<(), Error> {
        while self.state()?.is_connected() {
            // This is refused unless a LAP is waiting and has been read.
            let _ = self.answer_alternate(AlternateStatus::REJECTED, &[], &[]);
            self.next_event(wait).await?;
        }
        self.disconnect_and_wait(wait, qp).await
    }

    /// Waits for the event that `wanted` picks, or one that ends the handshake.
    async fn progress<T>(self, wait: Wait, wanted: impl Fn(Event) -> Option<T>) -> Result<T, Failure> {
        loop {
            match self.next_event(wait).await? {
                Event::Rejected(reject) => return Err(Failure::Rejected(reject)),
                Event::TimedOut => return Err(Failure::TimedOut),
                Event::DisconnectRequest(_) | Event::Disconnected(_) => return Err(Failure::Disconnected),
                Event::DeviceRemoved => return Err(Error::DeviceRemoved.into()),
                event => match wanted(event) {
                    Some(found) => return Ok(found),
                    None => continue,
                },
            }
        }
    }

    /// A step is refused if the queue pair has failed under it, or the connection has ended: an unread event says why.
    async fn explain(self, wait: Wait, step: Result<(), Error>) -> Result<(), Failure> {
        if let Err(Error::Verbs(bareib_verbs::Error::IllegalTransition { from: QpState::Error, .. })) = step {
            return Err(Failure::QpFailed);
        }
        if let Err(Error::WrongState(_)) = step {
            let (channel, member) = self.membership()?;
            while channel.has_unread(member) {
                self.progress(wait, Some).await?;
            }
        }
        Ok(step?)
    }
}
