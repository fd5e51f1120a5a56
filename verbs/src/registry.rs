//! The devices of a machine, and the clients that follow them.

use heapless::Vec;

use crate::driver::{Driver, MaskOf};
use crate::sync::Lock;
use crate::{Device, Error, Guid, HandlerId, Resource, Wait};

/// Code that serves every device of a [`Registry`]. It is called in a task, with no lock held.
///
/// A client is identified by its [type and address](HandlerId).
pub trait DeviceClient<D: Driver>: Sync {
    /// `device` is open and may be used.
    fn added(&self, wait: Wait, device: &'static Device<D>);
    /// `device` is about to go, or the client is. Its objects there should be retired.
    fn removed(&self, wait: Wait, device: &'static Device<D>);

    #[doc(hidden)]
    fn get_handler_id(&self) -> HandlerId {
        HandlerId::new(self)
    }
}

struct Members<D: Driver, const DEVICES: usize, const CLIENTS: usize> {
    devices: Vec<&'static Device<D>, DEVICES>,
    clients: Vec<&'static dyn DeviceClient<D>, CLIENTS>,
}

/// Tells each client of each device, once, whichever came first.
pub struct Registry<D: Driver, const DEVICES: usize = 4, const CLIENTS: usize = 8>(
    Lock<MaskOf<D>, Members<D, DEVICES, CLIENTS>>,
);

impl<D: Driver, const DEVICES: usize, const CLIENTS: usize> Registry<D, DEVICES, CLIENTS> {
    /// A registry with no members.
    pub const fn new() -> Self {
        Self(Lock::new(Members { devices: Vec::new(), clients: Vec::new() }))
    }

    /// Adds an open device, and tells the clients in the order that they registered.
    pub fn add(&self, wait: Wait, device: &'static Device<D>) -> Result<(), Error> {
        let guid = device.capabilities()?.guid;
        let clients = {
            let mut members = self.0.lock();
            if members.devices.iter().any(|member| member.guid() == guid) {
                return Err(Error::Busy("the device's GUID"));
            }
            members.devices.push(device).map_err(|_| Error::Exhausted(Resource::Devices))?;
            members.clients.clone()
        };
        clients.iter().for_each(|client| client.added(wait, device));
        Ok(())
    }

    /// Removes a device, and tells the clients in reverse order. Closing it is up to its opener.
    pub fn remove(&self, wait: Wait, device: &'static Device<D>) {
        let clients = {
            let mut members = self.0.lock();
            let Some(place) = members.devices.iter().position(|member| *member == device) else { return };
            members.devices.remove(place);
            members.clients.clone()
        };
        clients.iter().rev().for_each(|client| client.removed(wait, device));
    }

    /// Adds a client, and tells it of the devices that are there.
    pub fn register(&self, wait: Wait, client: &'static dyn DeviceClient<D>) -> Result<(), Error> {
        let devices = {
            let mut members = self.0.lock();
            if members.clients.iter().any(|member| member.get_handler_id() == client.get_handler_id()) {
                return Err(Error::Busy("the client"));
            }
            members.clients.push(client).map_err(|_| Error::Exhausted(Resource::Clients))?;
            members.devices.clone()
        };
        devices.iter().for_each(|device| client.added(wait, device));
        Ok(())
    }

    /// Removes a client, and tells it that it has lost every device.
    pub fn unregister(&self, wait: Wait, client: &dyn DeviceClient<D>) {
        let devices = {
            let mut members = self.0.lock();
            let id = client.get_handler_id();
            let Some(index) = members.clients.iter().position(|member| member.get_handler_id() == id) else { return };
            members.clients.remove(index);
            members.devices.clone()
        };
        devices.iter().rev().for_each(|device| client.removed(wait, device));
    }

    /// The device with this node GUID.
    pub fn find(&self, guid: Guid) -> Option<&'static Device<D>> {
        self.devices().find(|device| device.guid() == guid)
    }

    /// The devices, in the order that they were added.
    pub fn devices(&self) -> impl Iterator<Item = &'static Device<D>> + use<D, DEVICES, CLIENTS> {
        self.0.lock().devices.clone().into_iter()
    }
}

impl<D: Driver, const DEVICES: usize, const CLIENTS: usize> Default for Registry<D, DEVICES, CLIENTS> {
    fn default() -> Self {
        Self::new()
    }
}
