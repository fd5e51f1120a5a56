//! Finding a QEMU, and learning what it offers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};

use crate::debian::Suite;
use crate::tool::Unpacked;
use crate::{Cache, run};

const PROGRAM: &str = "qemu-system-x86_64";
const OLDEST: QemuVersion = QemuVersion(7, 2);

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QemuVersion(pub u32, pub u32);

impl QemuVersion {
    fn parse(banner: &str) -> Option<Self> {
        let mut numbers = banner.strip_prefix("QEMU emulator version ")?.split(['.', ' ', '\n']);
        Some(Self(numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }
}

impl fmt::Display for QemuVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[derive(Clone, Debug)]
enum Source {
    Installed(PathBuf),
    Fetched(Unpacked),
}

impl Source {
    fn command(&self) -> Command {
        match self {
            Self::Installed(program) => Command::new(program),
            Self::Fetched(unpacked) => {
                let mut command = unpacked.command(PROGRAM);
                command.env("QEMU_MODULE_DIR", unpacked.root.join("usr/lib/x86_64-linux-gnu/qemu"));
                for firmware in ["usr/share/qemu", "usr/share/seabios"] {
                    command.arg("-L").arg(unpacked.root.join(firmware));
                }
                command
            }
        }
    }
}

/// An x86-64 system emulator that an emulated card can be attached to.
#[derive(Clone, Debug)]
pub struct Qemu {
    source: Source,
    version: QemuVersion,
    vfio_user: bool,
}

impl Qemu {
    /// The QEMU that `BAREIB_QEMU` names, or a usable one of the system's, or else Debian 12's.
    pub fn locate(cache: &Cache) -> Result<Self> {
        match env::var_os("BAREIB_QEMU").filter(|program| !program.is_empty()) {
            Some(program) => Self::at(program.as_ref())
                .with_context(|| format!("BAREIB_QEMU names {}, which is unusable", program.display())),
            None => Self::at(PROGRAM.as_ref()).or_else(|_| Self::fetch(cache, Suite::Bookworm)),
        }
    }

    /// The QEMU that `program` starts. A bare name is looked for in `PATH`.
    pub fn at(program: &Path) -> Result<Self> {
        Self::probe(Source::Installed(program.into()))
    }

    /// The one that [`locate`](Self::locate) gives if it has vfio-user, or else 11.1.
    pub fn with_vfio_user(cache: &Cache) -> Result<Self> {
        let usual = Some(Self::locate(cache)?).filter(Self::has_vfio_user);
        usual.map_or_else(|| Self::fetch(cache, Suite::TrixieBackports), Ok)
    }

    /// The QEMU of a Debian suite: 7.2 in bookworm, 10.0 in trixie and 11.1 in its backports.
    pub fn fetch(cache: &Cache, suite: Suite) -> Result<Self> {
        Self::probe(Source::Fetched(Unpacked::fetch_missing(cache, suite, "qemu-system-x86")?))
    }

    fn probe(source: Source) -> Result<Self> {
        let version = QemuVersion::parse(&run(source.command().arg("-version"))?).context("it is not QEMU")?;
        ensure!(version >= OLDEST, "it is QEMU {version}, and {OLDEST} is the oldest that works");
        let devices = run(source.command().args(["-device", "help"]))?;
        let vfio_user = devices.contains("\"vfio-user-pci\"");
        ensure!(
            vfio_user || devices.contains("\"x-pci-proxy-dev\""),
            "it has neither vfio-user-pci nor x-pci-proxy-dev to attach a card with"
        );
        Ok(Self { source, version, vfio_user })
    }

    /// A command that starts it, ready for more arguments.
    pub fn command(&self) -> Command {
        self.source.command()
    }

    /// Its version.
    pub fn version(&self) -> QemuVersion {
        self.version
    }

    /// Whether it has the device `vfio-user-pci`.
    pub fn has_vfio_user(&self) -> bool {
        self.vfio_user
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_from_the_banner_and_compare_as_numbers() {
        let version = QemuVersion::parse("QEMU emulator version 10.0.2 (Debian 1:10.0.2+ds-2)\n").unwrap();
        assert_eq!(version, QemuVersion(10, 0));
        assert!(version > OLDEST);
        assert_eq!(QemuVersion::parse("true (GNU coreutils) 9.1"), None);
    }
}
