//! The contexts of EQs and CQs, and what a CQE holds.

use bareib_mlx4_layout::registers::{CqArmRecord, CqConsumerRecord, CqDoorbell};
use bareib_mlx4_layout::{CommandStatus, CqContext, Cqe, CqeOpcode, EqContext, EqState, MODERATE_CQ, RESIZE_CQ};
use bareib_verbs::DmaAddr;

use super::Core;
use crate::Rule;
use crate::card::{Command, CompletionQueue, EventQueue, Outcome, Refusal, Ring, syndromes};
use crate::transport::{Arrival, Extra, Status};

const RECORD_ALIGNMENT: u64 = 8;

pub(super) fn failure(status: Status) -> Cqe {
    let (syndrome, vendor) = syndromes(status);
    // The length of a failed completion means nothing, and must not look as if it did.
    Cqe::new().with_opcode(CqeOpcode::ERROR).with_syndrome(syndrome).with_vendor_syndrome(vendor).with_length(u32::MAX)
}

pub(super) fn arrived(arrival: Arrival) -> Cqe {
    let (opcode, immediate) = match arrival.extra {
        Extra::Immediate(value) if arrival.is_write => (CqeOpcode::WRITE_IMMEDIATE, value),
        Extra::Immediate(value) => (CqeOpcode::SEND_IMMEDIATE, value),
        Extra::Invalidate(key) => (CqeOpcode::SEND_INVALIDATE, key),
        Extra::None => (CqeOpcode::SEND, arrival.pkey_index.into()),
    };
    Cqe::new()
        .with_opcode(opcode)
        .with_immediate(immediate)
        .with_length(arrival.length)
        .with_remote_lid(arrival.source)
        .with_remote_qpn(arrival.source_qpn)
        .with_service_level(arrival.service_level)
        .with_path_bits(arrival.path_bits)
        .with_global(arrival.global)
}

impl Core {
    pub(super) fn create_eq(&mut self, command: Command) -> Outcome {
        let (number, context) = (command.number, self.input::<EqContext>(command)?);
        require!(
            number < self.own.profile.function.max_eqs().into(),
            Parameter,
            "EQ {number} belongs to another function"
        );
        require!(context.state().name().is_some(), Parameter, "an EQ cannot start in {:?}", context.state());
        let ring = Ring::new(self, context.log_entries(), self.tables.wide_eqes(), |core, size| {
            core.queue_buffer(context.mtt_offset(), context.log_page_size(), size)
        })?;
        let (armed, vector) = (context.state() == EqState::ARMED, Some(context.vector()));
        self.add_eq(number, EventQueue { stored: context.0, ring, armed, vector, cause: false })
    }

    fn cq_ring(&mut self, context: &CqContext) -> Outcome<Ring> {
        Ring::new(self, context.log_entries(), self.tables.wide_cqes(), |core, size| {
            core.queue_buffer(context.mtt_offset(), context.log_page_size(), size)
        })
    }

    pub(super) fn create_cq(&mut self, command: Command) -> Outcome {
        let (number, context) = (command.number, self.input::<CqContext>(command)?);
        let context = context.with_record(self.aligned_record(context.record(), RECORD_ALIGNMENT)?);
        let ring = self.cq_ring(&context)?;
        self.add_cq(number, CompletionQueue::new(number, context, ring, context.uar(), context.eq().into()))
    }

    pub(super) fn arm_cq(&mut self, page: u32, doorbell: CqDoorbell) -> Outcome {
        let address = self.cq(doorbell.cq())?.context.record().plus(CqConsumerRecord::SIZE);
        let record: CqArmRecord = self.bus.load(address)?;
        self.bus.note(|usage| usage.doorbell(&record));
        self.arm_in_sequence(page, doorbell, record.command())
    }

    pub(super) fn modify_cq(&mut self, command: Command) -> Outcome {
        let (number, wanted) = (command.number, self.input::<CqContext>(command)?);
        let context = &mut self.cq(number)?.context;
        match command.modifier {
            // Events are never held back, which any moderation allows.
            MODERATE_CQ => {
                context.set_moderation_period(wanted.moderation_period());
                context.set_moderation_count(wanted.moderation_count());
                Ok(())
            }
            RESIZE_CQ => self.resize_cq(number, &wanted),
            other => Err(broken!(Parameter, "there is no modifier {other}")),
        }
    }

    /// Ends the old buffer with a mark. Software moves the entries before it.
    fn resize_cq(&mut self, number: u32, wanted: &CqContext) -> Outcome {
        let (mut new, old) = (self.cq_ring(wanted)?, self.refresh(number)?);
        (new.producer, new.consumer) = (old.producer, old.consumer);
        if !new.has_room() || !old.has_room() {
            return Err(Refusal::Status(CommandStatus::BAD_SIZE));
        }
        new.prepare(self)?;
        self.append_cqe(number, Cqe::new().with_opcode(CqeOpcode::RESIZE).0)?;
        new.advance();
        let cq = self.cq(number)?;
        cq.ring = new;
        cq.context.set_log_entries(wanted.log_entries());
        Ok(())
    }

    /// Where the card looks for a doorbell record: it drops the low bits of the address without a word.
    pub(super) fn aligned_record(&mut self, address: DmaAddr, alignment: u64) -> Outcome<DmaAddr> {
        require!(address.0 != 0, Parameter, "the queue has no doorbell record");
        if !address.0.is_multiple_of(alignment) {
            self.bus
                .violation(Rule::Alignment, format!("the doorbell record at {address} is not aligned to {alignment}"));
        }
        Ok(DmaAddr(address.0 - address.0 % alignment))
    }
}
