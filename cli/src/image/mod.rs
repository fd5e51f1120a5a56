//! A disc for a real machine: what `bareib image` does.
//!
//! One file is a CD (ISO 9660 with two El Torito entries) and a USB stick (a boot sector and a GPT with an EFI
//! partition). Each of the four ways leads to GRUB, which loads the kernel by Multiboot2.

mod contents;
mod grub;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bareib_setup::{Cache, DiscTools, run};
pub(crate) use contents::DiscContents;

use crate::input::{check_append, fingerprint};
use crate::output::Output;
use crate::{Configuration, images};

const MULTIBOOT2_MAGIC: [u8; 4] = 0xe852_50d6_u32.to_le_bytes();
const MULTIBOOT2_SEARCH: usize = 32 << 10;
const MULTIBOOT2_ALIGN: usize = 8;
const ISO_MAGIC: [u8; 5] = *b"CD001";
const ISO_MAGIC_OFFSET: u64 = 0x8001;

/// Where things are on the disc.
const KERNEL: &str = "boot/kernel";
const MODULE: &str = "boot/configuration";
/// A copy of the lock file. The kernel does not read it.
const HISTORY: &str = "boot/history";
const BIOS_LOADER: &str = "boot/grub/bios.img";
const EFI_PARTITION: &str = "boot/grub/efi.img";

/// Whether `path` can be read and holds a CD's file system. Firmware would wait for ever on anything else.
pub(crate) fn is_disc(path: &Path) -> bool {
    let mut magic = [0; ISO_MAGIC.len()];
    File::open(path).and_then(|file| file.read_exact_at(&mut magic, ISO_MAGIC_OFFSET)).is_ok() && magic == ISO_MAGIC
}

/// What a disc boots.
#[derive(Clone, Debug, Default, Hash)]
pub struct Disc {
    kernel: Vec<u8>,
    module: Option<Vec<u8>>,
    history: Option<String>,
    command_line: String,
}

impl Disc {
    /// A disc that boots the ELF file `kernel`.
    pub fn new(kernel: Vec<u8>) -> Result<Self> {
        ensure!(kernel.starts_with(b"\x7fELF"), "it is not an ELF file");
        let mut places = kernel.chunks(MULTIBOOT2_ALIGN).take(MULTIBOOT2_SEARCH / MULTIBOOT2_ALIGN);
        ensure!(places.any(|place| place.starts_with(&MULTIBOOT2_MAGIC)), "it has no Multiboot2 header");
        let segments = elf::ElfBytes::<elf::endian::LittleEndian>::minimal_parse(&kernel).and_then(|file| {
            file.segments().into_iter().flatten().try_for_each(|segment| file.segment_data(&segment).map(drop))
        });
        segments.context("it is damaged or cut short")?;
        Ok(Self { kernel, ..Self::default() })
    }

    /// A disc that boots one of the [`images`] in this program.
    pub fn embedded(name: &str) -> Result<Self> {
        Self::new(images::find(name)?.into())
    }

    /// Gives the kernel `configuration` as its module.
    pub fn configure(self, configuration: &Configuration) -> Result<Self> {
        let history = Some(configuration.get_history().to_string());
        Ok(Self { module: Some(configuration.to_blob()?), history, ..self })
    }

    /// Makes the words of `text` the kernel's command line.
    pub fn append(self, text: &str) -> Result<Self> {
        check_append(text)?;
        let control = text.chars().find(|character| character.is_control() && !character.is_ascii_whitespace());
        ensure!(control.is_none(), "the text to append has the control character {:?}", control.unwrap_or_default());
        Ok(Self { command_line: text.into(), ..self })
    }

    /// Writes it to the file `path`, whole or not at all. That must not be one of the files in `inputs`.
    pub fn write(&self, cache: &Cache, path: &Path, inputs: &[&Path]) -> Result<()> {
        self.write_after(cache, path, inputs, || Ok(()))
    }

    /// The same, and calls `commit` when the image is complete and before `path` is replaced.
    pub fn write_after(
        &self,
        cache: &Cache,
        path: &Path,
        inputs: &[&Path],
        commit: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let cannot_write = || format!("cannot write {}", path.display());
        let output = Output::check(path, inputs).with_context(cannot_write)?;
        let tools = DiscTools::fetch(cache)?;
        let work = tempfile::tempdir().context("cannot make a scratch folder")?;
        let disc = self.assemble(&tools, work.path()).context("cannot make the image")?;
        commit()?;
        output.replace(&disc).with_context(cannot_write)
    }

    /// The tools run in `work` and see only fixed names, so none takes a user's path for an option.
    fn assemble(&self, tools: &DiscTools, work: &Path) -> Result<Vec<u8>> {
        let tool = |program, arguments: &[&str]| run(tools.command(program).current_dir(work).args(arguments));
        let on_disc = |name: &str| format!("disc/{name}");
        // GRUB finds its disc by this file, so another stick in the machine is not taken for it.
        let marker = format!("boot/{}", fingerprint(self));
        fs::create_dir_all(work.join("disc/boot/grub"))?;
        fs::write(work.join(on_disc(&marker)), "")?;
        fs::write(work.join(on_disc(KERNEL)), &self.kernel)?;
        self.module.iter().try_for_each(|module| fs::write(work.join(on_disc(MODULE)), module))?;
        self.history.iter().try_for_each(|history| fs::write(work.join(on_disc(HISTORY)), history))?;
        fs::write(work.join(on_disc("boot/grub/grub.cfg")), grub::script(&self.command_line, self.module.is_some()))?;

        fs::write(work.join("early.cfg"), grub::early_script(&marker))?;
        for (platform, file) in [(grub::BIOS, on_disc(BIOS_LOADER)), (grub::UEFI, "BOOTX64.EFI".into())] {
            run(platform.make_loader(tools).current_dir(work).args(["--config=early.cfg", "--output", &file]))?;
        }
        let partition = on_disc(EFI_PARTITION);
        tool("mformat", &["-i", &partition, "-C", "-f", "2880", "::"])?;
        tool("mmd", &["-i", &partition, "::/EFI", "::/EFI/BOOT"])?;
        tool("mcopy", &["-i", &partition, "BOOTX64.EFI", "::/EFI/BOOT"])?;

        fs::copy(grub::BIOS.boot_sector(tools), work.join("boot_sector"))?;
        let arguments: [&[&str]; 5] = [
            &["-no_rc", "-as", "mkisofs", "-rational-rock", "-volid", "BAREIB", "-output", "disc.iso", "disc"],
            &["-eltorito-boot", BIOS_LOADER, "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"],
            &["--grub2-boot-info", "--grub2-mbr", "boot_sector", "--protective-msdos-label"],
            &["--efi-boot", EFI_PARTITION],
            &["-efi-boot-part", "--efi-boot-image"],
        ];
        tool("xorriso", &arguments.concat())?;
        Ok(fs::read(work.join("disc.iso"))?)
    }
}
