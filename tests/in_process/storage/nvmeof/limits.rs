//! The target honours the queues that it grants, and admits hosts while another has many channels.

use std::collections::BTreeSet;
use std::rc::Rc;

use bareib_cm::{Connect, ManagerStorage};
use bareib_emu::CardKind;
use bareib_emu::inprocess::Function;
use bareib_nvme_layout::{AdminOpcode, Feature, IoOpcode, Status, Subject};
use bareib_storage::srp::wire::Rejection;
use bareib_storage::{Initiator, Limits};
use bareib_test_support::connection::{ConnectionConfig, Resources};
use bareib_test_support::nvmeof::{
    ENTRIES, HOST, NvmeQueue, NvmeSession, build_admin, build_connect, build_connect_data, build_identify, build_io,
    build_keyed_sgl, build_rdma_header, build_set_feature, encode_nqn, get_service_id,
};
use bareib_test_support::srp::{SrpSession, build_cm_request, build_login, parse_rejection};
use bareib_verbs::{CqConfig, DeviceConfig, DeviceStorage, Wait};

use super::{Appliance, Options, SLOW, on_card, options};
use crate::fixture::{Hca, Node, PORT, Pair, Recorder, direct_path, leak, manage, simulate};
use crate::storage::srp;

/// Starts a node with capacity for more than 64 connections.
async fn start_large_node(wait: Wait, function: Function) -> Node {
    let (device, events) = (leak(DeviceStorage::<Hca, 96>::new()).claim(function).unwrap(), Recorder::new());
    device.open(wait, DeviceConfig::default(), events).await.unwrap();
    function.machine().spawn(async move |wait| device.run(wait).await);
    let cm = leak(ManagerStorage::<Hca, 96, 80>::new()).start(wait, device).await.unwrap();
    function.machine().spawn(async move |wait| cm.run(wait).await);
    Node { function, device, cm, events }
}

