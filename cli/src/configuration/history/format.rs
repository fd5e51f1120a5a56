//! The lock file's TOML.
//!
//! Its checksum is the CRC-32C of the text that `write_body` gives for its values. So line ends, a BOM, comments and
//! layout do not matter, and any edit of a value is detected. A change to that text needs a new `VERSION`.

use std::fmt::{self, Display, Formatter};

use bareib_storage_config::{Initiator, Size};
use crc::{CRC_32_ISCSI, Crc};
use toml::de::DeTable;

use super::{Assignment, Device, Extent, History, LunId, LunRecord, NumberMap};
use crate::configuration::print::{quoted, write_initiators};
use crate::configuration::problem::Fault;
use crate::configuration::table::Table;
use crate::configuration::value::Value;
use crate::configuration::{Problem, access, parse_toml};

const VERSION: u64 = 1;
const CHECKSUM: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);
const EXTENT_KEYS: [&str; 5] = ["serial", "namespace", "ram_disk", "offset", "size"];
const REMEDY: &str = "restore the lock file; or delete it, and give the image that is in service as --previous IMAGE";

impl Display for History {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "# Written by bareib. Keep it with the configuration, and do not edit it.")?;
        writeln!(f, "version = {VERSION}\nchecksum = {:#010x}", self.compute_checksum())?;
        self.write_body(f)
    }
}

impl History {
    /// Reads the text of a lock file.
    pub fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        parse_toml(bytes, read_file).map_err(|problem| Problem { remedy: REMEDY.into(), ..problem })
    }

    pub(super) fn compute_checksum(&self) -> u32 {
        CHECKSUM.checksum(fmt::from_fn(|f| self.write_body(f)).to_string().as_bytes())
    }

    fn write_body(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "origin = {:#010x}\nrevision = {}", self.origin, self.revision)?;
        for (id, lun) in self.luns.iter().enumerate() {
            writeln!(f, "\n[[lun]]\nid = {id}\nname = {}", quoted(&lun.name))?;
            write_extent(f, &lun.extent)?;
            writeln!(f, "block_size = {}", lun.block_size)?;
            if let Some(write_cache) = lun.write_cache {
                writeln!(f, "write_cache = {write_cache}")?;
            }
            if let Some(identity) = lun.identity {
                writeln!(f, "identity = \"{:032x}\"", u128::from_be_bytes(identity))?;
            }
            writeln!(f, "retired = {}", lun.is_retired)?;
        }
        for (extent, owner) in &self.retired_ranges {
            writeln!(f, "\n[[retired_range]]\nlun = {owner}  # {}", self.luns[*owner].name)?;
            write_extent(f, extent)?;
        }
        for (map, initiators) in self.group_maps() {
            writeln!(f, "\n[[map]]")?;
            write_initiators(f, &initiators)?;
            writeln!(f, "numbers = [")?;
            for (number, Assignment { lun, is_retired }) in map {
                let name = &self.luns[*lun].name;
                writeln!(f, "    {{ number = {number}, lun = {lun}, retired = {is_retired} }},  # {name}")?;
            }
            writeln!(f, "]")?;
        }
        Ok(())
    }

    /// Each distinct map, with the initiators that have it.
    fn group_maps(&self) -> Vec<(&NumberMap, Vec<Initiator<String>>)> {
        let mut groups: Vec<(&NumberMap, Vec<_>)> = Vec::new();
        for (initiator, map) in &self.maps {
            match groups.iter_mut().find(|(other, _)| *other == map) {
                Some((_, initiators)) => initiators.push(initiator.clone()),
                None => groups.push((map, vec![initiator.clone()])),
            }
        }
        groups
    }
}

fn write_extent(f: &mut Formatter<'_>, extent: &Extent) -> fmt::Result {
    match &extent.device {
        Device::Nvme { serial, namespace } => writeln!(f, "serial = {}\nnamespace = {namespace}", quoted(serial))?,
        Device::Ram { name } => writeln!(f, "ram_disk = {}", quoted(name))?,
    }
    writeln!(f, "offset = {}", quoted(Size(extent.offset)))?;
    extent.size.iter().try_for_each(|&size| writeln!(f, "size = {}", quoted(Size(size))))
}

