//! The turn that a task takes to command the card.

use crate::driver::{Driver, MaskOf};
use crate::object::Kind;
use crate::sync::Lock;
use crate::{Buffers, Device, DeviceEvent, Error, Wait};

/// What only the task whose turn it is may touch.
pub struct Card<D> {
    /// `None` while the device is closed.
    pub driver: Option<D>,
    /// Firmware keeps answering with its own description, so a new one is kept here.
    pub description: Option<[u8; 64]>,
    /// Whether a closing has begun. If its future is dropped, the chores or the next opening finish it.
    pub closing: bool,
}

impl<D> Card<D> {
    pub const fn closed() -> Self {
        Self { driver: None, description: None, closing: false }
    }
}

/// One task's turn. Turns go in order, so no two commands ever race, and the data path takes none.
pub struct Control<D: Driver> {
    pub device: &'static Device<D>,
    pub wait: Wait,
    pub card: maitake_sync::MutexGuard<'static, Card<D>, Lock<MaskOf<D>, ()>>,
}

impl<D: Driver> Device<D> {
    pub(crate) async fn control(&'static self, wait: Wait) -> Control<D> {
        let mut control = Control { device: self, wait, card: self.card.lock().await };
        if let Some(driver) = &mut control.card.driver {
            if let Some(fault) = self.fault() {
                driver.fail(fault);
            }
            driver.settle(wait).await;
        }
        control
    }

    /// A turn on a working card, with the slots and memory of retired objects free again.
    pub(crate) async fn control_for_creation(&'static self, wait: Wait) -> Result<Control<D>, Error> {
        let mut control = self.control(wait).await;
        control.reap().await;
        control.driver()?;
        Ok(control)
    }
}

impl<D: Driver> Control<D> {
    /// The driver of a card that is open and has not failed.
    pub fn driver(&mut self) -> Result<&mut D, Error> {
        let Card { driver: Some(driver), closing: false, .. } = &mut *self.card else { return Err(Error::Closed) };
        driver.fault().map_or(Ok(driver), |fault| Err(Error::DeviceFailed(fault)))
    }

    /// Tears down every retired object that nothing uses.
    ///
    /// An object stays listed until it is gone, so a turn that is dropped half-way loses nothing.
    pub async fn reap(&mut self) {
        while let Some((kind, index)) = self.doomed() {
            self.tear_down(kind, index).await;
        }
    }

    /// The next object to tear down.
    pub fn doomed(&self) -> Option<(Kind, u16)> {
        Kind::ALL.iter().find_map(|kind| Some((*kind, self.device.table(*kind).doomed()?)))
    }

    /// Tears down the first doomed object of its table. Gives the buffers that were posted to it.
    pub async fn tear_down(&mut self, kind: Kind, index: u16) -> Buffers {
        let (device, wait) = (self.device, self.wait);
        let mut buffers = Buffers::new();
        match (kind, &mut self.card.driver) {
            (Kind::Memory, _) => self.tear_down_memory(index),
            // Closing leaves nothing but memory.
            (_, None) => {}
            (Kind::Qp, Some(_)) => buffers = self.tear_down_qp(index).await,
            (Kind::Srq, Some(_)) => buffers = self.tear_down_srq(index).await,
            (Kind::Cq, Some(driver)) => {
                device.cqs.slot(index).body.close();
                driver.destroy_cq(wait, index).await;
                device.drop_notices(wait, index);
            }
            (Kind::Region, Some(driver)) => driver.destroy_region(wait, index).await,
            (Kind::Pd, Some(driver)) => driver.destroy_pd(wait, index).await,
        }
        // A handler that was called before the retirement returns before the slot has a new occupant.
        device.quiesce(wait);
        device.table(kind).end_doomed().into_iter().for_each(|(kind, index)| device.drop_user(kind, index));
        buffers
    }
}

impl<D: Driver> Drop for Control<D> {
    fn drop(&mut self) {
        let fault = self.card.driver.as_ref().and_then(D::fault);
        if let Some(fault) = fault.filter(|_| self.device.fault().is_none()) {
            self.device.raise(self.wait, DeviceEvent::Fatal(fault));
        }
    }
}
