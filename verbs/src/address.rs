//! Where packets go.

use crate::driver::Driver;
use crate::wire::Grh;
use crate::{Device, Error, Gid, Lid, PortNumber, QKey, Qpn, Source, codes};

codes! {
    /// The speed of a path. The codes are not in order of speed, and 0 stands for the port's own.
    pub struct Rate(u8) {
        /// 2.5 Gb/s.
        GBPS_2_5 = 2,
        /// 10 Gb/s.
        GBPS_10 = 3,
        /// 30 Gb/s.
        GBPS_30 = 4,
        /// 5 Gb/s.
        GBPS_5 = 5,
        /// 20 Gb/s.
        GBPS_20 = 6,
        /// 40 Gb/s.
        GBPS_40 = 7,
        /// 60 Gb/s.
        GBPS_60 = 8,
        /// 80 Gb/s.
        GBPS_80 = 9,
        /// 120 Gb/s.
        GBPS_120 = 10,
    }
}

/// The part of an address that goes into a global route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    /// The port or multicast group to reach.
    pub destination: Gid,
    /// Which of the local port's GIDs to send from.
    pub source_index: u8,
    /// How many routers a packet may pass.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
    /// The 20-bit flow label.
    pub flow_label: u32,
}

/// A way from a local port to another port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// The local port.
    pub port: PortNumber,
    /// The other port, or the router that leads to it.
    pub lid: Lid,
    /// The service level, 0 to 15.
    pub service_level: u8,
    /// The low bits of the source LID.
    pub path_bits: u8,
    /// The rate to keep to, which by default is the port's own.
    pub rate: Rate,
    /// Needed for multicast and for other subnets.
    pub global: Option<GlobalRoute>,
}

impl Address {
    /// The plain way from `port` to `lid`.
    pub const fn new(port: PortNumber, lid: Lid) -> Self {
        Self { port, lid, service_level: 0, path_bits: 0, rate: Rate(0), global: None }
    }
}

/// An [`Address`] that a device has checked. It holds no resource, so it is simply copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressHandle {
    address: Address,
    link_rate: u8,
}

impl AddressHandle {
    /// The address.
    #[inline]
    pub const fn address(&self) -> &Address {
        &self.address
    }

    /// The port's [`link_rate`](crate::PortAttributes::link_rate) when the address was checked.
    #[inline]
    pub const fn link_rate(&self) -> u8 {
        self.link_rate
    }
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    /// The way to the port.
    pub handle: AddressHandle,
    /// The queue pair there.
    pub qpn: Qpn,
    /// Its key, or [`QKey::OWN`].
    pub qkey: QKey,
    /// On QP1, which of the port's P_Keys to send with. Other queue pairs use their own.
    pub pkey_index: u16,
}

impl Destination {
    /// Queue pair `qpn` at the end of `handle`.
    pub const fn new(handle: AddressHandle, qpn: Qpn, qkey: QKey) -> Self {
        Self { handle, qpn, qkey, pkey_index: 0 }
    }
}

impl<D: Driver> Device<D> {
    /// Checks an address. It allocates nothing, so a handler may call it.
    pub fn address_handle(&self, address: Address) -> Result<AddressHandle, Error> {
        let link_rate = self.port(address.port)?.link_rate();
        Error::check_range("the destination LID", address.lid.0, 1..=u16::MAX)?;
        Error::check_range("the service level", address.service_level, 0..=15)?;
        Error::check_range("the source path bits", address.path_bits, 0..=0x7f)?;
        Error::check_range("the rate", address.rate.0, 0..=0x3f)?;
        match address.global {
            Some(route) => {
                Error::check_range("the flow label", route.flow_label, 0..=0xf_ffff)?;
                self.gid(address.port, route.source_index)
                    .ok_or(Error::Invalid("the port has no GID at that index"))?;
            }
            None if address.lid.is_multicast() => return Err(Error::Invalid("multicast needs a global route")),
            None => {}
        }
        Ok(AddressHandle { address, link_rate })
    }

    /// The way back to the sender of a datagram that arrived on `port`.
    ///
    /// `grh` is the start of the receive buffer, and is read only if the datagram had that header.
    pub fn reply_handle(&self, port: PortNumber, source: &Source, grh: &Grh) -> Result<AddressHandle, Error> {
        let global = source.global.then(|| GlobalRoute {
            destination: grh.source(),
            // A datagram to a group names none of the port's GIDs.
            source_index: self.find_gid(port, grh.destination()).unwrap_or(0),
            hop_limit: u8::MAX,
            traffic_class: grh.traffic_class(),
            flow_label: grh.flow_label(),
        });
        let Source { lid, service_level, path_bits, .. } = *source;
        self.address_handle(Address { port, lid, service_level, path_bits, rate: Rate(0), global })
    }
}
