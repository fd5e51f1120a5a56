//! Follows the machines of a session to their end.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bareib_setup::progress;

use super::boot::Running;
use super::terminal::Keyboard;
use super::{Output, Session};
use crate::linux::log;
use crate::{Cause, Event, Exit, Lab, MachineId};

/// How long Linux may take to reach its script. Its own waits are shorter, and say what is wrong.
const START_LIMIT: Duration = Duration::from_secs(600);

/// How soon the keyboard's escape is noticed.
const PATIENCE: Duration = Duration::from_millis(100);

pub(super) fn supervise(session: &Session, running: Running, output: Output<'_>) -> Result<u8> {
    let Running { lab, target, peer, streams } = running;
    let terminal = streams.as_ref().filter(|_| session.script.is_none()).map(|[terminal, _]| terminal.try_clone());
    let (now, lost_output) = (Instant::now(), OnceLock::new());
    let supervisor = Supervisor {
        lab,
        target,
        peer,
        session,
        lost_output: &lost_output,
        deadline: session.limit.and_then(|limit| now.checked_add(limit)),
        start_deadline: session.peer.is_linux().then_some(now + START_LIMIT),
        terminal: terminal.transpose()?,
        keyboard: None,
        status: None,
        target_passed: false,
    };
    // The copies end when the supervisor drops the lab, and with it QEMU's ends of the streams.
    let status = thread::scope(|scope| {
        for (stream, sink) in streams.into_iter().flatten().zip([output.stdout, output.stderr]) {
            scope.spawn(|| copy(stream, sink).map_err(|error| lost_output.set(error)));
        }
        supervisor.run(output.console)
    });
    lost_output.into_inner().map_or(status, |error| Err(error).context("cannot write the peer's output"))
}

/// Copies the bytes as they come. Only the sink can fail: the stream just ends.
fn copy(mut stream: UnixStream, sink: &mut dyn Write) -> io::Result<()> {
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = stream.read(&mut buffer) {
        sink.write_all(&buffer[..length])?;
        sink.flush()?;
    }
    Ok(())
}

struct Supervisor<'a> {
    lab: Lab,
    target: MachineId,
    peer: MachineId,
    session: &'a Session,
    lost_output: &'a OnceLock<io::Error>,
    deadline: Option<Instant>,
    start_deadline: Option<Instant>,
    /// Where keys go once the shell has started.
    terminal: Option<UnixStream>,
    keyboard: Option<Keyboard>,
    status: Option<u8>,
    target_passed: bool,
}

impl Supervisor<'_> {
    fn run(mut self, console: &mut dyn FnMut(&str, &str)) -> Result<u8> {
        loop {
            match self.status {
                Some(0) if self.session.await_target && !self.target_passed => {}
                Some(status) => return self.lab.finish().map(|()| status),
                None if self.is_abandoned() => self.status = Some(0),
                None => {}
            }
            if self.deadline.into_iter().chain(self.start_deadline).any(|deadline| Instant::now() > deadline) {
                return Err(self.lab.failure(Cause::TimedOut).into());
            }
            match self.lab.poll(PATIENCE)? {
                Some(Event::Line(machine, line)) => {
                    console(self.lab.name(machine), &line);
                    self.hear(machine, log::message(&line))?;
                }
                Some(Event::Exit(machine, exit)) => self.bury(machine, exit)?,
                None => {}
            }
        }
    }

    /// Whether the user has left, or whoever read the output.
    fn is_abandoned(&self) -> bool {
        self.keyboard.as_ref().is_some_and(Keyboard::escaped) || self.lost_output.get().is_some()
    }

    fn hear(&mut self, machine: MachineId, message: &str) -> Result<()> {
        let Some(words) = message.strip_prefix("lab: ") else { return Ok(()) };
        if let Some(reason) = words.strip_prefix("failed: ") {
            let cause = Cause::GaveUp(self.lab.name(machine).to_owned(), reason.to_owned());
            return Err(self.lab.failure(cause).into());
        } else if let Some(status) = words.strip_prefix("exit ").and_then(|status| status.parse().ok()) {
            self.status = self.status.or((machine == self.peer).then_some(status));
        } else if words != "started" {
            self.lab.grant(machine, words);
        } else if machine == self.peer {
            self.start_deadline = None;
            if let Some(terminal) = self.terminal.take() {
                progress("this is a shell in the peer; `exit` or Ctrl-] ends the lab");
                self.keyboard = Some(Keyboard::connect(terminal)?);
            }
        }
        Ok(())
    }

    fn bury(&mut self, machine: MachineId, exit: Exit) -> Result<()> {
        if self.lab.ends_rehearsal(machine, &exit)? {
            return Ok(());
        }
        match exit {
            Exit::Passed if machine == self.target => self.target_passed = true,
            // Only a request of the peer stops it.
            Exit::Stopped if machine == self.target => {}
            Exit::Passed | Exit::PoweredOff if machine == self.peer && self.session.script.is_none() => {
                self.status = Some(0);
            }
            _ => return Err(self.lab.ended(machine, exit).into()),
        }
        Ok(())
    }
}
