//! The three ways in which events come, and falling back from one to the next.

use bareib_emu::inprocess::{Function, Sim};
use bareib_emu::{CardKind, CommandFault};
use bareib_mlx4_layout::{CommandStatus, Eqe, EventType, Opcode};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{
    Delivery, DeviceConfig, DeviceEvent, Error, Inline, Outcome, PortEvent, QpKind, SendRequest, Unattended, Wait,
};
use embassy_futures::join::join;

use crate::fixture::{End, Node, PORT, Pair, claim, for_each_card};

/// Runs traffic and a cable pull between two cards whose events come by `delivery`.
async fn exercise(wait: Wait, sim: &Sim, functions: [Function; 2], delivery: &'static [Delivery]) -> [Node; 2] {
    let pair = Pair::start_with(wait, sim, functions, DeviceConfig { delivery, ..DeviceConfig::default() }).await;
    assert_eq!([pair.a, pair.b].map(|node| node.device.delivery()), [Ok(delivery[0]); 2]);
    let (a, b) = (End::new(wait, pair.a).await, End::new(wait, pair.b).await);
    let (qp, peer) = a.connect(wait, &b, QpKind::Rc).await;
    for round in 0..20 {
        peer.post_receive([b.buffer()]).unwrap();
        let send = async {
            // The receiver is asleep on its queue by now, so only an event can wake it.
            pair.settle(wait).await;
            qp.post_send([SendRequest::send(Inline(&[round]))]).unwrap();
            a.outcome(wait).await
        };
        assert_eq!(join(b.message(wait), send).await, (vec![round], Ok(Outcome::Sent)));
    }
    pair.b.events.take();
    sim.fabric(|fabric| fabric.unplug(pair.cables[1]));
    assert_eq!(pair.b.events.next(wait).await, DeviceEvent::Port(PORT, PortEvent::Error));
    [pair.a, pair.b]
}

#[test]
fn two_cards_share_one_interrupt_line() {
    for_each_card(async |wait, sim, kind| {
        let machine = sim.add_machine();
        let [a, b] = exercise(wait, sim, [machine.add_card(kind), machine.add_card(kind)], &[Delivery::Pin]).await;
        // One closes, and the line goes on serving the other.
        let before = b.device.counters().interrupts;
        a.device.close(wait).await;
        b.device.query_port(wait, PORT).await.unwrap();
        sim.sleep(wait, Duration::from_secs(1)).await;
        assert!((1..100).contains(&(b.device.counters().interrupts - before)), "the line is silent or stuck");
    });
}

#[test]
fn only_the_pin_in_tavor_mode_costs_a_read_of_the_card() {
    for_each_card(async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let device = claim(function);
        let reads = || sim.fabric(|fabric| fabric.activity(function.card()).register_reads);
        let cost = async |delivery| {
            device.open(wait, DeviceConfig { delivery, ..DeviceConfig::default() }, &Unattended).await.unwrap();
            let before = reads();
            sim.fabric(|fabric| fabric.raise_event(function.card(), Eqe::new().with_event_type(EventType(0x3e))));
            sim.sleep(wait, Duration::from_millis(1)).await;
            let cost = reads() - before;
            device.close(wait).await;
            cost
        };
        assert_eq!(cost(&[Delivery::Message]).await, 0);
        let is_tavor_mode = matches!(kind, CardKind::Tavor | CardKind::ArbelCompat);
        assert_eq!(cost(&[Delivery::Pin]).await, u64::from(is_tavor_mode));
    });
}

#[test]
fn a_bring_up_that_fails_after_it_has_routed_its_vector_frees_that() {
    for_each_card(async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let (device, refusal) = (claim(function), CommandFault::Fail(CommandStatus::BAD_PARAMETER));
        sim.fabric(|fabric| fabric.fail_command(function.card(), Opcode::SW2HW_EQ, refusal));
        device.open(wait, DeviceConfig::default(), &Unattended).await.unwrap_err();
        assert_eq!((function.handler_count(), function.machine().live_blocks()), (0, 0));
    });
}

#[test]
fn a_vector_that_cannot_be_routed_gives_way_to_the_pin() {
    for_each_card(async |wait, sim, kind| {
        let function = sim.add_card(kind);
        function.limit_vectors(0);
        let device = claim(function);
        device.open(wait, DeviceConfig::default(), &Unattended).await.unwrap();
        assert_eq!((device.delivery(), function.handler_count()), (Ok(Delivery::Pin), 1));
    });
}

#[test]
fn polling_needs_no_interrupt() {
    for_each_card(async |wait, sim, kind| {
        let nodes = exercise(wait, sim, [sim.add_card(kind), sim.add_card(kind)], &[Delivery::Polling]).await;
        assert_eq!(nodes.map(|node| node.device.counters().interrupts), [0, 0]);
    });
}

#[test]
fn f15_a_test_event_that_never_comes_gives_way_to_the_next_delivery() {
    for_each_card(async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let device = claim(function);
        let outcomes = [
            Ok(Delivery::Message),
            Ok(Delivery::Pin),
            Ok(Delivery::Polling),
            Err(Error::NoInterrupt(Delivery::Polling)),
        ];
        for (silent, outcome) in outcomes.into_iter().enumerate() {
            (0..silent).for_each(|_| {
                sim.fabric(|fabric| fabric.fail_command(function.card(), Opcode::NOP, CommandFault::Hang))
            });
            let opened = device.open(wait, DeviceConfig::default(), &Unattended).await;
            assert_eq!(opened.and_then(|()| device.delivery()), outcome);
            device.close(wait).await;
            assert_eq!(function.machine().live_blocks(), 0);
        }
    });
}

#[test]
fn an_event_from_before_the_queue_was_served_does_not_silence_it() {
    for_each_card(async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let device = claim(function);
        let early = CommandFault::Raise(Eqe::new().with_event_type(EventType(0x3e)));
        sim.fabric(|fabric| fabric.fail_command(function.card(), Opcode::CONF_SPECIAL_QP, early));
        let opened = device.open(wait, DeviceConfig::default(), &Unattended).await;
        assert_eq!(
            (opened.and_then(|()| device.delivery()), device.counters().unknown_events),
            (Ok(Delivery::Message), 1)
        );
    });
}

#[test]
fn a_closed_card_is_no_longer_called_for_the_line_that_it_shared() {
    for_each_card(async |wait, sim, kind| {
        let machine = sim.add_machine();
        let [closed, open] = [(); 2].map(|()| claim(machine.add_card(kind)));
        let config = DeviceConfig { delivery: &[Delivery::Pin], ..DeviceConfig::default() };
        closed.open(wait, config, &Unattended).await.unwrap();
        closed.close(wait).await;
        let before = closed.counters().interrupts;
        open.open(wait, config, &Unattended).await.unwrap();
        assert_eq!(closed.counters().interrupts, before);
    });
}

#[test]
fn f15_the_error_names_the_delivery_that_failed() {
    assert_eq!(Error::NoInterrupt(Delivery::Pin).to_string(), "the card's test event never came by the interrupt pin");
}
