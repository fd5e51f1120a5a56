//! What a handler may do: call back into the stack, and retire anything.

use std::sync::atomic::{AtomicUsize, Ordering};

use bareib_verbs::{Arm, Cq, CqConfig, CqHandler, CqRef, Error, Inline, Interrupt, QpKind, Refusal, SendRequest, Wait};

use crate::fixture::{End, Hca, leak, pattern, with_ends};

/// Sends back each message, and retires everything at an empty one.
#[derive(Default)]
struct Echo {
    calls: AtomicUsize,
}

impl CqHandler<Hca> for Echo {
    fn completion(&self, _: &Interrupt, cq: CqRef<Hca>) {
        self.calls.fetch_add(1, Ordering::Relaxed);
        cq.drain(|completion| match completion.received() {
            Some(message) if message.len == 0 => {
                completion.qp.retire();
                cq.retire();
            }
            Some(_) => completion.qp.post_send([SendRequest::send(completion.buffers)]).unwrap(),
            None => completion.qp.post_receive([completion.buffers]).unwrap(),
        });
    }
}

async fn echo_queue(wait: Wait, end: &End) -> (Cq<Hca>, &'static Echo) {
    let echo = leak(Echo::default());
    let cq = end.node.device.create_cq(wait, CqConfig::with_handler(32, echo)).await.unwrap();
    cq.arm(Arm::Next).unwrap();
    (cq, echo)
}

#[test]
fn o7_a_handler_polls_posts_arms_and_then_retires_its_own_objects() {
    with_ends(async |wait, pair, a, b| {
        let before = b.node.device.object_count();
        let (cq, echo) = echo_queue(wait, b).await;
        let peer = b.qp_on(wait, &cq).await;
        let qp = a.qp(wait, QpKind::Rc).await;
        a.join(wait, *qp, b, *peer).await;
        peer.post_receive((0..4).map(|_| b.buffer())).unwrap();
        for len in 1..100 {
            qp.post_receive([a.buffer()]).unwrap();
            qp.post_send([SendRequest::send(Inline(&pattern(len)))]).unwrap();
            let both = [a.next(wait).await, a.next(wait).await];
            let reply = both.iter().find(|completion| completion.received().is_some()).unwrap();
            assert!(reply.buffers.slices().eq([pattern(len)]));
        }
        pair.settle(wait).await;
        let calls = echo.calls.load(Ordering::Relaxed);
        qp.post_send([SendRequest::send(()), SendRequest::send(Inline(b"too late"))]).unwrap();
        pair.settle(wait).await;
        // The device's task has finished the job, though both owners still exist.
        assert_eq!((b.node.device.object_count(), b.pool.available()), (before, End::BUFFERS));
        assert_eq!((echo.calls.load(Ordering::Relaxed), cq.arm(Arm::Next)), (calls + 1, Err(Error::Stale)));
        assert_eq!(peer.post_send([SendRequest::send(())]).unwrap_err().cause, Refusal::Stale);
        assert_eq!(peer.destroy(wait).await.unwrap().count(), 0);
    });
}

#[test]
fn o7_dropping_retires_in_any_order() {
    with_ends(async |wait, pair, a, _| {
        let census = || {
            (pair.sim.fabric(|fabric| fabric.objects(a.node.function.card())), a.node.function.machine().live_bytes())
        };
        let before = census();
        let end = End::new(wait, a.node).await;
        let (qp, peer) = end.connect(wait, &end, QpKind::Rc).await;
        let (qp, peer, region, buffer) =
            (qp.into_static(), peer.into_static(), end.region(wait, 1).await.into_static(), end.buffer());
        qp.post_receive([end.buffer()]).unwrap();
        drop(end);
        pair.settle(wait).await;
        assert_eq!(census().0.cqs, before.0.cqs + 1);
        drop((peer, region, qp));
        pair.settle(wait).await;
        assert_eq!(census().0, before.0);
        // The pool's memory lasts as long as its last buffer.
        assert!(census().1 > before.1);
        drop(buffer);
        pair.settle(wait).await;
        assert_eq!(census(), before);
    });
}

#[test]
fn o4_o8_what_a_leaked_pair_uses_stays_allocated_and_its_handler_stops() {
    with_ends(async |wait, pair, a, b| {
        let ((cq, echo), pool) = (echo_queue(wait, b).await, b.node.device.create_pool(wait, 1, 64).await.unwrap());
        let peer = b.qp_on(wait, &cq).await;
        let qp = a.qp(wait, QpKind::Rc).await;
        a.join(wait, *qp, b, *peer).await;
        peer.post_receive([pool.take().unwrap()]).unwrap();
        std::mem::forget(peer);
        assert_eq!((cq.destroy(wait).await, pool.destroy(wait).await), (Err(Error::InUse), Err(Error::InUse)));
        // The card now writes the buffer and the queue. Had either been freed, the model would fail the run.
        qp.post_send([SendRequest::send(Inline(b"anyone there?"))]).unwrap();
        a.outcome(wait).await.unwrap();
        pair.settle(wait).await;
        assert_eq!(echo.calls.load(Ordering::Relaxed), 0);
    });
}

#[test]
fn o7_retiring_a_completion_queue_that_is_in_use_ends_the_wait_for_it() {
    with_ends(async |wait, pair, a, _| {
        let _user = a.qp(wait, QpKind::Rc).await;
        let (cq, ended) = (*a.cq, leak(AtomicUsize::new(0)));
        pair.sim.spawn(async move |wait| {
            assert_eq!(cq.next(wait).await.err(), Some(Error::Stale));
            ended.store(1, Ordering::Relaxed);
        });
        pair.settle(wait).await;
        cq.retire();
        pair.settle(wait).await;
        assert_eq!(ended.load(Ordering::Relaxed), 1);
    });
}
