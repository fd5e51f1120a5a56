//! The three ways in which a card's events reach the CPU.

use core::task::Waker;

use super::Device;
use crate::driver::{Driver, FirstVector};
use crate::platform::Platform;
use crate::time::{Clock, Duration};
use crate::{Delivery, Error, Wait};

/// The MSI-X vector of the first event queue.
const VECTOR: u16 = 0;
const POLLING_PERIOD: Duration = Duration::from_micros(200);

/// Stands in for an interrupt.
pub trait Poller: Sync {
    /// Serves the event queue, and has `waker` woken when it is time to again.
    fn poll(&self, wait: Wait, waker: &Waker);
}

impl<D: Driver> Poller for Device<D> {
    fn poll(&self, _: Wait, waker: &Waker) {
        self.drain_events();
        self.wake_at(self.now() + POLLING_PERIOD, waker);
    }
}

impl<D: Driver> FirstVector for Device<D> {
    fn attach(&'static self, wait: Wait) -> Result<(), Error> {
        Ok(self.platform.attach_interrupt(wait, VECTOR, &self.events.lanes[0].0)?)
    }

    fn detach(&self, wait: Wait) {
        self.platform.detach_interrupt(wait, VECTOR);
    }
}

impl<D: Driver> Device<D> {
    /// Runs once the first event queue is served, since only that releases the pin.
    pub(super) fn start_delivery(&'static self, wait: Wait, delivery: Delivery) -> Result<(), Error> {
        match delivery {
            // The driver has attached the vector.
            Delivery::Message => {}
            Delivery::Pin => self.platform.attach_pin(wait, &self.events.lanes[0].0)?,
            Delivery::Polling => *self.commands.poller.lock() = Some(self),
        }
        Ok(())
    }

    pub(super) fn stop_delivery(&self, wait: Wait) {
        self.detach(wait);
        self.platform.detach_pin(wait);
        self.platform.detach_cpus(wait);
        *self.commands.poller.lock() = None;
    }
}
