//! The most that a configuration may hold. `bareib check` refuses more, and the appliance has room for as much.

use core::ops::RangeInclusive;

/// The bytes of a name.
pub const MAX_NAME_LENGTH: usize = 32;
/// The bytes of an NVMe qualified name.
pub const MAX_NQN_LENGTH: usize = 223;
/// The bytes of an NVMe disk's serial number.
pub const MAX_SERIAL_LENGTH: usize = 20;
/// Disks. Each namespace counts as one.
pub const MAX_DISKS: usize = 32;
/// LUNs, on all disks together.
pub const MAX_LUNS: usize = 256;
/// Access rules.
pub const MAX_RULES: usize = 64;
/// Port GUIDs and host NQNs, in all rules together.
pub const MAX_INITIATORS: usize = 256;
/// Cards.
pub const MAX_CARDS: usize = 4;
/// IPv4 addresses of one port, each in a partition of its own.
pub const MAX_ADDRESSES: usize = 4;
/// The bytes of a blob. The largest configuration takes 1.2 MiB, which leaves the rest to retired ranges.
pub const MAX_BLOB_SIZE: usize = 2 << 20;

/// What [`Limits::connections`](crate::Limits::connections), and those of one initiator, may be.
pub const CONNECTIONS: RangeInclusive<u16> = 1..=1024;
/// What [`Limits::queue_depth`](crate::Limits::queue_depth) may be.
pub const QUEUE_DEPTH: RangeInclusive<u16> = 8..=1024;
/// What [`Limits::commands`](crate::Limits::commands) may be.
pub const COMMANDS: RangeInclusive<u16> = 256..=16_000;
/// What [`Limits::buffer_memory`](crate::Limits::buffer_memory) may be.
pub const BUFFER_MEMORY: RangeInclusive<u64> = 64 << 10..=1 << 30;
