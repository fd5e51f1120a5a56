//! Completion and event entries from a card that has failed, through each driver's own polling and interrupt code.

use std::collections::BTreeSet;
use std::sync::Mutex;

use bareib_emu::CardKind;
use bareib_emu::inprocess::Sim;
use bareib_mad::wire::fill;
use bareib_mlx4_layout::{Eqe, EventSubtype, EventType, SendOpcode, Syndrome};
use bareib_test_support::arena::Arena;
use bareib_test_support::{Hca, PORT, claim_device, leak};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{
    Access, Address, Arm, CqConfig, CqHandler, CqRef, Destination, DeviceConfig, Interrupt, Lid, Mtu, Psn, QKey,
    QpAttributes, QpConfig, QpKind, QpRef, QpSizes, QpState, Qpn, ReceiveRequest, SendRequest, SrqConfig, Unattended,
    Wait,
};

use crate::script::{operations, step, steps};

/// One of each form of entry: Tavor mode, mem-free, and mlx4's narrow and wide ones.
const CARDS: [CardKind; 4] = [CardKind::Tavor, CardKind::Arbel, CardKind::ConnectX, CardKind::ConnectX3];
/// The last of the queue pairs receives through a shared queue.
const KINDS: [QpKind; 3] = [QpKind::Rc, QpKind::Ud, QpKind::Rc];
const NO_PAIR: u8 = KINDS.len() as u8;
const DEPTH: u32 = 3;
const BUFFERS: usize = 48;
const BUFFER_SIZE: usize = 64;

// The argument's two low bits choose a queue pair, and the next bit a completion queue.
operations! {
    /// The bytes are a completion. Unless no queue pair is chosen, it gets that one's number.
    Completion,
    /// The bytes are an event, likewise.
    Event,
    Poll,
    /// With the argument's next bit, it is unsignalled.
    Send,
    Receive,
    /// The driver then finds the card dead, resets it, and purges the pair's completions.
    Reset,
}

/// The numbers of the requests that have been posted and have not completed.
#[derive(Default)]
struct Ledger(Mutex<(BTreeSet<u64>, usize)>);

impl CqHandler<Hca> for Ledger {
    fn completion(&self, _: &Interrupt, cq: CqRef<Hca>) {
        self.drain(cq);
    }
}

impl Ledger {
    fn drain(&self, cq: CqRef<Hca>) {
        cq.drain(|completion| {
            let (outstanding, completed) = &mut *self.0.lock().unwrap();
            assert!(outstanding.remove(&completion.id), "{completion:?} was not outstanding");
            assert!(completion.buffers.slices().all(|bytes| bytes.len() <= BUFFER_SIZE));
            *completed += 1;
        });
    }

    fn enter(&self, id: u64) -> u64 {
        self.0.lock().unwrap().0.insert(id);
        id
    }

    /// A request that was refused must not complete either.
    fn strike_if_refused<E>(&self, id: u64, posted: Result<(), E>) {
        if posted.is_err() {
            assert!(self.0.lock().unwrap().0.remove(&id), "request {id} was refused, and has completed");
        }
    }
}

/// The first byte chooses the card. Only a posted request completes, and only once; every buffer and block comes back.
pub fn run(input: &[u8]) -> usize {
    let Some((card, input)) = input.split_first() else { return 0 };
    let sim = Sim::new(1);
    let effects =
        sim.run(async |wait| Box::pin(play(wait, &sim, CARDS[usize::from(*card) % CARDS.len()], input)).await);
    #[expect(unsafe_code, reason = "the device's storage")]
    // SAFETY: the device has been closed, and all that referred to it is gone.
    unsafe {
        Arena::collect().free(Some(sim))
    };
    effects
}

