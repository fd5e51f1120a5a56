//! A stalled disk must not take all of an initiator's tags, on either protocol.

use std::collections::BTreeMap;

use bareib_emu::CardKind;
use bareib_nvme_layout::{Feature, IoOpcode, Status};
use bareib_storage::{Grant, Protocol, Unit};
use bareib_test_support::disk::{Medium, SlowDisk};
use bareib_test_support::nvmeof::{ENTRIES, build_io, build_set_feature};
use bareib_verbs::Wait;
use bareib_verbs::time::{Clock, Duration};

use super::{Appliance, RAM, SLOW, on_card, options, with_session};
use crate::fixture::Pair;
use crate::storage::initiator::{Outcome, TestInitiator, Transfer};

/// The LUN of a second buffered disk, which never stalls.
const HEALTHY_LUN: u8 = 2;
const IO_BYTES: usize = 4096;
/// The time within which commands past the quota must complete, from the start of the stall.
const STALL_TIMEOUT: Duration = Duration::from_millis(2500);
/// The time within which a command that waits for no stalled disk must complete.
const IO_TIMEOUT: Duration = Duration::from_millis(50);
// The bytes that fill the disk at the start, the first commands' buffers, and the retries' buffers.
const INITIAL_BYTE: u8 = 0x11;
const FIRST_BYTE: u8 = 0x22;
const RETRY_BYTE: u8 = 0x33;

fn add_healthy_disk(appliance: Appliance) {
    let disk = appliance.target.add_write_back_disk(SlowDisk::start(appliance.node, Medium::new(2))).unwrap();
    appliance.target.edit(|catalog| {
        let unit = catalog.add_unit(Unit::new("healthy".try_into().unwrap(), disk, 4096, [9; 16])).unwrap();
        catalog.map(appliance.rule, HEALTHY_LUN, Grant::new(unit)).unwrap();
    });
}

/// Returns the responses that arrive within `duration`.
async fn collect_responses(
    wait: Wait,
    pair: &Pair<'_>,
    initiator: &TestInitiator,
    duration: Duration,
) -> Vec<(u64, Outcome)> {
    let mut responses = Vec::new();
    let receive_all = async {
        loop {
            responses.push(initiator.receive(wait).await);
        }
    };
    _ = pair.sim.timeout(wait, duration, receive_all).await;
    responses
}

async fn assert_other_disks_work(wait: Wait, pair: &Pair<'_>, initiator: &TestInitiator) {
    const OFFSET: usize = 512 << 10;
    for lun in [RAM, HEALTHY_LUN] {
        for (write, byte, len) in [(Transfer::Write, 5, 256 << 10), (Transfer::ImmediateWrite, 6, IO_BYTES)] {
            for (transfer, data) in [(write, vec![byte; len]), (Transfer::Read, vec![0; len])] {
                let command = initiator.execute(wait, transfer, lun, OFFSET, &data);
                let outcome = pair.sim.timeout(wait, IO_TIMEOUT, command).await.ok();
                assert_eq!(outcome, Some(Outcome::Success), "{transfer:?} of {len} bytes on LUN {lun}");
            }
            assert!(initiator.get_connection().read_memory((OFFSET, len)) == vec![byte; len], "LUN {lun}");
        }
    }
}

