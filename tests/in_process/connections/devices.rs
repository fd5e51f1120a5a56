//! Several cards in one machine, and cards that go away.

use std::future::poll_fn;
use std::task::Poll;

use bareib_cm::wire::{Reason, ResolveStatus};
use bareib_cm::{ChannelStorage, Error, Event, Failure, Listen, ManagerStorage, Resolve};
use bareib_emu::CardKind;
use bareib_emu::inprocess::Sim;
use bareib_verbs::{DeviceConfig, PortCapabilities, Registry, Unattended, Wait};

use super::{Client, Echo, SERVICE, Told, call, must};
use crate::fixture::{AMPLE, Hca, Node, PORT, claim, for_each_card, leak, manage, masked, open, trio};

/// A client's machine, and a server's with two cards, on one switch.
async fn client_and_server(wait: Wait, sim: &Sim, kind: CardKind) -> [Node; 3] {
    let server = sim.add_machine();
    trio(wait, sim, [sim.add_card(kind), server.add_card(kind), server.add_card(kind)]).await
}

#[test]
fn every_port_tells_the_subnet_that_it_takes_connections() {
    for_each_card(async |wait, sim, kind| {
        let device = Node::start(wait, sim.add_card(kind)).await.device;
        for port in device.capabilities().unwrap().ports() {
            let services = device.query_port(wait, port).await.unwrap().capabilities;
            assert!(services.contains(PortCapabilities::CONNECTION_MANAGEMENT), "port {port}");
        }
    });
}

#[test]
fn b2_a_service_listens_on_two_devices_but_only_once_on_each() {
    for_each_card(async |wait, sim, kind| {
        let [client, first, second] = client_and_server(wait, sim, kind).await;
        let echoes = [Echo::start(first, 4), Echo::start(second, 4)];
        let overlap = first.cm.listen(Listen { mask: !0xff, ..Listen::new(SERVICE) });
        assert_eq!(must!(overlap, Err(Error::ServiceTaken { service, .. }) => service), SERVICE);

        Client::connect(wait, client, &call(&client, &second)).await.unwrap().exchange(wait, &[b"two"]).await;
        Client::connect(wait, client, &call(&client, &first)).await.unwrap().exchange(wait, &[b"one"]).await;
        assert_eq!(echoes.map(|echo| echo.messages.take()), [[b"one"], [b"two"]]);
    });
}

#[test]
fn b3_a_request_matches_only_listeners_of_the_device_that_it_reached() {
    for_each_card(async |wait, sim, kind| {
        let [client, first, second] = client_and_server(wait, sim, kind).await;
        let (echo, connect) = (Echo::start(first, 4), call(&client, &second));
        let failure = Client::connect(wait, client, &connect).await.err();
        assert_eq!(must!(failure, Some(Failure::Rejected(rej)) => rej.reason()), Reason::INVALID_SERVICE_ID);

        let asker = client.cm.channel().create(client.device.guid(), 0).unwrap();
        asker.resolve(&Resolve::new(SERVICE, connect.path)).unwrap();
        assert_eq!(
            must!(asker.next_event(wait).await, Ok(Event::Resolved(reply)) => reply.status()),
            ResolveStatus::UNSUPPORTED
        );
        assert_eq!(echo.requests.get(), 0);
    });
}

#[test]
fn b5_removal_ends_one_devices_identifiers_and_leaves_the_others() {
    for_each_card(async |wait, sim, kind| {
        let [client, first, second] = client_and_server(wait, sim, kind).await;
        let (registry, channel, told) =
            (Registry::<Hca>::new(), leak(ChannelStorage::<Hca, 4>::new()).open(), Told::new());
        for node in [first, second] {
            registry.add(wait, node.device).unwrap();
            registry.register(wait, node.cm).unwrap();
            channel.attach(node.cm).unwrap();
        }
        let echoes = [Echo::start(first, 4), Echo::start(second, 4)];
        let _lost = Client::connect(wait, client, &call(&client, &first)).await.unwrap();
        let kept = Client::connect(wait, client, &call(&client, &second)).await.unwrap();
        let direct = [first, second].map(|node| node.cm.create(told, 1).unwrap());
        let queued = [first, second].map(|node| channel.create(node.device.guid(), 2).unwrap());

        registry.remove(wait, first.device);
        assert_eq!(told.take(), [(*direct[0], 1, Event::DeviceRemoved)]);
        let removal = channel.poll().unwrap();
        assert_eq!((removal.id, removal.event, channel.poll().is_none()), (queued[0], Event::DeviceRemoved, true));
        assert_eq!(first.cm.create(told, 0).err(), Some(Error::DeviceRemoved));
        kept.exchange(wait, &[b"still here"]).await;
        channel.close(wait);
        drop(direct);
        assert_eq!(super::left_over(wait, [first]).await, [0]);
        assert_eq!(echoes.map(|echo| echo.sessions.get()), [0, 1]);
    });
}

#[test]
fn b5_a_card_that_fails_ends_its_identifiers_and_serves_again_once_reopened() {
    for_each_card(async |wait, sim, kind| {
        let (function, peer) = (sim.add_card(kind), Node::start(wait, sim.add_card(CardKind::ConnectX3)).await);
        let (device, events) = open(wait, function).await;
        let (storage, told) = (leak(ManagerStorage::<Hca>::new()), Told::new());
        let node = Node { function, device, events, cm: storage.start(wait, device).await.unwrap() };
        function.machine().spawn(async move |wait| node.cm.run(wait).await);
        let spare = bareib_verbs::PortNumber(2);
        sim.fabric(|fabric| fabric.add_cable(peer.function.card().port(spare.0), function.card().port(1))).unwrap();

        let id = node.cm.create(told, 0).unwrap();
        sim.fabric(|fabric| fabric.fail_card(function.card()));
        assert_eq!(told.next(wait).await, (*id, 0, Event::DeviceRemoved));
        device.close(wait).await;
        device.open(wait, DeviceConfig::default(), &Unattended).await.unwrap();
        storage.start(wait, device).await.unwrap();

        manage(wait, node, &[(node, PORT), (peer, spare)]).await;
        device.wait_for_port(wait, PORT, AMPLE).await.unwrap();
        let _echo = Echo::start(node, 4);
        let connect = bareib_cm::Connect::new(SERVICE, super::path_between(&peer, spare, &node, PORT));
        Client::connect(wait, peer, &connect).await.unwrap().exchange(wait, &[b"again"]).await;
        assert_eq!(told.take(), []);
    });
}

#[test]
fn a_start_of_the_manager_that_is_dropped_at_any_wait_can_be_made_again() {
    for_each_card(async |wait, sim, kind| {
        let device = claim(sim.add_card(kind));
        device.open(wait, DeviceConfig::default(), &Unattended).await.unwrap();
        let storage = leak(ManagerStorage::<Hca>::new());
        for waits in 1.. {
            let (mut start, mut left) = (Box::pin(storage.start(wait, device)), waits);
            let outcome = poll_fn(|context| match masked(|| start.as_mut().poll(context)) {
                Poll::Pending if left > 1 => {
                    left -= 1;
                    Poll::Pending
                }
                Poll::Pending => Poll::Ready(None),
                Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
            });
            if let Some(outcome) = outcome.await {
                return assert_eq!((outcome.err(), waits > 10), (None, true));
            }
            drop(start);
            device.reap(wait).await;
            assert_eq!(device.object_count(), 0, "after {waits} waits");
        }
    });
}
