//! Cards that fetch early and answer late, and the mistakes that only they can catch.

use std::ops::Range;

use bareib_emu::{CardKind, Fabric, Rule, Timing};
use bareib_mlx4_layout::registers::*;
use bareib_mlx4_layout::*;
use bareib_verbs::time::Duration;

use crate::bench::*;
use crate::infinihost;

pub const READS_AHEAD: Timing = Timing { early_start: 0.0, lateness: 0.0, ..Timing::AWKWARD };
const ALWAYS_LATE: Timing = Timing { lateness: 1.0, ..Timing::AWKWARD };

/// The parts of a WQE of two chunks.
const OWNER_WORD: Range<usize> = 0..4;
const FIRST: Range<usize> = 4..64;
const STAMP_WORD: Range<usize> = 64..68;
const SECOND: Range<usize> = 68..96;
const IN_ORDER: &[&[Range<usize>]] = &[&[FIRST, SECOND], &[STAMP_WORD], &[OWNER_WORD]];

/// Runs `mistake` on a prompt card, which must let it pass, and on one with `timing`.
pub fn assert_only_caught_with(timing: Timing, rule: Rule, mistake: impl Fn(Timing) -> Bench) {
    assert_eq!(mistake(Timing::default()).fabric.violations(), []);
    assert_eq!(mistake(timing).rules().first(), Some(&rule));
}

fn connected(kind: CardKind, timing: Timing) -> Bench {
    let mut bench = Bench::open(kind);
    bench.fabric.set_timing(bench.card, timing);
    bench.connect(qp_context());
    bench
}

/// Writes a send in `steps`, with a barrier after each, for a receive that is waiting. It rings no doorbell.
fn write_in_steps(mut bench: Bench, steps: &[&[Range<usize>]]) -> Bench {
    let (from, into) = (bench.anywhere(DATA, 1), bench.anywhere(DATA + 8, 5));
    bench.poke(RECEIVE_QUEUE, &into.0);
    bench.poke(RECEIVE_RECORD, &ReceiveRecord::new().with_posted(1).0);
    let wqe = [&signalled(SendOpcode::SEND).with_units(6).0, [from.0; 5].as_flattened()].concat();
    for step in steps {
        step.iter().for_each(|part| bench.poke(SEND_QUEUE + part.start as u64, &wqe[part.clone()]));
        bench.fabric.barrier(bench.card);
    }
    bench
}

fn rung(mut bench: Bench) -> Bench {
    bench.ring(UAR);
    bench
}

fn assert_order_is_caught(steps: &[&[Range<usize>]]) {
    for &kind in MLX4 {
        assert_only_caught_with(READS_AHEAD, Rule::Wqe, |timing| rung(write_in_steps(connected(kind, timing), steps)));
    }
}

#[test]
fn h17_a_wqe_that_is_written_in_order_may_start_before_its_doorbell() {
    for &kind in MLX4 {
        for (early_start, completions) in [(0.0, 0), (1.0, 2)] {
            let bench = write_in_steps(connected(kind, Timing { early_start, ..READS_AHEAD }), IN_ORDER);
            assert_eq!(bench.completions().len(), completions);
            let bench = rung(bench);
            assert_eq!((bench.completions().len(), bench.rules()), (2, vec![]));
        }
    }
}

#[test]
fn h17_the_owner_word_before_the_segments() {
    assert_order_is_caught(&[&[OWNER_WORD], &[FIRST, SECOND], &[STAMP_WORD]]);
}

#[test]
fn h17_no_barrier_before_the_owner_word() {
    assert_order_is_caught(&[&[SECOND], &[STAMP_WORD], &[FIRST, OWNER_WORD]]);
    assert_order_is_caught(&[&[FIRST, SECOND], &[STAMP_WORD, OWNER_WORD]]);
}

#[test]
fn h17_a_stamp_that_goes_before_its_chunk_is_whole() {
    assert_order_is_caught(&[&[FIRST, STAMP_WORD], &[SECOND], &[OWNER_WORD]]);
    assert_order_is_caught(&[&[FIRST, STAMP_WORD, SECOND], &[OWNER_WORD]]);
}

#[test]
fn h17_a_stamp_that_comes_only_just_before_the_doorbell() {
    let last_in_reach = SEND_QUEUE + PREFETCH_SIZE as u64 + WQE_CHUNK as u64;
    for &kind in MLX4 {
        assert_only_caught_with(READS_AHEAD, Rule::Wqe, |timing| {
            let mut bench = connected(kind, timing);
            bench.poke(last_in_reach, &[0; 4]);
            let mut bench = write_in_steps(bench, IN_ORDER);
            bench.poke(last_in_reach, &STAMP);
            rung(bench)
        });
    }
}

