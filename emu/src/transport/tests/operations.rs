use super::*;

#[test]
fn a_send_is_cut_at_the_mtu_and_crosses_the_seams_of_both_lists() {
    let (mut a, mut b) = pair(Service::Reliable);
    let request = a.post(Operation::Send(Extra::Immediate(7)), &[at(0, 100), at(1000, 498)]);
    request.data.insert(0, Piece::Inline(vec![1, 2, 3]));
    request.solicited = true;
    b.expect(&[at(0, 300), at(2000, 1000)]);
    assert_eq!(run(&mut a, &mut b), [0x00, 0x01, 0x03, 0x11]);
    assert_eq!(
        [b.bytes(0, 300), b.bytes(2000, 301)].concat(),
        [vec![1, 2, 3], a.bytes(0, 100), a.bytes(1000, 498)].concat()
    );
    let arrival = b.chip.received[0].unwrap();
    assert_eq!((arrival.length, arrival.extra, arrival.solicited), (601, Extra::Immediate(7), true));
    assert_eq!(a.chip.sent, [Ok(601)]);
}

#[test]
fn only_a_write_with_immediate_data_takes_a_receive() {
    let (mut a, mut b) = pair(Service::Reliable);
    a.post(Operation::Write(at(500, 0), Extra::None), &[at(0, 512)]).signalled = false;
    a.post(Operation::Write(at(1012, 0), Extra::Immediate(9)), &[at(512, 4)]);
    b.expect(&[]);
    assert_eq!(run(&mut a, &mut b), [0x06, 0x08, 0x0b, 0x11, 0x11]);
    assert_eq!(b.bytes(500, 516), a.bytes(0, 516));
    assert!(matches!(b.chip.received[..], [Ok(Arrival { is_write: true, length: 4, .. })]));
    assert_eq!(a.chip.sent, [Ok(4)]);
}

#[test]
fn f10_empty_reads_and_writes_need_no_key() {
    let (mut a, mut b) = pair(Service::Reliable);
    a.post(Operation::Read(Segment::default()), &[]);
    a.post(Operation::Write(Segment::default(), Extra::None), &[]);
    assert_eq!(run(&mut a, &mut b), [0x0c, 0x0a, 0x10, 0x11]);
    assert_eq!(a.chip.sent, [Ok(0), Ok(0)]);
}

#[test]
fn reads_in_flight_stay_within_the_depth() {
    let (mut a, mut b) = pair(Service::Reliable);
    for index in 0..17 {
        a.post(Operation::Read(at(index * 600, 0)), &[at(index * 600, 600)]);
    }
    assert_eq!(run(&mut a, &mut b)[..7], [0x0c, 0x0c, 0x0c, 0x0c, 0x0d, 0x0e, 0x0f]);
    assert_eq!(a.chip.sent, [Ok(600); 17]);
    assert_eq!(a.bytes(0, 17 * 600), b.bytes(0, 17 * 600));
}

#[test]
fn a_fence_keeps_a_write_from_overtaking_a_read() {
    for fence in [false, true] {
        let (mut a, mut b) = pair(Service::Reliable);
        let before = b.bytes(0, 8);
        a.post(Operation::Read(at(0, 0)), &[at(100, 8)]);
        a.post(Operation::Write(at(0, 0), Extra::None), &[at(200, 8)]).fence = fence;
        run(&mut a, &mut b);
        assert_eq!(a.bytes(100, 8) == before, fence);
    }
}

#[test]
fn atomics_return_the_old_value() {
    let (mut a, mut b) = pair(Service::Reliable);
    b.chip.memory[8..16].copy_from_slice(&40_u64.to_le_bytes());
    let atomics = [
        Atomic::FetchAdd(2),
        Atomic::CompareSwap { compare: 1, swap: 5 },
        Atomic::CompareSwap { compare: 42, swap: 6 },
    ];
    for (index, atomic) in (0..).zip(atomics) {
        a.post(Operation::Atomic(at(8, 0), atomic), &[at(index * 8, 8)]);
    }
    run(&mut a, &mut b);
    assert_eq!(a.bytes(0, 24), [40_u64, 42, 42].map(u64::to_le_bytes).concat());
    assert_eq!(b.bytes(8, 8), 6_u64.to_le_bytes());
}

#[test]
fn a_send_can_invalidate_the_receivers_key() {
    let (mut a, mut b) = pair(Service::Reliable);
    a.post(Operation::Send(Extra::Invalidate(KEY)), &[at(0, 4)]);
    a.post(Operation::Read(at(0, 0)), &[at(0, 4)]);
    b.expect(&[at(0, 4)]);
    run(&mut a, &mut b);
    assert_eq!(b.chip.received[0].unwrap().extra, Extra::Invalidate(KEY));
    assert_eq!(a.chip.sent, [Ok(4), Err(Status::RemoteAccess)]);
}

#[test]
fn a_local_invalidation_waits_for_the_requests_before_it() {
    let (mut a, mut b) = pair(Service::Reliable);
    a.post(Operation::Read(at(0, 0)), &[at(0, 1000)]);
    a.post(Operation::Invalidate(KEY), &[]);
    a.post(SEND, &[at(0, 4)]);
    run(&mut a, &mut b);
    assert_eq!(a.chip.sent, [Ok(1000), Ok(0), Err(Status::LocalProtection)]);
}

#[test]
fn c3_the_first_packet_establishes_a_qp_that_is_only_ready_to_receive() {
    let (mut a, mut b) = pair(Service::Reliable);
    b.qp.start_receiving(FIRST_PSN);
    for _ in 0..2 {
        a.post(Operation::Write(at(0, 0), Extra::None), &[at(0, 4)]);
    }
    run(&mut a, &mut b);
    assert_eq!((a.chip.events, b.chip.events), (vec![], vec![Event::Established]));
}

#[test]
fn a_draining_queue_finishes_what_it_began_and_starts_nothing() {
    let (mut a, mut b) = pair(Service::Reliable);
    a.post(Operation::Write(at(0, 0), Extra::None), &[at(0, 20 * MTU)]);
    a.post(Operation::Nop, &[]);
    assert!(a.qp.work(&mut a.chip));
    a.qp.drain(true);
    run(&mut a, &mut b);
    assert_eq!(
        (a.qp.state(), &a.chip.events[..], a.chip.sent.len()),
        (State::Drained, &[Event::SendQueueDrained][..], 1)
    );
    a.qp.start_sending(None);
    run(&mut a, &mut b);
    assert_eq!(a.chip.sent.len(), 2);
}

#[test]
fn a_datagram_lands_after_room_for_the_global_header_if_its_keys_fit() {
    let (mut a, mut b) = pair(Service::Datagram);
    let to = |qkey| Operation::Datagram { path: path(0, 1), qpn: Qpn(0x41), qkey, extra: Extra::None };
    b.expect(&[at(0, 100)]);
    a.post(to(QKey(1)), &[at(0, 5)]);
    a.post(to(QKey(1 << 31)), &[at(0, 10)]);
    assert_eq!(run(&mut a, &mut b), [0x64, 0x64]);
    assert!(matches!(b.chip.received[..], [Ok(Arrival { length: 50, source_qpn: Qpn(0x40), source: Lid(1), .. })]));
    assert_eq!(b.bytes(40, 10), a.bytes(0, 10));

    a.qp.attributes.path.pkey_index = 1;
    a.post(to(QKEY), &[]);
    run(&mut a, &mut b);
    let info = b.chip.ports[0].info;
    assert_eq!((info.qkey_violations(), info.pkey_violations()), (1, 1));
}
