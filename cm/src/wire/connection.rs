//! The messages that make and end a connection. "Local" is the sender's side throughout.

use bareib_verbs::layout::{at, bits, flag, word};
use bareib_verbs::{Guid, Mtu, PKey, Psn, Qpn, ServiceId, layout};

use super::{CommunicationId, Path, Reason, SIZE, Subject, Transport};

layout! {
    /// The start of every message that belongs to a connection but the first.
    pub struct Ids[SIZE] {
        /// The sender's number for the connection.
        local_id: CommunicationId = at(0),
        /// The receiver's.
        remote_id: CommunicationId = at(4),
    }

    /// Asks for a connection.
    pub struct Req[SIZE] {
        /// The sender's number for the connection.
        local_id: CommunicationId = at(0),
        /// The service.
        service: ServiceId = at(8),
        /// The sender's node.
        guid: Guid = at(16),
        /// The sender's queue pair.
        qpn: Qpn = word(32, 31, 8),
        /// How many RDMA reads and atomics the sender serves at once.
        responder_resources: u8 = at(35),
        /// How many it wants to have in flight.
        initiator_depth: u8 = at(39),
        /// How long the receiver may take to answer, as a power of two of 4.096 µs.
        remote_response_time: u8 = word(40, 7, 3),
        /// The kind of connection.
        transport: Transport = word(40, 2, 1),
        /// Whether the sender's card gives end-to-end credits.
        flow_control: bool = flag(40, 0),
        /// The first sequence number that the sender expects.
        starting_psn: Psn = word(44, 31, 8),
        /// How long the sender may take to answer.
        local_response_time: u8 = word(44, 7, 3),
        /// How often either queue pair resends a packet.
        retry_count: u8 = word(44, 2, 0),
        /// The partition.
        pkey: PKey = at(48),
        /// The largest payload on both paths.
        mtu: Mtu = word(48, 15, 12),
        /// How often the receiver resends to a sender that is not ready; 7 is for ever.
        rnr_retry_count: u8 = word(48, 10, 8),
        /// How often either side resends a REQ, REP or DREQ.
        max_retries: u8 = word(48, 7, 4),
        /// Whether the sender's queue pair has a shared receive queue.
        shared_receive: bool = flag(48, 3),
        /// Not zero for a transport that extends one of the two.
        extended_transport: u8 = word(48, 2, 0),
        /// The path to use.
        primary: Path = at(52),
        /// The path to fall back on, unless its local LID is zero.
        alternate: Path = at(96),
        /// For the receiver's application.
        private_data: [u8; 92] = at(140),
    }

    /// Says that the answer will take longer.
    pub struct Mra[SIZE] {
        /// The sender's number for the connection.
        local_id: CommunicationId = at(0),
        /// The receiver's.
        remote_id: CommunicationId = at(4),
        /// The message that awaits the answer.
        subject: Subject = bits(64, 2),
        /// How long, as a power of two of 4.096 µs.
        service_time: u8 = bits(72, 5),
        /// For the receiver's application.
        private_data: [u8; 222] = at(10),
    }

    /// Refuses a connection, or gives it up.
    pub struct Rej[SIZE] {
        /// The sender's number for the connection.
        local_id: CommunicationId = at(0),
        /// The receiver's.
        remote_id: CommunicationId = at(4),
        /// The message that is refused.
        subject: Subject = bits(64, 2),
        /// How many bytes of `information` count. A peer may claim too many.
        information_length: u8 = bits(72, 7),
        /// Why.
        reason: Reason = at(10),
        /// More about why.
        information: [u8; 72] = at(12),
        /// With [`Reason::TIMEOUT`]: the sender's node.
        guid: Guid = at(12),
        /// For the receiver's application.
        private_data: [u8; 148] = at(84),
    }

    /// Accepts a connection.
    pub struct Rep[SIZE] {
        /// The sender's number for the connection.
        local_id: CommunicationId = at(0),
        /// The receiver's.
        remote_id: CommunicationId = at(4),
        /// The sender's queue pair.
        qpn: Qpn = word(12, 31, 8),
        /// The first sequence number that the sender expects.
        starting_psn: Psn = word(20, 31, 8),
        /// How many RDMA reads and atomics the sender serves at once.
        responder_resources: u8 = at(24),
        /// How many it will have in flight.
        initiator_depth: u8 = at(25),
        /// Its card's longest delay before an acknowledgement, as a power of two of 4.096 µs.
        ack_delay: u8 = word(24, 15, 11),
        /// 0 if it takes the alternate path, 1 if it cannot migrate, 2 if it refuses that path.
        failover: u8 = word(24, 10, 9),
        /// Whether the sender's card gives end-to-end credits.
        flow_control: bool = flag(24, 8),
        /// How often the receiver resends to a sender that is not ready; 7 is for ever.
        rnr_retry_count: u8 = word(24, 7, 5),
        /// Whether the sender's queue pair has a shared receive queue.
        shared_receive: bool = flag(24, 4),
        /// The sender's node.
        guid: Guid = at(28),
        /// For the receiver's application.
        private_data: [u8; 196] = at(36),
    }

    /// Says that the connection is ready to use.
    pub struct Rtu[SIZE] {
        /// The sender's number for the connection.
        local_id: CommunicationId = at(0),
        /// The receiver's.
        remote_id: CommunicationId = at(4),
        /// For the receiver's application.
        private_data: [u8; 224] = at(8),
    }

    /// Asks to end a connection.
    pub struct Dreq[SIZE] {
        /// The sender's number for the connection.
        local_id: CommunicationId = at(0),
        /// The receiver's.
        remote_id: CommunicationId = at(4),
        /// The receiver's queue pair.
        remote_qpn: Qpn = word(8, 31, 8),
        /// For the receiver's application.
        private_data: [u8; 220] = at(12),
    }

    /// Says that a connection has ended.
    pub struct Drep[SIZE] {
        /// The sender's number for the connection.
        local_id: CommunicationId = at(0),
        /// The receiver's.
        remote_id: CommunicationId = at(4),
        /// For the receiver's application.
        private_data: [u8; 224] = at(8),
    }
}