async fn activate(wait: Wait, qp: QpRef<Hca>, address: Address) {
    let reliable = qp.kind() == Ok(QpKind::Rc);
    let (one, to) = (reliable.then_some(1), QpAttributes::to);
    let (access, qkey) = (reliable.then_some(Access::empty()), (!reliable).then_some(QKey(1)));
    let (remote_qpn, receive_psn, mtu) = (Some(Qpn(9)), Some(Psn(0)), Some(Mtu::BYTES_256));
    let connection = QpAttributes { address: Some(address), mtu, remote_qpn, receive_psn, ..to(QpState::Rtr) };
    let retries = QpAttributes { ack_timeout: one, retry_count: one, rnr_retry_count: one, ..to(QpState::Rts) };
    for attributes in [
        QpAttributes { port: Some(PORT), pkey_index: Some(0), access, qkey, ..to(QpState::Init) },
        if reliable {
            QpAttributes { responder_resources: one, min_rnr_timer: one, ..connection }
        } else {
            to(QpState::Rtr)
        },
        QpAttributes { send_psn: Some(Psn(0)), initiator_depth: one, ..retries },
    ] {
        qp.modify(wait, &attributes).await.unwrap();
    }
}

async fn play(wait: Wait, sim: &Sim, kind: CardKind, input: &[u8]) -> usize {
    let (function, ledger, address) = (sim.add_card(kind), leak(Ledger::default()), Address::new(PORT, Lid(1)));
    let device = claim_device(function);
    device.open(wait, DeviceConfig { mapped_bytes: 1 << 20, ..DeviceConfig::default() }, &Unattended).await.unwrap();
    let pool = device.create_pool(wait, BUFFERS, BUFFER_SIZE).await.unwrap();
    let pd = device.create_pd(wait).await.unwrap();
    let cq = async || device.create_cq(wait, CqConfig::with_handler(15, ledger)).await.unwrap();
    let (cqs, srq) = ([cq().await, cq().await], pd.create_srq(wait, SrqConfig::new(DEPTH)).await.unwrap());
    let mut qps = Vec::new();
    for (place, kind) in KINDS.into_iter().enumerate() {
        let config = QpConfig::new(kind, QpSizes::new(DEPTH, DEPTH), &cqs[0]);
        let config = QpConfig { receive_cq: &cqs[place % 2], srq: (place == 2).then_some(&srq), ..config };
        activate(wait, **qps.push_mut(pd.create_qp(wait, config).await.unwrap()), address).await;
    }
    let destination = Destination::new(device.address_handle(address).unwrap(), Qpn(9), QKey(1));
    sim.fabric(|fabric| fabric.fail_card(function.card()));

    for ((operation, argument, bytes), id) in steps(input).zip(0..) {
        let (qp, cq) = (qps.get(usize::from(argument & 3)), usize::from(argument >> 2 & 1));
        let forge = |cq, number_at: usize| {
            let mut entry: [u8; 32] = fill(bytes);
            qp.inspect(|qp| entry[number_at..][..4].copy_from_slice(&qp.number().unwrap().0.to_be_bytes()));
            // A card that has been reset has no queues.
            if sim.fabric(|fabric| fabric.needs_reset(function.card())) {
                sim.fabric(|fabric| fabric.forge_entry(function.card(), cq, entry));
            }
        };
        // A request may be refused, for a full queue or the state that an entry has led to.
        match (operation, qp) {
            (Op::Completion, _) => forge(Some(cq), 0),
            (Op::Event, _) => forge(None, 4),
            (Op::Poll, _) => ledger.drain(*cqs[cq]),
            (Op::Send, Some(qp)) => {
                let request = SendRequest::send(pool.take().unwrap()).id(ledger.enter(id));
                let request = if argument & 8 != 0 { request.unsignalled() } else { request };
                let request = if qp.kind() == Ok(QpKind::Ud) { request.to(&destination) } else { request };
                ledger.strike_if_refused(id, qp.post_send([request]));
            }
            (Op::Receive, Some(qp)) => {
                let request = [ReceiveRequest::new(pool.take().unwrap()).id(ledger.enter(id))];
                let is_shared = qp.shares_receives() == Ok(true);
                ledger.strike_if_refused(
                    id,
                    if is_shared { srq.post_receive(request) } else { qp.post_receive(request) },
                );
            }
            (Op::Reset, Some(qp)) => _ = qp.modify(wait, &QpAttributes::to(QpState::Reset)).await,
            (_, None) => _ = cqs[cq].arm(Arm::Solicited),
        }
        sim.sleep(wait, Duration::from_micros(100)).await;
    }
    // The card may write its last entries late.
    sim.sleep(wait, Duration::from_millis(1)).await;

    let counters = device.counters();
    drop(qps);
    drop(srq);
    device.close(wait).await;
    assert_eq!(pool.available(), BUFFERS, "a buffer is lost");
    drop((cqs, pd, pool));
    device.reap(wait).await;
    assert_eq!((device.object_count(), function.machine().live_blocks()), (0, 0), "something is left");
    ledger.0.lock().unwrap().1 + (counters.stale_events + counters.unknown_events) as usize
}

