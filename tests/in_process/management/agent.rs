//! What QP0 and QP1 answer.

use bareib_mad::wire::*;
use bareib_mad::{DirectedRoute, Error, PathQuery, Peer};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Destination, DeviceEvent, Gid, Lid, PortEvent, QKey, QpAttributes, QpKind, Qpn, SendRequest};
use embassy_futures::join::join;
use embassy_futures::select::select;

use super::RETRY;
use crate::connections::{Client, Echo, call};
use crate::fixture::{
    AMPLE, Node, PORT, Recorder, back_to_back, for_each_card, manage, managed, pattern, set_own, with_ends, with_pair,
};

const MOMENT: Duration = Duration::from_millis(10);

fn across(method: Method, attribute: SmpAttribute, data: [u8; 64]) -> Mad {
    DirectedRoute::default().then(PORT).unwrap().request(method, attribute, 0, data)
}

#[test]
fn f6_a_port_with_no_lid_answers_and_becomes_active_when_a_manager_comes_late() {
    for_each_card(async |wait, sim, kind| {
        let (a, b, _) = back_to_back(wait, sim, kind).await;
        let waiting = b.cm.agent().path(wait, PORT, &PathQuery::to(a.port().gid())).await.unwrap_err();
        assert_eq!(waiting.to_string(), "port 1 has a link, but no subnet manager has activated it");
        sim.sleep(wait, AMPLE).await;

        let ask = across(Method::GET, SmpAttribute::NODE_INFO, [0; 64]);
        let answer = a.cm.agent().request(wait, &Peer::directed(PORT), &ask, RETRY).await.unwrap();
        assert_eq!((NodeInfo(Smp(answer.0).data()).node_guid(), b.port().lid), (b.device.guid(), Lid(0)));
        assert_eq!(b.cm.agent().counters().sent, 1);
        manage(wait, a, &[(a, PORT), (b, PORT)]).await;
    });
}

#[test]
fn f6_a_manager_that_starts_first_finds_the_node_promptly() {
    for_each_card(async |wait, sim, kind| {
        let cards = [sim.add_card(kind), sim.add_card(kind)];
        sim.fabric(|fabric| fabric.add_cable(cards[0].card().port(1), cards[1].card().port(1))).unwrap();
        let a = Node::start(wait, cards[0]).await;
        managed(wait, a, async |_| {
            sim.sleep(wait, AMPLE).await;
            let b = Node::start(wait, cards[1]).await;
            b.device.wait_for_port(wait, PORT, Duration::from_millis(500)).await.unwrap();
        })
        .await;
    });
}

#[test]
fn f6_a_flood_on_qp0_does_not_stop_traffic_or_the_agent() {
    for_each_card(async |wait, sim, kind| {
        let (a, b, _) = back_to_back(wait, sim, kind).await;
        manage(wait, a, &[(a, PORT), (b, PORT)]).await;
        let (_echo, ask) = (Echo::start(b, 4), across(Method::GET, SmpAttribute::PORT_INFO, [0; 64]));
        let flood = async {
            for _ in 0..3000 {
                a.cm.agent().send(wait, &Peer::directed(PORT), &ask).await.unwrap();
            }
        };
        let work = async {
            let client = Client::connect(wait, a, &call(&a, &b)).await.unwrap();
            for _ in 0..50 {
                client.exchange(wait, &[&pattern(16_000)[..]; 4]).await;
            }
        };
        join(flood, work).await;
        assert!(b.cm.agent().counters().overflowed > 0);
        let answer = a.cm.agent().request(wait, &Peer::directed(PORT), &ask, RETRY).await.unwrap();
        assert_eq!(PortInfo(Smp(answer.0).data()).lid(), b.port().lid);
    });
}

