//! The application's task for one connection or resolution, on either side.

use std::cell::OnceCell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use bareib_cm::wire::Kind;
use bareib_cm::{Connect, Error, Event, Failure, Offer, Patience, Reject, Resolution, Resolve, State};
use bareib_verbs::time::{Clock, Instant};
use bareib_verbs::{QKey, QpAttributes, QpKind, QpState, Qpn, Refusal, ServiceId, Wait};
use embassy_futures::select::{Either, select};

use super::Id;
use super::Reached;
use super::end::{End, Style};
use super::link::Link;
use super::node::Service;
use super::run::Stage;
use crate::PORT;

/// Ends hang up on multiples of this, so that both ends of a connection often do it at once.
const BEAT: u64 = 8_000_000;

pub struct Call {
    wait: Wait,
    service: Rc<Service>,
    end: &'static End,
    link: OnceCell<Link>,
}

/// Starts a task that calls `wanted` on the other machine. At times it calls again with the same queue pair.
pub fn dial(service: Rc<Service>, style: Style, wanted: ServiceId) -> &'static End {
    let (run, end) = (service.run, End::new(service.run, service.era, style));
    service.machine.spawn(async move |wait| {
        let mut call = Call { wait, service, end, link: OnceCell::new() };
        loop {
            call.survive(call.ask(wanted)).await;
            // An unreliable queue pair would take the old connection's packets for the new one's.
            let reusable = call.link.get().is_some_and(|link| link.kind() == QpKind::Rc) && !call.end.facts().sabotaged;
            if !(reusable && run.whim(3)) {
                return call.finish().await;
            }
            call.service.give_up(wait, call.end);
            call.end.facts().finished = true;
            call.end = End::new(run, call.service.era, style);
            run.reach(Reached::Redial);
        }
    });
    end
}

/// Starts a task that answers the request of `end`.
pub fn answer(service: Rc<Service>, end: &'static End) {
    service.machine.spawn(async move |wait| {
        let (call, id) = (Call { wait, service, end, link: OnceCell::new() }, end.facts().id.unwrap());
        call.survive(async {
            if end.style == Style::Awaited { call.accept_and_wait(id).await } else { call.converse(id).await }
        })
        .await;
        call.finish().await;
    });
}

/// Runs `work`, unless it is cancelled first: at some time, at one of its waits, or because `end` is done for.
pub async fn until_cancelled<T>(wait: Wait, service: &Service, end: &End, work: impl Future<Output = T>) -> Option<T> {
    let run = service.run;
    let (mut work, mut waits) = (pin!(work), if run.whim(8) { run.below(12) } else { usize::MAX });
    let counted = poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Pending if waits > 0 => {
            waits -= 1;
            Poll::Pending
        }
        Poll::Pending => Poll::Ready(None),
        ready => ready.map(Some),
    });
    let dismissed = end.changed.until(wait, || (end.facts().retired || run.stage() == Stage::Closing).then_some(()));
    let outcome = match select(dismissed, select(counted, service.perhaps_later(wait, 8))).await {
        Either::First(()) => return None,
        Either::Second(Either::First(outcome)) => outcome,
        Either::Second(Either::Second(())) => None,
    };
    if outcome.is_none() {
        end.tell("cancelled");
        run.reach(Reached::Cancelled);
    }
    outcome
}

impl Call {
    /// Runs `life` while it may be cancelled or lose its queues, and checks that it fails only for a reason.
    async fn survive(&self, life: impl Future<Output = Result<(), Error>>) {
        use bareib_verbs::Error::{Exhausted, Refused, Stale};
        let Self { wait, end, .. } = *self;
        let sabotage = async {
            self.service.perhaps_later(wait, 10).await;
            if let Some(link) = self.link.get() {
                end.tell("loses a queue");
                end.facts().sabotaged = true;
                end.run.reach(Reached::QpRetiredInUse);
                link.sabotage();
            }
            pending().await
        };
        let sabotaged = async {
            let (Either::First(outcome) | Either::Second(outcome)) = select(life, sabotage).await;
            outcome
        };
        let Some(Err(error)) = until_cancelled(wait, &self.service, end, sabotaged).await else { return };
        end.tell(error);
        match error {
            Error::Full(_) | Error::ChannelFull(_) | Error::Verbs(Exhausted(_)) => end.run.reach(Reached::TableFull),
            Error::Stale if end.facts().retired => {}
            Error::Verbs(Stale | Refused(Refusal::Stale)) if end.facts().sabotaged => {}
            _ => assert!(end.era.is_over(end.run), "{end:?} failed for no reason: {error}"),
        }
    }

