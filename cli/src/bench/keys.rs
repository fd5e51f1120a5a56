//! Every figure: where it comes from, and what it should be.

use std::fmt;

use super::experiment::Experiment::{self, *};
use super::load::Operation::{Read, Write, WriteFlush, WriteInline};
use super::load::Protocol::{NvmeOf, Srp};
use super::load::{Backing, Load};

/// What bareib's figure should be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    AtMost(f64),
    AtLeast(f64),
    TimesLinuxAtMost(f64),
    TimesLinuxAtLeast(f64),
}

use Goal::*;

impl Goal {
    /// Whether it is met, unless that takes a figure of Linux's and there is none.
    pub fn is_met(self, bareib: f64, linux: Option<f64>) -> Option<bool> {
        match self {
            AtMost(most) => Some(bareib <= most),
            AtLeast(min) => Some(bareib >= min),
            TimesLinuxAtMost(factor) => Some(bareib <= factor * linux?),
            TimesLinuxAtLeast(factor) => Some(bareib >= factor * linux?),
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AtMost(most) => write!(f, "≤ {most}"),
            AtLeast(min) => write!(f, "≥ {min}"),
            TimesLinuxAtMost(factor) => write!(f, "≤ {factor}×"),
            TimesLinuxAtLeast(factor) => write!(f, "≥ {factor}×"),
        }
    }
}

/// One row of the report.
#[derive(Debug, PartialEq)]
pub struct Key {
    /// What `--json` and `--only` call it.
    pub name: &'static str,
    pub(super) unit: &'static str,
    pub(super) experiment: Experiment,
    /// Which of the experiment's results it is.
    pub(super) quantity: &'static str,
    pub(super) goals: &'static [Goal],
}

const fn key(name: &'static str, unit: &'static str, experiment: Experiment, quantity: &'static str) -> Key {
    Key { name, unit, experiment, quantity, goals: &[] }
}

const fn instructions(name: &'static str, load: Load) -> Key {
    key(name, "instructions/I/O", Counted(load), "instructions")
}

/// Something else that is counted beside the instructions of `load`.
const fn beside(name: &'static str, load: Load, quantity: &'static str) -> Key {
    key(name, "per I/O", Counted(load), quantity)
}

/// The longest masked interval. Its quantity has the key's name.
const fn masked_interval(name: &'static str) -> Key {
    key(name, "instructions", Masking, name)
}

impl Key {
    const fn goals(self, goals: &'static [Goal]) -> Self {
        Self { goals, ..self }
    }
}

const SRP_READ: Load = Load::new(Srp, Read);
const SRP_WRITE: Load = Load::new(Srp, Write);
const NVMEOF_READ: Load = Load::new(NvmeOf, Read);
const NVMEOF_WRITE: Load = Load::new(NvmeOf, Write);
const NVMEOF_FLUSH: Load = Load { backing: Backing::Nvme { write_cache: true }, ..Load::new(NvmeOf, WriteFlush) };

const READING: &[Goal] = &[TimesLinuxAtMost(0.1), AtMost(1500.0)];
const WRITING: &[Goal] = &[TimesLinuxAtMost(0.1)];

