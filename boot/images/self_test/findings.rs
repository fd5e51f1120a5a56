//! What is known of a card so far.

use core::fmt;
use core::ops::Range;

use bareib_kernel::{pci, println};
use bareib_verbs::{Capabilities, Counters, Delivery, MAX_PORTS, PortAttributes, PortNumber};
use heapless::LinearMap;

use crate::problem::Problem;
use crate::traffic::Verb;

/// Every step, and so every cell of the report.
const STEPS: usize = 5 + Verb::ALL.len();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// The reset, and the commands whose results are polled for.
    BringUp,
    /// Commands whose results come as events.
    Events(Delivery),
    Traffic(Verb),
    /// QP0 and QP1, and letting the links come up.
    Links,
}

impl Step {
    pub fn all() -> impl Iterator<Item = Self> {
        let events = Delivery::ALL.iter().rev().copied().map(Self::Events);
        [Self::BringUp].into_iter().chain(events).chain(Verb::ALL.map(Self::Traffic)).chain([Self::Links])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::BringUp => "polled bring-up",
            Self::Events(Delivery::Polling) => "commands by event",
            Self::Events(Delivery::Pin) => "pin interrupts",
            Self::Events(Delivery::Message) => "MSI-X interrupts",
            Self::Traffic(verb) => verb.name(),
            Self::Links => "QP0, QP1, links",
        }
    }
}

/// Where traffic loops back.
#[derive(Clone, Copy)]
pub struct Place {
    pub port: PortNumber,
    /// Whether a subnet manager has activated the port. If not, its link is kept down.
    pub active: bool,
}

/// One run of a step.
#[derive(Clone, Copy)]
pub struct Run {
    pub step: Step,
    pub place: Option<Place>,
    pub result: Result<(), Problem>,
}

impl Run {
    pub fn has_failed(&self) -> bool {
        self.result.is_err_and(|problem| problem.is_failure())
    }

    pub fn mark(&self) -> &'static str {
        match self.result {
            Ok(()) => "ok",
            Err(_) if self.has_failed() => "FAILED",
            Err(_) => "not run",
        }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.mark(), self.step.name())?;
        if let Some(Place { port, active }) = self.place {
            write!(f, " (port {port}, {})", if active { "active" } else { "down" })?;
        }
        self.result.err().map_or(Ok(()), |problem| write!(f, ": {problem}"))
    }
}

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Passed,
    /// Nothing failed, but no traffic could run.
    Incomplete,
    Failed,
}

#[derive(Clone, Copy, Default)]
pub struct PortFindings {
    /// As they were last seen.
    pub attributes: Option<PortAttributes>,
    /// How many verbs have passed while it was down, and while it was active.
    pub passed: [u8; 2],
}

pub struct Findings {
    pub pci: pci::Device,
    pub revision: u8,
    /// The board's vendor and device IDs.
    pub subsystem: (u16, u16),
    pub bars: [Option<Range<u64>>; 6],
    pub capabilities: Option<Capabilities>,
    pub counters: Counters,
    pub ports: [PortFindings; MAX_PORTS],
    /// For each step its first failure, or else a pass, or else the first reason why it was not run.
    runs: LinearMap<Step, Run, STEPS>,
}

impl Findings {
    pub fn new(pci: pci::Device) -> Self {
        Self {
            pci,
            revision: 0,
            subsystem: (0, 0),
            bars: Default::default(),
            capabilities: None,
            counters: Counters::default(),
            ports: Default::default(),
            runs: LinearMap::new(),
        }
    }

    pub fn port(&mut self, port: PortNumber) -> &mut PortFindings {
        &mut self.ports[usize::from(port.0 - 1)]
    }

    /// Notes a run, and prints it at once, since the next step could hang the machine.
    pub fn record(&mut self, step: Step, place: Option<Place>, result: Result<(), Problem>) {
        let run = Run { step, place, result };
        println!("  {run}");
        if let (Some(place), Ok(())) = (place, result) {
            self.port(place.port).passed[usize::from(place.active)] += 1;
        }
        let weight = |run: &Run| (run.has_failed(), run.result.is_ok());
        if self.runs.get(&step).is_none_or(|kept| weight(&run) > weight(kept)) {
            // There is room for every step.
            let _ = self.runs.insert(step, run);
        }
    }

    /// The run that speaks for each step.
    pub fn runs(&self) -> impl Iterator<Item = Run> {
        let result = Err(Problem::NotRun("the card did not come up"));
        Step::all().map(move |step| self.runs.get(&step).copied().unwrap_or(Run { step, place: None, result }))
    }

    pub fn verdict(&self) -> Verdict {
        if self.runs.values().any(Run::has_failed) {
            Verdict::Failed
        } else if self.ports.iter().all(|port| port.passed == [0; 2]) {
            Verdict::Incomplete
        } else {
            Verdict::Passed
        }
    }
}
