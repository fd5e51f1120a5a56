//! The whole stack on a card, in an image that has no allocator.
#![no_std]
#![no_main]

use core::sync::atomic::{AtomicU32, Ordering};

use bareib_boot::{Card, Error, StackConfig, first_card, with_stack};
use bareib_cm::{Connect, Event, Handler, IdRef, Listen, Manager, Offer};
use bareib_kernel::{Mask, SystemClock, argument, in_interrupt, memory};
use bareib_mad::{PathQuery, SubnetManager};
use bareib_verbs::platform::Platform;
use bareib_verbs::sync::{Lock, Signal};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{
    Arm, CqConfig, CqHandler, CqRef, Delivery, Device, DeviceConfig, DeviceEvent, DeviceHandler, DeviceStorage, Inline,
    Interrupt, PortNumber, QpAttributes, QpConfig, QpEvent, QpHandler, QpKind, QpRef, QpSizes, QpState, SendRequest,
    ServiceId, Unattended, Wait,
};

bareib_boot::cases![
    handlers_run_in_interrupts_and_nothing_allocates_there,
    the_card_restarts_and_gives_all_memory_back,
    events_come_without_msix
];

const PORT: PortNumber = PortNumber(1);
const SERVICE: ServiceId = ServiceId(0x42);
const PATIENCE: Duration = Duration::from_secs(30);

/// One handler of every kind. It notes each kind that has been called, after checking the context.
struct Probe {
    called: AtomicU32,
    request: Lock<Mask, Option<IdRef<Card>>>,
    changed: Signal<Mask>,
}

const DEVICE: u32 = 1;
const COMPLETION: u32 = 2;
const QP: u32 = 4;
const MANAGER: u32 = 8;

static PROBE: Probe = Probe { called: AtomicU32::new(0), request: Lock::new(None), changed: Signal::new() };

impl Probe {
    fn note(&self, kind: u32) {
        assert!(in_interrupt(), "handler {kind} ran outside an interrupt");
        self.called.fetch_or(kind, Ordering::AcqRel);
        self.changed.notify();
    }

    async fn until<T>(&self, wait: Wait, check: impl FnMut() -> Option<T>) -> Result<T, Error> {
        Ok(SystemClock.timeout(wait, PATIENCE, self.changed.until(wait, check)).await?)
    }

    async fn called_for(&self, wait: Wait, kinds: u32) -> Result<(), Error> {
        self.until(wait, || (self.called.load(Ordering::Acquire) & kinds == kinds).then_some(())).await
    }
}

impl DeviceHandler<Card> for Probe {
    fn event(&self, _: &Interrupt, _: &'static Device<Card>, event: DeviceEvent) {
        // Events that software finds are delivered from a task, with interrupts masked.
        if event == DeviceEvent::Port(PORT, bareib_verbs::PortEvent::Active) {
            self.note(DEVICE);
        }
    }
}

impl CqHandler<Card> for Probe {
    fn completion(&self, _: &Interrupt, cq: CqRef<Card>) {
        cq.drain(|completion| {
            if completion.received().is_some() {
                assert!(completion.buffers.slices().eq([b"hello"]));
                completion.qp.post_receive([completion.buffers]).unwrap();
                self.note(COMPLETION);
            }
        });
    }
}

impl QpHandler<Card> for Probe {
    fn event(&self, _: &Interrupt, _: QpRef<Card>, event: bareib_verbs::Event<QpEvent>) {
        assert_eq!(event.kind, QpEvent::SendQueueDrained);
        self.note(QP);
    }
}

impl Handler<Card> for Probe {
    fn event(&self, _: &Interrupt, id: IdRef<Card>, _: u64, event: &Event) {
        if let Event::Request(_) = event {
            *self.request.lock() = Some(id);
            self.note(MANAGER);
        }
    }
}

