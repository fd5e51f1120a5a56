//! The numbers that messages carry.

use bareib_verbs::codes;

codes! {
    /// Which message a datagram holds.
    pub struct Kind(u16) {
        /// [`Req`](super::Req).
        REQ = 0x10,
        /// [`Mra`](super::Mra).
        MRA = 0x11,
        /// [`Rej`](super::Rej).
        REJ = 0x12,
        /// [`Rep`](super::Rep).
        REP = 0x13,
        /// [`Rtu`](super::Rtu).
        RTU = 0x14,
        /// [`Dreq`](super::Dreq).
        DREQ = 0x15,
        /// [`Drep`](super::Drep).
        DREP = 0x16,
        /// [`SidrReq`](super::SidrReq).
        SIDR_REQ = 0x17,
        /// [`SidrRep`](super::SidrRep).
        SIDR_REP = 0x18,
        /// [`Lap`](super::Lap).
        LAP = 0x19,
        /// [`Apr`](super::Apr).
        APR = 0x1a,
    }

    /// One end's number for a connection. Zero stands for one that is not known yet.
    pub struct CommunicationId(u32) {}

    /// The kind of connection.
    pub struct Transport(u8) {
        /// Reliable.
        RELIABLE = 0,
        /// Unreliable.
        UNRELIABLE = 1,
    }

    /// Which message a REJ or MRA answers.
    pub struct Subject(u8) {
        /// A REQ.
        REQ = 0,
        /// A REP.
        REP = 1,
        /// For an MRA a LAP, and for a REJ none.
        OTHER = 2,
    }

    /// Why a connection was rejected.
    pub struct Reason(u16) {
        /// No queue pair is free.
        NO_QP = 1,
        /// Something else has run out.
        NO_RESOURCES = 3,
        /// The sender stopped waiting. The additional information is its node's GUID.
        TIMEOUT = 4,
        /// The request is not supported.
        UNSUPPORTED = 5,
        /// No connection has those communication IDs.
        INVALID_COMMUNICATION_ID = 6,
        /// Nobody listens for the service.
        INVALID_SERVICE_ID = 8,
        /// The kind of connection is not supported.
        INVALID_TRANSPORT = 9,
        /// An earlier connection still holds the queue pair or communication ID.
        STALE_CONNECTION = 10,
        /// The primary path names a GID, or a partition, that the receiver lacks.
        INVALID_GID = 12,
        /// The primary path's LID is unusable.
        INVALID_LID = 13,
        /// The primary path's service level is unusable.
        INVALID_SERVICE_LEVEL = 14,
        /// The alternate path names a GID, or a partition, that the receiver lacks.
        INVALID_ALTERNATE_GID = 18,
        /// The alternate path's LID is unusable.
        INVALID_ALTERNATE_LID = 19,
        /// Ask the port and manager that the additional information describes.
        MANAGER_REDIRECT = 24,
        /// Connect to the port whose GID is the additional information.
        PORT_REDIRECT = 25,
        /// The MTU is unusable.
        INVALID_MTU = 26,
        /// Too few RDMA reads can be served at once.
        INSUFFICIENT_RESPONDER_RESOURCES = 27,
        /// The application refused; its private data may say why.
        CONSUMER = 28,
        /// The count of retries for a receiver that is not ready is unusable.
        INVALID_RNR_RETRY = 29,
        /// The version of the class is not supported.
        INVALID_CLASS_VERSION = 31,
    }

    /// The answer to an alternate path.
    pub struct AlternateStatus(u8) {
        /// It is loaded.
        LOADED = 0,
        /// No connection has those communication IDs.
        INVALID_COMMUNICATION_ID = 1,
        /// Alternate paths are not supported.
        UNSUPPORTED = 2,
        /// The receiver refused it.
        REJECTED = 3,
        /// Use the port that the additional information names.
        REDIRECT = 4,
        /// It is the path in use.
        IS_CURRENT = 5,
        /// The queue pair is not the connection's.
        INVALID_QPN = 6,
        /// Its LID is unusable.
        INVALID_LID = 7,
        /// It names a GID, or needs a partition, that the receiver lacks.
        INVALID_GID = 8,
    }

    /// The answer to a service ID resolution.
    pub struct ResolveStatus(u8) {
        /// The queue pair and key are valid.
        FOUND = 0,
        /// Nobody listens for the service.
        UNSUPPORTED = 1,
        /// The service refused.
        REJECTED = 2,
        /// No queue pair is free.
        NO_QP = 3,
        /// Ask where the additional information says.
        REDIRECT = 4,
        /// The version of the class is not supported.
        UNSUPPORTED_VERSION = 5,
    }
}
