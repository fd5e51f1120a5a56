//! A Debian kernel package: its image, and the modules that the lab needs.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bareib_setup::debian::{self, Deb, Suite};
use bareib_setup::{Cache, progress};
use elf::ElfBytes;
use elf::endian::LittleEndian;
use lzma_rust2::XzReader;

use super::archive::Archive;
use crate::input::{fingerprint, read_input};

/// These come with all that they depend on. One that a kernel has built in, or lacks, is left out.
pub const MODULES: &[&str] = &[
    "mlx4_ib",
    "ib_mthca",
    "ib_umad",
    "ib_uverbs",
    "rdma_ucm",
    "ib_ipoib",
    "nvme_rdma",
    "nvmet_rdma",
    "ib_srp",
    "sd_mod",
    "sg",
    "scsi_dh_alua",
    "dm_multipath",
    "dm_queue_length",
    "dm_round_robin",
    "dm_service_time",
    "ext4",
    "crc32c_generic",
    "brd",
    "virtio_pci",
    "virtio_net",
];

/// The names under which the kernel asks for some of them.
const ALIASES: &str = "\
alias fs-ext4 ext4
alias crypto-crc32c crc32c_generic
alias char-major-10-236 dm_multipath
";

const BUILT_IN: &str = "modules.builtin";

pub struct Kernel {
    pub image: PathBuf,
    pub config: PathBuf,
    /// The folder that is named for its release.
    modules: PathBuf,
}

impl Kernel {
    /// Debian 12's kernel.
    pub fn stock(cache: &Cache) -> Result<Self> {
        let root = cache.entry("linux-image-amd64-bookworm", |root| {
            let downloads = root.join("downloads");
            let debs = debian::download(cache, Suite::Bookworm, &["linux-image-amd64"], &downloads)?;
            progress("unpacking the kernel");
            for deb in debs {
                if deb.field("Package")?.starts_with("linux-image-") {
                    deb.unpack(root)?;
                }
            }
            Ok(fs::remove_dir_all(downloads)?)
        });
        Self::find(&root.context("cannot fetch linux-image-amd64: --kernel-deb takes that package as a file")?)
    }

    /// The kernel in the package file `deb`.
    pub fn from_package(cache: &Cache, deb: &Path) -> Result<Self> {
        let root = cache.entry(&format!("kernel-{}", fingerprint(read_input(deb)?)), |root| {
            progress(format_args!("unpacking {}", deb.display()));
            Deb(deb.into()).unpack(root)?;
            Self::find(root).map(drop)
        });
        Self::find(&root.with_context(|| format!("{} is not a usable kernel package", deb.display()))?)
    }

    fn find(root: &Path) -> Result<Self> {
        let mut releases =
            ["lib/modules", "usr/lib/modules"].into_iter().flat_map(|folder| fs::read_dir(root.join(folder)));
        let release = releases.find_map(|mut folder| folder.next()).context("it has no modules")??;
        let [image, config] =
            ["vmlinuz", "config"].map(|file| root.join(format!("boot/{file}-{}", release.file_name().display())));
        ensure!(image.is_file(), "it has no kernel image");
        Ok(Self { image, config, modules: release.path() })
    }

    /// Adds the named modules, and the lists from which `modprobe` learns their order and what is built in.
    pub fn add_modules(&self, names: &[&str], archive: &mut Archive) -> Result<()> {
        let mut files = HashMap::new();
        for entry in walkdir::WalkDir::new(&self.modules) {
            let entry = entry?;
            if let Some((name, _)) = entry.file_name().to_string_lossy().split_once(".ko") {
                files.insert(name.replace('-', "_"), entry.path().to_owned());
            }
        }
        let folder = Path::new("lib/modules").join(self.modules.file_name().unwrap_or_default());
        let mut selection = Selection { files, folder: &folder, archive, needs: HashMap::new(), list: String::new() };
        names.iter().try_for_each(|name| selection.add(name))?;
        selection.archive.file(selection.folder.join("modules.dep"), 0o644, selection.list);
        archive.file(folder.join("modules.alias"), 0o644, ALIASES);
        archive.copy(&self.modules.join(BUILT_IN), folder.join(BUILT_IN))
    }
}

struct Selection<'a> {
    files: HashMap<String, PathBuf>,
    folder: &'a Path,
    archive: &'a mut Archive,
    /// For each added module, all that must be loaded for it, in order, and then itself.
    needs: HashMap<String, Vec<String>>,
    list: String,
}

impl Selection<'_> {
    fn add(&mut self, name: &str) -> Result<()> {
        // Taking the file out ends the search at a module that was added before.
        let Some(file) = self.files.remove(name) else { return Ok(()) };
        let module = decompress(&file)?;
        let mut needs = Vec::new();
        for dependency in dependencies(&module).with_context(|| format!("{} is not a module", file.display()))? {
            self.add(&dependency)?;
            for needed in self.needs.get(&dependency).into_iter().flatten() {
                if !needs.contains(needed) {
                    needs.push(needed.clone());
                }
            }
        }
        self.list += &format!("{name}.ko:");
        self.list.extend(needs.iter().rev().map(|needed| format!(" {needed}.ko")).chain(["\n".into()]));
        needs.push(name.to_owned());
        self.needs.insert(name.to_owned(), needs);
        self.archive.file(self.folder.join(format!("{name}.ko")), 0o644, module);
        Ok(())
    }
}

fn decompress(file: &Path) -> Result<Vec<u8>> {
    match file.extension().and_then(|extension| extension.to_str()) {
        Some("xz") => {
            let mut module = Vec::new();
            let read = XzReader::new(&fs::read(file)?[..], false).read_to_end(&mut module);
            read.map(|_| module).with_context(|| format!("cannot decompress {}", file.display()))
        }
        Some("zst") => {
            let output = Command::new("zstd").arg("-dc").arg(file).output();
            let output = output.context("this kernel's modules are compressed: install the package zstd")?;
            ensure!(output.status.success(), "zstd cannot decompress {}", file.display());
            Ok(output.stdout)
        }
        _ => Ok(fs::read(file)?),
    }
}

fn dependencies(module: &[u8]) -> Option<Vec<String>> {
    let elf = ElfBytes::<LittleEndian>::minimal_parse(module).ok()?;
    let (facts, _) = elf.section_data(&elf.section_header_by_name(".modinfo").ok()??).ok()?;
    let facts = String::from_utf8_lossy(facts);
    let names =
        facts.split('\0').filter_map(|fact| fact.strip_prefix("depends=")).flat_map(|list| list.split_terminator(','));
    Some(names.map(|name| name.replace('-', "_")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_in_xz_needs_no_program_and_one_cut_short_is_refused() {
        let packed = b"\xfd7zXZ\0\0\x01i\x22\xde6\x02\0\x21\x01\x16\0\0\0t\x2f\xe5\xa3\x01\0\x07\
                       a module\0\x5b\xc18\x0b\0\x01\x1c\x08D\x60\x2a\xc8\x90B\x99\x0d\x01\0\0\0\0\x01YZ";
        let file = tempfile::Builder::new().suffix(".ko.xz").tempfile().unwrap();
        fs::write(&file, packed).unwrap();
        assert_eq!(decompress(file.path()).unwrap(), b"a module");
        fs::write(&file, &packed[..30]).unwrap();
        assert!(decompress(file.path()).unwrap_err().to_string().starts_with("cannot decompress"));
    }
}
