//! Handlers of queue pairs, completion queues and shared queues.

use bareib_emu::inprocess::Mask;
use bareib_mlx4_layout::EventType;
use bareib_verbs::platform::Platform;
use bareib_verbs::sync::Lock;
use bareib_verbs::{
    Arm, CqConfig, CqHandler, CqRef, Error, Event, Inline, Interrupt, QpAttributes, QpConfig, QpEvent, QpHandler,
    QpKind, QpRef, QpSizes, QpState, Remote, SendRequest, SrqConfig, SrqEvent,
};

use super::{eqe, raise, raise_for_all};
use crate::fixture::{
    CqEvents, End, Hca, Node, PORT, QpEvents, Recorder, SrqEvents, for_each_card, leak, masked, open, with_ends,
};

#[test]
fn o1_o2_a_special_pair_has_its_own_handler_called_in_the_interrupt() {
    for_each_card(async |wait, sim, kind| {
        let function = sim.add_card(kind);
        let (device, opener) = open(wait, function).await;
        let (pd, cq) = (device.create_pd(wait).await.unwrap(), device.create_cq(wait, CqConfig::new(8)).await.unwrap());
        let handler = QpEvents::new();
        let config = QpConfig { handler, ..QpConfig::new(QpKind::Gsi(PORT), QpSizes::new(1, 1), &cq) };
        let qp = pd.create_qp(wait, config).await.unwrap();
        let init = QpAttributes { pkey_index: Some(0), qkey: Some(End::QKEY), ..QpAttributes::to(QpState::Init) };
        qp.modify(wait, &init).await.unwrap();
        raise_for_all(wait, sim, function, EventType::QP_FATAL).await;
        // The recorder has checked the context.
        handler.expect(wait, *qp, QpEvent::Fatal).await;
        assert_eq!((handler.take(), opener.take()), (vec![], vec![]));
    });
}

