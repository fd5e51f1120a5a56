use bareib_verbs::time::Duration;

use super::*;

#[test]
fn each_bad_request_gets_its_status_and_flushes_the_rest() {
    use Status::*;
    let stranger = Segment { key: 1, ..at(0, 8) };
    let add = |remote| Operation::Atomic(remote, Atomic::FetchAdd(1));
    // The request and the responder's one receive; then the requester's status, and what the responder sees.
    let cases = [
        (SEND, stranger, at(0, 8), LocalProtection, None, None),
        (SEND, at(0, 40_000), at(0, 8), LocalLength, None, None),
        (add(at(0, 0)), at(0, 4), at(0, 8), LocalLength, None, None),
        (Operation::Invalid, at(0, 8), at(0, 8), LocalOperation, None, None),
        (Operation::Invalidate(1), at(0, 0), at(0, 8), MemoryManagement, None, None),
        (SEND, at(0, 9), at(0, 8), RemoteInvalidRequest, Some(LocalLength), None),
        (SEND, at(0, 8), stranger, RemoteOperation, Some(LocalProtection), None),
        (Operation::Write(stranger, Extra::Immediate(0)), at(0, 8), at(0, 8), RemoteAccess, Some(LocalAccess), None),
        (
            Operation::Write(at(65_000, 0), Extra::None),
            at(0, 600),
            at(0, 8),
            RemoteAccess,
            Some(Flushed),
            Some(Event::AccessError),
        ),
        (Operation::Read(stranger), at(0, 8), at(0, 8), RemoteAccess, Some(Flushed), Some(Event::AccessError)),
        (add(at(4, 0)), at(0, 8), at(0, 8), RemoteInvalidRequest, Some(Flushed), Some(Event::RequestError)),
    ];
    for (operation, data, receive, status, received, event) in cases {
        let (mut a, mut b) = pair(Service::Reliable);
        let untouched = b.chip.memory.clone();
        a.post(operation, &[data]).signalled = false;
        a.post(Operation::Nop, &[]).signalled = false;
        b.expect(&[receive]);
        run(&mut a, &mut b);
        assert_eq!((a.qp.state(), &a.chip.sent[..]), (State::Error, &[Err(status), Err(Flushed)][..]), "{operation:?}");
        assert_eq!(b.lengths(), Vec::from_iter(received.map(Err)), "{operation:?}");
        assert_eq!(b.chip.events, Vec::from_iter(event), "{operation:?}");
        assert!(b.chip.memory == untouched, "{operation:?} changed the responder's memory");
    }
}

#[test]
fn a_qp_without_the_right_refuses_a_good_key() {
    for operation in [
        Operation::Read(at(0, 0)),
        Operation::Write(at(0, 0), Extra::None),
        Operation::Atomic(at(0, 0), Atomic::FetchAdd(1)),
    ] {
        let (mut a, mut b) = pair(Service::Reliable);
        b.qp.attributes.remote = Rights::default();
        a.post(operation, &[at(0, 8)]);
        run(&mut a, &mut b);
        assert_eq!(a.chip.sent, [Err(Status::RemoteAccess)]);
    }
}

#[test]
fn f22_more_reads_than_the_responder_agreed_to_are_an_invalid_request() {
    let (mut a, mut b) = pair(Service::Reliable);
    b.qp.attributes.responder_depth = 1;
    for _ in 0..2 {
        a.post(Operation::Read(at(0, 0)), &[at(0, 8)]);
    }
    run(&mut a, &mut b);
    assert_eq!(a.chip.sent, [Ok(8), Err(Status::RemoteInvalidRequest)]);
}

#[test]
fn a_read_response_of_the_wrong_length_is_a_bad_response() {
    let (mut a, mut b) = pair(Service::Reliable);
    b.qp.attributes.mtu = MTU / 2;
    a.post(Operation::Read(at(0, 0)), &[at(0, MTU)]);
    run(&mut a, &mut b);
    assert_eq!(a.chip.sent, [Err(Status::BadResponse)]);
}

#[test]
fn a_receiver_that_is_not_ready_is_waited_for_as_long_as_it_asks() {
    let (mut a, mut b) = pair(Service::Reliable);
    a.post(SEND, &[]);
    assert_eq!(run(&mut a, &mut b), [0x04, 0x11].repeat(3));
    assert_eq!(a.chip.sent, [Err(Status::RnrRetryExceeded)]);
    assert_eq!(a.chip.now - Instant::ZERO, 2 * Duration::from_micros(640));
    assert_eq!(b.qp.state(), State::ReadyToSend);
}

#[test]
fn a_silent_peer_costs_one_try_and_the_retries() {
    let (mut a, mut b) = pair(Service::Reliable);
    a.post(SEND, &[]);
    assert_eq!(run_over(&mut a, &mut b, Vec::clear), [0x04; 8]);
    assert_eq!(a.chip.sent, [Err(Status::RetryExceeded)]);
    assert_eq!(a.chip.now - Instant::ZERO, 8 * Duration::from_nanos(4096 << 10));
}

#[test]
fn an_error_stops_only_the_send_queue_of_an_unreliable_qp() {
    let (mut a, mut b) = pair(Service::Unreliable);
    a.post(Operation::Read(at(0, 0)), &[at(0, 8)]);
    a.expect(&[at(0, 8)]);
    b.post(SEND, &[at(0, 8)]);
    run(&mut a, &mut b);
    assert_eq!((a.qp.state(), &a.chip.sent[..]), (State::SendError, &[Err(Status::LocalOperation)][..]));
    assert_eq!(a.lengths(), [Ok(8)]);
}

#[test]
fn a_failed_qp_leaves_a_shared_queue_alone_and_says_so_once() {
    let (mut a, _) = pair(Service::Reliable);
    a.qp.attributes.uses_srq = true;
    a.expect(&[]);
    (0..2).for_each(|_| a.qp.fail(&mut a.chip, Some(Event::Fatal)));
    assert_eq!((a.chip.receives.len(), a.chip.events), (1, vec![Event::Fatal, Event::LastWqeReached]));
}

fn armed_pair() -> (End, End) {
    let (mut a, mut b) = pair(Service::Reliable);
    for (side, end) in [(0, &mut a), (1, &mut b)] {
        (end.qp.attributes.alternate, end.qp.attributes.migration) = (Some(path(side, 2)), Migration::Rearm);
    }
    a.post(Operation::Read(at(0, 0)), &[]).signalled = false;
    run(&mut a, &mut b);
    assert_eq!([a.qp.attributes.migration, b.qp.attributes.migration], [Migration::Armed; 2]);
    a.post(Operation::Read(at(0, 0)), &[at(0, 8)]);
    (a, b)
}

#[test]
fn both_ends_migrate_when_the_primary_path_dies() {
    let (mut a, mut b) = armed_pair();
    run_over(&mut a, &mut b, |flight| flight.retain(|(port, _)| port.0 == 2));
    assert_eq!(a.chip.sent, [Ok(8)]);
    assert_eq!([a.chip.events, b.chip.events], [[Event::PathMigrated]; 2]);
}

#[test]
fn a_migration_along_another_path_than_the_alternate_fails() {
    let (mut a, mut b) = armed_pair();
    b.qp.attributes.alternate = Some(Path { destination: Lid(99), ..path(1, 2) });
    a.qp.migrate(&mut a.chip);
    run(&mut a, &mut b);
    assert_eq!((a.chip.sent[0], b.chip.events[0]), (Err(Status::RetryExceeded), Event::PathMigrationFailed));
}