async fn run_stall(wait: Wait, pair: &Pair<'_>, appliance: Appliance, protocol: Protocol, transfer: Transfer) {
    add_healthy_disk(appliance);
    let initiator = TestInitiator::connect(wait, pair, protocol).await;
    let sibling = TestInitiator::connect(wait, pair, protocol).await;
    if let TestInitiator::Srp(session) = &initiator {
        session.take_unit_attentions(wait, HEALTHY_LUN).await;
    }
    let depth = initiator.get_depth();
    let get_offsets = |indices: std::ops::Range<usize>| indices.map(|index| index * IO_BYTES);
    appliance.slow.medium().store(0, &vec![INITIAL_BYTE; 3 * depth * IO_BYTES], true);
    // With a deep queue the orphans are at the disk, where they cannot be cancelled.
    appliance.slow.medium().depth = 4 * depth;
    appliance.slow.set_paused(true);

    let send_first = |offset| (initiator.send(transfer, SLOW, offset, &[FIRST_BYTE; IO_BYTES]), offset);
    let mut pending: BTreeMap<_, _> = get_offsets(0..depth).map(send_first).collect();
    let mut rejected_offsets = Vec::new();
    for (tag, outcome) in collect_responses(wait, pair, &initiator, STALL_TIMEOUT).await {
        assert_eq!(outcome, Outcome::Retry);
        rejected_offsets.push(pending.remove(&tag).unwrap());
    }
    // A write whose receive buffer is at the disk cannot be answered early. The last sixteenth are copied instead.
    let entry_count = usize::from(ENTRIES);
    let quota = if transfer == Transfer::ImmediateWrite { entry_count - entry_count / 16 } else { entry_count / 2 };
    assert_eq!(pending.len(), quota, "commands that still wait for the stalled disk");
    if transfer == Transfer::ImmediateWrite {
        assert!(appliance.slow.outstanding_count() > pending.len(), "expected orphans at the disk");
    }

    // These exceed the queue's depth twice over, and span several timer periods.
    for offset in get_offsets(depth..3 * depth) {
        let command = initiator.execute(wait, transfer, SLOW, offset, &[FIRST_BYTE; IO_BYTES]);
        assert_eq!(pair.sim.timeout(wait, IO_TIMEOUT, command).await.ok(), Some(Outcome::Retry), "offset {offset}");
        pair.sim.sleep(wait, Duration::from_millis(20)).await;
    }
    assert_other_disks_work(wait, pair, &initiator).await;

    // The sibling has its own quota, so the retries are admitted while the orphans are outstanding.
    for offset in &rejected_offsets {
        sibling.send(transfer, SLOW, *offset, &[RETRY_BYTE; IO_BYTES]);
    }
    assert_eq!(collect_responses(wait, pair, &sibling, Duration::from_secs(1)).await, []);
    appliance.slow.set_paused(false);
    for _ in &rejected_offsets {
        assert_eq!(sibling.receive(wait).await.1, Outcome::Success);
    }
    let mut responses = collect_responses(wait, pair, &initiator, IO_TIMEOUT).await;
    responses.sort_by_key(|(tag, _)| *tag);
    assert_eq!(responses, pending.keys().map(|tag| (*tag, Outcome::Success)).collect::<Vec<_>>());

    for offset in get_offsets(0..3 * depth) {
        let (is_admitted, is_retried) = (pending.values().any(|it| *it == offset), rejected_offsets.contains(&offset));
        if transfer == Transfer::Read {
            // An orphan must not write to a buffer that the initiator has got back.
            let expected = if is_admitted { INITIAL_BYTE } else { FIRST_BYTE };
            assert!(initiator.get_connection().read_memory((offset, IO_BYTES)) == [expected; IO_BYTES], "{offset}");
            let retry_data = sibling.get_connection().read_memory((offset, IO_BYTES));
            assert!(!is_retried || retry_data == [INITIAL_BYTE; IO_BYTES], "offset {offset}");
        } else {
            let expected = match (is_admitted, is_retried) {
                (true, _) => FIRST_BYTE,
                (_, true) => RETRY_BYTE,
                _ => INITIAL_BYTE,
            };
            assert!(appliance.contents(SLOW, offset as u64, IO_BYTES) == [expected; IO_BYTES], "offset {offset}");
        }
    }

    // The quota ends with the stall.
    get_offsets(0..depth).for_each(|offset| _ = send_first(offset));
    for _ in 0..depth {
        assert_eq!(initiator.receive(wait).await.1, Outcome::Success);
    }
    assert_eq!(appliance.channel_endings(), []);
    appliance.assert_idle(wait, if protocol == Protocol::Srp { 2 } else { 4 }).await;
}

fn check_stall(protocol: Protocol, transfer: Transfer) {
    for has_srq in [true, false] {
        println!("has_srq: {has_srq}");
        on_card(CardKind::default(), &options(has_srq), async |wait, pair, appliance| {
            run_stall(wait, pair, appliance, protocol, transfer).await
        });
    }
}

#[test]
fn f33_srp_reads_past_the_quota_of_a_stalled_disk_are_retryable() {
    check_stall(Protocol::Srp, Transfer::Read);
}

#[test]
fn f33_srp_writes_past_the_quota_of_a_stalled_disk_are_retryable() {
    check_stall(Protocol::Srp, Transfer::Write);
}

#[test]
fn f33_srp_immediate_writes_past_the_quota_of_a_stalled_disk_are_retryable() {
    check_stall(Protocol::Srp, Transfer::ImmediateWrite);
}

#[test]
fn f33_nvme_reads_past_the_quota_of_a_stalled_disk_are_retryable() {
    check_stall(Protocol::Nvme, Transfer::Read);
}

#[test]
fn f33_nvme_writes_past_the_quota_of_a_stalled_disk_are_retryable() {
    check_stall(Protocol::Nvme, Transfer::Write);
}

#[test]
fn f33_nvme_in_capsule_writes_past_the_quota_of_a_stalled_disk_are_retryable() {
    check_stall(Protocol::Nvme, Transfer::ImmediateWrite);
}

#[test]
fn f33_a_retry_delay_is_reported_only_while_acre_is_set() {
    with_session(async |wait, _, appliance, session| {
        let read = build_io(IoOpcode::READ, SLOW, 0, IO_BYTES).with_descriptor(session.io.build_sgl(IO_BYTES));
        let (depth, quota) = (ENTRIES - 1, ENTRIES / 2);
        appliance.slow.set_paused(true);
        (0..depth).for_each(|_| _ = session.io.send(read, &[]));
        let receive_status = async || {
            let completion = session.io.try_receive(wait).await.unwrap();
            (completion.status(), completion.do_not_retry(), completion.retry_delay())
        };
        for _ in quota..depth {
            assert_eq!(receive_status().await, (Status::NAMESPACE_NOT_READY, false, 0));
        }
        for acre in [1, 0] {
            let mut data = [0; 512];
            data[0] = acre;
            session.admin.execute_data_out(wait, build_set_feature(Feature::HOST_BEHAVIOR, 0), &data).await.unwrap();
            session.io.send(read, &[]);
            assert_eq!(receive_status().await, (Status::NAMESPACE_NOT_READY, false, acre));
        }
        appliance.slow.set_paused(false);
        for _ in 0..quota {
            assert_eq!(receive_status().await, (Status::SUCCESS, false, 0));
        }
    });
}
