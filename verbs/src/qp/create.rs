//! Making a queue pair.

use super::post::Limits;
use super::queues::{Kept, Queues, Window};
use super::{Qp, QpConfig, QpKind, QpRef, QpState};
use crate::cq::Claim;
use crate::driver::{Driver, QpSpec};
use crate::object::{Borrow, Key, Object, Owned};
use crate::raw::Array;
use crate::work::Pending;
use crate::{Device, Error, MAX_PORTS, Pd, Wait};

impl<D: Driver> Pd<D> {
    /// Makes a queue pair, in the reset state.
    pub async fn create_qp<'a>(&'a self, wait: Wait, config: QpConfig<'a, D>) -> Result<Qp<'a, D>, Error> {
        let device = self.device();
        let mut control = device.control_for_creation(wait).await?;
        let card = device.capabilities()?;
        let (kind, sizes) = (config.kind, config.check(&card)?);
        let owner = Owned(Object { device, key: occupy(device, &config)? });
        let key = owner.0.key;
        let parents =
            [Some(self.owner.0), Some(config.send_cq.0), Some(config.receive_cq.0), config.srq.map(|srq| srq.0)];
        parents.into_iter().flatten().try_for_each(|parent| owner.0.depend_on(parent))?;

        let send = Window::new(sizes.send_depth, 0, config.send_cq.0.key.index);
        let receive = Window::new(sizes.receive_depth, send.end(), config.receive_cq.0.key.index);
        let srq = config.srq.map(|srq| srq.0.key.index);
        let spec = QpSpec { kind, pd: self.owner.0.key.index, send_cq: send.cq, receive_cq: receive.cq, srq, sizes };
        let (number, rings) = control.driver()?.create_qp(wait, key.index, &spec).await?;
        let queues = Queues {
            rings,
            records: Array::new(wait, &device.platform, receive.end() as usize, |_| Pending::default())?,
            send,
            receive,
            key,
            number,
            kind,
            context: config.context,
            state: QpState::Reset,
            sizes,
            limits: Limits::new(kind, &sizes, &card),
            local_key: self.local_key(),
            srq,
            claims: [None; 2],
            kept: Kept { port: kind.special_port().unwrap_or_default(), ..Kept::default() },
        };
        *device.qps.slot(key.index).body.queues.lock() = Some(queues);

        let reference = QpRef(owner.0);
        let receives = config.srq.map_or(Some(sizes.receive_depth), |srq| srq.with_ring(|ring| ring.depth));
        let claims = [
            (send.cq, Claim { entries: sizes.send_depth, shared: None }),
            (receive.cq, Claim { entries: receives.ok_or(Error::Stale)?, shared: srq }),
        ];
        for (side, (cq, claim)) in claims.into_iter().enumerate() {
            device.cqs.slot(cq).body.open.lock().as_mut().ok_or(Error::Stale)?.budget.claim(claim)?;
            reference.with_queues(|queues| queues.claims[side] = Some(claim))?;
        }
        Ok(Qp { reference, owner, _borrow: Borrow::default() })
    }
}

fn occupy<D: Driver>(device: &Device<D>, config: &QpConfig<'_, D>) -> Result<Key, Error> {
    let (first, port, name) = match config.kind {
        QpKind::Smi(port) => (0, port, "the port's QP0"),
        QpKind::Gsi(port) => (MAX_PORTS as u16, port, "the port's QP1"),
        _ => return device.qps.begin(config.handler),
    };
    device.qps.begin_at(first + u16::from(port.0 - 1), config.handler).ok_or(Error::Busy(name))
}
