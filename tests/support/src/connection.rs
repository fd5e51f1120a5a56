//! An initiator's RC connection to a storage target, for either protocol.

use std::error::Error;
use std::ops::Deref;
use std::rc::Rc;

use bareib_cm::wire::Rep;
use bareib_cm::{Connect, Failure, Identifier, Manager};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{
    Access, BufferPool, Cq, CqConfig, Pd, Qp, QpAttributes, QpConfig, QpKind, QpSizes, QpState, RKey, Region,
    SendRequest, Wait,
};

use crate::{Hca, Node};

const DEFAULT_DEPTH: u32 = 64;
/// Longer than any message that the target accepts.
const DEFAULT_BUFFER_SIZE: usize = 9000;

/// The result of an operation that fails when its connection does.
pub type Fallible<T> = Result<T, Box<dyn Error>>;

/// The verbs objects that an initiator's connections can share.
pub struct Resources {
    /// The connection manager of the initiator's HCA.
    pub cm: &'static Manager<Hca>,
    /// The MR that the target may read and write.
    pub memory: Region<'static, Hca>,
    /// The send and receive buffers.
    pub pool: BufferPool<Hca>,
    /// The PD of `memory` and of every QP.
    pub pd: Pd<Hca>,
}

impl Resources {
    /// Creates an MR of `memory_size` bytes, and `buffer_count` message buffers of `buffer_size` bytes.
    pub async fn new(
        wait: Wait,
        cm: &'static Manager<Hca>,
        memory_size: usize,
        buffer_count: usize,
        buffer_size: usize,
    ) -> Rc<Self> {
        let pd = cm.device().create_pd(wait).await.unwrap();
        let memory = pd.create_region(wait, memory_size, Access::all()).await.unwrap().into_static();
        let pool = cm.device().create_pool(wait, buffer_count, buffer_size).await.unwrap();
        Rc::new(Self { cm, memory, pool, pd })
    }

    /// Creates the resources of one default connection, after destroying those of dropped connections.
    pub(crate) async fn for_one_connection(wait: Wait, node: Node, memory_size: usize) -> Rc<Self> {
        node.device.reap(wait).await;
        Self::new(wait, node.cm, memory_size, 2 * DEFAULT_DEPTH as usize, DEFAULT_BUFFER_SIZE).await
    }

    /// Copies `len` bytes from `offset` in the MR.
    pub fn read_memory(&self, (offset, len): (usize, usize)) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.memory.read(offset, &mut bytes).unwrap();
        bytes
    }
}

/// The queues and the receive policy of a [`Connection`].
#[derive(Clone)]
pub struct ConnectionConfig {
    /// The capacity of the send queue.
    pub send_depth: u32,
    /// The capacity of the receive queue.
    pub receive_depth: u32,
    /// Whether the caller posts the receives. Otherwise the receive queue starts full, and each receive is reposted.
    pub manual_receives: bool,
    /// How long a receive waits for a completion before it moves the QP to the error state.
    pub receive_timeout: Option<Duration>,
    /// A CQ that the caller polls, in place of a private one.
    pub shared_cq: Option<Rc<Cq<Hca>>>,
    /// The context in the QP's completions.
    pub context: u32,
}

impl Default for ConnectionConfig {
    fn default() -> Self {
        Self {
            send_depth: DEFAULT_DEPTH,
            receive_depth: DEFAULT_DEPTH,
            manual_receives: false,
            receive_timeout: None,
            shared_cq: None,
            context: 0,
        }
    }
}

/// An established connection. It dereferences to its [`Resources`], and dropping it disconnects.
pub struct Connection {
    /// The CM identifier.
    pub id: Identifier<Hca>,
    /// The RC QP.
    pub qp: Qp<'static, Hca>,
    cq: Rc<Cq<Hca>>,
    resources: Rc<Resources>,
    config: ConnectionConfig,
}

