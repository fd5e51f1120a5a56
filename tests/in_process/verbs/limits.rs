//! Every stated limit can be reached, and is refused just past it.

use bareib_verbs::{
    Access, Buffers, CqConfig, DmaAddr, Error, Inline, Outcome, QpConfig, QpKind, QpRef, QpSizes, ReceiveRequest,
    Refusal, Resource, SendRequest, Span, SrqConfig,
};

use crate::fixture::{End, PORT, pattern, with_ends};

#[test]
fn a_buffer_from_a_pool_has_nothing_of_its_last_message() {
    with_ends(async |wait, _, a, _| {
        let pool = a.node.device.create_pool(wait, 1, 64).await.unwrap();
        pool.take().unwrap().assign(b"secret").unwrap();
        assert_eq!(*pool.take().unwrap(), [0; 64]);
    });
}

#[test]
fn the_largest_requests_that_the_card_claims_work() {
    with_ends(async |wait, _, a, b| {
        let card = a.node.device.capabilities().unwrap();
        let sizes = QpSizes {
            send_segments: card.send_segments,
            receive_segments: card.receive_segments,
            inline_bytes: card.inline_bytes,
            ..QpSizes::new(2, 2)
        };
        let qp = a.pd.create_qp(wait, QpConfig::new(QpKind::Rc, sizes, &a.cq)).await.unwrap();
        let peer = b.pd.create_qp(wait, QpConfig::new(QpKind::Rc, sizes, &b.cq)).await.unwrap();
        a.join(wait, *qp, b, *peer).await;
        let pieces = |count| (0..count).map(|byte| a.filled(&[byte as u8])).collect::<Buffers>();
        let (inline, counted) = (pattern(card.inline_bytes as usize), Vec::from_iter(0..card.send_segments as u8));
        for _ in 0..10 {
            peer.post_receive([(0..card.receive_segments).map(|_| b.buffer()).collect(), Buffers::from(b.buffer())])
                .unwrap();
            qp.post_send([SendRequest::send(pieces(card.send_segments)), SendRequest::send(Inline(&inline))]).unwrap();
            assert_eq!((&b.message(wait).await, &b.message(wait).await), (&counted, &inline));
            assert_eq!((a.outcome(wait).await, a.outcome(wait).await), (Ok(Outcome::Sent), Ok(Outcome::Sent)));
        }
        let refused = qp.post_send([SendRequest::send(pieces(card.send_segments + 1))]).unwrap_err();
        assert_eq!(refused.cause, Refusal::TooManySegments);
    });
}

#[test]
fn the_deepest_queues_can_be_made_and_deeper_ones_cannot() {
    with_ends(async |wait, _, a, b| {
        let (device, card) = (a.node.device, a.node.device.capabilities().unwrap());
        let cq = device.create_cq(wait, CqConfig::new(2 * card.queue_depth)).await.unwrap();
        let make = async |sizes| a.pd.create_qp(wait, QpConfig::new(QpKind::Rc, sizes, &cq)).await;
        let out_of_range = |error: Option<Error>| assert!(matches!(error, Some(Error::OutOfRange { .. })), "{error:?}");
        for sizes in [QpSizes::new(card.queue_depth + 1, 1), QpSizes::new(1, card.queue_depth + 1), QpSizes::new(0, 1)]
        {
            out_of_range(make(sizes).await.err());
        }
        out_of_range(make(QpSizes { inline_bytes: card.inline_bytes + 1, ..QpSizes::new(1, 1) }).await.err());
        out_of_range(device.create_cq(wait, CqConfig::new(card.completion_depth + 1)).await.err());
        out_of_range(a.pd.create_srq(wait, SrqConfig::new(card.shared_depth + 1)).await.err());
        out_of_range(device.create_pool(wait, 0, 1).await.err());
        a.pd.create_srq(wait, SrqConfig::new(card.shared_depth)).await.unwrap();
        device.create_cq(wait, CqConfig::new(card.completion_depth)).await.unwrap();
        let (qp, peer) =
            (make(QpSizes::new(card.queue_depth, card.queue_depth)).await.unwrap(), b.qp(wait, QpKind::Rc).await);
        a.join(wait, *qp, b, *peer).await;
    });
}

