//! The messages, across the fabric.

use bareib_cm::rdma::{DATAGRAM_QKEY, PortSpace};
use bareib_cm::wire::{Kind, Rep, Req};
use bareib_cm::{Connect, Event, Listen, Offer, Resolution, Resolve};
use bareib_emu::{PacketFaults, Verdict};
use bareib_mad::PathQuery;
use bareib_verbs::time::Duration;
use bareib_verbs::{Destination, QpAttributes, QpKind, SendRequest};
use embassy_futures::join::join;

use super::{Client, Echo, SERVICE, Tap, call, establish, left_over, must};
use crate::fixture::{End, PORT, pattern, with_ends, with_pair};

#[test]
fn p1_rc_and_uc_connect_carry_data_both_ways_and_disconnect() {
    with_ends(async |wait, pair, a, b| {
        let path = pair.b.cm.agent().path(wait, PORT, &PathQuery::to(pair.a.port().gid())).await.unwrap();
        let listener = pair.a.cm.listen(Listen::new(SERVICE)).unwrap();
        for kind in [QpKind::Rc, QpKind::Uc] {
            let (qp, peer) = (b.qp(wait, kind).await, a.qp(wait, kind).await);
            let answer = async {
                let (passive, request) = listener.next_request(wait).await.unwrap();
                assert_eq!(request.message.private_data(), [1; 92]);
                assert!(passive.accept_and_wait(wait, *peer, &Offer::new(&[2; 196])).await.unwrap().is_some());
                passive
            };
            let connect = Connect::new(SERVICE, path).with_private_data(&[1; 92]);
            let (active, passive) = join(pair.b.cm.connect(wait, *qp, &connect), answer).await;
            let (active, reply) = active.unwrap();
            assert_eq!(reply.private_data(), [2; 196]);

            for (from, sender, to, receiver) in [(b, &qp, a, &peer), (a, &peer, b, &qp)] {
                receiver.post_receive([to.buffer()]).unwrap();
                sender.post_send([SendRequest::send(from.filled(&pattern(9000)))]).unwrap();
                assert_eq!((to.message(wait).await, from.outcome(wait).await.is_ok()), (pattern(9000), true));
            }
            let ended = join(active.wait_for_disconnect(wait, *qp), passive.disconnect_and_wait(wait, *peer)).await;
            assert_eq!(ended, (Ok(()), Ok(())));
        }
        assert_eq!(left_over(wait, [pair.a, pair.b]).await, [1, 0]);
    });
}

#[test]
fn p1_a_resolved_service_takes_datagrams() {
    with_ends(async |wait, pair, a, b| {
        let (qp, peer) = a.connect(wait, b, QpKind::Ud).await;
        peer.modify(wait, &QpAttributes { qkey: Some(DATAGRAM_QKEY), ..QpAttributes::default() }).await.unwrap();
        peer.post_receive([b.buffer()]).unwrap();
        let service = PortSpace::UDP.service(7174);
        let _listener = pair.b.cm.listen(Listen::new(service)).unwrap();
        let asker = pair.a.cm.channel().create(pair.a.device.guid(), 0).unwrap();
        asker.resolve(&Resolve::new(service, call(&pair.a, &pair.b).path)).unwrap();

        let asked = pair.b.cm.channel().next(wait).await;
        assert_eq!(
            must!(asked.event, Event::ResolveRequest(request) => (request.port, request.lid)),
            (PORT, pair.a.port().lid)
        );
        asked.id.answer_resolve(&Resolution::found(peer.number().unwrap(), DATAGRAM_QKEY)).unwrap();
        let found = must!(asker.next_event(wait).await, Ok(Event::Resolved(reply)) => reply);
        let to = Destination::new(pair.a.device.address_handle(pair.b.address()).unwrap(), found.qpn(), found.qkey());
        qp.post_send([SendRequest::send(a.filled(b"found you")).to(&to)]).unwrap();
        assert!(b.message(wait).await.ends_with(b"found you"));
    });
}

#[test]
fn p1_a_device_connects_to_itself() {
    with_pair(async |wait, pair| {
        let _echo = Echo::start(pair.a, 4);
        Client::connect(wait, pair.a, &call(&pair.a, &pair.a)).await.unwrap().exchange(wait, &[b"myself"]).await;
    });
}

