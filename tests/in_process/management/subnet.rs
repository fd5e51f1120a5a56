//! Sweeping a cable, or a few switches.

use bareib_cm::Connect;
use bareib_emu::inprocess::Sim;
use bareib_mad::subnet::{Setback, Standing};
use bareib_mad::wire::{Method, PortInfo, SmpAttribute};
use bareib_mad::{PathQuery, SubnetManager};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Guid, Lid, PortState, Wait};
use embassy_futures::select::select;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::SWEEP;
use crate::connections::{Client, Echo, SERVICE};
use crate::fixture::{
    AMPLE, Node, PORT, all_active, back_to_back, for_each_card, leak, manage, managed, set_own, simulate, start_three,
    with_pair,
};

/// Far below the period of the routine sweep.
const PROMPTLY: Duration = Duration::from_millis(500);

/// Asks for the path to `to`, which runs the echo service, and uses it.
pub async fn reach(wait: Wait, from: Node, to: Node) {
    let path = from.cm.agent().path(wait, PORT, &PathQuery::to(to.port().gid())).await.unwrap();
    let client = Client::connect(wait, from, &Connect::new(SERVICE, path)).await.unwrap();
    client.exchange(wait, &[b"routed"]).await;
    client.disconnect(wait).await;
}

/// Counts the requests that write an attribute of another node.
pub fn count_writes(sim: &Sim) -> Arc<AtomicUsize> {
    let count = Arc::<AtomicUsize>::default();
    let counter = count.clone();
    sim.fabric(|fabric| {
        fabric.set_filter(move |_, packet| {
            counter.fetch_add(packet.mad().is_some_and(|mad| mad.method() == Method::SET).into(), Relaxed);
            bareib_emu::Verdict::Pass
        });
    });
    count
}

#[test]
fn a_replugged_cable_comes_back_promptly_with_the_same_lids() {
    let replug = async |wait, sim: &Sim, nodes: [Node; 2], cable| {
        let lids = nodes.map(|node| node.port().lid);
        sim.fabric(|fabric| fabric.unplug(cable));
        sim.sleep(wait, AMPLE).await;
        sim.fabric(|fabric| fabric.replug(cable));
        sim.sleep(wait, PROMPTLY).await;
        assert_eq!(nodes.map(|node| (node.port().state, node.port().lid)), lids.map(|lid| (PortState::ACTIVE, lid)));
        reach(wait, nodes[1], nodes[0]).await;
    };
    with_pair(async |wait, pair| {
        let _echo = Echo::start(pair.a, 4);
        for cable in pair.cables {
            replug(wait, pair.sim, [pair.a, pair.b], cable).await;
        }
    });
    for_each_card(async |wait, sim, kind| {
        let (a, b, cable) = back_to_back(wait, sim, kind).await;
        let _echo = Echo::start(a, 4);
        managed(wait, a, async |_| {
            all_active(wait, &[(a, PORT), (b, PORT)]).await;
            replug(wait, sim, [a, b], cable).await;
        })
        .await;
    });
}

#[test]
fn a_ring_of_switches_is_routed_and_routed_again_around_a_cut() {
    for_each_card(async |wait, sim, kind| {
        let cards = [(); 3].map(|()| sim.add_card(kind));
        let ring = sim.fabric(|fabric| {
            let switches = [1, 2, 3].map(|number| fabric.add_switch(Guid(0x5000 + number), 4));
            [0, 1, 2].map(|n| {
                fabric.add_cable(cards[n].card().port(1), switches[n].port(2)).unwrap();
                fabric.add_cable(switches[n].port(1), switches[(n + 1) % 3].port(4)).unwrap()
            })
        });
        let nodes = start_three(wait, cards).await;
        let _echoes = nodes.map(|node| Echo::start(node, 4));
        managed(wait, nodes[0], async |manager| {
            let mut known = Vec::new();
            for cut in [None, Some(ring[0])] {
                sim.fabric(|fabric| cut.map(|cable| fabric.unplug(cable)));
                sim.sleep(wait, PROMPTLY).await;
                for (from, to) in [(0, 1), (0, 2), (1, 2), (2, 1), (1, 0), (2, 0)] {
                    reach(wait, nodes[from], nodes[to]).await;
                }
                known.push(manager.topology().ports().collect::<std::collections::BTreeMap<_, _>>());
            }
            let lids: std::collections::BTreeSet<_> = known[0].values().copied().collect();
            assert_eq!((&known[0], lids), (&known[1], (1..=6).map(Lid).collect()));
        })
        .await;
    });
}

#[test]
fn a_settled_subnet_is_not_written_to() {
    with_pair(async |wait, pair| {
        pair.sim.sleep(wait, AMPLE).await;
        let (writes, asked) = (count_writes(pair.sim), pair.b.cm.agent().counters().received);
        pair.sim.sleep(wait, AMPLE).await;
        assert_eq!((writes.load(Relaxed), pair.b.cm.agent().counters().received > asked), (0, true));
    });
}

