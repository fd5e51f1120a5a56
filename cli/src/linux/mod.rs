//! Stock Linux as a guest: Debian's kernel, and an initramfs assembled from Debian's packages.

mod archive;
mod kernel;
pub mod log;
mod unpack;
mod userland;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use archive::Archive;
use bareib_setup::Cache;
use kernel::Kernel;
use userland::Userland;

use crate::input::{MIB, SIZE_LIMIT, read_input};
use crate::{Lab, Machine};

/// Stays quiet until `init` takes over, tags each line with its level, and ends the machine on an oops.
///
/// Do not add `init_on_alloc=0`: `ib_mthca` reads parts of a new region that it has not set.
const COMMAND_LINE: &str = "console=ttyS0 console_msg_format=syslog loglevel=5 printk.devkmsg=on oops=panic panic=-1 \
                            mitigations=off cryptomgr.notests no_timer_check tsc=reliable";

/// The RAM of a machine, beyond what its files take.
const WORKING_MEMORY: usize = 768 * MIB;
/// The RAM for each CPU after the first. `ib_srp` and `nvme_rdma` allocate an MR pool for each CPU, and `mlx4_core`
/// sizes its MTT by the amount of RAM.
const MEMORY_MIB_PER_CPU: u64 = 256;

const SCRIPTS: [(&str, &str); 10] = [
    ("init", include_str!("scripts/init")),
    ("lab/remote", include_str!("scripts/remote")),
    ("lab/serve", include_str!("scripts/serve")),
    ("lab/bin/active", include_str!("scripts/active")),
    ("lab/bin/lab", include_str!("scripts/lab")),
    ("lab/bin/lid", include_str!("scripts/lid")),
    ("lab/bin/listening", include_str!("scripts/listening")),
    ("lab/bin/peer2", include_str!("scripts/peer2")),
    ("lab/bin/target", include_str!("scripts/target")),
    ("lab/bin/wait-for", include_str!("scripts/wait-for")),
];

/// The program in `peer/`.
const EXERCISE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/exercise-verbs"));

/// What the Linux machines have beyond the standard kernel and tools.
#[derive(Clone, Debug, Default)]
pub struct Linux {
    /// Debian 12 packages, each a name or a `.deb` file.
    pub packages: Vec<String>,
    /// A kernel package in place of Debian 12's.
    pub kernel_deb: Option<PathBuf>,
    /// Files of the host. Each appears under its own name in `/usr/local/bin`.
    pub files: Vec<PathBuf>,
}

/// What a Linux machine with one job has.
pub(crate) struct Purpose<'a> {
    /// The script that is its first process.
    pub init: &'a str,
    pub modules: &'a [&'a str],
    /// Whether it has the standard programs beside BusyBox.
    pub has_programs: bool,
}

/// A kernel and an initramfs, ready to boot.
pub(crate) struct Image {
    kernel: PathBuf,
    initramfs: PathBuf,
    memory_mib: u64,
}

impl Linux {
    /// Builds the image. `environment` is exported to every process, and the peer runs `script`.
    pub(crate) fn assemble(
        &self,
        cache: &Cache,
        lab: &Lab,
        environment: &[(&str, String)],
        script: Option<&[u8]>,
    ) -> Result<Image> {
        let mut archive = Archive::default();
        for file in &self.files {
            let place = Path::new("usr/local/bin").join(file.file_name().unwrap_or_default());
            ensure!(!archive.contains(&place), "two files would both be /{}", place.display());
            archive.file(place, 0o755, read_input(file)?);
        }
        let kernel = match &self.kernel_deb {
            Some(deb) => Kernel::from_package(cache, deb)?,
            None => Kernel::stock(cache)?,
        };
        let userland = Userland::fetch(cache)?;
        archive.file("lab/bin/exercise-verbs", 0o755, EXERCISE);
        userland.add_programs(&mut archive)?;
        self.packages.iter().try_for_each(|package| userland::add_package(cache, package, &mut archive))?;
        userland.add_libraries(&mut archive);
        kernel.add_modules(kernel::MODULES, &mut archive)?;
        add_system(&mut archive, environment, script);
        Image::new(cache, lab, &kernel, &archive)
    }

