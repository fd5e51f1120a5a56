//! The appliance alone on a switch, and someone at its console.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use bareib::{Configuration, Event, Exit, Lab, Machine, MachineId, Wiring, equip, images};
use bareib_tests::Rig;

pub const STARTED: &str = "has started; type help";

pub struct Operator {
    pub lab: Lab,
    pub machine: MachineId,
    deadline: Instant,
    /// What the appliance has printed that no expectation has used up.
    log: Vec<String>,
}

/// The appliance's image on a machine with no card.
pub fn machine(lab: &Lab) -> Result<Machine> {
    Ok(Machine::new("target", lab.store("target", images::find("target")?)?))
}

impl Operator {
    /// Boots the appliance with the cards that `build` adds, and with the RAM that the lab thinks right.
    pub fn boot(rig: &Rig, toml: &str, build: impl FnOnce(Machine) -> Machine) -> Result<Self> {
        Self::boot_with(rig, |lab| equip(build(machine(lab)?), &Configuration::parse(toml.as_bytes())?, lab))
    }

    pub fn boot_with(rig: &Rig, build: impl FnOnce(&Lab) -> Result<Machine>) -> Result<Self> {
        let mut operator = Self::boot_unwired(rig, build)?;
        operator.lab.wire(Wiring::Switch, 2)?;
        Ok(operator)
    }

    pub fn boot_unwired(rig: &Rig, build: impl FnOnce(&Lab) -> Result<Machine>) -> Result<Self> {
        let mut lab = rig.lab()?;
        let machine = lab.boot(build(&lab)?)?;
        Ok(Self { lab, machine, deadline: rig.deadline, log: Vec::new() })
    }

    fn next_line(&mut self) -> Result<String> {
        loop {
            match self.lab.next_event(self.deadline)? {
                Event::Line(machine, _) | Event::Exit(machine, _) if machine != self.machine => {}
                Event::Line(_, line) => return Ok(line),
                Event::Exit(_, Exit::Stopped) => self.log.clear(),
                Event::Exit(machine, exit) => bail!(self.lab.ended(machine, exit)),
            }
        }
    }

    /// Waits for a line of the log that holds `text`, unless one has come already.
    pub fn hear(&mut self, text: &str) -> Result<()> {
        loop {
            if let Some(index) = self.log.iter().position(|line| line.contains(text)) {
                self.log.remove(index);
                return Ok(());
            }
            let line = self.next_line().with_context(|| format!("the appliance never said {text:?}"))?;
            self.log.push(line);
        }
    }

    /// Types a line, and gives the answer with its verdict.
    pub fn ask(&mut self, line: &str) -> Result<String> {
        self.lab.send(self.machine, &format!("{line}\r\n"));
        let mut answer = String::new();
        loop {
            match self.next_line()? {
                verdict if verdict == "ok" || verdict.starts_with("error: ") => return Ok(answer + &verdict),
                text if text.starts_with("  ") => answer += &format!("{}\n", text.trim_start()),
                text => self.log.push(text),
            }
        }
    }

    /// Checks that the answer to `line` holds `text`.
    pub fn expect(&mut self, line: &str, text: &str) -> Result<()> {
        let answer = self.ask(line)?;
        ensure!(answer.contains(text), "the answer to {line:?} lacks {text:?}:\n{answer}");
        Ok(())
    }

    /// The number that `counters` gives for `name`.
    pub fn counter(&mut self, name: &str) -> Result<u64> {
        let answer = self.ask("counters")?;
        let value = answer.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
        value.with_context(|| format!("no counter is named {name}:\n{answer}"))
    }

    pub fn shut_down(mut self, rig: &Rig) -> Result<()> {
        ensure!(self.ask("shutdown")? == "ok");
        rig.follow(self.lab, self.machine)?.expect(&Exit::Passed, "")
    }
}
