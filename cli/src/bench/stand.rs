//! The machines of an experiment: the one that is measured, and the guest that drives it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::BufReader;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bareib_emu::Activity;
use bareib_setup::{Cache, Qemu, QemuVersion};

use super::PATIENCE;
use super::load::{Backing, Load, Operation, Protocol};
use super::target_config::Topology;
use crate::lab::TARGET;
use crate::linux::{Linux, Purpose};
use crate::{CardKind, Cause, Configuration, Event, Lab, Machine, MachineId, Wiring, equip, images};

/// A nanosecond of the guest's time for each instruction, which is then what its cycle counter counts.
const COUNTING: [&str; 2] = ["-icount", "shift=0"];
/// The first QEMU whose monitor has the newer name for translating one instruction at a time.
const FIRST_WITHOUT_SINGLESTEP: QemuVersion = QemuVersion(8, 1);

const LINUX_INIT: &str = include_str!("init");
const LINUX_VERBS: &[&str] = &["ib_uverbs"];
const LINUX_TARGET: &[&str] = &["ib_ipoib", "ib_srpt", "target_core_iblock", "nvmet_rdma", "brd", "nvme"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Bareib,
    Linux,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Bareib { "bareib" } else { "Linux" })
    }
}

/// The machine that is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setup {
    pub side: Side,
    /// What it serves as a storage target. With nothing, it times the verbs.
    pub serves: Option<Backing>,
    /// Whether QEMU counts its instructions, which makes its time mean nothing.
    pub counted: bool,
    pub cpus: u8,
    /// The body of the appliance's `[limits]` table.
    pub limits: &'static str,
    pub topology: Topology,
    /// Its RAM, in place of what the lab would give it.
    pub memory_mib: Option<u64>,
}

impl Setup {
    /// Limits that allow a thousand connections.
    pub const MANY_CONNECTIONS: &str = "connections = 1024\nconnections_per_initiator = 1024";

    /// The name of the image that it boots on our side.
    pub fn image_name(&self) -> &'static str {
        if self.serves.is_some() { "target" } else { "bench" }
    }

    fn machine(&self, cache: &Cache, lab: &Lab, card: CardKind) -> Result<Machine> {
        let machine = match self.side {
            Side::Bareib => self.unikernel(lab, card)?,
            Side::Linux => self.linux(cache, lab, card)?,
        };
        let machine = self.memory_mib.into_iter().fold(machine, Machine::memory_mib);
        Ok(machine.cpus(self.cpus.into()).qemu_args(COUNTING.iter().filter(|_| self.counted)))
    }

    fn unikernel(&self, lab: &Lab, card: CardKind) -> Result<Machine> {
        let machine = Machine::new("target", lab.store("target", images::find(self.image_name())?)?).card(card);
        let Some(backing) = self.serves else { return Ok(machine) };
        let text = self.topology.format_configuration(backing, self.limits);
        equip(machine, &Configuration::parse(text.as_bytes())?, lab)
    }

    fn linux(&self, cache: &Cache, lab: &Lab, card: CardKind) -> Result<Machine> {
        let driver = if CardKind::MLX4.contains(&card) { "mlx4_ib" } else { "ib_mthca" };
        let modules = &[&[driver][..], if self.serves.is_some() { LINUX_TARGET } else { LINUX_VERBS }].concat();
        let purpose = Purpose { init: LINUX_INIT, modules, has_programs: self.serves.is_none() };
        let machine =
            Linux::assemble_for(cache, lab, &purpose)?.machine("target").card(card).append(format!("DRIVER={driver}"));
        let machine = machine.append(if self.counted { "tsc_early_khz=1000000" } else { "" });
        // Clearing every allocation is a hardening that bareib's target has no need of.
        Ok(match self.serves {
            None => machine,
            Some(Backing::Ram) => machine.append("init_on_alloc=0 SERVE=ram"),
            Some(Backing::Nvme { .. }) => {
                let disk = lab.store("disk", &vec![0; 16 << 20])?;
                let drive =
                    serde_json::json!({ "driver": "file", "node-name": "disk", "filename": disk.to_string_lossy() });
                let arguments = ["-blockdev", &drive.to_string(), "-device", "nvme,serial=BENCH,drive=disk"];
                machine.append("init_on_alloc=0 SERVE=nvme").qemu_args(arguments)
            }
        })
    }
}