/// Like [`on_card`], with large nodes.
fn on_large_nodes(options: &Options, test: impl AsyncFn(Wait, &Pair<'_>, Appliance)) {
    simulate(async |wait, sim| {
        let functions = [(); 2].map(|()| sim.add_card(CardKind::default()));
        let cables = sim.add_switch(functions);
        let (a, b) = (start_large_node(wait, functions[0]).await, start_large_node(wait, functions[1]).await);
        manage(wait, a, &[(a, PORT), (b, PORT)]).await;
        test(wait, &Pair { sim, a, b, cables }, Appliance::start(wait, b, options).await).await;
    });
}

/// Creates one MR, buffer pool and CQ for up to 64 connections, of which one at a time may have a command.
async fn create_shared_resources(wait: Wait, pair: &Pair<'_>) -> (Rc<Resources>, ConnectionConfig) {
    let shared_cq = Some(Rc::new(pair.a.device.create_cq(wait, CqConfig::new(1024)).await.unwrap()));
    let config = ConnectionConfig { send_depth: 4, receive_depth: 4, shared_cq, ..ConnectionConfig::default() };
    (Resources::new(wait, pair.a.cm, 64 << 10, 1024, 256).await, config)
}

#[test]
fn f35_a_full_admin_queue_stays_open_when_the_depth_limit_is_8() {
    const PAGE_BYTES: usize = 4096;
    for has_srq in [true, false] {
        let mut options = options(has_srq);
        options.limits.depth = 8;
        on_card(CardKind::default(), &options, async |wait, pair, appliance| {
            let (admin, _) = NvmeQueue::open_admin(wait, pair.a, pair.b, build_connect_data()).await;
            let identify = build_identify(Subject::CONTROLLER, 0);
            let expected_page = admin.execute_data_in(wait, identify, PAGE_BYTES).await.unwrap();
            let offsets = (1..usize::from(ENTRIES)).map(|index| index * PAGE_BYTES);
            let build_sgl = |offset| build_keyed_sgl(admin.memory.remote(), offset, PAGE_BYTES);
            let mut pending: BTreeSet<_> =
                offsets.clone().map(|offset| admin.send(identify.with_descriptor(build_sgl(offset)), &[])).collect();
            assert_eq!(pending.len(), 31);
            while !pending.is_empty() {
                let completion = admin.try_receive(wait).await.unwrap();
                assert_eq!((completion.status(), pending.remove(&completion.id())), (Status::SUCCESS, true));
            }
            offsets.for_each(|offset| assert!(admin.read_memory((offset, PAGE_BYTES)) == expected_page, "{offset}"));
            assert_eq!(admin.execute(wait, build_admin(AdminOpcode::KEEP_ALIVE)).await, Ok(0));
            assert_eq!(appliance.channel_endings(), []);
            appliance.assert_idle(wait, 1).await;
        });
    }
}

#[test]
fn f36_further_srp_channels_are_refused_before_new_sessions_and_controllers() {
    let mut options = Options { limits: Limits::default(), ..options(true) };
    options.service.shared_receives = 512;
    on_large_nodes(&options, async |wait, pair, appliance| {
        let (resources, config) = create_shared_resources(wait, pair).await;
        let (login, mut channels) = (build_login(pair.a, pair.b).with_multichannel(1), Vec::new());
        let failure = loop {
            let request = build_cm_request(pair.a, pair.b);
            match SrpSession::establish(wait, resources.clone(), config.clone(), request, login).await {
                Ok(channel) => channels.push(channel),
                Err(failure) => break failure,
            }
        };
        assert_eq!(parse_rejection(&failure, login.tag()), Some(Rejection::CHANNEL_LIMIT));
        assert_eq!(channels.len(), usize::from(options.limits.channels_per_initiator) * 3 / 4);

        let second_session = srp::stranger(wait, pair).await.clear_unit_attentions(wait).await;
        second_session.assert_works(wait).await;
        let controller = NvmeSession::start(wait, pair.a, pair.b).await;
        controller.assert_works(wait).await;
        channels[0].take_unit_attentions(wait, SLOW).await;
        for channel in &channels {
            channel.assert_works(wait).await;
        }
        assert_eq!(appliance.channel_endings(), []);
    });
}

#[test]
fn f39_an_empty_host_nqn_is_admitted_only_by_a_rule_for_anyone() {
    let named_host = Initiator::Host(HOST);
    for (admitted, expected) in [(Initiator::Anyone, Ok(())), (named_host, Err(Status::CONNECT_HOST))] {
        let options = Options { admitted: vec![admitted], ..options(true) };
        on_card(CardKind::default(), &options, async |wait, pair, _| {
            let (queue, data) = (NvmeQueue::open(wait, pair.a, pair.b, 0).await, build_connect_data());
            let result = queue.execute_data_out(wait, build_connect(0), &data.with_host(encode_nqn("")).0).await;
            assert_eq!(result.map(drop), expected);
        });
    }
}

#[test]
fn f39_as_many_io_queues_are_granted_as_the_shared_receives_back_and_each_works() {
    for (shared_receives, expected_count) in [(64 * ENTRIES, 64), (11 * ENTRIES - 1, 10)] {
        let limits =
            Limits { commands: 2048, channels: 128, channels_per_initiator: 128, depth: ENTRIES, ..Limits::default() };
        let mut options = Options { limits, ..options(true) };
        options.service.shared_receives = shared_receives;
        on_large_nodes(&options, async |wait, pair, appliance| {
            let (admin, controller) = NvmeQueue::open_admin(wait, pair.a, pair.b, build_connect_data()).await;
            // Both halves of the value are 0's based.
            let granted = admin.execute(wait, build_set_feature(Feature::QUEUE_COUNT, 127 * 0x1_0001)).await;
            assert_eq!(granted, Ok(u64::from(expected_count - 1) * 0x1_0001));

            let (resources, config) = create_shared_resources(wait, pair).await;
            let (data, mut queues) = (build_connect_data().with_controller(controller), Vec::new());
            for id in 1..=expected_count {
                let request = Connect::new(get_service_id(), direct_path(pair.a.port(), pair.b.port()));
                let header = build_rdma_header(id);
                let queue = NvmeQueue::establish(wait, resources.clone(), config.clone(), request, header).await;
                let queue = queue.unwrap_or_else(|failure| panic!("queue {id}: {failure}"));
                assert_eq!(queue.execute_data_out(wait, build_connect(id), &data.0).await, Ok(controller.into()));
                queues.push(queue);
            }
            for (queue, byte) in queues.iter().zip(1..) {
                let [write, read] = [IoOpcode::WRITE, IoOpcode::READ].map(|opcode| build_io(opcode, SLOW, 0, 512));
                queue.execute_data_out(wait, write, &[byte; 512]).await.unwrap();
                assert_eq!(queue.execute_data_in(wait, read, 512).await.unwrap(), [byte; 512]);
            }
            appliance.assert_idle(wait, expected_count + 1).await;
        });
    }
}
