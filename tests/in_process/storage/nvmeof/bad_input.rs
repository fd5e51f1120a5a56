//! Commands that are wrong fail alone.

use bareib_emu::CardKind;
use bareib_nvme_layout::fabrics::{DescriptorKind, FabricsKind};
use bareib_nvme_layout::logs::Page;
use bareib_nvme_layout::{AdminOpcode, Command, Feature, IoOpcode, Status, Subject};
use bareib_test_support::nvmeof::{
    ENTRIES, NvmeQueue, build_admin, build_fabrics, build_get_log_page, build_identify, build_in_capsule_sgl, build_io,
    build_set_configuration, build_set_feature,
};
use bareib_verbs::RKey;

use super::{RAM, SLOW, options, with_session, with_session_on};
use crate::storage::appliance::RAM_BYTES;

#[test]
fn a_wrong_io_command_gets_its_status_and_changes_nothing() {
    with_session(async |wait, _, appliance, session| {
        let (queue, keyed) = (&session.io, session.io.build_sgl(1024));
        queue.memory.write(0, &[1; 1024]).unwrap();
        let write = build_io(IoOpcode::WRITE, RAM, 0, 1024).with_descriptor(keyed);
        let cases = [
            (write.with_io_opcode(IoOpcode(0x05)), Status::INVALID_OPCODE),
            (write.with_fuse(1), Status::INVALID_FIELD),
            (write.with_pointer_kind(0), Status::INVALID_FIELD),
            (write.with_namespace(0), Status::INVALID_NAMESPACE),
            (write.with_namespace(257), Status::INVALID_NAMESPACE),
            (write.with_namespace(u32::MAX), Status::INVALID_NAMESPACE),
            (write.with_namespace(17), Status::INVALID_FIELD),
            (write.with_first_block(RAM_BYTES as u64 / 512 - 1), Status::OUT_OF_RANGE),
            (write.with_first_block(u64::MAX), Status::OUT_OF_RANGE),
            (
                build_io(IoOpcode::READ, SLOW, 0, 9 << 20).with_descriptor(queue.build_sgl(9 << 20)),
                Status::INVALID_FIELD,
            ),
            (write.with_descriptor(queue.build_sgl(512)), Status::INVALID_DATA_LENGTH),
            (write.with_descriptor(queue.build_sgl(2048)), Status::INVALID_DATA_LENGTH),
            (write.with_descriptor(keyed.with_address(u64::MAX - 8)), Status::INVALID_DATA_LENGTH),
            (write.with_descriptor(keyed.with_kind(DescriptorKind(0x20))), Status::INVALID_DESCRIPTOR_KIND),
            (write.with_descriptor(build_in_capsule_sgl(8, 1024)), Status::INVALID_DATA_LENGTH),
            (write.with_descriptor(build_in_capsule_sgl(2, 1024)), Status::INVALID_DATA_OFFSET),
            (write.with_descriptor(build_in_capsule_sgl(1 << 32, 1024)), Status::INVALID_DATA_OFFSET),
            (
                write.with_io_opcode(IoOpcode::READ).with_descriptor(build_in_capsule_sgl(0, 1024)),
                Status::INVALID_DESCRIPTOR_KIND,
            ),
        ];
        for (command, status) in cases {
            let completion = queue.receive_completion(wait, queue.send(command, &[1; 1028])).await;
            assert_eq!((completion.status(), completion.do_not_retry()), (status, true), "{command:?}");
        }
        assert!(appliance.contents(RAM, 0, RAM_BYTES).iter().all(|byte| *byte == 0));
        session.assert_works(wait).await;
    });
}

