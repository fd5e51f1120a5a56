//! Making connections.

use bareib_cm::machine::Endpoint;
use bareib_cm::wire::{Kind, Reason, Req, Subject, Transport};
use bareib_cm::{Connect, Error, Event, Listen, Offer, Patience, Reject, State};
use bareib_mad::wire::timeout;
use bareib_verbs::time::Instant;
use bareib_verbs::{Lid, PKey, PortNumber, Qpn};

use crate::pair::*;

#[test]
fn p1_each_message_carries_private_data_of_its_full_size() {
    for transport in [Transport::RELIABLE, Transport::UNRELIABLE] {
        let (mut pair, qp) = (Pair::new(), |number| Endpoint { transport, ..qp(number) });
        let (now, active) = (pair.now, pair.a.machine.create(2).unwrap());
        pair.a.machine.connect(now, active, qp(10), &to_b().with_private_data(&[1; 92]), &A).unwrap();
        pair.deliver();
        let (passive, request) = event!(pair.b, Event::Request(request) => request.message);
        assert_eq!((request.private_data(), request.transport()), ([1; 92], transport));

        pair.b.machine.delay(passive, 20, &[2; 222]).unwrap();
        pair.deliver();
        assert_eq!(event!(pair.a, Event::Delayed(mra) => mra.private_data()), (active, [2; 222]));
        pair.b.machine.accept(now, passive, qp(11), &Offer::new(&[3; 196])).unwrap();
        pair.deliver();
        assert_eq!(event!(pair.a, Event::Reply(rep) => rep.private_data()), (active, [3; 196]));

        pair.a.machine.delay(active, 20, &[4; 222]).unwrap();
        pair.deliver();
        assert_eq!(event!(pair.b, Event::Delayed(mra) => mra.subject()), (passive, Subject::REP));
        pair.a.machine.confirm(active, &[5; 224]).unwrap();
        pair.deliver();
        assert_eq!(event!(pair.b, Event::Established(Some(rtu)) => rtu.private_data()), (passive, [5; 224]));

        pair.b.machine.disconnect(now, passive, &[6; 220]).unwrap();
        pair.deliver();
        assert_eq!(event!(pair.a, Event::DisconnectRequest(dreq) => dreq.private_data()), (active, [6; 220]));
        pair.a.machine.disconnect(now, active, &[7; 224]).unwrap();
        pair.deliver();
        assert_eq!(event!(pair.b, Event::Disconnected(Some(drep)) => drep.private_data()), (passive, [7; 224]));
        pair.finish((active, passive));
    }
}

#[test]
fn p1_a_request_and_a_reply_can_each_be_rejected() {
    let reject = Reject { reason: Reason::PORT_REDIRECT, information: &[8; 72], private_data: &[9; 148] };
    let mut pair = Pair::new();
    let active = pair.ask(10, &to_b());
    pair.deliver();
    let passive = event!(pair.b, Event::Request(_));
    pair.b.machine.reject(pair.now, passive, &reject).unwrap();
    pair.deliver();
    let (_, rej) = event!(pair.a, Event::Rejected(rej) => rej);
    assert_eq!((rej.subject(), rej.reason(), rej.information_length()), (Subject::REQ, reject.reason, 72));
    assert_eq!((rej.information(), rej.private_data()), ([8; 72], [9; 148]));
    pair.finish((active, passive));

    let mut pair = Pair::new();
    let (active, passive) = pair.until_reply(10, &to_b());
    pair.a.machine.reject(pair.now, active, &reject).unwrap();
    pair.deliver();
    assert_eq!(event!(pair.b, Event::Rejected(rej) => rej.subject()), (passive, Subject::REP));
    assert_eq!(pair.b.machine.state(passive), Ok(State::Timewait));
    pair.finish((active, passive));
}

#[test]
fn a_refused_call_changes_nothing() {
    let mut pair = Pair::new();
    let (active, _) = pair.establish(10, &to_b());
    let id = pair.a.machine.create(2).unwrap();
    let mut connect = |qpn, connect: Connect| pair.a.machine.connect(pair.now, id, qp(qpn), &connect, &A);
    let too_long = Error::TooLong { what: "private data", given: 93, most: 92 };
    assert_eq!(connect(20, to_b().with_private_data(&[0; 93])), Err(too_long));
    assert_eq!(
        connect(20, Connect { retry_count: 8, ..to_b() }),
        Err(Error::TooLarge { what: "the retry count", given: 8, most: 7 })
    );
    assert_eq!(connect(20, Connect::new(SERVICE, path(B, A, 1))), Err(Error::ForeignPort(B.gid(1))));
    assert_eq!(
        connect(20, Connect::new(SERVICE, path(A, B, 1).with_pkey(PKey(0x8002)))),
        Err(Error::NoPartition(PKey(0x8002)))
    );
    assert_eq!(connect(10, to_b()), Err(Error::QpInUse));
    assert_eq!(connect(20, to_b()), Ok(()));
    assert_eq!(pair.a.machine.confirm(active, &[]), Err(Error::WrongState(State::Established)));
    assert_eq!(kinds(&pair.a.sent()), [Kind::REQ]);
}

