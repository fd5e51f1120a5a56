//! Keep-alive, abort, reset and shutdown.

use bareib_nvme_layout::registers::Shutdown;
use bareib_nvme_layout::{AdminOpcode, Command, Feature, IoOpcode, Status};
use bareib_storage::DisconnectReason;
use bareib_storage::block::DiskError;
use bareib_test_support::nvmeof::{
    ENABLED, NvmeQueue, NvmeSession, build_admin, build_connect, build_connect_data, build_io, build_set_configuration,
    build_set_feature,
};
use bareib_verbs::Wait;
use bareib_verbs::time::{Clock, Duration};

use super::{Appliance, RAM, SLOW, with_session};

const SHUT_DOWN: u64 = ENABLED | 1 << 14;

fn abort(queue: u16, victim: u16) -> Command {
    build_admin(AdminOpcode::ABORT).with_queue(queue).with_victim(victim)
}

/// Starts a write that stays at the disk, and gives its ID.
async fn stuck_write(wait: Wait, appliance: Appliance, queue: &NvmeQueue) -> u16 {
    appliance.slow.set_paused(true);
    let id = queue.send(build_io(IoOpcode::WRITE, SLOW, 0, 512).with_descriptor(queue.build_sgl(512)), &[]);
    appliance.until(wait, || appliance.slow.outstanding_count() == 1).await;
    id
}

#[test]
fn a_silent_host_loses_its_controller_and_no_other_does() {
    with_session(async |wait, pair, appliance, bystander| {
        let (clock, queue) = (&pair.a.function, NvmeQueue::open(wait, pair.a, pair.b, 0).await);
        let controller = queue
            .execute_data_out(wait, build_connect(0).with_keep_alive(3000), &build_connect_data().0)
            .await
            .unwrap() as u16;
        queue.execute(wait, build_set_configuration(ENABLED)).await.unwrap();
        let reader = NvmeQueue::open_io(wait, pair.a, pair.b, controller, 1).await;
        for round in 0..6 {
            clock.sleep(wait, Duration::from_secs(3)).await;
            match round {
                ..3 => queue.execute(wait, build_admin(AdminOpcode::KEEP_ALIVE)).await.unwrap(),
                _ => reader.execute_data_out(wait, build_io(IoOpcode::READ, RAM, 0, 512), &[0; 512]).await.unwrap(),
            };
        }
        let start = clock.now();
        appliance.assert_idle(wait, 2).await;
        assert!((3..6).contains(&(clock.now() - start).as_secs()));
        let expected =
            ["the host's keep-alive timer ran out", "its controller has gone"].map(DisconnectReason::Protocol);
        assert_eq!(appliance.channel_endings(), expected);
        bystander.assert_works(wait).await;
    });
}

#[test]
fn an_abort_is_answered_after_its_victim() {
    with_session(async |wait, _, appliance, session| {
        let NvmeSession { admin: control, io: queue, .. } = session;
        let victim = stuck_write(wait, appliance, queue).await;
        for (number, id) in [(1, victim + 1), (0, victim), (2, victim), (u16::MAX, victim)] {
            assert_eq!(control.execute(wait, abort(number, id)).await, Ok(1));
        }
        let first = control.send(abort(1, victim), &[]);
        assert_eq!(control.execute(wait, abort(1, victim)).await, Err(Status::TOO_MANY_ABORTS));
        appliance.slow.set_paused(false);
        assert_eq!(queue.receive_result(wait, victim).await, Err(Status::ABORTED));
        assert_eq!(control.receive_result(wait, first).await, Ok(0));

        let request = control.send(build_admin(AdminOpcode::EVENT_REQUEST), &[]);
        let second = control.send(abort(0, request), &[]);
        assert_eq!(control.receive_result(wait, request).await, Err(Status::ABORTED));
        assert_eq!(control.receive_result(wait, second).await, Ok(0));
        assert_eq!(control.execute(wait, abort(0, second + 1)).await, Ok(1));
        session.assert_works(wait).await;
    });
}

