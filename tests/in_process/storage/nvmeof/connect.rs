//! Who gets a connection, a controller and a queue.

use bareib_emu::CardKind;
use bareib_nvme_layout::fabrics::{ConnectData, DISCOVERY_NAME, FabricsKind, Rejection};
use bareib_nvme_layout::logs::{DiscoveryHeader, Page};
use bareib_nvme_layout::{AdminOpcode, Command, Feature, IoOpcode, Status};
use bareib_storage::{DisconnectReason, Initiator};
use bareib_test_support::nvmeof::{
    ENABLED, HOST, NvmeQueue, NvmeSession, build_admin, build_connect, build_connect_data, build_fabrics,
    build_get_log_page, build_io, build_rdma_header, build_set_configuration, build_set_feature, encode_nqn,
};
use bareib_verbs::Wait;

use super::{Options, RAM, on_card, options, with_session};

/// The status and result of a Connect.
async fn answer(wait: Wait, queue: &NvmeQueue, command: Command, data: ConnectData) -> (Status, u64) {
    queue.memory.write(0, &data.0).unwrap();
    let completion =
        queue.receive_completion(wait, queue.send(command.with_descriptor(queue.build_sgl(1024)), &[])).await;
    (completion.status(), completion.result())
}

#[test]
fn a_wrong_request_is_rejected_with_its_reason() {
    with_session(async |wait, pair, _, session| {
        let (good, request) = (build_rdma_header(1), build_rdma_header(1).request());
        let cases = [
            (good.with_ip_version(6), Rejection::PRIVATE_DATA),
            (good.with_destination([192, 0, 2, 9]), Rejection::NO_RESOURCES),
            (good.with_request(request.with_record_format(1)), Rejection::RECORD_FORMAT),
            (good.with_request(request.with_queue(65)), Rejection::QUEUE),
            (good.with_request(request.with_send_entries(0)), Rejection::SEND_ENTRIES),
            (good.with_request(request.with_send_entries(32)), Rejection::SEND_ENTRIES),
            (good.with_request(request.with_queue(0).with_send_entries(u16::MAX)), Rejection::SEND_ENTRIES),
            (good.with_request(request.with_receive_entries(4)), Rejection::RECEIVE_ENTRIES),
        ];
        for (header, reason) in cases {
            assert_eq!(
                NvmeQueue::open_with(wait, pair.a, pair.b, header, |_| ()).await.err(),
                Some(reason),
                "{header:?}"
            );
        }
        let no_reads =
            NvmeQueue::open_with(wait, pair.a, pair.b, good, |request| request.offer.responder_resources = 0).await;
        assert_eq!(no_reads.err(), Some(Rejection::RESPONDER_RESOURCES));
        session.assert_works(wait).await;
    });
}

#[test]
fn a_wrong_connect_names_its_fault_and_may_be_tried_again() {
    with_session(async |wait, pair, _, session| {
        let (queue, good, invalid) =
            (NvmeQueue::open(wait, pair.a, pair.b, 0).await, build_connect_data(), Status::CONNECT_PARAMETERS);
        for early in [
            build_set_configuration(ENABLED),
            build_admin(AdminOpcode::KEEP_ALIVE),
            build_io(IoOpcode::READ, RAM, 0, 512),
        ] {
            assert_eq!(queue.execute(wait, early).await, Err(Status::OUT_OF_SEQUENCE));
        }
        let cases = [
            (build_connect(0).with_record_format(1), good, (Status::CONNECT_FORMAT, 0)),
            (build_connect(1), good, (invalid, 42)),
            (build_connect(0).with_connect_entries(0), good, (invalid, 44)),
            (build_connect(0).with_connect_entries(32), good, (invalid, 44)),
            (build_connect(0), good.with_controller(session.controller), (invalid, 0x1_0010)),
            (build_connect(0), good.with_subsystem(encode_nqn("nqn.2026-12.org.bareib:targe")), (invalid, 0x1_0100)),
            (build_connect(0), good.with_subsystem([b'n'; 256]), (invalid, 0x1_0100)),
            (build_connect(0), good.with_host([b'n'; 256]), (invalid, 0x1_0200)),
        ];
        for (command, data, expected) in cases {
            assert_eq!(answer(wait, &queue, command, data).await, expected);
        }
        assert_eq!(
            queue.execute_data_out(wait, build_connect(0), &good.0[..512]).await,
            Err(Status::INVALID_DATA_LENGTH)
        );
        let (status, id) = answer(wait, &queue, build_connect(0).with_pointer_kind(0), good).await;
        assert!(status == Status::SUCCESS && id != u64::from(session.controller));
        assert_eq!(answer(wait, &queue, build_connect(0), good).await.0, Status::OUT_OF_SEQUENCE);
        assert_eq!(queue.execute(wait, build_set_feature(Feature::EVENTS, 0)).await, Err(Status::OUT_OF_SEQUENCE));
        session.assert_works(wait).await;
    });
}

