//! The programs that make a bootable disc, and the firmware that tries one.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::Cache;
use crate::debian::Suite;
use crate::tool::Unpacked;

/// Debian 13's GRUB, for both BIOS and UEFI, with xorriso and mtools.
#[derive(Clone, Debug)]
pub struct DiscTools(Unpacked);

impl DiscTools {
    /// Fetches them if need be. The system's own are never used, so that every host makes the same image.
    pub fn fetch(cache: &Cache) -> Result<Self> {
        Unpacked::fetch(cache, Suite::Trixie, &["grub-pc-bin", "grub-efi-amd64-bin", "xorriso", "mtools"]).map(Self)
    }

    /// A command that starts one of them, such as `grub-mkimage`.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.0.command(program);
        // mtools converts names to a DOS code page, for which the C library loads a module.
        command.env_clear().env("GCONV_PATH", self.0.root.join("usr/lib/x86_64-linux-gnu/gconv"));
        command
    }

    /// The folder of GRUB's parts for a platform, such as `i386-pc`.
    pub fn grub_folder(&self, platform: &str) -> PathBuf {
        self.0.root.join("usr/lib/grub").join(platform)
    }
}

/// Debian 13's UEFI firmware for QEMU's `-bios`, without Secure Boot.
pub fn ovmf(cache: &Cache) -> Result<PathBuf> {
    Ok(Unpacked::fetch(cache, Suite::Trixie, &["ovmf"])?.root.join("usr/share/ovmf/OVMF.fd"))
}
