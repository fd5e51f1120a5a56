//! A queue pair's attributes in the card's terms, and back.

use bareib_hca::work::LOG_UNIT;
use bareib_hca::{Card, Object, address_of, attributes, status_of, with_address, with_transition};
use bareib_mthca_layout::registers::RecordKind;
use bareib_mthca_layout::{LOG_MESSAGE_SIZE, QpContext, QpMailbox, QpPath};
use bareib_verbs::driver::{QpSpec, Transition};
use bareib_verbs::platform::Platform;
use bareib_verbs::{Address, Mtu, PortNumber, QpKind, QpState, QpStatus};

use super::shapes;
use crate::InfiniHost;
use crate::doorbell::Record;

/// A requester asks for an acknowledgement every 1,024 packets, and has at most 512 in flight.
const LOG_ACK_INTERVAL: u8 = 10;
const LOG_FLIGHT_LIMIT: u8 = 9;
/// A datagram is at most 2 KiB.
const LOG_DATAGRAM_SIZE: u8 = 11;
/// Keeps reliable connections from holding up management datagrams, which use queue 0.
const RELIABLE_SCHEDULE: u8 = 1;

impl InfiniHost {
    /// The fields that never change. Every move is given them, since firmware may take them in any.
    pub(crate) fn fixed_context<P: Platform>(&self, card: &Card<P>, index: u16, spec: &QpSpec) -> QpContext {
        let (object, numbering, (receive, send)) = (Object::Qp(index), &card.numbering, shapes(spec));
        let responders = self.responders.base + u64::from(index) * u64::from(self.responders.entry_size);
        let context = QpContext::new()
            .with_service(attributes::service(spec.kind))
            .with_wqe_events(true)
            .with_uar(numbering.uar)
            .with_qpn(card.qpn(index))
            .with_pd(numbering.pd(spec.pd))
            .with_key(card.key(object))
            .with_log_ack_interval(LOG_ACK_INTERVAL)
            .with_log_flight_limit(LOG_FLIGHT_LIMIT)
            .with_sends_writes(true)
            .with_signal_receives(true)
            .with_responder_address(responders as u32)
            .with_send_cq(numbering.cq(spec.send_cq))
            .with_receive_cq(numbering.cq(spec.receive_cq))
            .with_uses_srq(spec.srq.is_some())
            .with_no_credits(spec.srq.is_some())
            .with_srq(spec.srq.map_or(0, |srq| numbering.srq(srq)));
        let records = [RecordKind::SEND, RecordKind::RECEIVE].map(|kind| Record::find(card, object, kind));
        // In Tavor mode, doorbells and links are all that the card knows of the rings.
        let [Some(send_record), Some(receive_record)] = records else { return context };
        context
            .with_send_start(send.start)
            .with_log_send_entries(send.log_entries)
            .with_log_send_stride(send.log_stride - LOG_UNIT)
            .with_send_record(send_record.index)
            .with_log_receive_entries(receive.log_entries)
            .with_log_receive_stride(receive.log_stride - LOG_UNIT)
            .with_receive_record(receive_record.index)
    }

    fn link_rate(&self, port: PortNumber) -> u8 {
        self.link_rates.get(usize::from(port.0).wrapping_sub(1)).copied().unwrap_or(0)
    }

    fn encode_path(&self, address: &Address) -> QpPath {
        with_address!(QpPath::new(), address)
            .with_static_rate(self.rates.field(address.rate.0, self.link_rate(address.port)))
    }

    /// The mailbox for a move of the queue pair whose unchanging fields are in `context`.
    pub(crate) fn encode(&self, context: QpContext, kind: QpKind, transition: &Transition) -> QpMailbox {
        let set = &transition.attributes;
        let (port, rnr_retry) =
            (kind.special_port().or(set.port).unwrap_or(PortNumber(0)), set.rnr_retry_count.unwrap_or(0));
        let path = set.address.map(|address| self.encode_path(&address)).unwrap_or_default().with_port(port);
        let alternate =
            set.alternate.map(|path| self.encode_path(&path.address).with_port(path.address.port)).unwrap_or_default();
        let context = match set.mtu {
            Some(_) => context.with_log_message_size(LOG_MESSAGE_SIZE),
            None if kind.is_connected() => context,
            None => context.with_mtu(Mtu::BYTES_2048).with_log_message_size(LOG_DATAGRAM_SIZE),
        };
        let reads = set.initiator_depth.is_some_and(|depth| depth != 0);
        let context =
            with_transition!(context, transition, path.with_rnr_retry(rnr_retry), alternate.with_rnr_retry(rnr_retry))
                .with_sends_reads(reads)
                .with_sends_atomics(reads);
        let scheduled = kind == QpKind::Rc && (transition.from, transition.to) == (QpState::Init, QpState::Rtr);
        let context = match scheduled {
            true if self.rates.tavor_mode => context.with_tavor_schedule(RELIABLE_SCHEDULE),
            true => context.with_schedule(RELIABLE_SCHEDULE),
            false => context,
        };
        let options = attributes::options(set)
            .with_port(set.port.is_some())
            .with_path_rnr_retry(set.rnr_retry_count.is_some())
            .with_schedule(scheduled);
        QpMailbox::new().with_options(options).with_context(context)
    }

    /// What the card's answer says of a queue pair of `kind`.
    pub(crate) fn decode(&self, context: &QpContext, kind: QpKind) -> QpStatus {
        let address = |path: &QpPath| {
            address_of!(path, path.port(), self.rates.rate(path.static_rate(), self.link_rate(path.port())))
        };
        status_of!(context, kind, context.path().rnr_retry(), address)
    }
}
