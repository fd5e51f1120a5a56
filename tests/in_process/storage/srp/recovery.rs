//! What keeps initiators' data right when a disk or a path fails under them.

use bareib_emu::{Packet, Verdict};
use bareib_storage::srp::wire::{Function, FunctionResult};
use bareib_test_support::srp::{Buffer, FLUSH, READ, SrpSession, WRITE, build_cdb};
use bareib_verbs::Wait;
use bareib_verbs::time::{Clock, Duration};

use super::sharing::with_rivals;
use super::{Options, RAM, SLOW, session, with_session};
use crate::fixture::pattern;

/// HARDWARE ERROR, WRITE ERROR.
const LOST: Result<(), [u8; 3]> = Err([4, 0x0c, 0]);

fn flush_unit(host: &SrpSession, lun: u8) -> Vec<u8> {
    host.build_command(lun, build_cdb(FLUSH, 0, 0), false, &Buffer::None)
}

async fn flush(wait: Wait, host: &SrpSession, lun: u8) -> Result<(), [u8; 3]> {
    let outcome = host.execute(wait, &flush_unit(host, lun)).await.outcome();
    // The target learns that its answer has arrived.
    host.qp.device().sleep(wait, Duration::from_millis(1)).await;
    outcome
}

#[test]
fn each_initiator_that_was_there_hears_of_a_lost_cache_once_even_in_a_later_session() {
    with_rivals(&Options::default(), async |wait, _, appliance, [early, late]| {
        let log_in = async |node| SrpSession::start(wait, node, appliance.node).await.clear_unit_attentions(wait).await;
        drop(log_in(early).await);
        appliance.slow.medium().losses += 1;
        let (early, late) = (log_in(early).await, log_in(late).await);
        assert_eq!([flush(wait, &early, RAM).await, flush(wait, &late, SLOW).await], [Ok(()); 2]);
        assert_eq!([flush(wait, &early, SLOW).await, flush(wait, &early, SLOW).await], [LOST, Ok(())]);
        appliance.slow.medium().losses += 1;
        for host in [early, late] {
            assert_eq!([flush(wait, &host, SLOW).await, flush(wait, &host, SLOW).await], [LOST, Ok(())]);
        }
    });
}

#[test]
fn news_of_a_lost_cache_that_never_arrives_is_given_again() {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        appliance.slow.medium().losses += 1;
        let target = pair.b.port().lid;
        let is_lost = move |packet: &Packet| packet.lrh().source() == target && packet.mad().is_none();
        pair.sim.fabric(|fabric| {
            fabric.set_filter(move |_, packet| if is_lost(packet) { Verdict::Drop } else { Verdict::Pass })
        });
        host.send(&flush_unit(&host, SLOW));
        appliance.assert_idle(wait, 0).await;
        pair.sim.fabric(|fabric| fabric.set_filter(|_, _| Verdict::Pass));
        let host = session(wait, pair).await;
        assert_eq!([flush(wait, &host, SLOW).await, flush(wait, &host, SLOW).await], [LOST, Ok(())]);
    });
}

#[test]
fn f30_a_read_that_task_management_has_inspected_does_not_report_a_lost_cache() {
    const UNKNOWN_TAG: u64 = u64::MAX;
    with_session(&Options::default(), async |wait, _, appliance, host| {
        // Every command slot has then last held a flush.
        for _ in 0..2 * appliance.target.limits().commands {
            host.execute(wait, &flush_unit(&host, SLOW)).await.outcome().unwrap();
        }
        appliance.slow.medium().losses += 1;
        appliance.slow.set_paused(true);
        host.send(&host.build_command(SLOW, build_cdb(READ, 0, 1), false, &Buffer::Direct(0, 512)));
        appliance.until(wait, || appliance.slow.outstanding_count() == 1).await;
        host.send_task_management(SLOW, Function::ABORT_TASK, UNKNOWN_TAG);
        assert_eq!(host.receive(wait).await.result(), Some(FunctionResult::COMPLETE));
        appliance.slow.set_paused(false);
        assert_eq!(host.receive(wait).await.outcome(), Ok(()));
        assert_eq!([flush(wait, &host, SLOW).await, flush(wait, &host, SLOW).await], [LOST, Ok(())]);
    });
}

