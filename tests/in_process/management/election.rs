//! Giving way to a subnet manager of another kind, and bearing with nodes that are slow to answer.

use bareib_emu::inprocess::{Mask, Sim};
use bareib_emu::{CardKind, Verdict};
use bareib_mad::subnet::{Setback, Standing};
use bareib_mad::wire::*;
use bareib_mad::{Agent, ClassHandler, DirectedRoute, PathQuery, Peer, SubnetManager};
use bareib_verbs::sync::Lock;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Interrupt, Lid, PortCapabilities, PortChanges, Qpn, Wait};

use super::client::with_client;
use super::subnet::{count_writes, reach};
use super::{RETRY, SWEEP};
use crate::connections::Echo;
use crate::fixture::{AMPLE, Hca, Node, PORT, back_to_back, leak, managed, set_own, simulate};

const PREFIX: u64 = 0xfec0 << 48;

/// Another maker's manager, as far as `SMInfo` shows it. With no state it is silent.
struct Stranger {
    agent: &'static Agent<Hca>,
    state: Lock<Mask, Option<SmState>>,
    handovers: Lock<Mask, usize>,
}

impl ClassHandler for Stranger {
    fn receive(&self, _: &Interrupt, from: &Peer, mad: &Mad) {
        let Some(state) = &mut *self.state.lock() else { return };
        if mad.method() == Method::SET {
            assert_eq!((mad.modifier(), SmInfo(Smp(mad.0).data()).state()), (SmInfo::HANDOVER, SmState::MASTER));
            *state = SmState::MASTER;
            *self.handovers.lock() += 1;
        }
        let info = SmInfo::new().with_guid(self.agent.device().port(PORT).unwrap().guid).with_state(*state);
        self.agent.reply(from, &Mad(Smp(response(mad, MadStatus::OK).0).with_data(info.0).0));
    }
}

impl Stranger {
    async fn start(wait: Wait, node: Node, state: SmState) -> &'static Self {
        let stranger = leak(Self { agent: node.cm.agent(), state: Lock::new(Some(state)), handovers: Lock::new(0) });
        node.cm.agent().register(PORT, Class::SUBNET, stranger).unwrap();
        let set = PortCapabilities::SUBNET_MANAGER;
        node.device.modify_port(wait, PORT, PortChanges { set, ..Default::default() }).await.unwrap();
        stranger
    }
}

/// Runs `test` while the first of two nodes on a cable, which has the better claim, is master.
fn as_master(test: impl AsyncFnOnce(Wait, &Sim, &SubnetManager<Hca>, [Node; 2])) {
    simulate(async |wait, sim| {
        let (a, b, _) = back_to_back(wait, sim, CardKind::default()).await;
        managed(wait, a, async |manager| {
            sim.sleep(wait, SWEEP).await;
            assert_eq!((manager.standing(), a.port().guid < b.port().guid), (Standing::Master(2), true));
            test(wait, sim, manager, [a, b]).await;
        })
        .await;
    });
}

#[test]
fn a_manager_that_starts_later_is_handed_the_subnet() {
    for state in [SmState::STANDBY, SmState::MASTER] {
        as_master(async |wait, sim, manager, [_, b]| {
            let stranger = Stranger::start(wait, b, SmState::DISCOVERING).await;
            sim.sleep(wait, SWEEP).await;
            assert_eq!(manager.standing(), Standing::Master(2));
            *stranger.state.lock() = Some(state);
            sim.sleep(wait, SWEEP).await;
            let writes = count_writes(sim);
            sim.sleep(wait, AMPLE).await;
            assert_eq!(manager.standing(), Standing::Held(Setback::Standby(b.port().guid)));
            assert_eq!((*stranger.handovers.lock(), writes.load(std::sync::atomic::Ordering::Relaxed)), (1, 0));

            let ask =
                DirectedRoute::default().then(PORT).unwrap().request(Method::GET, SmpAttribute::SM_INFO, 0, [0; 64]);
            let answer = b.cm.agent().request(wait, &Peer::directed(PORT), &ask, RETRY).await.unwrap();
            assert_eq!(SmInfo(Smp(answer.0).data()).state(), SmState::INACTIVE);
        });
    }
}

