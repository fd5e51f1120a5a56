//! IPoIB under the built-in subnet manager, as a neighbour sees it.

use std::net::Ipv4Addr;

use bareib_emu::CardKind;
use bareib_emu::inprocess::Sim;
use bareib_ipoib::wire::*;
use bareib_ipoib::{Error, Interface, Ipoib, State};
use bareib_mad::subnet::{Setback, Standing};
use bareib_mad::wire::{PortInfo, SmpAttribute};
use bareib_mad::{GroupQuery, SubnetManager};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::wire::Grh;
use bareib_verbs::{
    Destination, Guid, Inline, Lid, PKey, PortNumber, Psn, QpAttributes, QpKind, QpState, Qpn, SendRequest, Wait,
};
use embassy_futures::select::{Either, select};

use crate::fixture::{
    AMPLE, End, Hca, Node, PORT, all_active, back_to_back, leak, managed, set_own, set_pkeys, simulate, start_three,
    with_pair,
};
use crate::management::SWEEP;

const FIRST: Interface = Interface::new(PORT, Ipv4Addr::new(192, 0, 2, 1), 24);
const SECOND: Interface = Interface { port: PortNumber(2), address: Ipv4Addr::new(192, 0, 2, 2), ..FIRST };
const UP: State = State::Up { mtu: 2044 };
const MOMENT: Duration = Duration::from_millis(100);

/// Serves `interfaces` on `node` for as long as `work` takes.
async fn serving(wait: Wait, node: Node, interfaces: &[Interface], work: impl AsyncFnOnce(&Ipoib<Hca>)) {
    let ipoib = leak(Ipoib::new());
    let work = async {
        node.device.sleep(wait, SWEEP).await;
        work(ipoib).await;
    };
    if let Either::First(Err(error)) = select(ipoib.run(wait, node.cm.agent(), interfaces), work).await {
        panic!("IPoIB has stopped: {error}");
    }
}

fn states(ipoib: &Ipoib<Hca>) -> Vec<State> {
    ipoib.status().iter().map(|status| status.state).collect()
}

/// Broadcasts an ARP request from `port` of `node`, and gives the GUIDs of the ports that answer.
pub async fn who_has(wait: Wait, node: Node, port: PortNumber, interface: Interface) -> Vec<Guid> {
    let (end, device) = (End::new(wait, node).await, node.device);
    let group = node.cm.agent().join(wait, port, &GroupQuery::broadcast(interface.pkey)).await.unwrap();
    let (qp, to) = (end.qp(wait, QpKind::Ud).await, QpAttributes::to);
    let (pkey_index, qkey) = (device.find_pkey(port, interface.pkey), Some(group.qkey()));
    let init = QpAttributes { port: Some(port), pkey_index, qkey, ..to(QpState::Init) };
    for attributes in [init, to(QpState::Rtr), QpAttributes { send_psn: Some(Psn(0)), ..to(QpState::Rts) }] {
        qp.modify(wait, &attributes).await.unwrap();
    }
    qp.post_receive([end.buffer(), end.buffer()]).unwrap();

    let own = LinkAddress::new().with_qpn(qp.number().unwrap()).with_gid(device.port(port).unwrap().gid());
    let arp = Arp::of(ArpOperation::REQUEST).with_sender_link(own).with_target(interface.address.to_bits());
    let frame = [&FrameHeader::new().with_ether_type(EtherType::ARP).0[..], &arp.0].concat();
    let all = Destination::new(device.address_handle(group.address(port)).unwrap(), Qpn::MULTICAST, group.qkey());
    qp.post_send([SendRequest::send(Inline(&frame)).to(&all).unsignalled()]).unwrap();
    device.sleep(wait, MOMENT).await;
    let answers = std::iter::from_fn(|| end.cq.poll()?.buffers.pop());
    answers
        .map(|frame| Arp::read(&frame[Grh::SIZE + FrameHeader::SIZE..]).unwrap().sender_link().gid().guid())
        .collect()
}

#[test]
fn an_address_is_found_on_the_managers_port_and_on_another_also_after_a_link_flap() {
    with_pair(async |wait, pair| {
        for (server, asker, cable) in [(pair.a, pair.b, pair.cables[0]), (pair.b, pair.a, pair.cables[1])] {
            serving(wait, server, &[FIRST], async |ipoib| {
                assert_eq!(who_has(wait, asker, PORT, FIRST).await, [server.port().guid]);
                assert_eq!(who_has(wait, asker, PORT, SECOND).await, []);
                pair.sim.fabric(|fabric| fabric.unplug(cable));
                pair.sim.sleep(wait, SWEEP).await;
                assert_eq!(states(ipoib)[0].to_string(), format!("down: {}", bareib_verbs::Error::NoLink(PORT)));
                pair.sim.fabric(|fabric| fabric.replug(cable));
                pair.sim.sleep(wait, Duration::from_secs(1)).await;
                assert_eq!(who_has(wait, asker, PORT, FIRST).await, [server.port().guid]);
                assert_eq!((states(ipoib), ipoib.status()[0].counters.resolved), (vec![UP], 2));
            })
            .await;
        }
    });
}

/// Runs `test` on three nodes on a ring of switches, at both edges of the multicast masks, with no manager.
fn on_a_ring(test: impl AsyncFnOnce(Wait, &Sim, [Node; 3])) {
    simulate(async |wait, sim| {
        let cards = [(); 3].map(|()| sim.add_card(CardKind::default()));
        sim.fabric(|fabric| {
            let switches = [1, 2, 3].map(|number| fabric.add_switch(Guid(0x5000 + number), 36));
            for (n, outlet) in [(0, 15), (1, 16), (2, 36)] {
                fabric.add_cable(cards[n].card().port(1), switches[n].port(outlet)).unwrap();
                fabric.add_cable(switches[n].port(1), switches[(n + 1) % 3].port(32)).unwrap();
            }
        });
        let nodes = start_three(wait, cards).await;
        test(wait, sim, nodes).await;
    });
}

