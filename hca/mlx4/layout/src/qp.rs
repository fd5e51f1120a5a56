//! A queue pair's context, and the mailbox of its transitions.

use bareib_verbs::layout::{at, bits, flag, word};
use bareib_verbs::{DmaAddr, Gid, Lid, Mtu, Psn, QKey, Qpn, layout};

use crate::{MigrationState, QpOptions, QpState, Service};

layout! {
    /// The way to a peer. A datagram QP uses only the P_Key index and the scheduling fields.
    pub struct QpPath[44] {
        /// The index of the P_Key.
        pkey_index: u8 = word(0x00, 6, 0),
        /// The set of traffic counters, or [`QpPath::NO_COUNTER`].
        counter: u8 = at(0x04),
        /// Whether packets have a global route header.
        global: bool = flag(0x04, 23),
        /// The low bits of the source LID.
        path_bits: u8 = word(0x04, 22, 16),
        /// The peer's LID.
        lid: Lid = at(0x06),
        /// The wait for an acknowledgement, as a power of two of 4.096 µs; 0 is for ever.
        ack_timeout: u8 = word(0x08, 31, 27),
        /// The index of the source GID.
        gid_index: u8 = word(0x08, 22, 16),
        /// 0 for the link's rate, or the standard code plus 5.
        static_rate: u8 = at(0x0a),
        /// For the global route header.
        hop_limit: u8 = at(0x0b),
        /// For the global route header.
        traffic_class: u8 = word(0x0c, 27, 20),
        /// For the global route header.
        flow_label: u32 = word(0x0c, 19, 0),
        /// The peer's GID.
        gid: Gid = at(0x10),
        /// [`QpPath::DATA_SCHEDULE`] or [`QpPath::QP0_SCHEDULE`]; set it before the next two, which lie within it.
        schedule: u8 = at(0x20),
        /// Port 2 rather than port 1. The card takes it on the way to RTR.
        second_port: bool = flag(0x20, 30),
        /// The service level.
        service_level: u8 = word(0x20, 29, 26),
    }

    /// A queue pair. One buffer holds both queues: the send queue first, unless the receive
    /// queue's stride is greater.
    pub struct QpContext[248] {
        /// Its state.
        state: QpState = word(0x00, 31, 28),
        /// Its transport.
        service: Service = word(0x00, 23, 16),
        /// The state of path migration.
        migration: MigrationState = word(0x00, 12, 11),
        /// Its protection domain.
        pd: u32 = word(0x04, 23, 0),
        /// The path's MTU.
        mtu: Mtu = word(0x08, 31, 29),
        /// The longest message.
        log_message_size: u8 = word(0x08, 28, 24),
        /// The entries in the receive queue. With an SRQ, this and the stride are ignored.
        log_receive_entries: u8 = word(0x08, 23, 19),
        /// The size of one, in units of 16 bytes.
        log_receive_stride: u8 = word(0x08, 18, 16),
        /// Whether the card must not read the send queue ahead.
        no_prefetch: bool = flag(0x08, 15),
        /// The entries in the send queue.
        log_send_entries: u8 = word(0x08, 14, 11),
        /// The size of one, in units of 16 bytes; at least 64 bytes.
        log_send_stride: u8 = word(0x08, 10, 8),
        /// Whether it may use the reserved L_Key.
        reserved_lkey: bool = flag(0x08, 4),
        /// The UAR page of its send doorbell.
        uar: u32 = word(0x0c, 23, 0),
        /// Its own number.
        qpn: Qpn = word(0x10, 23, 0),
        /// Its peer's number.
        remote_qpn: Qpn = word(0x14, 23, 0),
        /// The path in use.
        path: QpPath = at(0x18),
        /// The path to migrate to.
        alternate_path: QpPath = at(0x44),
        /// The packets between requests for an acknowledgement.
        log_ack_interval: u8 = word(0x70, 31, 28),
        /// The reads and atomics that it may have outstanding.
        log_initiator_depth: u8 = word(0x70, 23, 21),
        /// How often to resend after a time-out.
        retry_count: u8 = word(0x70, 18, 16),
        /// How often to resend to a receiver that is not ready; 7 is for ever.
        rnr_retry: u8 = word(0x70, 15, 13),
        /// Whether it may post fast registrations.
        fast_registration: bool = flag(0x70, 11),
        /// The next PSN to send.
        send_psn: Psn = word(0x78, 23, 0),
        /// The CQ of its sends.
        send_cq: u32 = word(0x7c, 23, 0),
        /// For RoCE over UDP: the source port. InfiniBand ignores it.
        roce_source_port: u16 = at(0x80),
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
        /// The wait that it asks of a sender when it has no receive, in the standard code.
        min_rnr_timer: u8 = word(0x94, 28, 24),
        /// The next PSN to receive.
        receive_psn: Psn = word(0x94, 23, 0),
        /// For the XRC transport: its domain.
        xrc_domain: u16 = at(0x9a),
        /// The CQ of its receives.
        receive_cq: u32 = word(0x9c, 23, 0),
        /// The doorbell record of its receive queue.
        record: DmaAddr = at(0xa0),
        /// Its Q_Key.
        qkey: QKey = at(0xa8),
        /// Whether it receives through an SRQ.
        uses_srq: bool = flag(0xac, 24),
        /// That SRQ.
        srq: u32 = word(0xac, 23, 0),
        /// How many receive WQEs the card has taken.
        receive_counter: u16 = at(0xb4),
        /// How many send WQEs the card has taken.
        send_counter: u16 = at(0xb6),
        /// The size of its buffer's pages, in units of 4 KiB.
        log_page_size: u8 = word(0xc8, 29, 24),
        /// The distance in bytes of the buffer's first MTT entry from the start of the table.
        mtt_offset: u64 = bits(0xcb * 8, 40),
    }

    /// The input of a transition, and the answer to `QUERY_QP`.
    pub struct QpMailbox[256] {
        /// The optional attributes to apply.
        options: QpOptions = at(0),
        /// Their values, and those of the required ones.
        context: QpContext = at(8),
    }
}

impl QpPath {
    /// The scheduling queue of every QP but QP0, before port and service level are added.
    pub const DATA_SCHEDULE: u8 = 0x83;
    /// The scheduling queue of QP0, before the port is added.
    pub const QP0_SCHEDULE: u8 = 0x3f;
    /// The counter set that counts nothing.
    pub const NO_COUNTER: u8 = 0xff;
}
