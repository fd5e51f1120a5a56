//! A queue pair's context, and the mailbox of its transitions.

use bareib_verbs::layout::{at, flag, word};
use bareib_verbs::{Gid, LKey, Lid, Mtu, PortNumber, Psn, QKey, Qpn, layout};

use crate::{MigrationState, QpOptions, QpState, Service};

layout! {
    /// The way to a peer. A datagram QP uses only the port and the P_Key index.
    pub struct QpPath[32] {
        /// The local port. The card takes it on the way to INIT.
        port: PortNumber = word(0x00, 25, 24),
        /// The index of the P_Key.
        pkey_index: u8 = word(0x00, 6, 0),
        /// How often to resend to a receiver that is not ready; 7 is for ever.
        rnr_retry: u8 = word(0x04, 31, 29),
        /// Whether packets have a global route header.
        global: bool = flag(0x04, 23),
        /// The low bits of the source LID.
        path_bits: u8 = word(0x04, 22, 16),
        /// The peer's LID.
        lid: Lid = at(0x06),
        /// The wait for an acknowledgement, as a power of two of 4.096 µs; 0 is for ever.
        ack_timeout: u8 = word(0x08, 31, 27),
        /// The index of the source GID.
        gid_index: u8 = word(0x08, 21, 16),
        /// 0 for the link's rate. Otherwise 1, 2 and 3 are 2.5, 10 and 5 Gb/s in Tavor mode, and a
        /// quarter, an eighth and a half of the link's rate in mem-free mode.
        static_rate: u8 = word(0x08, 10, 8),
        /// For the global route header.
        hop_limit: u8 = at(0x0b),
        /// The service level.
        service_level: u8 = word(0x0c, 31, 28),
        /// For the global route header.
        traffic_class: u8 = word(0x0c, 27, 20),
        /// For the global route header.
        flow_label: u32 = word(0x0c, 19, 0),
        /// The peer's GID.
        gid: Gid = at(0x10),
    }

    /// A queue pair. One region holds both queues.
    pub struct QpContext[248] {
        /// Its state.
        state: QpState = word(0x00, 31, 28),
        /// Its transport.
        service: Service = word(0x00, 18, 16),
        /// The state of path migration.
        migration: MigrationState = word(0x00, 12, 11),
        /// Whether a WQE may ask for an event of its own. Linux always sets it.
        wqe_events: bool = flag(0x00, 8),
        /// Tavor mode: as `schedule`.
        tavor_schedule: u8 = word(0x04, 3, 0),
        /// The path's MTU.
        mtu: Mtu = word(0x08, 31, 29),
        /// The longest message.
        log_message_size: u8 = word(0x08, 28, 24),
        /// Mem-free mode: the entries in the receive queue.
        log_receive_entries: u8 = word(0x08, 22, 19),
        /// Mem-free mode: the size of one, in units of 16 bytes; at least 64 bytes.
        log_receive_stride: u8 = word(0x08, 18, 16),
        /// Mem-free mode: the entries in the send queue.
        log_send_entries: u8 = word(0x08, 14, 11),
        /// Mem-free mode: the size of one, in units of 16 bytes; at least 64 bytes.
        log_send_stride: u8 = word(0x08, 10, 8),
        /// Mem-free mode: its scheduling queue. Linux gives its own RC QPs 1, and leaves other transports 0.
        schedule: u8 = word(0x08, 3, 0),
        /// The UAR page of its doorbells and records.
        uar: u32 = word(0x0c, 23, 0),
        /// Its own number.
        qpn: Qpn = word(0x10, 23, 0),
        /// Its peer's number.
        remote_qpn: Qpn = word(0x14, 23, 0),
        /// The path in use.
        path: QpPath = at(0x20),
        /// The path to migrate to.
        alternate_path: QpPath = at(0x40),
        /// Its protection domain.
        pd: u32 = word(0x64, 23, 0),
        /// The upper half of the address of every WQE.
        wqe_base: u32 = at(0x68),
        /// The region of its WQEs.
        key: LKey = at(0x6c),
        /// The packets between requests for an acknowledgement. Linux gives 10.
        log_ack_interval: u8 = word(0x70, 31, 28),
        /// The packets that may be unacknowledged. Linux gives 9.
        log_flight_limit: u8 = word(0x70, 27, 24),
        /// The reads and atomics that it may have outstanding.
        log_initiator_depth: u8 = word(0x70, 23, 21),
        /// How often to resend after a time-out.
        retry_count: u8 = word(0x70, 18, 16),
        /// Whether it may post reads. The card takes it with `log_initiator_depth`.
        sends_reads: bool = flag(0x70, 15),
        /// Whether it may post writes.
        sends_writes: bool = flag(0x70, 14),
        /// Whether it may post atomics. The card takes it with `log_initiator_depth`.
        sends_atomics: bool = flag(0x70, 13),
        /// Whether every send has a completion, signalled or not.
        signal_sends: bool = flag(0x70, 3),
        /// The next PSN to send.
        send_psn: Psn = word(0x78, 23, 0),
        /// The CQ of its sends.
        send_cq: u32 = word(0x7c, 23, 0),
        /// Mem-free mode: the lower half of the send queue's address, aligned to its stride.
        send_start: u32 = at(0x80),
        /// Mem-free mode: the index of its `SEND` [record](crate::registers::Record).
        send_record: u32 = at(0x84),
        /// The reads and atomics that it may be answering.
        log_responder_depth: u8 = word(0x90, 23, 21),
        /// Whether the peer may read.
        remote_read: bool = flag(0x90, 15),
        /// Whether the peer may write.
        remote_write: bool = flag(0x90, 14),
        /// Whether the peer may use atomics.
        remote_atomic: bool = flag(0x90, 13),
        /// Whether acknowledgements carry no credit count, as is right with an SRQ.
        no_credits: bool = flag(0x90, 4),
        /// Set: every receive has a completion.
        signal_receives: bool = flag(0x90, 3),
        /// The wait that it asks of a sender when it has no receive, in the standard code.
        min_rnr_timer: u8 = word(0x94, 28, 24),
        /// The next PSN to receive.
        receive_psn: Psn = word(0x94, 23, 0),
        /// The lower half of the address of its records of incoming reads and atomics, in their table.
        responder_address: u32 = at(0x98),
        /// The CQ of its receives.
        receive_cq: u32 = word(0x9c, 23, 0),
        /// Mem-free mode: the lower half of the receive queue's address, aligned to its stride.
        receive_start: u32 = at(0xa0),
        /// Mem-free mode: the index of its `RECEIVE` record.
        receive_record: u32 = at(0xa4),
        /// Its Q_Key.
        qkey: QKey = at(0xa8),
        /// Whether it receives through an SRQ.
        uses_srq: bool = flag(0xac, 24),
        /// That SRQ.
        srq: u32 = word(0xac, 23, 0),
        /// Mem-free mode: how many receive WQEs the card has taken.
        receive_counter: u16 = at(0xb4),
        /// Mem-free mode: how many send WQEs the card has taken.
        send_counter: u16 = at(0xb6),
    }

    /// The input of a transition, and the answer to `QUERY_QP`.
    pub struct QpMailbox[256] {
        /// The optional attributes to apply.
        options: QpOptions = at(0),
        /// Their values, and those of the required ones.
        context: QpContext = at(8),
    }
}
