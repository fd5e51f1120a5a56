//! Fast registration and invalidation. A card that lacks them must say so.

use bareib_verbs::{
    Access, Error, FastRegion, Features, Inline, Outcome, QpKind, RKey, Refusal, Region, SendRequest, Status, Wait,
};

use crate::fixture::{End, Hca, pattern, with_ends};

const PAGE: usize = 4096;

/// A fast region, or none after checking that the card refuses one clearly.
async fn fast_region<'a>(wait: Wait, end: &End, region: &'a Region<'a, Hca>) -> Option<FastRegion<'a, Hca>> {
    let made = region.create_fast_region(wait, 4).await;
    // By the card's kind, so that a driver which stops claiming the feature does not skip these tests.
    let is_connectx = end.node.device.capabilities().unwrap().model.starts_with("ConnectX");
    assert_eq!(end.has(Features::FAST_REGISTRATION), is_connectx);
    if is_connectx {
        return Some(made.unwrap());
    }
    assert_eq!(made.err(), Some(Error::Unsupported(Features::FAST_REGISTRATION)));
    let (qp, _peer) = end.connect(wait, end, QpKind::Rc).await;
    assert_eq!(qp.post_send([SendRequest::invalidate(RKey(1))]).unwrap_err().cause, Refusal::WrongOperation);
    None
}

#[test]
fn scattered_pages_are_one_run_until_either_side_invalidates_them() {
    with_ends(async |wait, _, a, b| {
        let region = b.pd.create_region(wait, 8 * PAGE, Access::empty()).await.unwrap();
        let Some(mut fast) = fast_region(wait, b, &region).await else { return };
        let (data, mut keys) = (pattern(PAGE + 300), Vec::new());
        for by_peer in [true, false] {
            let (qp, peer) = a.connect(wait, b, QpKind::Rc).await;
            let ranges = [6 * PAGE - 100..6 * PAGE, PAGE..2 * PAGE + 200];
            let mapping = fast.map(&ranges, Access::LOCAL_WRITE | Access::REMOTE_WRITE).unwrap();
            let remote = mapping.remote();
            assert!(!keys.contains(&remote.key) && mapping.size() == data.len() as u64);
            keys.push(remote.key);
            peer.post_send([SendRequest::register(&mapping)]).unwrap();
            assert_eq!(b.outcome(wait).await, Ok(Outcome::Registered));

            qp.post_send([SendRequest::write(a.filled(&data), remote)]).unwrap();
            assert_eq!(a.outcome(wait).await, Ok(Outcome::Written));
            let mut found = vec![0; data.len()];
            region.read(ranges[0].start, &mut found[..100]).unwrap();
            region.read(ranges[1].start, &mut found[100..]).unwrap();
            assert!(found == data);

            if by_peer {
                peer.post_receive([b.buffer()]).unwrap();
                qp.post_send([SendRequest::send_with_invalidate(Inline(b"done"), remote.key)]).unwrap();
                assert_eq!(b.next(wait).await.received().unwrap().invalidated, Some(remote.key));
                assert_eq!(a.outcome(wait).await, Ok(Outcome::Sent));
            } else {
                peer.post_send([SendRequest::invalidate(remote.key)]).unwrap();
                assert_eq!(b.outcome(wait).await, Ok(Outcome::Invalidated));
            }
            qp.post_send([SendRequest::write(Inline(b"late"), remote)]).unwrap();
            assert_eq!(a.outcome(wait).await, Err(Status::RemoteAccess));
        }
    });
}

#[test]
fn the_page_list_is_kept_until_the_card_has_read_it() {
    with_ends(async |wait, _, a, b| {
        let ((qp, _peer), region) = (a.connect(wait, b, QpKind::Rc).await, a.region(wait, 8 * PAGE).await);
        let before = a.node.device.object_count();
        let Some(mut fast) = fast_region(wait, a, &region).await else { return };
        let whole_page = std::slice::from_ref(&(0..PAGE));
        qp.post_send([SendRequest::register(&fast.map(whole_page, Access::REMOTE_READ).unwrap())]).unwrap();
        assert!(matches!(fast.map(whole_page, Access::REMOTE_READ), Err(Error::Busy(_))));
        assert_eq!(fast.destroy(wait).await, Err(Error::InUse));
        assert_eq!(a.outcome(wait).await, Ok(Outcome::Registered));
        a.node.device.reap(wait).await;
        assert_eq!(a.node.device.object_count(), before);
    });
}

#[test]
fn a_mapping_stays_inside_its_region_and_its_page_count() {
    with_ends(async |wait, _, a, _| {
        let region = a.region(wait, 8 * PAGE).await;
        let Some(mut fast) = fast_region(wait, a, &region).await else { return };
        let bad =
            [[0..PAGE, 7 * PAGE..8 * PAGE + 1], [0..PAGE, PAGE..5 * PAGE], [0..10, PAGE..PAGE + 1], [0..PAGE, 0..0]];
        for ranges in bad {
            assert!(matches!(
                fast.map(&ranges, Access::REMOTE_READ),
                Err(Error::OutOfRange { .. } | Error::Invalid(_))
            ));
        }
        let atomic = fast.map(std::slice::from_ref(&(0..PAGE)), Access::all());
        assert_eq!(atomic.err(), Some(Error::Invalid("a fast region cannot allow atomics")));
    });
}

#[test]
fn registering_twice_fails_and_no_peer_can_invalidate_a_lasting_key() {
    with_ends(async |wait, _, a, b| {
        let region = b.region(wait, PAGE).await;
        let Some(mut fast) = fast_region(wait, b, &region).await else { return };
        let (_qp, peer) = a.connect(wait, b, QpKind::Rc).await;
        for expected in [Ok(Outcome::Registered), Err(Status::Bind)] {
            let mapping = fast.map(std::slice::from_ref(&(0..1)), Access::REMOTE_READ).unwrap();
            peer.post_send([SendRequest::register(&mapping)]).unwrap();
            assert_eq!(b.outcome(wait).await, expected);
        }
        for key in [region.remote().key, RKey(b.pd.local_key().0)] {
            let (qp, peer) = a.connect(wait, b, QpKind::Rc).await;
            peer.post_receive([b.buffer()]).unwrap();
            qp.post_send([SendRequest::send_with_invalidate((), key)]).unwrap();
            assert_eq!(
                (b.outcome(wait).await, a.outcome(wait).await),
                (Err(Status::LocalAccess), Err(Status::RemoteAccess))
            );
        }
    });
}
