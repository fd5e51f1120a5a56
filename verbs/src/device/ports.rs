//! The cache of each port's LID, P_Keys and GIDs, which handlers read without waiting.

use heapless::Vec;

use super::Device;
use crate::driver::{Driver, MaskOf};
use crate::sync::Lock;
use crate::time::{Clock, Duration};
use crate::{Error, Gid, Guid, MAX_GIDS, MAX_PKEYS, PKey, PortAttributes, PortEvent, PortNumber, PortState, Wait};

bitflags::bitflags! {
    /// The parts of a port's cache.
    #[derive(Clone, Copy, Default, PartialEq, Eq)]
    pub struct Parts: u8 {
        const INFO = 1;
        const PKEYS = 2;
        const GUIDS = 4;
    }
}

#[derive(Clone, Default)]
pub struct PortCache {
    pub attributes: PortAttributes,
    pub pkeys: Vec<PKey, MAX_PKEYS>,
    pub guids: Vec<Guid, MAX_GIDS>,
    /// The virtual lane of each service level, four bits each, as the wire has them.
    pub lanes: [u8; 8],
    /// What must be read again.
    pub stale: Parts,
}

impl PortCache {
    fn gids(&self) -> impl Iterator<Item = Option<Gid>> {
        self.guids.iter().map(|guid| (guid.0 != 0).then(|| Gid::new(self.attributes.gid_prefix, *guid)))
    }

    pub fn lane(&self, service_level: u8) -> u8 {
        (u64::from_be_bytes(self.lanes) >> (60 - 4 * (service_level & 0xf))) as u8 & 0xf
    }
}

impl<D: Driver> Device<D> {
    pub(super) fn port_place(&self, port: PortNumber) -> Option<&Lock<MaskOf<D>, Option<PortCache>>> {
        self.ports.get(usize::from(port.0).checked_sub(1)?)
    }

    pub(crate) fn with_port<R>(&self, port: PortNumber, read: impl FnOnce(&mut PortCache) -> R) -> Option<R> {
        self.port_place(port)?.lock().as_mut().map(read)
    }

    /// A port's cached attributes.
    pub fn port(&self, port: PortNumber) -> Result<PortAttributes, Error> {
        match self.with_port(port, |cache| cache.attributes) {
            Some(attributes) => Ok(attributes),
            None => self.capabilities()?.check_port(port).and(Err(Error::Closed)),
        }
    }

    /// The cached P_Key at `index`.
    pub fn pkey(&self, port: PortNumber, index: u16) -> Option<PKey> {
        self.with_port(port, |cache| cache.pkeys.get(usize::from(index)).copied())?
    }

    /// Where the port keeps the partition of `pkey`. A full membership wins over a limited one.
    pub fn find_pkey(&self, port: PortNumber, pkey: PKey) -> Option<u16> {
        self.with_port(port, |cache| {
            let members = cache.pkeys.iter().zip(0..).filter(|(held, _)| held.partition() == pkey.partition());
            let best = members.min_by_key(|(held, _)| !held.is_full_member());
            best.filter(|_| pkey.partition() != 0).map(|(_, index)| index)
        })?
    }

    /// The cached GID at `index`, if that entry is in use.
    pub fn gid(&self, port: PortNumber, index: u8) -> Option<Gid> {
        self.with_port(port, |cache| cache.gids().nth(index.into()))??
    }

    /// Where the port keeps `gid`.
    pub fn find_gid(&self, port: PortNumber, gid: Gid) -> Option<u8> {
        self.with_port(port, |cache| {
            cache.gids().zip(0..).find(|(held, _)| *held == Some(gid)).map(|(_, index)| index)
        })?
    }

    /// Waits at most `limit` for a port to be active. The error says what it lacks.
    pub async fn wait_for_port(
        &'static self,
        wait: Wait,
        port: PortNumber,
        limit: Duration,
    ) -> Result<PortAttributes, Error> {
        let is_active = |attributes: PortAttributes| attributes.state == PortState::ACTIVE;
        let settled = || (self.fault().is_some() || self.port(port).map_or(true, is_active)).then_some(());
        // The firmware has the last word, however the wait ended.
        let _ = self.timeout(wait, limit, self.changed.until(wait, settled)).await;
        match self.query_port(wait, port).await? {
            attributes if is_active(attributes) => Ok(attributes),
            attributes if attributes.state == PortState::DOWN => Err(Error::NoLink(port)),
            _ => Err(Error::NoSubnetManager(port)),
        }
    }

    /// Marks what an event has outdated. False means that there is no such port.
    pub(super) fn note_port_event(&self, port: PortNumber, event: PortEvent) -> bool {
        let noted = self.with_port(port, |cache| {
            match event {
                PortEvent::Active => cache.attributes.state = PortState::ACTIVE,
                PortEvent::Error => cache.attributes.state = PortState::DOWN,
                PortEvent::PKeyChange => cache.stale |= Parts::PKEYS,
                PortEvent::GidChange => cache.stale |= Parts::GUIDS,
                PortEvent::LidChange | PortEvent::SmChange | PortEvent::ClientReregister => {}
            }
            cache.stale |= Parts::INFO;
        });
        self.add_chore();
        noted.is_some()
    }

    pub(super) fn doubt_inactive_ports(&self) {
        for place in &self.ports {
            if let Some(cache) = place.lock().as_mut().filter(|cache| cache.attributes.state != PortState::ACTIVE) {
                cache.stale |= Parts::INFO;
            }
        }
    }
}
