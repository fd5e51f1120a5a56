//! What the firmware's limits leave out, and what the form of the card's queues allows.

use bareib_hca::work::{LONGEST_REQUEST, segments_after};
use bareib_hca::{Family, power};
use bareib_mthca_layout::{
    DeviceCapabilities, InitPort, InlineSegment, LOG_MESSAGE_SIZE, Mpt, Mtt, NextSegment, RESPONDER_ENTRY_SIZE,
    WQE_UNIT,
};
use bareib_verbs::Capabilities;

use crate::send::DATAGRAM_OVERHEAD;

/// The firmware's answer, with the fields that this family or mode does not report.
pub fn complete(family: Family, answer: DeviceCapabilities) -> DeviceCapabilities {
    let limits = answer
        .with_mtt_size(Mtt::SIZE as u16)
        .with_rdmarc_size(RESPONDER_ENTRY_SIZE as u16)
        .with_log_message_size(LOG_MESSAGE_SIZE);
    if !family.is_tavor_mode() {
        return limits;
    }
    limits
        .with_mpt_size(Mpt::SIZE as u16)
        .with_receive_segments(limits.send_segments())
        .with_receive_wqe_size(limits.send_wqe_size())
}

/// A port with all that the card can offer.
pub fn port(limits: &DeviceCapabilities) -> InitPort {
    InitPort::new()
        .with_mtu(limits.mtu())
        .with_widths(limits.widths())
        .with_lanes(limits.lanes())
        .with_gids(1 << limits.log_gids())
        .with_pkeys(1 << limits.log_pkeys())
}

/// Adds the sizes of requests to what is `known` of the card.
pub fn capabilities(family: Family, limits: &DeviceCapabilities, known: &Capabilities) -> Capabilities {
    let size = usize::from(limits.send_wqe_size().min(limits.receive_wqe_size())).clamp(WQE_UNIT, LONGEST_REQUEST);
    let segments =
        segments_after(DATAGRAM_OVERHEAD, size).min(limits.send_segments().min(limits.receive_segments()).into());
    let mut capabilities = Capabilities {
        send_segments: segments,
        read_segments: segments,
        receive_segments: segments,
        shared_segments: segments,
        inline_bytes: (size / WQE_UNIT * WQE_UNIT).saturating_sub(DATAGRAM_OVERHEAD + InlineSegment::SIZE) as u32,
        ..*known
    };
    if family.is_tavor_mode() {
        capabilities.queue_depth = known.queue_depth.min(power(limits.log_qp_entries()) - 1);
        // The card takes a shared queue's stride for the size of each request.
        capabilities.shared_segments = segments.min(segments_after(NextSegment::SIZE, 1 << size.ilog2()));
    }
    capabilities
}
