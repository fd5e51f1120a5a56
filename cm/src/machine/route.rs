//! A path that has been checked against the device's ports.

use bareib_mad::Peer;
use bareib_mad::wire::PathRecord;
use bareib_verbs::wire::Grh;
use bareib_verbs::{Gid, Lid, PKey, PortNumber, Qpn};

use crate::Error;
use crate::wire::Path;

/// What the machine asks about its device's ports.
pub trait Ports {
    /// The port that has `gid`.
    fn port_of(&self, gid: Gid) -> Option<PortNumber>;
    /// Whether `port` is a member, full or limited, of the partition of `pkey`.
    fn is_member(&self, port: PortNumber, pkey: PKey) -> bool;
}

/// The largest exponent that a time-out field holds.
pub const LONGEST_TIME: u8 = 31;

/// An exponent whose time is no less than the sum of those of two others.
pub fn sum_of_times(first: u8, second: u8) -> u8 {
    first.max(second).saturating_add(1).min(LONGEST_TIME)
}

/// A path from one of the device's ports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The local port.
    pub port: PortNumber,
    /// The path as this end sees it. Its time-out is for the peer's acknowledgements.
    pub path: Path,
    /// The longest trip there and back, as a power of two of 4.096 µs.
    pub(super) round_trip: u8,
}

impl Route {
    fn checked(path: Path, round_trip: u8, pkey: PKey, ports: &impl Ports) -> Result<Self, Error> {
        let port = ports.port_of(path.local_gid()).ok_or(Error::ForeignPort(path.local_gid()))?;
        if !ports.is_member(port, pkey) {
            return Err(Error::NoPartition(pkey));
        }
        if !path.remote_lid().is_unicast() {
            return Err(Error::Invalid("the path's destination LID is not that of a port"));
        }
        Ok(Self { port, path, round_trip })
    }

    /// The route of a path record. Until the peer names its card's delay, it is taken to be `ack_delay`.
    pub(super) fn outgoing(record: &PathRecord, pkey: PKey, ack_delay: u8, ports: &impl Ports) -> Result<Self, Error> {
        let round_trip = sum_of_times(record.packet_life(), record.packet_life());
        Self::checked(Path::from_record(record), round_trip, pkey, ports).map(|route| route.with_ack_delay(ack_delay))
    }

    /// The route of a path that `from` has offered.
    pub(super) fn incoming(offered: Path, pkey: PKey, from: &Peer, ports: &impl Ports) -> Result<Self, Error> {
        let mut path = offered.reversed();
        // A sender in another subnet cannot know the LIDs here, so the datagram's own are taken.
        if !path.subnet_local() && path.remote_lid() == Lid::PERMISSIVE {
            path = path.with_remote_lid(from.lid).with_service_level(from.service_level);
        }
        if !path.subnet_local() && path.local_lid() == Lid::PERMISSIVE {
            path.set_local_lid(Lid(from.path_bits.into()));
        }
        Self::checked(path, path.ack_timeout(), pkey, ports)
    }

    /// The way back to a sender that has offered no path.
    pub(super) fn back_to(from: &Peer) -> Self {
        let grh = from.global.unwrap_or_default();
        let path = Path::new()
            .with_local_lid(Lid(from.path_bits.into()))
            .with_remote_lid(from.lid)
            .with_service_level(from.service_level)
            .with_subnet_local(from.global.is_none())
            .with_local_gid(grh.source())
            .with_remote_gid(grh.destination())
            .with_traffic_class(grh.traffic_class())
            .with_flow_label(grh.flow_label())
            .with_hop_limit(grh.hop_limit());
        Self { port: from.port, path, round_trip: 0 }
    }

    pub(super) fn with_ack_delay(self, ack_delay: u8) -> Self {
        Self { path: self.path.with_ack_timeout(sum_of_times(self.round_trip, ack_delay)), ..self }
    }

    /// The manager at the other end.
    pub fn peer(&self, pkey: PKey) -> Peer {
        let path = &self.path;
        let global = (!path.subnet_local()).then(|| {
            Grh::new()
                .with_source(path.local_gid())
                .with_destination(path.remote_gid())
                .with_traffic_class(path.traffic_class())
                .with_flow_label(path.flow_label())
                .with_hop_limit(path.hop_limit())
        });
        let (lid, service_level, path_bits) = (path.remote_lid(), path.service_level(), path.local_lid().0 as u8);
        Peer { port: self.port, lid, qpn: Qpn::GSI, pkey, service_level, path_bits, global }
    }
}
