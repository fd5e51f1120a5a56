//! The contexts of EQs and CQs, and what a CQE holds.

use bareib_mthca_layout::{
    CommandStatus, CqContext, Cqe, CqeOpcode, EqContext, EqState, FIRST_VECTOR, QpContext, RESIZE_CQ, Service,
};
use bareib_verbs::LKey;

use super::{Core, Mode};
use crate::card::{Buffer, Command, CompletionQueue, EventQueue, Outcome, Refusal, Ring, syndromes};
use crate::transport::{Access, Arrival, Extra, Status};

/// The bits of a packet's opcode below those of its transport.
const OPERATION_BITS: u8 = 5;

pub(super) fn failure(opcode: CqeOpcode, status: Status) -> Cqe {
    let (syndrome, vendor) = syndromes(status);
    // A failure's length is undefined, so it is one that no driver can take for real.
    Cqe::new().with_length(u32::MAX).with_opcode(opcode).with_syndrome(syndrome).with_vendor_syndrome(vendor)
}

pub(super) fn arrived(arrival: Arrival, qp: &QpContext) -> Cqe {
    let service = if qp.service() == Service::MLX { Service::UD } else { qp.service() };
    let ([only, last], entry) = match arrival.extra {
        Extra::Immediate(value) if arrival.is_write => {
            ([CqeOpcode::WRITE_ONLY_IMMEDIATE, CqeOpcode::WRITE_LAST_IMMEDIATE], Cqe::new().with_immediate(value))
        }
        Extra::Immediate(value) => {
            ([CqeOpcode::SEND_ONLY_IMMEDIATE, CqeOpcode::SEND_LAST_IMMEDIATE], Cqe::new().with_immediate(value))
        }
        _ => ([CqeOpcode::SEND_ONLY, CqeOpcode::SEND_LAST], Cqe::new().with_pkey_index(arrival.pkey_index.into())),
    };
    let one_packet = service == Service::UD || arrival.length as usize <= qp.mtu().bytes().unwrap_or(0);
    let source = entry.with_remote_lid(arrival.source).with_remote_qpn(arrival.source_qpn).with_global(arrival.global);
    source
        .with_service_level(arrival.service_level)
        .with_path_bits(arrival.path_bits)
        .with_length(arrival.length)
        .with_opcode(CqeOpcode(service.0 << OPERATION_BITS))
        .with_operation(if one_packet { only } else { last })
}

impl Mode {
    pub(super) fn eq_state(self, armed: bool) -> EqState {
        match (self, armed) {
            (Self::Tavor, true) => EqState::TAVOR_ARMED,
            (Self::Tavor, false) => EqState::TAVOR_FIRED,
            (Self::MemFree, true) => EqState::ARMED,
            (Self::MemFree, false) => EqState::FIRED,
        }
    }
}

impl Core {
    fn ring(&mut self, translated: bool, key: LKey, pd: u32, start: u64, log_entries: u8) -> Outcome<Ring> {
        require!(translated, Parameter, "only queues that lie in a region are offered");
        require!(start.is_multiple_of(Cqe::SIZE as u64), Alignment, "no entry can start at {start:#x}");
        Ring::new(self, log_entries, false, |_, _| {
            Ok(Buffer::Region { key: key.0, pd, start, access: Access::Scatter })
        })
    }

    pub(super) fn create_eq(&mut self, command: Command) -> Outcome {
        let (context, mode) = (self.input::<EqContext>(command)?, self.own.mode);
        let armed = context.state() == mode.eq_state(true);
        require!(
            armed || context.state() == mode.eq_state(false),
            Parameter,
            "an EQ cannot start in {:?}",
            context.state()
        );
        require!(context.hardware_owns(), Parameter, "the context does not hand the EQ to the card");
        let (interrupt, pin) = (context.interrupt(), self.profile.adapter.interrupt_pin());
        require!(
            interrupt >= FIRST_VECTOR || interrupt == pin,
            Parameter,
            "{interrupt} is neither a vector nor the pin"
        );
        let pd = match mode {
            Mode::Tavor => self.check_uar(context.uar()).map(|()| context.tavor_pd())?,
            Mode::MemFree => context.pd(),
        };
        let ring = self.ring(context.translated(), context.key(), pd, context.start(), context.log_entries())?;
        let vector = interrupt.checked_sub(FIRST_VECTOR).map(u16::from);
        self.add_eq(command.number, EventQueue { stored: context.0, ring, armed, vector, cause: false })
    }

    pub(super) fn create_cq(&mut self, command: Command) -> Outcome {
        let (number, context) = (command.number, self.input::<CqContext>(command)?);
        require!(context.cq() == number, Parameter, "the context is that of CQ {:#x}", context.cq());
        let ring =
            self.ring(context.translated(), context.key(), context.pd(), context.start(), context.log_entries())?;
        let index = number % (1 << self.tables.log_cqs());
        let mut cq = CompletionQueue::new(index, context, ring, context.uar(), context.eq().into());
        match self.own.mode {
            Mode::Tavor => cq.error_eq = Some(context.error_eq().into()),
            Mode::MemFree => self.check_records(context.uar(), context.arm_record(), context.consumer_record())?,
        }
        self.add_cq(number, cq)
    }

    /// Goes on in a new buffer. Software moves the entries that are in the old one.
    pub(super) fn resize_cq(&mut self, command: Command) -> Outcome {
        require!(command.modifier == RESIZE_CQ, Parameter, "there is no modifier {}", command.modifier);
        let (number, wanted) = (command.number, self.input::<CqContext>(command)?);
        let (old, pd) = (self.refresh(number)?, self.cq(number)?.context.pd());
        let mut new = self.ring(true, wanted.key(), pd, wanted.start(), wanted.log_entries())?;
        if old.since(old.consumer) >= new.entries {
            return Err(Refusal::Status(CommandStatus::BAD_SIZE));
        }
        new.prepare(self)?;
        // Tavor mode counts modulo the size, so it forgets the laps.
        let laps = if self.own.mode == Mode::Tavor { old.producer - old.producer % old.entries } else { 0 };
        (new.producer, new.consumer) = (old.producer - laps, old.consumer.wrapping_sub(laps));
        let cq = self.cq(number)?;
        (cq.ring, cq.solicited_end) = (new, cq.solicited_end.map(|end| end.wrapping_sub(laps)));
        cq.context =
            cq.context.with_key(wanted.key()).with_start(wanted.start()).with_log_entries(wanted.log_entries());
        Ok(())
    }
}
