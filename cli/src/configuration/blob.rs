//! The form of a configuration that the kernel reads.

use anyhow::{Context, Result, bail, ensure};
use bareib_storage_config::limits::MAX_BLOB_SIZE;
use bareib_storage_config::{
    self as config, Config, Entry, Initiator, Lun, Medium, Member, Size, WriteBackDisk, encode,
};

use super::{Configuration, Disk, History, Rule, RuleItem};

impl Configuration {
    /// Compiles it, with the identities and the retired blocks and numbers of its history.
    pub fn to_blob(&self) -> Result<Vec<u8>> {
        let mut entries = vec![Entry::Settings(self.settings.clone())];
        for disk in &self.disks {
            entries.push(Entry::Disk(disk.disk.clone()));
            if disk.write_cache {
                entries.push(Entry::WriteBackDisk(WriteBackDisk { disk: disk.disk.name.clone() }));
            }
        }
        entries.extend(self.luns.iter().cloned().map(Entry::Lun));
        entries.extend(self.history.build_entries(self));
        for Rule { name, initiators, mappings, .. } in &self.rules {
            let member = |initiator| Entry::Member(Member { rule: name.clone(), initiator });
            entries.extend(initiators.iter().cloned().map(member));
            entries.extend(mappings.iter().cloned().map(Entry::Mapping));
        }
        entries.extend(self.ports.iter().copied().map(Entry::Port));
        entries.extend(self.addresses.iter().copied().map(Entry::Address));
        let mut buffer = vec![0; MAX_BLOB_SIZE];
        let blob = encode(entries, &mut buffer);
        Ok(blob.with_context(|| format!("its retired ranges take it past {}", Size(MAX_BLOB_SIZE as u64)))?.to_vec())
    }
}

impl History {
    /// The history of an image that holds no lock file, but only the compiled configuration `blob`.
    pub fn from_blob(blob: &[u8]) -> Result<Self> {
        let config = Config::parse_any_release(blob)?;
        let disks: Vec<_> = config.disks().map(convert_disk).collect::<Result<_>>()?;
        let mut luns = Vec::new();
        for Lun { name, disk, offset, size, block_size } in config.luns() {
            ensure!(disks.iter().any(|known| known.disk.name == disk), "LUN {name:?} has no disk");
            luns.push(Lun { name: name.to_owned(), disk: disk.to_owned(), offset, size, block_size });
        }
        let mut rules: Vec<Rule> = Vec::new();
        for Member { rule: name, initiator } in config.members() {
            let index = rules.iter().position(|rule| rule.name == name).unwrap_or_else(|| {
                rules.push(Rule { name: name.into(), ..Rule::default() });
                rules.len() - 1
            });
            rules[index].initiators.push(match initiator {
                Initiator::Port(guid) => Initiator::Port(guid),
                Initiator::Host(nqn) => Initiator::Host(nqn.into()),
                _ => Initiator::Anyone,
            });
        }
        for mapping in config.mappings() {
            ensure!(luns.iter().any(|lun| lun.name == mapping.lun), "no LUN has the name {:?}", mapping.lun);
            let rule = rules.iter_mut().find(|rule| rule.name == mapping.rule).context("a rule admits nobody")?;
            let item = RuleItem { lun: mapping.lun.into(), number: Some(mapping.number), read_only: mapping.read_only };
            rule.items.push(item);
        }
        let configuration = Configuration { disks, luns, rules, ..Configuration::parse(b"")? };
        Ok(Self::default().apply(&configuration)?.configuration.history.without_cache_modes())
    }
}

fn convert_disk(disk: config::Disk<&str>) -> Result<Disk> {
    let medium = match disk.medium {
        Medium::Ram { size } => Medium::Ram { size },
        Medium::Nvme { serial, namespace } => Medium::Nvme { serial: serial.into(), namespace },
        other => bail!("disk {:?} has the unknown medium {other:?}", disk.name),
    };
    Ok(Disk {
        disk: config::Disk { name: disk.name.into(), medium },
        write_cache: false,
        lab_size: None,
        lab_file: None,
    })
}
