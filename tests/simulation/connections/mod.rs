//! Two machines call each other while the fabric loses, repeats and delays packets, devices come and
//! go, and identifiers and queue pairs are destroyed under the code that uses them.

mod audit;
mod calls;
mod end;
mod link;
mod listeners;
mod node;
mod plants;
mod run;
mod story;
mod tap;

use story::play;

use crate::seeds::{Seeds, check_repetition};

type Id = bareib_cm::IdRef<crate::Hca>;

milestones! {
    ManagedSubnet, InterruptPin,
    // The fabric.
    LostMessage, RepeatedMessage, DelayedMessage, LostData, RepeatedData, DelayedData, Blackout,
    // The machines.
    Reboot, Unregistered, Closed, CardFailed,
    // The application.
    DirectConnection, QueuedConnection, AwaitedConnection, UnreliableConnection, Redial,
    Cancelled, Destroyed, Retired, RetiredInHandler, QpRetiredInUse, TableFull,
    // The protocol.
    Delayed, RejectedByPeer, RejectedUnheard, RejectedStale, PeerGaveUp, TimedOut, EstablishedByData,
    DisconnectRequest, Disconnected, DisconnectUnanswered, CrossedDisconnects, TimewaitExit,
    Resolved, ResolveRefused, DeviceRemoved,
    // The audits.
    Received, BothConnected, PeerLostItsDevice, FarewellsLost,
}

#[test]
fn seeds_pass() {
    Seeds { test: "connections::seeds_pass", play: |seed, narrates| play(seed, None, narrates).tally }.check(0..400);
}

#[test]
fn one_seed_gives_one_run() {
    check_repetition(12, |seed| play(seed, None, false));
}
