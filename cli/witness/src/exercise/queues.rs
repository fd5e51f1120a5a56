//! Our half of the [requests] that make objects and move queue pairs.

use anyhow::{Result, ensure};
use bareib_verbs::{
    Access, Address, AlternatePath, Cq, CqConfig, Device, Gid, GlobalRoute, Lid, Migration, Mtu, Pd, PortNumber, Psn,
    QKey, Qp, QpAttributes, QpConfig, QpKind, QpRef, QpSizes, QpState, Qpn, Rate, Srq, SrqConfig, Wait,
};

use super::Hca;
use super::requests::{self, Attribute, State, Transport};

pub const MEMORY: usize = 1 << 16;
const SIZES: QpSizes = QpSizes {
    send_segments: requests::SEGMENTS,
    receive_segments: requests::SEGMENTS,
    inline_bytes: requests::INLINE_BYTES,
    ..QpSizes::new(requests::DEPTH, requests::DEPTH)
};

/// What the queue pairs stand on.
pub struct Bench {
    pub device: &'static Device<Hca>,
    pub pd: Pd<Hca>,
    /// One for each end of a connection, and for each CPU.
    pub cqs: [Cq<Hca>; 2],
    pub last_port: PortNumber,
}

/// The values that a queue pair's moves choose from.
#[derive(Clone, Copy)]
pub struct Values {
    transport: Transport,
    address: Address,
    peer: Qpn,
    mtu: Mtu,
    pkey_index: u16,
    migration: Migration,
}

/// An address that leaves no field 0.
pub fn full_address(port: PortNumber, lid: Lid, destination: Gid) -> Address {
    let (source_index, hop_limit) = (requests::GID_INDEX, requests::HOP_LIMIT);
    let (traffic_class, flow_label) = (requests::TRAFFIC_CLASS, requests::FLOW_LABEL);
    let global = Some(GlobalRoute { destination, source_index, hop_limit, traffic_class, flow_label });
    let (service_level, path_bits, rate) = (requests::SERVICE_LEVEL, requests::PATH_BITS, Rate(requests::RATE));
    Address { port, lid, service_level, path_bits, rate, global }
}

impl Values {
    pub fn usual(transport: Transport, address: Address, peer: Qpn) -> Self {
        Self { transport, address, peer, mtu: Mtu(requests::MTU), pkey_index: 0, migration: Migration::Migrated }
    }

    pub async fn make_move(self, wait: Wait, qp: QpRef<Hca>, (to, given): (State, &[Attribute])) -> Result<()> {
        let Self { transport, address, peer, mtu, pkey_index, migration } = self;
        let has = |attribute: Attribute| given.contains(&attribute) && attribute.suits(transport);
        let (connects, retries) = (has(Attribute::Connection), has(Attribute::Retrying));
        let state = match to {
            State::Reset => QpState::Reset,
            State::Init => QpState::Init,
            State::Rtr => QpState::Rtr,
            State::Rts => QpState::Rts,
            State::Sqd => QpState::Sqd,
            State::Error => QpState::Error,
        };
        let alternate = AlternatePath { address, pkey_index, ack_timeout: requests::ACK_TIMEOUT };
        let attributes = QpAttributes {
            state: Some(state),
            port: (has(Attribute::Port) || has(Attribute::Path)).then_some(address.port),
            pkey_index: has(Attribute::PKey).then_some(pkey_index),
            qkey: has(Attribute::QKey).then_some(QKey(requests::QKEY)),
            access: has(Attribute::Access).then_some(Access::all()),
            address: (connects || has(Attribute::Path)).then_some(address),
            mtu: connects.then_some(mtu),
            remote_qpn: connects.then_some(peer),
            receive_psn: connects.then_some(Psn(requests::PSN)),
            send_psn: has(Attribute::SendPsn).then_some(Psn(requests::PSN)),
            responder_resources: has(Attribute::ResponderDepth).then_some(requests::READS),
            initiator_depth: retries.then_some(requests::READS),
            min_rnr_timer: has(Attribute::RnrTimer).then_some(requests::RNR_TIMER),
            ack_timeout: retries.then_some(requests::ACK_TIMEOUT),
            retry_count: retries.then_some(requests::RETRIES),
            rnr_retry_count: retries.then_some(requests::RETRIES),
            alternate: has(Attribute::Alternate).then_some(alternate),
            migration: has(Attribute::Migration).then_some(migration),
            notify_drained: has(Attribute::ReportDrained).then_some(true),
            ..QpAttributes::default()
        };
        qp.modify(wait, &attributes).await?;
        let found = qp.query(wait).await?.state;
        ensure!(found == state, "a move to {state:?} has led to {found:?}");
        Ok(())
    }
}

