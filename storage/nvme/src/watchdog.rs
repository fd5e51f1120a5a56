//! Fault detection and request timeouts.
//!
//! The watchdog ticks [`TICKS_PER_TIMEOUT`] times in each command timeout, also while the controller is being reset
//! or shut down. A request therefore ends within `request_timeout` and three ticks: one until it is timestamped, one
//! until its expiry is detected, and one in which the controller may still stop in an orderly way.

use core::fmt;

use bareib_nvme_layout::registers::ControllerStatus;
use bareib_platform::time::{Duration, Instant};
use bareib_platform::{Delivery, Platform, Wait};
use embassy_futures::select::{Either, select};

use crate::device::Device;
use crate::identify::MIN_SHUTDOWN_TIMEOUT_MS;
use crate::io_queue::{InvalidCompletion, QueueMode};
use crate::request_table::{OverdueCommand, TimeLimits};
use crate::{Controller, ControllerState, Error};

const TICKS_PER_TIMEOUT: u32 = 8;
/// The controller fails at this many timeouts with no successful completion between them. One request and its retry
/// cause two, so a single bad command cannot fail it.
const MAX_CONSECUTIVE_TIMEOUTS: u8 = 3;
const POLLING_PERIOD: Duration = Duration::from_micros(50);

/// A reason to reset the controller.
#[derive(Clone, Copy)]
enum Fault {
    /// CSTS is unreadable, has CFS set or has RDY clear.
    Status(Option<ControllerStatus>),
    InvalidCompletion(InvalidCompletion),
    Timeout {
        sqid: u16,
        command: OverdueCommand,
    },
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Status(None) => Error::Removed.fmt(f),
            Self::Status(Some(status)) => {
                write!(f, "CSTS.CFS is {} and CSTS.RDY is {}", u8::from(status.fatal()), u8::from(status.ready()))
            }
            Self::InvalidCompletion(InvalidCompletion { sqid, cid }) => {
                write!(f, "a completion matches no outstanding command (SQID {sqid}, CID {cid:#06x})")
            }
            Self::Timeout { sqid, command: OverdueCommand { cid, opcode, .. } } => {
                write!(f, "a command timed out (SQID {sqid}, CID {cid:#06x}, opcode {:#04x})", opcode.0)
            }
        }
    }
}

pub struct Watchdog<'a, P: Platform> {
    wait: Wait,
    controller: &'a Controller<P>,
    device: &'static Device<P>,
    limits: TimeLimits,
    tick_period: Duration,
    next_tick: Instant,
    consecutive_timeouts: u8,
}

impl<'a, P: Platform> Watchdog<'a, P> {
    pub fn new(wait: Wait, controller: &'a Controller<P>) -> Self {
        let device = controller.device;
        let tick_period = device.timeout / TICKS_PER_TIMEOUT;
        // The time for two submissions, and between them a shutdown that a hung controller ignores.
        let shutdown_time = Duration::from_millis(MIN_SHUTDOWN_TIMEOUT_MS.into());
        let request_timeout = device.timeout.saturating_mul(2).saturating_add(shutdown_time);
        // A submission shortly before `request_timeout` would cause a reset of a healthy controller.
        let pending_timeout = request_timeout - 2 * tick_period;
        Self {
            wait,
            controller,
            device,
            limits: TimeLimits { command_timeout: device.timeout, pending_timeout, request_timeout },
            tick_period,
            next_tick: controller.platform().now() + tick_period,
            consecutive_timeouts: 0,
        }
    }

    /// Supervises the controller until it has stopped or failed.
    pub async fn run(&mut self) {
        while !self.controller.health().state.is_terminal() {
            self.wait_for_event().await;
            // This also compensates for a lost interrupt.
            self.device.poll_io_queues(self.wait);
            let fault = self.detect_fault();
            if self.controller.health().state != ControllerState::ShuttingDown {
                if let Some(fault) = fault {
                    self.recover_controller(fault).await;
                }
            } else if fault.is_some() || self.device.is_idle() {
                self.stop_controller().await;
            }
        }
    }

    /// Waits for the next tick, or until there is earlier work.
    async fn wait_for_event(&self) {
        let platform = self.controller.platform();
        let is_polled = self.controller.delivery == Delivery::Polling;
        let check_for_work = || {
            let is_shutting_down = self.controller.health().state == ControllerState::ShuttingDown;
            let has_work = if self.device.is_idle() { is_shutting_down } else { is_polled };
            (has_work || self.find_invalid_completion().is_some()).then_some(())
        };
        let event = self.device.watchdog_signal.until(self.wait, check_for_work);
        select(event, platform.sleep_until(self.wait, self.next_tick)).await;
        if is_polled {
            platform.sleep(self.wait, POLLING_PERIOD).await;
        }
    }