#[test]
fn a_wrong_admin_command_gets_its_status() {
    with_session(async |wait, _, _, session| {
        let page = |command: Command| command.with_descriptor(session.admin.build_sgl(4096));
        let cases = [
            (build_admin(AdminOpcode::CREATE_SUBMISSION_QUEUE), Status::INVALID_OPCODE),
            (build_fabrics(FabricsKind(0x08)), Status::INVALID_OPCODE),
            (build_fabrics(FabricsKind::PROPERTY_GET), Status::INVALID_FIELD),
            (build_set_configuration(0).with_property(0x1c), Status::INVALID_FIELD),
            (build_identify(Subject::CONTROLLER, 0), Status::INVALID_DATA_LENGTH),
            (page(build_identify(Subject(0x13), 0)), Status::INVALID_FIELD),
            (page(build_identify(Subject::NAMESPACE, 0)), Status::INVALID_NAMESPACE),
            (page(build_identify(Subject::ACTIVE_NAMESPACES, u32::MAX)), Status::INVALID_NAMESPACE),
            (page(build_get_log_page(Page::DISCOVERY, 4096)), Status::INVALID_LOG_PAGE),
            (page(build_get_log_page(Page::HEALTH, 512)), Status::INVALID_DATA_LENGTH),
            (page(build_get_log_page(Page::HEALTH, 4096).with_page_offset(2)), Status::INVALID_FIELD),
            (page(build_get_log_page(Page::HEALTH, 4096).with_page_offset(u64::MAX - 3)), Status::INVALID_FIELD),
            (page(build_get_log_page(Page::HEALTH, 4).with_page_words(u32::MAX)), Status::INVALID_FIELD),
            (build_set_feature(Feature(0x80), 0), Status::INVALID_FIELD),
            (build_set_feature(Feature::HOST_ID, 1), Status::OUT_OF_SEQUENCE),
            (build_set_feature(Feature::WRITE_CACHE, 0), Status::NOT_CHANGEABLE),
            (build_set_feature(Feature::EVENTS, 0).with_save(true), Status::NOT_SAVEABLE),
            (build_set_feature(Feature::EVENTS, 1 << 11), Status::INVALID_FIELD),
        ];
        for (command, status) in cases {
            assert_eq!(session.admin.execute(wait, command).await, Err(status), "{command:?}");
        }
        session.assert_works(wait).await;
    });
}

#[test]
fn a_broken_queue_ends_alone_and_leaks_nothing() {
    let faults: [fn(&NvmeQueue); 5] = [
        |queue| queue.send_message(&build_io(IoOpcode::READ, RAM, 0, 512).0[..63]),
        |queue| queue.send_message(&[1; 8400]),
        |queue| {
            _ = queue.send(
                build_io(IoOpcode::READ, SLOW, 0, 512).with_descriptor(queue.build_sgl(512).with_key(RKey(0xbad))),
                &[],
            )
        },
        |queue| {
            _ = queue.send(build_io(IoOpcode::WRITE, RAM, 0, 2 << 20).with_descriptor(queue.build_sgl(2 << 20)), &[])
        },
        |queue| (0..=ENTRIES).for_each(|_| _ = queue.send(build_io(IoOpcode::FLUSH, SLOW, 0, 0), &[])),
    ];
    for (kind, shared) in [(CardKind::Tavor, false), (CardKind::Arbel, true), (CardKind::ConnectX3, true)] {
        with_session_on(kind, &options(shared), async |wait, pair, appliance, session| {
            // A receive queue of its own holds no command too many.
            let possible = faults.len() - usize::from(!shared);
            for (index, fault) in faults.into_iter().enumerate().take(possible) {
                let queue = NvmeQueue::open_io(wait, pair.a, pair.b, session.controller, 2).await;
                appliance.slow.set_paused(index == faults.len() - 1);
                fault(&queue);
                appliance.until(wait, || appliance.channel_endings().len() > index).await;
                appliance.slow.set_paused(false);
                appliance.assert_idle(wait, 2).await;
                session.assert_works(wait).await;
            }
        });
    }
}

#[test]
fn commands_with_random_bytes_changed_are_each_answered() {
    with_session(async |wait, _, _, session| {
        let mut random = fastrand::Rng::with_seed(1);
        let seeds = [
            (&session.admin, build_identify(Subject::NAMESPACE, 1)),
            (&session.admin, build_get_log_page(Page::CHANGED_NAMESPACES, 4096)),
            (&session.admin, build_set_feature(Feature::QUEUE_COUNT, 1)),
            (&session.admin, build_admin(AdminOpcode::ABORT)),
            (&session.admin, build_fabrics(FabricsKind::PROPERTY_GET)),
            (&session.io, build_io(IoOpcode::READ, RAM, 0, 4096)),
            (&session.io, build_io(IoOpcode::WRITE, SLOW, 0, 4096)),
            (&session.io, build_io(IoOpcode::WRITE_ZEROES, RAM, 0, 4096)),
            (&session.io, build_io(IoOpcode::DATASET_MANAGEMENT, RAM, 255, 0).with_deallocate_ranges(true)),
        ];
        for (queue, seed) in seeds.into_iter().cycle().take(900) {
            let mut command = seed.with_descriptor(queue.build_sgl(4096));
            // The opcode and the host's memory stay, since changing those may rightly end the queue.
            for _ in 0..3 {
                let places = [1, 5, 7, random.usize(40..64), random.usize(40..52)];
                command.0[random.choice(places).unwrap()] = random.u8(..) & random.u8(..);
            }
            queue.receive_completion(wait, queue.send(command, &[])).await;
        }
        session.assert_works(wait).await;
    });
}