/// A card reserves a power of two of each kind of queue, so one of these numbers is that of our first.
fn numbered_events() -> Vec<u8> {
    let events = [EventType::COMPLETION, EventType::CQ_ERROR, EventType::SRQ_LIMIT]
        .into_iter()
        .flat_map(|kind| (0..10).map(move |power| Eqe::new().with_event_type(kind).with_number(1 << power)));
    events.flat_map(|event| step(Op::Event, NO_PAIR, &event.0)).collect()
}

fn port_events() -> Vec<u8> {
    let change = Eqe::new().with_event_type(EventType::PORT_CHANGE).with_port(PORT);
    let managed = Eqe::new().with_event_type(EventType::PORT_MANAGEMENT).with_managed_port(PORT).with_lid_changed(true);
    let subtypes = [EventSubtype::GUID_TABLE, EventSubtype::PORT_INFO, EventSubtype::PKEY_TABLE];
    let events = subtypes.map(|subtype| managed.with_subtype(subtype));
    let events = events.into_iter().chain([change.with_subtype(EventSubtype::PORT_DOWN)]);
    events
        .chain([Eqe::new().with_event_type(EventType(0xff))])
        .flat_map(|event| step(Op::Event, NO_PAIR, &event.0))
        .collect()
}

/// For each card: requests that succeed, requests that fail, and each type of event.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for card in 0..CARDS.len() as u8 {
        // A send and a receive that succeed, and two that fail.
        let entries = if card < 2 {
            use bareib_mthca_layout::{Cqe, CqeOpcode};
            let failed = Cqe::new().with_syndrome(Syndrome::REMOTE_ACCESS).with_doorbells(2);
            [
                Cqe::new().with_is_send(true).with_opcode(CqeOpcode(SendOpcode::SEND.0)).0,
                Cqe::new().with_opcode(CqeOpcode::SEND_ONLY).with_length(8).0,
                failed.with_opcode(CqeOpcode::SEND_ERROR).0,
                failed.with_opcode(CqeOpcode::RECEIVE_ERROR).0,
            ]
        } else {
            use bareib_mlx4_layout::{Cqe, CqeOpcode};
            let failed = Cqe::new().with_opcode(CqeOpcode::ERROR).with_syndrome(Syndrome::REMOTE_ACCESS);
            [
                Cqe::new().with_is_send(true).with_opcode(CqeOpcode(SendOpcode::SEND.0)).0,
                Cqe::new().with_opcode(CqeOpcode::SEND).with_length(8).0,
                failed.with_is_send(true).0,
                failed.0,
            ]
        };
        for pair in entries.chunks(2) {
            let traffic = |qp: u8| {
                let posts = [step(Op::Send, qp | 8, &[]), step(Op::Send, qp, &[]), step(Op::Receive, qp, &[])];
                let ends = [step(Op::Completion, qp, &pair[0]), step(Op::Completion, qp | qp << 2, &pair[1])];
                [posts.concat(), posts[2].clone(), ends.concat(), step(Op::Poll, qp << 2, &[]), ends[1].clone()]
                    .concat()
            };
            seeds.push([vec![card], traffic(0), traffic(1), traffic(2), step(Op::Reset, 2, &[])].concat());
        }
        let event = |code: u8| {
            let event = Eqe::new().with_event_type(EventType(code)).with_subtype(EventSubtype::PORT_ACTIVE);
            step(Op::Event, code % 4, &event.with_port(PORT).0)
        };
        seeds.push([vec![card], (0..0x20).flat_map(event).collect()].concat());
        seeds.extend([numbered_events(), port_events()].map(|events| [vec![card], events].concat()));
    }
    seeds
}
