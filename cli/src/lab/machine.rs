//! The description of a virtual machine, and the QEMU command line that it becomes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use bareib_emu::CardKind;
use bareib_emu::qemu::{Launch, Route};
use bareib_setup::{Cache, Qemu, QemuVersion};
use bareib_verbs::Guid;

use super::firmware::{Drive, Firmware, Loader};

/// The last QEMU known to survive a PCI proxy on q35 without KVM.
pub(crate) const LAST_WITH_PROXY_ON_Q35: QemuVersion = QemuVersion(7, 2);

/// A guest that is told that string instructions are fast copies byte by byte, which is slow under emulation.
const PROCESSOR: &str = "max,erms=off,fsrm=off";

/// The chip set that QEMU emulates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Board {
    /// A PCI Express PC with a BIOS.
    Q35,
    /// A PCI PC with a BIOS and no ECAM.
    I440fx,
    /// A minimal board: ECAM only, and no firmware that assigns BARs.
    Microvm,
}

/// An emulated card in a slot.
#[derive(Clone, Debug, Default)]
pub struct Card {
    /// Which card it is.
    pub kind: CardKind,
    /// A node GUID in place of the one that [`Lab::guid`](super::Lab::guid) gives.
    pub guid: Option<Guid>,
    /// A PCI device ID in place of its own.
    pub device_id: Option<u16>,
    /// The QEMU ID of the bridge that it sits behind.
    pub bus: Option<String>,
}

impl From<CardKind> for Card {
    fn from(kind: CardKind) -> Self {
        Self { kind, ..Self::default() }
    }
}

/// A machine to boot: no network, a console on the first serial port, and QEMU's exit port at 0xf4.
pub struct Machine {
    pub(super) name: String,
    pub(super) kernel: PathBuf,
    pub(super) cards: Vec<Card>,
    pub(crate) launch: Launch,
    loader: Option<Loader>,
    module: Option<PathBuf>,
    command_line: Vec<String>,
    has_serial_port: bool,
    memory_mib: u64,
    cpus: usize,
    board: Option<Board>,
    arguments: Vec<OsString>,
}

impl Machine {
    /// A machine with one CPU, 256 MiB and no card, which boots any `kernel` that QEMU's `-kernel` takes.
    pub fn new(name: impl Into<String>, kernel: impl Into<PathBuf>) -> Self {
        Self {
            name: name.into(),
            kernel: kernel.into(),
            cards: Vec::new(),
            launch: Launch::default(),
            loader: None,
            module: None,
            command_line: Vec::new(),
            has_serial_port: true,
            memory_mib: 256,
            cpus: 1,
            board: None,
            arguments: Vec::new(),
        }
    }

    /// Takes its file for a [`Disc`](crate::Disc), which `firmware` boots from `drive`.
    ///
    /// The command line and the module are then the disc's own.
    pub fn through(self, cache: &Cache, firmware: Firmware, drive: Drive) -> Result<Self> {
        Ok(Self { loader: Some(Loader::new(cache, firmware, drive)?), ..self })
    }

    /// Takes its serial port away, and with it the lines of its console.
    #[must_use]
    pub fn without_serial_port(self) -> Self {
        Self { has_serial_port: false, ..self }
    }

    /// Has QEMU load `file` beside the kernel.
    #[must_use]
    pub fn module(self, file: impl Into<PathBuf>) -> Self {
        Self { module: Some(file.into()), ..self }
    }

    /// Adds to the kernel's command line.
    #[must_use]
    pub fn append(mut self, text: impl Into<String>) -> Self {
        self.command_line.extend(Some(text.into()).filter(|text| !text.is_empty()));
        self
    }

    /// Sets the size of its RAM.
    #[must_use]
    pub fn memory_mib(mut self, size: u64) -> Self {
        self.memory_mib = size;
        self
    }

    /// Sets how many CPUs it has. They run in parallel, unless a card is on the proxy route or instructions are counted.
    #[must_use]
    pub fn cpus(mut self, count: usize) -> Self {
        self.cpus = count;
        self
    }

    /// Adds a card.
    #[must_use]
    pub fn card(mut self, card: impl Into<Card>) -> Self {
        self.cards.push(card.into());
        self
    }

    /// Sets the board. Otherwise it is q35, unless this QEMU can attach the cards only to microvm.
    #[must_use]
    pub fn board(mut self, board: Board) -> Self {
        self.board = Some(board);
        self
    }

    /// Adds arguments for QEMU. They come before the cards, so they can make bridges for them.
    #[must_use]
    pub fn qemu_args(mut self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    pub(crate) fn boots_a_disc(&self) -> bool {
        self.loader.is_some()
    }

    pub(crate) fn card_count(&self) -> usize {
        self.cards.len()
    }

    /// The same machine for a later boot, unless it has links to others that would be lost.
    pub(super) fn twin(&self) -> Option<Self> {
        self.launch.arguments.is_empty().then(|| Self {
            name: self.name.clone(),
            kernel: self.kernel.clone(),
            cards: self.cards.clone(),
            launch: Launch::default(),
            loader: self.loader.clone(),
            module: self.module.clone(),
            command_line: self.command_line.clone(),
            arguments: self.arguments.clone(),
            ..*self
        })
    }

    pub(super) fn command(&self, qemu: &Qemu) -> Command {
        let crashes_q35 = route(qemu) == Route::Proxy && qemu.version() > LAST_WITH_PROXY_ON_Q35;
        let fitting = if crashes_q35 && !self.cards.is_empty() { Board::Microvm } else { Board::Q35 };
        let board = match self.board.unwrap_or(fitting) {
            Board::Q35 => "q35,sata=off,smbus=off",
            Board::I440fx => "pc",
            // Linux never programs this board's PIC, so a timer tick through it would arrive as a divide error.
            Board::Microvm => "microvm,pcie=on,rtc=on,pic=off",
        };
        let memory = format!("{}M", self.memory_mib);
        let mut command = qemu.command();
        command.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none"]);
        // The proxy takes QEMU's locks in an order that is safe only with one CPU thread.
        let proxied = route(qemu) == Route::Proxy && !self.cards.is_empty();
        let parallel = self.cpus > 1 && !proxied && !self.arguments.iter().any(|argument| argument == "-icount");
        let threads = if parallel { "tcg,thread=multi" } else { "tcg,thread=single" };
        command.args(["-accel", threads, "-smp", &self.cpus.to_string(), "-cpu", PROCESSOR, "-m", &memory]);
        command.args(["-machine", &format!("{board},memory-backend=ram")]);
        command.args(["-object", &format!("memory-backend-memfd,id=ram,share=on,size={memory}")]);
        command.args(["-device", "isa-debug-exit,iobase=0xf4,iosize=4"]);
        command.args(["-serial", if self.has_serial_port { "chardev:console" } else { "none" }]);
        if let Some(loader) = &self.loader {
            loader.add_to(&mut command, &self.kernel);
        } else {
            command.arg("-kernel").arg(&self.kernel).args(["-append", &self.command_line.join(" ")]);
            command.args(self.module.iter().flat_map(|module| ["-initrd".as_ref(), module.as_os_str()]));
        }
        command.args(&self.arguments);
        command
    }
}

/// The better of the routes that `qemu` offers.
pub(crate) fn route(qemu: &Qemu) -> Route {
    if qemu.has_vfio_user() { Route::VfioUser } else { Route::Proxy }
}
