//! MODE SENSE and MODE SELECT. No parameter can be changed or saved, so MODE SELECT accepts only the current values.

use bareib_verbs::layout;
use bareib_verbs::layout::{Place, at, bits};

use super::dispatch::{Lun, ValidCdb};
use super::reports::Report;
use super::status::Sense;
use super::{Continuation, Status, Step};
use crate::poll_group::{Action, Command, SCRATCH_BYTES};

const LONG_DESCRIPTOR: Place = bits(11, 1);
const NO_DESCRIPTOR: Place = bits(12, 1);
/// MODE SELECT: whether the pages have the standard format.
const PAGE_FORMAT: Place = bits(11, 1);
const PAGE_CONTROL: Place = bits(16, 2);
const PAGE: Place = bits(18, 6);
const SUBPAGE: Place = bits(24, 8);

const CHANGEABLE: u32 = 1;
const SAVED: u32 = 3;

const CACHING: u8 = 0x08;
const CONTROL: u8 = 0x0a;
const ALL_PAGES: u8 = 0x3f;
const ALL_SUBPAGES: u32 = 0xff;

const WRITE_PROTECTED: u8 = 0x80;
const HAS_FORCE_UNIT_ACCESS: u8 = 0x10;

layout! {
    /// The caching page, after its header.
    struct Caching[18] {
        /// Whether a finished write can be lost until it is flushed.
        write_cache: bool = bits(5, 1),
    }

    /// The control page, after its header.
    struct Control[10] {
        /// Whether commands run in any order.
        reorders: bool = bits(11, 1),
        /// Whether a command that another nexus aborts gets a status.
        reports_aborts: bool = bits(25, 1),
        /// How long BUSY may last; all ones for no limit.
        busy_timeout: u16 = at(6),
    }
}

pub fn report_pages(report: &mut Report, valid: &ValidCdb, lun: &Lun) -> Result<(), Sense> {
    let (cdb, wide, unit) = (&valid.cdb, valid.spec.len() == 10, lun.unit);
    let (page, page_control) = (cdb.get_field(PAGE) as u8, cdb.get_field(PAGE_CONTROL));
    if !matches!(page, CACHING | CONTROL | ALL_PAGES) {
        return Err(Sense::invalid_field(PAGE));
    }
    if !matches!(cdb.get_field(SUBPAGE), 0 | ALL_SUBPAGES) {
        return Err(Sense::invalid_field(SUBPAGE));
    }
    if page_control == SAVED {
        return Err(Sense::CANNOT_SAVE);
    }

    let (described, width) = (!cdb.get_flag(NO_DESCRIPTOR), if wide { 2 } else { 1 });
    let long = described && cdb.get_flag(LONG_DESCRIPTOR);
    let length = report.begin_length(width);
    report.put(&[0, HAS_FORCE_UNIT_ACCESS | if lun.grant.read_only { WRITE_PROTECTED } else { 0 }]);
    if wide {
        report.put(&[long.into(), 0]);
    }
    let descriptor_length = report.begin_length(width);
    if described {
        let (blocks, width) = if long { (unit.block_count(), 8) } else { (unit.block_count().min(u32::MAX.into()), 4) };
        report.put_number(blocks, width);
        report.put_number(unit.block_size().into(), width);
    }
    report.end_length(descriptor_length, 0);

    let (caching, control) = get_current_values(lun);
    for (code, values) in [(CACHING, &caching.0[..]), (CONTROL, &control.0)] {
        if page == code || page == ALL_PAGES {
            report.put(&[code, values.len() as u8]);
            report.put(if page_control == CHANGEABLE { &[0; Caching::SIZE][..values.len()] } else { values });
        }
    }
    report.end_length(length, 0);
    Ok(())
}

fn get_current_values(lun: &Lun) -> (Caching, Control) {
    let control = Control::new().with_reorders(true).with_reports_aborts(true).with_busy_timeout(u16::MAX);
    (Caching::new().with_write_cache(lun.device.is_write_back), control)
}

pub fn start_select(valid: &ValidCdb) -> Result<Step, Sense> {
    match valid.length {
        0 => Ok(Step::Finish(Status::Good)),
        _ if !valid.cdb.get_flag(PAGE_FORMAT) => Err(Sense::invalid_field(PAGE_FORMAT)),
        len if len as usize > SCRATCH_BYTES => Err(Sense::invalid_field(valid.spec.get_length_field())),
        len => Ok(Step::Act(Action::ReceiveData(len), Continuation::ModeSelect)),
    }
}

/// Runs when the parameter list of a MODE SELECT has been received.
pub fn check_parameter_list(lun: &Lun, valid: &ValidCdb, command: &Command) -> Result<Step, Sense> {
    let list = command.get_received_data(valid.length as usize);
    let read_number = |offset: usize, width: usize| {
        let bytes = (offset + width <= list.size()).then(|| (offset..offset + width).map(|at| list.load::<1>(at)[0]));
        bytes.map(|bytes| bytes.fold(0, |sum, byte| sum << 8 | u64::from(byte))).ok_or(Sense::LIST_LENGTH)
    };
    let require = |is_valid: bool, offset: usize| is_valid.then_some(()).ok_or(Sense::invalid_parameter(at(offset)));

    // The header ends with the length of the block descriptor, and that ends with the block size.
    let (header_len, width) = if valid.spec.len() == 10 { (8, 2) } else { (4, 1) };
    let descriptor_len = read_number(header_len - width, width)? as usize;
    require(matches!(descriptor_len, 0 | 8 | 16), header_len - width)?;
    let mut offset = header_len + descriptor_len;
    if descriptor_len != 0 {
        let count_width = descriptor_len / 2;
        let block_count = lun.unit.block_count().min(u64::MAX >> (64 - 8 * count_width));
        require([0, block_count].contains(&read_number(header_len, count_width)?), header_len)?;
        require(read_number(offset - 3, 3)? == u64::from(lun.unit.block_size()), offset - 3)?;
    }

    let (caching, control) = get_current_values(lun);
    while offset < list.size() {
        let code = read_number(offset, 1)? as u8;
        require(matches!(code, CACHING | CONTROL), offset)?;
        let values = if code == CACHING { &caching.0[..] } else { &control.0 };
        for expected in [values.len() as u8].iter().chain(values) {
            offset += 1;
            require(read_number(offset, 1)? == u64::from(*expected), offset)?;
        }
        offset += 1;
    }
    Ok(Step::Finish(Status::Good))
}
