//! Identifiers whose events wait in a channel.

use bareib_cm::wire::Reason;
use bareib_cm::{Channel, ChannelStorage, Connect, Error, Event, Listen, Offer, Reject, State};
use bareib_mad::wire::Rate;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Access, AttributeMask, Guid, QpKind, QpState, ServiceId};

use super::{MOMENT, SERVICE, Told, ask, call, establish, left_over, must};
use crate::fixture::{Hca, Node, PORT, leak, with_ends};

fn channel_of<const N: usize>(node: &Node) -> &'static Channel<Hca> {
    let channel = leak(ChannelStorage::<Hca, N>::new()).open();
    channel.attach(node.cm).unwrap();
    channel
}

#[test]
fn u1_events_of_all_identifiers_keep_their_order() {
    with_ends(async |wait, pair, a, _| {
        let (channel, connect) = (channel_of::<8>(&pair.b), call(&pair.a, &pair.b));
        channel.create(pair.b.device.guid(), 0).unwrap().listen(Listen::new(SERVICE)).unwrap();
        assert!(channel.poll().is_none());
        let (first, second) = (ask(wait, a, &connect).await, ask(wait, a, &connect).await);
        drop((second, first));
        let _third = ask(wait, a, &connect).await;

        let mut seen = vec![channel.next(wait).await];
        seen.extend(std::iter::from_fn(|| channel.poll()));
        let story: Vec<_> = seen.iter().map(|queued| (queued.id, queued.event.listener().is_some())).collect();
        let (one, two, three) = (seen[0].id, seen[1].id, seen[4].id);
        assert_eq!(story, [(one, true), (two, true), (two, false), (one, false), (three, true)]);
    });
}

#[test]
fn u2_identifiers_are_made_by_guid_carry_a_value_and_keep_to_their_channel() {
    with_ends(async |wait, pair, a, _| {
        let (channel, other) = (channel_of::<2>(&pair.b), channel_of::<2>(&pair.b));
        for _ in 0..3 {
            assert_eq!(channel.create(Guid(1), 0), Err(Error::UnknownDevice(Guid(1))));
        }
        let listener = channel.create(pair.b.device.guid(), u64::MAX).unwrap();
        listener.listen(Listen::new(SERVICE)).unwrap();
        assert_eq!(
            (other.destroy(wait, listener), other.set_context(listener, 1)),
            (Err(Error::NotInChannel), Err(Error::NotInChannel))
        );

        let active = ask(wait, a, &call(&pair.a, &pair.b)).await;
        let request = channel.next(wait).await;
        channel.set_context(request.id, 5).unwrap();
        drop(active);
        assert_eq!((request.context, channel.next(wait).await.context, other.poll().is_none()), (u64::MAX, 5, true));
        assert_eq!(
            (channel.create(pair.b.device.guid(), 0), pair.b.cm.counters().identifiers),
            (Err(Error::ChannelFull(2)), 2)
        );
    });
}

#[test]
fn u3_destroy_counts_what_was_read_and_rejects_what_was_not() {
    with_ends(async |wait, pair, a, _| {
        let (channel, connect) = (channel_of::<8>(&pair.b), call(&pair.a, &pair.b));
        let listener = channel.create(pair.b.device.guid(), 0).unwrap();
        listener.listen(Listen::new(SERVICE)).unwrap();
        let (read, unread) = (ask(wait, a, &connect).await, ask(wait, a, &connect).await);
        let taken = channel.poll().unwrap().id;

        assert_eq!(channel.destroy(wait, listener), Ok(1));
        assert_eq!(must!(unread.0.next_event(wait).await, Ok(Event::Rejected(rej)) => rej.reason()), Reason::CONSUMER);
        assert_eq!((taken.state(), read.0.state()), (Ok(State::RequestReceived), Ok(State::RequestSent)));
        drop(read);
        pair.sim.sleep(wait, MOMENT).await;
        assert_eq!((taken.state(), channel.destroy(wait, taken)), (Ok(State::Closed), Ok(0)));
        assert_eq!((channel.poll().is_none(), channel.destroy(wait, taken)), (true, Err(Error::Stale)));

        let (channel, (refused, _qp)) = (pair.a.cm.channel(), unread);
        assert_eq!(channel.destroy(wait, refused.into_ref()), Ok(1));
    });
}

