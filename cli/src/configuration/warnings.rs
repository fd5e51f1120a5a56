//! What a configuration may say, but its author is unlikely to mean.

use bareib_storage_config::{Initiator, Medium, Settings, Size};
use bareib_verbs::PKey;

use super::Configuration;

/// A smaller LUN holds no partition table with its usual alignment, so its size probably lacks a unit.
const MIN_EXPECTED_LUN_SIZE: u64 = 1 << 20;
const UUID_NQN_PREFIX: &str = "nqn.2014-08.org.nvmexpress:uuid:";

impl Configuration {
    /// What is allowed, but may not be meant.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        self.check_storage(&mut warnings);
        self.check_access(&mut warnings);
        self.check_ports(&mut warnings);
        warnings
    }

    fn check_storage(&self, warnings: &mut Vec<String>) {
        if self.disks.is_empty() {
            warnings.push("the file is empty or has no [[disk]], so the appliance serves nothing".into());
        }
        for disk in self.disks.iter().map(|disk| &disk.disk) {
            if let Medium::Nvme { serial, .. } = &disk.medium
                && serial.starts_with("/dev/")
            {
                warnings.push(format!(
                    "disk {}: serial = {serial:?} is a device path, which no disk will match: \
                     write the SN that `nvme list` shows for it",
                    disk.name
                ));
            }
        }
        for lun in &self.luns {
            if let Some(size) = lun.size.filter(|size| *size < MIN_EXPECTED_LUN_SIZE) {
                warnings.push(format!(
                    "LUN {} has a size of only {size} bytes, under {}: a size without a unit counts bytes",
                    lun.name,
                    Size(MIN_EXPECTED_LUN_SIZE)
                ));
            }
        }
    }

    fn check_access(&self, warnings: &mut Vec<String>) {
        let iter_mappings = || self.rules.iter().flat_map(|rule| &rule.mappings);
        for lun in self.luns.iter().filter(|lun| iter_mappings().all(|mapping| mapping.lun != lun.name)) {
            warnings.push(format!("no access rule shows the LUN {}", lun.name));
        }
        if self.rules.is_empty() {
            warnings.push("there is no [[access]] rule, so every initiator is refused".into());
        }
        let public_rules = self.rules.iter().filter(|rule| rule.initiators.contains(&Initiator::Anyone));
        for public in public_rules.flat_map(|rule| &rule.mappings).filter(|mapping| !mapping.read_only) {
            if let Some(private) = iter_mappings().find(|other| other.lun == public.lun && other.rule != public.rule) {
                warnings.push(format!(
                    "rule {} gives LUN {} to named initiators, but rule {} lets anyone write it: \
                     remove it there, or add read_only = true",
                    private.rule, public.lun, public.rule
                ));
            }
        }
        for nqn in self.iter_host_nqns() {
            if nqn.to_lowercase().starts_with(UUID_NQN_PREFIX) && nqn.to_lowercase() != nqn {
                warnings.push(format!(
                    "host {nqn} has capitals: an NQN must match exactly, and nvme-cli writes lower case"
                ));
            }
        }
    }

    fn check_ports(&self, warnings: &mut Vec<String>) {
        let serves_nvme = self.ports.iter().any(|port| port.nvme_of);
        if !serves_nvme && self.iter_host_nqns().next().is_some() {
            warnings.push("a rule names NVMe hosts, but no [[card.port]] serves NVMe over Fabrics".into());
        }
        if serves_nvme && self.settings.nqn == Settings::DEFAULT.nqn {
            warnings.push(format!(
                "the appliance has the default NQN {}, and two such appliances clash on one host: set name or nqn",
                self.settings.nqn
            ));
        }
        if self.settings.subnet_manager && self.addresses.iter().any(|address| address.partition != PKey::DEFAULT) {
            warnings.push("the built-in subnet manager makes no partitions, so another must set them up".into());
        }
    }

    fn iter_host_nqns(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().flat_map(|rule| &rule.initiators).filter_map(|initiator| match initiator {
            Initiator::Host(nqn) => Some(nqn.as_str()),
            _ => None,
        })
    }
}
