//! Mistakes that are planted in the real drivers, for the model to catch.

use bareib_emu::inprocess::{Function, Halt, Sim};
use bareib_emu::usage::Recorder;
use bareib_emu::{CardKind, Rule, Timing};
use bareib_mlx4_layout::registers::{COMMAND, COMMAND_CONTROL, CONTROL_BAR};
use bareib_mlx4_layout::{CommandControl, CommandRegister, Opcode};
use bareib_verbs::platform::{PAGE_SIZE, Platform};
use bareib_verbs::{Inline, Outcome, QpKind, SendRequest};

use crate::fixture::{End, Pair, open};

/// Runs a command behind the back of an idle driver. The card stays prompt afterwards.
pub fn command_by_hand(sim: &Sim, function: Function, opcode: Opcode, modifier: u8, output: u64) {
    sim.fabric(|fabric| {
        let card = function.card();
        fabric.set_timing(card, Timing::default());
        // What follows is not the driver's doing, so the witness is not to see it.
        fabric.record_usage(&Recorder::default());
        // The first look after a command may be stale.
        let [_, last] = [(); 2].map(|()| fabric.read_bar(card, CONTROL_BAR, COMMAND_CONTROL as u64, 4) as u32);
        let toggle = CardKind::MLX4.contains(&fabric.kind(card)) && !CommandControl(last.to_le_bytes()).toggle();
        let control =
            CommandControl::new().with_go(true).with_toggle(toggle).with_opcode(opcode).with_modifier(modifier);
        let register = CommandRegister::new().with_output(output).with_control(control);
        for (word, offset) in register.0.as_chunks().0.iter().zip((COMMAND as u64..).step_by(4)) {
            fabric.write_bar(card, CONTROL_BAR, offset, 4, u32::from_le_bytes(*word).into());
        }
    });
}

fn broken_rule(outcome: Result<(), Halt>) -> Option<Rule> {
    outcome.err().map(|halt| match halt {
        Halt::Violation(violation) => violation.rule,
        other => panic!("{other}"),
    })
}

#[test]
fn h17_a_driver_without_its_barriers_is_caught_only_by_a_card_that_reads_ahead() {
    for &kind in CardKind::ALL {
        let rules = [false, true].map(|reads_ahead| {
            let sim = Sim::new(1);
            broken_rule(sim.try_run(async |wait| {
                let (functions, timing) =
                    ([(); 2].map(|()| sim.add_card(kind)), Timing { reads_ahead, ..Timing::AWKWARD });
                functions.iter().for_each(|function| sim.fabric(|fabric| fabric.set_timing(function.card(), timing)));
                let pair = Pair::of(wait, &sim, functions).await;
                let (a, b) = (End::new(wait, pair.a).await, End::new(wait, pair.b).await);
                let ((qp, _peer), region) = (a.connect(wait, &b, QpKind::Rc).await, b.region(wait, 64).await);
                sim.lose_barriers();
                for _ in 0..2 {
                    qp.post_send([SendRequest::write(Inline(b"in any order"), region.remote())]).unwrap();
                    assert_eq!(a.outcome(wait).await, Ok(Outcome::Written));
                }
            }))
        });
        assert_eq!(rules, [None, Some(Rule::Wqe)], "on {kind}");
    }
}

#[test]
fn dma_to_memory_that_was_given_back_is_caught() {
    for &kind in CardKind::ALL {
        let rules = [false, true].map(|frees| {
            let sim = Sim::new(1);
            broken_rule(sim.try_run(async |wait| {
                let function = sim.add_card(kind);
                open(wait, function).await;
                let block = function.allocate(wait, PAGE_SIZE, PAGE_SIZE).unwrap();
                let mailbox = block.address.0;
                if frees {
                    #[expect(unsafe_code, reason = "frees a mailbox as no driver would")]
                    // SAFETY: only the model touches it afterwards, which finds it gone.
                    unsafe {
                        function.free(wait, block)
                    };
                }
                command_by_hand(&sim, function, Opcode::QUERY_FW, 0, mailbox);
            }))
        });
        assert_eq!(rules, [None, Some(Rule::Dma)], "on {kind}");
    }
}
