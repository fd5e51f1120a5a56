//! Sends and receives.

use bareib_verbs::{Buffers, Inline, Outcome, QpKind, ReceiveRequest, Refusal, SendRequest, Status};

use crate::fixture::{End, pattern, with_ends};

#[test]
fn messages_of_every_size_arrive_whole_on_both_connected_transports() {
    with_ends(async |wait, _, a, b| {
        for kind in [QpKind::Rc, QpKind::Uc] {
            let (qp, peer) = a.connect(wait, b, kind).await;
            for (len, id) in [0, 1, 1023, 1024, 1025, End::BUFFER_SIZE].into_iter().zip(1..) {
                peer.post_receive([ReceiveRequest::new(b.buffer()).id(id + 100)]).unwrap();
                qp.post_send([SendRequest::send(a.filled(&pattern(len))).id(id)]).unwrap();
                let (sent, mut got) = (a.next(wait).await, b.next(wait).await);
                assert_eq!((sent.id, sent.qp, sent.result), (id, *qp, Ok(Outcome::Sent)));
                assert_eq!((got.id, got.qp, got.received().unwrap().len), (id + 100, *peer, len as u32));
                assert_eq!(*got.buffers.pop().unwrap(), pattern(len));
            }
        }
        assert_eq!((a.pool.available(), b.pool.available()), (End::BUFFERS, End::BUFFERS));
    });
}

#[test]
fn inline_data_of_every_length_arrives_across_the_rings_wrap() {
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = a.connect(wait, b, QpKind::Rc).await;
        let most = End::SIZES.inline_bytes as usize;
        for len in (0..=most).chain((0..=most).rev()) {
            peer.post_receive([b.buffer()]).unwrap();
            qp.post_send([SendRequest::send(Inline(&pattern(len)))]).unwrap();
            assert_eq!(a.outcome(wait).await, Ok(Outcome::Sent));
            assert_eq!(b.message(wait).await, pattern(len));
        }
        let refused = qp.post_send([SendRequest::send(Inline(&pattern(most + 1)))]).unwrap_err();
        assert_eq!(refused.cause, Refusal::BadInline);
    });
}

#[test]
fn a_gather_list_is_scattered_in_order_and_its_empty_buffers_are_skipped() {
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = a.connect(wait, b, QpKind::Rc).await;
        let data = pattern(End::BUFFER_SIZE + 5000);
        let pieces = [&data[..7], &[], &data[7..9000], &data[9000..9001], &data[9001..]];
        peer.post_receive([(0..3).map(|_| b.buffer()).collect::<Buffers>()]).unwrap();
        qp.post_send([SendRequest::send(pieces.iter().map(|piece| a.filled(piece)).collect::<Buffers>())]).unwrap();
        assert!(a.next(wait).await.buffers.slices().eq(pieces));
        assert!(b.next(wait).await.buffers.slices().eq([&data[..End::BUFFER_SIZE], &data[End::BUFFER_SIZE..], &[]]));
    });
}

#[test]
fn immediate_data_reaches_the_receivers_completion() {
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = a.connect(wait, b, QpKind::Rc).await;
        let region = b.region(wait, 64).await;
        peer.post_receive([b.buffer(), b.buffer()]).unwrap();
        qp.post_send([
            SendRequest::send_with_immediate(Inline(b"abc"), 0x0102_0304),
            SendRequest::write_with_immediate(Inline(b"defg"), region.remote(), 0xfffe_fdfc),
        ])
        .unwrap();
        for (immediate, written, len, in_buffer) in [(0x0102_0304, false, 3, 3), (0xfffe_fdfc, true, 4, 0)] {
            let mut completion = b.next(wait).await;
            let got = completion.received().unwrap();
            assert_eq!((got.immediate, got.written, got.len), (Some(immediate), written, len));
            assert_eq!(completion.buffers.pop().unwrap().len(), in_buffer);
        }
    });
}

