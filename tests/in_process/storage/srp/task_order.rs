//! The task attributes SIMPLE, ORDERED and HEAD OF QUEUE.

use bareib_storage::srp::wire::{Function, FunctionResult};
use bareib_test_support::srp::{Buffer, SrpSession, WRITE, build_cdb, build_command_header};
use bareib_verbs::Wait;
use bareib_verbs::time::{Clock, Duration};

use super::{Appliance, Options, RAM, SLOW, session, with_session};
use crate::fixture::Pair;

const SIMPLE: u8 = 0;
const HEAD_OF_QUEUE: u8 = 1;
const ORDERED: u8 = 2;

/// Sends a write that fills block `tag` with `tag`. No two overlap, so no range lock orders them.
fn send_write(host: &SrpSession, lun: u8, attribute: u8, tag: u8) {
    let header = build_command_header(lun, &build_cdb(WRITE, tag.into(), 1)).with_attribute(attribute);
    host.send(&host.attach_buffer(header.with_tag(tag.into()), true, &Buffer::Immediate(&[tag; 512])));
}

fn is_written(appliance: Appliance, lun: u8, tag: u8) -> bool {
    appliance.contents(lun, u64::from(tag) * 512, 512) == [tag; 512]
}

/// Returns the tags of the next `count` responses, which must have GOOD status.
async fn receive_tags(wait: Wait, host: &SrpSession, count: usize) -> Vec<u64> {
    let mut tags = Vec::new();
    for _ in 0..count {
        let iu = host.receive(wait).await;
        assert_eq!(iu.outcome(), Ok(()));
        tags.push(iu.response().tag());
    }
    tags
}

async fn assert_no_response(wait: Wait, pair: &Pair<'_>, host: &SrpSession) {
    let response = pair.sim.timeout(wait, Duration::from_millis(100), host.receive(wait)).await.ok();
    assert!(response.is_none(), "{response:?}");
}

#[test]
fn an_ordered_task_waits_for_earlier_tasks_and_delays_later_ones() {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        appliance.slow.set_paused(true);
        for (attribute, tag) in
            [SIMPLE, SIMPLE, ORDERED, SIMPLE, SIMPLE, ORDERED, ORDERED, SIMPLE].into_iter().zip(101..)
        {
            send_write(&host, SLOW, attribute, tag);
        }
        assert_no_response(wait, pair, &host).await;
        assert_eq!(appliance.slow.outstanding_count(), 2);
        appliance.slow.set_paused(false);
        for expected in [&[101, 102][..], &[103], &[104, 105], &[106], &[107], &[108]] {
            let mut tags = receive_tags(wait, &host, expected.len()).await;
            tags.sort();
            assert_eq!(tags, expected);
        }
        assert!((101..=108).all(|tag| is_written(appliance, SLOW, tag)));
        appliance.assert_idle(wait, 1).await;
    });
}

#[test]
fn a_head_of_queue_task_passes_a_running_ordered_task_and_the_tasks_that_it_delays() {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        appliance.slow.set_paused(true);
        send_write(&host, SLOW, ORDERED, 101);
        send_write(&host, SLOW, SIMPLE, 102);
        assert_no_response(wait, pair, &host).await;
        assert_eq!(appliance.slow.outstanding_count(), 1);
        send_write(&host, SLOW, HEAD_OF_QUEUE, 103);
        send_write(&host, RAM, HEAD_OF_QUEUE, 104);
        assert_eq!(receive_tags(wait, &host, 1).await, [104]);
        assert_no_response(wait, pair, &host).await;
        assert_eq!(appliance.slow.outstanding_count(), 2);
        appliance.slow.set_paused(false);
        let mut tags = receive_tags(wait, &host, 3).await;
        tags.retain(|tag| *tag != 103);
        assert_eq!(tags, [101, 102]);
        appliance.assert_idle(wait, 1).await;
    });
}

#[test]
fn aborting_a_delayed_ordered_task_releases_the_tasks_behind_it() {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        let initial_credits = host.credits.get();
        appliance.slow.set_paused(true);
        for (attribute, tag) in [(SIMPLE, 101), (ORDERED, 102), (SIMPLE, 103), (SIMPLE, 104)] {
            send_write(&host, SLOW, attribute, tag);
        }
        for (aborted_tag, expected_outstanding_count) in [(104, 1), (102, 2)] {
            pair.settle(wait).await;
            let tag = host.send_task_management(SLOW, Function::ABORT_TASK, aborted_tag);
            let iu = host.receive(wait).await;
            assert_eq!((iu.response().tag(), iu.result()), (tag, Some(FunctionResult::COMPLETE)));
            assert_no_response(wait, pair, &host).await;
            assert_eq!(appliance.slow.outstanding_count(), expected_outstanding_count);
        }
        appliance.slow.set_paused(false);
        let mut tags = receive_tags(wait, &host, 2).await;
        tags.sort();
        assert_eq!(tags, [101, 103]);
        assert_no_response(wait, pair, &host).await;
        assert_eq!([101, 102, 103, 104].map(|tag| is_written(appliance, SLOW, tag)), [true, false, true, false]);
        assert_eq!(host.credits.get(), initial_credits);
        appliance.assert_idle(wait, 1).await;
    });
}

#[test]
fn a_disconnect_discards_delayed_tasks() {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        appliance.slow.set_paused(true);
        for (attribute, tag) in [(SIMPLE, 101), (ORDERED, 102), (SIMPLE, 103)] {
            send_write(&host, SLOW, attribute, tag);
        }
        pair.settle(wait).await;
        drop(host);
        pair.settle(wait).await;
        appliance.slow.set_paused(false);
        appliance.assert_idle(wait, 0).await;
        assert_eq!([101, 102, 103].map(|tag| is_written(appliance, SLOW, tag)), [true, false, false]);
        session(wait, pair).await.assert_works(wait).await;
    });
}
