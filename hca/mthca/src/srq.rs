//! Shared receive queues.

use bareib_hca::work::{LOG_UNIT, end_every_list, scatter};
use bareib_hca::{Card, Command, Object};
use bareib_mthca_layout::registers::RecordKind;
use bareib_mthca_layout::{Link, NextSegment, Opcode, SrqContext, TavorSrqContext};
use bareib_verbs::driver::{Segment, SharedQueue, SrqSpec};
use bareib_verbs::platform::{Platform, Registers};
use bareib_verbs::{Access, Error, Wait};

use crate::doorbell::{Page, Record};
use crate::queue::{Queue, Shape, commit, point};
use crate::receive::Notice;

pub struct SharedRing<R> {
    queue: Queue,
    notice: Notice<R>,
    /// The entry that was posted last.
    last: u32,
}

pub async fn create<P: Platform>(
    wait: Wait,
    card: &mut Card<P>,
    index: u16,
    spec: &SrqSpec,
) -> Result<SharedRing<P::Registers>, Error> {
    let (object, number) = (Object::Srq(index), card.numbering.srq(index));
    let shape = Shape::for_receives(spec.entries, spec.segments);
    let queue = Queue::new(card.ring(wait, object, shape.size()).await?, shape);
    queue.link_in_order(|link| link.with_opcode(Link::RECEIVE));
    end_every_list(&queue.ring, NextSegment::SIZE);

    let key = card.register_ring(wait, object, spec.pd, shape.size(), Access::LOCAL_WRITE).await?;
    let (pd, uar, log_units) = (card.numbering.pd(spec.pd), card.numbering.uar, shape.log_stride - LOG_UNIT);
    let (record, give) =
        (Record::claim(card, object, RecordKind::SRQ, number), Command::new(Opcode::SW2HW_SRQ, number));
    if let Some(record) = record {
        let context = SrqContext::new().with_log_entries(shape.log_entries).with_log_stride(log_units).with_srq(number);
        let context = context.with_eq(card.numbering.eq as u8);
        card.give(wait, object, give, &context.with_record(record.index).with_pd(pd).with_key(key).with_uar(uar).0)
            .await?;
    } else {
        let context = TavorSrqContext::new().with_units(1 << log_units).with_pd(pd).with_key(key).with_uar(uar);
        card.give(wait, object, give, &context.0).await?;
    }
    Ok(SharedRing { queue, notice: Notice::new(Page::of(card), number, record), last: spec.entries - 1 })
}

pub async fn limit<P: Platform>(wait: Wait, card: &mut Card<P>, number: u32) -> Result<u16, Error> {
    Ok(if card.family.is_tavor_mode() {
        card.query::<TavorSrqContext>(wait, Opcode::QUERY_SRQ, number).await?.limit()
    } else {
        card.query::<SrqContext>(wait, Opcode::QUERY_SRQ, number).await?.limit()
    })
}

impl<R: Registers> SharedQueue for SharedRing<R> {
    #[inline(always)]
    fn write(&mut self, entry: u16, segments: impl Iterator<Item = Segment>) {
        let (index, entry) = (entry.into(), self.queue.ring.entry(entry.into()));
        scatter(entry, NextSegment::SIZE, segments);
        if let Notice::Tavor(batch) = &mut self.notice {
            let link = self.queue.link_to(index);
            commit(entry, link);
            commit(self.queue.ring.entry(core::mem::replace(&mut self.last, index)), link.with_new_doorbell(true));
            batch.add(link);
        }
    }

    #[inline(always)]
    fn link(&mut self, entry: u16, next: u16) {
        point(self.queue.ring.entry(entry.into()), self.queue.link_to(next.into()).with_opcode(Link::RECEIVE));
    }

    #[inline(always)]
    fn ring(&mut self, posted: u32) {
        self.notice.publish(posted);
    }

    #[inline(always)]
    fn entry(&self, position: u32) -> u32 {
        self.queue.index(position)
    }
}
