//! Alternate paths and migration.

use bareib_cm::machine::Node;
use bareib_cm::wire::{AlternateStatus, Apr, Kind, Lap};
use bareib_cm::{Connect, Error, Event, State};
use bareib_verbs::{Lid, Mtu, PortNumber, Qpn};

use crate::pair::*;

#[test]
fn p1_an_alternate_path_is_loaded_once_though_its_answer_is_lost() {
    let mut pair = Pair::new();
    let (active, passive) = pair.establish(10, &to_b());
    pair.a.machine.load_alternate(pair.now, active, &path(A, B, 2), &[1; 168], &A).unwrap();
    let lap = pair.a_to_b();
    assert_eq!(event!(pair.b, Event::AlternateRequest(lap) => lap.private_data()), (passive, [1; 168]));
    pair.b.machine.delay(passive, 20, &[]).unwrap();
    assert_eq!(pair.b_to_a(), pair.replay(&lap));
    event!(pair.a, Event::Delayed(_));

    pair.b.machine.answer_alternate(passive, AlternateStatus::LOADED, &[2; 72], &[3; 148]).unwrap();
    assert_eq!(kinds(&pair.b.sent()), [Kind::APR]);
    pair.settle();
    let (_, apr) = event!(pair.a, Event::AlternateReply(Some(apr)) => apr);
    assert_eq!((apr.information(), apr.private_data()), ([2; 72], [3; 148]));
    for (side, id, peer) in [(&pair.a, active, B), (&pair.b, passive, A)] {
        let route = side.machine.terms(id).unwrap().1.alternate.unwrap();
        assert_eq!((route.port, route.path.remote_lid()), (PortNumber(2), peer.lid(2)));
    }
    pair.finish((active, passive));
}

#[test]
fn a_refused_or_unanswered_path_leaves_the_connection_as_it_was() {
    let mut pair = Pair::new();
    let (active, passive) = pair.establish(10, &to_b());
    let before = pair.a.machine.terms(active);
    let foreign = path(A, B, 2).with_destination_gid(B.gid(3));
    pair.a.machine.load_alternate(pair.now, active, &foreign, &[], &A).unwrap();
    pair.deliver();
    assert_eq!(event!(pair.a, Event::AlternateReply(Some(apr)) => apr.status()).1, AlternateStatus::INVALID_GID);

    pair.a.machine.load_alternate(pair.now, active, &path(A, B, 2), &[], &A).unwrap();
    assert_eq!(pair.settle_cut()[0], [Kind::LAP; 16]);
    event!(pair.a, Event::AlternateReply(None));
    assert_eq!((pair.a.machine.terms(active), pair.b.machine.state(passive)), (before, Ok(State::Established)));
    pair.finish((active, passive));
}

#[test]
fn after_migration_messages_take_the_new_path() {
    let mut pair = Pair::new();
    let (active, passive) = pair.establish(10, &Connect { alternate: Some(path(A, B, 2)), ..to_b() });
    for (side, qpn, id, peer) in [(&mut pair.a, 10, active, B), (&mut pair.b, 11, passive, A)] {
        assert_eq!(
            side.machine.migrated(Qpn(qpn)).map(|report| (report.id, report.event)),
            Some((id, Event::Migrated))
        );
        assert_eq!(side.machine.migrated(Qpn(qpn)), None);
        side.machine.disconnect(pair.now, id, &[]).unwrap();
        let (to, _) = side.sent()[0];
        assert_eq!((to.port, to.lid), (PortNumber(2), peer.lid(2)));
    }
}

#[test]
fn an_alternate_path_must_carry_the_mtu_and_waits_no_less_than_the_primary() {
    let mut pair = Pair::new();
    let (active, passive) = pair.establish(10, &Connect::new(SERVICE, path(A, B, 1).with_packet_life(18)));
    let mut load = |mtu| pair.a.machine.load_alternate(pair.now, active, &path(A, B, 2).with_mtu(mtu), &[], &A);
    assert!(matches!(load(Mtu::BYTES_1024), Err(Error::Invalid(_))));
    load(Mtu::BYTES_4096).unwrap();
    pair.deliver();
    pair.b.machine.answer_alternate(passive, AlternateStatus::LOADED, &[], &[]).unwrap();
    pair.deliver();
    assert_eq!(pair.a.machine.terms(active).unwrap().1.alternate.unwrap().path.ack_timeout(), 20);
}

#[test]
fn p2_a_lap_is_a_repeat_only_with_the_same_transaction_and_path() {
    let mut pair = Pair::new();
    let (active, passive) = pair.establish(10, &to_b());
    pair.a.machine.load_alternate(pair.now, active, &path(A, B, 2), &[], &A).unwrap();
    let (to, first) = pair.a.sent()[0];
    let other_path = first.with_payload(Lap(first.payload()).with_service_level(3).0);
    for mad in [first, other_path, other_path.with_transaction(1)] {
        assert_eq!(pair.replay(&[(to, mad)]), []);
        event!(pair.b, Event::AlternateRequest(_));
        pair.b.machine.answer_alternate(passive, AlternateStatus::LOADED, &[], &[]).unwrap();
        assert_eq!(pair.b.sent(), pair.replay(&[(to, mad)]));
    }
}

#[test]
fn an_unusable_lap_is_refused_with_the_reason() {
    let refusal = |mut pair: Pair, crossing, change: fn(Lap) -> Lap| {
        let (active, passive) = pair.establish(10, &to_b());
        if crossing {
            pair.b.machine.load_alternate(pair.now, passive, &path(B, A, 2), &[], &B).unwrap();
            pair.b.sent();
        }
        pair.a.machine.load_alternate(pair.now, active, &path(A, B, 2), &[], &A).unwrap();
        let (to, mad) = pair.a.sent()[0];
        let answers = pair.replay(&[(to, mad.with_payload(change(Lap(mad.payload())).0))]);
        assert_eq!((kinds(&answers), pair.b.events.len()), (vec![Kind::APR], 0));
        Apr(answers[0].1.payload()).status()
    };
    let from_a_group = |lap: Lap| lap.with_path(lap.path().with_local_lid(Lid(0xc001)));
    let fixed = Pair::unlike(|node| Node { migrates: false, ..node });
    assert_eq!(refusal(Pair::new(), false, |lap| lap.with_remote_qpn(Qpn(12))), AlternateStatus::INVALID_QPN);
    assert_eq!(refusal(Pair::new(), false, from_a_group), AlternateStatus::INVALID_LID);
    assert_eq!(refusal(Pair::new(), true, |lap| lap), AlternateStatus::REJECTED);
    assert_eq!(refusal(fixed, false, |lap| lap), AlternateStatus::UNSUPPORTED);
}
