//! The storage targets, against initiators that can do anything.

mod appliance;
mod catalog;
mod initiator;
mod misuse;
mod nvme;
mod nvmeof;
mod scsi;
mod srp;

use appliance::{Appliance, Options};
use bareib_emu::CardKind;
use bareib_verbs::Wait;

use crate::fixture::{Pair, simulate, with_pair};

/// Runs `test` on each kind of card, with the target on node `b`.
pub fn with_target(options: impl Fn() -> Options, test: impl AsyncFn(Wait, &Pair<'_>, Appliance)) {
    with_pair(async |wait, pair| test(wait, pair, Appliance::start(wait, pair.b, &options()).await).await);
}

/// The same on one card of each mode, with a shared receive queue and without.
pub fn with_each_mode(test: impl AsyncFn(Wait, &Pair<'_>, Appliance)) {
    for kind in [CardKind::Tavor, CardKind::Arbel, CardKind::ConnectX3] {
        for shared in [true, false] {
            println!("on {kind}, sharing receives: {shared}");
            on_card(kind, &Options::sharing(shared), &test);
        }
    }
}

/// The same on one card, for what does not depend on it.
pub fn on_card(kind: CardKind, options: &Options, test: impl AsyncFn(Wait, &Pair<'_>, Appliance)) {
    simulate(async |wait, sim| {
        let pair =
            Pair::of(wait, sim, [sim.add_card(kind), sim.add_machine().with_cpus(options.cpus).add_card(kind)]).await;
        test(wait, &pair, Appliance::start(wait, pair.b, options).await).await;
    });
}
