//! `bareib image`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use bareib::{Disc, read_input};
use bareib_setup::{Cache, progress};
use clap::{ArgGroup, Args};

use super::configuration::{HistoryArguments, LoadedConfiguration};

#[derive(Args)]
#[command(group = ArgGroup::new("contents").required(true).multiple(true))]
pub struct ImageArguments {
    /// The appliance's configuration, which goes into the image
    #[arg(long, value_name = "F", group = "contents")]
    config: Option<PathBuf>,
    /// Boot the self-test of the machine's cards in place of the appliance
    #[arg(long, group = "contents", conflicts_with_all = ["config", "kernel"])]
    self_test: bool,
    /// Boot this ELF file, which has a Multiboot2 header, in place of the appliance
    #[arg(long, value_name = "F", group = "contents")]
    kernel: Option<PathBuf>,
    /// The kernel's command line
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    append: Option<String>,
    /// The file to write
    #[arg(long, short, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    history: HistoryArguments,
}

impl ImageArguments {
    pub fn run(&self) -> Result<()> {
        let Self { config, kernel, output, .. } = self;
        let mut disc = self.disc()?;
        let loaded = config.as_ref().map(|path| self.history.load_configuration(path, Some(output))).transpose()?;
        if let Some(loaded) = &loaded {
            loaded.protect_state(output)?;
            disc = disc.configure(&loaded.configuration)?;
        }
        // The lock file is written first: a number that it has and no image serves does no harm.
        let write_lock_file = || match &loaded {
            Some(LoadedConfiguration { configuration, lock_file: Some(lock_file) }) => {
                lock_file.write(configuration.get_history())
            }
            Some(_) => {
                progress("warning: a pipe has no lock file, so only the image holds the history; --lock names one");
                Ok(())
            }
            None => Ok(()),
        };
        let inputs: Vec<_> = config.iter().chain(kernel).map(PathBuf::as_path).collect();
        disc.write_after(&Cache::open()?, output, &inputs, write_lock_file)?;
        progress(format_args!("wrote {}; copy it to a USB stick or burn it to a CD", output.display()));
        Ok(())
    }

    /// The disc, still without its configuration.
    fn disc(&self) -> Result<Disc> {
        let disc = match &self.kernel {
            Some(path) => Disc::new(read_input(path)?).with_context(|| format!("cannot boot {}", path.display()))?,
            None => Disc::embedded(if self.self_test { "self-test" } else { "target" })?,
        };
        disc.append(self.append.as_deref().unwrap_or_default())
    }
}
