//! Sessions while the fabric and the cards change under them.

use bareib_cm::wire::Kind;
use bareib_cm::{Connect, ManagerStorage};
use bareib_emu::{CardConfig, CardKind, Verdict};
use bareib_mad::wire::{Mad, Method, PortInfo, Smp, SmpAttribute};
use bareib_storage::srp::wire::Rejection;
use bareib_storage::{DisconnectReason, Event, srp};
use bareib_test_support::srp::{Buffer, READ, SrpSession, TEST_UNIT_READY_CDB, WRITE, build_cdb, build_login};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{DeviceConfig, Guid, Lid, PKey, PortEvent, Status, Unattended};
use embassy_futures::select::select;

use super::{Appliance, Options, RAM, SLOW, session, with_each_mode, with_target};
use crate::connections::{Tap, call};
use crate::fixture::{
    AMPLE, Hca, Node, PORT, Pair, back_to_back, for_each_card, leak, manage, set_own, set_pkeys, simulate, trio,
};

#[test]
fn f1_commands_that_overtake_the_rtu_run_once_and_in_order() {
    for verdict in [Verdict::Drop, Verdict::Delay(Duration::from_secs(2))] {
        with_target(Options::default, async |wait, pair, appliance| {
            let tap = Tap::doing(pair.sim, verdict, Kind::RTU);
            let host = SrpSession::start(wait, pair.a, pair.b).await;
            let tags = [0; 3].map(|_| host.send(&host.build_command(RAM, TEST_UNIT_READY_CDB, false, &Buffer::None)));
            for tag in tags {
                assert_eq!(host.receive(wait).await.response().tag(), tag);
            }
            pair.sim.sleep(wait, AMPLE).await;
            assert_eq!((appliance.target.counters().commands, tap.all(Kind::REP).len()), (3, 1));
            host.clear_unit_attentions(wait).await.assert_works(wait).await;
        });
    }
}

#[test]
fn f7_failover_causes_no_error_and_new_logins_use_a_new_address() {
    for_each_card(async |wait, sim, kind| {
        let (a, b, _) = back_to_back(wait, sim, kind).await;
        manage(wait, a, &[(a, PORT), (b, PORT)]).await;
        let appliance = Appliance::start(wait, b, &Options::default()).await;
        let host = SrpSession::start(wait, a, b).await.clear_unit_attentions(wait).await;
        let traffic = async {
            loop {
                host.assert_works(wait).await;
                sim.sleep(wait, Duration::from_millis(20)).await;
            }
        };
        select(traffic, manage(wait, b, &[])).await;
        assert_eq!(appliance.channel_endings(), []);

        let own =
            b.device.process_mad(wait, PORT, &Mad::smp(Method::GET, SmpAttribute::PORT_INFO, 0), None).await.unwrap();
        let info = PortInfo(Smp(own.0).data()).with_state(Default::default()).with_physical_state(Default::default());
        for info in [info.with_lid(Lid(77)), info.with_lid(Lid(77)).with_gid_prefix(0xfec0 << 48)] {
            set_own(wait, b, SmpAttribute::PORT_INFO, info.0).await;
            let port = b.device.query_port(wait, PORT).await.unwrap();
            assert_eq!((port.lid, port.gid_prefix), (Lid(77), info.gid_prefix()));
            SrpSession::log_in(wait, a, b, build_login(a, b))
                .await
                .unwrap()
                .clear_unit_attentions(wait)
                .await
                .assert_works(wait)
                .await;
        }
        for event in [PortEvent::ClientReregister, PortEvent::LidChange, PortEvent::GidChange] {
            let happening = Event::Port(b.device.guid(), PORT, event);
            assert_eq!(appliance.target.journal().filter(|entry| entry.event == happening).count(), 1, "{event:?}");
        }
    });
}

#[test]
fn f8_a_login_uses_its_own_partition_wherever_that_is_in_the_table() {
    with_target(Options::default, async |wait, pair, appliance| {
        let within = async |pkey| {
            let path = call(&pair.a, &pair.b).path.with_pkey(PKey(pkey));
            SrpSession::connect(
                wait,
                pair.a,
                Connect::new(srp::service(pair.b.device.guid()), path),
                build_login(pair.a, pair.b),
            )
            .await
        };
        set_pkeys(wait, pair.a, &[0xffff, 0x8002, 0x8001]).await;
        for pkeys in [[0x8001, 0x7fff, 0], [0x7fff, 0, 0x8001]] {
            set_pkeys(wait, pair.b, &pkeys).await;
            for pkey in [0x8001, 0xffff] {
                within(pkey).await.unwrap().clear_unit_attentions(wait).await.assert_works(wait).await;
            }
        }
        assert_eq!((within(0x8002).await.err(), appliance.target.counters().logins), (Some(None), 4));
    });
}

