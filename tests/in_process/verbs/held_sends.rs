//! Sends that are posted in RTR, whose doorbell is held until the QP leaves that state.

use bareib_verbs::{
    Cq, CqConfig, Destination, Direction, Inline, Outcome, Qp, QpAttributes, QpConfig, QpKind, QpRef, QpSizes, QpState,
    ReceiveRequest, Refusal, Remote, SendRequest, Status, Wait,
};

use crate::dropped::abandon;
use crate::fixture::{End, Hca, pattern, with_ends};

const HELD_COUNT: u64 = 3;

async fn move_to_rts(wait: Wait, qp: QpRef<Hca>, far: &End, peer: QpRef<Hca>) {
    qp.modify(wait, &End::moves(qp.kind().unwrap(), &far.node, peer)[2]).await.unwrap();
}

/// Moves `qp` of `end` to RTR, and `peer` of `far` to RTS.
async fn connect_in_rtr(wait: Wait, (end, qp): (&End, QpRef<Hca>), (far, peer): (&End, QpRef<Hca>)) {
    End::advance(wait, qp, 2, far, peer).await;
    End::advance(wait, peer, 3, end, qp).await;
}

/// Returns a QP of `end` in RTR with `HELD_COUNT` sends posted, and its peer in RTS with as many receives.
async fn hold_sends<'a>(wait: Wait, end: &'a End, far: &'a End) -> (Qp<'a, Hca>, Qp<'a, Hca>) {
    let (qp, peer) = (end.qp(wait, QpKind::Rc).await, far.qp(wait, QpKind::Rc).await);
    connect_in_rtr(wait, (end, *qp), (far, *peer)).await;
    peer.post_receive((0..HELD_COUNT).map(|_| far.buffer())).unwrap();
    qp.post_send((0..HELD_COUNT).map(|id| SendRequest::send(end.filled(&[id as u8])).id(id))).unwrap();
    (qp, peer)
}

async fn expect_flushed_sends(wait: Wait, end: &End) {
    for id in 0..HELD_COUNT {
        let completion = end.next(wait).await;
        let status = completion.result.unwrap_err().status;
        assert_eq!((completion.direction, completion.id, status), (Direction::Send, id, Status::Flushed));
        assert!(completion.buffers.slices().eq([[id as u8]]));
    }
    assert_eq!(end.pool.available(), End::BUFFERS);
}

#[test]
fn f40_every_posting_path_holds_its_sends_until_rts() {
    with_ends(async |wait, pair, a, b| {
        for kind in [QpKind::Rc, QpKind::Uc] {
            let (qp, peer) = (a.qp(wait, kind).await, b.qp(wait, kind).await);
            connect_in_rtr(wait, (a, *qp), (b, *peer)).await;
            let messages = [1, 5000, 200, 3, 150, 7].map(pattern);
            peer.post_receive(messages.iter().map(|_| b.buffer())).unwrap();
            let create_send = |index: usize| SendRequest::send(a.filled(&messages[index])).unsignalled();
            qp.post_send([create_send(0), create_send(1)]).unwrap();
            qp.post_one_send(SendRequest::send(Inline(&messages[2])).unsignalled()).unwrap();
            qp.queue_send(create_send(3)).unwrap();
            qp.batch(|batch| batch.queue_send(create_send(4))).unwrap().unwrap();
            qp.ring_doorbell();
            pair.settle(wait).await;
            assert_eq!(qp.query(wait).await.unwrap().state, QpState::Rtr);
            assert!(a.cq.poll().is_none() && b.cq.poll().is_none());

            move_to_rts(wait, *qp, b, *peer).await;
            for message in &messages[..5] {
                assert_eq!(&b.message(wait).await, message);
            }
            qp.post_one_send(SendRequest::send(a.filled(&messages[5]))).unwrap();
            assert_eq!((&b.message(wait).await, a.outcome(wait).await), (&messages[5], Ok(Outcome::Sent)));
            assert_eq!(a.pool.available(), End::BUFFERS);
        }
    });
}

#[test]
fn f40_a_datagram_is_held_until_rts() {
    with_ends(async |wait, pair, a, b| {
        let (qp, peer) = (a.qp(wait, QpKind::Ud).await, b.qp(wait, QpKind::Ud).await);
        connect_in_rtr(wait, (a, *qp), (b, *peer)).await;
        peer.post_receive([b.buffer()]).unwrap();
        let handle = pair.a.device.address_handle(pair.b.address()).unwrap();
        let destination = Destination::new(handle, peer.number().unwrap(), End::QKEY);
        qp.post_send([SendRequest::send(Inline(b"held")).to(&destination)]).unwrap();
        pair.settle(wait).await;
        assert!(b.cq.poll().is_none());
        move_to_rts(wait, *qp, b, *peer).await;
        assert!(b.message(wait).await.ends_with(b"held"));
    });
}

