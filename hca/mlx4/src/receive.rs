//! Receive rings: a queue pair's own, and shared ones.

use bareib_hca::work::{LOG_UNIT, end_every_list, log_ceiling, scatter};
use bareib_hca::{Card, Command, Counter, Object, Ring};
use bareib_mlx4_layout::registers::ReceiveRecord;
use bareib_mlx4_layout::{Opcode, SrqContext, SrqLink, WQE_UNIT};
use bareib_verbs::driver::{Segment, SharedQueue, SrqSpec};
use bareib_verbs::platform::Platform;
use bareib_verbs::{Error, Wait};

use crate::start::record;

pub struct ReceiveRing<const LEAST: usize = WQE_UNIT> {
    pub ring: Ring<LEAST>,
    pub record: Counter,
}

impl<const LEAST: usize> ReceiveRing<LEAST> {
    /// The card reads this count when a message comes, so receives need no register write.
    #[inline(always)]
    pub fn publish(&self, posted: u32) {
        self.record.set(ReceiveRecord::new().with_posted(posted as u16).0);
    }
}

pub struct SharedRing(ReceiveRing<{ SrqLink::SIZE + WQE_UNIT }>);

pub async fn create_shared<P: Platform>(
    wait: Wait,
    card: &mut Card<P>,
    index: u16,
    spec: &SrqSpec,
) -> Result<SharedRing, Error> {
    let (object, number) = (Object::Srq(index), card.numbering.srq(index));
    let (log_entries, log_stride) =
        (spec.entries.ilog2() as u8, log_ceiling(SrqLink::SIZE + spec.segments as usize * WQE_UNIT));
    let ring = Ring::new(card.ring(wait, object, 1 << (log_entries + log_stride)).await?, log_entries, log_stride);
    let mut shared = SharedRing(ReceiveRing { ring, record: Counter::new(record(card, object)) });
    for entry in 0..spec.entries {
        shared.link(entry as u16, ((entry + 1) % spec.entries) as u16);
    }
    end_every_list(&ring, SrqLink::SIZE);
    let context = SrqContext::new()
        .with_log_entries(log_entries)
        .with_srq(number)
        .with_log_stride(log_stride - LOG_UNIT)
        .with_mtt_offset(card.mtt_address(object))
        .with_pd(card.numbering.pd(spec.pd))
        .with_record(shared.0.record.record().address());
    card.give(wait, object, Command::new(Opcode::SW2HW_SRQ, number), &context.0).await?;
    Ok(shared)
}

impl SharedQueue for SharedRing {
    #[inline(always)]
    fn write(&mut self, entry: u16, segments: impl Iterator<Item = Segment>) {
        scatter(self.0.ring.entry(entry.into()), SrqLink::SIZE, segments);
    }

    #[inline(always)]
    fn link(&mut self, entry: u16, next: u16) {
        self.0.ring.entry(entry.into()).write_unit(0, &SrqLink::new().with_next(next).0);
    }

    #[inline(always)]
    fn ring(&mut self, posted: u32) {
        self.0.publish(posted);
    }

    #[inline(always)]
    fn entry(&self, position: u32) -> u32 {
        position
    }
}
