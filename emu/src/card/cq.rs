//! Completion queues, and arming them for events.

use bareib_hca_layout::registers::{ArmCommand, CqDoorbell};
use bareib_hca_layout::{CqFailure, Eqe, EventType};

use super::{Card, Command, Core, Entry, Family, Outcome, Ring, Table};

const SEQUENCES: u8 = 4;
/// The status in the context of a CQ that has failed.
const FAILED: u8 = 9;

#[derive(Clone, Copy)]
pub(crate) struct CompletionQueue<C> {
    /// Its entry in the table, the context as it lies there, and the context as it is now.
    index: u32,
    stored: C,
    pub context: C,
    pub ring: Ring,
    uar: u32,
    pub eq: u32,
    /// The EQ that hears of its failure, if not the one that such events are mapped to.
    pub error_eq: Option<u32>,
    pub status: u8,
    armed: Option<ArmCommand>,
    /// The sequence number of the last doorbell that led to an event.
    fired: Option<u8>,
    /// Where that event lies in the EQ, for a family whose software must acknowledge it.
    pub event_index: Option<u32>,
    /// The index just after the last solicited completion.
    pub solicited_end: Option<u32>,
}

impl<C: Copy> CompletionQueue<C> {
    pub fn new(index: u32, context: C, ring: Ring, uar: u32, eq: u32) -> Self {
        let (error_eq, status, armed, fired, event_index, solicited_end) = Default::default();
        Self {
            index,
            stored: context,
            context,
            ring,
            uar,
            eq,
            error_eq,
            status,
            armed,
            fired,
            event_index,
            solicited_end,
        }
    }

    fn next_sequence(&self) -> u8 {
        (self.fired.unwrap_or(0) + 1) % SEQUENCES
    }
}

impl<F: Family> Core<F> {
    pub fn cq(&mut self, number: u32) -> Outcome<&mut CompletionQueue<F::CqContext>> {
        self.cqs.get_mut(&number).ok_or_else(|| broken!(Object, "the card holds no CQ {number:#x}"))
    }

    pub fn add_cq(&mut self, number: u32, cq: CompletionQueue<F::CqContext>) -> Outcome {
        require!(!self.cqs.contains_key(&number), Object, "the card holds CQ {number:#x} already");
        self.check_uar(cq.uar)?;
        cq.error_eq.into_iter().chain([cq.eq]).try_for_each(|eq| self.eq(eq).map(drop))?;
        self.store(Table::Cq, cq.index, cq.stored.as_ref())?;
        cq.ring.prepare(self)?;
        self.cqs.insert(number, cq);
        Ok(())
    }

    pub(super) fn query_cq(&mut self, command: Command) -> Outcome {
        let context = F::describe_cq(self.cq(command.number)?);
        self.answer(command, &context)
    }

    /// Reads how far software has got.
    pub fn refresh(&mut self, number: u32) -> Outcome<Ring> {
        let cq = *self.cq(number)?;
        let consumer = F::consumer(self, &cq)?;
        let ring = &mut self.cq(number)?.ring;
        ring.consumer = consumer;
        Ok(*ring)
    }

    /// The CQ that a doorbell in a UAR page names.
    pub fn rung_cq(&mut self, page: u32, number: u32) -> Outcome<&mut CompletionQueue<F::CqContext>> {
        let cq = self.cq(number)?;
        require!(page == cq.uar, Doorbell, "CQ {number:#x} belongs to UAR page {}, not {page}", cq.uar);
        Ok(cq)
    }

    /// Takes a doorbell that has a sequence number, given the command in its record.
    pub fn arm_in_sequence(&mut self, page: u32, doorbell: CqDoorbell, recorded: ArmCommand) -> Outcome {
        self.bus.activity.cq_arms += 1;
        let (number, command, sequence) = (doorbell.cq(), doorbell.command(), doorbell.sequence());
        require!(recorded.name().is_some(), ArmSequence, "CQ {number:#x} is armed without its record");
        require!(command.name().is_some(), Doorbell, "CQ {number:#x} is armed with {command:?}");
        let cq = self.rung_cq(page, number)?;
        if cq.fired == Some(sequence) {
            // The event that this asks for is on its way.
            return Ok(());
        }
        require!(
            sequence == cq.next_sequence(),
            ArmSequence,
            "CQ {number:#x} expects sequence {}, not {sequence}",
            cq.next_sequence()
        );
        self.arm(number, command, doorbell.consumer_index())
    }

    /// Asks for an event, which comes at once if a completion from `consumer` on calls for it.
    pub fn arm(&mut self, number: u32, command: ArmCommand, consumer: u32) -> Outcome {
        let cq = self.cq(number)?;
        cq.armed = cq.armed.max(Some(command));
        let unread = cq.ring.since(consumer);
        let solicited = cq.solicited_end.is_some_and(|end| cq.ring.since(end) < unread);
        if unread > 0 { self.notify(number, solicited) } else { Ok(()) }
    }

    fn notify(&mut self, number: u32, solicited: bool) -> Outcome {
        let cq = self.cq(number)?;
        if cq.armed.take_if(|armed| solicited || *armed == ArmCommand::NEXT).is_some() {
            cq.fired = Some(cq.next_sequence());
            let eq = cq.eq;
            self.cq(number)?.event_index = Some(self.eq(eq)?.ring.producer);
            self.raise_on(eq, Eqe::new().with_event_type(EventType::COMPLETION).with_number(number));
        }
        Ok(())
    }

    pub fn append_cqe(&mut self, number: u32, entry: Entry) -> Outcome {
        self.cq(number)?.ring.advance().publish(self, entry)
    }

    /// Reports a completion, and says whether the CQ could take it.
    pub(super) fn complete(&mut self, number: u32, entry: Entry, solicited: bool) -> bool {
        if self.cqs.get(&number).is_none_or(|cq| cq.status == FAILED) {
            return false;
        }
        let failure = match self.try_complete(number, entry, solicited) {
            Ok(true) => return true,
            Ok(false) => CqFailure::OVERRUN,
            Err(refusal) => {
                refusal.record(&mut self.bus, format_args!("CQ {number:#x}"));
                CqFailure::ACCESS
            }
        };
        self.cqs.entry(number).and_modify(|cq| cq.status = FAILED);
        let event = Eqe::new().with_event_type(EventType::CQ_ERROR).with_number(number).with_cq_failure(failure);
        match self.cqs.get(&number).and_then(|cq| cq.error_eq) {
            Some(eq) => self.raise_on(eq, event),
            None => _ = self.raise(event),
        }
        false
    }

    fn try_complete(&mut self, number: u32, entry: Entry, solicited: bool) -> Outcome<bool> {
        if !self.cq(number)?.ring.has_room() && !self.refresh(number)?.has_room() {
            return Ok(false);
        }
        self.append_cqe(number, entry)?;
        let cq = self.cq(number)?;
        // A mark that is more than a lap old is forgotten, lest the index wrap round to it.
        cq.solicited_end =
            if solicited { Some(cq.ring.producer) } else { cq.solicited_end.filter(|&end| cq.ring.reaches(end)) };
        self.notify(number, solicited).map(|()| true)
    }
}

impl<F: Family> Card<F> {
    pub(super) fn destroy_cq(&mut self, command: Command) -> Outcome {
        let number = command.number;
        self.require_unused("CQ", number, |qp| [qp.send_cq, qp.receive_cq].contains(&number))?;
        self.core.query_cq(command)?;
        self.core.cqs.remove(&number).map_or(Ok(()), |cq| self.core.release(Table::Cq, cq.index, cq.stored.as_ref()))
    }
}