    async fn finish(mut self) {
        let Self { wait, end, .. } = self;
        if end.run.whim(2) {
            self.service.give_up(wait, end);
        }
        if let Some(link) = self.link.take() {
            link.dispose(wait).await;
        }
        self.service.give_up(wait, end);
        end.facts().finished = true;
    }

    /// A queue pair in INIT, with receives posted.
    async fn equip(&self, kind: QpKind) -> Result<&Link, Error> {
        let link = match self.link.get() {
            Some(link) => link.qp.modify(self.wait, &QpAttributes::to(QpState::Reset)).await.map(|()| link)?,
            None => Link::new(self.wait, &self.service, kind).await.map(|link| self.link.get_or_init(|| link))?,
        };
        self.service.cm.prepare(self.wait, *link.qp, PORT).await?;
        Ok(link.post_receives(&self.service, self.end).map(|()| link)?)
    }

    /// The same for a request, of the kind that it asks for.
    async fn equip_for(&self, id: Id) -> Result<&Link, Error> {
        let reliable = id.terms()?.transport == bareib_cm::wire::Transport::RELIABLE;
        self.equip(if reliable { QpKind::Rc } else { QpKind::Uc }).await
    }

    fn link(&self) -> &Link {
        self.link.get().expect("a connection has a queue pair")
    }

    async fn ask(&self, wanted: ServiceId) -> Result<(), Error> {
        let Self { wait, end, ref service, .. } = *self;
        let run = end.run;
        service.dawdle(wait).await;
        let patience = Patience { response_time: run.pick(&[8, 10, 12]), retries: run.pick(&[0, 1, 3, 6]) };
        let path = service.path.with_packet_life(run.pick(&[6, 9]));
        if end.style != Style::Awaited && run.whim(5) {
            let (id, private_data) = (service.create(end)?, &end.say(Kind::SIDR_REQ, 216));
            id.resolve(&Resolve { patience, private_data, ..Resolve::new(wanted, path) })?;
            return self.converse(id).await;
        }
        let qp = *self.equip(if run.whim(5) { QpKind::Uc } else { QpKind::Rc }).await?.qp;
        let (id, private_data) = (service.create(end)?, end.say(Kind::REQ, 92));
        let connect = Connect { patience, ..Connect::new(wanted, path).with_private_data(&private_data) };
        if end.style != Style::Awaited {
            id.connect(qp, &connect)?;
            return self.converse(id).await;
        }
        let outcome = id.connect_and_wait(wait, qp, &connect).await;
        self.talk_and_wait(id, outcome.map(|reply| end.take_reply(&reply))).await
    }

    async fn accept_and_wait(&self, id: Id) -> Result<(), Error> {
        self.service.dawdle(self.wait).await;
        let qp = match self.equip_for(id).await {
            Err(Error::WrongState(_)) => return Ok(()),
            link => *link?.qp,
        };
        let outcome = id.accept_and_wait(self.wait, qp, &Offer::new(&self.end.say(Kind::REP, 196))).await;
        self.talk_and_wait(id, outcome.map(|rtu| self.end.hear(&Event::Established(rtu)))).await
    }

    /// The rest of a connection's life, with the calls that wait.
    async fn talk_and_wait(&self, id: Id, handshake: Result<(), Failure>) -> Result<(), Error> {
        let (wait, qp) = (self.wait, *self.link().qp);
        match handshake {
            Ok(()) => self.talk()?,
            Err(Failure::Local(error)) => return Err(error),
            Err(failure) => {
                self.end.tell(failure.to_string());
                return Ok(());
            }
        }
        match select(id.wait_for_disconnect(wait, qp), self.hang_up_time()).await {
            Either::First(outcome) => outcome,
            Either::Second(()) => id.disconnect_and_wait(wait, qp).await,
        }
    }

