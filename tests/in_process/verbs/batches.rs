//! More requests at once than one doorbell can tell of, and what becomes of them in an error.

use bareib_verbs::{
    Arm, Cq, CqConfig, Direction, Inline, Qp, QpAttributes, QpConfig, QpKind, QpSizes, QpState, RKey, ReceiveRequest,
    Remote, SendRequest, Srq, SrqConfig, Status, Wait,
};

use crate::fixture::{CqEvents, End, Hca, with_ends};

/// Past twice the 255 sends and 256 receives of an InfiniHost's doorbell.
const MANY: u32 = 600;

async fn deep_qp<'a>(wait: Wait, end: &'a End, cq: &'a Cq<Hca>, srq: Option<&'a Srq<'a, Hca>>) -> Qp<'a, Hca> {
    let sizes = QpSizes { inline_bytes: 8, ..QpSizes::new(MANY, MANY) };
    end.pd.create_qp(wait, QpConfig { srq, ..QpConfig::new(QpKind::Rc, sizes, cq) }).await.unwrap()
}

async fn deep_cq(wait: Wait, end: &End) -> Cq<Hca> {
    end.node.device.create_cq(wait, CqConfig::new(2 * MANY)).await.unwrap()
}

#[test]
fn long_batches_arrive_in_order_on_every_pass_through_the_rings() {
    with_ends(async |wait, _, a, b| {
        let (sent, received) = (deep_cq(wait, a).await, deep_cq(wait, b).await);
        let srq = b.pd.create_srq(wait, SrqConfig::new(MANY)).await.unwrap();
        for srq in [None, Some(&srq)] {
            let (qp, peer) = (deep_qp(wait, a, &sent, None).await, deep_qp(wait, b, &received, srq).await);
            a.join(wait, *qp, b, *peer).await;
            for count in [MANY, 255, 256, 257, 510, 512] {
                let receives = (0..count).map(|id| ReceiveRequest::new(()).id(id.into()));
                match srq {
                    Some(srq) => srq.post_receive(receives).unwrap(),
                    None => peer.post_receive(receives).unwrap(),
                }
                qp.post_send((0..count).map(|id| SendRequest::send_with_immediate((), id).id(id.into()))).unwrap();
                for id in 0..count {
                    let (done, got) = (sent.next(wait).await.unwrap(), received.next(wait).await.unwrap());
                    assert_eq!((done.id, done.result.is_ok()), (id.into(), true));
                    assert_eq!((got.id, got.received().and_then(|got| got.immediate)), (id.into(), Some(id)));
                }
            }
        }
    });
}

#[test]
fn a_polled_queue_that_is_never_armed_keeps_its_whole_depth() {
    with_ends(async |wait, pair, a, b| {
        let region = b.region(wait, 8).await;
        for depth in [4, 5, 7] {
            let cq = a.node.device.create_cq(wait, CqConfig::new(depth)).await.unwrap();
            let qp = a.pd.create_qp(wait, QpConfig::new(QpKind::Rc, QpSizes::new(depth, 0), &cq)).await.unwrap();
            let peer = b.qp(wait, QpKind::Rc).await;
            a.join(wait, *qp, b, *peer).await;
            let write = |id: u32| SendRequest::write((), region.remote()).id(id.into());
            qp.post_send((0..depth).map(write)).unwrap();
            for id in 0..40 {
                pair.settle(wait).await;
                assert_eq!(cq.poll().map(|done| (done.id, done.result.is_ok())), Some((id.into(), true)));
                qp.post_send([write(id + depth)]).unwrap();
            }
        }
    });
}

#[test]
fn a_failure_flushes_each_later_request_once_whatever_its_batch() {
    with_ends(async |wait, pair, a, b| {
        let (qp, _peer) = a.connect(wait, b, QpKind::Rc).await;
        let receive = |id| ReceiveRequest::new(a.buffer()).id(id);
        let write = |id| SendRequest::write(Inline(b"no"), Remote { address: 0, key: RKey(0xbad) }).id(id);
        // While the queue is drained, all three batches pile up behind the request that will fail.
        qp.modify(wait, &QpAttributes::to(QpState::Sqd)).await.unwrap();
        for ids in [0..3, 3..4, 4..8] {
            qp.post_receive(ids.clone().map(receive)).unwrap();
            qp.post_send(ids.map(|id| write(id).unsignalled())).unwrap();
        }
        qp.modify(wait, &QpAttributes::to(QpState::Rts)).await.unwrap();
        let mut seen = vec![a.next(wait).await, a.next(wait).await];
        // These come while the earlier ones are still being reported.
        qp.post_receive((8..10).map(receive)).unwrap();
        qp.post_send((8..10).map(write)).unwrap();
        while seen.len() < 20 {
            seen.push(a.next(wait).await);
        }
        for (direction, first) in [(Direction::Send, Status::RemoteAccess), (Direction::Receive, Status::Flushed)] {
            let of_queue = seen.iter().filter(|done| done.direction == direction);
            let statuses: Vec<_> = of_queue.map(|done| (done.id, done.result.unwrap_err().status)).collect();
            assert_eq!(statuses, Vec::from_iter((0..10).map(|id| (id, if id == 0 { first } else { Status::Flushed }))));
        }
        pair.settle(wait).await;
        assert!(a.cq.poll().is_none() && a.node.device.counters().bad_completions == 0);
    });
}

#[test]
fn flushes_that_are_left_after_a_poll_still_call_the_handler_and_go_with_a_reset() {
    with_ends(async |wait, pair, a, b| {
        let events = CqEvents::new();
        let cq = a.node.device.create_cq(wait, CqConfig::with_handler(32, events)).await.unwrap();
        let qp = a.qp_on(wait, &cq).await;
        let peer = b.qp(wait, QpKind::Rc).await;
        a.join(wait, *qp, b, *peer).await;
        qp.post_receive((0..4).map(|_| a.buffer())).unwrap();
        qp.modify(wait, &QpAttributes::to(QpState::Error)).await.unwrap();
        pair.settle(wait).await;
        assert!(cq.poll().is_some());
        cq.arm(Arm::Next).unwrap();
        events.next(wait).await;
        qp.modify(wait, &QpAttributes::to(QpState::Reset)).await.unwrap();
        assert_eq!((cq.poll().is_none(), a.pool.available()), (true, End::BUFFERS));
    });
}