#[test]
fn f30_an_aborted_flush_leaves_a_lost_cache_to_the_next_one() {
    // A disk without a cache finishes a flush at once, so an abort in the same batch finds it finished and unanswered.
    let options = Options::default();
    options.medium.lock().unwrap().geometry.volatile_cache = false;
    with_session(&options, async |wait, pair, appliance, host| {
        appliance.slow.medium().losses += 1;
        let machine = pair.b.function.machine();
        machine.hold_cpu(0, true);
        let tag = host.send(&flush_unit(&host, SLOW));
        host.send_task_management(SLOW, Function::ABORT_TASK, tag);
        pair.sim.sleep(wait, Duration::from_millis(1)).await;
        machine.hold_cpu(0, false);
        assert_eq!(host.receive(wait).await.result(), Some(FunctionResult::COMPLETE));
        pair.sim.sleep(wait, Duration::from_millis(1)).await;
        assert_eq!(flush(wait, &host, SLOW).await, LOST);
    });
}

#[test]
fn a_write_through_disk_has_no_cache_loss_to_report() {
    with_session(&Options { write_back: false, ..Options::default() }, async |wait, _, appliance, host| {
        host.write(wait, SLOW, WRITE, 0, &[1; 512]).await.unwrap();
        appliance.slow.medium().losses += 1;
        assert_eq!(flush(wait, &host, SLOW).await, Ok(()));
    });
}

#[test]
fn a_write_whose_first_piece_may_be_lost_fails() {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        let len = 2 * appliance.slow.medium().geometry.longest_transfer as usize;
        host.send(&host.build_command(SLOW, build_cdb(WRITE, 0, len / 512), true, &Buffer::Direct(0, len)));
        while appliance.slow.medium().log.is_empty() {
            pair.sim.sleep(wait, Duration::from_micros(1)).await;
        }
        appliance.slow.set_paused(true);
        appliance.slow.medium().losses += 1;
        pair.sim.sleep(wait, Duration::from_secs(1)).await;
        appliance.slow.set_paused(false);
        assert_eq!(host.receive(wait).await.outcome(), Err([0xb, 0x3e, 2]));
    });
}

#[test]
fn no_write_by_another_path_overtakes_one_that_is_overdue_or_whose_channel_has_ended() {
    for (ends, pause) in [(true, Duration::from_millis(10)), (false, Duration::from_secs(1))] {
        with_rivals(&Options { cpus: 2, ..Options::default() }, async |wait, sim, appliance, [first, second]| {
            let old = SrpSession::start(wait, first, appliance.node).await.clear_unit_attentions(wait).await;
            let new = SrpSession::start(wait, second, appliance.node).await.clear_unit_attentions(wait).await;
            let write = |host: &SrpSession, first, bytes: &[u8]| {
                host.send(&host.build_command(
                    SLOW,
                    build_cdb(WRITE, first, bytes.len() / 512),
                    true,
                    &Buffer::Immediate(bytes),
                ))
            };
            appliance.slow.set_paused(true);
            write(&old, 0, &[1; 1024]);
            write(&old, 4, &[1; 512]);
            appliance.until(wait, || appliance.slow.outstanding_count() == 2).await;
            if ends {
                old.id.disconnect(&[]).unwrap();
            }
            sim.sleep(wait, pause).await;
            write(&new, 1, &pattern(512));
            write(&new, 2, &pattern(512));
            sim.sleep(wait, Duration::from_secs(2)).await;
            // Only the one that lies between the old two has gone to the disk.
            assert_eq!(appliance.slow.outstanding_count(), 3);
            appliance.slow.set_paused(false);
            assert_eq!([new.receive(wait).await.outcome(), new.receive(wait).await.outcome()], [Ok(()); 2]);
            assert_eq!(appliance.contents(SLOW, 512, 512), pattern(512));
        });
    }
}
