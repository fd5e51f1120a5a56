//! Completion handlers on several CPUs.

use std::collections::BTreeSet;

use bareib_emu::CardKind;
use bareib_emu::inprocess::{Function, Sim};
use bareib_verbs::{
    Arm, Cq, CqConfig, CqEvent, Delivery, DeviceConfig, Error, Qp, QpAttributes, QpKind, QpState, SendRequest,
    Unattended, Wait,
};

use crate::fixture::{End, Hca, PORT, Pair, Recorder, claim, for_each_card, leak, masked};

const CPUS: usize = 4;

/// Records the CPU of each call, and the event if it is one.
type Calls = Recorder<(usize, Option<CqEvent>)>;

fn add_card(sim: &Sim, kind: CardKind) -> Function {
    sim.add_machine().with_cpus(CPUS).add_card(kind)
}

async fn start<'a>(wait: Wait, sim: &'a Sim, card: Function, delivery: &'static [Delivery]) -> (Pair<'a>, End) {
    let config = DeviceConfig { delivery, ..DeviceConfig::default() };
    let pair = Pair::start_with(wait, sim, [sim.add_card(CardKind::default()), card], config).await;
    let end = End::new(wait, pair.b).await;
    (pair, end)
}

async fn queue_on(wait: Wait, end: &End, cpu: usize, calls: &'static Calls) -> Cq<Hca> {
    end.node.device.create_cq(wait, CqConfig { cpu, ..CqConfig::with_handler(32, calls) }).await.unwrap()
}

/// Leaves a flushed receive in `cq`, for as long as the result lives.
async fn fill<'a>(wait: Wait, end: &'a End, cq: &'a Cq<Hca>) -> Qp<'a, Hca> {
    let qp = end.qp_on(wait, cq).await;
    End::advance(wait, *qp, 1, end, *qp).await;
    qp.post_receive([end.buffer()]).unwrap();
    qp.modify(wait, &QpAttributes::to(QpState::Error)).await.unwrap();
    qp
}

/// Checks that each arming brings one notice, on its CPU. Tells which CPUs get theirs while CPU 0 takes no interrupt.
async fn independent_cpus(wait: Wait, sim: &Sim, card: Function, delivery: &'static [Delivery]) -> Vec<usize> {
    let ((pair, end), calls) = (start(wait, sim, card, delivery).await, Calls::new());
    let mut independent = Vec::new();
    for cpu in 0..CPUS {
        let cq = queue_on(wait, &end, cpu, calls).await;
        let _qp = fill(wait, &end, &cq).await;
        // Enough for a CPU's own event queue to wrap.
        for _ in 0..300 {
            cq.arm(Arm::Next).unwrap();
            assert_eq!(calls.next(wait).await, (cpu, None));
        }
        card.machine().hold_cpu(0, true);
        cq.arm(Arm::Next).unwrap();
        pair.settle(wait).await;
        let early = calls.take();
        card.machine().hold_cpu(0, false);
        pair.settle(wait).await;
        independent.extend(early.first().map(|_| cpu));
        assert_eq!([early, calls.take()].concat(), [(cpu, None)]);
    }
    assert_eq!(end.node.device.counters().stale_events, 0);
    independent
}

#[test]
fn a_notice_comes_on_its_cpu_and_on_mlx4_without_cpu_0() {
    for_each_card(async |wait, sim, kind| {
        let expected: &[usize] = if CardKind::MLX4.contains(&kind) { &[1, 2, 3] } else { &[] };
        assert_eq!(independent_cpus(wait, sim, add_card(sim, kind), &[Delivery::Message]).await, expected);
    });
}

#[test]
fn cpus_without_a_vector_get_their_notices_forwarded() {
    for_each_card(async |wait, sim, kind| {
        let card = add_card(sim, kind);
        card.limit_vectors(2);
        let expected: &[usize] = if CardKind::MLX4.contains(&kind) { &[1] } else { &[] };
        assert_eq!(independent_cpus(wait, sim, card, &[Delivery::Message]).await, expected);
        assert_eq!(independent_cpus(wait, sim, add_card(sim, kind), &[Delivery::Pin]).await, [0; 0]);
        assert_eq!(independent_cpus(wait, sim, add_card(sim, kind), &[Delivery::Polling]).await, [0, 1, 2, 3]);
    });
}