#[test]
fn f40_more_held_sends_than_one_doorbell_counts_are_sent_or_flushed_in_order() {
    async fn create_qp<'a>(wait: Wait, end: &'a End, cq: &'a Cq<Hca>, depth: u32) -> Qp<'a, Hca> {
        let sizes = QpSizes { inline_bytes: 40, ..QpSizes::new(depth, depth) };
        end.pd.create_qp(wait, QpConfig::new(QpKind::Rc, sizes, cq)).await.unwrap()
    }
    with_ends(async |wait, _, a, b| {
        let send_cq = a.node.device.create_cq(wait, CqConfig::new(1024)).await.unwrap();
        let receive_cq = b.node.device.create_cq(wait, CqConfig::new(1024)).await.unwrap();
        // A mem-free InfiniHost's doorbell counts up to 255 WQEs. A depth of 256 or 512 fills its ring.
        for (depth, is_flushed) in [(255, false), (256, false), (511, false), (512, false), (512, true)] {
            let (qp, peer) = (create_qp(wait, a, &send_cq, depth).await, create_qp(wait, b, &receive_cq, depth).await);
            connect_in_rtr(wait, (a, *qp), (b, *peer)).await;
            // The WQEs differ in size and opcode, which each doorbell must repeat for its first.
            let create_send = |id: u32| match id % 2 {
                0 => SendRequest::send_with_immediate((), id).id(id.into()),
                _ => SendRequest::send(Inline(&[7; 40])).id(id.into()),
            };
            let region = b.region(wait, 40).await;
            let span = region.span(..).unwrap();
            // The second pass is posted after RTR, and needs the usual doorbells again.
            for pass in 0..2 {
                peer.post_receive((0..if is_flushed { 0 } else { depth }).map(|_| ReceiveRequest::new(&span))).unwrap();
                qp.post_send((0..depth).map(create_send)).unwrap();
                assert_eq!(qp.post_one_send(create_send(0)).unwrap_err().cause, Refusal::QueueFull);
                match (pass, is_flushed) {
                    (0, true) => qp.modify(wait, &QpAttributes::to(QpState::Error)).await.unwrap(),
                    (0, false) => move_to_rts(wait, *qp, b, *peer).await,
                    _ => {}
                }
                for id in 0..depth {
                    let sent = send_cq.next(wait).await.unwrap();
                    let expected = if is_flushed { Err(Status::Flushed) } else { Ok(Outcome::Sent) };
                    assert_eq!((sent.id, sent.result.map_err(|failure| failure.status)), (id.into(), expected));
                    if !is_flushed {
                        let received = receive_cq.next(wait).await.unwrap().received().unwrap();
                        let expected = if id % 2 == 0 { (Some(id), 0) } else { (None, 40) };
                        assert_eq!((received.immediate, received.len), expected);
                    }
                }
            }
            qp.destroy(wait).await.unwrap();
            peer.destroy(wait).await.unwrap();
        }
    });
}

#[test]
fn f40_held_sends_are_flushed_by_a_move_to_error() {
    with_ends(async |wait, _, a, b| {
        let (qp, _peer) = hold_sends(wait, a, b).await;
        qp.modify(wait, &QpAttributes::to(QpState::Error)).await.unwrap();
        expect_flushed_sends(wait, a).await;
        assert!(b.cq.poll().is_none());
    });
}

#[test]
fn f40_held_sends_are_flushed_after_an_access_error_event() {
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = hold_sends(wait, a, b).await;
        peer.post_send([SendRequest::write(Inline(b"x"), Remote::default())]).unwrap();
        expect_flushed_sends(wait, a).await;
        assert_eq!(qp.state(), Ok(QpState::Error));
    });
}

#[test]
fn f40_held_sends_are_flushed_after_a_failed_receive() {
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = hold_sends(wait, a, b).await;
        qp.post_receive([ReceiveRequest::new(())]).unwrap();
        peer.post_send([SendRequest::send(Inline(b"too long"))]).unwrap();
        assert_eq!(a.outcome(wait).await, Err(Status::LocalLength));
        expect_flushed_sends(wait, a).await;
    });
}

#[test]
fn f40_reset_and_destroy_return_the_buffers_of_held_sends() {
    with_ends(async |wait, pair, a, b| {
        let (qp, _peer) = hold_sends(wait, a, b).await;
        assert_eq!(qp.destroy(wait).await.unwrap().count() as u64, HELD_COUNT);

        let (qp, peer) = hold_sends(wait, a, b).await;
        qp.modify(wait, &QpAttributes::to(QpState::Reset)).await.unwrap();
        assert_eq!(a.pool.available(), End::BUFFERS);
        End::advance(wait, *qp, 3, b, *peer).await;
        pair.settle(wait).await;
        assert!(a.cq.poll().is_none() && b.cq.poll().is_none());
        qp.post_send([SendRequest::send(Inline(b"after reset"))]).unwrap();
        assert_eq!(b.message(wait).await, b"after reset");
    });
}

#[test]
fn f40_held_sends_start_when_query_finds_that_a_dropped_modify_reached_rts() {
    with_ends(async |wait, pair, a, b| {
        let (qp, peer) = hold_sends(wait, b, a).await;
        abandon(wait, pair, move_to_rts(wait, *qp, a, *peer)).await;
        assert_eq!(qp.state(), Ok(QpState::Rtr));
        assert_eq!(qp.query(wait).await.unwrap().state, QpState::Rts);
        for id in 0..HELD_COUNT {
            assert_eq!(a.message(wait).await, [id as u8]);
        }
    });
}

#[test]
fn a_query_result_does_not_overwrite_a_later_failure() {
    with_ends(async |wait, pair, a, b| {
        let (qp, peer) = (b.qp(wait, QpKind::Rc).await, a.qp(wait, QpKind::Rc).await);
        connect_in_rtr(wait, (b, *qp), (a, *peer)).await;
        // The card executes the command in RTR, and the future is resumed only after the access error event.
        let mut query = std::pin::pin!(qp.query(wait));
        abandon(wait, pair, query.as_mut()).await;
        pair.settle(wait).await;
        peer.post_send([SendRequest::write(Inline(b"x"), Remote::default())]).unwrap();
        pair.settle(wait).await;
        assert_eq!(query.await.unwrap().state, QpState::Rtr);
        assert_eq!(qp.state(), Ok(QpState::Error));
        qp.post_send([SendRequest::send(())]).unwrap();
        assert_eq!(b.outcome(wait).await, Err(Status::Flushed));
    });
}
