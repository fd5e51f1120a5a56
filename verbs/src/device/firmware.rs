//! Talking to the firmware's management agents, and keeping the ports' cache in step with them.

use super::ports::{Parts, PortCache};
use super::{Control, Device};
use crate::driver::Driver;
use crate::wire::{Mad, MadStatus, Method, NodeInfo, PortInfo, Smp, SmpAttribute};
use crate::{
    Capabilities, DeviceEvent, Error, Features, Guid, MAX_GIDS, MAX_PKEYS, PKey, PortAttributes, PortChanges,
    PortEvent, PortNumber, Source, Wait,
};

/// The bytes in a subnet management attribute, and so in a node's description.
const ATTRIBUTE_SIZE: usize = 64;

impl<D: Driver> Device<D> {
    /// A port's attributes, fresh from the firmware. Its whole cache is up to date afterwards.
    pub async fn query_port(&'static self, wait: Wait, port: PortNumber) -> Result<PortAttributes, Error> {
        let mut control = self.control(wait).await;
        self.port(port)?;
        control.refresh(port, Parts::INFO).await?;
        self.port(port)
    }

    /// Changes the services that a port advertises.
    pub async fn modify_port(&'static self, wait: Wait, port: PortNumber, changes: PortChanges) -> Result<(), Error> {
        let mut control = self.control(wait).await;
        self.port(port)?;
        control.refresh(port, Parts::INFO).await?;
        let capabilities = (self.port(port)?.capabilities | changes.set) - changes.clear;
        control.driver()?.set_port(wait, port, capabilities).await?;
        control.refresh(port, Parts::INFO).await
    }

    /// The text by which the fabric's tools show this node, padded with zeros.
    pub async fn description(&'static self, wait: Wait) -> Result<[u8; ATTRIBUTE_SIZE], Error> {
        let mut control = self.control(wait).await;
        let port = self.capabilities()?.ports().next().ok_or(Error::Closed)?;
        let firmwares = control.get(port, SmpAttribute::NODE_DESCRIPTION, 0).await?;
        Ok(control.card.description.unwrap_or(firmwares))
    }

    /// Sets that text, of at most 64 bytes.
    pub async fn set_description(&'static self, wait: Wait, text: &str) -> Result<(), Error> {
        Error::check_range("the description's length", text.len() as u64, 0..=ATTRIBUTE_SIZE as u64)?;
        let mut description = [0; ATTRIBUTE_SIZE];
        description[..text.len()].copy_from_slice(text.as_bytes());
        let mut control = self.control(wait).await;
        control.driver()?.set_description(wait, &description).await?;
        control.card.description = Some(description);
        Ok(())
    }

    /// Hands a subnet management or performance datagram to the firmware, and gives its answer.
    ///
    /// `source` is where it came from; with none it is trusted, and its management key is not
    /// checked. The cache shows what it changed before this returns. The answer to a
    /// directed-route packet is not yet marked as returning.
    pub async fn process_mad(
        &'static self,
        wait: Wait,
        port: PortNumber,
        request: &Mad,
        source: Option<&Source>,
    ) -> Result<Mad, Error> {
        let mut control = self.control(wait).await;
        self.port(port)?;
        let mut answer = control.driver()?.process_mad(wait, port, request, source).await?;
        if !request.class().is_subnet() || answer.status() != MadStatus::OK {
            return Ok(answer);
        }
        match (request.method(), SmpAttribute(request.attribute()), control.card.description) {
            (Method::GET, SmpAttribute::NODE_DESCRIPTION, Some(text)) => answer = Mad(Smp(answer.0).with_data(text).0),
            (Method::SET, ..) => control.follow_change(port, request).await?,
            _ => {}
        }
        Ok(answer)
    }
}

impl<D: Driver> Control<D> {
    async fn get(
        &mut self,
        port: PortNumber,
        attribute: SmpAttribute,
        modifier: u32,
    ) -> Result<[u8; ATTRIBUTE_SIZE], Error> {
        let wait = self.wait;
        let answer = self.driver()?.process_mad(wait, port, &Mad::smp(Method::GET, attribute, modifier), None).await?;
        match answer.status() {
            MadStatus::OK => Ok(Smp(answer.0).data()),
            _ => Err(Error::Unusable("its firmware will not describe its ports")),
        }
    }

