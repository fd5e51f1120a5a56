//! The queues of a connection, and checks on the data that passes through them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bareib_verbs::{
    Arm, Completion, Cq, CqConfig, CqHandler, CqRef, Error, Event, Interrupt, Outcome, Qp, QpConfig, QpEvent,
    QpHandler, QpKind, QpRef, QpSizes, ReceiveRequest, SendRequest, Wait,
};

use super::Reached;
use super::end::End;
use super::node::Service;
use super::plants::Plant;
use super::run::Run;
use crate::{Hca, leak};

/// How many messages each end sends.
pub const MESSAGES: u8 = 2;
/// The size of each. At the smallest MTU, the second takes three packets.
pub const SIZES: [usize; MESSAGES as usize] = [32, 600];

/// The handler of a link's two queues. Each request's number is the serial of the end that posted it.
struct Watch {
    run: &'static Run,
    kind: QpKind,
    qp_gone: AtomicBool,
    cq_gone: AtomicBool,
}

pub struct Link {
    pub qp: Qp<'static, Hca>,
    cq: Cq<Hca>,
    watch: &'static Watch,
}

impl Link {
    pub async fn new(wait: Wait, service: &Service, kind: QpKind) -> Result<Self, Error> {
        let watch = leak(Watch { run: service.run, kind, qp_gone: false.into(), cq_gone: false.into() });
        let depth = MESSAGES.into();
        let cq = service.cm.device().create_cq(wait, CqConfig::with_handler(2 * depth, watch)).await?;
        cq.arm(Arm::Next)?;
        let config = QpConfig { handler: watch, ..QpConfig::new(kind, QpSizes::new(depth, depth), &cq) };
        let qp = service.pd.create_qp(wait, config).await?.into_static();
        Ok(Self { qp, cq, watch })
    }

    pub fn kind(&self) -> QpKind {
        self.watch.kind
    }

    pub fn post_receives(&self, service: &Service, end: &End) -> Result<(), Error> {
        let receives = (0..MESSAGES).map(|_| ReceiveRequest::new(service.buffer()).id(end.serial));
        Ok(self.qp.post_receive(receives)?)
    }

    pub fn send(&self, service: &Service, end: &End) -> Result<(), Error> {
        let sends = (0..MESSAGES).map(|number| {
            let mut buffer = service.buffer();
            buffer.assign(&end.signature(number, SIZES[usize::from(number)])).unwrap();
            buffer[9] ^= u8::from(end.run.has(Plant::CorruptData));
            SendRequest::send(buffer).id(end.serial)
        });
        Ok(self.qp.post_send(sends)?)
    }

    /// Retires one of its queues, whatever uses them.
    pub fn sabotage(&self) {
        if self.watch.run.whim(3) {
            self.cq.retire();
            self.watch.cq_gone.store(true, Relaxed);
        } else {
            self.qp.retire();
            self.watch.qp_gone.store(true, Relaxed);
        }
    }

    /// Destroys or drops its queues, in either order.
    pub async fn dispose(self, wait: Wait) {
        let Self { qp, cq, watch } = self;
        if watch.run.whim(2) {
            drop((cq, qp));
        } else {
            qp.destroy(wait).await.unwrap();
            watch.qp_gone.store(true, Relaxed);
            cq.destroy(wait).await.unwrap();
        }
        [&watch.qp_gone, &watch.cq_gone].iter().for_each(|gone| gone.store(true, Relaxed));
    }
}

impl Watch {
    /// A reliable connection gives the peer's messages once and in order. Another may skip or repeat some.
    fn check_received(&self, end: &End, message: &[u8]) {
        let (partner, expected) = {
            let facts = end.facts();
            (facts.partner, facts.expected)
        };
        let number = if self.kind == QpKind::Rc { expected } else { message[0] };
        let sent = partner.zip(SIZES.get(usize::from(number))).map(|(partner, len)| partner.signature(number, *len));
        assert!(sent.is_some_and(|sent| sent == message), "{end:?} received other data than {partner:?} sent");
        end.facts().expected = number + 1;
        self.run.reach(Reached::Received);
    }
}

impl CqHandler<Hca> for Watch {
    fn completion(&self, _: &Interrupt, cq: CqRef<Hca>) {
        assert!(!self.cq_gone.load(Relaxed), "a completion queue had an event after it was destroyed");
        cq.drain(|mut completion: Completion<Hca>| {
            let end = self.run.end(completion.id);
            match (completion.result, completion.buffers.pop()) {
                (Ok(Outcome::Sent), Some(buffer)) if self.run.has(Plant::LeakedBuffer) => std::mem::forget(buffer),
                (Ok(Outcome::Received(_)), Some(buffer)) => self.check_received(end, &buffer),
                (Ok(_), Some(_)) => end.facts().acknowledged += u8::from(self.kind == QpKind::Rc),
                (Err(_), Some(_)) => {}
                (_, None) => panic!("{completion:?} did not give its buffer back"),
            }
        });
    }
}

impl QpHandler<Hca> for Watch {
    fn event(&self, _: &Interrupt, _: QpRef<Hca>, event: Event<QpEvent>) {
        assert!(!self.qp_gone.load(Relaxed), "a queue pair had an event after it was destroyed");
        assert_eq!(event.kind, QpEvent::Established);
    }
}
