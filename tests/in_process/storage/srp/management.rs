//! Task management, and the credits that pass through it.

use bareib_emu::{Packet, Verdict};
use bareib_storage::block::DiskError;
use bareib_storage::srp::wire::{Function, FunctionResult};
use bareib_test_support::srp::{Buffer, READ, SrpSession, WRITE, build_cdb};
use bareib_verbs::time::{Clock, Duration};

use super::sharing::with_rivals;
use super::{Options, RAM, SLOW, session, stranger, with_each_mode, with_session};
use crate::fixture::AMPLE;

fn slow_read(host: &SrpSession) -> u64 {
    host.send(&host.build_command(SLOW, build_cdb(READ, 0, 8), false, &Buffer::Direct(0, 4096)))
}

#[test]
fn an_abort_is_answered_once_its_command_is_at_rest_and_that_gets_no_response() {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        host.memory.write(0, &[0xee; 4096]).unwrap();
        appliance.slow.set_paused(true);
        let victim = slow_read(&host);
        appliance.until(wait, || appliance.slow.outstanding_count() == 1).await;
        let aborts = [0, 1].map(|_| host.send_task_management(SLOW, Function::ABORT_TASK, victim));
        assert!(pair.sim.timeout(wait, AMPLE, host.receive(wait)).await.is_err());
        appliance.slow.set_paused(false);
        for (tag, credits) in aborts.into_iter().zip([2, 1]) {
            let answer = host.receive(wait).await;
            let response = answer.response();
            assert_eq!(
                (response.tag(), response.credits(), answer.result()),
                (tag, credits, Some(FunctionResult::COMPLETE))
            );
        }
        assert_eq!(host.read_memory((0, 4096)), [0xee; 4096]);
        host.assert_works(wait).await;
    });
}

#[test]
fn each_function_ends_the_commands_that_it_names_and_no_others() {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        let sibling = session(wait, pair).await;
        let stranger = stranger(wait, pair).await.clear_unit_attentions(wait).await;
        let aborted = Err([0xff, 0x40, 0]);
        for (lun, function, expected) in [
            (RAM, Function::ABORT_TASK_SET, [Ok(()), Ok(())]),
            (SLOW, Function::ABORT_TASK, [Ok(()), Ok(())]),
            (SLOW, Function::ABORT_TASK_SET, [aborted, Ok(())]),
            (SLOW, Function::CLEAR_TASK_SET, [aborted, aborted]),
            (SLOW, Function::LOGICAL_UNIT_RESET, [aborted, aborted]),
        ] {
            appliance.slow.set_paused(true);
            _ = [&sibling, &stranger].map(slow_read);
            pair.settle(wait).await;
            host.send_task_management(lun, function, u64::MAX);
            pair.settle(wait).await;
            appliance.slow.set_paused(false);
            assert_eq!(host.receive(wait).await.result(), Some(FunctionResult::COMPLETE));
            assert_eq!(
                [sibling.receive(wait).await.outcome(), stranger.receive(wait).await.outcome()],
                expected,
                "{function:?}"
            );
            let attentions = stranger.take_unit_attentions(wait, SLOW).await;
            assert_eq!(attentions.contains(&[0x29, 3]), function == Function::LOGICAL_UNIT_RESET, "{attentions:?}");
        }
        for (lun, function, result) in [
            (SLOW, Function(0x40), FunctionResult::UNSUPPORTED),
            (9, Function::LOGICAL_UNIT_RESET, FunctionResult::FAILED),
        ] {
            host.send_task_management(lun, function, 0);
            assert_eq!(host.receive(wait).await.result(), Some(result));
        }
    });
}

#[test]
fn a_reset_that_waits_on_a_channel_that_ends_is_still_answered() {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        let (victim, manager) = (session(wait, pair).await, session(wait, pair).await);
        appliance.slow.set_paused(true);
        slow_read(&victim);
        pair.settle(wait).await;
        _ = [&manager, &host].map(|host| host.send_task_management(SLOW, Function::LOGICAL_UNIT_RESET, 0));
        pair.settle(wait).await;
        drop((victim, manager));
        assert!(pair.sim.timeout(wait, AMPLE, host.receive(wait)).await.is_err());
        appliance.slow.set_paused(false);
        assert_eq!(host.receive(wait).await.result(), Some(FunctionResult::COMPLETE));
        appliance.assert_idle(wait, 1).await;
    });
}

#[test]
fn an_abort_waits_for_its_command_even_if_the_lun_has_gone_and_too_many_end_the_channel() {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        let impatient = stranger(wait, pair).await.clear_unit_attentions(wait).await;
        appliance.slow.set_paused(true);
        let victims = [&host, &impatient].map(slow_read);
        appliance.until(wait, || appliance.slow.outstanding_count() == 2).await;
        appliance.target.edit(|catalog| catalog.unmap(appliance.rule, SLOW)).unwrap();
        host.send_task_management(SLOW, Function::ABORT_TASK, victims[0]);
        (0..9).for_each(|_| _ = impatient.send_task_management(SLOW, Function::ABORT_TASK, victims[1]));
        impatient.id.wait_for_disconnect(wait, *impatient.qp).await.unwrap();
        assert!(pair.sim.timeout(wait, AMPLE, host.receive(wait)).await.is_err());
        appliance.slow.set_paused(false);
        assert_eq!(host.receive(wait).await.response().credits(), 2);
        appliance.assert_idle(wait, 1).await;
    });
}

