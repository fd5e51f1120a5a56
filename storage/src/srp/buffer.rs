//! Parses the data buffer descriptors of a command IU.

use super::wire::{Command, Descriptor, Format, Indirect};
use crate::block::Bytes;
use crate::poll_group::{DataDirection, DataLocation, MAX_DESCRIPTORS, TABLE_END};

/// The description does not fit its IU, or contradicts itself.
#[derive(Clone, Copy)]
pub struct Malformed;

/// Returns the location of the data of `command`, which starts `iu`. No supported command is bidirectional.
#[inline(always)]
pub fn parse_data_location(
    command: &Command,
    iu: Bytes,
    immediate_offset: u16,
) -> Result<Option<DataLocation>, Malformed> {
    let (direction, format, count) = match (command.out_format(), command.in_format()) {
        (Format::NONE, Format::NONE) => return Ok(None),
        (Format::NONE, format) => (DataDirection::ToInitiator, format, command.in_count()),
        (format, Format::NONE) => (DataDirection::FromInitiator, format, command.out_count()),
        _ => return Err(Malformed),
    };
    let start = Command::SIZE + 4 * usize::from(command.more_cdb_words());
    match format {
        Format::DIRECT => {
            let descriptor = Descriptor(read_field(iu, start)?);
            Ok(Some(DataLocation::Direct { direction, remote: descriptor.remote(), len: descriptor.length() }))
        }
        Format::IMMEDIATE if direction == DataDirection::FromInitiator => {
            let (offset, len) = (usize::from(immediate_offset), u32::from_be_bytes(read_field(iu, start)?));
            let fits = offset >= start + size_of::<u32>() && offset + len as usize <= iu.size();
            if fits { Ok(Some(DataLocation::Immediate { offset: immediate_offset, len })) } else { Err(Malformed) }
        }
        Format::INDIRECT => parse_indirect(iu, start, direction, count).map(Some),
        _ => Err(Malformed),
    }
}

#[inline(always)]
fn read_field<const N: usize>(iu: Bytes, offset: usize) -> Result<[u8; N], Malformed> {
    if offset + N <= iu.size() { Ok(iu.load(offset)) } else { Err(Malformed) }
}

fn parse_indirect(
    iu: Bytes,
    start: usize,
    direction: DataDirection,
    inline_count: u8,
) -> Result<DataLocation, Malformed> {
    let (header, offset) = (Indirect(read_field(iu, start)?), start + Indirect::SIZE);
    let (table, len) = (header.table(), header.length());
    let (count, remainder) = (table.length() / Descriptor::SIZE as u32, table.length() % Descriptor::SIZE as u32);
    let end = offset + usize::from(inline_count) * Descriptor::SIZE;
    if remainder != 0 || !(inline_count.into()..=MAX_DESCRIPTORS).contains(&count) || end > iu.size().min(TABLE_END) {
        return Err(Malformed);
    }
    let lengths = (offset..end).step_by(Descriptor::SIZE).map(|offset| Descriptor(iu.load(offset)).length());
    let sum: u64 = lengths.map(u64::from).sum();
    // The rest of a longer table is checked as it is used.
    if sum > len.into() || count == u32::from(inline_count) && sum != u64::from(len) {
        return Err(Malformed);
    }
    Ok(DataLocation::Indirect { direction, table, offset: offset as u16, inline_count: inline_count.into(), len })
}
