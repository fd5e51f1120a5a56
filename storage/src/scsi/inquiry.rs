//! INQUIRY: what a unit is, its names and its limits.

use bareib_verbs::layout;
use bareib_verbs::layout::{Place, at, bits};

use super::blocks::MAX_WRITE_SAME_BYTES;
use super::command::Cdb;
use super::dispatch::Lun;
use super::reports::{PORT_GROUP, Report};
use super::status::Sense;
use super::unmap::{MAX_UNMAP_DESCRIPTORS, get_max_unmap_blocks};
use crate::poll_group::{MAX_COMPARE_AND_WRITE_BYTES, MAX_TRANSFER_BYTES};

pub const EVPD: Place = bits(15, 1);
const PAGE: Place = bits(16, 8);

/// A peripheral qualifier and device type: a block device is here.
const DISK: u8 = 0x00;
/// Nothing is.
const ABSENT: u8 = 0x7f;

const VENDOR: [u8; 8] = *b"BAREIB  ";
const PRODUCT: [u8; 16] = *b"Storage target  ";
const REVISION: &str = concat!(env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"), " ");
/// SAM-5, SRP, SPC-4 and SBC-3.
const STANDARDS: [u8; 8] = [0x00, 0xa0, 0x09, 0x40, 0x04, 0x60, 0x04, 0xc0];

const PAGES: u8 = 0x00;
const SERIAL_NUMBER: u8 = 0x80;
const IDENTIFICATION: u8 = 0x83;
const BLOCK_LIMITS: u8 = 0xb0;
const CHARACTERISTICS: u8 = 0xb1;
const PROVISIONING: u8 = 0xb2;

// A designator's header: its code set, its association and type, and its length.
const UNIT_BY_NAA: [u8; 4] = [0x01, 0x03, 0, 8];
const UNIT_BY_VENDOR: [u8; 4] = [0x02, 0x01, 0, 40];
const RELATIVE_PORT: [u8; 4] = [0x01, 0x14, 0, 4];
const GROUP_OF_PORT: [u8; 4] = [0x01, 0x15, 0, 4];

layout! {
    /// Standard INQUIRY data.
    struct Standard[96] {
        /// The peripheral qualifier and device type.
        peripheral: u8 = at(0),
        /// 6 for SPC-4.
        version: u8 = at(2),
        /// Whether LUNs follow the hierarchical model.
        hierarchical: bool = bits(27, 1),
        /// Always 2.
        format: u8 = bits(28, 4),
        /// The bytes after this one.
        length: u8 = at(4),
        /// Whether the target reports the states of its port groups.
        implicit_groups: bool = bits(43, 1),
        /// Whether it may have several ports.
        multiport: bool = bits(51, 1),
        /// Whether it queues commands.
        queues: bool = bits(62, 1),
        /// Who made it.
        vendor: [u8; 8] = at(8),
        /// What it is.
        product: [u8; 16] = at(16),
        /// Its version.
        revision: [u8; 4] = at(32),
        /// What it follows.
        standards: [u8; 8] = at(58),
    }

    /// The block limits page, after its header. Lengths are in blocks.
    struct BlockLimits[60] {
        /// Whether a WRITE SAME of no blocks is refused.
        write_same_needs_blocks: bool = bits(7, 1),
        /// The maximum length of a COMPARE AND WRITE.
        compare_and_write: u8 = at(1),
        /// The maximum length of a READ, WRITE or VERIFY.
        transfer: u32 = at(4),
        /// The maximum number of blocks in an UNMAP.
        unmap: u32 = at(16),
        /// Its maximum number of descriptors.
        unmap_ranges: u32 = at(20),
        /// The maximum length of a WRITE SAME.
        write_same: u64 = at(32),
    }

    /// The block device characteristics page, after its header.
    struct Characteristics[60] {
        /// 1 if the medium does not rotate.
        rotation: u16 = at(0),
    }

    /// The logical block provisioning page, after its header.
    struct Provisioning[4] {
        /// Whether UNMAP unmaps.
        by_unmap: bool = bits(8, 1),
        /// Whether WRITE SAME (16) can.
        by_write_same_16: bool = bits(9, 1),
        /// Whether WRITE SAME (10) can.
        by_write_same_10: bool = bits(10, 1),
        /// Whether the unit is thin, rather than full.
        thin: bool = bits(22, 1),
    }
}

pub fn report_inquiry(report: &mut Report, cdb: &Cdb, lun: Option<&Lun>, port: u16) -> Result<(), Sense> {
    let (page, peripheral) = (cdb.get_field(PAGE) as u8, if lun.is_some() { DISK } else { ABSENT });
    if !cdb.get_flag(EVPD) {
        report.put(&build_standard_data().with_peripheral(peripheral).0);
        return if page == 0 { Ok(()) } else { Err(Sense::invalid_field(PAGE)) };
    }
    report.put(&[peripheral, page]);
    let length = report.begin_length(2);
    match (page, lun) {
        (PAGES, None) => report.put(&[PAGES]),
        (PAGES, _) => report.put(&[PAGES, SERIAL_NUMBER, IDENTIFICATION, BLOCK_LIMITS, CHARACTERISTICS, PROVISIONING]),
        (SERIAL_NUMBER, Some(lun)) => put_serial_number(report, &lun.unit.identity()),
        (IDENTIFICATION, Some(lun)) => put_designators(report, &lun.unit.identity(), port),
        (BLOCK_LIMITS, Some(lun)) => report.put(&build_block_limits(lun).0),
        (CHARACTERISTICS, Some(_)) => report.put(&Characteristics::new().with_rotation(1).0),
        (PROVISIONING, Some(lun)) => {
            let thin = Provisioning::new().with_by_unmap(true).with_by_write_same_16(true).with_by_write_same_10(true);
            report.put(&if lun.can_discard() { thin.with_thin(true) } else { Provisioning::new() }.0)
        }
        _ => return Err(Sense::invalid_field(PAGE)),
    }
    report.end_length(length, 0);
    Ok(())
}

fn build_standard_data() -> Standard {
    Standard::new()
        .with_version(6)
        .with_hierarchical(true)
        .with_format(2)
        .with_length(Standard::SIZE as u8 - 5)
        .with_implicit_groups(true)
        .with_multiport(true)
        .with_queues(true)
        .with_vendor(VENDOR)
        .with_product(PRODUCT)
        .with_revision(const { *REVISION.as_bytes().first_chunk().unwrap() })
        .with_standards(STANDARDS)
}

fn put_serial_number(report: &mut Report, identity: &[u8; 16]) {
    for byte in identity {
        report.put(&[byte >> 4, byte & 0xf].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
    }
}

fn put_designators(report: &mut Report, identity: &[u8; 16], port: u16) {
    // A longer name needs a number from the IEEE. Dividing by a prime lets every bit of the identity count.
    const LOCALLY_ASSIGNED: u64 = 3 << 60;
    const PRIME: u128 = (1 << 60) - 93;
    report.put(&UNIT_BY_NAA);
    report.put_number(LOCALLY_ASSIGNED | (u128::from_be_bytes(*identity) % PRIME) as u64, 8);
    report.put(&UNIT_BY_VENDOR);
    report.put(&VENDOR);
    put_serial_number(report, identity);
    report.put(&RELATIVE_PORT);
    report.put_number(port.into(), 4);
    report.put(&GROUP_OF_PORT);
    report.put_number(PORT_GROUP.into(), 4);
}

fn build_block_limits(lun: &Lun) -> BlockLimits {
    let limits = BlockLimits::new()
        .with_write_same_needs_blocks(true)
        .with_compare_and_write(lun.count_blocks(MAX_COMPARE_AND_WRITE_BYTES) as u8)
        .with_transfer(lun.count_blocks(MAX_TRANSFER_BYTES))
        .with_write_same(lun.count_blocks(MAX_WRITE_SAME_BYTES).into());
    match lun.can_discard() {
        true => limits.with_unmap(get_max_unmap_blocks(lun)).with_unmap_ranges(MAX_UNMAP_DESCRIPTORS as u32),
        false => limits,
    }
}
