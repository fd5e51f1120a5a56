//! What the form of the card's queues allows.

use bareib_hca::work::{LONGEST_REQUEST, segments_after};
use bareib_mlx4_layout::{DeviceCapabilities, PREFETCH_SIZE, WQE_CHUNK};
use bareib_verbs::{Capabilities, Features};

use crate::send::{self, DATAGRAM_OVERHEAD};

/// The page list of a fast registration must fit in a page, with an entry to spare.
const FAST_PAGES: u32 = 511;

/// Adds the sizes of requests to what is `known` of the card.
pub fn capabilities(limits: &DeviceCapabilities, known: &Capabilities) -> Capabilities {
    let send_size = usize::from(limits.send_wqe_size()).min(LONGEST_REQUEST);
    let send_segments = segments_after(send::RAW_OVERHEAD, send_size).min(limits.send_segments().into());
    let receive_size = usize::from(limits.receive_wqe_size());
    let receive_segments = segments_after(0, receive_size).min(limits.receive_segments().into());
    let fits_inline = |bytes: &u32| send::inline_end(DATAGRAM_OVERHEAD, *bytes as usize) <= send_size;
    Capabilities {
        queue_depth: known.queue_depth.saturating_sub((PREFETCH_SIZE / WQE_CHUNK + 1) as u32),
        send_segments: send_segments.min(receive_segments),
        // The card keeps a read's scatter list where it would keep a receive's.
        read_segments: segments_after(send::RDMA_OVERHEAD, receive_size),
        receive_segments,
        shared_segments: receive_segments.saturating_sub(1),
        inline_bytes: (0..send_size as u32).rev().find(fits_inline).unwrap_or(0),
        fast_pages: if known.features.contains(Features::FAST_REGISTRATION) { FAST_PAGES } else { 0 },
        ..*known
    }
}
