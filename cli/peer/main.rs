//! Makes stock Linux use the features of a card that its stock tools leave alone.
//!
//! It runs in a Linux machine. With no arguments it names each case that passes, and needs every port
//! active, with two LIDs and two partitions. Given its own GID and the unikernel's, it [meets](meeting)
//! the unikernel instead. Given `post_poll`, it [counts instructions](stopwatch).

mod abi;
mod asked;
mod cm;
mod library;
mod link;
mod management;
mod meet;
mod meeting;
mod requests;
mod stopwatch;
mod verbs;

use std::ptr::null_mut;

use abi::status::*;
use abi::*;
use asked::{forms, groups_and_regions, tours};
use link::{End, address_from, atomic, ports, rdma, signalled};
use management::far_fetched_request;
use verbs::{Card, wait_for};

fn main() {
    if std::env::args().skip(1).eq(["post_poll"]) {
        return stopwatch::post_poll();
    }
    match std::env::args().skip(1).map(|gid| gid.parse()).collect::<Result<Vec<_>, _>>().as_deref() {
        Ok([]) => exercise(),
        Ok(&[own, peer]) => meet::meet_all(own, peer),
        _ => panic!("usage: exercise-verbs [OWN_GID PEER_GID | post_poll]"),
    }
}

fn exercise() {
    macro_rules! run {
        ($($case:ident),*) => {$(
            let card = Card::open();
            $case(&card);
            assert_eq!(card.event(), None, "{} left an event", stringify!($case));
            println!("passed {}", stringify!($case));
        )*};
    }
    run!(lists_and_immediates, inline_data, reads_atomics_and_fences, solicited_arming, established, shared_queue);
    run!(tours, forms, groups_and_regions, far_fetched_request);
    if ports() > 1 {
        run!(migration);
    }
    run!(drained_queue, failures, unreliable_failure, late_flush, resize, overrun);
}

fn lists_and_immediates(card: &Card) {
    for transport in [RC, UC] {
        let [a, b] = card.connect(transport);
        let base = transport as usize * 10_000;
        card.receive(b.qp, &[card.at(base, 7), card.at(base + 100, 3000)]);
        card.run(
            a,
            Request { immediate: 11, ..signalled(opcode::SEND_IMMEDIATE) },
            &[card.at(1, 1500), card.at(2000, 1001)],
            SUCCESS,
        );
        let arrival = card.expect(b, SUCCESS);
        assert_eq!((arrival.length, arrival.immediate), (2501, 11));
        assert_eq!(
            [card.bytes(base, 7), card.bytes(base + 100, 2494)].concat(),
            [card.bytes(1, 1500), card.bytes(2000, 1001)].concat()
        );

        card.receive(b.qp, &[]);
        card.run(
            a,
            Request { immediate: 12, ..rdma(opcode::WRITE_IMMEDIATE, card.at(base + 4000, 0)) },
            &[card.at(3, 5000)],
            SUCCESS,
        );
        let arrival = card.expect(b, SUCCESS);
        assert_eq!((arrival.length, arrival.immediate, card.bytes(base + 4000, 5000)), (5000, 12, card.bytes(3, 5000)));
    }
}

/// Every length, so that each way of cutting it into segments goes round the queue and through BlueFlame.
fn inline_data(card: &Card) {
    let [a, _] = card.connect(RC);
    for length in 0..=200 {
        let request = Request { flags: flag::SIGNALLED | flag::INLINE, ..rdma(opcode::WRITE, card.at(9000, 0)) };
        card.run(a, request, &[Segment { key: 0, ..card.at(length as usize, length) }], SUCCESS);
        assert_eq!(card.bytes(9000, length), card.bytes(length as usize, length));
    }
}

