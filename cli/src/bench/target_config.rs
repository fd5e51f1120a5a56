//! The appliance's configuration for an experiment, and the initiators' view of it.

use super::load::Backing;

const COMMON_SETTINGS: &str = include_str!("target.toml");

/// How the disk is divided. Each LUN has a range of `bytes_per_lun` for each host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topology {
    pub host_count: u64,
    pub lun_count: u64,
    pub bytes_per_lun: u64,
}

impl Topology {
    /// One host and one LUN, which is what Linux's target serves too.
    pub const SINGLE: Self = Self { host_count: 1, lun_count: 1, bytes_per_lun: 16 << 20 };

    /// Returns the kernel command line of one initiator.
    pub fn format_arguments(&self, host_index: u64) -> String {
        format!("host_index={host_index} lun_count={} bytes_per_lun={}", self.lun_count, self.bytes_per_lun)
    }

    /// Returns the appliance's TOML file. `limits` is the body of its `[limits]` table.
    pub fn format_configuration(&self, backing: Backing, limits: &str) -> String {
        let lun_size = self.host_count * self.bytes_per_lun;
        let disk_size = self.lun_count * lun_size;
        let medium = match backing {
            Backing::Ram => format!("ram = {disk_size}"),
            Backing::Nvme { write_cache } => {
                format!("serial = 'BENCH'\nlab_size = {disk_size}\nwrite_cache = {write_cache}")
            }
        };
        let luns = String::from_iter((0..self.lun_count).map(|lun| {
            format!("[[lun]]\nname = 'lun{lun}'\ndisk = 'bench'\noffset = {}\nsize = {lun_size}\n", lun * lun_size)
        }));
        let names = Vec::from_iter((0..self.lun_count).map(|lun| format!("lun{lun}")));
        format!(
            "{COMMON_SETTINGS}[limits]\n{limits}\n[[disk]]\nname = 'bench'\n{medium}\n{luns}\
             [[access]]\nname = 'everyone'\nanyone = true\nluns = {names:?}\n"
        )
    }
}
