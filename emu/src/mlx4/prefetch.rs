//! The card's copy of the send WQE that it expects next.

use bareib_mlx4_layout::{STAMP, WQE_CHUNK};

/// The word at the start of a chunk that says whether it counts: the owner's word in the first, and else the stamp.
const GUARD: usize = STAMP.len();

pub(super) struct Prefetched {
    pub index: u16,
    bytes: Vec<u8>,
}

impl Prefetched {
    pub fn new(index: u16, bytes: Vec<u8>) -> Self {
        Self { index, bytes }
    }

    /// Reads a slot again that is not yet posted. A chunk that has been seen without its stamp is kept.
    pub fn refresh(&mut self, slot: &[u8], is_kept: impl Fn(&[u8]) -> bool) {
        for (number, (held, fresh)) in self.bytes.chunks_mut(WQE_CHUNK).zip(slot.chunks(WQE_CHUNK)).enumerate() {
            let read = match number {
                1.. if is_kept(held) => 0,
                1.. if is_kept(fresh) => GUARD,
                _ => WQE_CHUNK,
            };
            held[..read].copy_from_slice(&fresh[..read]);
        }
    }

    /// What the card has of the WQE once it sees the owner's word in `slot`.
    pub fn hand_over(mut self, slot: &[u8]) -> Vec<u8> {
        self.bytes[..GUARD].copy_from_slice(&slot[..GUARD]);
        self.bytes
    }
}