#[test]
fn u5_both_ends_hold_matching_terms() {
    let mut pair = Pair::new();
    let offer = Offer { responder_resources: 4, initiator_depth: 200, rnr_retry_count: 3, ..Offer::default() };
    let (active, passive) = pair.establish(10, &Connect { offer, retry_count: 5, ..to_b() });
    let ((_, a), (_, b)) = (pair.a.machine.terms(active).unwrap(), pair.b.machine.terms(passive).unwrap());
    assert_eq!((a.remote_qpn, b.remote_qpn), (Qpn(11), Qpn(10)));
    assert_eq!((a.send_psn, a.receive_psn), (b.receive_psn, b.send_psn));
    assert_eq!((a.responder_resources, b.initiator_depth), (4, 4));
    assert_eq!((a.initiator_depth, b.responder_resources), (16, 16));
    assert_eq!((a.retry_count, b.retry_count, a.rnr_retry_count, b.rnr_retry_count), (5, 5, 7, 3));
    assert_eq!((a.primary.path.reversed(), a.primary.path.ack_timeout()), (b.primary.path, 16));
}

#[test]
fn p2_a_request_is_repeated_as_it_says_and_then_given_up() {
    let mut pair = Pair::new();
    let active = pair.ask(10, &Connect { patience: Patience { response_time: 18, retries: 2 }, ..to_b() });
    assert_eq!(pair.settle_cut()[0], [Kind::REQ, Kind::REQ, Kind::REQ, Kind::REJ]);
    assert_eq!(pair.now, Instant::ZERO + (timeout(18) + timeout(15)) * 3);
    assert_eq!(event!(pair.a, Event::TimedOut), active);
}

#[test]
fn p2_a_reply_is_repeated_as_the_request_says() {
    let mut pair = Pair::new();
    let (active, passive) =
        pair.until_reply(10, &Connect { patience: Patience { response_time: 10, retries: 3 }, ..to_b() });
    assert_eq!(pair.settle_cut()[1], [Kind::REP, Kind::REP, Kind::REP, Kind::REJ]);
    event!(pair.b, Event::TimedOut);
    event!(pair.b, Event::TimewaitExit);
    pair.finish((active, passive));
}

#[test]
fn p2_an_mra_stretches_the_wait_once_and_giving_up_reaches_the_peer() {
    let mut pair = Pair::new();
    let active = pair.ask(10, &Connect { patience: Patience { response_time: 10, retries: 1 }, ..to_b() });
    pair.deliver();
    let passive = event!(pair.b, Event::Request(_));
    pair.b.machine.delay(passive, 22, &[]).unwrap();
    pair.settle();
    assert_eq!(pair.now, Instant::ZERO + (timeout(22) + timeout(15)) * 2);
    event!(pair.a, Event::Delayed(_));
    event!(pair.a, Event::TimedOut);
    assert_eq!(event!(pair.b, Event::Rejected(rej) => rej.reason()), (passive, Reason::TIMEOUT));
    pair.finish((active, passive));
}

#[test]
fn p2_a_repeated_reply_draws_the_same_rtu() {
    let mut pair = Pair::new();
    let ids = pair.until_reply(10, &to_b());
    pair.a.machine.confirm(ids.0, b"ready").unwrap();
    assert_eq!(kinds(&pair.a.sent()), [Kind::RTU]);
    pair.settle();
    assert!(event!(pair.b, Event::Established(Some(rtu)) => rtu).1.private_data().starts_with(b"ready"));
    pair.finish(ids);
}

#[test]
fn p2_a_repeated_reply_draws_no_rtu_before_the_application_confirms_and_one_ever_after() {
    let mut pair = Pair::new();
    let (active, _) = pair.until_reply(10, &to_b());
    pair.tick();
    let reply = pair.b_to_a();
    assert_eq!((kinds(&reply), pair.a.sent()), (vec![Kind::REP], vec![]));
    pair.a.machine.confirm(active, &[]).unwrap();
    for moved_on in [false, true] {
        if moved_on {
            pair.a.machine.load_alternate(pair.now, active, &path(A, B, 2), &[], &A).unwrap();
        }
        pair.a.sent();
        pair.a.take(pair.now, &reply);
        assert_eq!(kinds(&pair.a.sent()), [Kind::RTU]);
    }
}