    fn talk(&self) -> Result<(), Error> {
        let Self { end, .. } = self;
        end.run.reach(match end.style {
            _ if self.link().kind() == QpKind::Uc => Reached::UnreliableConnection,
            Style::Direct => Reached::DirectConnection,
            Style::Queued => Reached::QueuedConnection,
            Style::Awaited => Reached::AwaitedConnection,
        });
        Ok(self.link().send(&self.service, end)?)
    }

    /// Half of all ends hang up soon. The others stay for the audit.
    async fn hang_up_time(&self) {
        let device = self.service.cm.device();
        if !self.end.run.whim(2) {
            return pending().await;
        }
        device.sleep_until(self.wait, Instant::from_nanos(device.now().as_nanos().next_multiple_of(BEAT))).await;
    }

    /// Acts on each event in turn, until the last.
    async fn converse(&self, id: Id) -> Result<(), Error> {
        let mut connected = false;
        loop {
            let hang_up = async { if connected { self.hang_up_time().await } else { pending().await } };
            let step = match select(self.end.next_event(self.wait), hang_up).await {
                Either::First(event) => {
                    connected = matches!(event, Event::Reply(_) | Event::Established(_));
                    self.react(id, event).await
                }
                Either::Second(()) => {
                    connected = false;
                    self.disconnect(id).await
                }
            };
            match step {
                Ok(Next::Finish) => return Ok(()),
                // The identifier has moved on, so an event is on its way to say why.
                Ok(Next::Listen) | Err(Error::WrongState(_) | Error::DeviceRemoved) => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn react(&self, id: Id, event: Event) -> Result<Next, Error> {
        let Self { wait, end, .. } = *self;
        let run = end.run;
        let is_question = matches!(event, Event::Request(_) | Event::Reply(_));
        if is_question && run.whim(5) {
            id.delay(run.pick(&[8, 13]), &end.say(Kind::MRA, 222))?;
        }
        self.service.dawdle(wait).await;
        match event {
            _ if is_question && run.whim(10) => {
                return id.reject(&Reject::consumer(&end.say(Kind::REJ, 148))).map(|()| Next::Finish);
            }
            Event::Request(_) => {
                let qp = *self.equip_for(id).await?.qp;
                id.move_qp(wait, qp, &[QpState::Init, QpState::Rtr]).await?;
                id.accept(qp, &Offer::new(&end.say(Kind::REP, 196)))?;
            }
            Event::Reply(_) => {
                id.move_qp(wait, *self.link().qp, &[QpState::Init, QpState::Rtr, QpState::Rts]).await?;
                id.confirm(&end.say(Kind::RTU, 224))?;
                self.talk()?;
            }
            Event::Established(_) => {
                id.move_qp(wait, *self.link().qp, &[QpState::Rts]).await?;
                self.talk()?;
            }
            Event::ResolveRequest(_) => {
                let private_data = &end.say(Kind::SIDR_REP, 136);
                let resolution = Resolution { private_data, ..Resolution::found(Qpn(7), QKey(7)) };
                return id.answer_resolve(&resolution).map(|()| Next::Finish);
            }
            Event::Delayed(_) => {}
            Event::DisconnectRequest(_) => return self.disconnect(id).await,
            Event::Rejected(_) | Event::TimedOut | Event::Disconnected(_)
                if id.state()? == State::Timewait && run.whim(2) => {}
            _ => return Ok(Next::Finish),
        }
        Ok(Next::Listen)
    }

    async fn disconnect(&self, id: Id) -> Result<Next, Error> {
        self.link().qp.modify(self.wait, &QpAttributes::to(QpState::Error)).await?;
        // The peer's DREQ must not come between the look at the state and the call.
        self.service.cm.device().as_handler(self.wait, {
            let end = self.end;
            move |_| match id.state()? {
                State::DisconnectReceived => id.disconnect(&end.say(Kind::DREP, 224)),
                state if state.is_connected() => id.disconnect(&end.say(Kind::DREQ, 220)),
                state => Err(Error::WrongState(state)),
            }
        })?;
        Ok(Next::Listen)
    }
}

enum Next {
    Listen,
    Finish,
}