#[test]
fn a_cpu_that_the_machine_lacks_is_refused() {
    for_each_card(async |wait, sim, kind| {
        let (_pair, end) = start(wait, sim, add_card(sim, kind), Delivery::ALL).await;
        let refusal = end.node.device.create_cq(wait, CqConfig { cpu: CPUS, ..CqConfig::new(1) }).await.err();
        assert_eq!(
            refusal,
            Some(Error::OutOfRange { what: "the completion queue's CPU", given: 4, least: 0, most: 3 })
        );
    });
}

#[test]
fn o6_an_overrun_is_told_on_cpu_0() {
    for_each_card(async |wait, sim, kind| {
        let ((pair, end), calls) = (start(wait, sim, add_card(sim, kind), Delivery::ALL).await, Calls::new());
        let config = CqConfig { cpu: 2, overcommit: true, ..CqConfig::with_handler(3, calls) };
        let cq = end.node.device.create_cq(wait, config).await.unwrap();
        let far = End::new(wait, pair.a).await;
        let qp = end.qp_on(wait, &cq).await;
        let peer = far.qp(wait, QpKind::Rc).await;
        end.join(wait, *qp, &far, *peer).await;
        qp.post_receive((0..16).map(|_| end.buffer())).unwrap();
        peer.post_send((0..16).map(|_| SendRequest::send(()))).unwrap();
        assert_eq!(calls.next(wait).await, (0, Some(CqEvent::Overrun)));
    });
}

#[test]
fn o4_a_notice_that_a_slow_cpu_has_yet_to_take_goes_with_its_queue() {
    for_each_card(async |wait, sim, kind| {
        let card = add_card(sim, kind);
        let (pair, end) = start(wait, sim, card, Delivery::ALL).await;
        let (device, [gone, neighbours, later]) = (end.node.device, [(); 3].map(|()| Calls::new()));
        let (doomed, neighbour) = (queue_on(wait, &end, 1, gone).await, queue_on(wait, &end, 1, neighbours).await);
        let (qp, _other) = (fill(wait, &end, &doomed).await, fill(wait, &end, &neighbour).await);
        card.machine().hold_cpu(1, true);
        [*doomed, *neighbour].iter().for_each(|cq| cq.arm(Arm::Next).unwrap());
        pair.settle(wait).await;
        drop(qp);
        doomed.destroy(wait).await.unwrap();
        // One of these has the old number.
        let mut successors = Vec::new();
        while let Ok(cq) = device.create_cq(wait, CqConfig { cpu: 1, ..CqConfig::with_handler(1, later) }).await {
            successors.push(cq);
        }
        card.machine().hold_cpu(1, false);
        pair.settle(wait).await;
        assert_eq!([gone, neighbours, later].map(Calls::take), [vec![], vec![(1, None)], vec![]]);
        assert_eq!(device.counters().stale_events, 1);
    });
}

#[test]
fn closing_frees_every_event_queue_and_the_card_opens_again() {
    for_each_card(async |wait, sim, kind| {
        let card = add_card(sim, kind);
        let device = claim(card);
        for _ in 0..2 {
            device.open(wait, DeviceConfig::default(), &Unattended).await.unwrap();
            device.query_port(wait, PORT).await.unwrap();
            let _cq = device.create_cq(wait, CqConfig { cpu: 3, ..CqConfig::new(1) }).await.unwrap();
            device.close(wait).await;
            assert_eq!(card.machine().live_blocks(), 0);
        }
    });
}

#[test]
fn the_seed_picks_the_order_of_the_cpus() {
    let order = |seed| {
        let sim = Sim::new(seed);
        sim.run(async |wait| {
            let card = add_card(&sim, CardKind::ConnectX3);
            let ((pair, end), calls) = (start(wait, &sim, card, Delivery::ALL).await, Calls::new());
            let (end, mut queues) = (leak(end), Vec::new());
            for cpu in 1..CPUS {
                let cq = leak(queue_on(wait, end, cpu, calls).await);
                queues.push((cq, fill(wait, end, cq).await));
                card.machine().hold_cpu(cpu, true);
                cq.arm(Arm::Next).unwrap();
            }
            pair.settle(wait).await;
            masked(|| (1..CPUS).for_each(|cpu| card.machine().hold_cpu(cpu, false)));
            pair.settle(wait).await;
            calls.take().into_iter().map(|(cpu, _)| cpu).collect::<Vec<_>>()
        })
    };
    assert_eq!(order(1), order(1));
    assert!((1..6).map(order).collect::<BTreeSet<_>>().len() > 1);
}