fn open(kind: CardKind, timing: Timing) -> Bench {
    let mut bench = if MLX4.contains(&kind) { Bench::open(kind) } else { infinihost::open(kind) };
    bench.fabric.set_timing(bench.card, timing);
    bench
}

fn pass(bench: &mut Bench, time: Duration) {
    bench.fabric.advance(bench.fabric.now() + time);
}

#[test]
fn h6_a_command_that_is_not_waited_for() {
    for &kind in CardKind::ALL {
        assert_only_caught_with(ALWAYS_LATE, Rule::CommandOrder, |timing| {
            let mut bench = open(kind, timing);
            (0..2).for_each(|_| bench.start(CommandControl::new().with_opcode(Opcode::NOP), 0, 0));
            bench
        });
    }
}

#[test]
fn a_mailbox_that_is_used_again_before_its_command_has_ended() {
    for &kind in CardKind::ALL {
        assert_only_caught_with(ALWAYS_LATE, Rule::ReservedBit, |timing| {
            let mut bench = open(kind, timing);
            bench.poke(INBOX, &SetPort::new().0);
            bench.start(CommandControl::new().with_opcode(Opcode::SET_PORT), 1, INBOX);
            bench.poke(INBOX, &[0xff; 64]);
            pass(&mut bench, ALWAYS_LATE.max_delay);
            bench
        });
    }
}

#[test]
fn an_event_and_its_interrupt_arrive_in_time_or_before_the_answer_to_a_read() {
    for &kind in CardKind::ALL {
        let mut bench = open(kind, ALWAYS_LATE);
        let arrived = |bench: &Bench| (bench.events().len(), bench.interrupts());
        bench.fabric.raise_event(bench.card, Eqe::new());
        assert_eq!(arrived(&bench), (0, 0));
        while let Some(next) = bench.fabric.next_deadline() {
            bench.fabric.advance(next);
            assert_ne!(arrived(&bench), (0, 1), "the interrupt has overtaken its event");
        }
        bench.fabric.raise_event(bench.card, Eqe::new());
        assert_eq!(arrived(&bench), (1, 1));
        bench.read(COMMAND_CONTROL);
        assert_eq!(arrived(&bench), (2, 1));
    }
}

#[test]
fn a_completion_comes_after_its_doorbell_has_returned() {
    for &kind in CardKind::ALL {
        let mut bench = if MLX4.contains(&kind) { Bench::connected(kind) } else { infinihost::connected(kind) };
        bench.fabric.set_timing(bench.card, ALWAYS_LATE);
        if MLX4.contains(&kind) {
            bench.post(signalled(SendOpcode::NOP), &[])
        } else {
            infinihost::nop(&mut bench, 0)
        }
        assert_eq!(bench.completions().len(), 0);
        pass(&mut bench, ALWAYS_LATE.max_delay);
        assert_eq!(bench.completions().len(), 1);
    }
}

#[test]
fn a_card_that_is_added_later_starts_at_the_fabrics_time() {
    let mut fabric = Fabric::new(0);
    fabric.advance(fabric.now() + Duration::from_secs(1));
    let mut bench = Bench::in_fabric(fabric, CardKind::ConnectX3);
    bench.fabric.set_timing(bench.card, ALWAYS_LATE);
    bench.start(CommandControl::new().with_opcode(Opcode::NOP), 0, 0);
    assert!(bench.fabric.next_deadline() > Some(bench.fabric.now()));
}

#[test]
fn the_firmware_takes_as_long_to_start_as_a_real_one() {
    for (&kind, milliseconds) in MLX4.iter().zip([650, 650, 2700, 2700]) {
        let mut bench = Bench::of(kind);
        bench.ok(Opcode::MAP_FA, 1, block(0, FIRMWARE_AREA, 11));
        bench.fabric.set_timing(bench.card, ALWAYS_LATE);
        assert_eq!(bench.plain(Opcode::RUN_FW, 0, 0, 0), None);
        for (time, busy) in [(Duration::from_millis(milliseconds), true), (ALWAYS_LATE.max_delay, false)] {
            pass(&mut bench, time);
            assert_eq!(CommandControl(bench.read(COMMAND_CONTROL)).go(), busy);
        }
    }
}