    /// Builds an image of the stock kernel that has no more than one job needs.
    pub(crate) fn assemble_for(cache: &Cache, lab: &Lab, purpose: &Purpose) -> Result<Image> {
        let (kernel, userland, mut archive) = (Kernel::stock(cache)?, Userland::fetch(cache)?, Archive::default());
        if purpose.has_programs {
            archive.file("lab/bin/exercise-verbs", 0o755, EXERCISE);
            userland.add_programs(&mut archive)?;
        }
        userland.add_shell(&mut archive)?;
        userland.add_libraries(&mut archive);
        kernel.add_modules(purpose.modules, &mut archive)?;
        add_system(&mut archive, &[], None);
        archive.file("init", 0o755, purpose.init);
        Image::new(cache, lab, &kernel, &archive)
    }
}

impl Image {
    fn new(cache: &Cache, lab: &Lab, kernel: &Kernel, archive: &Archive) -> Result<Self> {
        let cpio = archive.to_cpio();
        ensure!(cpio.len() <= SIZE_LIMIT, "the packages and files take more than {} MiB", SIZE_LIMIT / MIB);
        // The kernel unpacks the archive beside itself, into a file system that may fill half of the RAM.
        let memory_mib = ((WORKING_MEMORY + 3 * cpio.len()) / MIB).next_multiple_of(128) as u64;
        Ok(Self {
            kernel: unpack::quickest(cache, &kernel.image, &kernel.config)?,
            initramfs: lab.store_module("initramfs", cpio)?,
            memory_mib,
        })
    }

    /// Returns the RAM of a machine with `cpu_count` CPUs.
    pub fn get_memory_mib(&self, cpu_count: u8) -> u64 {
        self.memory_mib + MEMORY_MIB_PER_CPU * u64::from(cpu_count.saturating_sub(1))
    }

    /// The machine whose `role` is `target`, `peer` or `peer2`.
    pub fn machine(&self, role: &str) -> Machine {
        Machine::new(role, &self.kernel)
            .memory_mib(self.memory_mib)
            .module(&self.initramfs)
            .append(format!("{COMMAND_LINE} ROLE={role}"))
            .append(counter_frequency().map(|khz| format!("tsc_early_khz={khz}")).unwrap_or_default())
    }
}

/// The rate in kHz of the host's time-stamp counter, which an emulated CPU shares.
///
/// On a busy host Linux fails to measure it, and then hangs on microvm, which has no other clock.
fn counter_frequency() -> Option<u64> {
    let processors = fs::read_to_string("/proc/cpuinfo").ok()?;
    let (_, bogomips) = processors.lines().find(|line| line.starts_with("bogomips"))?.split_once(':')?;
    // On x86 this figure is twice the counter's rate in MHz.
    Some((bogomips.trim().parse::<f64>().ok()? * 500.0) as u64)
}

fn add_system(archive: &mut Archive, environment: &[(&str, String)], script: Option<&[u8]>) {
    for folder in ["busybox", "dev", "etc/nvme", "etc/opensm", "mnt", "proc", "root", "run", "sys", "tmp", "var/log"] {
        archive.folder(folder);
    }
    for (path, text) in SCRIPTS {
        archive.file(path, 0o755, text);
    }
    archive.link("sbin/modprobe", "/bin/busybox");
    archive.link("usr/bin/env", "/bin/busybox");
    archive.file("etc/passwd", 0o644, "root:x:0:0::/root:/bin/sh\n");
    archive.file("etc/hosts", 0o644, "127.0.0.1 localhost\n");
    archive.file("etc/filesystems", 0o644, "ext4\n");
    archive.file("etc/nvme/hostid", 0o644, "ba4e1b00-0000-4000-8000-000000000002\n");
    let assignments = environment.iter().map(|(name, value)| format!("{name}='{}'\n", value.replace('\'', r"'\''")));
    archive.file("lab/environment", 0o644, assignments.collect::<String>());
    if let Some(script) = script {
        archive.file("lab/script", 0o644, script);
    }
}
