//! The queue pair's state machine.

use bareib_verbs::{
    Access, AttributeMask, Direction, Error, Inline, Mtu, Outcome, PortNumber, QKey, QpAttributes, QpKind, QpState,
    Refusal, Remote, SendRequest, Status,
};

use crate::fixture::{End, PORT, with_ends};

#[test]
fn every_attribute_of_each_move_is_needed_and_no_other_is_taken() {
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = (a.qp(wait, QpKind::Rc).await, b.qp(wait, QpKind::Rc).await);
        for attributes in End::moves(QpKind::Rc, &b.node, *peer) {
            let (before, bare) = (qp.state(), QpAttributes { state: attributes.state, ..QpAttributes::default() });
            assert_eq!(qp.modify(wait, &bare).await, Err(Error::MissingAttributes(attributes.mask())));
            let extra = QpAttributes { qkey: Some(QKey(1)), ..attributes };
            assert_eq!(qp.modify(wait, &extra).await, Err(Error::ExtraAttributes(AttributeMask::QKEY)));
            assert_eq!(qp.state(), before);
            qp.modify(wait, &attributes).await.unwrap();
            assert_eq!(Some(qp.query(wait).await.unwrap().state), attributes.state);
        }
    });
}

#[test]
fn moves_that_the_specification_lacks_are_refused() {
    use QpState::{Error as Failed, Init, Reset, Rtr, Rts, Sqd, Sqe};
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = (a.qp(wait, QpKind::Rc).await, b.qp(wait, QpKind::Rc).await);
        let [init, rtr, rts] = End::moves(QpKind::Rc, &b.node, *peer);
        let illegal: [(_, &[_]); 6] = [
            (QpAttributes::to(Reset), &[Rtr, Rts, Sqd, Sqe, Failed]),
            (init, &[Rts, Sqd, Sqe]),
            (rtr, &[Init, Rtr, Sqd, Sqe]),
            (rts, &[Init, Rtr, Sqe]),
            (QpAttributes::to(Sqd), &[Init, Rtr, Sqe]),
            (QpAttributes::to(Failed), &[Init, Rtr, Rts, Sqd, Sqe]),
        ];
        for (step, targets) in illegal {
            qp.modify(wait, &step).await.unwrap();
            let from = step.state.unwrap();
            for &to in targets {
                assert_eq!(qp.modify(wait, &QpAttributes::to(to)).await, Err(Error::IllegalTransition { from, to }));
            }
        }
    });
}

#[test]
fn values_that_the_card_cannot_carry_are_named() {
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = (a.qp(wait, QpKind::Rc).await, b.qp(wait, QpKind::Rc).await);
        let [init, rtr, _] = End::moves(QpKind::Rc, &b.node, *peer);
        let refusal = async |attributes| qp.modify(wait, &attributes).await.unwrap_err().to_string();
        assert_eq!(refusal(QpAttributes { port: Some(PortNumber(3)), ..init }).await, "the card has no port 3");
        assert_eq!(
            refusal(QpAttributes { pkey_index: Some(128), ..init }).await,
            "the port has no P_Key at that index"
        );
        qp.modify(wait, &init).await.unwrap();
        let too_long = QpAttributes { min_rnr_timer: Some(32), ..rtr };
        assert_eq!(refusal(too_long).await, "the RNR timer is 32, but must be from 0 to 31");
        assert!(refusal(QpAttributes { mtu: Some(Mtu(6)), ..rtr }).await.starts_with("the MTU's code is 6"));
        let too_many = QpAttributes { responder_resources: Some(17), ..rtr };
        assert_eq!(refusal(too_many).await, "the number of responder resources is 17, but must be from 0 to 16");
    });
}

#[test]
fn a_query_gives_back_what_was_set() {
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = a.connect(wait, b, QpKind::Rc).await;
        let [_, rtr, rts] = End::moves(QpKind::Rc, &b.node, *peer);
        let found = qp.query(wait).await.unwrap().attributes;
        assert_eq!((found.port, found.access), (Some(PORT), Some(Access::all() - Access::LOCAL_WRITE)));
        assert_eq!((found.address, found.mtu, found.remote_qpn), (rtr.address, rtr.mtu, rtr.remote_qpn));
        assert_eq!((found.receive_psn, found.send_psn), (rtr.receive_psn, rts.send_psn));
        assert_eq!((found.responder_resources, found.initiator_depth), (Some(4), Some(4)));
        assert_eq!(
            (found.ack_timeout, found.retry_count, found.rnr_retry_count),
            (rts.ack_timeout, rts.retry_count, rts.rnr_retry_count)
        );
    });
}

#[test]
fn requests_wait_for_the_state_that_takes_them() {
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = (a.qp(wait, QpKind::Rc).await, b.qp(wait, QpKind::Rc).await);
        assert_eq!(qp.post_receive([a.buffer()]).unwrap_err().cause, Refusal::WrongState(QpState::Reset));
        End::advance(wait, *qp, 1, b, *peer).await;
        qp.post_receive([a.buffer()]).unwrap();
        assert_eq!(qp.post_send([SendRequest::send(())]).unwrap_err().cause, Refusal::WrongState(QpState::Init));
    });
}