#[test]
fn f7_failover_then_a_new_lid_then_a_new_prefix() {
    for_each_card(async |wait, sim, kind| {
        let (a, b, _) = back_to_back(wait, sim, kind).await;
        manage(wait, a, &[(a, PORT), (b, PORT)]).await;
        let _echo = Echo::start(b, 4);
        let client = Client::connect(wait, a, &call(&a, &b)).await.unwrap();
        let changes = || {
            b.events.take().into_iter().map(|event| match event {
                DeviceEvent::Port(PORT, change) => change,
                other => panic!("{other:?}"),
            })
        };
        assert_eq!(changes().next_back(), Some(PortEvent::Active));

        let traffic = async {
            loop {
                client.exchange(wait, &[b"during"]).await;
                sim.sleep(wait, Duration::from_micros(100)).await;
            }
        };
        select(traffic, manage(wait, b, &[])).await;
        let mut failover: Vec<_> = changes().collect();
        failover.sort_by_key(|change| *change as u8);
        assert_eq!((failover, a.port().sm_lid), (vec![PortEvent::SmChange, PortEvent::ClientReregister], b.port().lid));

        let ask = across(Method::GET, SmpAttribute::PORT_INFO, [0; 64]);
        let info =
            PortInfo(Smp(a.cm.agent().request(wait, &Peer::directed(PORT), &ask, RETRY).await.unwrap().0).data());
        let moved = info.with_state(Default::default()).with_physical_state(Default::default()).with_lid(Lid(77));
        for (info, event) in
            [(moved, PortEvent::LidChange), (moved.with_gid_prefix(0xfec0 << 48), PortEvent::GidChange)]
        {
            let set = across(Method::SET, SmpAttribute::PORT_INFO, info.0);
            a.cm.agent().request(wait, &Peer::directed(PORT), &set, RETRY).await.unwrap();
            sim.sleep(wait, MOMENT).await;
            assert_eq!(changes().collect::<Vec<_>>(), [event]);
            let connect = call(&a, &b);
            assert_eq!(
                (connect.path.destination_lid(), connect.path.destination_gid()),
                (Lid(77), Gid::new(info.gid_prefix(), b.port().guid))
            );
            Client::connect(wait, a, &connect).await.unwrap().exchange(wait, &[b"after"]).await;
        }
    });
}

#[test]
fn the_firmware_answers_by_lid_and_for_its_counters() {
    with_pair(async |wait, pair| {
        let (agent, to) = (pair.a.cm.agent(), Peer::general(PORT, pair.b.port().lid));
        pair.b.device.set_description(wait, "storage").await.unwrap();
        let ask = Mad::smp(Method::GET, SmpAttribute::NODE_DESCRIPTION, 0);
        let answer = agent.request(wait, &Peer { qpn: Qpn::SMI, ..to }, &ask, RETRY).await.unwrap();
        assert_eq!(Smp(answer.0).data(), fill(b"storage"));

        let ask = request(Class::PERFORMANCE, 1, Method::GET, PerformanceAttribute::PORT_COUNTERS.0);
        let ask = Mad(PerformanceMad(ask.0).with_data(fill(PortCounters::new().with_port(PORT))).0);
        let answer = agent.request(wait, &to, &ask, RETRY).await.unwrap();
        assert!(PortCounters(fill(PerformanceMad(answer.0).data())).receive_packets() > 0);
    });
}

#[test]
fn a_class_goes_to_its_handler_and_without_one_is_refused() {
    with_pair(async |wait, pair| {
        let (to, ask) = (Peer::general(PORT, pair.b.port().lid), request(Class::DEVICE, 1, Method::GET, 0x10));
        let refusal = pair.a.cm.agent().request(wait, &to, &ask, RETRY).await.unwrap();
        assert_eq!((refusal.method(), refusal.status()), (Method::GET_RESPONSE, MadStatus::BAD_ATTRIBUTE));

        let (agent, handler) = (pair.b.cm.agent(), Recorder::<(Peer, Mad)>::new());
        agent.register(PORT, Class::DEVICE, handler).unwrap();
        assert_eq!(agent.register(PORT, Class::DEVICE, handler), Err(Error::ClassTaken(Class::DEVICE)));
        let serve = async {
            // The first try is left unanswered.
            let ((from, first), (_, second)) = (handler.next(wait).await, handler.next(wait).await);
            assert_eq!((from, first), (Peer::general(PORT, pair.a.port().lid), second));
            agent.reply(&from, &response(&first, MadStatus::OK));
        };
        let (answer, ()) = join(pair.a.cm.agent().request(wait, &to, &ask, RETRY), serve).await;
        assert_eq!(answer.map(|mad| mad.status()), Ok(MadStatus::OK));
        assert_eq!(
            pair.a.cm.agent().request(wait, &to, &ask, RETRY).await,
            Err(Error::TimedOut { class: Class::DEVICE, lid: to.lid })
        );
    });
}

