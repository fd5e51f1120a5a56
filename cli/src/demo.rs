//! Two unikernels on one switch: what `bareib demo` does.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use bareib_setup::Qemu;

use crate::{CardKind, Event, Exit, Lab, Machine, Wiring, images};

const ROLES: [&str; 2] = ["server", "client"];

/// Far more than the demo needs, even on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// Boots the demo image as a server and as a client, and succeeds if both do.
///
/// `console` takes the role of a guest and a line that it printed.
pub fn demo(qemu: Qemu, card: CardKind, pcap: Option<&Path>, mut console: impl FnMut(&str, &str)) -> Result<()> {
    let image = images::find("demo")?;
    let mut lab = Lab::new(qemu)?;
    pcap.map(|path| lab.capture(path)).transpose()?;
    let image = lab.store("demo", image)?;
    for role in ROLES {
        lab.boot(Machine::new(role, &image).card(card).append(format!("role={role}")))?;
    }
    lab.wire(Wiring::Switch, 1)?;

    let deadline = Instant::now() + TIME_LIMIT;
    let mut running = ROLES.len();
    while running > 0 {
        match lab.next_event(deadline)? {
            Event::Line(machine, line) => {
                console(lab.name(machine), &line);
                if let Some(request) = line.strip_prefix("lab: ") {
                    lab.grant(machine, request);
                }
            }
            Event::Exit(_, Exit::Passed) => running -= 1,
            Event::Exit(machine, exit) => return Err(lab.ended(machine, exit).into()),
        }
    }
    lab.finish()
}
