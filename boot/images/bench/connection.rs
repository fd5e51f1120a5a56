//! Connections to the target, and the messages on them.

use bareib_boot::{Card, Error};
use bareib_cm::wire::Rep;
use bareib_cm::{Connect, Identifier, Manager, Patience};
use bareib_kernel::SystemClock;
use bareib_mad::PathQuery;
use bareib_mad::wire::PathRecord;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{
    Buffer, BufferPool, Cq, CqConfig, Gid, Guid, Pd, Qp, QpConfig, QpKind, QpSizes, SendRequest, ServiceId, Span, Wait,
};
use heapless::Vec;

use crate::disk::{Disk, Operation, SLOTS, Transfer};
use crate::{PATIENCE, PORT, nvmeof, srp};

pub const MAX_CONNECTIONS: usize = 1008;
const LONGEST_RESPONSE: usize = 256;
const SIGNAL_EVERY: u32 = 16;
/// How long it polls for a response before it sleeps, and leaves the host's CPU to the target.
const POLLING_TIME: Duration = Duration::from_micros(300);
const PAUSE: Duration = Duration::from_millis(20);
/// Four seconds a message, so that a slow target is not given a request twice.
const UNHURRIED: Patience = Patience { response_time: 20, retries: 15 };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Srp,
    NvmeOf,
}

struct Connection<'a> {
    id: Identifier<Card>,
    qp: Qp<'a, Card>,
    /// What it carries, once it is ready for transfers.
    serves: Option<Protocol>,
    sent: u32,
}

pub struct Initiator<'a> {
    manager: &'static Manager<Card>,
    pd: &'a Pd<Card>,
    connections: Vec<Connection<'static>, MAX_CONNECTIONS>,
    cq: Cq<Card>,
    responses: BufferPool<Card>,
    path: Option<PathRecord>,
    /// Its NVMe controller, while it has one.
    pub controller: Option<nvmeof::Controller>,
    /// How long it has had no response to work on.
    pub waited: Duration,
}

impl<'a> Initiator<'a> {
    pub async fn new(wait: Wait, manager: &'static Manager<Card>, pd: &'a Pd<Card>) -> Result<Self, Error> {
        // All connections share the slots, so only that many commands and their responses can complete at once.
        let cq = manager.device().create_cq(wait, CqConfig { overcommit: true, ..CqConfig::new(4 * SLOTS as u32) });
        let (cq, responses) = (cq.await?, manager.device().create_pool(wait, SLOTS, LONGEST_RESPONSE).await?);
        Ok(Self {
            manager,
            pd,
            connections: Vec::new(),
            cq,
            responses,
            path: None,
            controller: None,
            waited: Duration::ZERO,
        })
    }

    /// The connections that are ready for transfers in `protocol`.
    pub fn serving(&self, protocol: Protocol) -> impl Iterator<Item = u16> {
        (0..).zip(&self.connections).filter(move |(_, held)| held.serves == Some(protocol)).map(|(index, _)| index)
    }

    /// Connects to the first port of `card` until `count` connections serve `protocol`.
    pub async fn connect(
        &mut self,
        wait: Wait,
        disk: &Disk<'_>,
        card: Guid,
        protocol: Protocol,
        count: usize,
    ) -> Result<(), Error> {
        if self.path.is_none() {
            self.path = Some(SystemClock.timeout(wait, PATIENCE, self.find(wait, card)).await??);
        }
        for number in self.serving(protocol).count()..count {
            let connection = match protocol {
                Protocol::Srp => srp::log_in(wait, self, disk, card, number as u16).await?,
                Protocol::NvmeOf => nvmeof::add_queue(wait, self, disk, number as u16).await?,
            };
            self.connections[usize::from(connection)].serves = Some(protocol);
        }
        Ok(())
    }

    /// Closes the newest connections until `count` serve `protocol`. The last NVMe I/O queue ends its controller.
    pub async fn disconnect(&mut self, wait: Wait, protocol: Protocol, count: usize) -> Result<(), Error> {
        while let Some(index) = self.serving(protocol).skip(count).last() {
            self.close_connection(wait, index.into()).await?;
        }
        // The admin queue is the only connection that serves no transfers.
        if self.controller.take_if(|_| (protocol, count) == (Protocol::NvmeOf, 0)).is_some()
            && let Some(index) = self.connections.iter().position(|connection| connection.serves.is_none())
        {
            self.close_connection(wait, index).await?;
        }
        Ok(())
    }

