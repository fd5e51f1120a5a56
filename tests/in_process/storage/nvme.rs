//! The NVMe disk driver's watchdog, against the controller's model.

use bareib_emu::inprocess::{Drive, Sim};
use bareib_emu::{CardKind, DriveFault, Medium};
use bareib_nvme::{Controller, ControllerConfig, ControllerState, ControllerStorage, Error};
use bareib_nvme_layout::AdminOpcode;
use bareib_storage::block::{Bytes, Disk, DiskError, Request, Submitted, Tag};
use bareib_verbs::Wait;
use bareib_verbs::platform::Platform;
use bareib_verbs::raw::Memory;
use bareib_verbs::time::{Clock, Duration, poll_until};
use embassy_futures::join::join;
use embassy_futures::select::select;

use crate::fixture::{AMPLE, leak};

const NEVER: Duration = Duration::from_secs(3600);
/// The documented bound on a request's duration, with the default timeout, and 100 ms for polling and bus accesses.
const MAX_REQUEST_TIME: Duration = Duration::from_millis(21_725);

struct Bench {
    wait: Wait,
    drive: Drive,
    controller: &'static Controller<Drive>,
    disk: &'static dyn Disk,
    sector: Bytes,
}

impl Bench {
    async fn run(&self, request: Request) -> Result<(), DiskError> {
        assert_eq!(self.disk.submit(0, Tag(7), request), Submitted::Queued);
        self.disk.ring_doorbell(0);
        let (tag, outcome) = poll_until(self.wait, &self.drive, 2 * AMPLE, || self.disk.finished(0)).await.unwrap();
        assert_eq!((tag, self.disk.finished(0)), (Tag(7), None));
        outcome
    }

    async fn write(&self, offset: u64, durable: bool) -> Result<(), DiskError> {
        self.run(Request::Write { offset, from: self.sector, durable }).await
    }

    /// Runs a write, and checks that it ends in time and that the controller can no longer access its buffer.
    async fn write_within_deadline(&self) -> Result<(), DiskError> {
        let start = self.drive.now();
        let result = self.write(0, true).await;
        let duration = self.drive.now() - start;
        assert!(duration <= MAX_REQUEST_TIME, "{result:?} after {duration:?}");
        assert!(!self.drive.holds(self.sector.address()) || !self.is_bus_master(), "{result:?} with DMA enabled");
        result
    }

    fn is_bus_master(&self) -> bool {
        const PCI_COMMAND: u16 = 4;
        const BUS_MASTER: u32 = 4;
        self.drive.read_config(PCI_COMMAND) & BUS_MASTER != 0
    }

    /// Hangs the controller again each time that it has been re-enabled for `delay`.
    async fn hang_repeatedly(&self, delay: Duration) -> ! {
        loop {
            self.drive.inject(DriveFault::Hang);
            while self.drive.needs_reset() {
                self.drive.sleep(self.wait, Duration::from_micros(50)).await;
            }
            self.drive.sleep(self.wait, delay).await;
        }
    }

    /// The resets and losses of a controller that runs.
    fn history(&self) -> (u32, u32) {
        assert_eq!(self.controller.health().state, ControllerState::Running);
        (self.controller.health().reset_count, self.disk.losses())
    }
}

fn with_bench(test: impl AsyncFnOnce(&Bench)) {
    let sim = Sim::new(1);
    let function = sim.add_card(CardKind::default());
    let drive = Drive::new(function, Medium::default(), 1 << 20);
    sim.run(async |wait| {
        let controller = leak(ControllerStorage::new()).open(wait, drive, ControllerConfig::default()).await.unwrap();
        function.machine().spawn(async move |wait| controller.supervise(wait).await);
        let sector = Memory::new(wait, &drive, Medium::SECTOR).unwrap().leak().part(0, Medium::SECTOR);
        sector.write(0, &[9; Medium::SECTOR]);
        test(&Bench { wait, drive, controller, disk: controller.namespace(1).unwrap(), sector }).await;
    });
}

#[test]
fn a_controller_that_fails_or_resets_itself_is_restarted_and_its_loss_counted_once() {
    for fault in [DriveFault::SelfReset, DriveFault::Crash, DriveFault::Hang] {
        with_bench(async |bench| {
            bench.write(0, false).await.unwrap();
            for resets in 1..=2 {
                bench.drive.inject(fault);
                assert_eq!((bench.write(512, true).await, bench.history()), (Ok(()), (resets, 1)), "{fault:?}");
            }
            assert_eq!(bench.drive.medium(|medium| medium.contents(0, 1024)), [[0; 512], [9; 512]].concat());
            assert_eq!(bench.run(Request::Flush).await, Ok(()));
        });
    }
}