/// The numbers that a console answered with, by name.
pub type Answer = BTreeMap<String, u64>;

pub fn number(answer: &Answer, name: &str) -> Result<f64> {
    answer.get(name).map(|number| *number as f64).with_context(|| format!("the console's answer has no {name}"))
}

pub struct Stand {
    pub setup: Setup,
    lab: Lab,
    pub subject: MachineId,
    /// The initiator, which is also the subnet manager.
    pub driver: MachineId,
    /// Every initiator, by host index. The first is `driver`.
    hosts: Vec<MachineId>,
    version: QemuVersion,
    /// From power-on until the subject was listening, less its wait for the card's reset.
    pub boot_time: Duration,
    /// The protocol through which the initiator last wrote the whole disk.
    filled: Option<Protocol>,
}

impl Stand {
    /// Boots the subject alone, and waits until it is ready.
    pub fn boot(cache: &Cache, qemu: &Qemu, card: CardKind, setup: Setup) -> Result<Self> {
        let mut lab = Lab::new(qemu.clone())?;
        let (machine, power_on) = (setup.machine(cache, &lab, card)?, Instant::now());
        let (subject, version, boot_time) = (lab.boot(machine)?, qemu.version(), Duration::ZERO);
        let mut stand =
            Self { setup, lab, subject, driver: subject, hosts: Vec::new(), version, boot_time, filled: None };
        match (setup.side, setup.serves) {
            (Side::Bareib, Some(_)) => {
                stand.read_until(subject, |line| line.contains("has started"))?;
                // The target posts its receives and listens in one step.
                while number(&stand.ask(subject, "counters")?, "posted_commands")? == 0.0 {
                    if power_on.elapsed() > PATIENCE {
                        return Err(stand.lab.failure(Cause::TimedOut).into());
                    }
                }
            }
            (Side::Bareib, None) => stand.lab.wire(Wiring::Switch, 1).and_then(|()| stand.answer(subject).map(drop))?,
            (Side::Linux, _) => drop(stand.answer(subject)?),
        }
        stand.boot_time = power_on.elapsed().saturating_sub(stand.activity().reset_time);
        Ok(stand)
    }

    /// Boots the guests that drive the subject, unless that is the subject itself.
    pub fn add_driver(&mut self, card: CardKind) -> Result<()> {
        if self.setup.side == Side::Linux || self.setup.serves.is_some() {
            let file = self.lab.store("initiator", images::find("bench")?)?;
            for host_index in 0..self.setup.topology.host_count {
                let machine = Machine::new(format!("initiator {host_index}"), &file).card(card);
                self.hosts.push(self.lab.boot(machine.append(self.setup.topology.format_arguments(host_index)))?);
            }
            self.driver = self.hosts[0];
            self.lab.wire(Wiring::Switch, 1)?;
            self.wait_for_hosts()?;
        }
        Ok(())
    }

    /// Gives `is_last` the lines of a machine's console, until it says so.
    fn read_until(&mut self, machine: MachineId, mut is_last: impl FnMut(&str) -> bool) -> Result<()> {
        self.read_consoles_until(|from, line| from == machine && is_last(line))
    }

