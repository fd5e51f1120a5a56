//! Disconnection, timewait, stale connections and retirement.

use bareib_cm::wire::{Drep, Dreq, Kind, Reason};
use bareib_cm::{Connect, Error, Event, Offer, Patience, State};
use bareib_mad::wire::timeout;
use bareib_verbs::Qpn;

use crate::pair::*;

#[test]
fn f2_a_rebooted_peer_is_rejected_once_and_its_old_connection_ended() {
    let mut pair = Pair::new();
    let (_, old) = pair.establish(10, &to_b());
    pair.a = Side::new::<16>(A, 99);
    let first_try = pair.ask(10, &to_b());
    pair.a_to_b();
    assert_eq!(kinds(&pair.b_to_a()), [Kind::DREQ, Kind::REJ]);
    assert_eq!(event!(pair.a, Event::Rejected(rej) => rej.reason()), (first_try, Reason::STALE_CONNECTION));
    pair.deliver();
    assert_eq!(event!(pair.b, Event::Disconnected(Some(_))), old);
    pair.a.machine.retire(pair.now, first_try).unwrap();
    pair.b.machine.retire(pair.now, old).unwrap();
    let second_try = pair.establish(10, &to_b());
    pair.finish(second_try);
}

#[test]
fn f2_a_reboot_half_way_ends_the_old_handshake() {
    let mut pair = Pair::new();
    let (_, old) = pair.until_reply(10, &to_b());
    pair.a = Side::new::<16>(A, 99);
    pair.ask(10, &to_b());
    pair.deliver();
    event!(pair.a, Event::Rejected(_));
    pair.b.expire(pair.now);
    assert_eq!(event!(pair.b, Event::TimedOut), old);
    pair.establish(10, &to_b());
}

#[test]
fn p2_a_reply_that_names_a_connected_queue_pair_is_stale() {
    let mut pair = Pair::new();
    let (old, _) = pair.establish(10, &to_b());
    pair.b = Side::new::<16>(B, 99);
    let listener = pair.b.machine.create(1).unwrap();
    pair.b.machine.listen(listener, bareib_cm::Listen::new(SERVICE)).unwrap();
    let new = pair.ask(20, &to_b());
    pair.deliver();
    let passive = event!(pair.b, Event::Request(_));
    pair.b.machine.accept(pair.now, passive, qp(11), &Offer::default()).unwrap();
    pair.deliver();
    assert_eq!(event!(pair.a, Event::Rejected(rej) => rej.reason()), (new, Reason::STALE_CONNECTION));
    assert_eq!(event!(pair.a, Event::Disconnected(Some(_))), old);
    assert_eq!(event!(pair.b, Event::Rejected(rej) => rej.reason()), (passive, Reason::STALE_CONNECTION));
}

#[test]
fn f3_an_unanswered_dreq_ends_in_timewait() {
    let mut pair = Pair::new();
    let ids = pair.establish(10, &Connect { patience: Patience { response_time: 10, retries: 2 }, ..to_b() });
    pair.a.machine.disconnect(pair.now, ids.0, &[]).unwrap();
    assert_eq!(pair.settle_cut()[0], [Kind::DREQ; 3]);
    assert_eq!(pair.now.as_nanos(), ((timeout(10) + timeout(15)) * 3 + timeout(16)).as_nanos() as u64);
    event!(pair.a, Event::Disconnected(None));
    event!(pair.a, Event::TimewaitExit);
    pair.finish(ids);
}

#[test]
fn f3_two_dreqs_cross() {
    let mut pair = Pair::new();
    let (active, passive) = pair.establish(10, &to_b());
    for crossing in [true, false] {
        pair.a.machine.disconnect(pair.now, active, &[]).unwrap();
        pair.b.machine.disconnect(pair.now, passive, &[]).unwrap();
        let from_a = pair.a.sent();
        assert_eq!(kinds(&pair.b_to_a()), [if crossing { Kind::DREQ } else { Kind::DREP }]);
        pair.b.take(pair.now, &from_a);
    }
    assert_eq!(pair.settle_cut(), [[], []]);
    for side in [&mut pair.a, &mut pair.b] {
        event!(side, Event::DisconnectRequest(_));
        event!(side, Event::TimewaitExit);
        assert_eq!((side.machine.counters().duplicates, side.machine.counters().unexpected), (1, 0));
    }
    pair.finish((active, passive));
}

