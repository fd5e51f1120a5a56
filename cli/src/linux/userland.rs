//! The programs of a Linux machine, from Debian 12's packages.

use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use bareib_setup::debian::{self, Deb, Suite};
use bareib_setup::{Cache, progress};
use elf::ElfBytes;
use elf::abi::DT_NEEDED;
use elf::endian::LittleEndian;

use super::archive::Archive;
use crate::input::{fingerprint, read_input};

/// These come whole. Of what they depend on, only the libraries that some program loads are taken.
const PACKAGES: [&str; 15] = [
    "busybox",
    "dmsetup",
    "e2fsprogs",
    "fio",
    "ibverbs-providers",
    "ibverbs-utils",
    "infiniband-diags",
    "libgcc-s1",
    "multipath-tools",
    "nvme-cli",
    "opensm",
    "perftest",
    "rdmacm-utils",
    "sg3-utils",
    "srptools",
];

const LIBRARY_FOLDERS: [&str; 3] =
    ["lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu/ceph"];
const UNREAD: [&str; 5] = ["usr/share/doc", "usr/share/info", "usr/share/lintian", "usr/share/locale", "usr/share/man"];

/// The standard packages in `whole/`, and what they depend on in `rest/`.
pub struct Userland(PathBuf);

impl Userland {
    pub fn fetch(cache: &Cache) -> Result<Self> {
        let root = cache.entry(&format!("linux-programs-{}", fingerprint(PACKAGES)), |root| {
            let downloads = root.join("downloads");
            let debs = debian::download(cache, Suite::Bookworm, &PACKAGES, &downloads)?;
            progress(format_args!("unpacking {} packages", debs.len()));
            for deb in debs {
                let whole = PACKAGES.contains(&&*deb.field("Package")?);
                deb.unpack(&root.join(if whole { "whole" } else { "rest" }))?;
            }
            Ok(fs::remove_dir_all(downloads)?)
        });
        Ok(Self(root.with_context(|| format!("cannot fetch the packages {}", PACKAGES.join(", ")))?))
    }

    pub fn add_programs(&self, archive: &mut Archive) -> Result<()> {
        archive.tree(&self.0.join("whole"), is_wanted)?;
        self.add_shell(archive)
    }

    /// Adds BusyBox, and what it takes to start a program.
    pub fn add_shell(&self, archive: &mut Archive) -> Result<()> {
        archive.copy(&self.0.join("whole/bin/busybox"), "bin/busybox")?;
        archive.link("bin/sh", "busybox");
        archive.link("lib64/ld-linux-x86-64.so.2", "/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2");
        Ok(())
    }

    /// Adds every library that something in `archive` loads and these packages have.
    pub fn add_libraries(&self, archive: &mut Archive) {
        let mut wanted: Vec<_> = archive.contents().filter_map(needed_libraries).flatten().collect();
        while let Some(name) = wanted.pop() {
            let places = LIBRARY_FOLDERS.map(|folder| Path::new(folder).join(&name));
            if places.iter().any(|place| archive.contains(place)) {
                continue;
            }
            if let Some((place, library)) =
                places.iter().find_map(|place| Some((place, fs::read(self.0.join("rest").join(place)).ok()?)))
            {
                wanted.extend(needed_libraries(&library).into_iter().flatten());
                archive.file(place, 0o755, library);
            }
        }
    }
}

/// Adds a package, given by name or as a `.deb` file, with all that it depends on.
pub fn add_package(cache: &Cache, package: &str, archive: &mut Archive) -> Result<()> {
    let file = (package.contains('/') || package.ends_with(".deb")).then(|| path::absolute(package)).transpose()?;
    let identity = file.as_deref().map_or(Ok(package.into()), read_input)?;
    let root = cache.entry(&format!("linux-package-{}", fingerprint(identity)), |root| {
        let Some(file) = &file else { return debian::install(cache, Suite::Bookworm, &[package], root) };
        let deb = Deb(file.clone());
        if !(deb.field("Depends")? + &deb.field("Pre-Depends")?).is_empty() {
            debian::install(cache, Suite::Bookworm, &[&file.to_string_lossy()], root)?;
        }
        deb.unpack(root)
    });
    archive.tree(&root.with_context(|| format!("cannot add the package {package}"))?, is_wanted)
}

fn is_wanted(path: &Path) -> bool {
    // Every verbs program would load the providers of all other vendors as it starts.
    let foreign =
        path.starts_with("etc/libibverbs.d") && !path.ends_with("mlx4.driver") && !path.ends_with("mthca.driver");
    !foreign && !UNREAD.iter().any(|folder| path.starts_with(folder))
}

/// The libraries that `file` loads, if it is a dynamically linked program or library.
fn needed_libraries(file: &[u8]) -> Option<Vec<String>> {
    let common = ElfBytes::<LittleEndian>::minimal_parse(file).ok()?.find_common_data().ok()?;
    let names = common.dynsyms_strs?;
    let needed = common.dynamic?.into_iter().filter(|entry| entry.d_tag == DT_NEEDED);
    needed.map(|entry| Some(names.get(entry.d_val() as usize).ok()?.to_owned())).collect()
}
