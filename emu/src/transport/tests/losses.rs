use super::*;

#[test]
fn a_gap_is_reported_once_and_resent_without_a_time_out() {
    let (mut a, mut b) = pair(Service::Reliable);
    a.post(Operation::Write(at(0, 0), Extra::None), &[at(0, 4 * MTU)]);
    let mut once = true;
    let opcodes = run_over(&mut a, &mut b, |flight| drop(std::mem::take(&mut once).then(|| flight.remove(1))));
    assert_eq!(opcodes, [0x06, 0x07, 0x07, 0x08, 0x11, 0x07, 0x07, 0x08, 0x11]);
    assert_eq!((a.chip.now, a.bytes(0, 1024)), (Instant::ZERO, b.bytes(0, 1024)));
}

#[test]
fn an_unreliable_connection_loses_the_message_and_keeps_the_receive() {
    let (mut a, mut b) = pair(Service::Unreliable);
    a.post(SEND, &[at(0, 3 * MTU)]);
    a.post(SEND, &[at(1000, 10)]);
    b.expect(&[at(0, 1000)]);
    run_over(&mut a, &mut b, |flight| flight.retain(|(_, packet)| packet.bth.opcode() != 0x21));
    assert_eq!((a.chip.sent.len(), b.lengths()), (2, vec![Ok(10)]));
    assert_eq!(b.bytes(0, 10), a.bytes(1000, 10));
}

#[test]
fn every_operation_happens_exactly_once_under_loss_duplication_and_reordering() {
    const COUNTER: u64 = 60_000;
    for seed in 0..300 {
        let (mut random, (mut a, mut b)) = (fastrand::Rng::with_seed(seed), pair(Service::Reliable));
        b.chip.memory[COUNTER as usize..][..8].fill(0);
        let (mut spans, mut sends, mut adds) = (Vec::new(), Vec::new(), Vec::new());
        for address in (0..40).map(|index| index * 1400) {
            let span = at(address, random.u32(1..1400));
            let (operation, data) = match random.u8(..4) {
                0 => (SEND, span),
                1 => (Operation::Write(span, Extra::None), span),
                2 => (Operation::Read(span), span),
                _ => (Operation::Atomic(at(COUNTER, 0), Atomic::FetchAdd(1)), at(address, 8)),
            };
            a.post(operation, &[data]).fence = random.u8(..8) == 0;
            if operation == SEND {
                b.expect(&[span]);
                sends.push(Ok(span.length));
            }
            if matches!(operation, Operation::Atomic(..)) { adds.push(address) } else { spans.push(span) }
        }
        let mut late = [Flight::new(), Flight::new()];
        run_over(&mut a, &mut b, |flight| {
            late.reverse();
            let overdue = std::mem::take(&mut late[0]);
            for packet in std::mem::take(flight) {
                match random.u8(..100) {
                    0..5 => {}
                    5..10 => flight.extend([packet.clone(), packet]),
                    10..15 => late[0].push(packet),
                    _ => flight.push(packet),
                }
            }
            flight.extend(overdue);
        });
        assert!(a.chip.sent.len() == 40 && a.chip.sent.iter().all(Result::is_ok), "seed {seed}: {:?}", a.chip.sent);
        assert_eq!(b.lengths(), sends, "seed {seed}");
        for Segment { address, length, .. } in spans {
            assert!(
                a.bytes(address as usize, length as usize) == b.bytes(address as usize, length as usize),
                "seed {seed}"
            );
        }
        for (count, address) in (0_u64..).zip(adds) {
            assert_eq!(a.bytes(address as usize, 8), count.to_le_bytes(), "seed {seed}");
        }
    }
}
