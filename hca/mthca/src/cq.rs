//! Completion queues.

use bareib_hca::{Card, Command, Numbering, OWN_PD, Object, Reports, work};
use bareib_mthca_layout::registers::{self, ArmCommand, CqCommand, CqDoorbell, RecordKind, TavorCqDoorbell};
use bareib_mthca_layout::{CqContext, Cqe, CqeOpcode, Opcode, SendOpcode, Syndrome};
use bareib_verbs::driver::{CompletionEntry, CompletionQueue, CqSpec, NoSuccess};
use bareib_verbs::platform::{Platform, Registers};
use bareib_verbs::{Access, Arm, Direction, Error, Failure, Outcome, Received, Source, Wait};

use crate::doorbell::{Page, Record};

/// How the card learns which entries have been taken.
enum Mode {
    /// By a doorbell. That is costly, so it waits while the entries that it would free are `spare`.
    Tavor {
        freed: u32,
        spare: u32,
    },
    MemFree {
        consumer: Record,
        arm: Record,
    },
}

pub struct Completions<R> {
    reports: Reports<false>,
    mode: Mode,
    page: Page<R>,
    number: u32,
    numbering: Numbering,
}

pub async fn create<P: Platform>(
    wait: Wait,
    card: &mut Card<P>,
    index: u16,
    spec: CqSpec,
) -> Result<Completions<P::Registers>, Error> {
    let (object, numbering, number, pd) = (Object::Cq(index), card.numbering, card.numbering.cq(index), OWN_PD);
    let reports = card.report_ring(wait, object, spec.depth).await?;
    let mut context = CqContext::new()
        .with_translated(true)
        .with_log_entries(reports.entries().ilog2() as u8)
        .with_uar(numbering.uar)
        .with_error_eq(numbering.eq as u8)
        .with_eq(numbering.eq as u8)
        .with_pd(numbering.pd(pd))
        .with_key(card.register_ring(wait, object, pd, reports.size(), Access::LOCAL_WRITE).await?)
        .with_cq(number);
    let mode = match [RecordKind::CQ_CONSUMER, RecordKind::CQ_ARM].map(|kind| Record::claim(card, object, kind, number))
    {
        [Some(consumer), Some(arm)] => {
            context = context.with_consumer_record(consumer.index).with_arm_record(arm.index);
            Mode::MemFree { consumer, arm }
        }
        _ => Mode::Tavor { freed: 0, spare: reports.entries() - 1 - spec.depth },
    };
    card.give(wait, object, Command::new(Opcode::SW2HW_CQ, number), &context.0).await?;
    Ok(Completions { reports, mode, page: Page::of(card), number, numbering })
}

#[inline(always)]
fn received(cqe: &Cqe) -> Option<Outcome> {
    let (with_immediate, written) = match cqe.operation() {
        CqeOpcode::SEND_LAST | CqeOpcode::SEND_ONLY => (false, false),
        CqeOpcode::SEND_LAST_IMMEDIATE | CqeOpcode::SEND_ONLY_IMMEDIATE => (true, false),
        CqeOpcode::WRITE_LAST_IMMEDIATE | CqeOpcode::WRITE_ONLY_IMMEDIATE => (true, true),
        _ => return None,
    };
    // One word holds the immediate data or the P_Key's index.
    let (immediate, pkey_index) = if with_immediate { (Some(cqe.immediate()), 0) } else { (None, cqe.pkey_index()) };
    let (qpn, lid, service_level) = (cqe.remote_qpn(), cqe.remote_lid(), cqe.service_level());
    let source = Source { qpn, lid, service_level, path_bits: cqe.path_bits(), pkey_index, global: cqe.global() };
    Some(Outcome::Received(Received { len: cqe.length(), written, immediate, source, ..Received::default() }))
}

#[inline(always)]
fn entry(numbering: &Numbering, cqe: &Cqe, direction: Direction, result: Result<Outcome, Failure>) -> CompletionEntry {
    let (number, position) = (cqe.qpn(), cqe.wqe());
    CompletionEntry { qp: numbering.qp_slot(number), number, direction, position, chain: 0, result }
}

