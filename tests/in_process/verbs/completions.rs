//! Arming completion queues, and keeping them from overrunning.

use bareib_verbs::{
    Arm, Cq, CqConfig, CqEvent, Error, Qp, QpAttributes, QpConfig, QpKind, QpSizes, QpState, Resource, SendRequest,
    Status, Wait,
};

use crate::fixture::{CqEvents, End, Hca, with_ends};

/// A queue pair of `b` that completes on `cq`, and its peer on `a`.
async fn connect_on<'a>(wait: Wait, a: &'a End, b: &'a End, cq: &'a Cq<Hca>) -> (Qp<'a, Hca>, Qp<'a, Hca>) {
    let peer = b.qp_on(wait, cq).await;
    let qp = a.qp(wait, QpKind::Rc).await;
    a.join(wait, *qp, b, *peer).await;
    (qp, peer)
}

#[test]
fn a_queue_calls_its_handler_once_for_each_arming_of_the_right_kind() {
    with_ends(async |wait, pair, a, b| {
        let notices = CqEvents::new();
        let cq = b.node.device.create_cq(wait, CqConfig::with_handler(32, notices)).await.unwrap();
        let (qp, peer) = connect_on(wait, a, b, &cq).await;
        let rounds = [
            (None, false, 0),
            (Some(Arm::Next), false, 1),
            (None, true, 0),
            (Some(Arm::Solicited), false, 0),
            (None, true, 1),
        ];
        // Past the wrap of the card's count of events.
        for (arm, solicited, expected) in rounds.into_iter().cycle().take(25) {
            arm.into_iter().for_each(|arm| cq.arm(arm).unwrap());
            peer.post_receive([b.buffer(), b.buffer()]).unwrap();
            let send = || if solicited { SendRequest::send(()).solicited() } else { SendRequest::send(()) };
            qp.post_send([send(), send()]).unwrap();
            pair.settle(wait).await;
            assert_eq!(notices.take(), vec![(*cq, None); expected]);
            assert_eq!(std::iter::from_fn(|| cq.poll()).count(), 2);
            while a.cq.poll().is_some() {}
        }
    });
}

#[test]
fn arming_a_queue_that_holds_a_completion_calls_the_handler_at_once() {
    with_ends(async |wait, pair, a, b| {
        let notices = CqEvents::new();
        let cq = b.node.device.create_cq(wait, CqConfig::with_handler(32, notices)).await.unwrap();
        let (qp, peer) = connect_on(wait, a, b, &cq).await;
        peer.post_receive([b.buffer()]).unwrap();
        qp.post_send([SendRequest::send(())]).unwrap();
        pair.settle(wait).await;
        cq.arm(Arm::Next).unwrap();
        assert_eq!(notices.next(wait).await, (*cq, None));
    });
}

#[test]
fn f12_full_queues_flush_without_overrunning() {
    with_ends(async |wait, pair, a, b| {
        let events = CqEvents::new();
        let cq = b.node.device.create_cq(wait, CqConfig::with_handler(64, events)).await.unwrap();
        let pairs = [connect_on(wait, a, b, &cq).await, connect_on(wait, a, b, &cq).await];
        let one_more = b.pd.create_qp(wait, QpConfig::new(QpKind::Rc, QpSizes::new(1, 0), &cq)).await;
        assert_eq!(one_more.err(), Some(Error::Exhausted(Resource::CompletionEntries)));
        for (_, qp) in &pairs {
            qp.modify(wait, &QpAttributes::to(QpState::Sqd)).await.unwrap();
            qp.post_receive((0..16).map(|_| b.buffer())).unwrap();
            qp.post_send((0..16).map(|_| SendRequest::send(b.buffer()).unsignalled())).unwrap();
            qp.modify(wait, &QpAttributes::to(QpState::Error)).await.unwrap();
        }
        pair.settle(wait).await;
        let statuses: Vec<_> = std::iter::from_fn(|| cq.poll()).map(|done| done.result.unwrap_err().status).collect();
        assert_eq!((statuses, events.take()), (vec![Status::Flushed; 64], vec![]));
        assert_eq!(b.pool.available(), End::BUFFERS);
        // Their room in the queue returns with them.
        drop(pairs);
        b.pd.create_qp(wait, QpConfig::new(QpKind::Rc, QpSizes::new(32, 32), &cq)).await.unwrap();
    });
}

#[test]
fn f12_o6_a_small_queue_that_is_overrun_raises_its_error() {
    with_ends(async |wait, _, a, b| {
        let events = CqEvents::new();
        let config = CqConfig { overcommit: true, ..CqConfig::with_handler(3, events) };
        let cq = b.node.device.create_cq(wait, config).await.unwrap();
        let (qp, peer) = connect_on(wait, a, b, &cq).await;
        peer.post_receive((0..16).map(|_| b.buffer())).unwrap();
        qp.post_send((0..16).map(|_| SendRequest::send(()))).unwrap();
        let (failed, event) = events.next(wait).await;
        assert_eq!((failed, event.map(|event| event.kind)), (*cq, Some(CqEvent::Overrun)));
        assert_eq!(peer.destroy(wait).await.unwrap().count(), 16);
    });
}