    fn find_invalid_completion(&self) -> Option<InvalidCompletion> {
        self.device.io_queues().find_map(|queue| queue.state.lock().invalid_completion)
    }

    /// Checks for invalid completions, and at a tick also for timeouts and the controller's status.
    fn detect_fault(&mut self) -> Option<Fault> {
        let mut timeout = None;
        if self.controller.platform().now() >= self.next_tick {
            timeout = self.run_tick();
            let status = self.device.function.read_status();
            if !status.is_some_and(|status| status.ready() && !status.fatal()) {
                return Some(Fault::Status(status));
            }
        }
        self.find_invalid_completion().map(Fault::InvalidCompletion).or(timeout)
    }

    /// Applies the time limits to all requests. Returns an overdue command, and an expired one if there is any.
    fn run_tick(&mut self) -> Option<Fault> {
        let now = self.controller.platform().now();
        self.next_tick = now + self.tick_period;
        let mut fault = None;
        for queue in self.device.io_queues().filter(|queue| !queue.state.lock().requests.is_idle()) {
            queue.for_each_slot_batch(|state, indices| {
                for command in indices.filter_map(|index| state.requests.check_timeout(index, now, &self.limits)) {
                    if fault.is_none() || command.is_expired {
                        fault = Some(Fault::Timeout { sqid: queue.id(), command });
                    }
                }
            });
        }
        fault
    }

    /// Keeps ticking while `operation` resets or stops the controller, which can take minutes. The queues must be
    /// suspended or closed.
    async fn enforce_timeouts_during<T>(&mut self, operation: impl Future<Output = T>) -> T {
        let enforce_timeouts = async {
            loop {
                self.controller.platform().sleep_until(self.wait, self.next_tick).await;
                if let Some(Fault::Timeout { command: OverdueCommand { is_expired: true, .. }, .. }) = self.run_tick() {
                    // A command is still submitted, so `operation` has not disabled the controller yet. It will
                    // before it enables bus mastering again, so no later request can overtake this one.
                    self.device.function.disable_bus_master();
                    self.controller.reclaim_requests();
                    self.run_tick();
                }
                self.device.poll_io_queues(self.wait);
            }
        };
        match select(operation, enforce_timeouts).await {
            Either::First(output) | Either::Second(output) => output,
        }
    }

    /// Counts `fault` if it is a timeout, and returns whether the limit is reached.
    fn count_timeout(&mut self, fault: Fault) -> bool {
        for queue in self.device.io_queues() {
            if queue.state.lock().requests.take_success_flag() {
                self.consecutive_timeouts = 0;
            }
        }
        self.consecutive_timeouts += u8::from(matches!(fault, Fault::Timeout { .. }));
        self.consecutive_timeouts >= MAX_CONSECUTIVE_TIMEOUTS
    }

    async fn recover_controller(&mut self, fault: Fault) {
        let (wait, controller) = (self.wait, self.controller);
        let serial = controller.identity().serial.as_str();
        log::warn!("NVMe disk {serial} is being reset: {fault}");
        {
            let mut health = self.device.health.lock();
            health.state = ControllerState::Resetting;
            health.reset_count += 1;
        }
        controller.suspend_queues(QueueMode::Suspended);
        let is_failing = self.count_timeout(fault);
        if is_failing {
            self.device.set_queue_mode(QueueMode::Closed);
        }
        let count = self.consecutive_timeouts;
        let reset = async {
            if is_failing {
                controller.halt(wait).await.and(Err(Error::RepeatedTimeouts { count }))
            } else {
                controller.restart(wait).await
            }
        };
        match self.enforce_timeouts_during(reset).await {
            Ok(()) => controller.resume_queues(wait, &self.limits),
            Err(error) => {
                log::error!("NVMe disk {serial} has failed: {error}");
                controller.close_queues(wait, ControllerState::Failed(error));
            }
        }
    }

    async fn stop_controller(&mut self) {
        let (wait, controller) = (self.wait, self.controller);
        controller.suspend_queues(QueueMode::Closed);
        let result = self.enforce_timeouts_during(controller.flush_and_disable(wait)).await;
        controller.close_queues(wait, result.map_or_else(ControllerState::Failed, |()| ControllerState::Stopped));
    }
}
