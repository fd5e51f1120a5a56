//! `bareib lab`.

use std::io::{Write, stderr, stdout};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use bareib::{
    CardKind, Configuration, Drive, Firmware, Linux, Node, Output, Session, SubnetManager, System, Wiring, images,
    is_complaint, protect_inputs, read_input,
};
use bareib_setup::{Cache, Qemu};
use bareib_verbs::platform::MAX_CPUS;
use clap::{Args, ValueEnum, value_parser};

use super::configuration::HistoryArguments;
use super::{LOGGED_ERROR, card};

const MAX_PEER_CPUS: i64 = 64;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Target {
    /// bareib's own firmware
    Bareib,
    /// A second stock kernel
    Linux,
}

#[derive(Args)]
pub struct LabArguments {
    /// The target's card
    #[arg(long, value_name = "C", default_value_t, value_parser = card())]
    card: CardKind,
    /// The peer's card [default: the target's]
    #[arg(long, value_name = "C", value_parser = card())]
    peer_card: Option<CardKind>,
    /// How many CPUs the target has [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=MAX_CPUS as i64))]
    cpus: Option<u8>,
    /// How many CPUs each peer has [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=MAX_PEER_CPUS))]
    peer_cpus: Option<u8>,
    /// Boot a second Linux peer, in which scripts run commands with `peer2`
    #[arg(long)]
    second_peer: bool,
    /// The target's configuration [default: a 256 MiB RAM disk for anyone, at 192.0.2.1]
    #[arg(long, value_name = "F")]
    config: Option<PathBuf>,
    #[command(flatten)]
    history: HistoryArguments,
    /// What the target boots
    #[arg(long, value_enum, default_value_t = Target::Bareib)]
    target: Target,
    /// Boot the target from F, a file of `bareib image`. Give its --config too, for the cards and disks
    #[arg(long, value_name = "F", conflicts_with = "target")]
    image: Option<PathBuf>,
    /// The firmware that boots the image
    #[arg(long, value_enum, default_value_t, requires = "image")]
    firmware: Firmware,
    /// The drive that holds the image
    #[arg(long, value_enum, default_value_t, requires = "image")]
    drive: Drive,
    /// Who brings up the subnet [default: opensm, or builtin if no machine is Linux]
    #[arg(long, value_enum)]
    sm: Option<SubnetManager>,
    /// Join the cards by two cables, without a switch
    #[arg(long)]
    direct: bool,
    /// Write every packet to F, for Wireshark
    #[arg(long, value_name = "F")]
    pcap: Option<PathBuf>,
    /// Write every command, mailbox, doorbell and violation to F
    #[arg(long, value_name = "F")]
    trace: Option<PathBuf>,
    /// Run F with sh in the peer; its output and exit status become the command's
    #[arg(long, value_name = "F", conflicts_with = "guest")]
    script: Option<PathBuf>,
    /// Start the script or shell without waiting for the ports to be active
    #[arg(long, conflicts_with = "guest")]
    no_wait: bool,
    /// Add a Debian 12 package to Linux, by name or as a .deb file
    #[arg(long, value_name = "DEB")]
    package: Vec<String>,
    /// Copy F into Linux's /usr/local/bin
    #[arg(long, value_name = "F")]
    file: Vec<PathBuf>,
    /// Boot Linux from this kernel package
    #[arg(long, value_name = "F")]
    kernel_deb: Option<PathBuf>,
    /// Boot the peer from F, any image that QEMU's -kernel takes, and show its console
    #[arg(long, value_name = "F")]
    guest: Option<PathBuf>,
    /// Add TEXT to the peer's kernel command line
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    append: Option<String>,
    /// Give up after N seconds, with exit status 124
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    seconds: Option<u32>,
    /// Show every console on standard error
    #[arg(long, short)]
    verbose: bool,
}

impl LabArguments {
    pub fn run(self) -> Result<u8> {
        let named = [&self.config, &self.image, &self.script, &self.kernel_deb, &self.guest].into_iter().flatten();
        let inputs = named.chain(&self.file).map(PathBuf::as_path).chain(self.package.iter().map(Path::new));
        protect_inputs(self.pcap.iter().chain(&self.trace), inputs)?;
        let (verbose, has_guest, has_image) = (self.verbose, self.guest.is_some(), self.image.is_some());
        let session = self.into_session()?;
        session.validate()?;
        let cache = Cache::open()?;
        let mut console = |machine: &str, line: &str| {
            // A reader that went away does not end the run.
            let _ = if has_guest && machine == "peer" {
                writeln!(stdout(), "{line}")
            } else if verbose || is_complaint(line) || line.contains(LOGGED_ERROR) {
                writeln!(stderr(), "{machine:6} | {line}")
            } else {
                Ok(())
            };
        };
        let output = Output { stdout: &mut stdout(), stderr: &mut stderr(), console: &mut console };
        // Firmware needs the q35 board, on which not every QEMU takes a card by the other route.
        let qemu = if has_image { Qemu::with_vfio_user(&cache) } else { Qemu::locate(&cache) };
        session.run(&cache, qemu?, output)
    }

    fn into_session(self) -> Result<Session> {
        let has_linux = self.target == Target::Linux || self.guest.is_none();
        let (configuration, lock_file) = match &self.config {
            Some(path) => {
                let loaded = self.history.load_configuration(path, None)?;
                let (configuration, lock_file) = loaded.prepare_emulation(self.pcap.iter().chain(&self.trace))?;
                // An image serves its own configuration.
                (Some(configuration), lock_file.filter(|_| self.image.is_none()))
            }
            None => ((self.target == Target::Bareib).then(Configuration::of_lab), None),
        };
        let target = match (self.image, self.target) {
            (Some(path), _) => System::Disc(path, self.firmware, self.drive),
            (None, Target::Bareib) => System::Embedded(images::find("target")?),
            (None, Target::Linux) => System::Linux,
        };
        Ok(Session {
            configuration,
            lock_file,
            target: Node { system: target, card: self.card, cpus: self.cpus, ..Node::default() },
            peer: Node {
                system: self.guest.map_or(System::Linux, System::File),
                card: self.peer_card.unwrap_or(self.card),
                cpus: self.peer_cpus,
                append: self.append.unwrap_or_default(),
                ..Node::default()
            },
            second_peer: self.second_peer,
            linux: Linux { packages: self.package, kernel_deb: self.kernel_deb, files: self.file },
            script: self.script.as_deref().map(read_input).transpose()?,
            subnet_manager: self.sm.unwrap_or(if has_linux { SubnetManager::Opensm } else { SubnetManager::Builtin }),
            wiring: if self.direct { Wiring::Direct } else { Wiring::Switch },
            no_wait: self.no_wait,
            await_target: false,
            limit: self.seconds.map(|seconds| Duration::from_secs(seconds.into())),
            pcap: self.pcap,
            trace: self.trace,
            recorder: None,
        })
    }
}