#[test]
fn f3_a_repeated_dreq_and_an_unknown_one_get_a_drep() {
    let mut pair = Pair::new();
    let (active, passive) = pair.establish(10, &to_b());
    pair.a.machine.disconnect(pair.now, active, &[]).unwrap();
    let dreq = pair.a_to_b();
    event!(pair.b, Event::DisconnectRequest(_));
    assert_eq!((pair.replay(&dreq), pair.b.events.len()), (vec![], 0));
    pair.b.machine.disconnect(pair.now, passive, b"bye").unwrap();
    let drep = pair.b_to_a();
    assert_eq!((pair.replay(&dreq), drep[0].1.transaction()), (drep.clone(), dreq[0].1.transaction()));

    pair.settle();
    let unknown = pair.replay(&dreq);
    let (asked, answered) = (Dreq(dreq[0].1.payload()), Drep(unknown[0].1.payload()));
    assert_eq!(kinds(&unknown), [Kind::DREP]);
    assert_eq!((answered.local_id(), answered.remote_id()), (asked.remote_id(), asked.local_id()));
}

#[test]
fn a_dreq_for_another_queue_pair_is_dropped() {
    let mut pair = Pair::new();
    let (active, passive) = pair.establish(10, &to_b());
    pair.a.machine.disconnect(pair.now, active, &[]).unwrap();
    let (to, mad) = pair.a.sent()[0];
    assert_eq!(pair.replay(&[(to, mad.with_payload(Dreq(mad.payload()).with_remote_qpn(Qpn(12)).0))]), []);
    assert_eq!(pair.b.machine.state(passive), Ok(State::Established));
}

#[test]
fn p2_a_rej_ends_a_disconnection_but_not_timewait() {
    let mut pair = Pair::new();
    let (active, passive) = pair.until_reply(10, &to_b());
    pair.b.machine.first_packet(Qpn(11)).unwrap();
    pair.b.machine.disconnect(pair.now, passive, &[]).unwrap();
    pair.a.machine.retire(pair.now, active).unwrap();
    let rej = pair.a_to_b();
    assert_eq!(event!(pair.b, Event::Rejected(_)), passive);
    assert_eq!((pair.replay(&rej), pair.b.events.len()), (vec![], 0));
    assert_eq!(pair.b.machine.state(passive), Ok(State::Timewait));
}

#[test]
fn retiring_tells_the_peer_and_leaves_no_event() {
    let mut pair = Pair::new();
    let active = pair.ask(10, &to_b());
    pair.deliver();
    let passive = event!(pair.b, Event::Request(_));
    pair.a.machine.retire(pair.now, active).unwrap();
    pair.deliver();
    assert_eq!(event!(pair.b, Event::Rejected(rej) => rej.reason()), (passive, Reason::TIMEOUT));

    let (active, passive) = pair.until_reply(20, &to_b());
    pair.b.machine.retire(pair.now, passive).unwrap();
    pair.deliver();
    assert_eq!(event!(pair.a, Event::Rejected(rej) => rej.reason()), (active, Reason::CONSUMER));

    let (active, passive) = pair.establish(30, &to_b());
    pair.a.machine.retire(pair.now, active).unwrap();
    assert_eq!(kinds(&pair.a.sent()), [Kind::DREQ]);
    pair.settle();
    assert_eq!(event!(pair.b, Event::DisconnectRequest(_)), passive);
    assert!(pair.a.events.iter().all(|report| report.id != active));
}

#[test]
fn b5_removal_ends_each_identifier_with_one_event() {
    let mut pair = Pair::new();
    let (_, connected) = pair.establish(10, &to_b());
    let (_, retired) = pair.establish(20, &to_b());
    pair.b.machine.retire(pair.now, retired).unwrap();
    pair.b.machine.remove_device();
    pair.b.expire(pair.now);
    let mut ended = [event!(pair.b, Event::DeviceRemoved), event!(pair.b, Event::DeviceRemoved)];
    ended.sort_by_key(|id| *id != pair.listener);
    assert_eq!((ended, pair.b.events.len(), pair.b.in_use()), ([pair.listener, connected], 0, 2));
    assert_eq!(pair.b.machine.disconnect(pair.now, connected, &[]), Err(Error::DeviceRemoved));
    assert_eq!(pair.b.machine.create(1), Err(Error::DeviceRemoved));
    ended.iter().for_each(|id| _ = pair.b.machine.retire(pair.now, *id).unwrap());
    assert_eq!((pair.b.sent(), pair.b.in_use()), (vec![], 0));
}

#[test]
fn b5_an_identifier_that_outlives_its_device_is_not_told_of_the_next_removal() {
    let mut pair = Pair::new();
    for _ in 0..2 {
        pair.b.machine.remove_device();
        pair.b.expire(pair.now);
        pair.b.machine.restore_device();
    }
    assert_eq!(event!(pair.b, Event::DeviceRemoved), pair.listener);
    assert_eq!(pair.b.events.front(), None);
}

#[test]
fn b5_a_removed_device_answers_nothing_and_serves_again_once_restored() {
    let mut pair = Pair::new();
    pair.b.machine.remove_device();
    pair.ask(10, &to_b());
    let request = pair.a_to_b();
    assert_eq!(pair.b.sent(), []);
    pair.b.machine.restore_device();
    assert_eq!(reason(&pair.replay(&request)), Reason::INVALID_SERVICE_ID);
}