#[test]
fn o3_o8_a_handler_is_its_own_context_and_gets_the_vendor_code() {
    struct Named(&'static str, &'static Recorder<(&'static str, Event<QpEvent>)>);
    impl QpHandler<Hca> for Named {
        fn event(&self, _: &Interrupt, _: QpRef<Hca>, event: Event<QpEvent>) {
            self.1.record((self.0, event));
        }
    }
    with_ends(async |wait, pair, a, b| {
        let seen = Recorder::new();
        let make = async |name| {
            a.pd.create_qp(wait, QpConfig { handler: leak(Named(name, seen)), ..a.config(QpKind::Rc) }).await
        };
        let (first, second) = (make("first").await.unwrap(), make("second").await.unwrap());
        a.join(wait, *first, b, *b.qp(wait, QpKind::Rc).await).await;
        let numbers = [second.number().unwrap(), first.number().unwrap()];
        // A leaked handle leaves its handler in place, which is harmless because that is static.
        std::mem::forget(first);
        raise(pair.sim, a.node.function, eqe(EventType::SQ_DRAINED, numbers[0].0));
        assert_eq!(seen.next(wait).await, ("second", Event { kind: QpEvent::SendQueueDrained, vendor_code: 0x0300 }));
        pair.sim.fabric(|fabric| fabric.fail_qp(a.node.function.card(), numbers[1]));
        assert_eq!(seen.next(wait).await, ("first", Event { kind: QpEvent::Fatal, vendor_code: 0x0500 }));
    });
}

#[test]
fn o4_an_event_for_a_number_that_has_gone_is_counted_and_reaches_no_later_object() {
    with_ends(async |wait, pair, a, _| {
        let (old, old_events) = a.watched_qp(wait).await;
        let (number, slot) = (old.number().unwrap(), format!("{:?}", *old));
        old.destroy(wait).await.unwrap();
        let (_heir, events) = loop {
            let (qp, events) = a.watched_qp(wait).await;
            assert_ne!(qp.number(), Ok(number));
            if format!("{:?}", *qp) == slot {
                break (qp, events);
            }
        };
        let stale = a.node.device.counters().stale_events;
        let strays = [
            eqe(EventType::QP_FATAL, number.0),
            eqe(EventType::QP_FATAL, 0xff_ffff),
            eqe(EventType::COMPLETION, 0xff_ffff),
            eqe(EventType::CQ_ERROR, 0),
            eqe(EventType::SRQ_LIMIT, 0x7000),
            eqe(EventType::COMMAND, 0).with_token(0x5555),
        ];
        strays.into_iter().for_each(|stray| raise(pair.sim, a.node.function, stray));
        pair.settle(wait).await;
        assert_eq!((old_events.take(), events.take()), (vec![], vec![]));
        assert_eq!(a.node.device.counters().stale_events, stale + strays.len() as u64);
    });
}

#[test]
fn o5_clients_of_one_device_see_only_their_own_events() {
    with_ends(async |wait, pair, a, b| {
        let other = End::new(wait, b.node).await;
        let ((mine, my_events), (theirs, their_events)) = (b.watched_qp(wait).await, other.watched_qp(wait).await);
        let (to_mine, to_theirs) = (a.qp(wait, QpKind::Rc).await, a.qp(wait, QpKind::Rc).await);
        a.join(wait, *to_mine, b, *mine).await;
        a.join(wait, *to_theirs, &other, *theirs).await;
        b.node.events.take();
        theirs.post_receive([other.buffer()]).unwrap();
        to_theirs.post_send([SendRequest::send(Inline(b"theirs"))]).unwrap();
        to_mine.post_send([SendRequest::write(Inline(b"mine"), Remote::default())]).unwrap();
        my_events.expect(wait, *mine, QpEvent::AccessError).await;
        assert_eq!(other.message(wait).await, b"theirs");
        pair.settle(wait).await;
        assert!(their_events.take().is_empty() && b.cq.poll().is_none() && b.node.events.take().is_empty());
        assert_eq!((mine.state(), theirs.state()), (Ok(QpState::Error), Ok(QpState::Rts)));
    });
}

#[test]
fn o6_an_invalid_request_and_a_drained_send_queue_are_reported() {
    with_ends(async |wait, _, a, b| {
        let ((qp, events), (peer, peer_events)) = (a.watched_qp(wait).await, b.watched_qp(wait).await);
        a.join(wait, *qp, b, *peer).await;
        qp.modify(wait, &QpAttributes { notify_drained: Some(true), ..QpAttributes::to(QpState::Sqd) }).await.unwrap();
        events.expect(wait, *qp, QpEvent::SendQueueDrained).await;
        // The two ends now disagree on the MTU, so a full packet is an invalid request.
        qp.modify(wait, &QpAttributes::to(QpState::Reset)).await.unwrap();
        let [init, rtr, rts] = End::moves(QpKind::Rc, &b.node, *peer);
        for step in [init, QpAttributes { mtu: Some(bareib_verbs::Mtu::BYTES_256), ..rtr }, rts] {
            qp.modify(wait, &step).await.unwrap();
        }
        let region = b.region(wait, 4096).await;
        qp.post_send([SendRequest::write(a.filled(&[0; 4096]), region.remote())]).unwrap();
        peer_events.expect(wait, *peer, QpEvent::RequestError).await;
    });
}

#[test]
fn o6_a_shared_queues_error_is_reported() {
    with_ends(async |wait, pair, a, _| {
        let handler = SrqEvents::new();
        let srq = a.pd.create_srq(wait, SrqConfig { handler, ..SrqConfig::new(4) }).await.unwrap();
        raise_for_all(wait, pair.sim, a.node.function, EventType::SRQ_ERROR).await;
        assert_eq!(handler.take(), [(*srq, Event { kind: SrqEvent::Error, vendor_code: 0x1200 })]);
    });
}

#[test]
fn c1_second_handler_is_busy() {
    for_each_card(async |wait, sim, kind| {
        let ((device, _), first, second) = (open(wait, sim.add_card(kind)).await, QpEvents::new(), QpEvents::new());
        device.register_connection_handler(first).unwrap();
        // Only the holder frees the slot.
        device.unregister_connection_handler(wait, second);
        assert!(matches!(device.register_connection_handler(second), Err(Error::Busy(_))));
        device.unregister_connection_handler(wait, first);
        device.register_connection_handler(second).unwrap();
    });
}

#[test]
fn o6_c2_c4_any_manager_in_the_slot_hears_of_establishment_and_an_empty_slot_is_no_error() {
    with_ends(async |wait, pair, a, b| {
        let stranger = QpEvents::new();
        b.node.replace_cm_with_agent(wait).await;
        for in_slot in [false, true] {
            if in_slot {
                b.node.device.register_connection_handler(stranger).unwrap();
            }
            let (qp, (peer, events)) = (a.qp(wait, QpKind::Rc).await, b.watched_qp(wait).await);
            End::advance(wait, *qp, 3, b, *peer).await;
            End::advance(wait, *peer, 2, a, *qp).await;
            qp.post_send([
                SendRequest::write((), Remote::default()),
                SendRequest::write(Inline(b"x"), Remote::default()),
            ])
            .unwrap();
            events.expect(wait, *peer, QpEvent::Established).await;
            events.expect(wait, *peer, QpEvent::AccessError).await;
            pair.settle(wait).await;
            let heard: Vec<_> = stranger.take().into_iter().map(|(qp, event)| (qp, event.kind)).collect();
            assert_eq!(heard, Vec::from_iter(in_slot.then_some((*peer, QpEvent::Established))));
        }
    });
}

#[test]
fn f13_hundreds_of_events_in_one_interrupt_cross_the_rings_wrap() {
    for_each_card(async |wait, sim, kind| {
        let end = End::new(wait, Node::start(wait, sim.add_card(kind)).await).await;
        let ((qp, events), device) = (end.watched_qp(wait).await, end.node.device);
        for _ in 0..8 {
            let (interrupts, event) =
                (device.counters().interrupts, eqe(EventType::SQ_DRAINED, qp.number().unwrap().0));
            masked(|| {
                (0..400).for_each(|_| raise(sim, end.node.function, event));
                // The answer to a read comes after every write that is on its way.
                end.node.function.read_config(0);
            });
            events.next(wait).await;
            assert_eq!(
                (events.take().len(), device.fault(), device.counters().interrupts),
                (399, None, interrupts + 1)
            );
        }
    });
}

#[test]
fn f13_a_handler_that_keeps_causing_events_overflows_nothing() {
    /// Arms a queue that it never empties, so each call brings the next.
    struct Restless(Lock<Mask, u32>, &'static CqEvents);
    impl CqHandler<Hca> for Restless {
        fn completion(&self, interrupt: &Interrupt, cq: CqRef<Hca>) {
            let mut left = self.0.lock();
            match left.checked_sub(1) {
                Some(fewer) => *left = cq.arm(Arm::Next).map(|()| fewer).unwrap(),
                None => self.1.completion(interrupt, cq),
            }
        }
    }
    with_ends(async |wait, _, a, b| {
        let (device, done) = (a.node.device, CqEvents::new());
        let cq =
            device.create_cq(wait, CqConfig::with_handler(32, leak(Restless(Lock::new(5000), done)))).await.unwrap();
        let qp = a.qp_on(wait, &cq).await;
        let peer = b.qp(wait, QpKind::Rc).await;
        a.join(wait, *qp, b, *peer).await;
        cq.arm(Arm::Next).unwrap();
        qp.post_send([SendRequest::write((), Remote::default())]).unwrap();
        assert_eq!((done.next(wait).await, device.fault()), ((*cq, None), None));
    });
}
