//! Listeners, backlogs, and service ID resolution.

use bareib_cm::wire::{Kind, Message, Reason, ResolveStatus, SidrRep, SidrReq};
use bareib_cm::{Connect, Error, Event, Listen, Offer, Resolution, Resolve};
use bareib_mad::Peer;
use bareib_verbs::time::Instant;
use bareib_verbs::{Lid, PKey, PortNumber, QKey, Qpn, ServiceId};

use crate::pair::*;

#[test]
fn b2_masked_listens_are_found_in_any_order_and_overlaps_name_their_holder() {
    let masked = |service, mask| Listen { mask, ..Listen::new(ServiceId(service)) };
    let listens = [masked(0x2000, !0xff), masked(0x2100, !0), masked(0x5_0001, 0xf_000f)];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let mut pair = Pair::new();
        let ids = [0, 1, 2].map(|owner| pair.b.machine.create(owner).unwrap());
        order.into_iter().for_each(|index| pair.b.machine.listen(ids[index], listens[index]).unwrap());
        let late = pair.b.machine.create(9).unwrap();
        let taken = Error::ServiceTaken { holder: ids[0], service: ServiceId(0x2000), mask: !0xff };
        assert_eq!(pair.b.machine.listen(late, masked(0x2042, !0)), Err(taken));

        pair.b.machine.retire(pair.now, ids[1]).unwrap();
        for (service, listener) in
            [(0x2042, Some(ids[0])), (0x2100, None), (0x75_abc1, Some(ids[2])), (SERVICE.0, Some(pair.listener))]
        {
            pair.ask(service as u32, &Connect::new(ServiceId(service), path(A, B, 1)));
            pair.deliver();
            assert_eq!(pair.b.events.pop_front().and_then(|report| report.event.listener()), listener);
        }
    }
}

#[test]
fn b2_a_retired_listener_frees_its_service_and_leaves_the_others_theirs() {
    for gone in 0..3 {
        let (mut side, service) = (Side::new::<4>(B, 1), |index: usize| Listen::new(ServiceId(index as u64)));
        let ids = [0, 1, 2, 3].map(|owner| side.machine.create(owner).unwrap());
        (0..3).for_each(|index| side.machine.listen(ids[index], service(index)).unwrap());
        side.machine.retire(Instant::ZERO, ids[gone]).unwrap();
        for kept in (0..3).filter(|index| *index != gone) {
            assert!(matches!(side.machine.listen(ids[3], service(kept)), Err(Error::ServiceTaken { .. })));
        }
        assert_eq!(side.machine.listen(ids[3], service(gone)), Ok(()));
    }
}

#[test]
fn b3_with_no_listener_a_request_is_rejected_and_a_resolution_unsupported() {
    let mut pair = Pair::new();
    pair.ask(10, &Connect::new(ServiceId(7), path(A, B, 1)));
    let asker = pair.a.machine.create(2).unwrap();
    pair.a.machine.resolve(pair.now, asker, &Resolve::new(ServiceId(7), path(A, B, 1)), &A).unwrap();
    pair.deliver();
    assert_eq!(event!(pair.a, Event::Rejected(rej) => rej.reason()).1, Reason::INVALID_SERVICE_ID);
    assert_eq!(event!(pair.a, Event::Resolved(reply) => reply.status()), (asker, ResolveStatus::UNSUPPORTED));
    assert_eq!((pair.b.events.len(), pair.b.in_use()), (0, 1));
}

#[test]
fn b1_b4_a_request_names_listener_and_port_and_inherits_the_owner() {
    let mut pair = Pair::new();
    let active = pair.ask(10, &Connect::new(SERVICE, path(A, B, 2)));
    pair.deliver();
    assert_eq!(pair.b.events[0].owner, 1);
    let (passive, request) = event!(pair.b, Event::Request(request) => request);
    assert_eq!((request.listener, request.port), (pair.listener, PortNumber(2)));
    pair.b.machine.set_owner(passive, 5).unwrap();
    pair.a.machine.retire(pair.now, active).unwrap();
    pair.deliver();
    assert_eq!(pair.b.events[0].owner, 5);
}

#[test]
fn f4_a_repeated_request_makes_one_session() {
    let mut pair = Pair::new();
    let active = pair.ask(10, &to_b());
    let request = pair.a_to_b();
    let passive = event!(pair.b, Event::Request(_));
    assert_eq!(pair.replay(&request), []);

    pair.b.machine.delay(passive, 20, b"wait").unwrap();
    assert_eq!(pair.b.sent(), pair.replay(&request));
    pair.b.machine.accept(pair.now, passive, qp(11), &Offer::default()).unwrap();
    assert_eq!(pair.b_to_a(), pair.replay(&request));
    pair.a.machine.confirm(active, &[]).unwrap();
    pair.deliver();
    assert_eq!(pair.replay(&request), []);

    pair.a.machine.retire(pair.now, active).unwrap();
    pair.b.machine.retire(pair.now, passive).unwrap();
    pair.deliver();
    assert_eq!(reason(&pair.replay(&request)), Reason::STALE_CONNECTION);
    event!(pair.b, Event::Established(_));
    event!(pair.a, Event::Reply(_));
    // Timewait has let go of the queue pair's number.
    let again = pair.establish(10, &to_b());
    pair.finish(again);
}

