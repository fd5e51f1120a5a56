//! Programs that run from the folder that their packages were unpacked in.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::debian::{self, Suite};
use crate::{Cache, run};

/// Packages and their dependencies, unpacked in the cache.
#[derive(Clone, Debug)]
pub(crate) struct Unpacked {
    pub root: PathBuf,
}

impl Unpacked {
    /// The cache's entry is named after the first of `packages`.
    pub fn fetch(cache: &Cache, suite: Suite, packages: &[&str]) -> Result<Self> {
        let root = cache.entry(&format!("{}-{}", packages[0], suite.name()), |root| {
            ensure!(env::consts::ARCH == "x86_64", "programs are fetched for x86-64 hosts only");
            debian::install(cache, suite, packages, root)
        });
        Ok(Self { root: root.with_context(|| format!("cannot fetch {}", packages.join(", ")))? })
    }

    /// The same for a package that the system's own would do for, which the error says.
    pub fn fetch_missing(cache: &Cache, suite: Suite, package: &str) -> Result<Self> {
        Self::fetch(cache, suite, &[package]).with_context(|| format!("install the package {package}"))
    }

    /// Starts a program through the loader that came with it, so that the host's C library plays no part.
    pub fn command(&self, program: &str) -> Command {
        let libraries = ["lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu"].map(|folder| self.root.join(folder));
        let [old, merged] = libraries.each_ref().map(|folder| folder.join("ld-linux-x86-64.so.2"));
        let mut command = Command::new(if old.exists() { old } else { merged });
        let path = libraries.map(PathBuf::into_os_string).join(":".as_ref());
        command.arg("--library-path").arg(path).arg(self.root.join("usr/bin").join(program));
        command
    }
}

/// A command that starts tshark: the system's, or else Debian 12's from the cache.
pub fn tshark(cache: &Cache) -> Result<Command> {
    if run(Command::new("tshark").arg("--version")).is_ok() {
        return Ok(Command::new("tshark"));
    }
    let unpacked = Unpacked::fetch_missing(cache, Suite::Bookworm, "tshark")?;
    let mut command = unpacked.command("tshark");
    command.env("WIRESHARK_DATA_DIR", unpacked.root.join("usr/share/wireshark"));
    Ok(command)
}
