//! What each end of a `ucmatose` connection sends and expects.

use bareib_boot::{Card, Error};
use bareib_verbs::{
    Access, Completion, Cq, CqConfig, Outcome, Pd, Qp, QpConfig, QpKind, QpRef, QpSizes, ReceiveRequest, Region,
    SendRequest, Wait,
};

/// How many messages go each way.
pub const COUNT: u32 = 10;
/// The length of each.
pub const SIZE: usize = 100;

/// The queue and memory that all connections share. The contents of a message mean nothing.
pub struct Messages<'a> {
    pd: &'a Pd<Card>,
    pub cq: Cq<Card>,
    /// A message to send, and then the place where all arrive.
    memory: Region<'a, Card>,
}

impl<'a> Messages<'a> {
    pub async fn new(wait: Wait, pd: &'a Pd<Card>, connections: usize) -> Result<Self, Error> {
        let cq = pd.device().create_cq(wait, CqConfig::new(2 * COUNT * connections as u32)).await?;
        Ok(Self { pd, cq, memory: pd.create_region(wait, 2 * SIZE, Access::LOCAL_WRITE).await? })
    }

    pub async fn create_qp(&self, wait: Wait) -> Result<Qp<'_, Card>, Error> {
        Ok(self.pd.create_qp(wait, QpConfig::new(QpKind::Rc, QpSizes::new(COUNT, COUNT), &self.cq)).await?)
    }

    /// Posts every receive, as is due before the handshake ends: `ucmatose` does not wait for a late one.
    pub fn expect(&self, qp: QpRef<Card>, id: usize) -> Result<(), Error> {
        let span = self.memory.span(SIZE..)?;
        Ok(qp.post_receive((0..COUNT).map(|_| ReceiveRequest::new(&span).id(id as u64)))?)
    }

    pub fn send(&self, qp: QpRef<Card>, id: usize) -> Result<(), Error> {
        let span = self.memory.span(..SIZE)?;
        Ok(qp.post_send((0..COUNT).map(|_| SendRequest::send(&span).id(id as u64)))?)
    }
}

/// The completions of one connection so far.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    sent: u32,
    pub received: u32,
}

impl Tally {
    /// Checks a completion and counts it.
    pub fn add(&mut self, completion: &Completion<Card>) -> Result<(), Error> {
        match completion.result? {
            Outcome::Sent if self.sent < COUNT => self.sent += 1,
            Outcome::Received(message) if message.len != SIZE as u32 => return Err("a message is too short".into()),
            Outcome::Received(_) if self.received < COUNT => self.received += 1,
            _ => return Err("a completion matches no request".into()),
        }
        Ok(())
    }

    pub fn is_complete(self) -> bool {
        (self.sent, self.received) == (COUNT, COUNT)
    }
}
