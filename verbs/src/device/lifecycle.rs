//! Opening a device, keeping it running, and closing it.

use core::sync::atomic::Ordering::{Acquire, Relaxed};

use super::{Control, Device};
use crate::driver::{Capacities, Driver, Start};
use crate::object::Kind;
use crate::platform::PlatformError;
use crate::time::{Clock, Duration};
use crate::{Delivery, DeviceEvent, DeviceHandler, Error, Wait};

/// Some faults, and a link coming up on older cards, raise no event. Looking more often slows the card.
const HEALTH_PERIOD: Duration = Duration::from_millis(500);

/// What is fixed when a device is opened, mostly because the card's own tables are sized by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceConfig {
    /// Room for this many bytes in regions, fast regions and the rings of queues together. Buffer pools do not count.
    /// The card's table has slack for alignment, so more may fit.
    pub mapped_bytes: u64,
    /// The most RDMA reads and atomics that a queue pair serves at once, if the card allows so many.
    pub responder_resources: u8,
    /// The most multicast groups that have members.
    pub multicast_groups: u16,
    /// The ways to deliver events that are tried, in order. One that cannot be routed, or whose
    /// test event does not come within 10 s, gives way to the next.
    pub delivery: &'static [Delivery],
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl Default for DeviceConfig {
    fn default() -> Self {
        Self {
            mapped_bytes: 256 << 20,
            responder_resources: 16,
            multicast_groups: 16,
            delivery: Delivery::ALL,
            _non_exhaustive: (),
        }
    }
}

impl<D: Driver> Device<D> {
    /// Resets the card and brings it up. `handler` gets each device event, after the listeners.
    ///
    /// A device has one opener. Its ports' links come up when their QP0 is ready to receive.
    pub async fn open(
        &'static self,
        wait: Wait,
        config: DeviceConfig,
        handler: &'static dyn DeviceHandler<D>,
    ) -> Result<(), Error> {
        Error::check_range("the mapped memory", config.mapped_bytes, 1 << 20..=1 << 40)?;
        Error::check_range("the number of responder resources", config.responder_resources, 1..=128)?;
        Error::check_range("the number of multicast groups", config.multicast_groups, 1..=1024)?;
        let mut control = self.control(wait).await;
        if self.delivery().is_ok() && !control.card.closing {
            return Err(Error::Busy("the device"));
        }
        // An earlier opening or closing may have been dropped with the card up.
        control.card.closing = control.card.driver.is_some();
        control.tidy().await;
        let mut outcome = Err(Error::Invalid("no way to deliver events is allowed"));
        for &delivery in config.delivery {
            if let Err(error @ (Error::NoInterrupt(_) | Error::Platform(_))) = outcome {
                log::warn!("{error}; trying {delivery}");
            }
            outcome = control.start(config, delivery).await;
            match outcome {
                Err(Error::NoInterrupt(_) | Error::Platform(PlatformError::NoVector(_) | PlatformError::NoPin)) => {}
                _ => break,
            }
        }
        outcome.map(|()| self.set_opener(handler))
    }

    /// Destroys every object, takes the card down and frees its memory. It can then be opened again.
    ///
    /// Handles that outlive this are stale; the memory of a region or pool lasts as long as its handle.
    pub async fn close(&'static self, wait: Wait) {
        let mut control = self.control(wait).await;
        if control.card.driver.is_some() && !core::mem::replace(&mut control.card.closing, true) {
            self.raise(wait, DeviceEvent::Closing);
        }
        Kind::ALL.iter().filter(|kind| **kind != Kind::Memory).for_each(|kind| self.table(*kind).retire_all());
        self.completions.notify();
        control.tidy().await;
    }

    /// Does the device's chores for ever: destroys retired objects, keeps the ports' cache
    /// fresh, and watches for faults that raise no event.
    pub async fn run(&'static self, wait: Wait) -> ! {
        self.commands.polling(wait, self.do_chores(wait)).await
    }

    async fn do_chores(&'static self, wait: Wait) -> ! {
        let mut next_check = self.now() + HEALTH_PERIOD;
        loop {
            let chores = self.changed.until(wait, || self.chores.swap(false, Acquire).then_some(()));
            // Either way there is something to do.
            let _ = self.timeout(wait, next_check - self.now(), chores).await;
            let mut control = self.control(wait).await;
            if self.now() >= next_check {
                next_check = self.now() + HEALTH_PERIOD;
                control.check_health().await;
            }
            control.tidy().await;
            if control.driver().is_ok()
                && let Err(error) = control.refresh_stale_ports().await
            {
                log::warn!("card {}: cannot read its ports: {error}", self.guid());
            }
        }
    }

    /// Destroys retired objects now, and finishes a closing that was dropped, as [`run`](Self::run) would.
    pub async fn reap(&'static self, wait: Wait) {
        self.control(wait).await.tidy().await;
    }
}

impl<D: Driver> Control<D> {
    async fn start(&mut self, config: DeviceConfig, delivery: Delivery) -> Result<(), Error> {
        let device = self.device;
        let capacities = Capacities {
            qps: device.qps.capacity(),
            cqs: device.cqs.capacity(),
            srqs: device.srqs.capacity(),
            regions: device.regions.capacity(),
            pds: device.pds.capacity(),
        };
        let start = Start {
            platform: &device.platform,
            commands: &device.commands,
            configuration: &device.configuration,
            doorbells: device,
            vector: device,
            capacities,
            delivery,
            config,
        };
        let (driver, queue) = D::start(self.wait, start).await?;
        self.card.driver = Some(driver);
        device.silent.store(false, Relaxed);
        device.events.lanes[0].serve(device, Some(queue));
        let outcome = self.finish_starting(delivery).await;
        if outcome.is_err() {
            self.stop().await;
        }
        outcome
    }

    async fn finish_starting(&mut self, delivery: Delivery) -> Result<(), Error> {
        let (device, wait) = (self.device, self.wait);
        device.start_delivery(wait, delivery)?;
        // An event from before now has spent the queue's one interrupt.
        device.drain_events();
        match self.driver()?.use_interrupts(wait).await {
            Err(Error::CommandTimedOut { .. }) => return Err(Error::NoInterrupt(delivery)),
            outcome => outcome?,
        }
        self.start_lanes(delivery).await?;
        let mut capabilities = self.driver()?.capabilities();
        capabilities.guid = self.load_ports(&capabilities).await?;
        *device.identity.lock() = (capabilities, Some(delivery));
        // If events are polled for, `run` must start now.
        device.add_chore();
        Ok(())
    }

    async fn check_health(&mut self) {
        let wait = self.wait;
        if let Ok(driver) = self.driver() {
            driver.check_health();
            driver.settle(wait).await;
            self.device.doubt_inactive_ports();
        }
    }

    async fn tidy(&mut self) {
        self.reap().await;
        if self.card.closing {
            self.stop().await;
        }
    }

    async fn stop(&mut self) {
        let (device, wait) = (self.device, self.wait);
        let Some(driver) = &mut self.card.driver else { return };
        device.identity.lock().1 = None;
        device.stop_delivery(wait);
        device.stop_serving_events();
        device.ports.iter().for_each(|port| *port.lock() = None);
        device.changed.notify();
        driver.stop(wait).await;
        *self.card = super::control::Card::closed();
    }
}
