//! The server's side of `udaddy`: it names a queue pair, which echoes every datagram.

use core::convert::Infallible;

use bareib_boot::{Card, Error};
use bareib_cm::rdma::{DATAGRAM_QKEY, PortSpace};
use bareib_cm::{Channel, Event, Manager, Queued, Resolution};
use bareib_kernel::println;
use bareib_verbs::wire::Grh;
use bareib_verbs::{
    Buffer, BufferPool, Completion, Cq, CqConfig, Destination, MAX_PORTS, Outcome, Pd, PortNumber, Psn, Qp,
    QpAttributes, QpConfig, QpKind, QpSizes, QpState, Received, SendRequest, Wait,
};
use embassy_futures::select::{Either, select};

use super::messages::SIZE;

/// The port that `udaddy` uses.
pub const PORT: u16 = 7174;
/// How many datagrams a port holds. One that finds no room is lost.
pub const DEPTH: u32 = 256;

pub async fn serve(
    wait: Wait,
    manager: &'static Manager<Card>,
    channel: &'static Channel<Card>,
    pd: &Pd<Card>,
) -> Result<Infallible, Error> {
    let device = manager.device();
    let cq = device.create_cq(wait, CqConfig::new(2 * DEPTH * MAX_PORTS as u32)).await?;
    let pool = device.create_pool(wait, DEPTH as usize * MAX_PORTS, Grh::SIZE + SIZE).await?;
    let mut qps = [const { None }; MAX_PORTS];
    for (port, qp) in device.capabilities()?.ports().zip(&mut qps) {
        *qp = Some((port, open(wait, pd, &cq, &pool, port).await?));
    }
    super::listen(manager, channel, PortSpace::UDP.service(PORT))?;
    loop {
        match select(channel.next(wait), cq.next(wait)).await {
            Either::First(Queued { id, event, .. }) => {
                let id = id.into_owner();
                if let Event::ResolveRequest(request) = event
                    && let Some((_, qp)) = qps.iter().flatten().find(|(port, _)| *port == request.port)
                {
                    id.answer_resolve(&Resolution::found(qp.number()?, DATAGRAM_QKEY))?;
                    println!("udaddy from LID {} was given QP {}", request.lid, qp.number()?);
                }
            }
            Either::Second(completion) => {
                let completion = completion?;
                let qp = completion.qp;
                if let Err(error) = echo(completion) {
                    println!("udaddy failed: {error}");
                }
                if qp.state()? == QpState::Rts {
                    qp.post_receive(core::iter::from_fn(|| pool.take()).take(qp.receive_room()))?;
                } else if let Some(port) = qp.port()? {
                    // A datagram that is too long breaks it. The next needs its buffers.
                    let place = &mut qps[usize::from(port.0 - 1)];
                    *place = None;
                    *place = Some((port, open(wait, pd, &cq, &pool, port).await?));
                }
            }
        }
    }
}

/// A datagram queue pair that is ready to send, with [`DEPTH`] receives posted.
pub async fn open<'a>(
    wait: Wait,
    pd: &'a Pd<Card>,
    cq: &'a Cq<Card>,
    pool: &BufferPool<Card>,
    port: PortNumber,
) -> Result<Qp<'a, Card>, Error> {
    let qp = pd.create_qp(wait, QpConfig::new(QpKind::Ud, QpSizes::new(DEPTH, DEPTH), cq)).await?;
    let to = QpAttributes::to;
    let init = QpAttributes { port: Some(port), pkey_index: Some(0), qkey: Some(DATAGRAM_QKEY), ..to(QpState::Init) };
    for attributes in [init, to(QpState::Rtr), QpAttributes { send_psn: Some(Psn(0)), ..to(QpState::Rts) }] {
        qp.modify(wait, &attributes).await?;
    }
    qp.post_receive(core::iter::from_fn(|| pool.take()).take(DEPTH as usize))?;
    Ok(qp)
}

/// The datagram that a completion brings, if any, once it is seen to be as `udaddy` makes them.
pub fn arrival(mut completion: Completion<Card>) -> Result<Option<(Received, Buffer)>, Error> {
    let Outcome::Received(datagram) = completion.result? else { return Ok(None) };
    if datagram.len as usize != Grh::SIZE + SIZE {
        return Err("a datagram is too short".into());
    }
    if datagram.immediate != Some(datagram.source.qpn.0) {
        return Err("a datagram's immediate data is not its sender's queue pair".into());
    }
    Ok(completion.buffers.pop().map(|buffer| (datagram, buffer)))
}

fn echo(completion: Completion<Card>) -> Result<(), Error> {
    let qp = completion.qp;
    let Some((Received { source, .. }, mut buffer)) = arrival(completion)? else { return Ok(()) };
    let (port, grh) = qp.port()?.zip(buffer.first_chunk()).ok_or("a datagram has no way back")?;
    let sender = Destination::new(qp.device().reply_handle(port, &source, &Grh(*grh))?, source.qpn, DATAGRAM_QKEY);
    buffer.copy_within(Grh::SIZE.., 0);
    buffer.set_len(SIZE)?;
    Ok(qp.post_send([SendRequest::send_with_immediate(buffer, qp.number()?.0).to(&sender)])?)
}
