//! The request state machine.

extern crate std;

use std::string::ToString;
use std::vec::Vec;

use bareib_nvme_layout::Status;

use super::fixture::{BUFFER_QUOTA, DEPTH, Opcode, SEGMENT_BYTES, with_groups};
use crate::Event;
use crate::block::DiskError;
use crate::poll_group::{Action, MAX_TRACE_ENTRIES, Operation, RequestState, SEND_QUEUE_DEPTH};

const SEGMENT_COUNT: usize = 20;
/// The last segment is short.
const LARGE_IO_BYTES: usize = SEGMENT_COUNT * SEGMENT_BYTES - 512;

#[test]
fn a_read_reposts_its_receive_before_the_response_and_holds_its_buffer_until_the_send_completion() {
    with_groups(|[harness]| {
        harness.send_io(7, Operation::Read, 8192, 4096);
        assert_eq!((harness.disk.count_started(), harness.qp.log.len()), (1, 0));
        harness.complete_disk_command(0, Ok(()));
        assert_eq!(harness.qp.log, [Opcode::RdmaWrite, Opcode::Receive, Opcode::Send]);
        assert_eq!(harness.group.get_used_buffer_count(), 1);
        assert!(harness.complete_send());
        assert_eq!(harness.group.get_used_buffer_count(), 0);
        assert_eq!(harness.responses, [(7, Status::SUCCESS)]);
        assert!(harness.matches_disk(8192, 4096));
    });
}

#[test]
fn a_write_reaches_the_disk_after_its_rdma_read_and_responds_after_the_disk() {
    with_groups(|[harness]| {
        let expected = harness.initiator_memory[8192..][..4096].to_vec();
        harness.send_io(7, Operation::Write, 8192, 4096);
        assert_eq!((harness.disk.count_started(), &harness.qp.log[..]), (0, &[Opcode::RdmaRead][..]));
        assert!(harness.complete_send());
        assert_eq!((harness.disk.count_started(), harness.qp.log.len()), (1, 1));
        harness.complete_disk_command(0, Ok(()));
        assert_eq!(harness.qp.log, [Opcode::RdmaRead, Opcode::Receive, Opcode::Send]);
        assert_eq!(harness.group.get_used_buffer_count(), 0);
        harness.complete_all();
        assert_eq!(harness.responses, [(7, Status::SUCCESS)]);
        assert!(harness.disk.lock().contents[8192..][..4096] == expected);
    });
}

#[test]
fn a_large_read_sends_one_segment_while_the_disk_reads_others() {
    with_groups(|[harness]| {
        harness.send_io(7, Operation::Read, 512, LARGE_IO_BYTES);
        assert_eq!(harness.disk.count_started(), BUFFER_QUOTA);
        harness.complete_disk_command(3, Ok(()));
        assert_eq!((harness.disk.count_started(), &harness.qp.log[..]), (BUFFER_QUOTA - 1, &[Opcode::RdmaWrite][..]));
        assert!(harness.complete_send());
        assert_eq!(harness.disk.count_started(), BUFFER_QUOTA, "the freed buffer starts the next segment");
        harness.complete_all();
        assert_eq!(harness.count_posted(Opcode::RdmaWrite), SEGMENT_COUNT);
        assert!(harness.qp.log.ends_with(&[Opcode::RdmaWrite, Opcode::Receive, Opcode::Send]), "{:?}", harness.qp.log);
        assert_eq!(harness.responses, [(7, Status::SUCCESS)]);
        assert!(harness.matches_disk(512, LARGE_IO_BYTES));
    });
}

#[test]
fn a_large_write_stores_one_segment_while_it_fetches_others() {
    with_groups(|[harness]| {
        let mut expected = harness.disk.lock().contents.clone();
        expected[512..][..LARGE_IO_BYTES].copy_from_slice(&harness.initiator_memory[512..][..LARGE_IO_BYTES]);
        harness.send_io(7, Operation::Write, 512, LARGE_IO_BYTES);
        assert_eq!(harness.qp.log, [Opcode::RdmaRead; BUFFER_QUOTA]);
        for started_count in 1..=3 {
            assert!(harness.complete_send());
            assert_eq!(harness.disk.count_started(), started_count);
        }
        harness.complete_disk_command(1, Ok(()));
        assert_eq!(harness.qp.log, [Opcode::RdmaRead; BUFFER_QUOTA + 1], "the freed buffer starts the next segment");
        // Every other segment completes before the first.
        while harness.complete_send() {
            while harness.disk.count_started() > 1 {
                harness.complete_disk_command(1, Ok(()));
            }
        }
        assert_eq!([Opcode::RdmaRead, Opcode::Send].map(|opcode| harness.count_posted(opcode)), [SEGMENT_COUNT, 0]);
        harness.complete_all();
        assert_eq!(harness.responses, [(7, Status::SUCCESS)]);
        assert!(harness.disk.lock().contents == expected);
    });
}

