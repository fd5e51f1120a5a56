//! The order in which a send is written and linked, which only a card that reads ahead can tell.

use super::*;
use crate::timing::{READS_AHEAD, assert_only_caught_with};

#[derive(Clone, Copy)]
enum Part {
    Body,
    Address,
    Size,
}

/// Posts a second send in `steps`, with a barrier after each.
fn post_in_steps(kind: CardKind, timing: bareib_emu::Timing, steps: &[&[Part]]) -> Bench {
    let mut b = connected(kind);
    b.fabric.set_timing(b.card, timing);
    nop(&mut b, 0);
    let wqe = [flags(true).0, data(&b, 8).0].concat();
    let link = Link::to(slot(SEND_QUEUE, 1) as u32).with_opcode(SendOpcode::SEND).with_units(2).with_new_doorbell(true);
    for step in steps {
        for part in *step {
            match part {
                Part::Body => b.poke(slot(SEND_QUEUE, 1), &wqe),
                Part::Address => b.poke(SEND_QUEUE, &link.0[..4]),
                Part::Size => b.poke(SEND_QUEUE + 4, &link.0[4..]),
            }
        }
        b.fabric.barrier(b.card);
    }
    receive(&mut b, 1);
    ring_send(&mut b, 1, link, 1);
    b
}

#[test]
fn h17_a_wqe_must_be_whole_a_barrier_before_its_link_has_a_size() {
    use Part::*;
    for &kind in MTHCA {
        let b = post_in_steps(kind, READS_AHEAD, &[&[Body, Address], &[Size]]);
        assert_eq!((completions(&b).len(), b.rules()), (3, vec![]));
        let wrong: [&[&[Part]]; 3] =
            [&[&[Address], &[Size], &[Body]], &[&[Address], &[Body, Size]], &[&[Body], &[Address, Size]]];
        for steps in wrong {
            assert_only_caught_with(READS_AHEAD, bareib_emu::Rule::Wqe, |timing| post_in_steps(kind, timing, steps));
        }
    }
}