#[test]
fn a_write_that_times_out_is_sent_once_more_and_then_fails_and_the_cache_is_kept() {
    for (resets, outcome) in [(1, Ok(())), (2, Err(DiskError::TimedOut))] {
        with_bench(async |bench| {
            bench.write(0, false).await.unwrap();
            (0..resets).for_each(|_| bench.drive.inject(DriveFault::SlowWrite(NEVER)));
            assert_eq!((bench.write(512, false).await, bench.history()), (outcome, (resets, 0)));
            assert_eq!((bench.drive.max_sends(), bench.drive.holds(bench.sector.address())), (2, false));
            bench.drive.medium(Medium::cut_power);
            assert_eq!(bench.drive.medium(|medium| medium.contents(0, 512)), [9; 512]);
        });
    }
}

#[test]
fn a_controller_that_hangs_as_it_restarts_is_started_three_times_and_then_given_up_on() {
    let timeout = Error::AdminTimeout { opcode: AdminOpcode::SET_FEATURES.0, timeout_ms: 7000 };
    for (hangs, end) in [(2, ControllerState::Running), (3, ControllerState::Failed(timeout))] {
        with_bench(async |Bench { wait, drive, controller, .. }| {
            drive.inject(DriveFault::Crash);
            for _ in 0..hangs {
                while drive.needs_reset() {
                    drive.sleep(*wait, Duration::from_micros(50)).await;
                }
                drive.inject(DriveFault::Hang);
            }
            drive.sleep(*wait, AMPLE).await;
            assert_eq!((controller.health().state, controller.health().reset_count), (end, 1));
        });
    }
}

#[test]
fn a_request_to_a_controller_that_keeps_hanging_fails_within_the_deadline() {
    // The first hangs come during reinitialization. The others come after it, with the retry in the controller.
    for hang_delay in [Duration::ZERO, Duration::from_millis(500)] {
        for submit_delay in [1, 874, 876, 4000].map(Duration::from_millis) {
            with_bench(async |bench| {
                bench.drive.sleep(bench.wait, submit_delay).await;
                bench.drive.inject(DriveFault::SlowWrite(NEVER));
                bench.drive.inject(DriveFault::SlowWrite(NEVER));
                let write = async { assert_eq!(bench.write_within_deadline().await, Err(DiskError::TimedOut)) };
                select(bench.hang_repeatedly(hang_delay), write).await;
            });
        }
    }
}

#[test]
fn a_request_that_is_submitted_during_a_long_reset_fails_within_the_deadline() {
    with_bench(async |bench| {
        bench.drive.inject(DriveFault::Crash);
        let write = async {
            bench.drive.sleep(bench.wait, Duration::from_millis(1500)).await;
            assert_eq!(bench.controller.health().state, ControllerState::Resetting);
            assert_eq!(bench.write_within_deadline().await, Err(DiskError::TimedOut));
            assert_eq!(bench.controller.health().state, ControllerState::Resetting);
        };
        select(bench.hang_repeatedly(Duration::ZERO), write).await;
    });
}

#[test]
fn three_consecutive_timeouts_fail_the_controller() {
    with_bench(async |bench| {
        bench.write(512, false).await.unwrap();
        (0..3).for_each(|_| bench.drive.inject(DriveFault::SlowWrite(NEVER)));
        assert_eq!(bench.write_within_deadline().await, Err(DiskError::TimedOut));
        assert_eq!(bench.history(), (2, 0));
        assert_eq!(bench.write_within_deadline().await, Err(DiskError::TimedOut));

        let error = Error::RepeatedTimeouts { count: 3 };
        assert_eq!(bench.controller.health().state, ControllerState::Failed(error));
        assert!(!bench.is_bus_master());
        let read = Request::Read { offset: 0, into: bench.sector };
        assert_eq!(bench.disk.submit(0, Tag(0), read), Submitted::Finished(Err(DiskError::TimedOut)));
        assert_eq!(bench.controller.shut_down(bench.wait).await, Err(error));
        // The cache was flushed before the controller was disabled.
        bench.drive.medium(Medium::cut_power);
        assert_eq!(bench.drive.medium(|medium| medium.contents(512, 512)), [9; 512]);
    });
}

#[test]
fn a_successful_command_restarts_the_timeout_count() {
    with_bench(async |bench| {
        for round in 1..=3 {
            (0..2).for_each(|_| bench.drive.inject(DriveFault::SlowWrite(NEVER)));
            assert_eq!(bench.write_within_deadline().await, Err(DiskError::TimedOut));
            assert_eq!(bench.run(Request::Read { offset: 0, into: bench.sector }).await, Ok(()));
            assert_eq!(bench.history(), (2 * round, 0));
        }
    });
}

#[test]
fn a_shutdown_of_a_hung_controller_fails_its_request_within_the_deadline() {
    with_bench(async |bench| {
        bench.drive.inject(DriveFault::Hang);
        let results = join(bench.write_within_deadline(), bench.controller.shut_down(bench.wait)).await;
        assert_eq!(results, (Err(DiskError::TimedOut), Err(Error::ShutdownTimeout { timeout_ms: 5000 })));
    });
}
