//! Logins, and each way of refusing one.

use bareib_emu::CardKind;
use bareib_storage::srp::wire::{Kind, Logout, Rejection};
use bareib_storage::{DisconnectReason, Event, Initiator, Limits, ServiceConfig};
use bareib_test_support::srp::{
    Buffer, SrpSession, TEST_UNIT_READY_CDB, WRITE, build_cdb, build_cm_request, build_login,
};
use bareib_verbs::{Guid, Wait};

use super::{Options, RAM, SLOW, on_card, session, stranger, with_each_mode, with_session};
use crate::fixture::{Pair, pattern};

async fn refusal(wait: Wait, pair: &Pair<'_>, multichannel: u8) -> Option<Rejection> {
    SrpSession::log_in(wait, pair.a, pair.b, build_login(pair.a, pair.b).with_multichannel(multichannel))
        .await
        .err()
        .flatten()
}

#[test]
fn f18_each_size_of_unit_that_linux_asks_for_is_granted_on_four_channels() {
    with_each_mode(async |wait, pair, appliance| {
        for size in [8260, 260, 580, 2116, 4148] {
            let mut hosts = Vec::new();
            for channel in 0..4 {
                let request = build_login(pair.a, pair.b).with_max_iu_len(size).with_multichannel((channel > 0).into());
                let mut connect = build_cm_request(pair.a, pair.b);
                connect.offer.initiator_depth = 0;
                let host = SrpSession::connect(wait, pair.a, connect, request)
                    .await
                    .unwrap()
                    .clear_unit_attentions(wait)
                    .await;
                let welcome = host.login_response;
                assert_eq!((welcome.max_request_len(), welcome.credits(), welcome.immediate()), (size, 32, true));
                assert_eq!(welcome.multichannel(), if channel == 0 { 0 } else { 2 });
                host.assert_works(wait).await;
                hosts.push(host);
            }
            appliance.assert_idle(wait, 4).await;
            drop(hosts);
            appliance.assert_idle(wait, 0).await;
        }
    });
}

#[test]
fn each_fault_of_a_login_gets_its_own_reason() {
    on_card(CardKind::default(), &Options::default(), async |wait, pair, appliance| {
        let good = build_login(pair.a, pair.b);
        let cases = [
            (good.with_kind(Kind::COMMAND), Rejection::UNSPECIFIED),
            (good.with_max_iu_len(63), Rejection::UNSPECIFIED),
            (good.with_max_iu_len(8321), Rejection::IU_TOO_LONG),
            (good.with_max_iu_len(u32::MAX), Rejection::IU_TOO_LONG),
            (good.with_target_extension(1), Rejection::NO_NEXUS),
            (good.with_target_controller(Guid(1)), Rejection::NO_NEXUS),
            (good.with_formats(0x16), Rejection::BUFFER_FORMAT),
            (good.with_multichannel(2), Rejection::MULTICHANNEL),
        ];
        for (request, reason) in cases {
            assert_eq!(SrpSession::log_in(wait, pair.a, pair.b, request).await.err(), Some(Some(reason)));
        }
        assert_eq!(appliance.target.counters().refusals, cases.len() as u64);
        let misaligned = SrpSession::log_in(wait, pair.a, pair.b, good.with_immediate_offset(82)).await.unwrap();
        assert!(!misaligned.login_response.immediate());
        appliance.assert_idle(wait, 1).await;
    });
}

/// Each way to leave one initiator room for just two channels.
pub fn room_for_two() -> [Options; 3] {
    let (shared, own) = (Options::sharing(true), Options::sharing(false));
    [
        Options { limits: Limits { channels: 2, ..shared.limits }, ..shared.clone() },
        Options { limits: Limits { channels_per_initiator: 2, ..shared.limits }, ..shared },
        Options { limits: Limits { commands: 96, ..own.limits }, ..own },
    ]
}

#[test]
fn each_limit_on_channels_is_refused_and_lifts_when_one_ends() {
    for options in room_for_two() {
        with_session(&options, async |wait, pair, appliance, first| {
            let second = session(wait, pair).await;
            assert_eq!(refusal(wait, pair, 1).await, Some(Rejection::CHANNEL_LIMIT));
            let stranger = build_login(pair.a, pair.b).with_initiator([1; 16]);
            assert_eq!(
                SrpSession::log_in(wait, pair.a, pair.b, stranger).await.err(),
                Some(Some(Rejection::NO_RESOURCES))
            );
            drop(first);
            appliance.assert_idle(wait, 1).await;
            session(wait, pair).await.assert_works(wait).await;
            second.assert_works(wait).await;
        });
    }
}

#[test]
fn an_initiator_that_serves_no_reads_is_refused() {
    on_card(CardKind::default(), &Options::default(), async |wait, pair, _| {
        let mut connect = build_cm_request(pair.a, pair.b);
        connect.offer.responder_resources = 0;
        assert_eq!(
            SrpSession::connect(wait, pair.a, connect, build_login(pair.a, pair.b)).await.err(),
            Some(Some(Rejection::NO_RESOURCES))
        );
    });
}

#[test]
fn a_port_that_does_not_serve_srp_refuses() {
    let service = ServiceConfig { srp: [false, true], ..Options::default().service };
    on_card(CardKind::default(), &Options { service, ..Options::default() }, async |wait, pair, _| {
        assert_eq!(refusal(wait, pair, 0).await, Some(Rejection::NO_RESOURCES));
    });
}

