//! Firmware that turns text into capitals, over RDMA.
//!
//! Each client is lent memory of its own, whose address and key come in the reply to its request. It writes text
//! there and sends a message. When the message comes back, it reads the result.
#![no_std]
#![no_main]

use core::array;
use core::convert::Infallible;

use bareib_boot::{Card, Error, StackConfig, with_stack};
use bareib_cm::{Identifier, Listen, Manager, Offer};
use bareib_kernel::{SystemClock, console, println};
use bareib_mad::SubnetManager;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{
    Access, Cq, CqConfig, PortNumber, QpConfig, QpKind, QpSizes, Region, SendRequest, ServiceId, Status, Wait,
};
use embassy_futures::select::{Either, select, select_array};

const SERVICE: ServiceId = ServiceId(0x0200_0000_0000_0001);
const PORT: PortNumber = PortNumber(1);
/// How many clients are served at once. Others wait in the listener's backlog.
const CLIENTS: usize = 4;
const MEMORY_SIZE: usize = 64 << 10;
const MESSAGE_SIZE: usize = 64;
/// How long the port may take to come up, and a client to send its next message.
const PATIENCE: Duration = Duration::from_secs(60);

/// Brings the subnet up. It stands by if there is another manager.
static SUBNET: SubnetManager<Card> = SubnetManager::new();

bareib_boot::entry!(main);

async fn main(wait: Wait) -> Result<(), Error> {
    let config = StackConfig { subnet_manager: Some((&SUBNET, PORT)), ..StackConfig::default() };
    with_stack(wait, config, async |manager| {
        let listener = manager.listen(Listen::new(SERVICE))?;
        let port = manager.device().wait_for_port(wait, PORT, PATIENCE).await?;
        println!("listening on service {SERVICE} at {}; Enter stops", port.gid());

        let workers: [_; CLIENTS] = array::from_fn(|_| take_clients(wait, manager, &listener));
        match select(select_array(workers), console::read_line(wait, &mut [0; 80])).await {
            Either::First((Err(error), _)) => Err(error),
            Either::Second(line) => Ok(line.map(drop)?),
        }
    })
    .await
}

/// Serves one client after another. What goes wrong with a client ends only its own connection.
async fn take_clients(wait: Wait, manager: &Manager<Card>, listener: &Identifier<Card>) -> Result<Infallible, Error> {
    loop {
        let (connection, request) = listener.next_request(wait).await?;
        match serve(wait, manager, connection, request.port).await {
            Ok(()) => println!("a client has left"),
            Err(error) => println!("a client was dropped: {error}"),
        }
    }
}

/// Everything that is made here is given back when it is dropped.
async fn serve(wait: Wait, manager: &Manager<Card>, client: Identifier<Card>, port: PortNumber) -> Result<(), Error> {
    let device = manager.device();
    // A key works only in its own protection domain, so no client reaches another's memory.
    let pd = device.create_pd(wait).await?;
    let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ;
    let memory = pd.create_region(wait, MEMORY_SIZE, access).await?;
    let messages = device.create_pool(wait, 1, MESSAGE_SIZE).await?;
    let cq = device.create_cq(wait, CqConfig::new(2)).await?;
    let qp = pd.create_qp(wait, QpConfig::new(QpKind::Rc, QpSizes::new(1, 1), &cq)).await?;

    manager.prepare(wait, *qp, port).await?;
    qp.post_receive([messages.take().ok_or("no buffer is free")?])?;
    client.accept_and_wait(wait, *qp, &Offer::new(&memory.remote().to_bytes())).await?;
    match select(answer(wait, &cq, &memory), client.wait_for_disconnect(wait, *qp)).await {
        Either::First(Err(error)) => Err(error),
        Either::Second(ended) => Ok(ended?),
    }
}

/// The one buffer goes to and fro: posting gives it to the card, and its completion gives it back.
async fn answer(wait: Wait, cq: &Cq<Card>, memory: &Region<'_, Card>) -> Result<Infallible, Error> {
    loop {
        let completion = SystemClock.timeout(wait, PATIENCE, cq.next(wait)).await??;
        match completion.result {
            Ok(_) if completion.received().is_some() => {
                capitalise(memory)?;
                completion.qp.post_send([SendRequest::send(completion.buffers)])?;
            }
            Ok(_) => completion.qp.post_receive([completion.buffers])?,
            // A disconnection flushes the posted receive.
            Err(failure) if failure.status == Status::Flushed => {}
            Err(failure) => return Err(failure.into()),
        }
    }
}

/// A peer may write the memory at any moment, so it is copied, never borrowed.
fn capitalise(memory: &Region<'_, Card>) -> Result<(), Error> {
    let mut text = [0; MEMORY_SIZE];
    memory.read(0, &mut text)?;
    text.make_ascii_uppercase();
    Ok(memory.write(0, &text)?)
}