/// Every figure, in the order of the report. Those that share their machines stand together.
pub const KEYS: &[Key] = &[
    key("post_poll", "instructions", PostPoll, "post_poll").goals(&[TimesLinuxAtMost(0.7)]),
    key("post_poll_inline", "instructions", PostPoll, "post_poll_inline"),
    key("dispatch", "instructions", Dispatch, "dispatch").goals(&[AtMost(150.0)]),
    instructions("srp_read_4k", SRP_READ).goals(READING),
    beside("empty_polls", SRP_READ, "empty_polls"),
    beside("doorbells", SRP_READ, "doorbells").goals(&[AtMost(0.25)]),
    beside("interrupts", SRP_READ, "interrupts").goals(&[AtMost(0.1)]),
    beside("cq_arms", SRP_READ, "cq_arms"),
    beside("eq_writes", SRP_READ, "eq_writes"),
    beside("mmio_reads", SRP_READ, "mmio_reads").goals(&[AtMost(0.0)]),
    beside("allocations", SRP_READ, "allocations"),
    instructions("srp_read_4k_depth8", SRP_READ.at_depth(8)),
    beside("doorbells_depth8", SRP_READ.at_depth(8), "doorbells"),
    instructions("srp_read_4k_depth1", SRP_READ.at_depth(1)).goals(&[TimesLinuxAtMost(0.15)]),
    beside("empty_polls_depth1", SRP_READ.at_depth(1), "empty_polls"),
    instructions("srp_write_4k", SRP_WRITE).goals(WRITING),
    instructions("srp_write_4k_inline", Load::new(Srp, WriteInline)),
    instructions("srp_read_128k", SRP_READ.long()),
    instructions("srp_write_128k", SRP_WRITE.long()),
    instructions("nvmeof_read_4k", NVMEOF_READ).goals(READING),
    instructions("nvmeof_read_4k_depth1", NVMEOF_READ.at_depth(1)),
    instructions("nvmeof_write_4k", NVMEOF_WRITE).goals(WRITING),
    instructions("nvmeof_write_4k_inline", Load::new(NvmeOf, WriteInline)),
    instructions("nvmeof_read_128k", NVMEOF_READ.long()),
    instructions("nvmeof_write_128k", NVMEOF_WRITE.long()),
    key("srp_connect", "instructions", Connect(Srp), "instructions"),
    key("nvmeof_connect", "instructions", Connect(NvmeOf), "instructions"),
    instructions("srp_read_4k_nvme", SRP_READ.on_nvme()).goals(&[AtMost(1300.0)]),
    instructions("srp_read_4k_depth1_nvme", SRP_READ.on_nvme().at_depth(1)),
    instructions("srp_write_4k_nvme", SRP_WRITE.on_nvme()).goals(&[AtMost(1500.0)]),
    instructions("nvmeof_read_4k_nvme", NVMEOF_READ.on_nvme()).goals(&[AtMost(1300.0)]),
    instructions("nvmeof_write_4k_nvme", NVMEOF_WRITE.on_nvme()).goals(&[AtMost(1500.0)]),
    instructions("nvmeof_write_4k_depth1_nvme", NVMEOF_WRITE.on_nvme().at_depth(1)),
    instructions("nvmeof_write_4k_inline_nvme", Load::new(NvmeOf, WriteInline).on_nvme()).goals(&[AtMost(1200.0)]),
    instructions("nvmeof_read_128k_nvme", NVMEOF_READ.long().on_nvme()).goals(&[AtMost(2200.0)]),
    instructions("nvmeof_write_128k_nvme", NVMEOF_WRITE.long().on_nvme()).goals(&[AtMost(2200.0)]),
    instructions("nvmeof_flush_nvme", NVMEOF_FLUSH).goals(&[TimesLinuxAtMost(0.2)]),
    key("sequential_read", "of the disk's rate", Sequential, "read").goals(&[AtLeast(0.85)]),
    key("sequential_write", "of the disk's rate", Sequential, "write").goals(&[AtLeast(0.85)]),
    key("srp_iops", "reads/s", Timed(SRP_READ), "rate").goals(&[TimesLinuxAtLeast(3.0)]),
    key("model_ceiling", "reads/s", Timed(SRP_READ), "ceiling"),
    key("initiator_idle", "of the time", Timed(SRP_READ), "idle"),
    key("nvmeof_iops", "reads/s", Timed(NVMEOF_READ), "rate"),
    key("boot", "seconds", Boot, "seconds").goals(&[TimesLinuxAtMost(0.25)]),
    key("image", "bytes", Image, "bytes").goals(&[AtMost(524_288.0)]),
    key("memory", "MiB", Memory, "size").goals(&[AtMost(64.0)]),
    key("scale", "ratio", Scale, "worse").goals(&[AtMost(1.3)]),
    key("scale_io", "ratio", Scale, "io"),
    key("scale_connect", "ratio", Scale, "connect"),
    key("multi_core", "ratio", Cores, "ratio").goals(&[AtMost(1.1)]),
    key("multi_core_read_4k", "instructions/I/O", Cores, "instructions"),
    key("mixed_multi_core", "ratio", Mixed, "ratio").goals(&[AtMost(1.1)]),
    key("mixed_one_cpu", "instructions/command", Mixed, "single_cpu"),
    key("mixed_several_cpus", "instructions/command", Mixed, "instructions"),
    masked_interval("masked"),
    masked_interval("masked_10x"),
    key("masked_growth", "ratio", Masking, "growth").goals(&[AtMost(1.1)]),
    masked_interval("masked_io"),
    masked_interval("masked_io_10x"),
    masked_interval("masked_login"),
    masked_interval("masked_login_10x"),
    masked_interval("masked_idle"),
    masked_interval("masked_idle_10x"),
];
