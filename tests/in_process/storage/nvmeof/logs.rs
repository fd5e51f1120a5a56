//! Log pages, and the events that tell of them.

use std::net::Ipv4Addr;

use bareib_emu::CardKind;
use bareib_nvme_layout::fabrics::DISCOVERY_NAME;
use bareib_nvme_layout::logs::{DiscoveryEntry, DiscoveryHeader, ErrorEntry, Health, Page};
use bareib_nvme_layout::{AdminOpcode, Feature, IoOpcode, NamespaceData, Status, Subject};
use bareib_storage::nvmeof::Portal;
use bareib_test_support::nvmeof::{
    NvmeQueue, build_admin, build_connect_data, build_get_log_page, build_identify, build_in_capsule_sgl, build_io,
    build_set_feature, encode_nqn,
};
use bareib_verbs::{PKey, PortNumber};

use super::{RAM, SLOW, on_card, options, with_session};

const NAMESPACES_CHANGED: u64 = 0x04_0002;

fn ids(page: Result<Vec<u8>, Status>) -> Vec<u32> {
    page.unwrap().as_chunks().0.iter().map(|id| u32::from_le_bytes(*id)).filter(|id| *id != 0).collect()
}

#[test]
fn a_change_of_namespaces_is_told_once_until_its_log_is_read() {
    with_session(async |wait, _, appliance, session| {
        let (control, target, rule) = (&session.admin, appliance.target, appliance.rule);
        let (request, changes) =
            (build_admin(AdminOpcode::EVENT_REQUEST), build_get_log_page(Page::CHANGED_NAMESPACES, 4096));
        let grant = target.inspect(|catalog| catalog.find(rule, RAM).unwrap().0);
        control.execute(wait, build_set_feature(Feature::EVENTS, 1 << 8)).await.unwrap();
        let requests: Vec<_> = (0..4).map(|_| control.send(request, &[])).collect();
        assert_eq!(control.execute(wait, request).await, Err(Status::TOO_MANY_EVENT_REQUESTS));

        session.io.execute_data_in(wait, build_io(IoOpcode::READ, RAM, 0, 512), 512).await.unwrap();
        target.edit(|catalog| catalog.unmap(rule, RAM)).unwrap();
        assert_eq!(control.receive_result(wait, requests[3]).await, Ok(NAMESPACES_CHANGED));
        assert_eq!(
            session.io.execute_data_in(wait, build_io(IoOpcode::READ, RAM, 0, 512), 512).await,
            Err(Status::INVALID_FIELD)
        );
        assert_eq!(ids(control.execute_data_in(wait, changes.with_retain_event(true), 4096).await), [1]);
        target.edit(|catalog| catalog.map(rule, 255, grant)).unwrap();
        assert_eq!(ids(control.execute_data_in(wait, changes, 4096).await), [1, 256]);
        assert_eq!(ids(control.execute_data_in(wait, changes, 4096).await), [0; 0]);

        assert_eq!(
            ids(control.execute_data_in(wait, build_identify(Subject::ACTIVE_NAMESPACES, 0), 4096).await),
            [2, 256]
        );
        assert_eq!(
            ids(control.execute_data_in(wait, build_identify(Subject::ACTIVE_NAMESPACES, 2), 4096).await),
            [256]
        );
        assert_eq!(control.execute_data_in(wait, build_identify(Subject::NAMESPACE, 1), 4096).await, Ok(vec![0; 4096]));
        let moved = control.execute_data_in(wait, build_identify(Subject::NAMESPACE, 256), 4096).await.unwrap();
        assert_eq!(NamespaceData::read(&moved).unwrap().identity(), [RAM + 1; 16]);

        target.remove_unit(grant.unit).unwrap();
        assert_eq!(control.receive_result(wait, requests[2]).await, Ok(NAMESPACES_CHANGED));
    });
}