impl Bench {
    pub async fn new(wait: Wait, device: &'static Device<Hca>) -> Result<Self> {
        // So small that the traffic goes round them.
        let cq = async |cpu| device.create_cq(wait, CqConfig { cpu, ..CqConfig::new(127) }).await;
        let last_port = PortNumber(device.capabilities()?.port_count);
        Ok(Self { device, pd: device.create_pd(wait).await?, cqs: [cq(0).await?, cq(1).await?], last_port })
    }

    pub async fn srq(&self, wait: Wait) -> Result<Srq<'_, Hca>> {
        let srq = self.pd.create_srq(wait, SrqConfig { segments: requests::SEGMENTS, ..SrqConfig::new(7) }).await?;
        for limit in [1, 0] {
            srq.arm(wait, limit).await?;
            ensure!(srq.limit(wait).await? == limit, "an SRQ does not keep the limit {limit}");
        }
        Ok(srq)
    }

    pub async fn qp<'a>(
        &'a self,
        wait: Wait,
        transport: Transport,
        side: usize,
        srq: Option<&'a Srq<'a, Hca>>,
    ) -> Result<Qp<'a, Hca>> {
        let kind = match transport {
            Transport::Rc => QpKind::Rc,
            Transport::Uc => QpKind::Uc,
            Transport::Ud => QpKind::Ud,
        };
        Ok(self.pd.create_qp(wait, QpConfig { srq, ..QpConfig::new(kind, SIZES, &self.cqs[side]) }).await?)
    }

    /// Two queue pairs in RTS, on the first and the last port. The second may receive through an SRQ.
    pub async fn connect<'a>(
        &'a self,
        wait: Wait,
        transport: Transport,
        srq: Option<&'a Srq<'a, Hca>>,
    ) -> Result<[(Qp<'a, Hca>, Values); 2]> {
        let (near, far) = (self.qp(wait, transport, 0, None).await?, self.qp(wait, transport, 1, srq).await?);
        let values = |from, to, peer: &Qp<'_, Hca>| {
            anyhow::Ok(Values::usual(transport, Address::new(from, self.device.port(to)?.lid), peer.number()?))
        };
        let (out, back) = (values(PortNumber(1), self.last_port, &far)?, values(self.last_port, PortNumber(1), &near)?);
        let ends = [(near, out), (far, back)];
        for step in requests::CONNECTING {
            for (qp, values) in &ends {
                values.make_move(wait, **qp, step).await?;
            }
        }
        Ok(ends)
    }

    pub async fn tours(&self, wait: Wait) -> Result<()> {
        let srq = self.srq(wait).await?;
        for variant in requests::variants(self.last_port.0, self.device.port(PortNumber(1))?.max_mtu.0) {
            let address = full_address(PortNumber(variant.port), Lid(requests::PEER_LID), Gid(requests::PEER_GID));
            let values = Values {
                mtu: Mtu(variant.mtu),
                pkey_index: requests::PKEY_INDEX,
                migration: [Migration::Migrated, Migration::Rearm, Migration::Armed][usize::from(variant.migration)],
                ..Values::usual(variant.transport, address, Qpn(requests::PEER_QPN))
            };
            let qp = self.qp(wait, variant.transport, 0, variant.shared.then_some(&srq)).await?;
            for step in requests::TOUR {
                values.make_move(wait, *qp, step).await?;
            }
            qp.destroy(wait).await?;
        }
        Ok(())
    }

    pub async fn groups_and_regions(&self, wait: Wait) -> Result<()> {
        let [(qp, _), _] = &self.connect(wait, Transport::Ud, None).await?;
        for group in requests::GROUPS {
            qp.attach_multicast(wait, Gid(group)).await?;
        }
        for group in requests::GROUPS {
            qp.detach_multicast(wait, Gid(group)).await?;
        }
        let changing = Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        for access in (0..=Access::all().bits()).filter_map(Access::from_bits) {
            if access.contains(Access::LOCAL_WRITE) || !access.intersects(changing) {
                self.pd.create_region(wait, MEMORY, access).await?.destroy(wait).await?;
            }
        }
        Ok(())
    }
}
