//! The verbs objects behind an agent.

use bareib_verbs::driver::Driver;
use bareib_verbs::wire::Grh;
use bareib_verbs::{
    BufferPool, Cq, CqConfig, CqHandler, CqRef, Destination, Device, MAX_PORTS, Pd, PortNumber, Psn, QKey, Qp,
    QpAttributes, QpConfig, QpKind, QpRef, QpSizes, QpState, Qpn, Refusal, SendRequest, Wait,
};
use heapless::Vec;

use crate::Error;
use crate::wire::Mad;

/// What a receive takes: room for a global route header, and the datagram.
pub const RECEIVE_SIZE: usize = Grh::SIZE + Mad::SIZE;

/// Subnet managers keep few requests in flight.
const SMI_SIZES: QpSizes = QpSizes::new(16, 32);
/// A full receive queue can be answered before any send has completed.
const GSI_SIZES: QpSizes = QpSizes::new(128, 128);

fn sizes(kind: QpKind) -> QpSizes {
    if let QpKind::Gsi(_) = kind { GSI_SIZES } else { SMI_SIZES }
}

/// Takes a special queue pair from RESET to RTS. `fill` posts its receives.
pub async fn activate<D: Driver>(
    wait: Wait,
    qp: QpRef<D>,
    fill: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    let qkey = Some(if let QpKind::Gsi(_) = qp.kind()? { QKey::GSI } else { QKey(0) });
    qp.modify(wait, &QpAttributes { pkey_index: Some(0), qkey, ..QpAttributes::to(QpState::Init) }).await?;
    fill()?;
    qp.modify(wait, &QpAttributes::to(QpState::Rtr)).await?;
    Ok(qp.modify(wait, &QpAttributes { send_psn: Some(Psn(0)), ..QpAttributes::to(QpState::Rts) }).await?)
}

pub struct Queues<D: Driver> {
    qps: Vec<(QpKind, Qp<'static, D>), { 2 * MAX_PORTS }>,
    /// One buffer for each place in a queue, so that no queue pair can starve another.
    buffers: BufferPool<D>,
    cq: Cq<D>,
    pd: Pd<D>,
}

impl<D: Driver> Queues<D> {
    pub async fn open(
        wait: Wait,
        device: &'static Device<D>,
        handler: &'static dyn CqHandler<D>,
    ) -> Result<Self, Error> {
        let card = device.capabilities()?;
        // QP0 comes last, because it brings the link up.
        let kinds = || card.ports().flat_map(|port| [QpKind::Gsi(port), QpKind::Smi(port)]);
        let places: u32 = kinds().map(sizes).map(|sizes| sizes.send_depth + sizes.receive_depth).sum();
        let pd = device.create_pd(wait).await?;
        let cq = device.create_cq(wait, CqConfig::with_handler(places, handler)).await?;
        let buffers = device.create_pool(wait, places as usize, RECEIVE_SIZE).await?;
        let mut queues = Self { qps: Vec::new(), buffers, cq, pd };
        for kind in kinds() {
            let qp = queues.pd.create_qp(wait, QpConfig::new(kind, sizes(kind), &queues.cq)).await?.into_static();
            activate(wait, *qp, || queues.fill(*qp)).await?;
            queues.qps.extend([(kind, qp)]);
        }
        Ok(queues)
    }

    /// Posts as many receives as `qp` has room for.
    pub fn fill(&self, qp: QpRef<D>) -> Result<(), Error> {
        let buffers = (0..qp.receive_room()).map_while(|_| self.buffers.take());
        qp.post_receive(buffers).map_err(|refused| Error::Verbs(refused.into()))
    }

    pub fn buffers_in_use(&self) -> usize {
        let places = self.qps.iter().map(|(kind, _)| sizes(*kind)).map(|sizes| sizes.send_depth + sizes.receive_depth);
        places.sum::<u32>() as usize - self.buffers.available()
    }

    pub fn completions(&self) -> CqRef<D> {
        *self.cq
    }

    pub fn all(&self) -> Vec<QpRef<D>, { 2 * MAX_PORTS }> {
        self.qps.iter().map(|(_, qp)| **qp).collect()
    }

    /// Posts `mad` on the queue pair of `port` that talks to the destination's.
    pub fn post(&self, port: PortNumber, to: &Destination, mad: &Mad) -> Result<(), Error> {
        let wanted = if to.qpn == Qpn::SMI { QpKind::Smi(port) } else { QpKind::Gsi(port) };
        let (_, qp) = self.qps.iter().find(|(kind, _)| *kind == wanted).ok_or(bareib_verbs::Error::NoSuchPort(port))?;
        let mut buffer = self.buffers.take().ok_or(Error::NoBuffer)?;
        buffer.assign(&mad.0)?;
        qp.post_send([SendRequest::send(buffer).to(to)]).map_err(|refused| match refused.cause {
            Refusal::QueueFull => Error::NoBuffer,
            cause => Error::Verbs(cause.into()),
        })
    }
}