#[test]
fn p2_each_message_may_be_lost_once() {
    with_pair(async |wait, pair| {
        let (echo, mut seen) = (Echo::start(pair.b, 4), Vec::new());
        let tap = Tap::new(pair.sim, move |kind| {
            let verdict = if seen.contains(&kind) { Verdict::Pass } else { Verdict::Drop };
            seen.push(kind);
            verdict
        });
        let client = Client::connect(wait, pair.a, &call(&pair.a, &pair.b)).await.unwrap();
        assert_eq!(left_over(wait, [pair.a, pair.b]).await, [1, 2]);
        assert_eq!((echo.requests.get(), echo.sessions.get(), echo.established_by_data.get()), (1, 1, 0));
        client.disconnect(wait).await;
        assert_eq!((left_over(wait, [pair.a, pair.b]).await, echo.sessions.get()), ([0, 1], 0));
        assert_eq!([Kind::RTU, Kind::DREQ, Kind::DREP].map(|kind| tap.all(kind).len()), [2, 3, 2]);
    });
}

#[test]
fn p2_sessions_come_and_go_on_a_bad_wire() {
    with_pair(async |wait, pair| {
        let echo = Echo::start(pair.b, 4);
        let faults = PacketFaults {
            loss: 0.1,
            duplication: 0.2,
            reordering: 0.2,
            max_delay: Duration::from_millis(50),
            ..PacketFaults::default()
        };
        pair.sim.fabric(|fabric| fabric.set_packet_faults(faults));
        for _ in 0..40 {
            let client = Client::connect(wait, pair.a, &call(&pair.a, &pair.b)).await.unwrap();
            client.exchange(wait, &[b"one", b"two"]).await;
            client.disconnect(wait).await;
        }
        assert_eq!(left_over(wait, [pair.a, pair.b]).await, [0, 1]);
        assert_eq!((echo.requests.get(), echo.messages.borrow().len(), echo.sessions.get()), (40, 80, 0));
    });
}

#[test]
fn p2_timewait_ends_with_an_event() {
    with_ends(async |wait, pair, a, b| {
        let (qp, peer) = (a.qp(wait, QpKind::Rc).await, b.qp(wait, QpKind::Rc).await);
        let [active, passive] = establish(wait, (&pair.a, *qp), (&pair.b, *peer), &call(&pair.a, &pair.b)).await;
        drop(passive);
        active.wait_for_disconnect(wait, *qp).await.unwrap();
        let last = active.next_event(wait).await.unwrap();
        let last = if let Event::DisconnectRequest(_) = last { active.next_event(wait).await.unwrap() } else { last };
        assert_eq!(last, Event::TimewaitExit);
    });
}

#[test]
fn p4_f5_the_same_image_boots_twice_against_a_peer_that_kept_its_state() {
    with_pair(async |wait, pair| {
        let (echo, tap, mut node) = (Echo::start(pair.a, 4), Tap::passive(pair.sim), pair.b);
        for _ in 0..2 {
            node = crate::fixture::Node::start(wait, node.function.machine().reboot()[0]).await;
            node.device.wait_for_port(wait, PORT, crate::fixture::AMPLE).await.unwrap();
            let client = Client::connect(wait, node, &call(&node, &pair.a)).await.unwrap();
            client.exchange(wait, &[b"hello"]).await;
            std::mem::forget(client);
        }
        let requests = tap.all(Kind::REQ);
        let (before, after) = (requests[0], requests[requests.len() - 1]);
        let (first, second) = (Req(before.payload()), Req(after.payload()));
        assert_ne!(before.transaction(), after.transaction());
        assert_ne!(first.local_id(), second.local_id());
        assert_ne!(first.starting_psn(), second.starting_psn());
        assert_ne!(first.qpn(), second.qpn());
        assert_eq!((echo.sessions.get(), tap.all(Kind::REJ).len()), (2, 0));
    });
}

#[test]
fn a_shared_receive_queue_is_announced() {
    with_ends(async |wait, pair, a, b| {
        let (tap, srq) = (
            Tap::passive(pair.sim),
            b.pd.create_srq(wait, bareib_verbs::SrqConfig::new(End::SIZES.receive_depth)).await.unwrap(),
        );
        let peer =
            b.pd.create_qp(wait, bareib_verbs::QpConfig { srq: Some(&srq), ..b.config(QpKind::Rc) }).await.unwrap();
        let qp = a.qp(wait, QpKind::Rc).await;
        let _ids = establish(wait, (&pair.a, *qp), (&pair.b, *peer), &call(&pair.a, &pair.b)).await;
        let (request, reply) = (Req(tap.all(Kind::REQ)[0].payload()), Rep(tap.all(Kind::REP)[0].payload()));
        assert_eq!((request.shared_receive(), reply.shared_receive()), (false, true));
    });
}
