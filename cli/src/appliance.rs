//! Gives the target's machine what its configuration speaks of: cards, NVMe disks and enough RAM.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bareib_storage_config::{Medium, Size};
use bareib_verbs::Guid;
use serde_json::json;

use crate::configuration::{Disk, SECTOR};
use crate::{Configuration, Lab, Machine};

const MIB: u64 = 1 << 20;
/// What the image needs for itself, for each card, and for each command and connection that its limits allow.
const IMAGE_MEMORY: u64 = 16 * MIB;
const CARD_MEMORY: u64 = 32 * MIB;
const COMMAND_MEMORY: u64 = 9 << 10;
const CONNECTION_MEMORY: u64 = 64 << 10;
/// What UEFI and GRUB need on the way there.
const FIRMWARE_MEMORY: u64 = 128 * MIB;
/// A machine with more than this has its RAM in two parts, of which the lower has less than `LOW_MEMORY`.
const UNBROKEN_MEMORY: u64 = 2048 * MIB;
const LOW_MEMORY: u64 = 3072 * MIB;
/// What a disk has after its last LUN starts, if the file gives it no size.
const SPARE_DISK: u64 = 1024 * MIB;
/// QEMU's controller has namespaces up to this ID.
const LAST_NAMESPACE: u32 = 256;
/// An emulated card takes this many GUIDs, from its node's on.
const GUIDS_OF_CARD: u64 = 4;

/// The GUIDs that the target's cards get, on a fabric whose other cards have those that are `taken`.
pub(crate) fn card_guids(configuration: &Configuration, taken: &[Guid]) -> Result<Vec<Guid>> {
    let cards = configuration.cards();
    for (index, card) in cards.iter().enumerate() {
        let mut others = cards[..index].iter().chain(taken).chain(&[Guid(u64::MAX)]);
        let neighbour = others.find(|other| other.0.abs_diff(card.0) < GUIDS_OF_CARD);
        ensure!(neighbour.is_none(), "the lab cannot emulate the card {card}: its ports would have another's GUIDs");
    }
    Ok(cards)
}

/// Gives `machine`, which has its cards, the configuration as its module, the disks that it names, and enough RAM.
pub fn equip(machine: Machine, configuration: &Configuration, lab: &Lab) -> Result<Machine> {
    let mut arguments = Vec::new();
    let mut controllers = Vec::new();
    let limits = configuration.settings.limits;
    let mut memory = IMAGE_MEMORY
        + u64::from(machine.boots_a_disc()) * FIRMWARE_MEMORY
        + machine.card_count() as u64 * CARD_MEMORY
        + u64::from(limits.commands) * COMMAND_MEMORY
        + u64::from(limits.connections) * CONNECTION_MEMORY
        + limits.buffer_memory;
    for (index, disk) in configuration.disks.iter().enumerate() {
        let (serial, namespace) = match &disk.disk.medium {
            Medium::Ram { size } => {
                memory = memory.saturating_add(*size);
                continue;
            }
            Medium::Nvme { serial, namespace } => (serial, *namespace),
            other => unreachable!("no file gives {other:?}"),
        };
        let backing = back(disk, configuration, lab).and_then(|path| {
            ensure!(namespace <= LAST_NAMESPACE, "QEMU has no namespace past {LAST_NAMESPACE}");
            path.to_str().map(String::from).context("QEMU takes only paths in UTF-8")
        });
        let path = backing.with_context(|| format!("cannot emulate the disk {}", disk.disk.name))?;
        let controller = controllers.iter().position(|known| *known == serial).unwrap_or_else(|| {
            let id = format!("nvme{}", controllers.len());
            arguments.push(("-device", json!({ "driver": "nvme", "id": id, "serial": serial })));
            controllers.push(serial);
            controllers.len() - 1
        });
        let (drive, bus) = (format!("disk{index}"), format!("nvme{controller}"));
        // The file driver guesses no format from what an initiator has written.
        arguments
            .push(("-blockdev", json!({ "driver": "file", "node-name": drive, "filename": path, "discard": "unmap" })));
        let id = Lab::disk_id(&disk.disk.name);
        arguments
            .push(("-device", json!({ "driver": "nvme-ns", "id": id, "bus": bus, "drive": drive, "nsid": namespace })));
    }
    let host = host_memory();
    ensure!(memory <= host, "the RAM disks and buffers need {} MiB, and this host has {}", memory / MIB, host / MIB);
    // A RAM disk is in one piece. What the guest never touches costs the host nothing.
    memory += if memory > UNBROKEN_MEMORY { LOW_MEMORY } else { 0 };
    let blob = lab.store_module("configuration", configuration.to_blob()?)?;
    Ok(machine
        .memory_mib(memory.div_ceil(MIB).next_multiple_of(2))
        .module(blob)
        .qemu_args(arguments.into_iter().flat_map(|(option, value)| [option.into(), value.to_string()])))
}

/// Gives the file behind an NVMe disk, in which its LUNs fit. One that exists is taken as it is.
fn back(disk: &Disk, configuration: &Configuration, lab: &Lab) -> Result<PathBuf> {
    let luns = || configuration.luns.iter().filter(|lun| lun.disk == disk.disk.name);
    let path = match &disk.lab_file {
        Some(file) => configuration.folder.join(file),
        None => lab.scratch(&format!("disk-{}", disk.disk.name)),
    };
    let name = path.display();
    let found = match fs::metadata(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        about => Some(about.with_context(|| format!("cannot read {name}"))?),
    };
    let size = match (&found, disk.lab_size) {
        (Some(about), wanted) => {
            let size = about.len();
            ensure!(about.is_file(), "{name} is not a regular file");
            ensure!(
                size > 0 && size % SECTOR == 0,
                "{name} has {size} bytes, and a disk has whole {SECTOR}-byte blocks"
            );
            ensure!(
                wanted.is_none_or(|wanted| wanted == size),
                "{name} has {}, and the lab resizes no file: correct lab_size or leave it out",
                Size(size)
            );
            size
        }
        (None, Some(size)) => size,
        (None, None) => {
            ensure!(disk.lab_file.is_none(), "{name} does not exist: add lab_size to have it made");
            luns().map(|lun| lun.offset.saturating_add(lun.size.unwrap_or(SPARE_DISK))).fold(SPARE_DISK, u64::max)
        }
    };
    for lun in luns() {
        lun.size_on(size).with_context(|| format!("the LUN {} does not fit", lun.name))?;
    }
    if found.is_none() {
        let file = File::create_new(&path).with_context(|| format!("cannot make {name}"))?;
        let grown = file.set_len(size).inspect_err(|_| drop(fs::remove_file(&path)));
        grown.with_context(|| format!("cannot give {name} a size of {}", Size(size)))?;
    }
    Ok(path)
}

fn host_memory() -> u64 {
    let about = rustix::system::sysinfo();
    (about.totalram + about.totalswap) * u64::from(about.mem_unit)
}
