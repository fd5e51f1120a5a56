//! RDMA, atomics, and the keys that guard them.

use bareib_verbs::{Access, Buffers, Inline, Outcome, QpKind, RKey, Refusal, Remote, SendRequest, Status};

use crate::fixture::{End, pattern, with_ends};

#[test]
fn a_megabyte_is_written_and_read_back_at_an_odd_offset() {
    with_ends(async |wait, _, a, b| {
        let (qp, _peer) = a.connect(wait, b, QpKind::Rc).await;
        let (data, local, remote) = (pattern(1 << 20), a.region(wait, 2 << 20).await, b.region(wait, 2 << 20).await);
        local.write(0, &data).unwrap();
        let (out, back) = (local.span(..1 << 20).unwrap(), local.span(1 << 20..).unwrap());
        let place = remote.remote().plus(4099);
        qp.post_send([SendRequest::write(&out, place), SendRequest::read(&back, place)]).unwrap();
        assert_eq!((a.outcome(wait).await, a.outcome(wait).await), (Ok(Outcome::Written), Ok(Outcome::Read)));
        for (region, offset) in [(&remote, 4099), (&local, 1 << 20)] {
            let mut found = vec![0; 1 << 20];
            region.read(offset, &mut found).unwrap();
            assert!(found == data);
        }
    });
}

#[test]
fn an_unreliable_connection_writes_but_cannot_read() {
    with_ends(async |wait, pair, a, b| {
        let ((qp, _peer), region) = (a.connect(wait, b, QpKind::Uc).await, b.region(wait, 5).await);
        qp.post_send([SendRequest::write(Inline(b"hello"), region.remote())]).unwrap();
        assert_eq!(a.outcome(wait).await, Ok(Outcome::Written));
        pair.settle(wait).await;
        let mut found = [0; 5];
        region.read(0, &mut found).unwrap();
        assert_eq!(&found, b"hello");
        let refused = qp.post_send([SendRequest::read(a.buffer(), region.remote())]).unwrap_err();
        assert_eq!((refused.cause, refused.buffers.count()), (Refusal::WrongOperation, 1));
    });
}

#[test]
fn atomics_return_the_old_value_and_change_the_word() {
    with_ends(async |wait, _, a, b| {
        let ((qp, _peer), region) = (a.connect(wait, b, QpKind::Rc).await, b.region(wait, 16).await);
        region.write(8, &40u64.to_ne_bytes()).unwrap();
        let (word, result) = (region.remote().plus(8), || a.filled(&[0xee; 8]));
        qp.post_send([
            SendRequest::fetch_and_add(result(), word, 2),
            SendRequest::compare_and_swap(result(), word, 41, 7),
            SendRequest::compare_and_swap(result(), word, 42, 0x0102_0304_0506_0708),
        ])
        .unwrap();
        for (outcome, old) in [(Outcome::Added, 40u64), (Outcome::Swapped, 42), (Outcome::Swapped, 42)] {
            let completion = a.next(wait).await;
            assert_eq!(completion.result, Ok(outcome));
            assert!(completion.buffers.slices().eq([old.to_ne_bytes()]));
        }
        let mut found = [0; 8];
        region.read(8, &mut found).unwrap();
        assert_eq!(u64::from_ne_bytes(found), 0x0102_0304_0506_0708);

        let refusal = |request| qp.post_send([request]).unwrap_err().cause;
        assert_eq!(refusal(SendRequest::fetch_and_add(result(), word.plus(4), 1)), Refusal::Misaligned);
        assert_eq!(refusal(SendRequest::fetch_and_add(a.filled(&[0; 4]), word, 1)), Refusal::BadLength);
    });
}

#[test]
fn a_fenced_write_sends_what_the_read_before_it_fetched() {
    with_ends(async |wait, _, a, b| {
        let (qp, _peer) = a.connect(wait, b, QpKind::Rc).await;
        let (relay, remote) = (a.region(wait, 8192).await, b.region(wait, 16384).await);
        remote.write(0, &pattern(8192)).unwrap();
        let span = relay.span(..).unwrap();
        let write = SendRequest::write(&span, remote.remote().plus(8192)).fenced();
        qp.post_send([SendRequest::read(&span, remote.remote()).unsignalled(), write]).unwrap();
        assert_eq!(a.outcome(wait).await, Ok(Outcome::Written));
        let mut found = vec![0; 8192];
        remote.read(8192, &mut found).unwrap();
        assert!(found == pattern(8192));
    });
}

