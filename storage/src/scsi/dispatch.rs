//! Runs any command: each check in the order of its precedence, and then the command's own code.

use bareib_verbs::layout::{Place, bits};

use super::command::{Cdb, CommandSpec, Kind};
use super::reports::Report;
use super::status::Sense;
use super::{Continuation, Nexus, Status, Step, blocks, decode_lun, inquiry, mode, reports, unmap};
use crate::catalog::BlockDevice;
use crate::logical_unit::LogicalUnit;
use crate::poll_group::{Action, BlockIo, Command, CommandContext, Failure};
use crate::{Event, Grant};

const POWER_CONDITION: Place = bits(32, 4);
const NO_FLUSH: Place = bits(37, 1);
const START: Place = bits(39, 1);

/// A logical unit, as one nexus sees it.
pub struct Lun {
    pub grant: Grant,
    pub unit: &'static LogicalUnit,
    pub device: BlockDevice,
}

impl Lun {
    pub fn can_discard(&self) -> bool {
        self.device.geometry.longest_discard != 0
    }

    /// The number of whole blocks in `len` bytes.
    pub fn count_blocks(&self, len: u32) -> u32 {
        len / self.unit.block_size()
    }

    /// Flushes its whole disk.
    pub fn flush(&self) -> Step {
        Step::Act(Action::Block(BlockIo::flush(self.unit.disk(), true)), Continuation::Finish)
    }
}

/// A supported command with no reserved bit set.
pub struct ValidCdb {
    pub spec: &'static CommandSpec,
    pub cdb: Cdb,
    /// Its transfer length, allocation length or parameter list length.
    pub length: u32,
}

impl ValidCdb {
    fn new(spec: &'static CommandSpec, cdb: Cdb) -> Result<Self, Sense> {
        cdb.check(spec).map(|()| Self { spec, cdb, length: cdb.get_field(spec.get_length_field()) })
    }
}

/// A SCSI command of one nexus.
pub struct Task<'a> {
    pub nexus: &'a Nexus,
    pub lun: [u8; 8],
    pub cdb: [u8; 16],
}

