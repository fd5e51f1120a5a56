//! Shared receive queues.

use bareib_emu::Verdict;
use bareib_mlx4_layout::EventType;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{
    Qp, QpAttributes, QpConfig, QpEvent, QpKind, QpState, ReceiveRequest, Refusal, SendRequest, Srq, SrqConfig,
    SrqEvent, Wait,
};

use crate::fixture::{End, Hca, QpEvents, SrqEvents, pattern, with_ends};

/// A queue pair of `a`, and its peer of `b` that receives through `srq`.
async fn connect_shared<'a>(
    wait: Wait,
    a: &'a End,
    b: &'a End,
    srq: &'a Srq<'a, Hca>,
    handler: &'static QpEvents,
) -> (Qp<'a, Hca>, Qp<'a, Hca>) {
    let peer = b.pd.create_qp(wait, QpConfig { srq: Some(srq), handler, ..b.config(QpKind::Rc) }).await.unwrap();
    let qp = a.qp(wait, QpKind::Rc).await;
    a.join(wait, *qp, b, *peer).await;
    (qp, peer)
}

#[test]
fn several_pairs_take_from_one_queue_round_and_round() {
    with_ends(async |wait, _, a, b| {
        let (srq, events) = (b.pd.create_srq(wait, SrqConfig::new(7)).await.unwrap(), QpEvents::new());
        let pairs = [connect_shared(wait, a, b, &srq, events).await, connect_shared(wait, a, b, &srq, events).await];
        assert_eq!(pairs[0].1.post_receive([b.buffer()]).unwrap_err().cause, Refusal::SharedReceive);
        let refused = srq.post_receive((0..8).map(|id| ReceiveRequest::new(b.buffer()).id(id))).unwrap_err();
        assert_eq!((refused.posted, refused.cause, srq.receive_room()), (7, Refusal::QueueFull, 0));
        for round in 0..100 {
            let (qp, peer) = &pairs[round % 3 % 2];
            qp.post_send([SendRequest::send(a.filled(&pattern(round)))]).unwrap();
            let got = b.next(wait).await;
            assert_eq!((got.qp, got.id), (**peer, round as u64));
            assert!(got.buffers.slices().eq([pattern(round)]));
            srq.post_receive([ReceiveRequest::new(got.buffers).id(round as u64 + 7)]).unwrap();
            a.outcome(wait).await.unwrap();
        }
        drop(pairs);
        assert_eq!(srq.destroy(wait).await.unwrap().count(), 7);
    });
}

#[test]
fn o6_the_limit_event_comes_once_for_each_arming() {
    with_ends(async |wait, pair, a, b| {
        let events = SrqEvents::new();
        let srq = b.pd.create_srq(wait, SrqConfig { handler: events, ..SrqConfig::new(8) }).await.unwrap();
        let (qp, _peer) = connect_shared(wait, a, b, &srq, QpEvents::new()).await;
        srq.post_receive((0..8).map(|_| b.buffer())).unwrap();
        srq.arm(wait, 5).await.unwrap();
        for (left, raised) in [(7, false), (6, false), (5, false), (4, true), (3, false)] {
            qp.post_send([SendRequest::send(())]).unwrap();
            pair.settle(wait).await;
            let seen: Vec<_> = events.take().into_iter().map(|(srq, event)| (srq, event.kind)).collect();
            assert_eq!(seen, Vec::from_iter(raised.then_some((*srq, SrqEvent::LimitReached))), "with {left} left");
        }
    });
}

#[test]
fn o6_a_pair_in_error_says_when_it_has_left_the_shared_queue() {
    with_ends(async |wait, _, a, b| {
        let (srq, events) = (b.pd.create_srq(wait, SrqConfig::new(8)).await.unwrap(), QpEvents::new());
        let (_qp, peer) = connect_shared(wait, a, b, &srq, events).await;
        peer.modify(wait, &QpAttributes::to(QpState::Error)).await.unwrap();
        events.expect(wait, *peer, QpEvent::LastRequestReached).await;
    });
}

#[test]
fn f11_a_pair_destroyed_under_load_returns_every_buffer_however_its_last_event_comes() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Last {
        Early,
        Late,
        Never,
    }
    with_ends(async |wait, pair, a, b| {
        let (card, srq) = (b.node.function.card(), b.pd.create_srq(wait, SrqConfig::new(16)).await.unwrap());
        let on_card = || pair.sim.fabric(|fabric| fabric.objects(card).qps);
        let withhold = |event_type| pair.sim.fabric(|fabric| fabric.withhold_events(card, event_type));
        let before = (on_card(), b.node.device.object_count());
        for last in [Last::Early, Last::Late, Last::Never] {
            let events = QpEvents::new();
            let (qp, peer) = connect_shared(wait, a, b, &srq, events).await;
            srq.post_receive((0..srq.receive_room()).map(|_| b.buffer())).unwrap();
            // Three messages arrive whole, and the fourth stops half-way, holding its buffer.
            let mut packets = 0;
            let sender = a.node.function.card().port(1);
            pair.sim.fabric(|fabric| {
                fabric.set_filter(move |from, packet| {
                    packets += usize::from(from == sender && packet.mad().is_none());
                    if packets > 14 && packet.mad().is_none() { Verdict::Drop } else { Verdict::Pass }
                });
            });
            qp.post_send((0..8).map(|_| SendRequest::send(a.filled(&[0; 4096])))).unwrap();
            pair.settle(wait).await;
            match last {
                Last::Early => {
                    peer.modify(wait, &QpAttributes::to(QpState::Error)).await.unwrap();
                    events.expect(wait, *peer, QpEvent::LastRequestReached).await;
                }
                Last::Late | Last::Never => drop(withhold(Some(EventType::LAST_WQE_REACHED))),
            }
            let release = async {
                pair.sim.sleep(wait, Duration::from_millis(20)).await;
                let withheld = withhold(None);
                assert_eq!(withheld.len(), usize::from(last != Last::Early));
                if last == Last::Late {
                    pair.sim.fabric(|fabric| fabric.raise_event(card, withheld[0]));
                }
            };
            let (buffers, ()) = embassy_futures::join::join(peer.destroy(wait), release).await;
            assert_eq!(buffers.unwrap().count(), 4, "{last:?}");
            assert_eq!((on_card(), b.node.device.object_count()), before);
            assert_eq!((srq.receive_room(), b.pool.available(), events.take()), (4, End::BUFFERS - 12, vec![]));
        }
        assert_eq!(srq.destroy(wait).await.unwrap().count(), 12);
    });
}