    /// Fills the cache of a card that has just started, and gives the node's GUID.
    pub(super) async fn load_ports(&mut self, capabilities: &Capabilities) -> Result<Guid, Error> {
        let first = capabilities.ports().next().ok_or(Error::EthernetPort(PortNumber(1)))?;
        let node = NodeInfo(self.get(first, SmpAttribute::NODE_INFO, 0).await?);
        for port in capabilities.ports() {
            let info = PortInfo(self.get(port, SmpAttribute::PORT_INFO, port.0.into()).await?);
            let mut cache = PortCache::default();
            cache.pkeys.extend((0..MAX_PKEYS.min(node.partition_capacity().into())).map(|_| PKey(0)));
            cache.guids.extend((0..MAX_GIDS.min(info.guid_capacity().max(1).into())).map(|_| Guid(0)));
            *self.device.port_place(port).ok_or(Error::NoSuchPort(port))?.lock() = Some(cache);
            self.refresh(port, Parts::all()).await?;
        }
        Ok(node.node_guid())
    }

    pub(super) async fn refresh_stale_ports(&mut self) -> Result<(), Error> {
        for port in self.device.capabilities()?.ports() {
            self.refresh(port, Parts::empty()).await?;
        }
        Ok(())
    }

    /// Reads `parts` of a port again, and whatever else is stale.
    async fn refresh(&mut self, port: PortNumber, parts: Parts) -> Result<(), Error> {
        let device = self.device;
        let mut fresh = device.with_port(port, |cache| cache.clone()).ok_or(Error::Closed)?;
        let parts = parts | fresh.stale;
        if parts.is_empty() {
            return Ok(());
        }
        if parts.contains(Parts::PKEYS) {
            for (pkeys, block) in fresh.pkeys.chunks_mut(ATTRIBUTE_SIZE / size_of::<PKey>()).zip(0..) {
                let data = self.get(port, SmpAttribute::PKEY_TABLE, block).await?;
                pkeys
                    .iter_mut()
                    .zip(data.as_chunks().0)
                    .for_each(|(pkey, bytes)| *pkey = PKey(u16::from_be_bytes(*bytes)));
            }
        }
        if parts.contains(Parts::GUIDS) {
            for (guids, block) in fresh.guids.chunks_mut(ATTRIBUTE_SIZE / size_of::<Guid>()).zip(0..) {
                let data = self.get(port, SmpAttribute::GUID_INFO, block).await?;
                guids
                    .iter_mut()
                    .zip(data.as_chunks().0)
                    .for_each(|(guid, bytes)| *guid = Guid(u64::from_be_bytes(*bytes)));
            }
        }
        // The tables change only in a turn, but the link can at any moment. An event that comes
        // after this line marks the port stale again, and so is not lost under the older answer.
        device.with_port(port, |cache| {
            (cache.pkeys, cache.guids) = (fresh.pkeys, fresh.guids);
            cache.stale = Parts::empty();
        });
        let info = self.get(port, SmpAttribute::PORT_INFO, port.0.into()).await.map(PortInfo);
        device.with_port(port, |cache| match &info {
            Ok(info) => cache.attributes = PortAttributes::new(info, cache.guids.first().copied().unwrap_or_default()),
            Err(_) => cache.stale |= Parts::INFO,
        });
        device.changed.notify();
        info.map(drop)
    }

    /// Updates the cache after a subnet manager's `Set`, and raises the events that this firmware does not.
    async fn follow_change(&mut self, arrival: PortNumber, request: &Mad) -> Result<(), Error> {
        let (device, data) = (self.device, Smp(request.0).data());
        let (port, parts) = match SmpAttribute(request.attribute()) {
            SmpAttribute::PORT_INFO if request.modifier() as u8 != 0 => {
                (PortNumber(request.modifier() as u8), Parts::INFO)
            }
            SmpAttribute::PORT_INFO => (arrival, Parts::INFO),
            SmpAttribute::PKEY_TABLE => (arrival, Parts::PKEYS),
            SmpAttribute::GUID_INFO => (arrival, Parts::GUIDS),
            SmpAttribute::SL_TO_VL_TABLE => {
                device.with_port(arrival, |cache| cache.lanes = data.as_chunks().0[0]);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let Some(old) = device.with_port(port, |cache| cache.clone()) else { return Ok(()) };
        self.refresh(port, parts).await?;
        if device.capabilities()?.features.contains(Features::PORT_CHANGE_EVENTS) {
            return Ok(());
        }
        let changes = device.with_port(port, |new| {
            let (was, is) = (&old.attributes, &new.attributes);
            [
                (PortEvent::LidChange, was.lid != is.lid),
                (PortEvent::GidChange, was.gid_prefix != is.gid_prefix || old.guids != new.guids),
                (PortEvent::PKeyChange, old.pkeys != new.pkeys),
                (PortEvent::SmChange, (was.sm_lid, was.sm_service_level) != (is.sm_lid, is.sm_service_level)),
                (PortEvent::ClientReregister, parts == Parts::INFO && PortInfo(data).client_reregister()),
            ]
        });
        for (event, _) in changes.into_iter().flatten().filter(|(_, happened)| *happened) {
            device.raise(self.wait, DeviceEvent::Port(port, event));
        }
        Ok(())
    }
}