#[test]
fn it_waits_for_a_manager_and_joins_again_when_that_restarts_or_changes_its_lid() {
    on_a_ring(async |wait, sim, [manager, asker, server]| {
        serving(wait, server, &[FIRST], async |ipoib| {
            assert_eq!(states(ipoib), [State::Down(bareib_verbs::Error::NoSubnetManager(PORT).into())]);
            for lid in [None, None, Some(Lid(77))] {
                if let Some(lid) = lid {
                    set_own(wait, server, SmpAttribute::PORT_INFO, PortInfo::new().with_lid(lid).0).await;
                }
                managed(wait, manager, async |_| {
                    sim.sleep(wait, SWEEP).await;
                    assert_eq!(who_has(wait, asker, PORT, FIRST).await, [server.port().guid]);
                })
                .await;
            }
            assert_eq!(server.port().lid, Lid(77));
        })
        .await;
    });
}

#[test]
fn an_interface_follows_its_partition_through_the_table_of_keys() {
    on_a_ring(async |wait, sim, [manager, asker, server]| {
        let inside = Interface { pkey: PKey(0x8001), ..FIRST };
        let work = async |ipoib: &Ipoib<Hca>| {
            assert_eq!(states(ipoib), [UP, State::Down(bareib_mad::Error::NoPartition(inside.pkey))]);
            set_pkeys(wait, asker, &[0xffff, 0x8001]).await;
            for keys in [[0xffff, 1, 0], [1, 0, 0xffff]] {
                set_pkeys(wait, server, &keys).await;
                sim.sleep(wait, SWEEP * 2).await;
                for interface in [FIRST, inside] {
                    assert_eq!(who_has(wait, asker, PORT, interface).await, [server.port().guid]);
                }
            }
        };
        managed(wait, manager, async |_| serving(wait, server, &[FIRST, inside], work).await).await;
    });
}

#[test]
fn both_ports_are_managed_and_served_on_two_cables_and_on_one_switch() {
    for has_switch in [false, true] {
        simulate(async |wait, sim| {
            let cards = [(); 2].map(|()| sim.add_card(CardKind::default()));
            let [first_cable, _] = sim.fabric(|fabric| {
                let switch = has_switch.then(|| fabric.add_switch(Guid(0x5000), 4));
                [1, 2].map(|port| {
                    let [near, far] = cards.map(|card| card.card().port(port));
                    switch.inspect(|switch| _ = fabric.add_cable(far, switch.port(port + 2)).unwrap());
                    fabric.add_cable(near, switch.map_or(far, |switch| switch.port(port))).unwrap()
                })
            });
            let (a, b) = (Node::start(wait, cards[0]).await, Node::start(wait, cards[1]).await);
            let managers = leak([const { SubnetManager::<Hca>::new() }; 2]);
            cards[0]
                .machine()
                .spawn(async move |wait| _ = SubnetManager::run_on_every_port(managers, wait, a.cm.agent()).await);
            let port = |number| a.device.port(number).unwrap();
            serving(wait, a, &[FIRST, SECOND], async |_| {
                all_active(wait, &[(b, PORT), (b, SECOND.port)]).await;
                let standby = Standing::Held(Setback::Standby(port(PORT).guid));
                let standings = if has_switch { [Standing::Master(5), standby] } else { [Standing::Master(2); 2] };
                assert_eq!(managers.each_ref().map(SubnetManager::standing), standings);
                for interface in [FIRST, SECOND] {
                    assert_eq!(who_has(wait, b, interface.port, interface).await, [port(interface.port).guid]);
                }
                let lid = port(SECOND.port).lid;
                sim.fabric(|fabric| fabric.unplug(first_cable));
                sim.sleep(wait, Duration::from_secs(1)).await;
                assert_eq!(who_has(wait, b, SECOND.port, SECOND).await, [port(SECOND.port).guid]);
                sim.fabric(|fabric| fabric.replug(first_cable));
                sim.sleep(wait, AMPLE).await;
                assert_eq!((who_has(wait, b, PORT, FIRST).await, port(SECOND.port).lid), (vec![port(PORT).guid], lid));
            })
            .await;
        });
    }
}

#[test]
fn it_refuses_a_port_that_the_card_lacks_and_ends_with_its_card() {
    simulate(async |wait, sim| {
        let (node, ..) = back_to_back(wait, sim, CardKind::Sinai).await;
        let (ipoib, agent, objects) = (leak(Ipoib::new()), node.cm.agent(), node.device.object_count());
        let Err(error) = ipoib.run(wait, agent, &[FIRST, SECOND]).await;
        assert_eq!(error, Error::Verbs(bareib_verbs::Error::NoSuchPort(SECOND.port)));
        assert!(sim.timeout(wait, SWEEP, ipoib.run(wait, agent, &[FIRST])).await.is_err());
        sim.sleep(wait, MOMENT).await;
        assert_eq!((node.device.object_count(), states(ipoib)), (objects, vec![]));

        let fail = async {
            sim.sleep(wait, SWEEP).await;
            sim.fabric(|fabric| fabric.fail_card(node.function.card()));
        };
        let (Err(error), ()) = embassy_futures::join::join(ipoib.run(wait, agent, &[FIRST]), fail).await;
        assert!(matches!(error, Error::Verbs(bareib_verbs::Error::DeviceFailed(_))), "{error}");
    });
}