fn reads_atomics_and_fences(card: &Card) {
    let [a, _] = card.connect(RC);
    let before = card.bytes(0, 3000);
    let write = Request { flags: flag::SIGNALLED | flag::FENCE, ..rdma(opcode::WRITE, card.at(0, 0)) };
    card.post(
        a.qp,
        &[
            (Request { flags: 0, ..rdma(opcode::READ, card.at(0, 0)) }, &[card.at(10_000, 3000)]),
            (write, &[card.at(20_000, 3000)]),
        ],
    );
    card.expect(a, SUCCESS);
    assert_eq!((card.bytes(10_000, 3000), card.bytes(0, 3000)), (before, card.bytes(20_000, 3000)));

    let number = |offset| u64::from_le_bytes(card.bytes(offset, 8).try_into().unwrap());
    let (counter, old) = (card.at(4000, 8), number(4000));
    card.run(a, atomic(opcode::COMPARE_SWAP, counter, old, 40), &[card.at(8, 8)], SUCCESS);
    card.run(a, atomic(opcode::FETCH_ADD, counter, 2, 0), &[card.at(16, 8)], SUCCESS);
    assert_eq!([8, 16, 4000].map(number), [old, 40, 42]);
}

fn solicited_arming(card: &Card) {
    let [a, b] = card.connect(RC);
    card.arm(b.cq, true);
    for flags in [0, flag::SOLICITED] {
        // A command takes an interrupt, which gives one for the last completion time to arrive.
        card.query(b.qp);
        assert_eq!(card.notification(), None);
        card.receive(b.qp, &[]);
        card.post(a.qp, &[(Request { flags, ..signalled(opcode::SEND) }, &[])]);
        card.expect(b, SUCCESS);
    }
    assert_eq!(wait_for(|| card.notification()), b.cq);
}

fn established(card: &Card) {
    let [a, _] = card.receivers(RC, 64, null_mut());
    card.run(card.start(a), rdma(opcode::READ, card.at(0, 0)), &[], SUCCESS);
    card.expect_events(&[event::ESTABLISHED]);
}

fn shared_queue(card: &Card) {
    let srq = card.srq(7);
    let [a, b] = card.receivers(RC, 64, srq).map(|end| card.start(end));
    (0..4).for_each(|index| card.receive_shared(srq, &[card.at(index * 8, 8)]));
    card.set_limit(srq, 0);
    card.set_limit(srq, 3);
    for limit in [3, 0] {
        card.run(a, signalled(opcode::SEND), &[card.at(800, 8)], SUCCESS);
        assert_eq!(card.limit(srq), limit);
    }
    card.enter(b, state::ERROR, 0);
    card.expect_events(&[event::SRQ_LIMIT, event::LAST_WQE]);
    assert_eq!(card.bytes(0, 16), card.bytes(800, 8).repeat(2));
}

fn drained_queue(card: &Card) {
    let [mut a, _] = card.connect(RC);
    a.attributes.report_drained = 1;
    card.enter(a, state::SQD, mask::REPORT_DRAINED);
    card.expect_events(&[event::DRAINED]);
    card.post(a.qp, &[(rdma(opcode::WRITE, card.at(0, 0)), &[])]);
    card.enter(a, state::SQD, 0);
    assert!(card.query(a.qp).state == state::SQD && card.poll(a.cq).is_none());
    card.enter(a, state::RTS, 0);
    card.expect(a, SUCCESS);
}