fn read_file(document: &DeTable) -> Result<History, Fault> {
    // Another version may have other keys, so the version is read first.
    let version = document.get("version").map(|value| Value::new("version", value));
    let version = version.ok_or_else(|| Fault::new(0, "this is not a lock file: it has no version", ""))?;
    match version.number(0..=u64::MAX)? {
        VERSION => {}
        other => {
            return Err(version.fault(format!("it has version {other}, and this bareib reads version {VERSION}"), ""));
        }
    }
    let file = Table::root(document, &["version", "checksum", "origin", "revision", "lun", "retired_range", "map"])?;
    let read_u32 = |key| file.require(key, "")?.number(0..=u32::MAX);
    let mut history = History { origin: read_u32("origin")?, revision: read_u32("revision")?, ..History::default() };

    let lun_keys = [&["id", "name", "block_size", "write_cache", "identity", "retired"], &EXTENT_KEYS[..]].concat();
    for table in file.tables("lun", "this [[lun]]", &lun_keys, usize::MAX)? {
        table.require("id", "")?.number(history.luns.len()..=history.luns.len())?;
        history.luns.push(read_lun(&table)?);
    }
    let lun_count = history.luns.len();
    let range_keys = [&["lun"], &EXTENT_KEYS[..]].concat();
    for table in file.tables("retired_range", "this [[retired_range]]", &range_keys, usize::MAX)? {
        history.retired_ranges.push((read_extent(&table)?, read_lun_id(&table, lun_count)?));
    }
    for table in file.tables("map", "this [[map]]", &["anyone", "initiators", "hosts", "numbers"], usize::MAX)? {
        let map = read_map(&table, lun_count)?;
        for (_, initiator) in access::list_initiators(&table)? {
            history.maps.insert(initiator, map.clone());
        }
    }

    let (expected, actual) = (read_u32("checksum")?, history.compute_checksum());
    if actual != expected {
        let cause = format!("the file was edited or cut short: its contents have the checksum {actual:#010x}");
        return Err(file.require("checksum", "")?.fault(cause, ""));
    }
    Ok(history)
}

fn read_lun(table: &Table) -> Result<LunRecord, Fault> {
    let read_identity = |value: Value| {
        let identity = u128::from_str_radix(value.text()?, 16);
        identity.map(u128::to_be_bytes).map_err(|_| value.is_not("32 hexadecimal digits", ""))
    };
    Ok(LunRecord {
        name: table.require("name", "")?.name()?,
        extent: read_extent(table)?,
        block_size: table.require("block_size", "")?.number(0..=u32::MAX)?,
        write_cache: table.read("write_cache", Value::flag)?,
        identity: table.read("identity", read_identity)?,
        is_retired: table.require("retired", "")?.flag()?,
    })
}

fn read_extent(table: &Table) -> Result<Extent, Fault> {
    let device = match table.read("ram_disk", Value::name)? {
        Some(name) => Device::Ram { name },
        None => Device::Nvme {
            serial: table.require("serial", "")?.text()?.into(),
            namespace: table.require("namespace", "")?.number(0..=u32::MAX)?,
        },
    };
    Ok(Extent { device, offset: table.require("offset", "")?.size()?, size: table.read("size", Value::size)? })
}

fn read_map(table: &Table, lun_count: usize) -> Result<NumberMap, Fault> {
    let mut map = NumberMap::new();
    for item in table.tables("numbers", "this item of numbers", &["number", "lun", "retired"], usize::MAX)? {
        let assignment =
            Assignment { lun: read_lun_id(&item, lun_count)?, is_retired: item.require("retired", "")?.flag()? };
        map.insert(item.require("number", "")?.number(0..=u8::MAX)?, assignment);
    }
    Ok(map)
}

fn read_lun_id(table: &Table, lun_count: usize) -> Result<LunId, Fault> {
    let value = table.require("lun", "")?;
    let id = value.number(0..=usize::MAX)?;
    if id < lun_count { Ok(id) } else { Err(value.is_not("the id of a [[lun]]", "")) }
}
