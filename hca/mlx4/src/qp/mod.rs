//! Queue pairs: their memory, and the part of their context that describes it.

pub mod context;

use bareib_hca::work::{LOG_UNIT, log_ceiling, scatter};
use bareib_hca::{Card, Counter, Object, Ring, attributes};
use bareib_mlx4_layout::QpContext;
use bareib_mlx4_layout::registers::{self, SendDoorbell};
use bareib_verbs::driver::{QpSpec, Segment, Transition, Work, WorkQueues};
use bareib_verbs::platform::{Platform, Registers};
use bareib_verbs::{DmaAddr, Error, Mtu, QpKind, QpState, Wait};

use crate::rate::Rates;
use crate::receive::ReceiveRing;
use crate::send::{self, SendRing};
use crate::start::record;

/// A requester asks for an acknowledgement at least every 256 packets.
const LOG_ACK_INTERVAL: u8 = 8;

/// The entries of each ring and their size, as powers of two.
struct Geometry {
    send: (u8, u8),
    receive: (u8, u8),
}

impl Geometry {
    fn new(spec: &QpSpec) -> Self {
        let log = |count: u32| log_ceiling(count as usize);
        let receive = (log(spec.sizes.receive_depth), log(spec.sizes.receive_segments) + LOG_UNIT);
        Self { send: send::geometry(spec.kind, &spec.sizes), receive }
    }
}

pub struct Rings<R> {
    send: SendRing,
    receive: ReceiveRing,
    doorbells: R,
    doorbell_offset: usize,
    doorbell: SendDoorbell,
}

impl<R: Registers> WorkQueues for Rings<R> {
    #[inline(always)]
    fn write_send(&mut self, sequence: u32, work: &Work<'_>, segments: impl Iterator<Item = Segment>) {
        self.send.write(&self.doorbells, sequence, work, segments);
    }

    #[inline(always)]
    fn ring_send(&mut self, _: u32) {
        self.doorbells.write32(self.doorbell_offset, self.doorbell.0);
    }

    #[inline(always)]
    fn write_receive(&mut self, sequence: u32, segments: impl Iterator<Item = Segment>) {
        scatter(self.receive.ring.entry(sequence), 0, segments);
    }

    #[inline(always)]
    fn ring_receive(&mut self, posted: u32) {
        self.receive.publish(posted);
    }

    fn reset(&mut self) {
        self.send.reset();
        self.receive.publish(0);
    }

    #[inline(always)]
    fn send_sequence(&self, position: u32) -> u32 {
        position
    }
}

pub async fn create<P: Platform>(
    wait: Wait,
    card: &mut Card<P>,
    index: u16,
    spec: &QpSpec,
    rates: Rates,
) -> Result<Rings<P::Registers>, Error> {
    let (object, Geometry { send, receive }) = (Object::Qp(index), Geometry::new(spec));
    let [send_size, receive_size] = [send, receive].map(|(log_entries, log_stride)| 1 << (log_entries + log_stride));
    let memory = card.ring(wait, object, send_size + receive_size).await?;
    // The card expects the ring with the larger entries first.
    let (send_at, receive_at) = if receive.1 > send.1 { (receive_size, 0) } else { (0, send_size) };
    let send = Ring::new(memory.part(send_at, send_size), send.0, send.1);
    let receive = Ring::new(memory.part(receive_at, receive_size), receive.0, receive.1);
    Ok(Rings {
        send: SendRing::new(send, card.numbering.pd(spec.pd), rates),
        receive: ReceiveRing { ring: receive, record: Counter::new(record(card, object)) },
        doorbells: card.doorbells,
        doorbell_offset: card.numbering.doorbell_page() + registers::SEND_DOORBELL,
        doorbell: SendDoorbell::new().with_qpn(card.qpn(index)),
    })
}

/// The fields that no attribute sets. As in Linux, only the first move names the memory, and every move has the rest.
pub fn fixed_context<P: Platform>(card: &Card<P>, index: u16, spec: &QpSpec, transition: &Transition) -> QpContext {
    let (object, numbering, Geometry { send, receive }) = (Object::Qp(index), &card.numbering, Geometry::new(spec));
    let (mtu, log_message_size) = match spec.kind {
        QpKind::Rc | QpKind::Uc if transition.attributes.mtu.is_none() => (Mtu(0), 0),
        QpKind::Rc | QpKind::Uc => (Mtu(0), card.capabilities.message_bytes.ilog2() as u8),
        QpKind::Ud => (Mtu::BYTES_4096, 13),
        QpKind::Smi(_) | QpKind::Gsi(_) => (Mtu::BYTES_4096, 11),
    };
    let is_first = transition.from == QpState::Reset;
    let context = QpContext::new()
        .with_service(attributes::service(spec.kind))
        .with_mtu(mtu)
        .with_log_message_size(log_message_size)
        .with_qpn(card.qpn(index))
        .with_pd(numbering.pd(spec.pd))
        .with_uar(numbering.uar)
        .with_log_send_entries(send.0)
        .with_log_send_stride(send.1 - LOG_UNIT)
        .with_send_cq(numbering.cq(spec.send_cq))
        .with_receive_cq(numbering.cq(spec.receive_cq))
        .with_log_ack_interval(LOG_ACK_INTERVAL)
        .with_fast_registration(true)
        .with_mtt_offset(if is_first { card.mtt_address(object) } else { 0 });
    match spec.srq {
        Some(srq) => context.with_uses_srq(true).with_srq(numbering.srq(srq)).with_no_credits(true),
        None => context
            .with_log_receive_entries(receive.0)
            .with_log_receive_stride(receive.1 - LOG_UNIT)
            .with_record(if is_first { record(card, object).address() } else { DmaAddr(0) }),
    }
}
