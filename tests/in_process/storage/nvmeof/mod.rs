//! The NVMe over Fabrics target.

mod bad_input;
mod connect;
mod controller;
mod data;
mod limits;
mod logs;
mod range_locks;
mod reservation;
mod scan;
mod stalled_disk;
mod write_through;

use bareib_emu::CardKind;
use bareib_storage::nvmeof::Portal;
use bareib_test_support::nvmeof::{ADDRESS, NvmeSession};
use bareib_verbs::{PortNumber, Wait};

use super::appliance::{RAM, SLOW};
use super::{Appliance, Options, on_card};
use crate::fixture::Pair;

fn options(shared: bool) -> Options {
    let mut options = Options::sharing(shared);
    options.service.nvme.portals.extend([Portal::new(PortNumber(1), ADDRESS)]);
    options
}

/// Runs `test` with a controller and one I/O queue, and checks that they leave nothing behind.
fn with_session_on(kind: CardKind, options: &Options, test: impl AsyncFn(Wait, &Pair<'_>, Appliance, &NvmeSession)) {
    on_card(kind, options, async |wait, pair, appliance| {
        let session = NvmeSession::start(wait, pair.a, pair.b).await;
        test(wait, pair, appliance, &session).await;
        drop(session);
        appliance.assert_idle(wait, 0).await;
    });
}

fn with_session(test: impl AsyncFn(Wait, &Pair<'_>, Appliance, &NvmeSession)) {
    with_session_on(CardKind::default(), &options(true), test);
}
