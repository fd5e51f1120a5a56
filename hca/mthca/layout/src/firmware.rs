//! The mailboxes and sizes of bring-up that only InfiniHost has.

use bareib_verbs::layout::{at, flag, word};
use bareib_verbs::{Guid, Mtu, layout};

/// The size of an MTT segment. The pages of a region start at one.
pub const MTT_SEGMENT_SIZE: usize = 64;
/// The context memory that one incoming read or atomic takes.
pub const RESPONDER_ENTRY_SIZE: usize = 32;
/// The longest message, as a power of two.
pub const LOG_MESSAGE_SIZE: u8 = 31;

layout! {
    /// The answer to `QUERY_DDR` and `ENABLE_LAM`: the card's own memory.
    pub struct MemoryInfo[256] {
        /// The address by which the card knows its first byte. It need not be that of its BAR.
        start: u64 = at(0x00),
        /// The address of its last byte.
        end: u64 = at(0x08),
        /// Whether no BAR leads to it.
        hidden: bool = flag(0x10, 4),
    }

    /// The input of `INIT_PORT`.
    pub struct InitPort[56] {
        /// Whether to apply `guid`.
        change_guid: bool = flag(0x00, 16),
        /// The largest MTU to offer.
        mtu: Mtu = word(0x00, 15, 12),
        /// The link widths to offer.
        widths: u8 = word(0x00, 11, 8),
        /// How many data lanes to offer: 1, 2, 4 or 8.
        lanes: u8 = word(0x00, 7, 4),
        /// The size of the GID table.
        gids: u16 = at(0x06),
        /// The size of the P_Key table.
        pkeys: u16 = at(0x0a),
        /// The port's GUID.
        guid: Guid = at(0x10),
    }
}
