//! Cargo's runner for a user's firmware and its tests: what `bareib run` does.

mod image;

use std::io::{self, Write, stdin, stdout};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bareib_setup::Qemu;
use bareib_verbs::{Gid, Guid};
pub use image::TestImage;
use libtest_mimic::{Arguments, Conclusion, Trial};

use crate::input::check_append;
use crate::lab::{PORTS, TARGET};
use crate::{CardKind, Exit, Lab, Machine, MachineId, Wiring};

const CASE_LIMIT: Duration = Duration::from_secs(60);

/// How to run an image: on a machine with one card, whose ports are cabled to a switch.
///
/// A test's target gets a machine just like it.
#[derive(Clone, Debug)]
pub struct Runner {
    /// The ELF file.
    pub image: PathBuf,
    /// The card.
    pub card: CardKind,
    /// How many CPUs the machine has.
    pub cpus: u8,
    /// The size of its RAM.
    pub memory_mib: u64,
    /// Its kernel's command line.
    pub append: String,
    /// The longest that it may run. With none, firmware runs to its end and a case has a minute.
    pub limit: Option<Duration>,
    /// Where to write every packet.
    pub pcap: Option<PathBuf>,
}

impl Runner {
    /// The RAM of a machine, unless it is given another size.
    pub const MEMORY_MIB: u64 = 256;

    /// Runs `image` with the default card and one CPU.
    pub fn new(image: impl Into<PathBuf>) -> Self {
        let (image, card, memory_mib) = (image.into(), CardKind::default(), Self::MEMORY_MIB);
        Self { image, card, cpus: 1, memory_mib, append: String::new(), limit: None, pcap: None }
    }

    /// Boots firmware, with this process's input and output as its console. It is an error unless it reports success.
    pub fn boot(&self, qemu: Qemu) -> Result<()> {
        check_append(&self.append)?;
        let mut lab = self.lab(qemu)?;
        let machine = lab.boot(self.machine("firmware", &self.image))?;
        lab.wire(Wiring::Switch, PORTS)?;
        let mut input = Some(lab.console_input(machine)?);
        let exit = lab.follow(machine, self.limit.map(|limit| Instant::now() + limit), |_, line| {
            show(line);
            // Setting up a serial port empties it, so input waits for the first line.
            if let Some(mut input) = input.take() {
                thread::spawn(move || io::copy(&mut stdin(), &mut input));
            }
        })?;
        if exit == Exit::Passed { lab.finish() } else { Err(lab.ended(machine, exit).into()) }
    }

    /// Runs the cases that `arguments` choose, each on fresh machines, and reports them as `cargo test` does.
    pub fn test(&self, qemu: &Qemu, image: &TestImage, arguments: &Arguments) -> Result<Conclusion> {
        check_append(&self.append)?;
        if let Some(target) = &image.target {
            TestImage::read(target).context("the test's target is unusable")?;
        }
        let is_shown = arguments.nocapture || arguments.show_output;
        let trial = |case: &String| {
            let (runner, qemu, case, target) = (self.clone(), qemu.clone(), case.clone(), image.target.clone());
            Trial::test(case.clone(), move || {
                runner.run_case(qemu, &case, target.as_deref(), is_shown).map_err(|error| format!("{error:#}").into())
            })
        };
        let trials: Vec<_> = image.cases.iter().map(trial).collect();
        let chosen = trials.iter().filter(|trial| !arguments.is_filtered_out(trial)).count();
        ensure!(self.pcap.is_none() || chosen <= 1, "a capture holds one case, not {chosen}: name the case");
        Ok(libtest_mimic::run(arguments, trials))
    }

    fn run_case(&self, qemu: Qemu, case: &str, target: Option<&Path>, is_shown: bool) -> Result<()> {
        let mut lab = self.lab(qemu)?;
        let mut machine = self.machine("test", &self.image).append(format!("case={case}"));
        if let Some(target) = target {
            lab.boot(self.machine("target", target))?;
            let first_port = Guid(Lab::guid(TARGET, 0).0 + 1);
            machine = machine.append(format!("target={}", Gid::new(Gid::DEFAULT_PREFIX, first_port)));
        }
        let machine = lab.boot(machine)?;
        lab.wire(Wiring::Switch, PORTS)?;
        let console = |from: MachineId, line: &str| {
            if is_shown {
                show(&format!("{:6} | {line}", if from == machine { "test" } else { "target" }));
            }
        };
        lab.judge(machine, case, Instant::now() + self.limit.unwrap_or(CASE_LIMIT), console)
    }

    fn lab(&self, qemu: Qemu) -> Result<Lab> {
        let lab = Lab::new(qemu)?;
        self.pcap.iter().try_for_each(|path| lab.capture(path))?;
        Ok(lab)
    }

    fn machine(&self, name: &str, image: &Path) -> Machine {
        Machine::new(name, image)
            .card(self.card)
            .cpus(self.cpus.into())
            .memory_mib(self.memory_mib)
            .append(&self.append)
    }
}

fn show(line: &str) {
    // A reader that went away does not change the verdict.
    let _ = writeln!(stdout(), "{line}");
}
