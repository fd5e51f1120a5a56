//! Generates the commands of a load.

use crate::disk::{BLOCK_SIZE, Operation, Transfer};

/// The distance between consecutive commands, in transfers. It is prime, so every offset is visited.
const STRIDE: usize = 1237;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Workload {
    /// One operation of one size.
    Uniform(Operation),
    /// Each write is followed, once it has completed, by a flush. The pair counts as one operation.
    WriteFlush,
    /// 45% reads, 45% writes, 5% flushes and 5% discards. Sizes are powers of two from one block to the maximum.
    Mixed,
}

pub struct Generator {
    workload: Workload,
    max_bytes: usize,
    disk_bytes: usize,
    remaining_count: usize,
    pending_flush_count: usize,
    offset: usize,
    /// The seed is constant, so every run has the same operations and sizes.
    rng_state: u64,
}

impl Generator {
    pub fn new(workload: Workload, max_bytes: usize, disk_bytes: usize, count: usize) -> Self {
        let rng_state = 0x9e37_79b9_7f4a_7c15;
        Self { workload, max_bytes, disk_bytes, remaining_count: count, pending_flush_count: 0, offset: 0, rng_state }
    }

    /// Whether a command can be generated before the next completion.
    pub fn has_command(&self) -> bool {
        self.remaining_count + self.pending_flush_count != 0
    }

    pub fn record_completion(&mut self, transfer: Transfer) {
        let needs_flush = self.workload == Workload::WriteFlush && transfer.operation == Operation::Write;
        self.pending_flush_count += usize::from(needs_flush);
    }

    /// Returns a command that overlaps none in `in_flight`. The disk must hold more transfers than that has entries.
    pub fn generate_command(&mut self, slot: usize, in_flight: &[Option<Transfer>]) -> Transfer {
        if self.pending_flush_count != 0 {
            self.pending_flush_count -= 1;
            return Transfer { operation: Operation::Flush, slot, offset: self.offset, bytes: 0 };
        }
        self.remaining_count -= 1;
        loop {
            self.offset = (self.offset + STRIDE * self.max_bytes) % self.disk_bytes;
            let extent = self.offset..self.offset + self.max_bytes;
            if self.workload != Workload::Mixed || !in_flight.iter().flatten().any(|it| extent.contains(&it.offset)) {
                break;
            }
        }
        let operation = match self.workload {
            Workload::Uniform(operation) => operation,
            Workload::WriteFlush => Operation::Write,
            Workload::Mixed => return self.generate_mixed_command(slot),
        };
        Transfer { operation, slot, offset: self.offset, bytes: self.max_bytes }
    }

    fn generate_mixed_command(&mut self, slot: usize) -> Transfer {
        let operation = match self.draw_below(20) {
            0 => return Transfer { operation: Operation::Flush, slot, offset: self.offset, bytes: 0 },
            1 => Operation::Discard,
            2..11 => Operation::Read,
            _ => Operation::Write,
        };
        let bytes = BLOCK_SIZE << self.draw_below((self.max_bytes / BLOCK_SIZE).ilog2() as usize + 1);
        let offset = self.offset + bytes * self.draw_below(self.max_bytes / bytes);
        Transfer { operation, slot, offset, bytes }
    }

    /// Marsaglia's xorshift64.
    fn draw_below(&mut self, limit: usize) -> usize {
        self.rng_state ^= self.rng_state << 13;
        self.rng_state ^= self.rng_state >> 7;
        self.rng_state ^= self.rng_state << 17;
        (self.rng_state >> 32) as usize % limit
    }
}
