//! `bareib attach`.

use std::ffi::{OsStr, OsString};
use std::io::{Write, stderr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bareib::{Attachment, CardKind, Configuration, protect_inputs};
use bareib_setup::{Cache, Qemu};
use clap::Args;

use super::configuration::HistoryArguments;
use super::{LOGGED_ERROR, card};

#[derive(Args)]
pub struct AttachArguments {
    /// A card to attach; may be repeated
    #[arg(long, value_name = "C", default_values_t = [CardKind::default()], value_parser = card())]
    card: Vec<CardKind>,
    /// Put the cards on the bus of this QEMU ID, such as a root port's
    #[arg(long, value_name = "ID")]
    bus: Option<String>,
    /// Boot bareib's appliance on the same switch, as a subnet manager and a peer
    #[arg(long)]
    appliance: bool,
    /// Its configuration [default: a 256 MiB RAM disk for anyone, at 192.0.2.1]
    #[arg(long, value_name = "F", requires = "appliance")]
    config: Option<PathBuf>,
    #[command(flatten)]
    history: HistoryArguments,
    /// Leave the subnet to the guest's own manager
    #[arg(long, requires = "appliance")]
    no_sm: bool,
    /// Show the appliance's console on standard error
    #[arg(long, short, requires = "appliance")]
    verbose: bool,
    /// Wait for gdb at this Unix socket, before the first instruction
    #[arg(long, value_name = "SOCKET")]
    gdb: Option<PathBuf>,
    /// Write every command, mailbox, doorbell and violation to F
    #[arg(long, value_name = "F")]
    trace: Option<PathBuf>,
    /// Write every packet to F, for Wireshark
    #[arg(long, value_name = "F")]
    pcap: Option<PathBuf>,
    /// Insist on vfio-user, which carries the interrupt pin. If no QEMU is named, fetch one that has it
    #[arg(long)]
    vfio_user: bool,
    /// Your QEMU and its arguments. If the first starts with a dash, bareib finds or fetches the QEMU
    #[arg(last = true, required = true, value_name = "QEMU ARGUMENTS")]
    qemu: Vec<OsString>,
}

impl AttachArguments {
    pub fn run(mut self) -> Result<u8> {
        protect_inputs(self.pcap.iter().chain(&self.trace), self.possible_inputs())?;
        let names_qemu = !self.qemu[0].as_encoded_bytes().starts_with(b"-");
        let program = names_qemu.then(|| PathBuf::from(self.qemu.remove(0)));
        let (appliance, lock_file) = match &self.config {
            Some(path) => {
                let loaded = self.history.load_configuration(path, None)?;
                let (configuration, lock_file) = loaded.prepare_emulation(self.pcap.iter().chain(&self.trace))?;
                (Some(configuration), lock_file)
            }
            None => (self.appliance.then(Configuration::of_lab), None),
        };
        let attachment = Attachment {
            arguments: self.qemu,
            cards: self.card,
            bus: self.bus,
            appliance,
            lock_file,
            subnet_manager: !self.no_sm,
            gdb: self.gdb,
            pcap: self.pcap,
            trace: self.trace,
        };
        attachment.validate()?;
        let qemu = match program {
            Some(program) => Qemu::at(&program).with_context(|| {
                format!("{} is unusable; without its name, bareib finds or fetches a QEMU", program.display())
            })?,
            None if self.vfio_user => Qemu::with_vfio_user(&Cache::open()?)?,
            None => Qemu::locate(&Cache::open()?)?,
        };
        ensure!(
            qemu.has_vfio_user() || !self.vfio_user,
            "QEMU {} has no vfio-user; without its name, bareib fetches one that has",
            qemu.version()
        );
        attachment.run(qemu, &mut |line| {
            if self.verbose || line.contains(LOGGED_ERROR) {
                // A reader that went away does not end the run.
                let _ = writeln!(stderr(), "appliance | {line}");
            }
        })
    }

    /// QEMU takes a file as a whole argument, or as a part of one, as in `file=disk.img,format=raw`.
    fn possible_inputs(&self) -> impl Iterator<Item = &OsStr> {
        let parts = self.qemu.iter().flat_map(|argument| argument.as_bytes().split(|byte| b",=".contains(byte)));
        let whole = self.qemu.iter().map(OsString::as_os_str).chain(self.config.iter().map(|path| path.as_os_str()));
        whole.chain(parts.map(OsStr::from_bytes))
    }
}
