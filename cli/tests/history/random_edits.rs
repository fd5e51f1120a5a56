//! Random sequences of edits, checked against what hosts have seen in the compiled configurations.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use bareib::Configuration;
use bareib::configuration::{History, Update};
use bareib_storage_config::{Config, Initiator, Medium};
use proptest::prelude::{ProptestConfig, any, proptest};

use super::apply_text;

const MIB: u64 = 1 << 20;
const DISK_MIB: u64 = 8;
/// Rules name all but the last. The last is always under `anyone`.
const HOSTS: [&str; 4] = ["nqn.h0", "nqn.h1", "nqn.h2", "nqn.h3"];
const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

#[derive(Clone, Debug, Default)]
struct FileModel {
    serials: [u8; 2],
    write_caches: [bool; 2],
    luns: Vec<LunModel>,
    rules: Vec<RuleModel>,
}

#[derive(Clone, Debug)]
struct LunModel {
    name: &'static str,
    disk: usize,
    offset_mib: u64,
    size_mib: Option<u64>,
    block_size: u32,
}

#[derive(Clone, Debug, Default)]
struct RuleModel {
    /// Empty for `anyone`.
    hosts: Vec<&'static str>,
    items: Vec<(&'static str, Option<u8>)>,
}

impl FileModel {
    fn render_toml(&self) -> String {
        let mut text = String::new();
        for (index, (serial, write_cache)) in self.serials.iter().zip(self.write_caches).enumerate() {
            writeln!(text, "[[disk]]\nname = 'd{index}'\nserial = 'S{serial}'\nwrite_cache = {write_cache}").unwrap();
        }
        for LunModel { name, disk, offset_mib, size_mib, block_size } in &self.luns {
            writeln!(text, "[[lun]]\nname = '{name}'\ndisk = 'd{disk}'\noffset = '{offset_mib}M'").unwrap();
            writeln!(text, "block_size = {block_size}").unwrap();
            size_mib.iter().for_each(|size| writeln!(text, "size = '{size}M'").unwrap());
        }
        for (index, RuleModel { hosts, items }) in self.rules.iter().enumerate() {
            let format_item = |(name, number): &(&str, Option<u8>)| match number {
                Some(number) => format!("{{ lun = '{name}', number = {number} }}"),
                None => format!("'{name}'"),
            };
            let items = items.iter().map(format_item).collect::<Vec<_>>().join(", ");
            let anyone = hosts.is_empty();
            writeln!(text, "[[access]]\nname = 'r{index}'\nanyone = {anyone}\nhosts = {hosts:?}\nluns = [{items}]")
                .unwrap();
        }
        text
    }

    fn find_rule(&self, host: &str) -> Option<&RuleModel> {
        let named = self.rules.iter().find(|rule| rule.hosts.contains(&host));
        named.or_else(|| self.rules.iter().find(|rule| rule.hosts.is_empty()))
    }

