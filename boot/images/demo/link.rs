//! What both roles agree on and do alike.

use bareib_boot::{Card, Error};
use bareib_cm::Manager;
use bareib_kernel::{SystemClock, console, println};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{
    BufferPool, Completion, Cq, CqConfig, Inline, Pd, PortNumber, Qp, QpConfig, QpKind, QpRef, QpSizes, SendRequest,
    ServiceId, Wait,
};

pub const SERVICE: ServiceId = ServiceId(0x0100_0000_0000_de40);
pub const PORT: PortNumber = PortNumber(1);
pub const TRANSFER_SIZE: usize = 1 << 20;
/// The most that any step may take. The host may be very busy.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// The pause between looks at whether the other role is ready.
pub const PAUSE: Duration = Duration::from_millis(20);
const MESSAGE_SIZE: usize = 24;

/// Runs one step, for no longer than [`PATIENCE`].
pub async fn step<T, E: Into<Error>>(wait: Wait, work: impl Future<Output = Result<T, E>>) -> Result<T, Error> {
    SystemClock.timeout(wait, PATIENCE, work).await?.map_err(Into::into)
}

/// Asks the host for a fault, and waits until it has been done.
pub async fn ask_lab(wait: Wait, request: &str) -> Result<(), Error> {
    println!("lab: {request}");
    match step(wait, console::read_line(wait, &mut [0; 128])).await? {
        "done" => Ok(()),
        _ => Err("the lab did not grant that".into()),
    }
}

/// One role's verbs objects.
pub struct Link {
    pub manager: &'static Manager<Card>,
    pub pd: Pd<Card>,
    cq: Cq<Card>,
    messages: BufferPool<Card>,
}

impl Link {
    pub async fn new(wait: Wait, manager: &'static Manager<Card>) -> Result<Self, Error> {
        let device = manager.device();
        Ok(Self {
            manager,
            pd: device.create_pd(wait).await?,
            cq: device.create_cq(wait, CqConfig::new(16)).await?,
            messages: device.create_pool(wait, 2, MESSAGE_SIZE).await?,
        })
    }

    pub async fn wait_for_port(&self, wait: Wait) -> Result<(), Error> {
        let port = self.manager.device().wait_for_port(wait, PORT, PATIENCE).await?;
        println!("port {PORT} is Active: LID {}, GID {}", port.lid, port.gid());
        Ok(())
    }

    /// A queue pair that is ready to be connected, with one receive posted.
    pub async fn qp(&self, wait: Wait) -> Result<Qp<'_, Card>, Error> {
        let sizes = QpSizes { inline_bytes: MESSAGE_SIZE as u32, ..QpSizes::new(4, 1) };
        let qp = self.pd.create_qp(wait, QpConfig::new(QpKind::Rc, sizes, &self.cq)).await?;
        self.manager.prepare(wait, *qp, PORT).await?;
        qp.post_receive([self.messages.take().ok_or("no message buffer is free")?])?;
        Ok(qp)
    }

    /// The next completion, which must be a success.
    pub async fn complete(&self, wait: Wait) -> Result<Completion<Card>, Error> {
        let completion = step(wait, self.cq.next(wait)).await?;
        completion.result?;
        Ok(completion)
    }

    pub async fn say(&self, wait: Wait, qp: QpRef<Card>, text: &str) -> Result<(), Error> {
        qp.post_send([SendRequest::send(Inline(text.as_bytes()))])?;
        self.complete(wait).await.map(drop)
    }

    /// Prints the next message.
    pub async fn hear(&self, wait: Wait) -> Result<(), Error> {
        let mut completion = self.complete(wait).await?;
        let message = completion.buffers.pop().ok_or("a message was expected")?;
        println!("received \"{}\"", message.escape_ascii());
        Ok(())
    }
}
