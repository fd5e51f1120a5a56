//! The states and transports of queue pairs, and what a transition may change.

use bareib_verbs::layout::flag;
use bareib_verbs::{codes, layout};

codes! {
    /// The state of a QP.
    pub struct QpState(u8) {
        /// Software holds it.
        RESET = 0,
        /// Receives may be posted.
        INIT = 1,
        /// Ready to receive.
        RTR = 2,
        /// Ready to send.
        RTS = 3,
        /// The send queue has failed.
        SQ_ERROR = 4,
        /// The send queue has drained.
        SQD = 5,
        /// Both queues are flushed.
        ERROR = 6,
        /// The send queue finishes what it has begun.
        SQ_DRAINING = 7,
    }

    /// The transport of a QP.
    pub struct Service(u8) {
        /// Reliable connection.
        RC = 0,
        /// Unreliable connection.
        UC = 1,
        /// Unreliable datagram.
        UD = 3,
        /// QP0 or QP1: software builds the headers of what it sends.
        MLX = 7,
    }

    /// The state of path migration.
    pub struct MigrationState(u8) {
        /// Both ends have an alternate path.
        ARMED = 0,
        /// This end has an alternate path.
        REARM = 1,
        /// There is no alternate path.
        MIGRATED = 3,
    }
}

layout! {
    /// Which optional attributes a transition applies. It takes those it requires regardless.
    pub struct QpOptions[4] {
        /// mlx4: the path's `counter`.
        counter: bool = flag(0, 20),
        /// The scheduling queue, which on mlx4 holds the port and service level.
        schedule: bool = flag(0, 16),
        /// mthca: the path's `rnr_retry`.
        path_rnr_retry: bool = flag(0, 15),
        /// The path's `ack_timeout`.
        ack_timeout: bool = flag(0, 14),
        /// `rnr_retry`; on mthca, that of the alternate path.
        rnr_retry: bool = flag(0, 13),
        /// `retry_count`.
        retry_count: bool = flag(0, 12),
        /// mthca: the path's `port`.
        port: bool = flag(0, 11),
        /// `migration`.
        migration: bool = flag(0, 10),
        /// `log_responder_depth`.
        responder_depth: bool = flag(0, 9),
        /// `log_initiator_depth`.
        initiator_depth: bool = flag(0, 8),
        /// The path's address.
        path: bool = flag(0, 7),
        /// `min_rnr_timer`.
        min_rnr_timer: bool = flag(0, 6),
        /// `qkey`.
        qkey: bool = flag(0, 5),
        /// The path's `pkey_index`.
        pkey_index: bool = flag(0, 4),
        /// `remote_write`.
        remote_write: bool = flag(0, 3),
        /// `remote_atomic`.
        remote_atomic: bool = flag(0, 2),
        /// `remote_read`.
        remote_read: bool = flag(0, 1),
        /// `alternate_path`.
        alternate_path: bool = flag(0, 0),
    }
}
