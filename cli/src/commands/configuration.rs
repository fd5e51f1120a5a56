//! How the commands load a configuration with its history.

use std::fmt::Write as _;
use std::io::{Write as _, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bareib::configuration::{Change, ChangeName};
use bareib::{Configuration, LockFile, PreviousImage, overwrites, select_history};
use bareib_setup::progress;
use clap::Args;

#[derive(Args)]
pub struct HistoryArguments {
    /// Allow a change that the lock file refuses, such as shrink:data; may be repeated
    #[arg(long, value_name = "KIND:LUN", value_delimiter = ',', requires = "config")]
    accept: Vec<ChangeName>,
    /// Take the history from this image or USB stick, which is in service
    #[arg(long, value_name = "IMAGE", requires = "config")]
    previous: Option<PathBuf>,
    /// The lock file [default: vault.lock for vault.toml]
    #[arg(long, value_name = "F", requires = "config")]
    lock: Option<PathBuf>,
}

#[derive(Args)]
pub struct CheckArguments {
    /// The TOML file
    #[arg(value_name = "F")]
    config: PathBuf,
    #[command(flatten)]
    history: HistoryArguments,
}

/// A configuration that agrees with its history.
pub struct LoadedConfiguration {
    pub configuration: Configuration,
    pub lock_file: Option<LockFile>,
}

impl CheckArguments {
    pub fn run(&self) -> Result<()> {
        let loaded = self.history.load_configuration(&self.config, None)?;
        write!(stdout(), "{}", loaded.configuration).context("cannot write the configuration")
    }
}

impl HistoryArguments {
    /// Reads the file at `path`, prints its warnings, and refuses each change that `--accept` does not name.
    pub fn load_configuration(&self, path: &Path, replaced_image: Option<&Path>) -> Result<LoadedConfiguration> {
        let configuration = Configuration::load(path)?;
        let lock_file = match &self.lock {
            Some(lock_path) => Some(LockFile::open(lock_path)?),
            None => LockFile::open_beside(path)?,
        };
        let image = self.previous.as_deref().map(PreviousImage::Named).or(replaced_image.map(PreviousImage::Replaced));
        let (history, source) = select_history(lock_file.as_ref(), image)?.unwrap_or_default();
        let update = history.apply(&configuration)?;

        for warning in update.configuration.warnings() {
            progress(format_args!("warning: {warning}"));
        }
        for name in self.accept.iter().filter(|name| update.changes.iter().all(|change| change.name != **name)) {
            progress(format_args!("warning: --accept {name} names no change"));
        }
        let refused: Vec<_> = update.changes.iter().filter(|change| !self.accept.contains(&change.name)).collect();
        if !refused.is_empty() {
            bail!(
                "{} differs from its history in {}:\n{}",
                path.display(),
                source.display(),
                describe_refusal(&refused)?
            );
        }
        for (old_name, new_name) in &update.renames {
            progress(format_args!("LUN {old_name} is renamed to {new_name}, and keeps its data and numbers"));
        }
        update.configuration.to_blob().with_context(|| format!("cannot compile {}", path.display()))?;
        Ok(LoadedConfiguration { configuration: update.configuration, lock_file })
    }
}

impl LoadedConfiguration {
    /// Checks the `outputs` of a run in QEMU. Returns the lock file only if a `lab_file` keeps that run's data.
    pub fn prepare_emulation<'a>(
        self,
        mut outputs: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<(Configuration, Option<LockFile>)> {
        outputs.try_for_each(|output| self.protect_state(output))?;
        let keeps_data = !self.configuration.list_lab_files().is_empty();
        Ok((self.configuration, self.lock_file.filter(|_| keeps_data)))
    }

    /// Refuses an output that would be the lock file or a `lab_file`.
    pub fn protect_state(&self, output: &Path) -> Result<()> {
        let lock_path = self.lock_file.as_ref().map(|lock_file| lock_file.get_path().to_owned());
        for path in self.configuration.list_lab_files().into_iter().chain(lock_path) {
            ensure!(!overwrites(output, &path), "cannot write {}: it is the lock file or a lab_file", output.display());
        }
        Ok(())
    }
}

fn describe_refusal(changes: &[&Change]) -> Result<String> {
    let mut text = String::new();
    let mut names = Vec::new();
    for Change { name, difference } in changes {
        writeln!(text, "  {name}: {difference}")?;
        if !names.contains(&name) {
            names.push(name);
        }
    }
    text += "  Hosts reconnect by themselves, and would use these LUNs as they were.\n";
    text += "  remedy: undo the edit; or, once no host has their devices, add";
    names.iter().try_for_each(|name| write!(text, " --accept {name}"))?;
    Ok(text)
}