#[test]
fn the_logs_count_what_happened_and_show_nothing_older() {
    with_session(async |wait, _, _, session| {
        // Every command's memory gets used, up to its end.
        for _ in 0..100 {
            let write = build_io(IoOpcode::WRITE, RAM, 0, 8192).with_descriptor(build_in_capsule_sgl(0, 8192));
            session.io.receive_result(wait, session.io.send(write, &[0x5a; 8192])).await.unwrap();
        }
        assert_eq!(
            session.io.execute(wait, build_io(IoOpcode::WRITE_ZEROES, SLOW, 1 << 50, 512)).await,
            Err(Status::OUT_OF_RANGE)
        );
        let page = session.admin.execute_data_in(wait, build_get_log_page(Page::HEALTH, 9000), 9000).await.unwrap();
        let health = Health::read(&page).unwrap();
        assert_eq!((health.writes(), health.units_written(), health.reads(), health.errors()), (100, 2, 0, 1));
        assert!(page[Health::SIZE..].iter().all(|byte| *byte == 0));
        let error = ErrorEntry::read(
            &session.admin.execute_data_in(wait, build_get_log_page(Page::ERRORS, 64), 64).await.unwrap(),
        )
        .unwrap();
        assert_eq!(
            (error.queue(), error.status(), error.namespace(), error.block()),
            (1, Status::OUT_OF_RANGE, 2, 1 << 50)
        );
        let host_id = build_admin(AdminOpcode::GET_FEATURES).with_feature(Feature::HOST_ID).with_value(1);
        assert_eq!(session.admin.execute_data_in(wait, host_id, 16).await.unwrap(), build_connect_data().host_id());
        let page = session.admin.execute_data_in(wait, build_identify(Subject::CONTROLLER, 0), 4096).await.unwrap();
        assert!(page.iter().filter(|byte| **byte == 0x5a).count() <= 2, "only its ID is random");
    });
}

#[test]
fn the_discovery_log_can_be_read_in_any_pieces_and_tells_of_changes() {
    let mut options = options(true);
    let portal =
        |n: u8| Portal { pkey: PKey(0x8001), ..Portal::new(PortNumber(2), Ipv4Addr::new(203, 100, 113, 100 + n)) };
    options.service.nvme.portals.extend((1..8).map(portal));
    on_card(CardKind::default(), &options, async |wait, pair, appliance| {
        let (queue, _) = NvmeQueue::open_admin(
            wait,
            pair.a,
            pair.b,
            build_connect_data().with_subsystem(encode_nqn(DISCOVERY_NAME)),
        )
        .await;
        let whole = queue.execute_data_in(wait, build_get_log_page(Page::DISCOVERY, 9216), 9216).await.unwrap();
        assert_eq!(DiscoveryHeader::read(&whole).unwrap().entries(), 8);
        let last = DiscoveryEntry::read(&whole[8192..]).unwrap();
        assert_eq!((last.address().trim_ascii(), last.service().trim_ascii()), (&b"203.100.113.107"[..], &b"4420"[..]));
        assert_eq!((last.subsystem(), last.partition()), (encode_nqn(options.service.nvme.name), PKey(0x8001)));
        for (offset, len) in [(0, 4), (1028, 5000), (9000, 216)] {
            let part = queue
                .execute_data_in(wait, build_get_log_page(Page::DISCOVERY, len).with_page_offset(offset as u64), len)
                .await;
            assert!(part.unwrap() == whole[offset..][..len]);
        }
        assert_eq!(
            queue.execute_data_in(wait, build_get_log_page(Page::HEALTH, 512), 512).await,
            Err(Status::INVALID_LOG_PAGE)
        );
        assert_eq!(
            queue.execute_data_in(wait, build_identify(Subject::ACTIVE_NAMESPACES, 0), 4096).await,
            Err(Status::INVALID_FIELD)
        );

        queue.execute(wait, build_set_feature(Feature::EVENTS, 1 << 31)).await.unwrap();
        let request = queue.send(build_admin(AdminOpcode::EVENT_REQUEST), &[]);
        appliance.serve_on(wait, pair.a, &options.service).await;
        assert_eq!(queue.receive_result(wait, request).await, Ok(0x70_f002));
        let header = DiscoveryHeader::read(
            &queue.execute_data_in(wait, build_get_log_page(Page::DISCOVERY, 16), 16).await.unwrap(),
        )
        .unwrap();
        assert!(header.entries() == 16 && header.generation() > DiscoveryHeader::read(&whole).unwrap().generation());
    });
}

#[test]
fn requests_for_events_leave_half_of_a_shared_queue() {
    let mut options = options(true);
    options.service.shared_receives = 16;
    on_card(CardKind::default(), &options, async |wait, pair, appliance| {
        let (request, mut hosts) = (build_admin(AdminOpcode::EVENT_REQUEST), Vec::new());
        for _ in 0..2 {
            let (control, _) = NvmeQueue::open_admin(wait, pair.a, pair.b, build_connect_data()).await;
            (0..4).for_each(|_| _ = control.send(request, &[]));
            hosts.push(control);
        }
        let (late, _) = NvmeQueue::open_admin(wait, pair.a, pair.b, build_connect_data()).await;
        assert_eq!(late.execute(wait, request).await, Err(Status::TOO_MANY_EVENT_REQUESTS));
        assert_eq!(appliance.target.usage().active_commands, 8);
    });
}
