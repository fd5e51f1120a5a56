//! Blocks, and what makes them last.

use bareib_emu::CardKind;
use bareib_nvme_layout::fabrics::DescriptorKind;
use bareib_nvme_layout::{EVERY_NAMESPACE, IoOpcode, NamespaceData, Range, Status, Subject};
use bareib_storage::Grant;
use bareib_storage::block::{DiskError, Request};
use bareib_test_support::nvmeof::{ENTRIES, build_identify, build_in_capsule_sgl, build_io};
use bareib_verbs::{Access, SendRequest};

use super::{RAM, SLOW, options, with_session, with_session_on};
use crate::fixture::pattern;

#[test]
fn data_goes_both_ways_on_every_card() {
    for (kind, shared) in CardKind::ALL.iter().copied().zip([true, false].into_iter().cycle()) {
        with_session_on(kind, &options(shared), async |wait, _, appliance, session| {
            let queue = &session.io;
            for lun in [RAM, SLOW] {
                for len in [512, 4096, 200 << 10] {
                    let (first, bytes) = (len as u64 / 512, pattern(len));
                    queue.execute_data_out(wait, build_io(IoOpcode::WRITE, lun, first, len), &bytes).await.unwrap();
                    assert!(appliance.contents(lun, first * 512, len) == bytes);
                    assert!(
                        queue.execute_data_in(wait, build_io(IoOpcode::READ, lun, first, len), len).await.unwrap()
                            == bytes
                    );
                }
                for (offset, len) in [(0, 8192), (12, 512)] {
                    let (write, bytes) = (build_io(IoOpcode::WRITE, lun, 4000, len), pattern(offset + len));
                    let id = queue.send(write.with_descriptor(build_in_capsule_sgl(offset as u64, len)), &bytes);
                    queue.receive_result(wait, id).await.unwrap();
                    assert!(appliance.contents(lun, 4000 * 512, len) == bytes[offset..]);
                }
            }
        });
    }
}

#[test]
fn a_full_queue_of_reads_needs_nothing_of_the_controller() {
    with_session(async |wait, _, appliance, session| {
        let read = build_io(IoOpcode::READ, SLOW, 5 << 30, 512).with_descriptor(session.io.build_sgl(512));
        session.io.execute(wait, read).await.unwrap();
        let referred = appliance.target.counters().referred;
        let mut ids: Vec<_> = (0..ENTRIES).map(|_| session.io.send(read, &[])).collect();
        while !ids.is_empty() {
            let completion = session.io.try_receive(wait).await.unwrap();
            assert_eq!(completion.status(), Status::SUCCESS);
            ids.swap_remove(ids.iter().position(|id| *id == completion.id()).unwrap());
        }
        assert_eq!(appliance.target.counters().referred, referred);
    });
}

#[test]
fn a_key_is_invalidated_where_the_card_can() {
    for kind in [CardKind::Arbel, CardKind::ConnectX3] {
        with_session_on(kind, &options(true), async |wait, _, _, session| {
            let (queue, read) = (&session.io, build_io(IoOpcode::READ, RAM, 0, 512));
            let once = queue.build_sgl(512).with_kind(DescriptorKind::KEYED_ONCE);
            if kind == CardKind::Arbel {
                assert_eq!(
                    (queue.execute(wait, read.with_descriptor(once)).await, queue.invalidated.get()),
                    (Ok(0), None)
                );
                return;
            }
            let mut fast = queue.memory.create_fast_region(wait, 1).await.unwrap();
            for (first, outcome) in [(0, Ok(0)), (1 << 40, Err(Status::OUT_OF_RANGE))] {
                let mapping =
                    fast.map(std::slice::from_ref(&(0..512)), Access::LOCAL_WRITE | Access::REMOTE_WRITE).unwrap();
                let at = mapping.remote();
                queue.qp.post_send([SendRequest::register(&mapping)]).unwrap();
                let read = read.with_first_block(first).with_descriptor(once.with_address(at.address).with_key(at.key));
                assert_eq!((queue.execute(wait, read).await, queue.invalidated.get()), (outcome, Some(at.key)));
            }
        });
    }
}

#[test]
fn forced_and_flushed_writes_outlast_a_power_cut() {
    with_session(async |wait, _, appliance, session| {
        let (queue, flush) = (&session.io, build_io(IoOpcode::FLUSH, SLOW, 0, 0));
        let cases =
            [(false, None), (true, None), (false, Some(flush)), (false, Some(flush.with_namespace(EVERY_NAMESPACE)))];
        for (first, (forced, flush)) in (0..).zip(cases) {
            queue
                .execute_data_out(
                    wait,
                    build_io(IoOpcode::WRITE, SLOW, first, 512).with_force_unit_access(forced),
                    &[9; 512],
                )
                .await
                .unwrap();
            if let Some(flush) = flush {
                queue.execute(wait, flush).await.unwrap();
            }
            appliance.slow.medium().cut_power();
            assert_eq!(appliance.contents(SLOW, first * 512, 512) == [9; 512], forced || flush.is_some());
        }
        queue
            .execute(wait, build_io(IoOpcode::WRITE_ZEROES, SLOW, 1, 1024).with_force_unit_access(true))
            .await
            .unwrap();
        appliance.slow.medium().cut_power();
        assert_eq!(appliance.contents(SLOW, 512, 1536), [&[0; 1024][..], &[9; 512]].concat());
    });
}