#[test]
fn f4_an_overflow_is_dropped_and_the_retry_succeeds() {
    let mut pair = Pair::sized::<16>(Listen { backlog: 2, ..Listen::new(SERVICE) });
    let active = [10, 20, 30].map(|qpn| pair.ask(qpn, &to_b()));
    pair.a_to_b();
    assert_eq!((pair.b.sent(), pair.b.events.len(), pair.b.machine.counters().overflowed), (vec![], 2, 1));

    // An accepted request stays in the backlog until it is established.
    let first = event!(pair.b, Event::Request(_));
    pair.b.machine.accept(pair.now, first, qp(11), &Offer::default()).unwrap();
    pair.deliver();
    pair.tick();
    pair.deliver();
    assert_eq!(pair.b.events.len(), 1);
    pair.a.machine.confirm(active[0], &[]).unwrap();
    pair.deliver();
    pair.b.events.clear();
    pair.tick();
    pair.deliver();
    assert_eq!(event!(pair.b, Event::Request(request) => request.message.qpn()).1, Qpn(30));
}

#[test]
fn a_full_table_and_an_ignored_request_leave_the_peer_to_retry() {
    let mut pair = Pair::sized::<2>(Listen::new(SERVICE));
    pair.ask(10, &to_b());
    pair.ask(20, &to_b());
    pair.a_to_b();
    pair.b.machine.ignore(event!(pair.b, Event::Request(_))).unwrap();
    assert_eq!((pair.b.sent(), pair.b.events.len(), pair.b.in_use()), (vec![], 0, 1));
    pair.tick();
    pair.a_to_b();
    event!(pair.b, Event::Request(_));
}

#[test]
fn p1_a_service_is_resolved_once_however_often_it_is_asked() {
    let mut pair = Pair::new();
    let asker = pair.a.machine.create(2).unwrap();
    let question = Resolve { private_data: &[1; 216], ..Resolve::new(SERVICE, path(A, B, 2)) };
    pair.a.machine.resolve(pair.now, asker, &question, &A).unwrap();
    let sent = pair.a_to_b();
    assert_eq!(pair.replay(&sent), []);
    let (passive, request) = event!(pair.b, Event::ResolveRequest(request) => request);
    assert_eq!((request.listener, request.port, request.lid), (pair.listener, PortNumber(2), A.lid(2)));
    assert_eq!(request.message.private_data(), [1; 216]);

    let answer = Resolution { information: &[2; 72], private_data: &[3; 136], ..Resolution::found(Qpn(77), QKey(88)) };
    pair.b.machine.answer_resolve(passive, &answer).unwrap();
    assert_eq!(pair.b_to_a()[0].0.lid, A.lid(2));
    let (_, reply) = event!(pair.a, Event::Resolved(reply) => reply);
    assert_eq!(
        (reply.status(), reply.qpn(), reply.qkey(), reply.service()),
        (ResolveStatus::FOUND, Qpn(77), QKey(88), SERVICE)
    );
    assert_eq!((reply.information(), reply.private_data()), ([2; 72], [3; 136]));
    pair.finish((asker, passive));
}

#[test]
fn p2_resolutions_with_one_number_from_other_lids_or_ports_are_each_answered() {
    let mut pair = Pair::new();
    let question = SidrReq::new().with_service(SERVICE).with_pkey(PKey::DEFAULT).seal(0).to_mad();
    let senders = [(1, 4), (1, 5), (2, 4)].map(|(port, lid)| Peer::general(PortNumber(port), Lid(lid)));
    let reports = senders.map(|from| pair.b.machine.receive(pair.now, from, &question, &B).unwrap());
    for (report, from) in reports.into_iter().zip(senders) {
        pair.b.machine.answer_resolve(report.id, &Resolution::refused(ResolveStatus::NO_QP)).unwrap();
        let (to, answer) = pair.b.sent()[0];
        assert_eq!((to, SidrRep(answer.payload()).status()), (from, ResolveStatus::NO_QP));
    }
}

#[test]
fn p2_a_resolution_times_out() {
    let mut pair = Pair::new();
    let asker = pair.a.machine.create(2).unwrap();
    pair.a.machine.resolve(pair.now, asker, &Resolve::new(SERVICE, path(A, B, 1)), &A).unwrap();
    assert_eq!(pair.settle_cut()[0], [Kind::SIDR_REQ; 16]);
    assert_eq!(event!(pair.a, Event::TimedOut), asker);
}

#[test]
fn a_table_holds_4096_connections_and_returns_to_empty() {
    let run = || {
        let mut pair = Pair::sized::<4097>(Listen::new(SERVICE));
        let mut all: Vec<_> = (0..4096).map(|index| pair.establish(2 * index, &to_b())).collect();
        assert_eq!((pair.a.in_use(), pair.b.in_use()), (4096, 4097));
        let last = all.pop().unwrap();
        for (active, passive) in all {
            pair.a.machine.retire(pair.now, active).unwrap();
            pair.b.machine.retire(pair.now, passive).unwrap();
        }
        pair.finish(last);
    };
    // A table passes through the stack on its way into a box.
    std::thread::Builder::new().stack_size(32 << 20).spawn(run).unwrap().join().unwrap();
}