#[test]
fn u4_an_event_outlives_the_buffer_that_it_came_in() {
    with_ends(async |wait, pair, a, _| {
        let listener = pair.b.cm.listen(Listen::new(SERVICE)).unwrap();
        let (active, _qp) = ask(wait, a, &call(&pair.a, &pair.b).with_private_data(&[1; 92])).await;
        let (passive, request) = listener.next_request(wait).await.unwrap();
        passive.reject(&Reject { information: &[2; 72], ..Reject::consumer(&[3; 148]) }).unwrap();

        // More traffic than either side has receive buffers.
        let (other, elsewhere) =
            (a.qp(wait, QpKind::Rc).await, Connect { service: ServiceId(1), ..call(&pair.a, &pair.b) });
        for _ in 0..400 {
            pair.a.cm.connect(wait, *other, &elsewhere).await.unwrap_err();
        }
        let rej = must!(active.next_event(wait).await, Ok(Event::Rejected(rej)) => rej);
        assert_eq!((request.port, request.message.private_data()), (PORT, [1; 92]));
        assert_eq!((rej.information(), rej.private_data()), ([2; 72], [3; 148]));
    });
}

#[test]
fn u5_direct_and_queued_identifiers_give_attributes_that_the_card_takes() {
    with_ends(async |wait, pair, a, b| {
        let told = Told::new();
        let listener = pair.b.cm.create(told, 0).unwrap();
        listener.listen(Listen::new(SERVICE)).unwrap();
        let offer = Offer { responder_resources: 2, initiator_depth: 4, ..Offer::default() };
        let (queued, qp) = ask(wait, a, &Connect { offer, ..call(&pair.a, &pair.b) }).await;
        let init = AttributeMask::PORT | AttributeMask::PKEY_INDEX | AttributeMask::ACCESS;
        assert_eq!(queued.attributes(QpState::Init).map(|attributes| attributes.mask()), Ok(init));
        assert_eq!(queued.attributes(QpState::Rtr), Err(Error::WrongState(State::RequestSent)));

        let (direct, peer) =
            (must!(told.next(wait).await, (id, _, Event::Request(_)) => id), b.qp(wait, QpKind::Rc).await);
        direct.accept(*peer, &Offer::default()).unwrap();
        must!(queued.next_event(wait).await, Ok(Event::Reply(_)));
        for (id, qp) in [(*queued, &qp), (direct, &peer)] {
            id.move_qp(wait, **qp, &[QpState::Init, QpState::Rtr, QpState::Rts]).await.unwrap();
        }
        let (near, far) = (qp.query(wait).await.unwrap().attributes, peer.query(wait).await.unwrap().attributes);
        assert_eq!((near.remote_qpn, far.remote_qpn), (peer.number().ok(), qp.number().ok()));
        assert_eq!((near.send_psn, near.receive_psn), (far.receive_psn, far.send_psn));
        assert_eq!((near.initiator_depth, far.responder_resources, far.initiator_depth), (Some(4), Some(4), Some(2)));
    });
}

