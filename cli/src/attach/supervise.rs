//! Follows the user's QEMU to its end. Nothing here has a time limit, and a violation does not end the run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use bareib_setup::progress;
use serde_json::json;

use super::guest::Guest;
use crate::{Event, Lab, MachineId};

/// How soon a violation, a stop or QEMU's end is noticed.
const PATIENCE: Duration = Duration::from_millis(20);
/// More would bury the guest's console.
const SHOWN_VIOLATIONS: usize = 10;

/// Gives QEMU's exit status, and whether there was a violation.
pub(super) fn supervise(
    lab: &mut Lab,
    mut guest: Guest,
    stopped: &AtomicBool,
    appliance: Option<MachineId>,
    console: &mut dyn FnMut(&str),
) -> Result<(u8, bool)> {
    let (mut shown, mut waits) = (0, false);
    loop {
        let status = guest.status()?;
        match lab.receive(PATIENCE)? {
            Some(Event::Line(_, line)) => console(&line),
            Some(Event::Exit(machine, exit)) => return Err(lab.ended(machine, exit).into()),
            None => {}
        }
        let new: Vec<_> = lab
            .fabric()
            .with(|fabric| fabric.violations().iter().take(SHOWN_VIOLATIONS + 1).skip(shown).cloned().collect());
        for violation in new {
            shown += 1;
            match shown {
                ..=SHOWN_VIOLATIONS => progress(format_args!("violation: {violation}")),
                _ => progress("further violations go only to the --trace"),
            }
        }
        if let Some(status) = status {
            return Ok((status, shown > 0));
        }
        if let Some(appliance) = appliance.filter(|_| waits != stopped.load(Ordering::Relaxed)) {
            waits = !waits;
            lab.monitor(appliance).execute(if waits { "stop" } else { "cont" }, json!({}))?;
            console(if waits { "(stopped with the guest)" } else { "(running again)" });
        }
    }
}
