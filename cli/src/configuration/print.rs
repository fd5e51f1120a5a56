//! The normalised file: every default spelled out, and one way to write each thing.

use std::fmt::{self, Display, Formatter};

use bareib_storage_config::{Address, Initiator, Limits, Lun, Mapping, Medium, Port, Settings, Size};
use bareib_verbs::PKey;
use toml_writer::{ToTomlValue, TomlStringBuilder};

use super::cards::{NVME_OF, SRP};
use super::settings::{HALT, REBOOT};
use super::{Configuration, Disk, Rule};

impl Display for Configuration {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_settings(f, &self.settings)?;
        self.disks.iter().try_for_each(|disk| write_disk(f, disk))?;
        self.luns.iter().try_for_each(|lun| write_lun(f, lun))?;
        self.rules.iter().try_for_each(|rule| write_rule(f, rule))?;
        for ports in self.ports.chunk_by(|one, next| one.card == next.card) {
            writeln!(f, "\n[[card]]\nguid = {}", quoted(ports[0].card))?;
            ports.iter().try_for_each(|port| write_port(f, port, &self.addresses))?;
        }
        Ok(())
    }
}

pub(super) fn quoted(value: impl Display) -> String {
    TomlStringBuilder::new(&value.to_string()).as_basic().to_toml_value()
}

/// Writes nothing for no items.
fn write_list(f: &mut Formatter<'_>, key: &str, items: impl Iterator<Item = String>) -> fmt::Result {
    let lines: String = items.map(|item| format!("    {item},\n")).collect();
    if lines.is_empty() { Ok(()) } else { writeln!(f, "{key} = [\n{lines}]") }
}

fn write_settings(f: &mut Formatter<'_>, settings: &Settings<String>) -> fmt::Result {
    let Settings {
        name,
        nqn,
        nvme_port,
        shared_receive_queue,
        subnet_manager,
        link_check,
        reboots,
        reboot_delay,
        limits,
    } = settings;
    writeln!(f, "name = {}\nnqn = {}\nnvme_port = {nvme_port}", quoted(name), quoted(nqn))?;
    writeln!(f, "shared_receive_queue = {shared_receive_queue}\nsubnet_manager = {subnet_manager}")?;
    let on_panic = quoted(if *reboots { REBOOT } else { HALT });
    writeln!(f, "link_check = {link_check}\non_panic = {on_panic}\nreboot_delay = {reboot_delay}")?;
    let Limits { connections, connections_per_initiator, queue_depth, commands, buffer_memory } = *limits;
    writeln!(f, "\n[limits]\nconnections = {connections}\nconnections_per_initiator = {connections_per_initiator}")?;
    writeln!(f, "queue_depth = {queue_depth}\ncommands = {commands}")?;
    writeln!(f, "buffer_memory = {}", quoted(Size(buffer_memory)))
}

fn write_disk(f: &mut Formatter<'_>, Disk { disk, write_cache, lab_size, lab_file }: &Disk) -> fmt::Result {
    writeln!(f, "\n[[disk]]\nname = {}", quoted(&disk.name))?;
    match &disk.medium {
        Medium::Ram { size } => writeln!(f, "ram = {}", quoted(Size(*size)))?,
        Medium::Nvme { serial, namespace } => {
            writeln!(f, "serial = {}\nnamespace = {namespace}\nwrite_cache = {write_cache}", quoted(serial))?
        }
        other => unreachable!("no file gives {other:?}"),
    }
    lab_size.iter().try_for_each(|&size| writeln!(f, "lab_size = {}", quoted(Size(size))))?;
    lab_file.iter().try_for_each(|file| writeln!(f, "lab_file = {}", quoted(file)))
}

fn write_lun(f: &mut Formatter<'_>, Lun { name, disk, offset, size, block_size }: &Lun<String>) -> fmt::Result {
    writeln!(f, "\n[[lun]]\nname = {}\ndisk = {}\noffset = {}", quoted(name), quoted(disk), quoted(Size(*offset)))?;
    size.iter().try_for_each(|&size| writeln!(f, "size = {}", quoted(Size(size))))?;
    writeln!(f, "block_size = {block_size}")
}

pub(super) fn write_initiators(f: &mut Formatter<'_>, initiators: &[Initiator<String>]) -> fmt::Result {
    if initiators.contains(&Initiator::Anyone) {
        writeln!(f, "anyone = true")?;
    }
    let port = |who: &Initiator<String>| if let Initiator::Port(guid) = who { Some(quoted(guid)) } else { None };
    let host = |who: &Initiator<String>| if let Initiator::Host(nqn) = who { Some(quoted(nqn)) } else { None };
    write_list(f, "initiators", initiators.iter().filter_map(port))?;
    write_list(f, "hosts", initiators.iter().filter_map(host))
}

fn write_rule(f: &mut Formatter<'_>, Rule { name, initiators, mappings, .. }: &Rule) -> fmt::Result {
    writeln!(f, "\n[[access]]\nname = {}", quoted(name))?;
    write_initiators(f, initiators)?;
    let item = |Mapping { number, lun, read_only, .. }: &Mapping<String>| {
        format!("{{ number = {number}, lun = {}, read_only = {read_only} }}", quoted(lun))
    };
    if mappings.is_empty() { writeln!(f, "luns = []") } else { write_list(f, "luns", mappings.iter().map(item)) }
}

fn write_port(f: &mut Formatter<'_>, port: &Port, addresses: &[Address]) -> fmt::Result {
    let protocols = [(port.srp, SRP), (port.nvme_of, NVME_OF)].into_iter().filter(|(serves, _)| *serves);
    let protocols: Vec<_> = protocols.map(|(_, name)| quoted(name)).collect();
    writeln!(f, "\n[[card.port]]\nnumber = {}\nprotocols = [{}]", port.number, protocols.join(", "))?;
    let own = addresses.iter().filter(|address| (address.card, address.port) == (port.card, port.number));
    let (plain, partitions): (Vec<&Address>, Vec<_>) = own.partition(|address| address.partition == PKey::DEFAULT);
    let pair = |address: &Address| format!("address = \"{}/{}\"", address.ip, address.prefix_length);
    plain.into_iter().try_for_each(|address| writeln!(f, "{}", pair(address)))?;
    let item = |address: &Address| format!("{{ key = {}, {} }}", address.partition, pair(address));
    write_list(f, "partitions", partitions.into_iter().map(item))
}
