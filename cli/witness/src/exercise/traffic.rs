//! Our half of the [requests] that are posted.

use anyhow::{Result, anyhow, ensure};
use bareib_verbs::wire::Grh;
use bareib_verbs::{
    Access, Address, Arm, Destination, Features, Outcome, Payload, PortNumber, QKey, ReceiveRequest, Region, Remote,
    SendRequest, Span, Status, Wait,
};

use super::Hca;
use super::queues::{Bench, MEMORY, full_address};
use super::requests::{self, BATCH, Data, Form, IMMEDIATE, Operation, SEGMENT, Transport};

/// How much room each segment of a receive has.
const ROOM: usize = 256;
const INLINE: [u8; requests::INLINE_BYTES as usize] = [0x5a; _];

fn spans<'a>(region: &'a Region<'_, Hca>, count: usize, size: usize) -> Result<Vec<Span<'a>>> {
    (0..count).map(|index| Ok(region.span(index * ROOM..index * ROOM + size)?)).collect()
}

fn request<'a>(form: Form, spans: &'a [Span<'a>], far: Remote) -> SendRequest<'a> {
    let data = match form.data {
        Data::Segments(count) => Payload::Spans(&spans[..count]),
        Data::Inline(length) => Payload::Inline(&INLINE[..length]),
    };
    match form.operation {
        Operation::Send => SendRequest::send(data),
        Operation::SendImmediate => SendRequest::send_with_immediate(data, IMMEDIATE),
        Operation::Write => SendRequest::write(data, far),
        Operation::WriteImmediate => SendRequest::write_with_immediate(data, far, IMMEDIATE),
        Operation::Read => SendRequest::read(data, far),
        Operation::Swap => SendRequest::compare_and_swap(data, far, 1, 2),
        Operation::Add => SendRequest::fetch_and_add(data, far, 3),
    }
}

impl Bench {
    async fn outcome(&self, wait: Wait, side: usize) -> Result<Result<Outcome, Status>> {
        Ok(self.cqs[side].next(wait).await?.result.map_err(|failure| failure.status))
    }

    async fn success(&self, wait: Wait, side: usize) -> Result<Outcome> {
        self.outcome(wait, side).await?.map_err(|status| anyhow!("a request has failed with {status:?}"))
    }

    pub async fn forms(&self, wait: Wait, transport: Transport, shared: bool) -> Result<()> {
        let region = async || self.pd.create_region(wait, MEMORY, Access::all()).await;
        let (near, far, srq) = (region().await?, region().await?, self.srq(wait).await?);
        let [(qp, values), (peer, _)] = &self.connect(wait, transport, shared.then_some(&srq)).await?;
        let (first, last) = (PortNumber(1), self.device.port(self.last_port)?);
        let address = if shared { Address::new(first, last.lid) } else { full_address(first, last.lid, last.gid()) };
        let destination = Destination::new(self.device.address_handle(address)?, peer.number()?, QKey(requests::QKEY));
        let to = (transport == Transport::Ud).then_some(&destination);
        let (data, room) = (spans(&near, requests::SEGMENTS as usize, SEGMENT)?, spans(&far, 2, ROOM)?);
        for form in Form::all(transport) {
            let receives = form.receive_segments(transport).map_or(vec![], |count| vec![&room[..count]; BATCH]);
            let posted = receives.iter().map(|&room| ReceiveRequest::new(room));
            if shared { srq.post_receive(posted) } else { peer.post_receive(posted) }?;
            self.cqs[0].arm(Arm::Next)?;
            self.cqs[1].arm(Arm::Solicited)?;
            let plain = || to.into_iter().fold(request(form, &data, far.remote()), SendRequest::to);
            qp.post_send([plain().fenced().solicited(), plain().unsignalled(), plain()])?;
            for _ in 1..BATCH {
                self.success(wait, 0).await?;
            }
            let length = form.length() + to.map_or(0, |_| Grh::SIZE);
            for _ in receives {
                let outcome = self.success(wait, 1).await?;
                let fits = matches!(outcome, Outcome::Received(received) if received.len as usize == length);
                ensure!(fits, "{form:?} has arrived as {outcome:?}");
            }
        }
        if transport != Transport::Rc {
            let other = self.device.create_pd(wait).await?;
            let foreign = other.create_region(wait, ROOM, Access::empty()).await?;
            qp.post_send([to.into_iter().fold(SendRequest::send(&foreign.span(..)?), SendRequest::to)])?;
            let outcome = self.outcome(wait, 0).await?;
            ensure!(outcome == Err(Status::LocalProtection), "a send from another domain has ended with {outcome:?}");
            values.make_move(wait, **qp, requests::RECOVERY).await?;
        }
        Ok(())
    }

    /// A mapping that the peer invalidates, and one that its owner does.
    pub async fn fast_registration(&self, wait: Wait) -> Result<()> {
        if !self.device.capabilities()?.features.contains(Features::FAST_REGISTRATION) {
            return Ok(());
        }
        let region = self.pd.create_region(wait, MEMORY, Access::empty()).await?;
        let mut fast = region.create_fast_region(wait, 4).await?;
        let [(qp, _), (peer, _)] = &self.connect(wait, Transport::Rc, None).await?;
        for by_peer in [true, false] {
            let mapping = fast.map(std::slice::from_ref(&(ROOM..MEMORY / 8)), Access::all() - Access::REMOTE_ATOMIC)?;
            let key = mapping.remote().key;
            qp.post_send([SendRequest::register(&mapping)])?;
            self.success(wait, 0).await?;
            if by_peer {
                qp.post_receive([ReceiveRequest::new(())])?;
                peer.post_send([SendRequest::send_with_invalidate((), key)])?;
                self.success(wait, 1).await?;
            } else {
                qp.post_send([SendRequest::invalidate(key)])?;
            }
            self.success(wait, 0).await?;
        }
        Ok(())
    }
}