    /// Makes one edit, which may leave the file invalid. Returns whether that kind of edit must never be refused.
    fn edit_randomly(&mut self, rng: &mut fastrand::Rng) -> bool {
        let name = rng.choice(NAMES).unwrap();
        let host = rng.choice(&HOSTS[..3]).copied().unwrap();
        let size_mib = Some(rng.u64(0..=3)).filter(|size| *size != 0);
        let rule_index = rng.usize(..self.rules.len().max(1));
        let lun_index = rng.usize(..self.luns.len().max(1));
        match (rng.u8(..18), self.luns.get_mut(lun_index), self.rules.get_mut(rule_index)) {
            (0, Some(lun), _) => lun.offset_mib = rng.u64(..DISK_MIB - 3),
            (1, Some(lun), _) => lun.size_mib = size_mib,
            (2, Some(lun), _) => lun.disk = 1 - lun.disk,
            (3, Some(lun), _) => lun.block_size = 512 + 4096 - lun.block_size,
            (4, Some(lun), _) => {
                let old_name = std::mem::replace(&mut lun.name, name);
                let items = self.rules.iter_mut().flat_map(|rule| &mut rule.items);
                items.filter(|item| item.0 == old_name).for_each(|item| item.0 = name);
                return true;
            }
            (5, Some(_), _) => {
                let deleted = self.luns.remove(lun_index);
                self.rules.iter_mut().for_each(|rule| rule.items.retain(|item| item.0 != deleted.name));
                return true;
            }
            (6, _, Some(rule)) => {
                rng.shuffle(&mut rule.items);
                rng.shuffle(&mut self.luns);
                rng.shuffle(&mut self.rules);
                return true;
            }
            (7, _, Some(rule)) => {
                rule.items.retain(|_| rng.bool());
                return true;
            }
            (8, _, Some(rule)) if rule.hosts.len() > 1 => {
                let split = RuleModel { hosts: rule.hosts.split_off(1), items: rule.items.clone() };
                self.rules.push(split);
                return true;
            }
            (9 | 10, Some(lun), Some(rule)) => {
                rule.items.insert(rng.usize(..=rule.items.len()), (lun.name, (rng.u8(..4) == 0).then(|| rng.u8(..4))));
            }
            (11, _, Some(rule)) => rule.items.iter_mut().for_each(|item| item.1 = None),
            (12, _, Some(_)) => _ = self.rules.remove(rule_index),
            (kind @ (13 | 14), ..) => {
                // The host leaves its rule, for `anyone` or for another rule.
                self.rules.retain(|rule| rule.hosts != [host]);
                self.rules.iter_mut().for_each(|rule| rule.hosts.retain(|other| *other != host));
                match self.rules.get_mut(rule_index).filter(|rule| !rule.hosts.is_empty()) {
                    Some(rule) if kind == 13 => rule.hosts.push(host),
                    _ if rng.bool() => self.rules.push(RuleModel { hosts: vec![host], ..RuleModel::default() }),
                    _ => {}
                }
            }
            (15, ..) => match rng.u8(..4) {
                0 => self.serials[rng.usize(..2)] = rng.u8(..3),
                1 => self.write_caches[rng.usize(..2)] ^= true,
                _ => self.rules.push(RuleModel::default()),
            },
            (.., rule) => {
                rule.into_iter().for_each(|rule| rule.items.insert(0, (name, None)));
                let (disk, offset_mib) = (rng.usize(..2), rng.u64(..DISK_MIB - 3));
                self.luns.push(LunModel { name, disk, offset_mib, size_mib, block_size: 512 });
            }
        }
        false
    }
}

/// A LUN as the appliance serves it.
#[derive(Clone, Debug, PartialEq, Eq)]
struct ServedLun {
    name: String,
    serial: String,
    range_mib: Range<u64>,
    block_size: u32,
    write_cache: bool,
    identity: [u8; 16],
}

/// One boot of the appliance, read from its blob.
#[derive(Default)]
struct Boot {
    luns: Vec<ServedLun>,
    /// By host and number.
    devices: BTreeMap<(&'static str, u8), ServedLun>,
}

impl Boot {
    fn from_configuration(configuration: &Configuration) -> Self {
        let blob = configuration.to_blob().unwrap();
        let config = Config::parse(&blob).unwrap();
        let mut boot = Self::default();
        for lun in config.luns() {
            let medium = config.disks().find(|disk| disk.name == lun.disk).unwrap().medium;
            let Medium::Nvme { serial, .. } = medium else { unreachable!("the model has no RAM disk") };
            boot.luns.push(ServedLun {
                name: lun.name.into(),
                serial: serial.into(),
                range_mib: lun.offset / MIB..(lun.offset + lun.size_on(DISK_MIB * MIB).unwrap()) / MIB,
                block_size: lun.block_size,
                write_cache: config.write_back_disks().any(|entry| entry.disk == lun.disk),
                identity: config.identities().find(|entry| entry.lun == lun.name).unwrap().bytes,
            });
        }
        for host in HOSTS {
            let find_rule = |initiator| config.members().find(|member| member.initiator == initiator);
            let rule = find_rule(Initiator::Host(host)).or(find_rule(Initiator::Anyone)).map(|member| member.rule);
            for mapping in config.mappings().filter(|mapping| Some(mapping.rule) == rule) {
                let lun = boot.luns.iter().find(|lun| lun.name == mapping.lun).unwrap();
                boot.devices.insert((host, mapping.number), lun.clone());
            }
        }
        boot
    }

    fn find_number(&self, host: &str, identity: [u8; 16]) -> Option<u8> {
        self.devices.iter().find(|((owner, _), lun)| *owner == host && lun.identity == identity).map(|(key, _)| key.1)
    }
}

/// What the hosts and disks remember. It shares no code with the lock file.
#[derive(Default)]
struct Oracle {
    last_boot: Boot,
    /// Every device that a host may still have.
    devices: BTreeMap<(&'static str, u8), ServedLun>,
    /// The LUN that last had each MiB of each disk.
    owners: BTreeMap<(String, u64), ServedLun>,
}

impl Oracle {
    /// Checks a boot. The operator has accepted the changes of `update`, so the LUNs that they name are exempt.
    fn check_boot(&mut self, file: &FileModel, update: &Update) {
        let boot = Boot::from_configuration(&update.configuration);
        for lun in &boot.luns {
            if update.changes.iter().any(|change| change.name.lun == lun.name) {
                self.acknowledge_change(lun);
            } else {
                self.check_blocks(lun, &boot);
                self.check_numbers(lun, &boot, file);
            }
        }
        for lun in &boot.luns {
            self.owners.extend(lun.range_mib.clone().map(|index| ((lun.serial.clone(), index), lun.clone())));
            self.owners
                .values_mut()
                .filter(|old| old.identity == lun.identity)
                .for_each(|old| old.name = lun.name.clone());
        }
        self.devices.extend(boot.devices.clone());
        self.last_boot = boot;
    }