/// The alternate path swaps the ports. The second time, the second end expects another.
fn migration(card: &Card) {
    for agreed in [true, false] {
        let [mut a, _] = card.connect(RC).map(|mut end| {
            let port = if agreed || end.attributes.port == 1 { 3 - end.attributes.port } else { end.attributes.port };
            let (alternate, migration) = (address_from(port), migration::REARM);
            end.attributes =
                QpAttributes { alternate, alternate_port: port, alternate_timeout: 8, migration, ..end.attributes };
            card.enter(end, state::RTS, mask::ALTERNATE_PATH | mask::MIGRATION);
            end
        });
        let touch = |end: End, status| card.run(end, rdma(opcode::READ, card.at(0, 0)), &[], status);
        touch(a, SUCCESS);
        assert_eq!(card.query(a.qp).migration, migration::ARMED);
        a.attributes.migration = migration::MIGRATED;
        card.enter(a, state::RTS, mask::MIGRATION);
        assert_eq!(card.query(a.qp).path.lid, address_from(2).lid);
        touch(a, if agreed { SUCCESS } else { RETRY_EXCEEDED });
        card.expect_events(&[event::MIGRATED]);
        card.expect_events(if agreed { &[event::MIGRATED] } else { &[event::MIGRATION_FAILED; 3] });
    }
}

fn failures(card: &Card) {
    let (good, send) = (card.at(0, 8), signalled(opcode::SEND));
    let bad = Segment { key: good.key ^ 1, ..good };
    // The request, its data and its status; the responder's receive with its status; and the responder's event.
    let cases = [
        (send, bad, LOCAL_PROTECTION, None, None),
        (send, good, RNR_RETRY_EXCEEDED, None, None),
        (send, good, REMOTE_INVALID_REQUEST, Some((card.at(0, 4), LOCAL_LENGTH)), None),
        (send, good, REMOTE_OPERATION, Some((bad, LOCAL_PROTECTION)), None),
        (rdma(opcode::WRITE_IMMEDIATE, bad), good, REMOTE_ACCESS, Some((good, LOCAL_ACCESS)), None),
        (rdma(opcode::READ, bad), good, REMOTE_ACCESS, Some((good, FLUSHED)), Some(event::ACCESS_ERROR)),
        (
            atomic(opcode::FETCH_ADD, card.at(4, 8), 1, 0),
            good,
            REMOTE_INVALID_REQUEST,
            None,
            Some(event::REQUEST_ERROR),
        ),
    ];
    for (request, data, status, receive, event) in cases {
        let [a, b] = card.connect(RC);
        receive.inspect(|&(data, _)| card.receive(b.qp, &[data]));
        card.run(a, request, &[data], status);
        card.run(a, Request { flags: 0, ..send }, &[], FLUSHED);
        receive.map(|(_, status)| card.expect(b, status));
        card.expect_events(event.as_slice());
    }
}

fn unreliable_failure(card: &Card) {
    let [a, b] = card.connect(UC);
    card.run(a, signalled(opcode::SEND), &[Segment { key: 0, ..card.at(0, 8) }], LOCAL_PROTECTION);
    assert_eq!(card.query(a.qp).state, state::SQ_ERROR);
    card.enter(a, state::RTS, 0);
    card.receive(b.qp, &[]);
    card.run(a, signalled(opcode::SEND), &[], SUCCESS);
    card.expect(b, SUCCESS);
}

fn late_flush(card: &Card) {
    let [a, _] = card.connect(RC);
    card.enter(a, state::ERROR, 0);
    card.receive(a.qp, &[]);
    card.expect(a, FLUSHED);
}

/// Leaves completions in a CQ of four entries without reading them.
fn fill(card: &Card, end: End, ids: std::ops::Range<u64>) {
    ids.for_each(|id| card.post(end.qp, &[(Request { id, ..rdma(opcode::WRITE, card.at(0, 0)) }, &[])]));
}

fn resize(card: &Card) {
    let [a, _] = card.receivers(RC, 3, null_mut()).map(|end| card.start(end));
    fill(card, a, 0..3);
    card.resize(a.cq, 30);
    fill(card, a, 3..20);
    (0..20).for_each(|id| assert_eq!(card.expect(a, SUCCESS).id, id));
}

fn overrun(card: &Card) {
    let [a, _] = card.receivers(RC, 3, null_mut()).map(|end| card.start(end));
    fill(card, a, 0..5);
    card.expect_events(&[event::CQ_ERROR, event::QP_FATAL]);
}
