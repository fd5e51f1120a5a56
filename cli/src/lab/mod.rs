//! Virtual machines whose cards share one fabric.

mod event;
mod faults;
mod firmware;
mod follow;
mod machine;
mod monitor;
mod process;
mod reaper;
mod requests;
mod wiring;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bareib_emu::qemu::LiveFabric;
use bareib_emu::{CableId, CardConfig, CardId, Fabric};
use bareib_setup::Qemu;
use bareib_verbs::Guid;
use bareib_verbs::platform::PAGE_SIZE;
pub use event::{Cause, Event, Exit, Failure, MachineId};
pub use firmware::{Drive, Firmware};
pub use machine::{Board, Card, Machine};
pub(crate) use machine::{LAST_WITH_PROXY_ON_Q35, route};
pub use monitor::Monitor;
use process::Process;
use reaper::Reaper;
use requests::ConsoleRequest;
pub use wiring::Wiring;

/// The numbers from which the usual machines have their [GUIDs](Lab::guid).
pub(crate) const TARGET: usize = 0;
pub(crate) const PEER: usize = 1;
pub(crate) const SECOND_PEER: usize = 2;
/// How many ports of their cards are cabled.
pub(crate) const PORTS: u8 = 2;

/// How many lines of each console a failure shows: enough for the whole of a Linux panic.
const LAST_LINES: usize = 60;

/// How often the fabric is checked for violations while the consoles are silent.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

struct Booted {
    name: String,
    twin: Option<Machine>,
    cards: Vec<CardId>,
    cables: Vec<CableId>,
    last_lines: VecDeque<String>,
    process: Process,
    monitor: Monitor,
}

/// A fabric and the machines on it. No machine outlives it, or this process.
pub struct Lab {
    qemu: Qemu,
    fabric: LiveFabric,
    machines: Vec<Booted>,
    events: Receiver<Event>,
    sender: Sender<Event>,
    reaper: Reaper,
    boots: usize,
    console_requests: VecDeque<ConsoleRequest>,
    /// The machine that a guest has asked to panic, until it has.
    rehearsal: Option<MachineId>,
    /// The packets that were lost at a guest's request.
    lost_packets: Arc<AtomicU64>,
}

impl Lab {
    /// An empty lab whose machines run in `qemu`.
    pub fn new(qemu: Qemu) -> Result<Self> {
        let (sender, events) = mpsc::channel();
        let reaper = Reaper::start().context("cannot make a scratch folder")?;
        let fabric = LiveFabric::new(Fabric::new(0));
        Ok(Self {
            qemu,
            fabric,
            machines: Vec::new(),
            events,
            sender,
            reaper,
            boots: 0,
            console_requests: VecDeque::new(),
            rehearsal: None,
            lost_packets: Arc::default(),
        })
    }

    /// The node GUID of a card, by the order of booting and of adding, both from 0. Port n has this plus n.
    pub const fn guid(machine: usize, card: usize) -> Guid {
        Guid(0x0002_c903_00ba_0000 + 0x100 * (machine as u64 + 1) + 0x10 * card as u64)
    }

    /// The fabric, for cables and faults.
    pub fn fabric(&self) -> &LiveFabric {
        &self.fabric
    }

    /// Writes every packet from now on to a pcap file. [`finish`](Self::finish) reports write errors.
    pub fn capture(&self, path: &Path) -> Result<()> {
        let started = File::create(path).and_then(|file| self.fabric.with(|fabric| fabric.start_capture(file)));
        started.with_context(|| format!("cannot write the capture {}", path.display()))
    }

    /// Writes what the drivers ask of all cards but the `omitted` to a text file, in the same way.
    pub fn trace(&self, path: &Path, omitted: &[CardId]) -> Result<()> {
        let file = File::create(path).with_context(|| format!("cannot write the trace {}", path.display()))?;
        self.fabric.with(|fabric| {
            fabric.start_trace(file);
            omitted.iter().for_each(|&card| fabric.omit_from_trace(card));
        });
        Ok(())
    }

    /// Puts `bytes` into a file that lasts as long as the lab.
    pub fn store(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let path = self.scratch(name);
        fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// Gives the path of a file that lasts as long as the lab, without making it.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.reaper.folder().join(name)
    }

    /// Stores `bytes` for QEMU's `-initrd`.
    pub fn store_module(&self, name: &str, mut bytes: Vec<u8>) -> Result<PathBuf> {
        // On microvm QEMU loads it over the ACPI tables in the last page of RAM, unless it is whole pages.
        bytes.resize(bytes.len().next_multiple_of(PAGE_SIZE), 0);
        self.store(name, &bytes)
    }

    /// Starts a machine. Its cards have no cables yet.
    pub fn boot(&mut self, machine: Machine) -> Result<MachineId> {
        let id = MachineId(self.machines.len());
        let (name, twin) = (machine.name.clone(), machine.twin());
        let (cards, process, monitor) = self.start(id, machine)?;
        self.machines.push(Booted {
            name,
            twin,
            cards,
            cables: Vec::new(),
            last_lines: VecDeque::new(),
            process,
            monitor,
        });
        Ok(id)
    }

    /// Cuts a machine's power if it has any, and starts it again with the same disks, GUIDs and cables.
    ///
    /// Its cards get new IDs. If it was running, its [`Exit::Stopped`] comes before its new lines.
    pub fn reboot(&mut self, id: MachineId) -> Result<()> {
        let booted = &mut self.machines[id.0];
        let machine = booted.twin.as_ref().and_then(Machine::twin).context("its private links would be lost")?;
        booted.process.end();
        // Whatever the old cards still do must not reach the fabric, and the links must be seen to fall.
        self.fabric.with(|fabric| booted.cards.iter().for_each(|&card| fabric.reset_card(card)));
        let (cards, process, monitor) = self.start(id, machine)?;
        let booted = &mut self.machines[id.0];
        self.fabric
            .with(|fabric| booted.cards.iter().zip(&cards).for_each(|(&old, &new)| fabric.replace_card(old, new)));
        (booted.cards, booted.process, booted.monitor) = (cards, process, monitor);
        Ok(())
    }