#[test]
fn only_a_connection_that_is_being_made_can_be_rejected() {
    let mut pair = Pair::new();
    let (_, passive) = pair.establish(10, &to_b());
    for (id, state) in [(passive, State::Established), (pair.listener, State::Listening)] {
        assert_eq!(pair.b.machine.reject(pair.now, id, &Reject::consumer(&[])), Err(Error::WrongState(state)));
    }
}

#[test]
fn f1_the_first_packet_establishes_and_a_late_rtu_is_a_duplicate() {
    let mut pair = Pair::new();
    let (active, passive) = pair.until_reply(10, &to_b());
    pair.a.machine.confirm(active, &[]).unwrap();
    assert_eq!(pair.b.machine.first_packet(Qpn(10)), None);
    let report = pair.b.machine.first_packet(Qpn(11)).unwrap();
    assert_eq!((report.id, report.event), (passive, Event::Established(None)));
    assert_eq!((pair.b.machine.deadline(), pair.b.machine.first_packet(Qpn(11))), (None, None));
    pair.deliver();
    assert_eq!(pair.b.machine.counters().duplicates, 1);
    pair.finish((active, passive));
}

#[test]
fn p3_a_stale_handle_is_refused_after_its_slot_is_reused() {
    let mut side = Side::new::<1>(A, 1);
    let old = side.machine.create(1).unwrap();
    assert_eq!(side.machine.create(2), Err(Error::Full(1)));
    side.machine.retire(Instant::ZERO, old).unwrap();
    let new = side.machine.create(3).unwrap();
    assert_eq!(side.machine.listen(old, Listen::new(SERVICE)), Err(Error::Stale));
    assert_eq!(side.machine.retire(Instant::ZERO, old), Err(Error::Stale));
    assert_eq!(side.machine.owner(new), Ok(3));
    assert_ne!(format!("{old:?}"), format!("{new:?}"));
}

#[test]
fn p4_f5_numbers_differ_from_boot_to_boot_and_the_peer_takes_both() {
    let mut pair = Pair::new();
    let [first, second] = [(100, 10), (101, 20)].map(|(seed, qpn)| {
        pair.a = Side::new::<4>(A, seed);
        pair.ask(qpn, &to_b());
        let mad = pair.a_to_b()[0].1;
        event!(pair.b, Event::Request(_));
        (Req(mad.payload()), mad.transaction())
    });
    assert_ne!(first.0.local_id(), second.0.local_id());
    assert_ne!(first.0.starting_psn(), second.0.starting_psn());
    assert_ne!(first.1, second.1);
}

#[test]
fn f8_replies_use_the_partition_of_the_request() {
    let mut pair = Pair::new();
    pair.ask(10, &Connect::new(SERVICE, path(A, B, 2).with_pkey(PKey(0x8001))));
    let (to, mad) = pair.a_to_b()[0];
    let (passive, port) = event!(pair.b, Event::Request(request) => request.port);
    pair.b.machine.accept(pair.now, passive, qp(11), &Offer::default()).unwrap();
    let (back, _) = pair.b.sent()[0];
    assert_eq!((port, back.port, back.lid, back.pkey), (PortNumber(2), PortNumber(2), A.lid(2), PKey(0x8001)));

    let request = Req(mad.payload());
    let absent = request.with_pkey(PKey(0x8002)).with_qpn(Qpn(20)).with_local_id(bareib_cm::wire::CommunicationId(1));
    assert_eq!(reason(&pair.replay(&[(to, mad.with_payload(absent.0))])), Reason::INVALID_GID);
    assert_eq!((pair.b.events.len(), pair.b.in_use()), (0, 2));
}

#[test]
fn a_request_from_another_subnet_is_answered_through_its_router() {
    let mut pair = Pair::new();
    pair.ask(10, &Connect::new(SERVICE, path(A, B, 1).with_hop_limit(8)));
    let (to, mad) = pair.a.sent()[0];
    let request = Req(mad.payload());
    let routed = request.primary().with_local_lid(Lid::PERMISSIVE).with_remote_lid(Lid::PERMISSIVE);
    pair.replay(&[(to, mad.with_payload(request.with_primary(routed).0))]);
    let passive = event!(pair.b, Event::Request(_));
    pair.b.machine.accept(pair.now, passive, qp(11), &Offer::default()).unwrap();
    let (back, _) = pair.b.sent()[0];
    assert_eq!((back.lid, back.global.map(|grh| grh.destination())), (A.lid(1), Some(A.gid(1))));
}