#[inline(always)]
fn success(numbering: &Numbering, cqe: &Cqe) -> Option<CompletionEntry> {
    Some(match cqe.opcode() {
        CqeOpcode::SEND_ERROR | CqeOpcode::RECEIVE_ERROR => return None,
        opcode if cqe.is_send() => entry(numbering, cqe, Direction::Send, Ok(work::sent(SendOpcode(opcode.0))?)),
        _ => entry(numbering, cqe, Direction::Receive, Ok(received(cqe)?)),
    })
}

/// A failure in Tavor mode gets a chain of one more than the later doorbells that it covers.
#[inline(never)]
fn decode(numbering: &Numbering, mode: &Mode, cqe: &Cqe) -> CompletionEntry {
    success(numbering, cqe).unwrap_or_else(|| {
        let (direction, failed) = match cqe.opcode() {
            CqeOpcode::SEND_ERROR => (Direction::Send, true),
            CqeOpcode::RECEIVE_ERROR => (Direction::Receive, true),
            _ => (if cqe.is_send() { Direction::Send } else { Direction::Receive }, false),
        };
        let failure = work::failure(failed.then(|| cqe.syndrome()), cqe.vendor_syndrome());
        let chain = if failed && matches!(mode, Mode::Tavor { .. }) { cqe.doorbells().saturating_add(1) } else { 0 };
        CompletionEntry { chain, ..entry(numbering, cqe, direction, Err(failure)) }
    })
}

impl<R: Registers> Completions<R> {
    #[inline(always)]
    fn tavor_command(&self, command: CqCommand, parameter: u32) {
        let doorbell = TavorCqDoorbell::new().with_command(command).with_cq(self.number).with_parameter(parameter);
        self.page.ring(registers::CQ_DOORBELL, doorbell.0);
    }

    /// Frees the entries that have been taken: `all` of them, or only if the card may need them.
    #[inline(always)]
    fn free_entries(&mut self, all: bool) {
        let consumed = self.reports.consumed();
        match &mut self.mode {
            Mode::MemFree { consumer, .. } => consumer.count(consumed),
            Mode::Tavor { freed, spare } => {
                let taken = consumed.wrapping_sub(*freed);
                if taken > if all { 0 } else { *spare } {
                    *freed = consumed;
                    self.tavor_command(CqCommand::CONSUME, taken - 1);
                }
            }
        }
    }
}

impl<R: Registers> CompletionQueue for Completions<R> {
    #[inline(always)]
    fn pop_success(&mut self) -> Result<CompletionEntry, NoSuccess> {
        self.reports.pop_success(
            #[inline(always)]
            |bytes| success(&self.numbering, &Cqe(bytes)),
        )
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<CompletionEntry> {
        self.reports.pop().map(|bytes| decode(&self.numbering, &self.mode, &Cqe(bytes)))
    }

    #[cold]
    fn put_back(&mut self, position: u32, chain: u16) {
        let flushed =
            |bytes| Cqe(bytes).with_syndrome(Syndrome::FLUSHED).with_wqe(position).with_doorbells(chain - 1).0;
        self.reports.put_back(flushed);
    }

    #[inline(always)]
    fn publish(&mut self) {
        self.free_entries(false);
    }

    #[inline]
    fn arm(&mut self, arm: Arm, events: u32) {
        let Mode::MemFree { arm: record, .. } = &self.mode else {
            // An entry that is not yet freed would count as a new completion.
            self.free_entries(true);
            let command = if arm == Arm::Next { CqCommand::ARM_NEXT } else { CqCommand::ARM_SOLICITED };
            return self.tavor_command(command, TavorCqDoorbell::AS_CONSUMED);
        };
        let command = if arm == Arm::Next { ArmCommand::NEXT } else { ArmCommand::SOLICITED };
        let (sequence, consumed) = (events.wrapping_add(1) as u8, self.reports.consumed());
        let armed =
            registers::Record::new().with_kind(RecordKind::CQ_ARM).with_number(self.number).with_counter(consumed);
        record.write(armed.with_sequence(sequence).with_command(command));
        let doorbell = CqDoorbell::new().with_sequence(sequence).with_command(command).with_cq(self.number);
        self.page.ring(registers::CQ_DOORBELL, doorbell.with_consumer_count(consumed).0);
    }

    fn purge(&mut self, mut unwanted: impl FnMut(&CompletionEntry) -> bool) {
        self.reports.purge(|bytes| unwanted(&decode(&self.numbering, &self.mode, &Cqe(bytes))));
    }
}
