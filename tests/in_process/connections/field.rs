//! Failures seen in the field, against the echo service.

use bareib_cm::wire::{CommunicationId, Dreq, Kind, Message, Reason, Rej, Req};
use bareib_cm::{Connect, Event, Failure, State};
use bareib_emu::Verdict;
use bareib_mad::Peer;
use bareib_mad::wire::Mad;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{PKey, QpKind, Qpn, Wait};
use embassy_futures::join::join_array;

use super::{Client, Echo, Tap, call, establish, left_over, must};
use crate::fixture::{AMPLE, Node, PORT, Pair, set_pkeys, with_ends, with_pair};

/// Has `a` send `b` a datagram behind its manager's back, and lets it be answered.
async fn inject(wait: Wait, pair: &Pair<'_>, mad: &Mad) {
    pair.a.cm.agent().send(wait, &Peer::general(PORT, pair.b.port().lid), mad).await.unwrap();
    pair.sim.sleep(wait, Duration::from_millis(1)).await;
}

#[test]
fn f1_commands_overtake_an_rtu_that_is_lost_or_late() {
    for verdict in [Verdict::Drop, Verdict::Delay(Duration::from_secs(2))] {
        with_pair(async |wait, pair| {
            let (echo, tap) = (Echo::start(pair.b, 4), Tap::doing(pair.sim, verdict, Kind::RTU));
            let client = Client::connect(wait, pair.a, &call(&pair.a, &pair.b)).await.unwrap();
            client.exchange(wait, &[b"first", b"second", b"third"]).await;
            pair.sim.sleep(wait, AMPLE).await;
            assert_eq!(*echo.messages.borrow(), [&b"first"[..], b"second", b"third"]);
            assert_eq!((echo.established_by_data.get(), echo.sessions.get(), tap.all(Kind::REP).len()), (1, 1, 1));
        });
    }
}

#[test]
fn f2_a_rebooted_peer_with_the_same_queue_pair_number_gets_in_at_the_second_try() {
    with_pair(async |wait, pair| {
        let (echo, tap) = (Echo::start(pair.a, 4), Tap::passive(pair.sim));
        let client = Client::connect(wait, pair.b, &call(&pair.b, &pair.a)).await.unwrap();
        client.exchange(wait, &[b"before"]).await;
        std::mem::forget(client);
        let node = Node::start(wait, pair.b.function.machine().reboot()[0]).await;
        node.device.wait_for_port(wait, PORT, AMPLE).await.unwrap();

        // Our own numbers change with each boot, so the request of a stack whose numbers do not is made by hand.
        let again = Req(tap.all(Kind::REQ)[0].payload()).with_local_id(CommunicationId(1)).seal(1).to_mad();
        for requests in [1, 2] {
            node.cm.agent().send(wait, &Peer::general(PORT, pair.a.port().lid), &again).await.unwrap();
            pair.sim.sleep(wait, Duration::from_millis(100)).await;
            assert_eq!((echo.requests.get(), echo.sessions.get()), (requests, 0));
        }
        assert_eq!(
            (Rej(tap.all(Kind::REJ)[0].payload()).reason(), tap.all(Kind::DREQ).len()),
            (Reason::STALE_CONNECTION, 1)
        );
        assert_eq!((tap.all(Kind::REP).len(), left_over(wait, [pair.a]).await), (2, [1]));
    });
}

#[test]
fn f3_a_dreq_that_is_never_answered_frees_everything() {
    with_pair(async |wait, pair| {
        let (_echo, tap) = (Echo::start(pair.b, 4), Tap::doing(pair.sim, Verdict::Drop, Kind::DREP));
        Client::connect(wait, pair.a, &call(&pair.a, &pair.b)).await.unwrap().disconnect(wait).await;
        assert_eq!((tap.all(Kind::DREQ).len(), tap.all(Kind::DREP).len()), (16, 16));
        assert_eq!(left_over(wait, [pair.a, pair.b]).await, [0, 1]);
    });
}

#[test]
fn f3_dreqs_cross_repeat_in_timewait_and_name_nobody() {
    with_ends(async |wait, pair, a, b| {
        let tap = Tap::doing(pair.sim, Verdict::Delay(Duration::from_micros(100)), Kind::DREQ);
        let (qp, peer) = (a.qp(wait, QpKind::Rc).await, b.qp(wait, QpKind::Rc).await);
        let ids = establish(wait, (&pair.a, *qp), (&pair.b, *peer), &call(&pair.a, &pair.b)).await;
        ids.iter().for_each(|id| id.disconnect(&[]).unwrap());
        pair.sim.sleep(wait, Duration::from_millis(1)).await;
        for id in &ids {
            must!(id.next_event(wait).await, Ok(Event::DisconnectRequest(_)));
            id.disconnect(&[]).unwrap();
        }
        let repeated = tap.all(Kind::DREQ)[0];
        for dreq in [repeated, Dreq(repeated.payload()).with_remote_id(CommunicationId(1)).seal(1).to_mad()] {
            inject(wait, pair, &dreq).await;
        }
        assert_eq!((tap.all(Kind::DREP).len(), ids[1].state()), (4, Ok(State::Timewait)));
        drop(ids);
        assert_eq!(left_over(wait, [pair.a, pair.b]).await, [0, 0]);
    });
}

