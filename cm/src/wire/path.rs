//! Paths, and the messages that replace a connection's alternate one.

use bareib_mad::wire::{PathRecord, Rate};
use bareib_verbs::layout::{at, flag, word};
use bareib_verbs::{Gid, Lid, Qpn, layout};

use super::{AlternateStatus, CommunicationId, SIZE};

layout! {
    /// A connection's path, as one end sees it.
    pub struct Path[44] {
        /// This end's LID.
        local_lid: Lid = at(0),
        /// The other end's.
        remote_lid: Lid = at(2),
        /// This end's GID.
        local_gid: Gid = at(4),
        /// The other end's.
        remote_gid: Gid = at(20),
        /// The flow label of a global route header.
        flow_label: u32 = word(36, 31, 12),
        /// The speed to keep to.
        rate: Rate = word(36, 5, 0),
        /// The traffic class of a global route header.
        traffic_class: u8 = at(40),
        /// How many routers a packet may pass.
        hop_limit: u8 = at(41),
        /// The service level.
        service_level: u8 = word(40, 15, 12),
        /// Whether both ends are in one subnet, and need no global route header.
        subnet_local: bool = flag(40, 11),
        /// How long to wait for this end's acknowledgement, as a power of two of 4.096 µs.
        ack_timeout: u8 = word(40, 7, 3),
    }

    /// Offers a new alternate path. "Local" is the sender's side.
    pub struct Lap[SIZE] {
        /// The sender's number for the connection.
        local_id: CommunicationId = at(0),
        /// The receiver's.
        remote_id: CommunicationId = at(4),
        /// The receiver's queue pair.
        remote_qpn: Qpn = word(12, 31, 8),
        /// How long the receiver may take to answer, as a power of two of 4.096 µs.
        remote_response_time: u8 = word(12, 7, 3),
        /// The LIDs and GIDs, as in a [`Path`].
        addresses: [u8; 36] = at(20),
        /// See [`Path::flow_label`].
        flow_label: u32 = word(56, 31, 12),
        /// See [`Path::traffic_class`].
        traffic_class: u8 = at(59),
        /// See [`Path::hop_limit`].
        hop_limit: u8 = at(60),
        /// See [`Path::rate`].
        rate: Rate = word(60, 21, 16),
        /// See [`Path::service_level`].
        service_level: u8 = word(60, 15, 12),
        /// See [`Path::subnet_local`].
        subnet_local: bool = flag(60, 11),
        /// See [`Path::ack_timeout`].
        ack_timeout: u8 = word(60, 7, 3),
        /// For the receiver's application.
        private_data: [u8; 168] = at(64),
    }

    /// Answers a [`Lap`].
    pub struct Apr[SIZE] {
        /// The sender's number for the connection.
        local_id: CommunicationId = at(0),
        /// The receiver's.
        remote_id: CommunicationId = at(4),
        /// How many bytes of `information` count. A peer may claim too many.
        information_length: u8 = at(8),
        /// The answer.
        status: AlternateStatus = at(9),
        /// More about a refusal.
        information: [u8; 72] = at(12),
        /// For the receiver's application.
        private_data: [u8; 148] = at(84),
    }
}

impl Path {
    /// The path that `record` describes, as its source sees it, with no acknowledgement time-out.
    pub fn from_record(record: &PathRecord) -> Self {
        Self::new()
            .with_local_lid(record.source_lid())
            .with_remote_lid(record.destination_lid())
            .with_local_gid(record.source_gid())
            .with_remote_gid(record.destination_gid())
            .with_flow_label(record.flow_label())
            .with_rate(record.rate())
            .with_traffic_class(record.traffic_class())
            .with_hop_limit(record.hop_limit())
            .with_service_level(record.service_level())
            .with_subnet_local(record.hop_limit() <= 1)
    }

    /// The same path, as the other end sees it.
    #[must_use]
    pub fn reversed(self) -> Self {
        self.with_local_lid(self.remote_lid())
            .with_remote_lid(self.local_lid())
            .with_local_gid(self.remote_gid())
            .with_remote_gid(self.local_gid())
    }
}

impl Lap {
    /// The path on offer, which this message packs differently from a REQ.
    pub fn path(&self) -> Path {
        let mut path = Path::new();
        let addresses = self.addresses();
        path.0[..addresses.len()].copy_from_slice(&addresses);
        path.with_flow_label(self.flow_label())
            .with_rate(self.rate())
            .with_traffic_class(self.traffic_class())
            .with_hop_limit(self.hop_limit())
            .with_service_level(self.service_level())
            .with_subnet_local(self.subnet_local())
            .with_ack_timeout(self.ack_timeout())
    }

    /// A copy with another [`path`](Self::path).
    #[must_use]
    pub fn with_path(self, path: Path) -> Self {
        self.with_addresses(core::array::from_fn(|index| path.0[index]))
            .with_flow_label(path.flow_label())
            .with_rate(path.rate())
            .with_traffic_class(path.traffic_class())
            .with_hop_limit(path.hop_limit())
            .with_service_level(path.service_level())
            .with_subnet_local(path.subnet_local())
            .with_ack_timeout(path.ack_timeout())
    }
}