impl Task<'_> {
    pub fn find_grant(&self) -> Option<Grant> {
        self.nexus.map.get(decode_lun(self.lun)?)
    }

    fn find_lun(&self, context: &CommandContext<'_>) -> Option<Lun> {
        self.find_grant().map(|grant| resolve_grant(context, grant))
    }

    fn find_spec(&self, can_discard: bool) -> Result<&'static CommandSpec, Sense> {
        let cdb = Cdb(self.cdb);
        CommandSpec::find(can_discard, cdb.opcode(), cdb.service_action().into())
    }

    pub fn start(&self, context: &mut CommandContext<'_>, command: &mut Command) -> Step {
        let lun = self.find_lun(context);
        command.unit = lun.as_ref().map(|lun| lun.grant.unit);
        let spec = self.find_spec(lun.as_ref().is_some_and(Lun::can_discard));
        let kind = spec.ok().map(|spec| spec.kind);
        let is_stale = self.track_attachment(context, lun.as_ref(), kind);
        let rejection = match (&lun, kind) {
            (_, Some(Kind::Inquiry | Kind::RequestSense)) => None,
            _ if is_stale => Some(Sense::STALE_DEVICE.into()),
            (None, Some(Kind::ReportLuns)) if decode_lun(self.lun) == Some(0) => None,
            (None, _) => Some(Sense::NO_SUCH_UNIT.into()),
            (Some(lun), _) => self.check_unit_state(lun, kind),
        };
        if let Some(status) = rejection {
            return Step::Finish(status);
        }
        let valid = spec.and_then(|spec| ValidCdb::new(spec, Cdb(self.cdb)));
        let step = valid.and_then(|valid| self.execute(context, command, lun.as_ref(), &valid));
        step.unwrap_or_else(|sense| Step::Finish(sense.into()))
    }

    /// Takes the result of the task's action.
    pub fn resume(
        &self,
        context: &CommandContext<'_>,
        command: &Command,
        continuation: Continuation,
        result: Result<(), Failure>,
    ) -> Step {
        if let Err(failure) = result {
            let is_self_test = self.find_spec(true).is_ok_and(|spec| spec.kind == Kind::SendDiagnostic);
            if is_self_test && matches!(failure, Failure::Disk { .. }) {
                return Step::Finish(Sense::FAILED_SELF_TEST.into());
            }
            let unit = command.unit.map(|unit| &context.shared.logical_units[unit]);
            return Step::Finish(Status::from_failure(failure, unit));
        }
        let continue_task = || {
            let valid = ValidCdb::new(self.find_spec(true)?, Cdb(self.cdb))?;
            // An UNMAP can be long, so it stops if its LUN is unmapped. Other commands run to completion.
            let current =
                self.find_lun(context).filter(|lun| Some(lun.grant.unit) == command.unit && !lun.grant.read_only);
            let original = command.unit.map(|unit| resolve_grant(context, Grant::new(unit)));
            match (continuation, current, original) {
                (Continuation::Finish, ..) => Ok(Step::Finish(Status::Good)),
                (Continuation::Unmap(index), Some(lun), _) => unmap::discard_range(&lun, &valid, command, index),
                (Continuation::WriteSame, _, Some(lun)) => blocks::continue_write_same(&lun, &valid, command),
                (Continuation::ModeSelect, _, Some(lun)) => mode::check_parameter_list(&lun, &valid, command),
                _ => Err(Sense::NO_SUCH_UNIT),
            }
        };
        continue_task().unwrap_or_else(|sense| Step::Finish(sense.into()))
    }

    /// Records the command, and returns whether it must fail because it comes from a stale device.
    fn track_attachment(&self, context: &mut CommandContext<'_>, lun: Option<&Lun>, kind: Option<Kind>) -> bool {
        let (Some(number), attachment) = (decode_lun(self.lun), self.nexus.attachment()) else { return false };
        let is_standard_inquiry = kind == Some(Kind::Inquiry) && !Cdb(self.cdb).get_flag(inquiry::EVPD);
        let must_fail = attachment.record_command(number, kind, is_standard_inquiry)
            && lun.is_some_and(|lun| lun.grant.temporary)
            && !kind.is_some_and(Kind::bypasses_attention);
        if must_fail && attachment.should_log_event() {
            context.log_event(Event::StaleDevice(*context.endpoints, number));
        }
        must_fail
    }

    /// Returns the unit attention or reservation conflict that precedes any check of the CDB.
    fn check_unit_state(&self, lun: &Lun, kind: Option<Kind>) -> Option<Status> {
        if kind.is_some_and(Kind::bypasses_attention) {
            return None;
        }
        let starts_unit = kind == Some(Kind::StartStop) && Cdb(self.cdb).get_flag(START);
        let is_allowed = kind.is_none_or(Kind::bypasses_reservation) || starts_unit;
        // A reset is reported before a conflict, and a change of the LUN map after it.
        if !is_allowed
            && !self.nexus.has_reset_attention(lun.grant.unit)
            && lun.unit.reservation.conflicts_with(self.nexus.id)
        {
            return Some(Status::RESERVATION_CONFLICT);
        }
        self.nexus.take_attention(lun.grant.unit).map(Status::from)
    }

    fn execute(
        &self,
        context: &CommandContext<'_>,
        command: &Command,
        lun: Option<&Lun>,
        valid: &ValidCdb,
    ) -> Result<Step, Sense> {
        let (report, cdb, mut max_len) = (&mut Report::new(command.scratch()), &valid.cdb, valid.length);
        match (valid.spec.kind, lun) {
            (Kind::Inquiry, _) => inquiry::report_inquiry(report, cdb, lun, self.nexus.port)?,
            (Kind::ReportLuns, _) => reports::report_luns(report, cdb, self.nexus)?,
            (Kind::RequestSense, None) => report.put(&Sense::NO_SUCH_UNIT.encode().0),
            (Kind::RequestSense, Some(lun)) => {
                let state = if lun.unit.is_stopped() { Sense::STOPPED } else { Sense::NONE };
                report.put(&self.nexus.take_attention(lun.grant.unit).unwrap_or(state).encode().0)
            }
            (_, None) => return Err(Sense::NO_SUCH_UNIT),
            (Kind::ModeSense, Some(lun)) => mode::report_pages(report, valid, lun)?,
            (Kind::ReadCapacity, Some(lun)) if valid.spec.len() == 10 => {
                reports::report_capacity_10(report, lun.unit);
                max_len = u32::MAX;
            }
            (Kind::ReadCapacity, Some(lun)) => reports::report_capacity_16(report, lun),
            (Kind::ReportPortGroups, _) => {
                reports::report_port_groups(report, cdb, &context.shared.protocols.scsi.get_sorted_ports())
            }
            (Kind::ReportCommands, Some(lun)) => reports::report_commands(report, cdb, lun.can_discard())?,
            (_, Some(lun)) => return self.execute_without_report(lun, valid),
        }
        Ok(Step::Act(Action::SendData(max_len.min(report.len())), Continuation::Finish))
    }

    fn execute_without_report(&self, lun: &Lun, valid: &ValidCdb) -> Result<Step, Sense> {
        let (kind, cdb, unit) = (valid.spec.kind, &valid.cdb, lun.unit);
        if unit.is_stopped() && kind.needs_medium() {
            return Err(Sense::STOPPED);
        }
        // An initiator that may only read must not lock the writers out.
        let excludes_others = kind == Kind::Reserve || kind == Kind::StartStop && !cdb.get_flag(START);
        if lun.grant.read_only && (kind.modifies_blocks() || excludes_others) {
            return Err(Sense::WRITE_PROTECTED);
        }
        match kind {
            Kind::TestUnitReady => {}
            Kind::Reserve if unit.reservation.try_reserve(self.nexus.id) => {}
            Kind::Reserve => return Ok(Step::Finish(Status::RESERVATION_CONFLICT)),
            Kind::Release => unit.reservation.release(self.nexus.id),
            Kind::StartStop if cdb.get_field(POWER_CONDITION) != 0 => {
                return Err(Sense::invalid_field(POWER_CONDITION));
            }
            Kind::StartStop => {
                unit.set_stopped(!cdb.get_flag(START));
                if !cdb.get_flag(START) && !cdb.get_flag(NO_FLUSH) {
                    return Ok(lun.flush());
                }
            }
            Kind::Synchronize => return blocks::start_synchronize(lun, valid),
            Kind::SendDiagnostic => return blocks::start_self_test(lun, valid),
            Kind::ModeSelect => return mode::start_select(valid),
            Kind::Unmap => return unmap::start_unmap(valid),
            _ => return blocks::start_block_command(lun, valid),
        }
        Ok(Step::Finish(Status::Good))
    }
}

fn resolve_grant(context: &CommandContext<'_>, grant: Grant) -> Lun {
    let unit = &context.shared.logical_units[grant.unit];
    Lun { grant, unit, device: *context.get_device(unit.disk()) }
}
