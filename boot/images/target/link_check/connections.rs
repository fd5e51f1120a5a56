//! The server's side of `ucmatose`: it accepts, sends first, takes the replies, and disconnects.

use core::convert::Infallible;
use core::future::pending;
use core::ops::ControlFlow;

use bareib_boot::{Card, Error};
use bareib_cm::rdma::PortSpace;
use bareib_cm::wire::Reason;
use bareib_cm::{Channel, Event, Identifier, Manager, Offer, Queued, Reject};
use bareib_kernel::println;
use bareib_verbs::time::{Clock, Duration, Instant};
use bareib_verbs::{Completion, Lid, Pd, Qp, QpState, Wait};
use embassy_futures::select::{Either3, select3};

use super::MAX_CONNECTIONS;
use super::messages::{COUNT, Messages, SIZE, Tally};

/// The port that `ucmatose` uses unless it is told another.
pub const PORT: u16 = 7471;
/// A peer that takes no step on any of its connections for this long loses them.
const SILENCE: Duration = Duration::from_secs(20);

struct Connection<'a> {
    id: Identifier<Card>,
    qp: Qp<'a, Card>,
    peer: Lid,
    tally: Tally,
    deadline: Instant,
}

struct Server<'a> {
    channel: &'static Channel<Card>,
    messages: &'a Messages<'a>,
    /// A connection's place here is the context of its events and the number of its work requests.
    connections: [Option<Connection<'a>>; MAX_CONNECTIONS],
}

pub async fn serve(
    wait: Wait,
    manager: &'static Manager<Card>,
    channel: &'static Channel<Card>,
    pd: &Pd<Card>,
) -> Result<Infallible, Error> {
    let messages = &Messages::new(wait, pd, MAX_CONNECTIONS).await?;
    super::listen(manager, channel, PortSpace::TCP.service(PORT))?;
    let mut server = Server { channel, messages, connections: [const { None }; _] };
    loop {
        let next_due = server.next_due();
        let silence = async {
            let Some((deadline, place)) = next_due else { return pending().await };
            manager.device().sleep_until(wait, deadline).await;
            place
        };
        match select3(channel.next(wait), messages.cq.next(wait), silence).await {
            Either3::First(Queued { id, event: Event::Request(request), .. }) => {
                let peer = request.message.primary().local_lid();
                if let Err(error) = server.accept(wait, id.into_owner(), peer).await {
                    report(peer, Err(error));
                }
            }
            Either3::First(Queued { id, event: Event::ResolveRequest(_), .. }) => id.retire(),
            Either3::First(Queued { context, event, .. }) => {
                let step = async |connection: &mut Connection<'_>| connection.on(wait, messages, context, event).await;
                server.advance(wait, context, step).await?;
            }
            Either3::Second(completion) => {
                let completion = completion?;
                server.advance(wait, completion.id, async |connection| connection.complete(&completion)).await?;
            }
            Either3::Third(place) => server.advance(wait, place, async |_| Err("the peer fell silent".into())).await?,
        }
    }
}

impl<'a> Server<'a> {
    async fn accept(&mut self, wait: Wait, id: Identifier<Card>, peer: Lid) -> Result<(), Error> {
        let Some(place) = self.connections.iter().position(Option::is_none) else {
            id.reject(&Reject { reason: Reason::NO_QP, ..Reject::consumer(&[]) })?;
            return Err("too many connections at once".into());
        };
        self.channel.set_context(*id, place as u64)?;
        let qp = self.messages.create_qp(wait).await?;
        id.move_qp(wait, *qp, &[QpState::Init, QpState::Rtr]).await?;
        self.messages.expect(*qp, place)?;
        id.accept(*qp, &Offer::default())?;
        self.connections[place] = Some(Connection { id, qp, peer, tally: Tally::default(), deadline: Instant::ZERO });
        self.heard(peer);
        Ok(())
    }

    /// A peer with hundreds of connections may neglect each for long, so a step on one counts for all.
    fn heard(&mut self, peer: Lid) {
        let deadline = self.messages.cq.device().now() + SILENCE;
        let own = self.connections.iter_mut().flatten().filter(|connection| connection.peer == peer);
        own.for_each(|connection| connection.deadline = deadline);
    }

    /// The earliest deadline, and the place of its connection.
    fn next_due(&self) -> Option<(Instant, u64)> {
        self.connections.iter().zip(0..).filter_map(|(held, place)| Some((held.as_ref()?.deadline, place))).min()
    }

    /// Takes a step on the connection at `place`, which ends if the step says so or fails.
    async fn advance(
        &mut self,
        wait: Wait,
        place: u64,
        step: impl AsyncFnOnce(&mut Connection<'a>) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        let Some(slot) = self.connections.get_mut(place as usize) else { return Ok(()) };
        let Some(mut connection) = slot.take() else { return Ok(()) };
        match step(&mut connection).await {
            Ok(ControlFlow::Continue(())) => {
                let peer = slot.insert(connection).peer;
                self.heard(peer);
            }
            verdict => {
                report(connection.peer, verdict.map(drop));
                connection.qp.destroy(wait).await?;
            }
        }
        Ok(())
    }
}

impl Connection<'_> {
    async fn on(
        &self,
        wait: Wait,
        messages: &Messages<'_>,
        place: u64,
        event: Event,
    ) -> Result<ControlFlow<()>, Error> {
        match event {
            Event::Established(_) => {
                self.id.move_qp(wait, *self.qp, &[QpState::Rts]).await?;
                messages.send(*self.qp, place as usize)?;
            }
            Event::Delayed(_) => {}
            Event::Disconnected(Some(_)) => return Ok(ControlFlow::Break(())),
            Event::Rejected(reject) => return Err(Error::Rejected(reject.reason())),
            Event::DisconnectRequest(_) => return Err("the peer disconnected first".into()),
            Event::TimedOut | Event::Disconnected(None) => return Err("the peer stopped answering".into()),
            _ => return Err("the peer did what ucmatose never does".into()),
        }
        Ok(ControlFlow::Continue(()))
    }

    fn complete(&mut self, completion: &Completion<Card>) -> Result<ControlFlow<()>, Error> {
        self.tally.add(completion)?;
        if self.tally.is_complete() {
            self.id.disconnect(&[])?;
        }
        Ok(ControlFlow::Continue(()))
    }
}

fn report(peer: Lid, verdict: Result<(), Error>) {
    match verdict {
        Ok(()) => println!("ucmatose from LID {peer} passed: {COUNT} messages of {SIZE} bytes each way"),
        Err(error) => println!("ucmatose from LID {peer} failed: {error}"),
    }
}
