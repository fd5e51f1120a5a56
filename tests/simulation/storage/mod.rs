//! Initiators use an appliance with two cards and an NVMe disk, over SRP and NVMe over Fabrics, while its cards, its
//! disk, the fabric and the initiators themselves fail.

mod appliance;
mod audit;
mod bully;
mod card;
mod ledger;
mod mishaps;
mod plants;
mod reference;
mod resources;
mod session;
mod story;
mod subnet;
mod sweeps;
mod worker;
mod world;

use story::play;

use crate::seeds::{Seeds, check_repetition};

type Chronicle = crate::chronicle::Chronicle<Reached, plants::Plant>;

milestones! {
    // The cast.
    TwoCpus, InterruptPin, ReadAhead, NoSharedQueue, ResidentManagers, WriteThrough, FlushBurst, SrpLogin, NvmeLogin,
    // What a card has reported.
    ErrorBuffer, HungCommand, EventOverflow, AllOnes,
    // The disk.
    SlowWrite, BadBlock, DriveCrash, DriveHang, DriveSelfReset, RetriedRequest, TimedOutRequest,
    // The fabric.
    CableFlap, ManagerLost, ManagerTookOver, LostPacket, RepeatedPacket, DelayedPacket,
    // The machines.
    HostCrash, TargetPanic, PowerCut, GreedyInitiator, StallingInitiator, Storm,
    // What initiators have met.
    SessionLost, OtherPort, LoginRefused, CommandFailed, LossReported, HoarderEnded,
    // Task management.
    AbortOfUnknownTag, AbortTask, AbortTaskSet, NvmeAbort, AbortedCommand,
    // The audits.
    CheckedRead, CheckedFlush, SparedWorker,
}

#[test]
fn seeds_pass() {
    Seeds { test: "storage::seeds_pass", play: |seed, narrates| play(seed, None, narrates).0 }.check(0..54);
}

#[test]
fn one_seed_gives_one_run() {
    check_repetition(2, |seed| play(seed, None, false));
}