#[test]
fn a_reset_is_answered_after_what_the_sessions_other_channels_held() {
    with_session(&Options::default(), async |wait, pair, _, host| {
        let sibling = session(wait, pair).await;
        let (qpn, delay) = (sibling.qp.number().unwrap(), Duration::from_millis(20));
        let verdict = move |_, packet: &Packet| {
            if packet.bth().destination() == qpn { Verdict::Delay(delay) } else { Verdict::Pass }
        };
        pair.sim.fabric(|fabric| fabric.set_filter(verdict));
        sibling.memory.write(0, &[0xee; 512]).unwrap();
        sibling.send(&sibling.build_command(RAM, build_cdb(READ, 0, 1), false, &Buffer::Direct(0, 512)));
        pair.sim.sleep(wait, delay / 10).await;
        host.send_task_management(RAM, Function::LOGICAL_UNIT_RESET, 0);
        assert_eq!(host.receive(wait).await.result(), Some(FunctionResult::COMPLETE));
        assert_eq!(sibling.read_memory((0, 512)), [0; 512]);
    });
}

#[test]
fn a_read_only_initiator_resets_nothing_of_a_writers() {
    with_session(&Options::default(), async |wait, pair, appliance, writer| {
        appliance.single_out(pair.a, SLOW, true);
        let reader = stranger(wait, pair).await;
        appliance.slow.set_paused(true);
        slow_read(&writer);
        appliance.until(wait, || appliance.slow.outstanding_count() == 1).await;
        reader.send_task_management(SLOW, Function::LOGICAL_UNIT_RESET, 0);
        assert_eq!(reader.receive(wait).await.result(), Some(FunctionResult::COMPLETE));
        appliance.slow.set_paused(false);
        assert_eq!(writer.receive(wait).await.outcome(), Ok(()));
        assert!(writer.take_unit_attentions(wait, SLOW).await.is_empty());
    });
}

#[test]
fn f19_at_the_credit_limit_with_errors_and_aborts_the_whole_grant_comes_back() {
    with_each_mode(async |wait, pair, appliance| {
        let (host, mut random) = (session(wait, pair).await, fastrand::Rng::with_seed(1));
        let (grant, mut latest) = (i64::from(host.login_response.credits()), 0);
        for _ in 0..300 {
            while host.credits.get() > 0 {
                let (lun, opening) = ([RAM, SLOW, SLOW, 9][random.usize(..4)], [READ, WRITE][random.usize(..2)]);
                match random.u8(..10) {
                    0 => _ = host.send_task_management(SLOW, Function::ABORT_TASK, latest),
                    1 => appliance.slow.medium().failures.push(DiskError::Failed(1)),
                    _ => {
                        latest = host.send(&host.build_command(
                            lun,
                            build_cdb(opening, 0, 2),
                            opening == WRITE,
                            &Buffer::Direct(0, 1024),
                        ))
                    }
                }
            }
            // Anything but a response fails here.
            host.receive(wait).await.response();
        }
        while let Ok(answer) = pair.sim.timeout(wait, AMPLE, host.receive(wait)).await {
            answer.response();
        }
        assert_eq!(host.credits.get(), grant);
        assert!(appliance.target.counters().aborted > 3 && appliance.target.counters().disk_errors > 3);
        appliance.assert_idle(wait, 1).await;
    });
}

#[test]
fn a_reset_waits_for_a_write_whose_initiator_has_lost_the_unit_meanwhile() {
    with_rivals(&Options::default(), async |wait, sim, appliance, [former, heir]| {
        let rule = appliance.single_out(former, SLOW, false);
        let former = SrpSession::start(wait, former, appliance.node).await;
        let heir = SrpSession::start(wait, heir, appliance.node).await.clear_unit_attentions(wait).await;
        former.take_unit_attentions(wait, SLOW).await;
        // From the second on, writes bypass the protocol.
        former.write(wait, SLOW, WRITE, 0, &[1; 512]).await.unwrap();
        appliance.slow.set_paused(true);
        former.send(&former.build_command(SLOW, build_cdb(WRITE, 0, 1), true, &Buffer::Direct(0, 512)));
        appliance.until(wait, || appliance.slow.outstanding_count() == 1).await;
        appliance.target.edit(|catalog| catalog.unmap(rule, SLOW)).unwrap();
        heir.send_task_management(SLOW, Function::LOGICAL_UNIT_RESET, 0);
        assert!(sim.timeout(wait, Duration::from_secs(1), heir.receive(wait)).await.is_err());
        appliance.slow.set_paused(false);
        assert_eq!(heir.receive(wait).await.result(), Some(FunctionResult::COMPLETE));
    });
}
