//! The steps of a controller reset and shutdown, which the watchdog sequences.

use bareib_platform::{Delivery, Platform, Wait};

use crate::io_queue::{QueueMode, QueueState};
use crate::request_table::TimeLimits;
use crate::{Controller, ControllerState, Error};

/// The number of times that one reset tries to initialize the controller.
const MAX_RESTART_ATTEMPTS: u8 = 3;

impl<P: Platform> Controller<P> {
    /// Stops submissions and completion processing. `mode` is `Suspended` or `Closed`.
    pub(crate) fn suspend_queues(&self, mode: QueueMode) {
        for queue in self.device.io_queues() {
            let mut state = queue.state.lock();
            state.mode = mode;
            state.invalid_completion = None;
            // Left pending, this doorbell could be written after the reset has deleted the queue.
            state.ring.ring_sq_doorbell();
        }
    }

    /// Makes all submitted requests pending. Bus mastering must be off.
    pub(crate) fn reclaim_requests(&self) {
        for queue in self.device.io_queues() {
            queue.for_each_slot_batch(|state, indices| state.requests.reclaim_submitted(indices));
        }
    }

    /// Disables the controller, and takes back its queues and requests even if that fails.
    async fn disable(&self, wait: Wait) -> Result<(), Error> {
        let result = self.device.function.disable(wait).await;
        for queue in self.device.io_queues() {
            queue.state.lock().ring.reset();
        }
        self.reclaim_requests();
        result
    }

    /// Performs a normal shutdown and disables the controller. Returns the result of the shutdown.
    pub(crate) async fn flush_and_disable(&self, wait: Wait) -> Result<(), Error> {
        let result = self.device.function.shut_down(wait, self.info.shutdown_timeout_ms).await;
        // DMA stops and the cache stays flushed even if the reset fails.
        let _ = self.disable(wait).await;
        result
    }

    /// Disables a faulty controller, and records the cached writes that it may have lost.
    pub(crate) async fn halt(&self, wait: Wait) -> Result<(), Error> {
        let function = &self.device.function;
        // Only a controller that is still ready, and then completes a shutdown, is known to have flushed its cache.
        let is_cache_safe = !self.info.has_volatile_cache
            || function.read_status().is_some_and(|status| status.ready())
                && function.shut_down(wait, self.info.shutdown_timeout_ms).await.is_ok();
        let result = self.disable(wait).await;
        for namespace in &self.namespaces {
            if namespace.take_dirty_flag() && !is_cache_safe {
                namespace.record_write_loss();
                self.device.health.lock().lost_writes = true;
                let serial = &self.identity().serial;
                log::error!("NVMe disk {serial}, namespace {}, may have lost cached writes", namespace.id());
            }
        }
        result
    }

    /// Resets and reinitializes the controller. If this fails, the controller is left disabled.
    pub(crate) async fn restart(&self, wait: Wait) -> Result<(), Error> {
        self.halt(wait).await?;
        let mut attempt_count = 0;
        while let Err(error) = self.reinitialize(wait).await {
            attempt_count += 1;
            let serial = &self.identity().serial;
            log::warn!("NVMe disk {serial}: restart {attempt_count} of {MAX_RESTART_ATTEMPTS} failed: {error}");
            // No I/O command has run since `halt`, so there is no cache to flush.
            let disabled = self.disable(wait).await;
            if attempt_count == MAX_RESTART_ATTEMPTS {
                return Err(error);
            }
            disabled?;
        }
        Ok(())
    }

    async fn reinitialize(&self, wait: Wait) -> Result<(), Error> {
        let device = self.device;
        device.enable_controller(wait).await?;
        let expected = self.queue_pair_count() as u16;
        let granted = device.negotiate_queue_count(wait, expected).await?;
        if granted < expected {
            return Err(Error::QueueCountChanged { expected, granted });
        }
        device.create_io_queues(wait, self.delivery != Delivery::Polling).await?;
        let info = device.identify_controller(wait).await?;
        if info.identity.serial != self.identity().serial || info.namespaces != self.info.namespaces {
            return Err(Error::IdentityChanged);
        }
        Ok(())
    }

    /// Submits the pending requests to a controller that has restarted.
    pub(crate) fn resume_queues(&self, wait: Wait, limits: &TimeLimits) {
        self.device.health.lock().state = ControllerState::Running;
        let now = self.platform().now();
        for queue in self.device.io_queues() {
            queue.for_each_slot_batch(|QueueState { ring, requests, mode, .. }, indices| {
                *mode = QueueMode::Running;
                requests.submit_pending(indices, ring, now, limits);
            });
            queue.state.lock().ring.ring_sq_doorbell();
        }
        self.notify_waiters(wait);
    }

    /// Enters a terminal `state` and fails all requests. The controller must have been disabled.
    pub(crate) fn close_queues(&self, wait: Wait, state: ControllerState) {
        self.device.detach_interrupts(wait);
        self.device.health.lock().state = state;
        self.device.set_queue_mode(QueueMode::Closed);
        for queue in self.device.io_queues() {
            queue.for_each_slot_batch(|state, indices| state.requests.fail_pending(indices));
        }
        self.notify_waiters(wait);
    }

    /// Notifies the watchers of failed requests, and the tasks that wait for a state change.
    fn notify_waiters(&self, wait: Wait) {
        self.device.poll_io_queues(wait);
        self.device.watchdog_signal.notify();
    }
}