#[test]
fn a_full_table_is_named_and_a_dropped_object_makes_room() {
    with_ends(async |wait, _, a, _| {
        let (device, mut queues) = (a.node.device, Vec::new());
        let full = loop {
            match device.create_cq(wait, CqConfig::new(1)).await {
                Ok(cq) => queues.push(cq),
                Err(error) => break error,
            }
        };
        assert_eq!(
            (full, full.to_string().as_str()),
            (Error::Exhausted(Resource::CompletionQueues), "there are not enough completion queues")
        );
        queues.pop();
        device.create_cq(wait, CqConfig::new(1)).await.unwrap();
    });
}

#[test]
fn regions_reach_the_mapped_limit_and_never_twice_that() {
    with_ends(async |wait, _, a, _| {
        let _whole = a.region(wait, 256 << 20).await;
        let more = a.pd.create_region(wait, 256 << 20, Access::empty()).await;
        assert_eq!(more.err(), Some(Error::Exhausted(Resource::Translations)));
    });
}

#[test]
fn objects_of_another_device_and_taken_special_pairs_are_refused() {
    with_ends(async |wait, _, a, b| {
        let before = a.node.device.object_count();
        assert_eq!(a.pd.create_qp(wait, b.config(QpKind::Rc)).await.err(), Some(Error::WrongDevice));
        let second = a.pd.create_qp(wait, QpConfig::new(QpKind::Gsi(PORT), QpSizes::new(1, 1), &a.cq)).await;
        assert_eq!(second.err(), Some(Error::Busy("the port's QP1")));
        assert!(matches!(a.pd.create_region(wait, 1, Access::REMOTE_WRITE).await, Err(Error::Invalid(_))));
        a.node.device.reap(wait).await;
        assert_eq!(a.node.device.object_count(), before);
    });
}

#[test]
fn copies_stay_inside_a_region_and_a_buffer() {
    with_ends(async |wait, _, a, _| {
        let region = a.region(wait, 100).await;
        for (offset, len) in (0..9).flat_map(|offset| [0, 1, 7, 8, 9, 31].map(|len| (offset, len))) {
            region.write(0, &[0; 100]).unwrap();
            region.write(offset, &pattern(len + 1)[1..]).unwrap();
            let (mut whole, mut part) = ([0xff; 100], vec![0xff; len]);
            region.read(0, &mut whole).and(region.read(offset, &mut part)).unwrap();
            assert_eq!((&whole[offset..offset + len], &part[..]), (&pattern(len + 1)[1..], &pattern(len + 1)[1..]));
            assert!(whole[..offset].iter().chain(&whole[offset + len..]).all(|byte| *byte == 0));
        }
        assert!(
            region.write(99, &[0; 2]).is_err()
                && region.read(usize::MAX, &mut [0]).is_err()
                && region.span(..=100).is_err()
        );
        assert!(a.buffer().set_len(a.buffer().capacity() + 1).is_err());
    });
}

#[test]
fn a_receive_that_is_too_long_for_a_segment_is_refused() {
    with_ends(async |wait, _, a, b| {
        let srq = a.pd.create_srq(wait, SrqConfig::new(2)).await.unwrap();
        let sharing = a.pd.create_qp(wait, QpConfig { srq: Some(&srq), ..a.config(QpKind::Rc) }).await.unwrap();
        let (qp, peer) = a.connect(wait, b, QpKind::Rc).await;
        End::advance(wait, *sharing, 3, b, *peer).await;
        #[expect(unsafe_code, reason = "no test machine has so much memory")]
        // SAFETY: no message comes, so the card writes nothing.
        let [longest, longer] = [0, 1]
            .map(|more| [unsafe { Span::from_raw(DmaAddr(0), ReceiveRequest::MAX_LEN + more, a.pd.local_key()) }]);
        for (spans, expected) in [(&longer, Err(Refusal::BadLength)), (&longest, Ok(()))] {
            let receive = || ReceiveRequest::new(spans);
            let singly = |qp: QpRef<_>| qp.batch(|batch| batch.post_one_receive(receive())).unwrap();
            let posts = [qp.post_receive([receive()]), srq.post_receive([receive()]), singly(*qp), singly(*sharing)];
            assert_eq!(posts.map(|post| post.map_err(|refused| refused.cause)), [expected; 4]);
        }
    });
}
