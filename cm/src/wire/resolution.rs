//! Service ID resolution: finding the datagram queue pair behind a service.

use bareib_verbs::layout::{at, word};
use bareib_verbs::{PKey, QKey, Qpn, ServiceId, layout};

use super::{CommunicationId, ResolveStatus, SIZE};

layout! {
    /// Asks which queue pair gives a service.
    pub struct SidrReq[SIZE] {
        /// The sender's number for the question.
        request_id: CommunicationId = at(0),
        /// The partition.
        pkey: PKey = at(4),
        /// The service.
        service: ServiceId = at(8),
        /// For the receiver's application.
        private_data: [u8; 216] = at(16),
    }

    /// Answers a [`SidrReq`].
    pub struct SidrRep[SIZE] {
        /// The receiver's number for the question.
        request_id: CommunicationId = at(0),
        /// The answer.
        status: ResolveStatus = at(4),
        /// How many bytes of `information` count. A peer may claim too many.
        information_length: u8 = at(5),
        /// The queue pair.
        qpn: Qpn = word(8, 31, 8),
        /// The service.
        service: ServiceId = at(12),
        /// The queue pair's key.
        qkey: QKey = at(20),
        /// More about a refusal.
        information: [u8; 72] = at(24),
        /// For the receiver's application.
        private_data: [u8; 136] = at(96),
    }
}
