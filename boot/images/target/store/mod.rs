//! The storage target, with its disks, LUNs and rules under the names that people have given them.

mod luns;
mod numbers;
mod refusal;

use core::cell::RefCell;

use bareib_boot::{Card, Error};
use bareib_kernel::{pci, println, set_last_words};
use bareib_storage::{CatalogError, Initiator, Limits, RuleId, Target, TargetStorage};
use bareib_storage_config::limits::{self, MAX_DISKS, MAX_RULES};
use bareib_storage_config::{self as config, Config};
use bareib_verbs::platform::MAX_CPUS;
use bareib_verbs::{Interrupt, Wait};
use heapless::Vec;
pub use luns::LunState;
use luns::LunTable;
use numbers::NumberTable;
pub use numbers::NumberUse;
pub use refusal::{Lifetime, Refusal};
use static_cell::ConstStaticCell;

use crate::controllers::Controllers;
use crate::disks::Drive;

const CHUNK_SIZE: u64 = Limits::CHUNK_SIZE as u64;

static STORAGE: TargetStorage<Card> = TargetStorage::new();

// Whatever `bareib check` lets pass must fit.
const _: () = {
    assert!(MAX_DISKS <= bareib_storage::MAX_DISKS && limits::MAX_LUNS <= bareib_storage::MAX_UNITS);
    assert!(MAX_RULES <= bareib_storage::MAX_RULES && limits::MAX_INITIATORS <= bareib_storage::MAX_INITIATORS);
    assert!(*limits::COMMANDS.end() <= Limits::MAX.commands && *limits::CONNECTIONS.end() <= Limits::MAX.channels);
    assert!(*limits::COMMANDS.start() >= Limits::MIN.commands && *limits::CONNECTIONS.start() >= Limits::MIN.channels);
    // Each CPU of each card has a shared queue.
    assert!(*limits::COMMANDS.start() as usize >= limits::MAX_CARDS * MAX_CPUS * Limits::MIN.depth as usize);
    assert!(*limits::QUEUE_DEPTH.start() >= Limits::MIN.depth && *limits::QUEUE_DEPTH.end() <= Limits::MAX.depth);
    assert!(*limits::BUFFER_MEMORY.start() / CHUNK_SIZE >= Limits::MIN.chunks as u64);
    assert!(*limits::BUFFER_MEMORY.end() / CHUNK_SIZE <= Limits::MAX.chunks as u64);
};

pub struct Store {
    pub target: &'static Target<Card>,
    pub drives: Vec<Drive, MAX_DISKS>,
    pub rules: Vec<(&'static str, RuleId), MAX_RULES>,
    pub luns: &'static RefCell<LunTable>,
    pub numbers: &'static RefCell<NumberTable>,
    config: Config<'static>,
}

impl Store {
    /// Takes all the memory that storage will need, through any function of the machine.
    pub fn new(wait: Wait, config: Config<'static>, memory: &pci::Function) -> Result<Self, Error> {
        let given = config.settings().limits;
        let limits = Limits {
            commands: given.commands,
            chunks: (given.buffer_memory / CHUNK_SIZE).try_into().unwrap_or(u16::MAX),
            channels: given.connections,
            channels_per_initiator: given.connections_per_initiator,
            depth: given.queue_depth,
            ..Limits::default()
        };
        let target = STORAGE.start(wait, memory, limits)?;
        set_last_words(print_events);
        let drives = (0..MAX_DISKS)
            .zip(config.disks())
            .map(|(index, disk)| Drive::new(wait, memory, target, index, disk))
            .collect();
        static LUNS: ConstStaticCell<RefCell<LunTable>> = ConstStaticCell::new(RefCell::new(LunTable::new()));
        static NUMBERS: ConstStaticCell<RefCell<NumberTable>> =
            ConstStaticCell::new(RefCell::new([[NumberUse::Unused; _]; _]));
        Ok(Self { target, drives, rules: Vec::new(), luns: LUNS.take(), numbers: NUMBERS.take(), config })
    }

    /// Adds the NVMe disks, LUNs and rules. A LUN that its disk cannot hold is recorded as unavailable.
    pub fn fill(&mut self, controllers: &Controllers) -> Result<(), Error> {
        let config = self.config;
        for drive in &mut self.drives {
            let write_back = config.write_back_disks().any(|entry| entry.disk == drive.disk.name);
            drive.find(self.target, controllers, write_back);
            if drive.standing.is_err() {
                log::error!("{drive}");
            }
        }
        self.add_configured_rules().map_err(bareib_storage::Error::from)?;
        let filled = config.luns().try_for_each(|lun| self.add_configured_lun(&lun));
        filled.and_then(|()| self.map_configured_luns()).map_err(|refusal| {
            log::error!("{refusal}");
            "the configuration is inconsistent".into()
        })
    }

    fn add_configured_rules(&mut self) -> Result<(), CatalogError> {
        for member in self.config.members() {
            let initiator = match member.initiator {
                config::Initiator::Anyone => Initiator::Anyone,
                config::Initiator::Port(guid) => Initiator::Port(guid),
                config::Initiator::Host(nqn) => Initiator::Host(nqn),
                _ => return Err(CatalogError::Unknown("kind of initiator")),
            };
            let rule = self.find_rule(member.rule).map(|(_, rule)| rule).or_else(|_| self.add_rule(member.rule))?;
            self.target.edit(|catalog| catalog.admit(rule, initiator))?;
        }
        Ok(())
    }

    fn add_rule(&mut self, name: &'static str) -> Result<RuleId, CatalogError> {
        let rule = self.target.edit(|catalog| catalog.add_rule())?;
        self.rules.push((name, rule)).map(|()| rule).map_err(|_| CatalogError::Full { what: "rules", max: MAX_RULES })
    }

    /// Returns the rule's index in `rules`, and its ID.
    fn find_rule(&self, name: &str) -> Result<(usize, RuleId), Refusal> {
        let index = self.rules.iter().position(|(known, _)| *known == name).ok_or(Refusal::Unknown("rule"))?;
        Ok((index, self.rules[index].1))
    }
}

fn print_events(interrupt: &Interrupt) {
    println!("the latest events:");
    let entries = STORAGE.get().into_iter().flat_map(|target| target.salvage_journal(interrupt));
    entries.for_each(|entry| println!("  {entry}"));
}
