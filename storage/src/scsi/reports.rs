//! Lists of units, ports and commands, and a unit's capacity.

use bareib_verbs::layout;
use bareib_verbs::layout::{Place, at, bits};

use super::Nexus;
use super::command::{Cdb, CommandSpec};
use super::dispatch::Lun;
use super::status::Sense;
use crate::block::Bytes;
use crate::logical_unit::LogicalUnit;

/// Every port reaches every unit equally well, so they make one group.
pub const PORT_GROUP: u16 = 1;

/// Data for the initiator. It grows without gaps, so nothing that its memory held before is sent.
pub struct Report {
    memory: Bytes,
    len: usize,
}

/// A field that will count the bytes after it.
pub struct Length {
    offset: usize,
    width: usize,
}

impl Report {
    pub fn new(memory: Bytes) -> Self {
        Self { memory, len: 0 }
    }

    pub fn len(&self) -> u32 {
        self.len as u32
    }

    #[inline(never)]
    pub fn put(&mut self, bytes: &[u8]) {
        self.memory.write(self.len, bytes);
        self.len += bytes.len();
    }

    /// Appends a number, in `width` bytes.
    #[inline(never)]
    pub fn put_number(&mut self, number: u64, width: usize) {
        self.put(&number.to_be_bytes()[size_of::<u64>() - width..]);
    }

    pub fn begin_length(&mut self, width: usize) -> Length {
        let offset = self.len;
        self.put_number(0, width);
        Length { offset, width }
    }

    /// Fills a length in, leaving the `uncounted` bytes of a header out.
    pub fn end_length(&mut self, Length { offset, width }: Length, uncounted: usize) {
        Self { len: offset, ..*self }.put_number((self.len - offset - width - uncounted) as u64, width);
    }
}

layout! {
    /// The data of READ CAPACITY (16).
    struct Capacity[32] {
        /// The last block.
        last: u64 = at(0),
        /// The bytes in a block.
        block_size: u32 = at(8),
        /// Whether blocks can be unmapped.
        unmaps: bool = bits(112, 1),
    }

    /// A target port group, active and optimised. Its ports follow.
    struct PortGroup[8] {
        /// Whether it can be in that state.
        has_optimised_state: bool = bits(15, 1),
        /// Its number.
        group: u16 = at(2),
        /// How many ports it has.
        ports: u8 = at(7),
    }

    /// A command, in the list of them all.
    struct Listed[8] {
        /// Its opcode.
        opcode: u8 = at(0),
        /// Its service action.
        service_action: u16 = at(2),
        /// Whether time-outs follow.
        has_timeouts: bool = bits(46, 1),
        /// Whether it has a service action.
        has_service_action: bool = bits(47, 1),
        /// The bytes in its CDB.
        length: u16 = at(6),
    }

    /// A command that was asked about. The usage of its CDB follows.
    struct Single[4] {
        /// Whether time-outs follow that.
        has_timeouts: bool = bits(8, 1),
        /// 1 if the unit lacks it, 3 if it is as a standard says.
        support: u8 = bits(13, 3),
        /// The bytes in its CDB.
        length: u16 = at(2),
    }
}

pub fn report_capacity_10(report: &mut Report, unit: &LogicalUnit) {
    report.put_number((unit.block_count() - 1).min(u32::MAX.into()), 4);
    report.put_number(unit.block_size().into(), 4);
}

pub fn report_capacity_16(report: &mut Report, lun: &Lun) {
    let capacity = Capacity::new().with_last(lun.unit.block_count() - 1).with_block_size(lun.unit.block_size());
    report.put(&capacity.with_unmaps(lun.can_discard()).0);
}

pub fn report_luns(report: &mut Report, cdb: &Cdb, nexus: &Nexus) -> Result<(), Sense> {
    const SELECTION: Place = bits(16, 8);
    const ORDINARY: u32 = 0;
    const WELL_KNOWN: u32 = 1;
    const BOTH: u32 = 2;
    let length = report.begin_length(4);
    report.put_number(0, 4);
    match cdb.get_field(SELECTION) {
        selection @ (ORDINARY | WELL_KNOWN | BOTH) => {
            // This comes first, so that a change during the listing raises a unit attention.
            nexus.mark_map_reported();
            let luns = nexus.map.iter().filter(|_| selection != WELL_KNOWN);
            luns.for_each(|(lun, _)| report.put(&[0, lun, 0, 0, 0, 0, 0, 0]));
        }
        _ => return Err(Sense::invalid_field(SELECTION)),
    }
    report.end_length(length, 4);
    Ok(())
}

pub fn report_port_groups(report: &mut Report, cdb: &Cdb, ports: &[u16]) {
    const EXTENDED: Place = bits(10, 1);
    const EXTENDED_HEADER: [u8; 4] = [0x10, 0, 0, 0];
    let length = report.begin_length(4);
    if cdb.get_flag(EXTENDED) {
        report.put(&EXTENDED_HEADER);
    }
    report.put(&PortGroup::new().with_has_optimised_state(true).with_group(PORT_GROUP).with_ports(ports.len() as u8).0);
    ports.iter().for_each(|port| report.put_number((*port).into(), 4));
    report.end_length(length, 0);
}

pub fn report_commands(report: &mut Report, cdb: &Cdb, can_discard: bool) -> Result<(), Sense> {
    const WITH_TIMEOUTS: Place = bits(16, 1);
    const SELECTION: Place = bits(21, 3);
    const OPCODE: Place = bits(24, 8);
    const SERVICE_ACTION: Place = bits(32, 16);
    const ALL: u32 = 0;
    const BY_OPCODE: u32 = 1;
    const BY_SERVICE_ACTION: u32 = 2;
    const BY_EITHER: u32 = 3;
    /// Their length, and zeros for "not specified".
    const TIMEOUTS: [u8; 12] = [0, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

    let (selection, has_timeouts) = (cdb.get_field(SELECTION), cdb.get_flag(WITH_TIMEOUTS));
    let timeouts = if has_timeouts { &TIMEOUTS[..] } else { &[] };
    if selection == ALL {
        let length = report.begin_length(4);
        for command in CommandSpec::iter_supported(can_discard) {
            let (action, listed) = (command.service_action(), Listed::new().with_opcode(command.opcode()));
            let listed = listed.with_service_action(action.unwrap_or(0)).with_has_service_action(action.is_some());
            report.put(&listed.with_has_timeouts(has_timeouts).with_length(command.len() as u16).0);
            report.put(timeouts);
        }
        report.end_length(length, 0);
        return Ok(());
    }

    let (opcode, action) = (cdb.get_field(OPCODE) as u8, cdb.get_field(SERVICE_ACTION) as u16);
    let same_opcode = CommandSpec::iter_supported(can_discard).find(|command| command.opcode() == opcode);
    let known = match (selection, same_opcode.map(|command| command.service_action().is_some())) {
        (BY_OPCODE, Some(true)) | (BY_SERVICE_ACTION, Some(false)) | (4.., _) => {
            return Err(Sense::invalid_field(SELECTION));
        }
        (BY_EITHER, Some(false)) if action != 0 => None,
        _ => CommandSpec::find(can_discard, opcode, action).ok(),
    };
    match known {
        Some(command) => {
            report.put(
                &Single::new().with_has_timeouts(has_timeouts).with_support(3).with_length(command.len() as u16).0,
            );
            report.put(&command.usage.0[..command.len()]);
            report.put(timeouts);
        }
        None => report.put(&Single::new().with_support(1).0),
    }
    Ok(())
}
