//! The platform of the unit tests.

use bareib_emu::CardKind;
use bareib_emu::inprocess::{Function, Sim};
use bareib_verbs::Wait;

/// Runs `test` as a task of a simulated machine, whose PCI function allocates its memory.
pub fn simulate(test: impl FnOnce(Wait, &Function)) {
    let sim = Sim::new(1);
    sim.run(async |wait| test(wait, &sim.add_card(CardKind::default())));
}
