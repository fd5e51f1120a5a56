//! bareib beside stock Linux, on the same QEMU, card and load: what `bareib bench` does.

mod experiment;
mod keys;
mod load;
mod masking;
mod multi_host;
mod profile;
mod report;
mod stand;
mod target_config;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bareib_setup::{Cache, Qemu, progress};
use experiment::{Experiment, Runner, Samples};
pub use keys::{KEYS, Key};
pub use report::{Figure, Report, Row};
use stand::Side;

use crate::CardKind;

/// The most that any one step may take. The host may be very busy.
const PATIENCE: Duration = Duration::from_secs(300);

/// A run to make.
#[derive(Clone, Debug)]
pub struct Bench {
    /// The card in every machine.
    pub card: CardKind,
    /// What to measure.
    pub keys: Vec<&'static Key>,
    /// Whether to measure Linux too.
    pub linux: bool,
    /// The CPUs that `multi_core` and `mixed_multi_core` compare with one.
    pub cpus: u8,
    /// A folder for the profiles of our side, and for the images that they speak of.
    pub profile: Option<PathBuf>,
}

impl Bench {
    /// The CPUs of `multi_core`, unless others are asked for.
    pub const CPUS: u8 = 4;

    /// Measures one side and then the other. Wrong data, a violation or a machine that ends is an error.
    pub fn run(&self, cache: &Cache, qemu: &Qemu) -> Result<Report> {
        if let Some(folder) = &self.profile {
            fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        }
        let ours = self.measure(cache, qemu, Side::Bareib)?;
        let theirs = if self.linux { self.measure(cache, qemu, Side::Linux)? } else { Vec::new() };
        let row = |&key: &&'static Key| {
            let bareib = figure(&ours, key).with_context(|| format!("the run gave no figure for {}", key.name))?;
            Ok(Row { key, bareib, linux: figure(&theirs, key) })
        };
        self.keys.iter().map(row).collect::<Result<_>>().map(Report)
    }

    fn measure(&self, cache: &Cache, qemu: &Qemu, side: Side) -> Result<Vec<(Experiment, Samples)>> {
        let mut runner = Runner::new(self, cache, qemu, side);
        let mut results: Vec<(Experiment, Samples)> = Vec::new();
        for key in self.keys.iter().filter(|key| side == Side::Bareib || key.experiment.suits_linux()) {
            if results.iter().all(|(done, _)| *done != key.experiment) {
                let samples = runner.run(key).with_context(|| format!("cannot measure {} on {side}", key.name))?;
                results.push((key.experiment, samples));
            }
            if let Some(Figure { median, .. }) = figure(&results, key) {
                progress(format_args!("{} on {side}: {} {}", key.name, report::number(median), key.unit));
            }
        }
        Ok(results)
    }
}

fn figure(results: &[(Experiment, Samples)], key: &Key) -> Option<Figure> {
    let (_, samples) = results.iter().find(|(experiment, _)| *experiment == key.experiment)?;
    Figure::of(samples.get(key.quantity)?)
}
