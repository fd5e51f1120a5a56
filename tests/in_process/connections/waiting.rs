//! The calls that wait, when something other than the usual answer comes.

use bareib_cm::wire::{AlternateStatus, Kind, Reason, ResolveStatus};
use bareib_cm::{Error, Event, Failure, Listen, Offer, Resolve, State};
use bareib_emu::Verdict;
use bareib_verbs::{Inline, QpKind, QpState, Remote, SendRequest};
use embassy_futures::join::join;

use super::{MOMENT, SERVICE, Tap, ask, call, establish, must};
use crate::fixture::with_ends;

#[test]
fn accepting_a_request_that_was_withdrawn_fails_with_the_peers_rej() {
    with_ends(async |wait, pair, a, b| {
        let (listener, peer) = (pair.b.cm.listen(Listen::new(SERVICE)).unwrap(), b.qp(wait, QpKind::Rc).await);
        drop(ask(wait, a, &call(&pair.a, &pair.b)).await);
        pair.settle(wait).await;
        let (passive, _) = listener.next_request(wait).await.unwrap();
        let failure = passive.accept_and_wait(wait, *peer, &Offer::default()).await;
        assert_eq!(must!(failure, Err(Failure::Rejected(rej)) => rej.reason()), Reason::TIMEOUT);
    });
}

#[test]
fn accepting_fails_with_that_cause_if_the_peers_first_write_breaks_the_queue_pair() {
    with_ends(async |wait, pair, a, b| {
        let listener = pair.b.cm.listen(Listen::new(SERVICE)).unwrap();
        let (qp, peer) = (a.qp(wait, QpKind::Rc).await, b.qp(wait, QpKind::Rc).await);
        // The write overtakes the RTU, so it meets a queue pair that cannot send yet.
        let _tap = Tap::doing(pair.sim, Verdict::Delay(MOMENT), Kind::RTU);
        let offend = async {
            let active = pair.a.cm.connect(wait, *qp, &call(&pair.a, &pair.b)).await.unwrap();
            qp.post_send([SendRequest::write(Inline(b"no"), Remote::default())]).unwrap();
            active
        };
        let answer = async {
            let (passive, _) = listener.next_request(wait).await.unwrap();
            passive.accept_and_wait(wait, *peer, &Offer::default()).await
        };
        must!(join(offend, answer).await.1, Err(Failure::QpFailed));
    });
}

#[test]
fn an_acceptance_that_is_refused_names_its_cause_and_changes_nothing() {
    with_ends(async |wait, pair, a, b| {
        let (listener, peer) = (pair.b.cm.listen(Listen::new(SERVICE)).unwrap(), b.qp(wait, QpKind::Rc).await);
        let _active = ask(wait, a, &call(&pair.a, &pair.b)).await;
        let (passive, _) = listener.next_request(wait).await.unwrap();
        let failure = passive.accept_and_wait(wait, *peer, &Offer::new(&[0; 197])).await;
        must!(failure, Err(Failure::Local(Error::TooLong { given: 197, .. })));
        assert_eq!(passive.state(), Ok(State::RequestReceived));
        assert_eq!(peer.query(wait).await.unwrap().state, QpState::Reset);

        let _tap = Tap::doing(pair.sim, Verdict::Drop, Kind::REQ);
        let (_calling, taken) = ask(wait, b, &call(&pair.b, &pair.a)).await;
        must!(passive.accept_and_wait(wait, *taken, &Offer::default()).await, Err(Failure::Local(Error::QpInUse)));
        assert_eq!(taken.query(wait).await.unwrap().state, QpState::Reset);
    });
}

#[test]
fn an_accepted_queue_pair_serves_no_more_reads_than_were_offered() {
    with_ends(async |wait, pair, a, b| {
        let listener = pair.b.cm.listen(Listen::new(SERVICE)).unwrap();
        let (qp, peer) = (a.qp(wait, QpKind::Rc).await, b.qp(wait, QpKind::Rc).await);
        let answer = async {
            let (passive, _) = listener.next_request(wait).await.unwrap();
            passive.accept_and_wait(wait, *peer, &Offer { responder_resources: 2, ..Offer::default() }).await.unwrap();
            assert_eq!(peer.query(wait).await.unwrap().attributes.responder_resources, Some(2));
        };
        must!(join(pair.a.cm.connect(wait, *qp, &call(&pair.a, &pair.b)), answer).await.0.map(drop), Ok(()));
    });
}

#[test]
fn disconnecting_during_the_handshake_is_refused_and_spares_the_queue_pair() {
    with_ends(async |wait, pair, a, _| {
        let _tap = Tap::doing(pair.sim, Verdict::Drop, Kind::REQ);
        let (active, qp) = ask(wait, a, &call(&pair.a, &pair.b)).await;
        active.move_qp(wait, *qp, &[QpState::Init]).await.unwrap();
        assert_eq!(active.wait_for_disconnect(wait, *qp).await, Err(Error::WrongState(State::RequestSent)));
        assert_eq!(qp.query(wait).await.unwrap().state, QpState::Init);
    });
}

#[test]
fn waiting_for_the_end_rejects_an_alternate_path() {
    with_ends(async |wait, pair, a, b| {
        let (qp, peer) = (a.qp(wait, QpKind::Rc).await, b.qp(wait, QpKind::Rc).await);
        let connect = call(&pair.a, &pair.b);
        let [active, passive] = establish(wait, (&pair.a, *qp), (&pair.b, *peer), &connect).await;
        let propose = async {
            active.load_alternate(&connect.path, &[]).unwrap();
            let status = must!(active.next_event(wait).await, Ok(Event::AlternateReply(Some(reply))) => reply.status());
            assert_eq!(status, AlternateStatus::REJECTED);
            active.disconnect_and_wait(wait, *qp).await
        };
        assert_eq!(join(propose, passive.wait_for_disconnect(wait, *peer)).await, (Ok(()), Ok(())));
    });
}

#[test]
fn waiting_for_a_request_rejects_resolutions_takes_the_oldest_and_ends_with_the_device() {
    with_ends(async |wait, pair, a, _| {
        let (listener, connect) = (pair.b.cm.listen(Listen::new(SERVICE)).unwrap(), call(&pair.a, &pair.b));
        let asker = pair.a.cm.channel().create(pair.a.device.guid(), 0).unwrap();
        asker.resolve(&Resolve::new(SERVICE, connect.path)).unwrap();
        for (_active, qp) in [ask(wait, a, &connect).await, ask(wait, a, &connect).await] {
            assert_eq!(Ok(listener.next_request(wait).await.unwrap().1.message.qpn()), qp.number());
        }
        let status = must!(asker.next_event(wait).await, Ok(Event::Resolved(reply)) => reply.status());
        assert_eq!(status, ResolveStatus::REJECTED);
        pair.b.cm.stop(wait);
        assert_eq!(listener.next_request(wait).await.err(), Some(Error::DeviceRemoved));
    });
}
