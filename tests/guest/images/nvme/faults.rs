//! Disks and controllers that fail.

use core::sync::atomic::Ordering::Relaxed;

use bareib_nvme::{ControllerConfig, ControllerState, Error};
use bareib_storage::block::{DiskError, Request, Tag};
use bareib_verbs::Wait;
use bareib_verbs::platform::Platform;
use bareib_verbs::time::{Duration, poll_until};

use crate::spy;
use crate::user::{User, fill, is_filled, with_controller};

pub const IMPATIENT: ControllerConfig = ControllerConfig { timeout: Duration::from_secs(1), ..ControllerConfig::new() };
const PCI_COMMAND: u16 = 4;
const BUS_MASTER: u32 = 4;

pub async fn disk_errors_fail_their_request_alone(wait: Wait) {
    with_controller(wait, 2, ControllerConfig::default(), async |controller| {
        let user = User::new(wait, controller, 1);
        assert_eq!(user.run(user.read(4096, 4096)).await, Err(DiskError::Unreadable));
        assert_eq!(user.run(user.write(8192, 4096, false)).await, Err(DiskError::Unwritable));
        assert_eq!(user.run(user.write(4096, 4096, false)).await, Ok(()));
        assert_eq!(user.run(user.read(8192, 4096)).await, Ok(()));
        assert!(user.run(Request::Flush).await.is_err());
        assert_eq!(controller.health().reset_count, 0);
        controller.shut_down(wait).await.unwrap();
    })
    .await;
}

pub async fn a_slow_write_times_out_after_one_retry(wait: Wait) {
    with_controller(wait, 1, IMPATIENT, async |controller| {
        let user = User::new(wait, controller, 1);
        // This one uses up the next minutes' allowance.
        assert_eq!(user.run(user.write(0, 16 << 10, true)).await, Ok(()));
        assert_eq!(user.run(user.write(0, 512, true)).await, Err(DiskError::TimedOut));
        assert_eq!((controller.health().state, controller.health().reset_count), (ControllerState::Running, 2));
        assert_eq!(user.run(user.read(0, 512)).await, Ok(()));
        controller.shut_down(wait).await.unwrap();
    })
    .await;
}

pub async fn a_reset_retries_every_request_once(wait: Wait) {
    with_controller(wait, 0, IMPATIENT, async |controller| {
        let [first, second] = [1, 2].map(|namespace| User::new(wait, controller, namespace));
        first.run(first.write(0, 512, false)).await.unwrap();
        fill(first.memory, 0);
        for tag in 0..8 {
            let from = first.memory.part(usize::from(tag) * 12288, 12288);
            first.queue(tag, Request::Write { offset: u64::from(tag) * 12288, from, durable: false });
            second.queue(tag, second.read(0, 4096));
        }
        spy::DOORBELLS_TO_LOSE.store(1, Relaxed);
        first.disk.ring_doorbell(0);
        first.expect_all(8, Ok(())).await;
        second.expect_all(8, Ok(())).await;
        assert_eq!(controller.health().reset_count, 1);
        first.memory.clear();
        first.run(first.read(0, 8 * 12288)).await.unwrap();
        assert!(is_filled(first.memory.part(0, 8 * 12288), 0));
        // The controller confirmed a shutdown before the reset, so nothing was lost.
        assert_eq!(first.run(Request::Flush).await, Ok(()));
        controller.shut_down(wait).await.unwrap();
    })
    .await;
}

pub async fn a_false_completion_causes_a_reset(wait: Wait) {
    with_controller(wait, 0, IMPATIENT, async |controller| {
        let user = User::new(wait, controller, 1);
        user.run(user.read(0, 512)).await.unwrap();
        let repeated = u16::from_le_bytes([spy::submission(0)[2], spy::submission(0)[3]]);
        for (resets, id) in (1..).zip([repeated, 0, 0xffff]) {
            user.memory.clear();
            spy::DOORBELLS_TO_LOSE.store(1, Relaxed);
            user.queue(0, user.read(0, 512));
            user.disk.ring_doorbell(0);
            spy::forge_completion(1, id);
            assert_eq!(user.next().await, (Tag(0), Ok(())));
            assert_eq!((controller.health().reset_count, user.memory.read32(0)), (resets, [0xee; 4]));
        }
        controller.shut_down(wait).await.unwrap();
    })
    .await;
}

pub async fn a_crash_counts_as_a_loss_where_writes_were_unflushed(wait: Wait) {
    with_controller(wait, 0, IMPATIENT, async |controller| {
        let [cached, flushed] = [1, 2].map(|namespace| User::new(wait, controller, namespace));
        cached.run(cached.write(0, 4096, false)).await.unwrap();
        for request in [flushed.write(0, 4096, false), Request::Flush, flushed.write(0, 4096, true)] {
            flushed.run(request).await.unwrap();
        }
        spy::FALSE_STATUS.store(spy::FATAL, Relaxed);
        let noticed = || (controller.health().reset_count == 1).then_some(());
        poll_until(wait, controller.platform(), Duration::from_secs(20), noticed).await.unwrap();
        for (user, losses) in [(&cached, 1), (&flushed, 0)] {
            assert_eq!((user.run(Request::Flush).await, user.disk.losses()), (Ok(()), losses));
        }
        assert_eq!(cached.run(cached.read(0, 512)).await, Ok(()));
        assert!(controller.health().lost_writes);
        controller.shut_down(wait).await.unwrap();
    })
    .await;
}

pub async fn a_controller_that_will_not_stop_is_kept_from_memory(wait: Wait) {
    with_controller(wait, 0, IMPATIENT, async |controller| {
        let user = User::new(wait, controller, 1);
        spy::STUCK.store(true, Relaxed);
        spy::FALSE_STATUS.store(spy::READY | spy::FATAL, Relaxed);
        spy::DOORBELLS_TO_LOSE.store(1, Relaxed);
        assert_eq!(user.run(user.read(0, 512)).await, Err(DiskError::TimedOut));
        assert_eq!(controller.platform().read_config(PCI_COMMAND) & BUS_MASTER, 0);
        assert_eq!(user.run(Request::Flush).await, Err(DiskError::TimedOut));
        assert_eq!(controller.shut_down(wait).await, Err(Error::DisableTimeout { timeout_ms: 500 }));
    })
    .await;
}
