//! A controller that works.

use core::sync::atomic::Ordering::Relaxed;

use bareib_nvme::{ControllerConfig, ControllerState, Error};
use bareib_storage::block::{Disk, DiskError, Geometry, Request, Submitted, Tag};
use bareib_verbs::platform::{InterruptHandler, Platform};
use bareib_verbs::time::Duration;
use bareib_verbs::{Delivery, Interrupt, Wait};

use crate::spy;
use crate::user::{User, claim, fill, is_filled, with_controller};

const MIB: u64 = 1 << 20;

pub async fn namespaces_are_described_or_refused(wait: Wait) {
    with_controller(wait, 0, ControllerConfig::default(), async |controller| {
        let identity = controller.identity();
        assert_eq!((identity.serial.as_str(), identity.model.as_str()), ("disk 0", "QEMU NVMe Ctrl"));
        assert!(controller.namespace_ids().eq([1, 2, 3, 4, 9]));
        let first =
            Geometry { longest_zero: 512 << 10, longest_discard: 1 << 30, ..Geometry::new(4 * MIB, 512, 128 << 10) };
        let geometry = |id| controller.namespace(id).map(Disk::geometry);
        assert_eq!(geometry(1), Ok(first));
        assert_eq!(geometry(2), Ok(Geometry { block_size: 4096, ..first }));
        assert_eq!(geometry(3), Err(Error::Metadata { id: 3, bytes: 8 }));
        assert_eq!(geometry(4), Err(Error::BlockSize { id: 4, lbads: 10 }));
        assert_eq!(geometry(5), Err(Error::NoNamespace(5)));
        assert_eq!(geometry(9), Ok(Geometry { size: 3 << 40, ..first }));
        controller.shut_down(wait).await.unwrap();
    })
    .await;
    with_controller(wait, 1, ControllerConfig::default(), async |controller| {
        assert_eq!(controller.namespace(1).unwrap().geometry().longest_transfer, 16 << 10);
        controller.shut_down(wait).await.unwrap();
    })
    .await;
}

/// The runner checks the files afterwards.
pub async fn every_request_reaches_its_blocks(wait: Wait) {
    with_controller(wait, 0, ControllerConfig::default(), async |controller| {
        for user in [1, 2].map(|namespace| User::new(wait, controller, namespace)) {
            let (block, mut offset) = (user.disk.geometry().block_size as usize, 0);
            let shapes = [0, 4, 3584, 4092]
                .into_iter()
                .flat_map(|skew| [block, 4096, 8192, 12288, 128 << 10].map(|len| (skew, len)));
            for (skew, len) in shapes {
                let (from, back) = (user.memory.part(skew, len), user.memory.part(256 << 10, 256 << 10));
                let (into, after) = (back.part(4096 - skew, len), back.part(4096 - skew + len, 4));
                fill(from, offset);
                back.clear();
                user.run(Request::Write { offset, from, durable: skew == 4 }).await.unwrap();
                user.run(Request::Read { offset, into }).await.unwrap();
                assert!(is_filled(into, offset) && after.read32(0) == [0; 4], "{len} bytes at {skew} in a page");
                offset += len as u64;
            }
            user.run(Request::Zero { offset: MIB, len: 512 << 10, deallocate: false }).await.unwrap();
            user.run(Request::Zero { offset: 2 * MIB, len: 4096, deallocate: true }).await.unwrap();
            user.run(Request::Discard { offset: 3 * MIB, len: 64 << 10 }).await.unwrap();
            user.run(Request::Flush).await.unwrap();
        }
        let forced = |index| spy::submission(index)[51] & 0x40 != 0;
        assert_eq!((forced(0), forced(10)), (false, true));
        let large = User::new(wait, controller, 9);
        assert_eq!(large.run(large.read((3 << 40) - 512, 512)).await, Ok(()));
        assert_eq!(large.run(large.read(3 << 40, 512)).await, Err(DiskError::Failed(0x80)));
        controller.shut_down(wait).await.unwrap();
    })
    .await;
}

/// As an earlier driver would, or a routing that has failed. Resetting the controller does not undo it.
fn leave_msix_enabled(wait: Wait, index: usize) {
    struct Deaf;

    impl InterruptHandler for Deaf {
        fn interrupt(&self, _: &Interrupt) {}
    }

    claim(wait, index).attach_interrupt(wait, 0, &Deaf).unwrap();
}

pub async fn a_batch_costs_one_doorbell_by_every_delivery(wait: Wait) {
    for index in 0..Delivery::ALL.len() {
        if Delivery::ALL[index] == Delivery::Pin {
            leave_msix_enabled(wait, index);
        }
        // No round of the watchdog comes to the help of an interrupt.
        let options = ControllerConfig {
            deliveries: &Delivery::ALL[index..],
            timeout: Duration::from_secs(3600),
            ..ControllerConfig::default()
        };
        with_controller(wait, index, options, async |controller| {
            assert_eq!(controller.delivery(), Delivery::ALL[index]);
            let user = User::new(wait, controller, 1);
            let (reads, doorbells) = (spy::READS.load(Relaxed), spy::DOORBELLS.load(Relaxed));
            // Enough to go round the queues.
            for _ in 0..5 {
                (0..256).for_each(|tag| user.queue(tag, user.read(0, 512)));
                assert_eq!(user.disk.submit(0, Tag(256), user.read(0, 512)), Submitted::Full);
                user.disk.ring_doorbell(0);
                user.expect_all(256, Ok(())).await;
            }
            assert_eq!((spy::READS.load(Relaxed), spy::DOORBELLS.load(Relaxed)), (reads, doorbells + 5));

            (0..8).for_each(|tag| user.queue(tag, user.read(0, 512)));
            user.disk.ring_doorbell(0);
            controller.shut_down(wait).await.unwrap();
            user.expect_all(8, Ok(())).await;
            assert_eq!((controller.health().state, controller.health().reset_count), (ControllerState::Stopped, 0));
            assert_eq!(user.run(user.read(0, 512)).await, Err(DiskError::TimedOut));
        })
        .await;
    }
}