    /// The operator has had the hosts drop their devices of `lun`, and takes its former blocks for its own.
    fn acknowledge_change(&mut self, lun: &ServedLun) {
        let previous = self.last_boot.luns.iter().find(|old| old.name == lun.name).unwrap_or(lun);
        let is_same_lun = |old: &ServedLun| [previous.identity, lun.identity].contains(&old.identity);
        self.devices.retain(|_, old| !is_same_lun(old));
        self.owners.values_mut().filter(|old| is_same_lun(old)).for_each(|old| *old = lun.clone());
    }

    /// Blocks never silently come to hold other data.
    fn check_blocks(&self, lun: &ServedLun, boot: &Boot) {
        for owner in lun.range_mib.clone().filter_map(|index| self.owners.get(&(lun.serial.clone(), index))) {
            assert_eq!(owner.identity, lun.identity, "{lun:?} has the blocks of {owner:?}");
            if owner.name != lun.name {
                for host in HOSTS.iter().filter(|host| boot.find_number(host, lun.identity).is_some()) {
                    assert!(
                        self.last_boot.find_number(host, lun.identity).is_some(),
                        "{host} gets the data of {owner:?}"
                    );
                }
            }
        }
    }

    /// A number never silently comes to mean other blocks, and one that the file leaves out stays.
    fn check_numbers(&self, lun: &ServedLun, boot: &Boot, file: &FileModel) {
        for (&(host, number), _) in boot.devices.iter().filter(|(_, served)| *served == lun) {
            if let Some(old) = self.devices.get(&(host, number)) {
                let get_meaning = |lun: &ServedLun| {
                    (lun.serial.clone(), lun.range_mib.start, lun.block_size, lun.write_cache, lun.identity)
                };
                assert_eq!(get_meaning(old), get_meaning(lun), "number {number} of {host}");
                assert!(old.range_mib.end <= lun.range_mib.end, "number {number} of {host} has shrunk");
            }
            if file.find_rule(host).unwrap().items.contains(&(lun.name.as_str(), None)) {
                assert_eq!(self.last_boot.find_number(host, lun.identity).unwrap_or(number), number, "{host}: {lun:?}");
            }
        }
    }
}

/// Returns how many builds were made, and how many were refused.
fn run_edits(seed: u64) -> (usize, usize) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let rules = vec![RuleModel::default(), RuleModel { hosts: HOSTS[..2].into(), ..RuleModel::default() }];
    let mut file = FileModel { serials: [0, 1], rules, ..FileModel::default() };
    let (mut history, mut oracle) = (History::default(), Oracle::default());
    let (mut build_count, mut refusal_count) = (0, 0);
    for _ in 0..80 {
        let mut edited = file.clone();
        let edit_count = rng.choice([1, 1, 2, 3]).unwrap();
        let harmless_count = (0..edit_count).filter(|_| edited.edit_randomly(&mut rng)).count();
        let text = edited.render_toml();
        if Configuration::parse(text.as_bytes()).is_err() {
            continue;
        }
        let update = apply_text(&history, &text);
        println!("{text}# {:?}\n", update.changes);
        assert!(update.changes.is_empty() || (edit_count, harmless_count) != (1, 1), "a harmless edit was refused");
        if !update.changes.is_empty() && rng.u8(..3) != 0 {
            refusal_count += 1;
            continue;
        }
        oracle.check_boot(&edited, &update);
        history = update.configuration.get_history().clone();
        let rebuilt = apply_text(&history, &text);
        assert_eq!((&rebuilt.configuration, rebuilt.changes), (&update.configuration, vec![]), "a rebuild differs");
        file = edited;
        build_count += 1;
    }
    (build_count, refusal_count)
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, max_shrink_iters: 0, ..ProptestConfig::default() })]

    #[test]
    fn f25_no_sequence_of_edits_breaks_the_invariant(seed in any::<u64>()) {
        run_edits(seed);
    }
}

#[test]
fn the_random_edits_are_both_built_and_refused() {
    let (build_count, refusal_count) =
        (0..10).map(run_edits).fold((0, 0), |sum, counts| (sum.0 + counts.0, sum.1 + counts.1));
    assert!(build_count > 200 && refusal_count > 30, "{build_count} builds, {refusal_count} refusals");
}
