//! The other end of a management datagram.

use bareib_verbs::driver::Driver;
use bareib_verbs::wire::Grh;
use bareib_verbs::{Address, Device, GlobalRoute, Lid, PKey, PortNumber, Qpn, Rate, Source};

use crate::Error;

/// Where a datagram goes, or where an answer to it would.
///
/// It holds keys and GIDs by value, so it stays right when the subnet manager reorders a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The local port.
    pub port: PortNumber,
    /// The other port.
    pub lid: Lid,
    /// The queue pair there.
    pub qpn: Qpn,
    /// The partition. The membership bit does not matter.
    pub pkey: PKey,
    /// The service level.
    pub service_level: u8,
    /// The low bits of the local LID. Those that the port's LMC leaves no choice of are ignored.
    pub path_bits: u8,
    /// The addresses, class, flow and hop limit of a global route header towards it, if it needs one.
    pub global: Option<Grh>,
}

impl Peer {
    /// QP1 of port `lid`, in the default partition.
    pub const fn general(port: PortNumber, lid: Lid) -> Self {
        Self { port, lid, qpn: Qpn::GSI, pkey: PKey::DEFAULT, service_level: 0, path_bits: 0, global: None }
    }

    /// QP0 of whichever port a directed route leads to.
    pub const fn directed(port: PortNumber) -> Self {
        Self { qpn: Qpn::SMI, ..Self::general(port, Lid::PERMISSIVE) }
    }

    /// The way to it and the index of its partition, as the port's tables are now.
    pub fn locate<D: Driver>(&self, device: &Device<D>) -> Result<(Address, u16), Error> {
        let Self { port, lid, service_level, .. } = *self;
        let path_bits = self.path_bits & !(u8::MAX << device.port(port)?.lmc);
        let global = self.global.map(|grh| {
            Ok::<_, Error>(GlobalRoute {
                destination: grh.destination(),
                source_index: device.find_gid(port, grh.source()).ok_or(Error::ForeignGid(grh.source()))?,
                hop_limit: grh.hop_limit(),
                traffic_class: grh.traffic_class(),
                flow_label: grh.flow_label(),
            })
        });
        // Subnet management belongs to no partition.
        let pkey_index = if self.qpn == Qpn::SMI { Some(0) } else { device.find_pkey(port, self.pkey) };
        let address = Address { port, lid, service_level, path_bits, rate: Rate(0), global: global.transpose()? };
        Ok((address, pkey_index.ok_or(Error::NoPartition(self.pkey))?))
    }

    /// The sender of a datagram that arrived with `grh` in front, if `source` says that it had one.
    pub(crate) fn sender(port: PortNumber, source: &Source, pkey: PKey, grh: Grh) -> Self {
        let back = grh.with_source(grh.destination()).with_destination(grh.source()).with_hop_limit(u8::MAX);
        let Source { lid, qpn, service_level, path_bits, global, .. } = *source;
        Self { port, lid, qpn, pkey, service_level, path_bits, global: global.then_some(back) }
    }
}
