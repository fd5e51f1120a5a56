//! A temporary LUN is served only to devices that a host has created during this boot.

use bareib_emu::CardKind;
use bareib_storage::{Event, Grant};
use bareib_test_support::srp::{
    Buffer, FLUSH, INQUIRY, READ, READ_CAPACITY, SrpSession, TEST_UNIT_READY_CDB, WRITE, build_cdb, build_login,
};
use bareib_verbs::Wait;
use bareib_verbs::time::{Clock, Duration};

use super::{Appliance, Options, RAM, SLOW, on_card};
use crate::fixture::Pair;

/// HARDWARE ERROR, LOGICAL UNIT FAILURE.
const STALE: [u8; 3] = [4, 0x3e, 1];
const TEST_UNIT_READY: [u8; 2] = [0, 0];
const VPD_INQUIRY: [u8; 2] = [0x12, 1];
const REPORT_LUNS: [u8; 2] = [0xa0, 0];

fn with_ram_disk(test: impl AsyncFn(Wait, &Pair<'_>, Appliance, &Options)) {
    let options = Options { volatile_ram: true, ..Options::default() };
    on_card(CardKind::default(), &options, async |wait, pair, appliance| test(wait, pair, appliance, &options).await);
}

/// Replaces the session of the initiator port `identifier`, as a reconnection does.
async fn log_in(wait: Wait, pair: &Pair<'_>, appliance: Appliance, identifier: u8) -> SrpSession {
    let request = build_login(pair.a, appliance.node).with_initiator([identifier; 16]);
    SrpSession::log_in(wait, pair.a, appliance.node, request).await.unwrap()
}

/// Sends each command to `lun` with no data, whatever its status is.
async fn send_commands(wait: Wait, host: &SrpSession, lun: u8, opcodes: &[[u8; 2]]) {
    for opcode in opcodes {
        host.execute(wait, &host.build_command(lun, build_cdb(*opcode, 0, 0), false, &Buffer::None)).await;
    }
}

/// The commands with which Linux creates a device.
async fn probe_lun(wait: Wait, host: &SrpSession, lun: u8) {
    send_commands(wait, host, lun, &[INQUIRY, VPD_INQUIRY, TEST_UNIT_READY, READ_CAPACITY]).await;
}

async fn assert_stale(wait: Wait, host: &SrpSession, lun: u8) {
    assert_eq!(host.read(wait, lun, 0, 512).await, Err(STALE));
    assert_eq!(host.read_memory((0, 512)), [0xee; 512]);
    assert_eq!(host.write(wait, lun, WRITE, 0, &[9; 512]).await, Err(STALE));
    for command in [TEST_UNIT_READY_CDB, build_cdb(FLUSH, 0, 0)] {
        assert_eq!(
            host.execute(wait, &host.build_command(lun, command, false, &Buffer::None)).await.outcome(),
            Err(STALE)
        );
    }
}

#[test]
fn f29_a_ram_disk_fails_the_devices_of_an_earlier_boot_and_serves_a_new_login() {
    with_ram_disk(async |wait, pair, appliance, options| {
        let get_identity =
            |appliance: Appliance, lun| appliance.target.inspect(|it| it.find(appliance.rule, lun).unwrap().1.identity);
        let host = log_in(wait, pair, appliance, 1).await;
        probe_lun(wait, &host, RAM).await;
        host.write(wait, RAM, WRITE, 0, &[1; 512]).await.unwrap();
        let old_identities = [RAM, SLOW].map(|lun| get_identity(appliance, lun));

        let appliance = appliance.reboot(wait, options).await;
        assert_ne!(get_identity(appliance, RAM), old_identities[0]);
        assert_eq!(get_identity(appliance, SLOW), old_identities[1]);
        let old_host = log_in(wait, pair, appliance, 1).await;
        assert_stale(wait, &old_host, RAM).await;
        old_host.take_unit_attentions(wait, SLOW).await;
        old_host.assert_works(wait).await;

        let new_host = log_in(wait, pair, appliance, 2).await;
        probe_lun(wait, &new_host, RAM).await;
        assert_eq!(new_host.read(wait, RAM, 0, 512).await, Ok(vec![0; 512]));
        new_host.write(wait, RAM, WRITE, 0, &[2; 512]).await.unwrap();
        probe_lun(wait, &old_host, RAM).await;
        assert_stale(wait, &old_host, RAM).await;
        assert_stale(wait, &log_in(wait, pair, appliance, 1).await, RAM).await;
        assert_eq!(appliance.contents(RAM, 0, 512), [2; 512]);
        let is_stale_event = |happening| matches!(happening, Event::StaleDevice(_, RAM));
        assert_eq!(appliance.target.journal().filter(|entry| is_stale_event(entry.event.clone())).count(), 2);

        // The old host deletes its session and logs in again.
        let old_host = log_in(wait, pair, appliance, 1).await;
        probe_lun(wait, &old_host, RAM).await;
        assert_eq!(old_host.read(wait, RAM, 0, 512).await, Ok(vec![2; 512]));
    });
}

#[test]
fn f29_no_diagnostic_command_revives_an_idle_stale_device() {
    with_ram_disk(async |wait, pair, appliance, _| {
        let cases: [(&str, u64, &[[u8; 2]]); 6] = [
            ("sg_inq", 0, &[INQUIRY, VPD_INQUIRY]),
            ("a rescan of the host", 0, &[REPORT_LUNS]),
            ("a rescan of the device", 0, &[VPD_INQUIRY, TEST_UNIT_READY, READ_CAPACITY]),
            ("both rescans", 0, &[REPORT_LUNS, VPD_INQUIRY, TEST_UNIT_READY, READ_CAPACITY]),
            ("a path checker, and then a probe", 0, &[TEST_UNIT_READY, INQUIRY, READ_CAPACITY]),
            ("a probe long after the login", 12, &[INQUIRY, READ_CAPACITY]),
        ];
        for ((name, idle_seconds, opcodes), identifier) in cases.into_iter().zip(1..) {
            println!("{name}");
            let host = log_in(wait, pair, appliance, identifier).await;
            pair.sim.sleep(wait, Duration::from_secs(idle_seconds)).await;
            send_commands(wait, &host, RAM, opcodes).await;
            assert_stale(wait, &host, RAM).await;
        }
    });
}

#[test]
fn f29_a_reconnection_during_one_boot_keeps_its_ram_disk() {
    with_ram_disk(async |wait, pair, appliance, _| {
        let host = log_in(wait, pair, appliance, 1).await;
        probe_lun(wait, &host, RAM).await;
        host.write(wait, RAM, WRITE, 0, &[1; 512]).await.unwrap();
        // The first reconnection replaces an open session, and the second follows one that has ended.
        for waits_for_end in [false, true] {
            if waits_for_end {
                appliance.assert_idle(wait, 0).await;
            }
            let host = log_in(wait, pair, appliance, 1).await;
            assert_eq!(host.take_unit_attentions(wait, RAM).await, [[0x29, 0]]);
            assert_eq!(host.read(wait, RAM, 0, 512).await, Ok(vec![1; 512]));
        }
    });
}

#[test]
fn f27_a_temporary_grant_is_served_only_to_a_new_login() {
    with_ram_disk(async |wait, pair, appliance, _| {
        let (target, rule) = (appliance.target, appliance.rule);
        let (old_host, new_host) = (log_in(wait, pair, appliance, 1).await, log_in(wait, pair, appliance, 2).await);
        send_commands(wait, &old_host, SLOW, &[READ]).await;
        probe_lun(wait, &new_host, SLOW).await;
        let grant = Grant { temporary: true, ..target.inspect(|catalog| catalog.find(rule, SLOW).unwrap().0) };
        target.edit(|catalog| catalog.unmap(rule, SLOW).and_then(|()| catalog.map(rule, 7, grant))).unwrap();
        for host in [&old_host, &new_host] {
            send_commands(wait, host, 0, &[REPORT_LUNS]).await;
            probe_lun(wait, host, 7).await;
        }
        assert_stale(wait, &old_host, 7).await;
        new_host.take_unit_attentions(wait, 7).await;
        assert_eq!(new_host.write(wait, 7, WRITE, 0, &[3; 512]).await, Ok(()));
    });
}