#[test]
fn u6_a_full_channel_drops_new_requests_and_loses_nothing_else() {
    with_ends(async |wait, pair, a, b| {
        let (channel, connect) = (channel_of::<2>(&pair.b), call(&pair.a, &pair.b));
        channel.create(pair.b.device.guid(), 0).unwrap().listen(Listen::new(SERVICE)).unwrap();
        let (known, _qp) = ask(wait, a, &connect).await;
        let (passive, peer) = (channel.poll().unwrap().id, b.qp(wait, QpKind::Rc).await);
        let (late, _late_qp) = ask(wait, a, &connect).await;
        assert_eq!((late.state(), channel.poll().is_none()), (Ok(State::RequestSent), true));

        passive.accept(*peer, &Offer::default()).unwrap();
        must!(known.next_event(wait).await, Ok(Event::Reply(_)));
        known.delay(20, &[]).and(known.confirm(&[])).and(known.load_alternate(&connect.path, &[])).unwrap();
        pair.sim.sleep(wait, MOMENT).await;
        assert_eq!(passive.answer_alternate(Default::default(), &[], &[]), Err(Error::Unread));
        known.disconnect(&[]).unwrap();
        pair.sim.sleep(wait, MOMENT).await;
        passive.disconnect(&[]).unwrap();
        pair.sim.sleep(wait, Duration::from_secs(2)).await;
        let events: Vec<_> = std::iter::from_fn(|| channel.poll()).map(|queued| queued.event).collect();
        use Event::*;
        must!(&events[..], [Delayed(_), Established(_), AlternateRequest(_), DisconnectRequest(_), TimewaitExit]);

        channel.destroy(wait, passive).unwrap();
        must!(channel.next(wait).await.event, Event::Request(_));
    });
}

#[test]
fn u6_closing_destroys_all_that_the_channel_owns() {
    with_ends(async |wait, pair, a, b| {
        let (qp, peer, connect) = (a.qp(wait, QpKind::Rc).await, b.qp(wait, QpKind::Rc).await, call(&pair.a, &pair.b));
        let [active, passive] = establish(wait, (&pair.a, *qp), (&pair.b, *peer), &connect).await;
        let listener = pair.b.cm.listen(Listen::new(SERVICE)).unwrap();
        let (unread, _qp) = ask(wait, a, &connect).await;

        pair.b.cm.channel().close(wait);
        assert_eq!((passive.state(), listener.state()), (Err(Error::Stale), Err(Error::Stale)));
        must!(active.next_event(wait).await, Ok(Event::DisconnectRequest(_)));
        must!(unread.next_event(wait).await, Ok(Event::Rejected(_)));
        assert_eq!((left_over(wait, [pair.b]).await, pair.b.cm.channel().poll().is_none()), ([0], true));
    });
}

#[test]
fn u5_the_attributes_keep_to_the_paths_rate_and_allow_what_the_transport_can_do() {
    with_ends(async |wait, pair, a, b| {
        for (kind, access) in [
            (QpKind::Rc, Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC),
            (QpKind::Uc, Access::REMOTE_WRITE),
        ] {
            let (qp, peer) = (a.qp(wait, kind).await, b.qp(wait, kind).await);
            let slow = Connect::new(SERVICE, call(&pair.a, &pair.b).path.with_rate(Rate::GBPS_2_5));
            for id in establish(wait, (&pair.a, *qp), (&pair.b, *peer), &slow).await {
                assert_eq!(id.attributes(QpState::Init).unwrap().access, Some(access));
                assert_eq!(id.attributes(QpState::Rtr).unwrap().address.unwrap().rate, Rate::GBPS_2_5);
            }
        }
    });
}

#[test]
fn u6_an_ignored_request_gives_its_room_back_and_comes_again() {
    with_ends(async |wait, pair, a, _| {
        let channel = channel_of::<2>(&pair.b);
        channel.create(pair.b.device.guid(), 0).unwrap().listen(Listen::new(SERVICE)).unwrap();
        let (active, _qp) = ask(wait, a, &call(&pair.a, &pair.b)).await;
        let first = channel.poll().unwrap();
        first.id.ignore().unwrap();
        assert_eq!(first.id.state(), Err(Error::Stale));

        let second = channel.next(wait).await;
        assert_ne!(second.id, first.id);
        assert_eq!((second.event, active.state()), (first.event, Ok(State::RequestSent)));
    });
}

#[test]
fn a_queued_event_prints_its_identifier_device_and_context() {
    with_ends(async |wait, pair, _, _| {
        let guid = pair.b.device.guid();
        let id = pair.b.cm.channel().create(guid, 7).unwrap().into_owner();
        pair.b.cm.stop(wait);
        assert_eq!(format!("{id:?}"), format!("identifier {:?} on {guid}", id.id()));
        assert_eq!(
            format!("{:?}", pair.b.cm.channel().poll().unwrap()),
            format!("{id:?} with context 7: DeviceRemoved")
        );
    });
}
