//! `bareib bench`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use bareib::CardKind;
use bareib::bench::{Bench, KEYS, Key};
use bareib_setup::{Cache, Qemu};
use bareib_verbs::platform::MAX_CPUS;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};

use super::card;

#[derive(Args)]
pub struct BenchArguments {
    /// The card in every machine
    #[arg(long, value_name = "C", default_value_t, value_parser = card())]
    card: CardKind,
    /// Print one object that maps each key to {"bareib": n, "linux": n or null}
    #[arg(long)]
    json: bool,
    /// Measure only these keys
    #[arg(long, value_name = "KEY,...", value_delimiter = ',', value_parser = key())]
    only: Vec<&'static Key>,
    /// Measure only bareib
    #[arg(long)]
    no_linux: bool,
    /// The CPUs that multi_core and mixed_multi_core compare with one
    #[arg(long, value_name = "N", default_value_t = Bench::CPUS, value_parser = value_parser!(u8).range(2..=MAX_CPUS as i64))]
    cpus: u8,
    /// Also write into DIR where bareib's instructions go, by function and by address
    #[arg(long, value_name = "DIR")]
    profile: Option<PathBuf>,
}

fn key() -> impl TypedValueParser<Value = &'static Key> {
    let find = |name: String| KEYS.iter().find(|key| key.name == name).ok_or("there is no such key");
    PossibleValuesParser::new(KEYS.iter().map(|key| key.name)).try_map(find)
}

impl BenchArguments {
    pub fn run(self) -> Result<()> {
        let (json, cache) = (self.json, Cache::open()?);
        let report = self.into_bench().run(&cache, &Qemu::locate(&cache)?)?;
        let written = if json { writeln!(stdout(), "{:#}", report.to_json()) } else { write!(stdout(), "{report}") };
        written.context("cannot write the report")
    }

    fn into_bench(self) -> Bench {
        let keys = KEYS.iter().filter(|key| self.only.is_empty() || self.only.contains(key)).collect();
        Bench { card: self.card, keys, linux: !self.no_linux, cpus: self.cpus, profile: self.profile }
    }
}
