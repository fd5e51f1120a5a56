//! Following one machine to its end, and judging a case of a test image.

use std::time::Instant;

use anyhow::Result;

use super::{CHECK_INTERVAL, Cause, Event, Exit, Failure, Lab, MachineId};

impl Lab {
    /// Follows `machine` to its end, and carries out what any guest asks of the lab. `console` takes every line.
    ///
    /// The deadline, a violation and a bad end of another machine are failures.
    pub fn follow(
        &mut self,
        machine: MachineId,
        deadline: Option<Instant>,
        mut console: impl FnMut(MachineId, &str),
    ) -> Result<Exit, Failure> {
        loop {
            let event = match deadline {
                Some(deadline) => Some(self.next_event(deadline)?),
                None => self.poll(CHECK_INTERVAL)?,
            };
            match event {
                Some(Event::Line(from, line)) => {
                    console(from, &line);
                    if let Some(request) = line.strip_prefix("lab: ") {
                        self.grant(from, request);
                    }
                }
                Some(Event::Exit(from, exit)) if from == machine => return Ok(exit),
                Some(Event::Exit(_, Exit::Passed | Exit::Stopped)) | None => {}
                Some(Event::Exit(from, exit)) => return Err(self.ended(from, exit)),
            }
        }
    }

    /// [Follows](Self::follow) a machine that runs `case`, and ends the run. It is an error unless the case passes.
    ///
    /// To pass, the guest must both say so on its console and report success through the exit port.
    pub fn judge(
        mut self,
        machine: MachineId,
        case: &str,
        deadline: Instant,
        mut console: impl FnMut(MachineId, &str),
    ) -> Result<()> {
        let (verdict, mut was_given) = (format!("passed {case}"), false);
        let exit = self.follow(machine, Some(deadline), |from, line| {
            // The case may have left a line unfinished.
            was_given |= from == machine && line.ends_with(&verdict);
            console(from, line);
        })?;
        match exit {
            Exit::Passed if was_given => self.finish(),
            Exit::Passed => Err(self.failure(Cause::Unfinished(self.name(machine).to_owned(), verdict)).into()),
            _ => Err(self.ended(machine, exit).into()),
        }
    }
}