#[test]
fn it_takes_over_with_the_others_addresses_but_not_for_a_short_silence() {
    as_master(async |wait, sim, manager, [a, b]| {
        let stranger = Stranger::start(wait, b, SmState::MASTER).await;
        sim.sleep(wait, SWEEP).await;
        for (node, lid) in [(a, 20), (b, 10)] {
            set_own(
                wait,
                node,
                SmpAttribute::PORT_INFO,
                PortInfo::new().with_gid_prefix(PREFIX).with_lid(Lid(lid)).with_sm_lid(Lid(10)).0,
            )
            .await;
        }
        for _ in 0..3 {
            *stranger.state.lock() = None;
            sim.sleep(wait, Duration::from_secs(6)).await;
            *stranger.state.lock() = Some(SmState::MASTER);
            sim.sleep(wait, SWEEP).await;
        }
        assert_eq!((a.port().sm_lid, *stranger.handovers.lock()), (Lid(10), 1));
        *stranger.state.lock() = None;
        sim.sleep(wait, Duration::from_secs(12)).await;
        assert_eq!(manager.standing(), Standing::Master(2));
        assert_eq!([a, b].map(|node| (node.port().lid.0, node.port().sm_lid.0)), [(20, 20), (10, 20)]);
        let path = b.cm.agent().path(wait, PORT, &PathQuery::to(a.port().gid())).await.unwrap();
        // Linux's SRP initiator warns of a time-out below 15.
        assert_eq!((path.source_gid().prefix(), b.port().gid_prefix, b.port().subnet_timeout), (PREFIX, PREFIX, 18));
    });
}

#[test]
fn a_node_that_misses_sweeps_keeps_its_routes() {
    with_client(0, async |wait, pair, _| {
        let (_echo, busy) = (Echo::start(pair.a, 4), pair.b.function.card().port(1));
        pair.sim.fabric(|fabric| {
            fabric.set_filter(move |from, packet| {
                if from == busy && packet.bth().destination() == Qpn::SMI { Verdict::Drop } else { Verdict::Pass }
            })
        });
        pair.sim.sleep(wait, AMPLE).await;
        reach(wait, pair.b, pair.a).await;
    });
}

#[test]
fn a_manager_that_starts_takes_nothing_from_a_master_whose_node_is_slow() {
    simulate(async |wait, sim| {
        let (a, b, _) = back_to_back(wait, sim, CardKind::default()).await;
        Stranger::start(wait, b, SmState::MASTER).await;
        sim.fabric(|fabric| fabric.drop_next(9, |packet| packet.bth().destination() == Qpn::SMI));
        managed(wait, a, async |manager| {
            sim.sleep(wait, SWEEP).await;
            assert_eq!((manager.standing(), a.port().lid), (Standing::Held(Setback::Standby(b.port().guid)), Lid(0)));
        })
        .await;
    });
}

#[test]
fn it_takes_nothing_from_a_master_whose_key_hides_the_subnet() {
    let clear = PortCapabilities::SUBNET_MANAGER;
    simulate(async |wait, sim| {
        let (a, b, _) = back_to_back(wait, sim, CardKind::default()).await;
        Stranger::start(wait, b, SmState::MASTER).await;
        for (node, lid) in [(a, 20), (b, 10)] {
            let info = PortInfo::new().with_lid(Lid(lid)).with_sm_lid(Lid(10)).with_m_key(7).with_m_key_protection(2);
            set_own(wait, node, SmpAttribute::PORT_INFO, info.0).await;
        }
        managed(wait, a, async |manager| {
            sim.sleep(wait, Duration::from_secs(30)).await;
            assert_eq!((manager.standing(), a.port().sm_lid), (Standing::Held(Setback::Keyed), Lid(10)));

            // The other has died, and the lease of its key has run out everywhere but at the manager's own port.
            b.device.modify_port(wait, PORT, PortChanges { clear, ..Default::default() }).await.unwrap();
            set_own(wait, b, SmpAttribute::PORT_INFO, PortInfo::new().with_lid(Lid(10)).with_sm_lid(Lid(10)).0).await;
            sim.sleep(wait, AMPLE).await;
            assert_eq!(manager.standing(), Standing::Master(2));
            sim.fabric(|fabric| fabric.set_filter(|_, _| Verdict::Drop));
            sim.sleep(wait, AMPLE).await;
            assert_eq!(manager.standing(), Standing::Held(Setback::Unsettled));
        })
        .await;
    });
}

#[test]
fn a_flood_of_traps_does_not_make_it_sweep_without_a_break() {
    as_master(async |wait, sim, _, [a, b]| {
        let (agent, manager) = (b.cm.agent(), Peer { qpn: Qpn::SMI, ..Peer::general(PORT, a.port().lid) });
        let activity = async || {
            let answer = agent.request(wait, &manager, &Mad::smp(Method::GET, SmpAttribute::SM_INFO, 0), RETRY).await;
            SmInfo(Smp(answer.unwrap().0).data()).activity()
        };
        let before = activity().await;
        for _ in 0..100 {
            agent.send(wait, &manager, &Mad::smp(Method::TRAP, SmpAttribute::NOTICE, 0)).await.unwrap();
            sim.sleep(wait, Duration::from_millis(2)).await;
        }
        assert!((2..=11).contains(&(activity().await - before)));
    });
}
