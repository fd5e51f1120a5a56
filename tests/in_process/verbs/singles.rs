//! The short ways to post, which must do and refuse just what `post_send` and `post_receive` do.

use bareib_verbs::{
    Buffers, Error, Inline, Outcome, QpConfig, QpKind, QpRef, ReceiveRequest, Refusal, Remote, SendRequest, SrqConfig,
};

use crate::fixture::{End, pattern, with_ends};

#[test]
fn inline_data_of_every_length_arrives_through_either_kind_of_receive_queue() {
    with_ends(async |wait, _, a, b| {
        let srq = b.pd.create_srq(wait, SrqConfig::new(3)).await.unwrap();
        for srq in [None, Some(&srq)] {
            let peer = b.pd.create_qp(wait, QpConfig { srq, ..b.config(QpKind::Rc) }).await.unwrap();
            let qp = a.qp(wait, QpKind::Rc).await;
            a.join(wait, *qp, b, *peer).await;
            for len in 0..=End::SIZES.inline_bytes as usize {
                peer.batch(|batch| batch.post_one_receive(b.buffer().into())).unwrap().unwrap();
                qp.post_one_send(SendRequest::send(Inline(&pattern(len)))).unwrap();
                assert_eq!((b.message(wait).await, a.outcome(wait).await), (pattern(len), Ok(Outcome::Sent)));
            }
        }
    });
}

#[test]
fn buffers_come_back_from_among_requests_that_had_none() {
    with_ends(async |wait, _, a, b| {
        let ((qp, _peer), region) = (a.connect(wait, b, QpKind::Rc).await, b.region(wait, 8).await);
        let write = |payload: Buffers| SendRequest::write(payload, region.remote());
        // Each round uses the records that the one before has left, at another offset.
        for round in 0..20 {
            qp.queue_send(SendRequest::write(Inline(b"inline"), region.remote()).unsignalled()).unwrap();
            let payloads =
                [a.filled(b"one").into(), [a.filled(b"t"), a.filled(b"wo")].into_iter().collect(), Buffers::new()];
            qp.batch(|batch| payloads.map(|payload| batch.queue_send(write(payload).unsignalled()).unwrap())).unwrap();
            qp.post_one_send(SendRequest::read(a.filled(b"......"), region.remote()).id(round)).unwrap();
            let done = a.next(wait).await;
            assert_eq!((done.id, done.result), (round, Ok(Outcome::Read)));
            assert!(done.unsignalled.slices().eq([&b"one"[..], b"t", b"wo"]) && done.buffers.slices().eq([b"twoine"]));
        }
        assert_eq!(a.pool.available(), End::BUFFERS);
    });
}

#[test]
fn a_refusal_names_its_cause_and_gives_the_buffer_back() {
    with_ends(async |wait, _, a, b| {
        let (idle, foreign) = (a.qp(wait, QpKind::Rc).await, b.region(wait, 8).await);
        let (reliable, _peer) = a.connect(wait, b, QpKind::Rc).await;
        let (unreliable, _peer) = a.connect(wait, b, QpKind::Uc).await;
        let (datagrams, _peer) = a.connect(wait, b, QpKind::Ud).await;
        let (long, span, far) = (pattern(201), foreign.span(..).unwrap(), Remote::default());
        let gone = *a.qp(wait, QpKind::Rc).await;
        let cases = || {
            [
                (*idle, SendRequest::send(a.buffer()), Refusal::WrongState(idle.state().unwrap()), 1),
                (*unreliable, SendRequest::read(a.buffer(), far), Refusal::WrongOperation, 1),
                (*datagrams, SendRequest::send(a.filled(b"lost")), Refusal::BadDestination, 1),
                (*reliable, SendRequest::send(Inline(&long)), Refusal::BadInline, 0),
                (*reliable, SendRequest::read(Inline(b"no"), far), Refusal::BadInline, 0),
                (*reliable, SendRequest::send(&span), Refusal::WrongDevice, 0),
            ]
        };
        for ((qp, alone, cause, buffers), (_, batched, ..)) in cases().into_iter().zip(cases()) {
            for refused in
                [qp.post_one_send(alone), qp.batch(|batch| batch.queue_send(batched)).unwrap()].map(Result::unwrap_err)
            {
                assert_eq!((refused.cause, refused.buffers.count()), (cause, buffers));
            }
        }
        let refused = gone.post_one_send(SendRequest::send(a.buffer())).unwrap_err();
        assert_eq!(
            (refused.cause, refused.buffers.count(), gone.batch(|_| ())),
            (Refusal::Stale, 1, Err(Error::Stale))
        );

        let srq = a.pd.create_srq(wait, SrqConfig::new(2)).await.unwrap();
        let sharing = a.pd.create_qp(wait, QpConfig { srq: Some(&srq), ..a.config(QpKind::Rc) }).await.unwrap();
        let receive =
            |qp: QpRef<_>, request: ReceiveRequest<'_>| qp.batch(|batch| batch.post_one_receive(request)).unwrap();
        assert!(matches!(receive(*idle, a.buffer().into()).unwrap_err().cause, Refusal::WrongState(_)));
        assert_eq!(receive(*sharing, ReceiveRequest::new(&span)).unwrap_err().cause, Refusal::WrongDevice);
        let write = || reliable.post_one_send(SendRequest::write(Inline(b"x"), foreign.remote()));
        let posts: [(&dyn Fn() -> _, _); 3] = [
            (&write, 16),
            (&|| receive(*reliable, a.buffer().into()), 16),
            (&|| receive(*sharing, a.buffer().into()), 2),
        ];
        for (post, depth) in posts {
            (0..depth).for_each(|_| post().unwrap());
            assert_eq!(post().unwrap_err().cause, Refusal::QueueFull);
        }
    });
}
