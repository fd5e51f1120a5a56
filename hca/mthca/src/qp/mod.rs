//! Queue pairs: one region holds the receive ring and then the send ring.

mod context;

use bareib_hca::{Card, Object};
use bareib_mthca_layout::registers::RecordKind;
use bareib_verbs::driver::{CompletionEntry, QpSpec, Segment, Work, WorkQueues};
use bareib_verbs::platform::{Platform, Registers};
use bareib_verbs::{Access, Direction, Error, Wait};

use crate::InfiniHost;
use crate::doorbell::{Page, Record};
use crate::queue::{Queue, Shape};
use crate::receive::{Notice, ReceiveRing};
use crate::send::{self, Addressing, SendRing};

/// The shapes of the receive ring and of the send ring.
fn shapes(spec: &QpSpec) -> (Shape, Shape) {
    let receive = Shape::for_receives(spec.sizes.receive_depth, spec.sizes.receive_segments);
    (receive, Shape::new(receive.end(), spec.sizes.send_depth, send::request_size(spec.kind, &spec.sizes)))
}

pub struct Rings<R> {
    send: SendRing<R>,
    receive: ReceiveRing<R>,
    shares_receives: bool,
}

pub async fn create<P: Platform>(
    wait: Wait,
    card: &mut Card<P>,
    chip: &InfiniHost,
    index: u16,
    spec: &QpSpec,
) -> Result<Rings<P::Registers>, Error> {
    let (object, qpn, page, (receive, send)) = (Object::Qp(index), card.qpn(index), Page::of(card), shapes(spec));
    let annex_size = send::annex_size(spec.kind, card.family.is_tavor_mode());
    let memory = card.ring(wait, object, send.end() + (annex_size << send.log_entries)).await?;
    card.register_ring(wait, object, spec.pd, send.end(), Access::empty()).await?;
    let addressing = Addressing {
        annex: memory.part(send.end(), annex_size << send.log_entries),
        annex_size,
        pd: card.numbering.pd(spec.pd),
        key: card.key(Object::Pd(spec.pd)),
        rates: chip.rates,
        gids: chip.port.gids() as u8,
    };
    let record = |kind| Record::claim(card, object, kind, qpn.0);
    Ok(Rings {
        send: SendRing::new(Queue::new(memory, send), page, qpn, record(RecordKind::SEND), addressing),
        receive: ReceiveRing {
            queue: Queue::new(memory, receive),
            notice: Notice::new(page, qpn.0, record(RecordKind::RECEIVE)),
            units: 1 + spec.sizes.receive_segments as u8,
        },
        shares_receives: spec.srq.is_some(),
    })
}

impl<R: Registers> WorkQueues for Rings<R> {
    #[inline(always)]
    fn write_send(&mut self, sequence: u32, work: &Work<'_>, segments: impl Iterator<Item = Segment>) {
        self.send.write(sequence, work, segments);
    }

    #[inline(always)]
    fn ring_send(&mut self, posted: u32) {
        self.send.ring(posted);
    }

    fn hold_sends(&mut self) {
        self.send.hold();
    }

    fn release_sends(&mut self, posted: u32) {
        self.send.release(posted);
    }

    #[inline(always)]
    fn write_receive(&mut self, sequence: u32, segments: impl Iterator<Item = Segment>) {
        self.receive.write(sequence, segments);
    }

    #[inline(always)]
    fn ring_receive(&mut self, posted: u32) {
        self.receive.notice.publish(posted);
    }

    fn reset(&mut self) {
        self.send.reset();
        self.receive.reset();
    }

    #[inline(always)]
    fn send_sequence(&self, position: u32) -> u32 {
        self.send.queue.index(position)
    }

    fn next_flushed(&self, failed: &CompletionEntry) -> Option<(u32, u16)> {
        match failed.direction {
            Direction::Send => self.send.queue.follow(failed.position, failed.chain),
            Direction::Receive if self.shares_receives => None,
            Direction::Receive => self.receive.queue.follow(failed.position, failed.chain),
        }
    }
}
