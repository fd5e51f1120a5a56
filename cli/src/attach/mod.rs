//! Emulated cards in the user's own QEMU: what `bareib attach` does.

mod debugger;
mod fit;
mod guest;
mod options;
mod supervise;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bareib_emu::qemu::{Launch, Route};
use bareib_emu::{CardConfig, CardId};
use bareib_setup::{Qemu, progress};
use bareib_verbs::{Gid, Guid};

use self::guest::Guest;
use self::options::Options;
use crate::appliance::card_guids;
use crate::lab::{PEER, PORTS, TARGET, route};
use crate::{Card, CardKind, Configuration, Lab, LockFile, Machine, MachineId, equip, images};

const MAX_CARDS: usize = 8;
/// The exit status after a violation. It is even, so no guest can give it through `isa-debug-exit`.
const VIOLATED: u8 = 4;

/// A machine of the user's, with cards that are cabled to one switch.
#[derive(Clone, Debug, Default)]
pub struct Attachment {
    /// The user's arguments for QEMU.
    pub arguments: Vec<OsString>,
    /// Its cards.
    pub cards: Vec<CardKind>,
    /// The QEMU ID of the bridge that they sit behind.
    pub bus: Option<String>,
    /// The configuration of an appliance on the same switch.
    pub appliance: Option<Configuration>,
    /// Gets that configuration's history before the appliance boots.
    pub lock_file: Option<LockFile>,
    /// Whether that runs its subnet manager.
    pub subnet_manager: bool,
    /// The Unix socket at which the machine waits for gdb.
    pub gdb: Option<PathBuf>,
    /// Where to write every packet.
    pub pcap: Option<PathBuf>,
    /// Where to write what its driver asks of the cards.
    pub trace: Option<PathBuf>,
}

impl Attachment {
    /// Refuses what can work in no QEMU, before one is fetched.
    pub fn validate(&self) -> Result<()> {
        ensure!((1..=MAX_CARDS).contains(&self.cards.len()), "a machine takes 1 to {MAX_CARDS} cards");
        fit::fit_machine(&Options::new(&self.arguments)).map(drop)
    }

    /// Runs `qemu` on this process's standard streams, and gives its exit status, or 4 after a violation.
    ///
    /// `console` takes each line that the appliance prints.
    pub fn run(&self, qemu: Qemu, console: &mut dyn FnMut(&str)) -> Result<u8> {
        self.validate()?;
        let (options, route, version) = (Options::new(&self.arguments), route(&qemu), qemu.version());
        let mut command = qemu.command();
        command.args(&self.arguments).args(fit::fit_machine(&options)?).args(fit::fit_route(&options, route, version)?);

        let (mut lab, mut launch) = (Lab::new(qemu)?, Launch::default());
        let guids: Vec<_> = (0..self.cards.len()).map(|index| Lab::guid(PEER, index)).collect();
        let cards = self.cards.iter().zip(&guids).map(|(&kind, &guid)| {
            launch.attach(lab.fabric(), route, CardConfig::new(kind, guid), self.bus.as_deref(), &lab.scratch(""))
        });
        let cards = cards.collect::<Result<Vec<_>, _>>().context("cannot attach a card")?;
        let stopped = debugger::follow_stops(&mut launch, &lab)?;
        let appliance =
            self.appliance.as_ref().map(|configuration| self.boot_appliance(&mut lab, configuration, &guids));
        let appliance = appliance.transpose()?;
        let others: &[CardId] = appliance.map_or(&[], |machine| lab.cards(machine));
        self.trace.iter().try_for_each(|path| lab.trace(path, others))?;
        self.pcap.iter().try_for_each(|path| lab.capture(path))?;
        lab.wire_to_switch(&[&cards, others].concat(), PORTS)?;

        let interrupts = match route {
            Route::Proxy => "its PCI proxy, which carries MSI-X but not the interrupt pin",
            _ => "vfio-user",
        };
        progress(format_args!("attaching to QEMU {version} through {interrupts}"));
        for ((card, kind), guid) in cards.iter().zip(&self.cards).zip(&guids) {
            progress(format_args!("{card}: {kind}, GUID {guid}"));
        }
        if let Some(socket) = &self.gdb {
            let name = socket.display();
            debugger::listen(&mut launch, socket).with_context(|| format!("cannot listen for gdb at {name}"))?;
            progress(format_args!("the guest waits for gdb's `target remote {name}`"));
        }
        launch.apply(&mut command);
        let guest = Guest::start(command, self.gdb.as_deref()).context("cannot start QEMU")?;

        let (status, violated) = supervise::supervise(&mut lab, guest, &stopped, appliance, console)?;
        lab.finish_files()?;
        if violated {
            progress(format_args!("QEMU ended with status {status}, but a card saw a violation"));
        }
        Ok(if violated { VIOLATED } else { status })
    }

    fn boot_appliance(&self, lab: &mut Lab, configuration: &Configuration, taken: &[Guid]) -> Result<MachineId> {
        let mut guids = card_guids(configuration, taken)?;
        if guids.is_empty() {
            guids.push(Lab::guid(TARGET, 0));
        }
        let image = lab.store("appliance", images::find("target")?)?;
        let cards = guids.iter().map(|&guid| Card { guid: Some(guid), ..Card::default() });
        let machine = equip(cards.fold(Machine::new("appliance", image), Machine::card), configuration, lab)?;
        if let Some(lock_file) = &self.lock_file {
            lock_file.write(configuration.get_history())?;
        }
        let gid = Gid::new(Gid::DEFAULT_PREFIX, Guid(guids[0].0 + 1));
        progress(format_args!("booting the appliance, whose first port has the GID {gid}"));
        lab.boot(machine.append(if self.subnet_manager { "sm=builtin" } else { "" }))
    }
}