#[test]
fn an_io_queue_joins_only_its_own_host_s_running_controller() {
    with_session(async |wait, pair, _, session| {
        let (good, invalid) = (build_connect_data().with_controller(session.controller), Status::CONNECT_PARAMETERS);
        let (other, other_id) = NvmeQueue::open_admin(wait, pair.a, pair.b, build_connect_data()).await;
        assert_eq!(other.execute(wait, build_set_feature(Feature::QUEUE_COUNT, 0)).await, Ok(0));
        let (disabled, queue) =
            (NvmeQueue::open(wait, pair.a, pair.b, 0).await, NvmeQueue::open(wait, pair.a, pair.b, 2).await);
        let (_, disabled_id) = answer(wait, &disabled, build_connect(0), build_connect_data()).await;
        let cases = [
            (build_connect_data(), 0x1_0010),
            (good.with_controller(disabled_id as u16), 0x1_0010),
            (good.with_host(encode_nqn("nqn.2026-12.org.bareib:other")), 0x1_0200),
            (good.with_host_id([8; 16]), 0x1_0000),
            (good.with_subsystem(encode_nqn(DISCOVERY_NAME)), 0x1_0100),
            (good.with_controller(other_id), 42),
        ];
        for (data, place) in cases {
            assert_eq!(answer(wait, &queue, build_connect(2), data).await, (invalid, place));
            assert_eq!(
                queue.execute_data_in(wait, build_io(IoOpcode::READ, RAM, 0, 512), 512).await,
                Err(Status::OUT_OF_SEQUENCE)
            );
        }
        let twin = NvmeQueue::open(wait, pair.a, pair.b, 1).await;
        assert_eq!(answer(wait, &twin, build_connect(1), good).await.0, Status::OUT_OF_SEQUENCE);
        assert_eq!(answer(wait, &queue, build_connect(2), good).await.0, Status::SUCCESS);
        assert_eq!(queue.execute(wait, build_fabrics(FabricsKind::PROPERTY_GET)).await, Err(Status::INVALID_OPCODE));
        assert_eq!(queue.execute_data_in(wait, build_io(IoOpcode::READ, RAM, 0, 512), 512).await, Ok(vec![0; 512]));
    });
}

#[test]
fn a_host_that_no_rule_names_finds_and_gets_nothing() {
    on_card(
        CardKind::default(),
        &Options { admitted: vec![Initiator::Host(HOST)], ..options(true) },
        async |wait, pair, appliance| {
            let stranger = build_connect_data().with_host(encode_nqn("nqn.2026-12.org.bareib:host\x1b[2J"));
            let queue = NvmeQueue::open(wait, pair.a, pair.b, 0).await;
            assert_eq!(answer(wait, &queue, build_connect(0), stranger).await.0, Status::CONNECT_HOST);
            let refusal = appliance.target.last_refusal().unwrap().to_string();
            assert!(
                refusal.ends_with(r#"host "nqn.2026-12.org.bareib:host\x1b[2J", was refused: no access rule names it"#),
                "{refusal}"
            );
            for (data, entries) in [(stranger, 0), (build_connect_data(), 1)] {
                let (discovery, _) =
                    NvmeQueue::open_admin(wait, pair.a, pair.b, data.with_subsystem(encode_nqn(DISCOVERY_NAME))).await;
                let page =
                    discovery.execute_data_in(wait, build_get_log_page(Page::DISCOVERY, 2048), 2048).await.unwrap();
                assert_eq!(DiscoveryHeader::read(&page).unwrap().entries(), entries);
                assert_eq!(page[1024..] == [0; 1024], entries == 0);
            }
            NvmeSession::start(wait, pair.a, pair.b).await.assert_works(wait).await;
            let (_lingering, _) =
                NvmeQueue::open_admin(wait, pair.a, pair.b, stranger.with_subsystem(encode_nqn(DISCOVERY_NAME))).await;

            // The stranger's connections are not kept for ever.
            appliance.assert_idle(wait, 0).await;
            for why in ["the host did not connect the queue in time", "no access rule names its host"] {
                assert!(appliance.channel_endings().contains(&DisconnectReason::Protocol(why)), "{why}");
            }
        },
    );
}

#[test]
fn every_queue_that_is_granted_can_be_made() {
    // Without a shared queue, an initiator has half of the commands, and its admin queue takes 32 of those.
    for (shared, granted) in [(true, 4), (false, 3)] {
        let mut options = options(shared);
        options.limits.channels_per_initiator = 5;
        options.service.shared_receives *= 2;
        on_card(CardKind::default(), &options, async |wait, pair, _| {
            let (admin, controller) = NvmeQueue::open_admin(wait, pair.a, pair.b, build_connect_data()).await;
            assert_eq!(
                admin.execute(wait, build_set_feature(Feature::QUEUE_COUNT, 0xffff)).await,
                Err(Status::INVALID_FIELD)
            );
            assert_eq!(
                admin.execute(wait, build_set_feature(Feature::QUEUE_COUNT, 0x3f_003f)).await,
                Ok((granted - 1) * 0x1_0001)
            );
            let mut queues = Vec::new();
            for number in 1..=granted as u16 {
                queues.push(NvmeQueue::open_io(wait, pair.a, pair.b, controller, number).await);
            }
            assert_eq!(
                NvmeQueue::open_with(wait, pair.a, pair.b, build_rdma_header(9), |_| ()).await.err(),
                Some(Rejection::NO_RESOURCES)
            );
            assert_eq!(
                admin.execute(wait, build_set_feature(Feature::QUEUE_COUNT, 0)).await,
                Err(Status::OUT_OF_SEQUENCE)
            );
        });
    }
}