#[test]
fn bad_datagrams_are_counted_and_cost_no_receive_buffer() {
    with_ends(async |wait, pair, a, b| {
        let (qp, _peer) = a.connect(wait, b, QpKind::Ud).await;
        qp.modify(wait, &QpAttributes { qkey: Some(QKey::GSI), ..QpAttributes::default() }).await.unwrap();
        let to = Destination::new(pair.a.device.address_handle(pair.b.address()).unwrap(), Qpn::GSI, QKey::GSI);
        let good = request(Class::CONNECTION, 2, Method::SEND, 0x14);
        let (future, misplaced) = (good.with_base_version(2), Mad::smp(Method::GET, SmpAttribute::NODE_INFO, 0));
        for bytes in [&good.0[..100], &[], &future.0, &misplaced.0, &good.0].repeat(100) {
            qp.post_send([SendRequest::send(a.filled(bytes)).to(&to)]).unwrap();
            a.outcome(wait).await.unwrap();
        }
        pair.sim.sleep(wait, MOMENT).await;
        assert_eq!((pair.b.cm.agent().counters().malformed, pair.b.cm.counters().unexpected), (400, 100));

        let _echo = Echo::start(pair.b, 4);
        Client::connect(wait, pair.a, &call(&pair.a, &pair.b)).await.unwrap().exchange(wait, &[b"alive"]).await;
    });
}

#[test]
fn a_datagram_that_is_too_long_does_not_silence_qp1() {
    with_ends(async |wait, pair, a, b| {
        let (qp, _peer) = a.connect(wait, b, QpKind::Ud).await;
        qp.modify(wait, &QpAttributes { qkey: Some(QKey::GSI), ..QpAttributes::default() }).await.unwrap();
        let to = Destination::new(pair.a.device.address_handle(pair.b.address()).unwrap(), Qpn::GSI, QKey::GSI);
        for len in [257, 1024, pair.a.port().mtu.bytes().unwrap()] {
            qp.post_send([SendRequest::send(a.filled(&pattern(len))).to(&to)]).unwrap();
            a.outcome(wait).await.unwrap();
        }
        let _echo = Echo::start(pair.b, 4);
        Client::connect(wait, pair.a, &call(&pair.a, &pair.b)).await.unwrap().exchange(wait, &[b"alive"]).await;
        assert!(pair.b.cm.agent().counters().failed > 0);
    });
}

#[test]
fn a_trap_from_the_firmware_goes_on_to_the_subnet_manager() {
    for_each_card(async |wait, sim, kind| {
        let (a, b, _) = back_to_back(wait, sim, kind).await;
        let manager = Recorder::<(Peer, Mad)>::new();
        a.cm.agent().register(PORT, Class::SUBNET, manager).unwrap();

        // Firmware raises a trap by sending it to its own QP0 from LID 0, and so does a port that has no LID.
        set_own(wait, b, SmpAttribute::PORT_INFO, PortInfo::new().with_sm_lid(Lid(9)).with_lid(Lid(8)).0).await;
        let trap = Mad::smp(Method::TRAP, SmpAttribute::NOTICE, 0).with_transaction(5);
        sim.fabric(|fabric| fabric.set_filter(|_, _| bareib_emu::Verdict::Delay(MOMENT)));
        a.cm.agent().send(wait, &Peer { qpn: Qpn::SMI, ..Peer::general(PORT, Lid(8)) }, &trap).await.unwrap();
        set_own(wait, a, SmpAttribute::PORT_INFO, PortInfo::new().with_lid(Lid(9)).0).await;
        let (from, forwarded) = manager.next(wait).await;
        assert_eq!((from.lid, forwarded), (Lid(8), trap));
    });
}