    async fn close_connection(&mut self, wait: Wait, index: usize) -> Result<(), Error> {
        let Connection { id, qp, .. } = self.connections.remove(index);
        Ok(id.disconnect_and_wait(wait, *qp).await?)
    }

    /// Asks for a path until the subnet manager has found the card.
    async fn find(&self, wait: Wait, card: Guid) -> Result<PathRecord, Error> {
        let query = PathQuery::to(Gid::new(Gid::DEFAULT_PREFIX, Guid(card.0 + u64::from(PORT.0))));
        loop {
            match self.manager.agent().path(wait, PORT, &query).await {
                Err(bareib_mad::Error::NoPath(_)) => SystemClock.sleep(wait, PAUSE).await,
                outcome => return Ok(outcome?),
            }
        }
    }

    /// Makes one more connection, and gives its number and the target's reply.
    pub async fn open(&mut self, wait: Wait, service: ServiceId, private_data: &[u8]) -> Result<(u16, Rep), Error> {
        let sizes = QpSizes::new(SLOTS as u32 + 2 * SIGNAL_EVERY, SLOTS as u32);
        let qp = self.pd.create_qp(wait, QpConfig::new(QpKind::Rc, sizes, &self.cq)).await?.into_static();
        let request = Connect { patience: UNHURRIED, ..Connect::new(service, self.path.ok_or("there is no path")?) };
        let (id, reply) = self.manager.connect(wait, *qp, &request.with_private_data(private_data)).await?;
        let connection = Connection { id, qp, serves: None, sent: 0 };
        self.connections.push(connection).map_err(|_| "there are too many connections")?;
        Ok((self.connections.len() as u16 - 1, reply))
    }

    pub fn queue_transfer(&mut self, connection: u16, disk: &Disk<'_>, transfer: Transfer) -> Result<(), Error> {
        let command = match self.connections[usize::from(connection)].serves.ok_or("the connection is not ready")? {
            Protocol::Srp => srp::build_command(transfer, disk)?,
            Protocol::NvmeOf => nvmeof::build_command(transfer, disk)?,
        };
        let inline = if transfer.operation == Operation::WriteInline { transfer.bytes } else { 0 };
        self.queue(connection, &disk.message(transfer.slot, &command, inline)?)
    }

    /// Posts a command, and a receive for its response.
    fn queue(&mut self, connection: u16, message: &Span<'_>) -> Result<(), Error> {
        let Connection { qp, sent, .. } = &mut self.connections[usize::from(connection)];
        qp.post_receive([self.responses.take().ok_or("no buffer is free for a response")?])?;
        *sent = sent.wrapping_add(1);
        let request = SendRequest::send(message);
        Ok(qp.queue_send(if sent.is_multiple_of(SIGNAL_EVERY) { request } else { request.unsignalled() })?)
    }

    pub fn ring(&self, connection: u16) {
        self.connections[usize::from(connection)].qp.ring_doorbell();
    }

    /// Sends a command while no other is in flight, and gives its response.
    pub async fn exchange(&mut self, wait: Wait, connection: u16, message: &Span<'_>) -> Result<Buffer, Error> {
        self.queue(connection, message)?;
        self.ring(connection);
        self.next_response(wait).await
    }

    /// The slot of the next command to end, which must have succeeded.
    pub async fn next_success(&mut self, wait: Wait, protocol: Protocol) -> Result<usize, Error> {
        let response = self.next_response(wait).await?;
        let slot = match protocol {
            Protocol::Srp => srp::succeeded(&response),
            Protocol::NvmeOf => nvmeof::succeeded(&response),
        };
        Ok(slot.ok_or("a command failed")?)
    }

    async fn next_response(&mut self, wait: Wait) -> Result<Buffer, Error> {
        let mut waiting_since = None;
        loop {
            let mut completion = match self.cq.poll() {
                Some(completion) => completion,
                None if SystemClock.now() < *waiting_since.get_or_insert(SystemClock.now()) + POLLING_TIME => continue,
                None => SystemClock.timeout(wait, PATIENCE, self.cq.next(wait)).await??,
            };
            completion.result?;
            if let Some(response) = completion.buffers.pop() {
                self.waited += waiting_since.map_or(Duration::ZERO, |since| SystemClock.now() - since);
                return Ok(response);
            }
        }
    }
}