#[test]
fn unsignalled_buffers_return_with_the_next_completion_oldest_first() {
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = a.connect(wait, b, QpKind::Rc).await;
        for _ in 0..20 {
            peer.post_receive((0..3).map(|_| b.buffer())).unwrap();
            let send = |text: &[u8]| SendRequest::send(a.filled(text));
            qp.post_send([send(b"one").unsignalled(), send(b"two").unsignalled(), send(b"three").id(3)]).unwrap();
            let completion = a.next(wait).await;
            assert_eq!(completion.id, 3);
            assert!(completion.unsignalled.slices().eq([b"one", b"two"]) && completion.buffers.slices().eq([b"three"]));
            assert_eq!((a.cq.poll().is_none(), qp.send_room()), (true, End::SIZES.send_depth as usize));
            for text in ["one", "two", "three"] {
                assert_eq!(b.message(wait).await, text.as_bytes());
            }
        }
    });
}

#[test]
fn a_batch_that_overflows_posts_its_start_and_returns_the_rest() {
    with_ends(async |wait, pair, a, b| {
        let (qp, peer) = a.connect(wait, b, QpKind::Rc).await;
        let refused = peer.post_receive((0..17).map(|_| b.buffer())).unwrap_err();
        assert_eq!((refused.posted, refused.cause, refused.buffers.count()), (16, Refusal::QueueFull, 1));
        let refused = qp.post_send((0..19).map(|n| SendRequest::send(a.filled(&[n])))).unwrap_err();
        assert_eq!((refused.posted, refused.cause), (16, Refusal::QueueFull));
        assert!(refused.buffers.slices().eq([[16], [17], [18]]));
        for n in 0..16 {
            assert_eq!(b.message(wait).await, [n]);
        }
        pair.settle(wait).await;
        let mut batch = heapless::Vec::<_, 10>::new();
        assert_eq!(a.outcome(wait).await, Ok(Outcome::Sent));
        assert_eq!((a.cq.poll_batch(&mut batch), a.cq.poll_batch(&mut batch)), (10, 0));
        batch.clear();
        assert_eq!(a.cq.poll_batch(&mut batch), 5);
    });
}

#[test]
fn a_batchs_iterator_may_use_the_queue_that_it_feeds() {
    with_ends(async |wait, _, a, b| {
        let (_qp, peer) = a.connect(wait, b, QpKind::Rc).await;
        peer.post_receive(std::iter::from_fn(|| (peer.receive_room() > 4).then(|| b.buffer()))).unwrap();
        // The iterator runs one request ahead of the queue.
        assert_eq!(peer.receive_room(), 3);
    });
}

#[test]
fn a_message_that_does_not_fit_fails_at_both_ends() {
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = a.connect(wait, b, QpKind::Rc).await;
        let small = b.region(wait, 8).await;
        peer.post_receive([ReceiveRequest::new(&small.span(..).unwrap())]).unwrap();
        qp.post_send([SendRequest::send(Inline(&[0; 9]))]).unwrap();
        assert_eq!(b.outcome(wait).await, Err(Status::LocalLength));
        assert_eq!(a.outcome(wait).await, Err(Status::RemoteInvalidRequest));
    });
}

#[test]
fn a_peer_with_no_receive_exhausts_the_rnr_retries() {
    with_ends(async |wait, _, a, b| {
        let (qp, _peer) = a.connect(wait, b, QpKind::Rc).await;
        qp.post_send([SendRequest::send(a.buffer()), SendRequest::send(a.buffer()).unsignalled()]).unwrap();
        let failure = a.next(wait).await.result.unwrap_err();
        assert_eq!(failure.status, Status::RnrRetryExceeded);
        assert_ne!(failure.vendor_code, 0);
        assert_eq!(a.outcome(wait).await, Err(Status::Flushed));
        assert_eq!(a.pool.available(), End::BUFFERS);
    });
}
