//! What a test works with: a QEMU, the guest test images and a deadline.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bareib::{Exit, Lab, Machine, MachineId};
use bareib_setup::Qemu;

use crate::tools;

/// The RAM that every image must make do with, unless its test gives it more.
const MEMORY_MIB: u64 = 64;

/// One test's surroundings.
#[derive(Debug)]
pub struct Rig {
    /// The QEMU that the test asked for.
    pub qemu: Qemu,
    /// When the test has failed by taking too long.
    pub deadline: Instant,
}

/// All that a machine printed, and how it ended.
#[derive(Debug)]
pub struct Transcript {
    /// The lines of its console.
    pub lines: Vec<String>,
    /// Its end.
    pub exit: Exit,
}

impl Rig {
    pub(crate) fn new(qemu: Qemu, time: Duration) -> Self {
        Self { qemu, deadline: Instant::now() + time }
    }

    /// An empty lab.
    pub fn lab(&self) -> Result<Lab> {
        Lab::new(self.qemu.clone())
    }

    /// The file of the guest test image `name`.
    pub fn image(&self, name: &str) -> Result<PathBuf> {
        tools::image(name)
    }

    /// A machine with 64 MiB that boots the guest test image `image`.
    pub fn machine(&self, image: &str) -> Result<Machine> {
        Ok(Machine::new(image, tools::image(image)?).memory_mib(MEMORY_MIB))
    }

    /// A machine that runs one case of `image`.
    pub fn case(&self, image: &str, case: &str) -> Result<Machine> {
        Ok(self.machine(image)?.append(format!("case={case}")))
    }

    /// Boots `machine` in a lab of its own, and follows it to its end, whatever that is.
    pub fn run(&self, machine: Machine) -> Result<Transcript> {
        let mut lab = self.lab()?;
        let id = lab.boot(machine)?;
        self.follow(lab, id)
    }

    /// Runs one case of `image` on the machine that `boot` starts. It is an error unless the case [passes](Lab::judge).
    pub fn pass(
        &self,
        image: &str,
        case: &str,
        boot: impl FnOnce(&mut Lab, Machine) -> Result<MachineId>,
    ) -> Result<Transcript> {
        let mut lab = self.lab()?;
        let id = boot(&mut lab, self.case(image, case)?)?;
        let mut lines = Vec::new();
        lab.judge(id, case, self.deadline, |from, line| lines.extend((from == id).then(|| line.to_owned())))?;
        Ok(Transcript { lines, exit: Exit::Passed })
    }

    /// [Follows](Lab::follow) `machine` to its end, whatever that is.
    pub fn follow(&self, mut lab: Lab, machine: MachineId) -> Result<Transcript> {
        let mut lines = Vec::new();
        let keep = |from, line: &str| lines.extend((from == machine).then(|| line.to_owned()));
        let exit = lab.follow(machine, Some(self.deadline), keep)?;
        lab.finish().map(|()| Transcript { lines, exit })
    }
}

impl Transcript {
    /// Checks that the machine ended in `exit`, and printed a line that holds `text`.
    pub fn expect(&self, exit: &Exit, text: &str) -> Result<()> {
        let console: String = self.lines.iter().map(|line| format!("\n  {line}")).collect();
        ensure!(self.exit == *exit, "the machine {}{console}", self.exit);
        ensure!(console.contains(text), "the machine never printed {text:?}{console}");
        Ok(())
    }

    /// Checks that the guest reported failure, and printed a line that holds `text`.
    pub fn expect_failure(&self, text: &str) -> Result<()> {
        self.expect(&Exit::Failed, text)
    }
}
