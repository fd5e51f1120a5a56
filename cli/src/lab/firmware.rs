//! Booting as a real machine does: through its firmware, from a drive.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use bareib_setup::{Cache, ovmf};
use serde_json::json;

/// What a PC starts with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Firmware {
    /// SeaBIOS
    Bios,
    /// OVMF
    #[default]
    Uefi,
}

/// What a disc image is put in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Drive {
    /// A USB stick
    #[default]
    Usb,
    /// A SATA CD drive
    Cd,
}

/// How a machine gets to its disc.
#[derive(Clone)]
pub(super) struct Loader {
    /// The firmware's file, unless it is QEMU's own BIOS.
    rom: Option<PathBuf>,
    drive: Drive,
}

impl Loader {
    pub(super) fn new(cache: &Cache, firmware: Firmware, drive: Drive) -> Result<Self> {
        Ok(Self { rom: (firmware == Firmware::Uefi).then(|| ovmf(cache)).transpose()?, drive })
    }

    pub(super) fn add_to(&self, qemu: &mut Command, disc: &Path) {
        if let Some(rom) = &self.rom {
            qemu.arg("-bios").arg(rom);
        }
        let file =
            json!({ "driver": "file", "node-name": "disc", "filename": disc.to_string_lossy(), "read-only": true });
        let [controller, drive] = match self.drive {
            Drive::Usb => ["qemu-xhci,id=boot", "usb-storage,bus=boot.0,drive=disc,bootindex=0"],
            Drive::Cd => ["ahci,id=boot", "ide-cd,bus=boot.0,drive=disc,bootindex=0"],
        };
        qemu.args(["-blockdev", &file.to_string(), "-device", controller, "-device", drive]);
    }
}
