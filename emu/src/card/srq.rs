//! Shared receive queues, and their limit.

use bareib_hca_layout::EventType;

use super::{Card, Command, Core, Family, Outcome, SharedEntries, Table};
use crate::transport::ReceiveRequest;

pub(crate) struct SharedQueue<F: Family> {
    entries: F::SharedEntries,
    limit: u16,
    failed: bool,
}

impl<F: Family> SharedQueue<F> {
    pub fn pd(&self) -> u32 {
        self.entries.pd()
    }
}

/// How many receives are not yet taken, when a record says that `posted` were posted.
pub(crate) fn available(posted: u16, consumed: u16, log_entries: u8) -> Outcome<u16> {
    let available = posted.wrapping_sub(consumed);
    require!(
        available <= 1 << log_entries,
        Doorbell,
        "the record offers {available} receives, more than the queue holds"
    );
    Ok(available)
}

impl<F: Family> Core<F> {
    pub(super) fn srq(&mut self, number: u32) -> Outcome<&mut SharedQueue<F>> {
        self.srqs.get_mut(&number).ok_or_else(|| broken!(Object, "the card holds no SRQ {number:#x}"))
    }

    /// Lends the WQEs of an SRQ together with the rest of the card.
    pub fn with_srq<T>(
        &mut self,
        number: u32,
        action: impl FnOnce(&mut F::SharedEntries, &mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let mut srq = self.srqs.remove(&number).ok_or_else(|| broken!(Object, "the card holds no SRQ {number:#x}"))?;
        let outcome = action(&mut srq.entries, self);
        self.srqs.insert(number, srq);
        outcome
    }

    pub(super) fn create_srq(&mut self, command: Command) -> Outcome {
        let number = command.number;
        require!(!self.srqs.contains_key(&number), Object, "the card holds SRQ {number:#x} already");
        let entries = F::SharedEntries::new(self, command)?;
        self.check_pd(entries.pd())?;
        self.store(Table::Srq, number, entries.stored())?;
        self.srqs.insert(number, SharedQueue { limit: entries.limits().0, entries, failed: false });
        Ok(())
    }

    pub(super) fn arm_srq(&mut self, command: Command) -> Outcome {
        let (srq, limit) = (self.srq(command.number)?, command.input);
        require!(limit <= srq.entries.limits().1, Parameter, "the limit {limit} is past the SRQ's size");
        srq.limit = limit as u16;
        Ok(())
    }

    pub(super) fn query_srq(&mut self, command: Command) -> Outcome {
        let &mut SharedQueue { limit, failed, .. } = self.srq(command.number)?;
        self.with_srq(command.number, |entries, core| entries.describe(core, command, limit, failed))
    }

    /// Takes the next receive. An SRQ that cannot be read fails for good, and says so once.
    pub(super) fn take_shared(&mut self, number: u32) -> Outcome<Option<ReceiveRequest>> {
        let outcome = self.try_take_shared(number);
        if outcome.is_err() && !std::mem::replace(&mut self.srq(number)?.failed, true) {
            self.raise_for(EventType::SRQ_ERROR, number);
        }
        outcome
    }

    fn try_take_shared(&mut self, number: u32) -> Outcome<Option<ReceiveRequest>> {
        require!(!self.srq(number)?.failed, Wqe, "SRQ {number:#x} has failed");
        let Some((request, left)) = self.with_srq(number, |entries, core| entries.take(core))? else { return Ok(None) };
        let limit = &mut self.srq(number)?.limit;
        if left < usize::from(*limit) {
            *limit = 0;
            self.raise_for(EventType::SRQ_LIMIT, number);
        }
        Ok(Some(request))
    }
}

impl<F: Family> Card<F> {
    pub(super) fn destroy_srq(&mut self, command: Command) -> Outcome {
        let number = command.number;
        self.require_unused("SRQ", number, |qp| qp.srq == Some(number))?;
        self.core.query_srq(command)?;
        self.core.srqs.remove(&number).map_or(Ok(()), |srq| self.core.release(Table::Srq, number, srq.entries.stored()))
    }
}
