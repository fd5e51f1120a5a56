//! The keys that hold for the whole appliance.

use std::ops::RangeInclusive;

use bareib_storage_config::{Limits, Settings, Size, limits};

use super::problem::Fault;
use super::table::Table;
use super::value::Value;

pub(super) const KEYS: &[&str] = &[
    "name",
    "nqn",
    "nvme_port",
    "shared_receive_queue",
    "subnet_manager",
    "link_check",
    "on_panic",
    "reboot_delay",
    "limits",
];
pub(super) const REBOOT: &str = "reboot";
pub(super) const HALT: &str = "halt";

const DISCOVERY_NQN: &str = "nqn.2014-08.org.nvmexpress.discovery";
const LONGEST_REBOOT_DELAY: u16 = 3600;
const DEFAULT: Settings<&str> = Settings::DEFAULT;

pub(super) fn read(file: &Table) -> Result<Settings<String>, Fault> {
    let name = file.read("name", Value::name)?.unwrap_or(DEFAULT.name.into());
    let own_nqn = |value: Value| match value.nqn()? {
        nqn if nqn == DISCOVERY_NQN => Err(value.fault("that is the NQN of the discovery service", "leave nqn out")),
        nqn => Ok(nqn),
    };
    Ok(Settings {
        nqn: file.read("nqn", own_nqn)?.unwrap_or_else(|| DEFAULT.nqn.replace(DEFAULT.name, &name)),
        name,
        nvme_port: file.read("nvme_port", |port| port.number(1..=u16::MAX))?.unwrap_or(DEFAULT.nvme_port),
        shared_receive_queue: file.read("shared_receive_queue", Value::flag)?.unwrap_or(DEFAULT.shared_receive_queue),
        subnet_manager: file.read("subnet_manager", Value::flag)?.unwrap_or(DEFAULT.subnet_manager),
        link_check: file.read("link_check", Value::flag)?.unwrap_or(DEFAULT.link_check),
        reboots: file.read("on_panic", read_reboots)?.unwrap_or(DEFAULT.reboots),
        reboot_delay: file
            .read("reboot_delay", |delay| delay.number(0..=LONGEST_REBOOT_DELAY))?
            .unwrap_or(DEFAULT.reboot_delay),
        limits: file.read("limits", read_limits)?.unwrap_or(DEFAULT.limits),
    })
}

fn read_reboots(value: Value) -> Result<bool, Fault> {
    match value.text().map(str::to_ascii_lowercase).as_deref() {
        Ok(REBOOT) => Ok(true),
        Ok(HALT) => Ok(false),
        _ => Err(value.is_not("a thing to do", format_args!("write {REBOOT:?} or {HALT:?}"))),
    }
}

fn read_limits(value: Value) -> Result<Limits, Fault> {
    let table = value
        .table("[limits]", &["connections", "connections_per_initiator", "queue_depth", "commands", "buffer_memory"])?;
    let count = |key, range: RangeInclusive<u16>| table.read(key, |value| value.number(range.clone()));
    let memory = |value: Value| {
        let (size, range) = (value.size()?, limits::BUFFER_MEMORY);
        let remedy = format_args!("write a size from {} to {}", Size(*range.start()), Size(*range.end()));
        range.contains(&size).then_some(size).ok_or_else(|| value.is_not("in range", remedy))
    };
    Ok(Limits {
        connections: count("connections", limits::CONNECTIONS)?.unwrap_or(DEFAULT.limits.connections),
        connections_per_initiator: count("connections_per_initiator", limits::CONNECTIONS)?
            .unwrap_or(DEFAULT.limits.connections_per_initiator),
        commands: count("commands", limits::COMMANDS)?.unwrap_or(DEFAULT.limits.commands),
        queue_depth: count("queue_depth", limits::QUEUE_DEPTH)?.unwrap_or(DEFAULT.limits.queue_depth),
        buffer_memory: table.read("buffer_memory", memory)?.unwrap_or(DEFAULT.limits.buffer_memory),
    })
}
