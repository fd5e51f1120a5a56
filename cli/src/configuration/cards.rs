//! `[[card]]` and `[[card.port]]`: where the appliance serves.

use std::net::Ipv4Addr;

use bareib_storage_config::limits::{MAX_ADDRESSES, MAX_CARDS};
use bareib_storage_config::{Address, Port};
use bareib_verbs::{Guid, MAX_PORTS, PKey, PortNumber};

use super::problem::{Fault, suggest};
use super::table::Table;
use super::value::Value;

pub(super) const SRP: &str = "srp";
pub(super) const NVME_OF: &str = "nvme-of";

const ADDRESS_EXAMPLE: &str = r#""192.0.2.1/24""#;
const FULL_MEMBER: u16 = 0x8000;

#[derive(Default)]
struct Found {
    ports: Vec<Port>,
    addresses: Vec<Address>,
}

pub(super) fn read(file: &Table) -> Result<(Vec<Port>, Vec<Address>), Fault> {
    let mut found = Found::default();
    for card in file.tables("card", "this [[card]]", &["guid", "port"], MAX_CARDS)? {
        let value = card.require("guid", r#""0x0002c90300ba0100""#)?;
        let guid = value.guid()?;
        if found.ports.iter().any(|port| port.card == guid) {
            return Err(value.fault(format!("the card {guid} is listed twice"), "put all its ports under one [[card]]"));
        }
        let keys = ["number", "protocols", "address", "partitions"];
        let ports = card.tables("port", "this [[card.port]]", &keys, MAX_PORTS)?;
        if ports.is_empty() {
            return Err(card.fault("this [[card]] has no port", "add a [[card.port]] with number = 1 below it"));
        }
        ports.iter().try_for_each(|port| found.add_port(guid, port))?;
    }
    Ok((found.ports, found.addresses))
}

impl Found {
    fn add_port(&mut self, card: Guid, table: &Table) -> Result<(), Fault> {
        let value = table.require("number", "1")?;
        let number = PortNumber(value.number(1..=MAX_PORTS as u8)?);
        if self.ports.iter().any(|port| (port.card, port.number) == (card, number)) {
            return Err(value.fault(format!("port {number} of this card is listed twice"), "list it once"));
        }
        let earlier = self.addresses.len();
        if let Some(address) = table.get("address") {
            self.add_address(card, number, PKey::DEFAULT, address)?;
        }
        for partition in table.tables("partitions", "this partition", &["key", "address"], MAX_ADDRESSES - 1)? {
            let key = partition_key(partition.require("key", "0x8001")?)?;
            self.add_address(card, number, key, partition.require("address", ADDRESS_EXAMPLE)?)?;
        }
        let has_address = self.addresses.len() > earlier;
        let mut port = Port { card, number, srp: true, nvme_of: has_address };
        if let Some(list) = table.get("protocols") {
            let protocols = list.items().into_iter().map(protocol).collect::<Result<Vec<_>, _>>()?;
            (port.srp, port.nvme_of) = (protocols.contains(&SRP), protocols.contains(&NVME_OF));
            if port.nvme_of && !has_address {
                let remedy = format!("add address = {ADDRESS_EXAMPLE}");
                return Err(list.fault("NVMe over Fabrics needs an IPv4 address on this port", remedy));
            }
        }
        self.ports.push(port);
        Ok(())
    }

    fn add_address(&mut self, card: Guid, port: PortNumber, partition: PKey, value: Value) -> Result<(), Fault> {
        let (ip, prefix_length) = parse_address(value)?;
        if self.addresses.iter().any(|other| other.ip == ip) {
            return Err(value.fault(format!("the address {ip} is used twice"), "give each port and partition its own"));
        } else if self
            .addresses
            .iter()
            .any(|other| (other.card, other.port, other.partition) == (card, port, partition))
        {
            return Err(value.fault(format!("this port already has an address in partition {partition}"), "keep one"));
        }
        self.addresses.push(Address { card, port, partition, ip, prefix_length });
        Ok(())
    }
}

fn protocol(value: Value) -> Result<&'static str, Fault> {
    let text = value.text()?;
    match text.to_lowercase().replace(['-', '_'], "").as_str() {
        "srp" => Ok(SRP),
        "nvmeof" | "nvme" => Ok(NVME_OF),
        _ => Err(value.is_not("a protocol", suggest(text, &[SRP, NVME_OF]))),
    }
}

fn partition_key(value: Value) -> Result<PKey, Fault> {
    match PKey(value.number(1..=u16::MAX)? | FULL_MEMBER) {
        PKey::DEFAULT => Err(value.fault("that is the default partition", "give its address as the port's address")),
        key if key.partition() == 0 => Err(value.is_not("a partition", "write a key such as 0x8001")),
        key => Ok(key),
    }
}

fn parse_address(value: Value) -> Result<(Ipv4Addr, u8), Fault> {
    let parse = |(ip, length): (&str, &str)| Some((ip.trim().parse::<Ipv4Addr>().ok()?, length.trim().parse().ok()?));
    let Some((ip, length @ 1..=30)) = value.text()?.split_once('/').and_then(parse) else {
        let remedy = format_args!("write an address and a prefix length of 1 to 30, as in {ADDRESS_EXAMPLE}");
        return Err(value.is_not("an IPv4 address with its network", remedy));
    };
    let host_bits = u32::MAX >> length;
    // Zero and loopback at the bottom, multicast and the reserved range at the top.
    let is_special = matches!(ip.octets()[0], 0 | 127 | 224..);
    if is_special || [0, host_bits].contains(&(ip.to_bits() & host_bits)) {
        return Err(
            value.is_not("the address of a host", "use a unicast address that is not its network's first or last")
        );
    }
    Ok((ip, length))
}