impl Deref for Connection {
    type Target = Resources;

    fn deref(&self) -> &Resources {
        &self.resources
    }
}

impl Connection {
    /// Sends the CM request `connect`, and returns the connection with the target's REP.
    pub async fn open(
        wait: Wait,
        resources: Rc<Resources>,
        config: ConnectionConfig,
        connect: &Connect<'_>,
    ) -> Result<(Self, Rep), Failure> {
        let ConnectionConfig { send_depth, receive_depth, context, .. } = config;
        let cq = match config.shared_cq.clone() {
            Some(cq) => cq,
            None => {
                let cq_config = CqConfig::new(send_depth + receive_depth);
                Rc::new(resources.cm.device().create_cq(wait, cq_config).await.unwrap())
            }
        };
        let qp_config = QpConfig { context, ..QpConfig::new(QpKind::Rc, QpSizes::new(send_depth, receive_depth), &cq) };
        let qp = resources.pd.create_qp(wait, qp_config).await.unwrap().into_static();
        let (id, reply) = resources.cm.connect(wait, *qp, connect).await?;
        let connection = Self { id, qp, cq, resources, config };
        if !connection.config.manual_receives {
            connection.post_receives(receive_depth as usize).map_err(|_| Failure::QpFailed)?;
        }
        Ok((connection, reply))
    }

    /// Posts `count` receives, or as many as fit: an aborted SRP command leaves its receive posted.
    pub fn post_receives(&self, count: usize) -> Fallible<()> {
        let count = count.min(self.qp.receive_room());
        Ok(self.qp.post_receive((0..count).map(|_| self.pool.take().unwrap()))?)
    }

    /// Posts the receive for one response, if receives are manual.
    pub(crate) fn prepare_receive(&self) -> Fallible<()> {
        if self.config.manual_receives { self.post_receives(1) } else { Ok(()) }
    }

    /// Posts a SEND of `message`.
    pub fn try_send_message(&self, message: &[u8]) -> Fallible<()> {
        let mut buffer = self.pool.take().unwrap();
        buffer.assign(message).unwrap();
        Ok(self.qp.post_send([SendRequest::send(buffer)])?)
    }

    /// Like [`Self::try_send_message`], but panics on failure.
    pub fn send_message(&self, message: &[u8]) {
        self.try_send_message(message).unwrap();
    }

    /// Returns the next message, and the R_Key that it invalidated.
    ///
    /// A timeout is reported only after every message that the HCA has acknowledged has been returned.
    pub async fn try_receive_message(&self, wait: Wait) -> Fallible<(Vec<u8>, Option<RKey>)> {
        loop {
            let completion = match self.config.receive_timeout {
                Some(timeout) => self.cm.device().timeout(wait, timeout, self.cq.next(wait)).await,
                None => Ok(self.cq.next(wait).await),
            };
            let Ok(completion) = completion else {
                self.qp.modify(wait, &QpAttributes::to(QpState::Error)).await?;
                continue;
            };
            let mut completion = completion?;
            completion.result.map_err(|failure| failure.to_string())?;
            if let Some(received) = completion.received() {
                let buffer = completion.buffers.pop().unwrap();
                let message = buffer.to_vec();
                if !self.config.manual_receives {
                    self.qp.post_receive([buffer])?;
                }
                return Ok((message, received.invalidated));
            }
        }
    }

    /// Discards every completion, which frees the send buffers. Received messages are lost, and not reposted.
    pub fn drain_cq(&self) {
        while self.cq.poll().is_some() {}
    }

    /// Sets the RNR timer to its maximum, so that a target which finds no receive retries rarely.
    pub async fn maximize_rnr_timer(&self, wait: Wait) -> Fallible<()> {
        let attributes = QpAttributes { min_rnr_timer: Some(0), ..QpAttributes::to(QpState::Rts) };
        Ok(self.qp.modify(wait, &attributes).await?)
    }
}