#[test]
fn ranges_are_discarded_all_or_none() {
    with_session(async |wait, _, appliance, session| {
        let range = |first, blocks| Range::new().with_first_block(first).with_blocks(blocks).0;
        let discard = build_io(IoOpcode::DATASET_MANAGEMENT, SLOW, 0, 0).with_deallocate_ranges(true);
        let (good, bad) =
            ([range(8, 16), range(99, 0), range(1 << 32, 1)].concat(), [range(0, 1), range(u64::MAX, 2)].concat());
        assert_eq!(session.io.execute_data_out(wait, discard.with_ranges(1), &bad).await, Err(Status::OUT_OF_RANGE));
        assert_eq!(
            session.io.execute_data_out(wait, discard.with_ranges(2).with_deallocate_ranges(false), &good).await,
            Ok(0)
        );
        assert!(appliance.slow.medium().log.is_empty());
        assert_eq!(
            session.io.execute_data_out(wait, discard.with_ranges(3), &good).await,
            Err(Status::INVALID_DATA_LENGTH)
        );
        // As from Linux, the data is longer than its ranges.
        assert_eq!(
            session.io.execute_data_out(wait, discard.with_ranges(2), &[good, vec![1; 4048]].concat()).await,
            Ok(0)
        );
        let log = appliance.slow.medium().log.clone();
        assert!(matches!(
            log[..],
            [Request::Discard { offset: 4096, len: 8192 }, Request::Discard { offset: 0x200_0000_0000, len: 512 }]
        ));

        let most: Vec<_> = (0..256).flat_map(|n| range(n * 2, 1)).collect();
        let id = session.io.send(discard.with_ranges(255).with_descriptor(build_in_capsule_sgl(0, most.len())), &most);
        assert_eq!(session.io.receive_result(wait, id).await, Ok(0));
        assert_eq!(appliance.slow.medium().log.len(), 2 + 256);
    });
}

#[test]
fn a_disk_error_reaches_the_host_as_one() {
    with_session(async |wait, _, appliance, session| {
        let cases = [
            (IoOpcode::READ, DiskError::Unreadable, Status::UNRECOVERED_READ, true),
            (IoOpcode::WRITE, DiskError::Unwritable, Status::WRITE_FAULT, true),
            (IoOpcode::WRITE, DiskError::NoSpace, Status::CAPACITY_EXCEEDED, true),
            (IoOpcode::FLUSH, DiskError::Unwritable, Status::WRITE_FAULT, true),
            (IoOpcode::READ, DiskError::TimedOut, Status::INTERNAL_ERROR, false),
        ];
        for (opcode, error, status, is_final) in cases {
            appliance.slow.medium().failures.push(error);
            let id = session.io.send(build_io(opcode, SLOW, 0, 512).with_descriptor(session.io.build_sgl(512)), &[]);
            let completion = session.io.receive_completion(wait, id).await;
            assert_eq!((completion.status(), completion.do_not_retry()), (status, is_final));
        }
        session.assert_works(wait).await;
    });
}

#[test]
fn a_namespace_that_becomes_read_only_takes_no_change() {
    with_session(async |wait, _, appliance, session| {
        let queue = &session.io;
        queue.execute_data_out(wait, build_io(IoOpcode::WRITE, RAM, 0, 512), &[1; 512]).await.unwrap();
        appliance.target.edit(|catalog| {
            let (grant, _) = catalog.find(appliance.rule, RAM).unwrap();
            catalog.unmap(appliance.rule, RAM).unwrap();
            catalog.map(appliance.rule, RAM, Grant { read_only: true, ..grant }).unwrap();
        });
        let discard = build_io(IoOpcode::DATASET_MANAGEMENT, RAM, 0, 0).with_deallocate_ranges(true);
        assert_eq!(
            queue.execute_data_out(wait, build_io(IoOpcode::WRITE, RAM, 0, 512), &[2; 512]).await,
            Err(Status::WRITE_PROTECTED)
        );
        assert_eq!(
            queue.execute(wait, build_io(IoOpcode::WRITE_ZEROES, RAM, 0, 512)).await,
            Err(Status::WRITE_PROTECTED)
        );
        assert_eq!(
            queue.execute_data_out(wait, discard, &Range::new().with_blocks(1).0).await,
            Err(Status::WRITE_PROTECTED)
        );
        assert_eq!(queue.execute_data_in(wait, build_io(IoOpcode::READ, RAM, 0, 512), 512).await.unwrap(), [1; 512]);
        let data = session.admin.execute_data_in(wait, build_identify(Subject::NAMESPACE, 1), 4096).await.unwrap();
        assert!(NamespaceData::read(&data).unwrap().write_protected());
    });
}

#[test]
fn a_lost_cache_fails_one_flush_for_good_whether_it_names_the_namespace_or_all() {
    with_session(async |wait, pair, appliance, session| {
        let flush = build_io(IoOpcode::FLUSH, SLOW, 0, 0);
        for flush in [flush, flush.with_namespace(EVERY_NAMESPACE)] {
            appliance.slow.medium().losses += 1;
            let failure = session.io.receive_completion(wait, session.io.send(flush, &[])).await;
            assert_eq!((failure.status(), failure.do_not_retry()), (Status::WRITE_FAULT, true));
            pair.settle(wait).await;
            assert_eq!(session.io.execute(wait, flush).await, Ok(0));
        }
    });
}
