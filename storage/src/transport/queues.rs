//! The verbs objects that a target has on one card.

use bareib_verbs::driver::Driver;
use bareib_verbs::platform::MAX_CPUS;
use bareib_verbs::{
    Arm, Cq, CqConfig, Device, Error, Features, Pd, Qp, QpConfig, QpKind, QpSizes, Srq, SrqConfig, SrqRef, Wait,
};
use heapless::Vec;

use super::handlers::ConnectionKey;
use crate::poll_group::SEND_QUEUE_DEPTH;
use crate::protocol::MAX_RESPONSE_BYTES;
use crate::{Limits, Target};

pub struct CardQueues<D: Driver> {
    /// The depth of each SRQ, or 0 if there are none.
    pub srq_depth: u16,
    /// One for each CPU, or none.
    srqs: Vec<Srq<'static, D>, MAX_CPUS>,
    cqs: Vec<Cq<D>, MAX_CPUS>,
    pd: Pd<D>,
}

impl<D: Driver> CardQueues<D> {
    /// Creates a CQ for each CPU, and SRQs with `shared_receives` entries in total if the card has SRQs.
    pub async fn create(
        wait: Wait,
        target: &'static Target<D>,
        device: &'static Device<D>,
        shared_receives: u16,
    ) -> Result<Self, Error> {
        let (capabilities, limits, cpu_count) =
            (device.capabilities()?, target.limits(), target.cq_handlers.len() as u16);
        let uses_srqs = shared_receives != 0 && capabilities.features.contains(Features::SHARED_RECEIVE);
        let srq_depth = if uses_srqs { (shared_receives / cpu_count).max(Limits::MIN.depth) } else { 0 };
        let mut queues = Self { srq_depth, srqs: Vec::new(), cqs: Vec::new(), pd: device.create_pd(wait).await? };
        // A new connection goes to the CPU that has the fewest, so no CPU has more than its share of the limit.
        let cq_depth = u32::from(limits.channels.div_ceil(cpu_count)) * SEND_QUEUE_DEPTH + u32::from(limits.commands);
        for (cpu, handler) in target.cq_handlers.iter().enumerate() {
            let config =
                CqConfig { cpu, ..CqConfig::with_handler(cq_depth.min(capabilities.completion_depth), handler) };
            let cq = device.create_cq(wait, config).await?;
            cq.arm(Arm::Next)?;
            queues.cqs.extend([cq]);
            if uses_srqs {
                let config = SrqConfig { handler: target, ..SrqConfig::new(srq_depth.into()) };
                queues.srqs.extend([queues.pd.create_srq(wait, config).await?.into_static()]);
            }
        }
        Ok(queues)
    }

    pub fn device(&self) -> &'static Device<D> {
        self.pd.device()
    }

    pub fn iter_srqs(&self) -> impl Iterator<Item = SrqRef<D>> {
        self.srqs.iter().map(|srq| **srq)
    }

    pub async fn create_qp(
        &self,
        wait: Wait,
        target: &'static Target<D>,
        key: ConnectionKey,
        receive_depth: u16,
    ) -> Result<Qp<'static, D>, Error> {
        let sizes = QpSizes::new(SEND_QUEUE_DEPTH, receive_depth.into());
        let sizes = QpSizes { inline_bytes: MAX_RESPONSE_BYTES as u32, ..sizes };
        let config = QpConfig::new(QpKind::Rc, sizes, &self.cqs[key.cpu]);
        let config = QpConfig { srq: self.srqs.get(key.cpu), handler: target, context: key.encode(), ..config };
        Ok(self.pd.create_qp(wait, config).await?.into_static())
    }

    /// When this returns, the card holds none of the target's receive buffers.
    pub async fn destroy(self, wait: Wait) {
        let device = self.device();
        drop(self);
        device.reap(wait).await;
    }
}
