//! The commands for a user's own firmware.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bareib::{CardKind, Runner, TestImage, project, protect_inputs};
use bareib_setup::{Cache, Qemu, progress};
use bareib_verbs::platform::MAX_CPUS;
use clap::{Args, value_parser};

use super::card;

/// The status of failed tests, as with Rust's own harness.
const TESTS_FAILED: u8 = 101;
const HELP: &str = "{about-with-newline}\n{usage-heading} {usage}\n\n{all-args}";

#[derive(Args)]
pub struct NewArguments {
    /// The project's folder, which is absent or empty
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Where cargo finds bareib's repository, such as file:///path/to/bareib
    #[arg(long, value_name = "URL")]
    git: String,
}

#[derive(Args)]
// Cargo puts the words after `--` behind those of its configuration, and the later ones count.
#[command(args_override_self = true, help_template = HELP)]
#[command(mut_arg("nocapture", |it| it.alias("no-capture").help("Show the consoles of every case")))]
#[command(mut_arg("show_output", |it| it.help("The same as --nocapture")))]
pub struct RunArguments {
    /// The ELF file of firmware or of a test image
    #[arg(value_name = "IMAGE")]
    image: PathBuf,
    /// The card in each machine
    #[arg(long, value_name = "C", default_value_t, value_parser = card())]
    card: CardKind,
    /// How many CPUs each machine has
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=MAX_CPUS as i64))]
    cpus: u8,
    /// The RAM of each machine, in MiB
    #[arg(long, value_name = "N", default_value_t = Runner::MEMORY_MIB, value_parser = value_parser!(u64).range(16..=1 << 16))]
    memory: u64,
    /// The kernel's command line, in each machine
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    append: Option<String>,
    /// Give up after N seconds [default: never for firmware, 60 for each case]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    seconds: Option<u32>,
    /// Write every packet to F, for Wireshark
    #[arg(long, value_name = "F")]
    pcap: Option<PathBuf>,
    #[command(flatten, next_help_heading = "For a test image")]
    test: libtest_mimic::Arguments,
}

impl NewArguments {
    pub fn run(&self) -> Result<()> {
        let Self { folder, git } = self;
        project::create(folder, git)?;
        let supplied = Cache::open().and_then(|cache| project::supply_target(&cache, folder));
        supplied.context("the project is written, but needs `bareib sysroot` in its folder once this is mended")?;
        progress(format_args!("wrote {}; `cargo run` there boots it, and `cargo test` tests it", folder.display()));
        Ok(())
    }
}

impl RunArguments {
    pub fn run(&self) -> Result<u8> {
        protect_inputs(&self.pcap, [&self.image])?;
        let (runner, qemu) = (self.runner(), || Qemu::locate(&Cache::open()?));
        if let Some(image) = TestImage::read(&runner.image)? {
            return Ok(if runner.test(&qemu()?, &image, &self.test)?.has_failed() { TESTS_FAILED } else { 0 });
        }
        let name = runner.image.display();
        ensure!(!self.asks_for_cases(), "{name} has no cases to pick; its command line goes after --append");
        runner.boot(qemu()?).map(|()| 0)
    }

    fn runner(&self) -> Runner {
        Runner {
            image: self.image.clone(),
            card: self.card,
            cpus: self.cpus,
            memory_mib: self.memory,
            append: self.append.clone().unwrap_or_default(),
            limit: self.seconds.map(|seconds| Duration::from_secs(seconds.into())),
            pcap: self.pcap.clone(),
        }
    }

    /// Whether it picks or lists cases, which firmware does not have.
    fn asks_for_cases(&self) -> bool {
        self.test.filter.is_some() || !self.test.skip.is_empty() || self.test.list || self.test.ignored
    }
}

pub fn sysroot() -> Result<()> {
    project::supply_target(&Cache::open()?, Path::new("."))
}
