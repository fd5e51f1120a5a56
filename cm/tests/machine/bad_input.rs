//! Messages that are malformed, unknown or out of place.

use bareib_cm::wire::*;
use bareib_cm::{Event, Resolve, State};
use bareib_mad::wire::{ClassPortInfo, MadStatus, Method};
use bareib_verbs::{Lid, Mtu};

use crate::pair::*;

#[test]
fn an_unusable_request_is_rejected_with_the_reason() {
    let mut pair = Pair::new();
    pair.ask(10, &to_b());
    let (to, mad) = pair.a.sent()[0];
    let (good, path) = (Req(mad.payload()), Req(mad.payload()).primary());
    let cases = [
        (good.with_local_id(CommunicationId(0)), Reason::INVALID_COMMUNICATION_ID),
        (good.with_transport(Transport(2)), Reason::INVALID_TRANSPORT),
        (good.with_extended_transport(1), Reason::INVALID_TRANSPORT),
        (good.with_mtu(Mtu(6)), Reason::INVALID_MTU),
        (good.with_primary(path.with_remote_gid(A.gid(1))), Reason::INVALID_GID),
        (good.with_primary(path.with_local_lid(Lid(0xc001))), Reason::INVALID_LID),
        (good.with_alternate(path.with_remote_gid(A.gid(1))), Reason::INVALID_ALTERNATE_GID),
        (good.with_alternate(path.with_local_lid(Lid(0xc001))), Reason::INVALID_ALTERNATE_LID),
    ];
    for (request, expected) in cases {
        assert_eq!(reason(&pair.replay(&[(to, mad.with_payload(request.0))])), expected);
    }
    assert_eq!(reason(&pair.replay(&[(to, mad.with_class_version(1))])), Reason::INVALID_CLASS_VERSION);
    assert_eq!((pair.b.machine.counters().malformed, pair.b.events.len(), pair.b.in_use()), (9, 0, 1));
}

#[test]
fn unknown_and_misplaced_messages_are_counted_and_change_nothing() {
    let mut pair = Pair::new();
    let ids = pair.until_reply(10, &to_b());
    pair.a.machine.confirm(ids.0, &[]).unwrap();
    let (to, rtu) = pair.a_to_b()[0];
    pair.b.events.clear();
    for kind in [Kind::MRA, Kind::DREP, Kind::APR, Kind::SIDR_REP, Kind(0x99)] {
        assert_eq!(pair.replay(&[(to, rtu.with_attribute(kind.0))]), []);
    }
    assert_eq!(pair.replay(&[(to, rtu.with_method(Method::TRAP))]), []);
    let counters = pair.b.machine.counters();
    assert_eq!((counters.unexpected, counters.malformed), (4, 2));
    pair.finish(ids);
}

#[test]
fn the_class_describes_itself_and_refuses_other_queries() {
    let mut pair = Pair::new();
    pair.ask(10, &to_b());
    let (to, mad) = pair.a.sent()[0];
    let get = mad.with_method(Method::GET).with_attribute(ClassPortInfo::ATTRIBUTE);
    let answers = pair.replay(&[(to, get), (to, get.with_method(Method::SET)), (to, get.with_class_version(9))]);
    let statuses: Vec<_> = answers.iter().map(|(_, mad)| (mad.method(), mad.status())).collect();
    assert_eq!(
        statuses,
        [MadStatus::OK, MadStatus::BAD_ATTRIBUTE, MadStatus::BAD_VERSION].map(|status| (Method::GET_RESPONSE, status))
    );
    let info = ClassPortInfo::read(&answers[0].1.payload()).unwrap();
    // Reliable connections, unreliable connections and service ID resolution.
    assert_eq!((info.class_version(), info.capabilities()), (2, 0x3200));
    assert_eq!(pair.b.machine.counters().malformed, 2);
}

#[test]
fn a_resolution_of_another_version_is_told_so() {
    let mut pair = Pair::new();
    let asker = pair.a.machine.create(2).unwrap();
    pair.a.machine.resolve(pair.now, asker, &Resolve::new(SERVICE, path(A, B, 1)), &A).unwrap();
    let (to, mad) = pair.a.sent()[0];
    pair.b.take(pair.now, &[(to, mad.with_class_version(1))]);
    pair.deliver();
    assert_eq!(event!(pair.a, Event::Resolved(reply) => reply.status()), (asker, ResolveStatus::UNSUPPORTED_VERSION));
}

#[test]
fn a_request_that_is_not_accepted_yet_is_moved_by_no_message_but_its_senders_rej() {
    let mut pair = Pair::new();
    pair.ask(10, &to_b());
    let request = Req(pair.a_to_b()[0].1.payload());
    let passive = event!(pair.b, Event::Request(_));
    pair.b.machine.delay(passive, 20, &[]).unwrap();
    let ours = Mra(pair.b.sent()[0].1.payload()).local_id();
    let ids = Ids::new().with_local_id(request.local_id()).with_remote_id(ours);
    let strangers = Rej(ids.with_local_id(CommunicationId(1)).0);
    // Only a time-out's additional information is a GUID.
    let unaddressed = Rej(ids.with_remote_id(CommunicationId(0)).0).with_guid(request.guid());
    let refusals = [strangers, unaddressed].map(|rej| pair.forge(rej.with_reason(Reason::CONSUMER)));
    assert_eq!((refusals, pair.forge(Rtu(ids.0)), pair.forge(Dreq(ids.0))), Default::default());
    assert_eq!((pair.b.machine.state(passive), pair.b.machine.counters().unexpected), (Ok(State::RequestReceived), 4));
    pair.forge(Rej(ids.0));
    assert_eq!(event!(pair.b, Event::Rejected(_)), passive);
}

#[test]
fn a_connections_message_does_not_reach_a_resolution_with_that_number() {
    let mut pair = Pair::new();
    let asker = pair.b.machine.create(2).unwrap();
    pair.b.machine.resolve(pair.now, asker, &Resolve::new(SERVICE, path(B, A, 1)), &B).unwrap();
    let number = SidrReq(pair.b.sent()[0].1.payload()).request_id();
    assert_eq!(pair.forge(Dreq::new().with_remote_id(number)), [Kind::DREP]);
    assert_eq!((pair.b.machine.state(asker), pair.b.events.len()), (Ok(State::ResolveSent), 0));
}
