//! A target's capacities.

use crate::Error;
use crate::poll_group::BUFFER_BYTES;

/// The sizes of a target's tables, which are allocated when it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Commands that have arrived or have a receive posted, on all cards together. Each takes 8.5 KiB.
    pub commands: u16,
    /// Data buffers of 64 KiB, divided among the CPUs. Reads and writes of a RAM disk need none.
    pub chunks: u16,
    /// Connections: SRP channels and NVMe queues.
    pub channels: u16,
    /// Those that one initiator port may have.
    pub channels_per_initiator: u16,
    /// The commands that one channel may have at once.
    pub depth: u16,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl Default for Limits {
    fn default() -> Self {
        Self { commands: 1024, chunks: 128, channels: 128, channels_per_initiator: 64, depth: 128, _non_exhaustive: () }
    }
}

impl Limits {
    /// The bytes in each of the [`chunks`](Self::chunks).
    pub const CHUNK_SIZE: usize = BUFFER_BYTES;
    /// The minimum of each limit.
    pub const MIN: Self =
        Self { commands: 8, chunks: 1, channels: 1, channels_per_initiator: 1, depth: 8, _non_exhaustive: () };
    /// The maximum of each limit.
    pub const MAX: Self = Self {
        commands: 16_000,
        chunks: 16_384,
        channels: 4096,
        channels_per_initiator: 4096,
        depth: 1024,
        _non_exhaustive: (),
    };

    fn get_named_values(&self) -> [(&'static str, u16); 5] {
        [
            ("commands", self.commands),
            ("chunks", self.chunks),
            ("channels", self.channels),
            ("channels for each initiator", self.channels_per_initiator),
            ("a channel's depth", self.depth),
        ]
    }

    pub(crate) fn get_group_buffer_count(&self, cpu_count: usize) -> u16 {
        (self.chunks / cpu_count as u16).max(1)
    }

    /// One request for each receive buffer, since any CPU may get them all, and spare ones for segments and for responses
    /// in flight.
    pub(crate) fn get_group_request_count(&self, cpu_count: usize) -> u16 {
        self.commands + self.commands / 2 + self.get_group_buffer_count(cpu_count)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let bounds = Self::MIN.get_named_values().into_iter().zip(Self::MAX.get_named_values());
        for ((what, given), ((_, min), (_, max))) in self.get_named_values().into_iter().zip(bounds) {
            if !(min..=max).contains(&given) {
                return Err(Error::Limit { what, given, min, max });
            }
        }
        Ok(())
    }
}