    fn read_consoles_until(&mut self, mut is_last: impl FnMut(MachineId, &str) -> bool) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.lab.next_event(deadline)? {
                Event::Exit(from, exit) => return Err(self.lab.ended(from, exit).into()),
                Event::Line(from, line) if line.starts_with("error: ") => {
                    let cause = Cause::GaveUp(self.lab.name(from).into(), line);
                    return Err(self.lab.failure(cause).into());
                }
                Event::Line(from, line) if is_last(from, &line) => return Ok(()),
                Event::Line(..) => {}
            }
        }
    }

    fn answer(&mut self, machine: MachineId) -> Result<Answer> {
        let mut answer = Answer::new();
        self.read_until(machine, |line| {
            let words = line.strip_prefix("  ").and_then(|words| words.split_once(' '));
            answer.extend(words.and_then(|(name, number)| Some((name.into(), number.parse().ok()?))));
            line == "ok"
        })?;
        Ok(answer)
    }

    pub fn ask(&mut self, machine: MachineId, command: &str) -> Result<Answer> {
        self.lab.send(machine, &format!("{command}\n"));
        self.answer(machine)
    }

    /// Runs one command on each host, concurrently.
    pub fn ask_hosts(&mut self, commands: &[String]) -> Result<()> {
        self.hosts.iter().zip(commands).for_each(|(host, command)| self.lab.send(*host, &format!("{command}\n")));
        self.wait_for_hosts()
    }

    fn wait_for_hosts(&mut self) -> Result<()> {
        let mut pending = self.hosts.clone();
        self.read_consoles_until(|from, line| {
            pending.retain(|host| *host != from || line != "ok");
            pending.is_empty()
        })
    }

    /// Gives each host `count` connections of its protocol. Host 0 goes last, because it then stops the subnet manager.
    pub fn connect_hosts(&mut self, protocols: &[Protocol], count: u64) -> Result<()> {
        let mut hosts = self.hosts.clone().into_iter().zip(protocols).rev();
        hosts.try_for_each(|(host, protocol)| self.ask(host, &Self::connect_command(*protocol, count)).map(drop))
    }

    /// What has the initiator make connections until it has `count`.
    pub fn connect_command(protocol: Protocol, count: u64) -> String {
        format!("connect {} {protocol} {count}", Lab::guid(TARGET, 0).0)
    }

    pub fn connect(&mut self, protocol: Protocol, count: u64) -> Result<()> {
        self.ask(self.driver, &Self::connect_command(protocol, count)).map(drop)
    }

    /// Runs `measure` on a disk with known contents and a warm target, and compares every byte before and after.
    pub fn verified<T>(&mut self, load: Load, measure: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.connect(load.protocol, load.connections)?;
        // Linux has a RAM disk for each protocol.
        if self.filled.replace(load.protocol) != Some(load.protocol) {
            self.ask(self.driver, &format!("fill {}", load.protocol))?;
        }
        self.ask(self.driver, &format!("check {load} {}", load.count() / 4))?;
        let outcome = measure(self)?;
        if load.operation != Operation::Read {
            self.ask(self.driver, &format!("verify {}", load.protocol))?;
        }
        Ok(outcome)
    }

    pub fn instructions(&mut self) -> Result<u64> {
        self.lab.monitor(self.subject).instructions()
    }

    /// What the subject has done with its card.
    pub fn activity(&self) -> Activity {
        self.lab.fabric().with(|fabric| fabric.activity(self.lab.cards(self.subject)[0]))
    }

    /// How long the host has spent in the model of the cards and the switch.
    pub fn model_time(&self) -> Duration {
        self.lab.fabric().busy_time()
    }

    /// Returns QEMU's log of every instruction that the subject runs during `action`.
    pub fn log_instructions(&mut self, action: impl FnOnce(&mut Self) -> Result<()>) -> Result<BufReader<File>> {
        let log = self.lab.scratch("instructions");
        let one_by_one = if self.version < FIRST_WITHOUT_SINGLESTEP { "singlestep" } else { "one-insn-per-tb" };
        // QEMU reads a percent sign as the place for its process ID.
        let path = log.to_str().filter(|path| !path.contains('%')).context("QEMU cannot log to the scratch folder")?;
        for step in [&format!("logfile {path:?}"), &format!("{one_by_one} on"), "log exec,nochain"] {
            self.lab.monitor(self.subject).command(step)?;
        }
        action(self)?;
        // Stopping waits for the line that is being written.
        for step in ["stop", "log none", &format!("{one_by_one} off"), "cont"] {
            self.lab.monitor(self.subject).command(step)?;
        }
        let file = File::open(&log)?;
        fs::remove_file(log)?;
        Ok(BufReader::new(file))
    }
}
