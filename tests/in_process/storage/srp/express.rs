//! Plain writes to a disk in memory, which bypass the general path, and what may meet them on their way.

use bareib_emu::Verdict;
use bareib_storage::srp::wire::{Function, FunctionResult};
use bareib_test_support::srp::{Buffer, SrpSession, WRITE, build_cdb};
use bareib_verbs::Wait;
use bareib_verbs::time::Duration;

use super::{Options, RAM, with_session};
use crate::fixture::{Pair, pattern};

const COMPARE_AND_WRITE: [u8; 2] = [0x89, 0];

/// Starts a write of block 0, whose data the target asks for only after the host's next command.
async fn slow_write(wait: Wait, pair: &Pair<'_>, host: &SrpSession) -> u64 {
    host.write(wait, RAM, WRITE, 0, &[0; 512]).await.unwrap();
    let (target, delay) = (pair.b.port().lid, Verdict::Delay(Duration::from_millis(1)));
    pair.sim.fabric(|fabric| {
        fabric.set_filter(move |_, packet| if packet.lrh().source() == target { delay } else { Verdict::Pass })
    });
    host.memory.write(0, &pattern(512)).unwrap();
    host.send(&host.build_command(RAM, build_cdb(WRITE, 0, 1), true, &Buffer::Direct(0, 512)))
}

#[test]
fn a_compare_and_write_waits_for_one() {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        let write = slow_write(wait, pair, &host).await;
        let halves = [pattern(512), vec![7; 512]].concat();
        let swap =
            host.send(&host.build_command(RAM, build_cdb(COMPARE_AND_WRITE, 0, 1), true, &Buffer::Immediate(&halves)));
        for tag in [write, swap] {
            let answer = host.receive(wait).await;
            assert_eq!((answer.response().tag(), answer.outcome()), (tag, Ok(())));
        }
        assert_eq!(appliance.contents(RAM, 0, 512), [7; 512]);
    });
}

#[test]
fn one_that_is_aborted_gets_no_response() {
    with_session(&Options::default(), async |wait, pair, appliance, host| {
        let abort = host.send_task_management(RAM, Function::ABORT_TASK, slow_write(wait, pair, &host).await);
        let answer = host.receive(wait).await;
        let response = answer.response();
        assert_eq!((response.tag(), response.credits(), answer.result()), (abort, 2, Some(FunctionResult::COMPLETE)));
        appliance.assert_idle(wait, 1).await;
    });
}