#[test]
fn a_peer_reaches_only_what_its_key_allows() {
    with_ends(async |wait, _, a, b| {
        let other_domain = b.node.device.create_pd(wait).await.unwrap();
        let read_only = b.pd.create_region(wait, 64, Access::REMOTE_READ).await.unwrap();
        let foreign = other_domain.create_region(wait, 64, Access::all()).await.unwrap();
        let (open, gone) = (b.region(wait, 64).await, b.region(wait, 64).await);
        let (stale, pool_buffer) = (gone.remote(), b.buffer());
        gone.destroy(wait).await.unwrap();
        let local_only = Remote { address: pool_buffer.address().0, key: RKey(b.pd.local_key().0) };
        for place in [read_only.remote(), foreign.remote(), open.remote().plus(61), stale, local_only] {
            let (qp, _peer) = a.connect(wait, b, QpKind::Rc).await;
            qp.post_send([SendRequest::write(Inline(b"evil"), place)]).unwrap();
            assert_eq!(a.outcome(wait).await, Err(Status::RemoteAccess), "{place:?}");
        }
    });
}

#[test]
fn a_key_differs_from_the_last_in_its_slot() {
    with_ends(async |wait, _, a, _| {
        let mut keys = std::collections::HashSet::new();
        for _ in 0..100 {
            assert!(keys.insert(a.region(wait, 1).await.remote().key));
        }
    });
}

#[test]
fn local_memory_is_checked_too() {
    with_ends(async |wait, _, a, b| {
        let ((qp, _peer), remote) = (a.connect(wait, b, QpKind::Rc).await, b.region(wait, 64).await);
        let refused = qp.post_send([SendRequest::send(&remote.span(..).unwrap())]).unwrap_err();
        assert_eq!(refused.cause, Refusal::WrongDevice);
        let read_only = a.pd.create_region(wait, 64, Access::empty()).await.unwrap();
        qp.post_send([SendRequest::read(&read_only.span(..).unwrap(), remote.remote())]).unwrap();
        assert_eq!(a.outcome(wait).await, Err(Status::LocalProtection));
    });
}

#[test]
fn a_receive_that_the_peer_cannot_fill_is_its_operation_error() {
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = a.connect(wait, b, QpKind::Rc).await;
        let read_only = b.pd.create_region(wait, 64, Access::empty()).await.unwrap();
        peer.post_receive([bareib_verbs::ReceiveRequest::new(&read_only.span(..).unwrap())]).unwrap();
        qp.post_send([SendRequest::send(Inline(b"x"))]).unwrap();
        assert_eq!(b.outcome(wait).await, Err(Status::LocalProtection));
        assert_eq!(a.outcome(wait).await, Err(Status::RemoteOperation));
    });
}

#[test]
fn f10_zero_length_rdma_needs_no_key_and_notices_a_cut_link() {
    with_ends(async |wait, pair, a, b| {
        let nowhere = Remote::default();
        let empty = || Buffers::from(a.filled(&[]));
        let (reader, writer) = (a.connect(wait, b, QpKind::Rc).await, a.connect(wait, b, QpKind::Rc).await);
        for expected in [[Ok(Outcome::Read), Ok(Outcome::Written)], [Err(Status::RetryExceeded); 2]] {
            reader.0.post_send([SendRequest::read(empty(), nowhere)]).unwrap();
            assert_eq!(a.outcome(wait).await, expected[0]);
            writer.0.post_send([SendRequest::write((), nowhere)]).unwrap();
            assert_eq!(a.outcome(wait).await, expected[1]);
            pair.sim.fabric(|fabric| fabric.unplug(pair.cables[1]));
        }
        assert_eq!(a.pool.available(), End::BUFFERS);
    });
}
