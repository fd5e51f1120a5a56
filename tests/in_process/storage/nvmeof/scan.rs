//! A RAM disk's namespace is inactive until the host has dropped the devices of an earlier boot.

use bareib_emu::CardKind;
use bareib_nvme_layout::logs::Page;
use bareib_nvme_layout::{AdminOpcode, Feature, IoOpcode, Status, Subject};
use bareib_test_support::nvmeof::{
    ENABLED, NvmeSession, build_admin, build_get_log_page, build_identify, build_io, build_set_configuration,
    build_set_feature,
};
use bareib_verbs::Wait;

use super::{Appliance, Options, RAM, SLOW, on_card, options};
use crate::fixture::Pair;

const NAMESPACE_NOTICES: u32 = 1 << 8;
const NORMAL_SHUTDOWN: u64 = 1 << 14;

fn with_ram_disk(test: impl AsyncFn(Wait, &Pair<'_>, Appliance)) {
    on_card(CardKind::default(), &Options { volatile_ram: true, ..options(true) }, test);
}

async fn list_namespaces(wait: Wait, session: &NvmeSession) -> Vec<u32> {
    let page = session.admin.execute_data_in(wait, build_identify(Subject::ACTIVE_NAMESPACES, 0), 4096).await.unwrap();
    page.as_chunks().0.iter().map(|id| u32::from_le_bytes(*id)).take_while(|id| *id != 0).collect()
}

async fn read_block(wait: Wait, session: &NvmeSession, lun: u8) -> Result<(), Status> {
    session.io.execute_data_in(wait, build_io(IoOpcode::READ, lun, 0, 512), 512).await.map(drop)
}

/// Connects and scans as Linux does, and checks that the RAM disk is unusable until the second scan.
async fn connect_and_scan(wait: Wait, pair: &Pair<'_>) -> NvmeSession {
    let session = NvmeSession::start(wait, pair.a, pair.b).await;
    session.admin.execute(wait, build_set_feature(Feature::EVENTS, NAMESPACE_NOTICES)).await.unwrap();
    assert_eq!(read_block(wait, &session, RAM).await, Err(Status::INVALID_FIELD));
    assert_eq!(read_block(wait, &session, SLOW).await, Ok(()));
    assert_eq!(list_namespaces(wait, &session).await, [2]);
    let event = session.admin.execute(wait, build_admin(AdminOpcode::EVENT_REQUEST)).await.unwrap();
    assert_eq!(event.to_le_bytes()[2], Page::CHANGED_NAMESPACES.0);
    // Another program lists the namespaces while the kernel is still removing the stale one.
    assert_eq!(list_namespaces(wait, &session).await, [2]);
    assert_eq!(
        session.admin.execute_data_in(wait, build_identify(Subject::NAMESPACE, 1), 4096).await,
        Ok(vec![0; 4096])
    );
    assert_eq!(
        session.io.execute_data_out(wait, build_io(IoOpcode::WRITE, RAM, 0, 512), &[9; 512]).await,
        Err(Status::INVALID_FIELD)
    );

    let changed =
        session.admin.execute_data_in(wait, build_get_log_page(Page::CHANGED_NAMESPACES, 4096), 4096).await.unwrap();
    assert_eq!(changed[..8], [1, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(list_namespaces(wait, &session).await, [1, 2]);
    assert_eq!(read_block(wait, &session, RAM).await, Ok(()));
    session
}

#[test]
fn f29_a_new_controller_omits_a_ram_disk_from_its_first_scan() {
    with_ram_disk(async |wait, pair, appliance| {
        let _first = connect_and_scan(wait, pair).await;
        // The first is alive, so this is another controller of the host, which may be from an earlier boot.
        connect_and_scan(wait, pair).await;
        assert_eq!(appliance.contents(RAM, 0, 512), [0; 512]);
    });
}

#[test]
fn f29_a_reconnection_during_one_boot_keeps_its_ram_disk_unless_it_was_shut_down() {
    with_ram_disk(async |wait, pair, appliance| {
        drop(connect_and_scan(wait, pair).await);
        appliance.assert_idle(wait, 0).await;
        let session = NvmeSession::start(wait, pair.a, pair.b).await;
        assert_eq!(read_block(wait, &session, RAM).await, Ok(()));
        session.admin.execute(wait, build_set_configuration(ENABLED | NORMAL_SHUTDOWN)).await.unwrap();
        drop(session);
        appliance.assert_idle(wait, 0).await;
        connect_and_scan(wait, pair).await;
    });
}

#[test]
fn f29_a_host_that_gets_no_event_finds_a_ram_disk_by_scanning() {
    with_ram_disk(async |wait, pair, _| {
        let without_notices = NvmeSession::start(wait, pair.a, pair.b).await;
        assert_eq!(read_block(wait, &without_notices, RAM).await, Err(Status::INVALID_FIELD));
        assert_eq!(list_namespaces(wait, &without_notices).await, [1, 2]);
        assert_eq!(read_block(wait, &without_notices, RAM).await, Ok(()));

        let without_request = NvmeSession::start(wait, pair.a, pair.b).await;
        without_request.admin.execute(wait, build_set_feature(Feature::EVENTS, NAMESPACE_NOTICES)).await.unwrap();
        assert_eq!(list_namespaces(wait, &without_request).await, [2]);
        assert_eq!(list_namespaces(wait, &without_request).await, [1, 2]);
    });
}
