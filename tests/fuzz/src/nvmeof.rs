//! NVMe over Fabrics: requests for queues, and capsules on several queues at once.

use bareib_nvme_layout::fabrics::{DISCOVERY_NAME, FabricsKind};
use bareib_nvme_layout::logs::Page;
use bareib_nvme_layout::{
    AdminOpcode, Command, Completion, EVERY_NAMESPACE, Feature, IoOpcode, Range, Subject, registers,
};
use bareib_storage::nvmeof::SubsystemConfig;
use bareib_test_support::nvmeof::*;
use bareib_verbs::ServiceId;

use crate::channels::{self, Op, Protocol};
use crate::script::step;
use crate::world::World;

pub(crate) struct Nvme;

impl Protocol for Nvme {
    fn service(_: &World) -> ServiceId {
        get_service_id()
    }

    fn tag_of_request(request: &[u8]) -> Option<u64> {
        Command::read(request).map(|command| command.id().into())
    }

    fn tag_of_answer(answer: &[u8]) -> Option<u64> {
        Some(Completion(answer.try_into().expect("an answer should be one completion")).id().into())
    }

    /// A controller's ID depends on the inputs that came before.
    fn note(world: &World, answer: &[u8]) {
        let completion = Completion::read(answer).unwrap();
        if completion.id() == CONNECTING {
            let data = build_connect_data().with_controller(completion.result() as u16);
            world.resources.memory.write(JOINING, &data.0).unwrap();
        }
    }
}

/// The command ID after whose answer the initiator's memory has the data to join that controller, and where.
const CONNECTING: u16 = 0xc0;
const JOINING: usize = 64 << 10;

/// Every answer is one completion and has its command, nothing is left behind, and no namespace is overstepped.
pub fn run(input: &[u8]) -> usize {
    channels::run::<Nvme>(input)
}

/// Each command of an admin queue, of an I/O queue and of a discovery controller.
pub fn seeds() -> Vec<Vec<u8>> {
    let memory = World::with(async |_, world| (world.resources.memory.remote(), true));
    let keyed = |command: Command, offset, len| command.with_descriptor(build_keyed_sgl(memory, offset, len));
    let ask = |queue, command: Command| step(Op::Ask, queue, &command.0);
    let controller = |subsystem| {
        let data = step(Op::Store, 0, &build_connect_data().with_subsystem(encode_nqn(subsystem)).0);
        let connect = keyed(build_connect(0).with_id(CONNECTING).with_keep_alive(1000), 0, 1024);
        [step(Op::Connect, 0, &build_rdma_header(0).0), data, ask(0, connect), ask(0, build_set_configuration(ENABLED))]
            .concat()
    };
    let enabled = controller(SubsystemConfig::default().name);
    let joined = [
        enabled.clone(),
        step(Op::Connect, 1, &build_rdma_header(1).0),
        ask(1, keyed(build_connect(1), JOINING, 1024)),
    ]
    .concat();

    let mut administration = vec![
        build_fabrics(FabricsKind::PROPERTY_GET).with_property(registers::STATUS as u32),
        build_set_configuration(ENABLED | 1 << 14),
        build_set_configuration(0),
        build_admin(AdminOpcode::KEEP_ALIVE),
        build_admin(AdminOpcode::EVENT_REQUEST),
        build_admin(AdminOpcode::GET_FEATURES).with_feature(Feature::WRITE_CACHE),
        keyed(build_admin(AdminOpcode::GET_FEATURES).with_feature(Feature::HOST_ID).with_value(1), 0, 16),
        build_set_feature(Feature::QUEUE_COUNT, 0x1_0001),
        build_set_feature(Feature::EVENTS, 1 << 8),
    ];
    administration.extend([0, 1, 2, 3, 6].map(|subject| keyed(build_identify(Subject(subject), 1), 0, 4096)));
    administration.extend([1, 2, 3, 4].map(|page| keyed(build_get_log_page(Page(page), 512), 0, 512)));
    let mut seeds: Vec<_> =
        administration.into_iter().map(|command| [enabled.clone(), ask(0, command)].concat()).collect();
    let event = ask(0, build_admin(AdminOpcode::EVENT_REQUEST).with_id(5));
    seeds.push([enabled.clone(), event, ask(0, build_admin(AdminOpcode::ABORT).with_victim(5))].concat());
    seeds.push([joined.clone(), ask(1, build_io(IoOpcode::FLUSH, 0, 0, 0).with_namespace(EVERY_NAMESPACE))].concat());
    let discover = ask(0, keyed(build_get_log_page(Page::DISCOVERY, 2048), 0, 2048));
    seeds.push([controller(DISCOVERY_NAME), discover, step(Op::Wait, 80, &[])].concat());

    for lun in [0, 1] {
        let (write, range) = (build_io(IoOpcode::WRITE, lun, 1, 512), Range::new().with_first_block(8).with_blocks(8));
        let discard = build_io(IoOpcode::DATASET_MANAGEMENT, lun, 0, 0).with_deallocate_ranges(true);
        let capsules = [
            keyed(build_io(IoOpcode::READ, lun, 1, 1024), 0, 1024).0.to_vec(),
            keyed(write, 0, 512).0.to_vec(),
            [&write.with_descriptor(build_in_capsule_sgl(0, 512)).0[..], &[7; 512]].concat(),
            [&discard.with_descriptor(build_in_capsule_sgl(0, Range::SIZE)).0[..], &range.0].concat(),
            build_io(IoOpcode::WRITE_ZEROES, lun, 1, 1024).0.to_vec(),
            build_io(IoOpcode::FLUSH, lun, 0, 0).0.to_vec(),
        ];
        let abort = ask(0, build_admin(AdminOpcode::ABORT).with_queue(1));
        let seed = |capsule: Vec<u8>| {
            [&joined[..], &step(Op::Ask, 1, &capsule), &step(Op::Send, 1, &capsule), &abort].concat()
        };
        seeds.extend(capsules.map(seed));
    }
    seeds
}