#[test]
fn a_failed_segment_fails_its_command_once_the_other_segments_have_ended() {
    for (operation, error, expected_status) in [
        (Operation::Read, DiskError::Unreadable, Status::UNRECOVERED_READ),
        (Operation::Write, DiskError::Unwritable, Status::WRITE_FAULT),
    ] {
        // The parent request carries the last of 4 segments, and waits for a buffer if there are 20.
        for (segment_count, failed_index) in [(4, 0), (4, 3), (SEGMENT_COUNT, 2)] {
            with_groups(|[harness]| {
                harness.send_io(7, operation, 0, segment_count * SEGMENT_BYTES);
                while harness.complete_send() {}
                let failed_offset = (failed_index * SEGMENT_BYTES) as u64;
                harness.complete_disk_command(harness.disk.find_started(failed_offset), Err(error));
                let Some(Event::DiskFailed { offset, .. }) = harness.group.pop_event() else { panic!("no event") };
                assert_eq!(offset, failed_offset);
                while harness.complete_send() {}
                assert_eq!(harness.disk.count_started(), segment_count.min(BUFFER_QUOTA) - 1, "no segment starts");
                assert_eq!(harness.count_posted(Opcode::Send), 0);
                harness.complete_all();
                assert_eq!(harness.responses, [(7, expected_status)]);
                assert_eq!(harness.group.counters().disk_errors, 1);
            });
        }
    }
}

#[test]
fn requests_wait_for_slots_of_a_full_send_queue() {
    const IO_BYTES: usize = 3 * SEGMENT_BYTES;
    for free_slot_count in 0..=5 {
        with_groups(|[harness]| {
            let filler_ids = DEPTH..DEPTH + SEND_QUEUE_DEPTH as u16 - free_slot_count;
            filler_ids.clone().for_each(|id| harness.send_command(id, |_| Action::Respond));
            harness.qp.log.clear();
            for id in 0..DEPTH {
                let operation = if id % 2 == 0 { Operation::Write } else { Operation::Read };
                harness.send_io(id, operation, usize::from(id) * IO_BYTES, IO_BYTES);
            }
            while harness.disk.count_started() != 0 {
                harness.complete_disk_command(0, Ok(()));
            }
            assert_eq!(harness.qp.log.len(), usize::from(free_slot_count));
            harness.complete_all();
            harness.responses.sort_by_key(|(id, _)| *id);
            assert_eq!(harness.responses, (0..filler_ids.end).map(|id| (id, Status::SUCCESS)).collect::<Vec<_>>());
            assert!(harness.matches_disk(0, usize::from(DEPTH) * IO_BYTES));
        });
    }
}

#[test]
fn a_send_queue_that_is_full_of_responses_has_a_signalled_one() {
    const COMMAND_COUNT: u16 = SEND_QUEUE_DEPTH as u16 + DEPTH;
    with_groups(|[harness]| {
        (0..COMMAND_COUNT).for_each(|id| harness.send_command(id, |_| Action::Respond));
        assert_eq!(harness.count_posted(Opcode::Send), SEND_QUEUE_DEPTH as usize);
        assert!(harness.complete_send());
        assert_eq!(harness.count_posted(Opcode::Send), usize::from(COMMAND_COUNT));
        harness.complete_all();
        assert_eq!(harness.responses, (0..COMMAND_COUNT).map(|id| (id, Status::SUCCESS)).collect::<Vec<_>>());
    });
}

#[test]
fn a_range_lock_passes_to_another_poll_group_through_its_mailbox() {
    with_groups(|[holder, waiter]| {
        holder.send_io(1, Operation::Write, 4096, 4096);
        assert!(holder.complete_send());
        waiter.send_io(2, Operation::Write, 7680, 1024);
        assert!(waiter.complete_send());
        assert_eq!((waiter.disk.count_started(), waiter.group.has_lock_waiters()), (1, true));
        // An adjacent range is not locked.
        waiter.send_io(3, Operation::Write, 0, 4096);
        assert!(waiter.complete_send());
        waiter.complete_disk_command(1, Ok(()));
        assert_eq!(waiter.shared.mailboxes.get_pending_cpus(), 0);

        holder.complete_disk_command(0, Ok(()));
        assert_eq!((waiter.shared.mailboxes.get_pending_cpus(), waiter.disk.count_started()), (1 << 1, 0));
        waiter.run_batch();
        assert_eq!((waiter.shared.mailboxes.get_pending_cpus(), waiter.disk.count_started()), (0, 1));
        waiter.complete_all();
        holder.complete_all();
        assert_eq!(holder.responses, [(1, Status::SUCCESS)]);
        assert_eq!(waiter.responses, [(3, Status::SUCCESS), (2, Status::SUCCESS)]);
        assert!(holder.matches_disk(4096, 3584) && waiter.matches_disk(7680, 1024));
    });
}

#[test]
fn the_trace_keeps_the_latest_state_changes_while_it_is_enabled() {
    use RequestState::*;
    const READ_STATES: [RequestState; 8] =
        [WaitControl, InControl, NeedBuffer, Executing, TransferToInitiator, ReadyToComplete, Completing, Free];
    with_groups(|[_, harness]| {
        harness.group.set_tracing(true);
        harness.send_io(0, Operation::Read, 0, 512);
        harness.complete_all();
        let first_entry = harness.group.trace().oldest().unwrap().to_string();
        assert_eq!(first_entry, "cpu 1 connection 1 request 0: WaitControl");
        assert_eq!(harness.group.trace().oldest_ordered().map(|entry| entry.state).collect::<Vec<_>>(), READ_STATES);

        for id in 0..MAX_TRACE_ENTRIES as u16 {
            harness.send_io(id, Operation::Read, 0, 512);
            harness.complete_all();
        }
        harness.group.set_tracing(false);
        harness.send_io(0, Operation::Write, 0, 512);
        harness.complete_all();
        let states: Vec<_> = harness.group.trace().oldest_ordered().map(|entry| entry.state).collect();
        assert_eq!(states, READ_STATES.repeat(MAX_TRACE_ENTRIES / READ_STATES.len()));
    });
}
