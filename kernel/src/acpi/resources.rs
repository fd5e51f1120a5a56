//! The buses and memory windows of PCI host bridges.
//!
//! Firmware that assigns no BARs, such as that of small virtual machines, states them in the DSDT as
//! `Name (_CRS, ResourceTemplate () {…})`. That is a constant, so it can be found without an
//! interpreter. Only a host bridge's has a range of buses.

use core::iter;
use core::ops::Range;

use super::Field;
use crate::RangeSet;

/// The name operator, the name and the buffer operator.
const CONSTANT_RESOURCES: &[u8] = b"\x08_CRS\x11";
/// A method's name, its flags for no arguments and the return operator.
const CONSTANT_ECAM_BASE: &[u8] = b"_CBA\x00\xa4";
const BYTE_PREFIX: u8 = 0x0a;
const WORD_PREFIX: u8 = 0x0b;
const DWORD_PREFIX: u8 = 0x0c;
const QWORD_PREFIX: u8 = 0x0e;

const LARGE_ITEM: u8 = 0x80;
const LARGE_ITEM_HEADER: usize = 3;
const LARGE_ITEM_LENGTH: Field = Field(1, 2);
const SMALL_ITEM_LENGTH_MASK: u8 = 0b111;

const DWORD_SPACE: u8 = 0x87;
const WORD_SPACE: u8 = 0x88;
const QWORD_SPACE: u8 = 0x8a;
const SPACE_KIND: Field = Field(3, 1);
const MEMORY: u64 = 0;
const BUSES: u64 = 2;
/// Five numbers of one width follow: granularity, minimum, maximum, translation and length.
const SPACE_NUMBERS: usize = 6;

/// What a host bridge forwards.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct HostBridge {
    pub(crate) last_bus: u8,
    pub(crate) memory: RangeSet,
}

/// The host bridge in `dsdt` whose first bus is `bus`.
pub(super) fn host_bridge(dsdt: &[u8], bus: u8) -> Option<HostBridge> {
    after_each(CONSTANT_RESOURCES, dsdt).filter_map(buffer_contents).find_map(|template| {
        let buses = spaces(template, BUSES).find(|buses| buses.start == bus.into())?;
        let mut memory = RangeSet::default();
        spaces(template, MEMORY).for_each(|window| memory.add(window));
        Some(HostBridge { last_bus: (buses.end - 1).try_into().ok()?, memory })
    })
}

/// The address of configuration space, where a `_CBA` method does nothing but return it.
pub(super) fn ecam_base(dsdt: &[u8]) -> Option<u64> {
    after_each(CONSTANT_ECAM_BASE, dsdt).find_map(integer).map(|(base, _)| base)
}

fn after_each<'a>(pattern: &[u8], code: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    (0..code.len())
        .filter(|&start| code[start] == pattern[0])
        .filter_map(move |start| code[start..].strip_prefix(pattern))
}

/// The constant that `code` starts with, and what follows it.
fn integer(code: &[u8]) -> Option<(u64, &[u8])> {
    let (&prefix, rest) = code.split_first()?;
    let width = match prefix {
        BYTE_PREFIX => 1,
        WORD_PREFIX => 2,
        DWORD_PREFIX => 4,
        QWORD_PREFIX => 8,
        _ => return None,
    };
    Some((Field(0, width).of(rest)?, &rest[width..]))
}

/// A buffer is a package length, whose top two bits count its further bytes, a size and the contents.
fn buffer_contents(buffer: &[u8]) -> Option<&[u8]> {
    let (size, contents) = integer(buffer.get(1 + usize::from(buffer.first()? >> 6)..)?)?;
    contents.get(..size as usize)
}

fn items(mut template: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let length = match *template.first()? {
            LARGE_ITEM.. => LARGE_ITEM_HEADER + LARGE_ITEM_LENGTH.of(template)? as usize,
            tag => 1 + usize::from(tag & SMALL_ITEM_LENGTH_MASK),
        };
        template.split_off(..length)
    })
}

/// The address spaces of one kind that the CPU sees untranslated.
fn spaces(template: &[u8], kind: u64) -> impl Iterator<Item = Range<u64>> {
    items(template).filter(move |item| SPACE_KIND.of(item) == Some(kind)).filter_map(|item| {
        let width = match *item.first()? {
            WORD_SPACE => 2,
            DWORD_SPACE => 4,
            QWORD_SPACE => 8,
            _ => return None,
        };
        let [_, minimum, _, translation, length] =
            [0, 1, 2, 3, 4].map(|index| Field(SPACE_NUMBERS + index * width, width).of(item));
        Some(minimum?..minimum?.checked_add(length?)?).filter(|space| translation == Some(0) && !space.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const DSDT: [&[u8]; 5] = [
        b"other code\x08_CRS\x11\x31\x0a\x2e",
        &[0x88, 13, 0, 2, 0x0c, 0, 0, 0, 0x40, 0, 0x7f, 0, 0, 0, 0x40, 0],
        &[0x87, 23, 0, 0, 0x0c, 1, 0, 0, 0, 0, 0, 0, 0, 0xc0, 0xff, 0xff, 0xff, 0xdf, 0, 0, 0, 0, 0, 0, 0, 0x20],
        &[0x21, 0],
        &[0x79, 0],
    ];

    #[test]
    fn a_host_bridge_is_found_by_its_first_bus() {
        let expected = HostBridge { last_bus: 0x7f, memory: RangeSet::from(0xc000_0000..0xe000_0000) };
        assert_eq!(host_bridge(&DSDT.concat(), 0x40), Some(expected));
        assert_eq!(host_bridge(&DSDT.concat(), 0), None);
    }

    #[test]
    fn a_table_that_is_cut_short_gives_nothing() {
        let dsdt = DSDT.concat();
        assert!((0..dsdt.len()).all(|length| host_bridge(&dsdt[..length], 0x40).is_none()));
    }
}