#[test]
fn f9_each_card_is_reached_by_its_guid_whichever_comes_first_and_if_one_fails() {
    for kinds in [[CardKind::Tavor, CardKind::ConnectX3], [CardKind::ConnectX3, CardKind::Tavor]] {
        simulate(async |wait, sim| {
            let machine = sim.add_machine();
            let functions = [sim.add_card(CardKind::Arbel), machine.add_card(kinds[0]), machine.add_card(kinds[1])];
            let [a, first, second] = trio(wait, sim, functions).await;
            let appliance = Appliance::start(wait, first, &Options::default()).await;
            appliance.serve_on(wait, second, &Options::default().service).await;
            let (one, other) = (
                SrpSession::start(wait, a, first).await.clear_unit_attentions(wait).await,
                SrpSession::start(wait, a, second).await,
            );
            assert_eq!(
                SrpSession::log_in(wait, a, first, build_login(a, second)).await.err(),
                Some(Some(Rejection::NO_NEXUS))
            );
            one.write(wait, RAM, WRITE, 0, &[3; 512]).await.unwrap();
            sim.fabric(|fabric| fabric.fail_card(first.function.card()));
            appliance.assert_idle(wait, 1).await;
            assert_eq!(other.clear_unit_attentions(wait).await.read(wait, RAM, 0, 512).await.unwrap(), [3; 512]);
        });
    }
}

#[test]
fn f17_a_card_without_shared_queues_gives_each_channel_its_own() {
    simulate(async |wait, sim| {
        let config = CardConfig { without_srq: true, ..CardConfig::new(CardKind::Tavor, Guid(0x100)) };
        let pair =
            Pair::of(wait, sim, [sim.add_card(CardKind::Tavor), sim.add_machine().add_custom_card(config)]).await;
        let appliance = Appliance::start(wait, pair.b, &Options::sharing(true)).await;
        let host = session(wait, &pair).await;
        host.assert_works(wait).await;
        assert_eq!(u32::from(appliance.target.usage().claimed_commands), host.login_response.credits());
    });
}

#[test]
fn f24_an_initiator_that_vanishes_is_found_dead_and_a_quiet_one_is_kept() {
    with_each_mode(async |wait, pair, appliance| {
        let (objects, quiet) = (pair.b.device.object_count(), session(wait, pair).await);
        pair.sim.sleep(wait, 2 * AMPLE).await;
        quiet.assert_works(wait).await;
        pair.sim.fabric(|fabric| fabric.unplug(pair.cables[0]));
        pair.sim.sleep(wait, AMPLE).await;
        assert!(
            matches!(appliance.channel_endings()[..], [DisconnectReason::Transfer(failure)] if failure.status == Status::RetryExceeded)
        );
        appliance.assert_idle(wait, 0).await;
        pair.sim.sleep(wait, AMPLE).await;
        assert_eq!((pair.b.device.object_count(), pair.b.cm.counters().identifiers), (objects, 1));
    });
}

fn load(host: &SrpSession) {
    for (lun, opening) in [(RAM, READ), (RAM, WRITE), (SLOW, READ), (SLOW, WRITE)].repeat(6) {
        host.send(&host.build_command(
            lun,
            build_cdb(opening, 0, 160),
            opening == WRITE,
            &Buffer::Direct(0, 160 * 512),
        ));
    }
}

#[test]
fn channels_that_end_under_load_return_every_receive() {
    with_each_mode(async |wait, pair, appliance| {
        for micros in [0, 10, 30, 100] {
            let host = session(wait, pair).await;
            load(&host);
            pair.sim.sleep(wait, Duration::from_micros(micros)).await;
            crate::fixture::masked(|| {
                (0..8).for_each(|_| _ = host.send(&host.build_command(RAM, TEST_UNIT_READY_CDB, false, &Buffer::None)));
                host.id.disconnect(&[]).unwrap();
            });
            appliance.assert_idle(wait, 0).await;
        }
    });
}

async fn reopen(wait: bareib_verbs::Wait, pair: &Pair<'_>) -> Node {
    pair.b.device.close(wait).await;
    pair.b.device.open(wait, DeviceConfig::default(), &Unattended).await.unwrap();
    let cm = leak(ManagerStorage::<Hca>::new()).start(wait, pair.b.device).await.unwrap();
    pair.b.function.machine().spawn(async move |wait| cm.run(wait).await);
    pair.b.device.wait_for_port(wait, PORT, AMPLE).await.unwrap();
    Node { cm, ..pair.b }
}

#[test]
fn a_card_that_fails_under_load_is_left_and_served_again_once_reopened() {
    with_each_mode(async |wait, pair, appliance| {
        let service = Options::sharing(appliance.target.usage().claimed_commands != 0).service;
        let host = session(wait, pair).await;
        load(&host);
        pair.sim.fabric(|fabric| fabric.fail_card(pair.b.function.card()));
        appliance.until(wait, || !appliance.endings.borrow().is_empty()).await;
        assert_eq!(appliance.endings.take(), [Err(bareib_cm::Error::DeviceRemoved.into())]);
        assert_eq!(appliance.target.usage(), Default::default());
        appliance.serve_on(wait, reopen(wait, pair).await, &service).await;
        session(wait, pair).await.assert_works(wait).await;
    });
}
