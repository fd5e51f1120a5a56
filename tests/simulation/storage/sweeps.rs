//! Fails each allocation and each firmware command in turn, over a start, logins, I/O, logouts and a stop.
//!
//! A "seed" here is a place in the list of all such faults on all cards.

use std::sync::OnceLock;

use bareib_emu::{CardKind, CommandFault};
use bareib_hca_layout::CommandStatus;
use bareib_storage::Protocol;
use bareib_verbs::time::Duration;

use super::Chronicle;
use super::appliance::Appliance;
use super::story::{Story, stage};
use super::world::Cast;
use crate::leak;
use crate::seeds::Seeds;
use crate::tally::Tally;

/// A plain `cargo test` takes one fault in so many.
const STRIDE: usize = 97;
const SWEEPS: Seeds<Reached> = Seeds { test: "storage::sweeps::seeds_pass", play };

milestones! { FailedAllocation, FailedCommand, HungCommand }

/// A card, what goes wrong on it, and how many of that kind go right before.
type Case = (CardKind, Reached, u64);

/// Runs a story on one card, with a host for each protocol. Up to the fault, it is the same for all.
fn on_card(kind: CardKind, narrates: bool, tell: impl AsyncFnOnce(Story<'_>)) {
    let cast = Cast {
        cards: vec![(kind, false)],
        cpus: 2,
        uses_pin: false,
        reads_ahead: false,
        disk_time_out: Duration::from_secs(15),
        write_back: true,
        has_flush_bursts: false,
        hosts: [Protocol::Srp, Protocol::Nvme].map(|protocol| (CardKind::Sinai, protocol)).to_vec(),
        has_resident_managers: false,
    };
    stage(0, leak(Chronicle::new(0, None, narrates)), cast, tell);
}

impl Story<'_> {
    async fn whole_life(self) {
        Appliance::boot(self.world);
        let idle = self.rest().await;
        self.prove().await;
        self.check_idle(&idle).await;
        self.stop().await;
    }

    /// How many allocations and commands there have been.
    fn steps(self) -> (u64, u64) {
        let card = self.world.functions.borrow()[0].card();
        (self.world.machine().allocations() as u64, self.sim.fabric(|fabric| fabric.activity(card).commands))
    }
}

fn cases() -> &'static [Case] {
    static CASES: OnceLock<Vec<Case>> = OnceLock::new();
    CASES.get_or_init(|| {
        let mut cases = Vec::new();
        for &kind in CardKind::ALL {
            on_card(kind, false, async |story| {
                story.whole_life().await;
                let (allocations, commands) = story.steps();
                let counts = [
                    (Reached::FailedAllocation, allocations),
                    (Reached::FailedCommand, commands),
                    (Reached::HungCommand, commands),
                ];
                cases.extend(
                    counts.into_iter().flat_map(|(fault, count)| (0..count).map(move |step| (kind, fault, step))),
                );
            });
        }
        cases
    })
}

fn play(seed: u64, narrates: bool) -> Tally<Reached> {
    let count = cases().len();
    let (kind, fault, step) = *cases().get(seed as usize).unwrap_or_else(|| panic!("there are only {count} cases"));
    on_card(kind, narrates, async |story| {
        let (world, card) = (story.world, story.world.functions.borrow()[0].card());
        world.tell(format_args!("{fault:?} {step} on {kind}"));
        let fail = |fault| story.sim.fabric(|fabric| fabric.fail_command_after(card, step, fault));
        match fault {
            Reached::FailedAllocation => world.machine().fail_allocation(step as usize),
            Reached::FailedCommand => fail(CommandFault::Fail(CommandStatus::INTERNAL_ERROR)),
            _ => fail(CommandFault::Hang),
        }
        story.whole_life().await;
        let (allocations, commands) = story.steps();
        assert!(
            step < if fault == Reached::FailedAllocation { allocations } else { commands },
            "the fault never struck"
        );
        // Whichever step has failed, even the last, the same card serves again with no reboot.
        world.reference.borrow_mut().reboot();
        story.whole_life().await;
    });
    let mut tally = Tally::default();
    [Reached::Seed, fault].into_iter().for_each(|reached| tally.add(reached, 1));
    tally
}

#[test]
fn seeds_pass() {
    SWEEPS.check((0..cases().len() as u64).step_by(STRIDE));
}

#[test]
#[ignore = "it takes minutes"]
fn every_step_can_fail() {
    SWEEPS.run(0..cases().len() as u64);
}
