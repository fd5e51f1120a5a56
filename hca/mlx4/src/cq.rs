//! Completion queues.

use bareib_hca::{Card, Command, Counter, Numbering, Object, Reports, work};
use bareib_mlx4_layout::registers::{self, ArmCommand, CqArmRecord, CqConsumerRecord, CqDoorbell};
use bareib_mlx4_layout::{CqContext, Cqe, CqeOpcode, Opcode, SendOpcode};
use bareib_verbs::driver::{CompletionEntry, CompletionQueue, CqSpec, NoSuccess};
use bareib_verbs::platform::{Platform, Registers};
use bareib_verbs::{Arm, Direction, Error, Failure, Outcome, RKey, Received, Source, Wait};

use crate::start::record;

pub struct Completions<R> {
    reports: Reports<true>,
    record: Counter,
    doorbells: R,
    number: u32,
    numbering: Numbering,
}

pub async fn create<P: Platform>(
    wait: Wait,
    card: &mut Card<P>,
    index: u16,
    spec: CqSpec,
) -> Result<Completions<P::Registers>, Error> {
    let (object, numbering, number) = (Object::Cq(index), card.numbering, card.numbering.cq(index));
    let (reports, record) = (card.report_ring(wait, object, spec.depth).await?, record(card, object));
    let context = CqContext::new()
        .with_log_entries(reports.entries().ilog2() as u8)
        .with_uar(numbering.uar)
        .with_eq(card.event_queue_of(spec.cpu) as u8)
        .with_mtt_offset(card.mtt_address(object))
        .with_record(record.address());
    card.give(wait, object, Command::new(Opcode::SW2HW_CQ, number), &context.0).await?;
    Ok(Completions { reports, record: Counter::new(record), doorbells: card.doorbells, number, numbering })
}

#[inline(always)]
fn received(cqe: &Cqe) -> Option<Outcome> {
    // One word holds the immediate data, the invalidated key or the P_Key's index.
    let (immediate, invalidated, pkey_index) = match cqe.opcode() {
        CqeOpcode::SEND => (None, None, cqe.pkey_index().into()),
        CqeOpcode::SEND_IMMEDIATE | CqeOpcode::WRITE_IMMEDIATE => (Some(cqe.immediate()), None, 0),
        CqeOpcode::SEND_INVALIDATE => (None, Some(RKey(cqe.immediate())), 0),
        _ => return None,
    };
    let source = Source {
        qpn: cqe.remote_qpn(),
        lid: cqe.remote_lid(),
        service_level: cqe.service_level(),
        path_bits: cqe.path_bits(),
        pkey_index,
        global: cqe.global(),
    };
    let written = cqe.opcode() == CqeOpcode::WRITE_IMMEDIATE;
    Some(Outcome::Received(Received {
        len: cqe.length(),
        written,
        immediate,
        invalidated,
        source,
        ..Received::default()
    }))
}

#[inline(always)]
fn entry(numbering: &Numbering, cqe: &Cqe, direction: Direction, result: Result<Outcome, Failure>) -> CompletionEntry {
    let (number, position) = (cqe.qpn(), cqe.wqe_index().into());
    CompletionEntry { qp: numbering.qp_slot(number), number, direction, position, chain: 0, result }
}

#[inline(always)]
fn success(numbering: &Numbering, cqe: &Cqe) -> Option<CompletionEntry> {
    Some(match cqe.is_send() {
        true => entry(numbering, cqe, Direction::Send, Ok(work::sent(SendOpcode(cqe.opcode().0))?)),
        false => entry(numbering, cqe, Direction::Receive, Ok(received(cqe)?)),
    })
}

#[inline(never)]
fn decode(numbering: &Numbering, cqe: &Cqe) -> CompletionEntry {
    success(numbering, cqe).unwrap_or_else(|| {
        let failure = work::failure((cqe.opcode() == CqeOpcode::ERROR).then(|| cqe.syndrome()), cqe.vendor_syndrome());
        entry(numbering, cqe, if cqe.is_send() { Direction::Send } else { Direction::Receive }, Err(failure))
    })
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
        self.reports.pop().map(|bytes| decode(&self.numbering, &Cqe(bytes)))
    }

    #[inline(always)]
    fn publish(&mut self) {
        self.record.set(CqConsumerRecord::new().with_consumer_index(self.reports.consumed()).0);
    }

    #[inline]
    fn arm(&mut self, arm: Arm, events: u32) {
        let command = if arm == Arm::Next { ArmCommand::NEXT } else { ArmCommand::SOLICITED };
        let (sequence, consumed) = (events.wrapping_add(1) as u8, self.reports.consumed());
        let record = CqArmRecord::new().with_sequence(sequence).with_command(command).with_consumer_index(consumed);
        let doorbell = CqDoorbell::new().with_sequence(sequence).with_command(command).with_consumer_index(consumed);
        self.record.record().write32(CqConsumerRecord::SIZE, record.0);
        self.doorbells
            .write64(self.numbering.doorbell_page() + registers::CQ_DOORBELL, doorbell.with_cq(self.number).0);
    }

    fn purge(&mut self, mut unwanted: impl FnMut(&CompletionEntry) -> bool) {
        self.reports.purge(|bytes| unwanted(&decode(&self.numbering, &Cqe(bytes))));
    }
}