#[test]
fn an_abort_does_not_outlast_its_victim_s_queue() {
    with_session(async |wait, pair, appliance, session| {
        let queue = NvmeQueue::open_io(wait, pair.a, pair.b, session.controller, 2).await;
        let id = session.admin.send(abort(2, stuck_write(wait, appliance, &queue).await), &[]);
        session.admin.execute(wait, build_admin(AdminOpcode::KEEP_ALIVE)).await.unwrap();
        drop(queue);
        assert_eq!(session.admin.receive_result(wait, id).await, Ok(1));
        appliance.slow.set_paused(false);
    });
}

#[test]
fn a_reset_ends_once_no_write_is_left_and_forgets_the_settings() {
    with_session(async |wait, pair, appliance, session| {
        let control = &session.admin;
        control.execute(wait, build_set_feature(Feature::EVENTS, 1 << 8)).await.unwrap();
        control.send(build_admin(AdminOpcode::EVENT_REQUEST), &[]);
        stuck_write(wait, appliance, &session.io).await;
        control.execute(wait, build_set_configuration(0)).await.unwrap();
        pair.a.function.sleep(wait, Duration::from_secs(1)).await;
        assert!(control.read_status(wait).await.ready());
        appliance.slow.set_paused(false);
        appliance.assert_idle(wait, 1).await;
        assert!(!control.read_status(wait).await.ready());

        control.execute(wait, build_set_configuration(ENABLED | 1 << 7)).await.unwrap();
        assert!(control.read_status(wait).await.fatal());
        for value in [0, ENABLED] {
            control.execute(wait, build_set_configuration(value)).await.unwrap();
        }
        assert_eq!(
            control.execute(wait, build_admin(AdminOpcode::GET_FEATURES).with_feature(Feature::EVENTS)).await,
            Ok(0)
        );
        let queue = NvmeQueue::open_io(wait, pair.a, pair.b, session.controller, 1).await;
        assert_eq!(queue.execute_data_in(wait, build_io(IoOpcode::READ, RAM, 0, 512), 512).await, Ok(vec![0; 512]));
    });
}

#[test]
fn a_shutdown_flushes_the_disks_or_says_that_it_failed() {
    with_session(async |wait, _, appliance, session| {
        let control = &session.admin;
        session.io.execute_data_out(wait, build_io(IoOpcode::WRITE, SLOW, 0, 512), &[5; 512]).await.unwrap();
        appliance.slow.medium().failures.push(DiskError::Unwritable);
        assert_eq!(control.execute(wait, build_set_configuration(SHUT_DOWN)).await, Err(Status::WRITE_FAULT));
        appliance.assert_idle(wait, 1).await;
        let status = control.read_status(wait).await;
        assert_eq!((status.fatal(), status.shutdown()), (true, Shutdown::RUNNING));

        for value in [0, ENABLED, SHUT_DOWN] {
            control.execute(wait, build_set_configuration(value)).await.unwrap();
        }
        assert_eq!(control.read_status(wait).await.shutdown(), Shutdown::COMPLETE);
        appliance.slow.medium().cut_power();
        assert_eq!(appliance.contents(SLOW, 0, 512), [5; 512]);
    });
}

#[test]
fn a_shutdown_does_not_use_up_the_news_of_a_lost_cache() {
    with_session(async |wait, pair, appliance, session| {
        let leaving = NvmeSession::start(wait, pair.a, pair.b).await;
        appliance.slow.medium().losses += 1;
        assert_eq!(leaving.admin.execute(wait, build_set_configuration(SHUT_DOWN)).await, Err(Status::WRITE_FAULT));
        pair.settle(wait).await;
        assert_eq!(session.io.execute(wait, build_io(IoOpcode::FLUSH, SLOW, 0, 0)).await, Err(Status::WRITE_FAULT));
    });
}