#[test]
fn a_new_login_ends_the_old_session_and_waits_for_its_writes() {
    with_session(&Options::default(), async |wait, pair, appliance, old| {
        let other = stranger(wait, pair).await;
        appliance.slow.set_paused(true);
        old.send(&old.build_command(SLOW, build_cdb(WRITE, 0, 1), true, &Buffer::Immediate(&[1; 512])));
        appliance.until(wait, || appliance.slow.outstanding_count() == 1).await;
        let release = async {
            pair.settle(wait).await;
            let connected = appliance.target.journal().filter(|entry| matches!(entry.event, Event::Connected(_)));
            assert_eq!((connected.count(), appliance.channel_endings()), (2, vec![DisconnectReason::Replaced]));
            appliance.slow.set_paused(false);
        };
        let (new, ()) =
            embassy_futures::join::join(SrpSession::log_in(wait, pair.a, pair.b, build_login(pair.a, pair.b)), release)
                .await;
        let new = new.unwrap().clear_unit_attentions(wait).await;
        assert_eq!(new.login_response.multichannel(), 1);
        new.write(wait, SLOW, WRITE, 0, &[2; 512]).await.unwrap();
        assert_eq!(other.clear_unit_attentions(wait).await.read(wait, SLOW, 0, 512).await.unwrap(), [2; 512]);
    });
}

#[test]
fn f20_a_rule_admits_a_guid_whatever_its_extension_and_nobody_else() {
    on_card(CardKind::default(), &Options { admitted: vec![], ..Options::default() }, async |wait, pair, appliance| {
        let (guid, card) = (pair.a.port().guid, pair.b.device.guid().0);
        appliance.target.edit(|catalog| catalog.admit(appliance.rule, Initiator::Port(Guid(5)))).unwrap();
        // Claiming a listed GUID in the login does not help.
        let claim = build_login(pair.a, pair.b).with_initiator(5u128.to_be_bytes());
        assert_eq!(SrpSession::log_in(wait, pair.a, pair.b, claim).await.err(), Some(Some(Rejection::NO_NEXUS)));
        let line = appliance.target.last_refusal().unwrap().event.to_string();
        assert!(line.contains(&format!("\"{guid}\"")) && line.ends_with("no access rule names it"), "{line}");

        appliance.target.edit(|catalog| catalog.admit(appliance.rule, Initiator::Port(guid))).unwrap();
        for extension in [0, card, card.swap_bytes()] {
            let request = build_login(pair.a, pair.b)
                .with_initiator((u128::from(extension) << 64 | u128::from(guid.0)).to_be_bytes());
            SrpSession::log_in(wait, pair.a, pair.b, request)
                .await
                .unwrap()
                .clear_unit_attentions(wait)
                .await
                .assert_works(wait)
                .await;
        }
    });
}

#[test]
fn an_initiators_own_rule_wins_with_its_own_map() {
    on_card(CardKind::default(), &Options::default(), async |wait, pair, appliance| {
        appliance.slow.medium().store(0, &pattern(512), true);
        appliance.single_out(pair.a, 9, true);
        let host = SrpSession::start(wait, pair.a, pair.b).await;
        host.take_unit_attentions(wait, 9).await;
        assert_eq!(host.read(wait, 9, 0, 512).await.unwrap(), pattern(512));
        assert_eq!(
            host.write(wait, 9, WRITE, 0, &[1; 512]).await.map_err(|[key, code, _]| [key, code]),
            Err([7, 0x27])
        );
        for lun in [RAM, SLOW] {
            assert_eq!(host.read(wait, lun, 0, 512).await, Err([5, 0x25, 0]));
        }
    });
}

#[test]
fn f23_a_new_lun_gives_each_nexus_one_attention() {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        let same = session(wait, pair).await;
        let other = stranger(wait, pair).await.clear_unit_attentions(wait).await;
        appliance.target.edit(|catalog| {
            let (grant, _) = catalog.find(appliance.rule, SLOW).unwrap();
            catalog.unmap(appliance.rule, SLOW).and_then(|()| catalog.map(appliance.rule, 5, grant)).unwrap();
        });
        assert_eq!(host.take_unit_attentions(wait, RAM).await, [[0x3f, 0x0e]]);
        assert!(same.take_unit_attentions(wait, RAM).await.is_empty());
        assert_eq!(other.take_unit_attentions(wait, RAM).await, [[0x3f, 0x0e]]);
        let mut report_luns = TEST_UNIT_READY_CDB;
        (report_luns[0], report_luns[9]) = (0xa0, 24);
        host.execute(wait, &host.build_command(RAM, report_luns, false, &Buffer::Direct(0, 24)))
            .await
            .outcome()
            .unwrap();
        assert_eq!(
            host.read_memory((0, 24)).as_chunks().0,
            [[0, 0, 0, 16, 0, 0, 0, 0], [0; 8], [0, 5, 0, 0, 0, 0, 0, 0]]
        );
    });
}

#[test]
fn a_logout_ends_the_channel() {
    with_session(&Options::default(), async |wait, _, appliance, host| {
        host.send(&Logout::new().with_kind(Kind::INITIATOR_LOGOUT).0);
        host.id.wait_for_disconnect(wait, *host.qp).await.unwrap();
        appliance.assert_idle(wait, 0).await;
        assert_eq!(appliance.channel_endings(), [DisconnectReason::Disconnected]);
    });
}