    fn start(&mut self, id: MachineId, mut machine: Machine) -> Result<(Vec<CardId>, Process, Monitor)> {
        File::open(&machine.kernel).with_context(|| format!("cannot read {}", machine.kernel.display()))?;
        // The sockets of an earlier boot may not have been removed yet.
        self.boots += 1;
        let sockets = self.scratch(&self.boots.to_string());
        fs::create_dir(&sockets).context("cannot make a scratch folder")?;
        let route = machine::route(&self.qemu);
        let mut cards = Vec::new();
        for (index, card) in machine.cards.iter().enumerate() {
            let mut config = CardConfig::new(card.kind, card.guid.unwrap_or(Self::guid(id.0, index)));
            config.device_id = card.device_id;
            let attached = machine.launch.attach(&self.fabric, route, config, card.bus.as_deref(), &sockets);
            cards.push(attached.context("cannot attach a card")?);
        }
        let monitor = Monitor::attach(&mut machine)?;
        Ok((cards, Process::start(&self.qemu, machine, id, &self.reaper, self.sender.clone())?, monitor))
    }

    /// A machine's name.
    pub fn name(&self, machine: MachineId) -> &str {
        &self.machines[machine.0].name
    }

    /// A machine's cards, in the order that they were added.
    pub fn cards(&self, machine: MachineId) -> &[CardId] {
        &self.machines[machine.0].cards
    }

    /// The ID of a machine's QEMU process.
    pub fn process_id(&self, machine: MachineId) -> u32 {
        self.machines[machine.0].process.id()
    }

    /// The monitor of a machine's QEMU.
    pub fn monitor(&mut self, machine: MachineId) -> &mut Monitor {
        &mut self.machines[machine.0].monitor
    }

    /// Types `text` on a machine's console, once that has printed something.
    pub fn send(&self, machine: MachineId, text: &str) {
        self.machines[machine.0].process.send(text);
    }

    /// The input of a machine's console, as a stream that blocks while the guest does not read.
    pub(crate) fn console_input(&self, machine: MachineId) -> Result<UnixStream> {
        Ok(self.machines[machine.0].process.console.try_clone()?)
    }

    /// Cuts a machine's power. Its remaining lines and its exit still arrive as events.
    pub fn stop(&self, machine: MachineId) {
        self.machines[machine.0].process.stop();
    }

    /// Waits for the next event of any machine. A violation or the deadline is a failure.
    pub fn next_event(&mut self, deadline: Instant) -> Result<Event, Failure> {
        loop {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Err(self.failure(Cause::TimedOut));
            };
            if let Some(event) = self.poll(left.min(CHECK_INTERVAL))? {
                return Ok(event);
            }
        }
    }

    /// The next event, if one comes within `patience`.
    pub(crate) fn poll(&mut self, patience: Duration) -> Result<Option<Event>, Failure> {
        let event = self.receive(patience)?;
        self.check().map(|()| event)
    }

    /// The same, but a violation is no failure.
    pub(crate) fn receive(&mut self, patience: Duration) -> Result<Option<Event>, Failure> {
        let event = self.events.recv_timeout(patience).ok().inspect(|event| self.remember(event));
        self.expire_console_request();
        self.check_emulator().map(|()| event)
    }

    /// A failure for `cause`, with the last lines of every console.
    pub fn failure(&mut self, cause: Cause) -> Failure {
        while let Ok(event) = self.events.try_recv() {
            self.remember(&event);
        }
        let mut last_lines = String::new();
        for machine in self.machines.iter().filter(|machine| !machine.last_lines.is_empty()) {
            last_lines += &format!("\nlast lines of {}:", machine.name);
            last_lines.extend(machine.last_lines.iter().map(|line| format!("\n  {line}")));
        }
        Failure { cause, last_lines }
    }

    /// The failure of a machine that ended in the wrong way.
    pub fn ended(&mut self, machine: MachineId, exit: Exit) -> Failure {
        self.failure(Cause::Ended(self.name(machine).to_owned(), exit))
    }

    /// Ends the run: checks for violations once more, and completes the capture and the trace.
    pub fn finish(mut self) -> Result<()> {
        self.check_emulator()?;
        self.check()?;
        self.finish_files()
    }

    pub(crate) fn finish_files(&self) -> Result<()> {
        self.fabric.with(Fabric::finish_capture).context("cannot write the capture")?;
        self.fabric.with(Fabric::finish_trace).context("cannot write the trace")
    }

    fn check_emulator(&mut self) -> Result<(), Failure> {
        let reason = self.fabric.breakdown().map(String::from);
        reason.map_or(Ok(()), |reason| Err(self.failure(Cause::Emulator(reason))))
    }

    fn check(&mut self) -> Result<(), Failure> {
        let violation = self.fabric.with(|fabric| fabric.violations().first().map(ToString::to_string));
        violation.map_or(Ok(()), |violation| Err(self.failure(Cause::Violation(violation))))
    }

    fn remember(&mut self, event: &Event) {
        self.relay_answer(event);
        if let Event::Line(machine, line) = event {
            let lines = &mut self.machines[machine.0].last_lines;
            if lines.len() == LAST_LINES {
                lines.pop_front();
            }
            lines.push_back(line.clone());
        }
    }
}
