//! The appliance's one TOML file: reading it, printing it normalised, and compiling it for the kernel.
//!
//! ```
//! use bareib::Configuration;
//!
//! let configuration = Configuration::parse(b"[[disk]]\nname = 'scratch'\nram = '4g'")?;
//! assert!(configuration.to_string().contains("ram = \"4GiB\""));
//! assert_eq!(Configuration::parse(b"\nnmae = 'vault'").unwrap_err().line, 2);
//! # anyhow::Ok(())
//! ```

mod access;
mod blob;
mod cards;
mod disks;
mod history;
mod print;
mod problem;
mod settings;
mod table;
mod value;
mod warnings;

use std::path::{self, Path, PathBuf};

use anyhow::{Result, anyhow};
use bareib_storage_config::{self as config, Address, Initiator, Lun, Mapping, Port, Settings};
use bareib_verbs::Guid;
pub use history::{Change, ChangeKind, ChangeName, History, Update};
use problem::Fault;
pub use problem::Problem;
use table::Table;
use toml::de::DeTable;

use crate::input::{MIB, read_limited};

/// The normalised form of the largest configuration has about 2 MiB.
const MAX_FILE_SIZE: usize = 4 * MIB;
/// The smallest block of any disk.
pub(crate) const SECTOR: u64 = 512;

/// A configuration that has passed every check. It displays as its normalised TOML.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Configuration {
    pub(crate) settings: Settings<String>,
    pub(crate) disks: Vec<Disk>,
    pub(crate) luns: Vec<Lun<String>>,
    rules: Vec<Rule>,
    ports: Vec<Port>,
    pub(crate) addresses: Vec<Address>,
    history: History,
    /// Where its relative paths start.
    pub(crate) folder: PathBuf,
}

/// A disk, and what stands in for it in the lab.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Disk {
    pub disk: config::Disk<String>,
    pub write_cache: bool,
    pub lab_size: Option<u64>,
    pub lab_file: Option<String>,
}

#[derive(Clone, Debug, Default, Eq)]
struct Rule {
    name: String,
    initiators: Vec<Initiator<String>>,
    /// Its `luns`, as the file lists them.
    items: Vec<RuleItem>,
    /// The same with the numbers that the history gives them, in the order of those.
    mappings: Vec<Mapping<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct RuleItem {
    lun: String,
    number: Option<u8>,
    read_only: bool,
}

/// Rules that serve the same are equal, whichever numbers their files state.
impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.initiators, &self.mappings) == (&other.name, &other.initiators, &other.mappings)
    }
}

impl Configuration {
    /// Reads the file at `path`, which may be a pipe. It has no history until [`History::apply`] gives it one.
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = read_limited(path, MAX_FILE_SIZE)?;
        let configuration = Self::parse(&bytes).map_err(|problem| anyhow!("{}, {problem}", path.display()))?;
        Ok(Self { folder: path::absolute(path)?.parent().unwrap_or(path).into(), ..configuration })
    }

    /// What `bareib lab` serves unless it is given a file: a RAM disk, over every protocol, to anyone.
    pub fn of_lab() -> Self {
        Self::parse(include_bytes!("../../../docs/examples/lab.toml")).expect("a test checks every example")
    }

    /// Reads the text of a file. Its relative paths start at the current folder.
    pub fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        let unnumbered = parse_toml(bytes, Self::read)?;
        Ok(History::default().apply(&unnumbered).expect("a rule has at most 256 LUNs").configuration)
    }

    fn read(document: &DeTable) -> Result<Self, Fault> {
        let keys = [settings::KEYS, &["disk", "lun", "access", "card"]].concat();
        let file = Table::root(document, &keys)?;
        let settings = settings::read(&file)?;
        let disks = disks::read_disks(&file)?;
        let luns = disks::read_luns(&file, &disks)?;
        let rules = access::read(&file, &luns)?;
        let (ports, addresses) = cards::read(&file)?;
        Ok(Self { settings, disks, luns, rules, ports, addresses, history: History::default(), folder: PathBuf::new() })
    }

    /// What it and its earlier versions have served.
    pub fn get_history(&self) -> &History {
        &self.history
    }

    /// The path of each `lab_file`.
    pub fn list_lab_files(&self) -> Vec<PathBuf> {
        self.disks.iter().filter_map(|disk| Some(self.folder.join(disk.lab_file.as_ref()?))).collect()
    }

    /// The GUIDs of the cards that it lists.
    pub(crate) fn cards(&self) -> Vec<Guid> {
        let mut cards: Vec<_> = self.ports.iter().map(|port| port.card).collect();
        cards.dedup();
        cards
    }
}

/// Parses `bytes` as TOML with an optional BOM, and passes the document to `read`.
fn parse_toml<T>(bytes: &[u8], read: impl FnOnce(&DeTable) -> Result<T, Fault>) -> Result<T, Problem> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let parse = || {
        let text = str::from_utf8(bytes)
            .map_err(|error| Fault::new(error.valid_up_to(), "this is not UTF-8", "save the file as UTF-8"))?;
        read(DeTable::parse(text).map_err(|error| Fault::of_syntax(&error, text))?.get_ref())
    };
    parse().map_err(|fault| fault.locate(bytes))
}
