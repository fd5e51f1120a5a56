//! Unreliable datagrams and multicast.

use bareib_verbs::wire::Grh;
use bareib_verbs::{
    Address, Destination, Error, Gid, GlobalRoute, Inline, Lid, Outcome, QKey, QpAttributes, QpKind, QpState, Qpn,
    ReceiveRequest, Refusal, Resource, SendRequest, Status,
};

use crate::fixture::{End, PORT, with_ends};

fn destination(from: &End, address: Address, qpn: Qpn) -> Destination {
    Destination::new(from.node.device.address_handle(address).unwrap(), qpn, End::QKEY)
}

fn group(number: u8) -> Gid {
    format!("ff12:401b:ffff::{number:x}").parse().unwrap()
}

#[test]
fn a_datagram_names_its_sender_and_can_be_answered() {
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = a.connect(wait, b, QpKind::Ud).await;
        for global in
            [None, Some(GlobalRoute { destination: b.node.port().gid(), flow_label: 77, ..Default::default() })]
        {
            peer.post_receive([b.buffer()]).unwrap();
            qp.post_receive([a.buffer()]).unwrap();
            let there =
                destination(a, Address { global, service_level: 3, ..b.node.address() }, peer.number().unwrap());
            qp.post_send([SendRequest::send_with_immediate(a.filled(b"ping"), 9).to(&there)]).unwrap();
            assert_eq!(a.outcome(wait).await, Ok(Outcome::Sent));

            let mut completion = b.next(wait).await;
            let (got, buffer) = (completion.received().unwrap(), completion.buffers.pop().unwrap());
            assert_eq!((&buffer[Grh::SIZE..], got.immediate), (&b"ping"[..], Some(9)));
            let from = got.source;
            assert_eq!((from.qpn, from.lid, from.service_level), (qp.number().unwrap(), a.node.port().lid, 3));
            let handle = b.node.device.reply_handle(PORT, &from, &Grh::read(&buffer).unwrap()).unwrap();
            let route = handle.address().global.map(|route| (route.destination, route.flow_label));
            assert_eq!(route, global.map(|_| (a.node.port().gid(), 77)));

            peer.post_send([SendRequest::send(Inline(b"pong")).to(&Destination::new(handle, from.qpn, End::QKEY))])
                .unwrap();
            assert_eq!(b.outcome(wait).await, Ok(Outcome::Sent));
            assert_eq!(&a.message(wait).await[Grh::SIZE..], b"pong");
        }
    });
}

#[test]
fn a_wrong_qkey_is_dropped_and_counted() {
    with_ends(async |wait, pair, a, b| {
        let (qp, peer) = a.connect(wait, b, QpKind::Ud).await;
        peer.post_receive([b.buffer()]).unwrap();
        let wrong = Destination { qkey: QKey(1), ..destination(a, b.node.address(), peer.number().unwrap()) };
        qp.post_send([SendRequest::send(()).to(&wrong)]).unwrap();
        pair.settle(wait).await;
        assert!(b.cq.poll().is_none());
        let device = b.node.device;
        assert_eq!(device.query_port(wait, PORT).await.unwrap().qkey_violations, 1);
    });
}

#[test]
fn only_a_datagram_has_a_destination() {
    with_ends(async |wait, _, a, b| {
        let ((datagram, _), (connected, _)) =
            (a.connect(wait, b, QpKind::Ud).await, a.connect(wait, b, QpKind::Rc).await);
        let there = destination(a, b.node.address(), Qpn(5));
        assert_eq!(datagram.post_send([SendRequest::send(())]).unwrap_err().cause, Refusal::BadDestination);
        assert_eq!(connected.post_send([SendRequest::send(()).to(&there)]).unwrap_err().cause, Refusal::BadDestination);
    });
}

#[test]
fn a_failed_datagram_stops_only_the_send_queue_until_it_is_restarted() {
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = a.connect(wait, b, QpKind::Ud).await;
        let there = destination(a, b.node.address(), peer.number().unwrap());
        qp.post_send([SendRequest::send(a.buffer()).to(&there), SendRequest::send(()).to(&there)]).unwrap();
        assert_eq!((a.outcome(wait).await, a.outcome(wait).await), (Err(Status::LocalLength), Err(Status::Flushed)));
        assert_eq!((qp.state(), qp.query(wait).await.unwrap().state), (Ok(QpState::Sqe), QpState::Sqe));
        qp.modify(wait, &QpAttributes::to(QpState::Rts)).await.unwrap();
        peer.post_receive([b.buffer()]).unwrap();
        qp.post_send([SendRequest::send(Inline(b"again")).to(&there)]).unwrap();
        assert_eq!(&b.message(wait).await[Grh::SIZE..], b"again");
    });
}

#[test]
fn a_flushed_receive_tells_that_a_long_datagram_has_broken_its_queue_pair() {
    with_ends(async |wait, _, a, b| {
        let (qp, peer) = a.connect(wait, b, QpKind::Ud).await;
        let (there, region) = (destination(a, b.node.address(), peer.number().unwrap()), b.region(wait, 64).await);
        let short = [region.span(..).unwrap()];
        peer.post_receive([ReceiveRequest::new(&short), ReceiveRequest::new(&short)]).unwrap();
        qp.post_send([SendRequest::send(a.filled(&[0; 100])).to(&there)]).unwrap();
        assert_eq!((b.outcome(wait).await, b.outcome(wait).await), (Err(Status::LocalLength), Err(Status::Flushed)));
        assert_eq!(peer.state(), Ok(QpState::Error));
    });
}

#[test]
fn every_member_of_every_group_gets_its_datagrams_until_it_leaves() {
    with_ends(async |wait, pair, a, _| {
        let (sender, first) = a.connect(wait, a, QpKind::Ud).await;
        let (second, _) = a.connect(wait, a, QpKind::Ud).await;
        // As many groups as the table's hash has places, so some collide.
        for number in 0..16 {
            first.attach_multicast(wait, group(number)).await.unwrap();
        }
        assert_eq!(first.attach_multicast(wait, group(16)).await, Err(Error::Exhausted(Resource::MulticastGroups)));
        second.attach_multicast(wait, group(5)).await.unwrap();
        second.attach_multicast(wait, group(5)).await.unwrap();
        for number in (0..16).step_by(2) {
            first.detach_multicast(wait, group(number)).await.unwrap();
        }
        assert!(matches!(first.detach_multicast(wait, group(0)).await, Err(Error::Invalid(_))));

        for member in [*first, *second] {
            member.post_receive((0..16).map(|_| a.buffer())).unwrap();
        }
        for number in 0..16 {
            let global = Some(GlobalRoute { destination: group(number), ..Default::default() });
            let all = destination(a, Address { global, ..Address::new(PORT, Lid::FIRST_MULTICAST) }, Qpn::MULTICAST);
            sender.post_send([SendRequest::send(Inline(&[number])).to(&all).unsignalled()]).unwrap();
            pair.settle(wait).await;
            let reached: Vec<_> = std::iter::from_fn(|| a.cq.poll()).map(|completion| completion.qp).collect();
            assert_eq!(reached.len(), usize::from(number % 2 + u8::from(number == 5)), "group {number}");
            assert_eq!((reached.contains(&first), reached.contains(&second)), (number % 2 == 1, number == 5));
        }
        let groups = || pair.sim.fabric(|fabric| fabric.objects(a.node.function.card()).groups);
        first.destroy(wait).await.unwrap();
        assert_eq!(groups(), 1);
        second.destroy(wait).await.unwrap();
        assert_eq!(groups(), 0);
    });
}
