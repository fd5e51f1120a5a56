//! A target and a peer on one fabric: what `bareib lab` does.

mod boot;
mod environment;
mod supervise;
mod terminal;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bareib_emu::usage::Recorder;
use bareib_setup::{Cache, Qemu};

use crate::image::{DiscContents, is_disc};
use crate::input::check_append;
use crate::{CardKind, Configuration, Drive, Firmware, Linux, LockFile, Wiring, images};

/// What a machine boots.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum System {
    /// Stock Linux.
    #[default]
    Linux,
    /// Any file that QEMU's `-kernel` takes.
    File(PathBuf),
    /// The same, from memory.
    Embedded(&'static [u8]),
    /// A [`Disc`](crate::Disc) in a drive, which brings its own module and command line.
    Disc(PathBuf, Firmware, Drive),
}

/// One machine of a session.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// What it boots.
    pub system: System,
    /// Its card.
    pub card: CardKind,
    /// Another card beside that, which needs the switch.
    pub second_card: Option<CardKind>,
    /// How many CPUs it has, if not one.
    pub cpus: Option<u8>,
    /// Puts the first card behind a PCI Express root port. On the root bus QEMU hides the control of its link.
    pub root_port: bool,
    /// More for its kernel's command line.
    pub append: String,
}

/// Who brings up the subnet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum SubnetManager {
    /// OpenSM, in the peer if that is Linux, else in the target
    #[default]
    Opensm,
    /// bareib's own, in the target
    Builtin,
    /// Nobody but the script or the guest; the ports are not waited for
    None,
}

/// A run of a target and a peer with both ports cabled. The default is two stock kernels and a shell.
#[derive(Clone, Debug, Default)]
pub struct Session {
    /// The machine that serves.
    pub target: Node,
    /// The machine whose end is the end of the run.
    pub peer: Node,
    /// Adds a copy of a Linux `peer`, with its own GUIDs, NQN and addresses. Scripts run commands in it with `peer2`.
    pub second_peer: bool,
    /// What the target's image is given as its module. This also decides its disks and cards, and the peer's addresses.
    pub configuration: Option<Configuration>,
    /// Gets the configuration's history before the target boots.
    pub lock_file: Option<LockFile>,
    /// What the Linux machines among them have.
    pub linux: Linux,
    /// What `sh` runs in a Linux peer. With none, it is interactive.
    pub script: Option<Vec<u8>>,
    /// Who brings up the subnet.
    pub subnet_manager: SubnetManager,
    /// How the cards are joined.
    pub wiring: Wiring,
    /// Starts the script or shell whatever the state of the cards and ports.
    pub no_wait: bool,
    /// After a script that succeeded, also waits for the target to report success.
    pub await_target: bool,
    /// The longest that the machines may run.
    pub limit: Option<Duration>,
    /// Where to write every packet.
    pub pcap: Option<PathBuf>,
    /// Where to write what the drivers ask of the cards.
    pub trace: Option<PathBuf>,
    /// Takes what the drivers of both machines use.
    pub recorder: Option<Recorder>,
}

/// Where a session's output goes.
pub struct Output<'a> {
    /// Takes the standard output of the script, or the shell's terminal.
    pub stdout: &'a mut (dyn Write + Send),
    /// Takes the standard error of the script.
    pub stderr: &'a mut (dyn Write + Send),
    /// Takes the name of a machine and a line of its console.
    pub console: &'a mut dyn FnMut(&str, &str),
}

impl Session {
    /// The appliance with this configuration, and a Linux peer. Both have cards of the kind `card`.
    pub fn appliance(configuration: Configuration, card: CardKind) -> Result<Self> {
        let image = images::find("target")?;
        let peer = Node { card, ..Node::default() };
        let target = Node { system: System::Embedded(image), ..peer.clone() };
        Ok(Self { target, peer, configuration: Some(configuration), ..Self::default() })
    }

    /// Runs to the peer's end, and gives the status of its script or shell, or 0 for an image that succeeded.
    ///
    /// A violation, a time-out or a machine that ends badly is a [`Failure`](crate::Failure).
    pub fn run(&self, cache: &Cache, qemu: Qemu, output: Output<'_>) -> Result<u8> {
        self.validate()?;
        supervise::supervise(self, boot::boot(self, cache, qemu)?, output)
    }

    /// Whether the target serves the configuration, and answers on the appliance's console.
    fn boots_appliance(&self, cache: &Cache) -> Result<bool> {
        match &self.target.system {
            _ if self.configuration.is_none() => Ok(false),
            System::Disc(path, ..) => DiscContents::extract(cache, path)?.is_appliance(),
            _ => Ok(true),
        }
    }

    /// Refuses settings that contradict each other, before anything is fetched.
    pub fn validate(&self) -> Result<()> {
        let (target, peer) = (self.target.is_linux(), self.peer.is_linux());
        let Linux { packages, kernel_deb, files } = &self.linux;
        ensure!(!target || self.configuration.is_none(), "a configuration needs --target bareib");
        ensure!(peer || self.script.is_none(), "a script needs a Linux peer");
        ensure!(peer || !self.second_peer, "--second-peer needs a Linux peer, not --guest");
        ensure!(self.wiring == Wiring::Switch || !self.second_peer, "--second-peer needs the switch, not --direct");
        ensure!(
            target || peer || packages.is_empty() && kernel_deb.is_none() && files.is_empty(),
            "packages, files and a kernel package need a Linux machine"
        );
        match self.subnet_manager {
            SubnetManager::Opensm => ensure!(target || peer, "OpenSM needs a Linux machine: use --sm builtin"),
            SubnetManager::Builtin if matches!(self.target.system, System::Disc(..)) => {
                bail!("the lab cannot change an image: write it with --append sm=builtin, and use --sm none")
            }
            SubnetManager::Builtin => ensure!(!target, "the built-in subnet manager needs --target bareib"),
            SubnetManager::None => {}
        }
        for Node { append, system, .. } in [&self.target, &self.peer] {
            check_append(append)?;
            if let System::File(path) | System::Disc(path, ..) = system {
                ensure!(path.is_file(), "the image {} is not a file", path.display());
            }
            if let System::Disc(path, ..) = system {
                ensure!(is_disc(path), "{} is not a file that `bareib image` has written", path.display());
            }
        }
        Ok(())
    }
}

impl Node {
    fn is_linux(&self) -> bool {
        self.system == System::Linux
    }
}
