//! The configuration blob, and what the appliance computes from its entries.

use std::net::Ipv4Addr;

use bareib_storage_config::{
    Address, Config, Disk, Entry, Identity, Initiator, Lun, Mapping, Medium, Member, Port, RetiredNumbers,
    RetiredRange, Settings, Size, WriteBackDisk, check_name, encode,
};
use bareib_verbs::{Guid, PKey, PortNumber};
use crc::{CRC_32_ISCSI, Crc};

static CHECKSUM: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);
/// The header ends with the length and the checksum of what follows it.
const HEADER: usize = 20;
const SEAL: usize = 12;

/// The input is a blob. It is read as it is, and again with the length and checksum made right.
pub fn run(input: &[u8]) -> usize {
    let mut sealed = input.to_vec();
    if let Some((header, body)) = sealed.split_at_mut_checked(HEADER) {
        let seal = [body.len() as u32, CHECKSUM.checksum(body)].map(u32::to_be_bytes);
        header[SEAL..].copy_from_slice(seal.as_flattened());
    }
    [input, &sealed].into_iter().filter_map(|blob| Some(check(Config::parse(blob).ok()?, blob.len()))).sum()
}

fn check(config: Config<'_>, len: usize) -> usize {
    let mut room = vec![0; len];
    let again = encode(config.entries(), &mut room).expect("the entries should take no more room than they had");
    assert!(Config::parse(again).unwrap().entries().eq(config.entries()), "the entries change in a round trip");

    if let Ok(size) = config.settings().name.parse::<Size>() {
        assert_eq!(size.to_string().parse(), Ok(size));
    }
    for (lun, disk) in config.luns().flat_map(|lun| config.disks().take(4).map(move |disk| (lun, disk))) {
        assert!(check_name(lun.name).is_err() || lun.name.is_ascii());
        assert_eq!(lun.get_default_identity(&disk.medium).is_some(), matches!(disk.medium, Medium::Nvme { .. }));
        let disk_size = if let Medium::Ram { size } = disk.medium { size } else { u64::MAX };
        match lun.size_on(disk_size) {
            Ok(size) => {
                assert!(size != 0 && size.is_multiple_of(lun.block_size.into()) && lun.overlaps(&lun));
                assert!(lun.offset.checked_add(size).is_some_and(|end| end <= disk_size), "{lun:?} leaves its disk");
            }
            Err(error) => assert!(!error.to_string().is_empty()),
        }
    }
    config.entries().count()
}

/// Each kind of entry alone, and all together.
pub fn seeds() -> Vec<Vec<u8>> {
    let (card, port, ip) = (Guid(0x0002_c903_0000_0010), PortNumber(1), Ipv4Addr::new(192, 0, 2, 1));
    let entries = [
        Entry::Settings(Settings { name: "1.5GiB", ..Settings::DEFAULT }),
        Entry::Disk(Disk { name: "ram", medium: Medium::Ram { size: 1 << 20 } }),
        Entry::Disk(Disk { name: "ssd", medium: Medium::Nvme { serial: "S1", namespace: 1 } }),
        Entry::Lun(Lun { name: "a", disk: "ram", offset: 4096, size: Some(8192), block_size: 4096 }),
        Entry::Lun(Lun { name: "b", disk: "ssd", offset: 0, size: None, block_size: 512 }),
        Entry::Member(Member { rule: "all", initiator: Initiator::Port(card) }),
        Entry::Member(Member { rule: "all", initiator: Initiator::Host("nqn.2026-12.org.bareib:host") }),
        Entry::Mapping(Mapping { rule: "all", number: 0, lun: "a", read_only: false }),
        Entry::Port(Port { card, number: port, srp: true, nvme_of: true }),
        Entry::Address(Address { card, port, partition: PKey::DEFAULT, ip, prefix_length: 24 }),
        Entry::WriteBackDisk(WriteBackDisk { disk: "ssd" }),
        Entry::Identity(Identity { lun: "b", bytes: [7; _] }),
        Entry::RetiredRange(RetiredRange(Lun { name: "c", disk: "ssd", offset: 0, size: None, block_size: 512 })),
        Entry::RetiredNumbers(RetiredNumbers::new("all", [1, 255])),
    ];
    let blob = |entries: &[Entry<&str>]| encode(entries.iter().copied(), &mut [0; 512]).unwrap().to_vec();
    entries.chunks(1).chain([&entries[..]]).map(blob).collect()
}
