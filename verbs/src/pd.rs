//! Protection domains.

use crate::driver::Driver;
use crate::object::{Object, Owned};
use crate::{Device, Error, LKey, Wait};

/// A protection domain: a queue pair can use only the regions of its own.
///
/// Dropping it retires it.
pub struct Pd<D: Driver> {
    pub(crate) owner: Owned<D>,
    key: LKey,
}

impl<D: Driver> Device<D> {
    /// Makes a protection domain.
    pub async fn create_pd(&'static self, wait: Wait) -> Result<Pd<D>, Error> {
        let mut control = self.control_for_creation(wait).await?;
        let owner = Owned(Object { device: self, key: self.pds.begin(())? });
        let key = control.driver()?.create_pd(wait, owner.0.key.index).await?;
        Ok(Pd { owner, key })
    }
}

impl<D: Driver> Pd<D> {
    /// The device that it is on.
    pub fn device(&self) -> &'static Device<D> {
        self.owner.0.device
    }

    /// The key for local access to any DMA address, for [`Span::from_raw`](crate::Span::from_raw).
    pub fn local_key(&self) -> LKey {
        self.key
    }

    /// Destroys it.
    pub async fn destroy(self, wait: Wait) -> Result<(), Error> {
        self.owner.0.destroy(wait).await.map(drop)
    }
}
