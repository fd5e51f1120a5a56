//! Sits between the target and the NVMe driver, and checks that each request ends once and within its deadline, and
//! times out only after a retry or near that deadline.

use std::collections::BTreeMap;
use std::sync::Mutex;

use bareib_emu::inprocess::Drive;
use bareib_nvme::{Controller, ControllerState, Error};
use bareib_storage::block::{Disk, DiskError, Geometry, Request, Submitted, Tag, Watcher};
use bareib_verbs::platform::Platform;
use bareib_verbs::time::{Clock, Duration, Instant};

use super::plants::Plant;
use super::{Chronicle, Reached};
use crate::lock;

/// The fixed part of a request's documented deadline.
const SHUTDOWN_TIME: Duration = Duration::from_secs(5);
/// The simulated time for which bus accesses may delay the watchdog.
const DEADLINE_MARGIN: Duration = Duration::from_millis(100);

/// A request that the driver has, with the controller's reset count and the time when it was submitted.
type Submission = (Request, u32, Instant);

pub struct Ledger {
    chronicle: &'static Chronicle,
    controller: &'static Controller<Drive>,
    disk: &'static dyn Disk,
    /// The driver's `ControllerConfig::timeout`.
    timeout: Duration,
    /// By CPU and tag.
    outstanding: Mutex<BTreeMap<(usize, u16), Submission>>,
}

fn is_bus_master(drive: &Drive) -> bool {
    const PCI_COMMAND: u16 = 4;
    const BUS_MASTER: u32 = 4;
    drive.read_config(PCI_COMMAND) & BUS_MASTER != 0
}

impl Ledger {
    pub fn new(chronicle: &'static Chronicle, controller: &'static Controller<Drive>, timeout: Duration) -> Self {
        Self { chronicle, controller, disk: controller.namespace(1).unwrap(), timeout, outstanding: Mutex::default() }
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.outstanding).is_empty()
    }

    /// Whether the driver has failed the controller for consecutive timeouts, which lasts until the next boot.
    pub fn has_repeated_timeouts(&self) -> bool {
        matches!(self.controller.health().state, ControllerState::Failed(Error::RepeatedTimeouts { .. }))
    }

    fn check(&self, cpu: usize, tag: Tag, outcome: Result<(), DiskError>) {
        let (drive, resets) = (self.controller.platform(), self.controller.health().reset_count);
        let entry = lock(&self.outstanding).remove(&(cpu, tag.0));
        let (request, resets_before, submitted_at) = entry.expect("a request has finished twice");
        let age = drive.now() - submitted_at;
        let max_age = self.timeout * 19 / 8 + SHUTDOWN_TIME + DEADLINE_MARGIN;
        assert!(age <= max_age, "{request:?} has finished after {age:?}, expected at most {max_age:?}");
        let is_near_deadline = age >= self.timeout * 7 / 4 + SHUTDOWN_TIME;
        if let Request::Read { into: bytes, .. } | Request::Write { from: bytes, .. } = request {
            // At the deadline the driver may stop DMA without waiting for the controller's reset.
            let is_accessible = drive.holds(bytes.address()) && (outcome.is_ok() || is_bus_master(drive));
            assert!(!is_accessible, "{request:?} has finished, and the controller still has it");
        }
        let sends = drive.max_sends() + u8::from(self.chronicle.has(Plant::ThirdSend));
        assert!(sends <= 2, "a request was retried more than once");
        match (outcome, resets - resets_before) {
            (Err(DiskError::TimedOut), 2) => self.chronicle.reach(Reached::TimedOutRequest),
            (Err(DiskError::TimedOut), 0 | 1) if is_near_deadline => {}
            (Err(DiskError::TimedOut), 0 | 1) if self.has_repeated_timeouts() => {}
            (Err(DiskError::TimedOut), met) => panic!("{request:?} has timed out after {met} resets, and not two"),
            (Ok(()), 1..) => self.chronicle.reach(Reached::RetriedRequest),
            _ => {}
        }
    }
}

impl Disk for Ledger {
    fn geometry(&self) -> Geometry {
        self.disk.geometry()
    }

    fn losses(&self) -> u32 {
        match () {
            () if self.chronicle.has(Plant::HiddenLoss) => 0,
            () if self.chronicle.has(Plant::FalseLoss) => self.controller.health().reset_count,
            () => self.disk.losses(),
        }
    }

    fn watch(&self, watcher: &'static dyn Watcher) {
        self.disk.watch(watcher);
    }

    fn submit(&self, cpu: usize, tag: Tag, mut request: Request) -> Submitted {
        let has = |plant| self.chronicle.has(plant);
        match &mut request {
            Request::Flush if has(Plant::IgnoredFlush) => return Submitted::Finished(Ok(())),
            Request::Write { .. } if has(Plant::IgnoredWrite) => return Submitted::Finished(Ok(())),
            Request::Write { durable, .. } if has(Plant::IgnoredForce) => *durable = false,
            Request::Read { offset, .. } if has(Plant::MisplacedRead) => *offset = 0,
            _ => {}
        }
        let (resets, submitted) = (self.controller.health().reset_count, self.disk.submit(cpu, tag, request));
        if submitted == Submitted::Queued {
            lock(&self.outstanding).insert((cpu, tag.0), (request, resets, self.controller.platform().now()));
        }
        submitted
    }

    fn ring_doorbell(&self, cpu: usize) {
        self.disk.ring_doorbell(cpu);
    }

    fn finished(&self, cpu: usize) -> Option<(Tag, Result<(), DiskError>)> {
        let (tag, outcome) = self.disk.finished(cpu)?;
        self.check(cpu, tag, if self.chronicle.has(Plant::NoRetry) { Err(DiskError::TimedOut) } else { outcome });
        if self.chronicle.has(Plant::RepeatedCompletion) {
            self.check(cpu, tag, outcome);
        }
        Some((tag, outcome))
    }
}