#[test]
fn a_new_manager_keeps_the_lids_that_it_finds_unless_they_clash() {
    for (found, kept) in [([40, 30], [40, 30]), ([0, 1], [2, 1]), ([7, 7], [7, 1])] {
        for_each_card(async |wait, sim, kind| {
            let (a, b, _) = back_to_back(wait, sim, kind).await;
            for (node, lid) in [a, b].into_iter().zip(found) {
                set_own(wait, node, SmpAttribute::PORT_INFO, PortInfo::new().with_lid(Lid(lid)).0).await;
            }
            manage(wait, a, &[(a, PORT), (b, PORT)]).await;
            assert_eq!([a, b].map(|node| node.port().lid.0), kept);
        });
    }
}

#[test]
fn a_manager_that_returns_keeps_the_lids_that_were_given_out_meanwhile() {
    for (found, kept) in [([2, 1], [2, 1]), ([1, 30], [1, 30]), ([2000, 1], [2, 1]), ([2, 2], [1, 2])] {
        simulate(async |wait, sim| {
            let (a, b, _) = back_to_back(wait, sim, Default::default()).await;
            let manager = leak(SubnetManager::new());
            let term = async || {
                select(manager.run(wait, a.cm.agent(), PORT), sim.sleep(wait, SWEEP)).await;
                [a, b].map(|node| node.port().lid.0)
            };
            assert_eq!(term().await, [1, 2]);
            for (node, lid) in [a, b].into_iter().zip(found) {
                set_own(wait, node, SmpAttribute::PORT_INFO, PortInfo::new().with_lid(Lid(lid)).0).await;
            }
            assert_eq!(term().await, kept);
        });
    }
}

#[test]
fn a_port_that_is_plugged_in_takes_no_lid_from_an_active_one() {
    simulate(async |wait, sim| {
        let cards = [(); 2].map(|()| sim.add_card(Default::default()));
        let [cable, _] = sim.add_switch(cards);
        let (a, b) = (Node::start(wait, cards[0]).await, Node::start(wait, cards[1]).await);
        manage(wait, a, &[(a, PORT), (b, PORT)]).await;
        let lid = b.port().lid;
        sim.fabric(|fabric| fabric.unplug(cable));
        sim.fabric(|fabric| fabric.replug(cable));
        set_own(wait, a, SmpAttribute::PORT_INFO, PortInfo::new().with_lid(lid).0).await;
        manage(wait, a, &[]).await;
        assert_eq!((b.port().lid, a.port().state), (lid, PortState::ACTIVE));
        assert_ne!(a.port().lid, lid);
    });
}

#[test]
fn a_second_manager_stands_by_and_takes_over_when_the_first_goes() {
    for_each_card(async |wait, sim, kind| {
        let (a, b, _) = back_to_back(wait, sim, kind).await;
        let first = managed(wait, b, async |_| {
            sim.sleep(wait, AMPLE * 2).await;
            assert_eq!([a, b].map(|node| node.port().sm_lid), [b.port().lid; 2]);
        });
        let second = async {
            all_active(wait, &[(a, PORT), (b, PORT)]).await;
            managed(wait, a, async |_| sim.sleep(wait, AMPLE * 3).await).await;
        };
        embassy_futures::join::join(first, second).await;
        assert_eq!([a, b].map(|node| node.port().sm_lid), [a.port().lid; 2]);
    });
}

#[test]
fn two_managers_that_start_together_agree_on_one() {
    for_each_card(async |wait, sim, kind| {
        let (a, b, _) = back_to_back(wait, sim, kind).await;
        let watch = async |_: &_| {
            sim.sleep(wait, AMPLE).await;
            let writes = count_writes(sim);
            sim.sleep(wait, AMPLE).await;
            assert_eq!(
                (writes.load(Relaxed), a.port().sm_lid, b.port().state),
                (0, b.port().sm_lid, PortState::ACTIVE)
            );
            assert_ne!(a.port().lid, b.port().lid);
        };
        managed(wait, a, async |_| managed(wait, b, watch).await).await;
    });
}

#[test]
fn a_subnet_past_the_managers_size_or_depth_is_left_alone() {
    for (switches, is_chain, setback) in [(64, false, Setback::TooManyNodes), (15, true, Setback::TooDeep)] {
        simulate(async |wait, sim| {
            let card = sim.add_card(Default::default());
            let last_cable = sim.fabric(|fabric| {
                let all: Vec<_> = (0..switches)
                    .map(|n| fabric.add_switch(Guid(0x5000 + n as u64), 2 + u8::from(n == 0) * 64))
                    .collect();
                fabric.add_cable(card.card().port(1), all[0].port(1)).unwrap();
                let uplink = |n: usize| if is_chain { all[n - 1].port(2) } else { all[0].port(n as u8 + 1) };
                let cables: Vec<_> =
                    (1..switches).map(|n| fabric.add_cable(uplink(n), all[n].port(1)).unwrap()).collect();
                cables[switches - 2]
            });
            let (node, writes) = (Node::start(wait, card).await, count_writes(sim));
            managed(wait, node, async |manager| {
                sim.sleep(wait, SWEEP).await;
                assert_eq!(
                    (manager.standing(), writes.load(Relaxed), node.port().lid),
                    (Standing::Held(setback), 0, Lid(0))
                );
                sim.fabric(|fabric| fabric.unplug(last_cable));
                sim.sleep(wait, SWEEP).await;
                assert_eq!(manager.standing(), Standing::Master(switches));
            })
            .await;
        });
    }
}