/// Connects the card to itself, and has every kind of handler called.
async fn exercise(wait: Wait, manager: &'static Manager<Card>) -> Result<(), Error> {
    let device = manager.device();
    let gid = device.wait_for_port(wait, PORT, PATIENCE).await?.gid();
    let path = manager.agent().path(wait, PORT, &PathQuery::to(gid)).await?;
    let (pd, pool) = (device.create_pd(wait).await?, device.create_pool(wait, 1, 64).await?);
    let cq = device.create_cq(wait, CqConfig::with_handler(16, &PROBE)).await?;
    let config = || QpConfig {
        handler: &PROBE,
        ..QpConfig::new(QpKind::Rc, QpSizes { inline_bytes: 8, ..QpSizes::new(2, 2) }, &cq)
    };
    let (active, passive) = (pd.create_qp(wait, config()).await?, pd.create_qp(wait, config()).await?);
    let allocations = memory::usage().allocations;

    let listener = manager.create(&PROBE, 0)?;
    listener.listen(Listen::new(SERVICE))?;
    let accept = async {
        let request = PROBE.until(wait, || PROBE.request.lock().take()).await?;
        request.move_qp(wait, *passive, &[QpState::Init, QpState::Rtr, QpState::Rts]).await?;
        passive.post_receive(pool.take())?;
        Ok::<_, Error>(request.accept(*passive, &Offer::default())?)
    };
    let (connected, accepted) =
        embassy_futures::join::join(manager.connect(wait, *active, &Connect::new(SERVICE, path)), accept).await;
    let _connection = accepted.and(Ok(connected?))?;
    cq.arm(Arm::Next)?;
    active.post_send([SendRequest::send(Inline(b"hello"))])?;
    PROBE.called_for(wait, COMPLETION).await?;
    active.modify(wait, &QpAttributes { notify_drained: Some(true), ..QpAttributes::to(QpState::Sqd) }).await?;
    PROBE.called_for(wait, DEVICE | QP | MANAGER).await?;
    assert_eq!(memory::usage().allocations, allocations, "connecting and I/O allocated");
    Ok(())
}

/// The driver's reset clears them, so the card works only if both halves are restored.
fn assert_bars_are_above_4_gib(wait: Wait) {
    const UPPER_HALVES: [u16; 2] = [0x14, 0x1c];
    let card = first_card(wait).unwrap();
    assert!(UPPER_HALVES.iter().all(|offset| card.read_config(*offset) != 0), "a BAR lies below 4 GiB");
}

async fn handlers_run_in_interrupts_and_nothing_allocates_there(wait: Wait) {
    static SUBNET: SubnetManager<Card> = SubnetManager::new();
    let config = StackConfig { handler: &PROBE, subnet_manager: Some((&SUBNET, PORT)), ..StackConfig::default() };
    if argument("high").is_some() {
        assert_bars_are_above_4_gib(wait);
    }
    with_stack(wait, config, async |manager| exercise(wait, manager).await).await.unwrap();
    assert_eq!(memory::usage().allocations_in_interrupts, 0);
}

async fn the_card_restarts_and_gives_all_memory_back(wait: Wait) {
    static STORAGE: DeviceStorage<Card> = DeviceStorage::new();
    let device = STORAGE.claim(first_card(wait).unwrap()).unwrap();
    let cycle = async || {
        device.open(wait, DeviceConfig::default(), &Unattended).await.unwrap();
        device.close(wait).await;
        memory::usage().free
    };
    // The first round maps the BARs, whose page tables stay.
    assert_eq!(cycle().await, cycle().await);
}

/// Polls for events, or with `pin=1` takes them from the line that all the machine's cards are wired to.
async fn events_come_without_msix(wait: Wait) {
    static STORAGE: [DeviceStorage<Card>; 2] = [const { DeviceStorage::new() }; _];
    let delivery: &[_] = if argument("pin").is_some() { &[Delivery::Pin] } else { &[Delivery::Polling] };
    let cards = bareib_kernel::pci::devices(wait).filter(|found| found.vendor == 0x15b3);
    let devices: heapless::Vec<_, 2> =
        cards.zip(&STORAGE).map(|(card, storage)| storage.claim(card.claim().unwrap()).unwrap()).collect();
    assert!(!devices.is_empty());
    for device in &devices {
        device.open(wait, DeviceConfig { delivery, ..DeviceConfig::default() }, &Unattended).await.unwrap();
    }
    for device in devices {
        // The command's result is an event.
        device.query_port(wait, PORT).await.unwrap();
        assert_eq!(device.counters().interrupts == 0, delivery == [Delivery::Polling]);
        device.close(wait).await;
    }
}
