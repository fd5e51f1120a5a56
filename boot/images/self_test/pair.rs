//! Two queue pairs on one port that talk to each other, and the memory that they move.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bareib_boot::Card;
use bareib_verbs::{
    Access, Address, Completion, Cq, CqConfig, CqHandler, CqRef, Device, Error, Event, Features, Interrupt, Mtu, Pd,
    PortNumber, Psn, QKey, Qp, QpAttributes, QpConfig, QpEvent, QpHandler, QpKind, QpRef, QpSizes, QpState, Region,
    SendRequest, Srq, SrqConfig, SrqEvent, SrqHandler, SrqRef, Wait,
};

use crate::problem::{Problem, until};

pub const MEMORY: usize = 16 << 10;
pub const INLINE_BYTES: usize = 100;
pub const QKEY: QKey = QKey(0x0123_4567);
const SIZES: QpSizes = QpSizes { send_segments: 2, inline_bytes: INLINE_BYTES as u32, ..QpSizes::new(4, 4) };
/// Sequence numbers wrap within the first message.
const FIRST_PSN: Psn = Psn(Psn::MAX.0 - 1);
/// With the retries, a message is given up after about a second.
const ACK_TIMEOUT: u8 = 15;
const RETRIES: u8 = 6;

/// Counts the events that the steps wait for.
pub struct Tally {
    pub notices: AtomicU32,
    pub limits: AtomicU32,
}

pub static TALLY: Tally = Tally { notices: AtomicU32::new(0), limits: AtomicU32::new(0) };

impl CqHandler<Card> for Tally {
    fn completion(&self, _: &Interrupt, _: CqRef<Card>) {
        self.notices.fetch_add(1, Relaxed);
    }
}

impl SrqHandler<Card> for Tally {
    fn event(&self, _: &Interrupt, _: SrqRef<Card>, event: Event<SrqEvent>) {
        self.limits.fetch_add((event.kind == SrqEvent::LimitReached).into(), Relaxed);
    }
}

impl QpHandler<Card> for Tally {
    fn event(&self, _: &Interrupt, _: QpRef<Card>, event: Event<QpEvent>) {
        // Two steps provoke that one.
        if !matches!(event.kind, QpEvent::AccessError | QpEvent::LastRequestReached) {
            log::warn!("a queue pair reports {event:x?}");
        }
    }
}

/// The byte at `offset` of the source. None is zero, and no page repeats another.
pub fn pattern(offset: usize) -> u8 {
    (offset % 251) as u8 + 1
}

pub struct End {
    pub qp: Qp<'static, Card>,
    pub cq: Cq<Card>,
}

impl End {
    async fn new(wait: Wait, pd: &Pd<Card>, kind: QpKind, srq: Option<&Srq<'_, Card>>) -> Result<Self, Error> {
        let cq = pd.device().create_cq(wait, CqConfig::with_handler(16, &TALLY)).await?;
        let config = QpConfig { srq, handler: &TALLY, ..QpConfig::new(kind, SIZES, &cq) };
        let qp = pd.create_qp(wait, config).await?.into_static();
        Ok(Self { qp, cq })
    }

    async fn connect(&self, wait: Wait, peer: &Self, address: Address, access: Access) -> Result<(), Problem> {
        let kind = self.qp.kind()?;
        let (connected, reliable) = (kind.is_connected(), kind == QpKind::Rc);
        let init = QpAttributes {
            port: Some(address.port),
            pkey_index: Some(0),
            qkey: (!connected).then_some(QKEY),
            access: connected.then_some(access),
            ..QpAttributes::to(QpState::Init)
        };
        let mtu = self.qp.device().port(address.port)?.mtu.clamp(Mtu::BYTES_256, Mtu::BYTES_1024);
        let receiving = QpAttributes {
            address: connected.then_some(address),
            mtu: connected.then_some(mtu),
            remote_qpn: connected.then_some(peer.qp.number()?),
            receive_psn: connected.then_some(FIRST_PSN),
            responder_resources: reliable.then_some(1),
            min_rnr_timer: reliable.then_some(1),
            ..QpAttributes::to(QpState::Rtr)
        };
        let sending = QpAttributes {
            send_psn: Some(FIRST_PSN),
            initiator_depth: reliable.then_some(1),
            ack_timeout: reliable.then_some(ACK_TIMEOUT),
            retry_count: reliable.then_some(RETRIES),
            rnr_retry_count: reliable.then_some(RETRIES),
            ..QpAttributes::to(QpState::Rts)
        };
        for attributes in [init, receiving, sending] {
            self.qp.modify(wait, &attributes).await?;
        }
        let is_ready = self.qp.query(wait).await?.state == QpState::Rts;
        is_ready.then_some(()).ok_or(Problem::Wrong("QUERY_QP says that a queue pair has not reached RTS"))
    }

    /// The next completion, which must be a success.
    pub async fn complete(&self, wait: Wait, what: &'static str) -> Result<Completion<Card>, Problem> {
        let completion = until(wait, what, || self.cq.poll()).await?;
        completion.result?;
        Ok(completion)
    }
}

/// Data goes from the `source` to the same place in the `sink`, which starts as zeros.
pub struct Pair {
    pub wait: Wait,
    pub near: End,
    pub far: End,
    /// What the far end receives through, if not through its own queue.
    pub srq: Option<Srq<'static, Card>>,
    pub source: Region<'static, Card>,
    pub sink: Region<'static, Card>,
    pub address: Address,
    _pd: Pd<Card>,
}

impl Pair {
    pub async fn new(
        wait: Wait,
        device: &'static Device<Card>,
        port: PortNumber,
        kind: QpKind,
        shared: bool,
    ) -> Result<Self, Problem> {
        let mut access = Access::all();
        access.set(Access::REMOTE_ATOMIC, device.capabilities()?.features.contains(Features::ATOMICS));
        let pd = device.create_pd(wait).await?;
        let region = async || pd.create_region(wait, MEMORY, access).await.map(Region::into_static);
        let (source, sink) = (region().await?, region().await?);
        source.write(0, &core::array::from_fn::<_, MEMORY, _>(pattern))?;
        let config = SrqConfig { handler: &TALLY, ..SrqConfig::new(7) };
        let srq = if shared { Some(pd.create_srq(wait, config).await?.into_static()) } else { None };
        let (near, far) = (End::new(wait, &pd, kind, None).await?, End::new(wait, &pd, kind, srq.as_ref()).await?);
        let address = Address::new(port, device.port(port)?.lid);
        for (end, peer) in [(&far, &near), (&near, &far)] {
            end.connect(wait, peer, address, access).await?;
        }
        Ok(Self { wait, near, far, srq, source, sink, address, _pd: pd })
    }

    /// Runs one request of the near end.
    pub async fn request(&self, request: SendRequest<'_>) -> Result<(), Problem> {
        self.post(request)?;
        self.near.complete(self.wait, "the request's completion").await.map(drop)
    }

    #[inline(never)]
    fn post(&self, request: SendRequest<'_>) -> Result<(), Problem> {
        Ok(self.near.qp.post_send([request])?)
    }
}
