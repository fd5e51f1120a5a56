//! The role that listens, lends its memory, and has its cable pulled.

use core::sync::atomic::{AtomicBool, Ordering};

use bareib_boot::{Card, Error, StackConfig, with_stack};
use bareib_cm::{Identifier, Listen, Offer};
use bareib_kernel::{Mask, println};
use bareib_verbs::sync::Signal;
use bareib_verbs::{Access, Device, DeviceEvent, DeviceHandler, DeviceListener, Interrupt, PortEvent, Qp, Wait};

use crate::disk;
use crate::link::{Link, SERVICE, TRANSFER_SIZE, ask_lab, step};

/// A device handler that waits for the link to be lost.
struct Watcher {
    name: &'static str,
    saw_loss: AtomicBool,
}

static LISTENING: Watcher = Watcher { name: "the registered handler", saw_loss: AtomicBool::new(false) };
static OPENING: Watcher = Watcher { name: "the opener's handler", saw_loss: AtomicBool::new(false) };
static LISTENER: DeviceListener<Card> = DeviceListener::new(&LISTENING);
static LINK_LOST: Signal<Mask> = Signal::new();

impl DeviceHandler<Card> for Watcher {
    fn event(&self, _: &Interrupt, _: &'static Device<Card>, event: DeviceEvent) {
        // Closing the card at the end takes the link down a second time.
        if let DeviceEvent::Port(port, PortEvent::Error) = event
            && !self.saw_loss.swap(true, Ordering::AcqRel)
        {
            println!("{}, in the interrupt: port {port} has lost its link", self.name);
            LINK_LOST.notify();
        }
    }
}

pub async fn run(wait: Wait) -> Result<(), Error> {
    let target = disk::prepare(wait)?;
    with_stack(wait, StackConfig { handler: &OPENING, ..StackConfig::default() }, async |manager| {
        let listener = manager.listen(Listen::new(SERVICE))?;
        let link = Link::new(wait, manager).await?;
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ;
        let memory = link.pd.create_region(wait, TRANSFER_SIZE, access).await?;
        link.wait_for_port(wait).await?;

        let (first, first_qp) = accept(wait, &link, &listener, &memory.remote().to_bytes(), true).await?;
        let (second, second_qp) = accept(wait, &link, &listener, &[], false).await?;
        link.hear(wait).await?;

        manager.device().register_listener(&LISTENER)?;
        ask_lab(wait, "pull my cable").await?;
        let both_saw = || [&LISTENING, &OPENING].iter().all(|watcher| watcher.saw_loss.load(Ordering::Acquire));
        step(wait, LINK_LOST.until(wait, || both_saw().then_some(Ok::<_, Error>(())))).await?;
        ask_lab(wait, "plug my cable").await?;
        link.wait_for_port(wait).await?;
        link.say(wait, *first_qp, "my cable is back").await?;

        for (connection, qp) in [(first, first_qp), (second, second_qp)] {
            step(wait, connection.wait_for_disconnect(wait, *qp)).await?;
            println!("DREQ received, DREP sent: QP {} is disconnected", qp.number()?);
        }
        disk::serve(wait, target, manager).await
    })
    .await
}

async fn accept<'a>(
    wait: Wait,
    link: &'a Link,
    listener: &Identifier<Card>,
    private_data: &[u8],
    expect_rtu: bool,
) -> Result<(Identifier<Card>, Qp<'a, Card>), Error> {
    let (connection, request) = step(wait, listener.next_request(wait)).await?;
    let qp = link.qp(wait).await?;
    println!("REQ received from QP {}; sending REP from QP {}", request.message.qpn(), qp.number()?);
    match step(wait, connection.accept_and_wait(wait, *qp, &Offer::new(private_data))).await? {
        Some(_) if expect_rtu => println!("RTU received: established"),
        None if !expect_rtu => println!("no RTU, but data: established by the QP event"),
        _ => return Err("the connection was established in the other way than planned".into()),
    }
    Ok((connection, qp))
}
