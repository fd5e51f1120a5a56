//! What a guest asks of the host on its console: faults, and a word with the target.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{Event, Exit, Lab, MachineId};

/// How long the target's console may be silent before the next line in the queue is typed.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// Who gets the answer to a request.
#[derive(Clone)]
struct Requester {
    machine: MachineId,
    /// What starts each line of the answer: the request's tag and a space, or nothing.
    prefix: String,
}

/// A line for the target's console. Its answers have no tags, so only the first in the queue has been typed.
pub(super) struct ConsoleRequest {
    requester: Requester,
    target: MachineId,
    line: String,
    has_echoed: bool,
    deadline: Instant,
}

impl Lab {
    /// Carries out what a guest printed after `lab: `, and answers on its console with `done` or a refusal.
    ///
    /// If the request starts with a tag, which is a word that starts with `@`, so does each line of the answer.
    pub fn grant(&mut self, machine: MachineId, request: &str) {
        let (prefix, request) = match request.split_once(' ').unwrap_or((request, "")) {
            (tag, rest) if tag.starts_with('@') => (format!("{tag} "), rest),
            _ => (String::new(), request),
        };
        let requester = Requester { machine, prefix };
        let outcome = match request.strip_prefix("console ") {
            Some(line) => match self.queue_console_request(requester.clone(), line.trim()) {
                Ok(()) => return,
                Err(refusal) => Err(refusal),
            },
            None => self.cause_fault(machine, request),
        };
        let answer = match outcome {
            Ok(None) => "done".into(),
            Ok(Some(answer)) => format!("| {answer}\ndone"),
            Err(error) => format!("refused: {error:#}"),
        };
        self.send_answer(&requester, &answer);
    }

    fn send_answer(&self, requester: &Requester, answer: &str) {
        answer.lines().for_each(|line| self.send(requester.machine, &format!("{}{line}\n", requester.prefix)));
    }

    /// Tells whether a machine's end is a panic that was asked for. If it has reset itself, it is started again.
    pub(crate) fn ends_rehearsal(&mut self, machine: MachineId, exit: &Exit) -> Result<bool> {
        let is_rehearsed = self.is_rehearsed(machine, exit);
        self.rehearsal.take_if(|victim| *victim == machine);
        if is_rehearsed && *exit == Exit::Reset {
            self.reboot(machine).context("cannot reboot the target")?;
        }
        Ok(is_rehearsed)
    }

    fn is_rehearsed(&self, machine: MachineId, exit: &Exit) -> bool {
        self.rehearsal == Some(machine) && matches!(exit, Exit::Failed | Exit::Reset)
    }

    pub(super) fn target(&self) -> Result<MachineId> {
        self.machines.iter().position(|machine| machine.name == "target").map(MachineId).context("there is no target")
    }

    fn queue_console_request(&mut self, requester: Requester, line: &str) -> Result<()> {
        let target = self.target()?;
        ensure!(!line.is_empty(), "write a command after console");
        ensure!(!self.machines[target.0].process.has_ended(), "the target is off");
        let deadline = Instant::now();
        self.console_requests.push_back(ConsoleRequest {
            requester,
            target,
            line: line.into(),
            has_echoed: false,
            deadline,
        });
        if self.console_requests.len() == 1 {
            self.type_first_request();
        }
        Ok(())
    }

    fn type_first_request(&mut self) {
        let Some(request) = self.console_requests.front_mut() else { return };
        request.deadline = Instant::now() + ANSWER_TIMEOUT;
        self.machines[request.target.0].process.send(&format!("{}\n", request.line));
        self.rehearsal = request.line.eq_ignore_ascii_case("panic").then_some(request.target);
    }

    /// Ends the first console request with `verdict`, and types the next.
    fn finish_first_request(&mut self, verdict: &str) {
        if let Some(request) = self.console_requests.pop_front() {
            self.send_answer(&request.requester, verdict);
        }
        self.type_first_request();
    }

    /// Refuses the first console request if the target has been silent for too long.
    pub(super) fn expire_console_request(&mut self) {
        if self.console_requests.front().is_some_and(|request| request.deadline < Instant::now()) {
            self.finish_first_request(&format!("refused: the target's console gave no answer in {ANSWER_TIMEOUT:?}"));
        }
    }

    /// Passes the target's answer on: its indented lines, and then its verdict. Other lines are its log.
    pub(super) fn relay_answer(&mut self, event: &Event) {
        let Some(request) = self.console_requests.front_mut() else { return };
        match event {
            Event::Line(machine, line) if *machine == request.target => {
                if !request.has_echoed && *line == request.line {
                    request.has_echoed = true;
                } else if let Some(text) = line.strip_prefix("  ") {
                    request.deadline = Instant::now() + ANSWER_TIMEOUT;
                    let requester = request.requester.clone();
                    self.send_answer(&requester, &format!("| {text}"));
                } else if let Some(reason) = line.strip_prefix("error: ") {
                    self.finish_first_request(&format!("refused: {reason}"));
                } else if line == "ok" {
                    self.finish_first_request("done");
                }
            }
            Event::Exit(machine, exit) if *machine == request.target => {
                let refusal = format!("refused: the target {exit}");
                for (index, request) in std::mem::take(&mut self.console_requests).iter().enumerate() {
                    let is_done = index == 0 && self.is_rehearsed(*machine, exit);
                    self.send_answer(&request.requester, if is_done { "done" } else { &refusal });
                }
            }
            _ => {}
        }
    }
}
