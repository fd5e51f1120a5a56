//! A card's completion handlers, on all CPUs at once.

use core::hint::spin_loop;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32};

use bareib_boot::{Card, first_card};
use bareib_kernel::{Mask, SystemClock, current_cpu, in_interrupt};
use bareib_verbs::sync::Signal;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{
    Access, Arm, CqConfig, CqHandler, CqRef, Device, DeviceConfig, DeviceStorage, Interrupt, PortNumber, QpAttributes,
    QpConfig, QpKind, QpSizes, QpState, Unattended, Wait,
};
use embassy_futures::join::join_array;

use crate::expect_cpus;

const CPUS: usize = 4;
/// Each round's queues take the slots of earlier ones, and of other CPUs.
const ROUNDS: usize = 5;
const CALLS: u32 = 40;
/// How long the last call stays, which is far longer than destroying takes without it.
const LINGER: Duration = Duration::from_millis(20);

/// Arms its queue again and again. The completion stays there, so each arming brings a notice.
struct Probe {
    cpu: usize,
    calls: AtomicU32,
    running: AtomicBool,
    destroyed: AtomicBool,
    called: Signal<Mask>,
}

impl Probe {
    const fn new(cpu: usize) -> Self {
        let (running, destroyed) = (AtomicBool::new(false), AtomicBool::new(false));
        Self { cpu, calls: AtomicU32::new(0), running, destroyed, called: Signal::new() }
    }
}

impl CqHandler<Card> for Probe {
    fn completion(&self, _: &Interrupt, cq: CqRef<Card>) {
        assert!(in_interrupt() && current_cpu() == self.cpu, "CPU {} took a notice of {}", current_cpu(), self.cpu);
        assert!(!self.running.swap(true, SeqCst));
        let calls = self.calls.fetch_add(1, SeqCst) + 1;
        // CPU 0 would never get back to its tasks.
        if calls < CALLS || (calls == CALLS && self.cpu != 0) {
            // The queue may have been retired by now.
            let _ = cq.arm(Arm::Next);
        }
        if calls == CALLS {
            self.called.notify();
            let end = SystemClock.now() + LINGER;
            while self.cpu != 0 && SystemClock.now() < end {
                spin_loop();
            }
        }
        assert!(!self.destroyed.load(SeqCst), "a handler outlasted its queue");
        self.running.store(false, SeqCst);
    }
}

/// Destroys a queue while its handler is running, and its next notice is on its way.
async fn race(wait: Wait, device: &'static Device<Card>, probe: &'static Probe) {
    probe.calls.store(0, SeqCst);
    probe.destroyed.store(false, SeqCst);
    let (pd, pool) = (device.create_pd(wait).await.unwrap(), device.create_pool(wait, 1, 64).await.unwrap());
    let cq = device.create_cq(wait, CqConfig { cpu: probe.cpu, ..CqConfig::with_handler(2, probe) }).await.unwrap();
    let qp = pd.create_qp(wait, QpConfig::new(QpKind::Rc, QpSizes::new(1, 1), &cq)).await.unwrap();
    let (port, pkey_index, access) = (Some(PortNumber(1)), Some(0), Some(Access::empty()));
    qp.modify(wait, &QpAttributes { port, pkey_index, access, ..QpAttributes::to(QpState::Init) }).await.unwrap();
    qp.post_receive(pool.take()).unwrap();
    qp.modify(wait, &QpAttributes::to(QpState::Error)).await.unwrap();
    cq.arm(Arm::Next).unwrap();
    probe.called.until(wait, || (probe.calls.load(SeqCst) >= CALLS).then_some(())).await;
    drop(qp);
    cq.destroy(wait).await.unwrap();
    assert!(!probe.running.load(SeqCst), "a handler outlasted its queue");
    probe.destroyed.store(true, SeqCst);
}

pub async fn handlers_run_on_their_cpus_and_none_outlasts_destroy(wait: Wait) {
    static STORAGE: DeviceStorage<Card, 16, 5> = DeviceStorage::new();
    static PROBES: [Probe; CPUS] = [Probe::new(0), Probe::new(1), Probe::new(2), Probe::new(3)];
    assert_eq!(expect_cpus(), CPUS);
    let device = STORAGE.claim(first_card(wait).unwrap()).unwrap();
    device.open(wait, DeviceConfig::default(), &Unattended).await.unwrap();
    for _ in 0..ROUNDS {
        join_array(PROBES.each_ref().map(|probe| race(wait, device, probe))).await;
    }
    device.close(wait).await;
}