#[test]
fn a_drained_queue_holds_sends_until_it_is_restarted() {
    with_ends(async |wait, pair, a, b| {
        let (qp, peer) = a.connect(wait, b, QpKind::Rc).await;
        peer.post_receive([b.buffer()]).unwrap();
        qp.modify(wait, &QpAttributes::to(QpState::Sqd)).await.unwrap();
        qp.post_send([SendRequest::send(Inline(b"held"))]).unwrap();
        pair.settle(wait).await;
        let status = qp.query(wait).await.unwrap();
        assert_eq!((status.state, status.draining, b.cq.poll().is_none()), (QpState::Sqd, false, true));
        qp.modify(wait, &QpAttributes { retry_count: Some(6), ..QpAttributes::default() }).await.unwrap();
        qp.modify(wait, &QpAttributes::to(QpState::Rts)).await.unwrap();
        assert_eq!(b.message(wait).await, b"held");
        assert_eq!(qp.query(wait).await.unwrap().attributes.retry_count, Some(6));
    });
}

#[test]
fn the_error_state_flushes_what_is_posted_before_and_after() {
    with_ends(async |wait, _, a, b| {
        let (qp, _peer) = a.connect(wait, b, QpKind::Rc).await;
        qp.post_receive([a.buffer()]).unwrap();
        qp.modify(wait, &QpAttributes::to(QpState::Error)).await.unwrap();
        let flushed = async || {
            let completion = a.next(wait).await;
            assert_eq!(completion.result.unwrap_err().status, Status::Flushed);
            (completion.direction, completion.buffers.slices().map(<[u8]>::len).sum())
        };
        assert_eq!(flushed().await, (Direction::Receive, 0));
        qp.post_send([SendRequest::send(a.filled(b"late")).unsignalled()]).unwrap();
        assert_eq!(flushed().await, (Direction::Send, 4));
        assert_eq!(a.pool.available(), End::BUFFERS);
    });
}

#[test]
fn a_reset_discards_its_own_completions_and_the_pair_works_again() {
    with_ends(async |wait, pair, a, b| {
        let ((qp, peer), (other, other_peer)) =
            (a.connect(wait, b, QpKind::Rc).await, a.connect(wait, b, QpKind::Rc).await);
        // Enough rounds to purge across the wrap of the completion queues.
        for round in 0..50 {
            for id in 0..6 {
                for (qp, peer) in [(&qp, &peer), (&other, &other_peer)] {
                    peer.post_receive([b.buffer()]).unwrap();
                    qp.post_send([SendRequest::send(a.filled(&[round, id])).id(id.into())]).unwrap();
                }
            }
            pair.settle(wait).await;
            for qp in [*qp, *peer] {
                qp.modify(wait, &QpAttributes::to(QpState::Reset)).await.unwrap();
            }
            for id in 0..6 {
                let sent = a.next(wait).await;
                assert_eq!((sent.qp, sent.id, sent.result), (*other, id.into(), Ok(Outcome::Sent)));
                assert_eq!(b.message(wait).await, [round, id]);
            }
            assert!(a.cq.poll().is_none() && b.cq.poll().is_none());
            assert_eq!((a.pool.available(), b.pool.available()), (End::BUFFERS, End::BUFFERS));
            a.join(wait, *qp, b, *peer).await;
        }
    });
}

#[test]
fn destroying_gives_back_every_buffer_and_makes_references_stale() {
    with_ends(async |wait, pair, a, b| {
        let (qp, peer) = a.connect(wait, b, QpKind::Rc).await;
        peer.post_receive([b.buffer()]).unwrap();
        qp.post_receive([a.buffer(), a.buffer()]).unwrap();
        qp.post_send([SendRequest::send(a.filled(b"x")).unsignalled()]).unwrap();
        pair.settle(wait).await;
        let stale = *qp;
        assert_eq!(qp.destroy(wait).await.unwrap().count(), 3);
        // Enough new queue pairs for one of them to take the same slot.
        for _ in 0..70 {
            let (_new, _) = a.connect(wait, b, QpKind::Ud).await;
            assert_eq!(stale.post_receive([a.buffer()]).unwrap_err().cause, Refusal::Stale);
        }
        assert_eq!(stale.modify(wait, &QpAttributes::to(QpState::Error)).await, Err(Error::Stale));
    });
}

#[test]
fn a_move_of_a_queue_pair_that_has_failed_unnoticed_names_its_state() {
    with_ends(async |wait, pair, a, b| {
        let (qp, _peer) = a.connect(wait, b, QpKind::Rc).await;
        qp.post_send([SendRequest::write(Inline(b"no"), Remote::default())]).unwrap();
        // Only its completion tells, and that is not polled.
        pair.settle(wait).await;
        let refusal = qp.modify(wait, &QpAttributes::to(QpState::Sqd)).await;
        assert_eq!(refusal, Err(Error::IllegalTransition { from: QpState::Error, to: QpState::Sqd }));
    });
}
