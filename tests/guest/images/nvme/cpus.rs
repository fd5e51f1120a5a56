//! A machine with four CPUs.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use bareib_kernel::{Mask, argument, current_cpu};
use bareib_nvme::ControllerConfig;
use bareib_storage::block::{Bytes, Disk, Request, Submitted, Tag, Watcher};
use bareib_verbs::platform::Platform;
use bareib_verbs::sync::Signal;
use bareib_verbs::time::{Duration, poll_until};
use bareib_verbs::{Interrupt, Wait};
use static_cell::StaticCell;

use crate::faults::IMPATIENT;
use crate::spy;
use crate::user::{User, fill, is_filled, with_controller};

const CPUS: usize = 4;
const DEPTH: u16 = 8;
const READS: u32 = 400;
const BLOCK: usize = 4096;

/// Keeps every CPU's queue full of reads from its own handler, and checks what they bring.
struct Load {
    disk: &'static dyn Disk,
    memory: Bytes,
    pairs: usize,
    finished: [AtomicU32; CPUS],
    done: Signal<Mask>,
}

impl Load {
    /// Every request that can be outstanding has a block of its own, at the same offset on the disk and in memory.
    fn block(&self, cpu: usize, Tag(tag): Tag) -> (u64, Bytes) {
        let offset = (cpu * usize::from(DEPTH) + usize::from(tag)) * BLOCK;
        (offset as u64, self.memory.part(offset, BLOCK))
    }

    fn read(&self, cpu: usize, tag: Tag) {
        let (offset, into) = self.block(cpu, tag);
        into.clear();
        assert_eq!(self.disk.submit(cpu, tag, Request::Read { offset, into }), Submitted::Queued);
    }
}

impl Watcher for Load {
    fn disk_finished(&self, _: &Interrupt, cpu: usize) {
        assert_eq!(current_cpu(), cpu % self.pairs);
        while let Some((tag, outcome)) = self.disk.finished(cpu) {
            let (offset, bytes) = self.block(cpu, tag);
            assert!(outcome.is_ok() && is_filled(bytes, offset), "CPU {cpu} got {outcome:?} for {tag:?}");
            if self.finished[cpu].fetch_add(1, Relaxed) + u32::from(DEPTH) < READS {
                self.read(cpu, tag);
            }
        }
        self.disk.ring_doorbell(cpu);
        self.done.notify();
    }
}

/// `pairs=N` says how many pairs of queues the controller has room for.
pub async fn each_cpu_drives_its_own_queue(wait: Wait) {
    static LOAD: StaticCell<Load> = StaticCell::new();
    with_controller(wait, 0, ControllerConfig::default(), async |controller| {
        let (user, pairs) = (User::new(wait, controller, 2), argument("pairs").unwrap().parse().unwrap());
        assert_eq!(controller.queue_pair_count(), pairs);
        fill(user.memory, 0);
        user.run(user.write(0, CPUS * usize::from(DEPTH) * BLOCK, false)).await.unwrap();
        let User { disk, memory, .. } = user;
        let load = &*LOAD.init(Load { disk, memory, pairs, finished: Default::default(), done: Signal::new() });
        disk.watch(load);
        for cpu in 0..CPUS {
            (0..DEPTH).for_each(|tag| load.read(cpu, Tag(tag)));
            disk.ring_doorbell(cpu);
        }
        load.done.until(wait, || load.finished.iter().all(|count| count.load(Relaxed) == READS).then_some(())).await;
        assert_eq!(controller.health().reset_count, 0);
        controller.shut_down(wait).await.unwrap();
    })
    .await;
}

pub async fn a_reset_settles_every_queue(wait: Wait) {
    with_controller(wait, 0, IMPATIENT, async |controller| {
        let [cached, flushed] = [1, 2].map(|namespace| User::new(wait, controller, namespace));
        // Only the last CPU's commands time out.
        cached.on(3).queue(0, cached.read(0, 512));
        spy::DOORBELLS_TO_LOSE.store(1, Relaxed);
        cached.disk.ring_doorbell(3);
        assert_eq!(cached.on(1).run(cached.read(0, 512)).await, Ok(()));
        cached.on(3).expect_all(1, Ok(())).await;
        assert_eq!(controller.health().reset_count, 1);

        // One CPU's flush covers another's write, but not one that finishes later.
        cached.on(1).run(Request::Flush).await.unwrap();
        cached.on(2).run(cached.write(0, BLOCK, false)).await.unwrap();
        flushed.on(2).run(flushed.write(0, BLOCK, false)).await.unwrap();
        flushed.on(3).run(Request::Flush).await.unwrap();
        spy::FALSE_STATUS.store(spy::FATAL, Relaxed);
        let noticed = || (controller.health().reset_count == 2).then_some(());
        poll_until(wait, controller.platform(), Duration::from_secs(20), noticed).await.unwrap();
        for cpu in 0..controller.platform().cpu_count() {
            assert_eq!(cached.on(cpu).run(Request::Flush).await, Ok(()));
            assert_eq!(flushed.on(cpu).run(Request::Flush).await, Ok(()));
            assert_eq!([cached.disk.losses(), flushed.disk.losses()], [1, 0]);
        }
        controller.shut_down(wait).await.unwrap();
    })
    .await;
}
