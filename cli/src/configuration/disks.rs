//! `[[disk]]` and `[[lun]]`.

use std::path::{Component, Path};

use bareib_storage_config::limits::{MAX_DISKS, MAX_LUNS, MAX_SERIAL_LENGTH};
use bareib_storage_config::{self as config, Lun, LunError, Medium, Size};

use super::problem::Fault;
use super::table::Table;
use super::value::Value;
use super::{Disk, SECTOR};

const NVME_KEYS: [&str; 5] = ["serial", "namespace", "write_cache", "lab_size", "lab_file"];

pub(super) fn read_disks(file: &Table) -> Result<Vec<Disk>, Fault> {
    let mut disks: Vec<Disk> = Vec::new();
    for table in file.tables("disk", "this [[disk]]", &[&["name", "ram"], &NVME_KEYS[..]].concat(), MAX_DISKS)? {
        let name = table.require("name", r#""fast""#)?.new_name(disks.iter().map(|other| &other.disk.name))?;
        let medium = read_medium(&table)?;
        if let Some(twin) = disks.iter().find(|other| other.disk.medium == medium && table.get("serial").is_some()) {
            let cause = format!("the disk {} has the same serial number and namespace", twin.disk.name);
            return Err(table.fault(cause, "list each namespace once, and give it several LUNs"));
        }
        let lab_file = table.read("lab_file", |value| read_file(value, &disks))?;
        disks.push(Disk {
            disk: config::Disk { name, medium },
            write_cache: table.read("write_cache", Value::flag)?.unwrap_or(false),
            lab_size: table.read("lab_size", disk_size)?,
            lab_file,
        });
    }
    Ok(disks)
}

fn read_medium(table: &Table) -> Result<Medium<String>, Fault> {
    if let Some(size) = table.read("ram", disk_size)? {
        return match NVME_KEYS.into_iter().find_map(|key| Some((key, table.get(key)?))) {
            Some((key, value)) => Err(value.fault(format!("a RAM disk has no {key}"), format!("remove ram or {key}"))),
            None => Ok(Medium::Ram { size }),
        };
    }
    let remedy = r#"add ram = "256MiB", or an NVMe disk's serial = "S4EWNX0R123456""#;
    let value = table.get("serial").ok_or_else(|| table.fault("this [[disk]] does not say what it is", remedy))?;
    let serial = value.text()?;
    if !(1..=MAX_SERIAL_LENGTH).contains(&serial.len()) || !serial.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        let remedy = format_args!("write the 1 to {MAX_SERIAL_LENGTH} ASCII characters that `nvme list` shows");
        return Err(value.is_not("a serial number", remedy));
    }
    // The highest ID means all namespaces.
    let namespace = table.read("namespace", |id| id.number(1..=u32::MAX - 1))?.unwrap_or(1);
    Ok(Medium::Nvme { serial: serial.into(), namespace })
}

fn disk_size(value: Value) -> Result<u64, Fault> {
    let size = Some(value.size()?).filter(|&size| size > 0 && size % SECTOR == 0);
    size.ok_or_else(|| value.is_not("the size of a disk", format_args!("write a multiple of {SECTOR} bytes, above 0")))
}

fn read_file(value: Value, earlier: &[Disk]) -> Result<String, Fault> {
    let path = value.verbatim()?;
    if path.is_empty() || path.contains('\0') {
        return Err(value.is_not("a path", r#"name a file, as in "disk.img""#));
    }
    let steps = |path| Path::new(path).components().filter(|step| *step != Component::CurDir);
    match earlier.iter().find(|disk| disk.lab_file.as_deref().is_some_and(|other| steps(other).eq(steps(path)))) {
        Some(twin) => Err(value.fault(format!("that file backs the disk {} too", twin.disk.name), "give each its own")),
        None => Ok(path.into()),
    }
}

pub(super) fn read_luns(file: &Table, disks: &[Disk]) -> Result<Vec<Lun<String>>, Fault> {
    let names: Vec<_> = disks.iter().map(|disk| disk.disk.name.as_str()).collect();
    let mut luns: Vec<Lun<String>> = Vec::new();
    for table in file.tables("lun", "this [[lun]]", &["name", "disk", "offset", "size", "block_size"], MAX_LUNS)? {
        let name = table.require("name", r#""data""#)?.new_name(luns.iter().map(|other| &other.name))?;
        let disk = &disks[table.require("disk", r#""fast""#)?.reference("[[disk]]", &names)?].disk;
        let block_size = |value: Value| value.size().map(|size| size.try_into().unwrap_or(u32::MAX));
        let lun = Lun {
            name,
            disk: disk.name.clone(),
            offset: table.read("offset", Value::size)?.unwrap_or(0),
            size: table.read("size", Value::size)?,
            block_size: table.read("block_size", block_size)?.unwrap_or(Lun::BLOCK_SIZES[0]),
        };
        let disk_size = if let Medium::Ram { size } = disk.medium { size } else { u64::MAX };
        lun.size_on(disk_size).map_err(|error| explain(&table, &lun, error))?;
        if let Some(other) = luns.iter().find(|other| other.overlaps(&lun)) {
            let cause = format!("the LUN {} overlaps the LUN {} on the disk {}", lun.name, other.name, disk.name);
            let remedy = match other.size {
                Some(size) => {
                    format!("move or shrink one: {} ends at {}", other.name, Size(other.offset + size))
                }
                None => format!("give {} a size: without one it reaches to the end of the disk", other.name),
            };
            return Err(blame(&table, &["offset", "size"], cause, &remedy));
        }
        luns.push(lun);
    }
    Ok(luns)
}

fn explain(table: &Table, lun: &Lun<String>, error: LunError) -> Fault {
    let (keys, remedy): (&[_], String) = match error {
        LunError::BlockSize => (&["block_size"], "write 512 or 4096".into()),
        LunError::Misaligned(Size(bytes), block_size) => {
            let below = bytes - bytes % u64::from(block_size);
            let above = below.saturating_add(block_size.into());
            let remedy = format!("round it to whole blocks: {} or {}", Size(below), Size(above));
            (if bytes == lun.offset { &["offset"] } else { &["size"] }, remedy)
        }
        _ => (&["size", "offset"], "change its offset or size, or the disk's size".into()),
    };
    blame(table, keys, format!("the LUN {}: {error}", lun.name), &remedy)
}

/// A fault at the first of `keys` that the table has, or else at its header.
fn blame(table: &Table, keys: &[&'static str], cause: String, remedy: &str) -> Fault {
    match keys.iter().find_map(|key| table.get(key)) {
        Some(value) => value.fault(cause, remedy),
        None => table.fault(cause, remedy),
    }
}