#[test]
fn f4_a_repeated_request_makes_one_session_and_is_stale_in_timewait() {
    with_pair(async |wait, pair| {
        let (echo, tap) = (Echo::start(pair.b, 4), Tap::doing(pair.sim, Verdict::Duplicate, Kind::REQ));
        let client = Client::connect(wait, pair.a, &call(&pair.a, &pair.b)).await.unwrap();
        let request = tap.all(Kind::REQ)[0];
        inject(wait, pair, &request).await;
        client.exchange(wait, &[b"once"]).await;
        client.disconnect(wait).await;
        inject(wait, pair, &request).await;
        assert_eq!((Rej(tap.all(Kind::REJ)[0].payload()).reason(), echo.requests.get()), (Reason::STALE_CONNECTION, 1));
    });
}

#[test]
fn f4_an_overflowing_backlog_drops_and_the_retries_succeed() {
    with_pair(async |wait, pair| {
        let (echo, tap) =
            (Echo::start(pair.b, 1), Tap::doing(pair.sim, Verdict::Delay(Duration::from_millis(100)), Kind::RTU));
        let connect = call(&pair.a, &pair.b);
        let clients = join_array([(); 4].map(|()| Client::connect(wait, pair.a, &connect))).await;
        for client in &clients {
            client.as_ref().unwrap().exchange(wait, &[b"in"]).await;
        }
        assert!(pair.b.cm.counters().overflowed >= 3);
        assert_eq!((echo.requests.get(), tap.all(Kind::REJ).len()), (4, 0));
    });
}

#[test]
fn a_flood_of_requests_fills_only_the_backlog_and_sessions_go_on() {
    with_pair(async |wait, pair| {
        let (echo, tap) = (Echo::start(pair.b, 3), Tap::doing(pair.sim, Verdict::Drop, Kind::REJ));
        let client = Client::connect(wait, pair.a, &call(&pair.a, &pair.b)).await.unwrap();
        let (request, to) = (Req(tap.all(Kind::REQ)[0].payload()), Peer::general(PORT, pair.b.port().lid));
        for number in 1..=2000 {
            let forged = request
                .with_local_id(CommunicationId(number))
                .with_qpn(Qpn(number))
                .with_guid(bareib_verbs::Guid(u64::MAX));
            pair.a.cm.agent().send(wait, &to, &forged.seal(number.into()).to_mad()).await.unwrap();
            if number % 100 == 0 {
                client.exchange(wait, &[b"meanwhile"]).await;
            }
        }
        let counters = pair.b.cm.counters();
        assert_eq!((echo.requests.get(), counters.identifiers, counters.overflowed), (4, 5, 1997));
        assert_eq!(left_over(wait, [pair.b]).await, [2]);
    });
}

#[test]
fn f8_partitions_are_found_by_value_and_an_absent_one_gets_no_session() {
    with_pair(async |wait, pair| {
        let within = |pkey| Connect::new(super::SERVICE, call(&pair.a, &pair.b).path.with_pkey(PKey(pkey)));
        let echo = Echo::start(pair.b, 4);
        set_pkeys(wait, pair.a, &[0xffff, 0x8002, 0x8001]).await;
        for pkeys in [[0x8001, 0x7fff, 0], [0x7fff, 0, 0x8001]] {
            set_pkeys(wait, pair.b, &pkeys).await;
            for partition in [0x0001, 0x7fff] {
                let tap = Tap::passive(pair.sim);
                let client = Client::connect(wait, pair.a, &within(0x8000 | partition)).await.unwrap();
                client.exchange(wait, &[b"member"]).await;
                client.disconnect(wait).await;
                assert_eq!(tap.pkeys().iter().map(|pkey| pkey.partition()).collect::<Vec<_>>(), [partition; 5]);
            }
        }

        // The card drops a datagram in the absent partition. The manager refuses one that only names it.
        let tap = Tap::passive(pair.sim);
        assert_eq!(Client::connect(wait, pair.a, &within(0x8002)).await.err(), Some(Failure::TimedOut));
        inject(wait, pair, &tap.all(Kind::REQ)[0]).await;
        assert_eq!(
            (Rej(tap.all(Kind::REJ).pop().unwrap().payload()).reason(), echo.requests.get()),
            (Reason::INVALID_GID, 4)
        );
    });
}
